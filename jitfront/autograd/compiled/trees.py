"""`autograd.trees` on abstract values."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from jitfront.autograd import trees
from jitfront.autograd.compiled.leaves import (
    as_leaf,
)
from jitfront.autograd.tensor import Parameter, Tensor
from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays.operands import fixed_items
from jitfront.specialise import containers, tables
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.registry import rule
from jitfront.specialise.side_exits import can_exit, side_exit
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Choice,
    Const,
    External,
    Virtual,
    VirtualContainer,
    build_instance,
    class_of,
    make_tuple,
    options_of,
    tuple_items,
)

_DEEPEST = 32

_Rebuild = Callable[[Iterator[Abstract]], Abstract]
_Entries = Iterable[tuple[Abstract, Abstract]]

Path = tuple[Abstract, ...]
"""The indices, keys and names of fields that lead to a leaf."""


class AbstractTree:
    """The leaves of a nesting, and a way to nest others like them."""

    def __init__(self, ctx: Context, value: Abstract) -> None:
        self.ctx = ctx
        self.leaves: list[Abstract] = []
        self.paths: list[Path] = []
        self._build = self._visit(value, ())

    def rebuild(self, leaves: Iterable[Abstract], number: int) -> Abstract:
        """Each container gets its own allocation site. `number` tells apart the trees that one instruction builds."""
        outer = self.ctx.iterations
        self._sites = ((*outer, number, k) for k in itertools.count())
        try:
            return self._build(iter(leaves))
        finally:
            self.ctx.iterations = outer

    def _visit(self, value: Abstract, path: Path) -> _Rebuild:
        if value == NONE:
            return lambda _: NONE
        if len(path) > _DEEPEST:
            raise Unsupported(Reason.TOO_DEEP(f"containers (more than {_DEEPEST})"))
        if (opened := self._open(value)) is None:
            self.leaves.append(value)
            self.paths.append(path)
            return next
        items, make = opened
        builders = [self._visit(item, (*path, key)) for key, item in items]

        def build(leaves: Iterator[Abstract]) -> Abstract:
            built = [each(leaves) for each in builders]
            self.ctx.iterations = next(self._sites)
            return make(built)

        return build

    def _open(self, value: Abstract) -> tuple[_Entries, Callable[[list[Abstract]], Abstract]] | None:
        ctx, cls = self.ctx, class_of(value)
        if isinstance(value, Virtual) and tuple_items(value) is not None:
            return _numbered(value.items), lambda items: Virtual(value.maker, tuple(items))
        if cls in (list, tuple):
            items = fixed_items(ctx, value, "a sequence of arrays")
            return _numbered(items), make_tuple if cls is tuple else lambda items: containers.new_list(ctx, items)
        if cls is dict:
            keys = tables.keys(ctx, value)
            entries = [tables.entry(ctx, value, key, lambda: NONE) for key in keys]
            return zip(keys, entries), lambda items: tables.new_dict(ctx, list(zip(keys, items)))
        if cls is None or not dataclasses.is_dataclass(cls) or not isinstance(value, External | VirtualContainer):
            return None
        names = [Const(field.name) for field in dataclasses.fields(cls)]

        def make_record(items: list[Abstract]) -> Abstract:
            maker = Const(cls), NONE, *itertools.chain.from_iterable(zip(names, items))
            if ctx.site in ctx.decisions.escaped:
                raise Unsupported(Reason.SEEN_BY_PYTHON(f"an instance of {cls.__name__}"))
            return ctx.allocate(cls, Virtual(build_instance, maker), ctx.site)

        return [(name, ctx.call(Const(getattr), value, name)) for name in names], make_record


def _numbered(items: Sequence[Abstract]) -> _Entries:
    return ((Const(place), item) for place, item in enumerate(items))


def is_numeric(value: Abstract) -> bool:
    if isinstance(value, Choice):
        return all(map(is_numeric, value.options))
    return as_leaf(value) is not None


def _surely_there(ctx: Context, leaf: Abstract) -> Abstract:
    """A `.grad` that may be None hardly ever is, once `backward` has run."""
    if not can_exit(ctx) or [class_of(option) for option in options_of(leaf)] != [type(None), Tensor]:
        return leaf
    return containers.present(ctx, leaf, NONE, lambda: side_exit(ctx, Reason.NEW_TYPE))


def _numeric_tree(ctx: Context, value: Abstract) -> AbstractTree:
    tree = AbstractTree(ctx, value)
    tree.leaves = [_surely_there(ctx, leaf) for leaf in tree.leaves]
    if odd := [leaf for leaf in tree.leaves if not is_numeric(leaf) and class_of(leaf) not in (Tensor, Parameter)]:
        raise Unsupported(Reason.NESTED(odd[0], "a nesting of arrays"))
    return tree


@rule(trees.leaves)
def leaves(ctx: Context, value: Abstract) -> Abstract:
    return make_tuple(_numeric_tree(ctx, value).leaves)


@rule(trees.map_leaves)
def map_leaves(ctx: Context, function: Abstract, value: Abstract) -> Abstract:
    tree = _numeric_tree(ctx, value)
    return tree.rebuild([ctx.call(function, leaf) for leaf in tree.leaves], 0)

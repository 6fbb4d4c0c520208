"""Which calls of an outlined function can share a graph, and which of their arguments vary."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import partial, reduce
from itertools import count
from types import CodeType

from jitfront.frontend import protocol
from jitfront.specialise.context import Context
from jitfront.specialise.examples import is_instance
from jitfront.specialise.lattice import join
from jitfront.specialise.state import Heap, HeapNode, Registers, as_tree
from jitfront.specialise.templates import generalised, kind
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Choice,
    Const,
    External,
    NativeList,
    Virtual,
    as_scalar,
    build_instance,
    children,
    class_of,
    made_by,
    options_of,
)


def note_varying(ctx: Context, code: CodeType, first: Abstract, later: Abstract) -> None:
    """So that the next graph for the `first` arguments starts wide enough, also after a restart."""
    varying = ctx.decisions.varying_parameters.setdefault((id(code), call_signature(first, exact=True)), {})
    for place, pair in enumerate(_pairs(first, later)):
        is_plain = all(isinstance(x, Array) or as_scalar(x) for each in pair for x in options_of(each))
        if is_plain and pair[0] != pair[1]:
            varying[place] = reduce(partial(join, ctx), (generalised(x, lambda _: False) for x in pair))


def widened_as_before(ctx: Context, code: CodeType, tree: Virtual, template: Abstract) -> Abstract:
    varying = ctx.decisions.varying_parameters.get((id(code), call_signature(tree, exact=True)), {})
    return _joined_in_turn(ctx, map(varying.get, count()), template)


def _joined_in_turn(ctx: Context, others: Iterator[Abstract | None], value: Abstract) -> Abstract:
    """With each argument and field joined to the next of the `others`."""
    if isinstance(value, Virtual) and _has_fields(value):
        return value.with_items(_joined_in_turn(ctx, others, item) for item in value.items)
    return join(ctx, value, next(others) or value)


def _pairs(a: Abstract, b: Abstract) -> Iterator[tuple[Abstract, Abstract]]:
    """Each argument and field of `a`, with that of `b` if it has one."""
    if not _has_fields(a):
        yield a, b
        return
    others = children(b) if _has_fields(b) and len(children(a)) == len(children(b)) else children(a)
    for x, y in zip(children(a), others):
        yield from _pairs(x, y)


def _has_fields(value: Abstract) -> bool:
    """Whether its items are the same in number for all values of its signature."""
    if isinstance(value, Virtual) and isinstance(value.maker, HeapNode):
        return value.maker.ref.cls is not list
    return made_by(value, protocol.build_tuple, build_instance)


def are_alike(a: Abstract, b: Abstract) -> bool:
    """Whether they differ only in that one has virtual instances where the other has Python's own."""
    if isinstance(a, Virtual) and isinstance(b, Virtual) and not {str, list} & {_class(a), _class(b)}:
        is_same_maker = a.maker == b.maker or type(a.maker) is type(b.maker) is HeapNode
        return is_same_maker and len(a.items) == len(b.items) and all(map(are_alike, a.items, b.items))
    for one, other in ((a, b), (b, a)):
        if isinstance(one, External) and isinstance(other, Virtual) and isinstance(other.maker, HeapNode):
            return is_instance(one.example) and class_of(one) is other.maker.ref.cls
    return call_signature(a, exact=False) == call_signature(b, exact=False)


def _class(value: Virtual) -> type | None:
    return value.maker.ref.cls if isinstance(value.maker, HeapNode) else class_of(value)


def tree_of(function: Abstract, parameters: Registers, heap: Heap) -> Virtual:
    return as_tree([function, *(parameters[name] for name in sorted(parameters))], heap)


def call_signature(value: Abstract, exact: bool) -> Hashable:
    """Equal for arguments that can share a graph. If not `exact`, also where their join would be a `Choice`."""
    if isinstance(value, Choice):
        options = frozenset(call_signature(option, exact) for option in value.options)
        return options if len(options) > 1 else next(iter(options))
    if class_of(value) is str and not (exact and isinstance(value, Const)):
        return str if exact else "simple"
    if isinstance(value, Virtual):
        if isinstance(value.maker, HeapNode) and value.maker.ref.cls is list:
            return list
        maker = HeapNode if isinstance(value.maker, HeapNode) else value.maker
        return maker, tuple(call_signature(item, exact) for item in value.items)
    if isinstance(value, NativeList):
        return list
    if not exact and (as_scalar(value) or value == NONE):
        return "simple"
    return (value.element, value.rank) if isinstance(value, Array) and not exact else kind(value)

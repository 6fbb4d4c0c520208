"""A call of a loaded graph in compiled code. Its operations take the call's place, so they fuse and have gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.errors import SignatureError
from jitfront.export.saved import binding, running
from jitfront.export.saved.copying import Inliner, typed_as
from jitfront.export.saved.materialise import ObjectTree, tree_of
from jitfront.export.saved.program import Name
from jitfront.ir import ops, text
from jitfront.ir.builder import reference
from jitfront.ir.graph import Graph, Value
from jitfront.ir.types import I64, MAX_SIZE, ArrayType, array_type
from jitfront.library.arrays.operands import fixed_items
from jitfront.library.primitives import nested_loops
from jitfront.specialise import containers, tables
from jitfront.specialise.aborts import Diverged, Unsupported
from jitfront.specialise.alignment import is_aligned
from jitfront.specialise.context import Context
from jitfront.specialise.control import cases
from jitfront.specialise.entry_guards import pin
from jitfront.specialise.materialise import box
from jitfront.specialise.raising import fail_with, under_handler
from jitfront.specialise.registry import rule
from jitfront.specialise.reporting import user_location
from jitfront.specialise.sources import Transient
from jitfront.specialise.state import overriding
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Const,
    External,
    Scalar,
    Text,
    Virtual,
    class_of,
    concrete,
    is_data,
    is_namedtuple,
    make_tuple,
    scalar,
    scalar_value,
)

_WHAT = "a loaded graph"


@rule(running.call)
def call(ctx: Context, loaded: Abstract, args: Abstract, kwargs: Abstract) -> Abstract:
    if not isinstance(loaded, External) or loaded.source is None:
        raise Unsupported(Reason.UNKNOWN(_WHAT))
    if under_handler(ctx):  # its errors would go past the handler
        raise Unsupported(Reason.UNDER_HANDLER(_WHAT))
    ctx.entry.guard(ctx.entry.is_same(loaded.value, loaded.example), pin(ctx, loaded.example, loaded.source))
    ctx.entry.provenance.seen.append(Transient(_WHAT))
    b, arguments = ctx.b, _bound(ctx, loaded.example.binder, args, kwargs)
    graph = _private_copy(ctx, loaded.example)
    given = [*arguments, *(_constant(ctx, x) for x in loaded.example.arrays)]
    values = [
        typed_as(b, x.value, wanted.array_type) if isinstance(x, Array) else scalar_value(x)
        for x, wanted in zip(given, graph.body.arguments)
    ]
    b.flush()
    inliner = Inliner(graph, b, opens_calls=bool(ctx.transforms))
    with overriding(b, checks=None, location=b.location):  # a loaded graph gives no warnings
        number, results = inliner.inline(values)
    if ctx.outline:
        ctx.outline.has_raise = True
    if not results:
        raise Diverged
    for op in graph.body.walk():
        if isinstance(op, ops.ArrayWrite | ops.Call):
            ctx.side_effect(inliner.new.get(op.array) if isinstance(op, ops.ArrayWrite) else None)
    trees = [tree_of(ops.Box(own, end.attributes["materialisation"])) for end, own in zip(inliner.ends, results)]
    return _Results(ctx, dict(zip(values, arguments))).one_of(number, trees, {})


def _private_copy(ctx: Context, loaded: running.Loaded) -> Graph:
    """It has Python's own objects, and the line of the user's call, or else of their `load_ir`."""
    graph, location = loaded.graph, user_location(ctx) or loaded.location
    objects = [binding.resolve(x, SignatureError) if isinstance(x, Name) else x for x in text.objects(graph)]
    copy = text.parse(text.to_text(graph), objects)
    for op in (op for each in copy.with_callees() for op in each.body.walk()):
        op.location = location
    return copy


def _constant(ctx: Context, array: np.ndarray[Any, Any]) -> Array:
    entry = ctx.entry
    if (found := entry.recall(key := ("loaded", id(array)))) is None:
        layout = array_type(array)
        assert layout is not None
        unboxed = entry.emit(ops.Unbox(reference(array), python=False, writeable=False), layout).result
        found = entry.remember(key, entry.sized(unboxed, array.shape))
    return ctx.array(found)


def _bound(ctx: Context, binder: binding.Binder, args: Abstract, kwargs: Abstract) -> list[Abstract]:
    """The leaves of the arguments. The binder is first given examples of them, so that it raises its own errors."""

    def opened(value: Abstract, leaf: Callable[[Abstract], Any]) -> Any:
        cls = class_of(value)
        if cls is dict:
            entries = ((key, tables.entry(ctx, value, key, lambda: NONE)) for key in tables.keys(ctx, value))
            return {ctx.constant(key, "a key"): opened(item, leaf) for key, item in entries}
        if cls is None or not (cls in (tuple, list) or is_namedtuple(cls)):
            return leaf(value)
        items = [opened(item, leaf) for item in fixed_items(ctx, value, f"an argument of {_WHAT}")]
        return cls(items) if cls in (tuple, list) else cls(*items)

    def example(value: Abstract) -> Any:
        if isinstance(value, Array) and is_aligned(ctx, value.value):
            return np.empty((0,) * value.rank, value.element.dtype)
        if isinstance(value, Scalar):
            zero = np.zeros((), value.type.dtype)
            return zero.item() if value.python else zero[()]
        if not is_data(value):
            raise Unsupported(Reason.ARGUMENT_TYPE(f"this argument of {_WHAT}"))
        return concrete(value)

    positional, named = opened(args, example), opened(kwargs, example)
    try:
        binder.check(*binder.bind(*positional, **named))
    except (TypeError, OverflowError) as error:
        fail_with(ctx, error)
    found = binder.bind(*opened(args, lambda x: x), **opened(kwargs, lambda x: x))
    return [Const(x) if type(x) in (bool, int, float) else x for x in found]  # as a default is


class _Results:
    """Makes abstract values of what a graph's `box` describes."""

    def __init__(self, ctx: Context, arguments: dict[Value, Abstract]) -> None:
        self.ctx, self.arguments = ctx, arguments
        self._sites: dict[ObjectTree, int] = {}

    def one_of(self, number: Value, trees: Sequence[ObjectTree], fields: dict[Value, Value]) -> Abstract:
        tests = (self.ctx.b.equal(number, k) for k in range(len(trees)))
        return cases(self.ctx, [(test, partial(self.of, tree, fields)) for test, tree in zip(tests, trees)])

    def of(self, tree: ObjectTree, fields: dict[Value, Value]) -> Abstract:
        """`fields` are those of the rows that it lies in. Each container has an allocation site of its own."""
        ctx, value = self.ctx, tree.value and fields.get(tree.value, tree.value)
        with overriding(ctx, iterations=(*ctx.iterations, self._sites.setdefault(tree, len(self._sites)))):
            if tree.held is not tree:
                return Const(tree.held)
            if value is None:
                return self._container(tree.kind, self._each(tree.items, fields))
            if tree.kind == "choice":
                return self.one_of(value, tree.items, fields)
            if tree.kind.endswith("rows"):
                return self._rows(value, tree, fields)
            if isinstance(value.type, ArrayType):
                return self.arguments.get(value) or ctx.array(value)
            return scalar(value, tree.kind == "python")

    def _each(self, trees: Sequence[ObjectTree], fields: dict[Value, Value]) -> list[Abstract]:
        names = [self._keep(tree, self.of(tree, fields)) for tree in trees]
        return [self._take(name) for name in names]

    def _keep(self, tree: ObjectTree, value: Abstract) -> str:
        """In a register, since a container that none holds is dropped where paths meet."""
        self.ctx.set_registers(self.ctx.state.registers | {(name := f"$loaded{self._sites[tree]}"): value})
        return name

    def _take(self, name: str) -> Abstract:
        value = (registers := dict(self.ctx.state.registers)).pop(name)
        self.ctx.set_registers(registers)
        return value

    def _container(self, kind: str, items: list[Abstract]) -> Abstract:
        if kind == "tuple":
            return make_tuple(items)
        if kind == "list":
            return containers.new_list(self.ctx, items)
        if kind == "dict":
            return tables.new_dict(self.ctx, list(zip(items[::2], items[1::2])))
        made = Virtual(maker := cast(Const, items[0]).value, tuple(items[1:]))
        return made if is_namedtuple(maker) else Text(box(self.ctx, made))

    def _rows(self, rows: Value, tree: ObjectTree, fields: dict[Value, Value]) -> Abstract:
        ctx, name = self.ctx, self._keep(tree, containers.new_list(self.ctx, []))

        def append(at: list[Value]) -> None:
            row = ctx.b.emit(ops.ListGet(rows, *at), *(x.type for x in tree.fields)).results
            item = self.of(tree.items[0], fields | dict(zip(tree.fields, row)))
            ctx.call(Const(list.append), ctx.state.registers[name], item)

        nested_loops(ctx, [ctx.b.emit(ops.ListLength(rows), I64).result.within(0, MAX_SIZE)], append)
        return self._take(name)

"""`vmap` in compiled code. What this cannot compile is left to the plain loop."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from jitfront.autograd import mapping
from jitfront.autograd.compiled import tracing
from jitfront.autograd.compiled.leaves import (
    Leaf,
    as_leaf,
    shape_of,
)
from jitfront.autograd.compiled.trees import AbstractTree
from jitfront.autograd.trees import Keys
from jitfront.diagnostics.reasons import BY_CODE, Diagnostic, Reason
from jitfront.errors import MappingError
from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.custom import erase_rules
from jitfront.ir.autodiff.primal import Primal
from jitfront.ir.batching.divergence import aliases_in, has_effects
from jitfront.ir.batching.stacks import Stacks, row_of
from jitfront.ir.batching.strips import stack_iterations
from jitfront.ir.builder import TRUE, reference
from jitfront.ir.graph import Op, Region, Value
from jitfront.ir.structure import statements
from jitfront.ir.types import I64, MAX_SIZE
from jitfront.library.arrays.operands import fixed_items, type_of
from jitfront.library.primitives import cast
from jitfront.specialise import tables
from jitfront.specialise.aborts import Diverged, Unsupported
from jitfront.specialise.context import BATCH, Context, Mark, has_python, is_final
from jitfront.specialise.control import each_option, jump, loop_tries, split, unless
from jitfront.specialise.raising import fail
from jitfront.specialise.registry import overload, rule
from jitfront.specialise.reporting import user_location
from jitfront.specialise.side_exits import side_exit
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Choice,
    Const,
    Scalar,
    Virtual,
    class_of,
    concrete,
    options_of,
    python_number,
    tuple_items,
)

overload(mapping.mapping)(mapping.mapping)
overload(mapping.unstacked)(mapping.unstacked)


@overload(mapping.vmap)
def vmap(fn: Any, in_axes: Any = 0, out_axes: Any = 0) -> Any:
    return mapping.mapping(fn, in_axes, out_axes)


@rule(mapping.run_mapped, splits=False)
def run_mapped(
    ctx: Context, fn: Abstract, in_axes: Abstract, out_axes: Abstract, args: Abstract, kwargs: Abstract
) -> Abstract:
    arguments, names = fixed_items(ctx, args, "the arguments"), tables.keys(ctx, kwargs)
    keys = [*range(len(arguments)), *map(concrete, names)]

    def run(narrowed: Sequence[Abstract]) -> Abstract:
        wanted = mapping.argument_axes(_axes(ctx, in_axes), len(arguments), keys[len(arguments) :])
        return _MappedCall(ctx, dict(zip(keys, narrowed)), wanted).run(fn, _axes(ctx, out_axes))

    try:
        return split(ctx, [*arguments, *(tables.entry(ctx, kwargs, name, lambda: NONE) for name in names)], run)
    except MappingError as error:
        if error.code != Reason.AXES.code or (location := user_location(ctx)) is None:
            raise
        raise MappingError(Reason.AXES(error.reason), *location) from None


def raising(ctx: Context, why: Diagnostic) -> Op:
    return ops.Raise.of_call(*map(reference, (mapping.coded_error, why.code, user_location(ctx))))


def _axes(ctx: Context, value: Abstract) -> Any:
    cls = class_of(value)
    if cls in (list, tuple) or tuple_items(value) is not None:
        return tuple(_axes(ctx, item) for item in tuple_items(value) or fixed_items(ctx, value, "the axes"))
    if cls is dict:
        keys = tables.keys(ctx, value)
        return {ctx.constant(key, "a key"): _axes(ctx, tables.entry(ctx, value, key, lambda: NONE)) for key in keys}
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
        return {name: _axes(ctx, ctx.call(Const(getattr), value, Const(name))) for name in names}
    return ctx.constant(value, "an axis")


def _paths(ctx: Context, tree: AbstractTree) -> list[Keys]:
    return [tuple(ctx.constant(key, "a key") for key in path) for path in tree.paths]


class _MappedCall:
    def __init__(self, ctx: Context, given: dict[Any, Abstract], wanted: dict[Any, Any]) -> None:
        self.ctx, self.given = ctx, given
        self.trees = {key: AbstractTree(ctx, x) for key, x in given.items() if wanted[key] is not None}
        self.axes: dict[Any, list[int | None]] = {}
        self.mapped: list[tuple[Array, int]] = []
        for key, tree in self.trees.items():
            axes = mapping.leaf_axes(wanted[key], _paths(ctx, tree), f"argument {key!r}")
            self.axes[key] = [None if axis is None else self._map(x, axis, key) for x, axis in zip(tree.leaves, axes)]

    def _map(self, leaf: Abstract, axis: int, key: Any) -> int:
        if as_leaf(leaf) is None:
            raise Unsupported(Reason.NESTED(leaf, "a mapped argument"))
        axis = mapping.checked_axis(axis, len(shape_of(leaf)), f"argument {key!r}")
        assert isinstance(leaf, Array)
        self.mapped.append((leaf, axis))
        return axis

    def _count(self) -> Value:
        ctx, sizes = self.ctx, [array.shape[axis] for array, axis in self.mapped]
        error = Virtual(mapping.sizes_error, (Const(user_location(ctx)), *map(python_number, sizes)))
        if not sizes:
            fail(ctx, error)
        unless(ctx, ctx.b.all(TRUE, *(ctx.b.equal(size, sizes[0]) for size in sizes)), lambda: fail(ctx, error))
        return min(sizes, key=lambda size: size.high - size.low)

    def _item(self, leaf: Abstract, axis: int | None, index: Value) -> Abstract:
        if axis is None:
            return leaf
        assert isinstance(leaf, Array)
        if leaf.rank == 1:
            return Scalar(self.ctx.b.load(leaf.value, [index]), False)
        return self.ctx.array(row_of(self.ctx.b, leaf.value, axis, index))

    def _call(self, fn: Abstract, index: Value) -> Abstract:
        items = dict(self.given)
        for number, (key, tree) in enumerate(self.trees.items()):
            items[key] = tree.rebuild(map(partial(self._item, index=index), tree.leaves, self.axes[key]), number)
        arguments = [x for key, x in items.items() if isinstance(key, int)]
        return tracing.call_as_written(self.ctx, fn, arguments, {k: x for k, x in items.items() if isinstance(k, str)})

    def run(self, fn: Abstract, out_axes: Any) -> Abstract:
        ctx, count, unmapped = self.ctx, self._count(), self._unmapped()
        start = ctx.mark()
        # The body must not learn that there is an iteration, since some of it moves before the loop.
        opaque = ctx.b.emit(ops.Cast(count), I64).result.within(0, MAX_SIZE)
        with ctx.transformed_by(BATCH) as region:
            ctx.side_effect()
            for label in loop_tries(ctx, ctx.site, opaque):
                tree = None
                with suppress(Diverged):
                    result = AbstractTree(ctx, self._call(fn, label.region.arguments[0]))
                    tree, leaves = result, [_stackable(ctx, leaf) for leaf in result.leaves]
                    ctx.side_effect()
                    jump(ctx, label)
        if len(ctx.edges) > start.edges:
            raise Unsupported(Reason.UNDER_HANDLER("vmap"))
        if is_final(ctx):
            erase_rules(region)
        _refuse_writes(label.region, unmapped, [array.value for array, _ in self.mapped])
        if has_python(ctx):
            _exit_to_plain_loop(ctx, region, start)
        if tree is None:  # it can only fail
            ctx.b.region.ops += region.ops
            ctx.b.emit(raising(ctx, Reason.EMPTY_BATCH()))
            raise Diverged
        place, loop = next((k, op) for k, op in enumerate(region.ops) if op.region is label.region)
        assert isinstance(loop, ops.For)
        loop.count = count
        shapes = list(map(shape_of, leaves))
        stacks = Stacks(count, [leaf.value for leaf in leaves], shapes, partial(raising, ctx))
        ctx.b.region.ops += region.ops[:place]
        arrays = stack_iterations(ArrayBuilder(ctx.b.region, ctx.b.location), loop, stacks)
        ctx.b.region.ops += region.ops[place + 1 :]
        axes = mapping.leaf_axes(out_axes, _paths(ctx, tree), "the result")
        return tree.rebuild([_placed(ctx, ctx.array(x), axis) for x, axis in zip(arrays, axes)], -1)

    def _unmapped(self) -> list[Value]:
        found: list[Abstract] = []
        for key, argument in self.given.items():
            if key in self.trees:
                found += (leaf for leaf, axis in zip(self.trees[key].leaves, self.axes[key]) if axis is None)
            else:
                with suppress(Unsupported):  # a list of any length, say
                    found += AbstractTree(self.ctx, argument).leaves
        return [leaf.value for leaf in found if isinstance(leaf, Array)]


def _exit_to_plain_loop(ctx: Context, region: Region, start: Mark) -> None:
    """Python cannot resume in the middle of the loop, so each side exit has it do all of the loop again."""
    if len(ctx.fallbacks) > start.fallbacks:
        raise Unsupported(ctx.fallbacks[start.fallbacks].why)
    end, is_pure = ctx.state, not has_effects(aliases_in(region.ops))
    ctx.state = start.state if is_pure else end
    for holder in (op.region for op in statements(region) if op.region):
        if isinstance(last := holder.ops[-1], ops.Exit):
            holder.ops.pop()
            with ctx.b.inside(holder), suppress(Diverged):
                side_exit(ctx, BY_CODE[str(last.reason)])
    ctx.state = end._replace(snapshot=ctx.state.snapshot)


def _refuse_writes(body: Region, unmapped: Sequence[Value], mapped: Sequence[Value]) -> None:
    """Raise if it writes to an array that is not mapped. If only the run can tell, leave it to the plain loop."""
    if not unmapped:
        return
    primal = Primal(Region(ops=body.ops[:-1]), [], [])
    buffers = primal.aliases.buffers
    forbidden = buffers(*map(primal.variable, unmapped)) & ~buffers(*map(primal.variable, mapped))
    for op, target in primal.writes:
        if buffers(target) & forbidden:
            if buffers(target) & ~forbidden:
                raise Unsupported(Reason.CONSTRUCT("what may be a write to an argument that is not mapped"))
            raise mapping.error(Reason.UNMAPPED_WRITE(), op.location)


def _stackable(ctx: Context, leaf: Abstract) -> Leaf:
    """A value of one of several types gets the type that they have in common."""
    options = options_of(leaf)
    numeric = list(filter(None, map(as_leaf, options)))
    ranks = {x.rank if isinstance(x, Array) else None for x in numeric}
    if len(numeric) < len(options) or len(ranks) > 1 or any(type_of(x).kind not in "biufc" for x in numeric[1:]):
        raise Unsupported(Reason.NESTED(leaf, "a result"))
    if not isinstance(leaf, Choice):
        return numeric[0]
    dtype = Const(np.result_type(*(type_of(x).dtype for x in numeric)))
    convert = Const(cast if ranks == {None} else np.ascontiguousarray)
    return _stackable(ctx, each_option(ctx, leaf, lambda option: ctx.call(convert, option, dtype)))


def _placed(ctx: Context, stack: Array, axis: int | None) -> Abstract:
    if axis is None:
        return ctx.call(Const(mapping.unstacked), stack)
    axis = mapping.checked_axis(axis, stack.rank, "the stacked result")
    return ctx.call(Const(np.moveaxis), stack, Const(0), Const(axis)) if axis else stack

"""Writes to memory that something else in the operation also uses: another operand, or another of its own elements."""

from __future__ import annotations

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.analysis.alias import are_distinct, is_new
from jitfront.ir.arrays import ArrayBuilder, ViewLayout
from jitfront.ir.builder import TRUE, as_value
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL
from jitfront.library.arrays.orders import may_repeat, stride
from jitfront.specialise.context import Context
from jitfront.specialise.control import either
from jitfront.specialise.guards import EntryGuard, Expects
from jitfront.specialise.raising import check
from jitfront.specialise.registry import intrinsic
from jitfront.specialise.side_exits import can_exit, exit_if_possible_unless, exit_unless, has_python, side_exit
from jitfront.specialise.values import NONE, Abstract, Array

_CHEAP_COPY = 64  # elements

STRETCHED_VIEWS = "there are writeable views with a stride of 0"
"""In `Decisions.fixed`."""


def are_apart(b: ArrayBuilder, array: Value, target: Value) -> Value:
    return b.pure(ops.Apart([target, array], written=1), BOOL)


def apart_from(ctx: Context, array: Array, target: Array) -> Array:
    """`array`, or a copy of it if writing to `target` could change it."""
    if are_distinct(array.value, target.value, ctx.entry.values):
        return array

    def copied() -> Array:
        return ctx.array(ctx.b.copy_of(array.value))

    is_cheap = ctx.b.count(array.shape).high <= _CHEAP_COPY
    if is_new(array.value) or is_new(target.value) or ctx.transforms or is_cheap:
        return copied()
    result = either(ctx, are_apart(ctx.b, array.value, target.value), lambda: array, copied)
    assert isinstance(result, Array)
    return result


def exit_if_overlapping(ctx: Context, array: Abstract, target: Array) -> Abstract:
    """For the writes in which NumPy reads an operand as it goes, and so may read what it has written."""
    if isinstance(array, Array) and can_exit(ctx) and not are_distinct(array.value, target.value, ctx.entry.values):
        exit_unless(ctx, are_apart(ctx.b, array.value, target.value), Reason.OVERLAP)
    return NONE


guard_apart = intrinsic(exit_if_overlapping)


def check_writeable(ctx: Context, array: Array, message: str = "assignment destination is read-only") -> None:
    """The passes assume that different elements of an array that is written have different addresses."""
    check(ctx, ctx.b.writeable(array.value), ValueError, message)
    exit_if_self_overlapping(ctx, array)


def exit_if_self_overlapping(ctx: Context, array: Array) -> None:
    if not has_python(ctx):
        return
    root, stretched = array.value, STRETCHED_VIEWS in ctx.decisions.fixed
    while not root.array_type.dense and isinstance(op := root.op, (ops.Alias, ops.Reshape)):
        if stretched and isinstance(op, ops.View) and may_repeat(ViewLayout.of(op)):
            break
        root = op.base if isinstance(op, ops.Alias) else op.array
    if root.array_type.dense or not root.array_type.rank:
        return
    if root in ctx.examples:
        if not _guard_distinct(ctx, root):
            side_exit(ctx, Reason.OVERLAP)
        return
    if root.made_by(ops.Unbox) is None:  # it may be any array
        stretched |= not all([_guard_distinct(ctx, x) for x in ctx.examples if _is_strided_argument(ctx, x)])
    if stretched or (root.array_type.rank > 1 and (root.made_by(ops.Unbox) or ctx.fallbacks)):
        exit_if_possible_unless(ctx, _distinct(ctx.b, root), Reason.OVERLAP)


def _is_strided_argument(ctx: Context, array: Value) -> bool:
    return not array.array_type.dense and array.op in ctx.entry.region.ops  # an attempt that was rewound leaves others


def _guard_distinct(ctx: Context, argument: Value) -> bool:
    """Whether the elements of an argument are apart from each other, as they then are in every call."""
    type, example = argument.array_type, ctx.examples[argument]
    if type.dense or type.rank < 2 or not example.flags.writeable:
        return True
    sizes, strides = ([as_value(n) for n in numbers] for numbers in (example.shape, example.strides))
    distinct = _nested(ctx.b, argument, sizes, strides) == TRUE
    expected = EntryGuard(Expects.ELEMENTS, None, "apart" if distinct else "overlapping")
    holds = _distinct(ctx.entry, argument)
    ctx.entry.guard(holds if distinct else ctx.entry.invert(holds), expected)
    return distinct


def _distinct(b: ArrayBuilder, array: Value) -> Value:
    strides = [stride(b, array, axis) for axis in range(array.array_type.rank)]
    return _nested(b, array, b.shape(array), strides)


def _nested(b: ArrayBuilder, array: Value, sizes: list[Value], strides: list[Value]) -> Value:
    """Whether each stride clears all that the axes inside it span."""
    span, holds, empty = as_value(array.array_type.element.itemsize), as_value(True), as_value(False)
    for axis in reversed(array.array_type.order):
        gap, steps = b.apply("absolute", strides[axis]), b.subtract(sizes[axis], 1)
        holds = b.all(holds, b.any(b.equal(steps, 0), b.at_least(gap, span)))
        span, empty = b.add(span, b.multiply(gap, steps)), b.any(empty, b.less(steps, 0))
    return b.any(holds, empty)

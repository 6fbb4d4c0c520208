"""Writes to memory that something else in the operation also uses: another operand, or another of its own elements."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.analysis.alias import are_distinct, is_new
from jitfront.ir.arrays import ArrayBuilder, ViewLayout, straight, underlying
from jitfront.ir.builder import TRUE, as_value, known
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL
from jitfront.library.arrays.orders import may_repeat, stride
from jitfront.library.primitives import at, pick, put
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.control import either
from jitfront.specialise.guards import EntryGuard, Expects
from jitfront.specialise.raising import check
from jitfront.specialise.registry import intrinsic
from jitfront.specialise.side_exits import can_exit, exit_if_possible_unless, exit_unless, side_exit
from jitfront.specialise.values import NONE, Abstract, Array, Const, python_number

_CHEAP_COPY = 64  # elements

STRETCHED_VIEWS = "there are writeable views with a stride of 0"
"""In `Decisions.fixed`."""


def _apart(b: ArrayBuilder, array: Value, target: Value) -> Value:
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
    result = either(ctx, _apart(ctx.b, array.value, target.value), lambda: array, copied)
    assert isinstance(result, Array)
    return ctx.array(ctx.b.sized(result.value, array.shape))  # or symbolic sizes would seem to be new ones


def exit_if_overlapping(ctx: Context, array: Abstract, target: Array) -> Abstract:
    """For the writes in which NumPy reads an operand as it goes, and so may read what it has written."""
    if isinstance(array, Array) and can_exit(ctx) and not are_distinct(array.value, target.value, ctx.entry.values):
        exit_unless(ctx, _apart(ctx.b, array.value, target.value), Reason.OVERLAP)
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
        if isinstance(op, ops.Reinterpret) and op.may_overlap:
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


def copied_by_element(ctx: Context, source: Array, target: Array) -> bool:
    """Do `target[:] = source` if NumPy would read what it has written, and say so.

    For two vectors whose strides have the same sign, NumPy makes no temporary and only picks a direction. That is not
    enough if the strides differ, as in `a[::2] = a[:n]` or `a[i] = a[:, j]`.
    """
    if source.rank != 1 or target.rank != 1:
        return False
    b, (own, other) = ctx.b, (_as_view(x) for x in (source, target))
    if own.base is not other.base and any(isinstance(x.base.op, ops.Reinterpret) for x in (own, other)):
        if not are_distinct(source.value, target.value, ctx.entry.values):
            is_in_step = b.equal(*(stride(b, x.value, 0) for x in (source, target)))
            exit_if_possible_unless(ctx, b.any(is_in_step, _apart(b, source.value, target.value)), Reason.OVERLAP)
        return False
    if source.element is not target.element:
        return False
    if own.base is not other.base:
        is_strided = not (source.type.dense and target.type.dense)
        if is_strided and can_exit(ctx) and _arguments_may_overlap(ctx, underlying(own.base), underlying(other.base)):
            strides = (stride(b, x.value, 0) for x in (source, target))
            apart = _apart(b, source.value, target.value)
            exit_unless(ctx, b.any(apart, b.equal(*strides)), Reason.OVERLAP)
        return False
    if len(own.links) != 1 or len(other.links) != 1 or own.links == other.links or known(source.shape[0]) == 1:
        return False
    base_strides = [stride(b, own.base, axis) for axis in range(len(own.starts))]
    starts = (functools.reduce(b.add, map(b.multiply, x.starts, base_strides)) for x in (own, other))
    steps = (b.multiply(step, base_strides[axis]) for _, axis, step in (*own.links, *other.links))
    ctx.call(Const(_copy_by_element), source, target, *map(python_number, (*starts, *steps)))
    return True


def _arguments_may_overlap(ctx: Context, first: Value, second: Value) -> bool:
    """Arguments that are apart in this call are guarded to be so, which keeps the test out of loops."""
    if first not in ctx.examples or second not in ctx.examples:
        return False
    examples = ctx.examples[first], ctx.examples[second]
    if np.may_share_memory(*examples) or not all(x.size for x in examples):  # NumPy takes an empty one to be apart
        return True
    ctx.entry.guard(_apart(ctx.entry, second, first), EntryGuard(Expects.COPY_APART))
    return False


def _as_view(line: Array) -> ViewLayout:
    op = line.value.made_by(ops.View)
    return ViewLayout.of(op) if op else ViewLayout(line.value, line.shape, [as_value(0)], straight(1))


def _copy_by_element(source: Any, target: Any, start: int, target_start: int, step: int, target_step: int) -> None:
    count = len(target)
    if len(source) != count or (step < 0) != (target_step < 0):
        target[:] = source.copy()
        return
    backwards = step < 0
    if backwards:  # NumPy first reverses both
        start, target_start = start + (count - 1) * step, target_start + (count - 1) * target_step
    if start < target_start < start + count * abs(step):
        backwards = not backwards
    for k in range(count):
        place = pick(backwards, count - 1 - k, k)
        put(target, (place,), at(source, (place,)))

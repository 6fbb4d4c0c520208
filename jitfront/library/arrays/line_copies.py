"""Assignment between two overlapping arrays of one axis, for which NumPy makes no temporary."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.arrays import ViewLayout, straight, underlying
from jitfront.ir.builder import as_value, known
from jitfront.ir.graph import Value
from jitfront.library.arrays.orders import stride
from jitfront.library.arrays.overlap import are_apart
from jitfront.library.primitives import at, pick, put
from jitfront.specialise.context import Context
from jitfront.specialise.guards import EntryGuard, Expects
from jitfront.specialise.side_exits import can_exit, exit_unless
from jitfront.specialise.values import Array, Const, python_number


def copied_by_element(ctx: Context, source: Array, target: Array) -> bool:
    """Do `target[:] = source` if NumPy would read what it has written, and say so.

    It makes no copy of one axis whose strides have the same sign. It only picks a direction, which is not enough if
    they differ, as in `a[::2] = a[:n]` or `a[i] = a[:, j]`.
    """
    if source.rank != 1 or target.rank != 1 or source.element is not target.element:
        return False
    b, (own, other) = ctx.b, (_as_view(x) for x in (source, target))
    if own.base is not other.base:
        is_strided = not (source.type.dense and target.type.dense)
        if is_strided and can_exit(ctx) and _arguments_may_overlap(ctx, underlying(own.base), underlying(other.base)):
            strides = (stride(b, x.value, 0) for x in (source, target))
            apart = are_apart(b, source.value, target.value)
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
    ctx.entry.guard(are_apart(ctx.entry, second, first), EntryGuard(Expects.COPY_APART))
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

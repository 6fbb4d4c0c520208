"""What the functions of this package share: sizes, stacks of matrices and `out`."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.arrays import ViewLayout, straight
from jitfront.ir.builder import as_value
from jitfront.ir.graph import Value
from jitfront.ir.types import ArrayType, c_order
from jitfront.library.arrays.operands import element_type, integers
from jitfront.library.arrays.orders import result_order
from jitfront.library.arrays.views import normalized_axes
from jitfront.library.primitives import (
    cast,
    is_constant,
    kept_shape,
    others,
    picked,
    product,
    statically_known,
    unsupported,
    view,
)
from jitfront.specialise.context import Context
from jitfront.specialise.guards import Expects
from jitfront.specialise.registry import intrinsic
from jitfront.specialise.side_exits import exit_if_possible_unless
from jitfront.specialise.sources import IsNotNegative, Source
from jitfront.specialise.values import Abstract, Array, Const, concrete, lift, scalar_value


def known_at_most(size: int, limit: int) -> bool:
    return bool(is_constant(size) and size <= limit)


@intrinsic
def likely_above(ctx: Context, size: Abstract, limit: Const) -> Abstract:
    """Whether it is a symbolic size that exceeds the limit in this call, or a product with one. Nothing guards that."""

    def is_above(value: Value) -> bool:
        if isinstance(source := ctx.origins.get(value), Source):
            ctx.entry.provenance.valued.append(IsNotNegative(-limit.value - 1, ((source, 1),)))
            symbols = (guard for guard in ctx.entry.guards if guard.kind is Expects.SYMBOLIC_INT)
            return any(guard.source == source and guard.expected > limit.value for guard in symbols)
        op = value.made_by(ops.Bounded) or value.made_by(ops.Broadcast) or ops.computing(value, "multiply")
        return op is not None and any(map(is_above, op.operands))

    return Const(is_above(scalar_value(size)))


def known_one(size: int) -> bool:
    return bool(is_constant(size) and size == 1)


def kept_below(place: Any, count: Any) -> Any:
    """An index that an earlier pass found in range, which stays so even if another thread has changed the input."""
    return cast(np.minimum(cast(place, np.uintp), cast(count - 1, np.uintp)), np.intp)


def stacked(a: Any, stack: Any, core: int) -> Any:
    """`a` with all but its last `core` axes broadcast to the sizes `stack`, which they must fit."""
    shape = stack + a.shape[a.ndim - core :]
    extra = len(shape) - a.ndim
    steps = [1 if statically_known(n == shape[extra + axis]) else int(n != 1) for axis, n in enumerate(a.shape)]
    links = tuple([(extra + axis, axis, step) for axis, step in enumerate(steps)])
    return view(a, shape, (0,) * a.ndim, links, True) if stack else a


def as_rows(a: Any, axis: Any) -> Any:
    """`a` with the axes of a reduction merged into one at the end, and the shape that `keepdims` asks for."""
    axes = normalized_axes(axis, a.ndim)
    kept = others(axes, a.ndim)
    rows = a.transpose(kept + others(kept, a.ndim)).reshape(picked(a.shape, kept) + (product(picked(a.shape, axes)),))
    return rows, kept_shape(a.shape, axes)


@intrinsic
def in_order(ctx: Context, array: Array, order: Abstract) -> Abstract:
    """A result that is not the caller's yet, with its axes in this order from the longest stride to the shortest."""
    return array if concrete(order) == array.type.order else ctx.array(ctx.b.copy_of(array.value, concrete(order)))


@intrinsic
def empty_in_order(ctx: Context, shape: Abstract, dtype: Abstract, order: Abstract) -> Abstract:
    return ctx.array(ctx.b.alloc(ArrayType(element_type(ctx, dtype), concrete(order)), integers(ctx, shape)))


@intrinsic
def gufunc_order(ctx: Context, rank: Const, cores: Abstract, *arrays: Array) -> Abstract:
    """The memory order of a gufunc's result: the stack as in the operands, and inside it the core in C order.

    `cores` says how many of each operand's last axes are not part of the stack.
    """
    depths = [max(array.rank - core, 0) for array, core in zip(arrays, concrete(cores))]
    if (depth := max(depths)) < 2:
        return lift(c_order(rank.value))
    stacks = [_stack(ctx, array, own) for array, own in zip(arrays, depths)]
    order = [axis for axis in result_order(ctx, stacks, depth + 1) if axis < depth]
    if order != sorted(order):  # all strides of an empty array are 0
        sizes = [size for array, own in zip(arrays, depths) for size in array.shape[own:]]
        exit_if_possible_unless(ctx, ctx.b.has_elements(sizes), Reason.EMPTY)
    return lift((*order, *range(depth, rank.value)))


def _stack(ctx: Context, array: Array, depth: int) -> Array:
    """A view of the first axes. An empty one follows them, since the core may have no element to start from."""
    zero = as_value(0)
    layout = ViewLayout(array.value, [*array.shape[:depth], zero], [zero] * array.rank, straight(depth), True)
    return ctx.array(ctx.b.view(layout))


def check_out(out: Any) -> None:
    if out is not None and not (isinstance(out, np.ndarray) and out.ndim):
        unsupported(Reason.OPTION, "this `out`")

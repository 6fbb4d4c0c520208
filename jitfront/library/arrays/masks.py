"""`array[mask]` for a mask over all axes. The selection is always emitted, but `mask_fusion` may leave it dead."""

from __future__ import annotations

from jitfront.ir.graph import Value
from jitfront.ir.transforms.mask_fusion import Predicated, mark_selection, predicated_arrays
from jitfront.ir.types import MAX_SIZE
from jitfront.library.arrays import compressing
from jitfront.library.arrays.operands import integer
from jitfront.specialise.context import Context
from jitfront.specialise.values import Abstract, Array, Const, python_number


def count_selected(ctx: Context, mask: Array) -> Value:
    """One value for all selections by a mask, so that their sizes are known to agree."""
    for known in predicated_arrays(ctx.b).values():
        if known.mask is mask.value:
            return known.size
    return ctx.b.bounded(integer(ctx, ctx.call(Const(compressing.count_set), mask)), 0, MAX_SIZE)


def select(ctx: Context, array: Array, mask: Array) -> Array:
    total = count_selected(ctx, mask)
    made = ctx.call(Const(compressing.selected), array, mask, python_number(total))
    assert isinstance(made, Array)
    return ctx.array(mark_selection(ctx.b, made.value, total, array.value, mask.value))


def as_predicated(ctx: Context, value: Abstract) -> Predicated | None:
    return predicated_arrays(ctx.b).get(value.value) if isinstance(value, Array) and value.rank == 1 else None


def unselected(ctx: Context, found: Predicated) -> tuple[Array, Array]:
    """The elements at all indices, and the mask."""
    mask = ctx.array(found.mask)
    return ctx.array(ctx.b.map(mask.shape, found.element, mask.type.order)), mask

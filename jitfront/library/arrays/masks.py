"""`array[mask]`, and other loops over the elements that a mask selects.

One kernel counts the mask in blocks, so that the loop can pass over the empty ones and copy the full ones. Counters are
NumPy integers, which cannot fail, so a loop whose result is not used is dead code.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfront.ir.graph import Value
from jitfront.ir.transforms.mask_fusion import Predicated, mark_selection, predicated_arrays
from jitfront.ir.types import MAX_SIZE
from jitfront.library.arrays.operands import integer
from jitfront.library.primitives import at, cast, each_index, pick, put, reduce_over, statically_known, tabulate, upto
from jitfront.specialise.context import Context
from jitfront.specialise.values import Abstract, Array, Const, python_number

_BLOCK = 64
_FEW = 4  # elements of a block, up to which it is quicker to search for each


def _flattened(*arrays: Any) -> Any:
    """The arrays with one axis each, if that takes no copy."""
    for a in arrays:
        if a.ndim == 1 or not statically_known(a.flags.c_contiguous):
            return arrays
    return tuple([a.reshape(-1) for a in arrays])


def _block_counts(mask: Any) -> Any:
    def count(i: Any) -> Any:
        return reduce_over(np.add, (_BLOCK,), lambda k: cast(at(mask, i[:-1] + (i[-1] * _BLOCK + k[0],)), np.uint8))

    return tabulate(mask.shape[:-1] + (mask.shape[-1] // _BLOCK,), count)


def _next_set(mask: Any, row: Any, start: int, first: Any) -> Any:
    """The first place in a block, from `first` on, whose element is set. If there is none, it is the last."""

    def if_set(k: Any) -> Any:
        place = cast(k[0], np.uint8)
        return pick(at(mask, row + (start + k[0],)) & (place >= first), place, np.uint8(_BLOCK - 1))

    return reduce_over(np.minimum, (_BLOCK,), if_set)


def count_set(mask: Any) -> Any:
    (mask,) = _flattened(mask)
    blocked = mask.shape[-1] // _BLOCK * _BLOCK
    rest = mask[..., blocked:].sum()
    return rest if statically_known(blocked == 0) else _block_counts(mask).sum(dtype=np.intp) + rest


def each_selected(mask: Any, total: int, visit: Any) -> Any:
    """Call `visit(place, index)` in C order. The last call for each place has the index that is selected there.

    Another thread may have changed the mask since it was counted, so places are kept below `total`. This returns how
    many were reached.
    """
    counts, size, place = _block_counts(mask), mask.shape[-1], np.intp(0)

    def over_row(row: Any) -> None:
        nonlocal place
        blocks = size // _BLOCK
        for block in range(blocks + 1):  # the last is what is left over
            count, start = int(at(counts, row + (block,))) if block < blocks else -1, block * _BLOCK
            if count == 0:
                continue
            if count < 0 or place + _BLOCK > total:
                for i in range(start, min(start + _BLOCK, size)):
                    if place < total:
                        visit(place, row + (i,))
                    place += at(mask, row + (i,))
            elif count <= _FEW:
                first = np.uint8(0)
                for _ in range(count):
                    first = _next_set(mask, row, start, first)
                    visit(place, row + (start + int(first),))
                    place, first = place + 1, first + np.uint8(1)
            elif count == _BLOCK:
                for k in range(_BLOCK):
                    visit(place + k, row + (start + k,))
                place += _BLOCK
            else:
                for k in range(_BLOCK):
                    visit(place, row + (start + k,))
                    place += at(mask, row + (start + k,))

    each_index(mask.shape[:-1], over_row)
    return place


def selected(array: Any, mask: Any, total: int) -> Any:
    (array, mask), result = _flattened(array, mask), np.empty(total, array.dtype)
    each_selected(mask, total, lambda place, index: put(result, (place,), at(array, index)))
    return result


def store_selected(array: Any, mask: Any, values: Any) -> None:
    """Store one value for each element that is selected."""
    array, mask = _flattened(array, mask)

    def store(place: Any, index: Any) -> None:
        put(array, index, pick(at(mask, index), cast(at(values, (place,)), array.dtype), at(array, index)))

    each_selected(mask, len(values), store)


def coordinates(a: Any, order: str = "C") -> Any:
    """A row per axis, and a column per element that is not zero."""
    mask = a.astype(np.bool_, copy=False)
    total = int(count_set(mask))
    found = np.empty((a.ndim, total), np.intp, order)  # type: ignore[call-overload]

    def note(place: Any, index: Any) -> None:
        for axis, i in enumerate(index):
            put(found, (axis, place), i)

    for place in range(min(int(each_selected(mask, total, note)), total), total):
        note(place, (0,) * a.ndim)  # the mask has changed meanwhile, and these are used as unchecked indices
    return found


def coordinate_rows(a: Any, order: str = "C") -> Any:
    found = coordinates(a, order)
    return tuple([found[axis] for axis in upto(a.ndim)])


def count_selected(ctx: Context, mask: Array) -> Value:
    """One value for all selections by a mask, so that their sizes are known to agree."""
    for known in predicated_arrays(ctx.b).values():
        if known.mask is mask.value:
            return known.size
    return ctx.b.bounded(integer(ctx, ctx.call(Const(count_set), mask)), 0, MAX_SIZE)


def select(ctx: Context, array: Array, mask: Array) -> Array:
    """For a mask over all axes. The selection is always emitted, but `mask_fusion` may leave it dead."""
    total = count_selected(ctx, mask)
    made = ctx.call(Const(selected), array, mask, python_number(total))
    assert isinstance(made, Array)
    return ctx.array(mark_selection(ctx.b, made.value, total, array.value, mask.value))


def as_predicated(ctx: Context, value: Abstract) -> Predicated | None:
    return predicated_arrays(ctx.b).get(value.value) if isinstance(value, Array) and value.rank == 1 else None


def unselected(ctx: Context, found: Predicated) -> tuple[Array, Array]:
    """The elements at all indices, and the mask."""
    mask = ctx.array(found.mask)
    return ctx.array(ctx.b.map(mask.shape, found.element, mask.type.order)), mask

"""`argsort` by way of `sort`, which NumPy does several times faster.

A key holds a value, rounded to a grid, in its high bits, and the value's index in its low bits. The few values that
share a point of the grid are put in order afterwards.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfront.library.arrays.views import along
from jitfront.library.numerics.c_calls import call_for_array, call_in_place
from jitfront.library.primitives import at, cast, each_index, pick, put, reduce_over, tabulate, under_gradient

_SHORTEST_ROW = 32
_FEWEST = 2048
_RUN = 64  # the mean length of ordered runs from which NumPy may be quicker
_SAMPLE = 48


def order_of(a: Any, axis: int, kind: Any) -> Any:
    count, stable = a.shape[axis], kind in ("stable", "mergesort")
    # Among many float32, some are nearly always equal.
    suitable = a.dtype.kind in "iuf" and a.itemsize > 2 and (stable or a.dtype != np.float32) and not under_gradient()
    is_worth_a_look = suitable and count >= _SHORTEST_ROW and a.size >= _FEWEST
    if is_worth_a_look and (stable or _seems_distinct(a, axis)) and _is_shuffled(a, axis):
        low, high, bits = np.float64(a.min()), np.float64(a.max()), cast(np.log2(count), np.intp) + 1
        scale = np.exp2(62.0 - bits) / (high - low)
        # Integers from a narrow range will tie, unless they are a permutation.
        roomy = stable or a.dtype.kind == "f" or high - low > np.float64(count) * a.size
        roomy = roomy or (high - low + 1 == count and 2.0 * a.sum() == (low + high) * a.size)
        if np.isfinite(scale) & (scale > 0) & roomy:
            keys = tabulate(a.shape, lambda i: (cast((np.float64(at(a, i)) - low) * scale, np.intp) << bits) | i[axis])
            call_in_place(np.ndarray.sort, keys, axis)
            exact = stable and a.dtype.kind != "f" and bool((scale > 2) & (max(-low, high) < 2.0**50))
            if _to_indices(np.moveaxis(keys, axis, -1), np.moveaxis(a, axis, -1), bits, exact, stable):
                return keys
    return call_for_array(np.intp, a.shape, np.ndarray.argsort, a, axis, kind)


def _is_shuffled(a: Any, axis: int) -> Any:
    falls = along(a, axis, slice(1, None)) < along(a, axis, slice(-1))
    count = np.count_nonzero(falls)
    return np.minimum(count, falls.size - count) * _RUN >= falls.size


def _seems_distinct(a: Any, axis: int) -> Any:
    """Going by a sample of the first row."""
    count, row = a.shape[axis], np.moveaxis(a, axis, -1)[(0,) * (a.ndim - 1)]
    size = min(count, _SAMPLE)
    step = count // max(size, 1)
    ties = reduce_over(np.add, (size, size), lambda k: int(at(row, (k[0] * step,)) == at(row, (k[1] * step,))))
    return ties == size


def _to_indices(keys: Any, values: Any, bits: Any, exact: bool, stable: bool) -> Any:
    """Sort each run of equal grid points by insertion.

    False if that proves too much work, or if a sort that is not stable meets a tie, which NumPy would order otherwise.
    """
    moves_left = np.intp(keys.size)

    def finish_row(row: Any) -> None:
        nonlocal moves_left
        point, start = np.intp(-1), 0
        for end in range(keys.shape[-1] if moves_left > 0 else 0):
            key, place = at(keys, row + (end,)), end
            index = key & ((1 << bits) - 1)
            if exact or key >> bits != point:
                point, start = key >> bits, end
            while place > start and moves_left > 0:
                before = at(keys, row + (place - 1,))
                earlier, value = at(values, row + (before,)), at(values, row + (index,))
                if earlier <= value:
                    moves_left = pick(stable or earlier < value, moves_left, np.intp(0))
                    break
                put(keys, row + (place,), before)
                place, moves_left = place - 1, moves_left - 1
            put(keys, row + (place,), index)

    each_index(keys.shape[:-1], finish_row)
    return moves_left > 0

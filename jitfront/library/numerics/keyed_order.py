"""`argsort` by way of `sort`, which NumPy does several times faster.

A key holds a value, rounded to a grid, in its high bits, and the value's index in its low bits. The few values that
share a point of the grid are put in order afterwards.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfront.library.arrays.views import along
from jitfront.library.numerics.c_calls import call_for_array, call_in_place
from jitfront.library.primitives import at, cast, each_index, put, tabulate, under_gradient

_SHORTEST_ROW = 32
_FEWEST = 2048
_RUN = 64  # the mean length of ordered runs from which NumPy's stable sort, which merges them, is quicker


def order_of(a: Any, axis: int, kind: Any) -> Any:
    if a.dtype.kind in "iuf" and a.itemsize > 2 and not under_gradient():
        count = a.shape[axis]
        if count >= _SHORTEST_ROW and a.size >= _FEWEST:
            low, high, bits = np.float64(a.min()), np.float64(a.max()), cast(np.log2(count), np.intp) + 1
            scale = np.exp2(62.0 - bits) / (high - low)
            if np.isfinite(scale) & (scale > 0) and not _suits_numpy(a, axis, kind, high - low):
                keys = tabulate(
                    a.shape, lambda i: (cast((np.float64(at(a, i)) - low) * scale, np.intp) << bits) | i[axis]
                )
                call_in_place(np.ndarray.sort, keys, axis)
                exact = a.dtype.kind != "f" and bool((scale > 2) & (max(-low, high) < 2.0**50))
                if _to_indices(np.moveaxis(keys, axis, -1), np.moveaxis(a, axis, -1), bits, exact):
                    return keys
    return call_for_array(np.intp, a.shape, np.ndarray.argsort, a, axis, kind)


def _suits_numpy(a: Any, axis: int, kind: Any, spread: Any) -> bool:
    if kind not in ("stable", "mergesort"):  # integers that must have ties may as well keep NumPy's order of them
        return a.dtype.kind != "f" and bool(spread + 1 < a.shape[axis])
    falls = np.count_nonzero(along(a, axis, slice(1, None)) < along(a, axis, slice(-1)))
    return bool(falls * _RUN < a.size or (a.size - a.size // a.shape[axis] - falls) * _RUN < a.size)


def _to_indices(keys: Any, values: Any, bits: Any, exact: Any) -> Any:
    """Sort each run of equal grid points by insertion. False if that proves too much work."""
    moves_left = np.intp(keys.size)

    def finish_row(row: Any) -> None:
        nonlocal moves_left
        point, start = np.intp(-1), 0
        for end in range(keys.shape[-1]):
            key, place = at(keys, row + (end,)), end
            index = key & ((1 << bits) - 1)
            if exact or key >> bits != point:
                point, start = key >> bits, end
            while place > start and moves_left > 0:
                before = at(keys, row + (place - 1,))
                if at(values, row + (before,)) <= at(values, row + (index,)):
                    break
                put(keys, row + (place,), before)
                place, moves_left = place - 1, moves_left - 1
            put(keys, row + (place,), index)

    each_index(keys.shape[:-1], finish_row)
    return moves_left > 0

"""The values that sorted rows would have next to some quantiles, found without sorting where that is faster."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfront.library.arrays.masks import selected
from jitfront.library.numerics.shapes import kept_below, known_one
from jitfront.library.numerics.sorting import reorder
from jitfront.library.primitives import at, cast, each_index, put, tabulate, under_gradient, warns_if

_LONG_ROW = 4096  # per quantile, from which sampling pays
_MOST_SAMPLED = 16  # quantiles, each of which reads the row


def last_places(rows: Any, skips_nan: bool) -> Any:
    """The place of the last value that counts in each sorted row. A row of NaN keeps one."""
    if skips_nan:
        counts = (rows == rows).sum(-1)
        if rows.dtype.kind == "f":
            for _ in range(np.count_nonzero(counts == 0)):
                warns_if(True, "All-NaN slice encountered")
        return np.asarray(np.maximum(counts - 1, 0))
    return np.full(rows.shape[:-1], rows.shape[-1] - 1)


def exact_place(last: Any, share: Any) -> Any:
    return cast(last, share.dtype) * share


def _place_below(last: Any, share: Any) -> Any:
    return kept_below(cast(exact_place(last, share), np.intp), last + 1)


def neighbours(rows: Any, lasts: Any, shares: Any, skips_nan: bool) -> Any:
    """For each share and row, the value at or before its place and the next one; and each row's last value."""
    if under_gradient():
        return _by_sorting(rows, lasts, shares)
    if len(shares) <= _MOST_SAMPLED and rows.shape[-1] >= _LONG_ROW * len(shares):
        return _by_sampling(rows, lasts, shares, skips_nan)
    # NumPy partitions at one place much faster than at several, and sorts bytes faster still.
    if known_one(len(shares)) and not skips_nan and rows.itemsize > 1:
        lower, upper, largest = _by_partition(rows.copy(), _place_below(rows.shape[-1] - 1, at(shares, (0,))))
        return lower[None].copy(), upper[None].copy(), largest
    return _by_sorting(rows, lasts, shares)


def _by_sorting(rows: Any, lasts: Any, shares: Any) -> Any:
    rows = rows.copy()
    reorder(rows, rows.ndim - 1)

    def beside(index: Any, step: int) -> Any:
        last = at(lasts, index[1:])
        return at(rows, index[1:] + (np.minimum(_place_below(last, at(shares, index[:1])) + step, last),))

    shape, largest = shares.shape + lasts.shape, tabulate(lasts.shape, lambda i: at(rows, i + (at(lasts, i),)))
    return tabulate(shape, lambda i: beside(i, 0)), tabulate(shape, lambda i: beside(i, 1)), largest


def _by_partition(rows: Any, place: Any) -> Any:
    """It reorders the rows."""
    reorder(rows, rows.ndim - 1, kth=int(place))
    rest = rows[..., min(int(place) + 1, rows.shape[-1] - 1) :]
    return rows[..., place], np.asarray(rest.min(-1)), np.asarray(rest.max(-1))


def _by_sampling(rows: Any, lasts: Any, shares: Any, skips_nan: bool) -> Any:
    lower, upper = np.empty(shares.shape + lasts.shape, rows.dtype), np.empty(shares.shape + lasts.shape, rows.dtype)
    largest = np.asarray((np.fmax if skips_nan else np.maximum).reduce(rows, -1))
    step = int(np.cbrt(rows.shape[-1])) | 1  # odd, since data often repeats with an even period

    def select(index: Any) -> None:
        row, last, highest = rows[index], at(lasts, index), at(largest, index)
        sample = np.sort(row[::step])
        for k in range(len(shares)):
            place, pair = int(_place_below(last, at(shares, (k,)))), (highest, highest)
            if place < last and highest == highest:
                pair = _pair_at(row, place, sample, place // step, highest)
            put(lower, (k,) + index, pair[0])
            put(upper, (k,) + index, pair[1])

    each_index(lasts.shape, select)
    return lower, upper, largest


def _lowest(dtype: Any) -> Any:
    return dtype.type(-np.inf if dtype.kind == "f" else np.iinfo(dtype).min if dtype.kind == "i" else 0)


def _pair_at(row: Any, place: int, sample: Any, middle: int, highest: Any) -> Any:
    """The values at this place and the next of the sorted row. They are likely near `middle` in the sorted sample."""
    margin = int(2 * np.sqrt(len(sample)))  # four standard deviations
    while True:
        low = at(sample, (middle - margin,)) if margin <= middle else _lowest(row.dtype)
        high = np.fmin(at(sample, (middle + margin,)), highest) if middle + margin < len(sample) else highest
        is_near = (row >= low) & (row <= high)
        before, count = int(np.count_nonzero(row < low)), int(np.count_nonzero(is_near))
        if before <= place < before + count - 1:
            lower, upper, _ = _by_partition(selected(row, is_near, count), place - before)
            return at(lower, ()), at(upper, ())
        if margin == len(sample):  # another thread has changed the row
            return highest, highest
        margin = len(sample)

"""Medians and quantiles."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays.operands import NUMPY
from jitfront.library.numerics.selection import exact_place, last_places, neighbours
from jitfront.library.numerics.shapes import as_rows, gufunc_order, in_order, known_at_most
from jitfront.library.numerics.sorting import sorted_row
from jitfront.library.primitives import (
    at,
    cast,
    guard,
    is_constant,
    pick,
    reduce_over,
    scalar_if_0d,
    tabulate,
    under_gradient,
    unsupported,
    zip_with,
)
from jitfront.specialise.registry import overload

_SHORT_ROW = 27  # up to here, a median is a kernel
_MASKED_ROW = 600  # below this, NumPy's `nanmedian` takes all rows at once, which keeps their order in memory

# How a Python number as `q` meets float32 data has changed twice.
_Q_TAKES_THE_DTYPE = NUMPY < (2, 4)
_Q_IS_WEAK = NUMPY >= (2, 4, 2)


def _real_rows(a: Any, axis: Any) -> Any:
    a = np.asarray(a)
    if a.dtype.kind == "c" or not a.ndim:
        unsupported(Reason.ARGUMENT_TYPE, "complex numbers, or no axes")
    guard(a.size > 0, Reason.EMPTY)
    return as_rows(a, axis)


def _middle(lower: Any, upper: Any, last: Any, count: Any) -> Any:
    """The mean of the two middle values, or the lower for an odd count. NaN if the last value is."""
    dtype = upper.dtype if upper.dtype.kind == "f" else np.float64
    lower = lower + 0 if lower.dtype.kind == "f" else lower  # a sum starts from 0, so it is never -0
    lower, upper, last = cast(lower, dtype), cast(upper, dtype), cast(last, dtype)
    return pick(last != last, last, pick(count & 1, lower, (lower + upper) / 2))


def _counted_up_to(rows: Any) -> int:
    """The longest row for which comparing all pairs, in vectors, beats a partition."""
    return int((1280 / rows.itemsize) ** 0.5)


def _median_by_counting(rows: Any) -> Any:
    """For short rows of any length. The value of rank k is the largest that has at most k values below it."""
    count = rows.shape[-1]
    columns = np.empty((count,) + rows.shape[:-1], rows.dtype)  # so that each lane of a vector has a row
    np.moveaxis(columns, 0, -1)[...] = rows
    lowest = columns.min(0)

    def of_rank(rank: int) -> Any:
        def candidate(k: Any, index: Any) -> Any:
            value = at(columns, k + index)
            below = reduce_over(np.add, (count,), lambda j: cast(at(columns, j + index) < value, np.uint8))
            return pick(below <= cast(rank, np.uint8), value, at(lowest, index))

        return tabulate(lowest.shape, lambda i: reduce_over(np.maximum, (count,), lambda k: candidate(k, i)))

    upper = of_rank(count // 2)
    lower = upper if count & 1 else of_rank(count // 2 - 1)
    return zip_with(lambda x, y: _middle(x, y, y, count), lower, upper)


def _median_by_selection(rows: Any, skips_nan: bool) -> Any:
    lasts = last_places(rows, skips_nan)
    lower, upper, largest = neighbours(rows, lasts, np.full(1, 0.5), skips_nan)

    def of_row(index: Any) -> Any:
        return _middle(at(lower, (0,) + index), at(upper, (0,) + index), at(largest, index), at(lasts, index) + 1)

    return tabulate(lasts.shape, of_row)


@overload(np.median)
def median(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    rows, kept = _real_rows(a, axis)
    count = rows.shape[-1]
    if known_at_most(count, _SHORT_ROW):

        def of_row(index: Any) -> Any:
            values = sorted_row(rows, index)
            return _middle(values[(count - 1) // 2], values[count // 2], values[-1], count)

        result = tabulate(rows.shape[:-1], of_row, (rows[..., 0],))
    elif rows.ndim > 1 and not is_constant(count) and not under_gradient() and count <= _counted_up_to(rows):
        result = _median_by_counting(rows)
    else:
        result = _median_by_selection(rows, False)
    result = in_order(result, gufunc_order(result.ndim, (1,), rows))
    return result.reshape(kept) if keepdims else scalar_if_0d(result)


@overload(np.nanmedian)
def nanmedian(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    rows, kept = _real_rows(a, axis)
    result = _median_by_selection(rows, True)
    if result.ndim > 1 and rows.shape[-1] < _MASKED_ROW:
        result = in_order(result, gufunc_order(result.ndim, (1,), rows))
    return result.reshape(kept) if keepdims else scalar_if_0d(result)


def _interpolated(lower: Any, upper: Any, weight: Any) -> Any:
    """From the nearer end, so that it is exact at both."""
    gap = upper - lower
    return pick(weight < 0.5, lower + gap * weight, upper - gap * (1 - weight))


@overload(np.quantile, leading=(1, False))
@overload(np.percentile, leading=(100, False))
@overload(np.nanquantile, leading=(1, True))
@overload(np.nanpercentile, leading=(100, True))
def _quantiles(
    whole: int, skips_nan: bool, /, a: Any, q: Any, axis: Any = None, *, method: Any = "linear", keepdims: Any = False
) -> Any:
    """`whole` is the `q` that stands for the largest value."""
    if method not in ("linear", "lower", "higher", "nearest", "midpoint"):
        unsupported(Reason.OPTION, "this method")
    a, weak = np.asarray(a), type(q) in (int, float)
    if a.dtype == np.float32 and not _Q_IS_WEAK:
        if skips_nan or not _Q_TAKES_THE_DTYPE or not (weak or (np.asarray(q).dtype.itemsize == 8 and np.ndim(q))):
            unsupported(Reason.ARGUMENT_TYPE, "float32 data in this version of NumPy")
        q = np.float32(q) if weak else q
    if _Q_TAKES_THE_DTYPE and type(q) is int and a.dtype.kind == "f":
        q = float(q)
    q = np.asarray(q if whole == 1 else np.true_divide(q, whole))
    if q.dtype.kind in "bc" or q.ndim > 1 or (q.dtype.itemsize < 8 and not weak) or a.dtype.kind == "b":
        unsupported(Reason.ARGUMENT_TYPE, "these dtypes, or a matrix of quantiles")
    if not ((q >= 0) & (q <= 1)).all():
        raise ValueError(f"Quantiles must be in the range [0, {whole}]")
    rows, kept = _real_rows(a, axis)
    lasts = last_places(rows, skips_nan)
    lower, upper, largest = neighbours(rows, lasts, q.reshape(-1), skips_nan)

    def value(index: Any) -> Any:
        row, both = index[q.ndim :], index if q.ndim else (0,) + index
        place, below, above = exact_place(at(lasts, row), at(q, index[: q.ndim])), at(lower, both), at(upper, both)
        if method == "midpoint" or (method == "linear" and q.dtype.kind == "f"):
            weight = place - np.floor(place) if method == "linear" else (np.ceil(place) - np.floor(place)) / 2
            found = _interpolated(below, above, float(weight) if weak else weight)
        elif method in ("higher", "nearest"):
            found = pick((np.ceil(place) if method == "higher" else np.rint(place)) > place, above, below)
        else:
            found = below
        last = cast(at(largest, row), found.dtype)
        return pick(last != last, last, found)

    if skips_nan and q.ndim and lasts.ndim:  # NumPy goes row by row, so a row's quantiles lie together
        result = np.moveaxis(tabulate(lasts.shape + q.shape, lambda i: value(i[-1:] + i[:-1])), -1, 0)
    else:
        result = tabulate(q.shape + lasts.shape, value)
    if a.dtype != result.dtype and a.dtype.kind == "f" and (skips_nan or not result.ndim):
        guard((result == result).all(), Reason.NOT_FINITE)  # NumPy's NaN keeps the dtype of the data
    return result.reshape(q.shape + kept) if keepdims else scalar_if_0d(result)

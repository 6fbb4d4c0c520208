"""Searching in sorted arrays, and interpolating there."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays.operands import NUMPY
from jitfront.library.numerics.c_calls import call_for_array
from jitfront.library.numerics.shapes import known_at_most
from jitfront.library.primitives import (
    at,
    cast,
    differentiated_as,
    guard,
    pick,
    put,
    scalar_if_0d,
    tabulate,
    under_gradient,
    unsupported,
    upto,
)
from jitfront.specialise.registry import overload

_SHORT_TABLE = 128  # up to here, a search is few enough steps to be a kernel
_STEPS = 3  # of a longer search, in one kernel
_BATCH = 256  # points that `interp` looks up at once
_CHEAP_CHECK = 16  # entries per key that may be read to see that a table is sorted
_MERGED = 2  # entries per key, up to which sorted keys are merged with the table
_NUMPY_BISECTS = NUMPY < (2, 5)  # later versions go as `_search` does
_COMPARES_BINS_AS_FLOATS = NUMPY < (2, 6)
_INTERP = vars(np._core.multiarray)["interp"]  # type: ignore[attr-defined]


def _precedes(x: Any, y: Any) -> Any:
    """`x < y`, with NaN and NaT after everything else."""
    return (x < y) | ((y != y) & (x == x)) if x.dtype.kind in "fmM" else x < y


def _is_before(table: Any, place: Any, key: Any, after_equals: bool) -> Any:
    entry = cast(at(table, (place,)), key.dtype)
    return ~_precedes(key, entry) if after_equals else _precedes(entry, key)


def _narrowed(table: Any, key: Any, after_equals: bool, start: Any, halves: Any) -> Any:
    """Where the part of a sorted table starts that is left to search after some steps."""
    for half in halves:
        start = pick(_is_before(table, start + half, key, after_equals), start + half, start)
    return start


def _halves(span: int, steps: int) -> Any:
    """How far each step may move, and the span that is left. Once that is 1, steps do nothing."""
    halves: Any = ()
    for _ in upto(steps):
        halves, span = halves + (span // 2,), span - span // 2
    return halves, span


def _search(table: Any, key: Any, after_equals: bool) -> Any:
    """How many entries of a sorted table, which is not empty, come before the key."""
    start, span = np.intp(0), len(table)
    if known_at_most(span, _SHORT_TABLE):
        start = _narrowed(table, key, after_equals, start, _halves(span, (span - 1).bit_length())[0])
    else:
        while span > 1:
            halves, span = _halves(span, 1)
            start = _narrowed(table, key, after_equals, start, halves)
    return start + _is_before(table, start, key, after_equals)


def insertion_points(table: Any, keys: Any, after_equals: bool) -> Any:
    dtype = np.result_type(table.dtype, keys.dtype)
    if not len(table):
        return np.zeros(keys.shape, np.intp)
    if known_at_most(len(table), _SHORT_TABLE):
        return tabulate(keys.shape, lambda i: _search(table, cast(at(keys, i), dtype), after_equals))
    # All keys take a few steps at a time, so that the processor waits for many entries at once.
    starts, keys, span = np.zeros(keys.shape, np.intp), keys.astype(dtype, copy=False), len(table)
    while span > 1:
        halves, span = _halves(span, _STEPS)
        _advance(table, keys, after_equals, starts, halves)
    starts += tabulate(keys.shape, lambda i: _is_before(table, at(starts, i), at(keys, i), after_equals))
    return starts


def _advance(table: Any, keys: Any, after_equals: bool, starts: Any, halves: Any) -> None:
    starts[...] = tabulate(keys.shape, lambda i: _narrowed(table, at(keys, i), after_equals, at(starts, i), halves))


# In an unsorted table, what is found depends on how the search goes. So one key is sought by the steps that NumPy
# takes, a few are given to NumPy's own code, and for many it pays to see that the table is sorted.


def _are_few(keys: Any, table: Any) -> bool:
    if under_gradient() or known_at_most(len(table), _SHORT_TABLE):
        return False
    return bool(len(table) > _CHEAP_CHECK * keys.size + _SHORT_TABLE)


def _is_sorted(a: Any) -> bool:
    return not tabulate((max(len(a) - 1, 0),), lambda i: _precedes(at(a, (i[0] + 1,)), at(a, i))).any()


def _expect_sorted(table: Any) -> None:
    guard(_is_sorted(table), Reason.UNSORTED)


def _bisected(low: int, high: int, is_before: Any) -> Any:
    while low < high:
        middle = (low + high) >> 1
        before = is_before(middle)
        low, high = pick(before, middle + 1, low), pick(before, high, middle)
    return np.intp(low)


def _insertion_point(table: Any, key: Any, after_equals: bool) -> Any:
    if _NUMPY_BISECTS:
        return _bisected(0, len(table), lambda place: _is_before(table, place, key, after_equals))
    return _search(table, key, after_equals) if len(table) else np.intp(0)


def _sample_after(xp: Any, point: Any) -> Any:
    """`np.interp` looks at the ends, then at the first few samples, and only then halves."""

    def entry(place: int) -> Any:
        return cast(at(xp, (place,)), np.float64)

    count = len(xp)
    if point > entry(count - 1):
        return np.intp(count)
    for place in range(min(count, 4)):
        if point < entry(place):
            return np.intp(place)
    high = 9 if count > 10 and point < entry(9) else count
    return _bisected(3, high, lambda place: point >= entry(place)) if count > 4 else np.intp(count)


@overload(np.searchsorted, np.ndarray.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    a, v = np.asarray(a), np.asarray(v)
    if a.ndim != 1 or "c" in (a.dtype.kind, v.dtype.kind) or side not in ("left", "right"):
        unsupported(Reason.OPTION, "this table or side")
    if a.dtype.kind in "mM" or v.dtype.kind in "mM":
        if a.dtype.kind != v.dtype.kind:
            unsupported(Reason.ARGUMENT_TYPE, "times and something else")
        a, v = [x.astype(np.result_type(a.dtype, v.dtype), copy=False) for x in (a, v)]
    if sorter is not None:
        sorter = np.asarray(sorter)
        if sorter.ndim != 1 or sorter.dtype.kind != "i":
            unsupported(Reason.OPTION, "this sorter")
        guard((len(sorter) == len(a)) & ((sorter >= 0) & (sorter < len(a))).all(), Reason.OUT_OF_RANGE)
        a = a[sorter]
    if not v.ndim:
        return _insertion_point(a, cast(at(v, ()), np.result_type(a.dtype, v.dtype)), side == "right")
    if _are_few(v, a):
        return call_for_array(np.intp, v.shape, np.ndarray.searchsorted, a, v, side)
    _expect_sorted(a)
    if v.ndim == 1 and _SHORT_TABLE < len(a) <= _MERGED * len(v) and _is_sorted(v):
        return _merged(a, v.astype(np.result_type(a.dtype, v.dtype), copy=False), side == "right")
    return insertion_points(a, v, side == "right")


def _merged(table: Any, keys: Any, after_equals: bool) -> Any:
    """The insertion points of sorted keys. Each step passes an entry or a key, with no branch to mispredict."""
    found, place, k = np.full(len(keys), len(table)), np.intp(0), np.intp(0)
    while (place < len(table)) & (k < len(keys)):
        passes = _is_before(table, place, at(keys, (k,)), after_equals)
        place += passes
        put(found, (k,), place)
        k += ~passes
    return found


@overload(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    x, bins = np.asarray(x), np.asarray(bins)
    if bins.ndim != 1 or "c" in (x.dtype.kind, bins.dtype.kind):
        unsupported(Reason.OPTION, "these bins, or complex numbers")
    guard((bins == bins).all(), Reason.NOT_FINITE)
    levels = bins.astype(np.float64, copy=False) if _COMPARES_BINS_AS_FLOATS else bins
    if (levels[:-1] <= levels[1:]).all():
        return scalar_if_0d(insertion_points(bins, x, not right))
    if not (levels[:-1] >= levels[1:]).all():
        raise ValueError("bins must be monotonically increasing or decreasing")
    return len(bins) - insertion_points(bins[::-1], x, not right)


@overload(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = np.asarray(x), np.asarray(xp), np.asarray(fp)
    if xp.ndim != 1 or fp.ndim != 1 or "c" in (x.dtype.kind, xp.dtype.kind, fp.dtype.kind):
        unsupported(Reason.ARGUMENT_TYPE, "complex numbers, or samples that are not vectors")
    if isinstance(left, str) or isinstance(right, str):
        unsupported(Reason.ARGUMENT_TYPE, "text in place of a number")
    if len(xp) != len(fp):
        raise ValueError("fp and xp are not of the same length.")
    guard(len(xp) > 0, Reason.EMPTY)
    last, x = len(xp) - 1, x.astype(np.float64, copy=False)

    def sample(place: Any) -> Any:
        return cast(at(xp, (place,)), np.float64), cast(at(fp, (place,)), np.float64)

    (first_x, below), (last_x, above) = sample(0), sample(last)
    below = below if left is None else np.float64(float(left))
    above = above if right is None else np.float64(float(right))
    guard((last_x == last_x) & (bool(x.ndim) or last > 3 or (xp == xp).all()), Reason.NOT_FINITE)
    if x.ndim and _are_few(x, xp):
        return call_for_array(np.float64, x.shape, _INTERP, x, xp, fp, below, above)
    if x.ndim:
        _expect_sorted(xp)
    points = x.reshape(-1)
    result, place = np.empty(x.shape), np.intp(0)
    x0 = x1 = y0 = slope = np.float64(0)  # of the last point's interval, which the next is likely to share
    ahead, ahead_from = np.empty(_BATCH, np.intp), -_BATCH

    def sought(k: int) -> Any:
        """A point that is far from the last one is sought together with those after it."""
        nonlocal ahead_from
        if k >= ahead_from + _BATCH:
            found, ahead_from = insertion_points(xp, points[k : k + _BATCH], True), k
            ahead[: len(found)] = found
        return at(ahead, (k - ahead_from,))

    def on_line(y: Any, point: Any, start: Any) -> Any:
        """A sample's value, with the derivatives of the line from `start` to the next sample."""
        (u0, v0), (u1, v1) = sample(start), sample(np.minimum(start + 1, last))
        return differentiated_as(y, pick(u0 < u1, v0 + (v1 - v0) * ((point - u0) / (u1 - u0)), y))

    def value(k: int) -> Any:
        nonlocal place, x0, x1, y0, slope
        point = at(points, (k,))
        y = slope * (point - x0) + y0
        if (x0 < point) & (point < x1) & (y == y):
            return y
        place = _search_near(xp, point, place, lambda: sought(k)) if x.ndim else _sample_after(xp, point)
        start = np.maximum(place - 1, 0)
        (x0, y0), (x1, y1) = sample(start), sample(np.minimum(start + 1, last))
        slope = (y1 - y0) / (x1 - x0)
        if (point != point) & (last > 0):
            return point
        if (point <= x0) | (start == last):
            y = on_line(y0, point, np.maximum(np.minimum(start, last - 1), 0)) if under_gradient() else y0
            return pick(point > last_x, above, pick(point < first_x, below, y))
        y = slope * (point - x0) + y0
        if y != y:  # an infinite sample may spoil only one way to get there
            y = slope * (point - x1) + y1
            return pick((y != y) & (y0 == y1), y0, y)
        return y

    values = result.reshape(-1)
    for k in range(len(points)):
        put(values, (k,), value(k))
    return scalar_if_0d(result)


def _search_near(xp: Any, point: Any, place: Any, otherwise: Any) -> Any:
    """Points often come in order, so look just past the last one's place first."""
    if place + 1 < len(xp) and (at(xp, (place,)) <= point) & (point < at(xp, (place + 1,))):
        return place + 1  # by a branch, so that the next point need not wait for these loads
    lower, upper = np.maximum(place - 1, 0), np.minimum(place + 2, len(xp) - 1)
    if _is_before(xp, lower, point, True) & ~_is_before(xp, upper, point, True):
        for _ in (0, 1):
            place = np.minimum(place, upper)
            place += _is_before(xp, place, point, True)
        return place
    return otherwise()

"""Distinct values, and arrays as sets."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays.operands import NUMPY
from jitfront.library.arrays.views import with_axis
from jitfront.library.numerics.shapes import kept_below
from jitfront.library.numerics.sorting import argsort, lexsort, sort
from jitfront.library.primitives import at, cast, guard, product, put, replaced, tabulate, unsupported
from jitfront.specialise.registry import overload

_WORTH_A_TABLE = 256  # integers
_INTERSECTS_EXACTLY = NUMPY >= (2, 6)  # signed integers and uint64, which used to meet as floats


@overload(np.unique)
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
) -> Any:
    ar = np.asarray(ar)
    if ar.dtype.kind == "c" or not ar.ndim or (axis is not None and ar.ndim == 1 and ar.dtype.kind == "f"):
        unsupported(Reason.ARGUMENT_TYPE, "complex numbers, a scalar, or the axis of a vector")
    items, axis = with_axis(ar, axis)
    low, span = _narrow_range(items)
    if span:
        results = _by_counting(items, low, span, return_index, return_inverse, return_counts)
    else:
        results = _by_sorting(items, axis, return_index, return_inverse, return_counts, bool(equal_nan))
    if return_inverse and items.ndim == 1:
        place = 2 if return_index else 1
        results = replaced(results, place, results[place].reshape(ar.shape))
    return results if len(results) > 1 else results[0]


def _narrow_range(items: Any) -> Any:
    """The lowest integer and the length of a table from there, which is 0 if a sorted copy takes less room."""
    suitable = items.ndim == 1 and items.dtype.kind in "iu" and np.can_cast(items.dtype, np.intp)
    if not suitable or len(items) < _WORTH_A_TABLE:
        return np.intp(0), 0
    low = np.intp(items.min())
    width = cast(items.max(), np.uintp) - cast(low, np.uintp)
    return low, int(cast(width, np.intp)) + 1 if width < cast(len(items) * items.itemsize // 8, np.uintp) else 0


def _by_counting(items: Any, low: Any, span: int, with_index: Any, with_inverse: Any, with_counts: Any) -> Any:
    def slot(index: Any) -> Any:
        return (kept_below(cast(at(items, index), np.intp) - low, span),)

    table = np.zeros(span, np.intp)
    for place in range(len(items)):
        entry = slot((place,))
        put(table, entry, at(table, entry) + 1 if with_counts else 1)
    used = np.flatnonzero(table)
    results: Any = ((used + low).astype(items.dtype),)
    counts = (table[used],) if with_counts else ()
    if with_index:
        for place in range(len(items) - 1, -1, -1):
            put(table, slot((place,)), place)
        results += (table[used],)
    if with_inverse:
        table[used] = np.arange(len(used))
        results += (tabulate(items.shape, lambda i: at(table, slot(i))),)
    return results + counts


def _by_sorting(items: Any, axis: int, with_index: Any, with_inverse: Any, with_counts: Any, equal_nan: bool) -> Any:
    if items.ndim > 1:
        values, order, starts = _distinct_slices(items, axis)
    elif not (with_index or with_inverse or with_counts):
        return (_without_repeats(sort(items), equal_nan),)
    else:
        order = argsort(items, stable=bool(with_index)) if with_index or with_inverse else None
        values, starts = _distinct_numbers(sort(items) if order is None else items[order], equal_nan)
    results: Any = (values,)
    if with_index:
        results += (order[starts[:-1]],)
    if with_inverse:
        inverse = np.empty(len(order), np.intp)
        for run in range(len(starts) - 1):
            for place in range(at(starts, (run,)), at(starts, (run + 1,))):
                put(inverse, (at(order, (place,)),), run)
        results += (inverse,)
    if with_counts:
        results += (starts[1:] - starts[:-1],)
    return results


def _differs(ordered: Any, place: int, equal_nan: bool) -> Any:
    before = at(ordered, (place - 1,))
    return (at(ordered, (place,)) != before) & ((before == before) | (not equal_nan))


def _without_repeats(ordered: Any, equal_nan: bool) -> Any:
    firsts = np.ones(len(ordered), np.bool_)
    firsts[1:] = tabulate(firsts[1:].shape, lambda i: _differs(ordered, i[0] + 1, equal_nan))
    return ordered[firsts]


def _distinct_numbers(ordered: Any, equal_nan: bool) -> Any:
    starts = _run_starts(len(ordered), lambda place: _differs(ordered, place, equal_nan))
    return ordered[starts[:-1]], starts


def _distinct_slices(a: Any, axis: int) -> Any:
    slices = np.moveaxis(a, axis, 0)
    rows = slices.reshape(len(slices), product(slices.shape[1:]))
    guard((a.size > 0) & (rows == rows).all(), Reason.NOT_FINITE)
    order = lexsort(rows.T[::-1])
    ordered = rows[order]
    starts = _run_starts(len(rows), lambda place: (ordered[place] != ordered[place - 1]).any())
    found = np.ascontiguousarray(ordered[starts[:-1]])
    return np.moveaxis(found.reshape((len(found),) + slices.shape[1:]), 0, axis), order, starts


def _run_starts(size: int, differs: Any) -> Any:
    """Where each run of equal items starts, and then where the last one ends."""
    starts, count = np.empty(size + 2, np.intp), min(size, 1)
    put(starts, (0,), 0)
    for place in range(1, size):
        put(starts, (count,), place)
        count += int(differs(place))
    put(starts, (count,), size)
    return starts[: count + 1]


@overload(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(_joined(ar1, ar2))


def _joined(a: Any, b: Any) -> Any:
    return np.concatenate((_members(a, b), _members(b, a)))


def _members(x: Any, other: Any) -> Any:
    """A Python number takes the other's dtype, if that is of its kind."""
    if type(x) not in (int, float, complex):
        return np.ravel(x)
    dtype = np.add(np.asarray(other).dtype.type(0), type(x)(0)).dtype
    if dtype.kind in "iu":
        guard(np.iinfo(dtype).min <= x <= min(np.iinfo(dtype).max, 2**63 - 1), Reason.OUT_OF_RANGE)
    return np.full(1, x, dtype)


def _merged(ar1: Any, ar2: Any, assume_unique: Any) -> Any:
    """The members of both in order, so that those they share come twice."""
    return sort(_joined(ar1, ar2) if assume_unique else _joined(unique(np.ravel(ar1)), unique(np.ravel(ar2))))


@overload(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    ar1, ar2 = np.asarray(ar1), np.asarray(ar2)
    integers = ar1.dtype.kind in "iu" and ar2.dtype.kind in "iu"
    if _INTERSECTS_EXACTLY and integers and np.result_type(ar1.dtype, ar2.dtype).kind == "f":
        shared = intersect1d(ar1.astype(np.int64), ar2.astype(np.int64), assume_unique)
        return shared[shared >= 0]
    merged = _merged(ar1, ar2, assume_unique)
    return merged[:-1][merged[:-1] == merged[1:]]


@overload(np.setxor1d)
def setxor1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    merged = _merged(ar1, ar2, assume_unique)
    alone, changes = np.ones(len(merged), np.bool_), merged[:-1] != merged[1:]
    alone[1:] &= changes
    alone[:-1] &= changes
    return merged[alone]


@overload(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any) -> Any:
    members = unique(np.ravel(ar1))
    return members[np.isin(members, ar2, invert=True)]

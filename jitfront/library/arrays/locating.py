"""Where things are: extremes, elements that are not zero, and members of a set."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays.conversion import delivered
from jitfront.library.arrays.masks import coordinate_rows, coordinates
from jitfront.library.arrays.reductions import without_nan
from jitfront.library.arrays.views import normalized_axis
from jitfront.library.primitives import (
    at,
    cast,
    each_index,
    guard,
    is_computed,
    pick,
    put,
    reduce_over,
    replaced,
    statically_known,
    tabulate,
    unsupported,
    without,
)
from jitfront.specialise.registry import overload

_BLOCK_BYTES = 4096  # only the block that holds the extreme is read twice
_BOOL_BLOCK = 256  # shorter, since the search ends at the first hit
_LONG_ROW = 4  # blocks
_CACHED = 2**14  # values, beyond which a binary search misses the cache, and merging is faster
_FEW = 16  # values to compare each element with, rather than to look it up


def _first_place(size: Any, element: Any, best: Any) -> Any:
    """The first place of `best` or a NaN among fewer than 2**31 elements, or else `size`."""

    def if_found(k: Any) -> Any:  # in 32 bits, whose minimum is one instruction
        return pick((element(k) == best) | (element(k) != element(k)), cast(k[0], np.int32), cast(size, np.int32))

    return cast(reduce_over(np.minimum, (size,), if_found), np.intp)


def _flat_place(ufunc: Any, a: Any) -> Any:
    size = len(a)
    if not size:
        raise ValueError("attempt to get argmax or argmin of an empty sequence")
    width = min(_block_length(a), size)
    start, last = 0, size - width  # the last block overlaps the one before it

    def peak(first: Any) -> Any:
        return reduce_over(ufunc, (width,), lambda k: at(a, (first + k[0],)))

    if a.dtype == np.bool_:
        best = ufunc is np.maximum
        while peak(start) != best:
            if start == last:
                return np.intp(0)
            start = min(start + width, last)
    else:
        best = peak(last)
        if last:
            peaks = tabulate((size // width,), lambda block: peak(block[0] * width))
            best = ufunc(best, ufunc.reduce(peaks))
            start = min(int(_first_place(len(peaks), lambda k: at(peaks, k), best)) * width, last)
    return start + _first_place(width, lambda k: at(a, (start + k[0],)), best)


def _block_length(a: Any) -> int:
    return int(_BOOL_BLOCK if a.dtype == np.bool_ else _BLOCK_BYTES // a.itemsize)


def _place_of(ufunc: Any, a: Any, axis: Any, keepdims: Any) -> Any:
    """The first place of the extreme, or of a NaN."""
    a = np.asarray(a)
    if a.dtype.kind == "c" or not a.ndim:
        unsupported(Reason.ARGUMENT_TYPE, "complex numbers, or no axes")
    axis = None if axis is None else normalized_axis(axis, a.ndim)
    if axis is None or a.ndim == 1:
        found = _flat_place(ufunc, a.reshape(-1))
        return np.full((1,) * a.ndim, found) if keepdims else found
    size = a.shape[axis]
    if not size:
        raise ValueError("attempt to get argmax or argmin of an empty sequence")

    def place(index: Any) -> Any:
        def element(k: Any) -> Any:
            return at(a, index[:axis] + k + index[axis + 1 if keepdims else axis :])

        best = ufunc is np.maximum if a.dtype == np.bool_ else reduce_over(ufunc, (size,), element)
        first = _first_place(size, element, best)
        return pick(first == size, np.intp(0), first) if a.dtype == np.bool_ else first

    shape = replaced(a.shape, axis, 1) if keepdims else without(a.shape, axis)
    has_rows_in_memory = not is_computed(a) and axis == a.ndim - 1 and statically_known(a.flags.c_contiguous)
    if not has_rows_in_memory or size < _LONG_ROW * _block_length(a):
        guard(size < 2**31, Reason.OUT_OF_RANGE)
        return tabulate(shape, place)
    found = np.empty(a.shape[:-1], np.intp)
    each_index(found.shape, lambda row: put(found, row, _flat_place(ufunc, a[row])))
    return found.reshape(shape)


@overload(np.argmax, np.ndarray.argmax, leading=(np.maximum,))
@overload(np.argmin, np.ndarray.argmin, leading=(np.minimum,))
def _locate(ufunc: Any, /, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    return delivered(_place_of(ufunc, a, axis, keepdims), out)


@overload(np.nanargmax, leading=(np.maximum,))
@overload(np.nanargmin, leading=(np.minimum,))
def _locate_number(ufunc: Any, /, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    if a.dtype.kind == "f" and a.size and np.any(np.isnan(a).all(axis)):
        raise ValueError("All-NaN slice encountered")
    return _locate(ufunc, without_nan(a, -np.inf if ufunc is np.maximum else np.inf), axis, out, keepdims=keepdims)


@overload(np.nonzero, np.ndarray.nonzero)
def nonzero(a: Any) -> Any:
    a = np.asarray(a)
    if not a.ndim:
        raise ValueError("calling nonzero on 0d arrays is not allowed")
    return coordinate_rows(a, "F" if a.ndim > 1 else "C")


@overload(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    return coordinates(np.asarray(a).reshape(-1))[0]


@overload(np.argwhere)
def argwhere(a: Any) -> Any:
    a = np.asarray(a)
    return coordinates(a).T if a.ndim else coordinates(a[None]).T[:, :0]


@overload(np.isin)
def isin(element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> Any:
    a, known = np.asarray(element), np.asarray(test_elements).reshape(-1)
    dtype, count = np.result_type(a.dtype, known.dtype), len(known)
    if assume_unique or dtype.kind == "c" or (dtype.kind == "f" and a.dtype.kind != "f" and known.dtype.kind != "f"):
        unsupported(Reason.OPTION, "assume_unique, or these types")
    if count <= _FEW:
        found = tabulate(a.shape, lambda i: reduce_over(np.maximum, (count,), lambda k: at(a, i) == at(known, k)))
    else:
        found = _looked_up(a.astype(dtype, copy=False), known.astype(dtype, copy=False))
    return np.asarray(~found) if invert else found


def _looked_up(a: Any, known: Any) -> Any:
    if a.dtype.kind in "iu" and np.can_cast(a.dtype, np.intp):
        low, high = int(known.min()), int(known.max())
        if float(high) - float(low) <= 8.0 * (a.size + known.size):  # a table takes no more room than the arrays do
            table = np.zeros(high - low + 2, np.bool_)
            table[known.astype(np.intp) - low] = True

            def member(index: Any) -> Any:
                x = int(at(a, index))
                return at(table, (pick((x >= low) & (x <= high), x - low, high - low + 1),))

            return tabulate(a.shape, member)
    ordered, flat, last = np.sort(known), a.reshape(-1), len(known) - 1
    if last < _CACHED:
        places = np.minimum(np.searchsorted(ordered, flat), last)
        return tabulate(flat.shape, lambda i: at(ordered, (at(places, i),)) == at(flat, i)).reshape(a.shape)
    found, place, order = np.empty(len(flat), np.bool_), 0, np.argsort(flat)
    rising = tabulate(flat.shape, lambda i: at(flat, (at(order, i),)))
    for k in range(len(flat)):
        x = at(rising, (k,))
        while place < last and at(ordered, (place,)) < x:
            place += 1
        put(found, (at(order, (k,)),), at(ordered, (place,)) == x)
    return found.reshape(a.shape)

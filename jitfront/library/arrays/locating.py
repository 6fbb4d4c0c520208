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
    scalar_if_0d,
    statically_known,
    tabulate,
    unsupported,
    without,
)
from jitfront.specialise.registry import overload

_BLOCK_BYTES, _ROW_BLOCK_BYTES = 4096, 1024  # for a whole array, and for one of its rows
_BOOL_STEP, _BOOL_BLOCK = 32, 512  # that are searched for a hit, and that are passed over if they have none
_CACHED = 2**14  # values, beyond which a binary search misses the cache, and merging is faster
_FEW = 16  # values to compare each element with, rather than to look it up


def _first_place(size: Any, element: Any, best: Any) -> Any:
    """The first place of `best` or a NaN among fewer than 2**31 elements, or else `size`."""
    # Places that fill a vector are as narrow as the elements. None has 64 bits, whose minimum is not one instruction.
    dtype: Any = np.int32
    if best.dtype.itemsize <= 2 and statically_known((size >= _BOOL_STEP) & (size < 2**15)):
        dtype = np.uint8 if best.dtype.itemsize == 1 and statically_known(size < 2**8) else np.int16

    def if_found(k: Any) -> Any:
        return pick((element(k) == best) | (element(k) != element(k)), cast(k[0], dtype), cast(size, dtype))

    return cast(reduce_over(np.minimum, (size,), if_found), np.intp)


def _each_row(shape: Any, place: Any) -> Any:
    return tabulate(shape, place) if shape else place(())


def _read_twice(ufunc: Any, a: Any, axis: int) -> Any:
    """One kernel, which finds each extreme and then its place."""
    size = a.shape[axis]
    guard(size < 2**31, Reason.OUT_OF_RANGE)

    def place(index: Any) -> Any:
        def element(k: Any) -> Any:
            return at(a, index[:axis] + k + index[axis:])

        best = np.bool_(ufunc is np.maximum) if a.dtype == np.bool_ else reduce_over(ufunc, (size,), element)
        first = _first_place(size, element, best)
        return pick(first == size, np.intp(0), first) if a.dtype == np.bool_ else first

    return _each_row(without(a.shape, axis), place)


def _by_blocks(ufunc: Any, rows: Any, width: int) -> Any:
    """Only the block that holds a row's extreme is read twice. The last block overlaps the one before it."""
    count, last = (rows.shape[-1] - 1) // width, rows.shape[-1] - width

    def block(row: Any, start: int) -> Any:
        return lambda k: at(rows, row + (start + k[0],))

    peaks = tabulate(rows.shape[:-1] + (count,), lambda i: reduce_over(ufunc, (width,), block(i[:-1], i[-1] * width)))

    def place(row: Any) -> Any:
        best = reduce_over(ufunc, (count,), lambda k: at(peaks, row + k))
        best = ufunc(best, reduce_over(ufunc, (width,), block(row, last)))
        start = min(int(_first_place(count, lambda k: at(peaks, row + k), best)) * width, last)
        return start + _first_place(width, block(row, start), best)

    return _each_row(rows.shape[:-1], place)


def _first_hits(best: Any, rows: Any) -> Any:
    """The search in a row of bools ends at the first hit. One kernel looks at the start of every row."""
    size = rows.shape[-1]

    def place_from(row: Any, start: int) -> Any:
        return _first_place(_BOOL_STEP, lambda k: at(rows, row + (start + k[0],)), best)

    def has_hit(row: Any, start: int) -> Any:
        return reduce_over(np.maximum, (_BOOL_BLOCK,), lambda k: at(rows, row + (start + k[0],)) == best)

    def search(row: Any) -> None:
        if at(found, row) == _BOOL_STEP:
            start = 0
            while start + _BOOL_BLOCK <= size and not has_hit(row, start):
                start += _BOOL_BLOCK
            put(found, row, 0)
            for step in range(start, size, _BOOL_STEP):
                start = min(step, size - _BOOL_STEP)
                if (place := place_from(row, start)) < _BOOL_STEP:
                    put(found, row, start + place)
                    break

    found = tabulate(rows.shape[:-1], lambda row: place_from(row, 0))
    each_index(found.shape, search)
    return scalar_if_0d(found)


def _places(ufunc: Any, a: Any, axis: int) -> Any:
    size = a.shape[axis]
    if not size:
        raise ValueError("attempt to get argmax or argmin of an empty sequence")
    if a.ndim == 1 or (not is_computed(a) and axis == a.ndim - 1 and statically_known(a.flags.c_contiguous)):
        width = (_BLOCK_BYTES if a.ndim == 1 else _ROW_BLOCK_BYTES) // a.itemsize
        if a.dtype == np.bool_:
            if size >= _BOOL_STEP:
                return _first_hits(np.bool_(ufunc is np.maximum), a)
        elif size >= 2 * width:
            return _by_blocks(ufunc, a, width)
    return _read_twice(ufunc, a, axis)


def _place_of(ufunc: Any, a: Any, axis: Any, keepdims: Any) -> Any:
    """The first place of the extreme, or of a NaN."""
    a = np.asarray(a)
    if a.dtype.kind == "c" or not a.ndim:
        unsupported(Reason.ARGUMENT_TYPE, "complex numbers, or no axes")
    axis = None if axis is None else normalized_axis(axis, a.ndim)
    if axis is None or a.ndim == 1:
        found = _places(ufunc, a.reshape(-1), 0)
        return np.full((1,) * a.ndim, found) if keepdims else found
    found = _places(ufunc, a, axis)
    return found.reshape(replaced(a.shape, axis, 1)) if keepdims else found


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

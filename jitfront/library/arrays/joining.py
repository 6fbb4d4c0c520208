"""Joining arrays, and cutting them apart."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays.conversion import delivered, in_fortran_order_if
from jitfront.library.arrays.creation import empty_ordered_like, spanned
from jitfront.library.arrays.operands import NUMPY
from jitfront.library.arrays.overlap import guard_apart
from jitfront.library.arrays.views import along, normalized_axis, with_axis
from jitfront.library.primitives import (
    INDEX_BYTES,
    at,
    cast,
    fixed_items,
    guard,
    is_computed,
    is_constant,
    pick,
    replaced,
    require_type,
    statically_known,
    tabulate,
    unsupported,
    upto,
    warns_if,
    weak_or_array,
    window,
    without,
)
from jitfront.specialise.registry import overload, subscript

_MAX_FUSED_PARTS = 3  # a kernel reads all of its parts for each element
_SHORT_ROW = 16  # elements, too few to fill vectors
_MAX_LISTED_PIECES = 32
_APPEND_WILL_CHANGE = "np.append converted Python numeric scalars to arrays before choosing the result dtype"


def converted_each(arrays: Any, convert: Any) -> Any:
    """`convert` on each array: a tuple if their number is known when compiling, else a list."""
    require_type(arrays, (list, tuple, np.ndarray), "a sequence")
    items = None if isinstance(arrays, np.ndarray) else fixed_items(arrays)
    return [convert(a) for a in arrays] if items is None else tuple([convert(a) for a in items])


def _flattened(a: Any) -> Any:
    if type(a) in (int, float, complex):
        unsupported(Reason.ARGUMENT_TYPE, "a Python number")  # it takes the dtype of the others
    return np.asarray(a).reshape(-1)


@overload(np.concatenate)
def concatenate(arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Any:
    parts = converted_each(arrays, _flattened if axis is None else np.asarray)
    if out is not None and dtype is not None:
        raise TypeError("concatenate() only takes `out` or `dtype` as an argument, but both were provided.")
    if not parts:
        raise ValueError("need at least one array to concatenate")
    first, fixed = parts[0], isinstance(parts, tuple)
    if not first.ndim:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis, common, total = normalized_axis(0 if axis is None else axis, first.ndim), first.dtype, 0
    for part in parts:
        if part.ndim != first.ndim or without(part.shape, axis) != without(first.shape, axis):
            raise ValueError("all the input array dimensions except for the concatenation axis must match exactly")
        common, total = np.result_type(common, part.dtype), total + part.shape[axis]
        if isinstance(out, np.ndarray):
            guard_apart(part, out)
    common = np.result_type(*parts) if fixed else common  # promotion in pairs can give a wider type
    if dtype is not None and not np.can_cast(common, dtype, "same_kind"):
        unsupported(Reason.ARGUMENT_TYPE, "a dtype of another kind")
    shape, dtype = replaced(first.shape, axis, total), common if dtype is None else dtype
    if fixed and _fuses(parts, axis):
        return delivered(tabulate(shape, lambda i: _joined(parts, axis, dtype, i), parts, True), out)
    result, start = empty_ordered_like(shape, dtype, parts if fixed else (first,)), 0
    for part in parts:
        window(result, part.shape, replaced((0,) * part.ndim, axis, start))[...] = part
        start += part.shape[axis]
    return delivered(result, out)


def _fuses(parts: Any, axis: int) -> bool:
    """A kernel can fuse into what reads it. But parts that are computed are better computed right into place."""
    for part in parts:
        if is_computed(part) or part.itemsize < INDEX_BYTES or not statically_known(part.shape[axis] > 0):
            return False
    has_short_rows = statically_known(parts[0].ndim > 1 and parts[0].shape[-1] < _SHORT_ROW)
    return len(parts) <= _MAX_FUSED_PARTS and not has_short_rows


def _joined(parts: Any, axis: int, dtype: Any, index: Any) -> Any:
    first, place = parts[0], index[axis]
    size = first.shape[axis]
    own = cast(at(first, replaced(index, axis, min(max(place, 0), size - 1))), dtype)
    if len(parts) == 1:
        return own
    return pick(place < size, own, _joined(parts[1:], axis, dtype, replaced(index, axis, place - size)))


@overload(np.stack)
def stack(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Any:
    parts = converted_each(arrays, lambda a: np.expand_dims(a, operator.index(axis)))
    if not parts:
        raise ValueError("need at least one array to stack")
    return concatenate(parts, axis, out, dtype=dtype)


@overload(np.vstack)
def vstack(tup: Any, *, dtype: Any = None) -> Any:
    return concatenate(converted_each(tup, np.atleast_2d), 0, dtype=dtype)


@overload(np.hstack)
def hstack(tup: Any, *, dtype: Any = None) -> Any:
    parts = converted_each(tup, np.atleast_1d)
    if not parts:
        raise ValueError("need at least one array to concatenate")
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype)


def _as_columns(a: Any) -> Any:
    a = np.asarray(a)
    return np.atleast_2d(a).T if a.ndim < 2 else a


@overload(np.dstack, leading=(np.atleast_3d, 2))
@overload(np.column_stack, leading=(_as_columns, 1))
def _stack_as(convert: Any, axis: int, /, tup: Any) -> Any:
    return concatenate(converted_each(tup, convert), axis)


@overload(np.block)
def block(arrays: Any) -> Any:
    """Only a list of arrays, or a list of such lists."""
    if type(arrays) is not list or not fixed_items(arrays):
        unsupported(Reason.ARGUMENT_TYPE, "something other than a list of known length")
    nested = type(arrays[0]) is list
    rows = converted_each(arrays if nested else [arrays], lambda row: _block_row(row, 2 if nested else 1))
    return concatenate(rows, -2) if nested else rows[0]


def _block_row(row: Any, rank: int) -> Any:
    items: Any = fixed_items(row) if type(row) is list else None
    if not items:
        unsupported(Reason.ARGUMENT_SHAPE, "lists of other depths")
    for item in items:
        if isinstance(item, (list, tuple)) or np.ndim(item) > rank:
            unsupported(Reason.ARGUMENT_SHAPE, "lists of other depths, or blocks of more axes")
    return concatenate(converted_each(items, np.atleast_2d if rank == 2 else np.atleast_1d), -1)


def _translated(key: Any) -> Any:
    """The items in an index of `r_` or `c_`, as arrays of one dtype."""
    listed = key if isinstance(key, tuple) else (key,)
    items = [spanned(x) if isinstance(x, slice) else x if np.isscalar(x) else np.asarray(x) for x in listed]
    for item in items:
        if isinstance(item, str):
            unsupported(Reason.ARGUMENT_TYPE, "a string")
    dtype = np.result_type(*items)
    return tuple([np.asarray(item, dtype) for item in items])


@subscript(np.r_)
def row_wise(key: Any) -> Any:
    return concatenate(converted_each(_translated(key), np.atleast_1d))


@subscript(np.c_)
def column_wise(key: Any) -> Any:
    return concatenate(converted_each(_translated(key), _as_columns), -1)


@overload(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    parts = np.asarray(arr), np.asarray(values)
    if axis is None and NUMPY >= (2, 6):
        weak = weak_or_array(arr), weak_or_array(values)
        warns_if(np.result_type(*weak) != np.result_type(*parts), _APPEND_WILL_CHANGE, FutureWarning)
    return concatenate(parts, axis)


@overload(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    a, axis = with_axis(arr, axis)
    size, places = a.shape[axis], np.asarray(obj)
    if places.dtype.kind != "i" or places.ndim > 1:
        unsupported(Reason.ARGUMENT_TYPE, "these indices")
    if places.ndim:
        guard(len(places) != 1 and bool(((places >= -size) & (places <= size)).all()), Reason.OUT_OF_RANGE)
        places = np.where(places < 0, places + np.intp(size), places)
        places[np.argsort(places, kind="stable")] += np.arange(len(places))
        result = np.empty(replaced(a.shape, axis, size + len(places)), a.dtype)
        old = np.ones(size + len(places), np.bool_)
        old[places] = False
        result[(slice(None),) * axis + (places,)] = values
        result[(slice(None),) * axis + (old,)] = a
        return in_fortran_order_if(a, result)
    place = int(places)
    if place < -size or place > size:
        raise IndexError(f"index {place} is out of bounds for axis {axis} with size {size}")
    place = place + size if place < 0 else place
    added = np.moveaxis(np.array(values, a.dtype, copy=None, ndmin=a.ndim), 0, axis)
    end = place + added.shape[axis]
    result = np.empty(replaced(a.shape, axis, size + added.shape[axis]), a.dtype)
    along(result, axis, slice(place))[...] = along(a, axis, slice(place))
    along(result, axis, slice(place, end))[...] = added
    along(result, axis, slice(end, None))[...] = along(a, axis, slice(place, None))
    return in_fortran_order_if(a, result)


@overload(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    a, axis = with_axis(arr, axis)
    size = a.shape[axis]
    if isinstance(obj, (int, np.integer)) and not isinstance(obj, bool):
        place = int(obj)
        if place < -size or place >= size:
            raise IndexError(f"index {place} is out of bounds for axis {axis} with size {size}")
        place = place + size if place < 0 else place
        result = np.empty(replaced(a.shape, axis, max(size - 1, 0)), a.dtype)
        along(result, axis, slice(place))[...] = along(a, axis, slice(place))
        along(result, axis, slice(place, None))[...] = along(a, axis, slice(place + 1, None))
        return in_fortran_order_if(a, result)
    keep = np.ones(size, np.bool_)
    if isinstance(obj, slice):
        keep[obj] = False
        return in_fortran_order_if(a, np.compress(keep, a, axis))
    places = np.asarray(obj)
    if places.dtype.kind not in "biu":
        unsupported(Reason.ARGUMENT_TYPE, "these indices")
    if places.dtype.kind == "b" and places.shape != (size,):
        raise ValueError("boolean array argument obj to delete must be one dimensional and match the axis length")
    keep[places] = False
    # Otherwise NumPy picks another memory order.
    guard(a.ndim == 1 or places.size != 1 or places.dtype.kind == "b", Reason.LAYOUT)
    return along(a, axis, keep)


def _sections(count: Any) -> int:
    require_type(count, (int, np.integer), "a number of sections")
    return int(count)


@overload(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    require_type(ary, np.ndarray, "an array")
    if isinstance(indices_or_sections, np.ndarray) and not indices_or_sections.ndim:
        unsupported(Reason.ARGUMENT_SHAPE, "a 0-d array as the number of sections")
    size, axis = ary.shape[axis], normalized_axis(axis, ary.ndim)
    if np.isscalar(indices_or_sections):
        count = _sections(indices_or_sections)
        if count <= 0:
            raise ValueError("number sections must be larger than 0.")
        each, extra = divmod(size, count)

        def edge(k: int) -> Any:
            return k * each + min(k, extra)
    else:
        count = len(indices_or_sections) + 1
        for place in fixed_items(indices_or_sections) or ():
            if place is None:
                unsupported(Reason.ARGUMENT_TYPE, "None as an index")

        def edge(k: int) -> Any:
            return 0 if k == 0 else size if k == count else operator.index(indices_or_sections[k - 1])

    pieces = upto(count) if is_constant(count) and count <= _MAX_LISTED_PIECES else range(count)
    return [along(ary, axis, slice(edge(k), edge(k + 1))) for k in pieces]


@overload(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    if np.isscalar(indices_or_sections) and ary.shape[axis] % _sections(indices_or_sections):
        raise ValueError("array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


@overload(np.hsplit, leading=("hsplit", 1, 1))
@overload(np.vsplit, leading=("vsplit", 2, 0))
def _split_along(name: str, least_rank: int, axis: int, /, ary: Any, indices_or_sections: Any) -> Any:
    if np.ndim(ary) < least_rank:
        raise ValueError(f"{name} only works on arrays of {least_rank} or more dimensions")
    return split(ary, indices_or_sections, min(ary.ndim - 1, axis))

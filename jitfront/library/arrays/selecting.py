"""Taking elements by index or by condition, and putting them back."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays.conversion import as_element, delivered
from jitfront.library.arrays.gathering import positions
from jitfront.library.arrays.overlap import guard_apart
from jitfront.library.arrays.views import normalized_axis, with_axis
from jitfront.library.primitives import (
    at,
    fixed_items,
    guard,
    guard_if_possible,
    pick,
    require_type,
    scalar_if_0d,
    statically_known,
    tabulate,
    unsupported,
    upto,
    weak_or_array,
)
from jitfront.specialise.registry import overload


@overload(np.take, np.ndarray.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    (a, axis), chosen = with_axis(a, axis), np.asarray(indices)
    if not np.can_cast(chosen.dtype, np.intp) or mode not in ("raise", "wrap", "clip"):
        unsupported(Reason.ARGUMENT_TYPE, "these indices, or this mode")
    size, end = a.shape[axis], axis + chosen.ndim
    guard(a.size > 0, Reason.EMPTY)  # else NumPy may not look at the indices
    if mode == "raise" and ((chosen < -size) | (chosen >= size)).any():
        raise IndexError(f"an index is out of bounds for axis {axis} with size {size}")

    def element(index: Any) -> Any:
        i = int(at(chosen, index[axis:end]))
        if mode == "raise":
            i = pick(i < 0, i + size, i)
        else:
            i = _clamped(i, size) if mode == "clip" else i % max(size, 1)
        return at(a, index[:axis] + (i,) + index[end:])

    shape = a.shape[:axis] + chosen.shape + a.shape[axis + 1 :]
    return delivered(scalar_if_0d(tabulate(shape, element)), out)


def _along_axis(arr: Any, indices: Any, axis: int) -> Any:
    if not isinstance(indices, np.ndarray) or indices.dtype.kind not in "iu":
        unsupported(Reason.ARGUMENT_TYPE, "indices that are no array of integers")
    if indices.ndim != arr.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    return tuple([indices if place == axis else positions(arr, place) for place in upto(arr.ndim)])


@overload(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any) -> Any:
    require_type(arr, np.ndarray, "an array")
    arr, axis = with_axis(arr, axis)
    return arr[_along_axis(arr, indices, axis)]


@overload(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if not isinstance(arr, np.ndarray) or axis is None:
        unsupported(Reason.ARGUMENT_TYPE, "something other than an array, or no axis")
    arr[_along_axis(arr, indices, normalized_axis(axis, arr.ndim))] = values


@overload(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    condition = np.asarray(condition)
    if condition.ndim != 1:
        raise ValueError("condition must be a 1-d array")
    if np.ndim(a) == 1 and axis is None and statically_known(len(condition) == len(a)):
        return delivered(np.asarray(a)[condition.astype(np.bool_, copy=False)], out)
    return take(a, np.flatnonzero(condition), axis, out)


@overload(np.ndarray.compress)
def compress_method(a: Any, condition: Any, axis: Any = None, out: Any = None) -> Any:
    return compress(condition, a, axis, out)


@overload(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return take(arr, np.flatnonzero(condition))


def _operands(sequence: Any) -> Any:
    items = fixed_items(sequence)
    if not items:
        unsupported(Reason.ARGUMENT_SHAPE, "no items, or a number of them that is not known when compiling")
    return tuple([weak_or_array(x) for x in items])


@overload(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions, choices = _operands(condlist), _operands(choicelist) + _operands((default,))
    if len(conditions) + 1 != len(choices):
        raise ValueError("list of cases must be same length as list of conditions")
    dtype = np.result_type(*choices)
    result = np.asarray(choices[-1]).astype(dtype)
    for k in upto(len(conditions))[::-1]:
        fits = np.can_cast(np.result_type(choices[k]), dtype, "same_kind")
        if np.asarray(conditions[k]).dtype != np.bool_ or not fits:
            unsupported(Reason.ARGUMENT_TYPE, "a condition that is no mask, or a choice of another kind")
        result = np.where(conditions[k], np.asarray(choices[k]).astype(dtype), result)
    return np.asarray(result, order="C")


def _clamped(index: Any, size: int) -> int:
    """Even an index that was checked may since have been changed by another thread."""
    return min(max(int(index), 0), size - 1)


@overload(np.choose, np.ndarray.choose)
def choose(a: Any, choices: Any) -> Any:
    index = np.asarray(a)
    if not np.can_cast(index.dtype, np.intp):
        unsupported(Reason.ARGUMENT_TYPE, "these indices")
    guard(len(choices) > 0 and not ((index < 0) | (index >= len(choices))).any(), Reason.OUT_OF_RANGE)
    if isinstance(choices, np.ndarray):
        shape = np.broadcast_shapes(index.shape, choices.shape[1:])
        stacked = choices[(slice(None),) + (None,) * (len(shape) + 1 - choices.ndim)]
        rows, chosen = np.broadcast_to(stacked, (len(choices),) + shape), np.broadcast_to(index, shape)
        result = tabulate(shape, lambda i: at(rows, (_clamped(at(chosen, i), len(choices)),) + i))
    else:
        options = _operands(choices)
        dtype = np.result_type(*options)
        result = np.zeros((), dtype)
        for k, option in enumerate(options):
            result = np.where(index == k, np.asarray(option).astype(dtype), result)
    return np.asarray(result, order="C") if result.ndim else result[()]


@overload(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if not isinstance(dst, np.ndarray) or np.asarray(where).dtype != np.bool_:
        unsupported(Reason.ARGUMENT_TYPE, "a destination that is no array, or a `where` that is no mask")
    if isinstance(src, np.ndarray):
        guard_if_possible(dst.flags.writeable, Reason.ERROR)  # NumPy lets a read-only array be copied to itself
    weak = type(src) in (int, float, complex)
    if not np.can_cast(np.result_type(dst, src) if weak else np.asarray(src).dtype, dst.dtype, casting):
        unsupported(Reason.ARGUMENT_TYPE, "a cast that is not allowed")
    values = as_element(src, dst.dtype) if weak and np.result_type(dst, src) == dst.dtype else np.asarray(src)
    if where is True:
        dst[...] = values
    else:
        chosen = np.broadcast_to(values.astype(dst.dtype, copy=False), dst.shape)
        dst[...] = np.where(np.broadcast_to(where, dst.shape), chosen, dst)


def _repeating(target: Any, values: Any) -> Any:
    """The values that are used over and over, as a flat array of the target's dtype."""
    if not isinstance(target, np.ndarray) or not target.ndim:
        unsupported(Reason.ARGUMENT_TYPE, "something other than an array")
    if isinstance(values, (np.ndarray, np.generic)) and not np.can_cast(values.dtype, target.dtype):
        unsupported(Reason.ARGUMENT_TYPE, "values of a wider dtype")
    flat = np.asarray(values, target.dtype).reshape(-1)
    guard(len(flat) > 0, Reason.EMPTY)
    return flat


def _cycled(values: Any, count: int) -> Any:
    if len(values) >= count:
        return values[:count]
    return tabulate((count,), lambda i: at(values, (i[0] % max(len(values), 1),)))


def _mask_for(target: Any, mask: Any) -> Any:
    mask = np.asarray(mask)
    if mask.size != target.size:
        raise ValueError("mask and data must be the same size")
    return mask.astype(np.bool_, copy=False).reshape(target.shape)


@overload(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    flat, mask = _repeating(a, values), _mask_for(a, mask)
    copyto(a, _cycled(flat, a.size).reshape(a.shape) if np.ndim(values) else flat[0], where=mask)


@overload(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    flat, mask = _repeating(arr, vals), _mask_for(arr, mask)
    guard_apart(flat, arr)
    arr[mask] = _cycled(flat, int(mask.sum())) if np.ndim(vals) else flat[0]


@overload(np.put, np.ndarray.put)
def put(a: Any, ind: Any, v: Any, /) -> None:
    flat, places = _repeating(a, v), np.asarray(ind).reshape(-1)
    if places.dtype.kind != "i":
        unsupported(Reason.ARGUMENT_TYPE, "these indices")
    # NumPy writes up to an error.
    guard(a.flags.c_contiguous and not ((places < -a.size) | (places >= a.size)).any(), Reason.LAYOUT)
    a.reshape(-1)[places] = _cycled(flat, len(places))

"""Ufuncs applied in sequence: `accumulate`, `reduceat` and `at`."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays.conversion import delivered
from jitfront.library.arrays.creation import empty_ordered_like
from jitfront.library.arrays.indexing import update_each
from jitfront.library.arrays.reductions import reduced_type, without_nan
from jitfront.library.arrays.views import along, normalized_axis
from jitfront.library.primitives import (
    at,
    cast,
    each_index,
    guard,
    put,
    reduce_over,
    replaced,
    unsupported,
    weak_or_array,
)
from jitfront.specialise.registry import overload

_LONG_RUN = 64  # terms, from which a run is worth a kernel, and a sum needs one to be as accurate as NumPy's


def _at_takes_weak_scalars() -> bool:
    """It does since NumPy 2.6. Before, a uint64 and an int were added as floats."""
    large = np.array([2**63], np.uint64)
    np.add.at(large, 0, 1)
    return bool(large[0] & 1)


_AT_TAKES_WEAK_SCALARS = _at_takes_weak_scalars()


@overload(np.ufunc.accumulate)
def accumulate(ufunc: Any, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    a = np.asarray(array)
    if not a.ndim or axis is None:
        unsupported(Reason.OPTION, "no axis")
    axis, dtype = normalized_axis(axis, a.ndim), reduced_type(ufunc, a.dtype, dtype)
    result, count = empty_ordered_like(a.shape, dtype, (a,), False), a.shape[axis]

    def scan_row(row: Any) -> None:
        total = cast(at(a, row + (0,)), dtype)
        put(result, row + (0,), total)
        for i in range(1, count):
            total = ufunc(total, cast(at(a, row + (i,)), dtype))
            put(result, row + (i,), total)

    def extend(before: Any) -> None:
        index = replaced(before, axis, before[axis] + 1)
        put(result, index, ufunc(at(result, before), cast(at(a, index), dtype)))

    if axis == a.ndim - 1:
        if count:
            each_index(a.shape[:-1], scan_row)
    elif count:
        along(result, axis, 0)[...] = along(a, axis, 0).astype(dtype)
        each_index(replaced(a.shape, axis, count - 1), extend)
    return delivered(result, out)


@overload(np.cumsum, np.ndarray.cumsum, leading=(np.add,))
@overload(np.cumprod, np.ndarray.cumprod, leading=(np.multiply,))
def _scan(ufunc: Any, /, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    if axis is None:
        a, axis = np.asarray(a).reshape(-1), 0
    return accumulate(ufunc, a, axis, dtype, out)


@overload(np.nancumsum, leading=(np.add,))
@overload(np.nancumprod, leading=(np.multiply,))
def _scan_numbers(ufunc: Any, /, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return _scan(ufunc, without_nan(a, ufunc.identity), axis, dtype, out)


@overload(np.ufunc.reduceat)
def reduceat(ufunc: Any, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    a, starts = np.asarray(array), np.asarray(indices)
    if not a.ndim or starts.ndim != 1 or not np.can_cast(starts.dtype, np.intp):
        unsupported(Reason.ARGUMENT_SHAPE, "these ranks, or indices of this type")
    axis, dtype = normalized_axis(axis, a.ndim), reduced_type(ufunc, a.dtype, dtype)
    size, count = a.shape[axis], len(starts)
    if ((starts < 0) | (starts >= size)).any():
        raise IndexError(f"an index is out of bounds in reduceat [0, {size})")
    guard(a.ndim == 1 or a.flags.c_contiguous, Reason.LAYOUT)  # else NumPy has a memory order of its own
    result = np.empty(replaced(a.shape, axis, count), dtype)

    def combine(index: Any) -> None:
        place = index[axis]
        start = int(at(starts, (place,)))
        stop = int(at(starts, (place + 1,))) if place + 1 < count else size

        def term(i: Any) -> Any:
            return cast(at(a, replaced(index, axis, i)), dtype)

        if (ufunc is np.add or ufunc is np.maximum or ufunc is np.minimum) and stop - start >= _LONG_RUN:
            total = reduce_over(ufunc, (stop - start,), lambda k: term(start + k[0]))
        else:
            total = term(start)
            for i in range(start + 1, stop):
                total = ufunc(total, term(i))
        put(result, index, total)

    each_index(result.shape, combine)
    return delivered(result, out)


@overload(np.ufunc.at)
def ufunc_at(ufunc: Any, a: Any, indices: Any, b: Any = None, /) -> None:
    if not isinstance(a, np.ndarray) or ufunc.nin != (1 if b is None else 2) or ufunc is np.power:
        unsupported(Reason.ARGUMENT_TYPE, "these operands")
    update_each(ufunc, a, indices, b if b is None else weak_or_array(b) if _AT_TAKES_WEAK_SCALARS else np.asarray(b))

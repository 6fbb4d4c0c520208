"""Diagonals and triangles of matrices."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays.masks import coordinate_rows
from jitfront.library.arrays.overlap import guard_apart
from jitfront.library.primitives import cast, checked_shape, guard, require_type, tabulate, unsupported, upto, view
from jitfront.specialise.registry import overload


@overload(np.diag)
def diag(v: Any, k: Any = 0) -> Any:
    v, k = np.asarray(v), operator.index(k)
    if v.ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    size = len(v) + abs(k)
    result = np.zeros((size, size), v.dtype)
    view(result, v.shape, (max(-k, 0), max(k, 0)), ((0, 0, 1), (0, 1, 1)))[...] = v
    return result


@overload(np.diagflat)
def diagflat(v: Any, k: Any = 0) -> Any:
    return diag(np.asarray(v).reshape(-1), k)


@overload(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any) -> None:
    require_type(a, np.ndarray, "an array")
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    count, values = min(a.shape), np.asarray(val, a.dtype)
    if a.ndim > 2 and count != max(a.shape):
        raise ValueError("All dimensions of input must be of equal length")
    guard(not values.ndim or values.size == count, Reason.SHAPES)  # else they repeat, or are cut short
    guard_apart(values, a)
    links = tuple([(0, axis, 1) for axis in upto(a.ndim)])
    view(a, (count,), (0,) * a.ndim, links)[...] = values.reshape(-1) if values.ndim else values


@overload(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    for number in (N, N if M is None else M, k):
        if not isinstance(number + 0, (int, np.signedinteger)):
            unsupported(Reason.ARGUMENT_TYPE, "sizes that are not signed integers")
    shape, offset = checked_shape((max(int(N), 0), max(int(N if M is None else M), 0))), int(k)
    return tabulate(shape, lambda i: cast(i[1] - i[0] <= offset, dtype))


@overload(np.tril, leading=(True,))
@overload(np.triu, leading=(False,))
def _triangle(lower: bool, /, m: Any, k: Any = 0) -> Any:
    m = np.asarray(m)
    if not m.ndim:
        unsupported(Reason.ARGUMENT_SHAPE, "no axes")
    below, zero = tri(m.shape[-2 if m.ndim > 1 else 0], m.shape[-1], k if lower else k - 1, np.bool_), cast(0, m.dtype)
    return np.where(below, m, zero) if lower else np.where(below, zero, m)


@overload(np.tril_indices, leading=(True,))
@overload(np.triu_indices, leading=(False,))
def _indices(lower: bool, /, n: Any, k: Any = 0, m: Any = None) -> Any:
    mask = tri(n, m, k, np.bool_) if lower else ~tri(n, m, k - 1, np.bool_)
    return tuple([row.copy() for row in coordinate_rows(mask)])


@overload(np.tril_indices_from, leading=(True,))
@overload(np.triu_indices_from, leading=(False,))
def _indices_from(lower: bool, /, arr: Any, k: Any = 0) -> Any:
    if arr.ndim != 2:
        raise ValueError("input array must be 2-d")
    return _indices(lower, arr.shape[0], k, arr.shape[1])


@overload(np.diag_indices)
def diag_indices(n: Any, ndim: Any = 2) -> Any:
    return (np.arange(n),) * ndim


@overload(np.diag_indices_from)
def diag_indices_from(arr: Any) -> Any:
    if not isinstance(arr, np.ndarray) or arr.ndim < 2:
        unsupported(Reason.ARGUMENT_TYPE, "something other than an array with several axes")
    if arr.shape != arr.shape[:1] * arr.ndim:
        raise ValueError("All dimensions of input must be of equal length")
    return np.diag_indices(len(arr), arr.ndim)

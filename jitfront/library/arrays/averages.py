"""Means and variances, and the reductions that skip NaN."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays.conversion import delivered
from jitfront.library.arrays.reductions import nan_extreme, overload_reduction, without_nan
from jitfront.library.arrays.views import normalized_axes, normalized_axis
from jitfront.library.primitives import picked, product, replaced, statically_known, unsupported, warns_if, zip_with
from jitfront.specialise.registry import overload

_EMPTY, _NO_FREEDOM = "Mean of empty slice", "Degrees of freedom <= 0 for slice"


def _count(a: Any, axis: Any, keepdims: Any, where: Any) -> Any:
    if where is True:
        return product(picked(a.shape, normalized_axes(axis, a.ndim)))
    if axis is None and not keepdims and np.ndim(where) == a.ndim and statically_known(np.shape(where) == a.shape):
        return np.intp(np.count_nonzero(where))
    return np.broadcast_to(where, a.shape).sum(axis, keepdims=keepdims)


@overload_reduction(np.mean, np.ndarray.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    a = np.asarray(a)
    if a.dtype == np.float16 and dtype is None:
        return delivered(_mean(a, axis, np.float32, keepdims, where, True).astype(a.dtype), out)
    return delivered(_mean(a, axis, dtype, keepdims, where, True), out)


def _divided(total: Any, count: Any) -> Any:
    """A Python number keeps float32 as it is. But a float16 could not hold the count."""
    return (total / (np.asarray(count) if total.dtype == np.float16 else count)).astype(total.dtype, copy=False)


def _mean(a: Any, axis: Any, dtype: Any, keepdims: Any, where: Any, warns: bool) -> Any:
    if dtype is None and a.dtype.kind in "biu":
        dtype = np.float64
    is_masked = where is not True and a.ndim and a.dtype.kind != "c"
    if is_masked and np.dtype(a.dtype if dtype is None else dtype) == np.float64:
        # One pass gives both: the sum as the real part, and the count as the imaginary part.
        both = zip_with(lambda x: np.complex128(complex(float(x), 1.0)), a).sum(axis, keepdims=keepdims, where=where)
        warns_if(warns and np.any(both.imag == 0), _EMPTY)
        return both.real / both.imag
    count = _count(a, axis, keepdims, where)
    warns_if(warns and (count == 0 if where is True else np.any(count == 0)), _EMPTY)
    total = a.sum(axis, dtype, keepdims=keepdims, where=where)
    return _divided(total, count)


def _squared_gaps(a: Any, axis: Any, dtype: Any, where: Any) -> Any:
    if dtype is not None and (np.dtype(dtype).kind != "f" or a.dtype.kind == "c"):
        unsupported(Reason.ARGUMENT_TYPE, "this dtype")
    gap = a - _mean(a, axis, dtype, True, where, False)
    return gap.real * gap.real + gap.imag * gap.imag if a.dtype.kind == "c" else gap * gap


@overload_reduction(np.var, np.ndarray.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    a = np.asarray(a)
    freedom = np.maximum(_count(a, axis, keepdims, where) - ddof, 0)
    warns_if(freedom == 0 if where is True else np.any(freedom == 0), _NO_FREEDOM)
    total = _squared_gaps(a, axis, dtype, where).sum(axis, dtype, keepdims=keepdims, where=where)
    return delivered(_divided(total, float(freedom) if where is True else freedom), out)


@overload_reduction(np.std, np.ndarray.std)
def std(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *arguments: Any, **keywords: Any) -> Any:
    return delivered(np.sqrt(var(a, axis, dtype, None, *arguments, **keywords)), out)


@overload(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    if isinstance(axis, list) or type(axis) is bool:
        unsupported(Reason.OPTION, "this axis")
    if axis is not None:
        normalized_axes(axis, a.ndim)
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        scale = result.dtype.type(a.size / result.size)  # NumPy divides even if it is not returned
    else:
        weights = _aligned(np.asarray(weights), a, axis)
        dtype = np.result_type(a.dtype, weights.dtype, np.float64 if a.dtype.kind in "biu" else a.dtype)
        scale = weights.sum(axis, dtype, keepdims=keepdims)
        if np.any(scale == 0):
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        result = np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / scale
    if not returned:
        return result
    return result, np.broadcast_to(scale, result.shape).copy() if result.ndim else scale


def _aligned(weights: Any, a: Any, axis: Any) -> Any:
    if weights.ndim == a.ndim and not isinstance(axis, tuple):
        if weights.shape == a.shape:
            return weights
    elif isinstance(axis, tuple):
        unsupported(Reason.ARGUMENT_SHAPE, "weights and several axes")
    elif axis is not None and weights.shape == (a.shape[normalized_axis(axis, a.ndim)],):
        return weights[replaced((None,) * a.ndim, normalized_axis(axis, a.ndim), slice(None))]
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    raise ValueError("Shape of weights must be consistent with shape of a along specified axis.")


def _numbers(a: Any) -> Any:
    """A `where` for the elements that are not NaN."""
    return np.asarray(~np.isnan(a)) if a.dtype.kind in "fc" else True


@overload(np.nansum, leading=(np.sum, 0))
@overload(np.nanprod, leading=(np.prod, 1))
def _total(reduce: Any, neutral: int, /, a: Any, *arguments: Any, **keywords: Any) -> Any:
    return reduce(without_nan(a, neutral), *arguments, **keywords)


@overload(np.nanmax, leading=(True,))
@overload(np.nanmin, leading=(False,))
def _extreme(greatest: bool, /, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    return delivered(nan_extreme(greatest, a, axis, keepdims, True), out)


@overload(np.nanmean)
def nanmean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    if a.dtype.kind in "fc" and dtype is not None and np.dtype(dtype).kind not in "fc":
        raise TypeError("If a is inexact, then dtype must be inexact")
    return mean(a, axis, dtype, out, keepdims, where=_numbers(a))


@overload(np.nanvar)
def nanvar(a: Any, axis: Any = None, *, out: Any = None, ddof: Any = 0, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    where = _numbers(a)
    if where is True:
        return var(a, axis, None, out, ddof, keepdims)
    total = _squared_gaps(a, axis, None, where).sum(axis, keepdims=keepdims, where=where)
    freedom = where.sum(axis, keepdims=keepdims) - ddof
    warns_if(np.any(freedom <= 0), _NO_FREEDOM)
    return delivered((total / np.where(freedom > 0, freedom, np.nan)).astype(total.dtype, copy=False), out)


@overload(np.nanstd)
def nanstd(a: Any, axis: Any = None, *, out: Any = None, ddof: Any = 0, keepdims: Any = False) -> Any:
    return delivered(np.sqrt(nanvar(a, axis, ddof=ddof, keepdims=keepdims)), out)

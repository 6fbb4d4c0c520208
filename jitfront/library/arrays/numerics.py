"""Elementwise functions that are made of ufuncs: rounding, clipping, comparing and taking floats apart."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays.conversion import copy_with, delivered, in_fortran_order_if
from jitfront.library.arrays.elementwise import CLIP
from jitfront.library.primitives import (
    ABSENT,
    cast,
    constant,
    differentiated_as,
    guard,
    guard_if_possible,
    pick,
    scalar_if_0d,
    under_gradient,
    unsupported,
    weak_or_array,
    zip_with,
)
from jitfront.specialise.registry import overload

_WHOLE = np.zeros(1, int)
_ROUNDING_COPIES_INTEGERS = _WHOLE.round() is not _WHOLE  # since NumPy 2.4
_COMPLEX_ROUNDING_ORDER = "K" if np.zeros((2, 2), complex, "F").round().flags.f_contiguous else "C"  # "C" in NumPy 2.2
_OF_INFINITY = int(np.frexp(math.inf)[1])  # the exponent that C gives it and a NaN: 0, but -1 on Windows
_EXACT_POWERS_OF_TEN = 22
_SINC_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(9)))


@overload(np.ndarray.clip)
def clip_method(a: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    if out is not None and isinstance(a, np.generic):  # whose method gives a scalar, and not `out`
        unsupported(Reason.OPTION, "a scalar and `out`")
    a = np.asarray(a)
    if a.dtype.kind in "iu":  # a Python int beyond the dtype is no bound
        limits = np.iinfo(a.dtype)
        min = pick(min < limits.min, limits.min, min) if type(min) is int else min
        max = pick(max > limits.max, limits.max, max) if type(max) is int and a.itemsize < 8 else max
    if min is None:
        return np.positive(a, out) if max is None else np.minimum(a, max, out=out)
    return np.maximum(a, min, out=out) if max is None else CLIP(a, min, max, out)


@overload(np.clip)
def clip(
    a: Any, a_min: Any = ABSENT, a_max: Any = ABSENT, out: Any = None, *, min: Any = ABSENT, max: Any = ABSENT
) -> Any:
    if a_min is ABSENT and a_max is ABSENT:
        return clip_method(a, None if min is ABSENT else min, None if max is ABSENT else max, out)
    if a_min is ABSENT or a_max is ABSENT or min is not ABSENT or max is not ABSENT:
        unsupported(Reason.OPTION, "these bounds")
    return clip_method(a, a_min, a_max, out)


@overload(np.round, np.around, np.ndarray.round)
def round_(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    a, decimals = np.asarray(a), constant(decimals, "decimals")
    if type(decimals) is not int or abs(decimals) > _EXACT_POWERS_OF_TEN or a.dtype.kind == "b":
        unsupported(Reason.ARGUMENT_TYPE, "bools, or these decimals")
    if a.dtype.kind in "iu" and decimals >= 0:
        copies = _ROUNDING_COPIES_INTEGERS and out is None  # NumPy assigns straight to `out`, which may overlap
        return delivered(scalar_if_0d(a.copy("K") if copies else a), out)
    if a.dtype.kind == "c":
        result = a.copy(_COMPLEX_ROUNDING_ORDER)
        result.real[...], result.imag[...] = round_(a.real, decimals), round_(a.imag, decimals)
        return delivered(scalar_if_0d(result), out)
    scale = 10.0 ** abs(decimals)
    rounded = np.rint(a / scale) * scale if decimals < 0 else np.rint(a * scale) / scale if decimals else np.rint(a)
    rounded = rounded.astype(a.dtype, copy=False)
    return delivered(in_fortran_order_if(a, rounded) if decimals and a.ndim else rounded, out)


@overload(np.isreal)
def isreal(x: Any) -> Any:
    return np.imag(x) == 0


@overload(np.ndarray.conj, np.ndarray.conjugate)
def conj(a: Any) -> Any:
    return np.conjugate(a) if a.dtype.kind == "c" else a


@overload(np.angle)
def angle(z: Any, deg: Any = False) -> Any:
    z = np.asarray(z)
    radians = np.arctan2(z.imag, z.real) if z.dtype.kind == "c" else np.arctan2(0, z)
    return radians * (180 / np.pi) if deg else radians


@overload(np.sinc)
def sinc(x: Any) -> Any:
    angle = np.pi * np.asarray(x)
    result = np.where(angle == 0, 1, np.sin(angle) / angle)
    if under_gradient():  # the quotient's derivatives cancel near 0
        series = np.zeros_like(angle)
        for coefficient in _SINC_SERIES:
            series = series * (angle * angle) + coefficient
        result = differentiated_as(result, np.where(np.abs(angle) < 1, series, result))
    return scalar_if_0d(result)


@overload(np.nan_to_num)
def nan_to_num(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if np.iscomplexobj(x) or type(copy) is not bool or not (copy or isinstance(x, np.ndarray)):
        unsupported(Reason.ARGUMENT_TYPE, "complex numbers, or this `copy`")
    x = np.asarray(x)
    if x.dtype.kind != "f":
        return scalar_if_0d(x.copy("K") if copy else x)
    limits = np.finfo(x.dtype)
    high = cast(limits.max if posinf is None else posinf, x.dtype)
    low = cast(limits.min if neginf is None else neginf, x.dtype)
    gap = cast(nan, x.dtype)
    result = copy_with(lambda v: pick(v != v, gap, pick(v == np.inf, high, pick(v == -np.inf, low, v))), x)
    return scalar_if_0d(result if copy else delivered(result, x))


@overload(np.isposinf, leading=(np.inf,))
@overload(np.isneginf, leading=(-np.inf,))
def _is_infinity(infinity: float, /, x: Any) -> Any:
    if np.iscomplexobj(x):
        raise TypeError("This operation is not supported for complex values because it would be ambiguous.")
    return np.asarray(x) == infinity


@overload(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    x, y = weak_or_array(a), float(b) if type(b) in (bool, int) else weak_or_array(b)
    if isinstance(y, np.ndarray):
        y = y.astype(np.result_type(y.dtype, 1.0), copy=False)
    guard_if_possible(np.all(np.isfinite(atol)) & np.all(np.isfinite(rtol)), Reason.NOT_FINITE)  # else NumPy may warn
    bound = weak_or_array(atol) + weak_or_array(rtol) * abs(y)
    close = (np.less_equal(abs(x - y), bound) & np.isfinite(y)) | np.equal(x, y)
    return close | (np.isnan(x) & np.isnan(y)) if equal_nan else close


@overload(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    return bool(np.all(isclose(a, b, rtol, atol, equal_nan)))


@overload(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    if not isinstance(a1, (np.ndarray, np.generic)) and not isinstance(a2, (np.ndarray, np.generic)):
        unsupported(Reason.ARGUMENT_TYPE, "operands of which none is an array")
    for operand in (a1, a2):
        if isinstance(operand, (list, tuple)) and len(operand) and not np.isscalar(operand[0]):
            unsupported(Reason.ARGUMENT_SHAPE, "nested sequences")  # ragged ones are unequal, not an error
    x, y = np.asarray(a1), np.asarray(a2)
    if x.ndim != y.ndim or x.shape != y.shape:
        return False
    return bool(np.all((x == y) | (np.isnan(x) & np.isnan(y)) if equal_nan else x == y))


@overload(np.divmod)
def divmod_(x1: Any, x2: Any, /) -> Any:
    return np.floor_divide(x1, x2), np.remainder(x1, x2)


@overload(np.modf)
def modf(x: Any, /) -> Any:
    x = np.copysign(x, x)  # in the dtype of the floating loops
    whole = np.trunc(x)
    return np.copysign(np.where(np.isinf(x), 0, x - whole), x), whole


def _taken_apart(value: Any) -> Any:
    """A float's fraction and exponent. The fraction is an exact product, so that it has a derivative."""
    is_tiny = abs(np.float64(value)) < 2.0**-1022  # a subnormal has no exponent to read
    wide = np.float64(value) * pick(is_tiny, 2.0**64, 1.0)
    biased = (differentiated_as(wide, 0.0) if under_gradient() else wide).view(np.int64) >> 52 & 0x7FF
    ordinary = (biased > 0) & (biased < 0x7FF)
    scale = pick(ordinary, ((0x7FF - biased) << 52).view(np.float64), np.float64(4))  # to between 2 and 4
    exponent = pick(ordinary, biased - pick(is_tiny, 1022 + 64, 1022), np.int64(_OF_INFINITY) * (biased > 0))
    return cast(wide * scale * 0.25, value.dtype), cast(exponent, np.intc)


@overload(np.frexp)
def frexp(x: Any, /) -> Any:
    x = np.copysign(x, x)
    return zip_with(lambda v: _taken_apart(v)[0], x), zip_with(lambda v: _taken_apart(v)[1], x)


def _scaled(value: Any, shift: Any) -> Any:
    wide, rest = np.float64(value), np.float64(shift)
    for _ in (0, 1):  # a step down stays 53 bits clear of the subnormals, so that only the last product rounds
        up, down = rest > 1023, rest < -1022
        wide = pick(up, wide * 2.0**1023, pick(down, wide * 2.0**-969, wide))
        rest = pick(up, rest - 1023, pick(down, rest + 969, rest))
    return cast(wide * np.exp2(np.minimum(np.maximum(rest, -1022), 1023)), value.dtype)


@overload(np.ldexp)
def ldexp(x1: Any, x2: Any, /) -> Any:
    if not np.can_cast(np.asarray(x2).dtype, np.int64) or type(x1) in (bool, int):
        unsupported(Reason.ARGUMENT_TYPE, "these types")
    if type(x2) is int:
        guard(abs(x2) < 2**31, Reason.OUT_OF_RANGE)
    return zip_with(_scaled, np.copysign(x1, x1), x2)

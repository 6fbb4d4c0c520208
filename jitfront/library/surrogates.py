"""Formulas to differentiate in place of those that give NumPy's values, where those have special cases or cancel."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jitfront.ir.autodiff.surrogates import with_surrogate
from jitfront.library.arrays.operands import as_array, numeric, type_of
from jitfront.library.arrays.ufuncs import elementwise
from jitfront.library.arrays.views import normalized_axes
from jitfront.specialise.context import Context
from jitfront.specialise.registry import intrinsic
from jitfront.specialise.values import Abstract, Scalar

_SINC_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(9)))


@intrinsic
def differentiated_as(ctx: Context, value: Abstract, surrogate: Abstract) -> Abstract:
    """A scalar or a new array that equals `value` and has the derivatives of `surrogate`, which broadcasts to it."""
    own = numeric(ctx, value)
    operands, type = [own, numeric(ctx, surrogate)], type_of(own)
    result = elementwise(ctx, operands, [type, type], lambda x, y: with_surrogate(ctx.b, x, y))
    return Scalar(numeric(ctx, result).value, own.python) if isinstance(own, Scalar) else as_array(ctx, result)


def smooth_sinc(value: Any, angle: Any) -> Any:
    """`value` is `sin(angle) / angle`, whose derivatives cancel near 0."""
    series = np.zeros_like(angle)
    for coefficient in _SINC_SERIES:
        series = series * (angle * angle) + coefficient
    return differentiated_as(value, np.where(np.abs(angle) < 1, series, value))


def rescaled_length(value: Any, x: Any, axes: Any) -> Any:
    """`value` is the Euclidean norm of `x`. Its derivatives are in range even where the squares are not."""
    least, step, one = _limits(value.dtype)
    lengths = np.asarray(value).reshape(_kept(x.shape, normalized_axes(axes, x.ndim)))
    factor = np.where(lengths < least, 1 / step, np.where(lengths == np.inf, step, one))
    scaled = (x.real * factor) ** 2 + (x.imag * factor) ** 2 if x.dtype.kind == "c" else (x * factor) ** 2
    return _with_kept_axes(value, np.sqrt(scaled.sum(axes, keepdims=True)) / factor)


def _with_kept_axes(value: Any, surrogate: Any) -> Any:
    return differentiated_as(value, np.asarray(surrogate).reshape(np.shape(value)))


def _limits(dtype: Any) -> Any:
    """The least length whose square is a normal number, and a factor that is small enough for any other."""
    limits = np.finfo(dtype)
    least = np.sqrt(limits.smallest_normal)
    return least, least * limits.eps, dtype.type(1)


def _kept(shape: Any, axes: Any) -> Any:
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


def rescaled_norm(value: Any, sizes: Any, power: Any, axes: Any) -> Any:
    """Likewise for the norm of another order, of elements that are not negative."""
    unit = sizes.max(axes, keepdims=True, initial=0) if power > 0 else sizes.min(axes, keepdims=True, initial=np.inf)
    unit = differentiated_as(np.where((unit > 0) & (unit < np.inf), unit, 1), 0)
    norm = ((sizes / unit) ** power).sum(axes, keepdims=True) ** (1 / power) * unit
    return _with_kept_axes(value, norm)

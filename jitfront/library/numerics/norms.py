"""Norms of vectors and matrices."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays.views import normalized_axes
from jitfront.library.primitives import differentiated_as, guard, kept_shape, under_gradient, unsupported
from jitfront.specialise.registry import overload

_ODD_AXES = (list, float, np.floating, np.bool_)  # NumPy calls `int` on any axis that is not a tuple


@overload(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = np.asarray(x)
    x = x if x.dtype.kind in "fc" else x.astype(np.float64)
    if isinstance(axis, _ODD_AXES) or (keepdims and not x.ndim):
        unsupported(Reason.OPTION, "these axes")
    if ord is None and axis is None:
        return _euclidean(x, None, keepdims)
    if isinstance(ord, str) and np.isscalar(axis):  # NumPy refuses this before it looks at the axis
        return _of_vectors(x, ord, axis, keepdims)
    axes = normalized_axes(axis, x.ndim)
    if len(axes) == 1:
        return _of_vectors(x, ord, axes, keepdims)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    if ord is None or (isinstance(ord, str) and ord in ("fro", "f")):
        return _euclidean(x, axes, keepdims)
    result = _of_matrices(np.moveaxis(x, axes, (-2, -1)), ord)
    return np.expand_dims(result, axes) if keepdims else result


def _euclidean(x: Any, axes: Any, keepdims: Any) -> Any:
    squares = x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x
    result = np.sqrt(squares.sum(axes, keepdims=keepdims))
    return _rescaled_length(result, x, axes) if under_gradient() else result


def _rescaled_length(value: Any, x: Any, axes: Any) -> Any:
    """`value` is the Euclidean norm of `x`. Its derivatives are in range even where the squares are not."""
    limits = np.finfo(value.dtype)
    least = np.sqrt(limits.smallest_normal)  # of the lengths whose square is a normal number
    step = least * limits.eps  # small enough for any other
    lengths = np.asarray(value).reshape(kept_shape(x.shape, normalized_axes(axes, x.ndim)))
    factor = np.where(lengths < least, 1 / step, np.where(lengths == np.inf, step, value.dtype.type(1)))
    scaled = (x.real * factor) ** 2 + (x.imag * factor) ** 2 if x.dtype.kind == "c" else (x * factor) ** 2
    return _with_kept_axes(value, np.sqrt(scaled.sum(axes, keepdims=True)) / factor)


def _rescaled_norm(value: Any, sizes: Any, power: Any, axes: Any) -> Any:
    """Likewise for the norm of another order, of elements that are not negative."""
    unit = sizes.max(axes, keepdims=True, initial=0) if power > 0 else sizes.min(axes, keepdims=True, initial=np.inf)
    unit = differentiated_as(np.where((unit > 0) & (unit < np.inf), unit, 1), 0)
    norm = ((sizes / unit) ** power).sum(axes, keepdims=True) ** (1 / power) * unit
    return _with_kept_axes(value, norm)


def _with_kept_axes(value: Any, surrogate: Any) -> Any:
    return differentiated_as(value, np.asarray(surrogate).reshape(np.shape(value)))


def _of_vectors(x: Any, ord: Any, axes: Any, keepdims: Any) -> Any:
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors")
    if ord is None or ord == 2:
        return _euclidean(x, axes, keepdims)
    sizes = np.abs(x)
    if abs(ord) == math.inf:
        guard(x.size > 0, Reason.EMPTY)  # versions of NumPy differ
        return sizes.max(axes, keepdims=keepdims) if ord > 0 else sizes.min(axes, keepdims=keepdims)
    if ord == 0:
        return (x != 0).sum(axes, sizes.dtype, keepdims=keepdims)
    if ord == 1:
        return sizes.sum(axes, keepdims=keepdims)
    power = sizes.dtype.type(ord)
    result = (sizes**power).sum(axes, keepdims=keepdims) ** (1 / power)
    return _rescaled_norm(result, sizes, power, axes) if under_gradient() else result


def _of_matrices(x: Any, ord: Any) -> Any:
    guard(x.size > 0, Reason.EMPTY)
    if isinstance(ord, str):
        if ord == "nuc":
            return np.linalg.svdvals(x).sum(-1)
    elif abs(ord) == 2:
        return _extreme(np.linalg.svdvals(x), ord)
    elif abs(ord) == 1:
        return _extreme(np.abs(x).sum(-2), ord)
    elif abs(ord) == math.inf:
        return _extreme(np.abs(x).sum(-1), ord)
    raise ValueError("Invalid norm order for matrices.")


def _extreme(values: Any, ord: Any) -> Any:
    return values.max(-1) if ord > 0 else values.min(-1)


@overload(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    x = np.asarray(x)
    if not x.ndim or isinstance(axis, _ODD_AXES):
        unsupported(Reason.OPTION, "these axes")
    return _of_vectors(x if x.dtype.kind in "fc" else x.astype(np.float64), ord, axis, keepdims)


@overload(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@overload(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    if p not in (None, 2):
        unsupported(Reason.OPTION, "this norm")
    guard((np.size(x) > 0) & np.isfinite(x).all(), Reason.NOT_FINITE)
    values = np.linalg.svdvals(x)
    guard((values[..., 0] > 0).all(), Reason.OUT_OF_RANGE)
    return values[..., 0] / values[..., -1]

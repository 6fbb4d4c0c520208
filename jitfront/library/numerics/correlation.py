"""Convolution, correlation and covariance."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.numerics.shapes import known_one
from jitfront.library.primitives import (
    at,
    differentiated_as,
    guard,
    is_constant,
    reduce_over,
    tabulate,
    under_gradient,
    unsupported,
    window,
)
from jitfront.specialise.registry import overload


def _vectors(a: Any, v: Any, mode: Any) -> Any:
    if a.ndim != 1 or v.ndim != 1 or mode not in ("full", "same", "valid"):
        unsupported(Reason.OPTION, "this mode, or something other than vectors")
    if not len(a) or not len(v):
        raise ValueError("the operands cannot be empty")
    dtype = np.result_type(a.dtype, v.dtype)
    return a.astype(dtype, copy=False), v.astype(dtype, copy=False)


def _slid(a: Any, weights: Any, before: int, after: int) -> Any:
    """The weights' dot product with `a` at each offset, from `before` places ahead of it to `after` past it."""
    width, inside = len(weights), len(a) - len(weights) + 1
    result = np.empty(before + inside + after, a.dtype)
    middle = window(result, (max(inside, 0),), (before,))
    middle[...] = tabulate(middle.shape, lambda i: _dot(a, i[0], weights, 0, width))
    # Padding with zeros would not do at the ends: an infinite weight times zero is NaN.
    for overhang in range(1, before + 1):
        result[before - overhang] = _dot(a, 0, weights, overhang, width - overhang)
    for overhang in range(1, after + 1):
        result[before + inside - 1 + overhang] = _dot(a, inside - 1 + overhang, weights, 0, width - overhang)
    return result


def _dot(a: Any, start: int, b: Any, other_start: int, count: int) -> Any:
    return reduce_over(np.add, (max(count, 0),), lambda k: at(a, (start + k[0],)) * at(b, (other_start + k[0],)))


def _convolved(a: Any, v: Any, mode: Any, leans_left: bool) -> Any:
    """For "same", an even window overhangs one end further: the first if it `leans_left`."""
    if len(a) < len(v):
        a, v = v, a
    spare = 0 if mode == "valid" else len(v) - 1
    before = (spare + int(leans_left)) // 2 if mode == "same" else spare
    return _slid(a, v[::-1].copy(), before, spare - before if mode == "same" else spare)


@overload(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = _vectors(np.array(a, copy=None, ndmin=1), np.array(v, copy=None, ndmin=1), mode)
    return _convolved(a, v, mode, True)


@overload(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = _vectors(np.asarray(a), np.asarray(v), mode)
    return _convolved(a, v.conj()[::-1].copy(), mode, len(a) >= len(v))


def _variables(m: Any, rowvar: Any) -> Any:
    """A row per variable."""
    m = np.asarray(m)
    if m.ndim > 2:
        raise ValueError("an operand has more than 2 dimensions")
    if m.ndim < 2:
        return m.reshape(1, m.size)
    if not rowvar:
        guard(len(m) != 1, Reason.SHAPES)  # versions of NumPy differ
    return m if rowvar else m.T


def _covariances(m: Any, y: Any, rowvar: Any, ddof: int, weights: Any = None) -> Any:
    rows = _variables(m, rowvar)
    if y is not None:
        guard(len(rows) > 0, Reason.EMPTY)
        rows = np.concatenate((rows, _variables(y, rowvar)))
    rows = rows.astype(np.result_type(rows.dtype, np.float64), copy=False)
    # A single variable gives a result with no axes. With symbolic sizes, only a vector is expected to be one.
    guard((rows.shape[1] > max(ddof, 0)) & (is_constant(len(rows)) or len(rows) > 1) & (len(rows) > 0), Reason.EMPTY)
    if weights is None:
        centred = rows - rows.mean(1, keepdims=True)
        result = (centred @ centred.T.conj()) * (1 / (rows.shape[1] - ddof))
    else:
        result = _weighted_covariances(rows, np.asarray(weights, np.float64), ddof)
    return result.reshape(()) if known_one(len(rows)) else result


def _weighted_covariances(rows: Any, weights: Any, ddof: int) -> Any:
    if weights.ndim != 1:
        unsupported(Reason.ARGUMENT_SHAPE, "weights that are not a vector")
    total = weights.sum()
    freedom = total - ddof * (weights * weights).sum() / total if ddof else total
    guard((len(weights) == rows.shape[1]) & (weights >= 0).all() & (freedom > 0), Reason.SHAPES)
    centred = rows - (rows * weights).sum(1, keepdims=True) / total
    return (centred @ (centred * weights).T.conj()) * (1 / freedom)


@overload(np.cov)
def cov(m: Any, y: Any = None, rowvar: Any = True, bias: Any = False, ddof: Any = None, *, aweights: Any = None) -> Any:
    if not isinstance(ddof, (int, np.integer)) and ddof is not None:
        unsupported(Reason.ARGUMENT_TYPE, "a ddof that is not an integer")
    return _covariances(m, y, rowvar, int(not bias) if ddof is None else operator.index(ddof), aweights)


def _clipped(x: Any) -> Any:
    clipped = np.minimum(np.maximum(x, -1.0), 1.0)
    return differentiated_as(clipped, x) if under_gradient() else clipped  # only rounding is clipped away


@overload(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: Any = True) -> Any:
    c = _covariances(x, y, rowvar, 1)
    if c.dtype.kind == "c":
        unsupported(Reason.ARGUMENT_TYPE, "complex numbers")
    if not c.ndim:
        return c / c
    deviations = np.sqrt(c.diagonal())
    return _clipped(c / deviations[:, None] / deviations)

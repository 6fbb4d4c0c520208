"""Polynomials as vectors of coefficients, the highest power first."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.numerics.shapes import known_at_most
from jitfront.library.primitives import at, cast, constant, guard, pick, put, unsupported, upto
from jitfront.specialise.registry import overload

_SHORT_POLYNOMIAL = 24  # up to here, the steps of Horner's rule fuse into one kernel


def _coefficients(p: Any) -> Any:
    p = np.asarray(p)
    if p.ndim != 1:
        unsupported(Reason.ARGUMENT_SHAPE, "coefficients that are not a vector")
    guard(len(p) > 0, Reason.EMPTY)
    return p


@overload(np.vander)
def vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    x = np.asarray(x)
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    result = np.empty((len(x), len(x) if N is None else N), np.promote_types(x.dtype, int))
    powers = result if increasing else result[:, ::-1]
    for row in range(len(x)):
        base, power = cast(at(x, (row,)), result.dtype), cast(1, result.dtype)
        for column in range(result.shape[1]):
            put(powers, (row, column), power)
            power = pick(column == 0, base, power * base)
    return result


@overload(np.polyder)
def polyder(p: Any, m: Any = 1) -> Any:
    p = _coefficients(p)
    if type(constant(m, "the order")) is not int or m < 0:
        unsupported(Reason.OPTION, "this order")
    for _ in upto(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@overload(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    p, x = _coefficients(p), np.asarray(x)
    y = np.zeros_like(x) * x + at(p, (0,))
    for place in upto(len(p))[1:] if known_at_most(len(p), _SHORT_POLYNOMIAL) else range(1, len(p)):
        y = y * x + at(p, (place,))
    return y


@overload(np.polyfit)
def polyfit(x: Any, y: Any, deg: Any, *, w: Any = None) -> Any:
    x, y, count = np.asarray(x) + 0.0, np.asarray(y) + 0.0, int(deg) + 1
    if np.ndim(x) != 1 or np.ndim(y) not in (1, 2) or x.dtype != np.float64:
        unsupported(Reason.ARGUMENT_SHAPE, "samples of these shapes, or not in double precision")
    guard((deg >= 0) & (len(x) > 0) & (len(x) == len(y)), Reason.SHAPES)
    powers = vander(x, count)
    if w is not None:
        w = np.asarray(w) + 0.0
        if np.ndim(w) != 1 or w.dtype != np.float64:
            unsupported(Reason.OPTION, "these weights")
        guard(len(w) == len(x), Reason.SHAPES)
        powers, y = powers * w[:, None], (y.T * w).T.astype(y.dtype, copy=False)
    lengths = np.linalg.norm(powers, axis=0)  # columns of equal length make the fit better conditioned
    fitted, _, rank, _ = np.linalg.lstsq(powers / lengths, y, len(x) * np.finfo(np.float64).eps)
    guard(rank == count, Reason.WARNING)  # else NumPy warns
    return (fitted.T / lengths).T

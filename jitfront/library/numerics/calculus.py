"""Derivatives and integrals of samples."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays.operands import NUMPY
from jitfront.library.arrays.views import along, normalized_axes, normalized_axis
from jitfront.library.numerics.shapes import gufunc_order, in_order
from jitfront.library.primitives import constant, differentiated_as, others, picked, under_gradient, unsupported
from jitfront.specialise.registry import overload

_SINCE_2_6 = NUMPY >= (2, 6)


@overload(np.gradient)
def gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    f = np.asarray(f)
    if f.dtype.kind == "b" or constant(edge_order, "edge_order") not in (1, 2):
        unsupported(Reason.ARGUMENT_TYPE, "booleans, or this edge_order")
    f, axes = f if f.dtype.kind in "fc" else f.astype(np.float64), normalized_axes(axis, f.ndim)
    if not spacings or (len(spacings) == 1 and not np.ndim(spacings[0])):
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    steps = tuple([_steps(spacing, f.shape[place]) for place, spacing in zip(axes, spacings)])
    slopes = tuple([_slope(f, place, step, edge_order) for place, step in zip(axes, steps)])
    return slopes[0] if len(slopes) == 1 else slopes


def _steps(spacing: Any, count: int) -> Any:
    if not np.ndim(spacing):
        return spacing
    x = np.asarray(spacing)
    if x.ndim != 1 or len(x) != count:
        raise ValueError("distances must be scalars, or vectors as long as their axis")
    if count < 2:
        raise IndexError("there is no distance between fewer than two points")
    if x.dtype.kind == "b":
        unsupported(Reason.ARGUMENT_TYPE, "boolean coordinates")
    if x.dtype.kind not in "iu":
        return np.diff(x)
    if not _SINCE_2_6:
        return np.diff(x.astype(np.float64))
    gaps = np.diff(x.astype(np.uint64))
    return np.where(x[1:] < x[:-1], -(-gaps).astype(np.float64), gaps.astype(np.float64))


def _slope(f: Any, axis: int, steps: Any, edge_order: int) -> Any:
    if f.shape[axis] <= edge_order:
        raise ValueError("Shape of array too small to calculate a numerical gradient")
    result = np.empty_like(f)
    y, slope = np.moveaxis(f, axis, -1), np.moveaxis(result, axis, -1)
    if not np.ndim(steps):
        _evenly_spaced(slope, y, steps, edge_order)
    elif (steps == steps[0]).all():
        _evenly_spaced(slope, y, steps[0], edge_order)
        if under_gradient():  # each coordinate has a derivative of its own
            general = np.empty_like(slope)
            _unevenly_spaced(general, y, steps, edge_order)
            slope[...] = differentiated_as(slope, general)
    else:
        _unevenly_spaced(slope, y, steps, edge_order)
    return result


def _weighted(y: Any, places: Any, weights: Any) -> Any:
    return weights[0] * y[..., places[0]] + weights[1] * y[..., places[1]] + weights[2] * y[..., places[2]]


def _first_order_ends(slope: Any, y: Any, first: Any, last: Any) -> None:
    slope[..., 0], slope[..., -1] = (y[..., 1] - y[..., 0]) / first, (y[..., -1] - y[..., -2]) / last


def _evenly_spaced(slope: Any, y: Any, step: Any, edge_order: int) -> None:
    slope[..., 1:-1] = (y[..., 2:] - y[..., :-2]) / (2.0 * step)
    if edge_order == 1:
        return _first_order_ends(slope, y, step, step)
    slope[..., 0] = _weighted(y, (0, 1, 2), (-1.5 / step, 2.0 / step, -0.5 / step))
    slope[..., -1] = _weighted(y, (-3, -2, -1), (0.5 / step, -2.0 / step, 1.5 / step))


def _unevenly_spaced(slope: Any, y: Any, steps: Any, edge_order: int) -> None:
    """The slopes of the parabola through three neighbours, which are `g` and `h` apart."""
    g, h = steps[:-1], steps[1:]
    neighbours = (slice(None, -2), slice(1, -1), slice(2, None))
    slope[..., 1:-1] = _weighted(y, neighbours, (-h / (g * (g + h)), (h - g) / (g * h), g / (h * (g + h))))
    if edge_order == 1:
        return _first_order_ends(slope, y, steps[0], steps[-1])
    g, h = steps[0], steps[1]
    slope[..., 0] = _weighted(y, (0, 1, 2), (-(2.0 * g + h) / (g * (g + h)), (g + h) / (g * h), -g / (h * (g + h))))
    g, h = steps[-2], steps[-1]
    slope[..., -1] = _weighted(y, (-3, -2, -1), (h / (g * (g + h)), -(g + h) / (g * h), (2.0 * h + g) / (h * (g + h))))


@overload(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = np.asarray(y)
    if x is not None:
        dx = np.diff(x, axis=-1 if np.ndim(x) == 1 else axis)
    if not -y.ndim <= operator.index(axis) < y.ndim:
        raise IndexError("trapezoid: the axis is out of range")
    place = normalized_axis(axis, y.ndim)
    if x is not None and np.ndim(x) == 1:
        dx = dx[(...,) + (None,) * (y.ndim - 1 - place)]
    return (dx * (along(y, place, slice(1, None)) + along(y, place, slice(None, -1))) / 2.0).sum(axis)


@overload(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * np.pi) -> Any:
    p = np.asarray(p)
    if np.ndim(period) or not p.ndim or (dtype := (p + period).dtype).kind != "f":
        unsupported(Reason.ARGUMENT_TYPE, "these types")
    if _SINCE_2_6:  # it is a gufunc, which converts its operands first
        if discont is not None and np.ndim(discont):
            unsupported(Reason.ARGUMENT_SHAPE, "several discontinuities")
        discont = dtype.type(period / 2 if discont is None else discont)
        p, period = p.astype(dtype, copy=False), dtype.type(period)
    steps = np.diff(p, axis=axis)
    half = period / 2
    wrapped = np.mod(steps + half, period) - half
    wrapped[(wrapped == -half) & (steps > 0)] = half
    jumps = np.where(np.abs(steps) < (half if discont is None else discont), 0, wrapped - steps)
    result, place = p.astype(dtype), normalized_axis(axis, p.ndim)
    if _SINCE_2_6:
        outer = gufunc_order(p.ndim - 1, (1,), np.moveaxis(p, place, -1))
        result = in_order(result, picked(others((place,), p.ndim), outer) + (place,))
    along(result, place, slice(1, None))[...] += jumps.cumsum(axis)
    return result


@overload(np.ediff1d)
def ediff1d(ary: Any) -> Any:
    flat = np.ravel(ary)
    return flat[1:] - flat[:-1]

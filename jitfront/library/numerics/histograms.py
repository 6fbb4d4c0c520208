"""Counting values into bins."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays.operands import NUMPY
from jitfront.library.numerics.searching import insertion_points
from jitfront.library.numerics.shapes import kept_below
from jitfront.library.primitives import at, cast, each_index, guard, pick, put, unsupported, zip_with
from jitfront.specialise.registry import overload

_BATCH = 2**16
_UNSIGNED = (np.uint8, np.uint16, np.uint32, np.uint64)
_EDGES_ARE_APART = NUMPY >= (2, 6)  # `histogram2d` used to make one array of a list, for both axes


def _add(totals: Any, place: Any, weights: Any, index: Any) -> None:
    put(totals, (place,), at(totals, (place,)) + (1 if weights is None else cast(at(weights, index), totals.dtype)))


def _checked_weights(weights: Any, shape: Any) -> Any:
    if weights is None:
        return None
    weights = np.asarray(weights)
    if weights.dtype.kind == "c":
        unsupported(Reason.ARGUMENT_TYPE, "complex weights")
    if weights.shape != shape:
        raise ValueError("weights should have the same shape as the values")
    return weights


@overload(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    x = np.asarray(x)
    if x.ndim != 1 or not np.can_cast(x.dtype, np.intp) or minlength is None:
        unsupported(Reason.ARGUMENT_TYPE, "something other than a vector of integers")
    if operator.index(minlength) < 0:
        raise ValueError("'minlength' must not be negative")
    if not len(x):
        guard(weights is None, Reason.EMPTY)  # NumPy ignores them here, and gives integers
    highest = x.astype(_UNSIGNED[x.itemsize.bit_length() - 1]).max(
        initial=0
    )  # which is a negative number, if there is one
    if cast(highest, x.dtype) < 0:
        raise ValueError("'list' argument must have no negative elements")
    count, weights = int(cast(highest, np.intp)) + 1 if len(x) else 0, _checked_weights(weights, x.shape)
    totals = np.zeros(max(count, operator.index(minlength)), np.intp if weights is None else np.float64)
    each_index(x.shape, lambda i: _add(totals, kept_below(at(x, i), count), weights, i))
    return totals


def _equal_edges(a: Any, count: int, limits: Any) -> Any:
    """The edges, and a function that computes any but the last from its number, which is quicker than loading it."""
    if count < 1:
        raise ValueError("`bins` must be positive, when an integer")
    if limits is None:
        guard(a.size > 0, Reason.EMPTY)
    low, high = (a.min(), a.max()) if limits is None else limits
    for end in (low, high):
        if not isinstance(end, (int, float, np.integer)) and not (isinstance(end, np.floating) and a.dtype.kind == "f"):
            unsupported(Reason.OPTION, "this range")
    if low > high or not (np.isfinite(low) and np.isfinite(high)):
        raise ValueError(f"the range [{low}, {high}] is reversed or not finite")
    if limits is not None and a.dtype.kind in "iu" and a.itemsize == 8:
        # Otherwise NumPy tells apart values that are equal as floats.
        guard(max(-float(low), float(high)) < 2.0**53, Reason.NOT_FINITE)
    if a.dtype == np.float32 and (isinstance(low, np.integer) or isinstance(high, np.integer)):
        guard(low != high, Reason.RESULT_TYPE)  # else the margin widens the edges' dtype
    margin = 0.5 if low == high else 0.0
    dtype = (a.dtype.type(0) + low + high).dtype if a.dtype.kind == "f" else np.float64
    edges = np.linspace(low - margin, high + margin, count + 1, dtype=dtype)
    if not (edges[:-1] < edges[1:]).all():
        raise ValueError(f"Too many bins for data range. Cannot create {count} finite-sized bins.")
    exact = np.add((low - margin) * 1.0, (high + margin) * 1.0).dtype  # the steps of `linspace`
    start = cast(low - margin, exact)
    step = (cast(high + margin, exact) - start) / cast(count, exact)
    return edges, lambda place: cast(cast(place, exact) * step + start, dtype)


def _edges(a: Any, bins: Any, limits: Any) -> Any:
    """The edges and, if they are equally far apart, their formula."""
    if a.dtype.kind in "bc" or isinstance(bins, str) or np.ndim(bins) > 1:
        unsupported(Reason.ARGUMENT_TYPE, "this dtype or these bins")
    if not np.ndim(bins):
        return _equal_edges(a, operator.index(bins), limits)
    edges = np.asarray(bins)
    if edges.dtype.kind in "bc":
        unsupported(Reason.ARGUMENT_TYPE, "edges of this dtype")
    if (edges[:-1] > edges[1:]).any():
        raise ValueError("`bins` must increase monotonically, when an array")
    guard((len(edges) > 1) & (edges == edges).all(), Reason.NOT_FINITE)
    return edges, None


def _counted(totals: Any, places_of: Any, weights: Any, *values: Any) -> Any:
    """Kernels, with their vectors and threads, find the places of a batch of values. Only the adding is serial."""
    values, weights = tuple([a.reshape(-1) for a in values]), None if weights is None else weights.reshape(-1)
    for start in range(0, len(values[0]), _BATCH):
        batch = slice(start, start + _BATCH)
        places = places_of(*[a[batch] for a in values])
        for k in range(len(places)):
            _add(totals, cast(at(places, (k,)), np.intp), None if weights is None else weights[start:], (k,))
    return totals


def _count_in_equal_bins(a: Any, edges: Any, edge: Any, weights: Any) -> Any:
    count = len(edges) - 1
    low, high = at(edges, (0,)), at(edges, (count,))
    scale = count / (np.float64(high) - np.float64(low))
    guard(np.isfinite(scale) & (scale > 0) & (count < 2**31), Reason.NOT_FINITE)

    def place_of(value: Any) -> Any:
        """Rounding may put the estimate in a neighbouring bin. The edges decide."""
        x = cast(value, edges.dtype)
        place = np.floor(np.fmin((np.float64(x) - np.float64(low)) * scale, count - 1.0))
        above = (x >= edge(place + 1)) & (place < count - 1.0)
        place = pick(x < edge(place), place - 1, pick(above, place + 1, place))
        return cast(pick((x >= low) & (x <= high), place, np.float64(count)), np.int32)

    totals = np.zeros(count + 1, np.intp if weights is None else np.float64)
    return _counted(totals, lambda batch: zip_with(place_of, batch), weights, a)[:-1].copy()


def _bins_between(edges: Any, a: Any) -> Any:
    """Each value's bin, counting from the one below the first edge. The last bin is closed."""
    places = insertion_points(edges, a, True)
    places -= (a == edges[-1]) & (places > 0)  # which holds anyway, unless another thread changes either
    return places


def _count_between(a: Any, edges: Any, weights: Any) -> Any:
    if weights is not None:
        guard(np.isfinite(weights).all(), Reason.NOT_FINITE)  # in NumPy, one that is not spoils the later bins too
    totals = np.zeros(len(edges) + 1, np.float64 if weights is not None and weights.dtype.kind == "f" else np.intp)
    return _counted(totals, lambda batch: _bins_between(edges, batch), weights, a)[1:-1].copy()


@overload(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    a = np.asarray(a)
    weights, (edges, edge) = _checked_weights(weights, a.shape), _edges(a, bins, range)
    if weights is not None and weights.dtype.kind == "b":
        unsupported(Reason.ARGUMENT_TYPE, "boolean weights")
    totals = _count_between(a, edges, weights) if np.ndim(bins) else _count_in_equal_bins(a, edges, edge, weights)
    totals = totals if weights is None else totals.astype(weights.dtype, copy=False)
    if density:
        return totals / (edges[1:] - edges[:-1]).astype(np.float64) / totals.sum(), edges
    return totals, edges


@overload(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None) -> Any:
    return _edges(np.asarray(a), bins, range)[0]


@overload(np.histogram2d)
def histogram2d(x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    x, y = np.asarray(x), np.asarray(y)
    pair = _bins_of_each(bins)
    if x.ndim != 1 or y.ndim != 1 or np.result_type(x.dtype, y.dtype).kind not in "iuf":
        unsupported(Reason.ARGUMENT_SHAPE, "these samples")
    guard((len(x) == len(y)) & (len(pair) == 2) & (range is None or len(range) == 2), Reason.SHAPES)
    weights, dtype = _checked_weights(weights, x.shape), np.result_type(x.dtype, y.dtype)
    x, y = x.astype(dtype, copy=False), y.astype(dtype, copy=False)
    x_edges = _axis_edges(x, pair[0], None if range is None else range[0])
    y_edges = _axis_edges(y, pair[1], None if range is None else range[1])
    totals, width = np.zeros((len(x_edges) + 1, len(y_edges) + 1)), len(y_edges) + 1
    _counted(
        totals.reshape(-1), lambda u, v: _bins_between(x_edges, u) * width + _bins_between(y_edges, v), weights, x, y
    )
    totals = totals[1:-1, 1:-1]
    if density:
        totals = totals / np.diff(x_edges)[:, None] / np.diff(y_edges) / totals.sum()
    return totals, x_edges, y_edges


def _bins_of_each(bins: Any) -> Any:
    if not isinstance(bins, (list, tuple, range)) and not np.ndim(bins):
        return bins, bins
    if len(bins) <= 2:
        return bins
    edges = bins if _EDGES_ARE_APART else np.asarray(bins)
    return edges, edges


def _axis_edges(a: Any, bins: Any, limits: Any) -> Any:
    if np.ndim(bins):
        return _edges(a, bins, None)[0]
    guard((a.size > 0) & (bins >= 1), Reason.EMPTY)
    low, high = (a.min(), a.max()) if limits is None else limits
    guard((low < high) & np.isfinite(low) & np.isfinite(high), Reason.NOT_FINITE)
    return np.linspace(low, high, operator.index(bins) + 1)

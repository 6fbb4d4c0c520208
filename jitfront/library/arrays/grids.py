"""Arrays of coordinates, and loops over indices."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays.consumers import goes_only_to
from jitfront.library.arrays.creation import empty_ordered_like, spanned
from jitfront.library.arrays.overlap import guard_apart
from jitfront.library.language.objects import MODELS
from jitfront.library.primitives import (
    as_tuple,
    at,
    cast,
    checked_shape,
    guard,
    guard_if_possible,
    pick,
    replaced,
    require_type,
    scalar_if_0d,
    tabulate,
    unravelled,
    unsupported,
    upto,
)
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.registry import intrinsic, overload, rule, subscript
from jitfront.specialise.values import Abstract, Array, Const, Virtual

_ITERATING = (iter, enumerate, list, sum, min, max)


def _laid_along(values: Any, axis: int, rank: int) -> Any:
    return values[replaced((None,) * rank, axis, slice(None))]


@overload(np.meshgrid)
def meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    if indexing not in ("xy", "ij") or not copy:
        unsupported(Reason.OPTION, "this indexing, or copy=False")
    rank = len(xi)
    axes = (1, 0) + upto(rank)[2:] if indexing == "xy" and rank > 1 else upto(rank)
    lines = tuple([_laid_along(np.asarray(x).reshape(-1), axis, rank) for x, axis in zip(xi, axes)])
    shape = checked_shape(tuple([lines[axis].size for axis in axes]))
    return tuple([(line if sparse else np.broadcast_to(line, shape)).copy() for line in lines])


def _stacked_grid(lines: Any, dtype: Any) -> Any:
    """Along the first axis, the coordinate on each of the others."""

    def element(index: Any) -> Any:
        value = cast(0, dtype)
        for axis, line in enumerate(lines):
            value = pick(index[0] == axis, cast(at(line, (index[axis + 1],)), dtype), value)
        return value

    return tabulate(checked_shape((len(lines),) + tuple([len(line) for line in lines])), element)


def _grid_lines(key: Any) -> Any:
    """The coordinates along each axis, all of one dtype."""
    dtype: Any = np.int64
    for bounds in key:
        for number in (bounds.start, bounds.stop, bounds.step):
            if isinstance(number, (float, complex)):
                dtype = np.float64
            elif number is not None and type(number) not in (int, np.int64):
                unsupported(Reason.ARGUMENT_TYPE, "bounds of these types")
    return tuple([_grid_line(bounds, dtype) for bounds in key])


def _grid_line(bounds: Any, dtype: Any) -> Any:
    start, step = 0 if bounds.start is None else bounds.start, 1 if bounds.step is None else bounds.step
    if isinstance(step, complex):
        count = int(abs(step))
        step = (bounds.stop - start) / float(count - 1) if count != 1 else 1.0
    else:
        count = math.ceil((bounds.stop - start) / (step * 1.0))
    guard(count >= 0, Reason.OUT_OF_RANGE)
    return tabulate(checked_shape(count), lambda i: cast(i[0], dtype) * cast(step, dtype) + cast(start, dtype))


def _one_line(bounds: Any) -> Any:
    return _grid_lines((bounds,))[0] if isinstance(bounds.step, complex) else spanned(bounds)


@subscript(np.mgrid)
def mgrid(key: Any) -> Any:
    if isinstance(key, slice):
        return _one_line(key)
    lines = _grid_lines(key)
    return _stacked_grid(lines, lines[0].dtype)


@subscript(np.ogrid)
def ogrid(key: Any) -> Any:
    if isinstance(key, slice):
        return _one_line(key)
    return tuple([_laid_along(line, axis, len(key)) for axis, line in enumerate(_grid_lines(key))])


@overload(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    require_type(dimensions, (list, tuple), "a sequence of sizes")
    if sparse and len(dimensions):
        guard_if_possible(min(dimensions) >= 0, Reason.OUT_OF_RANGE)  # else NumPy gives an empty line
    lines = tuple([np.arange(size, dtype=dtype) for size in checked_shape(dimensions)])
    if sparse:
        return tuple([_laid_along(line, axis, len(lines)) for axis, line in enumerate(lines)])
    return _stacked_grid(lines, dtype)


@overload(np.fromfunction)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **keywords: Any) -> Any:
    if "like" in keywords:
        unsupported(Reason.OPTION, "`like`")
    grid = indices(shape, dtype)
    return function(*[grid[axis] for axis in upto(grid.ndim - 1)], **keywords)


@overload(np.ix_)
def ix(*sequences: Any) -> Any:
    lines = []
    for sequence in sequences:
        line = np.asarray(sequence)
        if line.ndim != 1:
            raise ValueError("Cross index must be 1 dimensional")
        guard(isinstance(sequence, np.ndarray) or line.size > 0, Reason.EMPTY)  # an empty list gives integers
        lines.append(np.flatnonzero(line) if line.dtype == np.bool_ else line)
    return tuple([_laid_along(line, axis, len(lines)) for axis, line in enumerate(lines)])


@overload(np.logspace)
def logspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0, dtype: Any = None) -> Any:
    require_type(base, (int, float), "a real base")
    result = np.power(base, np.linspace(start, stop, num, endpoint))
    return result if dtype is None else result.astype(dtype, copy=False)


@overload(np.ndindex)
def ndindex(*shape: Any) -> Any:
    sizes = checked_shape(shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape)
    return map(lambda flat: unravelled(flat, sizes), range(math.prod(sizes)))


@overload(np.ndenumerate)
def ndenumerate(arr: Any) -> Any:
    a = np.asarray(arr)
    return map(lambda index: (index, a[index]), ndindex(a.shape))


def _elements(a: Any) -> Any:
    return map(lambda index: a[index], ndindex(a.shape))


@rule(np.ndarray.flat)
def flat_iterator(ctx: Context, a: Abstract) -> Abstract:
    if isinstance(a, Array) and goes_only_to(ctx.position, _ITERATING, once=True):
        return ctx.call(Const(_elements), a)
    if isinstance(a, Array) and goes_only_to(ctx.position, (operator.getitem, operator.setitem)):
        return Virtual(_flat_of, (a,))
    raise Unsupported(Reason.CONSTRUCT("`flat`, other than to index it or loop over it"))


def _flat_of(a: Any) -> Any:
    return a.flat


def _flat_place(a: Any, index: Any) -> Any:
    if type(index) is not int and not isinstance(index, (slice, np.integer)):
        unsupported(Reason.ARGUMENT_TYPE, "an index into `flat` other than an int or a slice")
    guard(a.size > 0, Reason.EMPTY)
    places = np.arange(*index.indices(a.size)) if isinstance(index, slice) else range(a.size)[index]
    return unravelled(places, a.shape)


@intrinsic
def _base(ctx: Context, flat: Virtual) -> Abstract:
    return flat.items[0]


class _Flat:
    def __getitem__(self, index: Any) -> Any:
        a = _base(self)
        if not a.ndim:
            unsupported(Reason.OPTION, "`flat` of an array with no axes")
        return a[_flat_place(a, index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        a, most_axes = _base(self), 1 if isinstance(index, slice) else 0
        if not a.ndim or not isinstance(value, (np.ndarray, np.generic, int, float)) or np.ndim(value) > most_axes:
            unsupported(Reason.ARGUMENT_TYPE, "these values for `flat`")
        if a.dtype.kind not in "fc" and not np.can_cast(np.asarray(value).dtype, a.dtype):  # it fails in other ways
            unsupported(Reason.ARGUMENT_TYPE, "values that may not fit `flat`")
        place = _flat_place(a, index)
        # Otherwise they repeat.
        guard(a.flags.writeable and (not np.ndim(value) or np.shape(value) == place[0].shape), Reason.SHAPES)
        guard_apart(value, a)
        a[place] = value


MODELS[_flat_of] = _Flat


def _as_places(values: Any) -> Any:
    places = np.asarray(values)
    if not np.can_cast(places.dtype, np.intp):
        unsupported(Reason.ARGUMENT_TYPE, "indices that are not integers")
    return places.astype(np.intp, copy=False)


@overload(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: Any = "C") -> Any:
    flat, sizes = _as_places(indices), checked_shape(shape)
    if order not in ("C", "F") or not sizes:
        unsupported(Reason.OPTION, "this order, or no axes")
    if ((flat < 0) | (flat >= math.prod(sizes))).any():
        raise ValueError(f"an index is out of bounds for array with size {math.prod(sizes)}")
    guard(math.prod(sizes) > 0, Reason.EMPTY)
    flat = scalar_if_0d(flat)
    found = unravelled(flat, sizes) if order == "C" else unravelled(flat, sizes[::-1])[::-1]
    if not flat.ndim:
        return found
    # NumPy gives views of one array.
    rows = empty_ordered_like(flat.shape + (len(sizes),), np.intp, (np.asarray(indices)[..., None],), False)
    for axis, values in enumerate(found):
        rows[..., axis] = values
    return tuple([rows[..., axis] for axis in upto(len(sizes))])


@overload(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Any:
    places, sizes = tuple([_as_places(x) for x in as_tuple(multi_index)]), checked_shape(dims)
    if order not in ("C", "F") or mode not in ("raise", "wrap", "clip") or not sizes:
        unsupported(Reason.OPTION, "this order or mode, or no axes")
    if len(places) != len(sizes):
        raise ValueError("parameter multi_index must be a sequence of the length of dims")
    guard(math.prod(sizes) > 0, Reason.EMPTY)
    flat: Any = np.intp(0)
    for axis in upto(len(sizes))[:: 1 if order == "C" else -1]:
        place, size = places[axis], sizes[axis]
        guard(mode != "raise" or not ((place < 0) | (place >= size)).any(), Reason.OUT_OF_RANGE)
        flat = flat * size + (place % size if mode == "wrap" else place.clip(0, size - 1) if mode == "clip" else place)
    return flat


@subscript(np.s_)
def index_itself(index: Any) -> Any:
    return index

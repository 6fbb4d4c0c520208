"""`pad`, mostly as one kernel that can fuse into what reads it."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays.conversion import as_element, in_fortran_order_if
from jitfront.library.primitives import (
    ABSENT,
    INDEX_BYTES,
    as_tuple,
    at,
    checked_shape,
    guard,
    pick,
    statically_known,
    tabulate,
    unsupported,
    window,
)
from jitfront.specialise.registry import overload


def _pairs(value: Any, rank: int) -> Any:
    """(before, after) for each axis, from one number, one pair, or a pair for each."""
    rows = tuple([as_tuple(row) for row in as_tuple(value)])
    if not isinstance(as_tuple(value)[0], (list, tuple, np.ndarray)):
        rows = (as_tuple(value),)
    for row in rows:
        if len(row) not in (1, 2) or len(row) != len(rows[0]) or len(rows) not in (1, rank):
            unsupported(Reason.ARGUMENT_SHAPE, "widths or values of this shape")
    return tuple([(row[0], row[-1]) for row in rows]) * (rank // len(rows))


def _padding_source(mode: str, place: int, size: int, short: bool) -> Any:
    """Which element stands at a place that may lie outside. If `short`, it lies less than the size outside."""
    if mode in ("constant", "edge"):
        return min(max(place, 0), size - 1)
    period = size if mode == "wrap" else 2 * size if mode == "symmetric" else max(2 * size - 2, 1)
    if not short:
        place %= max(period, 1)
    if mode == "wrap":
        return pick(place < 0, place + size, pick(place < size, place, place - size))
    again = int(mode == "symmetric")  # the edge itself
    return pick(place < 0, -again - place, pick(place < size, place, period - again - place))


@overload(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = ABSENT) -> Any:
    a = np.asarray(array)
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap") or not a.ndim:
        unsupported(Reason.OPTION, "this mode, or no axes")
    if mode != "constant" and constant_values is not ABSENT:
        unsupported(Reason.OPTION, "a keyword of another mode")
    widths = tuple([(_width(before), _width(after)) for before, after in _pairs(pad_width, a.ndim)])
    values = _pairs(0 if constant_values is ABSENT else constant_values, a.ndim)
    if constant_values is not ABSENT and not np.isscalar(constant_values):
        common = np.asarray(constant_values).dtype
        values = tuple([(common.type(before), common.type(after)) for before, after in values])
        if np.ndim(constant_values) == 2 and len(constant_values) > 1:  # NumPy makes Python's numbers of these
            values = tuple([(as_element(x.item(), a.dtype), as_element(y.item(), a.dtype)) for x, y in values])
    fills = tuple([(_as_fill(before, a.dtype), _as_fill(after, a.dtype)) for before, after in values])
    guard(a.size > 0, Reason.EMPTY)
    short = tuple([not statically_known(max(width) >= size) for width, size in zip(widths, a.shape)])
    for width, size, is_short in zip(widths, a.shape, short):
        guard(mode in ("constant", "edge") or not is_short or max(width) < size, Reason.SHAPES)

    def element(index: Any) -> Any:
        places = tuple([i - width[0] for i, width in zip(index, widths)])
        value = at(a, tuple([_padding_source(mode, *each) for each in zip(places, a.shape, short)]))
        if mode == "constant":
            for place, size, fill in zip(places, a.shape, fills):
                value = pick(place < 0, fill[0], pick(place < size, value, fill[1]))
        return value

    shape = checked_shape(tuple([width[0] + size + width[1] for width, size in zip(widths, a.shape)]))
    if mode == "constant" and a.itemsize < INDEX_BYTES and (constant_values is ABSENT or np.isscalar(constant_values)):
        result = np.full(shape, fills[0][0], a.dtype)
        window(result, a.shape, tuple([before for before, _ in widths]))[...] = a
        return in_fortran_order_if(a, result)
    return in_fortran_order_if(a, tabulate(shape, element))


def _width(value: Any) -> int:
    if not isinstance(value, (int, np.signedinteger)) or isinstance(value, bool):
        unsupported(Reason.ARGUMENT_TYPE, "a width that is not a signed integer")
    if value < 0:
        raise ValueError("index can't contain negative values")
    return int(value)


def _as_fill(value: Any, dtype: Any) -> Any:
    """NumPy makes an array of the values, and assigns its elements."""
    is_weak = dtype.kind in "fc" and type(value) in (int, float)
    if np.asarray(value).dtype == dtype or is_weak or statically_known(value == 0):
        return as_element(value, dtype)
    cell = np.empty(1, dtype)
    cell[:] = np.asarray(value)[()]
    return cell[0]

"""Rolling, differencing, rotating and repeating."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays.conversion import reshaped_copy
from jitfront.library.arrays.views import along, normalized_axes, normalized_axis, with_axis
from jitfront.library.primitives import (
    ABSENT,
    as_tuple,
    at,
    checked_shape,
    constant,
    guard,
    pick,
    put,
    replaced,
    require_type,
    tabulate,
    unsupported,
    upto,
)
from jitfront.specialise.registry import overload

_AHEAD = 4  # elements that each run writes, whatever its length


@overload(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    if axis is None:
        return roll(a.reshape(-1), shift, 0).reshape(a.shape) if a.ndim != 1 else roll(a, shift, 0)
    shifts, axes = as_tuple(shift), as_tuple(axis)
    count = max(len(shifts), len(axes))
    if len(shifts) not in (1, count) or len(axes) not in (1, count) or not count:
        unsupported(Reason.ARGUMENT_SHAPE, "shifts that do not match the axes")
    offsets = (0,) * a.ndim
    for k in upto(count):
        place = normalized_axis(axes[k % len(axes)], a.ndim)
        step = shifts[k % len(shifts)]
        require_type(step, (int, np.integer), "an integer shift")
        size = max(a.shape[place], 1)
        offsets = replaced(offsets, place, (offsets[place] + int(step) % size) % size)

    def element(index: Any) -> Any:
        return at(a, tuple([pick(i < t, i + (n - t), i - t) for i, t, n in zip(index, offsets, a.shape)]))

    return tabulate(a.shape, element, (a,), True)


@overload(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = ABSENT, append: Any = ABSENT) -> Any:
    n = constant(n, "n")
    if n == 0:
        return a
    a = np.asarray(a)
    if n < 0 or not a.ndim:
        raise ValueError("diff needs an order that is not negative, and at least one axis")
    axis = normalized_axis(axis, a.ndim)
    if prepend is not ABSENT or append is not ABSENT:
        a = np.concatenate(_edge(prepend, a, axis) + (a,) + _edge(append, a, axis), axis)
    for _ in upto(n):
        later, earlier = along(a, axis, slice(1, None)), along(a, axis, slice(None, -1))
        a = later != earlier if a.dtype == np.bool_ else later - earlier
    return a


def _edge(value: Any, a: Any, axis: int) -> Any:
    if value is ABSENT:
        return ()
    return (np.asarray(value) if np.ndim(value) else np.broadcast_to(value, replaced(a.shape, axis, 1)),)


@overload(np.flipud, leading=(0,))
@overload(np.fliplr, leading=(1,))
def _flip(axis: int, /, m: Any) -> Any:
    if np.ndim(m) <= axis:
        raise ValueError(f"Input must be >= {axis + 1}-d.")
    return np.flip(m, axis)


@overload(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    m = np.asarray(m)
    if not isinstance(axes, (list, tuple)) or not isinstance(k, (int, np.integer)):
        unsupported(Reason.ARGUMENT_SHAPE, "axes that are no sequence, or a `k` that is no integer")
    if len(axes) != 2:
        raise ValueError("len(axes) must be 2.")
    if min(axes) < -m.ndim or max(axes) >= m.ndim:
        raise ValueError(f"Axes={axes} out of range for array of ndim={m.ndim}.")
    first, second = normalized_axes(axes, m.ndim)
    quarters = operator.index(k) % 4
    if quarters == 0:
        return m[:]
    if quarters == 2:
        return np.flip(m, (first, second))
    return (np.flip(m, second) if quarters == 1 else np.flip(m, first)).swapaxes(first, second)


@overload(np.tile)
def tile(A: Any, reps: Any) -> Any:
    counts, a = checked_shape(as_tuple(reps)), np.asarray(A)
    a = a[(None,) * (len(counts) - a.ndim) + (...,)]
    counts = (1,) * (a.ndim - len(counts)) + counts
    guard(a.size > 0 and (a.flags.c_contiguous or counts != (1,) * a.ndim), Reason.LAYOUT)  # else NumPy has other rules
    shape = checked_shape(tuple([size for pair in zip(counts, a.shape) for size in pair]))
    tiles = tabulate(shape, lambda i: at(a, i[1::2]))
    return reshaped_copy(tiles, tuple([count * size for count, size in zip(counts, a.shape)]))


@overload(np.repeat, np.ndarray.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    counts = np.asarray(repeats)
    if not np.can_cast(counts.dtype, np.intp) or counts.ndim > 1:
        unsupported(Reason.OPTION, "these repeats")
    a, axis = with_axis(a, axis)
    size = a.shape[axis]
    guard(size > 0, Reason.EMPTY)  # else NumPy may not look at the counts
    if not counts.ndim:
        shape = checked_shape(a.shape[: axis + 1] + (int(counts),) + a.shape[axis + 1 :])
        copies = tabulate(shape, lambda i: at(a, i[: axis + 1] + i[axis + 2 :]))
        return reshaped_copy(copies, replaced(a.shape, axis, size * shape[axis + 1]))
    counts = np.broadcast_to(counts, (size,))
    guard(counts.min() >= 0 and counts.sum(dtype=np.float64) < 2.0**48, Reason.OUT_OF_RANGE)
    if a.ndim == 1:
        return _runs(a, counts)
    sources = _runs(np.arange(size), counts)
    shape = checked_shape(replaced(a.shape, axis, len(sources)))
    return tabulate(shape, lambda i: at(a, replaced(i, axis, at(sources, (i[axis],)))))


def _runs(values: Any, counts: Any) -> Any:
    """Every place is written, and no other, even if another thread changes the counts after they are summed."""
    result, end = np.empty(int(counts.sum()), values.dtype), 0
    for k in range(len(values)):
        start, value, room = end, at(values, (k,)), len(result) - end
        end += pick(k == len(values) - 1, room, min(max(int(at(counts, (k,))), 0), room))
        if start + _AHEAD <= len(result):  # later runs overwrite the excess, and short ones need no branch
            for place in upto(_AHEAD):
                put(result, (start + place,), value)
            start += _AHEAD
        for place in range(start, end):
            put(result, (place,), value)
    return result


@overload(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    flat, shape = np.ravel(a), checked_shape(new_shape)
    guard(len(flat) > 0, Reason.EMPTY)
    cycled = tabulate(checked_shape(math.prod(shape)), lambda i: at(flat, (i[0] % max(len(flat), 1),)))
    return reshaped_copy(cycled, shape)

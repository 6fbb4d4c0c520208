"""Copying and reshaping arrays of any strides."""

from __future__ import annotations

from jitfront.codegen.runtime import arrays, frames
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime.machine import byte, c, int32, stack, word

MOST_AXES = 64
SHAPE_WORDS = 2 * MOST_AXES
AXES_WORDS = 3 * MOST_AXES + 3
SIZE, TARGET_STRIDE, SOURCE_STRIDE, AXIS = range(0, 32, 8)


def copy(target: int, source: int, shape: int, source_strides: int, rank: int, itemsize: int) -> None:
    """`shape` holds the sizes and then the target's strides."""
    axes = stack(AXES_WORDS)  # those that move, the target's shortest stride first
    end = axes
    for axis in range(rank):
        size = word[shape, axis]
        if not size:
            return
        if size > 1:
            stride = word[shape, rank + axis]
            place = end
            while place > axes and abs(word[place - AXIS + TARGET_STRIDE]) > abs(stride):
                place -= AXIS
            c.memmove(place + AXIS, place, end - place)
            word[place + SIZE] = size
            word[place + TARGET_STRIDE] = stride
            word[place + SOURCE_STRIDE] = word[source_strides, axis]
            end += AXIS
    run = itemsize  # bytes that are contiguous in both
    while axes < end and word[axes + TARGET_STRIDE] == run and word[axes + SOURCE_STRIDE] == run:
        run *= word[axes + SIZE]
        axes += AXIS
    if axes == end:
        c.memcpy(target, source, run)
    else:
        _copy_runs(target, source, axes, end - AXIS, run)


def _copy_runs(target: int, source: int, innermost: int, axis: int, run: int) -> None:
    target_stride = word[axis + TARGET_STRIDE]
    source_stride = word[axis + SOURCE_STRIDE]
    size = word[axis + SIZE]
    if axis != innermost:
        for index in range(size):
            _copy_runs(target + index * target_stride, source + index * source_stride, innermost, axis - AXIS, run)
    elif run == 8:
        for index in range(size):
            word[target + index * target_stride] = word[source + index * source_stride]
    elif run == 4:
        for index in range(size):
            int32[target + index * target_stride] = int32[source + index * source_stride]
    elif run == 1:
        for index in range(size):
            byte[target + index * target_stride] = byte[source + index * source_stride]
    else:
        for index in range(size):
            c.memcpy(target + index * target_stride, source + index * source_stride, run)


def _set_c_strides(shape: int, rank: int, itemsize: int) -> int:
    """Returns the number of bytes."""
    stride = itemsize
    for axis in range(rank - 1, -1, -1):
        word[shape, rank + axis] = stride
        stride *= word[shape, axis]
    return stride


def _set_view_strides(old: int, old_rank: int, new: int, new_rank: int, itemsize: int) -> int:
    """Whether the new sizes can walk the old elements, which must exist, in C order."""
    old_axis = old_rank
    stride = itemsize
    available = 1  # evenly spaced elements that no new axis has taken yet
    for axis in range(new_rank - 1, -1, -1):
        size = word[new, axis]
        while available % size:
            old_axis -= 1
            if word[old, old_axis] > 1:
                if available == 1:
                    stride = word[old, old_rank + old_axis]
                elif word[old, old_rank + old_axis] != stride * available:
                    return 0
                available *= word[old, old_axis]
        word[new, new_rank + axis] = stride
        stride *= size
        available //= size
    return 1


def reshape(frame: int, source: int, source_rank: int, result: int, rank: int, element: int, itemsize: int) -> int:
    """Completes the array at `result`, which has its sizes. Returns 0 if there is no memory for a copy."""
    old = source + at.VIEW_SIZES
    new = result + at.VIEW_SIZES
    if not _set_c_strides(new, rank, itemsize) or _set_view_strides(old, source_rank, new, rank, itemsize):
        frames.retain(word[source + at.VIEW_HEADER])
        word[result + at.VIEW_HEADER] = word[source + at.VIEW_HEADER]
        word[result + at.VIEW_DATA] = word[source + at.VIEW_DATA]
        word[result + at.VIEW_FLAGS] = word[source + at.VIEW_FLAGS] & at.WRITEABLE
        return 1
    shape = stack(SHAPE_WORDS)
    c.memcpy(shape, old, 8 * source_rank)
    _set_c_strides(shape, source_rank, itemsize)
    data = arrays.new(frame, shape, source_rank, element, itemsize, 0)
    if not data:
        return 0
    copy(data, word[source + at.VIEW_DATA], shape, old + 8 * source_rank, source_rank, itemsize)
    _set_c_strides(new, rank, itemsize)
    word[result + at.VIEW_HEADER] = data - at.HEADER
    word[result + at.VIEW_DATA] = data
    word[result + at.VIEW_FLAGS] = at.WRITEABLE
    return 1

"""New arrays, and arrays on their way from and to NumPy."""

from __future__ import annotations

from jitfront.codegen.runtime import frames, memory
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime.machine import byte, c, c_int, inline, int32, provided, word
from jitfront.ir.types import MAX_SIZE

SAFE_FACTOR = 1 << 31
EQUAL = 2  # `Py_EQ`
NUMPY_LAYOUT = at.NUMPY_C_ORDER | at.NUMPY_F_ORDER | at.NUMPY_ALIGNED | at.NUMPY_WRITEABLE


@inline
def capped_product(count: int, size: int) -> int:
    """Their product, or more than MAX_SIZE where that might overflow."""
    return MAX_SIZE + 1 if size | count >= SAFE_FACTOR and size and count > MAX_SIZE // size else count * size


def new(frame: int, shape: int, rank: int, element: int, itemsize: int, zeroed: int) -> int:
    """The data of a new root, whose sizes and then strides are at `shape`; or 0."""
    count = 1
    for axis in range(rank):
        count = capped_product(count, word[shape, axis])
    header = memory.allocate(count * itemsize, 16 * rank, zeroed) if count <= MAX_SIZE else 0
    if not header:
        return frames.out_of_memory(frame)
    word[header + at.ROOT_ELEMENT] = element
    word[header + at.ROOT_RANK] = rank
    c.memcpy(header - 16 * rank, shape, 16 * rank)
    if not count:
        c.memset(header - 8 * rank, 0, 8 * rank)  # the strides that NumPy gives an empty array
    return header + at.HEADER


@inline
def dtype_of(frame: int, element: int) -> int:
    """An element's code is NumPy's number for it, or else -1 minus the place of its dtype among the constants."""
    dtype: int = word[provided.dtypes, element] if element >= 0 else word[word[frame + at.CONSTANTS], -1 - element]
    return dtype


@inline
def _unit_of(dtype: int) -> int:
    unit: int = word[word[dtype + at.DTYPE_TIME] + at.TIME_UNIT]
    return unit


def _is_like(dtype: int, wanted: int) -> int:
    number = int32[wanted + at.DTYPE_NUMBER]
    if int32[dtype + at.DTYPE_NUMBER] != number or byte[dtype + at.DTYPE_BYTE_ORDER] == at.SWAPPED:
        return 0
    if word[dtype + at.DTYPE_METADATA] or word[dtype + at.DTYPE_CLASS] != word[wanted + at.DTYPE_CLASS]:
        return 0
    if number == at.DATETIME_NUMBER or number == at.TIMEDELTA_NUMBER:
        return _unit_of(dtype) == _unit_of(wanted)
    if number != at.RECORD_NUMBER:
        return 1
    if word[dtype + at.DTYPE_FLAGS] != word[wanted + at.DTYPE_FLAGS]:
        return 0
    equal: int = c_int.PyObject_RichCompareBool(dtype, wanted, EQUAL)
    if equal < 0:
        c.PyErr_Clear()
    return equal > 0


def _is_plain(frame: int, array: int, element: int, rank: int, writeable: int) -> int:
    return (
        int32[array + at.ARRAY_RANK] == rank
        and _is_like(word[array + at.ARRAY_DTYPE], dtype_of(frame, element))
        and (int32[array + at.ARRAY_FLAGS] & at.NUMPY_WRITEABLE != 0) == writeable
    )


def is_time(frame: int, scalar: int, element: int) -> int:
    """Whether it is a date or a duration of that dtype."""
    dtype = dtype_of(frame, element)
    same: int = word[scalar + at.TYPE] == word[dtype + at.DTYPE_CLASS] and word[scalar + at.UNIT] == _unit_of(dtype)
    return same


def matches(frame: int, array: int, wanted: int, itemsize: int) -> int:
    frames.hold_gil(frame)
    if word[array + at.TYPE] != provided.ndarray:
        return 0
    rank = word[wanted + at.WANTED_RANK]
    flags = int32[array + at.ARRAY_FLAGS] & NUMPY_LAYOUT
    if not (
        (flags == word[wanted + at.WANTED_FLAGS])
        & (int32[array + at.ARRAY_RANK] == rank)
        & (word[array + at.ARRAY_DTYPE] == dtype_of(frame, word[wanted + at.WANTED_ELEMENT]))
    ):
        return _matches_closely(frame, array, wanted, rank, itemsize)
    return 1


def _matches_closely(frame: int, array: int, wanted: int, rank: int, itemsize: int) -> int:
    writeable = word[wanted + at.WANTED_WRITEABLE]
    if int32[array + at.ARRAY_FLAGS] & word[wanted + at.WANTED_ALIGNED] != word[wanted + at.WANTED_ALIGNED]:
        return 0
    if not _is_plain(frame, array, word[wanted + at.WANTED_ELEMENT], rank, writeable):
        return 0
    count = 1
    dense = 1
    shares_elements = 0
    longest = 0
    for place in range(rank - 1, -1, -1):
        axis = word[wanted + at.WANTED_ORDER, place]
        size = word[word[array + at.ARRAY_SIZES], axis]
        stride = word[word[array + at.ARRAY_STRIDES], axis]
        if size > MAX_SIZE:
            return 0
        if size > 1:
            dense &= stride == count * itemsize
            shares_elements |= abs(stride) < itemsize
            if abs(stride) >= longest:
                longest = abs(stride)
            elif stride and not word[wanted + at.WANTED_DENSE]:
                return 0
        count *= size
    if not count:
        return 1
    if count > MAX_SIZE:
        return 0
    return dense if word[wanted + at.WANTED_DENSE] else not (shares_elements and writeable)


def adopt(frame: int, array: int, header: int) -> int:
    """A header for NumPy's array: in the caller's memory at `header`, or else in a new block; or 0."""
    block = 0
    if not header:
        block = c.malloc(at.HEADER)
        if not block:
            return frames.out_of_memory(frame)
        header = block
    frames.retain_object(frame, array)
    c.memset(header, 0, at.HEADER)
    word[header + at.COUNT] = 1
    word[header + at.ROOT_OBJECT] = array
    word[header + at.BLOCK] = block
    return header


def unchanged(frame: int, view: int, element: int, rank: int) -> int:
    if not word[view + at.VIEW_FLAGS] & at.ROOT:
        return 1
    array = word[word[view + at.VIEW_HEADER] + at.ROOT_OBJECT]
    if not array:
        return 1
    frames.hold_gil(frame)
    writeable = word[view + at.VIEW_FLAGS] & at.WRITEABLE != 0
    if word[array + at.ARRAY_DATA] != word[view + at.VIEW_DATA]:
        return 0
    if not _is_plain(frame, array, element, rank, writeable):
        return 0
    same_strides = 1
    empty = 0
    for axis in range(rank):
        size = word[view + at.VIEW_SIZES, axis]
        if size != word[word[array + at.ARRAY_SIZES], axis]:
            return 0
        empty |= size == 0
        if size > 1:
            same_strides &= word[view + at.VIEW_SIZES, rank + axis] == word[word[array + at.ARRAY_STRIDES], axis]
    return same_strides | empty


def same(a: int, b: int, rank: int) -> int:
    if word[a + at.VIEW_FLAGS] != word[b + at.VIEW_FLAGS]:
        return 0
    first = word[a + at.VIEW_HEADER]
    second = word[b + at.VIEW_HEADER]
    if first != second:
        if not first or not second or not word[first + at.ROOT_OBJECT]:
            return 0
        if word[first + at.ROOT_OBJECT] != word[second + at.ROOT_OBJECT]:
            return 0
    if word[a + at.VIEW_FLAGS] & at.ROOT:
        return 1
    for axis in range(rank):
        size = word[a + at.VIEW_SIZES, axis]
        if size != word[b + at.VIEW_SIZES, axis]:
            return 0
        if size > 1 and word[a + at.VIEW_SIZES, rank + axis] != word[b + at.VIEW_SIZES, rank + axis]:
            return 0
    same_start: int = word[a + at.VIEW_DATA] == word[b + at.VIEW_DATA]
    return same_start


@inline
def _wrap(frame: int, data: int, shape: int, element: int, rank: int, flags: int) -> int:
    dtype = dtype_of(frame, element)
    if int32[dtype + at.DTYPE_NUMBER] == at.RECORD_NUMBER:  # a copy, whose fields Python may rename
        dtype = provided.PyArray_DescrNew(dtype)
        if not dtype:
            return 0
    else:
        c.Py_IncRef(dtype)
    array: int = provided.PyArray_NewFromDescr(provided.ndarray, dtype, rank, shape, shape + 8 * rank, data, flags, 0)
    return array


def box(frame: int, view: int, element: int, rank: int) -> int:
    """A new reference to the array as an object, or 0."""
    frames.hold_gil(frame)
    header = word[view + at.VIEW_HEADER]
    if not header:
        c.Py_IncRef(c._Py_NoneStruct)
        placeholder: int = c._Py_NoneStruct
        return placeholder
    root: int = word[header + at.ROOT_OBJECT]
    if not root:
        root_rank = word[header + at.ROOT_RANK]
        root_element = word[header + at.ROOT_ELEMENT]
        root = _wrap(frame, header + at.HEADER, header - 16 * root_rank, root_element, root_rank, at.NUMPY_WRITEABLE)
        if not root:
            return 0
        # From here on the object owns the block, and the header keeps the object alive.
        int32[root + at.ARRAY_FLAGS] |= at.NUMPY_OWNS_DATA
        word[root + at.ARRAY_HANDLER] = provided.memory_handler
        frames.retain_mortal(provided.memory_handler)
        word[header + at.ROOT_OBJECT] = root
        word[header + at.LENT] = 1
    if word[view + at.VIEW_FLAGS] & at.ROOT:
        frames.retain_mortal(root)
        return root
    flags = at.NUMPY_WRITEABLE if word[view + at.VIEW_FLAGS] & at.WRITEABLE else 0
    array = _wrap(frame, word[view + at.VIEW_DATA], view + at.VIEW_SIZES, element, rank, flags)
    if array:
        frames.retain_mortal(root)
        provided.PyArray_SetBaseObject(array, root)  # it cannot fail for a new array
    return array

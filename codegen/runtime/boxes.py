"""Python's ints and floats, and stores of a value that may not be an object yet. All of it needs the GIL.

Such a value is a word and its *form*: an object, an int, or the bits of a float. A routine that raises gives 0.
"""

from __future__ import annotations

from jitfront.codegen.runtime import counts, references, spares
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime import object_layout as py
from jitfront.codegen.runtime.machine import as_double, c, inline, int32, optimised, provided, stack, word

OBJECT, INT, FLOAT = range(3)

_BASE = 1 << py.DIGIT_BITS


@inline
def is_compact(number: int) -> int:
    """Whether an int has at most one digit."""
    size: int = word[number + py.INT_SIZE]
    return size < 16 if py.INTS_ARE_TAGGED else size >= -1 and size <= 1


@inline
def _digits(number: int) -> int:
    size: int = word[number + py.INT_SIZE]
    return size >> 3 if py.INTS_ARE_TAGGED else abs(size)


@inline
def _set_digits(number: int, count: int, value: int) -> None:
    """It gets the sign of `value`, which is not 0."""
    word[number + py.INT_SIZE] = count << 3 | (value >> 63) & 2 if py.INTS_ARE_TAGGED else count * (value >> 63 | 1)


@inline
def _set_compact(number: int, value: int) -> None:
    int32[number + py.INT_DIGITS] = abs(value)
    _set_digits(number, 1, value)


@inline
def _is_small(value: int) -> int:
    return value >= py.LEAST_SMALL_INT and value <= py.GREATEST_SMALL_INT


@inline
def _small(value: int) -> int:
    number: int = provided.small_int_zero + value * py.SMALL_INT_BYTES
    if not py.HAS_IMMORTALS:
        counts.retain(number)
    return number


@inline
def compact_value(number: int) -> int:
    size: int = word[number + py.INT_SIZE]
    digit: int = int32[number + py.INT_DIGITS]
    return (1 - (size & 3) if py.INTS_ARE_TAGGED else size) * digit


@inline
@optimised
def int_of(number: int) -> int:
    """For an int within 64 bits."""
    return compact_value(number) if is_compact(number) else _long_value(number)


@inline
@optimised
def unbox_int(value: int, result: int) -> int:
    """Whether an object is an int within 64 bits. If so, that is stored at the address."""
    if word[value + at.TYPE] != c.PyLong_Type:
        return 0
    if is_compact(value):
        word[result] = compact_value(value)
        return 1
    word[result] = _long_value(value)
    fits: int = word[result] != 0
    return fits


@inline
@optimised
def unbox_number(value: int, result: int) -> int:
    """The form in which it has stored an int or a float at the address, or else `OBJECT`."""
    if word[value + at.TYPE] == c.PyFloat_Type:
        word[result] = word[value + at.NUMBER]
        return FLOAT
    word[result] = 0
    is_int: int = unbox_int(value, result)
    return INT if is_int else OBJECT


@optimised
def _long_value(number: int) -> int:
    """Of an int with several digits, or 0 if it is beyond 64 bits."""
    digits, size = number + py.INT_DIGITS, word[number + py.INT_SIZE]
    count = _digits(number)
    top = int32[digits, 2] if count > 2 else 0
    if count > 3 or top >> 63 - 2 * py.DIGIT_BITS:  # of which only the least int fits
        overflowed = stack(1)
        value: int = c.PyLong_AsLongLongAndOverflow(number, overflowed)
        return 0 if int32[overflowed] else value
    magnitude: int = int32[digits] | int32[digits, 1] << py.DIGIT_BITS | top << 2 * py.DIGIT_BITS
    return -magnitude if (size & 2 if py.INTS_ARE_TAGGED else size < 0) else magnitude


@inline
@optimised
def box(frame: int, value: int, form: int) -> int:
    """A new reference."""
    if form == OBJECT:
        counts.retain(value)
        return value
    if form == INT and _is_small(value):
        return _small(value)
    is_short = form == FLOAT or (value > -_BASE and value < _BASE)
    spare = is_short and spares.take_number(frame, spares.FLOATS if form == FLOAT else spares.INTS)
    if not spare:
        return _allocate(frame, value, form)
    if form == FLOAT:
        word[spare + at.NUMBER] = value
    else:
        _set_compact(spare, value)
    return spare


@optimised
def _allocate(frame: int, value: int, form: int) -> int:
    if not word[frame + at.SPARES]:
        spares.start(frame)
    new: int = c.PyFloat_FromDouble(as_double(value)) if form == FLOAT else c.PyLong_FromLongLong(value)
    return new


@inline
def put(frame: int, address: int, value: int, form: int) -> int:
    """Replace the object at an address."""
    return 1 if put_quickly(frame, address, value, form) else replace(frame, address, value, form)


@inline
def put_quickly(frame: int, address: int, value: int, form: int) -> int:
    """Gives 0 if it would have to allocate. A number that nothing else holds is overwritten, which nobody can tell."""
    old = word[address]
    if form == OBJECT:
        counts.retain(value)
        word[address] = value
        references.drop(frame, old)
        return 1
    if form == FLOAT:
        if word[old + at.TYPE] == c.PyFloat_Type and counts.is_unique(old):
            word[old + at.NUMBER] = value
            return 1
    elif word[old + at.TYPE] == c.PyLong_Type:
        if not counts.is_unique(old):
            if _is_small(value):
                word[address] = _small(value)
                counts.release_shared(old)
                return 1
        elif not _is_small(value) and value > -_BASE and value < _BASE:
            _set_compact(old, value)
            return 1
    return 0


@optimised
def replace(frame: int, address: int, value: int, form: int) -> int:
    """The slow path of `put`."""
    old = word[address]
    cls = word[old + at.TYPE]
    if form == INT and cls == c.PyLong_Type and counts.is_unique(old) and abs(value) >= _BASE:
        count = 3 if abs(value) >> 2 * py.DIGIT_BITS else 2
        if count <= _digits(old):
            for index in range(count):
                int32[old + py.INT_DIGITS, index] = abs(value) >> index * py.DIGIT_BITS & _BASE - 1
            _set_digits(old, count, value)
            return 1
    new = box(frame, value, form)
    if not new:
        return 0
    word[address] = new
    if cls == c.PyFloat_Type or cls == c.PyLong_Type:
        references.release(frame, old)
    else:
        references.drop(frame, old)
    return 1

"""The functions of `ir/text_functions.py` that CPython has none for. One that gives an object gives 0 if it raised."""

from __future__ import annotations

from jitfront.codegen.runtime import frames
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime import object_layout as py
from jitfront.codegen.runtime.machine import byte, c, c_int, inline, int32, optimised, stack, word
from jitfront.ir.text_functions import MOST_DIGITS, NO_NUMBER, PREFIXED, READ_ONLY, UPPER

ASCII = py.STR_IS_COMPACT | py.STR_IS_ASCII
GRAIN, SMALL_OBJECT = 16, 512  # of Python's allocator, so that a short string's room costs nothing
SHORT = 12  # characters, up to which a loop is quicker than a call of the C library


@inline
def _is_bytes(text: int) -> int:
    answer: int = word[text + at.TYPE] == c.PyBytes_Type
    return answer


@inline
def _is_ascii(string: int) -> int:
    answer: int = int32[string + py.STR_STATE] & ASCII == ASCII
    return answer


@inline
def _header(text: int) -> int:
    """The offset of its characters, or 0 if they lie apart."""
    if _is_bytes(text):
        return at.BYTES_DATA
    state = int32[text + py.STR_STATE] & ASCII
    return py.ASCII_DATA if state == ASCII else py.WIDE_DATA if state == py.STR_IS_COMPACT else 0


@inline
def _width(text: int, header: int) -> int:
    """Of each character, in bytes."""
    return int32[text + py.STR_STATE] >> py.STR_WIDTH_SHIFT & 7 if header == py.WIDE_DATA else 1


@optimised
def equal_at(text: int, start: int, other: int) -> int:
    """Whether `other`, which fits in there, is at this place in the text."""
    header, other_header, length = _header(text), _header(other), word[other + at.LENGTH]
    width = _width(text, header)
    if not header or not other_header or width != _width(other, other_header):
        same: int = c.PyUnicode_Tailmatch(text, other, start, start + length, -1)  # which only reads, without the GIL
        return same
    here, there = text + header + start * width, other + other_header
    for place in range(min(length * width, SHORT)):
        if byte[here, place] != byte[there, place]:
            return 0
    return length * width <= SHORT or not c_int.memcmp(here, there, length * width)


@optimised
def find_character(text: int, code: int, start: int, stop: int, direction: int) -> int:
    if stop - start > SHORT or direction < 0 or not _is_ascii(text):
        place: int = c.PyUnicode_FindChar(text, code, start, stop, direction)
        return place
    for index in range(start, stop):
        if byte[text + py.ASCII_DATA, index] == code:
            return index
    return -1


@optimised
def find(text: int, part: int, start: int, stop: int, direction: int) -> int:
    if word[part + at.LENGTH] == 1 and _is_ascii(part):
        return find_character(text, byte[part + py.ASCII_DATA], start, stop, direction)
    place: int = c.PyUnicode_Find(text, part, start, stop, direction)
    return place


@optimised
def hash_of(text: int) -> int:
    cached = word[text + py.TEXT_HASH]
    code: int = c.PyObject_Hash(text) if cached == -1 else cached
    return code


@optimised
def compare(a: int, b: int) -> int:
    if not _is_bytes(a):
        answer: int = c_int.PyUnicode_Compare(a, b)
        return answer
    order = c_int.memcmp(a + at.BYTES_DATA, b + at.BYTES_DATA, min(word[a + at.LENGTH], word[b + at.LENGTH]))
    sign: int = max(min(order or word[a + at.LENGTH] - word[b + at.LENGTH], 1), -1)
    return sign


@optimised
def substring(text: int, start: int, stop: int) -> int:
    if word[text + at.TYPE] == c.PyByteArray_Type:
        result: int = c.PyByteArray_FromStringAndSize(word[text + py.BYTEARRAY_ITEMS] + start, stop - start)
    elif not _is_bytes(text):
        result = c.PyUnicode_Substring(text, start, stop)
    elif stop - start == word[text + at.LENGTH]:
        c.Py_IncRef(text)
        result = text
    else:
        result = c.PyBytes_FromStringAndSize(text + at.BYTES_DATA + start, stop - start)
    return result


@optimised
def reverse(text: int) -> int:
    length, header = word[text + at.LENGTH], _header(text)
    if length < 2:
        c.Py_IncRef(text)
        return text
    if not header:
        return _reverse_by_python(text)
    width = _width(text, header)
    if _is_bytes(text):
        result: int = c.PyBytes_FromStringAndSize(0, length)
    else:
        result = c.PyUnicode_New(length, 127 if header == py.ASCII_DATA else min((1 << 8 * width) - 1, 0x10FFFF))
    for index in range(length if result else 0):
        if width == 1:
            byte[result + header, index] = byte[text + header, length - 1 - index]
        else:
            c.memcpy(result + header + index * width, text + header + (length - 1 - index) * width, width)
    return result


def _reverse_by_python(text: int) -> int:
    step = c.PyLong_FromLong(-1)  # which is never made anew
    bounds = c.PySlice_New(0, 0, step)
    result: int = c.PyObject_GetItem(text, bounds) if bounds else 0
    c.Py_DecRef(bounds)
    c.Py_DecRef(step)
    return result


# Appending takes over the reference to the text, and keeps the room that is left at the address `room`.


@inline
def _may_change(text: int, header: int) -> int:
    """Whether nothing else holds it, and it has cached nothing about its characters."""
    answer: int = (
        word[text] == 1
        and word[text + py.TEXT_HASH] == -1
        and not (py.STR_WIDE_COPY and header != at.BYTES_DATA and word[text + py.STR_WIDE_COPY])
        and not (header == py.WIDE_DATA and word[text + py.STR_UTF8_COPY])
    )
    return answer


@optimised
def append(text: int, room: int, piece: int) -> int:
    header, its_header = _header(text), _header(piece)
    before, more = word[text + at.LENGTH], word[piece + at.LENGTH]
    width, its_width = _width(text, header), _width(piece, its_header)
    if not its_header or its_header > header or its_width > width or not _may_change(text, header):
        word[room] = 0
        return _concatenate(text, piece)
    if before + more > word[room]:
        text = _grown(text, room, header, width, before + more)
        if not text:
            return 0
    end, added = text + header + before * width, piece + its_header
    if width == its_width:
        c.memcpy(end, added, (more + 1) * width)
    else:
        for index in range(more + 1):
            for place in range(width):
                byte[end + index * width, place] = byte[added + index * its_width, place] if place < its_width else 0
    word[text + at.LENGTH] = before + more
    return text


@optimised
def append_character(text: int, room: int, code: int) -> int:
    length = word[text + at.LENGTH]
    if code >= 128 or not _is_ascii(text) or length >= word[room] or not _may_change(text, py.ASCII_DATA):
        return append_any_character(text, room, code)
    byte[text + py.ASCII_DATA, length] = code
    byte[text + py.ASCII_DATA, length + 1] = 0
    word[text + at.LENGTH] = length + 1
    return text


@optimised
def append_any_character(text: int, room: int, code: int) -> int:
    piece = c.PyUnicode_FromOrdinal(code)
    if not piece:
        c.Py_DecRef(text)
        return 0
    result = append(text, room, piece)
    c.Py_DecRef(piece)
    return result


def _grown(text: int, room: int, header: int, width: int, length: int) -> int:
    size = header + (length + 1) * width
    size = (size + (size >> 4 if size > SMALL_OBJECT else 0) + GRAIN - 1) & -GRAIN
    moved: int = c.PyObject_Realloc(text, size)
    word[room] = (size - header) // width - 1
    if not moved:
        c.Py_DecRef(text)
        c.PyErr_NoMemory()
    return moved


@optimised
def _concatenate(text: int, piece: int) -> int:
    before, more = word[text + at.LENGTH], word[piece + at.LENGTH]
    if _is_bytes(text):
        result: int = c.PySequence_Concat(text, piece)
    elif before and more and _is_ascii(text) and _is_ascii(piece):
        result = c.PyUnicode_New(before + more, 127)
        if result:
            c.memcpy(result + py.ASCII_DATA, text + py.ASCII_DATA, before)
            c.memcpy(result + py.ASCII_DATA + before, piece + py.ASCII_DATA, more)
    else:
        result = c.PyUnicode_Concat(text, piece)
    c.Py_DecRef(text)
    return result


# Numbers


@optimised
def number_in(text: int, start: int, stop: int, base: int) -> int:
    header = _header(text)
    if header != py.ASCII_DATA and header != at.BYTES_DATA:
        return NO_NUMBER
    is_negative = start < stop and byte[text + header, start] == 45
    if stop - start <= is_negative or stop - start > MOST_DIGITS:
        return NO_NUMBER
    total = 0
    for index in range(start + is_negative, stop):
        code = byte[text + header, index]
        digit = code - 48 if code < 58 else (code | 32) - 87 if code | 32 > 96 else -1
        if digit < 0 or digit >= base or total >> 57:
            return NO_NUMBER
        total = total * base + digit
    return -total if is_negative else total


@optimised
def digits(number: int, base: int, width: int, style: int) -> int:
    symbols = "0123456789ABCDEF" if style & UPPER else "0123456789abcdef"
    end = stack(9) + 72
    start, rest = end, number
    while rest or start == end:
        start -= 1
        following = rest // 10 if base == 10 else rest >> 1 if base == 2 and rest > 0 else rest // base
        byte[start] = byte[symbols, abs(rest - following * base)]
        rest = following
    if style & PREFIXED:
        start -= 2
        byte[start] = 48
        byte[start, 1] = 98 if base == 2 else 111 if base == 8 else 120
    count = end - start
    length = max(count + (number < 0), width)
    if length == 1:  # Python has one object for each
        digit: int = c.PyUnicode_FromOrdinal(byte[start])
        return digit
    result: int = c.PyUnicode_New(length, 127)
    if result:
        c.memset(result + py.ASCII_DATA, 48, length - count)
        c.memcpy(result + py.ASCII_DATA + length - count, start, count)
        if number < 0:
            byte[result + py.ASCII_DATA] = 45
    return result


@optimised
def bytes_of(number: int, size: int, is_little: int) -> int:
    digits = stack(1)
    for place in range(size):
        byte[digits, place if is_little else size - 1 - place] = number >> 8 * place
    result: int = c.PyBytes_FromStringAndSize(digits, size)
    return result


@optimised
def call(frame: int, items: int, count: int) -> int:
    """The items are its operands. The first word then says whether it gave a result, and not an exception."""
    names = word[items, 1]
    named = word[names + at.LENGTH]
    result: int = c.PyObject_Vectorcall(word[items], items + 16, count - 2 - named, names if named else 0)
    word[items] = result != 0
    return result if result else frames.take_error(frame)


# Buffers


@optimised
def format_of_view(view: int) -> int:
    if int32[view + py.MEMORYVIEW_FLAGS] & (py.RELEASED | py.INDIRECT) or int32[view + py.MEMORYVIEW_RANK] != 1:
        return 0
    format = word[view + py.MEMORYVIEW_FORMAT]
    if not byte[format] or byte[format, 1]:
        return 0
    code: int = byte[format] + (READ_ONLY if int32[view + py.MEMORYVIEW_READ_ONLY] else 0)
    return code


@optimised
def resize(buffer: int, length: int) -> int:
    if word[buffer + at.TYPE] == c.PyByteArray_Type:
        used = word[buffer + py.BYTEARRAY_ITEMS] - word[buffer + py.BYTEARRAY_BLOCK] + length
        if length > word[buffer + at.LENGTH] and used < word[buffer + py.BYTEARRAY_ROOM]:
            if not word[buffer + py.BYTEARRAY_EXPORTS]:
                word[buffer + at.LENGTH] = length
                byte[word[buffer + py.BYTEARRAY_ITEMS], length] = 0
                return 1
        if not c_int.PyByteArray_Resize(buffer, length):
            return 1
        c.PyErr_Clear()
        return 0
    if word[buffer + py.TYPED_EXPORTS] and length != word[buffer + at.LENGTH]:
        return 0
    room = word[buffer + py.TYPED_ROOM]
    if length > room or length + 16 < room >> 1:
        room = length + (length >> 4) + 7
        itemsize = int32[word[buffer + py.TYPED_DESCRIPTION] + py.TYPED_ITEMSIZE]
        moved = c.PyMem_Realloc(word[buffer + py.TYPED_ITEMS], room * itemsize)
        if not moved:
            return 0
        word[buffer + py.TYPED_ITEMS] = moved
        word[buffer + py.TYPED_ROOM] = room
    word[buffer + at.LENGTH] = length
    return 1


@optimised
def overwrite(buffer: int, start: int, data: int) -> int:
    count = word[data + at.LENGTH]
    if start + count > word[buffer + at.LENGTH] and (data == buffer or not resize(buffer, start + count)):
        return 0
    source = data + at.BYTES_DATA if _is_bytes(data) else word[data + py.BYTEARRAY_ITEMS]
    c.memmove(word[buffer + py.BYTEARRAY_ITEMS] + start, source, count)
    return 1

"""The functions on strings and buffers that `ops.Builtin` and `ops.Update` can call, with their meanings as Python.

A *text* is an exact `str` or `bytes`, and two texts in one call are of one class. Bounds are within the text.
`substring` also takes a `bytearray`.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from jitfront.ir.types import BOOL, I64, OBJECT, SCALAR_TYPES, Type
from jitfront.records import NamedTuple

BUFFER_CLASSES = {cls.__name__: cls for cls in (str, bytes, bytearray, array, memoryview)}
FORMATS = {code: next(x for x in SCALAR_TYPES if x.dtype == code) for code in "?bBhHiIlLqQfd"}
"""The items of a buffer, by their letter in `struct`. A `long` has 32 bits on Windows."""
READ_ONLY = 256
"""What `format_of` adds for a memoryview that cannot be written."""
UPPER, PREFIXED = 1, 2
"""The styles of `digits`. The second is that of `hex`, and takes no width."""
NO_NUMBER, MOST_DIGITS = -(1 << 63), 64


class TextFunction(NamedTuple):
    meaning: Callable[..., Any]
    operands: tuple[Type, ...] | None  # None stands for any number of objects
    results: tuple[Type, ...]


def format_of(buffer: Any) -> int:
    """The code of its format's letter. 0 for a memoryview that is not one row of native items."""
    if type(buffer) is not memoryview:
        return ord(getattr(buffer, "typecode", "B"))
    try:
        is_row = buffer.ndim == 1 and len(buffer.format) == 1 and not buffer.suboffsets
    except ValueError:  # it has been released
        return 0
    return ord(buffer.format) + READ_ONLY * buffer.readonly if is_row else 0


def items_of(holder: Any, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """The value of `ops.Contents` or `ops.Elements`. Like those, it does not keep a buffer from being resized."""
    if type(holder) is str:
        return np.frombuffer(holder.encode("utf-32-le", "surrogatepass"), "<u4").astype(dtype)
    if not format_of(holder):
        return np.empty(0, dtype)
    interface = np.asarray(memoryview(holder)).view(dtype).__array_interface__
    return np.asarray(SimpleNamespace(__array_interface__=interface, holder=holder))


def _call(function: Callable[..., Any], names: tuple[str, ...], *arguments: Any) -> tuple[Any, bool]:
    """The result and True, or the exception and False. The last arguments are passed under the `names`."""
    count = len(arguments) - len(names)
    try:
        return function(*arguments[:count], **dict(zip(names, arguments[count:]))), True
    except Exception as error:
        return error.with_traceback(None), False


def _resize(buffer: Any, length: int) -> bool:
    """For a `bytearray` or an `array`, whose new items may be anything. False if it is exported or memory is short."""
    try:
        del buffer[length:]
        for _ in range(length - len(buffer)):
            buffer.append(0)
    except (BufferError, MemoryError):
        return False
    return True


def _overwrite(buffer: bytearray, start: int, data: bytes | bytearray) -> bool:
    """The buffer grows if need be. False if it cannot, or would have to while it is itself the data."""
    stop = start + len(data)
    return (data is not buffer or stop <= len(buffer)) and _call(buffer.__setitem__, (), slice(start, stop), data)[1]


def _append(text: Any, room: int, piece: Any) -> tuple[Any, int]:
    """Their sum, and a length that its memory has room for, or 0. A `text` that nothing else holds grows in place."""
    return text + piece, 0


def _digits(number: int, base: int, width: int, style: int) -> str:
    """In base 2, 8, 10 or 16, with zeros up to the `width`."""
    letter = {2: "b", 8: "o", 10: "d", 16: "X" if style == UPPER else "x"}[base]
    return format(number, f"{'#' * (style == PREFIXED)}0{width}{letter}")


def _number_in(text: Any, start: int, stop: int, base: int) -> int:
    """`int` of a slice, in a base from 2 to 36. It may give `NO_NUMBER` for anything but a few plain digits."""
    try:
        number = int(text[start:stop], base)
    except ValueError:
        return NO_NUMBER
    return number if abs(number) < 1 << 63 else NO_NUMBER


def _bytes_of(number: int, size: int, is_little: bool) -> bytes:
    """Its lowest bytes, of which there are at most 8."""
    return (number & (1 << 8 * size) - 1).to_bytes(size, "little" if is_little else "big")


def _find(text: str, part: str, start: int, stop: int, direction: int) -> int:
    return (text.find if direction > 0 else text.rfind)(part, start, stop)


def _has_at_end(text: str, part: str, start: int, stop: int, direction: int) -> bool:
    return (text.endswith if direction > 0 else text.startswith)(part, start, stop)


_SEARCH = (OBJECT, OBJECT, I64, I64, I64)

BUILTINS = {
    "call": TextFunction(_call, None, (OBJECT, BOOL)),
    "typecode": TextFunction(format_of, (OBJECT,), (I64,)),  # of an `array`
    "format_of_view": TextFunction(format_of, (OBJECT,), (I64,)),
    "equal": TextFunction(lambda a, b: a == b, (OBJECT, OBJECT), (BOOL,)),
    "equal_at": TextFunction(lambda text, start, other: text.startswith(other, start), (OBJECT, I64, OBJECT), (BOOL,)),
    "hash": TextFunction(hash, (OBJECT,), (I64,)),
    "reverse": TextFunction(lambda text: text[::-1], (OBJECT,), (OBJECT,)),
    "bytes_of": TextFunction(_bytes_of, (I64, I64, BOOL), (OBJECT,)),
    "compare": TextFunction(lambda a, b: (a > b) - (a < b), (OBJECT, OBJECT), (I64,)),
    "substring": TextFunction(lambda text, start, stop: text[start:stop], (OBJECT, I64, I64), (OBJECT,)),
    "number_in": TextFunction(_number_in, (OBJECT, I64, I64, I64), (I64,)),
    "append": TextFunction(_append, (OBJECT, I64, OBJECT), (OBJECT, I64)),
    # These are for a `str` alone.
    "append_character": TextFunction(lambda text, _, code: (text + chr(code), 0), (OBJECT, I64, I64), (OBJECT, I64)),
    "character": TextFunction(chr, (I64,), (OBJECT,)),
    "digits": TextFunction(_digits, (I64,) * 4, (OBJECT,)),
    "find": TextFunction(_find, _SEARCH, (I64,)),
    "find_character": TextFunction(
        lambda text, code, *rest: _find(text, chr(code), *rest), (OBJECT, *[I64] * 4), (I64,)
    ),
    "has_at_end": TextFunction(_has_at_end, _SEARCH, (BOOL,)),
    "count": TextFunction(str.count, _SEARCH[:-1], (I64,)),
    "replace": TextFunction(str.replace, (OBJECT, OBJECT, OBJECT, I64), (OBJECT,)),
}

UPDATES = {
    "call": BUILTINS["call"],
    "resize": TextFunction(_resize, (OBJECT, I64), (BOOL,)),
    "overwrite": TextFunction(_overwrite, (OBJECT, I64, OBJECT), (BOOL,)),
}

"""Numbers to and from bytes: `int.from_bytes`, `int.to_bytes` and `struct`."""

from __future__ import annotations

import re
import struct
import sys
from functools import partial
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.builder import as_value
from jitfront.ir.types import I64, scalar_type
from jitfront.library.language import direct_calls as direct
from jitfront.library.primitives import is_constant, require_class, upto
from jitfront.specialise import containers, externals
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.raising import fail_with
from jitfront.specialise.registry import intrinsic, overload, rule
from jitfront.specialise.values import Abstract, Buffer, Const, External, Scalar, as_scalar, class_of, lift, make_tuple

_FROM_BYTES = vars(int)["from_bytes"]
_MOST_READ = 32  # bytes, up to which the numbers of a format are handled by compiled code


@intrinsic
def _reinterpreted(ctx: Context, number: Scalar, cls: Const) -> Abstract:
    type = scalar_type(np.dtype(cls.value))
    assert type is not None
    return Scalar(ctx.b.bitcast((as_scalar(number) or number).value, type), False)


def _number_at(data: Any, start: int, size: int, is_little: bool, kind: str) -> Any:
    """Of up to 8 bytes. The kind is that of a dtype."""
    total = np.uint64(0)
    for place in range(size):
        total = total << np.uint64(8) | np.uint64(data[start + (size - 1 - place if is_little else place)])
    if kind == "u":
        return int(total)
    if kind == "f":
        return float(_reinterpreted(total, np.float64) if size == 8 else _reinterpreted(np.uint32(total), np.float32))
    unused = np.int64(64 - 8 * size)
    return int(total.astype(np.int64) << unused >> unused)


@intrinsic
def _any_from_bytes(ctx: Context, cls: Abstract, data: Abstract, order: Abstract, signed: Abstract) -> Abstract:
    if cls != Const(int):
        raise Unsupported(Reason.OPERAND(cls))
    return direct.any_int(ctx, direct.call(ctx, _FROM_BYTES, cls, data, order, signed=signed))


@overload(_FROM_BYTES)
def from_bytes(cls: Any, /, bytes: Any, byteorder: Any = "big", *, signed: Any = False) -> Any:
    if cls is int and _holds_bytes(bytes) and byteorder in ("big", "little") and len(bytes) < 8 + bool(signed):
        return _number_at(bytes, 0, len(bytes), byteorder == "little", "i" if signed else "u")
    return _any_from_bytes(cls, bytes, byteorder, signed)


def _holds_bytes(data: Any) -> bool:
    return type(data) is bytes or type(data) is bytearray


@intrinsic
def _bytes_of(ctx: Context, number: Abstract, size: Abstract, is_little: Abstract) -> Abstract:
    number, size, is_little = (as_scalar(x) or x for x in (number, size, is_little))
    assert isinstance(number, Scalar) and isinstance(size, Scalar) and isinstance(is_little, Scalar)
    return Buffer(direct.builtin(ctx, "bytes_of", ctx.b.cast(number.value, I64), size.value, is_little.value))


@intrinsic
def _is_word(ctx: Context, value: Abstract) -> Abstract:
    return Const(class_of(value) is int and as_scalar(value) is not None)


def _fits(number: Any, size: int, is_signed: bool) -> bool:
    """For a size from 1 to 8."""
    if not _is_word(number):
        return False
    high = number >> 8 * size - 1
    return bool(-1 <= high <= 0 if is_signed else 0 <= high <= 1)


@intrinsic
def _bytes_from(ctx: Context, function: Const, /, *arguments: Abstract, **keywords: Abstract) -> Abstract:
    return Buffer(direct.call(ctx, function.value, *arguments, **keywords))


@overload(int.to_bytes)
def to_bytes(number: Any, /, length: Any = 1, byteorder: Any = "big", *, signed: Any = False) -> Any:
    if _is_word(length) and 0 < length <= 8 and byteorder in ("big", "little") and _fits(number, length, bool(signed)):
        return _bytes_of(number, length, byteorder == "little")
    return _bytes_from(int.to_bytes, number, length, byteorder, signed=signed)


# The module `struct`


def _format(ctx: Context, format: Abstract) -> str:
    if not isinstance(text := ctx.constant(format, "the format"), str):
        raise Unsupported(Reason.IN_PLACE_OF(format, "a str"))
    try:
        struct.calcsize(text)
    except (struct.error, ValueError) as error:
        fail_with(ctx, error)
    return text


@rule(struct.calcsize)
def calcsize(ctx: Context, format: Abstract, /) -> Abstract:
    return Const(struct.calcsize(_format(ctx, format)))


def _is_packed_plainly(value: Any, size: int, kind: str) -> bool:
    if kind == "f":
        return type(value) is float and (size == 8 or abs(value) < 1e38)
    return _fits(value, size, kind == "i")


@overload(struct.pack)
def pack(format: Any, /, *values: Any) -> Any:
    fields = _fields(format) if is_constant(format) and type(format) is str else None
    if fields is None or len(fields) != len(values):
        return _bytes_from(struct.pack, format, *values)
    is_plain = True
    for k in upto(len(fields)):
        is_plain = is_plain and _is_packed_plainly(values[k], fields[k][1], fields[k][3])
    if not is_plain:
        return _bytes_from(struct.pack, format, *values)
    data, end = b"", 0
    for k in upto(len(fields)):
        start, size, is_little, kind = fields[k]
        bits = values[k]
        if kind == "f":
            bits = _reinterpreted(bits, np.int64) if size == 8 else _reinterpreted(np.float32(bits), np.int32)
        if start > end:
            data += b"\0" * (start - end)
        data, end = data + _bytes_of(bits, size, is_little), start + size
    return data + b"\0" * (struct.calcsize(format) - end) if struct.calcsize(format) > end else data


@rule(struct.pack_into)
def pack_into(ctx: Context, format: Abstract, buffer: Abstract, /, *arguments: Abstract) -> None:
    """Python may redo it after an error, as it writes the same again."""
    if not isinstance(buffer, Buffer):
        raise Unsupported(Reason.OPERAND(buffer))
    direct.change(ctx, struct.pack_into, Const(_format(ctx, format)), buffer, *arguments)


@intrinsic
def _fields(ctx: Context, format: Abstract) -> Abstract:
    """The arguments of `_number_at` for each field, if the format is short and holds only numbers that fit."""
    text = _format(ctx, format)
    if not re.fullmatch(r"[<>!=@]?(\d*[xbBhHiIqfd])*", text) or struct.calcsize(text) > _MOST_READ:
        return Const(None)
    order = text[:1] if text[:1] in ("<", ">", "!", "=") else "@"
    letters = "".join(letter * int(count or 1) for count, letter in re.findall(r"(\d*)(\w)", text))
    is_little, fields = order == "<" or (order in "=@" and sys.byteorder == "little"), []
    if re.search(r"(?<!\d)0+\D", text):  # which only aligns
        return Const(None)
    for place, letter in enumerate(letters):
        size, end = struct.calcsize(order + letter), struct.calcsize(order + letters[: place + 1])
        fields += [(end - size, size, is_little, "f" if letter in "fd" else "i" if letter.islower() else "u")] * (
            letter != "x"
        )
    return lift(tuple(fields))


@intrinsic
def _unpacked(ctx: Context, function: Const, format: Abstract, *arguments: Abstract) -> Abstract:
    text = _format(ctx, format)
    if (size := struct.calcsize(text)) > 8 * containers.MAX_ITEMS:
        raise Unsupported(Reason.TOO_LARGE("a format", 8 * containers.MAX_ITEMS, "bytes"))
    found = direct.call(ctx, function.value, format, *arguments)

    def field(place: int, example: Any) -> Abstract:
        item = ctx.b.fetch("index", found, as_value(place))
        if type(example) is int and example >> 63 > 0:
            return direct.any_int(ctx, item)
        return Buffer(item) if type(example) is bytes else direct.number(ctx, type(example), item)

    return make_tuple(field(*pair) for pair in enumerate(struct.unpack(text, b"\xff" * size)))


def _fields_at(data: Any, offset: int, fields: Any) -> Any:
    return tuple([_number_at(data, offset + fields[k][0], *fields[k][1:]) for k in upto(len(fields))])


@overload(struct.unpack)
def unpack(format: Any, buffer: Any, /) -> Any:
    if (fields := _fields(format)) is not None and _holds_bytes(buffer) and len(buffer) == struct.calcsize(format):
        return _fields_at(buffer, 0, fields)
    return _unpacked(struct.unpack, format, buffer)


@overload(struct.unpack_from)
def unpack_from(format: Any, /, buffer: Any, offset: Any = 0) -> Any:
    if (fields := _fields(format)) is not None and _holds_bytes(buffer) and type(offset) is int:
        if 0 <= offset <= len(buffer) - struct.calcsize(format):
            return _fields_at(buffer, offset, fields)
    return _unpacked(struct.unpack_from, format, buffer, offset)


def _by_format(
    function: Any, ctx: Context, packer: Abstract, /, *arguments: Abstract, **keywords: Abstract
) -> Abstract:
    """A `Struct` does what the module's functions do for its format."""
    require_class(packer, struct.Struct)
    assert isinstance(packer, External)
    return ctx.call(Const(function), externals.read_attribute(ctx, packer, "format"), *arguments, **keywords)


for _name in ("pack", "pack_into", "unpack", "unpack_from"):
    rule(getattr(struct.Struct, _name))(partial(_by_format, getattr(struct, _name)))
rule(vars(struct.Struct)["size"])(partial(_by_format, struct.calcsize))

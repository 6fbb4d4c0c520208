"""`bytearray`, `array.array` and `memoryview`. They are always Python's own objects, whose items are used in place.

Each access takes the buffer's address and length anew, so it may be resized at any time in between.
"""

from __future__ import annotations

import operator
from array import array
from functools import partial
from types import NoneType
from typing import Any, NoReturn

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.builder import TRUE, as_value
from jitfront.ir.graph import Value
from jitfront.ir.text_functions import FORMATS, READ_ONLY
from jitfront.ir.types import F64, I64, U64, ArrayType
from jitfront.library.arrays.indexing import checked_index
from jitfront.library.arrays.operands import integer, without_enum
from jitfront.library.language import direct_calls as direct
from jitfront.library.language.strings import slice_of, span_of
from jitfront.library.language.text_methods import require_builtin_codec
from jitfront.library.primitives import require_type, unsupported
from jitfront.specialise import containers, iterators
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import either, only_if, unless
from jitfront.specialise.materialise import box
from jitfront.specialise.raising import fail
from jitfront.specialise.registry import intrinsic, overload, rule
from jitfront.specialise.side_exits import can_exit, speculate
from jitfront.specialise.texts import is_text_or_buffer
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Buffer,
    Const,
    External,
    Virtual,
    as_scalar,
    class_of,
    made_by,
    python_number,
)
from jitfront.specialise.wide_ints import is_wide, wide_int, words_of

_CLASSES: tuple[Any, ...] = (bytearray, array, memoryview)
_TYPECODES = "bBhHiIlLqQfd"
_ITEMS_FIT = "each unsigned item of a buffer is below 2**63"  # for `History.refuted`


def _buffer(value: Abstract) -> Buffer:
    if not isinstance(value, Buffer) or value.cls is bytes:
        raise Unsupported(Reason.IN_PLACE_OF(value, "a buffer"))
    return value


def _letter(buffer: Buffer) -> str:
    return chr(buffer.format % READ_ONLY)


# Items


def _elements(ctx: Context, buffer: Buffer) -> tuple[Value, Value]:
    """The array of its items, and their number. It has to be used before the next loop, kernel or call."""
    direct.require_objects(ctx)
    type = ArrayType(FORMATS[_letter(buffer)], (0,), dense=buffer.cls is not memoryview)
    items = ctx.b.emit(ops.Elements(buffer.value, buffer.cls.__name__), type).result
    return items, ctx.b.dim(items, 0)


@rule(*direct.methods("__len__", *_CLASSES))
def length(ctx: Context, value: Abstract, /) -> Abstract:
    _, size = _elements(ctx, buffer := _buffer(value))
    if buffer.cls is memoryview:  # it may have been released
        only_if(ctx, ctx.b.equal(size, 0), lambda: direct.call(ctx, len, buffer))
    return python_number(size)


def _place(ctx: Context, buffer: Buffer, index: Abstract, size: Value, *stored: Abstract) -> Value:
    def failed() -> NoReturn:
        direct.fail_as(ctx, operator.setitem if stored else operator.getitem, buffer, index, *stored)

    if (number := as_scalar(index)) and not number.type.is_integer and class_of(index) is not bool:
        failed()
    b, place = ctx.b, integer(ctx, index)
    if buffer.cls is memoryview:
        unless(ctx, b.all(b.less(place, size), b.at_least(place, b.subtract(0, size))), failed)
    subject = "bytearray" if buffer.cls is bytearray else "array assignment" if stored else "array"
    return checked_index(ctx, place, size, f"{subject} index out of range")


@rule(*direct.methods("__getitem__", *_CLASSES))
def get_item(ctx: Context, value: Abstract, index: Abstract, /) -> Abstract:
    b, buffer = ctx.b, _buffer(value)
    items, size = _elements(ctx, buffer)
    if made_by(index, slice):
        return _kept_alive(ctx, slice_of(ctx, buffer, index, size))
    item = b.load(items, [_place(ctx, buffer, index, size)])
    number = item if _letter(buffer) == "?" else b.cast(item, F64 if item.scalar_type.kind == "f" else I64)
    if item.type is U64:
        if _ITEMS_FIT in ctx.history.refuted or not can_exit(ctx):
            return wide_int([number, as_value(0)])
        speculate(ctx, b.at_least(number, 0), Reason.INT_OVERFLOW, _ITEMS_FIT)
    return python_number(number)


def _message(cls: Any, letter: Any, value: Any) -> str:
    """That of the error which storing the value gives."""
    buffer: Any = bytearray(1) if cls is bytearray else array(letter, [0])
    try:
        (memoryview(buffer) if cls is memoryview else buffer)[0] = value
    except (TypeError, ValueError, OverflowError) as error:
        return str(error)
    raise AssertionError(f"{value!r} fits")


def _item_for(ctx: Context, buffer: Buffer, value: Abstract) -> Value:
    """The number as the buffer holds it."""
    b, type, out_of_range = ctx.b, FORMATS[_letter(buffer)], OverflowError if buffer.cls is array else ValueError

    def refuse(error: Any) -> NoReturn:
        fail(ctx, Virtual(error, (Virtual(_message, (Const(buffer.cls), Const(_letter(buffer)), value)),)))

    number = as_scalar(without_enum(value))
    if type is U64 and is_wide(value):
        low, *others = words_of(value)
        unless(ctx, b.all(*(b.equal(word, 0) for word in others)), lambda: refuse(out_of_range))
        return b.cast(low, U64)
    if number is None or number.type.kind == "c" or (number.type.kind == "b" and not number.python and type.is_integer):
        if type.kind != "b" and class_of(value) in (NoneType, str, bytes, complex):
            refuse(TypeError)
        raise Unsupported(Reason.IN_PLACE_OF(value, "a real number"))
    if not type.is_integer:
        return b.cast(b.cast(number.value, F64) if type.kind == "f" else number.value, type)
    if number.type.kind == "f":
        refuse(TypeError)
    whole, is_unsigned = b.cast(number.value, I64), number.type is U64
    if not (is_unsigned and type is U64):
        fits = b.at_least(whole, 0 if is_unsigned else type.lowest), b.at_most(whole, min(type.highest, I64.highest))
        unless(ctx, b.all(*fits), lambda: refuse(out_of_range))
    return b.cast(whole, type)


def _are_bytes(buffer: Abstract, data: Abstract) -> bool:
    return class_of(buffer) is bytearray and class_of(data) in (bytes, bytearray)


def _overwrite(ctx: Context, may: Value, start: Value, function: Any, buffer: Buffer, *arguments: Abstract) -> None:
    """Copy the last argument into a bytearray. Unless it `may`, or if that fails, call the function instead."""

    def copy() -> Abstract:
        operands = buffer.value, start, box(ctx, arguments[-1])
        return python_number(direct.results_of(ctx, ops.Update, "overwrite", *operands)[0])

    copied = integer(ctx, either(ctx, may, copy, lambda: Const(False)))
    only_if(ctx, ctx.b.equal(copied, 0), lambda: direct.change(ctx, function, buffer, *arguments))
    direct.note_write(ctx, buffer)


@rule(*direct.methods("__setitem__", *_CLASSES))
def set_item(ctx: Context, target: Abstract, index: Abstract, value: Abstract, /) -> None:
    buffer = _buffer(target)
    if made_by(index, slice) and _are_bytes(buffer, value):
        if span := span_of(ctx, index, _elements(ctx, buffer)[1]):
            fits = ctx.b.equal(ctx.b.subtract(span[1], span[0]), integer(ctx, ctx.call(Const(len), value)))
            return _overwrite(ctx, fits, span[0], operator.setitem, buffer, index, value)
    if made_by(index, slice) or buffer.format >= READ_ONLY:
        return direct.change(ctx, operator.setitem, buffer, index, value)
    if checks_value_first := buffer.cls is bytearray and class_of(index) is not float:
        item = _item_for(ctx, buffer, value)
    items, size = _elements(ctx, buffer)
    place = _place(ctx, buffer, index, size, value)
    ctx.b.store(items, item if checks_value_first else _item_for(ctx, buffer, value), [place])
    direct.note_write(ctx, buffer)


# Resizing


@rule(bytearray.append, array.append)
def append(ctx: Context, target: Abstract, value: Abstract, /) -> None:
    item = _item_for(ctx, buffer := _buffer(target), value)
    _, size = _elements(ctx, buffer)
    direct.resize(ctx, buffer.value, ctx.b.add(size, 1))
    ctx.b.store(_elements(ctx, buffer)[0], item, [size])
    direct.note_write(ctx, buffer)


def _change(method: Any, ctx: Context, target: Abstract, /, *arguments: Abstract) -> None:
    buffer = _buffer(target)
    if method in (bytearray.extend, bytearray.__iadd__) and _are_bytes(buffer, *arguments):
        return _overwrite(ctx, TRUE, _elements(ctx, buffer)[1], method, buffer, *arguments)
    direct.change(ctx, method, buffer, *arguments)


for _method in direct.methods("__delitem__ insert remove reverse clear byteswap frombytes release", *_CLASSES):
    rule(_method)(partial(_change, _method))


@rule(bytearray.__iadd__)
def add_in_place(ctx: Context, target: Abstract, data: Abstract, /) -> Abstract:
    _change(bytearray.__iadd__, ctx, target, data)
    return target


@intrinsic
def _changed_by(ctx: Context, method: Const, target: Abstract, *arguments: Abstract) -> None:
    _change(method.value, ctx, target, *arguments)


@intrinsic
def _drop_last(ctx: Context, buffer: Buffer) -> None:
    direct.resize(ctx, buffer.value, ctx.b.subtract(_elements(ctx, buffer)[1], 1))
    direct.note_write(ctx, buffer)


@overload(bytearray.pop, array.pop)
def pop(buffer: Any, index: Any = -1, /) -> Any:
    size, place = len(buffer), operator.index(index)
    if not -size <= place < size:
        empty = "pop from empty array" if type(buffer) is array else "pop from empty bytearray"
        raise IndexError("pop index out of range" if size else empty)
    item = buffer[place]
    if place == -1:
        _drop_last(buffer)
    else:
        _changed_by(type(buffer).pop, buffer, place)
    return item


def _filled(buffer: Any, iterable: Any) -> Any:
    for item in iterable:
        buffer.append(item)
    return buffer


@overload(bytearray.extend)
def extend_bytes(buffer: Any, iterable: Any, /) -> None:
    if isinstance(iterable, (np.ndarray, np.generic, str)):
        unsupported(Reason.ARGUMENT_TYPE, "this object")
    is_flat = isinstance(iterable, (bytes, bytearray, array, memoryview, int, float))
    _changed_by(bytearray.extend, buffer, iterable if is_flat else _filled(bytearray(), iterable))


@overload(array.extend)
def extend_array(buffer: Any, iterable: Any, /) -> None:
    if isinstance(iterable, array):
        _changed_by(array.extend, buffer, iterable)
    else:  # a container is read first: that may take a side exit, and there can be none after a write
        _filled(buffer, list(iterable) if isinstance(iterable, (list, tuple)) else iterable)


@overload(array.fromlist)
def from_list(buffer: Any, items: Any, /) -> None:
    require_type(items, list, "a list")
    buffer.extend(_filled(array(buffer.typecode), items))


# New buffers


def _is_at_hand(ctx: Context, source: Abstract) -> bool:
    """Whether CPython's constructor takes it no more slowly than a compiled loop would."""
    if isinstance(source, Array):
        return False
    items = (
        containers.known_items(ctx, source)
        if class_of(source) in (list, tuple) and not isinstance(source, External)
        else None
    )
    return items is not None or is_text_or_buffer(source) or bool(as_scalar(source)) or source == NONE


@rule(array)
def new_array(ctx: Context, typecode: Abstract, source: Abstract | None = None, /) -> Abstract:
    letter = ctx.constant(typecode, "the type code")
    if type(letter) is not str or len(letter) != 1 or letter not in _TYPECODES:
        raise Unsupported(Reason.OPTION("this type code"))
    given = [source] if source and _is_at_hand(ctx, source) else []
    made = Buffer(direct.call(ctx, array, Const(letter), *given), cls=array, format=ord(letter))
    return ctx.call(Const(_filled), made, source) if source and not given else made


def _new_bytes(cls: Any, ctx: Context, /, *arguments: Abstract) -> Abstract:
    if 1 < len(arguments) < 4:
        require_builtin_codec(ctx, *arguments[1:])
    elif len(arguments) == 1 and not _is_at_hand(ctx, source := arguments[0]):
        if class_of(source) not in (list, tuple, range) and not iterators.is_iterator(source):
            raise Unsupported(Reason.OPERAND(source))  # it may have `__bytes__`, `__index__` or a buffer
        return ctx.call(Const(_bytes_of if cls is bytes else _bytearray_of), source)
    return Buffer(direct.call(ctx, cls, *arguments), cls=cls)


def _bytearray_of(iterable: Any) -> Any:
    return _filled(bytearray(), iterable)


def _bytes_of(iterable: Any) -> Any:
    made = bytearray()
    for item in iterable:
        if isinstance(item, (int, np.integer)) and not 0 <= item < 256:
            raise ValueError("bytes must be in range(0, 256)")
        made.append(item)
    return bytes(made)


rule(bytes)(partial(_new_bytes, bytes))
rule(bytearray)(partial(_new_bytes, bytearray))


@rule(vars(bytes)["fromhex"], vars(bytearray)["fromhex"])
def from_hex(ctx: Context, cls: Const, text: Abstract, /) -> Abstract:
    if cls.value not in (bytes, bytearray):
        raise Unsupported(Reason.OPERAND(cls))
    return Buffer(direct.call(ctx, vars(cls.value)["fromhex"], cls, text), cls=cls.value)


def _kept_alive(ctx: Context, made: Abstract) -> Abstract:
    """A view has to last as long as its variable, since until then its buffer cannot be resized."""
    ctx.holds_finalisers |= class_of(made) is memoryview
    return made


@rule(memoryview)
def new_view(ctx: Context, source: Abstract, /) -> Abstract:
    if not isinstance(source, Buffer) and class_of(source) is not bytes:
        raise Unsupported(Reason.OPERAND(source))
    format = source.format if isinstance(source, Buffer) and source.cls is not bytes else ord("B") + READ_ONLY
    return _kept_alive(ctx, Buffer(direct.call(ctx, memoryview, source), cls=memoryview, format=format))


@rule(memoryview.cast)
def cast(ctx: Context, view: Abstract, format: Abstract) -> Abstract:
    if (letter := ctx.constant(format, "the format")) not in FORMATS:
        raise Unsupported(Reason.OPTION("this format"))
    code = ord(letter) + (_buffer(view).format & READ_ONLY)
    return _kept_alive(ctx, Buffer(direct.call(ctx, memoryview.cast, view, format), cls=memoryview, format=code))


# Other methods and attributes


@overload(array.tolist, memoryview.tolist)
def to_list(buffer: Any, /) -> Any:
    return list(buffer)


@rule(array.tobytes, memoryview.tobytes)
def to_bytes(ctx: Context, buffer: Abstract, /) -> Abstract:
    return Buffer(direct.call(ctx, _buffer(buffer).cls.tobytes, buffer))


def _asked(function: Any, result: type, ctx: Context, buffer: Abstract, /, *arguments: Abstract) -> Abstract:
    return direct.number(ctx, result, direct.call(ctx, function, _buffer(buffer), *arguments))


rule(array.__contains__)(partial(_asked, operator.contains, bool))
rule(array.count)(partial(_asked, array.count, int))
rule(array.index)(partial(_asked, array.index, int))
for _name, _result in (("nbytes", int), ("itemsize", int), ("readonly", bool)):
    rule(vars(memoryview)[_name])(partial(lambda name, *rest: _asked(getattr, *rest, Const(name)), _name, _result))


@rule(vars(array)["typecode"])
def typecode_of(ctx: Context, buffer: Abstract, /) -> Abstract:
    return Const(_letter(_buffer(buffer)))


@rule(vars(array)["itemsize"])
def itemsize_of(ctx: Context, buffer: Abstract, /) -> Abstract:
    return Const(FORMATS[_letter(_buffer(buffer))].itemsize)

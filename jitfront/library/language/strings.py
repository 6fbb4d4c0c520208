"""The items, slices and operators of `str` and `bytes`."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.builder import FALSE, as_value
from jitfront.ir.graph import Value
from jitfront.ir.text_functions import NO_NUMBER
from jitfront.ir.types import BOOL, I64, MAX_SIZE, U8, U32, ArrayType
from jitfront.library.arrays.indexing import checked_index, slice_range
from jitfront.library.arrays.operands import integer
from jitfront.library.language import direct_calls as direct
from jitfront.library.language.direct_calls import builtin
from jitfront.library.primitives import require_class
from jitfront.specialise import literals, texts
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import each_option, either, unless
from jitfront.specialise.folding import fold
from jitfront.specialise.lattice import MAX_OPTIONS
from jitfront.specialise.makers import growing
from jitfront.specialise.materialise import box
from jitfront.specialise.naming import SYMBOLS
from jitfront.specialise.registry import rule
from jitfront.specialise.texts import character, code_of, is_character, is_text, is_text_or_buffer, text_object
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Buffer,
    Choice,
    Const,
    Object,
    Text,
    Virtual,
    as_scalar,
    class_of,
    is_data,
    made_by,
    options_of,
    python_number,
)

ASCII = 128

_COMPARISONS: dict[str, ops.Function] = {
    **{"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"},
}
_NEVER_EQUAL = (type(None), bool, int, float, complex, str, bytes, tuple, list, dict, set)
_MAX_TABLE = 1024  # characters; a longer constant is read from its object
_RECENT = 32  # operations


# Items


def _is_long(ctx: Context, text: Const) -> bool:
    return len(text.value) > _MAX_TABLE and direct.has_objects(ctx)


def _contents(ctx: Context, text: Abstract) -> Value:
    if isinstance(text, Const) and not _is_long(ctx, text):
        codes = [*map(ord, text.value)] if type(text.value) is str else [*text.value]
        return literals.table(ctx, np.array(codes, np.uint8 if max(codes, default=0) < 256 else np.uint32)).value
    direct.require_objects(ctx)
    type_ = ArrayType(U32, (0,), dense=False) if class_of(text) is str else ArrayType(U8, (0,))
    return ctx.b.pure(ops.Contents(box(ctx, text), "str" if class_of(text) is str else "bytes"), type_)


def _as_slice(ctx: Context, text: Abstract) -> tuple[Object, Value, Value] | None:
    """The whole and the bounds of a slice that has just been taken. Reading from there may spare making its object.

    Not after an append, which a later use of the whole would keep from working in place.
    """
    if isinstance(text, Object) and (made := text.value.made_by(ops.Builtin)) and made.function == "substring":
        for op in reversed(ctx.b.region.ops[-_RECENT:]):
            if op is made:
                return text_object(class_of(text), made.arguments[0]), made.arguments[1], made.arguments[2]
            if isinstance(op, ops.AnyLoop | ops.Block) or (isinstance(op, ops.Builtin) and "append" in op.function):
                break
    return None


def length(ctx: Context, text: Abstract) -> Value:
    if isinstance(text, Const) or is_character(text):
        return as_value(len(text.value) if isinstance(text, Const) else 1)
    if isinstance(text, Text) and not direct.has_objects(ctx):
        return ctx.b.bounded(ctx.b.length_of(text.value), 0, MAX_SIZE)
    if sliced := _as_slice(ctx, text):
        return ctx.b.bounded(ctx.b.subtract(sliced[2], sliced[1]), 0, MAX_SIZE)
    return ctx.b.dim(_contents(ctx, text), 0)


def code_at(ctx: Context, text: Abstract, index: Value) -> Value:
    """At an index that is in range and not negative."""
    b = ctx.b
    if is_character(text):
        return code_of(b, text)
    if sliced := _as_slice(ctx, text):
        text, index = sliced[0], b.add(sliced[1], index)
    code = b.cast(b.load(contents := _contents(ctx, text), [index]), I64)
    if contents.array_type.dense:
        return code
    unused = b.subtract(32, b.multiply(b.bounded(b.pure(ops.Stride(contents, 0), I64), 1, 4), 8))
    return b.bounded(b.apply("right_shift", code, unused), 0, sys.maxunicode)


def _letter_of(ctx: Context, text: str, index: Value) -> Abstract:
    """Of a constant with few letters, it is a choice among those, on each of which all else folds."""
    alphabet = sorted(set(text))
    if not 0 < len(alphabet) <= MAX_OPTIONS:
        return character(code_at(ctx, Const(text), index))
    tags = literals.table(ctx, np.array([alphabet.index(letter) for letter in text], np.uint8))
    tag = ctx.b.bounded(ctx.b.cast(ctx.b.load(tags.value, [index]), I64), 0, len(alphabet) - 1)
    return Choice(tag, tuple(map(Const, alphabet))) if len(alphabet) > 1 else Const(alphabet[0])


@rule(str.__len__, bytes.__len__)
def length_(ctx: Context, text: Abstract, /) -> Abstract:
    if not is_text(text):
        raise Unsupported(Reason.OPERAND(text))
    return python_number(length(ctx, text))


def span_of(ctx: Context, index: Virtual, size: Value) -> tuple[Value, Value] | None:
    """The start and stop of a slice with a step of 1."""
    if index.items[2] not in (NONE, Const(1)):
        return None
    start, _, count = slice_range(ctx, index, size)
    return (start := ctx.b.minimum(start, size)), ctx.b.add(start, count)


def slice_of(ctx: Context, whole: Abstract, index: Virtual, size: Value) -> Abstract:
    """For a text or a buffer."""
    if class_of(whole) in (str, bytes, bytearray) and (span := span_of(ctx, index, size)):
        return direct.like(whole, builtin(ctx, "substring", box(ctx, whole), *span))
    return direct.like(whole, direct.call(ctx, operator.getitem, whole, index))


@rule(str.__getitem__, bytes.__getitem__)
def get_item(ctx: Context, text: Abstract, index: Abstract, /) -> Abstract:
    texts.work_on(ctx, text)
    cls, size = class_of(text), integer(ctx, length_(ctx, text))
    if made_by(index, slice):
        if index.items == (NONE, NONE, Const(-1)):
            return direct.like(text, builtin(ctx, "reverse", box(ctx, text)))
        return slice_of(ctx, text, index, size)
    if (number := as_scalar(index)) and not number.type.is_integer and class_of(index) is not bool:
        direct.fail_as(ctx, operator.getitem, text, index)
    place = checked_index(ctx, integer(ctx, index), size, f"{'string ' * (cls is str)}index out of range")
    if cls is bytes:
        return python_number(code_at(ctx, text, place))
    return (
        _letter_of(ctx, text.value, place)
        if isinstance(text, Const) and not _is_long(ctx, text)
        else character(code_at(ctx, text, place))
    )


@rule(ord, splits=False)
def ord_(ctx: Context, letter: Abstract, /) -> Abstract:
    if is_character(letter):
        return python_number(code_of(ctx.b, letter))
    if isinstance(letter, Choice):
        return each_option(ctx, letter, lambda one: ord_(ctx, one))
    is_single = ctx.b.equal(integer(ctx, length_(ctx, letter)), 1)
    unless(ctx, is_single, lambda: direct.fail_as(ctx, ord, letter))
    return python_number(code_at(ctx, letter, as_value(0)))


@rule(chr)
def chr_(ctx: Context, number: Abstract, /) -> Abstract:
    b, code = ctx.b, integer(ctx, number)
    is_valid = b.all(b.at_least(code, 0), b.at_most(code, sys.maxunicode))
    unless(ctx, is_valid, lambda: direct.fail_as(ctx, chr, number))
    return character(code)


def is_among(ctx: Context, code: Value, belongs: Callable[[str], bool]) -> Value:
    """Whether it is one of the ASCII characters of which that holds."""
    b, members = ctx.b, [belongs(chr(k)) for k in range(ASCII)]
    if sum(members) <= 2:
        return b.any(*(b.equal(code, k) for k, is_member in enumerate(members) if is_member))
    return b.load(literals.table(ctx, np.array([*members, False])).value, [b.minimum(code, ASCII)])


@rule(str.__contains__, splits=1)
def contains(ctx: Context, text: Abstract, part: Abstract, /) -> Abstract:
    require_class(text, str)
    if (folded := fold(ctx, operator.contains, [text, part], {})) is not None:
        return folded
    if is_character(part) and isinstance(text, Const) and text.value.isascii():
        return python_number(is_among(ctx, code_of(ctx.b, part), text.value.__contains__))
    if any(class_of(option) is not str for option in options_of(part)):
        return direct.number(ctx, bool, direct.call(ctx, operator.contains, text, part))
    return python_number(ctx.b.at_least(find(ctx, text, part, as_value(0), length(ctx, text), 1), 0))


def find(ctx: Context, text: Abstract, part: Abstract, start: Value, stop: Value, direction: int) -> Value:
    function, sought = ("find_character", code_of(ctx.b, part)) if is_character(part) else ("find", box(ctx, part))
    return ctx.b.bounded(builtin(ctx, function, box(ctx, text), sought, start, stop, direction), -1, MAX_SIZE)


# Operators


def _equal(ctx: Context, a: Abstract, b: Abstract) -> Value:
    builder = ctx.b
    if is_character(a) or _as_slice(ctx, a):
        a, b = b, a
    if not direct.has_objects(ctx) and isinstance(a, Text) and isinstance(b, Const):
        return builder.is_same(a.value, b.value)
    if (alike := builder.equal(length(ctx, a), length(ctx, b))) == FALSE:
        return FALSE
    if is_character(b):
        code = code_of(builder, b)
        same = either(ctx, alike, lambda: python_number(code_at(ctx, a, as_value(0))), lambda: Const(-1))
        return builder.equal(integer(ctx, same), code)
    if sliced := _as_slice(ctx, b):
        is_there = partial(builtin, ctx, "equal_at", sliced[0].value, sliced[1], box(ctx, a))
        return builder.cast(
            integer(ctx, either(ctx, alike, lambda: python_number(is_there()), lambda: Const(False))), BOOL
        )
    return builtin(ctx, "equal", box(ctx, a), box(ctx, b))


def _compare(ctx: Context, name: str, a: Abstract, b: Abstract) -> Value:
    builder = ctx.b
    if is_character(a) and is_character(b):
        return builder.apply(_COMPARISONS[name], code_of(builder, a), code_of(builder, b))
    if name in ("eq", "ne"):
        return _equal(ctx, a, b) if name == "eq" else builder.invert(_equal(ctx, a, b))
    return builder.apply(_COMPARISONS[name], builtin(ctx, "compare", box(ctx, a), box(ctx, b)), 0)


def append(ctx: Context, text: Abstract, piece: Abstract) -> Abstract:
    """`text + piece`, which takes time only for the piece if nothing else needs the text."""
    cls = class_of(options_of(text)[0])
    if is_data(text) and is_data(piece):
        return ctx.call(Const(operator.add), text, piece)
    direct.require_objects(ctx)
    room = integer(ctx, text.items[1]) if made_by(text, growing) else 0
    if is_character(piece):
        whole, room = direct.results_of(
            ctx, ops.Builtin, "append_character", box(ctx, text), room, code_of(ctx.b, piece)
        )
    else:
        whole, room = direct.results_of(ctx, ops.Builtin, "append", box(ctx, text), room, box(ctx, piece))
    return Virtual(growing, (text_object(cls, whole), python_number(room)))


def _replace_variable(ctx: Context, old: Abstract, new: Abstract) -> None:
    """For `text += piece`. Neither a snapshot nor the variable may hold on to the old text, or it has to be copied."""
    position = ctx.position
    following = position.basic_block.instructions[position.step + 1 : position.step + 2]
    if position.activation.resumable and following and following[0].opcode == "move":
        name, result = following[0].target or "", position.basic_block.instructions[position.step].target
        if following[0].operands[0] == result and not name.startswith("$"):
            ctx.side_effect()
            if ctx.state.registers.get(name) == old:
                ctx.set_registers(ctx.state.registers | {name: new})


@rule(texts.operate, splits=False)
def operate(ctx: Context, operation: Const, in_place: Const, a: Abstract, b: Abstract, /) -> Abstract:
    """The operands are choices only among texts of one class."""
    name, (left, right) = operation.value, (class_of(options_of(x)[0]) for x in (a, b))
    if left is str and (name == "mod" or (name == "add" and right is str and direct.is_message(ctx))):
        return ctx.call(Const(getattr(str, f"__{name}__")), a, b)
    if left is right and left in (str, bytes) and name in _COMPARISONS:
        return python_number(_compare(ctx, name, a, b))
    if left is right and left in (str, bytes) and name == "add":
        _replace_variable(ctx, a, joined := append(ctx, a, b))
        return joined
    if name in ("eq", "ne") and left in _NEVER_EQUAL and right in _NEVER_EQUAL:
        return Const(name == "ne")
    if name in ("eq", "ne") and str in (left, right):
        if (number := as_scalar(a) or as_scalar(b)) and number.type.kind in "biufc":  # NumPy gives its own bool
            return Const(getattr(operator, name)(number.type.dtype.type(0), ""))
    if name == "mul":
        a, b = (python_number(integer(ctx, x)) if (n := as_scalar(x)) and n.type.is_integer else x for x in (a, b))
    if not all(is_text_or_buffer(x) or class_of(x) in _NEVER_EQUAL for x in (a, b)):  # it may have its own operator
        raise Unsupported(Reason.OPERATOR(SYMBOLS[name], a, b))
    if in_place.value and left is bytearray and right in (bytes, bytearray) and name == "add":
        return ctx.call(Const(bytearray.__iadd__), a, b)
    if in_place.value and isinstance(a, Buffer) and a.cls is not bytes and name in ("add", "mul"):
        direct.change(ctx, getattr(operator, f"i{name}"), a, b)
        return a
    found = direct.call(ctx, getattr(operator, f"__{'i' * in_place.value}{name}__"), a, b)
    return (
        direct.number(ctx, bool, found)
        if name in _COMPARISONS
        else direct.like(a if is_text_or_buffer(a) else b, found)
    )


@rule(texts.parse)
def parse(ctx: Context, cls: Const, text: Abstract, /, *base: Abstract) -> Abstract:
    if cls.value is float:
        return direct.number(ctx, float, direct.call(ctx, float, text))
    b, radix = ctx.b, base[0] if base else Const(10)
    if not is_text(text) or not (class_of(radix) is int and isinstance(radix, Const) and 2 <= radix.value <= 36):
        return direct.any_int(ctx, direct.call(ctx, int, text, *base))
    sliced = _as_slice(ctx, text)
    if is_character(text):
        number = b.subtract(code_of(b, text), ord("0"))
        is_plain = b.all(b.at_least(number, 0), b.less(number, min(radix.value, 10)))
    else:
        whole, start, stop = sliced or (text, as_value(0), length(ctx, text))
        number = builtin(ctx, "number_in", box(ctx, whole), start, stop, radix.value)
        is_plain = b.apply("not_equal", number, NO_NUMBER)

    def by_python() -> Abstract:
        """A slice is taken again, so that the usual path needs no object for it."""
        given = direct.like(text, builtin(ctx, "substring", sliced[0].value, *sliced[1:])) if sliced else text
        found = direct.call(ctx, int, given, *base)
        return direct.number(ctx, int, found) if is_character(text) else direct.any_int(ctx, found)

    return either(ctx, is_plain, lambda: python_number(number), by_python)

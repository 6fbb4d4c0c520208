"""Strings: messages, constant ones, and the characters of others."""

from __future__ import annotations

import functools
import math
import operator
import sys
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.ir import ops
from jitfront.ir.types import I64
from jitfront.library.arrays.indexing import checked_index
from jitfront.library.arrays.operands import fixed_items, integer
from jitfront.library.language.objects import about_to_raise
from jitfront.library.primitives import require_class
from jitfront.specialise import containers, literals
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import cases
from jitfront.specialise.materialise import box
from jitfront.specialise.raising import check, fail_with
from jitfront.specialise.registry import rule
from jitfront.specialise.side_exits import exit_if_possible_unless
from jitfront.specialise.values import (
    Abstract,
    Const,
    Scalar,
    Text,
    Virtual,
    as_scalar,
    class_of,
    concrete,
    is_data,
    make_tuple,
    parts,
    python_number,
    substitute,
    tuple_items,
)

_MAX_ALPHABET = 8  # as many as a choice has options


def _text(function: Any, ctx: Context, /, *arguments: Abstract) -> Abstract:
    """Text is only built where Python comes to need it, so nothing in it may change before then."""
    if not about_to_raise(ctx):
        for argument in arguments:
            if not (is_data(argument) or as_scalar(argument) or class_of(argument) is str):
                raise Unsupported(Reason.OPERAND(argument))
        if not all(map(is_data, arguments[1:])) and function is not protocol.join_strings:
            raise Unsupported(Reason.TEXT("a format that is not known when compiling"))
    if function is not protocol.join_strings:
        _try_out(ctx, function, arguments)
    elif all(map(is_data, arguments)):
        return Const(function(*map(concrete, arguments)))
    return Virtual(function, arguments)


def _try_out(ctx: Context, function: Any, arguments: tuple[Abstract, ...]) -> None:
    """A format that does not suit the types must fail here, since the text may never be built."""
    example = _example(arguments[0]) if arguments else None
    if example is None or not all(map(is_data, arguments[1:])):
        return
    if function is format and arguments[1:] and as_scalar(arguments[0]) and str(concrete(arguments[1])).endswith("c"):
        raise Unsupported(Reason.TEXT("the character of a code that is not known when compiling"))
    try:
        function(*map(concrete, (example, *arguments[1:])))
    except (TypeError, ValueError) as error:
        fail_with(ctx, error)


def _example(value: Abstract) -> Abstract | None:
    """A constant of its type, if it is text, a number or a tuple of them."""
    if is_data(value):
        return value
    if (items := tuple_items(value)) is not None:
        examples = list(filter(None, map(_example, items)))
        return make_tuple(examples) if len(examples) == len(items) else None
    if isinstance(value, Scalar) and value.type.is_logical:
        return Const(np.zeros((), value.type.dtype)[()])
    cls = class_of(value)
    return Const(cls(1)) if cls and (cls is str or as_scalar(value)) else None


for _function in (format, str, repr, ascii, protocol.join_strings):
    rule(_function, splits=False)(functools.partial(_text, _function))


def _message(function: Any, ctx: Context, /, *arguments: Abstract) -> Abstract:
    """Text from `%`, `+` or `format`, for an exception."""
    if not about_to_raise(ctx):
        raise Unsupported(Reason.TEXT("building a string, other than for an exception"))
    if is_data(arguments[0]) and (examples := _example(make_tuple(arguments))):
        try:
            function(*concrete(examples))
        except (TypeError, ValueError, LookupError, AttributeError, OverflowError) as error:
            raise Unsupported(Reason.TEXT(f"a message that may fail to build ({error})")) from None
        _require_formattable(ctx, function, arguments)
    return Virtual(str, (Virtual(function, arguments),))  # the outer call makes its class known


def _require_formattable(ctx: Context, function: Any, arguments: tuple[Abstract, ...]) -> None:
    """`%d` fails for a float that is not finite, and `%c` for an int that is no character."""
    b, whole = ctx.b, make_tuple(arguments)
    for number in dict.fromkeys(part for part in parts(whole) if isinstance(part, Scalar)):
        cls = class_of(number)
        if number.type.kind not in "fi" or cls is None:
            continue
        worst = Const(cls(math.inf if number.type.kind == "f" else -1))
        examples = _example(substitute(whole, lambda part: worst if part == number else part))  # noqa: B023
        try:
            function(*concrete(examples or whole))
        except OverflowError:
            if number.type.kind == "f":
                exit_if_possible_unless(ctx, b.apply("isfinite", number.value), Reason.NOT_FINITE)
            else:
                code = b.cast(number.value, I64)
                is_character = b.all(b.at_least(code, 0), b.at_most(code, sys.maxunicode))
                exit_if_possible_unless(ctx, is_character, Reason.OUT_OF_RANGE)


rule(str.format, splits=False)(functools.partial(_message, str.format))
rule(str.__add__, splits=False)(functools.partial(_message, str.__add__))
rule(str.__mod__, splits=False)(functools.partial(_message, operator.mod))  # which heeds a subclass's `__rmod__`


@rule(str.join)
def join(ctx: Context, separator: Abstract, pieces: Abstract, /) -> Abstract:
    known = make_tuple(fixed_items(ctx, pieces, "what is joined"))
    if not is_data(known) or not is_data(separator):
        raise Unsupported(Reason.TEXT("joining strings that are not known when compiling"))
    return ctx.call(Const(str.join), separator, known)


@rule(str.split)
def split(ctx: Context, /, *arguments: Abstract) -> Abstract:
    try:
        pieces = str.split(*ctx.constant(make_tuple(arguments), "what is split"))
    except (TypeError, ValueError) as error:
        fail_with(ctx, error)
    if len(pieces) > containers.MAX_ITEMS and ctx.decisions.leave_to_run_time(ctx.site):
        raise Unsupported(Reason.TOO_LARGE("a split", containers.MAX_ITEMS, "pieces"))
    return containers.new_list(ctx, [Const(piece) for piece in pieces])


@rule(str.__getitem__)
def character(ctx: Context, string: Abstract, index: Abstract, /) -> Abstract:
    """Of a constant with few letters, it is a choice among those, on each of which all else folds."""
    require_class(string, str)
    text = "" if isinstance(string, Text) else ctx.constant(string, "the string")
    alphabet = sorted(set(text))
    length = integer(ctx, ctx.call(Const(len), string))
    place = checked_index(ctx, integer(ctx, index), length, "string index out of range")
    if 0 < len(alphabet) <= _MAX_ALPHABET:
        tags = literals.table(ctx, np.array([alphabet.index(letter) for letter in text], np.uint8))
        tag = ctx.b.cast(ctx.b.load(tags.value, [place]), I64)
        return cases(ctx, [(ctx.b.equal(tag, k), lambda x=x: Const(x)) for k, x in enumerate(alphabet)])
    return Text(box(ctx, Virtual(operator.getitem, (string, python_number(place)))))


@rule(ord)
def code_point(ctx: Context, letter: Abstract, /) -> Abstract:
    if not isinstance(letter, Text):
        raise Unsupported(Reason.OPERAND(letter))
    check(ctx, ctx.b.equal(ctx.b.length_of(letter.value), 1), TypeError, "ord() expected a character")
    code = ctx.b.emit(ops.Unbox(box(ctx, Virtual(ord, (letter,))), python=True, writeable=True), I64).result
    return python_number(ctx.b.bounded(code, 0, sys.maxunicode))

"""Formatting: `str`, `format`, `%` and f-strings. The message of an exception is built only if Python needs it."""

from __future__ import annotations

import functools
import math
import operator
import re
import sys
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.ir.text_functions import PREFIXED, UPPER
from jitfront.ir.types import I64
from jitfront.library.language import direct_calls as direct
from jitfront.library.language.objects import about_to_raise
from jitfront.library.language.strings import append
from jitfront.library.language.text_methods import require_builtin_codec
from jitfront.library.primitives import require_class
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import split
from jitfront.specialise.folding import fold
from jitfront.specialise.raising import fail_with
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
    options_of,
    parts,
    substitute,
    tuple_items,
)

_OF_INTS = re.compile(r"(0\d{1,4})?([bodxX]?)")
_BASES = {"b": 2, "o": 8, "d": 10, "": 10, "x": 16, "X": 16}


def _text(function: Any, ctx: Context, /, *arguments: Abstract) -> Abstract:
    if function is protocol.join_strings and all(map(is_data, arguments)):
        return Const(function(*map(concrete, arguments)))
    if not direct.is_message(ctx):
        if function is protocol.join_strings:
            return _concatenated(ctx, arguments)
        return split(ctx, arguments[:1], lambda first: _converted(ctx, function, *first, *arguments[1:]))
    if not about_to_raise(ctx):
        _require_immutable(arguments)
        if not all(map(is_data, arguments[1:])) and function is not protocol.join_strings:
            raise Unsupported(Reason.TEXT("a format that is not known when compiling"))
    if function is not protocol.join_strings:
        _try_out(ctx, function, arguments)
    return Virtual(function, arguments)


def _require_immutable(arguments: tuple[Abstract, ...]) -> None:
    for argument in arguments:
        if (items := tuple_items(argument)) is not None:
            _require_immutable(items)
        elif not (is_data(argument) or as_scalar(argument) or class_of(argument) is str):
            raise Unsupported(Reason.OPERAND(argument))


def _concatenated(ctx: Context, pieces: tuple[Abstract, ...]) -> Abstract:
    for piece in pieces:
        for option in options_of(piece):
            require_class(option, str)
    return functools.reduce(functools.partial(append, ctx), pieces)


def _converted(ctx: Context, function: Any, value: Abstract = Const(""), *options: Abstract) -> Abstract:
    if (folded := fold(ctx, function, [value, *options], {})) is not None:
        return folded
    spec = "" if not options else options[0].value if function is format and isinstance(options[0], Const) else None
    if len(options) <= (function is format) and type(spec) is str:
        if class_of(value) is str and function in (str, format) and not spec:
            return value
        if class_of(value) is int and (number := as_scalar(value)) and (fields := _OF_INTS.fullmatch(spec)):
            width, letter = int(fields[1] or 0), fields[2]
            return Text(direct.builtin(ctx, "digits", number.value, _BASES[letter], width, UPPER * (letter == "X")))
    if function is str and 0 < len(options) < 3:
        require_builtin_codec(ctx, *options)
    return Text(direct.call(ctx, function, value, *options))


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


def _message(function: Any, ctx: Context, /, *arguments: Abstract, **keywords: Abstract) -> Abstract:
    """Text from `%`, `+` or `format`."""
    if keywords or not direct.is_message(ctx):
        return Text(direct.call(ctx, function, *arguments, **keywords))
    if not about_to_raise(ctx):
        _require_immutable(arguments)
        if function is not str.__add__ and not is_data(arguments[0]):
            raise Unsupported(Reason.TEXT("a format that is not known when compiling"))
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


def _in_base(function: Any, base: int, ctx: Context, value: Abstract, /) -> Abstract:
    if class_of(value) is int and (number := as_scalar(value)):
        return Text(direct.builtin(ctx, "digits", number.value, base, 0, PREFIXED))
    return Text(direct.call(ctx, function, value))


for _in_a_base, _base in ((bin, 2), (oct, 8), (hex, 16)):
    rule(_in_a_base)(functools.partial(_in_base, _in_a_base, _base))

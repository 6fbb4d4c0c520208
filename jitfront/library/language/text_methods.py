"""The methods of `str`, and those that `bytes` and `bytearray` share with it. Most are direct calls."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.builder import as_value
from jitfront.ir.graph import Value
from jitfront.ir.types import MAX_SIZE
from jitfront.library.arrays.operands import integer
from jitfront.library.language import direct_calls as direct
from jitfront.library.language import strings
from jitfront.library.language.direct_calls import builtin
from jitfront.library.language.strings import ASCII
from jitfront.library.primitives import require_class, require_type
from jitfront.specialise import containers
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import either
from jitfront.specialise.makers import frozen
from jitfront.specialise.materialise import box
from jitfront.specialise.raising import check, fail_with
from jitfront.specialise.registry import rule
from jitfront.specialise.texts import character, code_of, is_character
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Buffer,
    Const,
    External,
    NativeList,
    Text,
    Virtual,
    VirtualContainer,
    as_scalar,
    class_of,
    concrete,
    is_data,
    make_tuple,
    python_number,
)

Rule = Callable[..., Abstract]

_CLASSES: tuple[Any, ...] = (str, bytes, bytearray)
_CODECS = "utf-8 utf8 ascii us-ascii latin-1 latin1 iso-8859-1 utf-16 utf16 utf-32 utf32".split()
_BYTES_TABLE, _STR_TABLE = bytes.maketrans, str.maketrans  # the disk cache finds a static method only by such a name
_ERRORS = tuple(map(Const, ("strict", "ignore", "replace")))


def _each(names: str, *classes: Any) -> Callable[[Rule], Rule]:
    """Give these methods a rule, which takes the method first."""

    def register(function: Rule) -> Rule:
        def checked(method: Any, ctx: Context, text: Abstract, /, *arguments: Abstract, **keywords: Abstract) -> Any:
            require_class(text, method.__objclass__)
            return function(method, ctx, text, *arguments, **keywords)

        for method in direct.methods(names, *classes or _CLASSES):
            rule(method)(partial(checked, method))
        return function

    return register


@_each("capitalize center copy expandtabs ljust rjust title translate zfill")
@_each("lstrip rstrip strip removeprefix removesuffix")
@_each("lower upper swapcase replace", bytes, bytearray)
def _changed(method: Any, ctx: Context, text: Abstract, /, *arguments: Abstract, **keywords: Abstract) -> Abstract:
    if method is str.translate and [*map(type, arguments)] == [External] and class_of(arguments[0]) is dict:
        return Text(direct.call_trusting(ctx, method, text, *arguments))
    return direct.like(text, direct.call(ctx, method, text, *arguments, **keywords))


@_each("lower upper casefold swapcase", str)
def _in_case(method: Any, ctx: Context, text: Abstract, /) -> Abstract:
    if not is_character(text):
        return _changed(method, ctx, text)
    b, code = ctx.b, code_of(ctx.b, text)

    def in_ascii() -> Abstract:
        changes = strings.is_among(ctx, code, lambda letter: method(letter) != letter)
        return character(b.select(changes, b.apply("bitwise_xor", code, ord("a") - ord("A")), code))

    return either(ctx, b.less(code, ASCII), in_ascii, lambda: _changed(method, ctx, text))


@_each("isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper")
@_each("startswith endswith", bytes, bytearray)
def _test(method: Any, ctx: Context, text: Abstract, /, *arguments: Abstract) -> Abstract:
    def by_python() -> Abstract:
        return direct.number(ctx, bool, direct.call(ctx, method, text, *arguments))

    if arguments or not is_character(text) or not method.__name__.startswith("is"):
        return by_python()
    code = code_of(ctx.b, text)
    return either(ctx, ctx.b.less(code, ASCII), lambda: python_number(strings.is_among(ctx, code, method)), by_python)


@_each("find rfind index rindex count", bytes, bytearray)
def _place(method: Any, ctx: Context, text: Abstract, /, *arguments: Abstract) -> Abstract:
    return python_number(
        ctx.b.bounded(direct.number(ctx, int, direct.call(ctx, method, text, *arguments)).value, -1, MAX_SIZE)
    )


@_each("find rfind index rindex count startswith endswith", str)
def _search(method: Any, ctx: Context, text: Abstract, part: Abstract, /, *bounds: Abstract) -> Abstract:
    b, name = ctx.b, method.__name__
    if (
        class_of(part) is not str
        or len(bounds) > 2
        or not all(x == NONE or (class_of(x) is int and as_scalar(x)) for x in bounds)
    ):
        return (_test if name.endswith("with") else _place)(method, ctx, text, part, *bounds)
    size, direction = strings.length(ctx, text), -1 if name in ("rfind", "rindex", "startswith") else 1

    def from_start(bound: Abstract, default: Value) -> Value:
        place = default if bound == NONE else integer(ctx, bound)
        return b.select(b.less(place, 0), b.maximum(b.add(b.minimum(place, 0), size), 0), place)

    start, stop = map(from_start, (*bounds, NONE, NONE), (as_value(0), size))
    if name == "count":
        return python_number(b.bounded(builtin(ctx, name, box(ctx, text), box(ctx, part), start, stop), 0, MAX_SIZE))
    if name.endswith("with"):
        return python_number(builtin(ctx, "has_at_end", box(ctx, text), box(ctx, part), start, stop, direction))
    place = strings.find(ctx, text, part, start, b.minimum(stop, size), direction)
    if name.endswith("index"):
        check(ctx, b.at_least(place, 0), ValueError, "substring not found")
    return python_number(place)


@_each("replace", str)
def _replace(method: Any, ctx: Context, text: Abstract, /, *arguments: Abstract, **keywords: Abstract) -> Abstract:
    if keywords or [*map(class_of, arguments)] != [str, str]:
        return _changed(method, ctx, text, *arguments, **keywords)
    return Text(builtin(ctx, "replace", *(box(ctx, x) for x in (text, *arguments)), -1))


@_each("split rsplit splitlines")
def _split(method: Any, ctx: Context, text: Abstract, /, *arguments: Abstract, **keywords: Abstract) -> Abstract:
    if all(map(is_data, (text, *arguments, *keywords.values()))):
        try:
            pieces = method(*map(concrete, (text, *arguments)), **dict(zip(keywords, map(concrete, keywords.values()))))
        except (TypeError, ValueError) as error:
            fail_with(ctx, error)
        if len(pieces) <= containers.MAX_ITEMS or not ctx.decisions.leave_to_run_time(ctx.site):
            return containers.new_list(ctx, [Const(piece) for piece in pieces])
    return direct.list_like(ctx, text, direct.call(ctx, method, text, *arguments, **keywords))


@_each("partition rpartition")
def _partition(method: Any, ctx: Context, text: Abstract, separator: Abstract, /) -> Abstract:
    if class_of(text) is bytes:  # which gives the separator back as it is
        require_class(separator, bytes)
    found = direct.call(ctx, method, text, separator)
    return make_tuple(direct.like(text, ctx.b.fetch("index", found, as_value(k))) for k in range(3))


@_each("join")
def _join(method: Any, ctx: Context, separator: Abstract, pieces: Abstract, /) -> Abstract:
    if isinstance(pieces, VirtualContainer) and pieces.cls is list:
        if is_data(separator) and is_data(known := make_tuple(ctx.content(pieces).items)):
            return ctx.call(Const(method), separator, known)
    if isinstance(pieces, External) and class_of(pieces) in (list, tuple) and method is str.join:
        return Text(direct.call_trusting(ctx, method, separator, pieces))
    if isinstance(pieces, NativeList):  # nothing can resize it meanwhile, so its loop can be a counted one
        pieces = Virtual(frozen, (pieces,))
    return ctx.call(Const(_joined), separator, pieces)


def _joined(separator: Any, pieces: Any) -> Any:
    if type(separator) is not str and not isinstance(pieces, (list, tuple)):
        pieces = list(pieces)  # a generator may change a `bytearray` that it has given
    text, is_later = separator[:0], False
    for piece in pieces:
        require_type(piece, str if type(separator) is str else (bytes, bytearray), "a piece of text")
        if len(separator) and is_later:
            text += separator
        text += piece
        is_later = True
    return text


@_each("encode decode")
def recode(method: Any, ctx: Context, text: Abstract, /, *arguments: Abstract, **keywords: Abstract) -> Abstract:
    if len(arguments) + len(keywords) <= 2 and keywords.keys() <= {"encoding", "errors"}:
        require_builtin_codec(ctx, **dict(zip(("encoding", "errors"), arguments)) | keywords)
    found = direct.call(ctx, method, text, *arguments, **keywords)
    return Buffer(found) if method is str.encode else Text(found)


def require_builtin_codec(ctx: Context, encoding: Abstract = Const("utf-8"), errors: Abstract = _ERRORS[0]) -> None:
    """Any other may be the user's."""
    name = str(ctx.constant(encoding, "the encoding")).lower().replace("_", "-")
    if name not in _CODECS or errors not in _ERRORS:
        raise Unsupported(Reason.OPTION("this encoding or way to handle errors"))


@rule(bytes.maketrans)
def table_of_bytes(ctx: Context, old: Abstract, new: Abstract, /) -> Abstract:
    return Buffer(direct.call(ctx, _BYTES_TABLE, old, new))


@rule(str.maketrans)
def table_of_codes(ctx: Context, old: Abstract, new: Abstract, /, *dropped: Abstract) -> Abstract:
    example = ctx.decisions.stand_ins.setdefault(containers.creation_site(ctx), {})
    return External(direct.call(ctx, _STR_TABLE, old, new, *dropped), example, None)


@_each("hex", bytes, bytearray, memoryview)
def _hex(method: Any, ctx: Context, data: Abstract, /, *arguments: Abstract, **keywords: Abstract) -> Abstract:
    return Text(direct.call(ctx, method, data, *arguments, **keywords))


@_each("__contains__", bytes, bytearray)
def _contains(_: Any, ctx: Context, data: Abstract, part: Abstract, /) -> Abstract:
    if isinstance(data, Const) and data.value.isascii() and class_of(part) is int and (number := as_scalar(part)):
        is_byte = ctx.b.all(ctx.b.at_least(number.value, 0), ctx.b.less(number.value, 256))
        check(ctx, is_byte, ValueError, "byte must be in range(0, 256)")
        return python_number(strings.is_among(ctx, number.value, lambda letter: ord(letter) in data.value))
    return direct.number(ctx, bool, direct.call(ctx, operator.contains, data, part))

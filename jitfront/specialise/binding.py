"""What a function value is made of, and how a call's arguments reach its parameters."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from types import CodeType, FunctionType

from jitfront.diagnostics.reasons import Reason
from jitfront.specialise import containers, externals
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.side_exits import side_exit
from jitfront.specialise.state import Registers
from jitfront.specialise.values import NONE, Abstract, Const, External, Virtual, home_of, lift, make_tuple, tuple_items

_FIELDS = ("__code__", "__globals__", "__defaults__", "__kwdefaults__", "__closure__")  # as make_function takes them


def function_field(ctx: Context, function: Abstract, name: str) -> Abstract:
    """A field of one of the library's functions, of one made in compiled code, or of a Python object."""
    if isinstance(function, Virtual):
        return function.items[_FIELDS.index(name)]
    if isinstance(function, External):
        return externals.read_attribute(ctx, function, name)
    assert isinstance(function, Const)
    return lift(getattr(function.value, name))


def code_of(ctx: Context, function: Abstract) -> CodeType:
    code = function_field(ctx, function, "__code__")
    if not isinstance(code, Const):
        raise Unsupported(Reason.UNKNOWN("a function"))
    assert isinstance(code.value, CodeType)
    return code.value


def globals_of(function: Abstract) -> Abstract:
    """The maker for a function's globals, which keeps the function itself at hand, and with it the builtins."""
    return Virtual(namespace, (function,))


def namespace(function: FunctionType) -> dict[str, object]:
    return function.__globals__


def parameter_names(code: CodeType) -> tuple[str, ...]:
    starred = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]


def bind(
    ctx: Context, function: Abstract, code: CodeType, arguments: Sequence[Abstract], keywords: Registers
) -> Registers:
    names, count = parameter_names(code), code.co_argcount
    named = names[: count + code.co_kwonlyargcount]
    bound = dict(zip(names[:count], arguments))
    extra: list[tuple[Abstract, Abstract]] = []
    for name, value in keywords.items():
        if name in named[code.co_posonlyargcount :] and name not in bound:
            bound[name] = value
        elif code.co_flags & inspect.CO_VARKEYWORDS and name not in named[code.co_posonlyargcount :]:
            extra.append((Const(name), value))
        else:
            raise Unsupported(Reason.SIGNATURE(f"the argument {name!r}", call=_name_of(function, code)))
    if code.co_flags & inspect.CO_VARARGS:
        bound[names[len(named)]] = make_tuple(arguments[count:])
    elif len(arguments) > count:
        raise Unsupported(Reason.SIGNATURE(f"{len(arguments)} arguments", call=_name_of(function, code)))
    for place, name in enumerate(named):
        if name not in bound:
            bound[name] = _default(ctx, function, code, place, name)
    if code.co_flags & inspect.CO_VARKEYWORDS:
        bound[names[-1]] = containers.new_dict(ctx, extra)
    return bound


def _name_of(function: Abstract, code: CodeType) -> str | None:
    """None for one of the library's, which messages call by the name of what the user called."""
    return None if isinstance(home_of(function), Const) else f"{code.co_name}()"


def _default(ctx: Context, function: Abstract, code: CodeType, place: int, name: str) -> Abstract:
    def missing() -> Abstract:
        raise Unsupported(Reason.MISSING_ARGUMENT(name, call=_name_of(function, code)))

    if place < code.co_argcount:
        defaults = tuple_items(function_field(ctx, function, "__defaults__")) or ()
        return defaults[place - code.co_argcount] if code.co_argcount - place <= len(defaults) else missing()
    table = function_field(ctx, function, "__kwdefaults__")
    if isinstance(table, Const):
        return lift(table.value[name]) if table != NONE and name in table.value else missing()
    # If it is missing, Python reports the call.
    return containers.entry(ctx, table, Const(name), lambda: side_exit(ctx, Reason.ERROR))

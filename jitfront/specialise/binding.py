"""Entering a function: what its value is made of, how arguments reach its parameters, and its activation."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Sequence
from types import CodeType, FunctionType

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend.cfg import Unreadable, parameter_names
from jitfront.frontend.read import Form, read_cfg, read_library
from jitfront.ir.graph import Location
from jitfront.specialise import externals, tables
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.resumable import RESUMABLE
from jitfront.specialise.side_exits import side_exit
from jitfront.specialise.state import Activation, Position, Registers
from jitfront.specialise.values import NONE, Abstract, Const, External, Virtual, home_of, lift, make_tuple, tuple_items

MAX_DEPTH = 32
"""Inlined calls within one another, the library's included."""
_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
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
    """A function's globals. This keeps the function itself at hand, and with it the builtins."""
    return Virtual(namespace, (function,))


def namespace(function: FunctionType) -> dict[str, object]:
    return function.__globals__


def bind(
    ctx: Context, function: Abstract, code: CodeType, arguments: Sequence[Abstract], keywords: Registers
) -> Registers:
    count = code.co_argcount
    bound = dict(zip(code.co_varnames[:count], arguments))
    if count == len(arguments) and not (keywords or code.co_kwonlyargcount or code.co_flags & _STARRED):
        return bound
    names = parameter_names(code)
    named = names[: count + code.co_kwonlyargcount]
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
        raise Unsupported(Reason.SIGNATURE("too many arguments", call=_name_of(function, code)))
    for place, name in enumerate(named):
        if name not in bound:
            bound[name] = _default(ctx, function, code, place, name)
    if code.co_flags & inspect.CO_VARKEYWORDS:
        bound[names[-1]] = tables.new_dict(ctx, extra)
    return bound


def _name_of(function: Abstract, code: CodeType) -> str | None:
    """None for one of the library's, which messages call by the name of what the user called."""
    return None if isinstance(home_of(function), Const) else f"{code.co_name}()"


def _default(ctx: Context, function: Abstract, code: CodeType, place: int, name: str) -> Abstract:
    def missing() -> Abstract:
        call = _name_of(function, code)  # the library may lack a default that NumPy has
        raise Unsupported(Reason.MISSING_ARGUMENT(name, call=call) if call else Reason.OPTION(f"no argument {name!r}"))

    if place < code.co_argcount and isinstance(function, Const):
        values = function.value.__defaults__ or ()
        return lift(values[place - code.co_argcount]) if code.co_argcount - place <= len(values) else missing()
    if place < code.co_argcount:
        defaults = tuple_items(function_field(ctx, function, "__defaults__")) or ()
        return defaults[place - code.co_argcount] if code.co_argcount - place <= len(defaults) else missing()
    table = function_field(ctx, function, "__kwdefaults__")
    if isinstance(table, Const):
        return lift(table.value[name]) if table != NONE and name in table.value else missing()
    # If it is missing, Python reports the call.
    return tables.entry(ctx, table, Const(name), lambda: side_exit(ctx, Reason.ERROR))


def activate(
    ctx: Context, function: Abstract, code: CodeType, caller: Position | None, direct: bool, merged: bool = False
) -> Activation:
    """Read a function that is about to be inlined. `direct` says that the caller's instruction itself calls it.

    `merged` asks for a generator with its `yield`s merged.
    """
    home = home_of(function)
    if caller and caller.activation.depth >= MAX_DEPTH:
        raise Unsupported(Reason.TOO_DEEP(f"calls (more than {MAX_DEPTH})"))
    site = ctx.site if caller else None, id(code)
    may_exit = direct and caller is not None and caller.activation.takes_snapshots and has_python(ctx)
    form: Form | None = "merged" if merged else "PIJit" if isinstance(home, Const) else None
    try:
        if isinstance(home, Const) and not (may_exit and code in RESUMABLE):
            return Activation(function, home, read_library(code, home.value.__globals__), site, caller, direct)
        cfg = read_cfg(code, form or ctx.policy.mode, home.example.__globals__ if isinstance(home, External) else None)
    except Unreadable as error:
        if ctx.b.location is None:  # the jitted function itself
            ctx.b.location = Location(code.co_filename, error.line or code.co_firstlineno)
            raise Unsupported(error.why) from None
        raise Unsupported(Reason.INSIDE(error.why, f"{code.co_name}()")) from None
    activation = Activation(function, home, cfg, site, caller, direct)
    activation.form = form
    activation.exits_only = may_exit and not activation.resumable and not activation.structure.handlers
    if cfg.origin == "bytecode" and not activation.library:
        ctx.read_from_bytecode.add(code.co_qualname)
    ctx.note_use(code)
    if exposed := ctx.decisions.exposed.get(code):
        activation.structure = structure = copy.copy(activation.structure)
        structure.live = [[live | exposed for live in block] for block in structure.live]
    return activation

"""`try` and `with`."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.library.language.objects import special_method
from jitfront.specialise import handlers
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import split
from jitfront.specialise.decisions import Verdict
from jitfront.specialise.makers import caught_error
from jitfront.specialise.raising import fail
from jitfront.specialise.registry import TailCall, rule
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Const,
    Virtual,
    bound_method,
    concrete,
    lift,
    made_by,
    tuple_items,
)

_FLOAT_ERRORS = ("all", "divide", "over", "under", "invalid")


def _caught(ctx: Context, error: Abstract) -> Virtual:
    if not made_by(error, caught_error):
        ctx.decide(Verdict.HANDLE_IN_PYTHON)
    return error


@rule(protocol.push_exception, splits=False)
def push_exception(ctx: Context, error: Abstract) -> Abstract:
    return handlers.open_block(ctx, handlers.ExceptBlock, _caught(ctx, error))


@rule(protocol.pop_exception, splits=False)
def pop_exception(ctx: Context, previous: Abstract) -> Abstract:
    return NONE


@rule(protocol.reraise, splits=False)
def reraise(ctx: Context, error: Abstract) -> Abstract:
    fail(ctx, _caught(ctx, error))


@rule(protocol.exception_matches, splits=False)
def exception_matches(ctx: Context, error: Abstract, expected: Abstract) -> Abstract:
    listed = (expected,) if (items := tuple_items(expected)) is None else items
    classes: tuple[Any, ...] = tuple(x.value if isinstance(x, Const) else None for x in listed)
    if not all(type(cls) is type and issubclass(cls, BaseException) for cls in classes):
        raise Unsupported(Reason.OPTION("these classes"))
    return split(ctx, _caught(ctx, error).items[:1], lambda cls: Const(issubclass(concrete(cls[0]), classes)))


@rule(np.errstate)
def errstate(ctx: Context, **settings: Abstract) -> Abstract:
    modes = {name: ctx.constant(mode, "the mode") for name, mode in settings.items()}
    if not all(name in _FLOAT_ERRORS and mode in ("ignore", "warn", None) for name, mode in modes.items()):
        raise Unsupported(Reason.ERRSTATE("np.errstate() with anything but 'ignore' and 'warn'", call="np.errstate()"))
    return Virtual(handlers.manager, (lift(tuple(modes.items())), Const(np.errstate)))


def _method(ctx: Context, manager: Abstract, name: str) -> Abstract:
    if (method := special_method(ctx, manager, name)) is None:
        raise Unsupported(Reason.WITH(manager))
    return method


@rule(protocol.exit_method)
def exit_method(ctx: Context, manager: Abstract) -> Abstract:
    if made_by(manager, handlers.manager):
        around = ctx.position.activation.cfg.blocks[ctx.position.block].handler
        return handlers.open_block(ctx, handlers.ManagedBlock, manager.items[0], Const(around), manager.items[1])
    return bound_method(_method(ctx, manager, "__exit__"), manager)


@rule(protocol.enter_context)
def enter_context(ctx: Context, manager: Abstract) -> Abstract | TailCall:
    return NONE if made_by(manager, handlers.manager) else TailCall(_method(ctx, manager, "__enter__"), (manager,), {})

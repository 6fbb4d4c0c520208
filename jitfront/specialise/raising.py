"""Raises the program's errors: by a jump to a compiled handler, by a side exit, or out of the graph."""

from __future__ import annotations

from typing import NoReturn

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.frontend.resume import with_traceback_at
from jitfront.ir import ops
from jitfront.ir.graph import Value
from jitfront.specialise import handlers
from jitfront.specialise.aborts import Diverged, Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import jump, unless
from jitfront.specialise.decisions import Verdict
from jitfront.specialise.keep_alive import still_needed
from jitfront.specialise.makers import caught_error
from jitfront.specialise.materialise import emit_materialised
from jitfront.specialise.side_exits import exit_unless, side_exit
from jitfront.specialise.values import NONE, Abstract, Const, Virtual, made_by, python_number


def under_handler(ctx: Context) -> bool:
    """Whether a handler waits, here or in a caller of the outlined function, or errors are treated as if one did."""
    return handlers.find_handler(ctx) is not None or unwinds_in_python(ctx)


def unwinds_in_python(ctx: Context) -> bool:
    """Whether even frames with no handler are rebuilt for an error. Only then do their finalisers run in order."""
    return ctx.makes_finalisers or bool(ctx.outline and ctx.outline.under_handler)


def fail(ctx: Context, error: Abstract) -> NoReturn:
    """Raise `error`. If a handler cannot be given it natively, Python takes over and meets it again."""
    assert ctx.b.kernel is None, "a kernel cannot fail"
    in_iterator = ctx.mapping or any(at.activation.on_yield for at in ctx.position.chain())
    if in_iterator and handlers.error_class(error) is StopIteration:
        raise Unsupported(Reason.IN_CALLBACK("StopIteration"))  # it ends a `map`; a generator makes it a RuntimeError
    places = Const(tuple((at.code, at.line) for at in reversed(ctx.user_positions())))
    context = handlers.being_handled(ctx)
    if found := handlers.find_handler(ctx):
        position, handler = found
        caught = handlers.as_caught(error, places, context)
        if caught and handlers.PARKED not in position.registers and not ctx.has(Verdict.HANDLE_IN_PYTHON):
            live = position.activation.structure.live[handler.block][0]
            ctx.set_registers(still_needed(ctx, position.registers | {handler.target: caught}, live, ctx.state.heap))
            jump(ctx, position.activation.labels[handler.block])
        if ctx.policy.fullgraph and handlers.PARKED not in position.registers:
            raise Unsupported(Reason.UNDER_HANDLER("an exception that only Python can build,"))
    if under_handler(ctx):
        side_exit(ctx, Reason.ERROR)
    if context != NONE and not made_by(error, caught_error):
        error = Virtual(caught_error, (NONE, error, places, context))
    elif not made_by(error, caught_error):
        error = Virtual(with_traceback_at, (error, places))
    if ctx.outline:
        ctx.outline.has_raise = True
    emit_materialised(ctx, ops.Raise, error)
    raise Diverged


def fail_with(ctx: Context, error: BaseException) -> NoReturn:
    """Raise a copy of an error that was met while compiling."""
    error.__traceback__ = error.__context__ = error.__cause__ = None
    fail(ctx, Virtual(handlers.copied_error, (Const(error),)))


def fail_unbound(ctx: Context, name: str, free: bool) -> NoReturn:
    fail(ctx, Virtual(protocol.unbound_error, (Const(name), Const(free))))


def check(ctx: Context, condition: Value, error: type[Exception], message: str, *fields: Abstract | Value) -> None:
    """Raise `error(message.format(*fields))` unless `condition` holds."""

    def otherwise() -> None:
        values = (python_number(field) if isinstance(field, Value) else field for field in fields)
        fail(ctx, Virtual(error, (Virtual(str.format, (Const(message), *values)) if fields else Const(message),)))

    unless(ctx, condition, otherwise)


def check_overflow(ctx: Context, overflows: Value) -> None:
    """Exit where a Python int outgrows 64 bits, or raise if Python may not take over."""
    if ctx.b.kernel is not None:
        return  # this is the library's index arithmetic, which the sizes bound
    if ctx.policy.fullgraph or (ctx.state.snapshot is None and _works_on_sizes(ctx)):
        check(ctx, ctx.b.invert(overflows), OverflowError, "Python int too large for compiled code, which has 64 bits")
    else:
        exit_unless(ctx, ctx.b.invert(overflows), Reason.INT_OVERFLOW)


def _works_on_sizes(ctx: Context) -> bool:
    """Whether this is the library's code for arrays, whose ints stay small, and not the user's or that for `sum`."""
    home = ctx.position.activation.namespace
    return isinstance(home, Const) and not home.value.__module__.startswith("jitfront.library.language.")

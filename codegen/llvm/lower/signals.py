"""Lowers the operations that say where errors go, and where signal handlers may run."""

from __future__ import annotations

from jitfront.codegen.llvm.emit import integer
from jitfront.codegen.llvm.lower.context import Context, Rules
from jitfront.codegen.runtime import frames
from jitfront.ir.graph import Op

RULES = Rules()


@RULES.of("try_begin")
def _try_begin(context: Context, op: Op) -> None:
    context.unwinding.begin()


@RULES.of("try_end")
def _try_end(context: Context, op: Op) -> None:
    """Errors jump straight into the `if` that follows, so there is nothing to compute."""


@RULES.of("take_error")
def _take_error(context: Context, op: Op) -> None:
    context.define(op.result, context.run("ptr", frames.take_error, context.frame, cold=True))


@RULES.of("check_signals")
def _check_signals(context: Context, op: Op) -> None:
    context.run_polling(frames.check_signals)


@RULES.of("defer_signals")
def _defer_signals(context: Context, op: Op) -> None:
    context.deferrals += 1
    if context.overdue is None:
        context.overdue = context.function.alloca("i1")
        context.function.store(integer(0, "i1"), context.overdue)


@RULES.of("resume_signals")
def _resume_signals(context: Context, op: Op) -> None:
    """An empty budget makes up for the polls that were passed over, or a loop might never get one."""
    function, overdue = context.function, context.overdue
    context.deferrals -= 1
    if overdue and not context.deferrals:
        left = function.select(function.load("i1", overdue), integer(0), function.load("i64", context.budget))
        function.store(left, context.budget)
        context.overdue = None

"""Lowers the operations that say where errors go, and where signal handlers may run."""

from __future__ import annotations

from jitfront.codegen.llvm.emit import Val, integer
from jitfront.codegen.llvm.lower.context import LoweringContext, lowers
from jitfront.codegen.runtime import frames
from jitfront.ir import ops


@lowers(ops.TryBegin)
def _try_begin(op: ops.TryBegin, context: LoweringContext) -> None:
    context.unwinding.begin()


@lowers(ops.TryEnd)
def _try_end(op: ops.TryEnd, context: LoweringContext) -> None:
    """Errors jump straight into the `if` that follows, so there is nothing to compute."""


@lowers(ops.TakeError)
def _take_error(op: ops.TakeError, context: LoweringContext) -> Val:
    return context.run("ptr", frames.take_error, cold=True)


@lowers(ops.CheckSignals)
def _check_signals(op: ops.CheckSignals, context: LoweringContext) -> None:
    context.run_polling(frames.check_signals)


@lowers(ops.DeferSignals)
def _defer_signals(op: ops.DeferSignals, context: LoweringContext) -> None:
    context.deferrals += 1
    if context.overdue is None:
        context.overdue = context.function.alloca("i1")
        context.function.store(integer(0, "i1"), context.overdue)


@lowers(ops.ResumeSignals)
def _resume_signals(op: ops.ResumeSignals, context: LoweringContext) -> None:
    """An empty budget makes up for the polls that were passed over, or a loop might never get one."""
    function, overdue = context.function, context.overdue
    context.deferrals -= 1
    if overdue and not context.deferrals:
        left = function.select(function.load("i1", overdue), integer(0), function.load("i64", context.budget))
        function.store(left, context.budget)
        context.overdue = None

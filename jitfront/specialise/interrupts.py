"""Where a signal handler, such as Ctrl-C's, may run: only at places where it could in Python."""

from __future__ import annotations

from jitfront.frontend.except_clauses import is_narrow
from jitfront.ir import ops
from jitfront.ir.arrays import underlying
from jitfront.ir.graph import Op
from jitfront.ir.structure import statements, usual_statements
from jitfront.specialise import handlers
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.unwinding import Start, has_handler, protected

_OVERWRITING = (ops.ListSet, ops.ListSwap)


def poll(ctx: Context) -> None:
    """At the head of a loop. The polls that a loop gets anyway have no landing pad, and would skip a handler."""
    if has_handler(ctx) and ctx.b.kernel is None:
        protected(ctx, lambda: ctx.b.emit(ops.Poll()))


def before_jump(ctx: Context, target: int) -> None:
    """A signal that arrived inside a `try` is handled there, so that it does not break off the `finally` instead."""
    activation = ctx.position.activation
    here, there = (activation.cfg.blocks[block].handler for block in (ctx.position.block, target))
    if here == there or not activation.resumable or not handlers.handler_in(ctx.position):
        return
    is_brief = here not in activation.padded  # then the signal might as well have come just after the `try`
    if has_handler(ctx) and not is_narrow(activation.cfg, here, any_class=is_brief):
        ctx.position = ctx.position._replace(registers=ctx.state.registers)
        protected(ctx, lambda: ctx.b.emit(ops.CheckSignals()))


def make_atomic(ctx: Context, start: Start) -> None:
    """Ctrl-C does not break off one of NumPy's functions halfway through writing, nor the sorting of a list."""
    emitted = ctx.b.region.ops
    if ctx.user_steps != start.user_steps or not has_python(ctx):
        return
    writers = [place for place in range(start.place, len(emitted)) if _writes_older(emitted[place], start.serial)]
    if writers and _takes_several_steps(emitted[writers[0] : writers[-1] + 1]):
        ctx.b.insert(writers[-1] + 1, ops.ResumeSignals())
        ctx.b.insert(writers[0], ops.DeferSignals())


def _writes_older(outer: Op, serial: int) -> bool:
    """Whether it may write to something that existed before `serial`."""
    for op in usual_statements([outer]):
        target = op.array if isinstance(op, ops.ArrayWrite) else op.rows if isinstance(op, _OVERWRITING) else None
        if isinstance(op, (ops.Pycall, ops.Change)) or (target and underlying(target).serial < serial):
            return True
    return False


def _takes_several_steps(emitted: list[Op]) -> bool:
    steps = [op for op in statements(emitted) if isinstance(op, (ops.AnyLoop, ops.Kernel, ops.Gufunc))]
    return len(steps) > 1 or any(isinstance(op, ops.AnyLoop) for op in steps)

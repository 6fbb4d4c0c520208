"""Issues NumPy's warnings from compiled code."""

from __future__ import annotations

import warnings
from collections.abc import Callable

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.builder import FALSE, TRUE
from jitfront.ir.graph import Value
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.control import only_if
from jitfront.specialise.externals import caller_for
from jitfront.specialise.materialise import box, pycall
from jitfront.specialise.side_exits import can_exit, exit_unless
from jitfront.specialise.values import Const, Virtual


def warn(ctx: Context, message: str, category: type[Warning], condition: Value = TRUE) -> None:
    """Warn from the user's line if the condition holds.

    A side exit costs the passes least: a loop with a call to Python in it gets no threads. But rows of NaN are common
    enough in data that, outside loops, the code stays native.
    """
    if (condition := ctx.b.decided(condition)) == FALSE or not has_python(ctx):
        return
    if condition != TRUE and can_exit(ctx) and (is_in_loop(ctx) or _is_about_sizes(condition)):
        return exit_unless(ctx, ctx.b.invert(condition), Reason.WARNING)
    thunk = caller_for(ctx, ctx.user_positions()[0])
    arguments = Const(warnings.warn), Const(message), Const(category)

    def issue() -> None:
        if can_exit(ctx):  # if a filter makes it an error, NumPy raises that
            issued = box(ctx, Virtual(_is_issued, (Const(thunk), *arguments)))
            exit_unless(ctx, ctx.b.is_same(issued, True), Reason.WARNING)
        else:
            pycall(ctx, Virtual(thunk, arguments))

    only_if(ctx, condition, issue)


def is_in_loop(ctx: Context) -> bool:
    return any(position.activation.open_loops for position in ctx.position.chain())


def _is_about_sizes(condition: Value) -> bool:
    pending, seen = [condition], set()
    while pending:
        if (op := pending.pop().op) is not None and op not in seen and not isinstance(op, (ops.Dim, ops.Unbox)):
            if not isinstance(op, ops.ScalarOp):
                return False
            seen.add(op)
            pending += op.operands
    return True


def _is_issued(thunk: Callable[..., object], *arguments: object) -> bool:
    try:
        thunk(*arguments)
    except Warning:
        return False
    return True

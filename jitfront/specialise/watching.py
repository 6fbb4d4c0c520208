"""Lets a loop see a flag that another thread or a signal handler sets.

What a loop reads from outside objects is taken from the function's entry, and often compiled in. So a loop that such a
value may end looks now and then whether it has changed. If so, Python takes over.
"""

from __future__ import annotations

from collections.abc import Sequence

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend.cfg import Branch, Next, ReturnValue, Throw, successors
from jitfront.ir import ops
from jitfront.ir.graph import Constant, Value
from jitfront.ir.types import BOOL, OBJECT
from jitfront.specialise import unwinding
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context, Stop, Watched, has_python
from jitfront.specialise.control import when
from jitfront.specialise.keep_alive import is_variable
from jitfront.specialise.materialise import emit_materialised
from jitfront.specialise.polling import has_changed
from jitfront.specialise.raising import fail
from jitfront.specialise.side_exits import side_exit, take_snapshot
from jitfront.specialise.state import Activation
from jitfront.specialise.values import Abstract, Const, Object, Virtual, make_tuple, python_number

_ENDLESS = 1 << 40  # iterations


def note_iteration(ctx: Context, count: Value) -> None:
    """A loop that is too long to finish is meant to end by an error, which anything that it reads may cause."""
    if count.low >= _ENDLESS:
        ctx.watched.append(Stop.RAISE)


def note_assignment(ctx: Context, register: str) -> None:
    activation = ctx.position.activation
    if activation.first_watched and len(ctx.watched) > activation.line_start[1] and is_variable(register):
        activation.flags.add(register)


def note_use(ctx: Context, variable: str) -> None:
    """A line that uses a variable which was set from a flag counts as one that reads the flag itself."""
    activation = ctx.position.activation
    if variable in activation.flags:
        activation.line_start = activation.line_start[0], 0


def note_branch(ctx: Context, branch: Branch, condition: Value | None) -> None:
    """`condition` is None for a constant."""
    activation = ctx.position.activation
    if activation.library or not ctx.watched or not (condition is None or _is_invariant(ctx, condition)):
        return
    arms = (branch.if_true, branch.if_false)
    ends = [activation.cfg.blocks[arm].terminator for arm in arms]
    ends_loop = any(not activation.structure.loops[head].issuperset(arms) for head in activation.open_loops)
    ends_recursion = ctx.outline and activation.caller is None and any(isinstance(end, ReturnValue) for end in ends)
    if any(isinstance(end, Throw) for end in ends):
        if len(ctx.watched) > activation.line_start[1]:  # most such branches only check the arguments
            ctx.watched.append(Stop.RAISE)
    elif ends_loop or ends_recursion:
        ctx.watched.append(Stop.EXIT)


def _is_invariant(ctx: Context, value: Value, depth: int = 8) -> bool:
    """The result of an outlined call may be, for all that can be seen from here."""
    if isinstance(value, Constant) or value in ctx.entry.values or value.made_by(ops.Call):
        return True
    op = value.made_by(ops.ScalarOp)
    return op is not None and depth > 0 and all(_is_invariant(ctx, x, depth - 1) for x in op.operands)


def before_next_iteration(ctx: Context, head: int) -> None:
    position, activation = ctx.position, ctx.position.activation
    if head not in activation.first_watched:
        return
    watched = ctx.watched[activation.first_watched[head] :]
    if Stop.EXIT in watched or (activation.resumable and (Stop.RAISE in watched or _may_end_early(activation, head))):
        ctx.position = position._replace(block=head, step=0, registers=ctx.state.registers)
        _recheck(ctx, watched, afresh=activation.resumable)
        ctx.position = position


def before_recursive_call(ctx: Context, first_watched: int) -> None:
    watched = ctx.watched[first_watched:]
    if ctx.state.snapshot and (Stop.EXIT in watched or Stop.RAISE in watched):
        _recheck(ctx, watched, afresh=False)


def _may_end_early(activation: Activation, head: int) -> bool:
    blocks, members = activation.cfg.blocks, activation.structure.loops[head]
    if not isinstance(blocks[head].terminator, Next):
        return True
    outside = {arm for member in members - {head} for arm in successors(blocks[member].terminator)} - members
    return any(not isinstance(blocks[arm].terminator, Throw) for arm in outside)


def _recheck(ctx: Context, watched: Sequence[Watched | Stop], afresh: bool) -> None:
    """Python goes on from this very place if `afresh`, and else from the last snapshot."""
    reads = dict.fromkeys(read for read in watched if isinstance(read, Watched))
    if not reads or not has_python(ctx) or ctx.b.kernel is not None:
        return
    fields = ([Const(kind), *map(_abstract, values)] for kind, *values in reads)
    question = Virtual(has_changed, tuple(map(make_tuple, fields)))

    def ask() -> Value:
        box = emit_materialised(ctx, ops.Box, question)
        ctx.b.region.ops.pop()  # only its materialisation is wanted
        optional = not any(isinstance(x, Stop) for x in watched)
        return ctx.b.emit(ops.Outdated(box.values, box.materialisation, ctx.new_number(), optional), BOOL).result

    with when(ctx, unwinding.protected(ctx, ask)):
        if afresh:
            ctx.side_effect()
            take_snapshot(ctx)
        if ctx.state.snapshot:
            side_exit(ctx, Reason.CHANGED)
        if not ctx.policy.fullgraph:
            raise Unsupported(Reason.IN_CALLBACK("a loop that another thread may end"))
        message = "a value that ends this loop changed during the call, and fullgraph=True cannot follow that here"
        fail(ctx, Virtual(RuntimeError, (Const(message),)))


def _abstract(value: Value) -> Abstract:
    return Object(value) if value.type == OBJECT else python_number(value)

"""Snapshots and side exits: compiled code that cannot go on hands the rest of the call to Python.

A snapshot is taken at the first instruction after each side effect. A side exit materialises the latest snapshot, not
the current state, so Python redoes the pure work since then, whose temporaries need never exist.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NoReturn

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.graph import Value, next_serial
from jitfront.records import dataclass
from jitfront.specialise import deoptimisation
from jitfront.specialise.aborts import Diverged, Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import unless
from jitfront.specialise.keep_alive import still_needed
from jitfront.specialise.materialise import emit_materialised, pycall
from jitfront.specialise.state import Heap, Position, Registers, Snapshot
from jitfront.specialise.values import NONE, Abstract, Const, Object, Virtual, VirtualContainer, make_list, make_tuple


def take_snapshot(ctx: Context) -> None:
    if ctx.state.snapshot is None and ctx.position.activation.resumable:
        ctx.state = ctx.state._replace(snapshot=Snapshot(ctx.position, ctx.state.heap, next_serial()))


def side_exit(ctx: Context, reason: Reason, *feedback: Abstract) -> NoReturn:
    """Resume in Python from the snapshot. Materialising the `feedback` records it for the next compilation."""
    if (snapshot := ctx.state.snapshot) is None:
        raise Unsupported(Reason.NO_SIDE_EXIT(reason.message))
    if snapshot.is_callers:
        _exit(ctx, reason, Virtual(deoptimisation.give_up, feedback), snapshot.heap)
    position, *callers = snapshot.position.chain()
    frames = [(position, position.registers), *((at, needed_after_call(ctx, at, snapshot.heap)) for at in callers)]
    deoptimise(ctx, reason, frames, snapshot.heap, feedback=feedback)


def exit_after_callee(ctx: Context, shared: Sequence[VirtualContainer]) -> NoReturn:
    """The outlined call here has exited, with its own objects for the `shared` containers."""
    inner = Object(pycall(ctx, Virtual(deoptimisation.take_suspended, ())))
    theirs = {ref.number: Virtual(deoptimisation.shared_container, (inner, Const(k))) for k, ref in enumerate(shared)}
    heap = ctx.state.heap | theirs
    frames = [(at, needed_after_call(ctx, at, heap)) for at in ctx.position.chain()]
    deoptimise(ctx, Reason.CALLEE_EXIT, frames, heap, inner=inner)


def deoptimise(
    ctx: Context,
    reason: Reason,
    stack: Sequence[tuple[Position, Registers]],
    heap: Heap,
    *,
    thrown: Abstract = NONE,
    inner: Abstract = NONE,
    feedback: Sequence[Abstract] = (),
) -> NoReturn:
    """Resume frames in Python, innermost first: with an error `thrown` in, or after an `inner` call that has exited."""
    places, frames = [], []
    for position, registers in reversed(stack):
        activation = position.activation
        names = tuple(sorted(registers))
        places.append((activation.cfg, position.block, position.step, names))
        frames.append(make_list([activation.function, *(registers[name] for name in names)]))
    shared = make_tuple(ctx.outline.shared) if ctx.outline else NONE
    resumption = deoptimisation.Resumption(tuple(places), reason.code, ctx.policy.on_exit)
    _exit(ctx, reason, Virtual(resumption, (make_tuple(frames), thrown, inner, shared, *feedback)), heap)


def _exit(ctx: Context, reason: Reason, call: Virtual, heap: Heap) -> NoReturn:
    if ctx.outline:
        ctx.outline.has_exit = True
    emit_materialised(ctx, ops.Exit, call, heap).reason = reason.code
    raise Diverged


def needed_after_call(ctx: Context, position: Position, heap: Heap) -> Registers:
    """What a caller needs once its call returns or raises."""
    block = position.basic_block
    live = position.activation.structure.live[position.block][position.step + 1]
    if not block.handler:
        live = live - {block.instructions[position.step].target}
    return still_needed(ctx, position.registers, live, heap)


def exit_unless(ctx: Context, condition: Value, reason: Reason) -> None:
    """For the rare values that native code leaves to Python."""
    unless(ctx, condition, lambda: side_exit(ctx, reason))


def has_python(ctx: Context) -> bool:
    """Not so in a saved graph, an ahead-of-time build or transformed code, where a side exit is an error."""
    return not ctx.policy.standalone and not ctx.transforms


def can_exit(ctx: Context) -> bool:
    return has_python(ctx) and ctx.state.snapshot is not None and ctx.b.kernel is None


def exit_if_possible_unless(ctx: Context, condition: Value, reason: Reason) -> None:
    """The code that follows must be sound, and nearly right, without the condition."""
    if can_exit(ctx):
        exit_unless(ctx, condition, reason)


def speculate(ctx: Context, condition: Value, reason: Reason, assumption: str) -> None:
    """Exit unless the condition holds. Later compilations then do without the assumption."""
    unless(ctx, condition, lambda: side_exit(ctx, reason, refutation(ctx, assumption)))


def refutation(ctx: Context, assumption: str) -> Virtual:
    return Virtual(Refutation(ctx.history.refuted, assumption, ctx.policy.on_learning), ())


@dataclass(frozen=True, eq=False, repr=False)
class Refutation:
    """The feedback of a speculation that has failed."""

    refuted: set[str]
    assumption: str
    on_learning: Callable[[], None]

    def __call__(self) -> None:
        self.refuted.add(self.assumption)
        self.on_learning()

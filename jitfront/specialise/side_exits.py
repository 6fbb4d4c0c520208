"""Snapshots and side exits: compiled code that cannot go on hands the rest of the call to Python.

A snapshot is taken at the first instruction after each side effect. A side exit materialises the latest snapshot, not
the current state, so Python redoes the pure work since then, whose temporaries need never exist.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NoReturn

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend.cfg import Next
from jitfront.frontend.resume import CONSTRUCTED
from jitfront.ir import ops
from jitfront.ir.builder import known, reference
from jitfront.ir.graph import Op, Value, next_serial
from jitfront.ir.ops import Materialisation
from jitfront.ir.types import ListType
from jitfront.records import dataclass
from jitfront.specialise import deoptimisation
from jitfront.specialise.aborts import Diverged, Unsupported
from jitfront.specialise.context import Context, has_python, never_resumes
from jitfront.specialise.control import unless
from jitfront.specialise.handlers import PARKED, unparked
from jitfront.specialise.keep_alive import still_needed
from jitfront.specialise.materialise import emit_materialised, pycall
from jitfront.specialise.state import Heap, Position, Registers, Snapshot
from jitfront.specialise.values import NONE, Abstract, Const, Object, Virtual, VirtualContainer, make_list, make_tuple

EFFECTS_IN_GENERATORS = "generators need snapshots of their own"
"""In `Decisions.fixed`. Until then their loops keep the one from before, which makes less code."""


def take_snapshot(ctx: Context) -> None:
    if ctx.state.snapshot is None and (activation := ctx.position.activation).takes_snapshots:
        ctx.state = ctx.state._replace(snapshot=Snapshot(ctx.position, ctx.state.heap, next_serial()))
        if activation.exits_only:
            ctx.decisions.fixed.add(EFFECTS_IN_GENERATORS)


def side_exit(ctx: Context, reason: Reason, *feedback: Abstract) -> NoReturn:
    """Resume in Python from the snapshot. Materialising the `feedback` records it for the next compilation."""
    if (snapshot := ctx.state.snapshot) is None:
        if not never_resumes(ctx):
            raise Unsupported(Reason.NO_SIDE_EXIT(reason.message))
        snapshot = Snapshot(ctx.position, {}, next_serial(), is_callers=True)  # which has no frames
    if snapshot.is_callers:
        exit = _emit_exit(ctx, reason, Virtual(deoptimisation.give_up, ()), snapshot.heap)
    elif snapshot.exit:
        exit = _copy_exit(ctx, snapshot.exit, reason)
    else:
        exit = _first_exit(ctx, snapshot, reason)
    if feedback:
        _add_feedback(ctx, exit, feedback, snapshot.heap)
    raise Diverged


def _first_exit(ctx: Context, snapshot: Snapshot, reason: Reason) -> ops.Exit:
    position, *callers = snapshot.position.chain()
    frames = [(position, position.registers), *((at, needed_after_call(ctx, at, snapshot.heap)) for at in callers)]
    start = len(ctx.b.region.ops)
    exit = _emit_exit(ctx, reason, _resuming(ctx, reason, frames), snapshot.heap)
    *boxes, _ = emitted = ctx.b.region.ops[start:]
    own = {value for op in boxes for value in op.results}
    is_in_scope = all(x.serial < snapshot.serial or x in own for op in emitted for x in op.operands)
    if is_in_scope and all(isinstance(op, ops.Materialise) for op in boxes):
        snapshot.exit = *boxes, exit.copy(exit.operands)
    return exit


def _copy_exit(ctx: Context, model: Sequence[Op], reason: Reason) -> ops.Exit:
    """Most exits share their snapshot with others, and copying takes a tenth of the time of materialising."""
    renamed: dict[Value, Value] = {}
    for op in model:
        operands = list(map(renamed.get, op.operands, op.operands)) if renamed else op.operands
        copy = ctx.b.emit(op.copy(operands), *(x.type for x in op.results))
        renamed.update(zip(op.results, copy.results))
    assert isinstance(copy, ops.Exit)
    if copy.reason != reason.code:
        copy.operands[0], copy.reason = reference(replace(known(copy.values[0]), reason=reason.code)), reason.code
    return copy


def _add_feedback(ctx: Context, exit: ops.Exit, feedback: Sequence[Abstract], heap: Heap) -> None:
    """As further arguments of its call."""
    emitted = ctx.b.region.ops
    emitted.pop()
    more = emit_materialised(ctx, ops.Exit, make_tuple(feedback), heap)
    emitted[-1], count, call = exit, len(exit.values), exit.materialisation
    if ListType in (type(x.type) for x in exit.values):  # the fields of rows are numbered after all the operands
        call = _shifted(call, count, len(more.values))
    exit.materialisation = *call, *_shifted(more.materialisation, 0, count)[1:]
    exit.operands += more.values


def _shifted(node: Materialisation, first: int, amount: int) -> Materialisation:
    kind, *rest = node
    return kind, *(_shifted(x, first, amount) if isinstance(x, tuple) else x + amount * (x >= first) for x in rest)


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
) -> NoReturn:
    """Resume frames in Python, innermost first: with an error `thrown` in, or after an `inner` call that has exited."""
    _emit_exit(ctx, reason, _resuming(ctx, reason, stack, thrown, inner), heap)
    raise Diverged


def _resuming(
    ctx: Context,
    reason: Reason,
    stack: Sequence[tuple[Position, Registers]],
    thrown: Abstract = NONE,
    inner: Abstract = NONE,
) -> Virtual:
    places, frames = [], []
    for position, registers in reversed(stack):
        if CONSTRUCTED in position.registers:
            registers = registers | {CONSTRUCTED: position.registers[CONSTRUCTED]}
        caller = position.activation.caller if position.activation.is_generator else None
        head = caller.basic_block.terminator if caller else None
        places.append(place := place_of(position, registers, head.iterator if isinstance(head, Next) else None))
        frames.append(make_list([position.activation.function, *(registers[name] for name in place.names)]))
    shared = make_tuple(ctx.outline.shared) if ctx.outline else NONE
    resumption = deoptimisation.Resumption(tuple(places), reason.code, ctx.policy.on_exit)
    return Virtual(resumption, (make_tuple(frames), NONE if thrown == NONE else make_list([thrown]), inner, shared))


def place_of(position: Position, registers: Registers, consumer: str | None = None) -> deoptimisation.Place:
    activation, names = position.activation, tuple(sorted(registers))
    return deoptimisation.Place(activation.form or activation.cfg, position.block, position.step, names, consumer)


def _emit_exit(ctx: Context, reason: Reason, call: Virtual, heap: Heap) -> ops.Exit:
    if ctx.outline:
        ctx.outline.has_exit = True
    exit = emit_materialised(ctx, ops.Exit, call, heap)
    exit.reason = reason.code
    return exit


def needed_after_call(ctx: Context, position: Position, heap: Heap) -> Registers:
    """What a caller needs once its call returns or raises, or the generator that it runs has yielded."""
    if PARKED in position.registers:
        return unparked(position, heap)
    block = position.basic_block
    live = position.activation.structure.live[position.block][position.step + 1]
    if not block.handler:
        live = live - {block.instructions[position.step].target}
    return still_needed(ctx, position.registers, live, heap)


def exit_unless(ctx: Context, condition: Value, reason: Reason) -> None:
    """For the rare values that native code leaves to Python."""
    unless(ctx, condition, lambda: side_exit(ctx, reason))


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

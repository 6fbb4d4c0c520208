"""The ways out of native code: raising, calling Python, and handing it the rest of the call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NoReturn

from jitfront.frontend import protocol
from jitfront.frontend.resume import with_traceback_at
from jitfront.ir.builder import FALSE, TRUE
from jitfront.ir.graph import Value, next_serial
from jitfront.ir.records import dataclass
from jitfront.specialise import deoptimisation, handling
from jitfront.specialise.context import Context, Heap, Position, Registers, Snapshot, Verdict
from jitfront.specialise.control import jump, when
from jitfront.specialise.keep_alive import still_needed
from jitfront.specialise.materialise import emit_materialised
from jitfront.specialise.signals import Diverged, Unsupported
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Const,
    Object,
    Virtual,
    VirtualContainer,
    caught_error,
    made_by,
    make_tuple,
    python_number,
)


def take_snapshot(ctx: Context) -> None:
    if ctx.state.snapshot is None and ctx.position.activation.resumable:
        ctx.state = ctx.state._replace(snapshot=Snapshot(ctx.position, ctx.state.heap, next_serial()))


def side_exit(ctx: Context, *lessons: Abstract) -> NoReturn:
    """Let Python take over from the snapshot. The `lessons` are built first, for what that records."""
    if (snapshot := ctx.state.snapshot) is None:
        raise Unsupported("Python could not take over in the middle of this call")
    if snapshot.is_callers:
        _exit(ctx, Virtual(deoptimisation.give_up, lessons), snapshot.heap)
    position, *callers = snapshot.position.chain()
    frames = [(position, position.registers), *((at, needed_after_call(ctx, at, snapshot.heap)) for at in callers)]
    hand_over(ctx, frames, snapshot.heap, lessons=lessons)


def exit_after_callee(ctx: Context, shared: Sequence[VirtualContainer]) -> NoReturn:
    """The outlined call here has exited, with its own objects for the `shared` containers."""
    inner = Object(emit_materialised(ctx, "pycall", Virtual(deoptimisation.take_suspended, ())).result)
    theirs = {ref.number: Virtual(deoptimisation.shared_container, (inner, Const(k))) for k, ref in enumerate(shared)}
    heap = ctx.state.heap | theirs
    hand_over(ctx, [(at, needed_after_call(ctx, at, heap)) for at in ctx.position.chain()], heap, inner=inner)


def hand_over(
    ctx: Context,
    stack: Sequence[tuple[Position, Registers]],
    heap: Heap,
    *,
    thrown: Abstract = NONE,
    inner: Abstract = NONE,
    lessons: Sequence[Abstract] = (),
) -> NoReturn:
    """Resume the frames, which come innermost first, in Python."""
    places, frames = [], []
    for position, registers in reversed(stack):
        activation = position.activation
        names = tuple(sorted(registers))
        places.append((activation.cfg, position.block, position.step, names))
        frames.append(Virtual(protocol.build_list, (activation.function, *(registers[name] for name in names))))
    shared = make_tuple(ctx.open_outlines[-1].shared) if ctx.open_outlines else NONE
    _exit(
        ctx,
        Virtual(deoptimisation.Resumption(tuple(places)), (make_tuple(frames), thrown, inner, shared, *lessons)),
        heap,
    )


def _exit(ctx: Context, call: Virtual, heap: Heap) -> NoReturn:
    for outline in ctx.open_outlines[-1:]:
        outline.has_exit = True
    emit_materialised(ctx, "exit", call, heap)
    raise Diverged


def needed_after_call(ctx: Context, position: Position, heap: Heap) -> Registers:
    """What a caller needs once its call returns or raises."""
    block = position.activation.cfg.blocks[position.block]
    live = position.activation.structure.live[position.block][position.step + 1]
    if not block.handler:
        live = live - {block.instructions[position.step].target}
    return still_needed(ctx, position.registers, live, heap)


def unless(ctx: Context, condition: Value, otherwise: Callable[[], object]) -> None:
    """Go on only where `condition` holds. `otherwise` must diverge."""
    if (condition := ctx.b.decided(condition)) == FALSE:
        otherwise()
    elif condition != TRUE:
        with when(ctx, ctx.b.invert(condition)):
            otherwise()


def exit_unless(ctx: Context, condition: Value) -> None:
    """For the rare values that native code leaves to Python."""
    unless(ctx, condition, lambda: side_exit(ctx))


def has_python(ctx: Context) -> bool:
    """Not so in a saved graph, an ahead-of-time build or a gradient, where a side exit is an error."""
    return not ctx.policy.standalone and not ctx.differentiating


def can_exit(ctx: Context) -> bool:
    return has_python(ctx) and ctx.state.snapshot is not None and ctx.b.kernel is None


def exit_if_possible_unless(ctx: Context, condition: Value) -> None:
    """The code that follows must be sound, and nearly right, without the condition."""
    if can_exit(ctx):
        exit_unless(ctx, condition)


def speculate(ctx: Context, condition: Value, assumption: str) -> None:
    """Leave unless the condition holds. Later compilations then do without the assumption."""
    refutation = Virtual(Refutation(ctx.history.refuted, assumption, ctx.policy.on_learning), ())
    unless(ctx, condition, lambda: side_exit(ctx, refutation))


@dataclass(frozen=True, eq=False)
class Refutation:
    refuted: set[str]
    assumption: str
    on_learning: Callable[[], None]

    def __call__(self) -> None:
        self.refuted.add(self.assumption)
        self.on_learning()


def under_handler(ctx: Context) -> bool:
    return handling.find_handler(ctx) is not None or any(outline.under_handler for outline in ctx.open_outlines[-1:])


def fail(ctx: Context, error: Abstract) -> NoReturn:
    """Raise `error`. If a handler cannot be given it natively, Python takes over and meets it again."""
    assert ctx.b.kernel is None, "a kernel cannot fail"
    if handling.error_class(error) is StopIteration and any(at.activation.on_yield for at in ctx.position.chain()):
        raise Unsupported("StopIteration inside a generator expression")  # which Python turns into a RuntimeError
    if ctx.mapping and handling.error_class(error) is StopIteration:
        raise Unsupported("StopIteration inside the function of map()")  # which ends the iteration
    places = Const(tuple((at.activation.cfg.code, at.line) for at in reversed(ctx.user_positions())))
    context = handling.being_handled(ctx)
    if found := handling.find_handler(ctx):
        position, handler = found
        caught = handling.as_caught(error, places, context)
        if caught and handling.PARKED not in position.registers and not ctx.has(Verdict.HANDLE_IN_PYTHON):
            live = position.activation.structure.live[handler.block][0]
            registers = still_needed(ctx, position.registers | {handler.target: caught}, live, ctx.state.heap)
            ctx.state = ctx.state._replace(registers=registers)
            jump(ctx, position.activation.labels[handler.block])
        if ctx.policy.fullgraph and handling.PARKED not in position.registers:
            raise Unsupported("an exception that only Python can build, inside `try` or `with`")
    if under_handler(ctx):
        side_exit(ctx)
    if context != NONE and not made_by(error, caught_error):
        error = Virtual(caught_error, (NONE, error, places, context))
    elif not made_by(error, caught_error):
        error = Virtual(with_traceback_at, (error, places))
    emit_materialised(ctx, "raise", error)
    raise Diverged


def fail_with(ctx: Context, error: BaseException) -> NoReturn:
    """Raise a copy of an error that was met while compiling."""
    error.__traceback__ = error.__context__ = error.__cause__ = None
    fail(ctx, Virtual(handling.copied_error, (Const(error),)))


def check(ctx: Context, condition: Value, error: type[Exception], message: str, *fields: Abstract | Value) -> None:
    """Raise `error(message.format(*fields))` unless `condition` holds."""

    def otherwise() -> None:
        values = (python_number(field) if isinstance(field, Value) else field for field in fields)
        fail(ctx, Virtual(error, (Virtual(str.format, (Const(message), *values)) if fields else Const(message),)))

    unless(ctx, condition, otherwise)


def check_overflow(ctx: Context, overflows: Value) -> None:
    """A Python int has outgrown 64 bits."""
    if ctx.b.kernel is not None:
        return  # the library's index arithmetic, which sizes bound
    if ctx.policy.fullgraph or (ctx.state.snapshot is None and _works_on_sizes(ctx)):
        check(ctx, ctx.b.invert(overflows), OverflowError, "Python int too large for compiled code, which has 64 bits")
    else:
        exit_unless(ctx, ctx.b.invert(overflows))


def _works_on_sizes(ctx: Context) -> bool:
    """Whether this is the library's code for arrays, whose ints stay small, and not the user's or that for `sum`."""
    home = ctx.position.activation.namespace
    return isinstance(home, Const) and not home.value.__module__.startswith("jitfront.library.language.")


def fail_unbound(ctx: Context, name: str, free: bool) -> NoReturn:
    fail(ctx, Virtual(protocol.unbound_error, (Const(name), Const(free))))

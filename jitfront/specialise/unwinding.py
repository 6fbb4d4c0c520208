"""Gives the program's handlers the errors that the run-time raises: a failed allocation, Ctrl-C, or a call to Python.

Code that may fail is put between `try_begin` and `try_end`. Its landing pad is a side exit that throws the error into
the frames as they were before the instruction, so it needs only what their handlers read.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from jitfront.frontend.except_clauses import is_narrow, may_catch_memory_error
from jitfront.ir.arrays import underlying
from jitfront.ir.builder import Scope, constant
from jitfront.ir.graph import Op, Region, Value, next_serial
from jitfront.ir.ops import KERNELS
from jitfront.ir.structure import LOOPS, statements, usual_statements
from jitfront.ir.types import BOOL, F64, OBJECT, ArrayType
from jitfront.specialise import handlers
from jitfront.specialise.aborts import Diverged, Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.keep_alive import is_variable, still_needed
from jitfront.specialise.raising import under_handler
from jitfront.specialise.side_exits import hand_over, has_python, needed_after_call
from jitfront.specialise.state import Heap, Position, Registers
from jitfront.specialise.values import NONE, Abstract, Array, Object

T = TypeVar("T")

_MAY_FAIL = frozenset(
    (*KERNELS, *LOOPS, "alloc", "gufunc", "reshape", "box", "pycall", "call", "poll", "check_signals")
).union(("list_new", "list_append", "list_reserve", "outdated"))
_WRITES = ("store", "fill", "gufunc", "list_set")
_LARGE_ARRAY = 1 << 26  # bytes, from which an allocation is tried even if nothing needs the array


class Start(NamedTuple):
    """Where the code of an instruction begins."""

    position: Position
    heap: Heap
    place: int  # among the operations of the current region
    scope: Scope
    serial: int
    user_steps: int


def start_here(ctx: Context) -> Start:
    return Start(ctx.position, ctx.state.heap, len(ctx.b.region.ops), ctx.b.scope(), next_serial(), ctx.user_steps)


def has_handler(ctx: Context) -> bool:
    """Whether a landing pad is of use here."""
    return has_python(ctx) and under_handler(ctx)


def protected(ctx: Context, emit: Callable[[], T]) -> T:
    start = start_here(ctx)
    result = emit()
    add_landing_pad(ctx, start)
    return result


def add_landing_pad(ctx: Context, start: Start, result: Abstract | None = None) -> None:
    """For all that has been emitted since `start`, if that may fail while a handler waits."""
    b = ctx.b
    if len(b.region.ops) == start.place or b.kernel is not None or not has_handler(ctx):
        return
    if not any(op.name in _MAY_FAIL for op in usual_statements(Region(ops=b.region.ops[start.place :]))):
        return
    if not (frames := _frames(ctx, start)):
        return
    _note_handlers(start.position)
    trials = [_try_allocating(ctx, result)] if _may_vanish(result, start) and _awaits_memory_error(start) else []
    pad, ctx.b = Region(), b.as_of(start.scope)  # it must not share a value that an error would leave undefined
    try:
        with ctx.b.inside(pad), suppress(Diverged):
            error = Object(ctx.b.emit("take_error", (), [OBJECT]).result)
            hand_over(ctx, frames, start.heap, thrown=error)
    finally:
        ctx.b = b
    arrays = dict.fromkeys(x for op in pad.ops for x in op.operands if isinstance(x.type, ArrayType))
    b.region.ops.insert(start.place, Op("try_begin", location=b.location))
    b.emit("if", [b.emit("try_end", [*arrays, *trials], [BOOL]).result], region=pad)


def _note_handlers(innermost: Position) -> None:
    for position in innermost.chain():
        blocks, block = position.activation.cfg.blocks, position.block
        while handler := blocks[block].handler:
            position.activation.padded.add(handler)
            block = handler.block


def _frames(ctx: Context, start: Start) -> list[tuple[Position, Registers]]:
    """Those that the error is thrown into, innermost first. The frames inside them have nothing to do."""
    frames: list[tuple[Position, Registers]] = []
    handled = False
    for position in start.position.chain():
        activation = position.activation
        handler = activation.cfg.blocks[position.block].handler
        live = activation.structure.live[handler.block][0] - {handler.target} if handler else frozenset()
        if not activation.direct or not live.isdisjoint(activation.inlined_iterators):
            if handlers.handler_in(position) and not is_narrow(activation.cfg, handler):
                raise Unsupported("`try` or `with` in a loop over a generator, or in a function that is passed on")
        if handled:
            frames.append((position, needed_after_call(ctx, position, start.heap)))
        elif activation.direct:
            registers = handlers.unparked(position, start.heap)
            loaded: Registers = {name: NONE for name in registers if not is_variable(name)}  # but never used
            frames.append((position, loaded | still_needed(ctx, registers, live, start.heap)))
            handled = handlers.handler_in(position) is not None
    return frames if handled or any(outline.under_handler for outline in ctx.open_outlines[-1:]) else []


def _may_vanish(result: Abstract | None, start: Start) -> bool:
    """Whether it is a new array that may be large. Fusion could do away with it, and so with its MemoryError."""
    if not isinstance(result, Array) or not result.value.made_by("alloc", "map") or result.value.serial < start.serial:
        return False
    most = result.element.itemsize
    for size in result.shape:
        most *= size.high
    return most >= _LARGE_ARRAY


def _awaits_memory_error(start: Start) -> bool:
    found = ((position.activation.cfg, handlers.handler_in(position)) for position in start.position.chain())
    return any(handler and may_catch_memory_error(cfg, handler) for cfg, handler in found)


def _try_allocating(ctx: Context, array: Abstract | None) -> Value:
    """An array that is never touched, of the same size if that is large, and else empty."""
    assert isinstance(array, Array)
    b = ctx.b
    size: Value = constant(array.element.itemsize, F64)
    for length in array.shape:
        size = b.multiply(size, b.cast(length, F64))
    large = b.apply("greater_equal", size, constant(_LARGE_ARRAY, F64))
    return b.alloc(array.type, [b.select(large, length, 0) for length in array.shape])


def poll(ctx: Context) -> None:
    """At the head of a loop, whose own polls would raise Ctrl-C straight past a handler around it."""
    if has_handler(ctx) and ctx.b.kernel is None:
        protected(ctx, lambda: ctx.b.emit("poll"))


def leaves_handler(ctx: Context, target: int) -> bool:
    """Whether a jump may leave a `try`. A signal that arrived inside it must not break off the `finally` instead."""
    activation = ctx.position.activation
    here, there = (activation.cfg.blocks[block].handler for block in (ctx.position.block, target))
    if here == there or not activation.resumable or not handlers.handler_in(ctx.position):
        return False
    is_brief = here not in activation.padded  # then the signal might as well have come just after it
    return has_handler(ctx) and not is_narrow(activation.cfg, here, any_class=is_brief)


def make_atomic(ctx: Context, start: Start) -> None:
    """Ctrl-C does not break off one of NumPy's functions halfway through writing, nor the sorting of a list."""
    ops = ctx.b.region.ops
    if ctx.user_steps != start.user_steps or not has_python(ctx) or len(ops) == start.place:
        return
    writers = [place for place in range(start.place, len(ops)) if _writes_older(ops[place], start.serial)]
    if writers and _takes_several_steps(ops[writers[0] : writers[-1] + 1]):
        ops.insert(writers[-1] + 1, Op("resume_signals", location=ctx.b.location))
        ops.insert(writers[0], Op("defer_signals", location=ctx.b.location))


def _writes_older(op: Op, serial: int) -> bool:
    return any(
        x.name == "pycall" or (x.name in _WRITES and underlying(x.operands[0]).serial < serial)
        for x in usual_statements(Region(ops=[op]))
    )


def _takes_several_steps(ops: Sequence[Op]) -> bool:
    names = [op.name for op in statements(Region(ops=list(ops))) if op.name in (*LOOPS, *KERNELS, "gufunc")]
    return len(names) > 1 or any(name in LOOPS for name in names)

"""Gives the program's handlers the errors that the run-time raises: a failed allocation, Ctrl-C, or a call to Python.

Code that may fail is put between `try_begin` and `try_end`. Its landing pad is a side exit that throws the error into
the frames as they were before the instruction, so it needs only what their handlers read.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import TypeGuard, TypeVar

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend.except_clauses import is_narrow, may_catch_memory_error
from jitfront.ir import ops
from jitfront.ir.builder import Scope, constant
from jitfront.ir.graph import Region, Value, next_serial
from jitfront.ir.structure import usual_statements
from jitfront.ir.types import BOOL, F64, OBJECT, ArrayType
from jitfront.records import NamedTuple
from jitfront.specialise import handlers
from jitfront.specialise.aborts import Diverged, Unsupported
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.keep_alive import is_variable, still_needed
from jitfront.specialise.makers import growing
from jitfront.specialise.raising import under_handler, unwinds_in_python
from jitfront.specialise.side_exits import deoptimise, needed_after_call
from jitfront.specialise.state import Heap, Position, Registers, overriding
from jitfront.specialise.values import NONE, UNBOUND, Abstract, Array, Object, made_by

T = TypeVar("T")

_ALLOCATE = (
    ops.Builtin,
    ops.Kernel,
    ops.Alloc,
    ops.Gufunc,
    ops.Reshape,
    ops.Box,
    ops.Append,
    ops.Splice,
    ops.ListNew,
    ops.RecordNew,
    ops.ListAppend,
    ops.ListReserve,
)
# Or a signal handler, as after the rows of a list are moved.
_RUN_PYTHON = (
    ops.Pycall, ops.Call, ops.Outdated, ops.AnyLoop, ops.Poll, ops.CheckSignals,
    ops.ListRemove, ops.ListInsert, ops.ListExtend, ops.ListReplace,
)  # fmt: skip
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
    emitted = usual_statements(b.region.ops[start.place :])
    if not any(isinstance(op, (*_ALLOCATE, *_RUN_PYTHON)) for op in emitted):
        return
    if not (frames := _frames(ctx, start)):
        return
    _note_handlers(start.position)
    trials = [_try_allocating(ctx, result)] if _may_vanish(result, start) and _awaits_memory_error(start) else []
    # The pad must not share a value that an error would leave undefined.
    with overriding(ctx, b=b.as_of(start.scope)), ctx.b.inside(Region()) as pad, suppress(Diverged):
        error = Object(ctx.b.emit(ops.TakeError(), OBJECT).result)
        deoptimise(ctx, Reason.ERROR, frames, start.heap, thrown=error)
    arrays = dict.fromkeys(x for op in pad.ops for x in op.operands if isinstance(x.type, ArrayType))
    b.insert(start.place, ops.TryBegin())
    b.emit(ops.If(b.emit(ops.TryEnd([*arrays, *trials]), BOOL).result, pad))


def _note_handlers(innermost: Position) -> None:
    for position in innermost.chain():
        blocks, block = position.activation.cfg.blocks, position.block
        while handler := blocks[block].handler:
            position.activation.padded.add(handler)
            block = handler.block


def _frames(ctx: Context, start: Start) -> list[tuple[Position, Registers]]:
    """The frames that the error is thrown into, innermost first. Any frames inside those would only pass it on."""
    frames: list[tuple[Position, Registers]] = []
    handled = False
    for position in start.position.chain():
        activation = position.activation
        handler = activation.cfg.blocks[position.block].handler
        live = activation.structure.live[handler.block][0] - {handler.target} if handler else frozenset()
        if not activation.takes_errors or not live.isdisjoint(activation.inlined_iterators):
            if handlers.handler_in(position) and not is_narrow(activation.cfg, handler):
                raise Unsupported(Reason.IN_CALLBACK("`try` or `with`"))
        if handled:
            frames.append((position, needed_after_call(ctx, position, start.heap)))
        elif activation.takes_errors:
            registers = handlers.unparked(position, start.heap)
            if position is start.position:  # as in CPython, a `text += piece` that fails leaves its variable unbound
                appended = (name for name, x in ctx.state.registers.items() if made_by(x, growing))
                registers = registers | {x: UNBOUND for x in appended if ctx.state.registers[x] != registers.get(x)}
            loaded: Registers = {name: NONE for name in registers if not is_variable(name)}  # resumed code loads these
            frames.append((position, loaded | still_needed(ctx, registers, live, start.heap)))
            handled = handlers.handler_in(position) is not None
    return frames if handled or unwinds_in_python(ctx) else []


def _may_vanish(result: Abstract | None, start: Start) -> TypeGuard[Array]:
    """Whether it is a new array that may be large. Fusion could do away with it, and so with its MemoryError."""
    if not isinstance(result, Array) or not isinstance(result.value.op, (ops.Alloc, ops.Map)):
        return False
    most = result.element.itemsize * math.prod(size.high for size in result.shape)
    return result.value.serial >= start.serial and most >= _LARGE_ARRAY


def _awaits_memory_error(start: Start) -> bool:
    found = ((position.activation.cfg, handlers.handler_in(position)) for position in start.position.chain())
    return any(handler and may_catch_memory_error(cfg, handler) for cfg, handler in found)


def _try_allocating(ctx: Context, array: Array) -> Value:
    """An array that is never touched, of the same size if that is large, and else empty."""
    b = ctx.b
    size: Value = constant(array.element.itemsize, F64)
    for length in array.shape:
        size = b.multiply(size, b.cast(length, F64))
    large = b.at_least(size, constant(_LARGE_ARRAY, F64))
    return b.alloc(array.type, [b.select(large, length, 0) for length in array.shape])

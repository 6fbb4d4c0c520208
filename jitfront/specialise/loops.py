"""The ways to compile a `for` loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from jitfront.frontend import protocol
from jitfront.frontend.cfg import Next
from jitfront.ir.builder import as_value, known
from jitfront.ir.graph import Value
from jitfront.specialise import containers, iterators, values
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.control import Assigned, block, jump, loop, unless
from jitfront.specialise.fallback import call_python, settle
from jitfront.specialise.handlers import PARKED, PARKED_NAMES
from jitfront.specialise.state import Activation, Label
from jitfront.specialise.type_feedback import MISSING, is_same
from jitfront.specialise.values import (
    NONE,
    UNBOUND,
    Abstract,
    Const,
    Object,
    Virtual,
    VirtualContainer,
    make_tuple,
    parts,
)

if TYPE_CHECKING:
    from jitfront.specialise.interpreter import Interpreter

MAX_UNROLLED = 32
"""The most turns of a loop that is unrolled because something needs its values when compiling."""

Generator = Callable[..., Callable[[Callable[[Abstract], None]], object]]


def for_loop(interpreter: Interpreter, head: int, end: Next, assigned: Assigned, generator: Generator) -> None:
    """Emit the loop, and go on where its iterator has run out."""
    ctx, this = interpreter.ctx, ForLoop(interpreter, head, end, assigned)
    source = interpreter.operand(end.iterator)
    if not iterators.is_iterator(source):
        return this.over_object()
    assert isinstance(source, VirtualContainer)
    mark = ctx.mark()
    try:
        at = iterators.cursor(ctx, source, whole=True)
        if at.maker is values.generator:
            with _without_python(interpreter.activation, end.iterator):
                this.over_generator(generator(*at.items))
        else:
            this.over_cursor(at)
    except Unsupported:
        if interpreter.activation.resumable and not ctx.policy.fullgraph:
            ctx.rewind(mark)
            ctx.escape([source])
        raise


@contextmanager
def _without_python(activation: Activation, iterator: str) -> Iterator[None]:
    """Python cannot take over a generator that has started, so a body that needs Python gets a real generator."""
    resumable, activation.resumable = activation.resumable, False
    activation.inlined_iterators.append(iterator)
    try:
        yield
    finally:
        activation.inlined_iterators.pop()
        activation.resumable = resumable


class ForLoop:
    def __init__(self, interpreter: Interpreter, head: int, end: Next, assigned: Assigned) -> None:
        self.interpreter, self.ctx = interpreter, interpreter.ctx
        self.head, self.end, self.assigned = head, end, assigned
        self.site = self.ctx.site

    def over_cursor(self, at: Virtual) -> None:
        ctx = self.ctx
        count = iterators.remaining(ctx, at)
        turns = known(count)
        if turns is not None and (self.site in ctx.decisions.fixed or iterators.wants_unrolling(at, turns)):
            return self._unrolled(at)
        self.interpreter.forget_snapshot()
        if not iterators.has_fixed_length(at):
            return self._while_items_remain(at)
        outer = ctx.short_loops
        if turns is not None and turns <= MAX_UNROLLED:
            ctx.short_loops += (self.site,)

        def body(label: Label, index: Value | None) -> None:
            assert index is not None
            self._turn(label, iterators.advanced(ctx, at, index), watched=True)

        self._set_iterator(at)  # it keeps what it refers to alive
        try:
            loop(ctx, self.site, body, ctx.b.apply("maximum", count, 0), self.assigned, ignored=self.end.iterator)
        finally:
            ctx.short_loops = outer

    def _set_iterator(self, value: Abstract) -> None:
        self.ctx.state = self.ctx.state._replace(registers=self.ctx.state.registers | {self.end.iterator: value})

    def _turn(self, label: Label, at: Virtual, watched: bool = False) -> None:
        ctx, interpreter = self.ctx, self.interpreter
        self._set_iterator(at)
        interpreter.move_to(self.head, 0)
        if watched:
            interpreter.poll()
        item = iterators.current(ctx, at)
        self._set_iterator(iterators.advanced(ctx, at, as_value(1)))
        self._run_body(label, item)

    def _run_body(self, label: Label, item: Abstract) -> None:
        self.interpreter.assign(self.end.body, 0, self.end.target, item)
        self.interpreter.turn(self.head, label, lambda: self.interpreter.go_to(self.end.body))

    def _cursor(self) -> Virtual:
        at = self.interpreter.operand(self.end.iterator)
        if not isinstance(at, Virtual):
            raise Unsupported("what this loop goes over changes its kind")
        return at

    def _unrolled(self, at: Virtual) -> None:
        ctx, outer = self.ctx, self.ctx.turns
        self._set_iterator(at)
        try:
            for turn in range(containers.MAX_ITEMS + 1):
                if (left := known(iterators.remaining(ctx, at := self._cursor()))) is None:
                    return self._while_items_remain(at)
                if left <= 0:
                    return None
                ctx.turns = (*outer, turn)
                block(ctx, lambda label, at=at: self._turn(label, at))  # type: ignore[misc]
        finally:
            ctx.turns = outer
        raise Unsupported("a list that grows while it is iterated")

    def _while_items_remain(self, at: Virtual) -> None:
        ctx = self.ctx

        def body(label: Label, done: Label) -> None:
            self.interpreter.move_to(self.head, 0)
            at = self._cursor()
            unless(ctx, ctx.b.apply("greater", iterators.remaining(ctx, at), 0), lambda: self._finish(done))
            self._turn(label, at, watched=True)

        self._set_iterator(at)
        self.interpreter.forget_snapshot()
        block(ctx, lambda done: loop(ctx, self.site, lambda label, _: body(label, done), None, self.assigned))

    def _finish(self, done: Label) -> None:
        self._set_iterator(NONE)
        jump(self.ctx, done)

    def over_object(self) -> None:
        ctx, interpreter, end = self.ctx, self.interpreter, self.end
        if not interpreter.activation.resumable:
            raise Unsupported("a loop over a Python object")

        def body(label: Label, done: Label) -> None:
            interpreter.move_to(self.head, 0)
            interpreter.poll()
            operands = [Const(next), interpreter.operand(end.iterator), Const(MISSING)]
            found = call_python(ctx, "a loop over a Python object", operands)
            unless(ctx, ctx.b.invert(is_same(ctx.b, found, MISSING)), lambda: self._finish(done))
            interpreter.receive(end.body, 0, end.target, Object(found))
            interpreter.turn(self.head, label, lambda: interpreter.go_to(end.body))

        interpreter.forget_snapshot()
        block(ctx, lambda done: loop(ctx, self.site, lambda label, _: body(label, done), None, self.assigned))
        interpreter.move_to(end.done, 0)
        settle(ctx)

    def over_generator(self, run: Callable[[Callable[[Abstract], None]], object]) -> None:
        """The body goes where the generator yields. Meanwhile this frame's registers wait in the heap."""
        ctx, position = self.ctx, self.ctx.position
        self._set_iterator(NONE)
        names = sorted(ctx.state.registers)

        def parked() -> Virtual:
            return Virtual(protocol.build_list, tuple(ctx.state.registers.get(name, UNBOUND) for name in names))

        def unpark() -> None:
            ctx.state = ctx.state._replace(registers=dict(zip(names, ctx.content(frame).items)))

        def on_yield(item: Abstract) -> None:
            inner, registers = ctx.position, ctx.state.registers
            activation, held = position.activation, position.activation.held
            unpark()
            refs = (part for part in parts(make_tuple(list(registers.values()))) if isinstance(part, VirtualContainer))
            activation.held = (*inner.activation.held, *refs)
            ctx.position = position
            try:
                block(ctx, lambda label: self._run_body(label, item))
            finally:
                ctx.position, activation.held = inner, held
            ctx.update(frame, parked())
            ctx.state = ctx.state._replace(registers=registers)

        frame = ctx.allocate(tuple, parked(), self.site)
        ctx.position = position._replace(registers={PARKED: frame, PARKED_NAMES: Const(tuple(names))})
        run(on_yield)
        ctx.position = position
        unpark()

"""The ways to compile a `for` loop."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.frontend.cfg import Next
from jitfront.ir.builder import as_value, known
from jitfront.specialise import containers, iterators, values
from jitfront.specialise.aborts import Diverged, Unsupported
from jitfront.specialise.control import Assigned, Merge, jump, loop_tries, unless
from jitfront.specialise.fallback import call_python, revalidate
from jitfront.specialise.handlers import PARKED, PARKED_NAMES
from jitfront.specialise.instructions import Stepper
from jitfront.specialise.state import Label
from jitfront.specialise.values import MISSING, NONE, UNBOUND, Abstract, Const, Object, Virtual, refs_held

MAX_UNROLLED = 32
"""The most iterations of a loop that is unrolled because something needs its values when compiling."""


@dataclass(eq=False)
class ForLoop:
    stepper: Stepper
    head: int
    end: Next
    assigned: Assigned
    run_iteration: Callable[[Label], object]
    """Interprets the body, whose jumps back to the head go to the label."""
    run_generator: Callable[[Virtual, Callable[[Abstract], None]], None]
    """Inlines a generator, and calls back with each item that it yields."""

    def __post_init__(self) -> None:
        self.ctx, self.site = self.stepper.ctx, self.stepper.ctx.site

    def run(self) -> None:
        """Emit the loop, and go on where its iterator has run out."""
        ctx, source = self.ctx, self.stepper.operand(self.end.iterator)
        if not iterators.is_iterator(source):
            return self._over_object()
        mark = ctx.mark()
        try:
            at = iterators.cursor(ctx, source, whole=True)
            if at.maker is values.generator:
                self._over_generator(at)
            else:
                self._over_cursor(at)
        except Unsupported:
            if self.stepper.activation.resumable and not ctx.policy.fullgraph:
                ctx.rewind(mark)
                ctx.escape([source])
            raise

    def _set_iterator(self, value: Abstract) -> None:
        self.ctx.set_registers(self.ctx.state.registers | {self.end.iterator: value})

    def _run_body(self, label: Label, item: Abstract) -> None:
        self.stepper.assign(self.end.body, 0, self.end.target, item)
        self.run_iteration(label)

    def _finish(self, done: Label) -> None:
        self._set_iterator(NONE)
        jump(self.ctx, done)

    # Over a cursor

    def _over_cursor(self, at: Virtual) -> None:
        ctx = self.ctx
        remaining = iterators.remaining(ctx, at)
        count = known(remaining)
        self._set_iterator(at)  # it keeps what it refers to alive
        if count is not None and (self.site in ctx.decisions.fixed or iterators.wants_unrolling(at, count)):
            return self._unrolled()
        if not iterators.has_fixed_length(at):
            return self._while_items_remain()
        self.stepper.forget_snapshot()
        outer = ctx.short_loops
        if count is not None and count <= MAX_UNROLLED:
            ctx.short_loops += (self.site,)
        remaining = ctx.b.apply("maximum", remaining, 0)
        try:
            for label in loop_tries(ctx, self.site, remaining, self.assigned, self.end.iterator):
                with suppress(Diverged):
                    self._run_body(label, self._take_item(iterators.advanced(ctx, at, label.region.arguments[0])))
        finally:
            ctx.short_loops = outer

    def _cursor(self) -> Virtual:
        at = self.stepper.operand(self.end.iterator)
        if not isinstance(at, Virtual):
            raise Unsupported(Reason.VARYING_TYPE("a loop over something"))
        return at

    def _take_item(self, at: Virtual, unrolled: bool = False) -> Abstract:
        self._set_iterator(at)
        self.stepper.move_to(self.head, 0)
        if not unrolled:
            self.stepper.begin_iteration()
        item = iterators.current(self.ctx, at)
        self._set_iterator(iterators.advanced(self.ctx, at, as_value(1)))
        return item

    def _unrolled(self) -> None:
        ctx, outer = self.ctx, self.ctx.iterations
        try:
            for number in range(containers.MAX_ITEMS + 1):
                if (left := known(iterators.remaining(ctx, at := self._cursor()))) is None:
                    return self._while_items_remain()
                if left <= 0:
                    return None
                ctx.iterations = (*outer, number)
                with Merge(ctx) as label:
                    self._run_body(label, self._take_item(at, unrolled=True))
        finally:
            ctx.iterations = outer
        raise Unsupported(Reason.CHANGED_IN_LOOP("a list"))

    def _while_items_remain(self) -> None:
        ctx = self.ctx
        self.stepper.forget_snapshot()
        with Merge(ctx) as done:
            for label in loop_tries(ctx, self.site, None, self.assigned):
                with suppress(Diverged):
                    self.stepper.move_to(self.head, 0)
                    at = self._cursor()
                    unless(ctx, ctx.b.apply("greater", iterators.remaining(ctx, at), 0), lambda: self._finish(done))
                    self._run_body(label, self._take_item(at))

    # Over other iterators

    def _over_object(self) -> None:
        ctx, stepper, end = self.ctx, self.stepper, self.end
        if not stepper.activation.resumable:
            raise Unsupported(Reason.ITERATION(Reason.PYTHON_OBJECT()))
        stepper.forget_snapshot()
        with Merge(ctx) as done:
            for label in loop_tries(ctx, self.site, None, self.assigned):
                with suppress(Diverged):
                    stepper.move_to(self.head, 0)
                    stepper.begin_iteration()
                    operands = [Const(next), stepper.operand(end.iterator), Const(MISSING)]
                    found = call_python(ctx, Reason.ITERATION(Reason.PYTHON_OBJECT()), operands)
                    unless(ctx, ctx.b.invert(ctx.b.is_same(found, MISSING)), lambda: self._finish(done))
                    stepper.receive(end.body, 0, end.target, Object(found))
                    self.run_iteration(label)
        stepper.move_to(end.done, 0)
        revalidate(ctx)

    def _over_generator(self, generator: Virtual) -> None:
        """The body goes where the generator yields. Meanwhile this frame's registers are parked in the heap."""
        ctx, position, activation = self.ctx, self.ctx.position, self.stepper.activation
        self._set_iterator(NONE)
        names = sorted(ctx.state.registers)

        def parked() -> Virtual:
            return Virtual(protocol.build_list, tuple(ctx.state.registers.get(name, UNBOUND) for name in names))

        def unpark() -> None:
            ctx.set_registers(dict(zip(names, ctx.content(frame).items)))

        def on_yield(item: Abstract) -> None:
            inner, registers, held = ctx.position, ctx.state.registers, activation.held
            unpark()
            activation.held = (*inner.activation.held, *refs_held(registers.values()))
            ctx.position = position
            try:
                with Merge(ctx) as label:
                    self._run_body(label, item)
            finally:
                ctx.position, activation.held = inner, held
            ctx.update(frame, parked())
            ctx.set_registers(registers)

        frame = ctx.allocate(tuple, parked(), self.site)
        ctx.position = position._replace(registers={PARKED: frame, PARKED_NAMES: Const(tuple(names))})
        # Python cannot take over a generator that has started, so a body that needs Python gets a real generator.
        resumable, activation.resumable = activation.resumable, False
        activation.inlined_iterators.append(self.end.iterator)
        try:
            self.run_generator(generator, on_yield)
        finally:
            activation.inlined_iterators.pop()
            activation.resumable = resumable
        ctx.position = position
        unpark()

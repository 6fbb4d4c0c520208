"""The ways to compile a `for` loop."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend.cfg import Next
from jitfront.ir.builder import as_value, known
from jitfront.specialise import binding, containers, iterators, values
from jitfront.specialise.aborts import Diverged, Unsupported
from jitfront.specialise.control import Merge, jump, loop_tries, unless
from jitfront.specialise.fallback import call_python, revalidate
from jitfront.specialise.handlers import PARKED, PARKED_NAMES
from jitfront.specialise.instructions import Stepper
from jitfront.specialise.state import Label, overriding
from jitfront.specialise.values import MISSING, NONE, UNBOUND, Abstract, Const, Object, Virtual, make_list, refs_held

MAX_UNROLLED = 32
"""The most iterations of a loop that is unrolled because something needs its values when compiling."""


class ForLoop:
    def __init__(self, stepper: Stepper, head: int, end: Next, run_iteration: Callable[[Label], object]) -> None:
        """`run_iteration` interprets the body, whose jumps back to the head go to the label."""
        self.stepper, self.head, self.end, self.run_iteration = stepper, head, end, run_iteration
        self.ctx, self.site, self.assigned = stepper.ctx, stepper.ctx.site, stepper.activation.structure.assigned[head]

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
        is_short = count is not None and count <= MAX_UNROLLED
        remaining = ctx.b.maximum(remaining, 0)
        with overriding(ctx, short_loop=self.site if is_short else ctx.short_loop):
            for label in loop_tries(ctx, self.site, remaining, self.assigned, self.end.iterator):
                with suppress(Diverged):
                    self._run_body(label, self._take_item(iterators.advanced(ctx, at, label.region.arguments[0])))

    def _cursor(self) -> Virtual:
        at = self.stepper.operand(self.end.iterator)
        if not isinstance(at, Virtual):
            raise Unsupported(Reason.VARYING_TYPE("a loop over something"))
        return at

    def _take_item(self, at: Virtual, unrolled: bool = False) -> Abstract:
        self._set_iterator(at)
        if unrolled:
            self.stepper.move_to(self.head, 0)
        else:
            self.stepper.begin_iteration(self.head)
        item = iterators.current(self.ctx, at)
        self._set_iterator(iterators.advanced(self.ctx, at, as_value(1)))
        return item

    def _unrolled(self) -> None:
        ctx = self.ctx
        for number in range(containers.MAX_ITEMS + 1):
            if (left := known(iterators.remaining(ctx, at := self._cursor()))) is None:
                return self._while_items_remain()
            if left <= 0:
                return None
            with overriding(ctx, iterations=(*ctx.iterations, number)), Merge(ctx) as label:
                self._run_body(label, self._take_item(at, unrolled=True))
        raise Unsupported(Reason.CHANGED_IN_LOOP("a list"))

    def _while_items_remain(self) -> None:
        ctx = self.ctx
        self.stepper.forget_snapshot()
        with Merge(ctx) as done:
            for label in loop_tries(ctx, self.site, None, self.assigned):
                with suppress(Diverged):
                    self.stepper.move_to(self.head, 0)
                    at = self._cursor()
                    unless(ctx, ctx.b.greater(iterators.remaining(ctx, at), 0), lambda: self._finish(done))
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
                    stepper.begin_iteration(self.head)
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
            return make_list(ctx.state.registers.get(name, UNBOUND) for name in names)

        def unpark() -> None:
            ctx.set_registers(dict(zip(names, ctx.content(frame).items)))

        def on_yield(item: Abstract) -> None:
            registers = ctx.state.registers
            held = (*ctx.position.activation.held, *refs_held(registers.values()))
            unpark()
            with overriding(ctx, position=position), overriding(activation, held=held), Merge(ctx) as label:
                self._run_body(label, item)
            ctx.update(frame, parked())
            ctx.set_registers(registers)

        frame = ctx.allocate(tuple, parked(), self.site)
        ctx.position = position._replace(registers={PARKED: frame, PARKED_NAMES: Const(tuple(names))})
        function, *parameters = generator.items
        # Python cannot resume a generator that has started, so a body that needs Python gets a real generator.
        inlined = [*activation.inlined_iterators, self.end.iterator]
        with overriding(activation, resumable=False, inlined_iterators=inlined):
            code = binding.code_of(ctx, function)
            callee = binding.activate(ctx, function, code, ctx.position, False)
            callee.on_yield = on_yield
            ctx.run_inlined(ctx, callee, dict(zip(code.co_varnames, parameters)))
        ctx.position = position
        unpark()

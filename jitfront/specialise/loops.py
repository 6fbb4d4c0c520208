"""The ways to compile a `for` loop.

A loop over a container is unrolled, so that each item is known, while that makes little code. Past that it is *rolled*:
it stays a loop, which reads its items when it runs. If the body turns out to need them known, it is unrolled after all.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial

from jitfront.diagnostics.reasons import Reason
from jitfront.errors import CompileError
from jitfront.frontend.cfg import Next
from jitfront.ir.builder import as_value, known
from jitfront.ir.graph import Location, Value
from jitfront.specialise import containers, generators, iterators, makers, rolling, watching
from jitfront.specialise.aborts import Diverged, GiveUp, NeedsProfile, Unsupported
from jitfront.specialise.code_size import MAX_COPIED, CodeSize
from jitfront.specialise.context import has_python
from jitfront.specialise.control import Merge, jump, loop_tries, unless
from jitfront.specialise.decisions import Iteration
from jitfront.specialise.fallback import call_python, revalidate
from jitfront.specialise.instructions import Stepper
from jitfront.specialise.state import Label, overriding
from jitfront.specialise.type_feedback import LikelyRank
from jitfront.specialise.values import MISSING, NONE, Abstract, Const, Object, Virtual

MAX_UNROLLED = 32
"""The most iterations of a loop that is unrolled because something needs its values when compiling."""
_ALWAYS_UNROLLED = 2  # iterations
_FEW_ITEMS = 8


class ForLoop:
    def __init__(self, stepper: Stepper, head: int, end: Next, run_iteration: Callable[[Label], object]) -> None:
        """`run_iteration` interprets the body, whose jumps back to the head go to the label."""
        self.stepper, self.head, self.end, self.run_iteration = stepper, head, end, run_iteration
        self.ctx, self.site, self.assigned = stepper.ctx, stepper.ctx.site, stepper.activation.structure.assigned[head]
        self._count: Value = as_value(0)  # of the iterations, once it is rolled

    def run(self) -> None:
        """Emit the loop, and go on where its iterator has run out."""
        ctx, source = self.ctx, self.stepper.operand(self.end.iterator)
        if not iterators.is_iterator(source):
            return self._over_object()
        mark = ctx.mark()
        try:
            at = iterators.cursor(ctx, source, whole=True)
            if at.maker is makers.generator:
                generators.consume(ctx, self.end, at, self._run_body)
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
        if count is not None and (self._must_unroll(count) or self._is_intercepted(at, count)):
            self._unrolled()
        elif count is None or not (iterators.wants_unrolling(at, count) or self._walks_tree(at, count)):
            most = containers.MAX_ITEMS if ctx.interceptor else MAX_UNROLLED
            is_short = count is not None and count <= most and iterators.has_fixed_length(at)
            with overriding(ctx, short_loop=self.site if is_short else ctx.short_loop):
                self._rolled(at, remaining)
        elif place := self._place_to_roll(at, count, is_eager := count > 0 and self._goes_over_value_objects(at)):
            self._unrolled_if_small(at, count, place, is_eager)
        else:
            self._unrolled()

    def _must_unroll(self, count: int) -> bool:
        """What one call of the user's function needs, its others are taken to need too. That saves a restart each."""
        fixed, activation = self.ctx.decisions.fixed, self.stepper.activation
        in_any_call = id(activation.code), self.head
        if self.site in fixed and not activation.library:
            fixed.add(in_any_call)
        return self.site in fixed or (in_any_call in fixed and count <= _FEW_ITEMS)

    def _is_intercepted(self, at: Virtual, count: int) -> bool:
        if (interceptor := self.ctx.interceptor) is None or count > containers.MAX_ITEMS:
            return False
        return any(interceptor.needs_items(self.ctx, sequence) for sequence in iterators.sequences(at))

    def _is_in_recursion(self) -> bool:
        codes = [id(position.code) for position in self.ctx.position.chain()]
        return len(set(codes)) < len(codes)

    def _walks_tree(self, at: Virtual, count: int) -> bool:
        """A recursion over nested containers ends only while their shape is known."""
        if count > MAX_UNROLLED or not self._is_in_recursion():
            return False
        return all(rolling.holds_containers(self.ctx, sequence) for sequence in iterators.sequences(at))

    def _place_to_roll(self, at: Virtual, count: int, is_eager: bool) -> Hashable | None:
        """What stands for the loop in all iterations of those around it. None unless it may work rolled."""
        if not is_eager and count <= (_FEW_ITEMS if rolling.goes_over_table(at) else _ALWAYS_UNROLLED):
            return None  # a small dict is a record, whose entries the program names one by one
        ctx, sequences = self.ctx, iterators.sequences(at)
        if self.stepper.activation.library and not all(map(rolling.is_external, sequences)):
            return None  # the library counts on the unrolling of its own tuples and lists
        if not has_python(ctx) or ctx.b.kernel is not None or ctx.policy.frozen is not None:
            return None
        place = tuple((id(position.code), position.block, position.step) for position in ctx.position.chain())
        return None if self._is_in_recursion() or place in ctx.decisions.needed_in_full else place

    def _unrolled_if_small(self, at: Virtual, count: int, place: Hashable, is_eager: bool) -> None:
        """One that `is_eager` is rolled without a trial."""
        ctx, decisions = self.ctx, self.ctx.decisions
        mark, position, size = ctx.mark(), ctx.position, CodeSize(ctx)

        def fallbacks() -> frozenset[Location]:
            return frozenset(Location(x.file, x.line) for x in ctx.fallbacks[mark.fallbacks :])

        def is_too_large(done: int) -> bool:
            if is_eager and not done:
                return decisions.leave_to_run_time(place, Iteration(math.inf, frozenset()))
            known = Iteration(size.so_far() / done, fallbacks()) if done else decisions.too_large.get(place)
            if known is None or known.size * (count - 1) <= MAX_COPIED or place in decisions.needed_in_full:
                return False
            if not all(rolling.has_like_items(ctx, sequence) for sequence in iterators.sequences(at)):
                decisions.needed_in_full.add(place)
                return False
            return decisions.leave_to_run_time(place, known)

        if place in decisions.fixed:  # the length of a list that it fills is needed
            decisions.take_back(place)
        if self._unrolled(is_too_large):
            return
        ctx.rewind(mark)
        ctx.position, unrolled, size = position, decisions.too_large[place], CodeSize(ctx)
        assert unrolled is not None
        goes_on = False
        try:
            with overriding(ctx, short_loop=place), suppress(Diverged):
                self._set_iterator(at := rolling.with_keys_listed(ctx, at))
                self._rolled(at, as_value(count))
                goes_on = True
        except (Unsupported, GiveUp, CompileError):
            decisions.take_back(place)
        if not fallbacks() <= unrolled.fallbacks or size.ops_so_far() > unrolled.size * count:
            decisions.take_back(place)
        if not goes_on:
            raise Diverged

    def _goes_over_value_objects(self, at: Virtual) -> bool:
        ctx = self.ctx
        if self.stepper.activation.library or not has_python(ctx) or ctx.decisions.run_body:
            return False
        classes = [rolling.classes_of_value_objects(ctx, sequence) for sequence in iterators.sequences(at)]
        if ctx.policy.may_observe and any(len(x) > 1 for x in classes):
            raise NeedsProfile  # only running shows what the fields of each class hold, and which paths it takes
        return bool(classes) and all(classes)

    def _rolled(self, at: Virtual, remaining: Value) -> None:
        ctx, self._count = self.ctx, remaining
        if not iterators.has_fixed_length(at):
            return self._while_items_remain()
        self.stepper.forget_snapshot()
        for label in loop_tries(ctx, self.site, ctx.b.maximum(remaining, 0), self.assigned, self.end.iterator):
            with suppress(Diverged):
                self._run_rolled(label, iterators.advanced(ctx, at, label.region.arguments[0]))

    def _run_rolled(self, label: Label, at: Virtual) -> None:
        """Over weights and biases, say, each rank has its own copy of the body. Else each operation would branch."""
        ctx = self.ctx

        def run_for(*rank: LikelyRank) -> None:
            with overriding(ctx, iterations=(*ctx.iterations, *rank)):
                item = self._take_item(at)
                watching.note_iteration(ctx, self._count)
                self._run_body(label, item)

        is_users = has_python(ctx) and ctx.b.kernel is None and not self.stepper.activation.library
        if not is_users or not (tests := rolling.tests_of_rank(ctx, at)):
            return run_for()
        *others, last = tests
        for rank in others:
            unless(ctx, ctx.b.invert(tests[rank]), partial(run_for, LikelyRank(rank)))
        run_for(LikelyRank(last))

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

    def _unrolled(self, stops_after: Callable[[int], bool] = lambda _: False) -> bool:
        """False if it was stopped after some number of iterations."""
        ctx = self.ctx
        for number in range(containers.MAX_ITEMS + 1):
            if (left := known(iterators.remaining(ctx, at := self._cursor()))) is None:
                self._while_items_remain()
                return True
            if left <= 0 or stops_after(number):
                return bool(left <= 0)
            with overriding(ctx, iterations=(*ctx.iterations, number)), Merge(ctx) as label:
                self._run_body(label, self._take_item(at, unrolled=True))
        raise Unsupported(Reason.CHANGED_IN_LOOP("a list"))

    def _while_items_remain(self) -> None:
        ctx = self.ctx
        self.stepper.forget_snapshot()
        second = iterators.advanced(ctx, self._cursor(), as_value(1))
        with Merge(ctx) as done:
            for label in loop_tries(ctx, self.site, None, self.assigned, advanced={self.end.iterator: second}):
                with suppress(Diverged):
                    self.stepper.move_to(self.head, 0)
                    at = self._cursor()
                    unless(ctx, ctx.b.greater(iterators.remaining(ctx, at), 0), lambda: self._finish(done))
                    self._run_rolled(label, at)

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

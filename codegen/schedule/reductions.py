"""The loops of a reduction, with its totals in registers or, if it is streamed, in memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from jitfront.codegen.schedule import loop_ir
from jitfront.codegen.schedule.accumulators import BLOCK, Accumulator
from jitfront.codegen.schedule.builder import ZERO, Cursor, State
from jitfront.codegen.schedule.steps import Action
from jitfront.codegen.schedule.strip_mining import AxisStripMiner, Body, Span
from jitfront.ir import ops
from jitfront.ir.builder import TRUE
from jitfront.ir.graph import Value

_BOOL_BLOCK = 64  # vectors between two looks at whether `any` or `all` is decided


class ReductionLoops:
    def __init__(self, miner: AxisStripMiner, reduce: ops.Reduce) -> None:
        self.miner, self.reduce, self.schedule, self.plan = miner, reduce, miner.schedule, miner.plan
        self.builder, self.elements = miner.builder, miner.elements
        loaded = (self.plan.loads[op].element for op in reduce.body.ops if op in self.plan.loads)
        narrowest = min((type.real.itemsize for type in loaded if type.kind != "V"), default=1)
        mask_bytes = 1 if self.schedule.is_streamed(reduce) else narrowest  # in memory, small totals are quicker
        self.total = Accumulator(self.builder, reduce, self.plan.most_elements(reduce), mask_bytes)
        self.copies = self.schedule.copies(reduce)
        self._each = partial(self.builder.each_copy, self.copies)

    def totals(self, so_far: State | None = None) -> State:
        """The total of each jammed copy, which may go on from an earlier one."""
        total, (axes, short) = self.total, self.schedule.split_axes(self.reduce)
        lanes = self.elements.lanes(self.plan.needs_of(self.reduce.result))

        def row(state: State) -> State:
            if not axes:
                return self._add(state, self._subtotals([], lanes))
            for span in self.miner.spans(axes[-1], *self.miner.bounds(axes[-1])):
                state = self._fold(axes[-1], short, span, lanes, state)
            return state

        start = so_far or [*total.start(lanes)] * self.copies
        state = self._unless_empty(start, lambda x: self.miner.over(axes[:-1], x, row))
        return self._each(lambda x: [total.finish(x)], state)

    def _add(self, state: State, terms: State, across_lanes: bool = False) -> State:
        terms = [self.total.across_lanes(term) for term in terms] if across_lanes else terms
        return self._each(lambda own, term: self.total.add(own, *term), state, terms)

    def _unless_empty(self, state: State, body: Body) -> State:
        builder = self.builder
        guards = [op for op in self.plan.guards.get(self.reduce, []) if builder.cursor(op) is None]

        def guarded() -> State:
            for op in guards:
                builder.bind(op, Cursor(ZERO))
            return body(state)

        has_elements = (builder.less(0, self.plan.size[axis]) for op in guards for axis in self.plan.axes[op])
        return builder.choose(builder.all(*has_elements), guarded, lambda: state)

    def _subtotals(self, axes: Sequence[Value], lanes: int, span: Span | None = None) -> State:
        """For each copy, the terms over `axes`, or over a span of the first, combined with plain rounding."""
        total = self.total
        if not axes:
            return self._each(lambda: [total.term(self.elements.in_lanes(self.reduce.yielded, lanes))])

        def combine(so_far: Value, term: Value) -> Value:
            cursor = self.elements.cursor(axes[0])
            if cursor.last_lane is not None:
                term = self.builder.where(self.elements.own_lanes(cursor), term, total.neutral(lanes))
            return total.combine_unordered(so_far, term) if cursor.lanes > 1 else total.combine(so_far, term)

        def iteration(state: State) -> State:
            return [combine(*pair) for pair in zip(state, self._subtotals(axes[1:], lanes))]

        neutral = [total.neutral(lanes)] * self.copies
        return self.miner.along(axes[0], span or Span(*self.miner.bounds(axes[0])), neutral, iteration)

    def _fold(self, axis: Value, short: Sequence[Value], span: Span, lanes: int, state: State) -> State:
        """Add a span of a reduced axis, with the `short` axes inside it, to a state of as many `lanes`."""
        total, schedule, builder = self.total, self.schedule, self.builder
        if span.lanes == 1 and not (total.precise and schedule.runs_in_lanes(self.reduce)):
            return self.miner.along(axis, span, state, lambda x: self._add(x, self._subtotals(short, lanes)))

        def block(part: Span, carried: State) -> State:
            return self._add(carried, self._subtotals([axis, *short], max(lanes, span.lanes), part), span.lanes > 1)

        if axis in schedule[Action.INTERLEAVE] and span.lanes == schedule[Action.VECTORISE].get(axis):
            state, span = self._in_parts(schedule[Action.INTERLEAVE][axis], span, state, block)
        size = span.lanes * (_BOOL_BLOCK if total.logical else BLOCK)
        if (total.precise or total.logical) and not span.is_rest and self.plan.most[axis] > size:
            return self.miner.blocks(span, size, state, block, total.is_open if total.logical else None)
        entered = builder.less(span.start, span.stop) if span.may_be_empty else TRUE
        return builder.choose(entered, lambda: block(span._replace(may_be_empty=False), state), lambda: state)

    def _in_parts(
        self, parts: int, span: Span, state: State, add: Callable[[Span, State], State]
    ) -> tuple[State, Span]:
        """Add equal parts of a span, a vector of each at a time. Also gives what is left over."""
        builder, start = self.builder, span.start
        covered = builder.round_down(builder.subtract(span.stop, start), parts * span.lanes)
        covered = builder.select(self.schedule.is_huge, covered, 0)
        length, end = builder.divide_up(covered, parts), builder.add(start, covered)

        def iteration(index: Value, carried: State) -> State:
            return add(span._replace(start=index, stop=end, step=length, may_be_empty=False), carried)

        state = builder.loop(start, builder.add(start, length), span.lanes, state, iteration, may_be_empty=True)
        return state, span._replace(start=end, may_be_empty=True)

    def stream(self, kept: Value, start: Value, stop: Value) -> Callable[[], Value]:
        """Reduce for a strip of the kept axis, a few rows at a time. Gives a function that reads the result."""
        builder, miner, schedule, (*outer, inner) = self.builder, self.miner, self.schedule, self.plan.axes[self.reduce]
        type, line = self.total.state_type, schedule.target.cache_line
        size = schedule[Action.STRIP_MINE][kept] * type.itemsize + line  # so that they fall into different cache sets
        count = self.total.state_size * self.copies
        buffers = [builder.emit(loop_ir.StackBuffer(size, line), loop_ir.POINTER).result for _ in range(count)]

        def slots(index: Value) -> list[Value]:
            place = builder.subtract(index, start)
            return [builder.offset(buffer, place, type.itemsize) for buffer in buffers]

        def read() -> State:
            cursor = self.elements.cursor(kept)
            return [builder.load(slot, type, cursor.lanes) for slot in slots(cursor.first)]

        def write(index: Value, state: State) -> State:
            for slot, part in zip(slots(index), state):
                builder.store(slot, part)
            return []

        def rows(span: Span, _: State = ()) -> State:
            def update(lanes: int) -> State:
                written_out = span if lanes > 1 else span._replace(iterations=None)
                return write(self.elements.cursor(kept).first, self._fold(inner, [], written_out, lanes, read()))

            return miner.sweep(kept, start, stop, update, may_repeat=False)

        def plane(_: State) -> State:
            step, (first, end) = schedule[Action.STREAM][inner], miner.bounds(inner)
            if inner not in schedule[Action.INTERLEAVE]:
                return miner.blocks(Span(first, end, is_rest=True), step, [], rows)

            def whole(row: Value, _: State) -> State:
                return rows(Span(row, builder.add(row, step), is_rest=True, iterations=step))

            middle = builder.round_down(end, step)
            builder.loop(first, middle, step, [], whole, may_be_empty=True)
            return builder.choose(builder.less(middle, end), lambda: rows(Span(middle, end, is_rest=True)), list)

        widest = schedule[Action.VECTORISE][kept]
        builder.loop(start, stop, widest, [], lambda index, _: write(index, [*self.total.start(widest)] * self.copies))
        self._unless_empty([], lambda _: miner.over(outer, [], plane))
        return lambda: self.total.finish(builder.own_part(read(), self.copies))

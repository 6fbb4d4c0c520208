"""The loops of a reduction, with its totals in registers or, if it is streamed, in memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from jitfront.codegen.llvm.arithmetic.lanes import Site
from jitfront.codegen.llvm.emit import Number, Val
from jitfront.codegen.llvm.kernels.covering import Body, Cover, Stretch
from jitfront.codegen.llvm.kernels.nest import Position, State
from jitfront.codegen.llvm.kernels.plan import region_of, yielded
from jitfront.codegen.llvm.kernels.totals import BLOCK, Total
from jitfront.codegen.llvm.kernels.words import TRUE, ZERO
from jitfront.codegen.llvm.scalars import cost, from_parts, load_number, parts, store_number
from jitfront.ir.graph import Op, Value

TILE = 1024  # how many columns a streamed reduction does at a time
_STREAMS = 8  # how many rows, or parts of a huge one, it reads side by side
_LINE = 64  # bytes between two buffers of totals, so that they fall into different sets of the cache
_BOOL_BLOCK = 64  # vectors between two looks at whether `any` or `all` is settled
_UNROLLED_OPS = 64


class Reductions:
    def __init__(self, cover: Cover, site: Site) -> None:
        self.cover, self.site, self.function = cover, site, site.function
        self.schedule, self.plan, self.nest, self.elements = cover.schedule, cover.plan, cover.nest, cover.elements
        self.streamed: dict[Op, Callable[[], Number]] = {}  # how to read each one's total

    def totals(self, reduce: Op, so_far: State | None = None) -> State:
        """The total of each copy, which may go on from an earlier one."""
        total = Total(self.site, reduce, self.schedule.most_elements(reduce))
        axes, short = self.schedule.split_axes(reduce)
        count, each = self.elements.count(self.plan.needs_of(reduce.result)), self._copier(reduce)

        def row(state: State) -> State:
            if not axes:
                return each(lambda x, term: total.add(x, from_parts(term)), state, self._subtotal(total, [], count))
            for stretch in self.cover.stretches(axes[-1], *self.cover.bounds(axes[-1])):
                state = self._fold(total, axes[-1], short, stretch, count, state)
            return state

        start = so_far or each(lambda: total.start(count))
        state = self._unless_empty(reduce, start, lambda x: self.cover.over_rows(reduce, axes[:-1], x, row))
        return each(lambda x: parts(total.finish(x)), state)

    def _copier(self, reduce: Op) -> Callable[..., State]:
        return partial(self.nest.each_copy, self.schedule.copies(reduce))

    def _unless_empty(self, reduce: Op, state: State, body: Body) -> State:
        guards = [op for op in self.plan.guards.get(reduce, []) if self.nest.position(op) is None]
        sizes = [self.elements.capture(self.plan.size[axis]) for op in guards for axis in self.plan.axes[op]]

        def guarded() -> State:
            for op in guards:
                self.nest.bind(op, Position(ZERO))
            return body(state)

        words = self.nest.words
        return self.nest.choose(words.all(words.less(0, size) for size in sizes), guarded, lambda: state)

    def _subtotal(self, total: Total, axes: Sequence[Value], width: int, stretch: Stretch | None = None) -> State:
        """The terms over `axes`, or over a stretch of the first, combined with plain rounding."""
        reduce, each = total.kernel, self._copier(total.kernel)
        if not axes:
            return each(lambda: parts(total.term(self.elements.in_lanes(yielded(reduce), width))))

        def combine(so_far: State, term: State) -> State:
            position, number = self.elements.position(axes[0]), from_parts(term)
            number = number if position.last_lane is None else self._without_repeats(total, number, position)
            return parts((total.combine_unordered if position.count > 1 else total.combine)(from_parts(so_far), number))

        def step(state: State) -> State:
            return each(combine, state, self._subtotal(total, axes[1:], width))

        neutral, stretch = each(lambda: parts(total.neutral(width))), stretch or Stretch(*self.cover.bounds(axes[0]))
        return self.cover.along(axes[0], stretch, neutral, step, self._unrolls(reduce, axes))

    def _unrolls(self, reduce: Op, axes: Sequence[Value]) -> bool:
        turns = math.prod(self.plan.most[axis] for axis in axes)
        return self.schedule.runs_in_lanes(reduce) and self._is_light(reduce, turns * self.schedule.copies(reduce))

    def _is_light(self, reduce: Op, times: int) -> bool:
        return times * sum(cost(op) for op in region_of(reduce).walk() if op in self.plan.ops) <= _UNROLLED_OPS

    def _fold(
        self, total: Total, axis: Value, short: Sequence[Value], stretch: Stretch, count: int, state: State
    ) -> State:
        """Add a stretch of a reduced axis, with the `short` axes inside it, to `state`, which has `count` lanes."""
        reduce, width, each = total.kernel, max(count, stretch.count), self._copier(total.kernel)

        def add(carried: State, term: State) -> State:
            return total.add(carried, total.across_lanes(from_parts(term)) if stretch.count > 1 else from_parts(term))

        def step(carried: State) -> State:
            return each(add, carried, self._subtotal(total, short, width))

        if stretch.count == 1 and not (total.precise and self.schedule.runs_in_lanes(reduce)):
            return self.cover.along(axis, stretch, state, step, self._unrolls(reduce, [axis, *short]))

        def block(start: Val, stop: Val, carried: State) -> State:
            part = replace(stretch, start=start, stop=stop, may_be_empty=False)
            return each(add, carried, self._subtotal(total, [axis, *short], width, part))

        if self.schedule.reads_in_parts(axis, stretch.count) and not total.logical and self._is_light(reduce, _STREAMS):
            state, stretch = self._in_parts(total, axis, stretch, state)
        size = stretch.count * (_BOOL_BLOCK if total.logical else BLOCK)
        if (total.precise or total.logical) and not stretch.is_rest and self.plan.most[axis] > size:
            return self.cover.blocks(stretch, size, state, block, total.is_open if total.logical else None)
        entered = self.nest.words.less(stretch.start, stretch.stop) if stretch.may_be_empty else TRUE
        return self.nest.choose(entered, lambda: block(stretch.start, stretch.stop, state), lambda: state)

    def _in_parts(self, total: Total, axis: Value, stretch: Stretch, state: State) -> tuple[State, Stretch]:
        """Add equal parts of a stretch, a vector of each at a time. Also gives what is left over."""
        words, start, count = self.nest.words, stretch.start, stretch.count
        covered = words.round_down(words.subtract(stretch.stop, start), _STREAMS * count)
        length = words.divide_up(covered, _STREAMS)

        def step(index: Val, carried: State) -> State:
            vector = self._subtotal(total, [axis], count, replace(stretch, start=index, turns=_STREAMS, spacing=length))
            return total.add(carried, total.across_lanes(from_parts(vector)))

        state = self.nest.loop(start, words.add(start, length), count, state, step, may_be_empty=True)
        return state, replace(stretch, start=words.add(start, covered), may_be_empty=True)

    def _without_repeats(self, total: Total, vector: Number, position: Position) -> Number:
        real = self.elements.own_lanes(position)
        pairs = zip(parts(vector), parts(total.neutral(position.count)))
        return from_parts([self.function.select(real, part, neutral) for part, neutral in pairs])

    def stream(self, reduce: Op, kept: Value, start: Val, stop: Val) -> None:
        """Reduce for a whole tile of the kept axis, a few rows at a time, with the totals in memory."""
        function, (*outer, inner) = self.function, self.plan.axes[reduce]
        total = Total(self.site, reduce, self.schedule.most_elements(reduce))
        copies = self.schedule.copies(reduce)
        types = total.state_types * copies
        buffers = [(function.alloca(f"[{TILE * x.itemsize + _LINE} x i8], align 64"), x) for x in types]

        def slots(index: Val) -> list[Val]:
            words = self.nest.words
            place = words.subtract(index, start)
            return [function.offset(buffer, words.multiply(place, type.itemsize)) for buffer, type in buffers]

        def read() -> State:
            at = self.elements.position(kept)
            pairs = zip(slots(at.index), types)
            return [parts(load_number(function, slot, type, at.count))[0] for slot, type in pairs]

        def write(index: Val, state: State) -> State:
            for slot, part, type in zip(slots(index), state, types):
                store_number(function, slot, part, type)
            return []

        def rows(stretch: Stretch) -> State:
            def update(count: int) -> None:
                written_out = stretch if count > 1 else replace(stretch, turns=None)
                write(self.elements.position(kept).index, self._fold(total, inner, [], written_out, count, read()))

            return self.cover.sweep(kept, start, stop, update)

        def plane(_: State) -> State:
            words, (first, end) = self.nest.words, self.cover.bounds(inner)
            step = _STREAMS if copies == 1 else BLOCK  # more totals take longer to update
            if not self._is_light(reduce, _STREAMS):
                return self.cover.blocks(
                    Stretch(first, end), step, [], lambda a, b, _: rows(Stretch(a, b, is_rest=True))
                )

            def whole(row: Val, _: State) -> State:
                return rows(Stretch(row, self.nest.words.add(row, step), is_rest=True, turns=step))

            middle = words.round_down(end, step)
            self.nest.loop(first, middle, step, [], whole, may_be_empty=True)
            return self.nest.choose(words.less(middle, end), lambda: rows(Stretch(middle, end, is_rest=True)), list)

        widest = self.schedule.vectors[kept].widths[0]
        self.nest.loop(start, stop, widest, [], lambda index, _: write(index, [*total.start(widest)] * copies), False)
        self._unless_empty(reduce, [], lambda _: self.cover.over_rows(reduce, outer, [], plane))
        self.streamed[reduce] = lambda: total.finish(self.nest.own_part(read(), copies))

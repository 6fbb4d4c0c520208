"""Writes a kernel's loops as a function of the values it captures."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from jitfront.codegen.arithmetic.lanes import Lanes, Site, splat, vector_constant
from jitfront.codegen.emit import Function, Number, Val, integer
from jitfront.codegen.kernels.elements import Elements
from jitfront.codegen.kernels.memory import Memory
from jitfront.codegen.kernels.nest import Nest, Position, State, Test
from jitfront.codegen.kernels.plan import region_of, yielded
from jitfront.codegen.kernels.schedule import JAM, Schedule
from jitfront.codegen.kernels.totals import BLOCK, Total
from jitfront.codegen.kernels.words import TRUE, ZERO
from jitfront.codegen.remarks import remark
from jitfront.codegen.scalars import cost, from_parts, load_number, parts, store_number
from jitfront.ir.graph import Op, Value
from jitfront.ir.records import dataclass

TILE = 1024  # how many totals a streamed reduction keeps at a time
_STREAMS = 8  # how many rows it reads side by side
_STRIP = 64  # how many columns a transposing kernel walks down side by side
_BOOL_BLOCK = 64  # vectors between two looks at whether `any` or `all` is settled
_UNROLLED_OPS = 64

Range = tuple[Val, Val]
Body = Callable[[State], State]
Part = Callable[[Val, Val, State], State]


@dataclass(frozen=True)
class Stretch:
    """A part of an axis that one loop covers, `count` indices at a time."""

    start: Val
    stop: Val
    count: int = 1
    ragged: bool = False  # the last vector may reach past `stop`
    unit_strides: bool = False
    may_be_empty: bool = False
    is_rest: bool = False  # so short that it is added as one block
    turns: int | None = None  # if it is to be unrolled


class Outlined(NamedTuple):
    name: str
    arguments: list[Val]  # the launcher's values, and the stand-ins that `outline` was given


def outline(schedule: Schedule, ranges: Mapping[Value, Range], result: Val | None, may_inline: bool) -> Outlined:
    """Define a function that runs the kernel over `ranges` and all of its other axes. None of them may be empty."""
    host = schedule.plan.host
    function = Function(host.function.module, attributes="nounwind" if may_inline else "nounwind noinline")
    loops = Loops(schedule, Site(function, host.target, in_kernel=True), ranges)
    loops.write(result)
    function.do("ret void")
    return Outlined(function.module.define_private(function, "kernel"), list(loops.elements.captured))


class Loops:
    def __init__(self, schedule: Schedule, site: Site, ranges: Mapping[Value, Range]) -> None:
        self.schedule, self.plan, self.site, self.function = schedule, schedule.plan, site, site.function
        self.nest = Nest(site.function, schedule.jammed)
        self.elements = Elements(self.plan, site, self.nest, self._compound)
        self.memory = Memory(schedule, self.elements)
        self._ranges = ranges
        self._streamed: dict[Op, Callable[[], Number]] = {}

    def write(self, result: Val | None) -> None:
        kernel = self.plan.kernel
        if result is not None:
            total = from_parts(self._reduce(kernel))
            store_number(self.function, self.elements.capture(result), total, kernel.result.scalar_type)
        elif not (axes := self.plan.axes[kernel]):
            self._store(1)
        elif self.schedule.in_strips:
            self._blocks(Stretch(*self._range(axes[-1])), _STRIP, [], self._rows)
        else:
            self._rows(*self._range(axes[-1]), [])

    def _compound(self, op: Op) -> Number:
        if op.name == "load":
            return self.memory.load(self.plan.loads[op])
        if op in self._streamed:
            return self._streamed[op]()
        totals = self.nest.once(op, self.plan.needs[op.result], lambda: self._reduce(op), for_all_copies=True)
        return from_parts(self.nest.own_part(totals, self.schedule.copies(op)))

    # Covering axes

    def _range(self, axis: Value) -> Range:
        start, stop = self._ranges.get(axis, (ZERO, self.plan.size[axis]))
        return self.elements.capture(start), self.elements.capture(stop)

    def _over(self, axes: Sequence[Value], state: State, body: Body) -> State:
        """Run `body` at every index of `axes`, one at a time."""
        if not axes:
            return body(state)
        return self._along(axes[0], Stretch(*self._range(axes[0])), state, lambda x: self._over(axes[1:], x, body))

    def _along(self, axis: Value, stretch: Stretch, state: State, body: Body, unroll: bool = False) -> State:
        def step(index: Val, carried: State) -> State:
            words = self.nest.words
            last_lane = words.subtract(words.subtract(stretch.stop, 1), index) if stretch.ragged else None
            indices = [words.add(index, copy) for copy in range(copies)] if copies > 1 else []
            if (self.plan.size[axis].number or 1) % copies:  # the last ones repeat the last index
                indices[1:] = [words.minimum(x, words.subtract(stretch.stop, 1)) for x in indices[1:]]
            self.nest.bind(axis, Position(index, stretch.count, last_lane, stretch.unit_strides, tuple(indices)))
            return body(carried)

        copies = JAM if axis is self.schedule.jammed else 1
        remark(self.plan.kernel, lanes=stretch.count)
        start, stop = stretch.start.number, stretch.stop.number
        if stretch.turns:
            return self.nest.unrolled(
                [self.nest.words.add(stretch.start, k) for k in range(stretch.turns)], state, step
            )
        if unroll and start is not None and stop is not None:
            return self.nest.unrolled(range(start, stop, stretch.count), state, step)
        return self.nest.loop(stretch.start, stretch.stop, stretch.count * copies, state, step, stretch.may_be_empty)

    def _stretches(self, axis: Value, start: Val, stop: Val) -> list[Stretch]:
        if (vectors := self.schedule.vectors.get(axis)) is None:
            return [Stretch(start, stop)]
        words, widest = self.nest.words, vectors.widths[0]
        length = words.subtract(stop, start).number
        no_tail = length is None and self.plan.divisor[axis] % widest == 0  # chunks and tiles are whole vectors too
        if vectors.heavy:
            count = min(widest, length or widest)
            return [Stretch(start, stop, count, ragged=not no_tail and (length is None or length % count != 0))]
        unit = self.memory.unit_strides(axis)
        if no_tail and unit == TRUE:
            return [Stretch(start, stop, widest)]
        if unit == TRUE and (rest := self.schedule.last_vector(axis, length)) is not None:
            middle = words.subtract(stop, rest)
            stretches = [Stretch(start, middle, widest), Stretch(middle, stop, rest)]
            return [stretch for stretch in stretches if stretch.start != stretch.stop]
        stretches = []
        for count in (width for width in vectors.widths[: 1 if no_tail else None] if width <= self.plan.most[axis]):
            end = words.select(unit, words.add(start, words.round_down(words.subtract(stop, start), count)), start)
            stretches.append(Stretch(start, end, count, False, True, may_be_empty=True, is_rest=count < widest))
            start = end
        return [*stretches, Stretch(start, stop, may_be_empty=bool(stretches))]

    def _sweep(self, axis: Value, start: Val, stop: Val, body: Callable[[int], None]) -> State:
        """Run `body`, which takes the number of lanes, over a part of the innermost axis."""

        def step(state: State) -> State:
            body(self.elements.position(axis).count)
            return state

        for stretch in self._stretches(axis, start, stop):
            self._along(axis, stretch, [], step)
        return []

    def _blocks(self, stretch: Stretch, size: int, state: State, body: Part, goes_on: Test | None = None) -> State:
        """Cut a stretch into parts of at most `size` indices, none of them empty."""

        def block(start: Val, carried: State) -> State:
            return body(start, self.nest.words.minimum(self.nest.words.add(start, size), stretch.stop), carried)

        return self.nest.loop(stretch.start, stretch.stop, size, state, block, stretch.may_be_empty, goes_on)

    # Maps and fills

    def _rows(self, start: Val, stop: Val, state: State) -> State:
        """Store a part of every row."""
        *outer, axis = self.plan.axes[self.plan.kernel]

        def tile(first: Val, end: Val, _: State) -> State:
            for reduce in self.schedule.streamed:
                self._stream(reduce, axis, first, end)
            return self._sweep(axis, first, end, self._store)

        if self.schedule.streamed:
            return self._over(outer, state, lambda x: self._blocks(Stretch(start, stop), TILE, x, tile))
        return self._over(outer, state, lambda x: tile(start, stop, x))

    def _store(self, count: int) -> None:
        """All copies load before any stores, since two of them may be at one index."""
        destination, copies = self.plan.destination, 1 if self.schedule.jammed is None else JAM
        assert destination is not None

        def store(element: State) -> State:
            self.memory.store(destination, from_parts(element))
            return []

        elements = self.nest.each_copy(copies, lambda: parts(self.elements.in_lanes(yielded(self.plan.kernel), count)))
        self.nest.each_copy(copies, store, elements)

    # Reductions

    def _reduce(self, reduce: Op) -> State:
        """The total of each copy."""
        total = Total(self.site, reduce, self.schedule.most_elements(reduce))
        axes, short = self.schedule.split_axes(reduce)
        count, each = self.elements.count(self.plan.needs_of(reduce.result)), self._copier(reduce)

        def row(state: State) -> State:
            if not axes:
                return each(lambda x, term: total.add(x, from_parts(term)), state, self._subtotal(total, [], count))
            for stretch in self._stretches(axes[-1], *self._range(axes[-1])):
                state = self._fold(total, axes[-1], short, stretch, count, state)
            return state

        start = each(lambda: total.start(count))
        state = self._unless_empty(reduce, start, lambda x: self._over(axes[:-1], x, row))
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
            return parts(total.combine(from_parts(so_far), number))

        def step(state: State) -> State:
            return each(combine, state, self._subtotal(total, axes[1:], width))

        neutral, stretch = each(lambda: parts(total.neutral(width))), stretch or Stretch(*self._range(axes[0]))
        return self._along(axes[0], stretch, neutral, step, self._unrolls(reduce, axes))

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
            return self._along(axis, stretch, state, step, self._unrolls(reduce, [axis, *short]))

        def block(start: Val, stop: Val, carried: State) -> State:
            part = replace(stretch, start=start, stop=stop, may_be_empty=False)
            return each(add, carried, self._subtotal(total, [axis, *short], width, part))

        size = stretch.count * (_BOOL_BLOCK if total.logical else BLOCK)
        if (total.precise or total.logical) and not stretch.is_rest and self.plan.most[axis] > size:
            return self._blocks(stretch, size, state, block, total.is_open if total.logical else None)
        entered = self.nest.words.less(stretch.start, stretch.stop) if stretch.may_be_empty else TRUE
        return self.nest.choose(entered, lambda: block(stretch.start, stretch.stop, state), lambda: state)

    def _without_repeats(self, total: Total, vector: Number, position: Position) -> Number:
        assert position.last_lane is not None
        last = self.nest.words.minimum(position.last_lane, position.count)
        limit = splat(self.function, self.function.value("i32", f"trunc {last} to i32"), position.count)
        lanes = Lanes(self.site, vector_constant([integer(lane, "i32") for lane in range(position.count)]))
        real = (lanes <= lanes.holding(limit)).val
        pairs = zip(parts(vector), parts(total.neutral(position.count)))
        return from_parts([self.function.select(real, part, neutral) for part, neutral in pairs])

    def _stream(self, reduce: Op, kept: Value, start: Val, stop: Val) -> None:
        """Reduce for a whole tile of the kept axis, a few rows at a time, with the totals in memory."""
        function, (*outer, inner) = self.function, self.plan.axes[reduce]
        total = Total(self.site, reduce, self.schedule.most_elements(reduce))
        buffers = [(function.alloca(f"[{TILE * x.itemsize} x i8], align 64"), x) for x in total.state_types]

        def slots(index: Val) -> list[Val]:
            words = self.nest.words
            place = words.subtract(index, start)
            return [function.offset(buffer, words.multiply(place, type.itemsize)) for buffer, type in buffers]

        def read() -> State:
            at = self.elements.position(kept)
            pairs = zip(slots(at.index), total.state_types)
            return [parts(load_number(function, slot, type, at.count))[0] for slot, type in pairs]

        def write(index: Val, state: State) -> State:
            for slot, part, type in zip(slots(index), state, total.state_types):
                store_number(function, slot, part, type)
            return []

        def rows(stretch: Stretch) -> State:
            def update(count: int) -> None:
                written_out = stretch if count > 1 else replace(stretch, turns=None)
                write(self.elements.position(kept).index, self._fold(total, inner, [], written_out, count, read()))

            return self._sweep(kept, start, stop, update)

        def plane(_: State) -> State:
            words, (first, end) = self.nest.words, self._range(inner)
            if not self._is_light(reduce, _STREAMS):
                return self._blocks(
                    Stretch(first, end), _STREAMS, [], lambda a, b, _: rows(Stretch(a, b, is_rest=True))
                )

            def whole(row: Val, _: State) -> State:
                return rows(Stretch(row, self.nest.words.add(row, _STREAMS), is_rest=True, turns=_STREAMS))

            middle = words.round_down(end, _STREAMS)
            self.nest.loop(first, middle, _STREAMS, [], whole, may_be_empty=True)
            return self.nest.choose(words.less(middle, end), lambda: rows(Stretch(middle, end, is_rest=True)), list)

        widest = self.schedule.vectors[kept].widths[0]
        self.nest.loop(start, stop, widest, [], lambda index, _: write(index, total.start(widest)), False)
        self._unless_empty(reduce, [], lambda _: self._over(outer, [], plane))
        self._streamed[reduce] = lambda: total.finish(read())

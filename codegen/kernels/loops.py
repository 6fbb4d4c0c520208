"""Writes a kernel's loops as a function of the values it captures."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from jitfront.codegen.arithmetic.lanes import Lanes, Site, splat, vector_constant
from jitfront.codegen.emit import Function, Number, Val, integer
from jitfront.codegen.kernels.elements import Elements
from jitfront.codegen.kernels.memory import Memory
from jitfront.codegen.kernels.nest import Nest, Position, State, Test
from jitfront.codegen.kernels.plan import region_of, yielded
from jitfront.codegen.kernels.schedule import Schedule
from jitfront.codegen.kernels.totals import BLOCK, Total
from jitfront.codegen.kernels.words import TRUE, ZERO
from jitfront.codegen.remarks import remark
from jitfront.codegen.scalars import from_parts, load_number, parts, store_number
from jitfront.ir.graph import Op, Value
from jitfront.ir.records import dataclass

TILE = 1024  # how many totals a streamed reduction keeps at a time
_STREAMS = 8  # how many rows it reads side by side
_STRIP = 64  # how many columns a transposing kernel walks down side by side
_BOOL_BLOCK = 64  # vectors between two looks at whether `any` or `all` is settled
_UNROLLED_OPS = 48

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
    is_rest: bool = False  # shorter than one of the widest vectors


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
        self.nest = Nest(site.function)
        self.elements = Elements(self.plan, site, self.nest, self._compound)
        self.memory = Memory(schedule, self.elements)
        self._ranges = ranges
        self._streamed: dict[Op, Callable[[], Number]] = {}

    def write(self, result: Val | None) -> None:
        kernel = self.plan.kernel
        if result is not None:
            store_number(self.function, self.elements.capture(result), self._reduce(kernel), kernel.result.scalar_type)
        elif not (axes := self.plan.axes[kernel]):
            self._store(1)
        elif self.schedule.in_strips:
            self._blocks(Stretch(*self._range(axes[-1])), _STRIP, [], self._rows)
        else:
            self._rows(*self._range(axes[-1]), [])

    def _compound(self, op: Op) -> Number:
        if op.name == "load":
            return self.memory.load(self.plan.loads[op])
        return self._streamed[op]() if op in self._streamed else self._reduce(op)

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
            self.nest.bind(axis, Position(index, stretch.count, last_lane, stretch.unit_strides))
            return body(carried)

        remark(self.plan.kernel, lanes=stretch.count)
        start, stop = stretch.start.number, stretch.stop.number
        if unroll and start is not None and stop is not None:
            return self.nest.unrolled(range(start, stop, stretch.count), state, step)
        return self.nest.loop(stretch.start, stretch.stop, stretch.count, state, step, stretch.may_be_empty)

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
        assert self.plan.destination is not None
        self.memory.store(self.plan.destination, self.elements.in_lanes(yielded(self.plan.kernel), count))

    # Reductions

    def _reduce(self, reduce: Op) -> Number:
        total, axes = Total(self.site, reduce, self.schedule.most_elements(reduce)), self.plan.axes[reduce]
        count = self.elements.count(self.plan.needs_of(reduce.result))

        def row(state: State) -> State:
            if not axes:
                return total.add(state, total.term(self.elements.in_lanes(yielded(reduce), count)))
            for stretch in self._stretches(axes[-1], *self._range(axes[-1])):
                state = self._fold(total, stretch, count, state)
            return state

        return total.finish(self._unless_empty(reduce, total.start(count), lambda x: self._over(axes[:-1], x, row)))

    def _unless_empty(self, reduce: Op, state: State, body: Body) -> State:
        guards = [op for op in self.plan.guards.get(reduce, []) if self.nest.position(op) is None]
        sizes = [self.elements.capture(self.plan.size[axis]) for op in guards for axis in self.plan.axes[op]]

        def guarded() -> State:
            for op in guards:
                self.nest.bind(op, Position(ZERO))
            return body(state)

        words = self.nest.words
        return self.nest.choose(words.all(words.less(0, size) for size in sizes), guarded, lambda: state)

    def _fold(self, total: Total, stretch: Stretch, count: int, state: State, in_one_block: bool = False) -> State:
        """Add a stretch of the innermost reduced axis to `state`, which has `count` lanes."""
        reduce, width = total.kernel, max(count, stretch.count)
        axis, in_lanes = self.plan.axes[reduce][-1], self.schedule.runs_in_lanes(reduce)
        ops = sum(op.result in self.plan.needs for op in region_of(reduce).walk() if op.results)
        unroll = in_lanes and ops * self.plan.most[axis] <= _UNROLLED_OPS

        def term() -> Number:
            number = total.term(self.elements.in_lanes(yielded(reduce), width))
            return self._without_repeats(total, number, self.elements.position(axis)) if stretch.ragged else number

        if stretch.count == 1 and not (total.precise and in_lanes):
            return self._along(axis, stretch, state, lambda x: total.add(x, term()), unroll)

        def block(start: Val, stop: Val, carried: State) -> State:
            part = replace(stretch, start=start, stop=stop, may_be_empty=False)
            neutral = parts(total.neutral(width))
            sums = self._along(axis, part, neutral, lambda x: parts(total.combine(from_parts(x), term())), unroll)
            return total.add(carried, total.across_lanes(from_parts(sums)) if stretch.count > 1 else from_parts(sums))

        size = stretch.count * (_BOOL_BLOCK if total.logical else BLOCK)
        if (total.precise or total.logical) and not (in_one_block or stretch.is_rest) and self.plan.most[axis] > size:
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

        def rows(first: Val, end: Val, _: State) -> State:
            def update(count: int) -> None:
                state = self._fold(total, Stretch(first, end), count, read(), in_one_block=True)
                write(self.elements.position(kept).index, state)

            return self._sweep(kept, start, stop, update)

        def plane(_: State) -> State:
            return self._blocks(Stretch(*self._range(inner)), _STREAMS, [], rows)

        widest = self.schedule.vectors[kept].widths[0]
        self.nest.loop(start, stop, widest, [], lambda index, _: write(index, total.start(widest)), False)
        self._unless_empty(reduce, [], lambda _: self._over(outer, [], plane))
        self._streamed[reduce] = lambda: total.finish(read())

"""The loops that cover an axis: vectors, tails, blocks and jammed copies."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

from jitfront.codegen.llvm.emit import Val
from jitfront.codegen.llvm.kernels.elements import Elements
from jitfront.codegen.llvm.kernels.memory import Memory
from jitfront.codegen.llvm.kernels.nest import Nest, Position, State, Test
from jitfront.codegen.llvm.kernels.schedule import JAM, Schedule
from jitfront.codegen.llvm.kernels.words import TRUE, ZERO, Word
from jitfront.codegen.remarks import remark
from jitfront.codegen.runtime import pool
from jitfront.codegen.runtime.translate import symbol
from jitfront.ir.graph import Op, Value
from jitfront.ir.records import dataclass

Range = tuple[Val, Val]
Body = Callable[[State], State]
Part = Callable[[Val, Val, State], State]

FRAME = Val("ptr", "%launching_frame")  # a stand-in, as the launcher has others
_POLLED_ELEMENTS = 1 << 18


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
    spacing: Word = 1  # between those turns


class Cover:
    def __init__(
        self, schedule: Schedule, nest: Nest, elements: Elements, memory: Memory, ranges: Mapping[Value, Range]
    ) -> None:
        self.schedule, self.plan, self.nest, self.elements = schedule, schedule.plan, nest, elements
        self._memory, self._ranges = memory, ranges

    def bounds(self, axis: Value) -> Range:
        start, stop = self._ranges.get(axis, (ZERO, self.plan.size[axis]))
        return self.elements.capture(start), self.elements.capture(stop)

    def over_rows(self, reduce: Op, axes: Sequence[Value], state: State, body: Body) -> State:
        """Like `over`, for a reduction's outer axes. A very long one is given up if a signal handler raises."""
        if not axes or not self.schedule.polls(reduce):
            return self.over(axes, state, body)
        axis, function = axes[0], self.nest.function
        inner = self.plan.axes[reduce][self.plan.axes[reduce].index(axis) + 1 :]

        def rows_between_polls() -> Val:
            """As a mask: one less than a power of two."""
            elements = self.nest.words.product(self.elements.capture(self.plan.size[x]) for x in inner)
            zeros = function.call("i64", "llvm.ctlz.i64", self.nest.words.maximum(elements, 1), TRUE)
            return function.value("i64", f"lshr i64 {_POLLED_ELEMENTS - 1}, {function.subtract(63, zeros).text}")

        def poll() -> State:
            frame = self.elements.capture(FRAME)
            answer = function.call("i64", symbol(pool.poll_in_task), frame, attributes="nounwind cold")
            return [function.compare("ne", answer, 0)]

        def goes_on(_: State) -> Val:
            mask = self.nest.once((axis, "mask"), set(), rows_between_polls)
            low_bits = function.value("i64", f"and {mask}, {self.elements.position(axis).index.text}")
            return self.nest.choose(self.nest.words.less(low_bits, mask), lambda: [TRUE], poll)[0]

        def row(index: Val, carried: State) -> State:
            self.nest.bind(axis, Position(index))
            return self.over_rows(reduce, axes[1:], carried, body)

        return self.nest.loop(*self.bounds(axis), 1, state, row, False, goes_on)

    def over(self, axes: Sequence[Value], state: State, body: Body) -> State:
        """Run `body` at every index of `axes`, one at a time."""
        if not axes:
            return body(state)
        return self.along(axes[0], Stretch(*self.bounds(axes[0])), state, lambda x: self.over(axes[1:], x, body))

    def along(self, axis: Value, stretch: Stretch, state: State, body: Body, unroll: bool = False) -> State:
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
            offsets = [self.nest.words.multiply(stretch.spacing, k) for k in range(stretch.turns)]
            return self.nest.unrolled([self.nest.words.add(stretch.start, x) for x in offsets], state, step)
        if unroll and start is not None and stop is not None:
            return self.nest.unrolled(range(start, stop, stretch.count), state, step)
        return self.nest.loop(stretch.start, stretch.stop, stretch.count * copies, state, step, stretch.may_be_empty)

    def stretches(self, axis: Value, start: Val, stop: Val) -> list[Stretch]:
        if (vectors := self.schedule.vectors.get(axis)) is None:
            return [Stretch(start, stop)]
        words, widest = self.nest.words, vectors.widths[0]
        length = words.subtract(stop, start).number
        # Chunks and tiles are whole vectors too, but not what is left after aligning the stores.
        no_tail = length is None and self.plan.divisor[axis] % widest == 0 and not self.schedule.bypasses_cache
        if vectors.heavy:
            count = min(widest, length or widest)
            return [Stretch(start, stop, count, ragged=not no_tail and (length is None or length % count != 0))]
        unit = self._memory.unit_strides(axis)
        if no_tail and unit == TRUE:
            return [Stretch(start, stop, widest)]
        if unit == TRUE and length is not None:
            widths = self.schedule.last_vectors(axis, length)
            cuts = [start, *(words.subtract(stop, sum(widths[place:])) for place in range(len(widths) + 1))]
            return [
                Stretch(*ends, count) for ends, count in zip(pairwise(cuts), [widest, *widths]) if len(set(ends)) > 1
            ]
        stretches = []
        for count in (width for width in vectors.widths[: 1 if no_tail else None] if width <= self.plan.most[axis]):
            end = words.select(unit, words.add(start, words.round_down(words.subtract(stop, start), count)), start)
            stretches.append(Stretch(start, end, count, False, True, may_be_empty=True, is_rest=count < widest))
            start = end
        return [*stretches, Stretch(start, stop, may_be_empty=bool(stretches))]

    def sweep(self, axis: Value, start: Val, stop: Val, body: Callable[[int], None]) -> State:
        """Run `body`, which takes the number of lanes, over a part of the innermost axis."""

        def step(state: State) -> State:
            body(self.elements.position(axis).count)
            return state

        if self.schedule.bypasses_cache:
            aligned = self.nest.words.minimum(self._memory.next_aligned(axis, start), stop)
            self.along(axis, Stretch(start, aligned, may_be_empty=True), [], step)
            start = aligned
        for stretch in self.stretches(axis, start, stop):
            self.along(axis, stretch, [], step)
        return []

    def blocks(self, stretch: Stretch, size: Word, state: State, body: Part, goes_on: Test | None = None) -> State:
        """Cut a stretch into parts of at most `size` indices, none of them empty."""

        def block(start: Val, carried: State) -> State:
            return body(start, self.nest.words.minimum(self.nest.words.add(start, size), stretch.stop), carried)

        return self.nest.loop(stretch.start, stretch.stop, size, state, block, stretch.may_be_empty, goes_on)

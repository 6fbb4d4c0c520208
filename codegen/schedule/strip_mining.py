"""The loops over one axis: vectors, tails, blocks and jammed copies."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise

from jitfront.codegen.remarks import remark
from jitfront.codegen.schedule import loop_ir
from jitfront.codegen.schedule.builder import ZERO, Cursor, State, Test
from jitfront.codegen.schedule.memory import Accessor
from jitfront.codegen.schedule.plan import NOTHING
from jitfront.codegen.schedule.steps import Action
from jitfront.ir.builder import TRUE, Operand, known
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL, I64
from jitfront.records import NamedTuple

Bounds = tuple[Value, Value]
Body = Callable[[State], State]

_POLLED_ELEMENTS = 1 << 18


class Span(NamedTuple):
    """A part of an axis that one loop covers, `lanes` indices at a time."""

    start: Value
    stop: Value
    lanes: int = 1
    ragged: bool = False  # the last vector may reach past `stop`
    unit_strides: bool = False
    may_be_empty: bool = False
    is_rest: bool = False  # so short that it is added as one block
    iterations: int | None = None  # if it is to be unrolled
    step: Value | None = None  # between iterations, if they are not adjacent
    shifted: bool = False  # the last vector starts sooner, so that it ends at `stop`
    nontemporal: bool = False


class AxisStripMiner:
    """`chunk` has the part that this call does of each axis that may be split, and `frame` is for `MayGoOn`."""

    def __init__(self, accessor: Accessor, chunk: Mapping[Value, Bounds], frame: Value) -> None:
        self.schedule, self.plan, self.builder = accessor.schedule, accessor.plan, accessor.builder
        self.elements, self._accessor, self._chunk, self._frame = accessor.elements, accessor, chunk, frame

    def bounds(self, axis: Value) -> Bounds:
        return self._chunk.get(axis, (ZERO, self.plan.size[axis]))

    def over(self, axes: Sequence[Value], state: State, body: Body) -> State:
        """Run `body` at every index of `axes`, one at a time."""
        if not axes:
            return body(state)
        return self.along(axes[0], Span(*self.bounds(axes[0])), state, lambda x: self.over(axes[1:], x, body))

    def along(self, axis: Value, span: Span, state: State, body: Body) -> State:
        builder, copies = self.builder, self.schedule[Action.UNROLL_AND_JAM].get(axis, 1)
        last_start = builder.subtract(span.stop, span.lanes) if span.shifted else span.stop

        def iteration(index: Value, carried: State) -> State:
            if span.shifted:
                index = builder.minimum(index, last_start)
            last_lane = builder.subtract(builder.subtract(span.stop, 1), index) if span.ragged else None
            indices = [builder.add(index, copy) for copy in range(copies)] if copies > 1 else []
            if (known(self.plan.size[axis]) or 1) % copies:  # the last copies repeat the last index
                indices[1:] = [builder.minimum(x, builder.subtract(span.stop, 1)) for x in indices[1:]]
            builder.bind(axis, Cursor(index, span.lanes, last_lane, span.unit_strides, indices, span.nontemporal))
            return body(carried)

        remark(self.plan.kernel, lanes=span.lanes)
        if span.iterations:
            indices = [builder.add(span.start, k) for k in range(span.iterations)]
            return builder.unrolled(indices, state, iteration)
        start, stop = known(span.start), known(span.stop)
        if axis in self.schedule[Action.UNROLL] and start is not None and stop is not None:
            return builder.unrolled(range(start, stop), state, iteration)
        goes_on = partial(self._poll, axis) if axis in self.schedule[Action.POLL] else None
        step = span.step or span.lanes * copies
        return builder.loop(span.start, span.stop, step, state, iteration, span.may_be_empty, goes_on)

    def _poll(self, axis: Value, _: State) -> Value:
        """Look for Ctrl-C whenever the low bits of the index are all set."""
        builder, axes = self.builder, next(axes for axes in self.plan.axes.values() if axis in axes)

        def low_bits() -> Value:
            elements = builder.product(self.plan.size[inner] for inner in axes[axes.index(axis) + 1 :])
            shift = builder.pure(loop_ir.Log2(builder.maximum(elements, 1)), I64)
            return builder.apply("right_shift", _POLLED_ELEMENTS - 1, builder.bounded(shift, 0, 62))

        mask = builder.once(("mask", axis), NOTHING, low_bits)
        skips = builder.less(builder.apply("bitwise_and", mask, self.elements.cursor(axis).first), mask)
        asking = loop_ir.MayGoOn(self._frame)
        return builder.choose(skips, lambda: [TRUE], lambda: builder.emit(asking, BOOL).results)[0]

    def spans(self, axis: Value, start: Value, stop: Value, may_repeat: bool = False) -> list[Span]:
        """The loops that cover a part of an axis: the widest vectors first, and scalars last."""
        schedule, builder = self.schedule, self.builder
        if (widest := schedule[Action.VECTORISE].get(axis)) is None:
            return [Span(start, stop)]
        length = known(builder.subtract(stop, start))
        # Chunks and tiles are whole vectors too, but not what is left after aligning the stores.
        no_tail = length is None and self.plan.divisor[axis] % widest == 0 and not schedule[Action.NONTEMPORAL]
        if axis in schedule[Action.PREDICATE]:
            lanes = min(widest, length or widest)
            return [Span(start, stop, lanes, ragged=not no_tail and (length is None or length % lanes != 0))]
        unit = self._accessor.unit_strides(axis)
        if no_tail and unit == TRUE:
            return [Span(start, stop, widest)]
        if unit == TRUE and length is not None:
            widths = schedule.last_vectors(axis, length)
            cuts = [start, *(builder.subtract(stop, sum(widths[place:])) for place in range(len(widths) + 1))]
            return [Span(a, b, lanes) for (a, b), lanes in zip(pairwise(cuts), [widest, *widths]) if a != b]
        spans, tail = [], None if no_tail else schedule[Action.VECTORISE_TAIL].get(axis)
        shifted = may_repeat and not no_tail and axis in schedule[Action.SHIFT_INWARDS]
        for lanes in (width for width in (widest, tail) if width and width <= self.plan.most[axis]):
            if shifted:
                has_a_vector = builder.at_most(lanes, builder.subtract(stop, start))
                end = builder.select(builder.all(unit, has_a_vector), stop, start)
            else:
                end = builder.select(unit, self._whole_vectors(start, stop, lanes), start)
            span = Span(start, end, lanes, unit_strides=True, may_be_empty=True, is_rest=lanes < widest)
            spans.append(span._replace(shifted=shifted))
            start = end
        return [*spans, Span(start, stop, may_be_empty=bool(spans))]

    def _whole_vectors(self, start: Value, stop: Value, lanes: int) -> Value:
        """Where the last one that fits ends."""
        return self.builder.add(start, self.builder.round_down(self.builder.subtract(stop, start), lanes))

    def sweep(self, axis: Value, start: Value, stop: Value, body: Callable[[int], State], may_repeat: bool) -> State:
        """Run `body`, which takes the number of lanes, over a part of the innermost axis.

        With `may_repeat` it is a store of the kernel's elements, which the schedule may do twice.
        """
        builder, schedule = self.builder, self.schedule

        def run(span: Span) -> None:
            self.along(axis, span, [], lambda _: body(span.lanes))

        def past_the_cache() -> State:
            lanes = schedule[Action.VECTORISE][axis]
            aligned = builder.minimum(self._accessor.next_aligned(axis, start), stop)
            end = self._whole_vectors(aligned, stop, lanes)
            run(Span(start, aligned, may_be_empty=True))
            run(Span(aligned, end, lanes, unit_strides=True, may_be_empty=True, nontemporal=True))
            return [end]

        rest = start
        if axis in schedule[Action.NONTEMPORAL]:
            bypasses = builder.all(schedule.is_huge, self._accessor.unit_strides(axis))
            (rest,) = builder.choose(bypasses, past_the_cache, lambda: [start])
        for span in self.spans(axis, rest, stop, may_repeat):
            run(span)
        return []

    def blocks(
        self, span: Span, size: Operand, state: State, body: Callable[[Span, State], State], goes_on: Test | None = None
    ) -> State:
        """Cut a span into parts of at most `size` indices, none of them empty."""

        def block(start: Value, carried: State) -> State:
            stop = self.builder.minimum(self.builder.add(start, size), span.stop)
            return body(span._replace(start=start, stop=stop, may_be_empty=False), carried)

        return self.builder.loop(span.start, span.stop, size, state, block, span.may_be_empty, goes_on)

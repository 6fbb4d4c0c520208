"""Does several steps of a stencil on one tile of the grid before the next, so that they find it in the cache.

The steps run in *rounds*. A round cuts the first axis into *bands*, which run on threads. A band cannot wait for its
neighbours, so it narrows with each step. The *wedges* that this leaves between the bands are done afterwards:

    step 2   w w w b b w w w w w w b b w w w
    step 1   w w b b b b w w w w b b b b w w
    step 0   w b b b b b b w w b b b b b b w

A band or a wedge is swept by skewed tiles, in which each stage lags a few rows behind those that it depends on.
If the sizes are symbolic, a grid that fits the cache is one band and one tile of the same code.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import reduce

from jitfront.ir import ops
from jitfront.ir.analysis.cost import LONG_WORK
from jitfront.ir.analysis.dependence import accesses
from jitfront.ir.builder import Operand, as_value, constant
from jitfront.ir.graph import Graph, Op, Value
from jitfront.ir.target import Target
from jitfront.ir.transforms.analyses import Analyses
from jitfront.ir.transforms.reuse import Ownership
from jitfront.ir.transforms.strip_mining import StripRebuilder
from jitfront.ir.transforms.time_tiling_plan import Rows, Skew, Stage, Stencil, find_stencil
from jitfront.ir.types import F64, I64, MAX_SIZE
from jitfront.records import NamedTuple

_LEAST_STEPS, _ENOUGH_STEPS, _MOST_STEPS = 2, 16, 1 << 20  # of a round; the last for a grid that is not tiled
_BANDS, _MOST_BANDS = 16, 256
_WEDGES_PER_BAND = 4  # so that most rows are loaded once in a round
_LEAST_POINTS, _LEAST_WIDTH = 2048, 8  # of a tile
_ROUNDS_PER_POLL = 16  # an untiled round is so much shorter than Ctrl-C may have to wait
_EVERYWHERE = 4 * MAX_SIZE


def tile_time_steps(analyses: Analyses) -> Graph | None:
    stencils: dict[Op, Stencil] = {}
    for loop in analyses.all(ops.For):
        if loop.count.high >= _LEAST_STEPS and (stencil := find_stencil(loop, analyses)):
            around = (loop, *analyses.aliases.control.around[loop])
            is_marked = any(isinstance(op, ops.For) and op.independent is not None for op in around)
            points = max(math.prod(x.high for x in stage.sizes.values()) for stage in stencil.stages)
            if not is_marked and points >= _least_points(stencil, analyses.target):
                stencils[loop] = stencil
    return _TimeTiler(analyses, stencils).edit(stencils) if stencils else None


def _bytes_per_point(stencil: Stencil) -> int:
    """In all the arrays that have the grid's axes."""
    rank, rotation = max(len(stage.sizes) for stage in stencil.stages), stencil.rotation
    arrays = {rotation.buffer.get(x.array, x.array) for x in accesses([stencil.loop])}.union(rotation.sizes)
    return sum(x.array_type.element.itemsize for x in arrays if x.array_type.rank >= rank) or 1


def _least_points(stencil: Stencil, target: Target) -> int:
    """Of a grid that does not stay in the cache by itself."""
    return target.last_cache // 2 // _bytes_per_point(stencil)


class _Geometry(NamedTuple):
    is_tiled: Value
    steps: Value  # of a round
    bands: Value
    extent: Sequence[Value]  # the rows of the grid along each axis
    tile: Sequence[Value]  # and those of a tile


class _Round(NamedTuple):
    stencil: Stencil
    first: Value  # step
    steps: Value
    state: Sequence[Value]  # the loop's carried values, and then the buffers that take turns
    buffers: dict[Value, Value]  # as they are before the first round


_Range = tuple[Value, Value]
"""A start and an end."""


class _TimeTiler(StripRebuilder):
    def __init__(self, analyses: Analyses, stencils: dict[Op, Stencil]) -> None:
        super().__init__(analyses.graph)
        self.stencils, self.target, self.ownership = stencils, analyses.target, Ownership(analyses)

    def build(self, op: Op) -> Sequence[Value]:
        if (stencil := self.stencils.get(op)) is None:
            return super().build(op)
        count, initial = self.value(stencil.loop.count), self.values(stencil.loop.initial)
        if count.low > 0:
            return self._rounds(stencil, count, initial)
        at_all = self.builder.minimum(count, 1)  # what is taken out of the loop may rely on its running
        return self.builder.repeat(at_all, initial, lambda _, *state: self._rounds(stencil, count, state))

    def _rounds(self, stencil: Stencil, count: Value, initial: Sequence[Value]) -> Sequence[Value]:
        builder, loop, rotation = self.builder, stencil.loop, stencil.rotation
        self.copy(stencil.invariants)
        builder.location = loop.location
        geometry = self._geometry(stencil, count)
        buffers = {x: self._first_buffer(loop, initial, x, self.values(sizes)) for x, sizes in rotation.sizes.items()}

        def one_round(number: Value, *state: Value) -> Sequence[Value]:
            this = _Round(stencil, *self.strip(number, geometry.steps, count), state, buffers)
            builder.emit(ops.DeferSignals())  # Ctrl-C must find all rows at one step
            self._tiles(this, geometry)
            builder.emit(ops.ResumeSignals())
            return self._steps(this, lambda *_: None) if state else []

        state = [*initial, *(buffers[name] for name in rotation.following)]
        return builder.repeat(self.strip_count(count, geometry.steps), state, one_round)[: len(initial)]

    def _first_buffer(self, loop: ops.For, initial: Sequence[Value], name: Value, sizes: list[Value]) -> Value:
        """The array that a carried value starts as, if that can be overwritten once it is dead; else a new one."""
        if name in loop.carried:
            old = loop.initial[slot := loop.carried.index(name)]
            if self.ownership.is_handed_over(old, loop) and self.builder.shape(self.value(old)) == sizes:
                return initial[slot]
        return self.builder.alloc(name.array_type, sizes)

    # Sizes

    def _clamped(self, value: Value, low: Operand, high: Operand = MAX_SIZE) -> Value:
        return self.builder.maximum(self.builder.minimum(value, high), low)

    def _divided(self, a: Operand, b: Operand) -> Value:
        return self.builder.apply("floor_divide", a, self.builder.maximum(b, 1))

    def _kept_back(self, skew: Skew, step: Value, stage: int) -> Value:
        return self.builder.add(self.builder.multiply(step, skew.per_step), skew.offsets[stage])

    def _furthest(self, steps: Operand, *skews: Skew) -> Value:
        """The sum of the most that each keeps back in a round."""
        earlier = self.builder.multiply(self.builder.subtract(steps, 1), sum(x.per_step for x in skews))
        return self.builder.add(earlier, sum(max(x.offsets) for x in skews))

    def _geometry(self, stencil: Stencil, count: Value) -> _Geometry:
        builder, (first, *second), point = self.builder, stencil.axes, _bytes_per_point(stencil)
        ends = (reduce(builder.maximum, [self.total(x.end) for x in axis.rows]) for axis in stencil.axes)
        extent = [self._clamped(end, 1) for end in ends]
        points = reduce(builder.maximum, [builder.count(self.values([*x.sizes.values()])) for x in stencil.stages])
        row = self._divided(points, extent[0])
        work = builder.maximum(self.iteration_work(stencil.loop), constant(1, F64))
        before_poll = builder.cast(builder.apply("divide", constant(LONG_WORK, F64), work), I64)

        # A wedge must fit in a band, and the rows that a tile has under way in the cache.
        room = builder.subtract(self._divided(extent[0], _BANDS), self._furthest(1, first.lag, first.lead))
        steps = builder.add(self._divided(room, first.lag.per_step + first.lead.per_step), 1)
        steps = builder.minimum(builder.minimum(steps, count), self._clamped(before_poll, _LEAST_STEPS, _ENOUGH_STEPS))
        if not second:
            cached_rows = self._divided(self.target.last_cache // 4 // point, row)
            steps = builder.minimum(steps, self._divided(cached_rows, first.lag.per_step))
        is_large = builder.at_least(points, _least_points(stencil, self.target))
        is_ring = builder.equal(extent[0], self.total(first.period)) if first.period else True
        is_tiled = builder.all(is_large, is_ring, builder.at_least(steps, _LEAST_STEPS))
        untiled_steps = self._divided(before_poll, _ROUNDS_PER_POLL)
        steps = self._clamped(builder.select(is_tiled, steps, untiled_steps), 1, _MOST_STEPS)

        least_rows = builder.multiply(self._furthest(steps, first.lag, first.lead), _WEDGES_PER_BAND * _BANDS)
        bands = builder.multiply(self._clamped(self._divided(extent[0], least_rows), 1, _MOST_BANDS // _BANDS), _BANDS)
        tile = [builder.add(self._divided(_LEAST_POINTS, row), 1)]
        for axis in second:  # it is cut into equal pieces, as wide as the cache allows
            under_way = builder.add(self._furthest(builder.add(steps, 1), first.lag), tile[0])
            cached_points = self._divided(4 * self.target.l2_cache // point, under_way)
            width = self._clamped(self._divided(cached_points, self._divided(row, extent[1])), _LEAST_WIDTH)
            span = builder.add(extent[1], self._furthest(steps, axis.lag))
            tile.append(self.strip_count(span, builder.maximum(self.strip_count(span, width), 1)))
        tile = [builder.select(is_tiled, self._clamped(x, 1), _EVERYWHERE) for x in tile]
        return _Geometry(is_tiled, steps, builder.select(is_tiled, bands, 1), extent, tile)

    # Loops

    def _tiles(self, this: _Round, geometry: _Geometry) -> None:
        builder, stencil, (is_tiled, _, bands, extent, tile) = self.builder, this.stencil, geometry
        first, *second = stencil.axes
        with ExitStack() as loops:  # over bands and then wedges, over each of those, and over its tiles
            phase = loops.enter_context(builder.each_below(builder.select(is_tiled, 2, 1)))
            is_wedge = builder.equal(phase, 1)
            narrows = builder.all(is_tiled, builder.invert(is_wedge))
            wedge, band = self._furthest(this.steps, first.lag, first.lead), self.strip_count(extent[0], bands)
            spans = [builder.select(is_wedge, wedge, band)]
            spans += [builder.add(extent[1], self._furthest(this.steps, axis.lag)) for axis in second]
            counts, most = list(map(self.strip_count, spans, tile)), list(map(builder.minimum, tile, extent))
            parts = bands if first.period else builder.add(bands, phase)  # in a ring, the last wedge is the first
            number = loops.enter_context(builder.each_below(parts, independent=True))
            edge, top = (self._divided(builder.multiply(builder.add(number, k), extent[0]), bands) for k in (0, 1))
            top = builder.select(is_tiled, top, _EVERYWHERE)
            numbers = [loops.enter_context(builder.each_below(x)) for x in reversed(counts)][::-1]
            starts = [self.strip(*x)[0] for x in zip(numbers, tile, spans)]
            starts[0] = builder.add(starts[0], edge)

            def do_stage(step: Value, place: int) -> None:
                lags = [self._kept_back(axis.lag, step, place) for axis in stencil.axes]
                lows = list(map(builder.subtract, starts, lags))
                (low, high), *others = zip(lows, map(builder.add, lows, tile))
                parting = builder.add(edge, self._kept_back(first.lead, step, place))  # of a wedge and the next band
                low = builder.select(narrows, builder.maximum(low, parting), low)
                high = builder.minimum(high, builder.select(is_wedge, parting, builder.subtract(top, lags[0])))
                with ExitStack() as ends:
                    if first.period:  # the rows of a wedge that lie before the first are the last
                        turn = ends.enter_context(builder.each_below(builder.add(phase, 1)))
                        low, high = (builder.add(x, builder.multiply(turn, extent[0])) for x in (low, high))
                    rows = [axis.rows[place] for axis in stencil.axes]
                    self._stage(stencil.stages[place], rows, [(low, high), *others], most)

            self._steps(this, do_stage)

    def _steps(self, this: _Round, do_stage: Callable[[Value, int], None]) -> Sequence[Value]:
        """Build the steps of a round, and give its state after them."""
        builder, (loop, _, statements, stages, rotation, _) = self.builder, this.stencil

        def step(number: Value, *state: Value) -> Sequence[Value]:
            self.new[loop.index] = builder.bounded(builder.add(this.first, number), 0, loop.index.high)
            self.new.update(zip(loop.carried, state))
            buffers = this.buffers | dict(zip(rotation.following, state[len(loop.carried) :]))
            for array, name in rotation.buffer.items():
                if array not in loop.carried:
                    self.new[array] = builder.sized(buffers[name], self.values(rotation.sizes[name]))
            for op in statements:
                if not (places := [place for place, stage in enumerate(stages) if stage.op is op]):
                    self.copy([op])
                for place in places:
                    do_stage(number, place)
            builder.location = loop.location
            return [*self.values(loop.body.ops[-1].operands), *(buffers[x] for x in rotation.following.values())]

        return builder.repeat(this.steps, this.state, step)

    def _stage(self, stage: Stage, rows: Sequence[Rows], ranges: Sequence[_Range], most: Sequence[Value]) -> None:
        """Build the part of a stage whose rows lie in the ranges. Each has at `most` so many."""
        builder, op, written = self.builder, stage.op, stage.touches[0].array
        starts = dict.fromkeys(stage.sizes, as_value(0))
        sizes = {index: self.value(size) for index, size in stage.sizes.items()}
        is_empty = []
        for (start, _, index, stride), limits, longest in zip(rows, ranges, most):
            before = builder.subtract(self.total(start), stride - 1)  # so that the quotients round up
            low, high = (self._divided(builder.subtract(x, before), stride) for x in limits)
            own_start, own_size = (starts[index], sizes[index]) if index else (0, 1)
            low, high = builder.maximum(low, own_start), builder.minimum(builder.add(own_start, own_size), high)
            is_empty.append(builder.at_most(high, low))
            if index:  # the `minimum` changes nothing, but lets the pool estimate the work
                size = longest if longest.high == 1 else builder.minimum(longest, builder.subtract(high, low))
                starts[index], sizes[index] = low, size
        with builder.unless(builder.any(*is_empty)):
            self.copy(stage.inputs)
            if not isinstance(op, ops.Kernel):
                return self.copy([op])
            builder.location = op.location
            corner = [builder.bounded(start, 0, index.high) for index, start in starts.items()]
            shape = [builder.bounded(size, 0, MAX_SIZE) for size in sizes.values()]

            def element(indices: list[Value]) -> Value:
                at = list(map(builder.add, corner, indices))
                if stage.scratch and written is not stage.scratch:
                    return builder.load(self.new[stage.scratch], at)
                return self.element(op, at)

            array = self.new[written if written is stage.scratch else op.output]
            builder.fill(builder.window(array, corner, shape), element)

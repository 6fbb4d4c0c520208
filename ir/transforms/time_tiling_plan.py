"""Finds the loops whose steps are stencils, and how far their statements must lag behind one another.

An element's *row* is the index at which it is written, along an axis that is to be tiled. A dependence's distance is
how far the row that must come first lies past the other.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence

from jitfront.ir import ops
from jitfront.ir.analysis.dependence import Access, accesses, varying
from jitfront.ir.arrays import ArrayBuilder, unsized
from jitfront.ir.builder import TRUE
from jitfront.ir.graph import Effect, Op, Region, Value, walk
from jitfront.ir.ranges import ZERO, Affine, affine, difference
from jitfront.ir.structure import inputs_of, reached
from jitfront.ir.transforms.analyses import Analyses
from jitfront.ir.transforms.buffer_rotation import Rotation, Sizes, rotate_buffers
from jitfront.ir.types import ArrayType, ScalarType
from jitfront.records import NamedTuple

_MOST_STAGES, _MOST_TOUCHES, _MOST_ROLLS = 48, 400, 4  # they bound the compile time
_MOST_REACH = 16  # rows
_LEAST_ROWS = 32  # of an axis that is tiled
_WRITING = (ops.Map, ops.Fill, ops.Store)
_PASSIVE = (ops.ScalarOp, ops.View, ops.Sized, ops.Dim, ops.Writeable, ops.Load, ops.Continue)


class Stage(NamedTuple):
    """A map, fill or store. A fill that reads rows which it overwrites is two: into its `scratch`, and out of it."""

    op: Op
    inputs: Sequence[Op]  # the scalar operations that read the grid for it
    touches: Sequence[Access]  # the write, and then the loads of what the loop writes
    scratch: Value | None = None

    @property
    def sizes(self) -> dict[Value, Value]:
        """Of each index."""
        return dict(zip(self.op.body.arguments, self.op.sizes)) if isinstance(self.op, ops.Kernel) else {}


class Rows(NamedTuple):
    """Those of a stage: `start + stride * kernel_index`, or only `start`."""

    start: Affine
    end: Affine
    kernel_index: Value | None
    stride: int


class Skew(NamedTuple):
    """How many rows a stage keeps back: so many for each step before its own, and an offset."""

    per_step: int
    offsets: Sequence[int]


class Axis(NamedTuple):
    rows: Sequence[Rows]  # by stage
    lag: Skew  # at the high end of a tile
    lead: Skew  # at the low end of a band
    period: Affine | None  # if the distances are only small around a ring of so many rows


class Stencil(NamedTuple):
    loop: ops.For
    invariants: Sequence[Op]
    statements: Sequence[Op]  # the others, without the stages' inputs
    stages: Sequence[Stage]
    rotation: Rotation
    axes: Sequence[Axis]  # one or two


def find_stencil(loop: ops.For, analyses: Analyses) -> Stencil | None:
    writers = [op for op in loop.body.ops if isinstance(op, _WRITING)]
    if len(writers) > _MOST_STAGES or not any(isinstance(op, ops.Kernel) for op in writers):
        return None
    body = [op for op in loop.body.ops if not _is_needless_check(op, analyses)]
    if body[-1].target is not loop.body or not all(isinstance(op, (*_WRITING, *_PASSIVE)) for op in body):
        return None
    if any(isinstance(op, ops.Reduce) for op in walk(writers)):  # the order of its terms may depend on the sizes
        return None
    is_plain = (x.type.dense if isinstance(x.type, ArrayType) else isinstance(x.type, ScalarType) for x in loop.carried)
    return _Planner(loop, body, analyses).plan() if all(is_plain) else None


def _is_needless_check(op: Op, analyses: Analyses) -> bool:
    """Whether it tests that a carried array is writeable, as all are that the loop passes around."""
    inverted = ops.computing(op.condition, "invert") if isinstance(op, ops.If) else None
    if not (test := inverted and inverted.left.made_by(ops.Writeable)):
        return False
    sources = analyses.aliases.control.sources
    arrays = reached([unsized(test.array)], lambda x: map(unsized, sources.get(x, ())))
    return all(x in sources or ArrayBuilder(Region()).writeable(x) == TRUE for x in arrays)


class _Planner:
    def __init__(self, loop: ops.For, body: Sequence[Op], analyses: Analyses) -> None:
        self.loop, self.body, self.aliases, self.dependences = loop, body, analyses.aliases, analyses.dependences
        changing = varying(loop.body.arguments, body)
        self.invariants = dict.fromkeys(op for op in body if op.effect is Effect.PURE and op.result not in changing)
        self.made: dict[Value, Sizes] = {op.result: op.sizes for op in body if isinstance(op, ops.Map)}
        self.written = self.aliases.buffers(*(x.array for x in accesses(body) if x.writes), *self.made)
        self.axes: dict[tuple[int, ...], list[int]] = {}  # those that may be tiled, for the arrays of each order

    def plan(self) -> Stencil | None:
        if not (stages := self._stages()) or sum(len(stage.touches) for stage in stages) > _MOST_TOUCHES:
            return None
        self.axes = _long_axes(stages)
        stages = [part for stage in stages for part in self._split(stage)]
        rotation = rotate_buffers(self.loop, self.made, [[x.array for x in stage.touches] for stage in stages])
        if rotation is None or not self._are_whole_and_apart(stages, rotation):
            return None
        first = self._axis(stages, rotation, 0, may_wrap=True)
        if first is None or not first.lag.per_step + first.lead.per_step:  # `tiling.py` is for rows that stay apart
            return None
        second = self._axis(stages, rotation, 1, may_wrap=False)
        apart = {op for stage in stages for op in stage.inputs}.union(self.invariants)
        others = [op for op in self.body[:-1] if op not in apart]
        return Stencil(self.loop, [*self.invariants], others, stages, rotation, [first, second] if second else [first])

    def _is_invariant(self, value: Value) -> bool:
        return value.serial < self.loop.index.serial or value.op in self.invariants

    def _is_written(self, array: Value) -> bool:
        return bool(self.aliases.buffers(array) & self.written)

    def _stages(self) -> list[Stage] | None:
        """None unless the sizes are the same in each step, and what is read from the grid goes into the next write."""
        stages = []
        from_grid: set[Value] = set()
        inputs: list[Op] = []
        for op in self.body:
            uses = {x.op for x in from_grid.intersection(inputs_of(op))}
            if not uses.issubset(inputs) or (uses and isinstance(op, (ops.Alias, ops.Continue))):
                return None
            if isinstance(op, _WRITING):
                write = _whole(op.result, op) if isinstance(op, ops.Map) else next(accesses([op]))
                loads = [x for x in accesses([*inputs, op]) if not x.writes and self._is_written(x.array)]
                stages.append(Stage(op, inputs, [write, *loads]))
                inputs = []
            elif uses or (isinstance(op, ops.Load) and self._is_written(op.array)):
                inputs.append(op)
                from_grid.add(op.result)
        return stages if all(self._is_invariant(x) for stage in stages for x in stage.sizes.values()) else None

    def _split(self, stage: Stage) -> list[Stage]:
        if not isinstance(fill := stage.op, ops.Fill) or not self._overwrites_input(stage, 0):
            return [stage]
        write, *loads = stage.touches
        scratch = Value(ArrayType(fill.yielded.scalar_type, fill.array.array_type.order))
        self.made[scratch], whole = fill.sizes, _whole(scratch, fill)
        into = Stage(fill, stage.inputs, [whole, *loads], scratch)
        return [into, Stage(fill, [], [write, whole._replace(op=ops.Load(scratch, []))], scratch)]

    def _overwrites_input(self, stage: Stage, number: int) -> bool:
        """Whether one tile of it could overwrite what a later one reads."""
        write, *loads = stage.touches
        row = self._row(write, number)
        return bool(row and stage.sizes.keys() & row.terms.keys()) and any(
            self._row(load, number) != row
            and self.aliases.may_alias(load.array, write.array)
            and any(x.carrier is None for x in self.dependences.between(load, write))
            for load in loads
        )

    def _are_whole_and_apart(self, stages: Sequence[Stage], rotation: Rotation) -> bool:
        """Whether two accesses can only touch one element if they have the same indices, and arrays of one family."""
        arrays = {x.array for stage in stages for x in stage.touches}.union(rotation.family)
        outside = arrays.difference(self.made, self.loop.carried)
        if not all(self._is_invariant(x) and x.array_type.dense for x in outside):
            return False
        if any(x.array_type.order != rotation.family.get(x, x).array_type.order for x in arrays):
            return False
        pairs = itertools.permutations(outside, 2)
        return not any(self._is_written(a) and self.aliases.may_alias(a, b) for a, b in pairs)

    # Distances

    def _row(self, access: Access, number: int) -> Affine | None:
        axes = self.axes.get(access.array.array_type.order, [])
        return access.indices[axes[number]] if number < len(axes) else None

    def _axis(self, stages: Sequence[Stage], rotation: Rotation, number: int, may_wrap: bool) -> Axis | None:
        rows, offsets = [], defaultdict(list)
        for place, stage in enumerate(stages):
            near = stage.touches[1:] if self._is_recording(stage, stages) else stage.touches
            own = self._row(near[0], number) if near else None
            if own is None or not (found := self._rows(stage, own)):
                return None
            if not stage.scratch and self._overwrites_input(stage, number):
                return None
            rows.append(found)
            for access in near:
                if (row := self._row(access, number)) is None:
                    return None
                family = rotation.family.get(access.array, access.array)
                offsets[family].append(_Offset(place, access.writes, row.plus(own, -1)))
        ends = [x.end for place, x in enumerate(rows) if all(x.end != y.end for y in rows[:place])]
        for period in (None, *(ends if may_wrap else ())):
            if (distances := _distances(list(offsets.values()), period)) is not None:
                mirrored = {(second, first, distance) for first, second, distance in distances}
                return Axis(rows, _skew(len(stages), distances), _skew(len(stages), mirrored), period)
        return None

    def _rows(self, stage: Stage, row: Affine) -> Rows | None:
        index = next((x for x in row.terms if x in stage.sizes), None)
        start = Affine({x: factor for x, factor in row.terms.items() if x is not index}, row.constant)
        stride = row.terms[index] if index else 1
        end = start.plus(affine(stage.sizes[index]), stride).shifted(1 - stride) if index else start.shifted(1)
        return Rows(start, end, index, stride) if stride > 0 and all(map(self._is_invariant, start.terms)) else None

    def _is_recording(self, stage: Stage, stages: Sequence[Stage]) -> bool:
        """Whether each step writes another part of an array that nothing else touches, as `trace[t] = u[5, 7]` does."""
        write = stage.touches[0]
        others = (x.array for each in stages for x in each.touches if x is not write)
        return (
            self._is_invariant(write.array)
            and any(row and row.terms.keys() == {self.loop.index} for row in write.indices)
            and not any(self.aliases.may_alias(write.array, x) for x in others)
        )


def _whole(array: Value, kernel: ops.Kernel) -> Access:
    return Access(array, tuple(map(affine, kernel.body.arguments)), kernel)


def _long_axes(stages: Sequence[Stage]) -> dict[tuple[int, ...], list[int]]:
    """For the arrays of each order: the axes along which a kernel writes many rows, from the slowest on."""
    found = set()
    for stage in stages:
        write, long = stage.touches[0], {index for index, size in stage.sizes.items() if size.high >= _LEAST_ROWS}
        found |= {(write.array.array_type.order, k) for k, x in enumerate(write.indices) if x and long & x.terms.keys()}
    return {order: [axis for axis in order if (order, axis) in found] for order, _ in found}


class _Offset(NamedTuple):
    """How far an access lies past the row of its element."""

    stage: int
    writes: bool
    rows: Affine


_Distances = set[tuple[int, int, int]]
"""The stages of a source and a sink, and a distance that the dependence may have."""


def _distances(families: Sequence[Sequence[_Offset]], period: Affine | None) -> _Distances | None:
    """None unless all are small. Each pair of accesses is taken both ways, since the next step has both again."""
    found = set()
    for family in families:
        bounds = set()
        for stage, writes, rows in family:
            if not (limits := _limits(rows, period, _MOST_ROLLS)):
                return None
            bounds |= {(stage, writes, x) for x in limits}
        for (first, writes, source), (second, also_writes, sink) in itertools.product(bounds, repeat=2):
            if writes or also_writes:
                found.add((first, second, sink - source))
    return found


def _limits(offset: Affine, period: Affine | None, depth: int) -> list[int]:
    """Small numbers between which an offset lies, modulo the period, if there are any."""
    for turns in (0, 1, -1):
        if max(map(abs, bounds := offset.plus(period or ZERO, turns).bounds())) <= _MOST_REACH:
            return list(bounds)
    for value, factor in offset.terms.items() if depth else ():
        remainder = ops.computing(value, "remainder")
        if remainder and affine(remainder.right) == period:
            return _limits(offset.plus(difference(remainder.left, value), factor), period, depth)
        if select := value.made_by(ops.Select):  # as in `roll`
            arms = (offset.plus(difference(x, value), factor) for x in (select.if_true, select.if_false))
            first, second = (_limits(arm, period, depth - 1) for arm in arms)
            return first + second if first and second else []
    return []


def _skew(count: int, distances: _Distances) -> Skew:
    """Such that each sink lags behind its source by the distance. Unless its stage is later, it is a step later."""
    offsets = [0] * count
    for source, sink, distance in sorted(distances):
        if source < sink:
            offsets[sink] = max(offsets[sink], offsets[source] + distance)
    needed = (offsets[source] + distance - offsets[sink] for source, sink, distance in distances)
    return Skew(max([0, *needed]), offsets)

"""Does a run of statements tile by tile, so that each tile stays in the cache and tiles run on threads."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import ExitStack

from jitfront.ir import ops
from jitfront.ir.analysis.cost import LONG_WORK
from jitfront.ir.arrays import Body, ViewLayout
from jitfront.ir.builder import as_value, constant, known
from jitfront.ir.graph import Graph, Op, Value
from jitfront.ir.target import SHARED_FROM
from jitfront.ir.transforms.analyses import Analyses
from jitfront.ir.transforms.strip_mining import StripRebuilder
from jitfront.ir.transforms.tiling_plan import ROW_PIECE, Run, TilingPlan
from jitfront.ir.types import F64, I64, MAX_SIZE, ArrayType, c_order
from jitfront.records import NamedTuple

_ENOUGH_TILES = 8
_COLUMN_PIECE = 16
_SUMMED_AT_ONCE = 4
_GROUPS, _GROUP_ROWS = 16, 256  # each group of tiles has partial sums of its own


def tile(analyses: Analyses) -> Graph | None:
    if not analyses.all(ops.Kernel) or not (plan := TilingPlan(analyses)).runs:
        return None
    return _Tiler(analyses, plan).edit(op for run in plan.runs for op in run.statements)


class _Tile(NamedTuple):
    run: Run
    number: Value
    group: Value
    start: Value
    rows: Value


class _Tiler(StripRebuilder):
    def __init__(self, analyses: Analyses, plan: TilingPlan) -> None:
        super().__init__(analyses.graph)
        self.plan, self.target = plan, analyses.target
        self.runs = {op: run for run in plan.runs for op in run.statements}
        self.tile: _Tile | None = None  # the one that is being built
        self.local: dict[Value, int] = {}  # the maps of which only a tile exists, with the axis
        self.partial: dict[Op, tuple[Value, list[Value]]] = {}  # for a sum: its parts, and their other indices

    def build(self, op: Op) -> Sequence[Value]:
        builder, tile = self.builder, self.tile
        if tile and isinstance(op, ops.Kernel) and op in tile.run.common:
            return self._part_of_sum(op, tile) if op in tile.run.sums else self._part_of_kernel(op, tile)
        if tile and isinstance(op, ops.Load) and op.array in self.local:
            indices, axis = self.values(op.indices), self.local[op.array]
            indices[axis] = builder.subtract(indices[axis], tile.start)
            return [builder.load(self.new[op.array], indices)]
        if not tile and (run := self.runs.get(op)):
            if op is run.statements[0]:
                self._run(run)
            if op not in run.sums:
                return self.values(op.results)
        if not tile and op in self.partial:
            parts, others = self.partial[op][0], self.values(self.partial[op][1])
            return [builder.reduce("add", builder.shape(parts)[:1], lambda at: builder.load(parts, at + others))]
        return super().build(op)

    def _run(self, run: Run) -> None:
        builder, location, first = self.builder, self.builder.location, run.statements[0]
        for kernel, index in run.common.items():
            if isinstance(kernel, ops.Map) and kernel not in run.sums and self.plan.is_local(kernel, run):
                self.local[kernel.result] = kernel.body.arguments.index(index)
        for op in run.statements:
            if op.region is None:
                self.new.update(zip(op.results, super().build(op)))
            elif isinstance(op, ops.Map) and op not in run.sums and op.result not in self.local:
                self.new[op.result] = builder.alloc(op.result.array_type, self.values(op.sizes))
        size = self.value(run.size)
        rows = self._rows(run, size)
        tiles = self.strip_count(size, rows)
        has_groups = any(kernel is not total for kernel, total in run.sums.items())
        most = builder.minimum(builder.add(self.strip_count(size, _GROUP_ROWS), 1), _GROUPS)
        per_group = builder.maximum(self.strip_count(tiles, most), 1) if has_groups else as_value(1)
        groups = self.strip_count(tiles, per_group)
        for kernel, total in run.sums.items():
            sizes = [tiles] if kernel is total else [groups, *self.values(kernel.sizes)]
            parts = builder.alloc(ArrayType(total.result.scalar_type, c_order(len(sizes))), sizes, zeroed=True)
            self.partial[total] = parts, [] if kernel is total else kernel.body.arguments
        with ExitStack() as loops:
            if long_loop := first if isinstance(first, ops.For) and self.plan.may_be_long(first) else None:
                first_step, steps = self._interruptible_strip(long_loop, loops)
            if any(isinstance(kernel, ops.Fill) for kernel in run.common):  # Ctrl-C must not leave it half done
                builder.emit(ops.DeferSignals())
                loops.callback(builder.emit, ops.ResumeSignals())
            number = group = loops.enter_context(builder.each_below(groups, independent=True))
            if has_groups:
                first_tile, count = self.strip(group, per_group, tiles)
                number = builder.add(first_tile, loops.enter_context(builder.each_below(count)))
            self.tile = _Tile(run, number, group, *self.strip(number, rows, size))
            if long_loop:
                self.loop(long_loop, [], steps, old_index=lambda step: builder.add(first_step, step))
            else:
                self.copy([op for op in run.statements if op.region is not None])
            self.tile, builder.location = None, location

    def _interruptible_strip(self, loop: ops.For, loops: ExitStack) -> tuple[Value, Value]:
        """Enter a loop over strips of a long loop, so that Ctrl-C need not wait for all of it."""
        builder, count = self.builder, self.value(loop.count)
        fitting = builder.cast(builder.apply("divide", constant(LONG_WORK, F64), self.iteration_work(loop)), I64)
        length = builder.minimum(builder.maximum(fitting, 1), MAX_SIZE)
        return self.strip(loops.enter_context(builder.each_below(self.strip_count(count, length))), length, count)

    def _rows(self, run: Run, size: Value) -> Value:
        """How much of the common axis a tile takes."""
        builder, row = self.builder, as_value(1)
        for array, axis in run.tiled.items():
            if isinstance(array.op, ops.Map) and array.op in run.common:
                shape = self.values(array.op.sizes) if array.op in run.statements else []
            elif array in self.plan.fixed_shapes:
                shape = list(self.plan.fixed_shapes[array])
            else:
                shape = builder.shape(self.new[array]) if array in self.new else []
            elements = builder.count(shape[:axis] + shape[axis + 1 :])
            row = builder.add(row, builder.multiply(elements, array.array_type.element.itemsize))
        cached = builder.apply("floor_divide", self.target.l2_cache // 2, row)
        worthwhile = builder.apply("floor_divide", self.target.l1_cache // 2, row)
        shared = builder.maximum(builder.apply("floor_divide", size, _ENOUGH_TILES), worthwhile)
        loops = [op for op in run.statements if isinstance(op, ops.For)]
        if loops and known(size) is None:  # the plan could only guess that there is work for threads
            works = (builder.multiply(builder.cast(self.value(x.count), F64), self.iteration_work(x)) for x in loops)
            is_light = builder.less(functools.reduce(builder.add, works), constant(2 * SHARED_FROM, F64))
            shared = builder.select(is_light, cached, shared)
        walks_columns = bool(loops) and any(len(kernel.sizes) == 1 for kernel in run.common)
        least = ROW_PIECE if run.along_rows else _COLUMN_PIECE if walks_columns else _SUMMED_AT_ONCE if run.sums else 1
        rows = builder.maximum(builder.minimum(cached, shared), least)
        if known(rows) is None or known(size) is None:
            vectors = builder.multiply(builder.apply("floor_divide", builder.add(rows, 4), 8), 8)
            return builder.maximum(builder.select(builder.less(rows, 6), rows, vectors), least)
        # A nearby divisor gives all tiles one size. Multiples of 8 come first, since they fill vectors.
        near = sorted(range(rows.low * 2 // 3 + 1, rows.low * 3 // 2 + 1), key=lambda n: (n % 8 > 0, abs(n - rows.low)))
        return as_value(next((n for n in near if size.low % n == 0), rows.low))

    def _in_tile(self, kernel: ops.Kernel, index: Value, tile: _Tile) -> tuple[list[Value], list[Value], Body]:
        """The sizes, the starts and the elements of a kernel's part."""
        is_common = [x is index for x in kernel.body.arguments]
        sizes = [tile.rows if common else x for common, x in zip(is_common, self.values(kernel.sizes))]
        starts = [tile.start if common else as_value(0) for common in is_common]
        return sizes, starts, lambda indices: self.element(kernel, list(map(self.builder.add, starts, indices)))

    def _part_of_kernel(self, kernel: ops.Kernel, tile: _Tile) -> Sequence[Value]:
        builder, written = self.builder, kernel.output
        sizes, starts, element = self._in_tile(kernel, tile.run.common[kernel], tile)
        if isinstance(kernel, ops.Map) and written in self.local:
            return [builder.map(sizes, element, written.array_type.order)]
        array = self.new[written]
        builder.fill(array if written in self.local else builder.window(array, starts, sizes), element)
        return [array] if isinstance(kernel, ops.Map) else []

    def _part_of_sum(self, kernel: ops.Kernel, tile: _Tile) -> Sequence[Value]:
        builder, total = self.builder, tile.run.sums[kernel]
        parts = self.partial[total][0]
        sizes, _, term = self._in_tile(total, tile.run.common[kernel], tile)
        if kernel is total:
            builder.store(parts, builder.reduce("add", sizes, term), [tile.number])
            return []
        kept, steps = builder.shape(parts)[1:], kernel.body.ops
        links = [(axis, axis + 1, as_value(1)) for axis in range(len(kept))]
        own = builder.view(ViewLayout(parts, kept, [tile.group, *[as_value(0)] * len(kept)], links))

        def element(indices: list[Value]) -> Value:
            self.new.update(zip(kernel.body.arguments, indices))
            self.copy(steps[: steps.index(total)])
            return builder.add(builder.load(own, indices), builder.reduce("add", sizes, term))

        builder.fill(own, element)
        return []

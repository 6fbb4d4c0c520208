"""Does a run of statements block by block, so that each block stays in the cache and blocks run on threads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from jitfront.ir.analysis.cost import LONG_WORK
from jitfront.ir.arrays import Body, View
from jitfront.ir.builder import Operand, as_value, constant, known
from jitfront.ir.graph import Graph, Op, Region, Value
from jitfront.ir.structure import body, kernel_sizes
from jitfront.ir.transforms.dead_code import remove_dead_code
from jitfront.ir.transforms.rebuild import Rebuilder
from jitfront.ir.transforms.tiling_plan import BlockingPlan, Run
from jitfront.ir.types import F64, I64, MAX_SIZE, ArrayType, c_order

_CACHE, _LEAST_BLOCK = 1 << 18, 1 << 14  # bytes for one block
_ENOUGH_BLOCKS = 8
_ROW_PIECE = 512  # elements, below which the prefetcher does not get going
_COLUMN_PIECE = 16
_SUMMED_AT_ONCE = 4
_GROUPS, _GROUP_ROWS = 16, 256  # each group of blocks has partial sums of its own


def run_in_blocks(graph: Graph) -> Graph:
    plan = BlockingPlan(graph)
    return remove_dead_code(_Blocker(graph, plan).run()) if plan.runs else graph


class _Block(NamedTuple):
    run: Run
    number: Value
    group: Value
    start: Value
    rows: Value


class _Blocker(Rebuilder):
    keeps_independence = True

    def __init__(self, graph: Graph, plan: BlockingPlan) -> None:
        super().__init__(graph)
        self.plan = plan
        self.runs = {op: run for run in plan.runs for op in run.ops}
        self.block: _Block | None = None  # the one that is being built
        self.local: dict[Value, int] = {}  # the maps of which only a block exists, with the axis
        self.partial: dict[Op, tuple[Value, list[Value]]] = {}  # for a sum: its parts, and their other indices

    def build(self, op: Op) -> Sequence[Value]:
        builder, block = self.builder, self.block
        if block and op in block.run.index:
            return self._part_of_sum(op, block) if op in block.run.sums else self._part_of_kernel(op, block)
        if block and op.name == "load" and op.operands[0] in self.local:
            (array, *indices), axis = self.values(op.operands), self.local[op.operands[0]]
            indices[axis] = builder.subtract(indices[axis], block.start)
            return [builder.load(array, indices)]
        if not block and (run := self.runs.pop(op, None)):
            if op is run.ops[0]:
                self._run(run)
            return self.values(op.results)
        if not block and op in self.partial:
            return [self._sum_of_parts(op)]
        return super().build(op)

    def _run(self, run: Run) -> None:
        builder, location = self.builder, self.builder.location
        inside = set(Region(ops=list(run.ops)).walk())
        for kernel, index in run.index.items():
            if kernel.name == "map" and kernel not in run.sums and self.plan.is_local(kernel, inside):
                self.local[kernel.result] = body(kernel).arguments.index(index)
        for op in run.ops:
            if op.region is None:
                self.new.update(zip(op.results, super().build(op)))
            elif op.name == "map" and op not in run.sums and op.result not in self.local:
                self.new[op.result] = builder.alloc(op.result.array_type, self.values(op.operands))
        (size,) = self.values([run.size])
        rows = self._rows(run, size)
        blocks = self._divide_up(size, rows)
        has_groups = any(kernel is not total for kernel, total in run.sums.items())
        most = builder.apply("minimum", builder.add(self._divide_up(size, _GROUP_ROWS), 1), _GROUPS)
        per_group = builder.apply("maximum", self._divide_up(blocks, most), 1) if has_groups else as_value(1)
        groups = self._divide_up(blocks, per_group)
        for kernel, total in run.sums.items():
            sizes = [blocks] if kernel is total else [groups, *self.values(kernel_sizes(kernel))]
            parts = builder.alloc(ArrayType(total.result.scalar_type, c_order(len(sizes))), sizes, zeroed=True)
            self.partial[total] = parts, [] if kernel is total else body(kernel).arguments
        with ExitStack() as loops:
            strip = loops.enter_context(self._strips(run.ops[0])) if self.plan.may_be_long(run.ops[0]) else None
            if any(op.name == "fill" for op in inside):  # which Ctrl-C must not leave done in only some blocks
                builder.emit("defer_signals")
                loops.callback(builder.emit, "resume_signals")
            number = group = loops.enter_context(self._repeat(groups, independent=True))
            if has_groups:
                first, count = self._piece(group, per_group, blocks)
                number = builder.add(first, loops.enter_context(self._repeat(count)))
            self.block = _Block(run, number, group, *self._piece(number, rows, size))
            if strip:
                with self._repeat(strip[1]) as step:
                    self.new[body(run.ops[0]).arguments[0]] = builder.add(strip[0], step)
                    self.copy(body(run.ops[0]).ops[:-1])
            else:
                self.copy([op for op in run.ops if op.region is not None])
            self.block, builder.location = None, location
        for kernel in run.sums:
            builder.location = kernel.location
            finished = [self._sum_of_parts(kernel)] if kernel in self.partial else super().build(kernel)
            self.new.update(zip(kernel.results, finished))

    def _sum_of_parts(self, total: Op) -> Value:
        builder, parts, others = self.builder, self.partial[total][0], self.values(self.partial[total][1])
        return builder.reduce("add", builder.shape(parts)[:1], lambda at: builder.load(parts, at + others))

    # Sizes

    def _rows(self, run: Run, size: Value) -> Value:
        """How much of the common axis a block takes."""
        builder, row = self.builder, as_value(1)
        for array, axis in run.blocked.items():
            if (maker := array.made_by("map")) and maker in run.index:
                shape = self.values(maker.operands) if maker in run.ops else []
            else:
                shape = self.plan.fixed_shapes.get(array) or (
                    builder.shape(self.new[array]) if array in self.new else []
                )
            elements = builder.count(shape[:axis] + shape[axis + 1 :])
            row = builder.add(row, builder.multiply(elements, array.array_type.element.itemsize))
        cached, worthwhile = (builder.apply("floor_divide", room, row) for room in (_CACHE, _LEAST_BLOCK))
        shared = builder.apply("maximum", builder.apply("floor_divide", size, _ENOUGH_BLOCKS), worthwhile)
        walks_columns = any(op.name == "for" for op in run.ops) and any(len(body(x).arguments) == 1 for x in run.index)
        least = _ROW_PIECE if run.along_rows else _COLUMN_PIECE if walks_columns else _SUMMED_AT_ONCE if run.sums else 1
        rows = builder.apply("maximum", builder.apply("minimum", cached, shared), least)
        if known(rows) is None or known(size) is None:
            return rows
        near = sorted(range(rows.low * 2 // 3 + 1, rows.low * 3 // 2 + 1), key=lambda n: (n % 8 > 0, abs(n - rows.low)))
        return as_value(next((n for n in near if size.low % n == 0), rows.low))  # then all blocks have one size

    def _divide_up(self, total: Value, each: Operand) -> Value:
        builder = self.builder
        return builder.apply("floor_divide", builder.add(total, builder.subtract(each, 1)), each)

    def _piece(self, number: Value, length: Value, total: Value) -> tuple[Value, Value]:
        """Its start and its length."""
        builder = self.builder
        start = builder.bounded(builder.multiply(number, length), 0, MAX_SIZE)
        return start, builder.bounded(builder.apply("minimum", length, builder.subtract(total, start)), 1, MAX_SIZE)

    @contextmanager
    def _strips(self, loop: Op) -> Iterator[tuple[Value, Value]]:
        """Strip-mine a long loop, so that Ctrl-C need not wait for all of it. Gives a strip's start and length."""
        builder, (count,) = self.builder, self.values(loop.operands)
        fitting = builder.cast(builder.apply("divide", constant(LONG_WORK, F64), self.work_of_turn(loop)), I64)
        length = builder.apply("minimum", builder.apply("maximum", fitting, 1), MAX_SIZE)
        strips = builder.add(builder.apply("floor_divide", builder.subtract(count, 1), length), 1)
        with self._repeat(builder.apply("maximum", strips, 0)) as number:
            start = builder.bounded(builder.multiply(number, length), 0, max(count.high - 1, 0))
            yield start, builder.bounded(builder.apply("minimum", length, builder.subtract(count, start)), 1, MAX_SIZE)

    @contextmanager
    def _repeat(self, count: Value, **attributes: Any) -> Iterator[Value]:
        builder = self.builder
        with builder.inside(Region()) as region:
            yield builder.index_below(count)
            builder.emit("continue", target=region)
        builder.emit("for", [count], region=region, **attributes)

    # Kernels

    def _in_block(self, kernel: Op, index: Value, block: _Block) -> tuple[list[Value], list[Value], Body]:
        """The sizes, the starts and the elements of a kernel's part."""
        is_common = [x is index for x in body(kernel).arguments]
        sizes = [block.rows if common else x for common, x in zip(is_common, self.values(kernel_sizes(kernel)))]
        starts = [block.start if common else as_value(0) for common in is_common]
        return sizes, starts, lambda indices: self.element(kernel, list(map(self.builder.add, starts, indices)))

    def _part_of_kernel(self, kernel: Op, block: _Block) -> Sequence[Value]:
        builder, written = self.builder, kernel.operands[0] if kernel.name == "fill" else kernel.result
        sizes, starts, element = self._in_block(kernel, block.run.index[kernel], block)
        if kernel.name == "map" and written in self.local:
            return [builder.map(sizes, element, written.array_type.order)]
        array, links = self.new[written], [(axis, axis, as_value(1)) for axis in range(len(sizes))]
        builder.fill(array if written in self.local else builder.view(View(array, sizes, starts, links)), element)
        return [array] if kernel.name == "map" else []

    def _part_of_sum(self, kernel: Op, block: _Block) -> Sequence[Value]:
        builder, total = self.builder, block.run.sums[kernel]
        parts = self.partial[total][0]
        sizes, _, term = self._in_block(total, block.run.index[kernel], block)
        if kernel is total:
            builder.store(parts, builder.reduce("add", sizes, term), [block.number])
            return []
        kept, steps = builder.shape(parts)[1:], body(kernel).ops
        links = [(axis, axis + 1, as_value(1)) for axis in range(len(kept))]
        own = builder.view(View(parts, kept, [block.group, *[as_value(0)] * len(kept)], links))

        def element(indices: list[Value]) -> Value:
            self.new.update(zip(body(kernel).arguments, indices))
            self.copy(steps[: steps.index(total)])
            return builder.add(builder.load(own, indices), builder.reduce("add", sizes, term))

        builder.fill(own, element)
        return []

"""Builds a kernel's loops from its schedule."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

from jitfront.codegen.schedule import loop_ir
from jitfront.codegen.schedule.accumulators import keeps_order
from jitfront.codegen.schedule.builder import LoopBuilder, State
from jitfront.codegen.schedule.elements import Elements
from jitfront.codegen.schedule.memory import Accessor
from jitfront.codegen.schedule.reductions import ReductionLoops
from jitfront.codegen.schedule.steps import Action, Schedule
from jitfront.codegen.schedule.strip_mining import AxisStripMiner, Bounds, Span
from jitfront.ir import ops
from jitfront.ir.graph import Op, Value


class KernelLoops:
    """The loops cover `chunk`, and the whole of every other axis. None of the kernel's own may be empty."""

    def __init__(self, schedule: Schedule, builder: LoopBuilder, chunk: Mapping[Value, Bounds], frame: Value) -> None:
        self.schedule, self.plan, self.builder = schedule, schedule.plan, builder
        self.elements = Elements(self.plan, builder, self._compound)
        self.accessor = Accessor(schedule, self.elements)
        self.miner = AxisStripMiner(self.accessor, chunk, frame)
        self._streamed: dict[Op, Callable[[], Value]] = {}  # how to read each one's total

    def reduce_into(self, reduce: ops.Reduce, result: Value) -> None:
        so_far = [self.builder.load(result, reduce.result.scalar_type)] if keeps_order(reduce) else None
        self.builder.store(result, *ReductionLoops(self.miner, reduce).totals(so_far))

    def store_all(self) -> None:
        if not (axes := self.plan.axes[self.plan.kernel]):
            self._store(1)
        elif self.schedule.tile is None:
            self._rows(Span(*self.miner.bounds(axes[-1])), [])
        else:
            self.miner.blocks(Span(*self.miner.bounds(axes[-1])), self.schedule.tile, [], self._rows)
        if self.schedule[Action.NONTEMPORAL]:
            self.builder.choose(self.schedule.is_huge, lambda: self.builder.emit(loop_ir.Fence()).results, list)

    def _compound(self, op: Op) -> Value:
        if not isinstance(op, ops.Reduce):
            return self.accessor.load(self.plan.loads[op])
        if op in self._streamed:
            return self._streamed[op]()
        loops = ReductionLoops(self.miner, op)
        totals = self.builder.once(op, self.plan.needs[op.result], loops.totals, for_all_copies=True)
        return self.builder.own_part(totals, loops.copies)[0]

    def _rows(self, columns: Span, state: State) -> State:
        """Store a part of every row."""
        miner, (*outer, axis) = self.miner, self.plan.axes[self.plan.kernel]

        def sweep(part: Span) -> State:
            return miner.sweep(axis, part.start, part.stop, self._store, may_repeat=True)

        def strip(part: Span, _: State) -> State:
            for reduce in filter(self.schedule.is_streamed, self.plan.reduces):
                self._streamed[reduce] = ReductionLoops(miner, reduce).stream(axis, part.start, part.stop)
            sweep(part)
            self._streamed.clear()
            return []

        def row(_: State) -> State:
            strips = partial(miner.blocks, columns, self.schedule[Action.STRIP_MINE].get(axis, 0), [], strip)
            return self.builder.choose(self.schedule.streams, strips, partial(sweep, columns))

        return miner.over(outer, state, row)

    def _store(self, lanes: int) -> State:
        """All jammed copies load before any stores, since two of them may be at one index."""
        destination, copies = self.plan.destination, max(self.schedule[Action.UNROLL_AND_JAM].values(), default=1)
        assert destination is not None
        values = self.builder.each_copy(copies, lambda: [self.elements.in_lanes(self.plan.kernel.yielded, lanes)])
        return self.builder.each_copy(copies, lambda own: self.accessor.store(destination, *own), values)

"""Writes a kernel's loops as a function of the values it captures."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from jitfront.codegen.llvm.arithmetic.lanes import Site
from jitfront.codegen.llvm.emit import Function, Number, Val
from jitfront.codegen.llvm.kernels.covering import Cover, Range, Stretch
from jitfront.codegen.llvm.kernels.elements import Elements
from jitfront.codegen.llvm.kernels.memory import Memory
from jitfront.codegen.llvm.kernels.nest import Nest, State
from jitfront.codegen.llvm.kernels.plan import yielded
from jitfront.codegen.llvm.kernels.reducing import TILE, Reductions
from jitfront.codegen.llvm.kernels.schedule import JAM, Schedule
from jitfront.codegen.llvm.kernels.totals import keeps_order
from jitfront.codegen.llvm.scalars import from_parts, load_number, parts, store_number
from jitfront.ir.graph import Op, Value


class Outlined(NamedTuple):
    name: str
    arguments: list[Val]  # the launcher's values, and the stand-ins that `outline` was given


def outline(
    schedule: Schedule, ranges: Mapping[Value, Range], strip: Val | None, result: Val | None, may_inline: bool
) -> Outlined:
    """Define a function that runs the kernel over `ranges` and all of its other axes. None of them may be empty."""
    host = schedule.plan.host
    function = Function(host.function.module, attributes="nounwind" if may_inline else "nounwind noinline")
    loops = Loops(schedule, Site(function, host.target, in_kernel=True), ranges)
    loops.write(strip, result)
    if schedule.bypasses_cache:  # or another thread might not see the last stores
        function.call("void", "llvm.x86.sse.sfence")
    function.do("ret void")
    return Outlined(function.module.define_private(function, "kernel"), list(loops.elements.captured))


class Loops:
    def __init__(self, schedule: Schedule, site: Site, ranges: Mapping[Value, Range]) -> None:
        self.schedule, self.plan, self.site, self.function = schedule, schedule.plan, site, site.function
        self.nest = Nest(site.function, schedule.jammed)
        self.elements = Elements(self.plan, site, self.nest, self._compound)
        self.memory = Memory(schedule, self.elements)
        self.cover = Cover(schedule, self.nest, self.elements, self.memory, ranges)
        self.reductions = Reductions(self.cover, site)

    def write(self, strip: Val | None, result: Val | None) -> None:
        kernel = self.plan.kernel
        if result is not None:
            address, type = self.elements.capture(result), kernel.result.scalar_type
            so_far = list(parts(load_number(self.function, address, type))) if keeps_order(kernel) else None
            store_number(self.function, address, from_parts(self.reductions.totals(kernel, so_far)), type)
        elif not (axes := self.plan.axes[kernel]):
            self._store(1)
        elif strip is not None:
            self.cover.blocks(Stretch(*self.cover.bounds(axes[-1])), self.elements.capture(strip), [], self._rows)
        else:
            self._rows(*self.cover.bounds(axes[-1]), [])

    def _compound(self, op: Op) -> Number:
        if op.name == "load":
            return self.memory.load(self.plan.loads[op])
        if op in self.reductions.streamed:
            return self.reductions.streamed[op]()
        totals = self.nest.once(op, self.plan.needs[op.result], lambda: self.reductions.totals(op), for_all_copies=True)
        return from_parts(self.nest.own_part(totals, self.schedule.copies(op)))

    def _rows(self, start: Val, stop: Val, state: State) -> State:
        """Store a part of every row."""
        *outer, axis = self.plan.axes[self.plan.kernel]

        def tile(first: Val, end: Val, _: State) -> State:
            for reduce in self.schedule.streamed:
                self.reductions.stream(reduce, axis, first, end)
            return self.cover.sweep(axis, first, end, self._store)

        if self.schedule.streamed:
            return self.cover.over(outer, state, lambda x: self.cover.blocks(Stretch(start, stop), TILE, x, tile))
        return self.cover.over(outer, state, lambda x: tile(start, stop, x))

    def _store(self, count: int) -> None:
        """All copies load before any stores, since two of them may be at one index."""
        destination, copies = self.plan.destination, 1 if self.schedule.jammed is None else JAM
        assert destination is not None

        def store(element: State) -> State:
            self.memory.store(destination, from_parts(element))
            return []

        elements = self.nest.each_copy(copies, lambda: parts(self.elements.in_lanes(yielded(self.plan.kernel), count)))
        self.nest.each_copy(copies, store, elements)

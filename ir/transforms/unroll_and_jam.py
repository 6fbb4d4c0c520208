"""Unroll-and-jam: strip-mines a loop, and vectorises its reductions over each strip, so that they share their loads.

It serves loops that cannot be vectorised as a whole, because they carry a value or their ranges move.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from jitfront.ir import ops
from jitfront.ir.arrays import Body
from jitfront.ir.builder import TRUE, as_value
from jitfront.ir.graph import Graph, Op, Region, Value
from jitfront.ir.structure import inputs_of, loads_in, needed_for
from jitfront.ir.transforms import unroll_and_jam_plan
from jitfront.ir.transforms.analyses import Analyses
from jitfront.ir.transforms.strip_mining import StripMiner
from jitfront.ir.transforms.unroll_and_jam_plan import JamPlan, VariesWith, inner_reductions
from jitfront.ir.types import MAX_SIZE

_STRIP = 8  # iterations


def jam_reductions(analyses: Analyses) -> Graph | None:
    loops = filter(_may_pay, analyses.all(ops.For))
    plans: dict[Op, JamPlan] = {loop: plan for loop in loops if (plan := JamPlan(loop, analyses)).jammed}
    return _Jammer(analyses.graph, plans).run() if plans else None


def _may_pay(loop: ops.For) -> bool:
    is_rare = loop.independent is False
    return loop.count.high >= _STRIP and not is_rare and any(map(inner_reductions, loop.body.ops))


class _Jammer(StripMiner):
    def __init__(self, graph: Graph, plans: dict[Op, JamPlan]) -> None:
        super().__init__(graph)
        self.plans = plans
        self.jammed: dict[Op, Callable[[], Value]] = {}  # how to load what a reduction gives in this iteration
        self.expanded: dict[Op, Body] = {}  # how to load what a kernel yields in this iteration
        self.producers: dict[Op, ops.Kernel] = {}  # those of the plan, while a strip's reductions are being built

    def build(self, op: Op) -> Sequence[Value]:
        if plan := self.plans.get(op):
            return self._version(plan)
        if op in self.jammed:
            return [self.jammed[op]()]
        if op in self.producers and isinstance(op, ops.Load):
            return [self.element(self.producers[op], self.values(op.indices))]
        return super().build(op)

    def element(self, kernel: ops.Kernel, indices: Sequence[Value]) -> Value:
        return self.expanded[kernel](list(indices)) if kernel in self.expanded else super().element(kernel, indices)

    def _version(self, plan: JamPlan) -> Sequence[Value]:
        """If only the run shows how long the reductions are, the loop is also kept as it is."""
        builder, loop, is_long = self.builder, plan.loop, []
        for reduce in plan.jammed:
            if all(size.serial < loop.index.serial for size in reduce.sizes):
                terms = functools.reduce(builder.multiply, self.values(reduce.sizes))
                is_long.append(builder.apply("greater_equal", terms, unroll_and_jam_plan.LEAST_TERMS))
        if (pays := builder.all(*is_long)) == TRUE:
            return self._in_strips(plan)
        with builder.inside(Region()) as either:
            with builder.when(builder.invert(pays)):
                builder.emit(ops.Break(super().build(loop), either))
            builder.emit(ops.Break(self._in_strips(plan), either))
        block = ops.Block(either)
        block.results = loop.results  # for their types and ranges
        return self._verbatim(block, [], either)

    def _in_strips(self, plan: JamPlan) -> Sequence[Value]:
        builder, loop = self.builder, plan.loop
        count, *initial = self.values(loop.operands)
        strips = self.strip_count(count, _STRIP)
        with builder.inside(Region()) as outer:
            first, length = self.strip(builder.index_below(strips), as_value(_STRIP), count)
            outer.arguments += map(self._fresh, loop.carried)
            self.producers = plan.producers
            self.copy([op for op in plan.statements if plan.statement_varies_with(op) is VariesWith.NOTHING])
            for reduce in plan.jammed:
                self.jammed[reduce] = self._jam(plan, reduce, first, length)
            self.producers = {}
            old_index = functools.partial(self._iteration, loop, first)
            builder.emit(ops.Continue(self.loop(loop, outer.arguments[1:], length, old_index=old_index), outer))
        for op in (*plan.jammed, *plan.statements):  # a loop around this one may be built twice
            self.jammed.pop(op, None)
            self.expanded.pop(op, None)
        return self._verbatim(loop, [strips, *initial], outer)

    def _iteration(self, loop: ops.For, first: Value, step: Value) -> Value:
        return self.builder.bounded(self.builder.add(first, step), 0, loop.index.high)

    def _prepare(self, plan: JamPlan, kernel: ops.Kernel, last: Op, first: Value, length: Value) -> list[Op]:
        """What `last` needs from its iteration and its kernel. The arrays that those steps read are expanded now."""
        varying = list(filter(plan.statement_varies_with, plan.statements))
        steps = needed_for(inputs_of(last), [*varying, *kernel.body.ops])
        for load in (load for op in (*steps, last) for load in loads_in(op)):
            if (producer := plan.producers.get(load)) and producer not in self.expanded:
                self._expand(plan, producer, first, length)
        self.builder.location = kernel.location
        return steps

    def _expand(self, plan: JamPlan, kernel: ops.Kernel, first: Value, length: Value) -> None:
        builder, steps = self.builder, self._prepare(plan, kernel, kernel.body.ops[-1], first, length)

        def element(indices: list[Value]) -> Value:
            self.new[plan.loop.index] = self._iteration(plan.loop, first, indices[0])
            self.new.update(zip(kernel.body.arguments, indices[1:]))
            self.copy(steps)
            return self.value(kernel.yielded)

        array = builder.map([length, *self.values(kernel.sizes)], element)
        self.expanded[kernel] = lambda at: builder.load(
            array, [builder.subtract(self.new[plan.loop.index], first), *at]
        )

    def _jam(self, plan: JamPlan, reduce: ops.Reduce, first: Value, length: Value) -> Callable[[], Value]:
        """One kernel does the reduction for each iteration of a strip, at every place that any of them needs."""
        builder, index, jammed = self.builder, plan.loop.index, plan.jammed[reduce]
        steps = self._prepare(plan, jammed.kernel, reduce, first, length)
        size_in = functools.partial(self.total_at, jammed.size, index)
        # An iteration whose kernel is empty loads nothing, so its indices need not be valid: it is left out.
        last, growth = builder.add(first, builder.subtract(length, 1)), jammed.size.terms.get(index, 0)
        if growth > 0:
            first = builder.apply("maximum", first, builder.subtract(builder.add(first, 1), size_in(first)))
        elif growth < 0:
            last = builder.apply("minimum", last, builder.add(first, builder.subtract(size_in(first), 1)))
        is_used = builder.all(builder.apply("less_equal", first, last), builder.apply("greater", size_in(first), 0))
        start = builder.multiply(last if jammed.shift < 0 else first, jammed.shift)
        furthest = last if jammed.shift + growth > 0 else first
        stop = builder.add(builder.multiply(furthest, jammed.shift), size_in(furthest))
        rows = builder.bounded(builder.select(is_used, builder.add(builder.subtract(last, first), 1), 0), 0, _STRIP)
        places = builder.bounded(builder.select(is_used, builder.subtract(stop, start), 0), 0, MAX_SIZE)

        def element(indices: list[Value]) -> Value:
            self.new[index] = self._iteration(plan.loop, first, indices[0])
            self.new.update(dict.fromkeys(jammed.kernel.body.arguments, as_value(0)))
            moved = builder.multiply(self.new[index], jammed.shift)
            self.new[jammed.axis] = builder.subtract(builder.add(start, indices[1]), moved)
            self.copy([*steps, reduce])
            return self.new[reduce.result]

        def load() -> Value:
            place = builder.add(self.new[jammed.axis], builder.multiply(self.new[index], jammed.shift))
            return builder.load(results, [builder.subtract(self.new[index], first), builder.subtract(place, start)])

        results = builder.map([rows, places], element)
        return load

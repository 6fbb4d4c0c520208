"""Does a loop's products with a large array for several turns at once, so that it is read once for all of them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from jitfront.ir.analysis.alias import AliasAnalysis
from jitfront.ir.analysis.cost import CostModel
from jitfront.ir.builder import TRUE, as_value
from jitfront.ir.graph import Graph, Op, Region, Value
from jitfront.ir.structure import body, carried, inputs_of, kernel_sizes, loads_in, needed_for, statements
from jitfront.ir.transforms.dead_code import remove_dead_code
from jitfront.ir.transforms.rebuild import Rebuilder
from jitfront.ir.transforms.unroll_and_jam_plan import LEAST_TERMS, Follows, LoopPlan, Total, inner_reductions
from jitfront.ir.types import MAX_SIZE

_BATCH = 8  # turns


def batch_turns(graph: Graph) -> Graph:
    loops = [op for op in statements(graph.body) if op.name == "for" and _may_pay(op)]
    if not loops:
        return graph
    aliases, costs = AliasAnalysis(graph.body), CostModel(graph)
    plans = {loop: plan for loop in loops if (plan := LoopPlan(loop, aliases, costs)).totals}
    return remove_dead_code(_Batcher(graph, plans).run()) if plans else graph


def _may_pay(loop: Op) -> bool:
    is_rare = loop.attributes.get("independent") is False
    return loop.operands[0].high >= _BATCH and not is_rare and any(map(inner_reductions, body(loop).ops))


class _Batch(NamedTuple):
    plan: LoopPlan
    first: Value
    length: Value


class _Totals(NamedTuple):
    """One reduction's results, by turn and by place, each counted from its first."""

    array: Value
    total: Total
    turn: Value
    first_turn: Value
    first_place: Value


class _Batcher(Rebuilder):
    keeps_independence = True

    def __init__(self, graph: Graph, plans: dict[Op, LoopPlan]) -> None:
        super().__init__(graph)
        self.plans = plans
        self.totals: dict[Op, _Totals] = {}
        self.ahead: _Batch | None = None  # while its kernels are being built
        self.arrays: dict[Op, tuple[Value, _Batch]] = {}  # what a kernel of the turn makes, for each turn of a batch

    def build(self, op: Op) -> Sequence[Value]:
        builder, batch = self.builder, self.ahead
        if plan := self.plans.get(op):
            return self._loop_that_pays(op, plan)
        if done := self.totals.get(op):
            turn, index = self.values([done.turn, done.total.axis])
            place = builder.add(index, builder.multiply(turn, done.total.shift))
            at = builder.subtract(turn, done.first_turn), builder.subtract(place, done.first_place)
            return [builder.load(done.array, at)]
        if batch and (maker := batch.plan.makers.get(op)):
            return [self.element(maker, self.values(op.operands[1:]))]
        return super().build(op)

    def element(self, kernel: Op, indices: Sequence[Value]) -> Value:
        if kernel not in self.arrays:
            return super().element(kernel, indices)
        array, batch = self.arrays[kernel]
        return self.builder.load(array, [self.builder.subtract(self.new[batch.plan.turn], batch.first), *indices])

    def _loop_that_pays(self, loop: Op, plan: LoopPlan) -> Sequence[Value]:
        """If only the run shows how long the reductions are, the loop is also kept as it is."""
        builder, is_long = self.builder, []
        for reduce in plan.totals:
            if all(size.serial < plan.turn.serial for size in reduce.operands):
                terms = functools.reduce(builder.multiply, self.values(reduce.operands))
                is_long.append(builder.apply("greater_equal", terms, LEAST_TERMS))
        if (pays := builder.all(*is_long)) == TRUE:
            return self._in_batches(loop, plan)
        with builder.inside(Region()) as either:
            with builder.when(builder.invert(pays)):
                builder.emit("break", super().build(loop), target=either)
            builder.emit("break", self._in_batches(loop, plan), target=either)
        results = builder.emit("block", (), [x.type for x in loop.results], either).results
        for new, old in zip(results, loop.results):
            new.low, new.high = old.low, old.high
        return results

    def _in_batches(self, loop: Op, plan: LoopPlan) -> Sequence[Value]:
        builder, (count, *initial) = self.builder, self.values(loop.operands)
        last = builder.subtract(builder.apply("maximum", count, 0), 1)
        batches = builder.add(builder.apply("floor_divide", last, _BATCH), 1)
        with builder.inside(Region()) as outer:
            first = builder.multiply(builder.index_below(batches), _BATCH)
            outer.arguments += map(self._fresh, carried(loop))
            length = builder.bounded(builder.apply("minimum", builder.subtract(count, first), _BATCH), 1, _BATCH)
            self._work_ahead(_Batch(plan, first, length))
            with builder.inside(Region()) as inner:
                self._set_turn(plan, builder.add(first, builder.index_below(length)))
                inner.arguments += map(self._fresh, carried(loop))
                self._targets[body(loop)] = inner, range(len(loop.results))
                self.copy(body(loop).ops)
            builder.location = loop.location
            results = self._verbatim(loop, [length, *outer.arguments[1:]], inner)
            builder.region.ops[-1].attributes = {}  # it is the batches that may be independent
            builder.emit("continue", results, target=outer)
        for op in (*plan.totals, *plan.statements):  # a loop around this one may be built twice
            self.totals.pop(op, None)
            self.arrays.pop(op, None)
        return self._verbatim(loop, [batches, *initial], outer)

    def _set_turn(self, plan: LoopPlan, turn: Value) -> None:
        self.new[plan.turn] = self.builder.bounded(turn, 0, plan.turn.high)

    def _work_ahead(self, batch: _Batch) -> None:
        self.ahead = batch
        self.copy([op for op in batch.plan.statements if self._follows(op) is Follows.NOTHING])
        for reduce, total in batch.plan.totals.items():
            self.totals[reduce] = self._totals(batch, reduce, total)
        self.ahead = None

    def _follows(self, statement: Op) -> Follows | None:
        assert self.ahead is not None
        return self.ahead.plan.follows.get(statement.results[0]) if statement.results else None

    def _steps(self, batch: _Batch, kernel: Op, last: Op) -> list[Op]:
        """What `last` needs from its turn and from its kernel. The arrays that those read are made now."""
        varying = [op for op in batch.plan.statements if self._follows(op)]
        steps = needed_for(inputs_of(last), [*varying, *body(kernel).ops])
        for load in (load for op in (*steps, last) for load in loads_in(op)):
            if (maker := batch.plan.makers.get(load)) and maker not in self.arrays:
                self.arrays[maker] = self._array(batch, maker), batch
        self.builder.location = kernel.location
        return steps

    def _array(self, batch: _Batch, kernel: Op) -> Value:
        end = body(kernel).ops[-1]
        steps = self._steps(batch, kernel, end)

        def element(indices: list[Value]) -> Value:
            self._set_turn(batch.plan, self.builder.add(batch.first, indices[0]))
            self.new.update(zip(body(kernel).arguments, indices[1:]))
            self.copy(steps)
            return self.values(end.operands)[0]

        return self.builder.map([batch.length, *self.values(kernel_sizes(kernel))], element)

    def _totals(self, batch: _Batch, reduce: Op, total: Total) -> _Totals:
        builder, plan, steps = self.builder, batch.plan, self._steps(batch, total.kernel, reduce)

        def size_in(turn: Value) -> Value:
            self.new[plan.turn] = turn
            return self.total(total.size)

        # A turn whose kernel is empty loads nothing, so its indices need not be valid.
        first, last = batch.first, builder.add(batch.first, builder.subtract(batch.length, 1))
        growth = total.size.terms.get(plan.turn, 0)
        if growth > 0:
            first = builder.apply("maximum", first, builder.subtract(builder.add(first, 1), size_in(first)))
        elif growth < 0:
            last = builder.apply("minimum", last, builder.add(first, builder.subtract(size_in(first), 1)))
        is_used = builder.all(builder.apply("less_equal", first, last), builder.apply("greater", size_in(first), 0))
        start = builder.multiply(last if total.shift < 0 else first, total.shift)
        furthest = last if total.shift + growth > 0 else first
        stop = builder.add(builder.multiply(furthest, total.shift), size_in(furthest))
        turns = builder.bounded(builder.select(is_used, builder.add(builder.subtract(last, first), 1), 0), 0, _BATCH)
        places = builder.bounded(builder.select(is_used, builder.subtract(stop, start), 0), 0, MAX_SIZE)

        def element(indices: list[Value]) -> Value:
            self._set_turn(plan, builder.add(first, indices[0]))
            self.new.update(dict.fromkeys(body(total.kernel).arguments, as_value(0)))
            moved = builder.multiply(self.new[plan.turn], total.shift)
            self.new[total.axis] = builder.subtract(builder.add(start, indices[1]), moved)
            self.copy([*steps, reduce])
            return self.new[reduce.result]

        return _Totals(builder.map([turns, places], element), total, plan.turn, first, start)

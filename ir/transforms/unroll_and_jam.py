"""Unroll-and-jam: strip-mines a loop, and vectorises its reductions over each strip, so that they share their loads.

It serves loops that cannot be vectorised as a whole, because they carry a value or their ranges move.
"""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence

from jitfront.ir import ops
from jitfront.ir.analysis.cost import is_expensive
from jitfront.ir.analysis.dependence import accesses
from jitfront.ir.arrays import Body
from jitfront.ir.builder import TRUE, as_value, known
from jitfront.ir.graph import Effect, Graph, Op, Region, Value
from jitfront.ir.ranges import Affine, affine, difference, unclamped
from jitfront.ir.structure import inputs_of, loads_in, needed_for
from jitfront.ir.transforms.analyses import Analyses
from jitfront.ir.transforms.strip_mining import StripRebuilder
from jitfront.ir.types import MAX_SIZE
from jitfront.records import NamedTuple

_STRIP = 8  # iterations
_OUTGROWS_CACHE = 2  # times the second-level cache
_LEAST_TERMS = 64  # so that a strip's results are small beside the array
_STEPS = (0, 1, -1)  # with no larger step, the parts that neighbouring iterations read have no gap between them
_STRAIGHT = (Effect.PURE, Effect.READS, Effect.WRITES)


def jam_reductions(analyses: Analyses) -> Graph | None:
    loops = filter(_may_pay, analyses.all(ops.For))
    plans: dict[Op, _JamPlan] = {loop: plan for loop in loops if (plan := _JamPlan(loop, analyses)).jammed}
    return _Jammer(analyses.graph, plans).run() if plans else None


def _may_pay(loop: ops.For) -> bool:
    is_rare = loop.independent is False
    return loop.count.high >= _STRIP and not is_rare and any(map(_inner_reductions, loop.body.ops))


class _VariesWith(enum.Flag):
    NOTHING = 0
    ITERATION = enum.auto()
    PLACE = enum.auto()


class _Jammed(NamedTuple):
    """A reduction for each index along a kernel's axis. Its *place* in the array is `index + shift * iteration`."""

    kernel: ops.Kernel
    axis: Value
    size: Affine
    shift: int


class _JamPlan:
    """Finds the reductions that read one large array in every iteration, and need nothing from earlier ones."""

    def __init__(self, loop: ops.For, analyses: Analyses) -> None:
        self.loop, self._aliases, self._costs = loop, analyses.aliases, analyses.costs
        # Only those before the first check or branch, which might be what keeps a later load in bounds.
        self.statements = list(itertools.takewhile(lambda op: op.effect in _STRAIGHT, loop.body.ops))
        self.jammed: dict[ops.Reduce, _Jammed] = {}
        self.producers: dict[Op, ops.Kernel] = {}  # for each load from an array of the iteration, what computed that
        self._large = _OUTGROWS_CACHE * analyses.target.l2_cache
        self._varies = {loop.index: _VariesWith.ITERATION}  # the values that can be computed ahead
        self._made: dict[Value, ops.Kernel] = {}
        self._shifts: dict[Value, int] = {}
        if self._aliases.control.ways_out[loop] - {None}:  # a `break` would waste the work done ahead
            return
        for op in self.statements:
            if isinstance(op, ops.Kernel):
                self._find_reductions(op)
            if isinstance(op, (ops.Map, ops.Fill)):
                self._note_array(op)
            elif not isinstance(op, ops.Reduce) or (self._bytes(op) < self._large and not _inner_reductions(op)):
                self._classify(op, op)  # it is cheap enough to be done again ahead

    def statement_varies_with(self, op: Op) -> _VariesWith | None:
        return self._varies.get(op.results[0]) if op.results else None

    def _of(self, value: Value) -> _VariesWith | None:
        """What a value varies with. None if it cannot be computed ahead."""
        if value.serial < self.loop.index.serial:
            return _VariesWith.NOTHING
        if value not in self._varies:
            return None
        terms = dict(_linear(value).terms)
        found, steps = _VariesWith.NOTHING, terms.pop(self.loop.index, 0)
        for term, factor in terms.items():
            found |= self._varies.get(term, _VariesWith.NOTHING)
            steps -= factor * self._shifts.get(term, 0)
        return found | _VariesWith.ITERATION if steps else found

    def _are_invariant(self, values: Iterable[Value]) -> bool:
        return all(self._of(value) is _VariesWith.NOTHING for value in values)

    def _classify(self, op: Op, statement: Op) -> None:
        if isinstance(op, ops.Load):
            inputs = [self._contents(op, statement), *map(self._of, op.indices)]
        elif isinstance(op, ops.Reduce):
            inputs = [self._element(op, statement) if self._are_invariant(op.sizes) else None]
        elif isinstance(op, ops.ScalarOp) or (op.effect is Effect.PURE and self._are_invariant(op.operands)):
            inputs = list(map(self._of, op.operands))
        else:
            return
        found = _VariesWith.NOTHING
        for each in inputs:
            found |= each or _VariesWith.NOTHING
        # A strip pairs each iteration with the places of the others too, where an index of both might be out of range.
        is_unsafe = isinstance(op, (ops.Load, ops.Bounded)) and found == _VariesWith.ITERATION | _VariesWith.PLACE
        if is_unsafe or None in inputs:
            self._varies.pop(op.result, None)
        else:
            self._varies[op.result] = found

    def _contents(self, load: ops.Load, statement: Op) -> _VariesWith | None:
        position = self._aliases.control.position
        written = self._aliases.last_write(self._aliases.buffers(load.array), statement)
        if (producer := self._made.get(load.array)) and written <= position[producer]:
            self.producers[load] = producer
            return _VariesWith.ITERATION
        return self._of(load.array) if written < position[self.loop] else None

    def _element(self, kernel: ops.Kernel, statement: Op, index: Value | None = None) -> _VariesWith | None:
        """What the kernel's element varies with, if `index` stands for the place."""
        for argument in kernel.body.arguments:
            self._varies[argument] = _VariesWith.PLACE if argument is index else _VariesWith.NOTHING
        for op in kernel.body.ops[:-1]:
            self._classify(op, statement)
        return self._of(kernel.yielded)

    def _note_array(self, kernel: ops.Map | ops.Fill) -> None:
        """Remember it if it defines the whole of a new array, and can do so ahead."""
        if self._are_invariant(kernel.sizes) and self._element(kernel, kernel) is not None:
            own = tuple(map(affine, kernel.body.arguments))
            array, indices = (kernel.result, own) if isinstance(kernel, ops.Map) else next(accesses([kernel]))[:2]
            if isinstance(array.op, ops.NewArray) and array.op.sizes == kernel.sizes and indices == own:
                self._made[array] = kernel

    def _find_reductions(self, kernel: ops.Kernel) -> None:
        moving = [(index, size) for index, size in zip(kernel.body.arguments, kernel.sizes) if known(size) != 1]
        if len(moving) != 1 or not (reductions := _inner_reductions(kernel)):
            return
        ((index, size),) = moving
        form = _linear(unclamped(size))
        growth = form.terms.get(self.loop.index, 0)
        if growth not in _STEPS or not self._are_invariant(form.terms.keys() - {self.loop.index}):
            return
        for shift in _STEPS:
            self._shifts = {index: shift}
            self._element(kernel, kernel, index)
            for op in reductions:
                if op not in self.jammed and op.result in self._varies and self._pays(op, size):
                    self.jammed[op] = _Jammed(kernel, index, form, shift)
        self._shifts = {}

    def _pays(self, reduce: ops.Reduce, size: Value) -> bool:
        if self._costs.elements(reduce.sizes) < _LEAST_TERMS or any(map(is_expensive, reduce.body.walk())):
            return False
        is_shared = any(self._varies.get(op.result) is _VariesWith.PLACE for op in loads_in(reduce))
        return is_shared and self._bytes(reduce) * self._costs.size(size) >= self._large

    def _bytes(self, reduce: ops.Reduce) -> float:
        return self._costs.elements(reduce.sizes) * reduce.result.scalar_type.itemsize


def _inner_reductions(op: Op) -> list[ops.Reduce]:
    return [inner for inner in op.body.ops if isinstance(inner, ops.Reduce)] if isinstance(op, ops.Kernel) else []


def _linear(value: Value) -> Affine:
    """Its affine form, looking through `bounded`."""
    form = affine(value)
    while bounded := next((x.op for x in form.terms if isinstance(x.op, ops.Bounded)), None):
        form = form.plus(difference(bounded.value, bounded.result), form.terms[bounded.result])
    return form


class _Jammer(StripRebuilder):
    def __init__(self, graph: Graph, plans: dict[Op, _JamPlan]) -> None:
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

    def _version(self, plan: _JamPlan) -> Sequence[Value]:
        """If only the run shows how long the reductions are, the loop is also kept as it is."""
        builder, loop, is_long = self.builder, plan.loop, []
        for reduce in plan.jammed:
            if all(size.serial < loop.index.serial for size in reduce.sizes):
                terms = functools.reduce(builder.multiply, self.values(reduce.sizes))
                is_long.append(builder.at_least(terms, _LEAST_TERMS))
        if (pays := builder.all(*is_long)) == TRUE:
            return self._in_strips(plan)
        with builder.inside(Region()) as either:
            with builder.when(builder.invert(pays)):
                builder.emit(ops.Break(super().build(loop), either))
            builder.emit(ops.Break(self._in_strips(plan), either))
        block = ops.Block(either)
        block.results = loop.results  # for their types and ranges
        return self._verbatim(block, [], either)

    def _in_strips(self, plan: _JamPlan) -> Sequence[Value]:
        builder, loop = self.builder, plan.loop
        count, *initial = self.values(loop.operands)
        strips = self.strip_count(count, _STRIP)
        with builder.inside(Region()) as outer:
            first, length = self.strip(builder.index_below(strips), as_value(_STRIP), count)
            outer.arguments += map(self._fresh, loop.carried)
            self.producers = plan.producers
            self.copy([op for op in plan.statements if plan.statement_varies_with(op) is _VariesWith.NOTHING])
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

    def _prepare(self, plan: _JamPlan, kernel: ops.Kernel, last: Op, first: Value, length: Value) -> list[Op]:
        """What `last` needs from its iteration and its kernel. The arrays that those steps read are expanded now."""
        varying = list(filter(plan.statement_varies_with, plan.statements))
        steps = needed_for(inputs_of(last), [*varying, *kernel.body.ops])
        for load in (load for op in (*steps, last) for load in loads_in(op)):
            if (producer := plan.producers.get(load)) and producer not in self.expanded:
                self._expand(plan, producer, first, length)
        self.builder.location = kernel.location
        return steps

    def _expand(self, plan: _JamPlan, kernel: ops.Kernel, first: Value, length: Value) -> None:
        builder, steps = self.builder, self._prepare(plan, kernel, kernel.body.ops[-1], first, length)

        def element(indices: list[Value]) -> Value:
            self.new[plan.loop.index] = self._iteration(plan.loop, first, indices[0])
            self.new.update(zip(kernel.body.arguments, indices[1:]))
            self.copy(steps)
            return self.value(kernel.yielded)

        array, index = builder.map([length, *self.values(kernel.sizes)], element), plan.loop.index
        self.expanded[kernel] = lambda at: builder.load(array, [builder.subtract(self.new[index], first), *at])

    def _jam(self, plan: _JamPlan, reduce: ops.Reduce, first: Value, length: Value) -> Callable[[], Value]:
        """One kernel does the reduction for each iteration of a strip, at every place that any of them needs."""
        builder, index, jammed = self.builder, plan.loop.index, plan.jammed[reduce]
        steps = self._prepare(plan, jammed.kernel, reduce, first, length)
        size_in = functools.partial(self.total_at, jammed.size, index)
        # An iteration whose kernel is empty loads nothing, so its indices need not be valid: it is left out.
        last, growth = builder.add(first, builder.subtract(length, 1)), jammed.size.terms.get(index, 0)
        if growth > 0:
            first = builder.maximum(first, builder.subtract(builder.add(first, 1), size_in(first)))
        elif growth < 0:
            last = builder.minimum(last, builder.add(first, builder.subtract(size_in(first), 1)))
        is_used = builder.all(builder.at_most(first, last), builder.greater(size_in(first), 0))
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

"""Dependence analysis: whether two accesses may touch one element, and how many iterations apart.

Indices are compared as affine forms, axis by axis. Any other index may be any element.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cached_property

from jitfront.ir import ops
from jitfront.ir.analysis.alias import AliasAnalysis, is_new
from jitfront.ir.graph import Constant, Effect, Op, Value, walk
from jitfront.ir.ranges import Affine, Facts, affine, new_index, unclamped
from jitfront.ir.structure import index_counts
from jitfront.ir.types import I64
from jitfront.records import NamedTuple

_MOST_PAIRS = 4000  # of accesses in one loop; it bounds the compile time


class Access(NamedTuple):
    """A load or a write, with its view folded in. An index that is not affine in other values is None."""

    array: Value
    indices: tuple[Affine | None, ...]
    op: Op

    @property
    def writes(self) -> bool:
        return not isinstance(self.op, ops.Load)


class Distance(NamedTuple):
    """Bounds on the sink's index minus the source's. They may be infinite."""

    low: float
    high: float


class Dependence(NamedTuple):
    """`sink` may touch an element after `source` has: in a later iteration of `carrier`, or with None in the same one.

    `distances` is the distance vector. It has an entry per loop around both, outermost first. It goes on with their
    other loops and their kernels' axes, paired as if those were fused, so it shows how far a stencil reaches.
    """

    source: Access
    sink: Access
    carrier: ops.AnyLoop | None
    distances: tuple[Distance, ...]


def accesses(statements: Iterable[Op], apart: Container[Value] = ()) -> Iterator[Access]:
    """Of the loads, stores and fills in them. An array that is taken to be `apart` is not traced further back."""
    for op in walk(statements):
        if isinstance(op, (ops.Load, ops.Store)):
            yield _access(op.array, op.indices, op, apart)
        elif isinstance(op, ops.Fill):
            yield _access(op.array, op.body.arguments, op, apart)


def _access(array: Value, indices: Sequence[Value], op: Op, apart: Container[Value]) -> Access:
    forms: list[Affine | None] = list(map(affine, indices))
    if view := array.made_by(ops.View):
        array, forms = view.base, list(map(affine, view.starts))
        for (axis, base_axis), step in zip(view.links, view.steps):
            start = forms[base_axis] if isinstance(step, Constant) else None
            forms[base_axis] = start and start.plus(affine(indices[axis]), step.low)
    while array not in apart and (sized := array.made_by(ops.Sized)):
        array = sized.base
    return Access(array, tuple(forms), op)


def varying(sources: Iterable[Value], statements: Iterable[Op]) -> set[Value]:
    """The sources, and each value of the statements that may change when they or memory do."""
    found = set(sources)
    for op in walk(statements):
        if op.effect is not Effect.PURE or not found.isdisjoint(op.operands):
            found.update(op.results, op.region.arguments if op.region else ())
    return found


class DependenceAnalysis:
    def __init__(self, aliases: AliasAnalysis) -> None:
        self.aliases, self._control = aliases, aliases.control
        self._later: dict[Op, _Later] = {}
        self._writers: dict[int, list[Access | Op]] = {}

    @cached_property
    def counts(self) -> dict[Value, Value]:
        return index_counts(self.aliases.region)

    @cached_property
    def _kernels(self) -> dict[Op, ops.Kernel]:
        kernels = (op for op in self._control.position if isinstance(op, ops.Kernel))
        return {inner: op for op in kernels for inner in op.body.walk()}

    @cached_property
    def _bounds(self) -> _IndexBounds:
        return _IndexBounds(self.counts)

    def between(self, source: Access, sink: Access) -> Iterator[Dependence]:
        """One for each loop around both that may carry one, outermost first, and then any within an iteration."""
        first, second = self._statement(source), self._statement(sink)
        carriers: list[ops.AnyLoop | None] = [*self._common_loops(first, second)]
        if self._control.position[first] < self._control.position[second] or self._kernels.get(source.op) is sink.op:
            carriers.append(None)
        return filter(None, (self._test(source, sink, carrier) for carrier in carriers))

    def carried_by(self, loop: ops.AnyLoop) -> Iterator[Dependence]:
        """Those that lead from one iteration to a later one, among its loads, stores and fills."""
        buffers = self.aliases.buffers
        private = self.made_in(loop.body.ops) & ~buffers(*loop.carried) & ~self.aliases.retained()
        shared = [x for x in accesses(loop.body.ops, self.aliases.apart) if buffers(x.array) & ~private]
        if len(shared) * sum(x.writes for x in shared) > _MOST_PAIRS:
            shared = [x._replace(indices=()) for x in shared]
        for write in (x for x in shared if x.writes):
            for other in shared:
                pairs = [(write, other)] if other.writes else [(write, other), (other, write)]
                yield from filter(None, (self._test(source, sink, loop) for source, sink in pairs))

    def is_parallel(self, loop: Op) -> bool:
        """Whether a `for` carries no value and no dependence. The caller rules out lists, gufuncs and Python."""
        return isinstance(loop, ops.For) and not loop.carried and not any(self.carried_by(loop))

    def made_in(self, statements: Iterable[Op]) -> int:
        """The buffers that they make."""
        made = (op.result for op in walk(statements) if isinstance(op, ops.NewArray))
        return self.aliases.buffers(*made)

    def is_overwritten(self, array: Value, statement: Op) -> bool:
        """Whether anything that runs after the statement, other than on a cold path, may write to the array."""
        is_written = bool(self.aliases.buffers(array) & self.aliases.written)
        return is_written and self._is_killed(self._whole(array, statement))

    def is_load_overwritten(self, load: ops.Load) -> bool:
        """Likewise for the elements that a load reads. The `fill` that holds it writes after it."""
        return self._is_killed(_access(load.array, load.indices, load, self.aliases.apart))

    def _is_killed(self, read: Access) -> bool:
        if (buffers := self.aliases.buffers(read.array)) not in self._writers:
            found = (op for op, written in self.aliases.writes.items() if written & buffers)
            writers = (op for op in found if not isinstance(op, ops.AnyLoop) and not self._control.is_cold(op))
            self._writers[buffers] = list(map(self._written_by, writers))
        return any(
            any(self.between(read, x)) if isinstance(x, Access) else self._control.may_follow(self._statement(read), x)
            for x in self._writers[buffers]
        )

    def _written_by(self, op: Op) -> Access | Op:
        """The statement itself if it may write anywhere, as Python may."""
        return self._whole(op.array, op) if isinstance(op, ops.Gufunc) else next(accesses([op], self.aliases.apart), op)

    def _whole(self, array: Value, op: Op) -> Access:
        view = array.made_by(ops.View)
        return _access(array, list(map(self._bounds.spanning, view.sizes)) if view else (), op, self.aliases.apart)

    def _statement(self, access: Access) -> Op:
        return self._kernels.get(access.op, access.op)

    def _common_loops(self, first: Op, second: Op) -> list[ops.AnyLoop]:
        return [loop for loop in self._control.loops_around(first) if loop in self._control.around[second]]

    def _indices(self, statement: Op) -> list[Value]:
        """Of its loops and its kernel. A `loop` has none, so it gets one that nothing uses."""
        loops = [x.index if isinstance(x, ops.For) else Value(I64) for x in self._control.loops_around(statement)]
        return loops + statement.body.arguments if isinstance(statement, ops.Kernel) else loops

    def _test(self, source: Access, sink: Access, carrier: ops.AnyLoop | None) -> Dependence | None:
        if not self._may_share(source.array, sink.array, carrier):
            return None
        first, second = self._statement(source), self._statement(sink)
        if (repeated := carrier or second) not in self._later:
            self._later[repeated] = _Later(repeated, self._bounds)
        later, gaps = self._later[repeated], []  # both touch one element only if all the gaps are 0
        # In a strided array from Python, other indices may be the same memory.
        if source.array is sink.array and source.array.array_type.dense and source.array not in later.varying:
            gaps = [later.form(y).plus(x, -1) for x, y in zip(source.indices, sink.indices) if x and y]
        fixed = self._control.loops_around(carrier) if carrier else self._common_loops(first, second)
        limits = [Distance(0, 0)] * len(fixed) + ([Distance(1, math.inf)] if carrier else [])
        distances = []
        for level, (own, other) in enumerate(zip(self._indices(first), self._indices(second))):
            limit = limits[level] if level < len(limits) else Distance(-math.inf, math.inf)
            distances.append(distance := _narrowed(limit, gaps, own, later.value(other)))
            if distance.low > distance.high:
                return None
        return None if any(map(self._bounds.is_nonzero, gaps)) else Dependence(source, sink, carrier, tuple(distances))

    def _may_share(self, earlier: Value, later: Value, carrier: ops.AnyLoop | None) -> bool:
        """Whether one array may have the memory that another had before, within one run of the carrier."""
        aliases = self.aliases
        if not aliases.buffers(earlier) & aliases.buffers(later):
            return False
        start = self._control.position[carrier] if carrier else math.inf
        first, second = (self._control.defined_at(aliases.origin(x)) for x in (earlier, later))
        if is_new(aliases.origin(later)) and second > min(first, start):
            return False  # it is allocated after the earlier access
        return carrier is None or max(first, second) >= start or aliases.may_alias(earlier, later)


def _narrowed(distance: Distance, gaps: Sequence[Affine], earlier: Value, later: Value) -> Distance:
    """Solve each gap of the form `step * (later - earlier) + rest` for the difference."""
    for gap in gaps:
        if (step := gap.terms.get(later)) and gap.terms.get(earlier) == -step:
            rest = gap.plus(Affine({later: 1, earlier: -1}, 0), -step)
            least, most = rest.times(-1 if step > 0 else 1).bounds()
            distance = Distance(max(distance.low, -(-least // abs(step))), min(distance.high, most // abs(step)))
    return distance


class _IndexBounds:
    """Proves inequalities from the counts that indices stay below."""

    def __init__(self, counts: dict[Value, Value]) -> None:
        self.facts = Facts()
        self.limits: dict[Value, Affine] = {}
        self.spans: set[Value] = set()
        for index, count in counts.items():
            self.add(index, affine(unclamped(count)))

    def add(self, index: Value, limit: Affine) -> None:
        self.limits[index] = limit
        self.facts.add(limit.plus(affine(index), -1).shifted(-1))

    def spanning(self, size: Value) -> Value:
        """An index for an axis that a statement touches whole."""
        self.spans.add(index := new_index(size))
        self.add(index, affine(unclamped(size)))
        return index

    def is_nonzero(self, form: Affine) -> bool:
        return self.facts.proves(form.shifted(-1)) or self.facts.proves(form.times(-1).shifted(-1))


class _Later:
    """A later iteration of a loop, or a later element of a statement. Each value that may differ then is renamed."""

    def __init__(self, op: Op, bounds: _IndexBounds) -> None:
        self.varying, self._bounds = varying((), [op]), bounds
        self._renamed: dict[Value, Value] = {}
        if isinstance(op, ops.For):
            bounds.facts.add(Affine({self.value(op.index): 1, op.index: -1}, -1))

    def form(self, form: Affine) -> Affine:
        return Affine({self.value(x): factor for x, factor in form.terms.items()}, form.constant)

    def value(self, value: Value) -> Value:
        if value not in self._renamed and (value in self.varying or value in self._bounds.spans):
            limit = self._bounds.limits.get(value)
            limit = limit and self.form(limit)  # first, since a fact is filed under its newest value
            self._renamed[value] = Value(I64).within(value.low, value.high)
            if limit:
                self._bounds.add(self._renamed[value], limit)
        return self._renamed.get(value, value)

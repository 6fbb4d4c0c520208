"""Which elements statements touch, and whether two turns of a loop can touch the same one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jitfront.ir.analysis.alias import AliasAnalysis
from jitfront.ir.arrays import View
from jitfront.ir.graph import Constant, Op, Region, Value
from jitfront.ir.ops import OPS, Effect
from jitfront.ir.ranges import ZERO, Affine, Facts, affine
from jitfront.ir.structure import body, index_counts
from jitfront.ir.types import I64

_MOST_PAIRS = 4000  # of accesses in one loop; it bounds the compile time


class Access(NamedTuple):
    """A load, or a write with its view folded in. An index that is not affine in other values is None."""

    array: Value
    indices: tuple[Affine | None, ...]
    op: Op

    @property
    def writes(self) -> bool:
        return self.op.name != "load"


def accesses(ops: Iterable[Op]) -> Iterator[Access]:
    for op in Region(ops=list(ops)).walk():
        if op.name in ("load", "store"):
            yield _through_view(op.operands[0], list(map(affine, op.operands[1 + (op.name == "store") :])), op)
        elif op.name == "fill":
            yield _through_view(op.operands[0], list(map(affine, body(op).arguments)), op)


def _through_view(array: Value, indices: list[Affine], op: Op) -> Access:
    forms: list[Affine | None] = list(indices)
    if made := array.made_by("view"):
        view = View.of(made)
        array, forms = view.base, list(map(affine, view.starts))
        for axis, base_axis, step in view.links:
            start = forms[base_axis]
            forms[base_axis] = start.plus(indices[axis], step.low) if start and isinstance(step, Constant) else None
    while made := array.made_by("sized"):
        array = made.operands[0]
    return Access(array, tuple(forms), op)


def varying(sources: Iterable[Value], ops: Iterable[Op]) -> set[Value]:
    """The sources, and each value of `ops` that may change when they or memory do."""
    found = set(sources)
    for op in Region(ops=list(ops)).walk():
        if OPS[op.name].effect is not Effect.PURE or not found.isdisjoint(op.operands):
            found.update(op.results, op.region.arguments if op.region else ())
    return found


class DependenceAnalysis:
    def __init__(self, aliases: AliasAnalysis) -> None:
        self.aliases = aliases
        self.counts = index_counts(aliases.region)

    def made_in(self, ops: Iterable[Op]) -> int:
        """The buffers that these statements make."""
        return sum(
            self.aliases.buffers(op.result) for op in Region(ops=list(ops)).walk() if op.name in ("alloc", "map")
        )

    def is_parallel(self, loop: Op) -> bool:
        """Whether a `for` carries nothing, and no turn loads or stores an element that another stores."""
        region, buffers = body(loop), self.aliases.buffers
        if loop.results:
            return False
        private = self.made_in(region.ops)
        shared = [x for x in accesses(region.ops) if buffers(x.array) & ~private]
        writes = [x for x in shared if x.writes]
        turns = _TwoTurns(self, loop)
        if len(writes) * len(shared) > _MOST_PAIRS or not all(turns.moves(x) for x in writes):
            return False
        return all(turns.never_meet(w, x) for w in writes for x in shared if buffers(w.array) & buffers(x.array))


class _TwoTurns:
    """Reasons about one turn of a loop and any later one, in which every value that varies has a twin."""

    def __init__(self, dependences: DependenceAnalysis, loop: Op) -> None:
        self.index = body(loop).arguments[0]
        self.varying = varying([self.index], body(loop).ops)
        self._counts, self._around = dependences.counts, dependences.aliases.control.around[loop]
        self._twins: dict[Value, Value] = {}
        self._facts = Facts()

    def moves(self, write: Access) -> bool:
        """Other indices of a strided array from Python may be the same memory."""
        return write.array.array_type.dense and any(x and self.index in x.terms for x in write.indices)

    def never_meet(self, a: Access, b: Access) -> bool:
        if a.array is not b.array or a.array in self.varying:
            return False
        pairs = [(x, y) for x, y in zip(a.indices, b.indices) if x and y]
        if any(x == y and self.varying.intersection(x.terms) == {self.index} for x, y in pairs):
            return True
        return any(self._differ(x, y) for x, y in pairs) and any(self._differ(y, x) for x, y in pairs)

    def _differ(self, earlier: Affine, later: Affine) -> bool:
        if not self._twins:
            self._gather_facts()
        distance = self._later(later).plus(earlier, -1)
        return self._facts.proves(distance.shifted(-1)) or self._facts.proves(ZERO.plus(distance, -1).shifted(-1))

    def _later(self, form: Affine) -> Affine:
        return Affine({self._twins.get(x, x): factor for x, factor in form.terms.items()}, form.constant)

    def _gather_facts(self) -> None:
        own = sorted((x for x in self.varying if x.type is I64), key=lambda x: x.serial)
        for value in own:
            twin = self._twins[value] = Value(I64)
            twin.low, twin.high = value.low, value.high
        for index in (*(body(op).arguments[0] for op in self._around if op.name == "for"), *own):
            if (count := self._counts.get(index)) is not None:
                clamp = count.made_by("maximum")
                count = clamp.operands[0] if clamp and clamp.operands[1] == Constant(I64, 0) else count
                below = affine(count).plus(affine(index), -1).shifted(-1)
                self._facts.add(below)
                self._facts.add(self._later(below))
        self._facts.add(Affine({self._twins[self.index]: 1, self.index: -1}, -1))

"""Finds the reductions of a loop that read one large array in every iteration, and need nothing from earlier ones."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterable
from typing import NamedTuple

from jitfront.ir import ops
from jitfront.ir.analysis.cost import is_expensive
from jitfront.ir.analysis.dependence import accesses
from jitfront.ir.builder import known
from jitfront.ir.graph import Effect, Op, Value
from jitfront.ir.ranges import Affine, affine, difference
from jitfront.ir.structure import loads_in
from jitfront.ir.transforms.analyses import Analyses

_OUTGROWS_CACHE = 2  # times the second-level cache
LEAST_TERMS = 64  # so that a strip's results are small beside the array
_STEPS = (0, 1, -1)  # with no larger step, the parts that neighbouring iterations read have no gap between them
_STRAIGHT = (Effect.PURE, Effect.READS, Effect.WRITES)


class VariesWith(enum.Flag):
    NOTHING = 0
    ITERATION = enum.auto()
    PLACE = enum.auto()


class Jammed(NamedTuple):
    """A reduction for each index along a kernel's axis. Its *place* in the array is `index + shift * iteration`."""

    kernel: ops.Kernel
    axis: Value
    size: Affine
    shift: int


class JamPlan:
    """A value can be computed ahead of its iteration if it is in `_varies`, or from before the loop."""

    def __init__(self, loop: ops.For, analyses: Analyses) -> None:
        self.loop, self._aliases, self._costs = loop, analyses.aliases, analyses.costs
        # Only those before the first check or branch, which might be what keeps a later load in bounds.
        self.statements = list(itertools.takewhile(lambda op: op.effect in _STRAIGHT, loop.body.ops))
        self.jammed: dict[ops.Reduce, Jammed] = {}
        self.producers: dict[Op, ops.Kernel] = {}  # for each load from an array of the iteration, what computed that
        self._large = _OUTGROWS_CACHE * analyses.target.l2_cache
        self._varies = {loop.index: VariesWith.ITERATION}
        self._made: dict[Value, ops.Kernel] = {}
        self._shifts: dict[Value, int] = {}
        if self._aliases.control.ways_out[loop] - {None}:  # a `break` would waste the work done ahead
            return
        for op in self.statements:
            if isinstance(op, ops.Kernel):
                self._find_reductions(op)
            if isinstance(op, (ops.Map, ops.Fill)):
                self._note_array(op)
            elif not isinstance(op, ops.Reduce) or (self._bytes(op) < self._large and not inner_reductions(op)):
                self._classify(op, op)  # it is cheap enough to be done again ahead

    def statement_varies_with(self, op: Op) -> VariesWith | None:
        return self._varies.get(op.results[0]) if op.results else None

    def _of(self, value: Value) -> VariesWith | None:
        """What a value varies with. None if it cannot be computed ahead."""
        if value.serial < self.loop.index.serial:
            return VariesWith.NOTHING
        if value not in self._varies:
            return None
        terms = dict(_linear(value).terms)
        found, steps = VariesWith.NOTHING, terms.pop(self.loop.index, 0)
        for term, factor in terms.items():
            found |= self._varies.get(term, VariesWith.NOTHING)
            steps -= factor * self._shifts.get(term, 0)
        return found | VariesWith.ITERATION if steps else found

    def _are_invariant(self, values: Iterable[Value]) -> bool:
        return all(self._of(value) is VariesWith.NOTHING for value in values)

    def _classify(self, op: Op, statement: Op) -> None:
        if isinstance(op, ops.Load):
            inputs = [self._contents(op, statement), *map(self._of, op.indices)]
        elif isinstance(op, ops.Reduce):
            inputs = [self._element(op, statement) if self._are_invariant(op.sizes) else None]
        elif isinstance(op, ops.ScalarOp) or (op.effect is Effect.PURE and self._are_invariant(op.operands)):
            inputs = list(map(self._of, op.operands))
        else:
            return
        found = VariesWith.NOTHING
        for each in inputs:
            found |= each or VariesWith.NOTHING
        # A strip pairs each iteration with the places of the others too, where an index of both might be out of range.
        is_unsafe = isinstance(op, (ops.Load, ops.Bounded)) and found == VariesWith.ITERATION | VariesWith.PLACE
        if is_unsafe or None in inputs:
            self._varies.pop(op.result, None)
        else:
            self._varies[op.result] = found

    def _contents(self, load: ops.Load, statement: Op) -> VariesWith | None:
        position = self._aliases.control.position
        written = self._aliases.last_write(self._aliases.buffers(load.array), statement)
        if (producer := self._made.get(load.array)) and written <= position[producer]:
            self.producers[load] = producer
            return VariesWith.ITERATION
        return self._of(load.array) if written < position[self.loop] else None

    def _element(self, kernel: ops.Kernel, statement: Op, index: Value | None = None) -> VariesWith | None:
        """What the kernel's element varies with, if `index` stands for the place."""
        for argument in kernel.body.arguments:
            self._varies[argument] = VariesWith.PLACE if argument is index else VariesWith.NOTHING
        for op in kernel.body.ops[:-1]:
            self._classify(op, statement)
        return self._of(kernel.yielded)

    def _note_array(self, kernel: ops.Map | ops.Fill) -> None:
        """Remember it if it defines the whole of a new array, and can do so ahead."""
        if self._are_invariant(kernel.sizes) and self._element(kernel, kernel) is not None:
            own = tuple(map(affine, kernel.body.arguments))
            array, indices = (kernel.result, own) if isinstance(kernel, ops.Map) else next(accesses([kernel]))[:2]
            if isinstance(array.op, (ops.Alloc, ops.Map)) and array.op.sizes == kernel.sizes and indices == own:
                self._made[array] = kernel

    def _find_reductions(self, kernel: ops.Kernel) -> None:
        moving = [(index, size) for index, size in zip(kernel.body.arguments, kernel.sizes) if known(size) != 1]
        if len(moving) != 1 or not (reductions := inner_reductions(kernel)):
            return
        ((index, size),) = moving
        clamp = ops.computing(size, "maximum")
        form = _linear(clamp.inputs[0] if clamp and known(clamp.inputs[1]) == 0 else size)
        growth = form.terms.get(self.loop.index, 0)
        if growth not in _STEPS or not self._are_invariant(form.terms.keys() - {self.loop.index}):
            return
        for shift in _STEPS:
            self._shifts = {index: shift}
            self._element(kernel, kernel, index)
            for op in reductions:
                if op not in self.jammed and op.result in self._varies and self._pays(op, size):
                    self.jammed[op] = Jammed(kernel, index, form, shift)
        self._shifts = {}

    def _pays(self, reduce: ops.Reduce, size: Value) -> bool:
        if self._costs.elements(reduce.sizes) < LEAST_TERMS or any(map(is_expensive, reduce.body.walk())):
            return False
        is_shared = any(self._varies.get(op.result) is VariesWith.PLACE for op in loads_in(reduce))
        return is_shared and self._bytes(reduce) * self._costs.size(size) >= self._large

    def _bytes(self, reduce: ops.Reduce) -> float:
        return self._costs.elements(reduce.sizes) * reduce.result.scalar_type.itemsize


def inner_reductions(op: Op) -> list[ops.Reduce]:
    return [inner for inner in op.body.ops if isinstance(inner, ops.Reduce)] if isinstance(op, ops.Kernel) else []


def _linear(value: Value) -> Affine:
    """Its affine form, looking through `bounded`."""
    form = affine(value)
    while bounded := next((x.op for x in form.terms if isinstance(x.op, ops.Bounded)), None):
        form = form.plus(difference(bounded.value, bounded.result), form.terms[bounded.result])
    return form

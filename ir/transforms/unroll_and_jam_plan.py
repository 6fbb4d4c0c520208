"""Finds the reductions of a loop that read one large array in every turn, and need nothing from the turns before."""

from __future__ import annotations

import enum
import itertools
from typing import NamedTuple

from jitfront.ir.analysis.alias import AliasAnalysis
from jitfront.ir.analysis.cost import CostModel, is_expensive
from jitfront.ir.analysis.dependence import accesses
from jitfront.ir.builder import known
from jitfront.ir.graph import Op, Value
from jitfront.ir.ops import KERNELS, OPS, Effect
from jitfront.ir.ranges import Affine, affine
from jitfront.ir.structure import SCALAR_OPS, body, kernel_sizes, loads_in, usual_statements, yielded

_OUTGROWS_CACHE = 1 << 20  # bytes
LEAST_TERMS = 64  # so that a batch's totals are small beside the array
_STEPS = (0, 1, -1)  # with no larger step, the parts that neighbouring turns read have no gap between them


class Follows(enum.Flag):
    """What a value changes with."""

    NOTHING = 0
    TURN = enum.auto()
    PLACE = enum.auto()


class Total(NamedTuple):
    """A reduction for each index along a kernel's axis. Its *place* in the large array is `index + shift * turn`."""

    kernel: Op
    axis: Value
    size: Affine
    shift: int


class LoopPlan:
    """A value is *known ahead* if it is in `follows`, or from before the loop."""

    def __init__(self, loop: Op, aliases: AliasAnalysis, costs: CostModel) -> None:
        self._loop, self._aliases, self._costs = loop, aliases, costs
        self.turn = body(loop).arguments[0]
        self.statements = list(itertools.takewhile(_is_straight, body(loop).ops))  # so no check keeps a load safe
        self.follows = {self.turn: Follows.TURN}
        self.totals: dict[Op, Total] = {}
        self.makers: dict[Op, Op] = {}  # for each load from an array that the turn has made, the kernel that did
        self._made: dict[Value, Op] = {}
        self._shifts: dict[Value, int] = {}
        for op in self.statements if _runs_every_turn(loop) else ():
            if op.name in KERNELS:
                self._find_totals(op)
            if op.name in ("map", "fill"):
                self._note_array(op)
            elif op.name != "reduce" or (self._bytes(op) < _OUTGROWS_CACHE and not inner_reductions(op)):
                self._follow(op, op)  # so small that the batch can do it again

    def _of(self, value: Value) -> Follows | None:
        if value.serial < self.turn.serial:
            return Follows.NOTHING
        if value not in self.follows:
            return None
        terms = dict(_linear(value).terms)
        found, steps = Follows.NOTHING, terms.pop(self.turn, 0)
        for term, factor in terms.items():
            found |= self.follows.get(term, Follows.NOTHING)
            steps -= factor * self._shifts.get(term, 0)
        return found | Follows.TURN if steps else found

    def _are_fixed(self, values: list[Value]) -> bool:
        return all(self._of(value) is Follows.NOTHING for value in values)

    def _follow(self, op: Op, statement: Op) -> None:
        inputs = [self._of(x) for x in op.operands]
        if op.name == "load":
            inputs[0] = self._contents(op, statement)
        elif op.name == "reduce":
            inputs = [self._element(op, statement) if self._are_fixed(op.operands) else None]
        elif op.name not in SCALAR_OPS and not (OPS[op.name].effect is Effect.PURE and self._are_fixed(op.operands)):
            return
        found = Follows.NOTHING
        for each in inputs:
            if each is None:
                self.follows.pop(op.result, None)
                return
            found |= each
        # A batch pairs each turn with the places of the others too, where an index of both might be out of range.
        if op.name in ("load", "bounded") and found == Follows.TURN | Follows.PLACE:
            self.follows.pop(op.result, None)
        else:
            self.follows[op.result] = found

    def _contents(self, load: Op, statement: Op) -> Follows | None:
        array, aliases = load.operands[0], self._aliases
        written = aliases.last_write(aliases.buffers(array), statement)
        if (maker := self._made.get(array)) and written <= aliases.control.position[maker]:
            self.makers[load] = maker
            return Follows.TURN
        return self._of(array) if written < aliases.control.position[self._loop] else None

    def _element(self, kernel: Op, statement: Op, index: Value | None = None) -> Follows | None:
        """What the kernel yields, if `index` stands for the place."""
        for argument in body(kernel).arguments:
            self.follows[argument] = Follows.PLACE if argument is index else Follows.NOTHING
        for op in body(kernel).ops[:-1]:
            self._follow(op, statement)
        return self._of(yielded(kernel))

    def _note_array(self, kernel: Op) -> None:
        if self._are_fixed(sizes := kernel_sizes(kernel)) and self._element(kernel, kernel) is not None:
            array, indices = (kernel.result, None) if kernel.name == "map" else next(accesses([kernel]))[:2]
            maker = array.made_by("alloc", "map")
            if maker and maker.operands == sizes and indices in (None, tuple(map(affine, body(kernel).arguments))):
                self._made[array] = kernel

    def _find_totals(self, kernel: Op) -> None:
        moving = [pair for pair in zip(body(kernel).arguments, kernel_sizes(kernel)) if known(pair[1]) != 1]
        if len(moving) != 1:
            return
        ((index, size),) = moving
        clamp = size.made_by("maximum")
        form = _linear(clamp.operands[0] if clamp and known(clamp.operands[1]) == 0 else size)
        if form.terms.get(self.turn, 0) not in _STEPS or not self._are_fixed(list(form.terms.keys() - {self.turn})):
            return
        reduces = inner_reductions(kernel)
        for self._shifts[index] in _STEPS if reduces else ():
            self._element(kernel, kernel, index)
            for op in reduces:
                if op not in self.totals and op.result in self.follows and self._pays(op, size):
                    self.totals[op] = Total(kernel, index, form, self._shifts[index])
        self._shifts.pop(index, None)

    def _pays(self, reduce: Op, size: Value) -> bool:
        if self._costs.elements(reduce.operands) < LEAST_TERMS or any(map(is_expensive, body(reduce).walk())):
            return False
        is_shared = any(self.follows.get(op.result) is Follows.PLACE for op in loads_in(reduce))
        return is_shared and self._bytes(reduce) * self._costs.size(size) >= _OUTGROWS_CACHE

    def _bytes(self, reduce: Op) -> float:
        return self._costs.elements(reduce.operands) * reduce.result.scalar_type.itemsize


def inner_reductions(op: Op) -> list[Op]:
    return [inner for inner in body(op).ops if inner.name == "reduce"] if op.name in KERNELS else []


def _is_straight(op: Op) -> bool:
    return op.name in KERNELS or OPS[op.name].effect in (Effect.PURE, Effect.READS, Effect.WRITES)


def _runs_every_turn(loop: Op) -> bool:
    """Unless a check fails."""
    usual = list(usual_statements(body(loop)))
    regions = {body(loop), *(op.region for op in usual)}
    return all(op.target in regions for op in usual if op.target or op.name in ("return", "give"))


def _linear(value: Value) -> Affine:
    """Its affine form, through `bounded`."""
    form = affine(value)
    while term := next((x for x in form.terms if x.made_by("bounded")), None):
        assert term.op is not None
        form = form.plus(affine(term.op.operands[0]).plus(Affine({term: 1}, 0), -1), form.terms[term])
    return form

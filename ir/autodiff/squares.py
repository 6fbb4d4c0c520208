"""Gives the square of a root its second derivatives at 0, as in `norm(x) ** 2` or `abs(x) ** 2`.

The root has a kink there and the square has none, so the square is differentiated as what is under the root.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable

from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.elements import Element
from jitfront.ir.autodiff.names import Names
from jitfront.ir.autodiff.rules import rule_name
from jitfront.ir.autodiff.surrogates import has_surrogate, with_surrogate
from jitfront.ir.builder import constant, known
from jitfront.ir.graph import Op, Region, Value
from jitfront.ir.ops import Select
from jitfront.ir.structure import body, yielded
from jitfront.ir.types import F32, F64

_ROOTS = ("sqrt", "absolute", "hypot")
_FARTHEST = 8


def cancel_roots(region: Region, names: Names) -> None:
    canceller = _Canceller(region, names)
    ops = list(region.walk())
    roots = {x for op in ops for x in op.results if canceller.is_root(x)}  # in order, so the recursion stays shallow
    choices = {op: canceller.choice(op) for op in ops if _is_square(op) and op.operands[0] in roots}
    for op, operands in choices.items():
        op.become(Select(*operands))
    for each in (region, *(op.region for op in ops if op.region)):
        each.ops = [x for op in each.ops for x in (*canceller.before.get(op, ()), op)]


def _is_square(op: Op) -> bool:
    name = rule_name(op)
    if name not in ("multiply", "square", "power") or op.result.scalar_type.kind != "f":
        return False
    return known(op.operands[1]) in (None, 2) if name == "power" else op.operands[0] is op.operands[-1]


class _Canceller:
    def __init__(self, region: Region, names: Names) -> None:
        self.before: dict[Op, list[Op]] = defaultdict(list)
        self._inside = set(region.walk())
        self._names = names
        self._distances: dict[Value, float] = {}
        self._squared: dict[Op, Value] = {}  # for a map of roots, the map of their squares

    def is_root(self, value: Value) -> bool:
        """Whether it is a real root, or a multiple of one."""
        return self._distance(value) <= _FARTHEST

    def _distance(self, value: Value) -> float:
        """The number of operations since the root."""
        if (
            (op := value.op) is None
            or op not in self._inside
            or value in self._names.inputs
            or value.type not in (F32, F64)
        ):
            return math.inf
        if value not in self._distances:
            distances = [-1] if rule_name(op) in _ROOTS else [self._distance(x) for x in self._factors(value, op)]
            self._distances[value] = min(distances, default=math.inf) + 1
        return self._distances[value]

    def _factors(self, value: Value, op: Op) -> list[Value]:
        if op.name == "block":  # as around the checks of `math.sqrt`
            return self._names.sources[value][:1] if len(set(self._names.sources[value])) == 1 else []
        if maker := self._names.maker_of(value):
            return [yielded(maker)]
        if _is_square(op):
            return []
        if has_surrogate(op):
            return op.operands[1:2]
        return {"multiply": op.operands, "divide": op.operands[:1], "cast": op.operands}.get(op.name, [])

    def choice(self, op: Op) -> list[Value]:
        """The operands of a `select` to take the place of a square."""
        b, root, type = ArrayBuilder(Region()), op.operands[0], op.result.scalar_type
        b.location = op.location
        plain = b.emit(op.name, op.operands, [type]).result
        applies = b.apply("equal", root, constant(0, type))
        if rule_name(op) == "power":
            applies = b.all(applies, b.apply("equal", op.operands[1], constant(2, type)))
        smooth = with_surrogate(b, plain, self._square(b, root, lambda x: x))
        self.before[op] += b.region.ops
        return [applies, smooth, plain]

    def _square(self, b: ArrayBuilder, value: Value, here: Callable[[Value], Value]) -> Value:
        """`here` gives each value of the forward pass at the place that is being built."""
        if (op := value.op) is None or not self.is_root(value):
            return b.multiply(here(value), here(value))
        name, operands = rule_name(op), op.operands
        if name == "sqrt":
            return here(operands[0])
        if name == "block":
            return self._carried_square(op, self._factors(value, op)[0])
        if maker := self._names.maker_of(value):
            return b.load(self._squares_of(maker), [here(index) for index in operands[1:]])
        if name == "select":
            return self._square(b, operands[1], here)
        if operands[0].scalar_type.kind == "c":
            z = here(operands[0])
            return b.apply("real", b.multiply(z, b.apply("conjugate", z)))
        total, *others = (self._square(b, x, here) for x in operands)
        for other in others:
            total = b.apply("add" if name == "hypot" else name, total, other)
        return b.cast(total, value.scalar_type)

    def _carried_square(self, block: Op, root: Value) -> Value:
        """One more result of the block."""
        for jump in (op for op in body(block).walk() if op.target is block.region):
            b = ArrayBuilder(Region())
            jump.operands.append(self._square(b, root, lambda x: x))
            self.before[jump] += b.region.ops
        block.results.append(Value(root.type, block))
        return block.results[-1]

    def _squares_of(self, maker: Op) -> Value:
        if maker not in self._squared:
            b, inside = ArrayBuilder(Region()), set(body(maker).walk())
            b.location = maker.location
            start = Element(b, {}, lambda _, x: None if x.op in inside else x)
            self._squared[maker] = b.map(
                maker.operands, lambda at: self._square(b, yielded(maker), start.at(body(maker).arguments, at).value)
            )
            self.before[maker] += b.region.ops
        return self._squared[maker]

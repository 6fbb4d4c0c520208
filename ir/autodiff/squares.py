"""Gives the square of a root its second derivatives at 0, as in `norm(x) ** 2` or `abs(x) ** 2`.

The root has a kink there and the square has none, so the square is differentiated as what is under the root.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeGuard

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.elements import element_of
from jitfront.ir.autodiff.primal import Primal
from jitfront.ir.autodiff.rules import rule_name
from jitfront.ir.autodiff.surrogates import has_surrogate, with_surrogate
from jitfront.ir.builder import constant, known
from jitfront.ir.graph import Op, Region, Value
from jitfront.ir.types import F32, F64

_ROOTS = ("sqrt", "absolute", "hypot")
_FARTHEST = 8  # operations from the root to its square


def cancel_roots(region: Region, primal: Primal) -> None:
    canceller = _Canceller(region, primal)
    inside = list(region.walk())
    roots = {x for op in inside for x in op.results if canceller.is_root(x)}  # in order, so the recursion stays shallow
    choices = {op: canceller.choice(op) for op in inside if _is_square(op) and op.left in roots}
    for op, choice in choices.items():
        op.become(choice)
    for each in (region, *(op.region for op in inside if op.region)):
        each.ops = [x for op in each.ops for x in (*canceller.before.get(op, ()), op)]


def _is_square(op: Op) -> TypeGuard[ops.Elementwise]:
    if not isinstance(op, ops.Elementwise) or op.result.scalar_type.kind != "f":
        return False
    if rule_name(op) == "power":
        return known(op.right) in (None, 2)  # an unknown exponent is tested when it runs
    return rule_name(op) in ("multiply", "square") and op.left is op.inputs[-1]


class _Canceller:
    def __init__(self, region: Region, primal: Primal) -> None:
        self.before: dict[Op, list[Op]] = defaultdict(list)
        self._inside = set(region.walk())
        self._primal = primal
        self._distances: dict[Value, float] = {}
        self._squared: dict[Op, Value] = {}  # for a map of roots, the map of their squares

    def is_root(self, value: Value) -> bool:
        """Whether it is a real root, or a multiple of one."""
        return self._distance(value) <= _FARTHEST

    def _distance(self, value: Value) -> float:
        """The number of operations since the root."""
        op = value.op
        if op is None or op not in self._inside or value in self._primal.inputs or value.type not in (F32, F64):
            return math.inf
        if value not in self._distances:
            distances = [-1] if rule_name(op) in _ROOTS else [self._distance(x) for x in self._factors(value, op)]
            self._distances[value] = min(distances, default=math.inf) + 1
        return self._distances[value]

    def _factors(self, value: Value, op: Op) -> Sequence[Value]:
        """The values that it is a multiple of."""
        if isinstance(op, ops.Block):  # as around the checks of `math.sqrt`
            sources = self._primal.control.sources.get(value, [])
            return sources[:1] if len(set(sources)) == 1 else []
        if maker := self._primal.maker_of(value):
            return [maker.yielded]
        if _is_square(op):
            return []
        if isinstance(op, ops.Select):
            return [op.if_true] if has_surrogate(op) else []
        if quotient := ops.computing(value, "divide"):
            return [quotient.left]
        return op.operands if isinstance(op, ops.Cast) or ops.computing(value, "multiply") else []

    def choice(self, op: ops.Elementwise) -> ops.Select:
        """What takes the place of a square."""
        b, root, type = ArrayBuilder(Region(), op.location), op.left, op.result.scalar_type
        plain = b.emit(op.copy(op.operands), type).result
        applies = b.equal(root, constant(0, type))
        if rule_name(op) == "power":
            applies = b.all(applies, b.equal(op.right, constant(2, type)))
        smooth = with_surrogate(b, plain, self._square(b, root, lambda x: x))
        self.before[op] += b.region.ops
        return ops.Select(applies, smooth, plain)

    def _square(self, b: ArrayBuilder, value: Value, here: Callable[[Value], Value]) -> Value:
        """`here` gives each value of the forward pass at the place that is being built."""
        if (op := value.op) is None or not self.is_root(value):
            return b.multiply(here(value), here(value))
        if isinstance(op, ops.Block):
            return self._carried_square(op, self._factors(value, op)[0])
        if isinstance(op, ops.Load) and (maker := self._primal.maker_of(value)):
            return b.load(self._squares_of(maker), [here(index) for index in op.indices])
        if isinstance(op, ops.Select):
            return self._square(b, op.if_true, here)
        name, first = rule_name(op), op.operands[0]
        if name == "sqrt":
            return here(first)
        if first.scalar_type.kind == "c":
            return b.apply("real", b.multiply(here(first), b.apply("conjugate", here(first))))
        total, *others = (self._square(b, x, here) for x in op.operands)
        for other in others:
            total = b.apply("add" if name == "hypot" else ops.function_named(name), total, other)
        return b.cast(total, value.scalar_type)

    def _carried_square(self, block: ops.Block, root: Value) -> Value:
        """One more result of the block."""
        for jump in (op for op in block.body.walk() if isinstance(op, ops.Jump) and op.target is block.body):
            b = ArrayBuilder(Region())
            jump.values = [*jump.values, self._square(b, root, lambda x: x)]
            self.before[jump] += b.region.ops
        block.results.append(Value(root.type, block))
        return block.results[-1]

    def _squares_of(self, maker: ops.Map) -> Value:
        if maker not in self._squared:
            b = ArrayBuilder(Region(), maker.location)
            element = element_of(maker, b, lambda x: x)
            self._squared[maker] = b.map(maker.sizes, lambda at: self._square(b, maker.yielded, element(at).value))
            self.before[maker] += b.region.ops
        return self._squared[maker]

"""Builds a kernel's values again, at other indices or in another pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.graph import Value
from jitfront.ir.ops import ELEMENTWISE
from jitfront.ir.structure import body, yielded


@dataclass
class Element:
    """The values of a kernel at some indices, as far as they are asked for."""

    b: ArrayBuilder
    known: dict[Value, Value]
    shortcut: Callable[[Element, Value], Value | None]
    """Gives what need not be computed here, such as all that is from outside the kernel."""

    def at(self, arguments: Sequence[Value], indices: Sequence[Value]) -> Element:
        return Element(self.b, self.known | dict(zip(arguments, indices)), self.shortcut)

    def value(self, value: Value) -> Value:
        if value not in self.known:
            self.known[value] = self.shortcut(self, value) or self._compute(value)
        return self.known[value]

    def _compute(self, value: Value) -> Value:
        b, op = self.b, value.op
        assert op is not None
        operands = [self.value(x) for x in op.operands]
        if op.name == "load":
            return b.load(operands[0], operands[1:])
        if op.name == "reduce":
            indices = body(op).arguments
            return b.reduce(op.attributes["kind"], operands, lambda at: self.at(indices, at).value(yielded(op)))
        if op.name in ELEMENTWISE:
            return b.apply(op.name, *operands)
        return b.pure(op.name, operands, value.type, **op.attributes)

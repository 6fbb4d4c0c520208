"""Builds a kernel's values again, at other indices or in another pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.graph import Value
from jitfront.records import dataclass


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
        copy = op.copy([self.value(x) for x in op.operands])
        if isinstance(copy, ops.Load):
            return b.load(copy.array, copy.indices)
        if isinstance(op, ops.Reduce):
            return b.reduce(op.kind, copy.operands, lambda at: self.at(op.body.arguments, at).value(op.yielded))
        if isinstance(copy, ops.Elementwise):
            return b.apply(copy.function, *copy.inputs)
        return b.pure(copy, value.type)


def element_of(
    kernel: ops.Kernel, b: ArrayBuilder, outer: Callable[[Value], Value]
) -> Callable[[list[Value]], Element]:
    """For building a kernel again. `outer` gives each value from outside it."""
    inside = set(kernel.body.walk())
    return partial(Element(b, {}, lambda _, x: None if x.op in inside else outer(x)).at, kernel.body.arguments)

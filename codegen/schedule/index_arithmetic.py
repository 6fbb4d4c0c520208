"""Shorthand for sizes, addresses and vectors. The IR's builder does all the folding."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from jitfront.codegen.schedule import loop_ir
from jitfront.codegen.schedule.loop_ir import POINTER, element_of, lanes_of, vector_of
from jitfront.ir.builder import Builder, Operand, as_value, known
from jitfront.ir.graph import Op, Value
from jitfront.ir.types import I64, ScalarType

ZERO, ONE = as_value(0), as_value(1)


class IndexBuilder(Builder):
    def less(self, a: Operand, b: Operand) -> Value:
        return self.apply("less", a, b)

    def at_most(self, a: Operand, b: Operand) -> Value:
        return self.apply("less_equal", a, b)

    def equal(self, a: Operand, b: Operand) -> Value:
        return self.apply("equal", a, b)

    def minimum(self, a: Operand, b: Operand) -> Value:
        return self.apply("minimum", a, b)

    def maximum(self, a: Operand, b: Operand) -> Value:
        return self.apply("maximum", a, b)

    def product(self, factors: Iterable[Operand]) -> Value:
        return functools.reduce(self.multiply, factors, ONE)

    def divide_up(self, a: Operand, b: Operand) -> Value:
        """For positive numbers."""
        raised, divisor = self.add(a, self.subtract(b, 1)), self.bounded(as_value(b), 1, I64.highest)
        return self.apply("floor_divide", self.bounded(raised, 0, I64.highest), divisor)

    def modulo(self, a: Operand, b: Operand) -> Value:
        """Python's `a % b` for a positive `b`, in less code than `remainder` takes."""
        rest = self.apply("fmod", a, b)
        return self.add(rest, self.select(self.less(rest, 0), b, 0))

    def round_down(self, a: Operand, power_of_two: int) -> Value:
        return self.apply("bitwise_and", a, -power_of_two)

    def offset(self, address: Value, size: Operand) -> Value:
        size = as_value(size)
        return address if known(size) == 0 else self.pure(loop_ir.Offset(address, size), POINTER)

    def address_bits(self, address: Value) -> Value:
        return self.pure(loop_ir.AddressBits(address), I64)

    def load(self, address: Value, type: ScalarType, lanes: int = 1) -> Value:
        return self.emit(loop_ir.LoadAt(address), vector_of(type, lanes)).result

    def store(self, address: Value, value: Value) -> Sequence[Value]:
        """It gives no values, and so can end a branch or an iteration that carries none."""
        return self.emit(loop_ir.StoreAt(address, value)).results

    def lanewise(self, op: Op, element: ScalarType) -> Value:
        """Append an operation as it is, with a result as wide as its operands."""
        return self.emit(op, vector_of(element, max(map(lanes_of, op.operands)))).result

    def copy(self, op: Op, operands: Sequence[Value]) -> Value:
        """One of a kernel's scalar operations, on other operands."""
        return _like(op.result, self.lanewise(op.copy(operands), op.result.scalar_type))

    def splat(self, value: Value, lanes: int) -> Value:
        """`value` in every lane, unless it is a vector already."""
        if lanes_of(value) == lanes:
            return value
        return _like(value, self.emit(loop_ir.Splat(value), vector_of(value.scalar_type, lanes)).result)

    def assemble(self, lanes: Sequence[Value]) -> Value:
        return self.emit(loop_ir.Assemble(lanes), vector_of(lanes[0].scalar_type, len(lanes))).result

    def shuffle(self, vectors: Sequence[Value], picks: Sequence[int]) -> Value:
        return self.emit(loop_ir.Shuffle(vectors, tuple(picks)), vector_of(element_of(vectors[0]), len(picks))).result

    def extract(self, vector: Value, lane: int) -> Value:
        return vector if lanes_of(vector) == 1 else self.shuffle([vector], [lane])


def _like(model: Value, value: Value) -> Value:
    """The value, given the model's bounds."""
    value.low, value.high = model.low, model.high
    return value

"""Mutable integers, stacks and copies for the code that manages a tape."""

from __future__ import annotations

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.builder import Operand, as_value
from jitfront.ir.graph import Value
from jitfront.ir.types import I64, ArrayType, ListType


class Counter:
    """An i64 in an array of no axes, so that no jump has to carry it. It ends up in a register or on the stack."""

    def __init__(self, b: ArrayBuilder, start: Operand = 0) -> None:
        self.array = b.alloc(ArrayType(I64, ()), ())
        self.set(b, start)

    def get(self, b: ArrayBuilder) -> Value:
        return b.load(self.array, ())

    def set(self, b: ArrayBuilder, value: Operand) -> None:
        b.store(self.array, as_value(value), ())


def snapshot(b: ArrayBuilder, array: Value) -> Value:
    """A copy of the same type."""
    dense = b.copy_of(array)
    return dense if array.array_type.dense else b.sized(dense, b.shape(dense), array.array_type)


def length(b: ArrayBuilder, rows: Value) -> Value:
    return b.emit(ops.ListLength(rows), I64).result


def row_at(b: ArrayBuilder, rows: Value, index: Value) -> list[Value]:
    assert isinstance(rows.type, ListType)
    return b.emit(ops.ListGet(rows, index), *rows.type.fields).results


def last_row(b: ArrayBuilder, rows: Value) -> list[Value]:
    return row_at(b, rows, b.subtract(length(b, rows), 1))


def drop_last_row(b: ArrayBuilder, rows: Value) -> None:
    b.emit(ops.ListTruncate(rows, b.subtract(length(b, rows), 1)))

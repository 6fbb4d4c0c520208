"""Lowers lists. A row holds the words of its fields, and a reference to each that is counted."""

from __future__ import annotations

from collections.abc import Sequence

from jitfront.codegen.llvm.emit import Val
from jitfront.codegen.llvm.lower.context import LoweringContext, lowers
from jitfront.codegen.llvm.lower.values import byte_size, load_value, store_value, word_kinds
from jitfront.codegen.runtime import frames, lists
from jitfront.codegen.runtime import layout as at
from jitfront.ir import ops
from jitfront.ir.graph import Value
from jitfront.ir.types import ListType, ScalarType, Type


def _fields_of(rows: Value) -> tuple[Type, ...]:
    assert isinstance(rows.type, ListType)
    return rows.type.fields


def _field_addresses(context: LoweringContext, rows: Value, index: Val) -> list[Val]:
    function, fields = context.function, _fields_of(rows)
    first_row = function.load("ptr", context.register(rows), at.ROWS)
    row = function.offset(first_row, function.multiply(index, byte_size(*fields)))
    return [function.offset(row, byte_size(*fields[:place])) for place in range(len(fields))]


def _retain(context: LoweringContext, values: Sequence[Value]) -> None:
    for value in values:
        context.retain(context.lowered(value), value.type)


def _write_row(context: LoweringContext, rows: Value, index: Val, values: Sequence[Value]) -> None:
    for address, value, type in zip(_field_addresses(context, rows, index), values, _fields_of(rows)):
        store_value(context.function, address, context.lowered(value), type)


@lowers(ops.ListNew)
def _new(op: ops.ListNew, context: LoweringContext) -> Val:
    kinds = [kind for field in _fields_of(op.result) for kind in word_kinds(field)]
    arguments = (context.function.module.table("i8", kinds or [at.PLAIN_WORD]), len(kinds), any(kinds))
    return context.checked(context.run("ptr", lists.new, *arguments))


@lowers(ops.ListLength)
def _length(op: ops.ListLength, context: LoweringContext) -> Val:
    return context.function.load("i64", context.register(op.rows), at.ROW_COUNT)


@lowers(ops.ListGet)
def _get(op: ops.ListGet, context: LoweringContext) -> None:
    for address, result in zip(_field_addresses(context, op.rows, context.register(op.index)), op.results):
        field = load_value(context.function, address, result.type)
        context.retain(field, result.type)
        context.define(result, field)


@lowers(ops.ListSet)
def _set(op: ops.ListSet, context: LoweringContext) -> None:
    index = context.register(op.index)
    _retain(context, op.row)
    if not all(isinstance(field, ScalarType) for field in _fields_of(op.rows)):
        stop = context.function.add(index, 1)
        context.run("void", frames.release_rows, context.register(op.rows), index, stop)
    _write_row(context, op.rows, index, op.row)


@lowers(ops.ListAppend)
def _append(op: ops.ListAppend, context: LoweringContext) -> None:
    function, header = context.function, context.register(op.rows)
    length = function.load("i64", header, at.ROW_COUNT)
    with function.when(function.compare("eq", length, function.load("i64", header, at.ROW_ROOM)), unlikely=True):
        context.checked(context.run("i64", lists.reserve, header, function.add(length, 1)))
    _retain(context, op.row)
    _write_row(context, op.rows, length, op.row)
    function.store(function.add(length, 1), header, at.ROW_COUNT)


@lowers(ops.ListReserve)
def _reserve(op: ops.ListReserve, context: LoweringContext) -> None:
    context.checked(context.run("i64", lists.reserve, *context.registers([op.rows, op.count])))


@lowers(ops.ListRemove)
def _remove(op: ops.ListRemove, context: LoweringContext) -> None:
    context.spend(context.run("i64", lists.remove, *context.registers([op.rows, op.index])))


@lowers(ops.ListRotate)
def _rotate(op: ops.ListRotate, context: LoweringContext) -> None:
    spare = context.function.buffer(max(byte_size(*_fields_of(op.rows)), 8))
    context.spend(context.run("i64", lists.rotate, *context.registers([op.rows, op.index]), spare))


@lowers(ops.ListTruncate)
def _truncate(op: ops.ListTruncate, context: LoweringContext) -> None:
    context.run("void", lists.truncate, *context.registers([op.rows, op.length]))

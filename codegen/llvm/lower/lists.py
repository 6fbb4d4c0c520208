"""Lowers lists. A row holds the words of its fields, and a reference to each that is counted."""

from __future__ import annotations

from collections.abc import Sequence

from jitfront.codegen.llvm.emit import Val
from jitfront.codegen.llvm.lower.context import Context, Rules
from jitfront.codegen.llvm.lower.values import byte_size, load_value, store_value, word_kinds
from jitfront.codegen.runtime import frames, lists
from jitfront.codegen.runtime import layout as at
from jitfront.ir.graph import Op, Value
from jitfront.ir.types import ListType, ScalarType, Type

RULES = Rules()


def fields_of(rows: Value) -> tuple[Type, ...]:
    assert isinstance(rows.type, ListType)
    return rows.type.fields


def _read(context: Context, rows: Val, field: int, type: str = "i64") -> Val:
    return context.function.load(type, context.function.offset(rows, field))


def _field_addresses(context: Context, rows: Value, index: Val) -> list[Val]:
    function, fields = context.function, fields_of(rows)
    first_row = _read(context, context.register(rows), at.ROWS, "ptr")
    row = function.offset(first_row, function.multiply(index, byte_size(*fields)))
    return [function.offset(row, byte_size(*fields[:place])) for place in range(len(fields))]


def _retain(context: Context, values: Sequence[Value]) -> None:
    for value in values:
        context.retain(context.lowered(value), value.type)


def _write_row(context: Context, rows: Value, index: Val, values: Sequence[Value]) -> None:
    for address, value, type in zip(_field_addresses(context, rows, index), values, fields_of(rows)):
        store_value(context.function, address, context.lowered(value), type)


@RULES.of("list_new")
def _new(context: Context, op: Op) -> None:
    kinds = [kind for field in fields_of(op.result) for kind in word_kinds(field)]
    arguments = (context.function.module.table("i8", kinds or [at.PLAIN_WORD]), len(kinds), any(kinds))
    context.define(op.result, context.checked(context.run("ptr", lists.new, context.frame, *arguments)))


@RULES.of("list_length")
def _length(context: Context, op: Op) -> None:
    context.define(op.result, _read(context, context.register(op.operands[0]), at.ROW_COUNT))


@RULES.of("list_get")
def _get(context: Context, op: Op) -> None:
    rows, index = op.operands
    for address, result in zip(_field_addresses(context, rows, context.register(index)), op.results):
        field = load_value(context.function, address, result.type)
        context.retain(field, result.type)
        context.define(result, field)


@RULES.of("list_set")
def _set(context: Context, op: Op) -> None:
    rows, position, *values = op.operands
    index = context.register(position)
    _retain(context, values)
    if not all(isinstance(field, ScalarType) for field in fields_of(rows)):
        stop = context.function.add(index, 1)
        context.run("void", frames.release_rows, context.frame, context.register(rows), index, stop)
    _write_row(context, rows, index, values)


@RULES.of("list_append")
def _append(context: Context, op: Op) -> None:
    function, (rows, *values) = context.function, op.operands
    header = context.register(rows)
    length = _read(context, header, at.ROW_COUNT)
    with function.when(function.compare("eq", length, _read(context, header, at.ROW_ROOM)), unlikely=True):
        context.checked(context.run("i64", lists.grow, context.frame, header, cold=True))
    _retain(context, values)
    _write_row(context, rows, length, values)
    function.store(function.add(length, 1), function.offset(header, at.ROW_COUNT))


@RULES.of("list_reserve")
def _reserve(context: Context, op: Op) -> None:
    context.checked(context.run("i64", lists.reserve, context.frame, *map(context.register, op.operands)))


@RULES.of("list_truncate")
def _truncate(context: Context, op: Op) -> None:
    context.run("void", lists.truncate, context.frame, *map(context.register, op.operands))

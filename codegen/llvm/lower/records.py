"""Lowers records. One takes a cell from a free list of its call's heap, which has a pool for each size."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from jitfront.codegen.llvm import scalars
from jitfront.codegen.llvm.emit import NULL, Val, integer
from jitfront.codegen.llvm.lower.aliases import type_tag
from jitfront.codegen.llvm.lower.context import LoweringContext, lowers
from jitfront.codegen.llvm.lower.in_place import attribute_caches
from jitfront.codegen.llvm.lower.materialise import encode_for_record
from jitfront.codegen.llvm.lower.values import (
    Lowered,
    byte_size,
    counted,
    load_value,
    packed_kinds,
    store_value,
    word_kinds,
)
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime import records
from jitfront.ir import ops
from jitfront.ir.builder import known
from jitfront.ir.graph import Value
from jitfront.ir.text.parser import parse_type
from jitfront.ir.types import ArrayType, ListType, ScalarType, Type


@functools.cache
def _types(fields: str) -> tuple[Type, ...]:
    row = parse_type(fields)
    assert isinstance(row, ListType)
    return row.fields


def _read(context: LoweringContext, record: Val, layout: str, place: int) -> Lowered:
    function, type = context.function, _types(layout)[place]
    address, tag = _address(context, record, layout, place)
    if isinstance(type, ScalarType):
        return scalars.load_number(function, address, type, tag=tag)
    return load_value(function, address, type) if isinstance(type, ArrayType) else function.load("ptr", address, 0, tag)


def _write(context: LoweringContext, record: Val, layout: str, place: int, value: Value) -> None:
    function, type, lowered = context.function, _types(layout)[place], context.lowered(value)
    address, tag = _address(context, record, layout, place)
    context.retain(lowered, type)
    if isinstance(type, ScalarType):
        scalars.store_number(function, address, context.number(value), type, tag)
    elif isinstance(type, ArrayType):
        store_value(function, address, lowered, type)
    else:
        function.store(counted(lowered), address, 0, tag)


def _address(context: LoweringContext, record: Val, layout: str, place: int) -> tuple[Val, str]:
    """With the metadata which tells LLVM that fields at different offsets are apart, and from all lists and arrays."""
    offset = at.RECORD_FIELDS + byte_size(*_types(layout)[:place])
    return context.function.offset(record, offset), type_tag(context.unit.module, f"record {offset}")


def _layout_table(context: LoweringContext, op: ops.RecordNew, pool: int) -> Sequence[int]:
    types = _types(op.layout)
    kinds = bytes(kind for type in types for kind in word_kinds(type)).rstrip(bytes([at.PLAIN_WORD]))
    packed = packed_kinds(kinds)
    assert op.make is not None
    is_instance = op.fill is not None and op.fill[0] == "dict"
    make, size = encode_for_record(context, op, len(types), op.make[-1] if is_instance else op.make)
    fill, more = encode_for_record(context, op, len(types), op.fill) if op.fill else ([], 0)
    names = [_name_in(op, key) for key in op.fill[1::2]] if op.fill and is_instance else []
    caches: list[Any] = [f"ptrtoint ({attribute_caches(context, name)} to i64)" for name in names]
    _, making, filling, caching = accumulate((8 * len(x) for x in (packed, make, fill)), initial=at.LAYOUT_KINDS)
    offsets = making, filling if fill else 0, caching if is_instance else 0
    return [pool, len(kinds), max(size, more), *offsets, *packed, *make, *fill, *caches]


def _name_in(op: ops.RecordNew, key: ops.Materialisation) -> Value:
    """An attribute's key is its name, or a choice between that and None."""
    options: list[Value] = [op.values[number] for _, number in (key[2:] if key[0] == "choice" else [key])]
    return next(name for name in options if known(name) is not None)


@lowers(ops.RecordNew)
def _new(op: ops.RecordNew, context: LoweringContext) -> Val:
    function, types = context.function, _types(op.layout)
    pool = byte_size(*types) // 8 + at.CYCLIC_POOLS * bool(op.cyclic)
    with function.when(function.compare("eq", function.load("ptr", context.frame, at.HEAP), NULL), unlikely=True):
        context.checked(context.run("i64", records.open_heap, cold=True))
    head = function.offset(function.load("ptr", context.frame, at.HEAP), at.HEAP_POOLS + 8 * pool)
    with function.when(function.compare("eq", function.load("ptr", head), NULL), unlikely=True):
        context.checked(context.run("i64", records.refill, pool, cold=True))
    record = function.load("ptr", head)
    function.store(function.load("ptr", record, records.LINK), head)
    layout = function.offset(function.module.table("i64", _layout_table(context, op, pool)), at.IS_RECORD)
    function.store_words(record, [integer(1), layout, NULL])
    for place, value in enumerate(op.values[: len(types)]):
        _write(context, record, op.layout, place, value)
    return record


@lowers(ops.RecordGet)
def _get(op: ops.RecordGet, context: LoweringContext) -> None:
    for place, result in enumerate(op.results, op.place):
        field = _read(context, context.register(op.record), op.layout, place)
        if result not in context.lifetimes.borrowed:
            context.retain(field, result.type)
        context.define(result, field)


@lowers(ops.RecordSet)
def _set(op: ops.RecordSet, context: LoweringContext) -> None:
    """The old values go last, so that the record is whole when they are freed."""
    record, dropped = context.register(op.record), []
    for place, value in enumerate(op.values, op.place):
        if not isinstance(value.type, ScalarType):
            dropped.append((counted(_read(context, record, op.layout, place)), value.type))
        _write(context, record, op.layout, place, value)
    for old, type in dropped:
        context.release(old, type)

"""Lowers lists. A row holds the words of its fields, and a reference to each that is counted."""

from __future__ import annotations

from collections.abc import Sequence

from jitfront.codegen.llvm import scalars
from jitfront.codegen.llvm.emit import NULL, Val, integer
from jitfront.codegen.llvm.lower.aliases import type_tag
from jitfront.codegen.llvm.lower.context import Join, LoweringContext, lowers
from jitfront.codegen.llvm.lower.values import (
    Lowered,
    byte_size,
    counted,
    load_value,
    packed_kinds,
    store_value,
    word_kinds,
)
from jitfront.codegen.runtime import frames, lists
from jitfront.codegen.runtime import layout as at
from jitfront.ir import ops
from jitfront.ir.graph import Value
from jitfront.ir.types import ArrayType, ListType, ScalarType

_FEW_WORDS = 16


class _List:
    """A list in a register. LLVM is told that its header and its rows alias neither each other nor any array."""

    def __init__(self, context: LoweringContext, type: object, header: Val) -> None:
        assert isinstance(type, ListType)
        self.context, self.function, self.header, self.fields = context, context.function, header, type.fields
        self.row_size = byte_size(*self.fields)
        self.kinds = [kind for field in self.fields for kind in word_kinds(field)]
        self._row_tag = type_tag(context.unit.module, f"rows {self.kinds}")

    @classmethod
    def of(cls, context: LoweringContext, rows: Value) -> _List:
        return cls(context, rows.type, context.register(rows))

    def get(self, field: int, type: str = "i64") -> Val:
        return self.function.load(type, self.header, field, type_tag(self.function.module, f"list {field}"))

    def set(self, field: int, value: Val) -> None:
        self.function.store(value, self.header, field, type_tag(self.function.module, f"list {field}"))

    def address(self, index: Val) -> Val:
        return self.function.offset(self.get(at.ROWS, "ptr"), self.function.multiply(index, self.row_size))

    def _places(self, row: Val) -> list[Val]:
        return [self.function.offset(row, byte_size(*self.fields[:place])) for place in range(len(self.fields))]

    def read(self, row: Val) -> list[Lowered]:
        found: list[Lowered] = []
        for address, type in zip(self._places(row), self.fields):
            if isinstance(type, ScalarType):
                found.append(scalars.load_number(self.function, address, type, tag=self._row_tag))
            elif isinstance(type, ArrayType):
                found.append(load_value(self.function, address, type))
            else:
                found.append(self.function.load("ptr", address, suffix=self._row_tag))
        return found

    def write(self, row: Val, values: Sequence[Lowered]) -> None:
        for address, value, type in zip(self._places(row), values, self.fields):
            if isinstance(type, ArrayType):
                store_value(self.function, address, value, type)
            elif isinstance(type, ScalarType):
                scalars.store_number(self.function, address, value, type, self._row_tag)  # type: ignore[arg-type]
            else:
                self.function.store(counted(value), address, suffix=self._row_tag)

    def put(self, row: Val, values: Sequence[Value]) -> None:
        """Write a row that takes references of its own."""
        lowered = [self.context.lowered(value) for value in values]
        for field, type in zip(lowered, self.fields):
            self.context.retain(field, type)
        self.write(row, lowered)

    def release(self, values: Sequence[Lowered]) -> None:
        for value, type in zip(values, self.fields):
            if not isinstance(type, ScalarType):
                self.context.release(counted(value), type)

    def reserve(self, count: Val) -> None:
        with self.function.when(self.function.compare("sgt", count, self.get(at.ROW_ROOM)), unlikely=True):
            self.context.checked(self.context.run("i64", lists.reserve, self.header, count))

    def splice(self, start: Val, stop: Val, count: Val | int) -> Val:
        """Gives the work, to be spent once the list is whole again."""
        return self.context.checked(self.context.run("i64", lists.splice, self.header, start, stop, count))

    def copy_in(self, place: Val, source: _List, start: Val, step: Val, count: Val) -> None:
        """Fill `count` rows that hold nothing yet."""
        function, to, first = self.function, self.address(place), source.address(start)
        if step.number == 1:
            size = function.multiply(count, self.row_size)
            function.call("void", "llvm.memcpy.p0.p0.i64", to, first, size, integer(0, "i1"))
        else:
            head, body, after = Join(function, "copy", ["i64"]), function.new_block(), function.new_block()
            head.jump([integer(0)])
            function.block, (index,) = head.label, head.registers
            function.branch(function.compare("slt", index, count), body, after)
            function.block = body
            offset = function.multiply(index, self.row_size)
            self.write(function.offset(to, offset), self.read(function.offset(first, function.multiply(offset, step))))
            head.jump([function.add(index, 1)])
            head.close()
            function.block = after
        if any(self.kinds):
            self.context.run("void", lists.retain_rows, self.header, place, count)


@lowers(ops.ListNew)
def _new(op: ops.ListNew, context: LoweringContext) -> Val:
    """It takes the frame's latest spare list, with its block.

    A large block must come from this very operation, which the address of its layout identifies. Else each short list
    that is kept would take the block of a long one that has just been dropped.
    """
    function, found = context.function, Join(context.function, "spare", ["ptr"])
    spare, missing = function.load("ptr", context.frame, at.SPARE_LISTS), function.new_block()
    latest, present, large = _List(context, op.result.type, spare), function.new_block(), function.new_block()
    width, kinds = len(latest.kinds), packed_kinds(latest.kinds)
    layout = function.module.table("i64", [width, int(any(kinds)), len(function.labels), *kinds])
    function.branch(function.compare("eq", spare, NULL), missing, present)
    function.block = present
    function.branch(function.compare("sgt", latest.get(at.ROW_ROOM), _FEW_WORDS), large, found.add_source([spare]))
    function.block = large
    is_own = function.compare("eq", function.load("ptr", spare, at.ROW_LAYOUT), layout)
    function.branch(is_own, found.add_source([spare]), missing)
    function.block = missing
    found.jump([context.checked(context.run("ptr", lists.new_spare, (op.room or 0) * width))])
    rows = _List(context, op.result.type, *found.enter())
    function.store(function.load("ptr", rows.header, at.NEXT_SPARE), context.frame, at.SPARE_LISTS)
    function.store(integer(1), rows.header, at.COUNT)
    rows.set(at.ROW_COUNT, integer(0))
    rows.set(at.ROW_ROOM, function.value("i64", f"udiv {rows.get(at.ROW_ROOM)}, {max(width, 1)}"))
    rows.set(at.ROW_LAYOUT, layout)
    return rows.header


@lowers(ops.ListLength)
def _length(op: ops.ListLength, context: LoweringContext) -> Val:
    return _List.of(context, op.rows).get(at.ROW_COUNT)


@lowers(ops.ListGet)
def _get(op: ops.ListGet, context: LoweringContext) -> None:
    rows = _List.of(context, op.rows)
    for field, result in zip(rows.read(rows.address(context.register(op.index))), op.results):
        if result not in context.lifetimes.borrowed:
            context.retain(field, result.type)
        context.define(result, field)


@lowers(ops.ListSet)
def _set(op: ops.ListSet, context: LoweringContext) -> None:
    rows = _List.of(context, op.rows)
    row = rows.address(context.register(op.index))
    dropped = rows.read(row) if any(rows.kinds) else []
    rows.put(row, op.row)
    rows.release(dropped)


@lowers(ops.ListSwap)
def _swap(op: ops.ListSwap, context: LoweringContext) -> None:
    rows = _List.of(context, op.rows)
    first, second = map(rows.address, context.registers([op.first, op.second]))
    one, other = rows.read(first), rows.read(second)
    rows.write(first, other)
    rows.write(second, one)


@lowers(ops.ListAppend)
def _append(op: ops.ListAppend, context: LoweringContext) -> None:
    rows = _List.of(context, op.rows)
    length = rows.get(at.ROW_COUNT)
    rows.reserve(longer := context.function.add(length, 1))
    rows.put(rows.address(length), op.row)
    rows.set(at.ROW_COUNT, longer)


@lowers(ops.ListExtend)
def _extend(op: ops.ListExtend, context: LoweringContext) -> None:
    rows, (start, step, count) = _List.of(context, op.rows), context.registers([op.start, op.step, op.count])
    length = rows.get(at.ROW_COUNT)
    rows.reserve(longer := context.function.add(length, count))
    rows.copy_in(length, _List.of(context, op.source), start, step, count)
    rows.set(at.ROW_COUNT, longer)
    context.spend(count)


@lowers(ops.ListReplace)
def _replace(op: ops.ListReplace, context: LoweringContext) -> None:
    function, rows, source = context.function, _List.of(context, op.rows), _List.of(context, op.source)
    (start, stop), count = context.registers([op.start, op.stop]), source.get(at.ROW_COUNT)
    ready = Join(function, "spliced", ["i64"])
    if not any(rows.kinds):  # so rows can be overwritten as they are
        resizing, is_as_long = function.new_block(), function.compare("eq", function.subtract(stop, start), count)
        function.branch(is_as_long, ready.add_source([count]), resizing)
        function.block = resizing
    ready.jump([function.add(rows.splice(start, stop, count), count)])
    (work,) = ready.enter()
    rows.copy_in(start, source, integer(0), integer(1), count)
    context.spend(work)


@lowers(ops.ListInsert)
def _insert(op: ops.ListInsert, context: LoweringContext) -> None:
    rows, index = _List.of(context, op.rows), context.register(op.index)
    work = rows.splice(index, index, 1)
    rows.put(rows.address(index), op.row)
    context.spend(work)


@lowers(ops.ListRemove)
def _remove(op: ops.ListRemove, context: LoweringContext) -> None:
    function, rows, index = context.function, _List.of(context, op.rows), context.register(op.index)
    if index.number != 0 or not rows.row_size:
        return context.spend(rows.splice(index, function.add(index, 1), 0))
    dropped = rows.read(rows.address(index)) if any(rows.kinds) else []
    rows.set(at.ROWS, rows.address(integer(1)))
    for field in (at.ROW_COUNT, at.ROW_ROOM):
        rows.set(field, function.subtract(rows.get(field), 1))
    rows.release(dropped)


@lowers(ops.ListReserve)
def _reserve(op: ops.ListReserve, context: LoweringContext) -> None:
    _List.of(context, op.rows).reserve(context.register(op.count))


@lowers(ops.ListTruncate)
def _truncate(op: ops.ListTruncate, context: LoweringContext) -> None:
    rows, length = _List.of(context, op.rows), context.register(op.length)
    if any(rows.kinds):
        context.run("void", frames.release_rows, rows.header, length, rows.get(at.ROW_COUNT))
    rows.set(at.ROW_COUNT, length)

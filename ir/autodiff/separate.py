"""Makes the backward pass a graph of its own, which runs later on objects that the forward pass leaves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from jitfront.ir import ops
from jitfront.ir.analysis.alias import holds_memory
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.custom import erase_rules, inline
from jitfront.ir.autodiff.primal import free_values
from jitfront.ir.autodiff.reverse import Reversal
from jitfront.ir.autodiff.variables import length, row_at, snapshot
from jitfront.ir.builder import as_value, placeholder, reference
from jitfront.ir.graph import Graph, Region, Value
from jitfront.ir.transforms.dead_code import remove_dead_code
from jitfront.ir.transforms.rebuild import Rebuilder, simplify
from jitfront.ir.types import BOOL, I64, OBJECT, ArrayType, ListType, ScalarType, Type, c_order


class Separation:
    """A backward pass with the `residuals` that it needs. Each of its seeds that is an array is in C order."""

    def __init__(
        self,
        forward: Region,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        is_final: bool = True,
        may_recompute: bool = True,
    ) -> None:
        seeds = [Value(_seed_type(x.type)) for x in outputs]
        self.reversal = reversal = Reversal(forward, inputs, outputs, seeds, is_final, may_recompute)
        reversal.b.emit(ops.Give(reversal.gradients))
        for rows in reversal.tape.rows if is_final else ():
            _pass_as_columns(rows, forward, reversal.backward)
        # These must be arguments, or a write to an array of the forward pass could look dead.
        forward_values = [x for x in free_values(reversal.backward.ops) if x not in seeds]
        backward = Graph("backward", Region(forward_values + seeds, reversal.backward.ops))
        body = remove_dead_code(simplify(backward) if is_final else backward).body
        used = set(free_values(body.ops))
        kept = {old: new for old, new in zip(forward_values, body.arguments) if new in used}
        body.arguments[: len(forward_values)] = kept.values()
        self.residuals, self._open = list(kept), Graph(backward.name, body)
        rules_read = (x for x in self.residuals if x not in reversal.tape.for_replays)
        held = [x for value in rules_read for x in reversal.tape.rows.get(value, [value])]
        self.saved = {reversal.primal.variable(x) for x in held if holds_memory(x)}
        """The variables that its rules read."""

    @cached_property
    def graph(self) -> Graph:
        """`graph(residuals, seeds)` gives a tuple of gradients. Even the seed of a scalar is an array."""
        closed = _Closer(self._open).close(len(self.residuals))
        erase_rules(closed.body)
        return closed

    def run(self, b: ArrayBuilder, residuals: Sequence[Value], seeds: Sequence[Value]) -> list[Value]:
        """Build a copy of the backward pass. It empties its lists, so it gets copies of those."""
        tapes = [x in self.reversal.tape.rows for x in self.residuals]
        own = [_copied_rows(b, x, lambda row: row) if is_tape else x for x, is_tape in zip(residuals, tapes)]
        return inline(b, self._open, [*own, *seeds])

    def keep_residuals(self, b: ArrayBuilder) -> list[Value]:
        """The residuals, for `run`. What the caller could change afterwards is copied."""
        rows, primal = self.reversal.tape.rows, self.reversal.primal

        def is_exposed(model: Value) -> bool:
            return isinstance(model.type, ArrayType) and holds_memory(model) and primal.is_exposed(model)

        def kept(model: Value, value: Value) -> Value:
            if any(map(is_exposed, fields := rows.get(model, ()))):
                return _copied_rows(b, value, lambda row: list(map(kept, fields, row)))
            return _copied_array(b, value) if is_exposed(model) else value

        return [kept(x, x) for x in self.residuals]

    def box_residuals(self, b: ArrayBuilder) -> Value:
        """The tuple of residuals. What the caller could change afterwards is copied."""
        operands, reversal = [*self.residuals, reference(_snapshot)], self.reversal

        def materialisation(value: Value, number: int) -> ops.Materialisation:
            if isinstance(value.type, ListType):
                fields = enumerate(reversal.tape.rows[value], len(operands))
                return "rows", number, ("tuple", *(materialisation(field, k) for k, field in fields))
            if holds_memory(value) and reversal.primal.is_exposed(value):
                return "call", ("value", len(operands) - 1), ("value", number)
            return "value", number

        return _tuple(b, operands, [materialisation(value, k) for k, value in enumerate(self.residuals)])


def _snapshot(array: np.ndarray[Any, Any] | None) -> np.ndarray[Any, Any] | None:
    return None if array is None else array.copy("K")


def _pass_as_columns(rows: Value, forward: Region, backward: Region) -> None:
    """If a list has only numbers, pass an array for each field. Tuples would take ten times the time and memory."""
    assert isinstance(rows.type, ListType)
    if len(fields := [x for x in rows.type.fields if isinstance(x, ScalarType)]) < len(rows.type.fields):
        return
    b = ArrayBuilder(forward)
    count = length(b, rows)
    columns = [b.alloc(ArrayType(field, (0,)), [count]) for field in fields]
    with b.each_below(count) as number:
        for column, item in zip(columns, row_at(b, rows, number)):
            b.store(column, item, [number])
    b = ArrayBuilder(Region())
    own = b.emit(ops.ListNew(), rows.type).result
    with b.each_below(count) as number:
        b.emit(ops.ListAppend(own, [b.load(column, [number]) for column in columns]))
    for op in backward.walk():
        op.operands = [own if x is rows else x for x in op.operands]
    backward.ops[:0] = b.region.ops


def _copied_rows(b: ArrayBuilder, rows: Value, change: Callable[[list[Value]], list[Value]]) -> Value:
    copy = b.emit(ops.ListNew(), rows.type).result
    with b.each_below(length(b, rows)) as number:
        b.emit(ops.ListAppend(copy, change(row_at(b, rows, number))))
    return copy


def _copied_array(b: ArrayBuilder, array: Value) -> Value:
    """One that has come by a jump or out of a list may be a placeholder."""
    if isinstance(array.op, (ops.WithSizes, ops.Unbox)):
        return snapshot(b, array)
    with b.inside(Region()) as label:
        with b.when(b.emit(ops.Same(array, placeholder(array.type)), BOOL).result):
            b.emit(ops.Break([placeholder(array.type)], label))
        b.emit(ops.Break([snapshot(b, array)], label))
    return b.emit(ops.Block(label), array.type).result


def _seed_type(type: Type) -> Type:
    return ArrayType(type.element, c_order(type.rank)) if isinstance(type, ArrayType) else type


def _tuple(b: ArrayBuilder, operands: Sequence[Value], items: Sequence[ops.Materialisation]) -> Value:
    return b.emit(ops.Box(operands, ("tuple", *items)), OBJECT).result


class _Closer(Rebuilder):
    """Rebuilds the backward pass so that it takes its values out of two tuples."""

    def close(self, count: int) -> Graph:
        """The first `count` of its arguments are the residuals."""
        b, (*body, end) = self.builder, self.graph.body.ops
        residuals, seeds = self.graph.body.arguments[:count], self.graph.body.arguments[count:]
        b.region.arguments = [kept, given] = [Value(OBJECT), Value(OBJECT)]
        for place, value in enumerate(residuals):
            self.new[value] = self._take(kept, as_value(place), value.type).within(value.low, value.high)
        for place, seed in enumerate(seeds):
            if isinstance(seed.type, ArrayType):
                self.new[seed] = self._take(given, as_value(place), seed.type)
            else:
                self.new[seed] = b.load(self._take(given, as_value(place), ArrayType(seed.scalar_type, ())), [])
        self.copy(body)
        b.emit(ops.Return(_tuple(b, self.values(end.operands), [("value", k) for k in range(len(end.operands))])))
        return Graph(self.graph.name, b.region)

    def _unbox(self, item: Value, type: Type) -> Value:
        return self.builder.emit(ops.Unbox(item, python=False, writeable=True), type).result

    def _take(self, sequence: Value, index: Value, type: Type) -> Value:
        b = self.builder
        item = b.emit(ops.Read(sequence, index, reference(None), "index"), OBJECT).result
        if type == OBJECT:
            return item
        if isinstance(type, ScalarType):
            return self._unbox(item, type)
        if isinstance(type, ArrayType):  # None for a variable that held no array
            with b.inside(Region()) as label:
                with b.when(b.emit(ops.Same(item, reference(None)), BOOL).result):
                    b.emit(ops.Break([placeholder(type)], label))
                b.emit(ops.Break([self._unbox(item, type)], label))
            return b.emit(ops.Block(label), type).result
        assert isinstance(type, ListType)
        rows = b.emit(ops.ListNew(), type).result
        with b.each_below(b.emit(ops.Length(item), I64).result) as number:
            row = self._take(item, number, OBJECT)
            b.emit(ops.ListAppend(rows, [self._take(row, as_value(k), x) for k, x in enumerate(type.fields)]))
        return rows

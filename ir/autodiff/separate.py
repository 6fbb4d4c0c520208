"""Makes the backward pass a graph of its own, which runs later on objects that the forward pass leaves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitfront.ir import ops
from jitfront.ir.analysis.alias import holds_memory
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.primal import free_values
from jitfront.ir.autodiff.reverse import Reversal
from jitfront.ir.builder import as_value, placeholder, reference
from jitfront.ir.graph import Graph, Region, Value
from jitfront.ir.transforms.dead_code import remove_dead_code
from jitfront.ir.transforms.rebuild import Rebuilder, simplify
from jitfront.ir.types import BOOL, I64, OBJECT, ArrayType, ListType, ScalarType, Type, c_order


class Separation:
    """`graph(residuals, seeds)` gives a tuple of gradients. Each seed is a C-ordered array, even that of a scalar."""

    def __init__(self, forward: Region, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        seeds = [Value(_seed_type(x.type)) for x in outputs]
        self.reversal = reversal = Reversal(forward, inputs, outputs, seeds, is_final=True)
        b = reversal.b
        b.emit(ops.Return(_tuple(b, reversal.gradients, [("value", k) for k in range(len(inputs))])))
        # These must be arguments, or a write to an array of the forward pass could look dead.
        forward_values = [x for x in free_values(reversal.backward.ops) if x not in seeds]
        backward = remove_dead_code(simplify(Graph("backward", Region(seeds + forward_values, reversal.backward.ops))))
        arguments, used = backward.body.arguments, set(free_values(backward.body.ops))
        kept = {old: new for old, new in zip(forward_values, arguments[len(seeds) :]) if new in used}
        self.residuals = list(kept)
        self.graph = _Closer(backward).close(list(kept.values()), arguments[: len(seeds)])
        held = [x for value in self.residuals for x in reversal.tape.rows.get(value, [value])]
        self.saved = {reversal.primal.variable(x) for x in held if holds_memory(x)}
        """The variables that the backward pass reads."""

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


def _seed_type(type: Type) -> Type:
    return ArrayType(type.element, c_order(type.rank)) if isinstance(type, ArrayType) else type


def _tuple(b: ArrayBuilder, operands: Sequence[Value], items: Sequence[ops.Materialisation]) -> Value:
    return b.emit(ops.Box(operands, ("tuple", *items)), OBJECT).result


class _Closer(Rebuilder):
    """Rebuilds the backward pass so that it takes its values out of two tuples."""

    def close(self, residuals: Sequence[Value], seeds: Sequence[Value]) -> Graph:
        b = self.builder
        b.region.arguments = [kept, given] = [Value(OBJECT), Value(OBJECT)]
        for place, value in enumerate(residuals):
            self.new[value] = self._take(kept, as_value(place), value.type).within(value.low, value.high)
        for place, seed in enumerate(seeds):
            if isinstance(seed.type, ArrayType):
                self.new[seed] = self._take(given, as_value(place), seed.type)
            else:
                self.new[seed] = b.load(self._take(given, as_value(place), ArrayType(seed.scalar_type, ())), [])
        self.copy(self.graph.body.ops)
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

"""Makes the backward pass a graph of its own, which runs later on objects that the forward pass leaves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.names import is_storage
from jitfront.ir.autodiff.reverse import Reversal
from jitfront.ir.builder import as_value, placeholder, reference
from jitfront.ir.graph import Constant, Graph, Op, Region, Value
from jitfront.ir.ops import Materialisation
from jitfront.ir.transforms.dead_code import remove_dead_code
from jitfront.ir.transforms.rebuild import Rebuilder, simplify
from jitfront.ir.types import BOOL, I64, OBJECT, ArrayType, ListType, ScalarType, Type, c_order


class Separation:
    """`graph(residuals, seeds)` gives a tuple of gradients. Each seed is a C-ordered array, even that of a scalar."""

    def __init__(self, forward: Region, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        seeds = [Value(_seed_type(x.type)) for x in outputs]
        self.reversal = reversal = Reversal(forward, inputs, outputs, seeds, is_last=True)
        b = reversal.b
        b.emit("return", [_tuple(b, reversal.gradients, [("value", k) for k in range(len(inputs))])])
        # As arguments, or a write to an array of the forward pass could look dead.
        forward_values = [x for x in _free_values(reversal.backward) if x not in seeds]
        backward = remove_dead_code(simplify(Graph("backward", Region(seeds + forward_values, reversal.backward.ops))))
        arguments, used = backward.body.arguments, set(_free_values(backward.body))
        kept = {old: new for old, new in zip(forward_values, arguments[len(seeds) :]) if new in used}
        self.residuals = list(kept)
        self.graph = _Closer(backward).close(list(kept.values()), arguments[: len(seeds)])
        held = [x for value in self.residuals for x in reversal.tape.rows.get(value, [value])]
        self.saved = {reversal.names.of(x) for x in held if is_storage(x)}
        """The names that the backward pass reads."""

    def box_residuals(self, b: ArrayBuilder) -> Value:
        """The tuple of residuals. What the caller could change afterwards is copied."""
        operands, reversal = [*self.residuals, reference(_snapshot)], self.reversal

        def materialisation(value: Value, number: int) -> Materialisation:
            if isinstance(value.type, ListType):
                fields = enumerate(reversal.tape.rows[value], len(operands))
                return "rows", number, ("tuple", *(materialisation(field, k) for k, field in fields))
            if is_storage(value) and reversal.names.is_exposed(value):
                return "call", ("value", len(operands) - 1), ("value", number)
            return "value", number

        return _tuple(b, operands, [materialisation(value, k) for k, value in enumerate(self.residuals)])


def _snapshot(array: np.ndarray[Any, Any] | None) -> np.ndarray[Any, Any] | None:
    return None if array is None else array.copy("K")


def _seed_type(type: Type) -> Type:
    return ArrayType(type.element, c_order(type.rank)) if isinstance(type, ArrayType) else type


def _tuple(b: ArrayBuilder, operands: Sequence[Value], items: Sequence[Materialisation]) -> Value:
    return b.emit("box", operands, [OBJECT], materialisation=("tuple", *items)).result


def _free_values(region: Region) -> list[Value]:
    defined = {x for op in region.walk() for x in (*op.results, *(op.region.arguments if op.region else ()))}
    used = dict.fromkeys(x for op in region.walk() for x in op.operands if not isinstance(x, Constant))
    return [x for x in used if x not in defined]


class _Closer(Rebuilder):
    def close(self, residuals: Sequence[Value], seeds: Sequence[Value]) -> Graph:
        b = self.builder
        b.region.arguments = [kept, given] = [Value(OBJECT), Value(OBJECT)]
        for place, value in enumerate(residuals):
            self.new[value] = self._take(kept, as_value(place), value.type)
            self.new[value].low, self.new[value].high = value.low, value.high
        for place, seed in enumerate(seeds):
            if isinstance(seed.type, ArrayType):
                self.new[seed] = self._take(given, as_value(place), seed.type)
            else:
                self.new[seed] = b.load(self._take(given, as_value(place), ArrayType(seed.scalar_type, ())), [])
        self.copy(self.graph.body.ops)
        return Graph(self.graph.name, b.region)

    def _unbox(self, item: Value, type: Type) -> Value:
        return self.builder.emit("unbox", [item], [type], python=False, writeable=True).result

    def _take(self, sequence: Value, index: Value, type: Type) -> Value:
        b = self.builder
        item = b.emit("read", [sequence, index, reference(None)], [OBJECT], kind="index").result
        if type == OBJECT:
            return item
        if isinstance(type, ScalarType):
            return self._unbox(item, type)
        if isinstance(type, ArrayType):  # None for a variable that held no array
            with b.inside(Region()) as label:
                with b.when(b.emit("same", [item, reference(None)], [BOOL]).result):
                    b.emit("break", [placeholder(type)], target=label)
                b.emit("break", [self._unbox(item, type)], target=label)
            return b.emit("block", (), [type], label).result
        assert isinstance(type, ListType)
        rows, count = b.emit("list_new", (), [type]).result, b.emit("length", [item], [I64]).result
        with b.inside(Region()) as turn:
            row = self._take(item, b.index_below(count), OBJECT)
            b.emit("list_append", [rows, *(self._take(row, as_value(k), x) for k, x in enumerate(type.fields))])
            b.emit("continue", target=turn)
        b.region.ops.append(Op("for", [count], region=turn))
        return rows

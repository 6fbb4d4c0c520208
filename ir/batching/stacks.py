"""The arrays in which a loop stacks its results: one for each, with a row for each iteration."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from jitfront.diagnostics.reasons import Diagnostic, Reason
from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder, ViewLayout
from jitfront.ir.builder import TRUE, as_value
from jitfront.ir.graph import Op, Value
from jitfront.ir.types import I64, ArrayType, ListType, c_order

Raising = Callable[[Diagnostic], Op]
"""Gives the operation that raises an error."""


class Stacks:
    """If the shapes only show inside the loop, its first iteration makes the arrays, and keeps them in a list."""

    def __init__(
        self, count: Value, results: Sequence[Value], shapes: Sequence[Sequence[Value]], raising: Raising
    ) -> None:
        self.count, self.results, self.shapes, self._raising = count, results, shapes, raising
        self._types = [
            ArrayType(x.type.element if isinstance(x.type, ArrayType) else x.scalar_type, c_order(1 + len(shape)))
            for x, shape in zip(results, shapes)
        ]
        self._arrays: list[Value] = []
        self._list: Value | None = None

    @property
    def sizes(self) -> list[Value]:
        return [size for shape in self.shapes for size in shape]

    def open(self, b: ArrayBuilder, inside: Iterable[Value]) -> None:
        """Before the loop, which defines the values `inside`."""
        if set(self.sizes).isdisjoint(inside):  # but the checks on them may be yet to come
            self._arrays = self._allocate(b, lambda size: b.maximum(size, 0))
        else:
            self._list = b.emit(ops.ListNew(), ListType(tuple(self._types))).result

    def arrays(self, b: ArrayBuilder, value: Callable[[Value], Value]) -> list[Value]:
        """In the loop, whose own values `value` gives."""
        if self._list is None:
            return self._arrays
        with b.unless(self._are_made(b, self._list)):
            b.emit(ops.ListAppend(self._list, self._allocate(b, value)))
        arrays = self._from(b, self._list)
        found = [size for array in arrays for size in b.shape(array)[1:]]
        self._require(b, b.all(*map(b.equal, found, map(value, self.sizes))), Reason.RAGGED_BATCH)
        return arrays

    def store(self, b: ArrayBuilder, row: Value, value: Callable[[Value], Value]) -> None:
        """The results of one iteration."""
        for result, array in zip(map(value, self.results), self.arrays(b, value)):
            if not isinstance(result.type, ArrayType):
                b.store(array, result, [row])
                continue
            b.fill(row_of(b, array, 0, row), partial(b.load, result))

    def close(self, b: ArrayBuilder) -> list[Value]:
        """After the loop."""
        if self._list is None:
            return self._arrays
        self._require(b, self._are_made(b, self._list), Reason.EMPTY_BATCH)
        return self._from(b, self._list)

    def _allocate(self, b: ArrayBuilder, value: Callable[[Value], Value]) -> list[Value]:
        return [b.alloc(type, [self.count, *map(value, shape)]) for type, shape in zip(self._types, self.shapes)]

    def _are_made(self, b: ArrayBuilder, rows: Value) -> Value:
        return b.greater(b.emit(ops.ListLength(rows), I64).result, 0)

    def _from(self, b: ArrayBuilder, rows: Value) -> list[Value]:
        """With the sizes that are constant."""
        arrays = b.emit(ops.ListGet(rows, as_value(0)), *self._types).results
        return [
            b.sized(array, [self.count, *(x if x.low == x.high else b.dim(array, k) for k, x in enumerate(shape, 1))])
            for array, shape in zip(arrays, self.shapes)
        ]

    def _require(self, b: ArrayBuilder, condition: Value, reason: Reason) -> None:
        if condition != TRUE:
            with b.when(b.invert(condition)):
                b.emit(self._raising(reason()))


def row_of(b: ArrayBuilder, array: Value, axis: int, index: Value) -> Value:
    """A view of the array at one index along an axis."""
    kept = [other for other in range(array.array_type.rank) if other != axis]
    starts = [index if other == axis else as_value(0) for other in range(array.array_type.rank)]
    links = [(place, other, as_value(1)) for place, other in enumerate(kept)]
    return b.view(ViewLayout(array, [b.dim(array, other) for other in kept], starts, links))

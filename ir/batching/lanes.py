"""How the lanes of a varying value lie in one array, and how they pass through jumps and lists."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder, Body
from jitfront.ir.batching.divergence import WITH_ROW, Divergence
from jitfront.ir.builder import as_value, known, placeholder
from jitfront.ir.graph import Constant, Op, Region, Value
from jitfront.ir.transforms.copying import Copier
from jitfront.ir.types import ArrayType, ListType, ScalarType, Type
from jitfront.records import NamedTuple

T = TypeVar("T")

ByLane = Callable[[Value, list[Value]], Value]
"""Builds an element from its lane and its other indices."""

_IN_REGISTERS = 16  # lanes, as many as unrolling takes


class Strip(NamedTuple):
    """The iterations from `start` on. The axis of their lanes is the last and fastest if `is_innermost`, else first."""

    start: Value
    width: Value
    is_innermost: bool


class Lanes(Copier):
    def __init__(self, b: ArrayBuilder, divergence: Divergence, strip: Strip, failed: Region | None) -> None:
        super().__init__(b, failed=failed)
        self.divergence, self.start, self.width = divergence, strip.start, strip.width
        self.shift = int(not strip.is_innermost)  # of the other axes
        self.wide = {divergence.index: b.map([self.width], lambda at: b.add(self.start, at[0]))}
        """The array of each varying value."""
        passing = (ops.Jump, ops.AnyLoop, ops.ListOp)
        passed = (x for op in divergence.in_lockstep() if isinstance(op, passing) for x in op.operands)
        self._passes_views = any(x in divergence.varying and divergence.is_written(x) and _is_view(x) for x in passed)

    # The new axis

    def beside(self, lane: T, others: Sequence[T]) -> list[T]:
        return [lane, *others] if self.shift else [*others, lane]

    def lane_axis(self, rank: int) -> int:
        return 0 if self.shift else rank

    def wide_type(self, type: Type, dense: bool = True) -> ArrayType:
        if isinstance(type, ScalarType):
            return ArrayType(type, (0,))
        assert isinstance(type, ArrayType)
        order = self.beside(self.lane_axis(type.rank), [axis + self.shift for axis in type.order])
        return ArrayType(type.element, tuple(order), dense)

    def by_lane(self, element: ByLane) -> Body:
        return lambda at: element(at[0], at[1:]) if self.shift else element(at[-1], at[:-1])

    def map(self, type: Type, sizes: Sequence[Value], element: ByLane) -> Value:
        """The array for a value of this type and these sizes."""
        return self.builder.map(self.beside(self.width, sizes), self.by_lane(element), self.wide_type(type).order)

    def sizes(self, old: Value) -> list[Value]:
        """Those of one lane."""
        if isinstance(old.type, ScalarType):
            return []
        if old not in self.wide:
            return self.builder.shape(self.value(old))
        return self.builder.shape(self.wide[old])[self.shift :][: old.array_type.rank]

    def load(self, old: Value, lane: Value, at: Sequence[Value] = ()) -> Value:
        """One element of any value."""
        if old is self.divergence.index:
            return self.builder.add(self.start, lane)
        if old in self.wide:
            return self.builder.load(self.wide[old], self.beside(lane, at))
        return self.value(old) if isinstance(old.type, ScalarType) else self.builder.load(self.value(old), at)

    # Jumps and lists. A few numbers pass one by one, and so stay in registers where an array would be allocated.

    def _is_spread(self, type: Type) -> bool:
        return isinstance(type, ScalarType) and 0 < (known(self.width) or 0) <= _IN_REGISTERS

    def _types(self, type: Type) -> list[Type]:
        """Those that a varying value passes as. Each lane of a view may be dense when the whole is not."""
        if self._is_spread(type):
            return [type] * int(known(self.width))
        return [self.wide_type(type, isinstance(type, ArrayType) and type.dense and not self._passes_views)]

    def _uniform_type(self, type: Type, buffers: int) -> Type:
        """A list is one for all lanes, with wider fields."""
        if not isinstance(type, ListType):
            return type
        inside, fields = self.divergence.aliases.inside(buffers), list[Type]()
        for field, varies in zip(type.fields, self.divergence.varying_fields(type, buffers)):
            fields += self._types(field) if varies else [self._uniform_type(field, inside)]
        return ListType(tuple(fields))

    def _as_uniform(self, old: Value, buffers: int) -> Value:
        is_absent = isinstance(old, Constant) and isinstance(old.type, ListType)
        return placeholder(self._uniform_type(old.type, buffers)) if is_absent else self.value(old)

    def _as_varying(self, old: Value) -> list[Value]:
        b, (type, *_) = self.builder, self._types(old.type)
        if not isinstance(type, ArrayType):
            return [self.load(old, as_value(lane)) for lane in range(known(self.width))]
        if isinstance(old, Constant) and isinstance(old.type, ArrayType):
            return [placeholder(type)]
        wide = self.wide.get(old)
        if wide is None or wide.array_type.order != type.order or (type.dense and not wide.array_type.dense):
            wide = self.map(old.type, self.sizes(old), partial(self.load, old))  # nothing writes such an array
        return [wide if wide.type == type else b.sized(wide, b.shape(wide), type)]

    def passed(self, olds: Sequence[Value], phis: Sequence[Value]) -> list[Value]:
        found, buffers = list[Value](), self.divergence.aliases.buffers
        for old, phi in zip(olds, phis):
            found += self._as_varying(old) if phi in self.divergence.varying else [self._as_uniform(old, buffers(phi))]
        return found

    def phis(self, olds: Sequence[Value], op: Op | None) -> list[Value]:
        b, found = self.builder, list[Value]()
        for old in olds:
            if old not in self.divergence.varying:
                type = self._uniform_type(old.type, self.divergence.aliases.buffers(old))
                self.new[old] = Value(type, op).within(old.low, old.high)
                found.append(self.new[old])
                continue
            found += (parts := [Value(type, op) for type in self._types(old.type)])
            self.wide[old] = b.alloc(self.wide_type(old.type), [self.width]) if self._is_spread(old.type) else parts[0]
            for lane, part in enumerate(parts if self._is_spread(old.type) else ()):
                b.store(self.wide[old], part, [lane])
        return found

    def list_operation(self, op: ops.ListNew | ops.ListOp) -> None:
        row = op.row if isinstance(op, WITH_ROW) else []
        operands = self.values(op.operands[: len(op.operands) - len(row)])
        lists = self.divergence.aliases.buffers(*op.operands[:1])
        for old, varies in zip(row, self.divergence.varying_fields(op.operands[0].type, lists) if row else ()):
            operands += (
                self._as_varying(old) if varies else [self._as_uniform(old, self.divergence.aliases.inside(lists))]
            )
        self.builder.append(copy := op.copy(operands))
        copy.results = self.phis(op.results, copy)


def _is_view(array: Value) -> bool:
    while isinstance(array.op, (ops.Sized, ops.Reshape)):
        array = array.op.operands[0]
    return isinstance(array.op, ops.Alias)

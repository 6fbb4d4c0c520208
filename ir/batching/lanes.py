"""Builds the body of a loop for several lanes at once: what is uniform once, and what varies for each lane."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.batching.copying import Copier
from jitfront.ir.batching.divergence import Divergence
from jitfront.ir.batching.stacks import Stacks
from jitfront.ir.builder import placeholder
from jitfront.ir.graph import Constant, Op, Region, Value
from jitfront.ir.structure import is_check
from jitfront.ir.types import ListType, Type


class Lanes(Copier, ABC):
    """Control flow and lists. A varying value is held in *parts*, and a subclass says what those are."""

    def __init__(self, b: ArrayBuilder, divergence: Divergence, failed: Region | None) -> None:
        super().__init__(b, failed=failed)
        self.divergence = divergence
        self.held: dict[Value, Sequence[Value]] = {}  # the parts of each varying value

    @abstractmethod
    def types(self, type: Type) -> list[Type]:
        """Those of the parts of a varying value in a jump or a list."""

    @abstractmethod
    def parts(self, old: Value) -> Sequence[Value]:
        """With those types, even for a value that is uniform."""

    @abstractmethod
    def statement(self, op: Op) -> None:
        """Build one that varies, and define its results."""

    @abstractmethod
    def in_any_lane(self, condition: Value) -> Value: ...

    @abstractmethod
    def store(self, stacks: Stacks) -> None:
        """Write the results of these lanes."""

    def build(self, op: Op) -> Sequence[Value]:
        b, divergence = self.builder, self.divergence
        if op in divergence.serial or op in divergence.statements:
            self.statement(op)
        elif isinstance(op, ops.If) and op.condition in divergence.varying:
            assert self.failed is not None and is_check(op)
            with b.when(self.in_any_lane(op.condition)):
                b.emit(ops.Break([], self.failed))
        elif isinstance(op, (ops.ListNew, ops.ListOp)):
            self._list(op)
        else:
            return super().build(op)
        return []

    def passed(self, olds: Sequence[Value], phis: Sequence[Value]) -> list[Value]:
        found: list[Value] = []
        for old, phi in zip(olds, phis):
            if isinstance(old, Constant) and isinstance(old.type, ListType):
                found.append(placeholder(self._uniform_type(phi)))
            else:
                found += self._spread(old, phi in self.divergence.varying)
        return found

    def phis(self, olds: Sequence[Value], op: Op | None) -> list[Value]:
        found: list[Value] = []
        for old in olds:
            if old in self.divergence.varying:
                found += self.held.setdefault(old, [Value(type, op) for type in self.types(old.type)])
            else:
                self.new[old] = Value(self._uniform_type(old), op).within(old.low, old.high)
                found.append(self.new[old])
        return found

    def _spread(self, old: Value, varies: bool) -> Sequence[Value]:
        return self.parts(old) if varies else [self.value(old)]

    def _uniform_type(self, old: Value) -> Type:
        """A list is one for all lanes, with the parts of its varying fields."""
        if not isinstance(old.type, ListType):
            return old.type
        fields = zip(old.type.fields, self.divergence.varying_fields(old))
        return ListType(tuple(part for type, varies in fields for part in (self.types(type) if varies else [type])))

    def _list(self, op: Op) -> None:
        row = op.row if isinstance(op, (ops.ListAppend, ops.ListSet, ops.ListInsert)) else []
        operands = self.values(op.operands[: len(op.operands) - len(row)])
        for old, varies in zip(row, self.divergence.varying_fields(op.operands[0]) if row else ()):
            operands += self._spread(old, varies)
        copy = op.copy(operands)
        copy.results = self.phis(op.results, copy)
        self.builder.append(copy)


class Jammed(Lanes):
    """Unroll-and-jam: a part for each of a few lanes. Numbers stay in registers, and a constant index folds."""

    def __init__(self, b: ArrayBuilder, divergence: Divergence, failed: Region | None, rows: Sequence[Value]) -> None:
        super().__init__(b, divergence, failed)
        self.rows = self.held[divergence.index] = rows

    def types(self, type: Type) -> list[Type]:
        return [type] * len(self.rows)

    def parts(self, old: Value) -> Sequence[Value]:
        return self.held.get(old) or [self.value(old)] * len(self.rows)

    def _part(self, lane: int, old: Value) -> Value:
        return self.parts(old)[lane]

    def build(self, op: Op) -> Sequence[Value]:
        if isinstance(op, ops.Dim):
            return [self.builder.dim(self.parts(op.array)[0], op.axis)]
        return super().build(op)

    def statement(self, op: Op) -> None:
        lanes = [Copier(self.builder, partial(self._part, k), self.failed) for k in range(len(self.rows))]
        for lane in lanes:
            lane.copy([op])
        self.held.update((old, [lane.value(old) for lane in lanes]) for old in op.results)

    def in_any_lane(self, condition: Value) -> Value:
        return self.builder.any(*self.parts(condition))

    def store(self, stacks: Stacks) -> None:
        for lane, row in enumerate(self.rows):
            stacks.store(self.builder, row, partial(self._part, lane))

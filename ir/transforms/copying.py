"""Copies statements that another transform may still take."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.graph import Graph, Op, Region, Value
from jitfront.ir.structure import is_check
from jitfront.ir.transforms.rebuild import Rebuilder


class _Renaming(dict[Value, Value]):
    def __init__(self, outside: Callable[[Value], Value]) -> None:
        self.outside = outside

    def __missing__(self, old: Value) -> Value:
        return self.outside(old)


class Copier(Rebuilder):
    """Unlike a pass, it keeps all control flow, and the casts and `sized`s that mark surrogates and inputs.

    `outside` gives the values that the statements do not define. With `failed`, each failure jumps there instead.
    """

    def __init__(
        self, b: ArrayBuilder, outside: Callable[[Value], Value] = lambda x: x, failed: Region | None = None
    ) -> None:
        super().__init__(Graph("scratch", Region()))
        self.builder, self.new, self.failed = b, _Renaming(outside), failed
        self.labels: dict[Region, tuple[Region, Sequence[Value]]] = {}  # for each target, with its old phis

    def passed(self, olds: Sequence[Value], phis: Sequence[Value]) -> list[Value]:
        """What a jump gives to the copies of these phis."""
        return self.values(olds)

    def phis(self, olds: Sequence[Value], op: Op | None) -> list[Value]:
        """Define their copies, as the results of `op` or as arguments."""
        self.new.update((old, Value(old.type, op).within(old.low, old.high)) for old in olds)
        return self.values(olds)

    def build(self, op: Op) -> Sequence[Value]:
        b = self.builder
        match op:
            case ops.Failure() if self.failed is not None:
                b.emit(ops.Break([], self.failed))
            case ops.If():
                with b.when(self.value(op.condition)):
                    if self.failed is not None and is_check(op):
                        b.emit(ops.Break([], self.failed))
                    else:
                        self.copy(op.body.ops)
            case ops.Jump():
                label, phis = self.labels[op.target]
                b.emit(op.__class__(self.passed(op.values, phis), label))
            case ops.Block() | ops.AnyLoop():
                self._construct(op)
            case ops.Sized() | ops.Cast() if op.operands[0].type == op.result.type:
                return self._verbatim(op, self.values(op.operands))
            case _:
                return super().build(op)
        return []

    def _construct(self, op: ops.Block | ops.AnyLoop) -> None:
        b, operands = self.builder, [self.value(op.count)] if isinstance(op, ops.For) else []
        if isinstance(op, ops.AnyLoop):
            operands += self.passed(op.initial, op.carried)
        with b.inside(Region()) as region:
            self.labels[op.body] = region, op.carried
            if isinstance(op, ops.For):
                self.new[op.index] = b.index_below(operands[0])
            if isinstance(op, ops.AnyLoop):
                region.arguments += self.phis(op.carried, None)
            self.copy(op.body.ops)
        b.location, copy = op.location, op.copy(operands, region)
        b.append(copy)
        copy.results = self.phis(op.results, copy)


def copied(statements: Sequence[Op]) -> tuple[Region, Copier]:
    """A region of their own, and what gives the new values."""
    copier = Copier(ArrayBuilder(region := Region()))
    copier.copy(statements)
    return region, copier

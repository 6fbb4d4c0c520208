"""Schedules equal kernels once. Two are equal if the scheduler could not tell them apart."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Literal

from jitfront.codegen import remarks
from jitfront.codegen.schedule.launch import schedule_kernel
from jitfront.codegen.schedule.parameters import Capture, LoopProgram, Surroundings
from jitfront.codegen.schedule.plan import divisor_of
from jitfront.ir import ops
from jitfront.ir.arrays import underlying
from jitfront.ir.graph import Constant, Op, Value, walk
from jitfront.ir.target import Target
from jitfront.ir.types import ArrayType
from jitfront.records import NamedTuple

_SHAPE: tuple[Literal["size", "stride"], ...] = ("size", "stride")


class _Description:
    """All that the scheduler reads of a kernel and its surroundings, with numbers in place of values.

    Whatever else it comes to read must be added here.
    """

    def __init__(self, kernel: ops.Kernel, surroundings: Surroundings) -> None:
        self.values: dict[Value, int] = {}
        self.ops = list(walk([kernel]))
        self._surroundings, self._classes = surroundings, dict[Hashable, int]()
        self._facts: list[Hashable] = []
        if not isinstance(kernel, ops.Reduce):
            self._output(kernel)
        for op in self.ops:
            self._facts.append((op.name, *op.attributes.values(), None, *map(self._operand, op.operands)))
            if isinstance(op, ops.Kernel):
                self._facts.append((len(op.body.ops), *map(divisor_of, op.sizes)))
            for value in (*op.results, *(op.region.arguments if op.region else ())):
                self._facts.append((self.values.setdefault(value, len(self.values)), value.type, value.low, value.high))
        self.key = tuple(self._facts)

    def _output(self, kernel: ops.Kernel) -> None:
        self._operand(kernel.output)
        if view := kernel.output.made_by(ops.View):
            self._facts.append((view.links, *map(self._operand, view.operands)))
        if isinstance(kernel, ops.Fill):
            arrays = dict.fromkeys(op.array for op in self.ops if isinstance(op, ops.Load))
            self._facts.append(tuple(self._surroundings.may_alias(x, underlying(kernel.output)) for x in arrays))

    def _operand(self, value: Value) -> Hashable:
        if isinstance(value, Constant):
            return value
        if value not in self.values:  # it is from outside
            self.values[value] = len(self.values)
            captures = [Capture(value)]
            if isinstance(value.type, ArrayType):
                axes = range(value.type.rank)
                captures = [Capture(value, "data"), *(Capture(value, x, axis) for x in _SHAPE for axis in axes)]
                self._facts.append((self._class_of(underlying(value)), isinstance(value.op, ops.NewArray)))
            self._facts.append((value.type, value.low, value.high, *map(self._identity, captures)))
        return self.values[value]

    def _identity(self, capture: Capture) -> Hashable:
        key = self._surroundings.identify(capture)
        return ("is", key) if self._surroundings.is_constant(key) else self._class_of(key)

    def _class_of(self, key: Hashable) -> int:
        return self._classes.setdefault(key, len(self._classes))


class _Scheduled(NamedTuple):
    description: _Description
    program: LoopProgram
    remarks: list[remarks.Remark]


class Schedules:
    def __init__(self, target: Target) -> None:
        self._target, self._by_key = target, dict[Hashable, _Scheduled]()

    def program_for(self, kernel: ops.Kernel, surroundings: Surroundings) -> LoopProgram:
        """As `schedule_kernel` gives it. Equal kernels share the graph."""
        own = _Description(kernel, surroundings)
        if (earlier := self._by_key.get(own.key)) is None:
            with remarks.collected() as made:
                program = schedule_kernel(kernel, self._target, surroundings)
            self._by_key[own.key] = _Scheduled(own, program, made)
            return program
        values = dict(zip(earlier.description.values, own.values))
        twins: dict[Op, Op] = dict(zip(earlier.description.ops, own.ops))
        for op, lanes, threads in earlier.remarks:
            remarks.remark(twins[op], lanes=lanes, threads=threads)
        graph, captures = earlier.program
        return LoopProgram(graph, [x._replace(value=values.get(x.value, x.value)) for x in captures])

"""How a graph is entered and left, whether Python calls it or another graph does."""

from __future__ import annotations

from jitfront.codegen.llvm.emit import Val, integer
from jitfront.codegen.llvm.lower.context import LoweringContext, Unit, lowers, tagged
from jitfront.codegen.llvm.lower.lifetimes import Lifetimes
from jitfront.codegen.llvm.lower.spills import Spills
from jitfront.codegen.llvm.lower.values import (
    byte_size,
    from_registers,
    load_value,
    register_types,
    store_value,
    to_registers,
)
from jitfront.codegen.runtime import frames
from jitfront.codegen.runtime import layout as at
from jitfront.ir import ops
from jitfront.ir.graph import Constant, Graph
from jitfront.ir.structure import statements

_CALL_WORK = 32


class Outermost(LoweringContext):
    """`ptr graph(ptr first parameter, ptr other parameters, ptr constants, ptr trial)`; see `layout.py`.

    Only a restartable graph has the last parameter.
    """

    def __init__(self, unit: Unit, graph: Graph) -> None:
        super().__init__(unit, unit.aliases[graph], Lifetimes(graph))
        function = self.function
        first, others, self.table = (function.parameter("ptr") for _ in range(3))
        self.frame, self.budget = function.fresh("ptr"), function.alloca("i64")
        self.has_gil = True
        self._last_guard = next((op for op in reversed(graph.body.ops) if isinstance(op, ops.Guard)), None)
        self._receive(graph, first, others)
        self.spills = Spills(statements(graph.body))
        self.spill(value for value in self.spills.places if isinstance(value, Constant))

    def after_guard(self, guard: ops.Guard) -> None:
        """`Executable.check` ends here."""
        if guard is self._last_guard:
            function, none = self.function, "_Py_NoneStruct"
            function.module.declare(none, f"@{none} = external global i8")
            keeper = function.load("ptr", self.table, 8 * (at.RECORD_KEEPER - at.RECORD_CONSTANTS))
            self.finish_if(function.compare("eq", keeper, Val("ptr", f"@{none}")), tagged(at.RUN_PLAIN))

    def _receive(self, graph: Graph, first: Val, others: Val) -> None:
        for index, parameter in enumerate(graph.body.arguments):
            self.values[parameter] = self.function.load("ptr", others, 8 * (index - 1)) if index else first

    def _begin(self) -> None:
        self._begin_frame(at.CONSTANTS, self.table)
        if self.unit.is_restartable:
            self.function.store(self.function.parameter("ptr"), self.frame, at.TRIAL)

    def _finish(self, kinds: Val, outcome: Val) -> Val:
        return self.run("ptr", frames.finish, kinds, len(self._slot_kinds), outcome)


class Called(LoweringContext):
    """Borrows its caller's frame, constants, budget and arguments, and stores what it gives at `results`.

    One that works on objects is called with the GIL, and returns with it.
    """

    def __init__(self, unit: Unit, graph: Graph) -> None:
        super().__init__(unit, unit.aliases[graph], Lifetimes(graph, called=True))
        function = self.function
        self.frame, self.table = function.parameter("ptr"), function.parameter("ptr")
        self.budget, self.results = function.parameter("ptr", "noalias"), function.parameter("ptr", "noalias")
        self._slots, self.gave = function.fresh("ptr"), function.new_block("gave")
        function.blocks[self.gave].append(f"ret {tagged(at.GAVE)}")
        for parameter in graph.body.arguments:
            registers = [function.parameter(type) for type in register_types(parameter.type)]
            self.values[parameter] = from_registers(function, registers, parameter.type)
        self.has_gil = self.keeps_gil = graph.body in unit.hotness.keeps_gil
        self.repeats, self.inlines = True, graph.body in unit.hotness.inlines
        self._is_atomic = graph in unit.atomic
        if not self._is_atomic:
            self.charge(integer(_CALL_WORK), keep_gil=True)

    def charge(self, work: Val, keep_gil: bool = False) -> None:
        """An atomic graph leaves the poll to its caller."""
        if not self._is_atomic:
            return super().charge(work, keep_gil)
        return self.function.store(self.function.subtract(self.function.load("i64", self.budget), work), self.budget)

    def _begin(self) -> None:
        self._allocate_cleared(self._slots, 8 * len(self._slot_kinds))

    def _finish(self, kinds: Val, outcome: Val) -> Val:
        return self.run("ptr", frames.finish_call, self._slots, kinds, len(self._slot_kinds), outcome)

    def _slot_address(self, slot: int) -> Val:
        return self.function.offset(self._slots, 8 * slot)


@lowers(ops.Call)
def _call(op: ops.Call, context: LoweringContext) -> None:
    function, callee, (gave, *results) = context.function, op.function, op.results
    size = byte_size(*(result.type for result in results))
    address = function.buffer(size)
    context.clear(address, size)
    arguments = [context.frame, context.table, context.budget, address]
    for value, parameter in zip(op.arguments, callee.body.arguments):
        arguments += to_registers(context.lowered(value), parameter.type)
    if keeps_gil := callee.body in context.unit.hotness.keeps_gil:
        context.hold_gil()
    context.has_gil = keeps_gil or (context.has_gil and bool(op.atomic))
    outcome = function.value("ptr", f"call ptr @{context.unit.symbols[callee]}({', '.join(map(str, arguments))})")
    context.define(gave, function.compare("eq", context.checked(outcome), tagged(at.GAVE)))
    for result in results:
        context.define(result, load_value(function, address, result.type))
        address = function.offset(address, byte_size(result.type))


@lowers(ops.Give)
def _give(op: ops.Give, context: LoweringContext) -> None:
    """It hands over or releases all that it holds, and so needs none of the clearing up after a failure."""
    assert isinstance(context, Called)
    address = context.results
    for value in op.values:
        lowered = context.lowered(value)
        if value in context.held:
            context.held.remove(value)
        else:
            context.retain(lowered, value.type)
        store_value(context.function, address, lowered, value.type)
        address = context.function.offset(address, byte_size(value.type))
    context.keep_only(frozenset())
    if context.keeps_gil:
        context.hold_gil()
    context.function.jump(context.gave)

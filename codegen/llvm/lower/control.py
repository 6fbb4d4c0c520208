"""Lowers regions, loops and jumps, and hands every other operation to its rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jitfront.codegen import remarks
from jitfront.codegen.llvm import scalars
from jitfront.codegen.llvm.backend import Effort
from jitfront.codegen.llvm.emit import Module, Val, integer
from jitfront.codegen.llvm.host import Target
from jitfront.codegen.llvm.lower import arrays, functions, lists, python, signals, ufuncs
from jitfront.codegen.llvm.lower.context import UNCOUNTED_WORK, Context, Join, Unit, tagged
from jitfront.codegen.llvm.lower.hoisting import hoist_checks
from jitfront.codegen.llvm.lower.lifetimes import LOOPS
from jitfront.codegen.llvm.lower.parallel_loops import Turns
from jitfront.codegen.llvm.lower.values import from_registers, register_types, to_registers
from jitfront.codegen.runtime import layout as at
from jitfront.ir.graph import Graph, Op, Region, Value
from jitfront.ir.ops import ELEMENTWISE, KERNELS
from jitfront.ir.records import dataclass
from jitfront.ir.structure import is_check
from jitfront.ir.types import ScalarType

GRAPH_SYMBOL = "graph"

_RULES = {**arrays.RULES, **functions.RULES, **lists.RULES, **python.RULES, **signals.RULES, **ufuncs.RULES}
_LONG_FUNCTION = 400  # instructions
_SHORT_LOOP = 1 << 12  # work that the enclosing loop accounts for
_STRIP_WORK = at.WORK_BUDGET // 4
_LEAST_STRIP = 64
_LEAST_VECTORISED = 16  # turns


@dataclass(frozen=True)
class LoweredGraph:
    module: Module
    constants: tuple[object, ...]
    has_scalar_loops: bool  # recursion, or innermost loops of its own outside kernels
    may_vectorise: bool

    @property
    def effort(self) -> Effort:
        return Effort.VECTORS if self.may_vectorise else Effort.LOOPS if self.has_scalar_loops else Effort.TIDY


def lower_graph(
    graph: Graph, target: Target, outermost: type[functions.Outermost] = functions.Outermost, symbol: str = GRAPH_SYMBOL
) -> LoweredGraph:
    remarks.lowering(graph)
    graphs = graph.with_callees()
    unit = Unit(target, {each: f"{symbol}{number or ''}" for number, each in enumerate(graphs)})
    has_scalar_loops, may_vectorise = len(graphs) > 1, False
    for each in graphs:
        context = outermost(unit, each) if each is graph else functions.Called(unit, each)
        control, function = _Control(context), context.function
        control.region(each.body)
        context.close()
        if function.size > _LONG_FUNCTION and not context.lifetimes.repeated:
            function.attributes += " noinline optnone"  # each instruction runs once; its kernels are still optimised
        unit.module.define(function, unit.symbols[each], private=each is not graph)
        has_scalar_loops |= any(op.name in LOOPS and control.is_innermost(op) for op in each.body.walk())
        may_vectorise |= control.may_vectorise
    constants = tuple(constant.value for constant in unit.constants)
    return LoweredGraph(unit.module, constants, has_scalar_loops, may_vectorise)


def _polls(loop: Region) -> bool:
    return any(op.name == "poll" for op in loop.ops)


class _Control:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.function = context.function
        self.lifetimes = context.lifetimes
        self.targets: dict[Region, tuple[Join, Sequence[Value]]] = {}
        self.turn_costs: dict[Region, tuple[int, bool]] = {}
        self.passed_checks: set[Op] = set()
        self.may_vectorise = False

    def region(self, region: Region) -> None:
        context, live = self.context, self.lifetimes.at_start[region]
        tries, deferring = context.unwinding.depth, (context.deferrals, context.overdue)
        for op in region.ops:
            if op not in self.lifetimes.ending and not context.held <= live and op.target is None:
                context.keep_only(live)
            if op.name == "poll":
                context.charge(integer(self.turn_cost(region)[0]))
            else:
                self.operation(op)
            live = self.lifetimes.after[op]
        # A pass may have cut the region short, and the ends with it.
        context.deferrals, context.overdue = deferring
        while context.unwinding.depth > tries:
            context.unwinding.end(None)

    def operation(self, op: Op) -> None:
        context = self.context
        if op.name in _RULES:
            _RULES[op.name](context, op)
        elif op.target is not None and op.target not in self.targets:
            context.leave(tagged(at.JUMPED_OUT))
        elif op.region is not None and op.attributes.get("independent") and context.target.parallel:
            self.independent_loop(op, op.region)
        elif op.target is not None:
            join, receivers = self.targets[op.target]
            join.jump(self.depart(op.operands, receivers, op.target))
        elif op.region is not None:
            lower = {"if": self.condition, "block": self.block, "loop": self.loop, "for": self.counted_loop}[op.name]
            lower(op, op.region)
        elif op.name == "guard":
            failed = self.function.value("i1", f"xor {context.register(op.operands[0])}, true")
            context.leave_if(failed, tagged(at.MISSED, op.attributes["number"]))
        else:
            operands = [context.number(value) for value in op.operands]
            context.values[op.result] = scalars.emit_scalar(self.function, context.target, op, operands)

    # Jumps

    def join(self, stem: str, values: Sequence[Value]) -> Join:
        return Join(self.function, stem, [type for value in values for type in register_types(value.type)])

    def depart(self, values: Sequence[Value], receivers: Sequence[Value], target: Region) -> list[Val]:
        self.context.hand_over(values, receivers, self.lifetimes.at_target[target])
        pairs = zip(values, receivers)
        return [part for value, receiver in pairs for part in to_registers(self.context.lowered(value), receiver.type)]

    def arrive(self, receivers: Sequence[Value], registers: Sequence[Val], target: Region) -> None:
        rest = iter(registers)
        for value in receivers:
            own = [next(rest) for _ in register_types(value.type)]
            self.context.values[value] = from_registers(self.function, own, value.type)
        owners = (value for value in receivers if not isinstance(value.type, ScalarType))
        self.context.held = {*self.lifetimes.at_target[target], *owners}

    # Regions

    def condition(self, op: Op, region: Region) -> None:
        if op.operands[0].made_by("try_end"):
            self.landing_pad(region)
        elif op not in self.passed_checks:
            self.branch(self.context.register(op.operands[0]), is_check(op), lambda: self.region(region))

    def landing_pad(self, region: Region) -> None:
        function, context = self.function, self.context
        if pad := context.unwinding.end(self.lifetimes.at_start[region]):
            here, held = function.block, context.held
            function.block, context.held = pad, set()  # that differs from error to error, so the way out releases it
            self.region(region)
            function.block, context.held = here, held

    def branch(self, condition: Val, unlikely: bool, write: Callable[[], None]) -> None:
        function, held = self.function, set(self.context.held)
        then, after = function.new_block("then"), function.new_block("after")
        function.branch(condition, then, after, unlikely)
        function.block = then
        write()
        function.block, self.context.held = after, held

    def block(self, op: Op, region: Region) -> None:
        end = self.join("joined", op.results)
        self.targets[region] = end, op.results
        self.region(region)
        end.close()
        self.function.block = end.label
        self.arrive(op.results, end.registers, region)

    def loop(self, op: Op, region: Region) -> None:
        head = self.join("loop", region.arguments)
        head.jump(self.depart(op.operands, region.arguments, region))
        self.function.block = head.label
        self.charge_turn(region)
        head.jump(self.turn(region, region.arguments, head.registers))
        head.close()

    def turn(self, region: Region, carried: Sequence[Value], registers: Sequence[Val]) -> list[Val]:
        """One turn of a loop. Returns what it passes to the next."""
        latch = self.join("latch", carried)
        self.targets[region] = latch, carried
        self.arrive(carried, registers, region)
        self.region(region)
        latch.close()
        self.function.block = latch.label
        return latch.registers

    def independent_loop(self, op: Op, region: Region) -> None:
        turns = Turns(self.context, op)
        control = _Control(turns)
        control.counted_loop(op, region, (turns.start, turns.stop))
        self.may_vectorise |= control.may_vectorise
        jumped_out = turns.launch()
        remarks.remark(op, threads=True)
        if jump := next((x for x in region.walk() if x.target is not None and x.target not in control.targets), None):
            self.branch(jumped_out, True, lambda: self.operation(jump))

    def counted_loop(self, op: Op, region: Region, part: tuple[Val, Val] | None = None) -> None:
        """An innermost loop runs in strips, and is charged once for each; any other is charged for each turn."""
        function, context = self.function, self.context
        (first, count), (cost, innermost) = (
            part or (integer(0), context.register(op.operands[0])),
            self.turn_cost(region),
        )
        carried = region.arguments[1:]
        head, body, after = self.join("for", region.arguments), function.new_block("body"), function.new_block("after")
        head.jump([first, *self.depart(op.operands[1:], carried, region)])
        function.block = head.label
        function.branch(function.compare("slt", head.registers[0], count), body, after)
        function.block = body
        if innermost and not self.is_short(op) and not _polls(region):
            self.strip(region, head, count, cost)
        else:
            if not innermost:
                self.charge_turn(region)
            self.may_vectorise |= innermost and op.operands[0].high >= _LEAST_VECTORISED and bool(hoist_checks(region))
            head.jump(self.counted_turn(region, head.registers))
        head.close()
        function.block = after
        for result, argument in zip(op.results, carried):
            if not isinstance(result.type, ScalarType):
                context.slots[result] = context.slot(argument)
        self.arrive(op.results, head.registers[1:], region)

    def counted_turn(self, region: Region, registers: Sequence[Val]) -> list[Val]:
        index, *carried = region.arguments
        self.context.values[index] = registers[0]
        passed = self.turn(region, carried, registers[1:])
        remarks.left_to_llvm(region, self.function)
        return [self.function.value("i64", f"add nuw nsw {registers[0]}, 1"), *passed]

    def strip(self, region: Region, head: Join, count: Val, cost: int) -> None:
        function, start = self.function, head.registers[0]
        longest = integer(max(_STRIP_WORK // cost, _LEAST_STRIP))
        length = function.call("i64", "llvm.smin.i64", function.subtract(count, start), longest)
        stop = function.value("i64", f"add nuw nsw {start}, {length.text}")
        self.context.charge(function.multiply(length, cost))
        hoisted = hoist_checks(region)
        self.may_vectorise |= hoisted is not None
        if hoisted is not None and hoisted.checks:
            checked = function.new_block("checked")
            for index in (start, function.subtract(stop, 1)):
                self.context.values[region.arguments[0]] = index
                for step in hoisted.steps:
                    self.operation(step)
                for check in hoisted.checks:
                    passed = function.new_block()
                    function.branch(self.context.register(check.operands[0]), checked, passed, unlikely=True)
                    function.block = passed
            self.passed_checks = set(hoisted.checks)
            self.turns(region, head, stop)
            self.passed_checks, function.block = set(), checked
        self.turns(region, head, stop)

    def turns(self, region: Region, head: Join, stop: Val) -> None:
        function, top = self.function, self.join("strip", region.arguments)
        top.jump(head.registers)
        function.block = top.label
        passed = self.counted_turn(region, top.registers)
        function.branch(function.compare("slt", passed[0], stop), top.add_source(passed), head.add_source(passed))
        top.close()

    # Work

    def charge_turn(self, region: Region) -> None:
        if not _polls(region):
            self.context.charge(integer(self.turn_cost(region)[0]))

    def is_innermost(self, loop: Op) -> bool:
        assert loop.region is not None
        return self.turn_cost(loop.region)[1]

    def is_short(self, loop: Op) -> bool:
        assert loop.region is not None
        cost, innermost = self.turn_cost(loop.region)
        return loop.name == "for" and innermost and cost * loop.operands[0].high <= _SHORT_LOOP

    def turn_cost(self, region: Region) -> tuple[int, bool]:
        """The work in a region that nothing inside charges for, and whether that is all of its work."""
        if region in self.turn_costs:
            return self.turn_costs[region]
        total, complete = 1, True
        for op in region.ops:
            if op.region is None:
                total += ELEMENTWISE[op.name].cost if op.name in ELEMENTWISE else 1
            elif op.name in KERNELS:
                total, complete = total + UNCOUNTED_WORK, False
            elif op.name not in LOOPS:
                cost, all_of_it = self.turn_cost(op.region)
                total, complete = total + cost, complete and all_of_it
            elif self.is_short(op):
                total += self.turn_cost(op.region)[0] * max(op.operands[0].high, 0)
            else:
                complete = False
        self.turn_costs[region] = total, complete
        return total, complete

"""Lowers regions, loops and jumps, and hands every other operation to its rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from jitfront.codegen import background, remarks
from jitfront.codegen.executable import GRAPH_SYMBOL
from jitfront.codegen.llvm import scalars
from jitfront.codegen.llvm.arithmetic.lanes import CodeSite
from jitfront.codegen.llvm.backend import Effort
from jitfront.codegen.llvm.emit import Module, Val, integer
from jitfront.codegen.llvm.lower import arrays, functions, lists, python, records, signals, tables, text, ufuncs  # noqa: F401
from jitfront.codegen.llvm.lower.context import RULES, UNCOUNTED_WORK, Join, LoweringContext, OnKernel, Unit, tagged
from jitfront.codegen.llvm.lower.effort import LONG_FUNCTION, Efforts
from jitfront.codegen.llvm.lower.parallel_loops import LoopTask
from jitfront.codegen.llvm.lower.predication import hoist_checks
from jitfront.codegen.llvm.lower.sites import Marks, Sites
from jitfront.codegen.llvm.lower.values import from_registers, register_types, to_registers, types_of
from jitfront.codegen.llvm.partition import Separable
from jitfront.codegen.runtime import layout as at
from jitfront.ir import ops
from jitfront.ir.analysis.cost import scalar_cost
from jitfront.ir.graph import Graph, Op, Region, Value
from jitfront.ir.structure import is_check
from jitfront.ir.target import Target
from jitfront.ir.types import ScalarType
from jitfront.records import NamedTuple

_SHORT_LOOP = 1 << 12  # work that the enclosing loop accounts for
_STRIP_WORK = at.WORK_BUDGET // 4
_LEAST_STRIP = 64
_LIGHT_ITERATION, _LONG_ITERATION = 150, 1000  # work
_LEAST_VECTORISED = 16  # iterations


class LoweredGraph(NamedTuple):
    module: Module
    constants: tuple[object, ...]
    functions: dict[str, Separable]
    is_restartable: bool

    @property
    def effort(self) -> Effort:
        """For compiling the module in one piece."""
        return max(Effort.TIDY, *(function.effort for function in self.functions.values()))


def lower_graph(
    graph: Graph,
    target: Target,
    outermost: type[functions.Outermost] = functions.Outermost,
    symbol: str = GRAPH_SYMBOL,
    on_kernel: OnKernel | None = None,
    sites: Sites | None = None,
) -> LoweredGraph:
    remarks.lowering(graph)
    may_try = outermost is functions.Outermost and sites is None  # a profile is of the optimised code
    unit = Unit(graph, target, symbol, may_try, on_kernel, sites)
    for each, name in unit.symbols.items():
        context = outermost(unit, each) if each is graph else functions.Called(unit, each)
        control, function = _Control(context), context.function
        if each is not graph:
            control.efforts.note_called(each.body)
            control.in_huge_loop = control.efforts.is_huge(each.body)  # its callers may repeat it
        control.region(each.body)
        context.close()
        effort, is_long = control.efforts.finish(runs_once=each is graph), function.size > LONG_FUNCTION
        if len(unit.symbols) > 1 and effort is not Effort.NONE and not unit.hotness.is_large:
            if not (is_long and any(isinstance(op, ops.Kernel) for op in each.body.walk())):
                effort = max(effort, Effort.LOOPS)  # it may be inlined, or be part of a recursion
        unit.module.define(function, name, private=each is not graph)
        unit.functions[name] = Separable(effort, may_inline=not is_long)
    constants = tuple(constant.value for constant in unit.constants)
    return LoweredGraph(unit.module, constants, unit.functions, unit.is_restartable)


def _polls(loop: Region) -> bool:
    return any(isinstance(op, ops.Poll) for op in loop.ops)


def _is_rare_branch(op: Op) -> bool:
    """Whether it is a loop that rarely runs, and then once. What it holds does not slow the loop around it."""
    return isinstance(op, ops.For) and op.independent is False and op.count.high == 1


class _Control:
    def __init__(self, context: LoweringContext) -> None:
        self.context = context
        self.function = context.function
        self.lifetimes = context.lifetimes
        self.targets: dict[Region, tuple[Join, Sequence[Value]]] = {}
        self.iteration_costs: dict[Region, tuple[int, bool]] = {}
        self.passed_checks: set[Op] = set()
        self.hoisted: set[Op] = set()  # to the head of their strip
        self.hotness = context.unit.hotness
        self.without_gil: set[Region] = set()  # the targets of jumps that may not hold it
        self.efforts = Efforts(context)
        self.in_scalar_loop = self.in_tight_loop = self.in_huge_loop = False
        sites = context.unit.sites
        self.marks = None if sites is None else Marks(sites, self.function, context.frame, self.is_light)

    def region(self, region: Region) -> None:
        context, live = self.context, self.lifetimes.at_start[region]
        tries, deferring = context.unwinding.depth, (context.deferrals, context.overdue)
        repeated, body = self.lifetimes.repeated, region.ops
        tested_ints, context.tested_ints = context.tested_ints, {}
        least = Effort.LOOPS if self.in_scalar_loop else Effort.TIDY
        spills = bool(context.spills.places) and not self.in_tight_loop
        write = partial(self.marks.write, self.operation) if self.marks else self.operation
        if spills:
            context.spill(region.arguments)
        for op in self.efforts.in_sections(body, least) if body[0] in repeated else body:
            if op not in self.lifetimes.ending and not context.held <= live and op.target is None:
                context.keep_only(live)
            if isinstance(op, ops.Poll):
                context.charge(integer(self.iteration_cost(region)[0]), region in self.hotness.keeps_gil)
            elif isinstance(op, ops.AnyLoop) and op not in repeated and not self.is_parallel(op):
                with self.efforts.outermost_loop(falls_through=isinstance(op, ops.For)):
                    write(op)
            elif isinstance(op, ops.AnyLoop) and self.in_huge_loop and not self.is_parallel(op):
                with self.efforts.inner_loop(falls_through=isinstance(op, ops.For)):
                    write(op)
            else:
                write(op)
            if spills:
                context.spill(op.results)
            if op.region is not None:
                background.give_way()  # it may be compiling earlier kernels
            live = self.lifetimes.after[op]
        # A pass may have cut the region short, and dropped its `try_end` or `resume_signals`.
        context.deferrals, context.overdue = deferring
        context.tested_ints = tested_ints
        while context.unwinding.depth > tries:
            context.unwinding.end(None)

    def operation(self, op: Op) -> None:
        context = self.context
        match op:
            case ops.ScalarOp():
                operands = [context.number(value) for value in op.operands]
                context.values[op.result] = scalars.emit_scalar(CodeSite(self.function, context.target), op, operands)
            case ops.Jump() if op.target not in self.targets:
                context.finish_with(tagged(at.JUMPED_OUT))  # of a loop on threads, whose launcher makes the jump
            case ops.Jump():
                join, receivers = self.targets[op.target]
                join.jump(self.depart(op.values, receivers, op.target))
            case ops.If():
                self.condition(op)
            case ops.ObjectMemory() if op in self.hoisted:
                pass
            case ops.Block():
                self.block(op)
            case ops.Loop():
                self.loop(op)
            case ops.For() if self.is_parallel(op):
                self.parallel_loop(op)
            case ops.For():
                self.counted_loop(op)
            case ops.Guard():
                failed = self.function.value("i1", f"xor {context.register(op.condition)}, true")
                context.finish_if(failed, tagged(at.MISSED, op.number))
                if isinstance(context, functions.Outermost):
                    context.after_guard(op)
            case _:
                if (result := RULES[type(op)](op, context)) is not None:
                    context.define(op.result, result)

    # Jumps

    def join(self, stem: str, values: Sequence[Value]) -> Join:
        return Join(self.function, stem, types_of(values))

    def depart(self, values: Sequence[Value], receivers: Sequence[Value], target: Region) -> list[Val]:
        if target in self.hotness.keeps_gil:
            self.context.hold_gil()
        elif not self.context.has_gil:
            self.without_gil.add(target)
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

    def condition(self, op: ops.If) -> None:
        if op.condition.made_by(ops.TryEnd):
            self.landing_pad(op.body)
        elif op not in self.passed_checks:
            self.branch(self.context.register(op.condition), is_check(op), lambda: self.region(op.body))

    def landing_pad(self, region: Region) -> None:
        function, context = self.function, self.context
        if pad := context.unwinding.end(self.lifetimes.at_start[region]):
            here, held, has_gil = function.block, context.held, context.has_gil
            context.has_gil = False
            function.block, context.held = pad, set()  # that differs from error to error, so the way out releases it
            self.region(region)
            function.block, context.held, context.has_gil = here, held, has_gil

    def branch(self, condition: Val, unlikely: bool, write: Callable[[], None]) -> None:
        function, context = self.function, self.context
        before = set(context.held), context.has_gil, context.repeats, context.inlines
        if unlikely:
            context.repeats = context.inlines = False
        then, after = function.new_block("then"), function.new_block("after")
        function.branch(condition, then, after, unlikely)
        function.block = then
        write()
        function.block = after
        context.held, context.has_gil, context.repeats, context.inlines = before

    def block(self, op: ops.Block) -> None:
        region, end = op.body, self.join("joined", op.results)
        self.targets[region] = end, op.results
        self.region(region)
        self.arrive(op.results, end.enter(), region)
        self.context.has_gil = region not in self.without_gil

    def loop(self, op: ops.Loop) -> None:
        region, head = op.body, self.join("loop", op.carried)
        head.jump(self.depart(op.initial, op.carried, region))
        self.function.block, self.context.has_gil = head.label, region in self.hotness.keeps_gil
        self.charge_iteration(region)
        self.note_loop(region, may_vectorise=False)
        head.jump(self.iteration(region, region.arguments, head.registers))
        head.close()

    def iteration(self, region: Region, carried: Sequence[Value], registers: Sequence[Val]) -> list[Val]:
        """One iteration of a loop. Returns what it passes to the next."""
        latch = self.join("latch", carried)
        self.targets[region] = latch, carried
        self.arrive(carried, registers, region)
        outside = self.in_scalar_loop, self.in_tight_loop, self.in_huge_loop
        self.in_scalar_loop = self.is_scalar(region)
        self.in_huge_loop = not self.in_scalar_loop and self.efforts.is_huge(region)
        self.in_tight_loop = self.in_tight_loop or self.is_tight(region)
        context, hotness = self.context, self.hotness
        around = context.repeats, context.inlines
        context.repeats, context.inlines, context.has_gil = True, region in hotness.inlines, region in hotness.keeps_gil
        self.region(region)
        context.repeats, context.inlines, context.has_gil = *around, region in hotness.keeps_gil
        self.in_scalar_loop, self.in_tight_loop, self.in_huge_loop = outside
        return latch.enter()

    def is_parallel(self, op: Op) -> bool:
        return isinstance(op, ops.For) and bool(op.independent) and self.context.target.parallel

    def parallel_loop(self, op: ops.For) -> None:
        task = LoopTask(self.context, op)
        control = _Control(task)
        write = partial(control.counted_loop, part=(task.start, task.stop))
        (partial(control.marks.write, write) if control.marks else write)(op)
        jumped_out = task.launch(control.efforts)
        remarks.remark(op, threads=True)
        if jump := next((x for x in op.body.walk() if x.target is not None and x.target not in control.targets), None):
            self.branch(jumped_out, True, lambda: self.operation(jump))

    def counted_loop(self, op: ops.For, part: tuple[Val, Val] | None = None) -> None:
        """An innermost loop runs in strips, and is charged once for each; any other is charged for each iteration."""
        function, context, region, carried = self.function, self.context, op.body, op.carried
        first, count = part or (integer(0), context.register(op.count))
        cost, innermost = self.iteration_cost(region)
        head, body, after = self.join("for", region.arguments), function.new_block("body"), function.new_block("after")
        head.jump([first, *self.depart(op.initial, carried, region)])
        function.block, context.has_gil = head.label, region in self.hotness.keeps_gil
        function.branch(function.compare("slt", head.registers[0], count), body, after, _is_rare_branch(op))
        function.block = body
        if innermost and not self.is_short(op) and not _polls(region):
            self.strip(region, head, count, cost)
        else:
            if not innermost:
                self.charge_iteration(region)
            self.note_loop(region, innermost and op.count.high >= _LEAST_VECTORISED and bool(hoist_checks(region)))
            head.jump(self.counted_iteration(region, head.registers))
        head.close()
        function.block = after
        for result, argument in zip(op.results, carried):
            if not isinstance(result.type, ScalarType):
                context.slots[result] = context.slot(argument)
        self.arrive(op.results, head.registers[1:], region)

    def counted_iteration(self, region: Region, registers: Sequence[Val]) -> list[Val]:
        index, *carried = region.arguments
        self.context.values[index] = registers[0]
        passed = self.iteration(region, carried, registers[1:])
        remarks.left_to_llvm(region, self.function.do)
        return [self.function.value("i64", f"add nuw nsw {registers[0]}, 1"), *passed]

    def strip(self, region: Region, head: Join, count: Val, cost: int) -> None:
        function, start = self.function, head.registers[0]
        longest = integer(max(_STRIP_WORK // cost, _LEAST_STRIP))
        length = function.call("i64", "llvm.smin.i64", function.subtract(count, start), longest)
        stop = function.value("i64", f"add nuw nsw {start}, {length.text}")
        self.context.charge(function.multiply(length, cost), keep_gil=True)
        hoisted, self.hoisted = hoist_checks(region), text.hoist_memory(region, self.context)
        self.note_loop(region, may_vectorise=hoisted is not None)
        if hoisted is not None and hoisted.checks:
            checked = function.new_block("checked")
            for index in (start, function.subtract(stop, 1)):
                self.context.values[region.arguments[0]] = index
                for step in hoisted.steps:
                    self.operation(step)
                for check in hoisted.checks:
                    function.divert_if(self.context.register(check.condition), checked)
            self.passed_checks = set(hoisted.checks)
            self.strip_loop(region, head, stop)
            self.passed_checks, function.block = set(), checked
        self.strip_loop(region, head, stop)
        self.hoisted = set()

    def strip_loop(self, region: Region, head: Join, stop: Val) -> None:
        function, top = self.function, self.join("strip", region.arguments)
        top.jump(head.registers)
        function.block = top.label
        passed = self.counted_iteration(region, top.registers)
        function.branch(function.compare("slt", passed[0], stop), top.add_source(passed), head.add_source(passed))
        top.close()

    # Work

    def charge_iteration(self, region: Region) -> None:
        if not _polls(region):
            self.context.charge(integer(self.iteration_cost(region)[0]), keep_gil=True)

    def note_loop(self, region: Region, may_vectorise: bool) -> None:
        if self.is_scalar(region):
            self.efforts.need(Effort.VECTORS if may_vectorise else Effort.LOOPS)

    def is_scalar(self, region: Region) -> bool:
        """Whether a loop needs LLVM's optimisations: no kernel, long loop, fallback or object takes its time."""
        if region in self.hotness.only_tidied:
            return False
        return self.iteration_cost(region)[1] and not any(type(op) is ops.Pycall and not op.local for op in region.ops)

    def is_tight(self, region: Region) -> bool:
        """Whether a few more stores in each iteration could show in a loop's speed."""
        cost, innermost = self.iteration_cost(region)
        return innermost and (cost < _LONG_ITERATION or hoist_checks(region) is not None)

    def is_light(self, loop: ops.AnyLoop) -> bool:
        """Whether a profile's store for each line would slow a loop much, or keep it from vectors."""
        cost, innermost = self.iteration_cost(loop.body)
        return innermost and (cost < _LIGHT_ITERATION or (isinstance(loop, ops.For) and bool(hoist_checks(loop.body))))

    def is_short(self, loop: ops.For) -> bool:
        cost, innermost = self.iteration_cost(loop.body)
        return innermost and cost * loop.count.high <= _SHORT_LOOP

    def iteration_cost(self, region: Region) -> tuple[int, bool]:
        """The work in a region that nothing inside charges for, and whether that is all of its work."""
        if region in self.iteration_costs:
            return self.iteration_costs[region]
        total, complete = 1, True
        for op in region.ops:
            if op.region is None:
                total += scalar_cost(op)
            elif isinstance(op, ops.Kernel):
                total, complete = total + UNCOUNTED_WORK, False
            elif not isinstance(op, ops.AnyLoop):
                cost, all_of_it = self.iteration_cost(op.region)
                total, complete = total + cost, complete and all_of_it
            elif _is_rare_branch(op):
                total += 1
            elif isinstance(op, ops.For) and self.is_short(op):
                total += self.iteration_cost(op.region)[0] * max(op.count.high, 0)
            else:
                complete = False
        self.iteration_costs[region] = total, complete
        return total, complete

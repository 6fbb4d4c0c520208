"""Writes loop IR as LLVM text, operation by operation. Every decision was taken in `codegen/schedule`."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from jitfront.codegen.llvm.arithmetic.lanes import CodeSite, Lanes, assemble, shuffle, splat
from jitfront.codegen.llvm.emit import NULL, LLVMFunction, Number, Pair, Pieces, Val, integer, number_constant
from jitfront.codegen.llvm.interleaving import load_parts, store_parts
from jitfront.codegen.llvm.lower.context import Join, LoweringContext
from jitfront.codegen.llvm.lower.values import types_of
from jitfront.codegen.llvm.scalars import apply, emit_scalar, from_parts, load_number, parts, store_number
from jitfront.codegen.runtime import pool
from jitfront.codegen.runtime.symbols import symbol
from jitfront.codegen.schedule import loop_ir
from jitfront.codegen.schedule.loop_ir import POINTER, element_of, lanes_of
from jitfront.codegen.schedule.parameters import Capture, LoopProgram, Surroundings
from jitfront.ir import ops
from jitfront.ir.graph import Constant, Op, Region, Value

_LIKELY = '!prof !{!"branch_weights", i32 9, i32 1}'


class Launcher(Surroundings):
    """Runs loop programs in the function that is being lowered, and tells the scheduler what that knows."""

    def __init__(self, context: LoweringContext) -> None:
        self._context = context

    def identify(self, capture: Capture) -> Hashable:
        number = self._number(capture)
        return number.number if isinstance(number, Val) and number.number is not None else number

    def is_constant(self, key: Hashable) -> bool:
        return not isinstance(key, (Val, Pair, Pieces)) or not all(part.text.startswith("%") for part in parts(key))

    def may_alias(self, a: Value, b: Value) -> bool:
        return self._context.aliases.analysis.may_alias(a, b)

    def run(self, program: LoopProgram) -> list[Number]:
        body, renderer = program.graph.body, Renderer(self._context, self._context.function)
        renderer.numbers.update(zip(body.arguments, map(self._number, program.captures)))
        renderer.region(body)
        return [renderer.number(value) for value in body.ops[-1].operands]

    def _number(self, capture: Capture) -> Number:
        if capture.part == "scalar":
            return self._context.number(capture.value)
        array = self._context.array(capture.value)
        if capture.part == "data":
            return array.data
        return (array.sizes if capture.part == "size" else array.strides)[capture.axis]


class Renderer:
    """Writes one LLVM function. One that is nested in an `outer` captures what it uses from there."""

    def __init__(self, context: LoweringContext, function: LLVMFunction, outer: Renderer | None = None) -> None:
        self.context, self.function, self._outer = context, function, outer
        self.numbers: dict[Value, Number] = {}
        self._captures: list[Value] = []
        self._callees: dict[Value, tuple[str, Renderer]] = outer._callees if outer else {}
        self._site, self._joins = CodeSite(function, context.target, in_kernel=True), dict[Region | None, Join]()

    def number(self, value: Value) -> Number:
        if type(value) is Constant:
            return NULL if value.type is POINTER else number_constant(value.value, value.scalar_type)
        if value not in self.numbers:
            assert self._outer is not None
            self._captures.append(value)
            self.numbers[value] = from_parts([self.function.capture(x) for x in parts(self._outer.number(value))])
        return self.numbers[value]

    def _registers(self, values: Iterable[Value]) -> list[Val]:
        registers: list[Val] = []
        for number in map(self.number, values):
            registers += (number,) if isinstance(number, Val) else number
        return registers

    def _define(self, values: Sequence[Value], registers: Iterable[Val]) -> None:
        rest = iter(registers)
        for value in values:
            is_whole = value.scalar_type.kind not in "cV"
            self.numbers[value] = next(rest) if is_whole else from_parts([next(rest) for _ in types_of([value])])

    def _by_part(self, values: Sequence[Value]) -> Iterable[tuple[Val, ...]]:
        """The real parts, and then any imaginary ones."""
        return zip(*(parts(self.number(value)) for value in values))

    def region(self, region: Region) -> None:
        for op in region.ops:
            if isinstance(op, ops.ScalarOp):
                self.numbers[op.result] = self._scalar(op)
            elif type(op) is loop_ir.Offset:  # these two are the commonest of the others
                self.numbers[op.result] = self.function.offset(*self._registers(op.operands))
            elif type(op) is loop_ir.LoadAt:
                self.numbers[op.result] = self._load(op)
            elif op.region is not None:
                self._define(op.results, self._structure(op, op.region))
            else:
                self._define(op.results, self._instruction(op))

    def _scalar(self, op: ops.ScalarOp) -> Number:
        operands = list(map(self.number, op.operands))
        if Constant in map(type, op.operands) and (lanes := lanes_of(op.result)) > 1:
            operands = [from_parts([splat(self.function, part, lanes) for part in parts(x)]) for x in operands]
        return emit_scalar(self._site, op, operands)

    def _load(self, op: loop_ir.LoadAt) -> Number:
        (address,), type, lanes = self._registers(op.operands), element_of(op.result), lanes_of(op.result)
        if type.kind == "c" and lanes > 1:
            return load_parts(self._site, address, type, lanes)
        return load_number(self.function, address, type, lanes)

    def _store(self, op: loop_ir.StoreAt) -> None:
        (address,), number, type = self._registers([op.address]), self.number(op.value), element_of(op.value)
        if isinstance(number, Pair) and lanes_of(op.value) > 1:
            store_parts(self._site, address, number, type)
        else:
            store_number(self.function, address, number, type, nontemporal=isinstance(op, loop_ir.NontemporalStore))

    def _instruction(self, op: Op) -> Sequence[Val]:
        function, registers = self.function, self._registers
        match op:
            case loop_ir.MaskedLoad():
                address, mask, others = registers([op.address, op.mask, op.others])
                return [function.call(others.type, self._masked("load", others), address, mask, others)]
            case loop_ir.MaskedStore():
                vector, address, mask = registers([op.value, op.address, op.mask])
                function.call("void", self._masked("store", vector), vector, address, mask)
            case loop_ir.StoreAt():
                self._store(op)
            case loop_ir.Splat():
                return [splat(function, part, lanes_of(op.result)) for part in registers([op.value])]
            case loop_ir.Assemble():
                return [assemble(function, lanes) for lanes in self._by_part(op.lanes)]
            case loop_ir.Shuffle():
                return [shuffle(function, first, op.picks, *other) for first, *other in self._by_part(op.vectors)]
            case loop_ir.Combine():
                site = self._site._replace(in_kernel=op.kind != "multiply")  # a product rounds as NumPy's scalars do
                return parts(apply(site, op.kind, element_of(op.result), self.number(op.so_far), self.number(op.term)))
            case loop_ir.TwoSum():  # Knuth's
                a, b = (Lanes(self._site, x) for x in registers([op.first, op.second]))
                added = (rounded := a + b) - a
                return [rounded.val, ((a - (rounded - added)) + (b - added)).val]
            case ops.Break():
                self._joins[op.target].jump(registers(op.values))
            case loop_ir.Invoke():
                name, callee = self._callees[op.subroutine]
                captured = [x if callee._outer is self else function.capture(x) for x in callee.function.captured]
                return function.invoke(name, [*registers(op.arguments), *captured], types_of(op.results))
            case loop_ir.Log2():
                zeros = function.call("i64", "llvm.ctlz.i64", *registers([op.value]), integer(1, "i1"))
                return [function.subtract(63, zeros)]
            case loop_ir.AddressBits():
                return [function.value("i64", f"ptrtoint {self.number(op.address)} to i64")]
            case loop_ir.StackBuffer():
                return [function.buffer(op.size, op.alignment)]
            case loop_ir.Fence():
                function.call("void", "llvm.x86.sse.sfence")
            case loop_ir.Spend():
                self.context.spend(*registers([op.work]))
            case loop_ir.MayGoOn():
                frame = registers([op.frame])
                answer = function.call("i64", symbol(pool.poll_in_task), *frame, attributes="nounwind cold")
                return [function.compare("ne", answer, 0)]
            case loop_ir.Copy():
                destination, source = registers([op.destination, op.source])
                self.context.copy(destination, source, registers(op.shape), op.itemsize)
            case _:
                assert isinstance(op, (loop_ir.Again, ops.Give)), op  # these are left to the owner of their region
        return []

    def _masked(self, verb: str, vector: Val) -> str:
        return f"llvm.masked.{verb}.{Lanes(self._site, vector).suffix}.p0"

    def _structure(self, op: Op, body: Region) -> Sequence[Val]:
        function = self.function
        match op:
            case loop_ir.Repeat():
                return self._repeat(op)
            case ops.Block():
                end = self._joins[body] = Join(function, "joined", types_of(op.results))
                self.region(body)
                return end.enter()
            case ops.If():
                then, otherwise = function.new_block("then"), function.new_block("else")
                function.do(f"br {self.number(op.condition)}, label %{then}, label %{otherwise}, {_LIKELY}")
                function.block = then
                self.region(body)
                function.block = otherwise
            case loop_ir.Scratch():
                with self.context.scratch(*self._registers([op.size])) as data:
                    self._define(body.arguments, [data])
                    self.region(body)
            case loop_ir.Subroutine():
                return [self._subroutine(op)]
            case loop_ir.Parallel():
                self._parallel(op)
        return []

    def _repeat(self, op: loop_ir.Repeat) -> Sequence[Val]:
        function, again = self.function, op.body.ops[-1]
        assert isinstance(again, loop_ir.Again)
        head, after = Join(function, "loop", types_of(op.body.arguments)), function.new_block("after")
        head.jump(self._registers([op.start, *op.initial]))
        function.block = head.label
        self._define(op.body.arguments, head.registers)
        self.region(op.body)
        step, stop, condition, *carried = self._registers([op.step, op.stop, again.condition, *again.carried])
        # The counter passes through an empty instruction. LLVM then leaves the loop alone, and compiles it much sooner.
        counter = function.add(head.registers[0], step)
        counter = function.value("i64", f'call i64 asm "", "=r,0"({counter}) nounwind willreturn memory(none)')
        more = function.compare("slt", counter, stop)
        if not condition.number:
            more = function.value("i1", f"and {more}, {condition.text}")
        function.branch(more, head.add_source([counter, *carried]), after)
        head.close()
        function.block = after
        return carried

    def _subroutine(self, op: loop_ir.Subroutine) -> Val:
        function = LLVMFunction(self.function.module, attributes="nounwind" if op.may_inline else "nounwind noinline")
        callee, last = Renderer(self.context, function, self), op.body.ops[-1]
        if rendered := self.context.unit.subroutines.get(op):  # for an equal kernel, with other values around it
            name, captures = rendered
            callee._registers(captures)
        else:
            callee._define(op.body.arguments, map(function.parameter, types_of(op.body.arguments)))
            callee.region(op.body)
            function.give(callee._registers(last.values) if isinstance(last, ops.Give) else [])
            name = function.module.define_private(function, op.role)
            self.context.unit.add_kernel(name, bool(op.may_inline))
            self.context.unit.subroutines[op] = name, callee._captures
        self._callees[op.result] = name, callee
        return Val("ptr", f"@{name}")

    def _parallel(self, op: loop_ir.Parallel) -> None:
        task = LLVMFunction(self.function.module)
        task.environment, first, end = (task.parameter(type) for type in ("ptr", "i64", "i64"))
        renderer, start = Renderer(self.context, task, self), task.new_block("start")
        renderer._define(op.body.arguments, [task.capture(self.context.frame), first, end])
        task.block = start
        renderer.region(op.body)
        task.give([])
        task.block = "entry"
        task.jump(start)
        name, environment = task.module.define_private(task, "task"), self.function.environment_for(task)
        self.context.unit.add_kernel(name)
        count, work = self._registers([op.count, op.work])
        self.context.run_parallel(name, environment, count, work, op.pieces, op.atomic)

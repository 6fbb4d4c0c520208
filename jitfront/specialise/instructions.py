"""Interprets the instructions of one activation. `interpreter.py` decides which block comes next."""

from __future__ import annotations

from contextlib import nullcontext

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.frontend.cfg import Instruction, Operand
from jitfront.frontend.compact import GlobalPath
from jitfront.ir.graph import Location
from jitfront.specialise import (
    binding,
    calls,
    containers,
    externals,
    float_warnings,
    interrupts,
    keep_alive,
    narrowing,
    predecoding,
    real_tables,
    unwinding,
    watching,
)
from jitfront.specialise.aborts import Restart, Unsupported
from jitfront.specialise.context import WORK_PER_DECODED_STEP, WORK_PER_STEP, Context
from jitfront.specialise.fallback import after_dropping, call_python, expect_result, revalidate
from jitfront.specialise.materialise import without_much_sharing
from jitfront.specialise.raising import fail, fail_unbound
from jitfront.specialise.reporting import name_call
from jitfront.specialise.side_exits import EFFECTS_IN_GENERATORS, take_snapshot
from jitfront.specialise.state import DROPPED, Activation, Position, Registers
from jitfront.specialise.values import (
    NONE,
    UNBOUND,
    Abstract,
    Const,
    External,
    Object,
    Virtual,
    made_by,
    tuple_items,
)


class Stepper:
    """Keeps the context's position and registers in step with an activation."""

    def __init__(self, ctx: Context, activation: Activation) -> None:
        self.ctx, self.activation = ctx, activation
        self.blocks, self.live = activation.cfg.blocks, activation.structure.live

    def move_to(self, node: int, step: int) -> None:
        """Arrive at an instruction. In the user's code, this is where snapshots are taken."""
        ctx, activation, block = self.ctx, self.activation, self.blocks[node]
        line = (block.instructions[step] if step < len(block.instructions) else block.terminator).line
        ctx.position = Position(activation, node, step, ctx.state.registers, line)
        if not activation.library:
            b = ctx.b
            b.location = Location(activation.code.co_filename, line)
            ctx.reached.setdefault(b.location, activation.code)
            ctx.ledger.append((ctx.position, b.region, len(b.region.ops)))
            take_snapshot(ctx)
            if line != activation.line_start[0]:
                activation.line_start = line, len(ctx.watched)
            if DROPPED in ctx.state.changed and activation.resumable:
                if not ctx.interceptor or ctx.interceptor.can_resume():
                    after_dropping(ctx)
        elif activation.exits_only:
            take_snapshot(ctx)

    def operand(self, operand: Operand) -> Abstract:
        if isinstance(operand, str):
            return self.ctx.state.registers.get(operand, UNBOUND)
        return predecoding.constant(self.activation, operand)

    def assign(self, node: int, step: int, target: str | None = None, value: Abstract = NONE) -> None:
        """Set a register on the way to an instruction, and drop those that are dead there."""
        ctx, registers = self.ctx, self.ctx.state.registers
        if target is not None:
            keep_alive.release(ctx, registers, [target])
            watching.note_assignment(ctx, target)
            registers = registers | {target: value}
        ctx.set_registers(keep_alive.still_needed(ctx, registers, self.live[node][step], ctx.state.heap))

    def receive(self, node: int, step: int, target: str | None, found: Object) -> None:
        """Go on at an instruction with what came back from Python."""
        site, position = self.ctx.site, self.ctx.position
        self._after_python(node, step, target, found)
        if target in self.live[node][step]:
            self.assign(node, step, target, expect_result(self.ctx, site, position, found.value))

    def _after_python(self, node: int, step: int, target: str | None, value: Abstract) -> None:
        self.assign(node, step, target, value)
        self.move_to(node, step)
        revalidate(self.ctx)

    def _deliver(self, node: int, step: int, target: str | None, value: Abstract) -> None:
        """Go on at an instruction with the result of a compiled call, which may have run Python if it was outlined."""
        if self.ctx.must_revalidate:
            self.ctx.must_revalidate = False
            self._after_python(node, step, target, value)
        elif made_by(value, real_tables.popped) and target in self.live[node][step]:
            self.assign(node, step, target, value)
            self.move_to(node, step)
            self.assign(node, step, target, real_tables.expect_popped(self.ctx, value))
        else:
            self.assign(node, step, target, value)

    def begin_iteration(self, head: int) -> None:
        self.move_to(head, 0)
        if not self.activation.is_atomic:  # or else the loop shares the landing pad of the user's instruction
            self.activation.first_watched[head] = len(self.ctx.watched)
            interrupts.poll(self.ctx)

    def forget_snapshot(self) -> None:
        """Before a loop, so that Python never has to redo more than one iteration."""
        activation = self.activation
        if interceptor := self.ctx.interceptor:  # it may leave Python no later place to resume from
            if not activation.is_atomic:
                interceptor.enter_loop()
        elif activation.resumable or (activation.exits_only and EFFECTS_IN_GENERATORS in self.ctx.decisions.fixed):
            self.ctx.side_effect()

    def run_block(self, node: int) -> None:
        """Interpret all of a block but its terminator."""
        instructions = self.blocks[node].instructions
        self.ctx.count_steps(len(instructions) + 1, WORK_PER_STEP)
        for step, instruction in enumerate(instructions):
            self.move_to(node, step)
            if instruction.opcode == "call":
                while not self._try_call(node, step, instruction):
                    self.move_to(node, step)
            else:
                self.assign(node, step + 1, instruction.target, self._fetch(instruction))

    def run_decoded_block(self, node: int) -> None:
        """A quicker `run_block` for the library. No state outlasts an instruction, so registers change in place."""
        ctx, activation, live = self.ctx, self.activation, self.live[node][0]
        steps = predecoding.steps_of(ctx, activation, node)
        ctx.count_steps(len(steps) + 1, WORK_PER_DECODED_STEP)
        ctx.set_registers(registers := {name: held for name, held in ctx.state.registers.items() if name in live})
        for target, function, names, defaults, shortcut, dead, place, instruction in steps:
            operands = list(map(registers.get, names, defaults))
            if shortcut is None or (value := shortcut(ctx, operands)) is None:
                ctx.position = Position(activation, node, place, registers, instruction.line)
                if function is None:
                    value = self._fetch(instruction)
                else:
                    callee = registers[function] if isinstance(function, str) else function
                    arguments, keywords = _arguments(instruction, operands) if instruction.keywords else (operands, {})
                    found = calls.resolve(ctx, callee, arguments, keywords, True)
                    value = ctx.run_inlined(ctx, *found) if isinstance(found, calls.Invocation) else found
                if ctx.state.registers is not registers:
                    ctx.set_registers(registers := dict(ctx.state.registers))
            if target is not None:
                registers[target] = value
            for name in dead:
                registers.pop(name, None)

    def _try_call(self, node: int, step: int, instruction: Instruction) -> bool:
        """Compile a call, or else fall back to Python for it. False if a decision changed, and it has to be redone."""
        ctx, activation, position = self.ctx, self.activation, self.ctx.position
        operands = [self.operand(operand) for operand in instruction.operands]
        if activation.on_yield and operands[0] == Const(protocol.yield_value):
            activation.on_yield(operands[1])
            self.assign(node, step + 1, instruction.target, NONE)
            return True
        mark = ctx.mark() if activation.takes_snapshots else None
        try:
            if not activation.library and narrowing.may_narrow(operands):
                result = narrowing.call(ctx, lambda given: self._call(instruction, given), operands)
            else:
                result = self._call(instruction, operands)
        except Restart as restart:
            if mark is None or not ctx.retry_from(mark, restart):
                raise
            return False
        except Unsupported as error:
            if not activation.library:
                error.why = name_call(error.why, operands)
            if mark is None or not activation.resumable:
                raise
            ctx.rewind(mark)
            ctx.position = position
            found = Object(call_python(ctx, error.why, operands, instruction.keywords))
            self.receive(node, step + 1, instruction.target, found)
        else:
            self._deliver(node, step + 1, instruction.target, result)
        return True

    def _call(self, instruction: Instruction, operands: list[Abstract]) -> Abstract:
        """Whatever code the call takes, it is one step to Ctrl-C and to the program's handlers."""
        ctx, (arguments, keywords) = self.ctx, _arguments(instruction, operands[1:])
        if self.activation.is_atomic:
            return calls.call(ctx, operands[0], arguments, keywords, True)
        is_users = not self.activation.library
        if is_users:
            ctx.user_steps += 1
        start = unwinding.start_here(ctx)
        checks_floats = is_users and ctx.checks_floats
        with float_warnings.checking(ctx, operands, instruction.keywords) if checks_floats else nullcontext():
            result = calls.call(ctx, operands[0], arguments, keywords, True)
        if is_users and type(result) is Virtual:
            result = without_much_sharing(ctx, result)
        if len(ctx.b.region.ops) != start.place:
            interrupts.make_atomic(ctx, start)
            unwinding.add_landing_pad(ctx, start, result)
        keep_alive.release_items(ctx, start.heap)
        return result

    def _fetch(self, instruction: Instruction) -> Abstract:
        """The value of an instruction that is not a call."""
        ctx, name = self.ctx, instruction.name
        match instruction.opcode:
            case "move":
                return self.operand(instruction.operands[0])
            case "load_local":
                watching.note_use(ctx, name)
                value = self.operand(instruction.operands[0])
                return containers.present(ctx, value, UNBOUND, lambda: fail_unbound(ctx, name, False))
            case "globals":
                return binding.globals_of(self.activation.namespace)
            case "free_cell":
                if (cells := tuple_items(binding.function_field(ctx, self.activation.function, "__closure__"))) is None:
                    raise Unsupported(Reason.CONSTRUCT("a closure of this many variables"))
                return cells[self.activation.code.co_freevars.index(name)]
        home = self.activation.namespace
        if isinstance(home, Const):
            return predecoding.constant(self.activation, GlobalPath((name,)))
        assert isinstance(home, External)
        value = externals.read(ctx, "global", home, name)
        undefined = Virtual(NameError, (Const(f"name {name!r} is not defined"),))
        return containers.present(ctx, value, externals.ABSENT, lambda: fail(ctx, undefined))


def _arguments(instruction: Instruction, operands: list[Abstract]) -> tuple[list[Abstract], Registers]:
    if not instruction.keywords:
        return operands, {}
    count = len(operands) - len(instruction.keywords)
    return operands[:count], dict(zip(instruction.keywords, operands[count:]))

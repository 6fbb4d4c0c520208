"""Walks one function's cfg, emitting IR for each instruction."""

from __future__ import annotations

import builtins
import copy
import weakref
from collections.abc import Callable, Sequence
from types import CodeType, ModuleType
from typing import NoReturn

from jitfront.errors import CompileError
from jitfront.frontend import protocol
from jitfront.frontend.cfg import CFG, Branch, Immediate, Instruction, Jump, Next, Operand, Raise, Return, Unreadable
from jitfront.frontend.read import read_cfg
from jitfront.frontend.structure import Assignment, Structure
from jitfront.ir.builder import known
from jitfront.ir.graph import Location
from jitfront.specialise import (
    binding,
    containers,
    externals,
    float_warnings,
    handlers,
    interrupts,
    keep_alive,
    loops,
    outlining,
    unwinding,
    watching,
)
from jitfront.specialise.aborts import Diverged, GiveUp, Restart, Unsupported
from jitfront.specialise.calls import Calls
from jitfront.specialise.context import Context, Outline
from jitfront.specialise.control import block, evaluate, jump, loop, when
from jitfront.specialise.decisions import Verdict
from jitfront.specialise.fallback import after_dropping, call_python, expect_result, settle
from jitfront.specialise.materialise import box
from jitfront.specialise.raising import fail, fail_unbound
from jitfront.specialise.side_exits import side_exit, take_snapshot
from jitfront.specialise.state import DROPPED, Activation, Label, Position, Registers
from jitfront.specialise.type_feedback import MISSING, is_same
from jitfront.specialise.values import (
    NONE,
    UNBOUND,
    Abstract,
    Choice,
    Const,
    External,
    Object,
    Virtual,
    VirtualContainer,
    as_scalar,
    home_of,
    lift,
    refs_held,
    tuple_items,
)

MAX_STEPS = 200_000
"""Instructions interpreted in one attempt, which bounds the size of a graph."""
MAX_DEPTH = 32
"""Inlined calls within one another, the library's included."""

_structures: dict[int, Structure] = {}
"""By the `id` of a CFG's blocks, which last as long as its code does. The CFG itself may not."""


def _structure_of(cfg: CFG) -> Structure:
    if (key := id(cfg.blocks)) not in _structures:
        _structures[key] = Structure(cfg)
        weakref.finalize(cfg.code, _structures.pop, key, None).atexit = False
    return _structures[key]


def activate(ctx: Context, function: Abstract, code: CodeType, caller: Position | None, direct: bool) -> Activation:
    home = home_of(function)
    library = isinstance(home, Const)
    if caller and caller.activation.depth >= MAX_DEPTH:
        raise Unsupported(f"calls nested more than {MAX_DEPTH} deep")
    try:
        namespace = home.example.__globals__ if isinstance(home, External) else None
        cfg = read_cfg(code, "PIJit" if library else ctx.policy.mode, namespace)
        structure = _structure_of(cfg)
    except Unreadable as error:
        if ctx.b.location is None:  # the jitted function itself
            ctx.b.location = Location(code.co_filename, error.line or code.co_firstlineno)
            raise Unsupported(error.reason) from None
        raise Unsupported(f"{code.co_name}(): {error.reason}") from None
    if exposed := ctx.decisions.exposed.get(code):
        structure = copy.copy(structure)
        structure.live = [[live | exposed for live in block] for block in structure.live]
    if not library and cfg.origin == "bytecode":
        ctx.read_from_bytecode.add(code.co_qualname)
    ctx.note_use(code)
    resumable = direct and not library and (caller is None or caller.activation.resumable)
    held: tuple[VirtualContainer, ...] = ()
    if caller is not None:
        held = tuple(dict.fromkeys([*caller.activation.held, *refs_held((function, *caller.registers.values()))]))
    site, depth = (ctx.site if caller else None, id(code)), caller.activation.depth + 1 if caller else 1
    return Activation(function, home, cfg, structure, caller, depth, site, library, resumable, held)


def inline(ctx: Context, function: Abstract, code: CodeType, parameters: Registers, direct: bool) -> Abstract:
    if isinstance(home_of(function), Const) or not outlining.is_outlined(ctx, function, code, parameters):
        return run_inlined(ctx, activate(ctx, function, code, ctx.position, direct), parameters)

    def body(function: Abstract, parameters: Registers, outline: Outline) -> Abstract:
        activation = activate(ctx, function, code, None, outline.resumable)
        activation.held = outline.shared
        return run_inlined(ctx, activation, parameters)

    return outlining.call(ctx, function, code, parameters, direct, body)


def run_inlined(ctx: Context, activation: Activation, parameters: Registers) -> Abstract:
    position, registers, location = ctx.position, ctx.state.registers, ctx.b.location

    def body(label: Label) -> None:
        def on_return(value: Abstract) -> NoReturn:
            ctx.set_registers({})
            jump(ctx, label, value)

        Interpreter(ctx, activation, on_return).run(parameters)

    ctx.position = Position(activation, 0, 0, {}, activation.cfg.code.co_firstlineno)  # whose `held` the merge keeps
    try:
        result = evaluate(ctx, body)
    finally:
        ctx.position, ctx.b.location = position, location
    ctx.set_registers(registers)
    return result


class Interpreter:
    def __init__(self, ctx: Context, activation: Activation, on_return: Callable[[Abstract], NoReturn]) -> None:
        self.ctx, self.activation, self.on_return = ctx, activation, on_return
        self.blocks, self.structure = activation.cfg.blocks, activation.structure
        self.calls = Calls(ctx, inline)

    def run(self, parameters: Registers) -> NoReturn:
        ctx, activation = self.ctx, self.activation
        ctx.state = activation.start = ctx.state._replace(registers=parameters)
        self.move_to(0, 0)
        if ctx.open_outlines and activation.caller is None and ctx.has(Verdict.OUTLINE, activation.cfg.code):
            outlining.check_depth(ctx, ctx.open_outlines[-1])
        self.run_from(0)

    # Blocks

    def run_from(self, node: int) -> NoReturn:
        """Emit a block and all that it dominates."""
        while True:
            if node in self.structure.loops:
                node = self._before(self.structure.around.get(node, ()), lambda head=node: self._loop(head))  # type: ignore[misc]
            else:
                node = self.within(node, lambda start=node: self._run_block(start))  # type: ignore[misc]

    def within(self, node: int, code: Callable[[], int]) -> int:
        return self._before(self.structure.within.get(node, ()), code)

    def _before(self, followers: Sequence[int], code: Callable[[], int]) -> int:
        """Run `code` where it can jump to the followers. Returns the block to emit next."""
        if not followers:
            return code()

        def body(label: Label) -> None:
            self.activation.labels[followers[-1]] = label
            self.run_from(self._before(followers[:-1], code))

        block(self.ctx, body)
        return followers[-1]

    def go_to(self, node: int) -> int:
        """Jump to a block that has a label; any other is emitted right here."""
        if self.structure.handlers:
            interrupts.before_jump(self.ctx, node)
        self.assign(node, 0, None, NONE)
        if node in self.structure.labelled or node in self.activation.open_loops:
            watching.before_next_iteration(self.ctx, node)
            jump(self.ctx, self.activation.open_loops.get(node) or self.activation.labels[node])
        return node

    def _loop(self, head: int) -> int:
        ctx, end = self.ctx, self.blocks[head].terminator
        self.move_to(head, 0)
        assigned = self.structure.assigned_in(head)
        may_linger = self.activation.resumable and not ctx.policy.fullgraph
        live = self.structure.live[head][0]
        bound = (name for name, how in assigned.items() if how is not Assignment.CELL)
        carried = [name for name in bound if name in live or (may_linger and keep_alive.is_variable(name))]
        ctx.state = ctx.state._replace(registers=dict.fromkeys(carried, UNBOUND) | ctx.state.registers)
        if isinstance(end, Next):
            loops.for_loop(self, head, end, assigned, self._generator)
            return self.go_to(end.done)
        self.forget_snapshot()

        def body(label: Label, _: object) -> None:
            self.move_to(head, 0)
            self.poll()
            self.turn(head, label, lambda: self._run_block(head))

        loop(ctx, ctx.site, body, None, assigned)
        raise Diverged

    def poll(self) -> None:
        """Begin an iteration. The library's other loops lie inside one instruction, and share its landing pad."""
        if not self.activation.library or self.activation.on_yield:
            self.activation.first_watched[self.ctx.position.block] = len(self.ctx.watched)
            interrupts.poll(self.ctx)

    def turn(self, head: int, label: Label, start: Callable[[], int]) -> NoReturn:
        """One turn of a loop, in which a jump to its head goes to `label`."""
        self.activation.open_loops[head] = label
        try:
            self.run_from(self.within(head, start))
        finally:
            del self.activation.open_loops[head]
            self.activation.first_watched.pop(head, None)

    def forget_snapshot(self) -> None:
        """Before a loop, so that Python never has to redo more than a turn."""
        if self.activation.resumable:
            self.ctx.side_effect()

    def _generator(self, function: Abstract, *parameters: Abstract) -> Callable[[Callable[[Abstract], None]], object]:
        def run(on_yield: Callable[[Abstract], None]) -> object:
            code = binding.code_of(self.ctx, function)
            activation = activate(self.ctx, function, code, self.ctx.position, False)
            activation.on_yield = on_yield
            return run_inlined(self.ctx, activation, dict(zip(code.co_varnames, parameters)))

        return run

    # Instructions

    def move_to(self, node: int, step: int) -> None:
        ctx, instructions = self.ctx, self.blocks[node].instructions
        line = (instructions[step] if step < len(instructions) else self.blocks[node].terminator).line
        ctx.position = Position(self.activation, node, step, ctx.state.registers, line)
        if not self.activation.library:
            ctx.b.location = Location(self.activation.cfg.code.co_filename, line)
            ctx.reached.setdefault(ctx.b.location, self.activation.cfg.code)
            take_snapshot(ctx)
            if line != self.activation.line_start[0]:
                self.activation.line_start = line, len(ctx.watched)
            if DROPPED in ctx.state.changed and self.activation.resumable:
                after_dropping(ctx)

    def assign(self, node: int, step: int, target: str | None, value: Abstract) -> None:
        """Set a register on the way to an instruction, and drop those that are dead there."""
        ctx, registers = self.ctx, self.ctx.state.registers
        if target is not None:
            keep_alive.let_go(ctx, registers, [target])
            watching.note_assignment(ctx, target)
            registers = registers | {target: value}
        ctx.set_registers(keep_alive.still_needed(ctx, registers, self.structure.live[node][step], ctx.state.heap))

    def operand(self, operand: Operand) -> Abstract:
        return lift(operand.value) if isinstance(operand, Immediate) else self.ctx.state.registers.get(operand, UNBOUND)

    def _run_block(self, node: int) -> int:
        ctx, instructions = self.ctx, self.blocks[node].instructions
        ctx.steps += len(instructions) + 1
        if ctx.steps > MAX_STEPS:
            raise GiveUp(f"it takes more than {MAX_STEPS} steps to specialise")
        if self.activation.library and not self.activation.on_yield and not ctx.fallbacks:
            self._run_library_instructions(node)
            return self._terminate(node)
        for step, instruction in enumerate(instructions):
            self.move_to(node, step)
            if instruction.opcode == "call":
                while not self._call(node, step, instruction):
                    self.move_to(node, step)
            else:
                self.assign(node, step + 1, instruction.target, self._fetch(instruction))
        self.move_to(node, len(instructions))
        return self._terminate(node)

    def _run_library_instructions(self, node: int) -> None:
        """Python never takes over here, so the state need not follow the many instructions that only copy a value."""
        ctx, instructions, live = self.ctx, self.blocks[node].instructions, self.structure.live[node]
        registers = dict(ctx.state.registers)
        for step, instruction in enumerate(instructions):
            operands = [registers.get(x, UNBOUND) if type(x) is str else lift(x.value) for x in instruction.operands]  # type: ignore[union-attr]
            if (value := self._copied(instruction, operands)) is None:
                ctx.set_registers({name: held for name, held in registers.items() if name in live[step]})
                self.move_to(node, step)
                is_call = instruction.opcode == "call"
                value = self._result(instruction, operands) if is_call else self._fetch(instruction)
                if ctx.unsettled:
                    self._settle(node, step + 1, instruction.target, value)
                registers = dict(ctx.state.registers)
            if instruction.target is not None:
                registers[instruction.target] = value
        ctx.set_registers({name: held for name, held in registers.items() if name in live[-1]})
        self.move_to(node, len(instructions))

    def _copied(self, instruction: Instruction, operands: list[Abstract]) -> Abstract | None:
        """The value of a library's variable or global, or of an attribute of a module that it has imported."""
        match instruction.opcode, operands:
            case "load_local", [value]:
                return None if isinstance(value, Choice) or value == UNBOUND else value
            case "move", [value]:
                return value
            case "load_global", _:
                return self._fetch(instruction)
            case "call", [Const(builtins.getattr), Const(ModuleType() as module), Const(str(name))]:
                return lift(getattr(module, name))
        return None

    def _result(self, instruction: Instruction, operands: list[Abstract]) -> Abstract:
        count = len(operands) - len(instruction.keywords)
        return self.calls.call(operands[0], operands[1:count], dict(zip(instruction.keywords, operands[count:])), True)

    def _whole_step(self, instruction: Instruction, operands: list[Abstract]) -> Abstract:
        """The result of a call that is one step to Ctrl-C and to the program's handlers."""
        ctx = self.ctx
        if self.activation.library and not self.activation.on_yield:
            return self._result(instruction, operands)
        ctx.user_steps += not self.activation.library
        start = unwinding.start_here(ctx)
        if ctx.checks_floats and not self.activation.library:
            with float_warnings.checking(ctx, operands, instruction.keywords):
                result = self._result(instruction, operands)
        else:
            result = self._result(instruction, operands)
        interrupts.make_atomic(ctx, start)
        unwinding.add_landing_pad(ctx, start, result)
        keep_alive.let_go_of_items(ctx, start.heap)
        return result

    def _call(self, node: int, step: int, instruction: Instruction) -> bool:
        """False if it has to be tried again."""
        ctx, position = self.ctx, self.ctx.position
        function, *arguments = operands = [self.operand(operand) for operand in instruction.operands]
        if self.activation.on_yield and function == Const(protocol.yield_value):
            self.activation.on_yield(arguments[0])
            self.assign(node, step + 1, instruction.target, NONE)
            return True
        mark = ctx.mark() if self.activation.resumable else None
        try:
            result = self._whole_step(instruction, operands)
        except Restart as restart:
            if mark is None or not ctx.retry_from(mark, restart):
                raise
            return False
        except Unsupported as reason:
            if mark is None:
                raise
            ctx.rewind(mark)
            ctx.position = position
            found = Object(call_python(ctx, str(reason), operands, instruction.keywords))
            self.receive(node, step + 1, instruction.target, found)
        else:
            (self._settle if ctx.unsettled else self.assign)(node, step + 1, instruction.target, result)
        return True

    def _settle(self, node: int, step: int, target: str | None, value: Abstract) -> None:
        """Go on at an instruction with the result of a call in which Python has run."""
        self.assign(node, step, target, value)
        self.ctx.unsettled = False
        self.move_to(node, step)
        settle(self.ctx)

    def receive(self, node: int, step: int, target: str | None, found: Object) -> None:
        """Go on at an instruction with what came back from Python."""
        site = self.ctx.site
        self.assign(node, step, target, found)
        self.move_to(node, step)
        settle(self.ctx)
        if target in self.structure.live[node][step]:
            self.assign(node, step, target, expect_result(self.ctx, site, found.value))

    def _fetch(self, instruction: Instruction) -> Abstract:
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
                    raise Unsupported("a closure of this many variables")
                return cells[self.activation.cfg.code.co_freevars.index(name)]
        home = self.activation.namespace
        if isinstance(home, Const):
            return lift(home.value.__globals__[name] if name in home.value.__globals__ else getattr(builtins, name))
        assert isinstance(home, External)
        example = home.example.__globals__.get(name, home.example.__builtins__.get(name, MISSING))
        value = externals.read(ctx, "global", home, name, example)
        undefined = Virtual(NameError, (Const(f"name {name!r} is not defined"),))
        return containers.present(ctx, value, externals.ABSENT, lambda: fail(ctx, undefined))

    def _terminate(self, node: int) -> int:
        ctx, end = self.ctx, self.blocks[node].terminator
        match end:
            case Jump():
                return self.go_to(end.block)
            case Branch():
                return self._branch(end)
            case Return():
                keep_alive.let_go(ctx, ctx.state.registers, ctx.state.registers.keys() - {end.value})
                self.on_return(self.operand(end.value))
            case Raise(operands=[error]):
                fail(ctx, self.operand(error))
            case Raise(operands=[error, cause]):
                fail(ctx, Virtual(handlers.caused_by, (self.operand(error), self.operand(cause))))
        if (current := handlers.being_handled(ctx)) != NONE:
            fail(ctx, current)
        if ctx.policy.fullgraph:
            raise CompileError("cannot compile a bare raise outside `except`", *ctx.location())
        side_exit(ctx)

    def _branch(self, end: Branch) -> int:
        ctx = self.ctx
        value = self.operand(end.condition)
        if isinstance(value, Const) and type(value.value) is bool:
            watching.note_branch(ctx, end, None)
            return self.go_to(end.if_true if value.value else end.if_false)
        truth = as_scalar(value)
        condition = ctx.b.decided(truth.value) if truth else is_same(ctx.b, box(ctx, value), True)
        watching.note_branch(ctx, end, condition)
        if known(condition) is not None:
            return self.go_to(end.if_true if known(condition) else end.if_false)
        # The lighter arm goes into the `if`, so that the main path stays flat.
        side, main = end.if_true, end.if_false
        if self._weight(side) > self._weight(main):
            side, main, condition = main, side, ctx.b.invert(condition)
        with when(ctx, condition):
            self.run_from(self.go_to(side))
        return self.go_to(main)

    def _weight(self, node: int) -> int:
        if node in self.structure.labelled or node in self.activation.open_loops:
            return 0
        return 0 if isinstance(self.blocks[node].terminator, Raise) else self.structure.weight[node]

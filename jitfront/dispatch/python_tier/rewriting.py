"""Makes the CFGs that the tier runs or compiles: a function or one loop of it, with probes and calls of its parts.

A loop's function takes the loop's inputs, and returns the number of its exit, the value or error that leaves with it,
and its outputs.
"""

from __future__ import annotations

import ast
import enum
import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import Any, Protocol

from jitfront.dispatch.python_tier.probes import Probes
from jitfront.dispatch.python_tier.regions import FunctionExit, LoopExit, LoopRegion
from jitfront.frontend import protocol
from jitfront.frontend.builder import NONE, UNBOUND
from jitfront.frontend.cfg import (
    CFG,
    WEAK,
    BasicBlock,
    Branch,
    Goto,
    Handler,
    Immediate,
    Instruction,
    Next,
    Operand,
    Register,
    ReturnValue,
    Terminator,
    Throw,
)
from jitfront.frontend.simplify import renumber, retarget
from jitfront.frontend.syntax import compile_function, define, placed_at
from jitfront.records import NamedTuple
from jitfront.specialise import iterator_states

ITERATIONS = "$iterations.0"
"""In a compiled loop: how many iterations are done. It is a float, which needs no test for overflow."""

_VALUES, _CARRIED = ".values", "$carried.0"


class DelayedCall(functools.partial[Any]):
    """A call that is made by negating it: `-call`.

    After an ordinary call Python runs signal handlers, and an error from one would lose the loop's outputs.
    """

    __neg__ = functools.partial.__call__


class LoopHooks(Protocol):
    """What the code around a loop calls."""

    region: LoopRegion

    def enter(self) -> None: ...

    def at_head(self) -> bool:
        """Whether to offer the rest of the loop to `native` and then to `in_python`."""

    def native(self, values: list[Any]) -> DelayedCall:
        """A call that runs the loop, or else gives None."""

    def in_python(self) -> Callable[[list[Any]], Any] | None:
        """A function that runs the loop, and empties the list."""


class Hooks(NamedTuple):
    loops: Mapping[int, LoopHooks] = {}
    """By their heads."""
    redirects: Mapping[Register, Callable[[Any], Any]] = {}
    """Each gets the callee that is put in this register, and gives the one to call."""
    probes: Probes | None = None


class LoopUse(enum.Enum):
    """What the function that is made from a loop is for."""

    NATIVELY = enum.auto()
    IN_PYTHON = enum.auto()
    TO_THE_HEAD = enum.auto()  # after a side exit, so that its caller can go back to native code


class Rewritten(NamedTuple):
    cfg: CFG
    places: dict[int, tuple[int, list[int]]]
    """By each original block: its copy, and the index there of each of its steps."""


def rewrite_function(cfg: CFG, hooks: Hooks) -> Rewritten:
    writer = _Rewriter(cfg, hooks)
    if hooks.probes:
        writer.call(hooks.probes.on_call)
    writer.end(Goto(writer.edge(None, 0), writer.line))
    return writer.finish(cfg.code)


def rewrite_loop(region: LoopRegion, hooks: Hooks, use: LoopUse) -> Rewritten:
    writer, registers = _Rewriter(region.cfg, hooks, region, use), carried_by(region)
    writer.line = line = line_of(region)
    is_native = use is LoopUse.NATIVELY
    parameters = [f".{name}" for name in region.inputs] if is_native else [_VALUES]
    if is_native:
        writer.move(ITERATIONS, Immediate(0.0))
    for name in region.inputs if is_native else reversed(registers):
        value = f".{name}" if is_native else writer.value(list.pop, _VALUES)
        if name == region.iterator:
            writer.move(name, writer.value(iterator_states.reopen, value))
        elif is_native:
            writer.move(name, value)
        else:
            writer.receive(name, value, region)
    writer.end(Goto(writer.copy_of(region.head), line))
    return writer.finish(_stub(region, parameters))


def carried_by(region: LoopRegion) -> list[Register]:
    """The order of the values that `LoopHooks` get."""
    return [*region.inputs, *(name for name in region.assigned if name not in region.inputs)]


def line_of(region: LoopRegion) -> int:
    head = region.cfg.blocks[region.head]
    return head.steps[0].line


def _stub(region: LoopRegion, parameters: Sequence[str]) -> CodeType:
    """Code with the parameters of a loop's function, and the user's names. Running it declines the loop."""
    user = region.cfg.code
    code = placed_at(compile_function(define("loop", parameters, [ast.Pass()]), 1), user, line_of(region))
    cells = (*user.co_cellvars, *user.co_freevars)
    variables = dict.fromkeys((*parameters, *(name for name in user.co_varnames if name not in cells)))
    return code.replace(
        co_varnames=tuple(variables),
        co_nlocals=len(variables),
        co_cellvars=tuple(dict.fromkeys(cells)),
        co_names=user.co_names,
        co_consts=(*code.co_consts, *user.co_consts, user, region.cfg.origin, region.head),
    )


class _Rewriter:
    """Numbers of blocks are the original CFG's in `edge`, `copy_of` and `LoopExit`, and the new one's elsewhere."""

    def __init__(self, cfg: CFG, hooks: Hooks, region: LoopRegion | None = None, use: LoopUse | None = None) -> None:
        self.cfg, self.hooks, self.region, self.use = cfg, hooks, region, use
        self.line = cfg.code.co_firstlineno
        self.blocks: list[BasicBlock] = []
        self.current = self.new_block()
        self.places: dict[int, tuple[int, list[int]]] = {}
        self._numbers = itertools.count()
        self._planned: dict[object, int] = {}
        self._pending: list[tuple[int, Callable[[], None]]] = []

    def finish(self, code: CodeType) -> Rewritten:
        while self._pending:
            self.current, write = self._pending.pop()
            write()
        blocks, numbers = renumber(self.blocks)
        places = {old: (numbers[new], steps) for old, (new, steps) in self.places.items() if new in numbers}
        return Rewritten(CFG(code, self.cfg.origin, blocks), places)

    # Writing

    def new_block(self, handler: Handler | None = None) -> int:
        self.blocks.append(BasicBlock([], ReturnValue(NONE, self.line), handler))
        return len(self.blocks) - 1

    def _later(self, key: object, write: Callable[[], None]) -> int:
        """The one block for the key."""
        if key not in self._planned:
            self._planned[key] = self.new_block()
            self._pending.append((self._planned[key], write))
        return self._planned[key]

    def temporary(self) -> Register:
        return f"$t{next(self._numbers)}"

    def add(self, instruction: Instruction) -> None:
        self.blocks[self.current].instructions.append(instruction)

    def call(self, function: Any, *arguments: Operand, target: Register | None = None) -> None:
        callee = function if isinstance(function, str) else Immediate(function)
        self.add(Instruction("call", target, (callee, *arguments), self.line))

    def value(self, function: Any, *arguments: Operand) -> Register:
        self.call(function, *arguments, target=(target := self.temporary()))
        return target

    def move(self, target: Register, value: Operand, name: str = "") -> Register:
        self.add(Instruction("move", target, (value,), self.line, name))
        return target

    def receive(self, register: Register, value: Register, region: LoopRegion) -> None:
        """The value may be `UNBOUND`."""
        if region.is_temporary(register):
            self.move(register, value)
        else:
            self.move(register, self.move(_CARRIED, value), WEAK)
            self.move(_CARRIED, NONE)

    def end(self, terminator: Terminator) -> None:
        self.blocks[self.current].terminator = terminator

    def go_on_unless(self, condition: Register, otherwise: int) -> None:
        following = self.new_block(self.blocks[self.current].handler)
        self.end(Branch(condition, otherwise, following, self.line))
        self.current = following

    # The user's blocks

    def copy_of(self, number: int) -> int:
        return self._later(number, lambda: self._copy(number))

    def edge(self, source: int | None, target: int) -> int:
        if self.region and target not in self.region.blocks:
            return self._exit(target)
        if self.region and target == self.region.head:
            if self.use is LoopUse.TO_THE_HEAD:
                return self._exit(target)
            if self.use is LoopUse.NATIVELY:
                return self._later("count", self._count_iteration)
            return self.copy_of(target)
        if (loop := self.hooks.loops.get(target)) is None:
            return self.copy_of(target)
        head = self._later(("head", target), lambda: self._offer(loop))
        if source in loop.region.members or not self.hooks.probes:
            return head
        return self._later(("entry", target), lambda: self._before(target, head, loop.enter))

    def _handler_of(self, number: int) -> Handler | None:
        block = self.cfg.blocks[number]
        if self.region and (exit := self.region.error_exit(block)) is not None:
            return Handler(self._exit(exit), self._error_at(exit))
        return Handler(self.edge(number, block.handler.block), block.handler.target) if block.handler else None

    def _take_place_of(self, number: int) -> None:
        block = self.cfg.blocks[number]
        self.line = block.steps[0].line
        self.blocks[self.current].handler = self._handler_of(number)

    def _before(self, number: int, following: int, probe: Callable[..., Any], *operands: Register) -> None:
        """A block on an edge, under the handler of the block `number`."""
        self._take_place_of(number)
        self.call(probe, *operands)
        self.end(Goto(following, self.line))

    def _copy(self, number: int) -> None:
        block, copy, probes = self.cfg.blocks[number], self.blocks[self.current], self.hooks.probes
        self._take_place_of(number)
        end, steps = block.terminator, []
        quiet = probes.quiet_steps(number) if probes else None
        if probes and not isinstance(end, Next):  # whose block must be empty, so its loop counts for it
            if quiet is None:
                self.call(probes.counter(number))
            else:
                self._increment(probes.blocks[number], "count", 1)
                self._increment(probes.clock, "steps", len(block.instructions) + 1)
        for step, instruction in enumerate(block.instructions):
            steps.append(len(copy.instructions))
            probe = probes.result_probe(number, step) if probes else None
            filters = [x for x in (probe, self.hooks.redirects.get(instruction.target or "")) if x]
            self._filtered(instruction, filters if step >= (quiet or 0) else [])
        self.line = end.line
        if probes and isinstance(end, ReturnValue):
            self.call(probes.on_return)
        self.places[number] = self.current, [*steps, len(copy.instructions)]
        handler, copy.terminator, copy.handler = copy.handler, end, None
        retarget(copy, lambda target: self.edge(number, target))
        copy.handler = handler
        if probes and isinstance(loop := copy.terminator, Next):
            probe = probes.item_probe(number)
            body = self._later(("item", number), lambda: self._before(number, loop.body, probe, loop.target))
            copy.terminator = loop._replace(body=body)
        elif self.region and isinstance(end, ReturnValue):
            self._leave(FunctionExit.RETURN, end.value)

    def _increment(self, holder: object, name: str, amount: int) -> None:
        """It takes no call."""
        total = self.value(operator.add, self.value(getattr, Immediate(holder), Immediate(name)), Immediate(amount))
        self.call(setattr, Immediate(holder), Immediate(name), total)

    def _filtered(self, instruction: Instruction, filters: Sequence[Callable[[Any], Any]]) -> None:
        """The result passes through each filter, so that it is still one expression in the generated Python."""
        self.line, targets = instruction.line, [*(self.temporary() for _ in filters), instruction.target]
        self.add(instruction._replace(target=targets[0]))
        for function, given, result in zip(filters, targets, targets[1:]):
            assert given is not None
            self.call(function, given, target=result)

    # Inside a loop's function

    def _count_iteration(self) -> None:
        assert self.region
        self._take_place_of(self.region.head)  # with its handler, since leaving a `try` means looking for signals
        self.move(ITERATIONS, self.value(operator.add, ITERATIONS, Immediate(1.0)))
        self.end(Goto(self.copy_of(self.region.head), self.line))

    def _error_at(self, exit: LoopExit) -> Register:
        assert self.region
        return f"$error{self.region.exits.index(exit)}"

    def _exit(self, exit: LoopExit) -> int:
        payload = NONE if isinstance(exit, int) else self._error_at(exit)
        return self._later(("exit", exit), lambda: self._leave(exit, payload))

    def _leave(self, exit: LoopExit, payload: Operand) -> None:
        region = self.region
        assert region
        self.line, needed = line_of(region), region.needed_at(exit)
        outputs = [self.move(self.temporary(), x, "" if x in needed else WEAK) for x in region.outputs(exit)]
        result = self.value(protocol.build_tuple, Immediate(region.exits.index(exit)), payload, *outputs)
        self.end(ReturnValue(result, self.line))

    # Around a loop

    def _offer(self, loop: LoopHooks) -> None:
        """Before each iteration, the rest of the loop may be handed to its function."""
        region = loop.region
        self._take_place_of(region.head)
        handler, itself, result = self.blocks[self.current].handler, self.copy_of(region.head), self.temporary()
        self.go_on_unless(self.value(operator.not_, self.value(loop.at_head)), itself)
        values = self.value(protocol.build_list, *(self._given(region, name) for name in carried_by(region)))
        self.call(operator.neg, self.value(loop.native, values), target=result)
        done = self.new_block(handler)
        self.go_on_unless(self.value(operator.is_not, result, NONE), done)
        in_python = self.value(loop.in_python)
        self.go_on_unless(self.value(operator.is_, in_python, NONE), itself)
        for name in region.assigned:  # so that the loop's function frees their objects when it assigns them
            self.move(name, UNBOUND)
        self.call(in_python, values, target=result)
        self.end(Goto(done, self.line))
        self.current = done
        number = self.value(operator.getitem, result, Immediate(0))
        for index, exit in enumerate(region.exits[1:], 1):
            other = self.new_block(handler)
            self.go_on_unless(self.value(operator.ne, number, Immediate(index)), other)
            self._take_exit(region, exit, result)
            self.current = other
        self._take_exit(region, region.head, result)

    def _given(self, region: LoopRegion, register: Register) -> Register:
        if register == region.iterator:
            return self.value(iterator_states.state_of, register)
        return self.move(self.temporary(), register, "" if region.is_temporary(register) else WEAK)

    def _take_exit(self, region: LoopRegion, exit: LoopExit, result: Register) -> None:
        for index, name in enumerate(region.outputs(exit), 2):
            self.receive(name, self.value(operator.getitem, result, Immediate(index)), region)
        if isinstance(exit, int):
            return self.end(Goto(self.edge(region.head, exit), self.line))
        payload = self.value(operator.getitem, result, Immediate(1))
        if exit is FunctionExit.RETURN:
            return self._leave(exit, payload) if self.region else self.end(ReturnValue(payload, self.line))
        source = next(number for number in region.blocks if region.error_exit(self.cfg.blocks[number]) == exit)
        raising = self.new_block(self._handler_of(source))
        self.end(Goto(raising, self.line))
        self.current = raising
        self.call(protocol.reraise, payload)
        self.end(Throw((payload,), self.line))

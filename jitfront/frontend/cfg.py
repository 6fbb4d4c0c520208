"""The CFG: the untyped control-flow graph over registers that both front ends produce.

Nearly every instruction is a `call`: `a + b` calls `operator.add`, `a.b` calls `getattr`, and syntax with
no function of its own calls one from `protocol.py`. So a CFG has one meaning, Python's.
"""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from types import CodeType
from typing import Any, Literal

from jitfront.diagnostics.reasons import Diagnostic, Refusal
from jitfront.records import NamedTuple, dataclass


class Unreadable(Refusal):
    """The function uses something that a CFG cannot say, so it has to run as it is."""

    def __init__(self, why: Diagnostic, line: int | None = None) -> None:
        self.why, self.line = why, line


@dataclass(frozen=True, eq=False)
class Immediate:
    """An operand whose value is in the code."""

    value: Any


Register = str
"""A local variable by its own name, or a temporary, whose name starts with `$`."""

Operand = Register | Immediate
Live = frozenset[Register]

Opcode = Literal[
    "move",  # (value): a copy that may carry `protocol.UNBOUND`; `del x` moves that into x. See `WEAK`
    "load_local",  # (variable): a copy that raises UnboundLocalError for `name`
    "load_global",  # (): `name` from the function's globals, then its builtins
    "globals",  # (): the function's globals, for stores, imports and new functions
    "free_cell",  # (): the function's closure cell for the free variable `name`
    "call",  # (function, *arguments): the last `len(keywords)` arguments are passed by name
]


WEAK = "weak"
"""The `name` of a `move` that does not keep its variable live. It gives UNBOUND if compiled code has dropped that."""


class Instruction(NamedTuple):
    """Only `move` and `load_local` may read a register that is unbound."""

    opcode: Opcode
    target: Register | None
    operands: tuple[Operand, ...]
    line: int
    name: str = ""
    keywords: tuple[str, ...] = ()

    def calls(self, function: object) -> bool:
        """Whether it calls this constant, as syntax calls the functions of `operator` and `protocol`."""
        return self.opcode == "call" and isinstance(callee := self.operands[0], Immediate) and callee.value is function

    @property
    def calls_register(self) -> bool:
        """Whether it calls a value that is not constant, as a call in the user's text does."""
        return self.opcode == "call" and not isinstance(self.operands[0], Immediate)


class Goto(NamedTuple):
    block: int
    line: int


class Branch(NamedTuple):
    """`condition` is exactly a `bool`: a call of `operator.truth`, `is_` or the like comes first."""

    condition: Operand
    if_true: int
    if_false: int
    line: int


class Next(NamedTuple):
    """The head of a `for` loop, alone in its block. Nothing else reads or writes `iterator` inside the loop."""

    iterator: Register
    target: Register
    body: int
    done: int
    line: int


class ReturnValue(NamedTuple):
    value: Operand
    line: int


class Throw(NamedTuple):
    """`raise`, `raise exception` or `raise exception from cause`."""

    operands: tuple[Operand, ...]
    line: int


Terminator = Goto | Branch | Next | ReturnValue | Throw


@dataclass(frozen=True)
class Handler:
    """Where an exception goes, and the register that receives it."""

    block: int
    target: Register


@dataclass(eq=False)
class BasicBlock:
    """Instructions that run in order. An exception in any of them goes to the handler."""

    instructions: list[Instruction]
    terminator: Terminator
    handler: Handler | None = None

    @property
    def steps(self) -> tuple[Instruction | Terminator, ...]:
        return *self.instructions, self.terminator


@dataclass(eq=False)
class CFG:
    """A function's body. Its blocks are in reverse postorder, and nothing jumps to block 0. Each loop has one entry.

    At the start each parameter is in the register of its name and every other register is unbound.
    """

    code: CodeType
    origin: Literal["source", "bytecode"]
    blocks: list[BasicBlock]


def successors(terminator: Terminator) -> tuple[int, ...]:
    if type(terminator) is Goto:
        return (terminator.block,)
    if type(terminator) is Branch:
        return terminator.if_true, terminator.if_false
    return (terminator.body, terminator.done) if type(terminator) is Next else ()


def registers_read(step: Instruction | Terminator) -> list[Register]:
    operands: tuple[Operand, ...] = ()
    if type(step) is Instruction:
        operands = () if step.name == WEAK and step.opcode == "move" else step.operands
    elif type(step) is Throw:
        operands = step.operands
    elif type(step) is Branch:
        operands = (step.condition,)
    elif type(step) is Next:
        operands = (step.iterator,)
    elif type(step) is ReturnValue:
        operands = (step.value,)
    return [operand for operand in operands if type(operand) is str] if operands else []


def exits(block: BasicBlock) -> tuple[int, ...]:
    """Where control can go next, by an exception too."""
    return successors(block.terminator) + ((block.handler.block,) if block.handler else ())


def reverse_postorder(blocks: Sequence[BasicBlock], start: int) -> list[int]:
    order, seen = [], {start}
    path = [(start, list(exits(blocks[start])))]
    while path:
        number, waiting = path[-1]
        if not waiting:
            order.append(number)
            path.pop()
        elif (following := waiting.pop()) not in seen:
            seen.add(following)
            path.append((following, list(exits(blocks[following]))))
    return order[::-1]


def predecessors(blocks: Sequence[BasicBlock]) -> list[list[int]]:
    sources: list[list[int]] = [[] for _ in blocks]
    for number, block in enumerate(blocks):
        for following in exits(block):
            sources[following].append(number)
    return sources


def natural_loop(sources: Sequence[Sequence[int]], head: int) -> set[int]:
    """The blocks from which a backward jump to `head` is reached without passing it. `sources` are the predecessors."""
    pending = [source for source in sources[head] if source >= head]
    members = {head} if pending else set()
    while pending:
        if (block := pending.pop()) not in members:
            members.add(block)
            pending += sources[block]
    return members


def live_registers(cfg: CFG) -> list[list[Live]]:
    """Per block, the registers live before each instruction and, last, before the terminator."""
    live: list[list[Live]] = [[frozenset()] for _ in cfg.blocks]
    sources = predecessors(cfg.blocks)
    pending = set(range(len(cfg.blocks)))
    while pending:
        pending.remove(number := max(pending))
        old, live[number] = live[number], _live_in(cfg.blocks[number], live)
        if live[number][0] != old[0]:
            pending.update(sources[number])
    return live


def _live_in(block: BasicBlock, live: list[list[Live]]) -> list[Live]:
    end = block.terminator
    on_error = live[block.handler.block][0] - {block.handler.target} if block.handler else frozenset()
    if isinstance(end, Next):
        current = live[end.body][0] - {end.target} | live[end.done][0]
    else:
        current = frozenset().union(*(live[successor][0] for successor in successors(end)))
    result = [current := current.union(registers_read(end), on_error)]
    for instruction in reversed(block.instructions):
        if instruction.target in current:
            current = current - {instruction.target} | on_error if on_error else current - {instruction.target}
        for operand in instruction.operands:
            if (
                type(operand) is str
                and operand not in current
                and (instruction.name != WEAK or instruction.opcode != "move")
            ):
                current |= {operand}
        result.append(current)
    return result[::-1]


def parameter_names(code: CodeType) -> tuple[str, ...]:
    starred = (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]

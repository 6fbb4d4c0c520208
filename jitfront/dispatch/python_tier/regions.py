"""Finds the blocks, inputs and exits with which a loop can run as a function of its own."""

from __future__ import annotations

import enum
from collections.abc import Iterable

from jitfront.frontend import protocol
from jitfront.frontend.cfg import (
    CFG,
    BasicBlock,
    Goto,
    Handler,
    Immediate,
    Instruction,
    Next,
    Register,
    ReturnValue,
    Throw,
    exits,
    registers_read,
    successors,
)
from jitfront.frontend.frames import variables_named
from jitfront.frontend.structure import structure_of


class FunctionExit(enum.Enum):
    """Ways out of the whole function."""

    RETURN = enum.auto()
    ERROR = enum.auto()


LoopExit = int | Handler | FunctionExit
"""Where control goes when it leaves a region. A number is that of a block."""


class LoopRegion:
    """A loop, with the rest of any `with` or `except` block that it opens: compiled code cannot hand those over."""

    def __init__(self, cfg: CFG, head: int) -> None:
        self.cfg, self.head = cfg, head
        structure, end = structure_of(cfg), cfg.blocks[head].terminator
        self._live = [block[0] for block in structure.live]
        self.members = structure.loops[head]
        """The loop proper."""
        self.blocks = self._closed(set(self.members))
        self.iterator = end.iterator if isinstance(end, Next) else None
        self.basic_blocks = inside = [cfg.blocks[number] for number in sorted(self.blocks)]
        read = {name for x in inside for step in x.steps for name in registers_read(step)}
        self._written = {name for block in inside for name in _written_in(block)}
        self.iterators = {end.iterator for block in cfg.blocks if isinstance(end := block.terminator, Next)}
        steps = (step for block in inside for step in block.instructions if not _names_attribute(step))
        constants = (x for step in steps for x in step.operands)
        texts = (x.value for x in constants if isinstance(x, Immediate) and type(x.value) is str)
        named = variables_named(cfg.code, texts, has_other_text=True)
        self.inputs = sorted(self._live[head] & (read | self._written) | named)
        self.assigned = sorted(name for name in self._written if not self.is_temporary(name))
        """The variables whose old values the loop drops, and whose last ones outlast it."""
        ways_out = (x for block in inside for x in self._exits_of(block))
        self.exits: list[LoopExit] = list(dict.fromkeys([head, *ways_out]))
        """The first is the head itself, for a run that stops between two iterations."""
        ends = (x for number in self.members - {head} for x in successors(cfg.blocks[number].terminator))
        self.may_end_early = any(
            x not in self.members and not isinstance(cfg.blocks[x].terminator, Throw) for x in ends
        )
        self.closes_outer_block = bool(read & _block_tokens(cfg.blocks) - _block_tokens(inside))

    def is_temporary(self, register: Register) -> bool:
        return register.startswith("$") and "." not in register and register not in self.iterators

    def needed_at(self, exit: LoopExit) -> set[Register]:
        """What the loop writes and the code after an exit reads."""
        if isinstance(exit, Handler):
            return self._written & self._live[exit.block] - {exit.target}
        return self._written & self._live[exit] if isinstance(exit, int) else set()

    def outputs(self, exit: LoopExit) -> list[Register]:
        return sorted(self.needed_at(exit).union(self.assigned))

    def error_exit(self, block: BasicBlock) -> LoopExit | None:
        """The exit that an error in the block takes, unless it is handled inside, or may simply be raised."""
        if block.handler:
            return None if block.handler.block in self.blocks else block.handler
        can_fail = block.instructions or not isinstance(block.terminator, Goto)
        return FunctionExit.ERROR if can_fail and self.cfg.blocks[self.head].handler else None

    def _exits_of(self, block: BasicBlock) -> Iterable[LoopExit]:
        yield from (number for number in successors(block.terminator) if number not in self.blocks)
        if (exit := self.error_exit(block)) is not None:
            yield exit
        if isinstance(block.terminator, ReturnValue):
            yield FunctionExit.RETURN

    def _closed(self, numbers: set[int]) -> set[int]:
        while True:
            inside = [self.cfg.blocks[number] for number in sorted(numbers)]
            tokens, outside = _block_tokens(inside), {x for block in inside for x in exits(block)} - numbers
            if not (still_open := {number for number in outside if tokens & self._live[number]}):
                return numbers
            numbers |= still_open


def _names_attribute(instruction: Instruction) -> bool:
    match instruction.operands:
        case (Immediate(function), *_):
            return function is getattr or function is setattr
    return False


def _written_in(block: BasicBlock) -> Iterable[Register]:
    yield from (instruction.target for instruction in block.instructions if instruction.target)
    if isinstance(block.terminator, Next):
        yield from (block.terminator.iterator, block.terminator.target)


def _block_tokens(blocks: Iterable[BasicBlock]) -> set[Register]:
    """The registers that stand for the `with` and `except` blocks that are opened here."""
    tokens: set[Register] = set()
    for instruction in (instruction for block in blocks for instruction in block.instructions):
        match instruction.opcode, instruction.operands, instruction.target:
            case "call", (Immediate(function), _), str(target) if _opens_block(function):
                tokens.add(target)
            case "move", (str(source),), str(target) if source in tokens:
                tokens.add(target)
    return tokens


def _opens_block(function: object) -> bool:
    return function is protocol.exit_method or function is protocol.push_exception

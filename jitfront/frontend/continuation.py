"""Generates a continuation: the code of a Python function that runs a CFG from a given instruction."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from dataclasses import replace
from types import CodeType

from jitfront.frontend import protocol
from jitfront.frontend.cfg import CFG, BasicBlock, Goto, Handler, Immediate, Instruction, Next, Register, Throw
from jitfront.frontend.emit.scheduling import emit_code
from jitfront.records import NamedTuple

_VALUES, _CALLEE = "$values", "$callee"
_PROLOGUE, _REST_OF_BLOCK = -2, -1


class Continuation(NamedTuple):
    """The code takes a list of the values of `registers`, which it empties, and what stands for the suspended call."""

    code: CodeType
    registers: list[Register]


def generate(cfg: CFG, block: int, index: int, suspended: bool, bound: Iterable[Register]) -> Continuation:
    """If `suspended`, the step at `index` is replaced by a call of the code's second argument."""
    first = cfg.blocks[block]
    rest = first.instructions[index:]
    line = rest[0].line if rest else first.terminator.line
    if suspended:
        rest[:1] = [Instruction("call", rest[0].target if rest else None, (_CALLEE,), line)]
    free = [step for step in cfg.blocks[0].instructions if step.opcode == "free_cell"]
    registers = _in_stack_order(cfg, {*bound} - {step.target for step in free})
    loads = [Instruction("call", register, (Immediate(list.pop), _VALUES), line) for register in registers]
    prologue = BasicBlock([*free, *loads], Goto(_REST_OF_BLOCK if index or suspended else block, line))
    like = cfg.code.replace(
        co_varnames=(_VALUES, _CALLEE, *cfg.code.co_varnames),
        co_nlocals=2 + cfg.code.co_nlocals,
        co_argcount=2,
        co_posonlyargcount=0,
        co_kwonlyargcount=0,
        co_flags=cfg.code.co_flags & ~(inspect.CO_VARARGS | inspect.CO_VARKEYWORDS),
    )
    blocks = [*cfg.blocks, prologue, replace(first, instructions=rest)]
    code = emit_code(like, _as_generator(blocks, line) if like.co_flags & inspect.CO_GENERATOR else blocks, _PROLOGUE)
    return Continuation(code, registers[::-1])


def _as_generator(blocks: list[BasicBlock], line: int) -> list[BasicBlock]:
    """With the handler that keeps a StopIteration from ending the consumer's loop. A generator's CFG has no other."""
    *own, prologue, rest = blocks
    handler = Handler(len(own), "$error")
    steps = [
        Instruction("call", "$raised", (Immediate(protocol.leaving_generator), handler.target), line),
        Instruction("call", None, (Immediate(protocol.reraise), "$raised"), line),
    ]
    *own, rest = (replace(block, handler=handler) for block in (*own, rest))
    return [*own, BasicBlock(steps, Throw(("$raised",), line)), prologue, rest]


def _in_stack_order(cfg: CFG, registers: set[Register]) -> list[Register]:
    """As they would lie had the function run from its start, so that no loop has to shuffle them."""
    born: dict[Register | None, tuple[int, int]] = {}
    for number, block in enumerate(cfg.blocks):
        for index, step in enumerate(block.instructions):
            born.setdefault(step.target, (number, index))
        if isinstance(block.terminator, Next):
            born[block.terminator.iterator], born[block.terminator.target] = (number, 0), (number, 1)
    return sorted(registers, key=lambda register: (born.get(register, (0, 0)), register))

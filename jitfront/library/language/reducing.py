"""Looks ahead from an operator, for whether its result is masked or reduced before anything else can see it.

A wrong answer costs only speed: `wide_arithmetic.py` gives the exact value to whatever turns out to use it.
"""

from __future__ import annotations

import operator
from types import FunctionType, MethodType

from jitfront.frontend.cfg import CFG, Immediate, Instruction, Register, Unreadable
from jitfront.frontend.read import read_cfg
from jitfront.frontend.structure import structure_of
from jitfront.specialise.context import Context
from jitfront.specialise.makers import unwrapped
from jitfront.specialise.packages import is_standard
from jitfront.specialise.state import Registers
from jitfront.specialise.values import NONE, External, made_by

_FARTHEST = 16  # operators


def _operators(names: str) -> set[int]:
    return {id(getattr(operator, f"__{i}{name}__")) for name in names.split() for i in ("", "i")}


_REDUCING = _operators("and mod rshift")
_OF_EITHER_OPERAND = _operators("add sub mul and or xor") | {id(operator.neg), id(operator.invert)}
_OF_LEFT_OPERAND = _operators("mod lshift rshift pow")


def is_reduced(ctx: Context) -> bool:
    """For the result of the user's instruction, if that is an operator."""
    activation, block, step, registers, _ = ctx.position
    if activation.library or step == len(instructions := activation.cfg.blocks[block].instructions):
        return False
    own = instructions[step]
    return _is_operator(own) and _Search(ctx, activation.cfg, block, registers).reduces(step + 1, own.target, _FARTHEST)


def _callee(instruction: Instruction) -> int | None:
    return id(x.value) if instruction.opcode == "call" and type(x := instruction.operands[0]) is Immediate else None


def _is_operator(instruction: Instruction) -> bool:
    return _callee(instruction) in _OF_EITHER_OPERAND or _callee(instruction) in _OF_LEFT_OPERAND


class _Search:
    """Within one block, and the first blocks of the helpers that are in the `registers` already."""

    def __init__(self, ctx: Context, cfg: CFG, block: int, registers: Registers) -> None:
        self.ctx, self.registers = ctx, registers
        self.instructions, self.live = cfg.blocks[block].instructions, structure_of(cfg).live[block]
        self.tried: set[int] = set()  # the steps that have led nowhere

    def reduces(self, start: int, register: Register | None, depth: int) -> bool:
        """Whether only operators use what the register holds, and one of them leads to `&`, `%` or `>>`."""
        holders, uses = {register}, []
        for step in range(start, len(self.instructions)):
            if holders.isdisjoint(self.live[step]):
                break
            instruction = self.instructions[step]
            places = [place for place, x in enumerate(instruction.operands) if x in holders]
            holders.discard(instruction.target)
            if not places:
                continue
            if instruction.opcode != "call":
                holders.add(instruction.target)
            elif _is_operator(instruction) and (places == [1] or _callee(instruction) in _OF_EITHER_OPERAND):
                uses.append(step)
            elif len(places) == 1 and self._helper_reduces(instruction, places[0] - 1, depth):
                uses.append(-1)
            else:
                return False
        else:
            if not holders.isdisjoint(self.live[len(self.instructions)]):
                return False
        return any(step < 0 or self._leads_on(step, depth) for step in uses)

    def _leads_on(self, step: int, depth: int) -> bool:
        if _callee(instruction := self.instructions[step]) in _REDUCING:
            return True
        if step in self.tried or not depth:
            return False
        self.tried.add(step)
        return self.reduces(step + 1, instruction.target, depth - 1)

    def _helper_reduces(self, call: Instruction, place: int, depth: int) -> bool:
        if not isinstance(register := call.operands[0], str) or call.keywords:
            return False
        helper = self.registers.get(register, NONE)
        while made_by(helper, MethodType, unwrapped):
            place, helper = place + (helper.maker is MethodType), helper.items[0]
        if not isinstance(helper, External) or type(function := helper.example) is not FunctionType:
            return False
        if is_standard(function.__module__) or not 0 <= place < function.__code__.co_argcount:
            return False
        try:
            cfg = read_cfg(function.__code__, self.ctx.policy.mode, function.__globals__)
        except Unreadable:
            return False
        return _Search(self.ctx, cfg, 0, {}).reduces(0, cfg.code.co_varnames[place], depth)

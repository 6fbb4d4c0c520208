"""Prepares the library's blocks to be interpreted quickly: most instructions that are specialised are the library's.

Each instruction gets its constants as abstract values, its shortcut if it has one, and the registers that die there.
"""

from __future__ import annotations

from jitfront.frontend.cfg import Immediate, Instruction, Register
from jitfront.frontend.compact import GlobalPath
from jitfront.records import NamedTuple
from jitfront.specialise.context import WORK_PER_DECODING, Context
from jitfront.specialise.shortcuts import SHORTCUTS, Shortcut, is_bound
from jitfront.specialise.state import Activation
from jitfront.specialise.values import UNBOUND, Abstract, Const, lift


class Step(NamedTuple):
    """Its arguments are `map(registers.get, names, defaults)`: a constant is a default that has no register's name."""

    target: Register | None
    function: Register | Abstract | None  # for a call
    names: list[Register]
    defaults: list[Abstract]
    shortcut: Shortcut | None
    dead: frozenset[Register]  # once it has run
    place: int  # of its instruction in the block
    instruction: Instruction


def constant(activation: Activation, operand: Immediate) -> Abstract:
    if type(operand) is not GlobalPath:
        return lift(operand.value)
    assert isinstance(activation.namespace, Const)
    return lift(operand.find(activation.namespace.value.__globals__))


def steps_of(ctx: Context, activation: Activation, node: int) -> list[Step]:
    if (steps := ctx.decoded.get(block := activation.cfg.blocks[node])) is None:
        steps = ctx.decoded[block] = _decode(activation, node)
        ctx.spend(WORK_PER_DECODING * (len(steps) + 1))
    return steps


def _decode(activation: Activation, node: int) -> list[Step]:
    live, steps = activation.structure.live[node], []
    for place, instruction in enumerate(activation.cfg.blocks[node].instructions):
        opcode, target, operands, *_ = instruction
        function: Register | Abstract | None = None
        shortcut = _COPIES.get(opcode)
        if opcode == "call":
            callee, operands = operands[0], operands[1:]
            function = callee if isinstance(callee, str) else constant(activation, callee)
            if type(function) is Const and not instruction.keywords:
                shortcut = SHORTCUTS.get(id(function.value))
        names, defaults = [], []
        for operand in operands:
            names.append(operand if isinstance(operand, str) else "")
            defaults.append(UNBOUND if isinstance(operand, str) else constant(activation, operand))
        kept, dead = target if target in live[place + 1] else None, live[place] - live[place + 1]
        steps.append(Step(kept, function, names, defaults, shortcut, dead, place, instruction))
    return steps


def _copy(ctx: Context, values: list[Abstract]) -> Abstract:
    return values[0]


def _copy_if_bound(ctx: Context, values: list[Abstract]) -> Abstract | None:
    return values[0] if is_bound(values[0]) else None


_COPIES: dict[str, Shortcut] = {"move": _copy, "load_local": _copy_if_bound}

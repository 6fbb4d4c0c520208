"""Prepares the library's blocks to be interpreted quickly: most instructions that are specialised are the library's.

Python never resumes in the library, and its globals need no guards. So constants and copies are propagated through a
block, which leaves little but its calls.
"""

from __future__ import annotations

import builtins

from jitfront.frontend.cfg import Instruction, Register, parameter_names
from jitfront.records import NamedTuple
from jitfront.specialise.context import Context
from jitfront.specialise.shortcuts import SHORTCUTS, Shortcut, constant_attribute, is_bound
from jitfront.specialise.state import Activation
from jitfront.specialise.values import Abstract, Const, lift

Source = Register | Abstract


class Step(NamedTuple):
    target: Register | None
    function: Source | None  # for a call
    arguments: list[Source]
    shortcut: Shortcut | None
    dead: list[Register]  # once it has run
    place: int  # of its instruction in the block
    instruction: Instruction


def library_global(activation: Activation, name: str) -> Abstract:
    home = activation.namespace
    assert isinstance(home, Const)
    namespace = home.value.__globals__
    return lift(namespace[name] if name in namespace else getattr(builtins, name))


def steps_of(ctx: Context, activation: Activation, node: int) -> list[Step]:
    if (steps := ctx.decoded.get(key := (activation.cfg, node))) is None:
        steps = ctx.decoded[key] = _decode(activation, node)
    return steps


def _decode(activation: Activation, node: int) -> list[Step]:
    live, steps = activation.structure.live[node], []
    may_be_unbound = activation.structure.live[0][0].difference(parameter_names(activation.code))
    copies: dict[Register, Source] = {}  # the registers that are never set, each with what is read in its place
    for place, instruction in enumerate(activation.cfg.blocks[node].instructions):
        opcode, target, after = instruction.opcode, instruction.target, live[place + 1]
        sources = [copies.get(x, x) if isinstance(x, str) else lift(x.value) for x in instruction.operands]
        for operand in instruction.operands:
            if operand in copies and operand not in after:
                del copies[operand]
        copied: Source | None = None
        if opcode == "load_global":
            copied = library_global(activation, instruction.name)
        elif opcode == "load_local" and sources[0] not in may_be_unbound:
            copied = sources[0]
        elif len(sources) == 3 and type(sources[0]) is Const and sources[0].value is getattr:
            copied = constant_attribute(*sources[1:])
        if copied is not None and target is not None and target not in live[-1]:
            copies[target] = copied
            continue
        if target in copies.values():  # as in `a, b = b, a`
            for copy in [copy for copy, source in copies.items() if source == target]:
                steps.append(Step(copy, None, [copies.pop(copy)], _copy, [], place, instruction))
        dead = [x for x in (*sources, target) if type(x) is str and x not in after and x not in copies.values()]
        if copied is not None or opcode == "move":
            steps.append(Step(target, None, [copied or sources[0]], _copy, dead, place, instruction))
        elif opcode == "call":
            function, *arguments = sources
            shortcut = (
                SHORTCUTS.get(id(function.value)) if type(function) is Const and not instruction.keywords else None
            )
            steps.append(Step(target, function, arguments, shortcut, dead, place, instruction))
        else:
            shortcut = _copy_if_bound if opcode == "load_local" else None
            steps.append(Step(target, None, sources, shortcut, dead, place, instruction))
    return steps


def _copy(ctx: Context, values: list[Abstract]) -> Abstract:
    return values[0]


def _copy_if_bound(ctx: Context, values: list[Abstract]) -> Abstract | None:
    return values[0] if is_bound(values[0]) else None

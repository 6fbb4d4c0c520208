"""Looks ahead at what the user's code does with the result of an instruction."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from jitfront.frontend import protocol
from jitfront.frontend.cfg import Immediate, ReturnValue
from jitfront.specialise.keep_alive import is_variable
from jitfront.specialise.state import Position
from jitfront.specialise.values import Const

_DISPLAYS = (protocol.build_tuple, protocol.build_list, protocol.build_dict)


def goes_only_to(position: Position, functions: Collection[Any], once: bool = False) -> bool:
    """Whether it is used only as the first argument of these functions, so that a look-alike will do.

    With `once`, in one call that has no other argument.
    """
    activation, block, step, registers, _ = position
    instructions, live = activation.cfg.blocks[block].instructions, activation.structure.live[block]
    if step == len(instructions):  # a loop is taking its next item
        return False
    target, uses, known = instructions[step].target, 0, dict(registers)
    for place, later in enumerate(instructions[step + 1 :], step + 1):
        if target in later.operands:
            function, *arguments = later.operands
            consumer = Const(function.value) if isinstance(function, Immediate) else known.get(function)
            if later.opcode != "call" or consumer not in list(map(Const, functions)) or target in arguments[1:]:
                return False
            uses += len(arguments) if once else 0
        if later.target == target or target not in live[place + 1]:
            return not is_variable(target or "") and (uses == 1 or not once)
        known.pop(later.target or "", None)
    return False


def is_only_returned(position: Position) -> bool:
    """Whether it seems to go straight back to Python, alone or in a display. This is a hint, and no proof."""
    block = position.basic_block
    if position.activation.caller or not isinstance(block.terminator, ReturnValue):
        return False
    holders = {x.target for x in block.instructions[position.step : position.step + 1]}
    for later in block.instructions[position.step + 1 :]:
        if any(x in holders for x in later.operands if isinstance(x, str)):
            if later.opcode == "call" and not any(map(later.calls, _DISPLAYS)):
                return False
            holders.add(later.target)
    return True

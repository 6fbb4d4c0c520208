"""Looks ahead at what the user's code does with the result of an instruction."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from jitfront.frontend.cfg import Immediate
from jitfront.specialise.keep_alive import is_variable
from jitfront.specialise.state import Position
from jitfront.specialise.values import Const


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

"""Makes a function of one of CPython's instructions, for the operations that Python offers in no other way."""

from __future__ import annotations

import dis
import functools
from types import FunctionType

_SAME_LINE = 0xE8, 0  # the entry of a location table for one instruction, with no columns


@functools.cache
def instruction(name: str, argument: int, inputs: int, outputs: int) -> FunctionType:
    """It takes the stack before the instruction, and gives the stack after it. There must be no inline cache."""
    steps = [("RESUME", 0), *(("LOAD_FAST", place) for place in range(inputs))]
    for step, number in ((name, argument), ("BUILD_TUPLE", outputs), ("RETURN_VALUE", 0)):
        *high, low = number.to_bytes(4).lstrip(b"\0") or b"\0"
        steps += [*(("EXTENDED_ARG", byte) for byte in high), (step, low)]
    code = (lambda: None).__code__.replace(
        co_code=bytes(byte for step, number in steps for byte in (dis.opmap[step], number)),
        co_linetable=bytes(_SAME_LINE * len(steps)),
        co_argcount=inputs,
        co_nlocals=inputs,
        co_varnames=tuple(f"input{place}" for place in range(inputs)),
        co_stacksize=max(inputs, outputs),
        co_name=name,
        co_qualname=name,
    )
    return FunctionType(code, globals())

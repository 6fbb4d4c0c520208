"""Has other code take an executable's calls for a while. Whoever calls it cannot tell."""

from __future__ import annotations

import copy
import ctypes
import struct
from collections.abc import Callable
from typing import Any

from jitfront.codegen import linker, process
from jitfront.codegen.executable import TRIALS, Executable
from jitfront.codegen.runtime import layout as at
from jitfront.ir.outcome import PLAIN, Miss

Choose = Callable[[Executable, tuple[Any, ...]], Executable | None]
"""Gets the code and a call that passes its guards. It gives the code for all such calls, or None to be asked again."""


class Diversion:
    """It changes the executable's `record`, so tables that hold that have to be filled again: by `refill`, later on."""

    def __init__(self, executable: Executable, choose: Choose, refill: Callable[[], None]) -> None:
        self._executable, self._original = executable, copy.copy(executable)
        self._choose, self._refill, self._has_ended = choose, refill, False
        executable.record = struct.pack("nnn", linker.address_of(TRIALS, False), executable.parameters, id(self)), self

    def end(self) -> None:
        self._has_ended = True
        self._switch_to(self._original)

    def _switch_to(self, code: Executable) -> None:
        self._executable.record = code.record
        self._refill()

    def __call__(self, address: int) -> None:
        """`runtime/trials.py` calls this in place of the graph: at the address are its arguments, then its outcome."""
        words, code = (ctypes.c_ssize_t * 4).from_address(address), self._original
        others = (ctypes.py_object * (code.parameters - 1)).from_address(words[1]) if code.parameters > 1 else ()
        bound = (ctypes.cast(words[0], ctypes.py_object).value, *others)
        outcome: Any = code.check(bound)
        if outcome is None:
            if (chosen := self._choose(code, bound)) and not self._has_ended:
                self._switch_to(code := chosen)
            is_check = process.peek(words[2] + 8 * (at.RECORD_KEEPER - at.RECORD_CONSTANTS)) == id(None)
            outcome = PLAIN if is_check else code.run(bound)
        if isinstance(outcome, Miss):
            words[3] = outcome.number << at.TAG_BITS | at.MISSED
        else:
            words[3] = at.RUN_PLAIN if outcome is PLAIN else id(process.forever(outcome))  # the caller's reference

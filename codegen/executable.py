"""A graph's machine code, loaded into this process. Code from disk needs this module, and none of the compiler."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitfront.codegen import linker, process
from jitfront.codegen.llvm import backend
from jitfront.codegen.llvm.backend import Effort
from jitfront.codegen.runtime import layout as at
from jitfront.ir.outcome import PLAIN, Miss

GRAPH_SYMBOL = "graph"

_GRAPH_FUNCTION = ctypes.PYFUNCTYPE(*[ctypes.c_ssize_t] * 4)
_release = process.python_api("Py_DecRef", None, ctypes.c_ssize_t)


def unseen(*libraries: Any) -> object:
    """Keeps libraries loaded."""
    # The cycle collector cannot see into an array. If it saw a library it would finalise it together with the rest of
    # a cycle, whose other finalisers may still call the code.
    keeper = np.empty((), object)
    keeper[()] = libraries
    return keeper


class Executable:
    """A graph's machine code. `record` is all that running it needs, and whoever runs it holds that."""

    llvm, effort = "", Effort.NONE  # of what `code` was made from, if that was in this process

    def __init__(self, code: bytes, parameters: int, constants: Sequence[object], cache: bool) -> None:
        """`code` is from `linker.object_code`. `cache` says whether the run-time support may come from disk."""
        self.code, self.constants, self._parameters = code, constants, parameters
        self.seconds: dict[str, float] = {}
        library = linker.load(code, [GRAPH_SYMBOL], cache, self.seconds)
        self._function = _GRAPH_FUNCTION(library[GRAPH_SYMBOL])
        self.record = (struct.pack("nn", library[GRAPH_SYMBOL], parameters), unseen(library), *constants)

    def run(self, bound: Sequence[object]) -> Any:
        """The graph's result for its parameters, or `Miss` or `PLAIN`."""
        return self._call(tuple(bound), self.record)

    def check(self, bound: Sequence[object]) -> Miss | None:
        """Run the guards alone. The code stops after them if the record's keeper is None."""
        code, _keeper, *constants = self.record
        outcome = self._call(tuple(bound), (code, None, *constants))
        return outcome if isinstance(outcome, Miss) else None

    def _call(self, values: tuple[object, ...], record: tuple[object, ...]) -> Any:
        if len(values) != self._parameters:
            raise TypeError(f"the graph takes {self._parameters} parameters, not {len(values)}")
        constants = id(record) + at.TUPLE_ITEMS + 8 * at.RECORD_CONSTANTS
        outcome = self._function(id(values[0]) if values else 0, id(values) + at.TUPLE_ITEMS + 8, constants)
        if outcome & at.TAG_MASK:
            return PLAIN if outcome == at.RUN_PLAIN else Miss(outcome >> at.TAG_BITS)
        try:
            return ctypes.cast(outcome, ctypes.py_object).value
        finally:
            _release(outcome)

    def assembly(self) -> str:
        return backend.assembly(self.llvm, self.effort)

"""A graph's machine code, loaded into this process. Code from disk needs this module, and none of the compiler."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from jitfront.codegen import linker
from jitfront.codegen.llvm import backend
from jitfront.codegen.llvm.backend import Effort
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.trial import GraphFunction, QuickCode, decref
from jitfront.ir.outcome import PLAIN, Miss

GRAPH_SYMBOL = "graph"

TRIALS = "jf.trials.run"
"""Quick code always imports it, so that later processes need the same modules of the run-time."""


class Code(NamedTuple):
    """A graph's machine code. If that is quick code, the `pieces` of text give the optimised code."""

    imports: Sequence[str]
    objects: Sequence[bytes]
    pieces: Sequence[tuple[str, Effort]] = ()

    def to_bytes(self) -> bytes:
        texts = [text.encode() for text, _ in self.pieces]
        sizes = [len(part) for part in (*self.objects, *texts)]
        lines = self.imports, map(str, sizes), (effort.name for _, effort in self.pieces)
        return b"".join([*(f"{' '.join(line)}\n".encode() for line in lines), *self.objects, *texts])

    @staticmethod
    def from_bytes(data: bytes) -> Code:
        *lines, rest = data.split(b"\n", 3)
        imports, sizes, efforts = (line.decode().split() for line in lines)
        parts = [rest[start:stop] for start, stop in pairwise(accumulate(map(int, sizes), initial=0))]
        count = len(parts) - len(efforts)
        return Code(imports, parts[:count], [(x.decode(), Effort[name]) for x, name in zip(parts[count:], efforts)])


def kept_loaded(*libraries: Any) -> object:
    """An object that holds the libraries, out of the cycle collector's sight."""
    # The cycle collector cannot see into an array. If it saw a library it would finalise it together with the rest of
    # a cycle, whose other finalisers may still call the code.
    keeper = np.empty((), object)
    keeper[()] = libraries
    return keeper


def _field(header: object, offset: int) -> ctypes.c_ssize_t:
    """A word of the bytes that tell native code what to call. They are changed in place, under the GIL."""
    return ctypes.c_ssize_t.from_address(id(header) + at.BYTES_DATA + offset)


class Executable:
    """A graph's machine code. `record` is all that running it needs, and whoever runs it holds that."""

    llvm, effort = "", Effort.NONE  # of what `code` was made from, if that was in this process
    pieces: Sequence[tuple[str, Effort]] = ()

    def __init__(self, code: bytes, parameters: int, constants: Sequence[object], cache: bool) -> None:
        """`code` is from `Code.to_bytes`. `cache` says whether other code may come from disk, and go there."""
        self.code, self.constants, self.parameters = code, constants, parameters
        self.seconds: dict[str, float] = {}
        imports, objects, pieces = Code.from_bytes(code)
        jobs = [linker.job_for(text, effort, cache) for text, effort in pieces]
        if jobs and all(job.code for job in jobs):
            objects, jobs = [job.code for job in jobs], []
        library = linker.load(objects, imports, [GRAPH_SYMBOL], cache, self.seconds)
        header, later = struct.pack("nnn", library[GRAPH_SYMBOL], parameters, 0), list[object]()
        self.record = (header, kept_loaded(library, later), *constants)

        def install(objects: Sequence[bytes]) -> None:
            later.append(optimised := linker.load(objects, imports, [GRAPH_SYMBOL], cache, {}))
            _field(header, at.CODE_ADDRESS).value = optimised[GRAPH_SYMBOL]

        if jobs:
            later.append(quick := QuickCode(library[GRAPH_SYMBOL], jobs, install))
            _field(header, at.CODE_TRIAL).value = id(quick)
            _field(header, at.CODE_ADDRESS).value = linker.address_of(TRIALS, cache)

    @property
    def is_optimised(self) -> bool:
        return not _field(self.record[0], at.CODE_TRIAL).value or self._address != linker.address_of(TRIALS, False)

    @property
    def _address(self) -> int:
        return _field(self.record[0], at.CODE_ADDRESS).value

    def run(self, bound: Sequence[object]) -> Any:
        """The graph's result for its parameters, or `Miss` or `PLAIN`."""
        return self._call(tuple(bound), self.record)

    def check(self, bound: Sequence[object]) -> Miss | None:
        """Run the guards alone. The code stops after them if the record's keeper is None."""
        code, _keeper, *constants = self.record
        outcome = self._call(tuple(bound), (code, None, *constants))
        return outcome if isinstance(outcome, Miss) else None

    def _call(self, values: tuple[object, ...], record: tuple[object, ...]) -> Any:
        if len(values) != self.parameters:
            raise TypeError(f"the graph takes {self.parameters} parameters, not {len(values)}")
        constants = id(record) + at.TUPLE_ITEMS + 8 * at.RECORD_CONSTANTS
        function = GraphFunction(self._address)
        outcome = function(id(values[0]) if values else 0, id(values) + at.TUPLE_ITEMS + 8, constants, 0)
        if outcome & at.TAG_MASK:
            return PLAIN if outcome == at.RUN_PLAIN else Miss(outcome >> at.TAG_BITS)
        try:
            return ctypes.cast(outcome, ctypes.py_object).value
        finally:
            decref(outcome)

    def assembly(self) -> str:
        """Of the optimised code."""
        return "\n".join(backend.assembly(text, effort) for text, effort in self.pieces)

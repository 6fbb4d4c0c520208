"""Object files for the system's linker: graphs, and the part of the run-time that they need."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import field

from jitfront.codegen import process
from jitfront.codegen.interruptions import LOCK
from jitfront.codegen.llvm import backend
from jitfront.codegen.runtime import translate
from jitfront.codegen.runtime.symbols import is_routine
from jitfront.codegen.standalone import lowering
from jitfront.codegen.standalone.cpus import Cpu
from jitfront.ir.graph import Graph
from jitfront.ir.target import cpu_target
from jitfront.records import dataclass


@dataclass
class Compiled:
    files: list[bytes] = field(default_factory=list)
    entries: dict[int, tuple[str, str]] = field(default_factory=dict)
    """For each CPU's level, the symbols for strided and for dense arguments."""
    objects: tuple[object, ...] = ()
    imports: set[str] = field(default_factory=set)


def compile_graph(graph: Graph, stem: str, cpus: Sequence[Cpu], parallel: bool, fastmath: bool) -> Compiled:
    compiled = Compiled()
    with LOCK:
        process.check_layouts()
        for cpu in cpus:
            is_last_resort = cpu == cpus[0] and len(cpus) > 1
            symbols = []
            for dense in (False, True) if lowering.takes_strides(graph) and not is_last_resort else (False,):
                symbols.append(f"{stem}_level{cpu.level}_{'dense' if dense else 'strided'}")
                lowered = lowering.lower(graph, cpu_target(cpu.features, parallel, fastmath), symbols[-1], dense)
                assert not compiled.files or compiled.objects == lowered.constants
                compiled.objects = lowered.constants
                compiled.imports.update(lowered.module.symbols())
                compiled.files.append(backend.compile_text(str(lowered.module), lowered.effort, {}, cpu[:2]))
            compiled.entries[cpu.level] = symbols[0], symbols[-1]
    return compiled


def runtime(imports: Iterable[str], cpu: Cpu) -> bytes:
    """The run-time's routines among `imports`, and all that those call. Each `provided` is a word to be filled in."""
    return _runtime(tuple(sorted({*filter(is_routine, imports)})), cpu)


@functools.lru_cache(maxsize=16)
def _runtime(exports: tuple[str, ...], cpu: Cpu) -> bytes:
    with LOCK:
        text = str(translate.translate_routines(exports, standalone=True))
        return backend.compile_text(text, backend.Effort.LOOPS, {}, cpu[:2])

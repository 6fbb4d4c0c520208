"""Compiles a graph to machine code in this process."""

from __future__ import annotations

from collections.abc import Sequence

from jitfront import switches
from jitfront.codegen import background, linker
from jitfront.codegen.background import Job
from jitfront.codegen.executable import GRAPH_SYMBOL, TRIALS, Code, Executable
from jitfront.codegen.interruptions import LOCK
from jitfront.codegen.llvm import backend
from jitfront.codegen.llvm.backend import Effort, timed
from jitfront.codegen.llvm.lower.context import Unit
from jitfront.codegen.llvm.lower.control import LoweredGraph, lower_graph
from jitfront.codegen.llvm.lower.sites import Sites
from jitfront.codegen.llvm.partition import Partition, Piece
from jitfront.ir.graph import Graph
from jitfront.ir.ops import Kernel
from jitfront.ir.structure import statements
from jitfront.ir.target import cpu_target
from jitfront.ir.types import OBJECT

QUICK_FROM = 250_000
"""The cost of optimising from which quick code runs first. It is about 70 ms. Below that a trial would gain little."""
MANY_KERNELS = 200
"""With so many, the second thread optimises the kernels while the rest is lowered, so a trial would gain little."""


def compile_graph(
    graph: Graph, *, parallel: bool = True, fastmath: bool = False, cache: bool = True, sites: Sites | None = None
) -> Executable:
    """With `sites`, which it fills, the code is instrumented for a profile."""
    if any(parameter.type != OBJECT for parameter in graph.body.arguments):
        raise ValueError("a graph that Python calls takes only objects")
    seconds: dict[str, float] = {}
    with LOCK:
        target = cpu_target(backend.host()[1], parallel, fastmath)
        early = _Pipeline(cache, sum(isinstance(op, Kernel) for op in statements(graph.body)) < MANY_KERNELS)
        with timed(seconds, "lower"):
            lowered = lower_graph(graph, target, on_kernel=early.add_kernel, sites=sites)
            pieces = early.pieces(lowered, quick=False)
        code = machine_code(lowered, pieces, cache, seconds, early)
    executable = Executable(code.to_bytes(), len(graph.body.arguments), lowered.constants, cache)
    executable.llvm, executable.effort, executable.pieces = str(lowered.module), lowered.effort, pieces
    for stage, time in executable.seconds.items():
        seconds[stage] = seconds.get(stage, 0.0) + time
    executable.seconds = seconds
    return executable


def machine_code(
    lowered: LoweredGraph,
    pieces: Sequence[Piece],
    cache: bool,
    seconds: dict[str, float],
    early: _Pipeline | None = None,
) -> Code:
    imports, early = linker.imports_of(lowered.module), early or _Pipeline(cache)
    with timed(seconds, "disk cache"):
        jobs = list(map(early.job_for, pieces))
    cost = sum(job.effort.cost * len(job.text) for job in jobs if not job.code and job.effort is not Effort.NONE)
    is_wanted = early.may_be_quick and cost >= QUICK_FROM if switches.quick_code is None else switches.quick_code
    if not (lowered.is_restartable and cost and is_wanted and background.is_available()):
        early.drop_jobs()
        return Code(imports, linker.build(jobs, imports, cache, seconds))
    with timed(seconds, "disk cache"):
        quick = list(map(early.job_for, early.pieces(lowered, quick=True)))
    imports.append(TRIALS)
    return Code(imports, linker.build(quick, imports, cache, seconds), pieces)


class _Pipeline:
    """Has the second thread compile the first kernels of a graph while the rest is being lowered."""

    def __init__(self, cache: bool, may_be_quick: bool = True) -> None:
        self._cache, self.may_be_quick = cache, may_be_quick
        self._partition: Partition | None = None
        self._jobs: dict[Piece, Job] = {}

    def add_kernel(self, unit: Unit, name: str) -> None:
        if self._partition is None:  # a graph that fills a piece with kernels is likely to get quick code, if it can
            quick = self.may_be_quick and unit.is_restartable and switches.quick_code is not False
            self._partition = Partition(unit.module, unit.functions, quick)
        if full := self._partition.add_kernel(name):
            background.start(map(self.job_for, full), urgent=True)

    def pieces(self, lowered: LoweredGraph, quick: bool) -> list[Piece]:
        if self._partition and self._partition.quick == quick:
            return self._partition.finish(GRAPH_SYMBOL)
        return Partition(lowered.module, lowered.functions, quick).finish(GRAPH_SYMBOL)

    def job_for(self, piece: Piece) -> Job:
        if piece not in self._jobs:
            self._jobs[piece] = linker.job_for(piece.text, piece.effort, self._cache)
        return self._jobs[piece]

    def drop_jobs(self) -> None:
        """The thread passes over those that nobody else holds."""
        self._jobs.clear()

"""Compiles a graph to machine code in this process."""

from __future__ import annotations

from collections.abc import Sequence

from jitfront import switches
from jitfront.codegen import background, linker
from jitfront.codegen.executable import GRAPH_SYMBOL, TRIALS, Code, Executable
from jitfront.codegen.interruptions import LOCK
from jitfront.codegen.llvm import backend
from jitfront.codegen.llvm.backend import Effort, timed
from jitfront.codegen.llvm.lower.control import LoweredGraph, lower_graph
from jitfront.codegen.llvm.partition import Piece, partition
from jitfront.ir.graph import Graph
from jitfront.ir.target import cpu_target
from jitfront.ir.types import OBJECT

QUICK_FROM = 250_000
"""The cost of optimising from which quick code runs first. It is about 70 ms. Below that a trial would gain little."""


def compile_graph(graph: Graph, *, parallel: bool = True, fastmath: bool = False, cache: bool = True) -> Executable:
    if any(parameter.type != OBJECT for parameter in graph.body.arguments):
        raise ValueError("a graph that Python calls takes only objects")
    seconds: dict[str, float] = {}
    with LOCK:
        with timed(seconds, "lower"):
            lowered = lower_graph(graph, cpu_target(backend.host()[1], parallel, fastmath))
            pieces = partition(lowered.module, lowered.functions, GRAPH_SYMBOL)
        code = machine_code(lowered, pieces, cache, seconds)
    executable = Executable(code.to_bytes(), len(graph.body.arguments), lowered.constants, cache)
    executable.llvm, executable.effort, executable.pieces = str(lowered.module), lowered.effort, pieces
    for stage, time in executable.seconds.items():
        seconds[stage] = seconds.get(stage, 0.0) + time
    executable.seconds = seconds
    return executable


def machine_code(lowered: LoweredGraph, pieces: Sequence[Piece], cache: bool, seconds: dict[str, float]) -> Code:
    imports = linker.imports_of(lowered.module)
    with timed(seconds, "disk cache"):
        jobs = [linker.job_for(text, effort, cache) for text, effort in pieces]
    cost = sum(job.effort.cost * len(job.text) for job in jobs if not job.code and job.effort is not Effort.NONE)
    is_wanted = cost >= QUICK_FROM if switches.quick_code is None else switches.quick_code
    if not (lowered.is_restartable and cost and is_wanted and background.is_available()):
        return Code(imports, linker.build(jobs, imports, cache, seconds))
    with timed(seconds, "disk cache"):
        quick = [job if job.code else linker.job_for(job.text, Effort.NONE, cache) for job in jobs]
    imports.append(TRIALS)
    return Code(imports, linker.build(quick, imports, cache, seconds), pieces)

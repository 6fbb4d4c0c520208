"""Compiles a graph to machine code in this process."""

from __future__ import annotations

from jitfront.codegen import linker
from jitfront.codegen.executable import Executable as Executable
from jitfront.codegen.executable import unseen as unseen
from jitfront.codegen.interruptions import LOCK
from jitfront.codegen.llvm import backend
from jitfront.codegen.llvm.backend import timed
from jitfront.codegen.llvm.lower.control import lower_graph
from jitfront.ir.graph import Graph
from jitfront.ir.target import cpu_target
from jitfront.ir.types import OBJECT


def compile_graph(graph: Graph, *, parallel: bool = True, fastmath: bool = False, cache: bool = True) -> Executable:
    if any(parameter.type != OBJECT for parameter in graph.body.arguments):
        raise ValueError("a graph that Python calls takes only objects")
    seconds: dict[str, float] = {}
    with LOCK:
        with timed(seconds, "lower"):
            lowered = lower_graph(graph, cpu_target(backend.host()[1], parallel, fastmath))
            text = str(lowered.module)
        code = linker.object_code(text, lambda: lowered.module, lowered.effort, cache, seconds)
    executable = Executable(code, len(graph.body.arguments), lowered.constants, cache)
    executable.llvm, executable.effort, executable.seconds = text, lowered.effort, seconds | executable.seconds
    return executable

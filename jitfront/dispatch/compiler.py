"""Takes one call through all the stages. Importing this loads the specialiser and LLVM."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jitfront.library
from jitfront.codegen.engine import Executable, compile_graph
from jitfront.dispatch.config import JitConfig
from jitfront.dispatch.ephemerons import classes_among
from jitfront.errors import CompileError
from jitfront.ir.graph import Graph, Region
from jitfront.ir.records import dataclass
from jitfront.ir.transforms import optimise
from jitfront.ir.transforms.speculation import speculate
from jitfront.specialise.policy import History, Policy
from jitfront.specialise.program import Specialised, specialise
from jitfront.specialise.registry import is_standard

checking = False
"""Whether to verify each graph, and to raise the compiler's own faults. The tests turn it on."""


@dataclass(eq=False)
class Variant:
    executable: Executable
    found: Specialised
    seconds: dict[str, float]
    compile_general: Callable[[], Executable] | None = None
    general: Executable | None = None
    """The code for calls that `executable` finds `UNUSUAL`, once there has been one."""
    is_twin: bool = False

    @cached_property
    def classes(self) -> list[type]:
        """The users' own, among its constants."""
        return [cls for cls in classes_among(self.executable.record) if not is_standard(str(cls.__module__))]


def compile_variant(bound: Sequence[Any], config: JitConfig, policy: Policy, history: History) -> Variant:
    start = time.perf_counter()
    jitfront.library.finish_loading()
    found = _specialise(bound, policy, history)
    specialised = time.perf_counter()
    general = Graph(found.graph.name, Region(found.graph.body.arguments, list(found.graph.body.ops)))
    usual = speculate(general, None if policy.specs else bound)  # a signature promises one compilation
    found.graph = usual or found.graph
    graph = optimise(found.graph, check=checking)
    seconds = {"specialise": specialised - start, "passes": time.perf_counter() - specialised}
    generate = partial(compile_graph, parallel=config.parallel, fastmath=config.fastmath, cache=config.cache)
    executable = generate(graph)
    compile_general = (lambda: generate(optimise(general, check=checking))) if usual else None
    return Variant(executable, found, seconds | executable.seconds, compile_general)


def _specialise(bound: Sequence[Any], policy: Policy, history: History) -> Specialised:
    """A symbolic int can open a branch that does not compile; then it is better left constant."""
    for narrower in ({"generalise_all": False}, {"generalise_all": False, "generalise": False}):
        try:
            return specialise(bound, policy, history)
        except CompileError:
            if not (policy.generalise_all or (policy.generalise and history.changes)):
                raise
            policy = replace(policy, **narrower)  # type: ignore[arg-type]
    return specialise(bound, policy, history)

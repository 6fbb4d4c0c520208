"""Takes one call through all the stages. Importing this loads the specialiser and LLVM."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jitfront.library
from jitfront.codegen.engine import compile_graph
from jitfront.dispatch.config import JitConfig
from jitfront.dispatch.variant import Variant
from jitfront.errors import CompileError
from jitfront.ir.transforms import optimise
from jitfront.ir.transforms.speculation import speculate
from jitfront.specialise.policy import History, Policy
from jitfront.specialise.program import Specialised, specialise

checking = False
"""Whether to verify each graph, and to raise the compiler's own faults. The tests turn it on."""


class Compilation(NamedTuple):
    """A new variant, and what only reports need. The rest is dropped once they have been made."""

    variant: Variant
    found: Specialised
    seconds: dict[str, float]


def compile_variant(bound: Sequence[Any], config: JitConfig, policy: Policy, history: History) -> Compilation:
    start = time.perf_counter()
    jitfront.library.finish_loading()
    found = _specialise(bound, policy, history)
    specialised = time.perf_counter()
    general = found.graph
    usual = speculate(general, None if policy.specs else bound)  # a signature promises one compilation
    found = found._replace(graph=usual or general)
    graph = optimise(found.graph, check=checking)
    seconds = {"specialise": specialised - start, "passes": time.perf_counter() - specialised}
    generate = partial(compile_graph, parallel=config.parallel, fastmath=config.fastmath, cache=config.cache)
    executable = generate(graph)
    variant = Variant(executable, found.guards, found.provenance, found.assessment)
    if usual:
        variant.compile_general = lambda: generate(optimise(general, check=checking))
    return Compilation(variant, found, seconds | executable.seconds)


def _specialise(bound: Sequence[Any], policy: Policy, history: History) -> Specialised:
    """A symbolic int can open a branch that does not compile; then it is better left constant."""
    for narrower in (policy._replace(generalise_all=False), policy._replace(generalise_all=False, generalise=False)):
        try:
            return specialise(bound, policy, history)
        except CompileError:
            if not (policy.generalise_all or (policy.generalise and history.changes)):
                raise
            policy = narrower
    return specialise(bound, policy, history)

"""Takes one call through all the stages. Importing this loads the specialiser and LLVM."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import jitfront.library
from jitfront import switches
from jitfront.codegen.engine import compile_graph
from jitfront.codegen.executable import Executable
from jitfront.codegen.remarks import listening
from jitfront.dispatch.config import JitConfig
from jitfront.dispatch.variant import Compilation, Variant
from jitfront.errors import CompileError
from jitfront.ir import ops
from jitfront.ir.graph import Graph, Region, Value
from jitfront.ir.ranges import Affine
from jitfront.ir.transforms import optimise
from jitfront.ir.transforms.speculation import speculate
from jitfront.ir.types import OBJECT
from jitfront.specialise.guards import Expects
from jitfront.specialise.policy import History, Policy
from jitfront.specialise.program import Specialised, specialise
from jitfront.specialise.sources import IsNotNegative, Source, Transient


def compile_variant(
    bound: Sequence[Any], config: JitConfig, policy: Policy, history: History, speculates: bool = True
) -> Compilation:
    """Code that `speculates` may find a call `UNUSUAL`."""
    start = time.perf_counter()
    jitfront.library.finish_loading()
    found = _specialise(bound, policy, history)
    specialised = time.perf_counter()
    if speculates:
        tested: list[Affine] = []
        steady = [x for x, source in found.symbols.items() if policy.generalise_all and source not in history.changes]
        example = None if policy.specs else bound  # a signature promises one compilation
        usual = speculate(found.graph, example, tested, steady)
        found.provenance.valued += _questions_for(tested, found)
        found = found._replace(graph=usual or found.graph)
    graph = optimise(found.graph, check=switches.checking)
    seconds = {"specialise": specialised - start, "passes": time.perf_counter() - specialised}
    with listening() as remarks:
        executable = compile_graph(graph, parallel=config.parallel, fastmath=config.fastmath, cache=config.cache)
    variant = Variant(executable, found.guards, found.provenance, found.assessment)
    return Compilation(variant, found, seconds | executable.seconds, remarks)


def _questions_for(tested: Sequence[Affine], found: Specialised) -> list[Source]:
    """What another call must have in common with this one, to have the same sizes guessed."""
    if any(not form.terms.keys() <= found.symbols.keys() for form in tested):
        return [guard.source for guard in found.guards if guard.kind is Expects.SYMBOLIC_INT and guard.source]
    forms = dict.fromkeys((form.constant, tuple(form.terms.items())) for form in tested)
    return [IsNotNegative(constant, tuple((found.symbols[x], k) for x, k in terms)) for constant, terms in forms]


def always_plain(parameters: int, config: JitConfig) -> Executable:
    """Code with no guards, which has every call run in Python."""
    body = Region([Value(OBJECT) for _ in range(parameters)], [ops.Plain()])
    return compile_graph(Graph("plain", body), cache=config.cache)


def _specialise(bound: Sequence[Any], policy: Policy, history: History) -> Specialised:
    """A symbolic int can open a branch that does not compile; then it is better left constant."""
    try:
        return specialise(bound, policy, history)
    except CompileError:
        if not (policy.generalise_all or (policy.generalise and history.changes)):
            raise
    narrower = policy._replace(generalise_all=False, generalise=policy.generalise and policy.generalise_all)
    found = _specialise(bound, narrower, history)
    found.provenance.seen.append(Transient("what a failed compilation has seen"))
    return found

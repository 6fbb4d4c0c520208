"""Makes a graph faster without changing what it does. `docs/ir.md` describes each pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jitfront.ir.graph import Graph
from jitfront.ir.transforms.analyses import Analyses
from jitfront.ir.transforms.clamping import clamp_indices
from jitfront.ir.transforms.cse import eliminate_common_subexpressions
from jitfront.ir.transforms.dead_code import remove_dead_code
from jitfront.ir.transforms.fusion import fuse
from jitfront.ir.transforms.licm import hoist_invariants
from jitfront.ir.transforms.loop_vectorisation import vectorise_loops
from jitfront.ir.transforms.node_splitting import split_nodes
from jitfront.ir.transforms.parallelisation import parallelise_loops
from jitfront.ir.transforms.rebuild import rebuilt
from jitfront.ir.transforms.reuse import reuse_arrays
from jitfront.ir.transforms.tiling import tile
from jitfront.ir.transforms.time_tiling import tile_time_steps
from jitfront.ir.transforms.unroll_and_jam import jam_reductions
from jitfront.ir.transforms.unrolling import unroll

Pass = Callable[[Analyses], Graph | None]
"""Gives the changed graph, which may hold dead code, or None. The first pass copies it, so later ones may edit it."""

PASSES: tuple[Pass, ...] = (
    eliminate_common_subexpressions,
    hoist_invariants,
    fuse,
    reuse_arrays,
    unroll,
    vectorise_loops,
    split_nodes,
    parallelise_loops,
    tile_time_steps,
    tile,
    jam_reductions,
    clamp_indices,
)


def optimise(graph: Graph, check: bool = False, passes: Sequence[Pass] = PASSES) -> Graph:
    """A new graph; `graph` stays as it is. With `check`, it is verified at the start and after every pass."""
    if check:
        _verify(graph, "at the start")
    return rebuilt(graph, lambda each: _run_passes(each, check, passes))  # the first pass always copies


def _run_passes(graph: Graph, check: bool, passes: Sequence[Pass]) -> Graph:
    analyses = Analyses(graph)
    for run in passes:
        if (changed := run(analyses)) is None:
            continue
        analyses = Analyses(remove_dead_code(changed))
        if check:
            _verify(changed, f"after {run.__name__}")
    return analyses.graph


def _verify(graph: Graph, when: str) -> None:
    from jitfront.ir.verify import InvalidGraph, verify  # a user's call does not check

    try:
        verify(graph)
    except InvalidGraph as error:
        raise InvalidGraph(f"{when}: {error}") from None

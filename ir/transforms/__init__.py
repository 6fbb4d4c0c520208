"""Makes a graph faster without changing what it does. `docs/ir.md` describes each pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jitfront.ir.graph import Graph
from jitfront.ir.transforms.clamping import clamp_indices
from jitfront.ir.transforms.cse import share
from jitfront.ir.transforms.dead_code import remove_dead_code
from jitfront.ir.transforms.fusion import fuse
from jitfront.ir.transforms.if_conversion import flatten_loops
from jitfront.ir.transforms.licm import keep_invariants
from jitfront.ir.transforms.loop_vectorisation import lift_loops
from jitfront.ir.transforms.operands import copy_small_operands
from jitfront.ir.transforms.parallelisation import spread_loops
from jitfront.ir.transforms.reuse import reuse_arrays
from jitfront.ir.transforms.tiling import run_in_blocks
from jitfront.ir.transforms.unroll_and_jam import batch_turns
from jitfront.ir.transforms.unrolling import unroll
from jitfront.ir.verify import InvalidGraph, verify

Pass = Callable[[Graph], Graph]

# The first always makes a new graph, so the others are free to edit theirs.
PASSES: tuple[Pass, ...] = (
    share,
    remove_dead_code,
    keep_invariants,
    fuse,
    reuse_arrays,
    unroll,
    flatten_loops,
    lift_loops,
    copy_small_operands,
    spread_loops,
    run_in_blocks,
    batch_turns,
    clamp_indices,
)


def optimise(graph: Graph, check: bool = False, passes: Sequence[Pass] = PASSES) -> Graph:
    """A new graph; `graph` stays as it is. With `check`, it is verified at the start and after every pass."""
    if check:
        verify(graph)
    better = {each: _run_passes(each, check, passes) for each in graph.with_callees()}
    if len(better) > 1:
        for call in (op for each in better.values() for op in each.body.walk() if op.name == "call"):
            call.attributes["function"] = better[call.attributes["function"]]
    return better[graph]


def _run_passes(graph: Graph, check: bool, passes: Sequence[Pass]) -> Graph:
    for run in passes:
        graph = run(graph)
        if check:
            try:
                verify(graph)
            except InvalidGraph as error:
                raise InvalidGraph(f"after {run.__name__}: {error}") from None
    return graph

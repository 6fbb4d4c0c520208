"""Gives a graph a second version, in which the short symbolic sizes of the first call are constants.

Three coordinates or four channels rarely change, and as constants they are unrolled and kept in registers. Both
versions are compiled together, so a call with other sizes waits for nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence

from jitfront.ir import ops
from jitfront.ir.analysis.cost import UNKNOWN_SIZE, CostModel, repeats
from jitfront.ir.builder import TRUE, as_value
from jitfront.ir.graph import Graph, Op, Value
from jitfront.ir.structure import reached
from jitfront.ir.transforms.rebuild import Rebuilder
from jitfront.ir.types import ArrayType

SHORT_SIZE = 16
_LEAST_WORK = 1 << 15  # elements, over all kernels
_MOST_OPS = 4000  # of a graph that is worth compiling twice


def sizes_to_version(graph: Graph, inputs: Collection[Value], is_short: Callable[[Value], bool]) -> list[Value]:
    """The inputs that size an array and are short, if the graph is small and likely to do much work."""
    everything = list(graph.body.walk())
    if len(everything) > _MOST_OPS:
        return []
    sizes = [size for op in everything if isinstance(op, (ops.Kernel, ops.Alloc)) for size in op.sizes]
    sizing = reached(sizes, lambda x: x.op.operands if isinstance(x.op, ops.ScalarOp) else None)
    short = [x for x in inputs if (x in sizing or x.made_by(ops.Dim)) and is_short(x)]
    if not short:
        return []
    costs = CostModel(graph, dict.fromkeys(short, SHORT_SIZE))

    def work(op: Op) -> float:
        if op.region is None:
            return 0
        times = UNKNOWN_SIZE if isinstance(op, ops.Loop) else math.prod(map(costs.size, repeats(op)))
        return times * max(sum(map(work, op.region.ops)), isinstance(op, ops.Kernel))

    return short if sum(map(work, graph.body.ops)) >= _LEAST_WORK else []


def copy_in_versions(copier: Rebuilder, body: Sequence[Op], sizes: Mapping[Value, int]) -> None:
    """Copy the end of a graph: first for the case that these old values have these sizes, and then for any."""
    builder, general = copier.builder, dict(copier.new)
    constants = {general[old]: as_value(size) for old, size in sizes.items()}
    if (matches := builder.all(*(builder.equal(*pair) for pair in constants.items()))) != TRUE:
        with builder.when(matches):
            substitute(copier, constants)
            copier.copy(body)
        copier.new.update(general)
    copier.copy(body)


def substitute(copier: Rebuilder, equal: Mapping[Value, Value]) -> None:
    """In all that is copied from now on, some of the copy's integers give way to others, in the arrays' shapes too."""
    builder = copier.builder
    for old, new in copier.new.items():
        if new in equal:
            copier.new[old] = equal[new]
        elif isinstance(new.type, ArrayType) and not equal.keys().isdisjoint(shape := builder.shape(new)):
            copier.new[old] = builder.sized(new, [equal.get(size, size) for size in shape])

"""Node splitting: breaks a `fill`'s anti-dependence on a row or column of its own destination, by copying that first.

Otherwise `a -= a[0]` would have to compute all its elements into scratch memory.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from jitfront.ir import ops
from jitfront.ir.analysis.dependence import accesses
from jitfront.ir.graph import Graph, Op, Value
from jitfront.ir.ranges import affine
from jitfront.ir.transforms.analyses import Analyses
from jitfront.ir.transforms.rebuild import Rebuilder

_LEAST_ELEMENTS = 1024


def split_nodes(analyses: Analyses) -> Graph | None:
    fills = (op for op in analyses.all(ops.Fill) if len(op.sizes) > 1)
    loads = {fill: found for fill in fills if (found := _lower_rank_loads(fill))}
    return _Splitter(analyses.graph, loads).run() if loads else None


def _lower_rank_loads(fill: ops.Fill) -> dict[ops.Load, list[Value]]:
    """The loads of the destination that move along some of the axes but not all, each with those axes."""
    axes = [axis for axis, size in zip(fill.body.arguments, fill.sizes) if size.high > 1]
    if math.prod(size.high for size in fill.sizes) < _LEAST_ELEMENTS:
        return {}
    (written, *reads), first_inside, found = accesses([fill]), fill.body.arguments[0].serial, {}
    for read in reads:
        inner = {x for form in read.indices if form for x in form.terms if x.serial >= first_inside}
        if isinstance(read.op, ops.Load) and read.array is written.array and inner and inner < set(axes):
            found[read.op] = [axis for axis in axes if axis in inner]
    return {load: along for load, along in found.items() if load in fill.body.ops}


class _Splitter(Rebuilder):
    def __init__(self, graph: Graph, loads: dict[ops.Fill, dict[ops.Load, list[Value]]]) -> None:
        super().__init__(graph)
        self.loads = loads
        self.copies: dict[Op, tuple[Value, list[Value]]] = {}

    def build(self, op: Op) -> Sequence[Value]:
        if op in self.copies:
            copy, axes = self.copies[op]
            return [self.builder.load(copy, self.values(axes))]
        if isinstance(op, ops.Fill):
            self.copies = {load: (self._copy(op, load, axes), axes) for load, axes in self.loads.get(op, {}).items()}
        return super().build(op)

    def _copy(self, fill: ops.Fill, load: ops.Load, axes: list[Value]) -> Value:
        builder, sizes = self.builder, dict(zip(fill.body.arguments, self.values(fill.sizes)))
        has_elements = builder.has_elements(sizes.values())

        def element(indices: list[Value]) -> Value:
            self.new.update(zip(axes, indices))
            return builder.load(self.new[load.array], [self.total(affine(x)) for x in load.indices])

        return builder.map([builder.select(has_elements, sizes[axis], 0) for axis in axes], element)

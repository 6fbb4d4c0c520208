"""Turns kernels of a few elements into scalar code. An array that is then only stored to and loaded from disappears."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Sequence

from jitfront.ir import ops
from jitfront.ir.analysis.cost import scalar_cost
from jitfront.ir.builder import as_value, constant, known
from jitfront.ir.graph import Graph, Op, Region, Value
from jitfront.ir.structure import inputs_of
from jitfront.ir.transforms.analyses import Analyses
from jitfront.ir.transforms.cse import forward_stores
from jitfront.ir.transforms.rebuild import Rebuilder

_MOST_ELEMENTS = 16
_MOST_WORK = 320  # it bounds the code, and leaves costly functions of many elements to vectors
_ADDED_IN_ORDER = 7  # NumPy adds more than this many pairwise


def unroll(analyses: Analyses) -> Graph | None:
    if not (tiny := set(filter(is_tiny, analyses.all(ops.Kernel)))):
        return None
    renamed: dict[Value, Value] = {}
    new = _unroll_in(analyses.graph.body, tiny, renamed)
    for op in analyses.graph.body.walk():
        for place, operand in enumerate(op.operands):
            if operand.op in tiny:
                op.operands[place] = renamed[operand]
                new.append(op)
    return forward_stores(Analyses(analyses.graph), new)  # which also simplifies them


def _unroll_in(region: Region, tiny: Container[Op], renamed: dict[Value, Value]) -> list[Op]:
    """In place. Gives the new statements."""
    olds, region.ops, new = region.ops, [], list[Op]()
    for op in olds:
        if isinstance(op, ops.Kernel) and op in tiny:
            unroller = _Unroller(Graph("scratch", Region()))
            unroller.builder.region, unroller.builder.location = region, op.location
            unroller.new = {x: renamed.get(x, x) for x in inputs_of(op)}
            start = len(region.ops)
            renamed.update(zip(op.results, unroller.kernel(op)))
            new += region.ops[start:]
            continue
        region.ops.append(op)
        if op.region is not None and not isinstance(op, ops.Kernel):
            new += _unroll_in(op.region, tiny, renamed)
    return new


def is_tiny(kernel: Op) -> bool:
    return _work(kernel) <= _MOST_WORK or (isinstance(kernel, ops.Map) and all(known(x) == 1 for x in kernel.sizes))


def _work(op: Op) -> float:
    if not isinstance(op, ops.Kernel):
        return scalar_cost(op)
    sizes = [known(size) for size in op.sizes]
    if None in sizes or not 0 < math.prod(sizes) <= _MOST_ELEMENTS:
        return math.inf
    return float(math.prod(sizes) * sum(map(_work, op.body.ops)))


class _Unroller(Rebuilder):
    def kernel(self, op: ops.Kernel) -> Sequence[Value]:
        builder = self.builder
        if builder.kernel is not None or not is_tiny(op):
            return super().kernel(op)
        grid = list(itertools.product(*(map(as_value, range(known(size))) for size in op.sizes)))
        elements = [self.element(op, indices) for indices in grid]
        if isinstance(op, ops.Reduce):
            total = self._combine(op.kind, elements)
            if op.kind in ("add", "multiply"):  # starting from the identity changes -0.0 and complex infinities
                total = builder.apply(op.kind, constant(1 if op.kind == "multiply" else 0, total.scalar_type), total)
            return [total]
        array = self.value(op.array) if isinstance(op, ops.Fill) else builder.alloc(op.result.array_type, op.sizes)
        for indices, element in zip(grid, elements):
            builder.store(array, element, indices)
        return [] if isinstance(op, ops.Fill) else [array]

    def _combine(self, kind: ops.Reducer, elements: Sequence[Value]) -> Value:
        if len(elements) == 1:
            return elements[0]
        split = -1 if len(elements) <= _ADDED_IN_ORDER else len(elements) // 2
        return self.builder.apply(kind, self._combine(kind, elements[:split]), self._combine(kind, elements[split:]))

"""Turns kernels of a few elements into scalar code. An array that is then only stored to and loaded from disappears."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from jitfront.ir.builder import as_value, constant, known
from jitfront.ir.graph import Graph, Op, Value
from jitfront.ir.ops import ELEMENTWISE, KERNELS
from jitfront.ir.structure import body, kernel_sizes, statements
from jitfront.ir.transforms.cse import share
from jitfront.ir.transforms.dead_code import remove_dead_code
from jitfront.ir.transforms.rebuild import Rebuilder

_MOST_ELEMENTS = 16
_MOST_WORK = 320  # it bounds the code, and leaves costly functions of many elements to vectors
_ADDED_IN_TURN = 7  # NumPy adds more than this many pairwise


def unroll(graph: Graph) -> Graph:
    if not any(op.name in KERNELS and is_tiny(op) for op in statements(graph.body)):
        return graph
    return remove_dead_code(share(_Unroller(graph).run()))


def is_tiny(kernel: Op) -> bool:
    return _work(kernel) <= _MOST_WORK or (kernel.name == "map" and all(known(x) == 1 for x in kernel.operands))


def _work(op: Op) -> float:
    if op.name not in KERNELS:
        return ELEMENTWISE[op.name].cost if op.name in ELEMENTWISE else 1
    sizes = [known(size) for size in kernel_sizes(op)]
    if None in sizes or not 0 < math.prod(sizes) <= _MOST_ELEMENTS:
        return math.inf
    return float(math.prod(sizes) * sum(map(_work, body(op).ops)))


class _Unroller(Rebuilder):
    def kernel(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        builder = self.builder
        if builder.kernel is not None or not is_tiny(op):
            return super().kernel(op, operands)
        grid = list(itertools.product(*(map(as_value, range(known(size))) for size in kernel_sizes(op))))
        elements = [self.element(op, indices) for indices in grid]
        if op.name == "reduce":
            kind, total = op.attributes["kind"], self._combine(op.attributes["kind"], elements)
            if kind in ("add", "multiply"):  # the identity shows in -0.0, and in complex infinities
                total = builder.apply(kind, constant(kind == "multiply", total.scalar_type), total)
            return [total]
        array = operands[0] if op.name == "fill" else builder.alloc(op.result.array_type, operands)
        for indices, element in zip(grid, elements):
            builder.store(array, element, indices)
        return [array] if op.name == "map" else []

    def _combine(self, kind: str, elements: Sequence[Value]) -> Value:
        if len(elements) == 1:
            return elements[0]
        split = -1 if len(elements) <= _ADDED_IN_TURN else len(elements) // 2
        return self.builder.apply(kind, self._combine(kind, elements[:split]), self._combine(kind, elements[split:]))

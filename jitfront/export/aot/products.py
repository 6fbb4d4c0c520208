"""Turns matrix products into kernels, since a built library has no BLAS to call."""

from __future__ import annotations

from collections.abc import Sequence

from jitfront.ir import ops
from jitfront.ir.builder import FALSE
from jitfront.ir.graph import Graph, Op, Value
from jitfront.ir.transforms.rebuild import Rebuilder, rebuilt


def expand_products(graph: Graph) -> Graph:
    return rebuilt(graph, lambda each: _Expander(each).run())


class _Expander(Rebuilder):
    def build(self, op: Op) -> Sequence[Value]:
        if not isinstance(op, ops.Gufunc):
            return super().build(op)
        b, (result, left, right) = self.builder, self.values([op.array, *op.inputs])
        inner = b.dim(left, 1)

        def element(at: list[Value]) -> Value:
            return b.reduce("add", [inner], lambda k: b.multiply(b.load(left, [at[0], *k]), b.load(right, [*k, at[1]])))

        b.fill(result, element)
        return [FALSE]  # the 'invalid' flag

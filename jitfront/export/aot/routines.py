"""Replaces NumPy's loops, which a built library cannot call: products by kernels, and the rest by our own routines."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from jitfront.export.saved import extraction
from jitfront.export.saved.copying import typed_as
from jitfront.export.saved.program import PRODUCT
from jitfront.ir import ops
from jitfront.ir.builder import FALSE
from jitfront.ir.graph import Graph, Op, Value
from jitfront.ir.transforms.rebuild import Rebuilder, rebuilt
from jitfront.ir.types import BOOL
from jitfront.library.numerics import elimination
from jitfront.signature import Spec


def without_gufuncs(graph: Graph) -> Graph:
    return rebuilt(graph, lambda each: _Expander(each).run())


class _Expander(Rebuilder):
    def build(self, op: Op) -> Sequence[Value]:
        if not isinstance(op, ops.Gufunc):
            return super().build(op)
        b, arrays = self.builder, self.values(op.operands)
        if op.ufunc != PRODUCT:
            specs = (Spec((None,) * x.array_type.rank, x.array_type.element.dtype) for x in arrays)
            routine = _routine(op.ufunc.partition(":")[2], *specs)
            given = [typed_as(b, x, parameter.array_type) for x, parameter in zip(arrays, routine.body.arguments)]
            return b.emit(ops.Call(given, routine), BOOL, BOOL).results[1:]
        result, left, right = arrays
        inner = b.dim(left, 1)

        def element(at: list[Value]) -> Value:
            return b.reduce("add", [inner], lambda k: b.multiply(b.load(left, [at[0], *k]), b.load(right, [*k, at[1]])))

        b.fill(result, element)
        return [FALSE]  # the 'invalid' flag


@functools.cache
def _routine(name: str, *specs: Spec) -> Graph:
    """A graph to call, which gives the loop's 'invalid' flag."""
    program = extraction.extract(getattr(elimination, name), specs)
    for op in program.graph.body.walk():
        if isinstance(op, ops.Return) and (box := op.value.made_by(ops.Box)):
            op.become(ops.Give(box.values))  # which leaves the box as dead code
    return without_gufuncs(program.graph)

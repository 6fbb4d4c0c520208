"""Takes out of a varying kernel what its lanes can share: costly uniform values, and products with one matrix."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from jitfront.ir import ops
from jitfront.ir.analysis.cost import kernel_cost
from jitfront.ir.arrays import ArrayBuilder, ViewLayout
from jitfront.ir.autodiff.linear import ONE, ZERO, gufunc
from jitfront.ir.batching.divergence import Divergence
from jitfront.ir.batching.expressions import Expressions, unmasked, used_by
from jitfront.ir.batching.widening import PRODUCT
from jitfront.ir.graph import Op, Region, Value
from jitfront.ir.structure import statements
from jitfront.ir.types import F32, F64

_WORTH_A_TABLE = 6  # in the units of the cost model: a division
_LEAST_SIDE, _LEAST_PRODUCT = 4, 128  # of a matrix for which BLAS beats a kernel, given many lanes


def factor(body: Region, divergence: Divergence, size: Callable[[Value], float]) -> None:
    """In place, and it leaves dead code. `size` estimates a size."""
    varying, expressions = divergence.statements.intersection(divergence.in_lockstep()), Expressions(divergence)
    for region in (body, *(op.region for op in statements(body) if op.region and not isinstance(op, ops.Kernel))):
        old, region.ops = region.ops, []
        for op in old:
            if isinstance(op, ops.Kernel) and op in varying:
                _Factoring(ArrayBuilder(region, op.location), expressions, size).kernel(op, [])
            region.ops.append(op)


class _Factoring:
    def __init__(self, b: ArrayBuilder, expressions: Expressions, size: Callable[[Value], float]) -> None:
        self.b, self.expressions, self.sizes, self.size = b, expressions, expressions.sizes, size

    def kernel(self, owner: ops.Kernel, outer: list[Value]) -> None:
        expressions, around = self.expressions, outer + owner.body.arguments
        needed = expressions.cone(owner.yielded)
        shared = {x for op in needed if expressions.varies(op.result) for x in used_by(op)}
        for op in [op for op in owner.body.ops if op in needed]:
            if not expressions.varies(op.result):
                is_float = op.result.scalar_type.kind in "fc"
                if (
                    is_float
                    and op.result in shared
                    and sum(map(self._cost, expressions.cone(op.result))) >= _WORTH_A_TABLE
                ):
                    op.become(ops.Load(*expressions.table(self.b, op.result, around)))
            elif isinstance(op, ops.Reduce):
                self.kernel(op, around)
                if op.kind == "add" and op.result.type in (F32, F64):
                    self._products(op, owner.body, around)

    def _cost(self, op: Op) -> float:
        if isinstance(op, ops.Reduce):
            return math.prod(map(self.size, op.sizes))
        return kernel_cost(op) if isinstance(op, ops.Elementwise) and op.result.scalar_type.kind in "fc" else 0

    def _products(self, op: ops.Reduce, region: Region, around: list[Value]) -> None:
        """Each term of the sum that is a varying vector or matrix times a uniform matrix goes to BLAS."""
        terms = self._terms(op.yielded)
        found = [self._product(op, term, around) for term in terms]
        if not any(found):
            return
        b, inner = ArrayBuilder(Region(), op.location), op.body.ops
        parts = [b.load(*product) for product in found if product]
        if others := [term for term, product in zip(terms, found) if not product]:
            inner.pop()
            with b.inside(op.body):
                b.emit(ops.Yield(functools.reduce(b.add, others)))
            parts.append(b.emit(op.copy(op.operands, op.body), op.result.type).result)
        op.become(ops.Cast(functools.reduce(b.add, parts)))
        self.expressions.adopt(b.region)
        region.ops[region.ops.index(op) : region.ops.index(op)] = b.region.ops

    def _terms(self, value: Value) -> list[Value]:
        if (op := ops.computing(value, "add")) and self.expressions.is_inside(value) and op.left is not op.right:
            return self._terms(op.left) + self._terms(op.right)
        return [value]

    def _product(self, reduction: ops.Reduce, term: Value, around: list[Value]) -> tuple[Value, list[Value]] | None:
        """A matrix of the sums of the term, and where the kernel reads it."""
        b, expressions, inner = self.b, self.expressions, reduction.body.arguments
        op = unmasked(term) or ops.computing(term, "multiply")
        if len(inner) != 1 or op is None or op.function != "multiply" or not expressions.is_inside(op.result):
            return None
        right, left = sorted(op.inputs, key=expressions.varies)
        rows, columns = (expressions.indices_in(around, x) for x in (left, right))
        if expressions.varies(right) or not expressions.varies(left) or len(rows) > 1 or len(columns) != 1:
            return None
        depth, width = (self.size(self.sizes[index]) for index in (*inner, *columns))
        if rows == columns or min(depth, width) < _LEAST_SIDE or depth * width < _LEAST_PRODUCT:
            return None
        occupied = b.has_elements(self.sizes[index] for index in around)  # or else the loads may be out of bounds
        extents = {**self.sizes, inner[0]: b.select(occupied, self.sizes[inner[0]], 0)}
        inputs = [self._matrix(left, rows + inner, extents), self._matrix(right, inner + columns, extents)]
        sizes = [self.sizes[rows[0]] if rows else ONE, self.sizes[columns[0]]]
        product = gufunc(b, PRODUCT, inputs, sizes)

        def element(at: list[Value]) -> Value:
            start = expressions.element(b).at(rows + columns, at[-len(rows + columns) :])
            return b.reduce("add", reduction.sizes, lambda k: start.at(inner, k).value(term))

        if op is not term.op:  # BLAS does not mask zeros, which only shows if something is not finite
            with b.unless(b.reduce("minimum", sizes, lambda at: b.apply("isfinite", b.load(product, at)))):
                b.fill(product, element)
        return product, [rows[0] if rows else ZERO, *columns]

    def _matrix(self, value: Value, indices: Sequence[Value], extents: dict[Value, Value]) -> Value:
        """One index makes a row. A view serves if the value is read along the indices, from a dense array."""
        b, expressions = self.b, self.expressions
        load, sizes = value.made_by(ops.Load), [extents[index] for index in indices]
        moving = [x for x in load.indices if expressions.is_inside(x) or x in self.sizes] if load else []
        if load and load.array.array_type.dense and sorted(moving, key=id) == sorted(indices, key=id):
            array, at = load.array, load.indices
        else:
            array, at = b.map(sizes, lambda k: expressions.element(b).at(indices, k).value(value)), indices
        links = [(place, list(at).index(index), ONE) for place, index in enumerate(indices, 2 - len(indices))]
        return b.view(ViewLayout(array, [ONE, *sizes][-2:], [ZERO if x in indices else x for x in at], links))

"""Takes out of a varying kernel what its lanes can share: costly uniform values, and products with one matrix."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from jitfront.ir import ops
from jitfront.ir.analysis.cost import kernel_cost
from jitfront.ir.arrays import ArrayBuilder, ViewLayout
from jitfront.ir.autodiff.elements import Element
from jitfront.ir.autodiff.linear import ONE, ZERO, gufunc
from jitfront.ir.batching.divergence import Divergence
from jitfront.ir.batching.widening import PRODUCT
from jitfront.ir.builder import known
from jitfront.ir.graph import Op, Region, Value
from jitfront.ir.structure import index_counts, statements
from jitfront.ir.types import F32, F64

_WORTH_A_TABLE = 6  # in the units of the cost model: a division
_LEAST_SIDE, _LEAST_PRODUCT = 4, 128  # of a matrix for which BLAS beats a kernel, given many lanes


def factor(body: Region, divergence: Divergence, size: Callable[[Value], float]) -> None:
    """In place, and it leaves dead code. `size` estimates a size."""
    lockstep = set(divergence.in_lockstep())
    for region in (body, *(op.region for op in statements(body) if op.region and not isinstance(op, ops.Kernel))):
        old, region.ops = region.ops, []
        for op in old:
            if isinstance(op, ops.Kernel) and op in lockstep and op in divergence.statements:
                _Factoring(ArrayBuilder(region, op.location), op, divergence, size).run()
            region.ops.append(op)


class _Factoring:
    def __init__(
        self, b: ArrayBuilder, kernel: ops.Kernel, divergence: Divergence, size: Callable[[Value], float]
    ) -> None:
        self.b, self.kernel, self.size, self.sizes = b, kernel, size, index_counts([kernel])
        self.varying = set(divergence.varying)
        self.depends: dict[Value, frozenset[Value]] = {}  # the indices that each value inside depends on
        self.around: dict[Op, list[Value]] = {}  # the indices that each operation can see
        self._survey(kernel, [])

    def _survey(self, owner: ops.Kernel, outer: list[Value]) -> None:
        indices = outer + owner.body.arguments
        self.depends.update((index, frozenset([index])) for index in owner.body.arguments)
        for op in owner.body.ops[:-1]:
            self.around[op], used = indices, op.operands
            if isinstance(op, ops.Reduce):
                self._survey(op, indices)
                used = [op.yielded]
            self.depends[op.result] = frozenset(i for x in used for i in self.depends.get(x, ()) if i in indices)
            if not self.varying.isdisjoint(used):
                self.varying.add(op.result)

    def run(self) -> None:
        for op in list(self.kernel.body.ops):
            if isinstance(op, ops.Reduce) and op.kind == "add" and op.result.type in (F32, F64):
                self._products(op)
        needed = self._cone(self.kernel.yielded)
        users = [op for op in needed if op.result in self.varying]
        for value in sorted({x for op in users for x in self._used(op)} - self.varying, key=lambda x: x.serial):
            cone = self._cone(value)
            if sum(map(self._cost, cone)) >= _WORTH_A_TABLE and value.scalar_type.kind in "fc":
                self._tabulate(cone[0])

    def _used(self, op: Op) -> Sequence[Value]:
        return [op.yielded] if isinstance(op, ops.Reduce) else op.operands

    def _cone(self, root: Value) -> list[Op]:
        """The operations inside that a value comes from, its own first."""
        found: dict[Op, None] = {}
        pending = [root]
        while pending:
            if (op := pending.pop().op) in self.around and op is not None and op not in found:
                found[op] = None
                pending += self._used(op)
        return list(found)

    def _cost(self, op: Op) -> float:
        if isinstance(op, ops.Reduce):
            return math.prod(map(self.size, op.sizes))
        return kernel_cost(op) if op.result.scalar_type.kind in "fc" and isinstance(op, ops.Elementwise) else 0

    # Tables

    def _element(self) -> Element:
        return Element(self.b, {}, lambda _, x: None if x in self.depends else x)

    def _table(self, value: Value, indices: Sequence[Value], sizes: Sequence[Value]) -> Value:
        return self.b.map(sizes, lambda at: self._element().at(indices, at).value(value))

    def _tabulate(self, op: Op) -> None:
        """The table is empty if the kernel is, since its loads may then be out of bounds."""
        b, indices = self.b, [index for index in self.around[op] if index in self.depends[op.result]]
        occupied = b.has_elements(self.sizes[index] for index in self.around[op] if index not in indices)
        first, *rest = [self.sizes[index] for index in indices] or [ONE]
        op.become(ops.Load(self._table(op.result, indices, [b.select(occupied, first, 0), *rest]), indices or [ZERO]))

    # Products

    def _products(self, op: ops.Reduce) -> None:
        """Each term of the sum that is a varying vector or matrix times a uniform matrix goes to BLAS."""
        terms = self._terms(op.yielded)
        found = {term: product for term in terms if (product := self._product(op, term)) is not None}
        if not found:
            return
        inside = ArrayBuilder(Region(), op.location)
        parts = [inside.load(*product) for product in found.values()]
        if others := [term for term in terms if term not in found]:
            outside = Element(inside, {}, lambda _, x: None if x.op in op.body.ops else x)

            def rest(at: list[Value]) -> Value:
                return _sum(inside, list(map(outside.at(op.body.arguments, at).value, others)))

            parts.append(inside.reduce("add", op.sizes, rest))
        op.become(ops.Cast(_sum(inside, parts)))
        region = self.kernel.body
        region.ops[region.ops.index(op) : region.ops.index(op)] = inside.region.ops
        self.varying.update(array for array, _ in found.values())
        self._survey(self.kernel, [])

    def _terms(self, value: Value) -> list[Value]:
        if (op := ops.computing(value, "add")) and op in self.around and op.left is not op.right:
            return self._terms(op.left) + self._terms(op.right)
        return [value]

    def _product(self, reduction: ops.Reduce, term: Value) -> tuple[Value, list[Value]] | None:
        """A matrix of the sums of the term, and where the kernel reads it."""
        b, inner, outer = self.b, reduction.body.arguments, self.around[reduction]
        if len(inner) != 1 or (op := product_in(term)) is None or not self.depends.keys() >= {*op.inputs}:
            return None
        right, left = sorted(op.inputs, key=self.varying.__contains__)
        rows, columns = ([index for index in outer if index in self.depends[x]] for x in (left, right))
        if right in self.varying or left not in self.varying or len(rows) > 1 or len(columns) != 1 or rows == columns:
            return None
        depth, width = (self.size(self.sizes[index]) for index in (*inner, *columns))
        if min(depth, width) < _LEAST_SIDE or depth * width < _LEAST_PRODUCT:
            return None
        occupied = b.has_elements(self.sizes[index] for index in outer)  # or else the loads may be out of bounds
        extents = {**self.sizes, inner[0]: b.select(occupied, self.sizes[inner[0]], 0)}
        inputs = [self._matrix(left, rows + inner, extents), self._matrix(right, inner + columns, extents)]
        sizes = [self.sizes[rows[0]] if rows else ONE, self.sizes[columns[0]]]
        product = gufunc(b, PRODUCT, inputs, sizes)

        def element(at: list[Value]) -> Value:
            start = self._element().at(rows + columns, at[-len(rows + columns) :])
            return b.reduce("add", reduction.sizes, lambda k: start.at(inner, k).value(term))

        if op is not term.op:  # BLAS does not mask zeros, which only shows if something is not finite
            with b.unless(b.reduce("minimum", sizes, lambda at: b.apply("isfinite", b.load(product, at)))):
                b.fill(product, element)
        return product, [rows[0] if rows else ZERO, *columns]

    def _matrix(self, value: Value, indices: list[Value], extents: dict[Value, Value]) -> Value:
        """One index makes a row."""
        load, sizes = value.made_by(ops.Load), [extents[index] for index in indices]
        if load and sorted(load.indices, key=id) == sorted(indices, key=id) and load.array.array_type.dense:
            array, axes = load.array, list(map(load.indices.index, indices))
        else:
            array, axes = self._table(value, indices, sizes), list(range(len(indices)))
        links = [(place, axis, ONE) for place, axis in enumerate(axes, 2 - len(axes))]
        return self.b.view(ViewLayout(array, [ONE, *sizes][-2:], [ZERO] * len(axes), links))


def product_in(term: Value) -> ops.Elementwise | None:
    """The product that a term is, or that it is unless a factor is zero: then a derivative masks a NaN."""
    if not (select := term.made_by(ops.Select)):
        return ops.computing(term, "multiply")
    product = ops.computing(select.if_false, "multiply")
    return product if product and known(select.if_true) == 0 and _implies_zero(select.condition, product) else None


def _implies_zero(condition: Value, product: ops.Elementwise) -> bool:
    if op := ops.computing(condition, "bitwise_and", "bitwise_or"):
        return (any if op.function == "bitwise_and" else all)(_implies_zero(x, product) for x in op.inputs)
    return bool((op := ops.computing(condition, "equal")) and op.left in product.inputs and known(op.right) == 0)


def _sum(b: ArrayBuilder, terms: Sequence[Value]) -> Value:
    return functools.reduce(b.add, terms)

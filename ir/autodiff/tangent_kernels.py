"""The tangent of a kernel is a kernel over the same indices, which recomputes what it needs of the primal."""

from __future__ import annotations

from collections.abc import Callable

from jitfront.ir import ops
from jitfront.ir.analysis.cost import is_costly
from jitfront.ir.arrays import ArrayBuilder, Body
from jitfront.ir.autodiff.activity import Activity
from jitfront.ir.autodiff.cofactors import other_factors
from jitfront.ir.autodiff.elements import Element
from jitfront.ir.autodiff.rules import if_attained, result_tangent, scaled
from jitfront.ir.autodiff.surrogates import has_surrogate
from jitfront.ir.builder import Builder, constant, known
from jitfront.ir.graph import Op, Value
from jitfront.ir.structure import index_counts

Tangents = Callable[[Value], Value | None]
"""Gives the tangent of a value, or None if that is zero."""


def scalar_tangent(b: Builder, op: Op, tangent_of: Tangents, primal: Callable[[Value], Value] = lambda x: x) -> Value:
    """Any tangent may be infinite where the result is not, as after a root or an overflow. So all are steep."""

    def moving(value: Value) -> Value | None:
        tangent = tangent_of(value)
        return None if tangent is None or known(tangent) == 0 else tangent

    zero = constant(0, op.result.scalar_type)
    if isinstance(op, ops.Select) and not has_surrogate(op):  # the rule would give two selects and their sum
        return b.select(primal(op.condition), moving(op.if_true) or zero, moving(op.if_false) or zero)
    return result_tangent(b, op, moving, lambda _: True, primal) or zero


class KernelTangent:
    """It is built before a `fill`, and right after any other kernel."""

    def __init__(self, b: ArrayBuilder, kernel: ops.Kernel, activity: Activity, outer: Tangents) -> None:
        self.b, self.kernel, self.activity, self._outer = b, kernel, activity, outer
        self._inside = {op.result for op in kernel.body.walk() if op.results}
        self._sizes = index_counts([kernel])
        self._start = Element(b, {}, self._kept)
        loads = (op for op in kernel.body.walk() if isinstance(op, ops.Load) and op.result in activity)
        self._arrays = {op.array: outer(op.array) for op in loads}
        self._others: dict[Op, tuple[Value, list[Value]]] = {}  # for each product, a table and its indices
        self._tabulate_products(kernel, [])

    def body(self) -> Body:
        """The elements of the tangent of a `map` or `fill`."""
        return lambda at: self._yielded(self.kernel, self._start.at(self.kernel.body.arguments, at), {})

    def total(self) -> Value:
        """The tangent of a `reduce`."""
        assert isinstance(self.kernel, ops.Reduce)
        return self._reduction(self.kernel, self._start, {})

    def _kept(self, element: Element, value: Value) -> Value | None:
        """What is not recomputed: values from outside, and a costly element of a map."""
        kernel = self.kernel
        if value not in self._inside:
            return value
        if isinstance(kernel, ops.Map) and value is kernel.yielded and value.op and is_costly(value.op):
            return self.b.load(kernel.result, [element.value(index) for index in kernel.body.arguments])
        return None

    def _tabulate_products(self, owner: ops.Kernel, outer: list[Value]) -> None:
        """A factor's slope is the product of the others. That takes loops, which no kernel can hold."""
        b, indices = self.b, outer + owner.body.arguments
        if isinstance(owner, ops.Reduce) and owner.kind == "multiply" and owner.result in self.activity:
            sizes = [self._sizes[index] for index in indices]
            factors = b.map(sizes, lambda at: self._start.at(indices, at).value(owner.yielded))
            self._others[owner] = other_factors(b, factors, len(outer)), indices
        for op in owner.body.ops:
            if isinstance(op, ops.Reduce):
                self._tabulate_products(op, indices)

    def _yielded(self, owner: ops.Kernel, element: Element, around: dict[Value, Value]) -> Value:
        """The tangent of one element. `around` holds the tangents of the kernels that enclose this one."""
        b, found = self.b, dict(around)

        def tangent_of(value: Value) -> Value | None:
            return found.get(value) if value in self._inside else self._outer(value)

        for op in owner.body.ops[:-1]:
            if isinstance(op, ops.Reduce):
                element.value(op.result)  # here, and not again in each iteration of a later reduction
            if op.result not in self.activity:
                continue
            if isinstance(op, ops.Reduce):
                found[op.result] = self._reduction(op, element, found)
            elif not isinstance(op, ops.Load):
                found[op.result] = scalar_tangent(b, op, tangent_of, element.value)
            elif (array := self._arrays[op.array]) is not None:
                found[op.result] = b.load(array, [element.value(index) for index in op.indices])
        return tangent_of(owner.yielded) or constant(0, owner.yielded.scalar_type)

    def _reduction(self, op: ops.Reduce, element: Element, around: dict[Value, Value]) -> Value:
        b, type = self.b, op.result.scalar_type

        def summed(term: Callable[[Element], Value]) -> Value:
            return b.reduce("add", op.sizes, lambda at: term(element.at(op.body.arguments, at)))

        def tangent(inner: Element) -> Value:
            return self._yielded(op, inner, around)

        if op.kind == "add":
            return summed(tangent)
        if op.kind == "multiply":
            others, indices = self._others[op]
            return summed(lambda e: scaled(b, tangent(e), b.load(others, [e.value(index) for index in indices])))
        extreme = element.value(op.result)
        ties = summed(lambda e: if_attained(b, e.value(op.yielded), extreme, constant(1, type)))
        return scaled(b, summed(lambda e: if_attained(b, e.value(op.yielded), extreme, tangent(e))), ties, "divide")

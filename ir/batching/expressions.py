"""The values inside kernels as formulas, which can be combined and then built anywhere."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.elements import Element
from jitfront.ir.autodiff.linear import ONE, ZERO
from jitfront.ir.autodiff.rules import FinalBuilder
from jitfront.ir.batching.divergence import Divergence
from jitfront.ir.builder import known
from jitfront.ir.graph import Op, Region, Value, walk
from jitfront.ir.structure import index_counts, statements


class _Scratch(FinalBuilder):
    """What it builds is in no graph."""

    def __init__(self, inside: set[Op]) -> None:
        super().__init__(Region())
        self.kernel, self._inside = self.region, inside

    def append(self, op: Op) -> None:
        self._inside.add(op)


class Expressions:
    def __init__(self, divergence: Divergence) -> None:
        kernels = [op for op in statements(divergence.body) if isinstance(op, ops.Kernel)]
        self.sizes = index_counts(kernels)  # of each index
        self._divergence, self._inside = divergence, {op for kernel in kernels for op in kernel.body.walk()}
        self._depends: dict[Value, frozenset[Value]] = {}

    def scratch(self) -> ArrayBuilder:
        """A builder of more formulas."""
        return _Scratch(self._inside)

    def is_inside(self, value: Value) -> bool:
        return value.op in self._inside

    def depends(self, value: Value) -> frozenset[Value]:
        """The indices that it changes with, among which is that of the loop if it varies."""
        if value in self.sizes:
            return frozenset([value])
        if (op := value.op) is None or op not in self._inside:
            return frozenset([self._divergence.index] if value in self._divergence.varying else ())
        if value not in self._depends:
            found = frozenset[Value]().union(*map(self.depends, used_by(op)))
            self._depends[value] = found.difference(op.region.arguments) if op.region else found
        return self._depends[value]

    def varies(self, value: Value) -> bool:
        return self._divergence.index in self.depends(value)

    def indices_in(self, indices: Sequence[Value], *values: Value) -> list[Value]:
        return [index for index in indices if any(index in self.depends(value) for value in values)]

    def cone(self, *values: Value) -> list[Op]:
        """The operations of their formulas."""
        found: dict[Op, None] = {}
        pending = list(values)
        while pending:
            if (op := pending.pop().op) is not None and op in self._inside and op not in found:
                found[op] = None
                pending += used_by(op)
        return list(found)

    def arrays_in(self, *values: Value) -> list[Value]:
        return [op.array for op in self.cone(*values) if isinstance(op, ops.Load)]

    def varying_operations(self, kernel: ops.Kernel) -> int:
        return sum(self.varies(op.result) for op in self.cone(kernel.yielded))

    def adopt(self, added: Iterable[Op]) -> None:
        """Note operations that were put into a kernel."""
        self._inside.update(walk(added))

    def sum_over(self, indices: Sequence[Value], value: Value) -> Value:
        body = Region(list(indices), [ops.Yield(value)])
        self._inside.add(op := ops.Reduce([self.sizes[index] for index in indices], body, "add").giving(value.type))
        return op.result

    def element(self, b: ArrayBuilder) -> Element:
        return Element(b, {}, lambda _, x: None if x.op in self._inside else x)

    def table(self, b: ArrayBuilder, value: Value, around: Sequence[Value]) -> tuple[Value, list[Value]]:
        """An array of a value at the indices that it changes with, and where to read it.

        It is empty if there are no indices `around` the value, since its loads may then be out of bounds.
        """
        indices = self.indices_in(around, value)
        occupied = b.has_elements(self.sizes[index] for index in around if index not in indices)
        first, *rest = [self.sizes[index] for index in indices] or [ONE]
        sizes = [b.select(occupied, first, 0), *rest]
        return b.map(sizes, lambda at: self.element(b).at(indices, at).value(value)), indices or [ZERO]


def used_by(op: Op) -> Sequence[Value]:
    return [op.yielded] if isinstance(op, ops.Reduce) else op.operands


def unmasked(value: Value) -> ops.Elementwise | None:
    """The product or quotient that a value is unless an operand is zero: then a derivative masks a NaN."""
    select = value.made_by(ops.Select)
    product = ops.computing(select.if_false, "multiply", "divide") if select else None
    return (
        product if select and product and known(select.if_true) == 0 and _is_zero(select.condition, product) else None
    )


def _is_zero(condition: Value, product: ops.Elementwise) -> bool:
    """Whether the condition says that a factor, or the dividend, is."""
    if op := ops.computing(condition, "bitwise_and", "bitwise_or"):
        return (any if op.function == "bitwise_and" else all)(_is_zero(x, product) for x in op.inputs)
    factors = product.inputs[: 2 if product.function == "multiply" else 1]
    return bool((op := ops.computing(condition, "equal")) and op.left in factors and known(op.right) == 0)

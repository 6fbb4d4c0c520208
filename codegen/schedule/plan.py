"""Reads a kernel: its loops, the addresses that it touches, and what each value depends on."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Hashable

from jitfront.codegen.schedule.addresses import AccessPattern, Addresses, Motion
from jitfront.codegen.schedule.parameters import Parameters
from jitfront.ir import ops
from jitfront.ir.analysis.cost import kernel_cost
from jitfront.ir.builder import FALSE, TRUE, constant, known
from jitfront.ir.graph import Constant, Op, Value
from jitfront.ir.ranges import ORDERS, affine
from jitfront.ir.types import BOOL, F64, I64

Needs = frozenset[Hashable]
"""The axes that a value varies along, and the `reduce`s around it that must first be known to have elements."""

NOTHING: Needs = frozenset()

_NO_WRAP = 2**62


def divisor_of(size: Value) -> int:
    return math.gcd(affine(size).constant, *affine(size).terms.values())


class KernelPlan:
    """An *axis* is an index of the kernel, or of a `reduce` in it. Sizes and strides are values of the launch."""

    def __init__(self, kernel: ops.Kernel, parameters: Parameters) -> None:
        self.kernel, self.parameters, self.builder = kernel, parameters, parameters.builder
        self.size: dict[Value, Value] = {}  # by axis
        self.most: dict[Value, int] = {}  # a bound on that size
        self.divisor: dict[Value, int] = {}  # a number that it is a multiple of
        self.axes: dict[Op, list[Value]] = {}  # of each kernel, outermost first, without those of size 1
        self.collapsed: dict[Value, bool] = {}  # the axes that are merged into the next; False if the launch decides
        self.guards: dict[Op, list[Op]] = {}  # the reduces that must have elements for an operation to run
        self.loads: dict[Op, AccessPattern] = {}
        self.needs: dict[Value, Needs] = {}  # for every value that the kernel computes
        self._addresses, self._piecewise = Addresses(parameters), dict[tuple[Value, Value], bool]()
        inner_first = self._read(kernel, [])
        self.destination: AccessPattern | None = None
        if not isinstance(kernel, ops.Reduce):
            indices = kernel.body.arguments
            self.destination = self._addresses.of_store(kernel.output, indices, [self.size[x] for x in indices])
        self.ops, used = self._live(inner_first)
        self.loads = {op: self.loads[op] for op in self.ops if op in self.loads}
        self.reduces = [op for op in self.ops if isinstance(op, ops.Reduce)]
        for op in (kernel, *self.reduces):
            self._collapse(op, used)
        self._find_needs()
        self.work, self.most_work = self._estimate_work()

    @property
    def accesses(self) -> list[AccessPattern]:
        return [*self.loads.values(), *([self.destination] if self.destination else [])]

    def needs_of(self, value: Value) -> Needs:
        return self.needs.get(value, NOTHING)

    def most_elements(self, kernel: Op) -> int:
        return math.prod(self.most[axis] for axis in self.axes[kernel])

    def _read(self, kernel: ops.Kernel, guards: list[Op]) -> list[Op]:
        """Gives the operations that are not hoisted, each `reduce` after those inside it."""
        indices, found = kernel.body.arguments, list[Op]()
        for axis, given in zip(indices, kernel.sizes):
            size = self.size[axis] = self.parameters.scalar(given)
            self.most[axis] = size.low if isinstance(size, Constant) else given.high
            self.divisor[axis] = divisor_of(given)
            self.needs[axis] = NOTHING
            self._addresses.add_axis(axis, size)
        if not isinstance(kernel, ops.Reduce):
            indices = [indices[place] for place in kernel.output.array_type.order]
        self.axes[kernel] = [axis for axis in indices if known(self.size[axis]) != 1]
        for op in kernel.body.ops[:-1]:
            if op.result in self.parameters.hoisted:
                continue
            self.needs[op.result], self.guards[op] = NOTHING, guards
            if isinstance(op, ops.Reduce):
                if any(size.low < 1 for size in op.sizes):
                    self.guards[op] = [*guards, op]
                found += self._read(op, self.guards[op])
            elif isinstance(op, ops.Load):
                self.loads[op] = self._addresses.of_load(op)
            if op.result.type is I64:
                self._addresses.add_integer(op)
            found.append(op)
        return found

    def _live(self, candidates: list[Op]) -> tuple[list[Op], set[Value]]:
        """The operations that addresses have not absorbed, and the values that those take."""
        used, live = {self.kernel.yielded}, []
        for op in reversed(candidates):
            if op.result not in used:
                continue
            live.append(op)
            if op in self.loads:
                used.update(term for term in self.loads[op].address.terms if term not in self.size)
            else:
                used.update([op.yielded] if isinstance(op, ops.Reduce) else op.operands)
        return live[::-1], used

    def _collapse(self, kernel: Op, used: set[Value]) -> None:
        """Where every address runs on from one row to the next, the inner loop does the work of both."""
        builder, addresses = self.builder, [access.address.terms for access in self.accesses]
        for outer, inner in itertools.pairwise(list(self.axes[kernel])):
            if outer in used or inner in used or any((outer in terms) != (inner in terms) for terms in addresses):
                continue
            length, strides = self.size[inner], dict.fromkeys((x[outer], x[inner]) for x in addresses if inner in x)
            joined = builder.all(*(builder.equal(row, builder.multiply(step, length)) for row, step in strides))
            is_dense = all(access.array.array_type.dense for access in self.accesses)
            likely = known(length) is None or (is_dense and known(self.size[outer]) is None)  # else constants are lost
            if joined == TRUE or (joined != FALSE and likely):
                self.size[inner] = builder.select(joined, builder.multiply(self.size[outer], length), length)
                self.size[outer] = builder.select(joined, 1, self.size[outer])
                self.most[inner] *= self.most[outer]
                self.collapsed[outer] = joined == TRUE
            if joined == TRUE:
                self.axes[kernel].remove(outer)
                for terms in addresses:
                    terms.pop(outer, None)

    def _find_needs(self) -> None:
        for axes in self.axes.values():
            self.needs.update({axis: frozenset([axis]) for axis in axes})
        for op in self.ops:
            if isinstance(op, ops.Reduce):
                self.needs[op.result] = self.needs_of(op.yielded).difference(self.axes[op], self.guards[op])
            else:
                inputs = self.loads[op].address.terms if op in self.loads else op.operands
                self.needs[op.result] = NOTHING.union(self.guards[op], *map(self.needs_of, inputs))

    def _estimate_work(self) -> tuple[Value, int]:
        """In vector additions on one element, with a bound on it."""
        builder, costs = self.builder, Counter[Needs]({frozenset(self.axes[self.kernel]): 1})
        for op in self.ops:
            costs[self.needs[op.result].intersection(self.size).union(self.axes.get(op, ()))] += kernel_cost(op)
        terms = [([axis for axis in self.size if axis in needs], each) for needs, each in costs.items()]
        bound = sum(each * math.prod(self.most[axis] for axis in axes) for axes, each in terms)
        # Memory limits the elements that are stored. Those that are reduced can be more than an i64 counts.
        type = F64 if bound > _NO_WRAP and (self.reduces or self.destination is None) else I64
        products = []
        for axes, each in terms:
            factors = [builder.cast(self.size[axis], type) for axis in axes]
            products.append(functools.reduce(builder.multiply, [*factors, constant(each, type)]))
        total = functools.reduce(builder.add, products)
        if type is F64:
            total = builder.cast(builder.apply("fmin", total, constant(_NO_WRAP, F64)), I64)  # more would take years
        return builder.bounded(total, 1, _NO_WRAP), bound

    # How addresses move

    def motion(self, access: AccessPattern, axis: Value) -> Motion | None:
        moving = [term for term in access.address.terms if axis in self.needs[term]]
        if not moving:
            return None
        if moving != [axis]:
            smooth = all(term in access.along_rows and self._is_piecewise(term, axis) for term in moving)
            return Motion.PIECEWISE if smooth else Motion.INDEXED
        stride, itemsize = known(access.address.terms[axis]), access.element.itemsize
        if stride is None:
            return Motion.LIKELY_FORWARD if axis in access.along_rows else Motion.STRIDED
        return Motion.FORWARD if stride == itemsize else Motion.BACKWARD if stride == -itemsize else Motion.STRIDED

    def is_scattered(self, access: AccessPattern, axis: Value) -> bool:
        return self.motion(access, axis) in (Motion.STRIDED, Motion.INDEXED)

    def _is_piecewise(self, value: Value, axis: Value) -> bool:
        if value.op is None or axis not in self.needs_of(value):
            return True
        if (value, axis) not in self._piecewise:
            self._piecewise[value, axis] = self._keeps_pieces(value.op, axis) and all(
                self._is_piecewise(operand, axis) for operand in value.op.operands
            )
        return self._piecewise[value, axis]

    def _keeps_pieces(self, op: Op, axis: Value) -> bool:
        """Whether its result is piecewise linear along the axis if its operands are."""
        if not all(x.type in (I64, BOOL) for x in op.operands):
            return False
        varying = [axis in self.needs_of(x) for x in op.operands]
        exact = all(x.type is I64 and -_NO_WRAP < x.low and x.high < _NO_WRAP for x in op.operands)
        match op:
            case ops.Select() | ops.Bounded():
                return True
            case ops.Stretch():
                return axis not in self.needs_of(op.size)
            case ops.Elementwise(function="invert" | "bitwise_and" | "bitwise_or"):
                return op.result.type is BOOL
            case ops.Elementwise(function="add" | "subtract" | "negative"):
                return op.result.type is I64
            case ops.Elementwise(function="multiply"):
                return op.result.type is I64 and not all(varying)
            case ops.Elementwise(function="remainder"):
                return exact and not varying[-1]
        return exact and isinstance(op, ops.Elementwise) and op.function in (*ORDERS, "minimum", "maximum")

"""Reads a kernel where it is launched: its loops, the addresses it touches, and what each value depends on."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from jitfront.codegen.llvm.emit import Number, Strided, Val
from jitfront.codegen.llvm.host import Host
from jitfront.codegen.llvm.kernels.words import FALSE, ONE, TRUE, ZERO, Words
from jitfront.codegen.llvm.scalars import cost
from jitfront.ir.arrays import View
from jitfront.ir.graph import Op, Region, Value
from jitfront.ir.ranges import affine
from jitfront.ir.records import dataclass
from jitfront.ir.types import I64, ArrayType, ScalarType

Needs = frozenset[Hashable]
"""The axes that a value varies along, and the `reduce`s around it that must first be known to have elements."""

NOTHING: Needs = frozenset()


class Linear(NamedTuple):
    """`sum(factor * term) + offset + constant`. The terms vary in the kernel; the rest is known at its launch."""

    terms: dict[Value, Val]
    offset: Val = ZERO
    constant: int = 0


@dataclass
class Access:
    """The address of a load or store: `data` plus a number of bytes."""

    array: Value
    element: ScalarType
    data: Val
    address: Linear
    along_rows: set[Value]  # the terms that move only along the array's fastest axis


def sizes_of(kernel: Op) -> Sequence[Value]:
    return kernel.operands[kernel.name == "fill" :]


def region_of(kernel: Op) -> Region:
    assert kernel.region is not None
    return kernel.region


def yielded(kernel: Op) -> Value:
    return region_of(kernel).ops[-1].operands[0]


class Plan:
    """Its `Val`s belong to the launching function. `hoisted` holds the kernel's values that were computed there."""

    def __init__(
        self, host: Host, words: Words, kernel: Op, destination: Strided | None, hoisted: dict[Value, Number]
    ) -> None:
        self.host, self.words, self.kernel = host, words, kernel
        self._hoisted = hoisted
        self.size: dict[Value, Val] = {}  # by axis
        self.most: dict[Value, int] = {}  # a bound on that size
        self.divisor: dict[Value, int] = {}  # a number that it is a multiple of
        self.axes: dict[Op, list[Value]] = {}  # of each kernel, outermost first, without those of size 1
        self.guards: dict[Op, list[Op]] = {}  # the reduces that must have elements for an operation to run
        self.loads: dict[Op, Access] = {}
        self.needs: dict[Value, Needs] = {}  # for every value that the kernel computes
        self._forms: dict[Value, Linear] = {}
        self._read(kernel, [])
        self.destination = None if kernel.name == "reduce" else self._destination(destination)
        self.ops, used = self._live_ops()
        self.loads = {op: self.loads[op] for op in self.ops if op.name == "load"}
        self.reduces = [op for op in self.ops if op.name == "reduce"]
        for op in (kernel, *self.reduces):
            self._collapse(op, used)
        self._find_needs()

    @property
    def accesses(self) -> list[Access]:
        return [*self.loads.values(), *([self.destination] if self.destination else [])]

    def outside(self, value: Value) -> Number:
        return self._hoisted.get(value) or self.host.number(value)

    def word(self, value: Value) -> Val:
        number = self.outside(value)
        assert isinstance(number, Val)
        return number

    def needs_of(self, value: Value) -> Needs:
        return self.needs.get(value, NOTHING)

    def strided(self, array: Value, given: Strided | None = None) -> Strided:
        """Dense strides are spelt as products of sizes, so that contiguity can be seen before running."""
        found, type = given or self.host.array(array), array.array_type
        if not type.dense:
            return found
        return Strided(found.data, found.sizes, dense_strides(self.words, found.sizes, type))

    def work(self) -> tuple[Val, int]:
        """An estimate in vector additions on one element, and a bound on it."""
        costs = Counter({frozenset(self.axes[self.kernel]): 1})
        for op in self.ops:
            axes = frozenset(axis for axis in self.size if axis in self.needs[op.result]).union(self.axes.get(op, ()))
            costs[axes] += cost(op)
        total, bound = ZERO, 0
        for axes, each in costs.items():
            count = self.words.product(size for axis, size in self.size.items() if axis in axes)
            total = self.words.add(total, self.words.multiply(count, each))
            bound += each * math.prod(self.most[axis] for axis in axes)
        return total, bound

    # Addresses

    def _read(self, kernel: Op, guards: list[Op]) -> None:
        region = region_of(kernel)
        for axis, size in zip(region.arguments, sizes_of(kernel)):
            self.size[axis] = self.word(size)
            self.most[axis] = size.high if self.size[axis].number is None else self.size[axis].number or 0
            self.divisor[axis] = math.gcd(affine(size).constant, *affine(size).terms.values())
            self.needs[axis] = NOTHING
            self._forms[axis] = Linear({} if self.size[axis] == ONE else {axis: ONE})
        order = range(len(region.arguments)) if kernel.name == "reduce" else _written(kernel).array_type.order
        self.axes[kernel] = [axis for place in order if self.size[axis := region.arguments[place]] != ONE]
        for op in region.ops[:-1]:
            if op.result in self._hoisted:
                continue
            self.needs[op.result], self.guards[op] = NOTHING, guards
            if op.name == "reduce":
                self.guards[op] = guards + [op] * any(size.low < 1 for size in op.operands)
                self._read(op, self.guards[op])
            elif op.name == "load":
                array, *indices = op.operands
                self.loads[op] = self._access(array, self.strided(array), [self._form(x) for x in indices])
            if op.result.type is I64:
                self._forms[op.result] = self._linear_result(op) or Linear({op.result: ONE})

    def _form(self, value: Value) -> Linear:
        if value in self._forms:
            return self._forms[value]
        known = self.word(value)
        return Linear({}, known) if known.number is None else Linear({}, ZERO, known.number)

    def _linear_result(self, op: Op) -> Linear | None:
        if op.name not in ("add", "subtract", "negative", "multiply", "bounded", "stretch"):
            return None
        a, b = self._form(op.operands[0]), self._form(op.operands[-1])
        match op.name:
            case "add":
                return self._sum(a, b)
            case "subtract":
                return self._sum(a, self._scaled(b, self.words.subtract(0, 1)))
            case "negative":
                return self._scaled(a, self.words.subtract(0, 1))
            case "bounded":
                return a
            case "stretch" if not b.terms:
                return self._scaled(a, self.words.select(self.words.equal(self._fixed(b), 1), 0, 1))
            case "multiply" if not (a.terms and b.terms):
                return self._scaled(b, self._fixed(a)) if b.terms else self._scaled(a, self._fixed(b))
        return None

    def _fixed(self, form: Linear) -> Val:
        return self.words.add(form.offset, form.constant)

    def _sum(self, a: Linear, b: Linear) -> Linear:
        terms = {x: self.words.add(a.terms.get(x, ZERO), b.terms.get(x, ZERO)) for x in a.terms | b.terms}
        terms = {x: factor for x, factor in terms.items() if factor != ZERO}
        return Linear(terms, self.words.add(a.offset, b.offset), a.constant + b.constant)

    def _scaled(self, form: Linear, by: Val) -> Linear:
        terms = {x: self.words.multiply(factor, by) for x, factor in form.terms.items() if by != ZERO}
        if by.number is None:
            return Linear(terms, self.words.multiply(self._fixed(form), by))
        return Linear(terms, self.words.multiply(form.offset, by), form.constant * by.number)

    def _access(self, array: Value, strided: Strided, indices: Sequence[Linear]) -> Access:
        address = Linear({})
        moving = [axis for axis in array.array_type.order if strided.sizes[axis] != ONE]
        for axis in moving:
            address = self._sum(address, self._scaled(indices[axis], strided.strides[axis]))
        along_rows = set(address.terms).difference(*(indices[axis].terms for axis in moving[:-1]))
        return Access(array, array.array_type.element, strided.data, address, along_rows)

    def _destination(self, given: Strided | None) -> Access:
        """A view is folded into the indices, as for loads, so that equal addresses look equal."""
        array = _written(self.kernel)
        indices = [self._forms[axis] for axis in region_of(self.kernel).arguments]
        if (op := array.made_by("view")) is None:
            return self._access(array, self.strided(array, given), indices)
        view = View.of(op)
        starts = [self._form(start) for start in view.starts]
        for axis, base_axis, step in view.links:
            starts[base_axis] = self._sum(starts[base_axis], self._scaled(indices[axis], self.word(step)))
        return self._access(view.base, self.strided(view.base), starts)

    # Loops

    def _live_ops(self) -> tuple[list[Op], set[Value]]:
        """The operations that addresses have not absorbed, each after its inputs; and the values they take."""
        used, live = {yielded(self.kernel)}, []
        for op in reversed(_inner_first(self.kernel, lambda op: op.result in self.needs)):
            if op.result not in used:
                continue
            live.append(op)
            if op.name == "load":
                used.update(term for term in self.loads[op].address.terms if term not in self.size)
            else:
                used.update([yielded(op)] if op.name == "reduce" else op.operands)
        return live[::-1], used

    def _collapse(self, kernel: Op, used: set[Value]) -> None:
        """Where every address runs on from one row to the next, the inner loop does the work of both."""
        words, addresses = self.words, [access.address.terms for access in self.accesses]
        for outer, inner in itertools.pairwise(list(self.axes[kernel])):
            if outer in used or inner in used or any((outer in terms) != (inner in terms) for terms in addresses):
                continue
            length = self.size[inner]
            joined = words.all(
                words.equal(terms[outer], words.multiply(terms[inner], length)) for terms in addresses if inner in terms
            )
            likely = length.number is None or all(access.array.array_type.dense for access in self.accesses)
            if joined == TRUE or (joined != FALSE and likely):
                self.size[inner] = words.select(joined, words.multiply(self.size[outer], length), length)
                self.size[outer] = words.select(joined, 1, self.size[outer])
                self.most[inner] *= self.most[outer]
            if joined == TRUE:
                self.axes[kernel].remove(outer)
                for terms in addresses:
                    terms.pop(outer, None)

    def _find_needs(self) -> None:
        for axes in self.axes.values():
            self.needs.update({axis: frozenset([axis]) for axis in axes})
        for op in self.ops:
            if op.name == "reduce":
                self.needs[op.result] = self.needs_of(yielded(op)).difference(self.axes[op], self.guards[op])
            else:
                inputs = self.loads[op].address.terms if op.name == "load" else op.operands
                self.needs[op.result] = NOTHING.union(self.guards[op], *map(self.needs_of, inputs))


def dense_strides(words: Words, sizes: Sequence[Val], type: ArrayType) -> tuple[Val, ...]:
    strides, stride = {}, words.add(0, type.element.itemsize)
    for axis in reversed(type.order):
        strides[axis] = stride
        if axis != type.order[0]:
            stride = words.multiply(stride, sizes[axis])
    return tuple(strides[axis] for axis in range(type.rank))


def _written(kernel: Op) -> Value:
    return kernel.operands[0] if kernel.name == "fill" else kernel.result


def _inner_first(kernel: Op, wanted: Callable[[Op], bool]) -> list[Op]:
    found = []
    for op in filter(wanted, region_of(kernel).ops[:-1]):
        found += [*_inner_first(op, wanted), op] if op.name == "reduce" else [op]
    return found

"""Writes the address of each load and store as a linear form, and tells how it moves from lane to lane."""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence

from jitfront.codegen.schedule.builder import ONE, ZERO
from jitfront.codegen.schedule.parameters import Layout, Parameters
from jitfront.ir import ops
from jitfront.ir.builder import Operand, as_value, known
from jitfront.ir.graph import Constant, Op, Value
from jitfront.ir.types import ScalarType
from jitfront.records import NamedTuple


class Linear(NamedTuple):
    """`sum(factor * term) + offset + constant`. The terms are values of the kernel; the rest is known at its launch."""

    terms: dict[Value, Value]
    offset: Value = ZERO
    constant: int = 0


class AccessPattern(NamedTuple):
    """The address of a load or store: `data` plus a number of bytes."""

    array: Value
    element: ScalarType
    data: Value
    address: Linear
    along_rows: set[Value]  # the terms that move only along the array's fastest axis
    indices: Sequence[Linear]  # one for each axis of the array


class Motion(enum.Enum):
    """How an address moves from one lane to the next."""

    FORWARD = enum.auto()  # by one element
    BACKWARD = enum.auto()
    LIKELY_FORWARD = enum.auto()  # by a stride that only the launch knows
    PIECEWISE = enum.auto()  # linearly, between the few places where it wraps or is clamped
    STRIDED = enum.auto()
    INDEXED = enum.auto()


class Addresses:
    def __init__(self, parameters: Parameters) -> None:
        self._parameters, self._builder = parameters, parameters.builder
        self._forms: dict[Value, Linear] = {}
        self._layout = functools.cache(parameters.layout)

    def add_axis(self, axis: Value, size: Value) -> None:
        self._forms[axis] = Linear({} if known(size) == 1 else {axis: ONE})

    def add_integer(self, op: Op) -> None:
        """Take note of one of the kernel's operations that gives an i64."""
        self._forms[op.result] = self._linear_result(op) or Linear({op.result: ONE})

    def of_load(self, load: ops.Load) -> AccessPattern:
        return self._pattern(load.array, self._layout(load.array), [self._form(x) for x in load.indices])

    def of_store(self, array: Value, axes: Sequence[Value], sizes: Sequence[Value]) -> AccessPattern:
        """A view is folded into the indices, as it is for loads, so that equal addresses look equal."""
        indices = [self._form(axis) for axis in axes]
        if (view := array.made_by(ops.View)) is None:
            return self._pattern(array, self._parameters.layout(array, sizes), indices)
        starts = [self._form(start) for start in view.starts]
        for (axis, base_axis), step in zip(view.links, view.steps):
            starts[base_axis] = self._sum(starts[base_axis], self._scaled(indices[axis], self._parameters.scalar(step)))
        return self._pattern(view.base, self._layout(view.base), starts)

    def _pattern(self, array: Value, layout: Layout, indices: Sequence[Linear]) -> AccessPattern:
        address = Linear({})
        moving = [axis for axis in array.array_type.order if known(layout.sizes[axis]) != 1]
        for axis in moving:
            address = self._sum(address, self._scaled(indices[axis], layout.strides[axis]))
        along_rows = set(address.terms).difference(*(indices[axis].terms for axis in moving[:-1]))
        factors = indices[moving[-1]].terms if moving else {}
        if ONE in factors.values():  # in `a[i * width + k]`, `i` moves from row to row
            along_rows -= {term for term, factor in factors.items() if known(factor) is None and factor.high > 1}
        return AccessPattern(array, array.array_type.element, layout.data, address, along_rows, indices)

    def _form(self, value: Value) -> Linear:
        if value in self._forms:
            return self._forms[value]
        outside = self._parameters.scalar(value)
        return Linear({}, ZERO, outside.low) if isinstance(outside, Constant) else Linear({}, outside)

    def _linear_result(self, op: Op) -> Linear | None:
        form, builder = self._form, self._builder
        match op:
            case ops.Bounded():
                return form(op.value)
            case ops.Stretch() if not form(op.size).terms:
                is_broadcast = builder.equal(self._fixed(form(op.size)), 1)
                return self._scaled(form(op.index), builder.select(is_broadcast, 0, 1))
            case ops.Elementwise(function="add", inputs=[a, b]):
                return self._sum(form(a), form(b))
            case ops.Elementwise(function="subtract", inputs=[a, b]):
                return self._sum(form(a), self._scaled(form(b), -1))
            case ops.Elementwise(function="negative", inputs=[a]):
                return self._scaled(form(a), -1)
            case ops.Elementwise(function="multiply", inputs=[a, b]) if not form(b).terms:
                return self._scaled(form(a), self._fixed(form(b)))
            case ops.Elementwise(function="multiply", inputs=[a, b]) if not form(a).terms:
                return self._scaled(form(b), self._fixed(form(a)))
        return None

    def _fixed(self, form: Linear) -> Value:
        return self._builder.add(form.offset, form.constant)

    def _sum(self, a: Linear, b: Linear) -> Linear:
        terms = a.terms | b.terms
        for term in filter(b.terms.__contains__, a.terms):
            terms[term] = self._builder.add(a.terms[term], b.terms[term])
            if known(terms[term]) == 0:
                del terms[term]
        return Linear(terms, self._builder.add(a.offset, b.offset), a.constant + b.constant)

    def _scaled(self, form: Linear, by: Operand) -> Linear:
        builder, number = self._builder, known(as_value(by))
        terms = {term: builder.multiply(factor, by) for term, factor in form.terms.items() if number != 0}
        if number is None:
            return Linear(terms, builder.multiply(self._fixed(form), by))
        return Linear(terms, builder.multiply(form.offset, by), form.constant * number)

"""A kernel's loads and stores: whole vectors where the elements are adjacent, else lane by lane."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from jitfront.codegen.schedule import loop_ir
from jitfront.codegen.schedule.addresses import AccessPattern, Motion
from jitfront.codegen.schedule.builder import ONE, ZERO, Cursor, LoopBuilder, State
from jitfront.codegen.schedule.elements import Elements
from jitfront.codegen.schedule.loop_ir import POINTER, element_of, lanes_of, vector_of
from jitfront.codegen.schedule.plan import NOTHING, Needs
from jitfront.codegen.schedule.steps import Action, Schedule
from jitfront.ir import ops
from jitfront.ir.builder import TRUE, as_value
from jitfront.ir.graph import Value
from jitfront.ir.types import I64, MAX_SIZE, ScalarType


class Accessor:
    def __init__(self, schedule: Schedule, elements: Elements) -> None:
        self.schedule, self.plan, self.elements, self.builder = schedule, schedule.plan, elements, elements.builder

    def unit_strides(self, axis: Value) -> Value:
        """Whether every access that is likely to move one element at a time along `axis` does."""
        unit = (self._is_unit(access, axis) for access in self.plan.accesses)
        return self.builder.once(("unit", axis), NOTHING, lambda: self.builder.all(*unit))

    def load(self, access: AccessPattern) -> Value:
        builder, type = self.builder, access.element
        if (axis := self._vector_axis(access)) is None:
            return builder.load(self._address(access), type)
        cursor, motion = self.elements.cursor(axis), self.plan.motion(access, axis)
        if motion is Motion.PIECEWISE:
            return self._load_piecewise(access, axis)
        if motion in (Motion.STRIDED, Motion.INDEXED):
            return builder.gather(self._lane_addresses(access, axis), type)

        def whole() -> State:
            vector = builder.load(self._lowest_address(access, axis), type, cursor.lanes)
            return [self._reversed(vector) if motion is Motion.BACKWARD else vector]

        def partly() -> State:
            if cursor.last_lane is None or not self._can_mask(access, axis):
                return self._call_by_lanes(access, axis)
            first, mask = self._address(access), self.elements.own_lanes(cursor)
            last = builder.load(builder.offset(first, cursor.last_lane, type.itemsize), type)
            return [builder.lanewise(loop_ir.MaskedLoad(first, mask, builder.splat(last, cursor.lanes)), type)]

        return builder.choose(self._is_whole(access, axis), whole, partly)[0]

    def store(self, access: AccessPattern, value: Value) -> State:
        builder = self.builder
        if (axis := self._vector_axis(access)) is None:
            return builder.store(self._address(access), builder.extract(value, 0))
        cursor, motion = self.elements.cursor(axis), self.plan.motion(access, axis)
        if motion is Motion.STRIDED:
            return builder.scatter(self._lane_addresses(access, axis), value)

        def whole() -> State:
            vector = self._reversed(value) if motion is Motion.BACKWARD else value
            if cursor.nontemporal:
                return builder.emit(loop_ir.NontemporalStore(self._address(access), vector)).results
            return builder.store(self._lowest_address(access, axis), vector)

        def partly() -> State:
            if not self._can_mask(access, axis):
                return self._call_by_lanes(access, axis, value)
            mask = self.elements.own_lanes(cursor)
            return builder.emit(loop_ir.MaskedStore(self._address(access), value, mask)).results

        return builder.choose(self._is_whole(access, axis), whole, partly)

    def next_aligned(self, axis: Value, start: Value) -> Value:
        """The first index from `start` on at which the destination has a multiple of the widest vector as address."""
        access, builder = self.plan.destination, self.builder
        assert access is not None
        row = builder.address_bits(self._address(access, {axis: ZERO}))
        place = builder.add(builder.divide_up(row, access.element.itemsize), start)
        widest = self.schedule[Action.VECTORISE][axis]
        aligned = builder.add(start, builder.apply("remainder", builder.subtract(0, place), widest))
        has_one = builder.equal(builder.apply("bitwise_and", row, access.element.itemsize - 1), 0)
        return builder.select(has_one, aligned, MAX_SIZE)  # an unaligned array never gets there

    def _load_piecewise(self, access: AccessPattern, axis: Value) -> Value:
        builder, type, cursor = self.builder, access.element, self.elements.cursor(axis)
        pieces = {term: self.elements.piece(term, axis) for term in access.address.terms}
        stride = ZERO
        for term, piece in pieces.items():
            stride = builder.add(stride, builder.multiply(self._stride(access, term), piece.step))
        linear = builder.all(self._is_full(cursor), *(piece.holds for piece in pieces.values()))
        address = self._address(access, {term: piece.first for term, piece in pieces.items()})

        def adjacent() -> State:
            return [builder.load(address, type, cursor.lanes)]

        def repeated() -> State:
            return [builder.splat(builder.load(address, type), cursor.lanes)]

        def gathered() -> State:
            builder.bind(axis, cursor)  # so that the vector of indices is computed only here
            return [builder.gather(self._lane_addresses(access, axis), type)]

        def if_stride(bytes: int, then: Callable[[], State], otherwise: Callable[[], State]) -> State:
            return builder.choose(builder.all(builder.equal(stride, bytes), linear), then, otherwise)

        return if_stride(type.itemsize, adjacent, lambda: if_stride(0, repeated, gathered))[0]

    def _reversed(self, vector: Value) -> Value:
        return self.builder.shuffle([vector], range(lanes_of(vector))[::-1])

    def _call_by_lanes(self, access: AccessPattern, axis: Value, *stored: Value) -> State:
        """The slow paths of predicated loops are calls, so that each is compiled once for all accesses."""
        builder, (_, lanes, last_lane, *_) = self.builder, self.elements.cursor(axis)
        type, stores = vector_of(access.element, lanes), bool(stored)
        routine = builder.once((type, stores), NOTHING, lambda: builder.emit(_by_lanes(type, stores), POINTER).result)
        arguments = [self._address(access), self._stride(access, axis), last_lane or as_value(lanes - 1), *stored]
        return builder.emit(loop_ir.Invoke(routine, arguments), *([] if stores else [type])).results

    # Addresses

    def _vector_axis(self, access: AccessPattern) -> Value | None:
        return self.elements.vector_axis(NOTHING.union(*(self.plan.needs[term] for term in access.address.terms)))

    def _stride(self, access: AccessPattern, term: Value) -> Value:
        if self.elements.cursor(term).unit_strides and self.plan.motion(access, term) is Motion.LIKELY_FORWARD:
            return as_value(access.element.itemsize)
        return access.address.terms[term]

    def _is_unit(self, access: AccessPattern, axis: Value) -> Value:
        """False only if it is likely to move by one element, and does not."""
        if self.plan.motion(access, axis) is not Motion.LIKELY_FORWARD:
            return TRUE
        return self.builder.equal(self._stride(access, axis), access.element.itemsize)

    def _is_full(self, cursor: Cursor) -> Value:
        return TRUE if cursor.last_lane is None else self.builder.at_most(cursor.lanes - 1, cursor.last_lane)

    def _is_whole(self, access: AccessPattern, axis: Value) -> Value:
        return self.builder.all(self._is_unit(access, axis), self._is_full(self.elements.cursor(axis)))

    def _can_mask(self, access: AccessPattern, axis: Value) -> bool:
        is_plain = access.element.kind != "c" and access.element.itemsize >= 4
        return is_plain and self.schedule.target.masked_access and self.plan.motion(access, axis) is Motion.FORWARD

    def _address(self, access: AccessPattern, given: Mapping[Value, Value] | None = None) -> Value:
        """The address of the first lane. Its terms are added from the outermost loop in, each in its own loop."""
        builder, needs = self.builder, NOTHING
        address = self._advance(access.data, access.address.offset, ONE, needs)
        for term in sorted(access.address.terms, key=lambda x: len(builder.home(self.plan.needs[x]).chain)):
            needs |= self.plan.needs[term]
            if given and term in given:
                index = given[term]
            else:
                index = self.elements.cursor(term).first if term.op is None else self.elements.value(term)
            address = self._advance(address, index, self._stride(access, term), needs)
        return builder.offset(address, access.address.constant)

    def _advance(self, address: Value, index: Value, stride: Value, needs: Needs) -> Value:
        return self.builder.once((address, index, stride), needs, lambda: self.builder.offset(address, index, stride))

    def _lowest_address(self, access: AccessPattern, axis: Value) -> Value:
        if self.plan.motion(access, axis) is not Motion.BACKWARD:
            return self._address(access)
        span = (self.elements.cursor(axis).lanes - 1) * access.element.itemsize
        return self.builder.offset(self._address(access), -span)

    def _lane_addresses(self, access: AccessPattern, axis: Value) -> list[Value]:
        builder, cursor = self.builder, self.elements.cursor(axis)
        indexed = [term for term in access.address.terms if term is not axis and axis in self.plan.needs[term]]
        first = self._address(access, dict.fromkeys(indexed, ZERO))
        stride = self._stride(access, axis) if axis in access.address.terms else ZERO
        addresses = _strided(builder, first, stride, cursor.lanes, cursor.last_lane)
        for term in indexed:
            indices, step = self.elements.value(term), self._stride(access, term)
            addresses = [builder.offset(x, builder.extract(indices, lane), step) for lane, x in enumerate(addresses)]
        return addresses


def _strided(builder: LoopBuilder, first: Value, stride: Value, lanes: int, last_lane: Value | None) -> list[Value]:
    """The address of each lane. Those past the last one repeat it."""
    steps = (lane if last_lane is None else builder.minimum(lane, last_lane) for lane in range(lanes))
    return [builder.offset(first, step, stride) for step in steps]


def _by_lanes(vector: ScalarType, stores: bool) -> loop_ir.Subroutine:
    """Loads or stores a vector one lane at a time."""
    first, stride, last_lane, value = Value(POINTER), Value(I64), Value(I64), Value(vector)
    builder = LoopBuilder(first, stride, last_lane, *([value] if stores else []))
    addresses = _strided(builder, first, stride, lanes_of(value), last_lane)
    if stores:
        builder.scatter(addresses, value)
    else:
        builder.emit(ops.Give([builder.gather(addresses, element_of(value))]))
    return loop_ir.Subroutine(builder.region, "scatter" if stores else "gather")

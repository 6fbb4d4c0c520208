"""A kernel's loads and stores: whole vectors where the elements are adjacent, else lane by lane."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from jitfront.codegen.llvm.arithmetic.lanes import Lanes, assemble, extract, lane_count, shuffle, splat, vector_type
from jitfront.codegen.llvm.emit import Function, Module, Number, Val, integer, register_type
from jitfront.codegen.llvm.kernels.elements import Elements
from jitfront.codegen.llvm.kernels.nest import Position, State
from jitfront.codegen.llvm.kernels.plan import NOTHING, Access, Needs
from jitfront.codegen.llvm.kernels.schedule import Motion, Schedule
from jitfront.codegen.llvm.kernels.words import TRUE, ZERO, Words
from jitfront.codegen.llvm.scalars import from_parts, load_number, parts, store_number
from jitfront.ir.graph import Value
from jitfront.ir.types import ScalarType


class Memory:
    def __init__(self, schedule: Schedule, elements: Elements) -> None:
        self.schedule, self.elements = schedule, elements
        self.plan, self.nest, self.function = schedule.plan, elements.nest, elements.site.function

    def unit_strides(self, axis: Value) -> Val:
        """Whether every access that is likely to move one element at a time along `axis` does."""
        likely = [x for x in self.plan.accesses if self.schedule.motion(x, axis) is Motion.LIKELY_FORWARD]
        return self.nest.once(
            ("unit", axis), NOTHING, lambda: self.nest.words.all(self._is_unit(access, axis) for access in likely)
        )

    def load(self, access: Access) -> Number:
        function, type = self.function, access.element
        if (axis := self.elements.vector_axis(self._needs(access))) is None:
            return load_number(function, self._address(access), type)
        position, motion = self.elements.position(axis), self.schedule.motion(access, axis)
        if motion is Motion.PIECEWISE:
            return self._load_piecewise(access, axis)
        if motion in (Motion.STRIDED, Motion.INDEXED):
            return _gather(function, self._lane_addresses(access, axis), type)

        def whole() -> State:
            vector = load_number(function, self._lowest_address(access, axis), type, position.count)
            return _reversed(function, vector) if motion is Motion.BACKWARD else parts(vector)

        def masked() -> State:
            assert position.last_lane is not None
            first, lanes = self._address(access), self.elements.own_lanes(position)
            span = self.nest.words.multiply(position.last_lane, type.itemsize)
            (last,) = parts(load_number(function, function.offset(first, span), type))
            rest = splat(function, last, position.count)
            return [function.call(rest.type, self._masked("load", rest), first, lanes, rest)]

        def by_lanes() -> State:
            name, returns = _define_strided_load(function.module, type, position.count)
            packed = function.value(returns, f"call {returns} @{name}({self._lane_arguments(access, axis)})")
            part = vector_type(register_type(type), position.count)
            return [function.value(part, f"extractvalue {packed}, {place}") for place in range(1 + (type.kind == "c"))]

        partly = masked if self._can_mask(access, axis) else by_lanes
        return from_parts(self.nest.choose(self._is_whole(access, axis), whole, partly))

    def store(self, access: Access, number: Number) -> None:
        function, type = self.function, access.element
        if (axis := self.elements.vector_axis(self._needs(access))) is None:
            return store_number(function, self._address(access), _lane(function, number, 0), type)
        position, motion = self.elements.position(axis), self.schedule.motion(access, axis)
        if motion is Motion.STRIDED:
            for lane, address in enumerate(self._lane_addresses(access, axis)):
                store_number(function, address, _lane(function, number, lane), type)
            return None

        def whole() -> State:
            vector = from_parts(_reversed(function, number)) if motion is Motion.BACKWARD else number
            bypasses = self.schedule.bypasses_cache and position.count == self.schedule.vectors[axis].widths[0]
            store_number(function, self._lowest_address(access, axis), vector, type, bypasses_cache=bypasses)
            return []

        def masked() -> State:
            (vector,), first, lanes = parts(number), self._address(access), self.elements.own_lanes(position)
            function.call("void", self._masked("store", vector), vector, first, lanes)
            return []

        def by_lanes() -> State:
            name, vector = _define_strided_store(function.module, type, position.count), map(str, parts(number))
            function.do(f"call void @{name}({self._lane_arguments(access, axis)}, {', '.join(vector)})")
            return []

        self.nest.choose(self._is_whole(access, axis), whole, masked if self._can_mask(access, axis) else by_lanes)
        return None

    def next_aligned(self, axis: Value, start: Val) -> Val:
        """The first index from `start` on at which the destination has a multiple of the widest vector as address."""
        access, words = self.plan.destination, self.nest.words
        assert access is not None
        row = words.emit("i64", f"ptrtoint {self._address(access, {axis: ZERO})} to i64")
        place = words.add(words.divide_up(row, access.element.itemsize), start)
        return words.add(start, words.modulo(words.subtract(0, place), self.schedule.vectors[axis].widths[0]))

    def _load_piecewise(self, access: Access, axis: Value) -> Number:
        function, nest, type, position = self.function, self.nest, access.element, self.elements.position(axis)
        pieces = {term: self.elements.piece(term, axis) for term in access.address.terms}
        stride = ZERO
        for term, piece in pieces.items():
            stride = nest.words.add(stride, nest.words.multiply(self._stride(access, term), piece.step))
        linear = nest.words.all([self._is_full(position), *(piece.holds for piece in pieces.values())])
        address = self._address(access, {term: piece.first for term, piece in pieces.items()})

        def adjacent() -> State:
            return parts(load_number(function, address, type, position.count))

        def repeated() -> State:
            return [splat(function, part, position.count) for part in parts(load_number(function, address, type))]

        def gathered() -> State:
            nest.bind(axis, position)  # so that the vector of indices is computed only here
            return parts(_gather(function, self._lane_addresses(access, axis), type))

        def if_stride(bytes: int, then: Callable[[], State], otherwise: Callable[[], State]) -> State:
            return nest.choose(nest.words.all([nest.words.equal(stride, bytes), linear]), then, otherwise)

        return from_parts(if_stride(type.itemsize, adjacent, lambda: if_stride(0, repeated, gathered)))

    # Addresses

    def _needs(self, access: Access) -> Needs:
        return NOTHING.union(*(self.plan.needs[term] for term in access.address.terms))

    def _stride(self, access: Access, term: Value) -> Val:
        if self.elements.position(term).unit_strides and self.schedule.motion(access, term) is Motion.LIKELY_FORWARD:
            return integer(access.element.itemsize)
        return self.elements.capture(access.address.terms[term])

    def _is_unit(self, access: Access, axis: Value) -> Val:
        return self.nest.words.equal(self._stride(access, axis), access.element.itemsize)

    def _is_full(self, position: Position) -> Val:
        return TRUE if position.last_lane is None else self.nest.words.at_most(position.count - 1, position.last_lane)

    def _is_whole(self, access: Access, axis: Value) -> Val:
        unit = self._is_unit(access, axis) if self.schedule.motion(access, axis) is Motion.LIKELY_FORWARD else TRUE
        return self.nest.words.all([unit, self._is_full(self.elements.position(axis))])

    def _can_mask(self, access: Access, axis: Value) -> bool:
        """Whether the CPU can access the first lanes of a vector alone."""
        is_plain = access.element.kind != "c" and access.element.itemsize >= 4
        return is_plain and self.plan.host.target.has("avx") and self.schedule.motion(access, axis) is Motion.FORWARD

    def _masked(self, verb: str, vector: Val) -> str:
        return f"llvm.masked.{verb}.{Lanes(self.elements.site, vector).suffix}.p0"

    def _address(self, access: Access, given: Mapping[Value, Val] | None = None) -> Val:
        """The address of the first lane. Its terms are added from the outermost loop in, each in its own loop."""
        nest, needs = self.nest, NOTHING
        levels = list(nest.level.chain())
        start = self.elements.capture(access.data), self.elements.capture(access.address.offset)
        address = self._advance(*start, integer(1), needs)
        for term in sorted(access.address.terms, key=lambda x: -levels.index(nest.home(self.plan.needs[x]))):
            needs |= self.plan.needs[term]
            if given and term in given:
                index = given[term]
            else:
                index = self.elements.position(term).index if term.op is None else self.elements.word(term)
            address = self._advance(address, index, self._stride(access, term), needs)
        return self.function.offset(address, access.address.constant)

    def _advance(self, address: Val, index: Val, stride: Val, needs: Needs) -> Val:
        return self.nest.once(
            (address, index, stride),
            needs,
            lambda: self.function.offset(address, self.nest.words.multiply(index, stride)),
        )

    def _lowest_address(self, access: Access, axis: Value) -> Val:
        if self.schedule.motion(access, axis) is not Motion.BACKWARD:
            return self._address(access)
        span = (self.elements.position(axis).count - 1) * access.element.itemsize
        return self.function.offset(self._address(access), -span)

    def _lane_addresses(self, access: Access, axis: Value) -> list[Val]:
        function, position, words = self.function, self.elements.position(axis), self.nest.words
        indexed = [term for term in access.address.terms if term is not axis and axis in self.plan.needs[term]]
        first = self._address(access, dict.fromkeys(indexed, ZERO))
        stride = self._stride(access, axis) if axis in access.address.terms else ZERO
        addresses = []
        for lane in range(position.count):
            offset = words.multiply(words.minimum(lane, position.last_lane or lane), stride)
            for term in indexed:
                index = extract(function, self.elements.word(term), lane)
                offset = words.add(offset, words.multiply(index, self._stride(access, term)))
            addresses.append(function.offset(first, offset))
        return addresses

    def _lane_arguments(self, access: Access, axis: Value) -> str:
        position = self.elements.position(axis)
        last_lane = position.last_lane or integer(position.count - 1)
        return f"{self._address(access)}, {self._stride(access, axis)}, {last_lane}"


# The slow paths of heavy bodies are calls, so that LLVM compiles each once for all accesses.


def _define_strided_load(module: Module, type: ScalarType, count: int) -> tuple[str, str]:
    function = Function(module, attributes="nounwind noinline")
    first, stride, last_lane = (function.parameter(x) for x in ("ptr", "i64", "i64"))
    words = Words(function)
    addresses = [function.offset(first, words.multiply(words.minimum(k, last_lane), stride)) for k in range(count)]
    vector = parts(_gather(function, addresses, type))
    function.returns = f"{{{', '.join(part.type for part in vector)}}}"
    packed = Val(function.returns, "poison")
    for place, part in enumerate(vector):
        packed = function.value(packed.type, f"insertvalue {packed}, {part}, {place}")
    function.do(f"ret {packed}")
    return module.define_private(function, "gather"), function.returns


def _define_strided_store(module: Module, type: ScalarType, count: int) -> str:
    function = Function(module, attributes="nounwind noinline")
    first, stride, last_lane = (function.parameter(x) for x in ("ptr", "i64", "i64"))
    vector = [function.parameter(vector_type(register_type(type), count)) for _ in range(1 + (type.kind == "c"))]
    buffer = function.alloca(f"[{type.itemsize * count} x i8], align 32")
    store_number(function, buffer, from_parts(vector), type)
    with function.loop(0, function.add(Words(function).minimum(last_lane, count - 1), 1)) as loop:
        element = load_number(function, function.offset(buffer, function.multiply(loop.index, type.itemsize)), type)
        store_number(function, function.offset(first, function.multiply(loop.index, stride)), element, type)
    function.do("ret void")
    return module.define_private(function, "scatter")


def _gather(function: Function, addresses: Sequence[Val], type: ScalarType) -> Number:
    lanes = [parts(load_number(function, address, type)) for address in addresses]
    return from_parts([assemble(function, column) for column in zip(*lanes)])


def _lane(function: Function, vector: Number, lane: int) -> Number:
    return from_parts([extract(function, part, lane) for part in parts(vector)])


def _reversed(function: Function, vector: Number) -> State:
    return [shuffle(function, part, range(lane_count(part))[::-1]) for part in parts(vector)]

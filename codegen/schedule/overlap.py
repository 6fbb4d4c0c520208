"""Tests, at the launch of a `fill`, whether its stores can reach an element that it has yet to load."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from jitfront.codegen.schedule.addresses import AccessPattern
from jitfront.codegen.schedule.builder import ZERO, LoopBuilder, State
from jitfront.codegen.schedule.parameters import LoopProgram, Parameters, Surroundings
from jitfront.codegen.schedule.plan import KernelPlan
from jitfront.ir import ops
from jitfront.ir.arrays import underlying
from jitfront.ir.builder import FALSE, TRUE, known
from jitfront.ir.graph import Value
from jitfront.records import NamedTuple

Move = tuple[Value, Value]  # the stride and the size of an axis


class Footprint(NamedTuple):
    """The bytes that an access may touch."""

    start: Value
    moves: Iterable[Move]
    itemsize: int

    def extent(self, builder: LoopBuilder) -> tuple[Value, Value]:
        low, high = self.start, builder.add(self.start, self.itemsize)
        for stride, size in self.moves:
            span, backward = builder.multiply(stride, builder.subtract(size, 1)), builder.less(stride, 0)
            low = builder.add(low, builder.select(backward, span, 0))
            high = builder.add(high, builder.select(backward, 0, span))
        return low, high


def may_write_directly(plan: KernelPlan) -> Value:
    """Whether storing each element as soon as it is known is as good as doing all loads first."""
    return _Overlap(plan).is_harmless()


def apart_program(op: ops.Apart, surroundings: Surroundings) -> LoopProgram:
    parameters, extents = Parameters(surroundings), []
    builder = parameters.builder
    for array in op.arrays:
        data, sizes, strides = parameters.layout(array)
        footprint = Footprint(builder.address_bits(data), zip(strides, sizes), array.array_type.element.itemsize)
        extents.append(footprint.extent(builder))
    pairs = ((a, b) for place, a in enumerate(extents[: op.written]) for b in extents[place + 1 :])
    return parameters.finish(op.name, [builder.all(*(_do_not_meet(builder, a, b) for a, b in pairs))])


def _do_not_meet(builder: LoopBuilder, a: tuple[Value, Value], b: tuple[Value, Value]) -> Value:
    return builder.any(builder.at_most(a[1], b[0]), builder.at_most(b[1], a[0]))


class _Overlap:
    """Its footprints count bytes from the first element of the destination."""

    def __init__(self, plan: KernelPlan) -> None:
        assert plan.destination is not None
        self.plan, self.builder, self.destination = plan, plan.builder, plan.destination
        self.written = self._footprint(plan.destination)

    def is_harmless(self) -> Value:
        builder, root = self.builder, underlying(self.destination.array)
        own, others = [], []
        by_array: dict[Value, list[AccessPattern]] = {}
        for load in self.plan.loads.values():
            if self.plan.parameters.surroundings.may_alias(load.array, root) and self._is_harmless(load) != TRUE:
                by_array.setdefault(load.array, []).append(load)
        for array, loads in by_array.items():
            if underlying(array) is root:
                own += loads
            else:  # it rarely shares the buffer, so one test will do for all its loads
                in_place = builder.all(*map(self._is_in_place, loads))
                others.append(builder.any(in_place, self._is_apart(self._whole(array))))
        footprints = [self._footprint(load) for load in own]
        simple = [builder.any(self._is_harmless(load), self._is_apart(x)) for load, x in zip(own, footprints)]

        def with_divisions() -> State:
            doubtful = [(passed, x) for passed, x in zip(simple, footprints) if passed != TRUE]
            return [builder.all(*(builder.any(passed, *self._interleavings(x)) for passed, x in doubtful))]

        safe = builder.all(*simple)
        if safe != TRUE and self._periods():
            (safe,) = builder.choose(safe, lambda: [TRUE], with_divisions)
        return builder.all(safe, *others)

    def _distance(self, data: Value, offset: Value, constant: int) -> Value:
        builder, origin = self.builder, self.destination
        distance = builder.add(builder.subtract(offset, origin.address.offset), constant - origin.address.constant)
        return builder.add(builder.subtract(builder.address_bits(data), builder.address_bits(origin.data)), distance)

    def _whole(self, array: Value) -> Footprint:
        data, sizes, strides = self.plan.parameters.layout(array)
        return Footprint(self._distance(data, ZERO, 0), list(zip(strides, sizes)), array.array_type.element.itemsize)

    def _footprint(self, access: AccessPattern) -> Footprint:
        terms, offset, constant = access.address
        if not all(term in self.plan.size for term in terms):
            return self._whole(access.array)
        moves = [(stride, self.plan.size[axis]) for axis, stride in terms.items()]
        return Footprint(self._distance(access.data, offset, constant), moves, access.element.itemsize)

    def _is_harmless(self, load: AccessPattern) -> Value:
        """Whether it reads the place that is stored to, or another row or column. This much needs no division."""
        builder, differences = self.builder, []
        if load.array is self.destination.array and load.array.array_type.dense:
            for pair in zip(load.indices, self.destination.indices):
                if not any(index.terms for index in pair):
                    differences.append(builder.apply("not_equal", *(builder.add(x.offset, x.constant) for x in pair)))
        return builder.any(*differences, self._is_in_place(load))

    def _is_in_place(self, load: AccessPattern) -> Value:
        """Whether each element reads only the place that it is stored to."""
        builder, (terms, offset, constant), written = self.builder, load.address, self.destination.address.terms
        if terms.keys() != written.keys() or load.element.itemsize != self.written.itemsize:
            return FALSE
        same_start = builder.equal(self._distance(load.data, offset, constant), 0)
        return builder.all(same_start, *(builder.equal(terms[axis], written[axis]) for axis in written))

    def _is_apart(self, read: Footprint) -> Value:
        return _do_not_meet(self.builder, read.extent(self.builder), self.written.extent(self.builder))

    def _periods(self) -> list[Value]:
        return [x for x, _ in self.written.moves if known(x) is None or abs(known(x)) > self.written.itemsize]

    def _interleavings(self, read: Footprint) -> Iterator[Value]:
        """Whether the two never meet modulo a stride of the destination, like two columns of one matrix."""
        builder = self.builder
        for stride in self._periods():
            period = builder.maximum(builder.apply("absolute", stride), 1)
            (low, high), (first, end) = (
                x._replace(moves=self._within(x.moves, stride, period)).extent(builder) for x in (read, self.written)
            )
            gap = builder.modulo(builder.subtract(low, first), period)
            after = builder.at_most(builder.subtract(end, first), gap)
            yield builder.all(after, builder.at_most(builder.add(gap, builder.subtract(high, low)), period))

    def _within(self, moves: Iterable[Move], stride: Value, period: Value) -> Iterator[Move]:
        """The moves that are not whole periods."""
        builder = self.builder
        for step, size in moves:
            if step != stride:
                whole = builder.equal(builder.modulo(step, period), 0) if known(period) else builder.equal(step, stride)
                yield builder.select(whole, 0, step), size

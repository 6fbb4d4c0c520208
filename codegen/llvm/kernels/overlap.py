"""Tests, at the launch of a `fill`, whether its stores can reach an element that it has yet to load."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jitfront.codegen.llvm.emit import Val
from jitfront.codegen.llvm.host import Host
from jitfront.codegen.llvm.kernels.nest import Nest
from jitfront.codegen.llvm.kernels.plan import Access, Plan
from jitfront.codegen.llvm.kernels.words import FALSE, TRUE, ZERO, Words
from jitfront.ir.arrays import underlying
from jitfront.ir.graph import Op, Value


class Footprint(NamedTuple):
    """The bytes that an access may touch, counted from the first element of the destination."""

    start: Val
    moves: list[tuple[Val, Val]]  # a stride and a size per axis
    itemsize: int

    def extent(self, words: Words) -> tuple[Val, Val]:
        low, high = self.start, words.add(self.start, self.itemsize)
        for stride, size in self.moves:
            span = words.multiply(stride, words.subtract(size, 1))
            backward = words.less(stride, 0)
            low = words.add(low, words.select(backward, span, 0))
            high = words.add(high, words.select(backward, 0, span))
        return low, high


def may_write_directly(plan: Plan, nest: Nest) -> Val:
    """Whether storing each element as soon as it is known is as good as doing all loads first."""
    if plan.kernel.name != "fill":
        return TRUE
    return _Overlap(plan, nest).is_harmless()


def are_apart(host: Host, op: Op) -> Val:
    """The result of `apart`."""
    words, extents = Words(host.function), []
    for value in op.operands:
        array = host.array(value)
        start = words.emit("i64", f"ptrtoint {array.data} to i64")
        moves = list(zip(array.strides, array.sizes))
        extents.append(Footprint(start, moves, value.array_type.element.itemsize).extent(words))
    pairs = ((a, b) for place, a in enumerate(extents[: op.attributes["written"]]) for b in extents[place + 1 :])
    return words.all(_do_not_meet(words, a, b) for a, b in pairs)


def _do_not_meet(words: Words, a: tuple[Val, Val], b: tuple[Val, Val]) -> Val:
    return words.any([words.at_most(a[1], b[0]), words.at_most(b[1], a[0])])


class _Overlap:
    def __init__(self, plan: Plan, nest: Nest) -> None:
        assert plan.destination is not None
        self.plan, self.nest, self.destination = plan, nest, plan.destination
        self.written = self._footprint(plan.destination)

    def is_harmless(self) -> Val:
        words, root = self.nest.words, underlying(self.destination.array)
        own, others = [], []
        by_array: dict[Value, list[Access]] = {}
        for load in self.plan.loads.values():
            if self.plan.host.may_overlap(load.array, root) and self._is_in_place(load) != TRUE:
                by_array.setdefault(load.array, []).append(load)
        for array, loads in by_array.items():
            if underlying(array) is root:
                own += loads
            else:  # it rarely shares the buffer, so one test will do for all its loads
                in_place = words.all(map(self._is_in_place, loads))
                others.append(words.any([in_place, self._is_apart(self._whole(array))]))
        footprints = [self._footprint(load) for load in own]
        simple = [words.any([self._is_in_place(load), self._is_apart(x)]) for load, x in zip(own, footprints)]

        def with_divisions() -> list[Val]:
            words = self.nest.words
            return [
                words.all(words.any([ok, *self._interleavings(x)]) for ok, x in zip(simple, footprints) if ok != TRUE)
            ]

        safe = words.all(simple)
        if safe != TRUE and self._periods():
            (safe,) = self.nest.choose(safe, lambda: [TRUE], with_divisions)
        return words.all([safe, *others])

    def _distance(self, data: Val, offset: Val, constant: int) -> Val:
        words, origin = self.nest.words, self.destination
        distance = words.add(words.subtract(offset, origin.address.offset), constant - origin.address.constant)
        if data == origin.data:
            return distance
        here, there = (words.emit("i64", f"ptrtoint {pointer} to i64") for pointer in (data, origin.data))
        return words.add(words.subtract(here, there), distance)

    def _whole(self, array: Value) -> Footprint:
        strided = self.plan.strided(array)
        moves = list(zip(strided.strides, strided.sizes))
        return Footprint(self._distance(strided.data, ZERO, 0), moves, array.array_type.element.itemsize)

    def _footprint(self, access: Access) -> Footprint:
        terms, offset, constant = access.address
        if not all(term in self.plan.size for term in terms):
            return self._whole(access.array)
        moves = [(stride, self.plan.size[axis]) for axis, stride in terms.items()]
        return Footprint(self._distance(access.data, offset, constant), moves, access.element.itemsize)

    def _is_in_place(self, load: Access) -> Val:
        """Whether each element reads only the place that it is stored to."""
        words, (terms, offset, constant), written = self.nest.words, load.address, self.destination.address.terms
        if terms.keys() != written.keys() or load.element.itemsize != self.written.itemsize:
            return FALSE
        same_start = words.equal(self._distance(load.data, offset, constant), 0)
        return words.all([same_start, *(words.equal(terms[axis], written[axis]) for axis in written)])

    def _is_apart(self, read: Footprint) -> Val:
        words = self.nest.words
        return _do_not_meet(words, read.extent(words), self.written.extent(words))

    def _periods(self) -> list[Val]:
        return [x for x, _ in self.written.moves if x.number is None or abs(x.number) > self.written.itemsize]

    def _interleavings(self, read: Footprint) -> Iterator[Val]:
        """Whether the two never meet modulo a stride of the destination, like two columns of one matrix."""
        words = self.nest.words
        for stride in self._periods():
            period = words.maximum(words.maximum(stride, words.subtract(0, stride)), 1)
            (low, high), (first, end) = (
                x._replace(moves=list(self._within(x.moves, stride, period))).extent(words)
                for x in (read, self.written)
            )
            gap = words.modulo(words.subtract(low, first), period)
            after = words.at_most(words.subtract(end, first), gap)
            yield words.all([after, words.at_most(words.add(gap, words.subtract(high, low)), period)])

    def _within(self, moves: Iterable[tuple[Val, Val]], stride: Val, period: Val) -> Iterator[tuple[Val, Val]]:
        """The moves that are not whole periods."""
        words = self.nest.words
        for step, size in moves:
            if step != stride:
                whole = (
                    words.equal(step, stride) if period.number is None else words.equal(words.modulo(step, period), 0)
                )
                yield words.select(whole, 0, step), size

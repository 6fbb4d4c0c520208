"""Cuts a range into strips. Parallelisation, tiling and unroll-and-jam all start from this."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from jitfront.ir import ops
from jitfront.ir.analysis.cost import iteration_work
from jitfront.ir.arrays import ViewLayout
from jitfront.ir.builder import Operand, as_value, constant
from jitfront.ir.graph import Region, Value
from jitfront.ir.ranges import Affine
from jitfront.ir.transforms.rebuild import Rebuilder
from jitfront.ir.types import F64, MAX_SIZE

_LIKELY_SIZE = 512  # of a loop or kernel whose size is not known before the loop around it


class StripRebuilder(Rebuilder):
    keeps_independence = True

    def strip_count(self, total: Value, length: Operand) -> Value:
        """The quotient rounded up, in a way that cannot overflow."""
        builder = self.builder
        last = builder.apply("floor_divide", builder.subtract(builder.apply("maximum", total, 0), 1), length)
        return builder.apply("maximum", builder.add(last, 1), 0)

    def strip(self, number: Value, length: Value, total: Value) -> tuple[Value, Value]:
        """The start and the size of a strip. The last may be short."""
        builder = self.builder
        start = builder.bounded(builder.multiply(number, length), 0, max(total.high, MAX_SIZE))
        return start, builder.bounded(builder.apply("minimum", length, builder.subtract(total, start)), 1, length.high)

    @contextmanager
    def repeat(self, count: Value, independent: bool | None = None) -> Iterator[Value]:
        """A `for` that carries nothing. Gives its index."""
        with self.builder.inside(Region()) as region:
            yield self.builder.index_below(count)
            self.builder.emit(ops.Continue([], region))
        self.builder.emit(ops.For([], region, count, independent))

    def window(self, array: Value, starts: Sequence[Value], sizes: Sequence[Value]) -> Value:
        """A view of a box of elements."""
        return self.builder.view(
            ViewLayout(array, sizes, starts, [(axis, axis, as_value(1)) for axis in range(len(sizes))])
        )

    def total_at(self, form: Affine, index: Value, at: Value) -> Value:
        """Build an affine form of old values, for one value of an old loop's index."""
        self.new[index] = at
        return self.total(form)

    def iteration_work(self, loop: ops.For) -> Value:
        """Build an estimate, as an f64, of what one iteration of an old loop does."""
        builder = self.builder
        work: Value = constant(0, F64)
        for sizes, cost in iteration_work(loop).items():
            term: Value = constant(cost, F64)
            for size in sizes:
                term = builder.multiply(term, builder.cast(self.value(size or as_value(_LIKELY_SIZE)), F64))
            work = builder.add(work, term)
        return work

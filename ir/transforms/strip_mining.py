"""Cuts a range into strips. Parallelisation, tiling and unroll-and-jam all start from this."""

from __future__ import annotations

from jitfront.ir import ops
from jitfront.ir.analysis.cost import iteration_work
from jitfront.ir.builder import Operand, as_value, constant
from jitfront.ir.graph import Value
from jitfront.ir.ranges import Affine
from jitfront.ir.transforms.edit import Editor
from jitfront.ir.types import F64, MAX_SIZE

_LIKELY_SIZE = 512  # of a loop or kernel whose size is not known before the loop around it


class StripRebuilder(Editor):
    keeps_independence = True

    def strip_count(self, total: Value, length: Operand) -> Value:
        """The quotient rounded up, in a way that cannot overflow."""
        builder = self.builder
        last = builder.apply("floor_divide", builder.subtract(builder.maximum(total, 0), 1), length)
        return builder.maximum(builder.add(last, 1), 0)

    def strip(self, number: Value, length: Value, total: Value) -> tuple[Value, Value]:
        """The start and the size of a strip. The last may be short."""
        builder = self.builder
        start = builder.bounded(builder.multiply(number, length), 0, max(total.high, MAX_SIZE))
        return start, builder.bounded(builder.minimum(length, builder.subtract(total, start)), 1, length.high)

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

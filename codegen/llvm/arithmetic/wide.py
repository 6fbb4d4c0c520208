"""Numbers to twice the precision of a float. Products need a fused multiply-add."""

from __future__ import annotations

from fractions import Fraction

from jitfront.codegen.llvm.arithmetic.float_formats import precision
from jitfront.codegen.llvm.arithmetic.lanes import Lanes
from jitfront.codegen.llvm.arithmetic.series import pieces

Wide = tuple[Lanes, Lanes]
"""A float, and a much smaller one to add to it."""


def wide_sum(larger: Lanes, smaller: Lanes) -> Wide:
    total = larger + smaller
    return total, smaller - (total - larger)


def wide_product(a: Wide, b: Wide) -> Wide:
    product = a[0] * b[0]
    return product, a[0].fma(b[1], a[1].fma(b[0], a[0].fma(b[0], -product)))


def wide_constant(x: Lanes, number: Fraction) -> Wide:
    high, low = pieces(number, precision(x), precision(x))
    return x.like(high), x.like(low)

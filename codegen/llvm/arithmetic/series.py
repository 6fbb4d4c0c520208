"""Polynomials and constants for the inline math functions.

Each polynomial is the function's Taylor series, shortened by Chebyshev economisation: the highest term is cancelled
with a multiple of the interval's Chebyshev polynomial, again and again. That comes close to the best possible fit.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

from jitfront.codegen.llvm.arithmetic.float_formats import without_fraction
from jitfront.codegen.llvm.arithmetic.lanes import Lanes
from jitfront.records import NamedTuple

LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
LN10 = Fraction("2.302585092994045684017991454684364207601101488628772976033328")
PI = Fraction("3.141592653589793238462643383279502884197169399375105820974945")


class Series(NamedTuple):
    """`sum(term(n) * x**n)` on `low..high`, with the degree that each precision needs."""

    term: Callable[[int], float]
    low: float
    high: float
    single: int
    double: int

    def __call__(self, x: Lanes) -> Lanes:
        return polynomial(_economised(self, self.single if x.width == 32 else self.double), x)


def polynomial(coefficients: Sequence[float], x: Lanes) -> Lanes:
    """From the constant up, by Estrin's scheme, whose short chains keep the CPU's pipelines full."""
    terms = [x.like(c) for c in coefficients]
    while len(terms) > 1:
        unpaired = terms[len(terms) // 2 * 2 :]
        terms = [high.fma(x, low) for low, high in zip(terms[::2], terms[1::2])] + unpaired
        x = x * x if len(terms) > 1 else x
    return terms[0]


@functools.cache
def _economised(series: Series, degree: int) -> list[float]:
    coefficients = [series.term(n) for n in range(2 * degree + 8)]
    middle, radius = (series.high + series.low) / 2, (series.high - series.low) / 2
    monic = [[1.0], [-middle, 1.0]]
    while len(monic) < len(coefficients):
        weight = radius * radius / (2 if len(monic) == 2 else 4)
        columns = zip([0.0, *monic[-1]], [*monic[-1], 0.0], [*monic[-2], 0.0, 0.0])
        monic.append([shifted - middle * same - weight * older for shifted, same, older in columns])
    while len(coefficients) > degree + 1:
        highest = coefficients.pop()
        coefficients = [c - highest * t for c, t in zip(coefficients, monic[len(coefficients)])]
    return coefficients


def pieces(number: Fraction, *bits: int) -> list[float]:
    """Floats with these numbers of significant bits, whose sum is nearly `number`."""
    result = []
    for count in bits:
        unit = Fraction(2) ** (math.frexp(number)[1] - count)
        result.append(float(round(number / unit) * unit))
        number -= Fraction(result[-1])
    return result


def nearest_whole(x: Lanes, factor: float, offset: int = 0) -> tuple[Lanes, Lanes]:
    """The whole number k nearest to `x * factor`, and an integer whose low bits are `k + offset`."""
    shift = without_fraction(x) + offset
    shifted = x.fma(factor, shift)
    return shifted - shift, shifted.bits()

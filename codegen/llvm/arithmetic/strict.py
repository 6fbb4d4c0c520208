"""The strict operations on floats, which give CPython's bits."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from functools import partial, reduce

from jitfront.codegen.llvm.arithmetic import powers
from jitfront.codegen.llvm.arithmetic.lanes import C_NAMES, Lanes, libm, per_lane
from jitfront.codegen.llvm.arithmetic.wide import Wide, wide_sum
from jitfront.ir.fold import is_short_strict_power
from jitfront.ir.ops import STRICT

# With a small exponent, `pow` of glibc and of musl is at most 0.511 ULP out. So it gives the nearest float, unless the
# exact power is within 0.011 ULP of halfway. Stretching the rounding error by this factor finds those cases.
_STRETCH = 1.025
_UNDERFLOWS = 2.0**-900  # below this, a rounding error may itself be rounded


def branching(stem: str, formula: Callable[..., list[Lanes]], *operands: Lanes) -> list[Lanes]:
    """Apply a formula that branches. Outside a kernel no block may be added, so there it is inlined later."""
    site = operands[0].site
    return formula(*operands) if site.in_kernel else site.helper(stem, formula, *operands, inline=True)(*operands)


def _power(x: Lanes, y: Lanes) -> Lanes:
    if (exponent := y.known) in (0, 1):
        return x if exponent else x.like(1)
    if exponent is None or not is_short_strict_power(exponent) or not x.site.has_fma:
        return libm("pow", x, y)
    return branching("power", lambda base: [_small_power(base, exponent)], x)[0]


def _small_power(x: Lanes, exponent: float) -> Lanes:
    """Ziv's rounding test: the power is multiplied out, and `pow` is called only where it might round otherwise."""
    if exponent == 2:
        near = x * x
        error, least = x.fma(x, -near), near
    else:
        near, error = wide_sum(*powers.wide_power(x, exponent))
        least = abs(near).at_most(abs(x))
    underflows = least < _UNDERFLOWS
    doubtful = error.fma(_STRETCH, near).differs(near) | (underflows & x.differs(0) if exponent == 2 else underflows)

    def one_lane(base: Lanes, result: Lanes, wanted: Lanes) -> list[Lanes]:
        return [result.unless(wanted, lambda: libm("pow", base, base.like(exponent)))]

    if x.count == 1:
        return one_lane(x, near, doubtful)[0]
    by_lane = x.site.helper("power_by_lane", partial(per_lane, one_lane), x, near, doubtful)
    return near.unless(doubtful, lambda: by_lane(x, near, doubtful)[0])


def _halves(x: Lanes) -> Wide:
    """Veltkamp's splitting: the products of these parts are exact."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


class _Squares:
    """A compensated sum of squares of numbers below 1, which rounds as the one in `math.hypot` does."""

    def __init__(self, model: Lanes) -> None:
        self.total = model.like(1)  # so that it is larger than any term
        self.errors = [model.like(0)] * (2 if sys.version_info >= (3, 12) else 3)

    def add(self, term: Lanes, place: int) -> None:
        self.total, error = wide_sum(self.total, term)
        self.errors[place] += error

    def add_square(self, x: Lanes, negated: bool = False) -> None:
        high, low = _halves(x)
        terms = [-term if negated else term for term in (high * high, high * 2 * low, low * low)]
        if sys.version_info >= (3, 12):
            factor = -x if negated else x
            square = factor * x
            self.errors[0] += factor.fma(x, -square) if x.site.has_fma else terms[0] - square + terms[1] + terms[2]
            self.add(square, 1)
        else:
            for place, term in enumerate(terms if negated else terms[:2]):
                self.add(term, place)
            if not negated:
                self.errors[2] += terms[2]

    def value(self) -> Lanes:
        return self.total - 1 + reduce(operator.add, self.errors)


def _hypot(*coordinates: Lanes) -> list[Lanes]:
    """`math.hypot` is not the C library's: it takes a root of scaled squares, and corrects that once."""
    sizes = [abs(x) for x in coordinates]
    largest = reduce(Lanes.at_least, sizes)
    # Two factors, since the one that brings the largest between 0.5 and 1 need not be a normal float.
    coarse = (largest < sys.float_info.min).where(2.0**1022, (largest > 2.0**1000).where(2.0**-100, largest.like(1)))
    fine = ((2045 - ((largest * coarse).bits() >> 52)) << 52).as_float()
    squares = _Squares(largest)
    for size in sizes:
        squares.add_square(size * coarse * fine)
    root = squares.value().sqrt()
    squares.add_square(root, negated=True)
    result = (root + squares.value() / (root * 2)) / fine / coarse
    if sys.version_info < (3, 12):
        result = result.unless(largest < 2.0**-1024, partial(_subnormal_hypot, sizes, largest))
    result = reduce(operator.add, sizes).equals(0).where(0, result)
    return [reduce(operator.or_, (size.equals(math.inf) for size in sizes)).where(math.inf, result)]


def _subnormal_hypot(sizes: list[Lanes], largest: Lanes) -> Lanes:
    squares = _Squares(largest)
    for size in sizes:
        ratio = size / largest
        squares.add(ratio * ratio, 0)
    return largest * squares.value().sqrt()


STRICT_FLOAT: dict[str, Callable[..., Lanes]] = {
    **{name: partial(libm, C_NAMES[function]) for name, function in STRICT.items() if function in C_NAMES},
    "strict_power": _power,
    "strict_square": lambda x: _power(x, Lanes(x.site, x.like(2).val, known=2)),
    "strict_hypot": lambda *coordinates: branching("hypot", _hypot, *coordinates)[0],
}

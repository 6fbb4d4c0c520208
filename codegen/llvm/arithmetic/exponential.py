"""Exponentials, logarithms, powers and the error function as straight-line code."""

from __future__ import annotations

import functools
import math
from fractions import Fraction

from jitfront.codegen.llvm.arithmetic.float_formats import bias, precision
from jitfront.codegen.llvm.arithmetic.lanes import Lanes
from jitfront.codegen.llvm.arithmetic.series import LN2, LN10, Series, nearest_whole, pieces
from jitfront.codegen.llvm.arithmetic.wide import Wide, wide_constant, wide_product, wide_sum

_EXP = Series(lambda n: 1 / math.factorial(n + 2), -0.347, 0.347, 4, 9)  # (exp(r) - 1 - r) / r**2
_FINE_EXP = _EXP._replace(double=10)
_LOG = Series(lambda n: 2 / (2 * n + 3), 0, 0.0295, 2, 6)  # (2 atanh(s) - 2 s) / s**3, of s**2
_FINE_LOG = Series(lambda n: 2 / (2 * n + 5), 0, 0.0295, 2, 7)  # the same without its first term, over s**2
_CBRT = Series(lambda n: math.prod((1 / 3 - k) / (k + 1) for k in range(n)), -0.293, 0.415, 4, 9)  # cbrt(1 + f)


def _ln2(x: Lanes) -> list[float]:
    """Two parts; the first is so short that its product with any exponent is exact."""
    return pieces(LN2, precision(x) - (9 if x.width == 32 else 12), precision(x))


def _largest_log(x: Lanes) -> float:
    """Just enough for `exp` to overflow."""
    return 89 if x.width == 32 else 710


def _clamped(x: Lanes) -> Lanes:
    return x.at_least(-104 if x.width == 32 else -746).at_most(_largest_log(x))


def _reduced(x: Lanes, offset: int) -> tuple[Lanes, Lanes]:
    """`exp(r) - 1` and the bits of `k + offset`, where `x = k ln 2 + r`."""
    k, exponent = nearest_whole(x, float(1 / LN2), offset)
    high, low = _ln2(x)
    r = k.fma(-low, k.fma(-high, x))
    return (r * r).fma(_EXP(r), r), exponent


def _power_of_two(biased: Lanes) -> Lanes:
    return (biased << (23 if biased.width == 32 else 52)).as_float()


def _scaled(x: Lanes, twice_biased: Lanes) -> Lanes:
    """In two steps, since one power of two cannot reach both overflow and the subnormals."""
    half = twice_biased >> 1
    return x * _power_of_two(half) * _power_of_two(twice_biased - half)


def exp(x: Lanes) -> Lanes:
    growth, exponent = _reduced(_clamped(x), 2 * bias(x))
    return _scaled(growth + 1, exponent)


def exp2(x: Lanes) -> Lanes:
    x = x.at_least(-bias(x) - precision(x)).at_most(bias(x) + 1)
    k, exponent = nearest_whole(x, 1, 2 * bias(x))
    r = (x - k) * float(LN2)
    return _scaled((r * r).fma(_EXP(r), r) + 1, exponent)


def expm1(x: Lanes) -> Lanes:
    growth, exponent = _reduced(x.at_least(-40).at_most(_largest_log(x)), bias(x) - 1)
    half = _power_of_two(exponent)  # the whole power may overflow when the result does not
    return (abs(x) < 2.0**-60).where(x, half.fma(growth, half - 0.5) * 2)


def _moderate_expm1(x: Lanes) -> Lanes:
    growth, exponent = _reduced(x, bias(x))
    scale = _power_of_two(exponent)
    return scale.fma(growth, scale - 1)


def tanh(x: Lanes) -> Lanes:
    grown = _moderate_expm1(abs(x).at_most(20) * 2)
    return (grown / (grown + 2)).with_sign_of(x)


def sinh(x: Lanes) -> Lanes:
    grown = _moderate_expm1(abs(x))
    return ((grown + grown / (grown + 1)) * 0.5).with_sign_of(x)


def cosh(x: Lanes) -> Lanes:
    grown = exp(abs(x))
    return grown.fma(0.5, 0.5 / grown)


def is_near_overflow(x: Lanes) -> Lanes:
    """Where `sinh` and `cosh` do not apply."""
    return abs(x) > _largest_log(x) - 1


def _split(x: Lanes) -> tuple[Lanes, Lanes]:
    """e and m with `x = m * 2**e` and `sqrt(1/2) <= m < sqrt(2)`, for a positive finite x."""
    fraction_bits = precision(x) - 1
    subnormal = x < 2.0 ** (1 - bias(x))
    lowest = x.like(math.sqrt(0.5)).bits()
    carried = subnormal.where(x * 2.0**fraction_bits, x).bits() + (x.like(1).bits() - lowest)
    whole = 2.0**fraction_bits  # with an integer in its low bits, it is that much larger
    biased = ((carried >> fraction_bits) | x.like(whole).bits()).as_float()
    exponent = biased - subnormal.where(whole + bias(x) + fraction_bits, x.like(whole + bias(x)))
    return exponent, ((carried & (1 << fraction_bits) - 1) + lowest).as_float()


def _log_near_one(m: Lanes) -> Lanes:
    """`2 atanh(s)` with `s = f / (2 + f)`, arranged so that the exact `f = m - 1` is the leading term."""
    f = m - 1
    s = f / (m + 1)
    square = s * s
    return s.fma(square.fma(_LOG(square), -f), f)


def _in_domain(x: Lanes, logarithm: Lanes) -> Lanes:
    return (x > 0).where((x < math.inf).where(logarithm, x), x.equals(0).where(-math.inf, x.like(math.nan)))


def log(x: Lanes, correction: Lanes | None = None) -> Lanes:
    exponent, m = _split(x)
    high, low = _ln2(x)
    rest = _log_near_one(m) if correction is None else _log_near_one(m) + correction
    return _in_domain(x, exponent.fma(high, exponent.fma(low, rest)))


def log1p(x: Lanes) -> Lanes:
    rounded = x + 1
    return log(rounded, (x - (rounded - 1)) / rounded).with_sign_of(x)


def log2(x: Lanes) -> Lanes:
    exponent, m = _split(x)
    return _in_domain(x, _log_near_one(m).fma(float(1 / LN2), exponent))


def arctanh(x: Lanes) -> Lanes:
    size = abs(x)
    return (log1p(size * 2 / (1 - size)) * 0.5).with_sign_of(x)


def _log_of_sum(x: Lanes, excess: Lanes) -> Lanes:
    """`log1p(excess)`; but `log(2 x)` for a huge x, whose square may have overflowed on the way to the excess."""
    huge, rounded = x > 2.0 ** (precision(x) // 2 + 1), excess + 1
    return log(huge.where(x, rounded), huge.where(float(LN2), (excess - (rounded - 1)) / rounded))


def arcsinh(x: Lanes) -> Lanes:
    size = abs(x)
    return _log_of_sum(size, size + size * size / (size.fma(size, 1).sqrt() + 1)).with_sign_of(x)


def arccosh(x: Lanes) -> Lanes:
    above = (x < 1).where(math.nan, x - 1)
    return _log_of_sum(x, above + above.fma(above, above * 2).sqrt())


# The rest needs a fused multiply-add. It is accurate enough that a result which is a float, like 10 ** 2, is exact.


def _wide_log(x: Lanes) -> Wide:
    exponent, m = _split(x)
    f = m - 1
    divisor, divisor_error = wide_sum(x.like(2), f)
    inverse = 1 / divisor
    near = f * inverse
    s = near, (-near).fma(divisor_error, (-near).fma(divisor, f)) * inverse
    square = wide_product(s, s)
    third, third_error = wide_constant(x, Fraction(2, 3))
    factor, factor_error = wide_sum(third, square[0] * _FINE_LOG(square[0]))
    tail = wide_product(wide_product(square, s), (factor, factor_error + third_error))
    high, low = _ln2(x)
    head, first_error = wide_sum(exponent * high, near * 2)
    total, second_error = wide_sum(head, tail[0])
    return wide_sum(total, exponent.fma(low, s[1].fma(2, tail[1])) + (first_error + second_error))


def log10(x: Lanes) -> Lanes:
    high, low = wide_product(_wide_log(x), wide_constant(x, 1 / LN10))
    return _in_domain(x, high + low)


def cbrt(x: Lanes) -> Lanes:
    """A polynomial gives more than half of the bits, and a step of Newton's method the rest."""
    exponent, m = _split(abs(x))
    third, scale = nearest_whole(exponent, 1 / 3, bias(x))
    rest = third.fma(-3, exponent)
    cube, factor = ((rest > 0).where(by, (rest < 0).where(1 / by, x.like(1))) for by in (2, 2 ** (1 / 3)))
    near = _CBRT(m - 1) * factor
    square = near * near
    excess = near.fma(near, -square).fma(near, square.fma(near, -(m * cube)))
    size = (near - excess / (square * 3)) * _power_of_two(scale)
    return ((abs(x) < math.inf) & x.differs(0)).where(size.with_sign_of(x), x)


def _positive_power(x: Lanes, y: Lanes) -> Lanes:
    if x.width == 32:
        return exp(log(x.convert("fpext", "double")) * y.convert("fpext", "double")).convert("fptrunc", "float")
    logarithm, error = _wide_log(x)
    product = logarithm * y
    clamped = _clamped(product)
    error = clamped.equals(product).where(error.fma(y, logarithm.fma(y, -product)), 0)
    k, exponent = nearest_whole(clamped, float(1 / LN2), 2 * bias(x))
    high, low = _ln2(x)
    exact, rest = k.fma(-high, clamped), k.fma(-low, error)
    r = exact + rest
    return _scaled(exact + (r * r).fma(_FINE_EXP(r), rest) + 1, exponent)


def power(x: Lanes, y: Lanes) -> Lanes:
    """For finite operands."""
    of_zero = (y > 0).where(0, (y < 0).where(math.inf, x.like(1)))
    size = x.equals(0).where(of_zero, _positive_power(abs(x), y))
    whole, even = (number.intrinsic("trunc").equals(number) for number in (y, y * 0.5))
    return whole.where(even.where(size, size.with_sign_of(x)), (x < 0).where(math.nan, size))


# The error function

_SATURATED = 6  # from here on it rounds to one
_MIDDLE = Fraction(5, 2)
_AT_MIDDLE = Fraction("0.2108063640611435806471120484067023193383")  # exp(x**2) erfc(x)
_SLOPE = Fraction("1.1283791670955125738961589031215451716881")  # of erf at 0: 2 / sqrt(pi)


@functools.cache
def _tail_term(n: int) -> Fraction:
    """Of the Taylor series of `y = exp(x**2) erfc(x)` in `t = (x - m) / (x + m)`, where m is the middle.

    `dy/dx = 2 x y - slope` becomes `(1 - t)**3 dy/dt = 4 m**2 (1 + t) y - 2 m slope (1 - t)`.
    """
    if n <= 0:
        return _AT_MIDDLE if n == 0 else Fraction(0)
    last, old, older = (_tail_term(n - back) for back in (1, 2, 3))
    right = 4 * _MIDDLE**2 * (last + old) + 2 * _MIDDLE * _SLOPE * {1: -1, 2: 1}.get(n, 0)
    return (right + 3 * (n - 1) * last - 3 * (n - 2) * old + (n - 3) * older) / n


def _head_term(n: int) -> float:
    """Of `erf(x) / x - 1`, in `x**2`."""
    return float(_SLOPE * (-1) ** n / (math.factorial(n) * (2 * n + 1)) - (1 if n == 0 else 0))


_HEAD = Series(_head_term, 0, 1, 6, 11)
_TAIL = Series(lambda n: float(_tail_term(n)), -0.43, 0.42, 7, 15)


def erf(x: Lanes) -> Lanes:
    size = abs(x).at_most(_SATURATED)
    square, t = size * size, (size - float(_MIDDLE)) / (size + float(_MIDDLE))
    return (size < 1).where(size.fma(_HEAD(square), size), (-exp(-square)).fma(_TAIL(t), 1)).with_sign_of(x)

"""Circular functions and their inverses as straight-line code."""

from __future__ import annotations

import math
from fractions import Fraction

from jitfront.codegen.llvm.arithmetic.float_formats import bias, precision
from jitfront.codegen.llvm.arithmetic.lanes import Lanes
from jitfront.codegen.llvm.arithmetic.series import PI, Series, nearest_whole, pieces

# Each is a series in x**2.
_SIN = Series(lambda n: (-1) ** (n + 1) / math.factorial(2 * n + 3), 0, 0.64, 2, 5)  # (sin(x) - x) / x**3
_COS = Series(lambda n: (-1) ** n / math.factorial(2 * n + 4), 0, 0.64, 2, 5)  # (cos(x) - 1 + x**2 / 2) / x**4
_ARCTAN = Series(lambda n: (-1) ** (n + 1) / (2 * n + 3), 0, 0.25, 5, 12)  # (arctan(x) - x) / x**3
_ARCSIN = Series(lambda n: math.comb(2 * n + 2, n + 1) / 4 ** (n + 1) / (2 * n + 3), 0, 0.25, 4, 12)  # likewise


def is_far(x: Lanes) -> Lanes:
    """Where three floats hold too little of pi to find the angle."""
    return abs(x) > 2.0 ** (16 if x.width == 32 else 30)


def _quadrant(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """k, sin(r) and cos(r), where `x = k pi / 2 + r`. It needs a fused multiply-add."""
    k, quadrant = nearest_whole(x, float(2 / PI))
    r = x
    for piece in pieces(PI / 2, *[precision(x)] * 3):
        r = k.fma(-piece, r)
    square = r * r
    return quadrant, (square * r).fma(_SIN(square), r), square.fma(square.fma(_COS(square), -0.5), 1)


def _sine_in(quadrant: Lanes, sine: Lanes, cosine: Lanes) -> Lanes:
    size = (quadrant << quadrant.width - 1).compare("slt", 0).where(cosine, sine)
    return (size.bits() ^ (quadrant >> 1 << quadrant.width - 1)).as_float()


def sin(x: Lanes) -> Lanes:
    return x.equals(0).where(x, _sine_in(*_quadrant(x)))


def cos(x: Lanes) -> Lanes:
    quadrant, sine, cosine = _quadrant(x)
    return _sine_in(quadrant + 1, sine, cosine)


def sin_and_cos(x: Lanes) -> tuple[Lanes, Lanes]:
    quadrant, sine, cosine = _quadrant(x)
    return x.equals(0).where(x, _sine_in(quadrant, sine, cosine)), _sine_in(quadrant + 1, sine, cosine)


def tan(x: Lanes) -> Lanes:
    quadrant, sine, cosine = _quadrant(x)
    odd = (quadrant & 1).differs(0)
    return x.equals(0).where(x, odd.where(-cosine, sine) / odd.where(sine, cosine))


def _plus(angle: Fraction, x: Lanes) -> Lanes:
    high, low = pieces(angle, precision(x), precision(x))
    return x + low + high


def _odd(series: Series, x: Lanes, square: Lanes) -> Lanes:
    return (square * x).fma(series(square), x)


def _first_quadrant(rise: Lanes, run: Lanes) -> Lanes:
    steep = rise > run
    smaller, larger = steep.where(run, rise), steep.where(rise, run)
    diagonal = smaller * 2 > larger  # then measure from the diagonal; the difference is exact
    slope = diagonal.where(smaller - larger, smaller) / diagonal.where(smaller + larger, larger)
    angle = _odd(_ARCTAN, slope, slope * slope)
    angle = diagonal.where(_plus(PI / 4, angle), angle)
    return steep.where(_plus(PI / 2, -angle), angle)


def arctan(x: Lanes) -> Lanes:
    return _first_quadrant(abs(x), x.like(1)).with_sign_of(x)


def arctan2(y: Lanes, x: Lanes) -> Lanes:
    """It does not apply where `is_huge` holds."""
    angle = _first_quadrant(abs(y), (x.equals(0) & y.equals(0)).where(1, abs(x)))
    return x.sign_bit().where(_plus(PI, -angle), angle).with_sign_of(y)


def is_huge(y: Lanes, x: Lanes) -> Lanes:
    return (abs(x) + abs(y)).equals(math.inf)


def _arcsine(x: Lanes) -> tuple[Lanes, Lanes]:
    """Whether `|x| <= 1/2`; and arcsin|x| if so, else half of arccos|x|."""
    small = abs(x) <= 0.5
    square = small.where(x * x, abs(x).fma(-0.5, 0.5))
    return small, _odd(_ARCSIN, small.where(abs(x), square.sqrt()), square)


def arcsin(x: Lanes) -> Lanes:
    small, angle = _arcsine(x)
    return small.where(angle, _plus(PI / 2, angle * -2)).with_sign_of(x)


def arccos(x: Lanes) -> Lanes:
    small, angle = _arcsine(x)
    return small.where(_plus(PI / 2, -angle.with_sign_of(x)), (x < 0).where(_plus(PI, angle * -2), angle * 2))


def hypot(x: Lanes, y: Lanes) -> Lanes:
    """Very large and very small sides are scaled by a power of two, so that their squares are normal floats."""
    x, y = abs(x), abs(y)
    limit, shift = 2.0 ** (bias(x) * 2 // 5), 2.0 ** (bias(x) * 7 // 10)
    large, small = x + y > limit, x + y < 1 / limit
    scale, back = (large.where(1 / by, small.where(by, x.like(1))) for by in (shift, 1 / shift))
    a, b = x * scale, y * scale
    return (x.equals(math.inf) | y.equals(math.inf)).where(math.inf, a.fma(a, b * b).sqrt() * back)

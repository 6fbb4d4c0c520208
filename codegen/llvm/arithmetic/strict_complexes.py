"""The strict operations on complex numbers. CPython has formulas of its own for these, so each step rounds as there."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from functools import partial

from jitfront.codegen.llvm.arithmetic.complex_lanes import ComplexLanes, choose, product, with_real_divisor
from jitfront.codegen.llvm.arithmetic.complexes import Formula, by_lane, natural_power, on_parts
from jitfront.codegen.llvm.arithmetic.lanes import Lanes, libm, repaired
from jitfront.codegen.llvm.arithmetic.strict import branching
from jitfront.ir.fold import WHOLE_POWERS, is_short_strict_power

_RECOVERS_INFINITIES = sys.version_info >= (3, 14)  # as in Annex G of the C standard
_TINY, _HUGE = sys.float_info.min, sys.float_info.max / 4
_LN2 = math.log(2)


def _exceeds(z: ComplexLanes, limit: float) -> Lanes:
    return (abs(z.real) > limit) | (abs(z.imag) > limit)


def _is_subnormal(z: ComplexLanes) -> Lanes:
    return (abs(z.real) < _TINY) & (abs(z.imag) < _TINY)


def _size(z: ComplexLanes) -> Lanes:
    return libm("hypot", *z.parts)


def _angle(z: ComplexLanes) -> Lanes:
    return libm("atan2", z.imag, z.real)


def _direction(angle: Lanes) -> ComplexLanes:
    return ComplexLanes(libm("cos", angle), libm("sin", angle))


# Arithmetic


def _quotient(z: ComplexLanes, w: ComplexLanes) -> ComplexLanes:
    """It divides each part, where NumPy multiplies by a reciprocal."""
    dividend, divisor = with_real_divisor(z, w)
    return ComplexLanes(dividend.real / divisor, dividend.imag / divisor)


def _infinite_parts(z: ComplexLanes) -> ComplexLanes:
    """1 for a part that is infinite and 0 for any other, with their signs."""
    return ComplexLanes(*(x.is_infinite().where(1, x.like(0)).with_sign_of(x) for x in z.parts))


def _infinite_product(z: ComplexLanes, w: ComplexLanes) -> ComplexLanes:
    def factor(number: ComplexLanes) -> ComplexLanes:
        without_nan = ComplexLanes(*(x.is_nan().where(0, x) for x in number.parts))
        return choose(number.is_infinite(), _infinite_parts(number), without_nan)

    infinite = z.is_infinite() | w.is_infinite()
    for x in z.parts:
        infinite |= w.scaled(x).is_infinite()
    return choose(infinite, product(factor(z), factor(w)).scaled(math.inf), z.like(math.nan, math.nan))


def _infinite_quotient(z: ComplexLanes, w: ComplexLanes) -> ComplexLanes:
    mirrored = ComplexLanes(w.real, -w.imag)
    infinite = product(_infinite_parts(z), mirrored).scaled(math.inf)
    zero = product(z, _infinite_parts(mirrored)).scaled(0)
    otherwise = choose(w.is_infinite() & z.is_finite(), zero, z.like(math.nan, math.nan))
    return choose(z.is_infinite() & w.is_finite(), infinite, otherwise)


def _recovering(formula: Formula, recover: Formula) -> Formula:
    def both(z: ComplexLanes, w: ComplexLanes) -> ComplexLanes:
        result = formula(z, w)
        return result.unless(result.real.is_nan() & result.imag.is_nan(), lambda: by_lane("recover", recover, z, w))

    if not _RECOVERS_INFINITIES:
        return formula
    return lambda z, w: ComplexLanes(*branching("recovering", on_parts(both), *z.parts, *w.parts))


def _power(z: ComplexLanes, w: ComplexLanes) -> ComplexLanes:
    if w.imag.known != 0 or w.real.known is None or not is_short_strict_power(complex(w.real.known)):
        return by_lane("power", _any_power, z, w)
    count, result = int(w.real.known), z.like(1)
    for bit in reversed(f"{abs(count):b}"):
        result = product(result, z) if bit == "1" else result
        z = product(z, z)
    return result if count > 0 else _quotient(z.like(1), result)


def _any_power(z: ComplexLanes, w: ComplexLanes) -> ComplexLanes:
    whole = w.imag.equals(0) & (abs(w.real) <= WHOLE_POWERS) & w.real.equals(w.real.intrinsic("trunc"))
    result = natural_power(z, whole.where(abs(w.real), 0).convert("fptosi", "i32"))
    result = choose(w.real > 0, result, _quotient(z.like(1), result))
    return result.unless(~whole, lambda: _polar_power(z, w), rare=False)


def _polar_power(z: ComplexLanes, w: ComplexLanes) -> ComplexLanes:
    size, angle = _size(z), _angle(z)
    length, phase = libm("pow", size, w.real), angle * w.real

    def twisted() -> list[Lanes]:
        decay = angle * w.imag
        shortened = length / libm("exp", decay) if _divides_by_decay() else length * libm("exp", -decay)
        return [shortened, phase + w.imag * libm("log", size)]

    length, phase = repaired([length, phase], w.imag.differs(0), twisted, rare=False)
    of_zero = choose(w.imag.differs(0) | (w.real < 0), z.like(math.nan, math.nan), z.like(0))
    return choose(z.is_zero(), of_zero, _direction(phase).scaled(length))


@functools.cache
def _divides_by_decay() -> bool:
    """This changed in patch releases of CPython. Only the other way reaches a subnormal result."""
    return complex(-1) ** 230j == 0


# The functions of `cmath`, for finite operands


def _sqrt(z: ComplexLanes) -> ComplexLanes:
    subnormal = _is_subnormal(z)
    scaled = ComplexLanes(abs(z.real), abs(z.imag)).scaled(subnormal.where(2.0**53, z.real.like(0.125)))
    larger = (scaled.real + _size(scaled)).sqrt() * subnormal.where(2.0**-27, z.real.like(2))
    smaller, right = z.is_zero().where(0, abs(z.imag) / (larger * 2)), z.real >= 0
    return ComplexLanes(right.where(larger, smaller), right.where(smaller, larger).with_sign_of(z.imag))


def _held_back(x: Lanes, is_large: Lanes) -> tuple[Lanes, Lanes]:
    """An exponent whose power does not overflow early, and the factor that makes up for it."""
    return is_large.where(x - x.like(1).with_sign_of(x), x), is_large.where(math.e, x.like(1))


def _exp(z: ComplexLanes) -> ComplexLanes:
    x, factor = _held_back(z.real, z.real > math.log(_HUGE))
    return _direction(z.imag).scaled(libm("exp", x)).scaled(factor)


def _hyperbolic(real: str, imaginary: str, z: ComplexLanes) -> ComplexLanes:
    (x, factor), direction = _held_back(z.real, abs(z.real) > math.log(_HUGE)), _direction(z.imag)
    return ComplexLanes(direction.real * libm(real, x), direction.imag * libm(imaginary, x)).scaled(factor)


def _tanh(z: ComplexLanes) -> ComplexLanes:
    x, y = z.parts
    across, along, secant = libm("tanh", x), libm("tan", y), 1 / libm("cosh", x)
    divisor = (across * along) * (across * along) + 1
    result = ComplexLanes(across * (along * along + 1) / divisor, along / divisor * secant * secant)

    def far() -> ComplexLanes:
        return ComplexLanes(x.like(1).with_sign_of(x), libm("sin", y) * 4 * libm("cos", y) * libm("exp", abs(x) * -2))

    return result.unless(abs(x) > math.log(_HUGE), far)


def _log(z: ComplexLanes) -> ComplexLanes:
    huge, subnormal, (x, y) = _exceeds(z, _HUGE), _is_subnormal(z), map(abs, z.parts)
    size = _size(z.scaled(huge.where(0.5, subnormal.where(2.0**53, x.like(1)))))
    result = libm("log", size) + huge.where(_LN2, subnormal.where(-53 * _LN2, x.like(0)))
    larger, smaller = x.at_least(y), x.at_most(y)
    excess = (larger - 1) * (larger + 1) + smaller * smaller
    result = result.unless((size >= 0.71) & (size <= 1.73), lambda: libm("log1p", excess) / 2, rare=False)
    return ComplexLanes(result, _angle(z))


def _log_of_double(z: ComplexLanes) -> Lanes:
    """Of twice the size, which need not be a float."""
    return libm("log", _size(z.scaled(0.5))) + 2 * _LN2


def _arccos(z: ComplexLanes) -> ComplexLanes:
    x, y = z.parts
    left, right = _sqrt(ComplexLanes(1 - x, -y)), _sqrt(ComplexLanes(x + 1, y))
    cross = right.real * left.imag - right.imag * left.real
    near = ComplexLanes(libm("atan2", left.real, right.real) * 2, libm("asinh", cross))
    return near.unless(
        _exceeds(z, _HUGE), lambda: ComplexLanes(libm("atan2", abs(y), x), _log_of_double(z).with_sign_of(-y))
    )


def _arccosh(z: ComplexLanes) -> ComplexLanes:
    left, right = _sqrt(ComplexLanes(z.real - 1, z.imag)), _sqrt(ComplexLanes(z.real + 1, z.imag))
    dot = left.real * right.real + left.imag * right.imag
    near = ComplexLanes(libm("asinh", dot), libm("atan2", left.imag, right.real) * 2)
    return near.unless(_exceeds(z, _HUGE), lambda: ComplexLanes(_log_of_double(z), _angle(z)))


def _arcsinh(z: ComplexLanes) -> ComplexLanes:
    x, y = z.parts
    upper, lower = _sqrt(ComplexLanes(y + 1, -x)), _sqrt(ComplexLanes(1 - y, x))
    cross = upper.real * lower.imag - lower.real * upper.imag
    near = ComplexLanes(libm("asinh", cross), libm("atan2", y, product(upper, lower).real))
    return near.unless(
        _exceeds(z, _HUGE), lambda: ComplexLanes(_log_of_double(z).with_sign_of(x), libm("atan2", y, abs(x)))
    )


def _arctanh(z: ComplexLanes) -> ComplexLanes:
    left = z.real < 0
    z = choose(left, -z, z)
    (x, y), height = z.parts, abs(z.imag)

    def far() -> ComplexLanes:
        size = _size(z.scaled(0.5))
        return ComplexLanes(x / 4 / size / size, y.like(math.pi / 2).with_sign_of(y))

    def beside_pole() -> ComplexLanes:
        real = -libm("log", height.sqrt() / libm("hypot", height, y.like(2)).sqrt())
        return ComplexLanes(real, (libm("atan2", y.like(2), -height) / 2).with_sign_of(y))

    real = libm("log1p", x * 4 / ((1 - x) * (1 - x) + y * y)) / 4
    result = ComplexLanes(real, -libm("atan2", y * -2, (1 - x) * (x + 1) - y * y) / 2)
    result = result.unless(x.equals(1) & (height < math.sqrt(_TINY)), beside_pole)
    result = result.unless(_exceeds(z, math.sqrt(_HUGE)), far)
    return choose(left, -result, result)


def _circular(hyperbolic: Formula, z: ComplexLanes) -> ComplexLanes:
    """`-i f(i z)`."""
    result = hyperbolic(ComplexLanes(-z.imag, z.real))
    return ComplexLanes(result.imag, -result.real)


_sinh, _cosh = partial(_hyperbolic, "sinh", "cosh"), partial(_hyperbolic, "cosh", "sinh")

_FUNCTIONS: dict[str, Formula] = {
    **{"sqrt": _sqrt, "exp": _exp, "log": _log, "sinh": _sinh, "cosh": _cosh, "tanh": _tanh},
    **{"arccos": _arccos, "arccosh": _arccosh, "arcsinh": _arcsinh, "arctanh": _arctanh},
    "cos": lambda z: _cosh(ComplexLanes(-z.imag, z.real)),
    "sin": partial(_circular, _sinh),
    "tan": partial(_circular, _tanh),
    "arcsin": partial(_circular, _arcsinh),
    "arctan": partial(_circular, _arctanh),
}

STRICT_COMPLEX: dict[str, Callable[..., Lanes | ComplexLanes]] = {
    **{f"strict_{name}": partial(by_lane, name, formula) for name, formula in _FUNCTIONS.items()},
    "strict_multiply": _recovering(product, _infinite_product),
    "strict_divide": _recovering(_quotient, _infinite_quotient),
    "strict_power": _power,
    "strict_absolute": _size,
}

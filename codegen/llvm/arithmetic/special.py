"""`lgamma`, its derivatives, and scaled error and Bessel functions, as straight-line code."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

from jitfront.codegen.llvm.arithmetic import math_functions
from jitfront.codegen.llvm.arithmetic.lanes import Lanes, libm
from jitfront.codegen.llvm.arithmetic.series import Series, polynomial
from jitfront.codegen.llvm.arithmetic.strict import branching
from jitfront.ir import special_values
from jitfront.ir.scalar_functions import GAMMA_FAMILY
from jitfront.ir.special_values import BESSEL_FAR, FAR

_NEAR_TWO = Series(lambda n: special_values.polygamma(n, 2) / math.factorial(n + 1), -0.5, 0.5, 18, 18)
"""`lgamma(2 + t) / t`."""

_ERFCX = (
    0.2329951186255525, -0.37261623546611566, 0.38799588756873404, -0.3198988333139864, 0.21885976727780573,
    -0.1251269322808138, 0.05879656646539742, -0.02162905091301268, 0.005431316892560047, -0.00039934700052600506,
    -0.0003584265252066613, 0.00015917010598773916, -8.547534635686045e-06, -1.585214198808932e-05,
    4.628019744923873e-06, 1.0819356843312952e-06, -7.850948178628283e-07, -3.978621612513479e-08,
    1.1181143337134592e-07, -2.7889148189402224e-09, -1.3949232081548159e-08, 5.192922469521901e-10,
    1.1210298353019364e-09,
)  # fmt: skip
"""Interpolates `((1 + 2 x) erfcx(x) - 1) / (1 + t)` at Chebyshev's points in `t = (x - 4) / (x + 4)`."""


def _log(x: Lanes) -> Lanes:
    return math_functions.apply("log", x)


def _power(x: Lanes, count: int) -> Lanes:
    return reduce(Lanes.__mul__, [x] * count)


def _asymptotic(order: int, inverse: Lanes) -> Lanes:
    return polynomial(special_values.asymptotic_terms(order)[: 8 + order], inverse * inverse)


def _angle(x: Lanes) -> Lanes:
    """`pi x`, less the nearest multiple of pi."""
    return (x - x.intrinsic("rint")) * math.pi


def _rarely(stem: str, formula: Callable[..., Lanes], *operands: Lanes) -> Callable[[], Lanes]:
    """A call of a formula, which keeps it out of the loop."""
    return lambda: operands[0].site.helper(stem, lambda *numbers: [formula(*numbers)], *operands)(*operands)[0]


def _lgamma(x: Lanes) -> Lanes:
    """Stirling's series, or else `gamma(x + 1) = x gamma(x)` until x is near 2. One logarithm serves both."""
    is_reflected = x < -0.5
    y = is_reflected.where(-x, x)
    whole, is_far = y.intrinsic("rint"), y > FAR
    t = y - whole
    product = (whole < 1).where(abs(y.fma(y, y)), (whole < 2).where(y, 1))
    for k in range(2, FAR):
        product = (whole > k).where(product * (t + k), product)
    log, inverse = _log(is_far.where(y, product)), 1 / y
    near = t.fma(_NEAR_TWO(t), (whole < 2).where(-log, log))
    far = (y - 0.5).fma(log - 1, inverse.fma(_asymptotic(-1, inverse), math.log(2 * math.pi) / 2 - 0.5))
    usual = is_far.where(far, near)
    return usual.unless(is_reflected, _rarely("reflected_lgamma", _reflected_lgamma, x, usual))


def _reflected_lgamma(x: Lanes, opposite: Lanes) -> Lanes:
    result = libm("log", math.pi / abs(x * libm("sin", _angle(x)))) - opposite
    return x.intrinsic("rint").equals(x).where(math.inf, result)


def _polygamma(order: int, x: Lanes) -> Lanes:
    """The asymptotic series, after the poles at 0, -1, ... have been summed as one fraction to move x far enough."""
    is_reflected = x < -0.5
    y = is_reflected.where(1 - x, x)
    above, below = y.like(1), _power(y, order + 1)
    for k in range(1, FAR):
        pole = _power(y + k, order + 1)
        above, below = above.fma(pole, below), below * pole
    scale, far = math.factorial(order), (y < FAR).where(y + FAR, y)
    inverse = 1 / far
    tail = inverse.fma(_asymptotic(order, inverse), scale / 2)
    series = inverse.fma(tail, scale / order) * _power(inverse, order) if order else inverse.fma(tail, -_log(far))
    size = (y < FAR).where((above / below).fma(scale, series), series)
    usual = size if order % 2 else -size
    reflected = _rarely(f"reflected_polygamma{order}", partial(_reflected_polygamma, order), x, usual)
    return usual.unless(is_reflected, reflected)


def _reflected_polygamma(order: int, x: Lanes, opposite: Lanes) -> Lanes:
    poles = polynomial(special_values.cotangent_derivative(order), 1 / libm("tan", _angle(x)))
    result = (-opposite if order % 2 else opposite) - poles
    return x.intrinsic("rint").equals(x).where(math.inf if order % 2 else math.nan, result)


def _erfcx(x: Lanes) -> Lanes:
    size = abs(x)
    finite = size.at_most(1e300)
    share = finite / (finite + 4)
    usual = share.fma(polynomial(_ERFCX, share.fma(2, -1)), 0.5) / (size + 0.5)
    return usual.unless(x < 0, lambda: math_functions.apply("exp", x * x).fma(2, -usual), rare=False)


def _scaled_bessel(order: int, x: Lanes) -> Lanes:
    (near, far), size = special_values.bessel_terms(order), abs(x)
    small = polynomial(near, x * x) * math_functions.apply("exp", -size)

    def large() -> Lanes:
        inverse = 1 / size
        found = polynomial(far, inverse) * inverse.intrinsic("sqrt")
        return (x < 0).where(-found, found) if order else found

    return (small * x if order else small).unless(size > BESSEL_FAR, large, rare=False)


_FORMULAS: dict[str, Callable[[Lanes], Lanes]] = {
    **{name: partial(_polygamma, order) for order, name in enumerate(GAMMA_FAMILY[1:])},
    "lgamma": _lgamma,
    "erfcx": _erfcx,
    **{f"i{order}e": partial(_scaled_bessel, order) for order in (0, 1)},
}


def apply(name: str, x: Lanes) -> Lanes:
    if x.width == 32:
        return apply(name, x.convert("fpext", "double")).convert("fptrunc", "float")
    return branching(name, lambda number: [_FORMULAS[name](number)], x)[0]

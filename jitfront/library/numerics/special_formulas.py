"""The real ufuncs of `scipy.special` that have formulas in the IR's operations, as tables.

Each follows SciPy in its special cases, and is arranged so that its derivatives do not cancel.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from jitfront.ir.autodiff.surrogates import with_surrogate
from jitfront.ir.builder import constant
from jitfront.ir.terms import Term, call, polynomial, where

Formula = Callable[..., Term]

exp, expm1, log, log1p, lgamma, erfcx, isnan = (
    functools.partial(call, name) for name in ("exp", "expm1", "log", "log1p", "lgamma", "erfcx", "isnan")
)

_ROOT_HALF = math.sqrt(0.5)
_LEAST_LOG = Term(lambda b, type: constant(-math.log(np.finfo(type.dtype).max), type))


def _differentiated_as(value: Term, surrogate: Term) -> Term:
    return Term(lambda b, type: with_surrogate(b, value.build(b, type), surrogate.build(b, type)))


def _decay(x: Term) -> Term:
    """`exp(x)`, but 0 where `exp(-x)` overflows."""
    return where(x < _LEAST_LOG, 0, exp(x))


def _minus_size(x: Term) -> Term:
    """`-abs(x)`, whose slope at 0 is that of the side that `x < 0` picks."""
    return where(x < 0, x, -x)


def _expit(x: Term) -> Term:
    odds = _decay(_minus_size(x))
    return where(x < 0, odds, 1) / (odds + 1)


def _logit(x: Term) -> Term:
    value = where((x > 0.3) & (x < 0.8), log1p((x * 2 - 1) / where(x < 0.5, -x, 1 - x)), log(x / (1 - x)))
    return _differentiated_as(where((x > 0.3) & (x < 0.5), -value, value), log(x) - log1p(-x))


def _times_log(x: Term, y: Term, logarithm: Term) -> Term:
    """0 where `x` is, even if the logarithm of `y` is not finite. The last term gives zeros their sign."""
    is_zero = x.equals(0)
    return x * where(is_zero & y.equals(y) & ~call("isfinite", logarithm), 0, logarithm) + where(is_zero, 0, -0.0)


def _vertical(x: Term) -> Term:
    """For an `x` of 0: the value 0, with the infinite slope that `-x log(x)` has there."""
    return _differentiated_as(abs(x), call("sqrt", x))


def _entr(x: Term) -> Term:
    return where(x < 0, -math.inf, where(x.equals(0), _vertical(x), -x * log(x)))


def _divergence(x: Term, y: Term, usual: Term, at_zero: Term) -> Term:
    edge = where(isnan(x) | isnan(y), math.nan, where(x.equals(0) & ~(y < 0), at_zero, math.inf))
    return where((x > 0) & (y > 0), usual, edge)


def _rel_entr(x: Term, y: Term) -> Term:
    ratio = x / y
    fits = (ratio > np.finfo(float).tiny) & (ratio < math.inf)
    far = log(where(fits, ratio, x)) - where(fits, 0, log(y))
    return _divergence(x, y, x * where((ratio > 0.5) & (ratio < 2), log1p((x - y) / y), far), 0 - _vertical(x))


def _erfc(x: Term) -> Term:
    tail = _decay(-(x * x)) * erfcx(abs(x))
    return _differentiated_as(where(x < 0, 2 - tail, tail), call("erfc", x))


def _log_ndtr(x: Term) -> Term:
    t = x * _ROOT_HALF
    return where(x < -1, log(erfcx(abs(t)) * 0.5) - t * t, log1p(_erfc(t) * -0.5))


def _near_zero(x: Term, usual: Term, term: Callable[[int], float], scale: Term | float = 1) -> Term:
    """A function whose formula cancels near 0. There it is `scale` times its Taylor series."""
    return where(abs(x) < 0.03, polynomial([term(n) for n in range(11)], x) * scale, usual)


def _growth(rate: Term, time: Term) -> Term:
    """`expm1(rate * time) / rate`, and its limit."""
    x = where(rate.equals(0) & call("isinf", time), 0, rate * time)
    return _near_zero(x, expm1(x) / rate, lambda n: 1 / math.factorial(n + 1), time)


def _time(rate: Term, growth: Term) -> Term:
    """The inverse of `_growth`."""
    x = where(rate.equals(0) & call("isinf", growth), 0, rate * growth)
    return _near_zero(x, log1p(x) / rate, lambda n: (-1) ** n / (n + 1), growth)


def _exprel(x: Term) -> Term:
    usual = where(x.equals(math.inf), x, expm1(x) / x)
    return _near_zero(x, usual, lambda n: 1 / math.factorial(n + 1))


def _huber(delta: Term, r: Term) -> Term:
    size = abs(r)
    return where(
        delta < 0, math.inf, where((size < delta) | size.equals(delta), r * 0.5 * r, delta * (size - delta * 0.5))
    )


def _pseudo_huber(delta: Term, r: Term) -> Term:
    usual = where(call("isinf", r), delta * abs(r), delta * r * (r / (call("hypot", delta, r) + delta)))
    return where(delta < 0, math.inf, where(delta.equals(0) & isnan(usual), 0, usual))


def _betaln(a: Term, b: Term) -> Term:
    """Where one argument dwarfs the other, two of the terms cancel, so their difference is a series."""
    is_first = abs(a) > abs(b)
    large, small = where(is_first, a, b), where(is_first, b, a)
    q = small * (1 - small)
    series = (q * 0.5 + (q * (1 - small * 2) - q * q / large) / (large * 12)) / large - small * log(large)
    is_lopsided = (large > 1e6) & (large > abs(small) * 1e6)
    return lgamma(small) + where(is_lopsided, series, lgamma(large) - lgamma(a + b))


FUSED: dict[str, Formula] = {
    "expit": _expit,
    "logit": _logit,
    "log_expit": lambda x: -(log1p(exp(_minus_size(x))) - where(x < 0, x, 0)),
    "xlogy": lambda x, y: _times_log(x, y, log(y)),
    "xlog1py": lambda x, y: _times_log(x, y, log1p(y)),
    "entr": _entr,
    "rel_entr": _rel_entr,
    "erf": functools.partial(call, "erf"),
    "erfc": _erfc,
    "ndtr": lambda x: _erfc(x * -_ROOT_HALF) * 0.5,
    "log_ndtr": _log_ndtr,
    "log1p": log1p,
    "expm1": expm1,
    "exprel": _exprel,
    "huber": _huber,
}
"""These are within a few ULP of SciPy's loops, and take their place in plain code too."""

ON_DEMAND: dict[str, Formula] = {
    "gammaln": lgamma,
    "loggamma": lambda x: where(x < 0, math.nan, lgamma(x)),
    "psi": functools.partial(call, "digamma"),
    "betaln": _betaln,
    "erfcx": erfcx,
    "kl_div": lambda x, y: _divergence(x, y, x * log(x / y) - x + y, y - _vertical(x)),
    "pseudo_huber": _pseudo_huber,
    "boxcox": lambda x, power: _growth(power, log(x)),
    "boxcox1p": lambda x, power: _growth(power, log1p(x)),
    "inv_boxcox": lambda x, power: exp(_time(power, x)),
    "inv_boxcox1p": lambda x, power: expm1(_time(power, x)),
    "i0e": functools.partial(call, "i0e"),
    "i1e": functools.partial(call, "i1e"),
    "cbrt": functools.partial(call, "cbrt"),
    "exp2": functools.partial(call, "exp2"),
}
"""These are for code that is transformed or exported. Elsewhere SciPy's loops give its own bits, and its errors."""

IN_OWN_PRECISION = frozenset("expit logit log_expit xlogy xlog1py entr erf log1p expm1 huber".split())
"""The others would magnify the rounding of float32, so they are computed in float64."""

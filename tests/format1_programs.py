"""With the corpus, the functions of which the first release saved the graphs in `aot/format1`. Do not change them."""

import math

import numpy as np
from aot_corpus import VECTOR

from jitfront import Spec

REALS, WHOLE = np.linspace(0.1, 0.9, 21), np.arange(-10, 11)


def trigonometry(x):
    circular = np.sin(x), np.cos(x), np.tan(x), np.arcsin(x), np.arccos(x), np.arctan(x), np.arctan2(x, 1 - x)
    return circular, np.sinh(x), np.cosh(x), np.tanh(x), np.arcsinh(x), np.arccosh(1 + x), np.arctanh(x)


def powers(x):
    logarithms = np.log(x), np.log2(x), np.log10(x), np.log1p(x)
    return (
        logarithms,
        np.exp2(x),
        np.expm1(x),
        x**x,
        np.sqrt(x),
        np.cbrt(x),
        np.hypot(x, 2),
        math.erf(x[0]),
        math.erfc(x[1]),
    )


def rounding(x):
    y = 7 * x - 3
    whole = np.floor(y), np.ceil(y), np.trunc(y), np.rint(y), y % 2, np.fmod(y, 2)
    signs = -y, np.abs(y), np.sign(y), np.signbit(y), np.copysign(x, y), np.nextafter(x, y)
    return whole, signs, np.fmax(x, y), np.fmin(x, y), np.isnan(x), np.isinf(x), np.isfinite(x)


def integers(k, n):
    return k ^ 5, k << 2, k >> 1, np.gcd(k, 6), n * n


def complex_numbers(x, y):
    z = np.conjugate(x * complex(y, 2.0))
    return z, (z * z)[1].real, (z * z)[2].imag


def lists(x):
    kept = [value for value in x if value > 0.3]
    kept[0] = kept.pop()
    return kept


CASES = {
    function.__name__: (function, signature, [lambda arguments=arguments: arguments])
    for function, signature, arguments in [
        (trigonometry, [VECTOR], (REALS,)),
        (powers, [VECTOR], (REALS,)),
        (rounding, [VECTOR], (REALS,)),
        (integers, [Spec((None,), np.int64), int], (WHOLE, 3)),
        (complex_numbers, [VECTOR, float], (REALS, 0.5)),
        (lists, [VECTOR], (REALS,)),
    ]
}

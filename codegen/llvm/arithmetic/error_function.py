"""The error function as straight-line code."""

from __future__ import annotations

import functools
import math
from fractions import Fraction

from jitfront.codegen.llvm.arithmetic.exponential import exp
from jitfront.codegen.llvm.arithmetic.lanes import Lanes
from jitfront.codegen.llvm.arithmetic.series import Series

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

"""The scalar functions that neither NumPy nor `math` has as the IR means them, in Python."""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any

import numpy as np

BERNOULLI = (
    1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798, -174611 / 330, 854513 / 138,
    -236364091 / 2730,
)  # fmt: skip
"""The numbers B(2), B(4) and so on."""

FAR = 10
"""From here on, the asymptotic series of `lgamma` and its derivatives reach full precision."""


BESSEL_FAR = 20


def asymptotic_terms(order: int) -> list[float]:
    """The factors of `x ** -(2 k + order)`, from k = 1 on, in the size of `polygamma`. Order -1 is `lgamma`."""
    return [b * math.factorial(2 * k + order - 1) / math.factorial(2 * k) for k, b in enumerate(BERNOULLI, 1)]


def cotangent_derivative(order: int) -> list[float]:
    """That of `pi cot(pi x)`, as the coefficients of a polynomial in `cot(pi x)`, from the constant up."""
    terms = [0, math.pi]
    for _ in range(order):
        slope = [-math.pi * power * term for power, term in enumerate(terms)][1:]
        terms = [x + y for x, y in zip([*slope, 0, 0], [0, 0, *slope])]  # times 1 + cot**2
    return terms


def lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


def polygamma(order: int, x: float) -> float:
    """The derivative of `digamma`, of this order."""
    x, sign = np.float64(x), (-1) ** order
    if x < -0.5:
        if x == np.rint(x):
            return math.inf if order % 2 else math.nan
        cotangent = 1 / np.tan(math.pi * (x - np.rint(x)))
        return float(sign * polygamma(order, 1 - x) - np.polyval(cotangent_derivative(order)[::-1], cotangent))
    steps = FAR if x < FAR else 0
    far, scale = x + steps, math.factorial(order)
    terms = [scale / (x + k if k else x) ** (order + 1) for k in range(steps)]
    terms += [scale / order / far**order if order else -np.log(far), scale / 2 / far ** (order + 1)]
    terms += [term / far ** (2 * k + order) for k, term in enumerate(asymptotic_terms(order), 1)]
    return float(-sign * sum(reversed(terms)))


def bessel_terms(order: int) -> tuple[list[float], list[float]]:
    """Of `i0` or `i1`: the power series in `x * x`, and the asymptotic one in `1 / x`. They meet at `BESSEL_FAR`."""
    near = [0.5 ** (2 * k + order) / (math.factorial(k) * math.factorial(k + order)) for k in range(35)]
    ratios = (((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in range(1, 24))
    return near, list(itertools.accumulate(ratios, operator.mul, initial=1 / math.sqrt(2 * math.pi)))


def scaled_bessel(order: int, x: Any) -> Any:
    (near, far), size = bessel_terms(order), np.abs(x, dtype=float)
    small = np.polyval(near[::-1], size * size) * np.exp(-size) * size**order
    return np.where(size < BESSEL_FAR, small, np.polyval(far[::-1], 1 / size) / np.sqrt(size)) * np.sign(x) ** order


def erfcx(x: float) -> float:
    if (x := float(x)) < 0:
        return float(2 * np.exp(x * x)) - erfcx(-x)
    if x < 25:
        head = float(np.float32(x))  # whose square is exact
        return math.erfc(x) * math.exp(head * head) * math.exp((x - head) * (x + head))
    series = 1.0
    for odd in range(15, 0, -2):
        series = 1 - odd / (2 * x * x) * series
    return series / math.sqrt(math.pi) / x

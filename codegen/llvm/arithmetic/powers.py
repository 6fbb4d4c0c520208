"""Powers with a small constant exponent, by multiplying."""

from __future__ import annotations

import math
from collections.abc import Callable

from jitfront.codegen.llvm.arithmetic.lanes import Lanes
from jitfront.codegen.llvm.arithmetic.wide import Wide, wide_product


def root(x: Lanes) -> Lanes:
    """`x ** 0.5`, which differs from the square root at -0 and -inf."""
    return x.equals(-math.inf).where(math.inf, abs(x.sqrt()))


ROUNDED_ONCE: dict[float, Callable[[Lanes], Lanes]] = {
    0: lambda x: x.like(1),
    1: lambda x: x,
    2: lambda x: x * x,
    -1: lambda x: 1 / x,
    0.5: root,
}


def small_power(x: Lanes, exponent: float) -> Lanes:
    """In twice the precision, so that `10.0 ** -2` is 0.01."""
    high, low = wide_power(x, exponent)
    result = ((abs(high) < math.inf) & (abs(low) > 0)).where(high + low, high)
    return result if exponent == int(exponent) else abs(result)


def wide_power(x: Lanes, exponent: float) -> Wide:
    """No step overflows or underflows unless the result does."""
    whole, halved = int(abs(exponent)), exponent != int(exponent)
    factors = [_to_the(_reciprocal((x, x.like(0))) if exponent < 0 else (x, x.like(0)), whole)] if whole else []
    if halved:
        half = _root(x)
        factors = [*factors, _reciprocal(half) if exponent < 0 else half]
    return wide_product(*factors) if len(factors) == 2 else factors[0]


def _reciprocal(x: Wide) -> Wide:
    near = 1 / x[0]
    return near, (-near).fma(x[1], (-near).fma(x[0], 1)) * near


def _root(x: Lanes) -> Wide:
    near = root(x)
    return near, (-near).fma(near, x) / (near * 2)


def _to_the(base: Wide, count: int) -> Wide:
    if count == 1:
        return base
    half = _to_the(base, count // 2)
    square = wide_product(half, half)
    return wide_product(square, base) if count % 2 else square

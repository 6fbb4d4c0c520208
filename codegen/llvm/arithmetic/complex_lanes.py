"""A complex number, or a vector of them, with its basic arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable

from jitfront.codegen.llvm.arithmetic.lanes import Lanes, repaired


class ComplexLanes:
    def __init__(self, real: Lanes, imag: Lanes) -> None:
        self.real, self.imag, self.parts = real, imag, (real, imag)

    def like(self, real: float, imag: float = 0.0) -> ComplexLanes:
        return ComplexLanes(self.real.like(real), self.real.like(imag))

    def is_nan(self) -> Lanes:
        return self.real.compare("uno", self.imag)

    def is_infinite(self) -> Lanes:
        return self.real.is_infinite() | self.imag.is_infinite()

    def is_finite(self) -> Lanes:
        return (abs(self.real) < math.inf) & (abs(self.imag) < math.inf)

    def is_zero(self) -> Lanes:
        return self.real.equals(0) & self.imag.equals(0)

    def scaled(self, factor: Lanes | float) -> ComplexLanes:
        return ComplexLanes(self.real * factor, self.imag * factor)

    def unless(self, exceptional: Lanes, repair: Callable[[], ComplexLanes], rare: bool = True) -> ComplexLanes:
        return ComplexLanes(*repaired(self.parts, exceptional, lambda: repair().parts, rare))

    def __neg__(self) -> ComplexLanes:
        return ComplexLanes(-self.real, -self.imag)

    def __mul__(self, other: ComplexLanes) -> ComplexLanes:
        a, b, c, d = self.real, self.imag, other.real, other.imag
        if a.site.in_kernel:  # NumPy's array loop fuses these two products, and its scalars do not
            return ComplexLanes(a.fma(c, -(b * d)), a.fma(d, b * c))
        return product(self, other)

    def __truediv__(self, other: ComplexLanes) -> ComplexLanes:
        dividend, divisor = with_real_divisor(self, other)
        return choose(other.is_zero(), self.scaled(math.inf), dividend.scaled(1 / divisor))


def product(z: ComplexLanes, w: ComplexLanes) -> ComplexLanes:
    return ComplexLanes(z.real * w.real - z.imag * w.imag, z.real * w.imag + z.imag * w.real)


def with_real_divisor(z: ComplexLanes, w: ComplexLanes) -> tuple[ComplexLanes, Lanes]:
    """A fraction that equals `z / w`. Smith's method: scaling by the larger part of `w` avoids overflow."""
    (a, b), wide = z.parts, abs(w.real) >= abs(w.imag)
    larger, smaller = wide.where(w.real, w.imag), wide.where(w.imag, w.real)
    ratio = smaller / larger
    rotated = choose(wide, ComplexLanes(a + b * ratio, b - a * ratio), ComplexLanes(a * ratio + b, b * ratio - a))
    return rotated, larger + smaller * ratio


def choose(condition: Lanes, a: ComplexLanes, b: ComplexLanes) -> ComplexLanes:
    return ComplexLanes(condition.where(a.real, b.real), condition.where(a.imag, b.imag))

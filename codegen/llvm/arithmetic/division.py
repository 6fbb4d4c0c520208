"""Floor division of vectors of integers, for which CPUs have no instruction: it multiplies by a reciprocal."""

from __future__ import annotations

from jitfront.codegen.llvm.arithmetic.lanes import Lanes
from jitfront.codegen.llvm.arithmetic.series import precision

EXACT_BELOW = 1 << 49


def vector_quotient(a: Lanes, b: Lanes) -> Lanes:
    """`a // b`, or 0 where `b` is, for operands whose size is less than `EXACT_BELOW`."""
    if a.width == 8 and not a.signed:
        return _byte_quotient(a, b)
    x, inverse = _as_float(a), b.mapped(lambda n: _over(1, n))
    # Quotients lie 1 / |b| apart. Half of that, added, keeps each clear of the whole numbers, whatever the rounding.
    shift = x.like(_no_fraction(x))
    quotient = (x.fma(inverse, abs(inverse).fma(0.5, -0.5)) + shift).bits()
    return (quotient - shift.bits() if a.width == 64 else quotient.convert("trunc", a.element)).as_signed(a.signed)


def _no_fraction(x: Lanes) -> float:
    """A float whose last bits count in ones, up and down."""
    return 1.5 * 2.0 ** (precision(x) - 1)


def _as_float(n: Lanes) -> Lanes:
    if n.width < 64:
        return n.convert("sitofp" if n.signed else "uitofp", "float" if n.width < 32 else "double")
    shift = n.as_float().like(_no_fraction(n))  # AVX2 converts only 32-bit lanes
    return (n + shift.bits()).as_float() - shift


def _over(number: float, n: Lanes) -> Lanes:
    return n.equals(0).where(0, number / _as_float(n))


def _byte_quotient(a: Lanes, b: Lanes) -> Lanes:
    """The high half of a 16-bit product, which takes half as many registers as floats."""
    factor = b.mapped(lambda n: _over(0xFFFF, n).convert("fptoui", "i16"))
    product = (a.convert("zext", "i16") + 1).convert("zext", "i32") * factor.convert("zext", "i32")
    return (product >> 16).convert("trunc", "i8")

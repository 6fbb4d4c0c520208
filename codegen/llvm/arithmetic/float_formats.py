"""Facts about the two formats of floats."""

from __future__ import annotations

from jitfront.codegen.llvm.arithmetic.lanes import Lanes


def precision(x: Lanes) -> int:
    """The number of significant bits."""
    return 24 if x.width == 32 else 53


def bias(x: Lanes) -> int:
    """That of the exponent field."""
    return 127 if x.width == 32 else 1023


def without_fraction(x: Lanes) -> float:
    """A float so large that its last bits count in ones, up and down."""
    return 1.5 * 2.0 ** (precision(x) - 1)

"""Surrogates for the ufuncs whose rules choose between cases in a way that hides a slope."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from jitfront.ir.autodiff.surrogates import with_surrogate
from jitfront.ir.builder import Builder, known
from jitfront.ir.graph import Value
from jitfront.library.arrays.elementwise import CLIP, ScalarRule

GRADIENT = "gradient"
"""Among `Context.transforms` while the code being built is to be differentiated."""


def _clip(b: Builder, x: Value, low: Value, high: Value) -> Value:
    """So that a tie shares the gradient."""
    return b.select(b.apply("less", low, high), b.apply("minimum", b.apply("maximum", x, low), high), high)


def _power(b: Builder, x: Value, y: Value) -> Value | None:
    """An exponent that turns out to be 0.5 selects a square root, which does not depend on it."""
    return b.apply("power", x, y) if known(y) is None else None


_OF_UFUNCS: dict[np.ufunc, Callable[..., Value | None]] = {CLIP: _clip, np.power: _power}


def differentiable(ufunc: np.ufunc, compute: ScalarRule) -> ScalarRule:
    """The rule of a ufunc for code that is differentiated."""

    def rule(b: Builder, *operands: Value) -> Value:
        value = compute(b, *operands)
        surrogate = _OF_UFUNCS[ufunc](b, *operands) if value.scalar_type.kind in "fc" else None
        return value if surrogate is None or surrogate is value else with_surrogate(b, value, surrogate)

    return rule if ufunc in _OF_UFUNCS else compute

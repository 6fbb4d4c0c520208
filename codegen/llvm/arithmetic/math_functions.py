"""The functions of C's math library on real floats: which are written inline, and when."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce

from jitfront.codegen.llvm.arithmetic import exponential, powers, trigonometric
from jitfront.codegen.llvm.arithmetic.float_formats import precision
from jitfront.codegen.llvm.arithmetic.lanes import C_NAMES, Lanes, libm
from jitfront.ir.fold import is_small_exponent
from jitfront.records import NamedTuple

_QUICK_IN_C = ("exp", "exp2", "log", "log2", "log10", "power", "cbrt", "arctan")  # for one number at a time


class Inline(NamedTuple):
    """A formula to use in place of the C library."""

    formula: Callable[..., Lanes]
    fails: Callable[..., Lanes] | None = None  # for which rare operands the library is called after all
    needs_fma: bool = False


def _fmod(a: Lanes, b: Lanes) -> Lanes:
    """Exact: the rounded quotient is at most one too large, and the fused product leaves a remainder that fits."""
    rest = (abs(a) / abs(b)).intrinsic("trunc").fma(-abs(b), abs(a))
    return (rest < 0).where(rest + abs(b), rest).with_sign_of(a)


def _has_no_exact_quotient(a: Lanes, b: Lanes) -> Lanes:
    return ~(abs(a) / abs(b) < 2.0 ** (precision(a) - 1)) | b.is_infinite()


def _either_not_finite(a: Lanes, b: Lanes) -> Lanes:
    return ~((abs(a) < math.inf) & (abs(b) < math.inf))


INLINE = {
    "exp": Inline(exponential.exp),
    "exp2": Inline(exponential.exp2),
    "expm1": Inline(exponential.expm1),
    "log": Inline(exponential.log),
    "log2": Inline(exponential.log2),
    "log10": Inline(exponential.log10, needs_fma=True),
    "log1p": Inline(exponential.log1p),
    "power": Inline(exponential.power, _either_not_finite, needs_fma=True),
    "tanh": Inline(exponential.tanh),
    "sinh": Inline(exponential.sinh, exponential.is_near_overflow),
    "cosh": Inline(exponential.cosh, exponential.is_near_overflow),
    "arctanh": Inline(exponential.arctanh),
    "arcsinh": Inline(exponential.arcsinh),
    "arccosh": Inline(exponential.arccosh),
    "cbrt": Inline(exponential.cbrt, needs_fma=True),
    "erf": Inline(exponential.erf),
    "sin": Inline(trigonometric.sin, trigonometric.is_far, needs_fma=True),
    "cos": Inline(trigonometric.cos, trigonometric.is_far, needs_fma=True),
    "tan": Inline(trigonometric.tan, trigonometric.is_far, needs_fma=True),
    "arcsin": Inline(trigonometric.arcsin),
    "arccos": Inline(trigonometric.arccos),
    "arctan": Inline(trigonometric.arctan),
    "arctan2": Inline(trigonometric.arctan2, trigonometric.is_huge),
    "hypot": Inline(trigonometric.hypot),
    "fmod": Inline(_fmod, _has_no_exact_quotient, needs_fma=True),
}


def apply(name: str, *operands: Lanes) -> Lanes:
    site, inline = operands[0].site, INLINE.get(name)
    if inline is None or (inline.needs_fma and not site.has_fma) or (name in _QUICK_IN_C and not site.in_kernel):
        return libm(C_NAMES[name], *operands)
    if site.in_kernel or inline.fails is None:
        return _inline(name, *operands)
    return site.helper(name, lambda *numbers: [_inline(name, *numbers)], *operands, inline=True)(*operands)[0]


def _inline(name: str, *operands: Lanes) -> Lanes:
    site, inline = operands[0].site, INLINE[name]
    result = inline.formula(*operands)
    if inline.fails is None:
        return result
    library = site.helper(f"{name}_by_lane", lambda *numbers: [libm(C_NAMES[name], *numbers)], *operands)
    return result.unless(inline.fails(*operands), lambda: library(*operands)[0])


def power(a: Lanes, b: Lanes) -> Lanes:
    if b.known in powers.ROUNDED_ONCE:
        return powers.ROUNDED_ONCE[b.known](a)
    if b.known is not None and is_small_exponent(b.known) and a.site.has_fma:
        return powers.small_power(a, b.known)
    if b.known is not None or not a.site.in_kernel:
        return apply("power", a, b)

    # An exponent that is an argument is most often one of those, for which NumPy too has shortcuts.
    result, tests = a.like(1), {exponent: b.equals(exponent) for exponent in powers.ROUNDED_ONCE}
    for exponent, test in tests.items():
        result = result.unless(test, partial(powers.ROUNDED_ONCE[exponent], a), rare=False)
    return result.unless(~reduce(operator.or_, tests.values()), lambda: apply("power", a, b), rare=False)

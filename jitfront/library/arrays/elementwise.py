"""Each ufunc on scalars of its loop's types, in the IR's operations."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.autodiff.surrogates import with_surrogate
from jitfront.ir.builder import FALSE, TRUE, Builder, constant, known
from jitfront.ir.graph import Value
from jitfront.ir.ops import ELEMENTWISE
from jitfront.ir.types import I64, U8, U16, U32, U64
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context

ScalarRule = Callable[..., Value]

CLIP: np.ufunc = vars(np)["_core"].umath.clip
COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
LOGICAL = {
    np.logical_and: "bitwise_and",
    np.logical_or: "bitwise_or",
    np.logical_xor: "bitwise_xor",
    np.logical_not: "invert",
}

GRADIENT = "gradient"
"""Among `Context.transforms` while the code being built is to be differentiated."""

_MAX_MULTIPLIED_POWER = 4  # x**n by multiplying stays within 4 ULP

with np.errstate(all="ignore"):
    _RECIPROCAL_OF_ZERO = np.reciprocal(np.zeros(1, complex))[0]  # versions differ on whether it is 1 / 0j


def may_be_differentiated(ctx: Context) -> bool:
    """So may a saved graph, once it is loaded."""
    return GRADIENT in ctx.transforms or ctx.policy.standalone


def like(x: Value, number: float) -> Value:
    return constant(number, x.scalar_type)


def _primitive(name: str, otherwise: Callable[[Value], Value] | None = None) -> ScalarRule:
    """`otherwise` gives the result for the kinds that the IR's operation does not take."""

    def rule(b: Builder, *operands: Value) -> Value:
        if operands[0].scalar_type.kind in ELEMENTWISE[name].kinds:
            return b.apply(ops.function_named(name), *operands)
        if otherwise is None or operands[0].scalar_type.kind == "c":
            raise Unsupported(Reason.ARGUMENT_TYPE(f"{operands[0].scalar_type.dtype} elements"))
        return otherwise(operands[0])

    return rule


def _comparison(name: ops.Function) -> ScalarRule:
    def rule(b: Builder, x: Value, y: Value) -> Value:
        if x.type is y.type:
            return b.apply(name, x, y)
        signed = x if x.type is I64 else y  # the other is a uint64, and greater than any negative number
        if_negative = getattr(np, name)(*((-1, 0) if signed is x else (0, -1)))
        return b.select(b.less(signed, 0), bool(if_negative), b.apply(name, b.cast(x, U64), b.cast(y, U64)))

    return rule


def multiplied(multiply: Callable[[Value, Value], Value], x: Value, count: int) -> Value:
    """`x ** count` for a count of at least 1, by squaring."""
    if count == 1:
        return x
    half = multiplied(multiply, x, count // 2)
    square = multiply(half, half)
    return multiply(square, x) if count % 2 else square


def _power(b: Builder, x: Value, y: Value) -> Value:
    exponent, kind = known(y), x.scalar_type.kind
    if exponent in range(1, 65 if kind in "iu" else 3 if kind == "c" else _MAX_MULTIPLIED_POWER + 1):
        return multiplied(b.multiply, x, int(exponent.real))
    if kind == "f" and exponent == -1:
        return b.apply("divide", like(x, 1), x)
    return b.apply("power", x, y)


def _reciprocal(b: Builder, x: Value) -> Value:
    if x.scalar_type.is_integer:  # never of 0, whose result depends on the machine
        return b.select(b.equal(b.apply("absolute", x), like(x, 1)), x, like(x, 0))
    inverse = b.apply("divide", like(x, 1), x)
    if x.scalar_type.kind == "c":
        return b.select(b.equal(x, like(x, 0)), constant(_RECIPROCAL_OF_ZERO, x.scalar_type), inverse)
    return inverse


def clip(b: Builder, x: Value, low: Value, high: Value, keeps_ties: bool = False) -> Value:
    """With `keeps_ties`, x stays as it is where it equals a bound. That shows in the sign of zero."""
    if x.scalar_type.kind == "c":
        raise Unsupported(Reason.ARGUMENT_TYPE("complex numbers"))
    if x.scalar_type.kind != "f":
        return b.minimum(b.maximum(x, low), high)
    for beyond, bound in (("less", low), ("greater", high)):
        is_beyond = b.apply(ops.function_named(beyond if keeps_ties else f"{beyond}_equal"), x, bound)
        x = b.select(b.any(is_beyond, b.apply("isnan", bound)), bound, x)
    return x


def _bitwise_count(b: Builder, x: Value) -> Value:
    """Adds neighbouring fields of 1, 2, 4... bits. From bytes on no sum can overflow its field, so none is masked."""
    bits = x.scalar_type.itemsize * 8
    unsigned = {8: U8, 16: U16, 32: U32, 64: U64}[bits]
    x = b.cast(b.apply("absolute", x), unsigned)
    for width in (1, 2, 4, 8, 16, 32)[: bits.bit_length() - 1]:
        fields = like(x, unsigned.highest // (2**width + 1))
        upper = b.apply("right_shift", x, like(x, width))
        x = b.add(*(b.apply("bitwise_and", part, fields) if width < 8 else part for part in (x, upper)))
    return b.cast(x, U8)


def _spacing(b: Builder, x: Value) -> Value:
    away = b.select(b.less(x, like(x, 0)), like(x, -math.inf), like(x, math.inf))
    return b.subtract(b.apply("nextafter", x, away), x)


def _also_complex(name: ops.Function, on_parts: Callable[[Builder, Value, Value], tuple[Value, Value]]) -> ScalarRule:
    def rule(b: Builder, z: Value) -> Value:
        return b.complex(*on_parts(b, *parts_of(b, z))) if z.scalar_type.kind == "c" else b.apply(name, z)

    return rule


def parts_of(b: Builder, z: Value) -> tuple[Value, Value]:
    return b.apply("real", z), b.apply("imag", z)


def _complex_log(base: float) -> Callable[[Builder, Value, Value], tuple[Value, Value]]:
    def on_parts(b: Builder, x: Value, y: Value) -> tuple[Value, Value]:
        real, imaginary = parts_of(b, b.apply("log", b.complex(x, y)))
        scale = like(x, 1 / math.log(base))
        return b.multiply(real, scale), b.multiply(imaginary, scale)

    return on_parts


def _complex_exp2(b: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    scale = like(x, math.log(2))
    return parts_of(b, b.apply("exp", b.complex(b.multiply(x, scale), b.multiply(y, scale))))


def _complex_expm1(b: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    half = b.apply("sin", b.multiply(y, like(y, 0.5)))
    versine = b.multiply(b.add(half, half), half)  # 1 - cos(y), without cancelling
    real = b.subtract(b.multiply(b.apply("expm1", x), b.apply("cos", y)), versine)
    return real, b.multiply(b.apply("exp", x), b.apply("sin", y))


def _complex_log1p(b: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    shifted = b.add(x, like(x, 1))
    return b.apply("log", b.apply("hypot", shifted, y)), b.apply("arctan2", y, shifted)


def _log_of_sum(exp: ops.Function, scale: float) -> ScalarRule:
    def rule(b: Builder, x: Value, y: Value) -> Value:
        # Not by `maximum` and `absolute`, whose kinks would lose the second derivative at a tie.
        first = b.greater(x, y)
        high, low = b.select(first, x, y), b.select(first, y, x)
        gap = b.select(b.all(b.equal(x, y), b.apply("isinf", x)), like(x, 0), b.subtract(low, high))
        return b.add(high, b.multiply(b.apply("log1p", b.apply(exp, gap)), like(x, scale)))

    return rule


def _heaviside(b: Builder, x: Value, at_zero: Value) -> Value:
    step = b.select(b.less(x, like(x, 0)), like(x, 0), like(x, 1))
    return b.select(b.apply("isnan", x), x, b.select(b.equal(x, like(x, 0)), at_zero, step))


def _lcm(b: Builder, x: Value, y: Value) -> Value:
    return b.multiply(b.apply("floor_divide", b.apply("absolute", x), b.apply("gcd", x, y)), b.apply("absolute", y))


def _scaled(factor: float) -> ScalarRule:
    return lambda b, x: b.multiply(x, like(x, factor))


RULES: dict[np.ufunc, ScalarRule] = {
    **{ufunc: _primitive(name) for name in ELEMENTWISE if isinstance(ufunc := getattr(np, name, None), np.ufunc)},
    **{getattr(np, name): _primitive(name, lambda x: x) for name in ("floor", "ceil", "trunc")},
    **{ufunc: _comparison(ufunc.__name__) for ufunc in COMPARISONS},
    **{ufunc: _primitive(name) for ufunc, name in LOGICAL.items()},
    np.isnan: _primitive("isnan", lambda _: FALSE),
    np.isinf: _primitive("isinf", lambda _: FALSE),
    np.isfinite: _primitive("isfinite", lambda _: TRUE),
    np.positive: lambda b, x: x,
    np.square: lambda b, x: b.multiply(x, x),
    np.reciprocal: _reciprocal,
    np.fabs: _primitive("absolute"),
    np.power: _power,
    np.float_power: _power,
    np.logaddexp: _log_of_sum("exp", 1.0),
    np.logaddexp2: _log_of_sum("exp2", 1 / math.log(2)),
    np.heaviside: _heaviside,
    np.lcm: _lcm,
    CLIP: clip,
    np.bitwise_count: _bitwise_count,
    np.spacing: _spacing,
    np.rint: _also_complex("rint", lambda b, x, y: (b.apply("rint", x), b.apply("rint", y))),
    np.log2: _also_complex("log2", _complex_log(2)),
    np.log10: _also_complex("log10", _complex_log(10)),
    np.exp2: _also_complex("exp2", _complex_exp2),
    np.expm1: _also_complex("expm1", _complex_expm1),
    np.log1p: _also_complex("log1p", _complex_log1p),
    **dict.fromkeys((np.radians, np.deg2rad), _scaled(math.pi / 180)),
    **dict.fromkeys((np.degrees, np.rad2deg), _scaled(180 / math.pi)),
}


def array_power(b: Builder, x: Value, y: Value) -> Value:
    """`array ** scalar`, where NumPy takes the square root for 0.5, which differs at -inf and -0."""
    if x.scalar_type.kind not in "fc" or known(y) not in (None, 0.5):
        return _power(b, x, y)
    root = b.apply("sqrt", x)
    return root if known(y) == 0.5 else b.select(b.equal(y, like(y, 0.5)), root, b.apply("power", x, y))


def _smooth_clip(b: Builder, x: Value, low: Value, high: Value) -> Value:
    """So that a tie shares the gradient."""
    return b.select(b.less(low, high), b.minimum(b.maximum(x, low), high), high)


def _smooth_power(b: Builder, x: Value, y: Value) -> Value | None:
    """An exponent that turns out to be 0.5 selects a square root, which does not depend on it."""
    return b.apply("power", x, y) if known(y) is None else None


_SURROGATES: dict[np.ufunc, Callable[..., Value | None]] = {CLIP: _smooth_clip, np.power: _smooth_power}


def differentiable(ufunc: np.ufunc, compute: ScalarRule) -> ScalarRule:
    """The rule of a ufunc for code that is differentiated, with a surrogate where its cases hide a slope."""

    def rule(b: Builder, *operands: Value) -> Value:
        value = compute(b, *operands)
        surrogate = _SURROGATES[ufunc](b, *operands) if value.scalar_type.kind in "fc" else None
        return value if surrogate is None or surrogate is value else with_surrogate(b, value, surrogate)

    return rule if ufunc in _SURROGATES else compute

"""The derivative of each scalar operation, as tables.

A rule takes a differential `d`, the operands, and the result `r`. For each operand it gives `d` times the partial
derivative by that operand, or None for zero. That serves either direction: reverse mode passes the result's cotangent,
and the result's tangent is the sum of what each operand's own tangent gives. All are `Term`s, so only what a derivative
really reads is kept from the forward pass.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.surrogates import differentiated_operands, has_surrogate, with_surrogate
from jitfront.ir.builder import Builder, constant, known
from jitfront.ir.graph import Op, Value
from jitfront.ir.scalar_functions import GAMMA_FAMILY
from jitfront.ir.terms import Term, built, call, lazily, polynomial, where
from jitfront.ir.types import ScalarType


class FinalBuilder(ArrayBuilder):
    """Builds a derivative that will not be differentiated itself."""


class Differential(Term):
    """A cotangent or tangent. Zero stays zero, even times NaN or infinity, so a masked-out element has no effect.

    One that `is_steep` may be infinite where the function is finite. It gives zero for a factor of zero too, since what
    does not move has no effect either.
    """

    def __init__(self, build: Callable[[Builder, ScalarType], Value], is_steep: bool = False) -> None:
        super().__init__(build)
        self.is_steep = is_steep

    def __mul__(self, other: Term | float) -> Term:
        return self._scaled("multiply", other)

    def __truediv__(self, other: Term | float) -> Term:
        return self._scaled("divide", other)

    def _scaled(self, name: ops.Function, other: Term | float) -> Term:
        def build(b: Builder, type: ScalarType) -> Value:
            return scaled(b, self.build(b, type), built(other, b, type), name, self.is_steep)

        return self.__class__(build, self.is_steep)


class _Tangent(Differential):
    """It is divided by way of the reciprocal, which all directions of a Jacobian can share."""

    def __truediv__(self, other: Term | float) -> Term:
        return self * call("divide", 1, other)


def scaled(b: Builder, d: Value, factor: Value, name: ops.Function = "multiply", is_steep: bool = True) -> Value:
    """The product or quotient that a `Differential` has."""
    if known(factor) == 1:
        return d
    if known(factor) and 1e-30 < abs(known(factor)) < 1e30:
        return b.apply("multiply", d, factor if name == "multiply" else constant(1 / known(factor), d.scalar_type))
    product, zero = b.apply(name, d, factor), constant(0, d.scalar_type)
    tested = (d, factor) if is_steep and name == "multiply" else (d,)
    masked = b.any(*(b.equal(x, zero) for x in tested))
    if not isinstance(b, FinalBuilder):  # a second derivative flows through a product that is zero
        masked = b.all(masked, b.apply("isnan", product))
    return b.select(masked, zero, product)


def if_attained(b: Builder, x: Value, extreme: Value, value: Value) -> Value:
    """`value` if `x` attains a maximum or minimum, else zero. All that do so share the derivative equally."""
    return b.select(b.any(b.equal(x, extreme), b.apply("isnan", x)), value, constant(0, value.scalar_type))


def _by_kind(real: Term, complex: Term) -> Term:
    return Term(lambda b, type: (complex if type.kind == "c" else real).build(b, type))


def _differentiated_as(value: Term, surrogate: Term) -> Term:
    def build(b: Builder, type: ScalarType) -> Value:
        own = value.build(b, type)
        return own if isinstance(b, FinalBuilder) else with_surrogate(b, own, surrogate.build(b, type))

    return Term(build)


def _contest(loses: ops.Function) -> Callable[..., tuple[Term, Term]]:
    """The operand that wins has the slope 1, and a tie shares it."""

    def share(d: Term, own: Term, other: Term) -> Term:
        return where(call(loses, own, other), 0, where(own.equals(other), d * 0.5, d))

    return lambda d, x, y, r: (share(d, x, y), share(d, y, x))


def _contest_without_nan(d: Term, x: Term, y: Term, r: Term) -> tuple[Term, Term]:
    share = where(x.equals(y), d * 0.5, d)
    return where(x.equals(r), share, 0), where(y.equals(r), share, 0)


def _cosine(side: Term, length: Term) -> Term:
    """`side / length`, but 0 for a length of 0."""
    return Differential(side.build) / length


def _one_less_square(x: Term) -> Term:
    """The product does not cancel near 1, and the derivative of the difference does not near 0."""
    return _differentiated_as((1 - x) * (x + 1), 1 - x * x)


def _root_of_one_less_square(x: Term) -> Term:
    return _by_kind(call("sqrt", _one_less_square(x)), call("sqrt", 1 - x) * call("sqrt", x + 1))


def _is_large(x: Term) -> Term:
    """Whether 1 is nothing beside its square, which may overflow."""
    return call("greater", call("absolute", x), 1e9)


def _times_i(z: Term) -> Term:
    return z * Term(lambda b, type: constant(1j, type))


def _tanh_slope(x: Term, r: Term) -> Term:
    """`1 - r * r` cancels in the tails, and the derivative of the other formula does near 0."""
    decay = call("exp", where(call("less", x, 0), x, -x) * 2)
    slope = decay * 4 / ((decay + 1) * (decay + 1))
    return _by_kind(_differentiated_as(slope, where(call("less", r * r, 0.25), 1 - r * r, slope)), slope)


def _arctan(d: Term, x: Term, r: Term) -> tuple[Term]:
    real = d / where(_is_large(x), x, x * x + 1) / where(_is_large(x), x, 1)
    return (_by_kind(real, d / (_times_i(x) + 1) / (1 - _times_i(x))),)


def _arctan2(d: Term, y: Term, x: Term, r: Term) -> tuple[Term, Term]:
    length = call("hypot", x, y)
    angle = Differential(d.build, is_steep=True) / length  # so it gives 0 at the origin, as the length does
    return angle * _cosine(x, length), -(angle * _cosine(y, length))


def _arcsinh(d: Term, x: Term, r: Term) -> tuple[Term]:
    real = where(_is_large(x), call("absolute", x), call("sqrt", x * x + 1))
    return (d / _by_kind(real, _root_of_one_less_square(_times_i(x))),)


_LN2, _LN10, _ERF_SLOPE = math.log(2), math.log(10), 2 / math.sqrt(math.pi)


def _erfcx(d: Term, x: Term, r: Term) -> tuple[Term]:
    """The usual formula cancels for a large `x`, where the asymptotic series takes over."""
    series = polynomial([0, *((-1) ** k * math.prod(range(1, 2 * k, 2)) for k in range(1, 12))], 0.5 / x / x)
    return (d * where(x > 12, series * _ERF_SLOPE, x * r * 2 - _ERF_SLOPE),)


def _with_slope(name: ops.Function) -> Callable[..., tuple[Term]]:
    return lambda d, x, r: (d * call(name, x),)


STEPS = frozenset(("floor", "ceil", "trunc", "rint", "sign", "floor_divide"))
"""Constant between their jumps, so no derivative passes through them."""


def has_infinite_slope(op: ops.Elementwise) -> bool:
    """Whether it has one, by its first input, at a point where it is finite itself."""
    if (name := rule_name(op)) == "power":
        return (exponent := known(op.right)) is None or 0 < exponent.real < 1
    return name in ("sqrt", "cbrt", "arcsin", "arccos", "arccosh")


SCALAR_RULES: dict[str, Callable[..., tuple[Term | None, ...]]] = {
    "add": lambda d, x, y, r: (d, d),
    "subtract": lambda d, x, y, r: (d, -d),
    "multiply": lambda d, x, y, r: (d * y, d * x),
    "divide": lambda d, x, y, r: (d / y, -(d / y * r)),
    "conjugate": lambda d, x, r: (d,),
    "negative": lambda d, x, r: (-d,),
    "square": lambda d, x, r: (d * x * 2,),
    "power": lambda d, x, y, r: (d * y * call("power", x, y - 1), d * r * call("log", where(x.equals(0), 1, x))),
    "remainder": lambda d, x, y, r: (d, -(d * call("floor_divide", x, y))),
    "fmod": lambda d, x, y, r: (d, -(d * call("rint", (x - r) / y))),
    "select": lambda d, c, x, y, r: (None, where(c, d, 0), where(c, 0, d)),
    "cast": lambda d, x, r: (d,),
    "maximum": _contest("less"),
    "minimum": _contest("greater"),
    "fmax": _contest_without_nan,
    "fmin": _contest_without_nan,
    "absolute": lambda d, x, r: (d * call("sign", x),),
    "copysign": lambda d, x, y, r: (d * where(x.equals(y), 1, call("sign", x) * call("copysign", 1, y)), None),
    "hypot": lambda d, *sides: tuple(d * _cosine(side, sides[-1]) for side in sides[:-1]),
    "sqrt": lambda d, x, r: (d * (call("divide", 1, r) * 0.5),),
    "cbrt": lambda d, x, r: (d / (r * r * 3),),
    "exp": lambda d, x, r: (d * r,),
    "erf": lambda d, x, r: (d * (call("exp", -(x * x)) * _ERF_SLOPE),),
    "erfc": lambda d, x, r: (d * (call("exp", -(x * x)) * -_ERF_SLOPE),),
    "erfcx": _erfcx,
    "i0e": lambda d, x, r: (d * (call("i1e", x) - call("sign", x) * r),),
    "i1e": lambda d, x, r: (d * (call("i0e", x) - where(abs(x) < 1e-30, 0.5, r / x) - call("sign", x) * r),),
    **{name: _with_slope(slope) for name, slope in itertools.pairwise(GAMMA_FAMILY)},
    "exp2": lambda d, x, r: (d * (r * _LN2),),
    "expm1": lambda d, x, r: (d * call("exp", x),),
    "log": lambda d, x, r: (d / x,),
    "log2": lambda d, x, r: (d / _LN2 / x,),
    "log10": lambda d, x, r: (d / _LN10 / x,),
    "log1p": lambda d, x, r: (d / (x + 1),),
    "sin": lambda d, x, r: (d * call("cos", x),),
    "cos": lambda d, x, r: (-(d * call("sin", x)),),
    "tan": lambda d, x, r: (d * _by_kind(r * r + 1, _tanh_slope(_times_i(x), _times_i(r))),),
    "sinh": lambda d, x, r: (d * call("cosh", x),),
    "cosh": lambda d, x, r: (d * call("sinh", x),),
    "tanh": lambda d, x, r: (d * _tanh_slope(x, r),),
    "arcsin": lambda d, x, r: (d / _root_of_one_less_square(x),),
    "arccos": lambda d, x, r: (-(d / _root_of_one_less_square(x)),),
    "arctan": _arctan,
    "arctan2": _arctan2,
    "arcsinh": _arcsinh,
    "arccosh": lambda d, x, r: (d / (call("sqrt", x - 1) * call("sqrt", x + 1)),),
    "arctanh": lambda d, x, r: (d / _one_less_square(x),),
}


Slopes = dict[tuple[int, int], Term | float]
"""The derivative of a part of the result by a part of an operand, where it is not zero. Part 1 is the imaginary one."""


def _direction_slopes(z: Term, r: Term) -> tuple[Slopes]:
    x, y, length = call("real", r), call("imag", r), call("absolute", z)
    across = -_cosine(x * y, length)
    return ({(0, 0): _cosine(y * y, length), (0, 1): across, (1, 0): across, (1, 1): _cosine(x * x, length)},)


# These are not holomorphic, so each gives a real matrix for each operand. A cotangent passes through its transpose.
COMPLEX_RULES: dict[str, Callable[..., tuple[Slopes, ...]]] = {
    "complex": lambda x, y, r: ({(0, 0): 1}, {(1, 0): 1}),
    "real": lambda z, r: ({(0, 0): 1},),
    "imag": lambda z, r: ({(0, 1): 1},),
    "conjugate": lambda z, r: ({(0, 0): 1, (1, 1): -1},),
    "absolute": lambda z, r: ({(0, 0): _cosine(call("real", z), r), (0, 1): _cosine(call("imag", z), r)},),
    "sign": _direction_slopes,
}


def rule_name(op: Op) -> str:
    """An operation that rounds as CPython does has the derivative of NumPy's."""
    return ops.STRICT.get(op.name, op.name)


def conjugated(b: Builder, x: Value) -> Value:
    """The transpose of a complex derivative is its conjugate, so a cotangent passes through this around each rule."""
    return b.apply("conjugate", x) if x.scalar_type.kind == "c" else x


def operand_cotangent(
    b: Builder, op: Op, place: int, cotangent: Value, is_steep: bool, primal: Callable[[Value], Value]
) -> Value | None:
    """What the cotangent of a scalar operation's result gives to its operand at `place`."""
    return _through(b, op, place, cotangent, is_steep, primal, is_reverse=True)


def result_tangent(
    b: Builder,
    op: Op,
    tangent_of: Callable[[Value], Value | None],
    is_steep: Callable[[Value], bool],
    primal: Callable[[Value], Value] = lambda value: value,
) -> Value | None:
    """The tangent of a scalar operation's result, from those of its operands. None stands for zero in both."""
    total = None
    for place, x in differentiated_operands(op).items():
        if (tangent := tangent_of(x)) and (part := _through(b, op, place, tangent, is_steep(x), primal, False)):
            total = b.add(total, part) if total else part
    return total


def _through(
    b: Builder, op: Op, place: int, d: Value, is_steep: bool, primal: Callable[[Value], Value], is_reverse: bool
) -> Value | None:
    """Take a differential from the operand at `place` to the result, or back."""
    if has_surrogate(op):
        return d
    name, values = rule_name(op), (*op.operands, op.result)
    terms = [lazily(functools.partial(primal, x)) for x in values]
    target = values[place if is_reverse else -1].scalar_type
    if name in COMPLEX_RULES and any(x.scalar_type.kind == "c" for x in values):
        slopes = COMPLEX_RULES[name](*terms)[place]
        return _by_parts(b, {at[::-1] if is_reverse else at: x for at, x in slopes.items()}, d, is_steep, target)
    transposed = functools.partial(conjugated, b) if is_reverse else lambda x: x
    differential = (Differential if is_reverse else _Tangent)(lambda *_: transposed(d), is_steep)
    term = SCALAR_RULES[name](differential, *terms)[place]
    return None if term is None else b.cast(transposed(term.build(b, op.result.scalar_type)), target)


def _by_parts(b: Builder, slopes: Slopes, d: Value, is_steep: bool, target: ScalarType) -> Value:
    """The product of a real matrix and the parts of `d`."""
    parts = [b.apply("real", d), b.apply("imag", d)] if d.scalar_type.kind == "c" else [d]
    sums: dict[int, Value] = {}
    for (row, column), slope in slopes.items():
        product = scaled(b, parts[column], built(slope, b, target.real), is_steep=is_steep)
        sums[row] = b.add(sums[row], product) if row in sums else product
    zero = constant(0, target.real)
    return b.complex(sums.get(0, zero), sums.get(1, zero)) if target.kind == "c" else sums[0]

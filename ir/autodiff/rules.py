"""The derivative of each scalar operation and of each kind of reduction, as tables.

A rule takes the gradient `g` of the result, the operands, and the result `r`. It gives each operand's gradient, or None
for one that has none. All are `Term`s, so only what a gradient really reads is kept from the forward pass.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.surrogates import has_surrogate, with_surrogate
from jitfront.ir.builder import Builder, constant, known
from jitfront.ir.graph import Op, Value
from jitfront.ir.ops import STRICT
from jitfront.ir.types import ScalarType


class LastBuilder(ArrayBuilder):
    """Builds a backward pass that is not differentiated in its turn."""


class Term:
    """An expression that is not built until it is used. A number in it takes the type that it is built for."""

    def __init__(self, build: Callable[[Builder, ScalarType], Value]) -> None:
        self.build = build

    def __add__(self, other: Term | float) -> Term:
        return call("add", self, other)

    def __sub__(self, other: Term | float) -> Term:
        return call("subtract", self, other)

    def __rsub__(self, other: float) -> Term:
        return call("subtract", other, self)

    def __mul__(self, other: Term | float) -> Term:
        return call("multiply", self, other)

    def __truediv__(self, other: Term | float) -> Term:
        return call("divide", self, other)

    def __neg__(self) -> Term:
        return call("negative", self)


class Gradient(Term):
    """Where it is zero it stays zero, even times NaN or infinity: an element that is masked out has no effect.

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

    def _scaled(self, name: str, other: Term | float) -> Term:
        def build(b: Builder, type: ScalarType) -> Value:
            return scaled(b, self.build(b, type), _built(other, b, type), name, self.is_steep)

        return Gradient(build, self.is_steep)


def scaled(b: Builder, g: Value, factor: Value, name: str = "multiply", is_steep: bool = True) -> Value:
    """The product or quotient that a `Gradient` has."""
    if known(factor) and 1e-30 < abs(known(factor)) < 1e30:
        return b.apply("multiply", g, factor if name == "multiply" else constant(1 / known(factor), g.scalar_type))
    product, zero = b.apply(name, g, factor), constant(0, g.scalar_type)
    masked = b.any(*(b.apply("equal", x, zero) for x in ((g, factor) if is_steep and name == "multiply" else (g,))))
    if not isinstance(b, LastBuilder):  # a second derivative cfgs through a product that is zero
        masked = b.all(masked, b.apply("isnan", product))
    return b.select(masked, zero, product)


def lazily(make: Callable[[], Value]) -> Term:
    return Term(lambda b, type: make())


def _built(term: Term | float, b: Builder, type: ScalarType) -> Value:
    return term.build(b, type) if isinstance(term, Term) else constant(term, type)


def call(name: str, *operands: Term | float) -> Term:
    return Term(lambda b, type: b.apply(name, *(_built(x, b, type) for x in operands)))


def where(condition: Term, yes: Term | float, no: Term | float) -> Term:
    return Term(lambda b, type: b.select(condition.build(b, type), _built(yes, b, type), _built(no, b, type)))


def _equal(x: Term, y: Term | float) -> Term:
    return call("equal", x, y)


def _by_kind(real: Term, complex: Term) -> Term:
    return Term(lambda b, type: (complex if type.kind == "c" else real).build(b, type))


def _differentiated_as(value: Term, surrogate: Term) -> Term:
    def build(b: Builder, type: ScalarType) -> Value:
        own = value.build(b, type)
        return own if isinstance(b, LastBuilder) else with_surrogate(b, own, surrogate.build(b, type))

    return Term(build)


def _contest(loses: str) -> Callable[..., tuple[Term, Term]]:
    """The operand that wins gets the gradient, and a tie shares it."""

    def share(g: Term, own: Term, other: Term) -> Term:
        return where(call(loses, own, other), 0, where(_equal(own, other), g * 0.5, g))

    return lambda g, x, y, r: (share(g, x, y), share(g, y, x))


def _contest_without_nan(g: Term, x: Term, y: Term, r: Term) -> tuple[Term, Term]:
    share = where(_equal(x, y), g * 0.5, g)
    return where(_equal(x, r), share, 0), where(_equal(y, r), share, 0)


def _cosine(side: Term, length: Term) -> Term:
    """It is 0 for a length of 0."""
    return Gradient(side.build) / length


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


def _arctan(g: Term, x: Term, r: Term) -> tuple[Term]:
    real = g / where(_is_large(x), x, x * x + 1) / where(_is_large(x), x, 1)
    return (_by_kind(real, g / (_times_i(x) + 1) / (1 - _times_i(x))),)


def _arctan2(g: Term, y: Term, x: Term, r: Term) -> tuple[Term, Term]:
    length = call("hypot", x, y)
    turn = Gradient(g.build, is_steep=True) / length  # so it gives 0 at the origin, as the length does
    return turn * _cosine(x, length), -(turn * _cosine(y, length))


def _arcsinh(g: Term, x: Term, r: Term) -> tuple[Term]:
    real = where(_is_large(x), call("absolute", x), call("sqrt", x * x + 1))
    return (g / _by_kind(real, _root_of_one_less_square(_times_i(x))),)


_LN2, _LN10, _ERF_SLOPE = math.log(2), math.log(10), 2 / math.sqrt(math.pi)

STEPS = frozenset(("floor", "ceil", "trunc", "rint", "sign", "floor_divide"))
"""Constant between their jumps, so no gradient passes through them."""


def has_infinite_slope(op: Op) -> bool:
    """Whether it has one at a point where it is finite itself."""
    if (name := rule_name(op)) == "power":
        return (exponent := known(op.operands[1])) is None or 0 < exponent.real < 1
    return name in ("sqrt", "cbrt", "arcsin", "arccos", "arccosh")


SCALAR_RULES: dict[str, Callable[..., tuple[Term | None, ...]]] = {
    "add": lambda g, x, y, r: (g, g),
    "subtract": lambda g, x, y, r: (g, -g),
    "multiply": lambda g, x, y, r: (g * y, g * x),
    "divide": lambda g, x, y, r: (g / y, -(g / y * r)),
    "conjugate": lambda g, x, r: (g,),
    "negative": lambda g, x, r: (-g,),
    "square": lambda g, x, r: (g * x * 2,),
    "power": lambda g, x, y, r: (g * y * call("power", x, y - 1), g * r * call("log", where(_equal(x, 0), 1, x))),
    "remainder": lambda g, x, y, r: (g, -(g * call("floor_divide", x, y))),
    "fmod": lambda g, x, y, r: (g, -(g * call("rint", (x - r) / y))),
    "select": lambda g, c, x, y, r: (None, where(c, g, 0), where(c, 0, g)),
    "cast": lambda g, x, r: (g,),
    "maximum": _contest("less"),
    "minimum": _contest("greater"),
    "fmax": _contest_without_nan,
    "fmin": _contest_without_nan,
    "absolute": lambda g, x, r: (g * call("sign", x),),
    "copysign": lambda g, x, y, r: (g * where(_equal(x, y), 1, call("sign", x) * call("copysign", 1, y)), None),
    "hypot": lambda g, *sides: tuple(g * _cosine(side, sides[-1]) for side in sides[:-1]),
    "sqrt": lambda g, x, r: (g * (call("divide", 1, r) * 0.5),),
    "cbrt": lambda g, x, r: (g / (r * r * 3),),
    "exp": lambda g, x, r: (g * r,),
    "erf": lambda g, x, r: (g * (call("exp", -(x * x)) * _ERF_SLOPE),),
    "erfc": lambda g, x, r: (g * (call("exp", -(x * x)) * -_ERF_SLOPE),),
    "exp2": lambda g, x, r: (g * (r * _LN2),),
    "expm1": lambda g, x, r: (g * call("exp", x),),
    "log": lambda g, x, r: (g / x,),
    "log2": lambda g, x, r: (g / _LN2 / x,),
    "log10": lambda g, x, r: (g / _LN10 / x,),
    "log1p": lambda g, x, r: (g / (x + 1),),
    "sin": lambda g, x, r: (g * call("cos", x),),
    "cos": lambda g, x, r: (-(g * call("sin", x)),),
    "tan": lambda g, x, r: (g * _by_kind(r * r + 1, _tanh_slope(_times_i(x), _times_i(r))),),
    "sinh": lambda g, x, r: (g * call("cosh", x),),
    "cosh": lambda g, x, r: (g * call("sinh", x),),
    "tanh": lambda g, x, r: (g * _tanh_slope(x, r),),
    "arcsin": lambda g, x, r: (g / _root_of_one_less_square(x),),
    "arccos": lambda g, x, r: (-(g / _root_of_one_less_square(x)),),
    "arctan": _arctan,
    "arctan2": _arctan2,
    "arcsinh": _arcsinh,
    "arccosh": lambda g, x, r: (g / (call("sqrt", x - 1) * call("sqrt", x + 1)),),
    "arctanh": lambda g, x, r: (g / _one_less_square(x),),
}


def _from_parts(real: Term | float, imaginary: Term | float) -> Term:
    return Term(lambda b, type: b.complex(_built(real, b, type), _built(imaginary, b, type)))


# The gradient of a complex number holds that of each part. These operations are not holomorphic.
COMPLEX_RULES: dict[str, Callable[..., tuple[Term | None, ...]]] = {
    "complex": lambda g, x, y, r: (call("real", g), call("imag", g)),
    "real": lambda g, x, r: (_from_parts(g, 0),),
    "imag": lambda g, x, r: (_from_parts(0, g),),
    "conjugate": lambda g, x, r: (call("conjugate", g),),
    "absolute": lambda g, x, r: (_from_parts(*(g * _cosine(call(part, x), r) for part in ("real", "imag"))),),
}


def rule_name(op: Op) -> str:
    """An operation that rounds as CPython does has the derivative of NumPy's."""
    return STRICT.get(op.name, op.name)


def is_complex(op: Op) -> bool:
    return any(x.scalar_type.kind == "c" for x in (*op.operands, op.result))


def by_rule(
    b: Builder, type: ScalarType, gradient: Value, is_steep: bool, rule: Callable[[Term], Term | None]
) -> Value | None:
    """Apply a rule for real numbers. For complex ones, the derivative counts as its conjugate."""

    def conjugated(x: Value) -> Value:
        return b.apply("conjugate", x) if x.scalar_type.kind == "c" else x

    term = rule(Gradient(lambda b, type: conjugated(gradient), is_steep))
    return None if term is None else conjugated(term.build(b, type))


def operand_gradient(
    b: Builder, op: Op, place: int, gradient: Value, is_steep: bool, primal: Callable[[Value], Value]
) -> Value | None:
    """What the gradient of a scalar operation's result gives to its operand at `place`."""
    if has_surrogate(op):
        return gradient
    name = rule_name(op)
    values, type = [lazily(functools.partial(primal, x)) for x in (*op.operands, op.result)], op.result.scalar_type
    if name in COMPLEX_RULES and is_complex(op):
        term = COMPLEX_RULES[name](Gradient(lambda b, type: gradient, is_steep), *values)[place]
        return None if term is None else term.build(b, type)
    found = by_rule(b, type, gradient, is_steep, lambda g: SCALAR_RULES[name](g, *values)[place])
    return found and b.cast(found, op.operands[place].scalar_type)


class Reducer(NamedTuple):
    """The derivative of a reduction with the result `r`, for its element `x`."""

    share: Callable[..., Term]
    """`share(g, x, r, *totals)` is the gradient of `x`. A product gets that of the other factors as a total."""
    totals: tuple[tuple[str, Callable[[Term, Term], Term]], ...] = ()
    """Other reductions that it needs: the kind of each, and its element as a function of `x` and `r`."""


def _attains(x: Term, r: Term) -> Term:
    return call("bitwise_or", _equal(x, r), call("isnan", x))


_EXTREME = Reducer(
    lambda g, x, r, ties: where(_attains(x, r), g / ties, 0), (("add", lambda x, r: where(_attains(x, r), 1, 0)),)
)

REDUCER_RULES: dict[str, Reducer] = {
    "add": Reducer(lambda g, x, r: g),
    "maximum": _EXTREME,
    "minimum": _EXTREME,
    "multiply": Reducer(lambda g, x, r, others: g * others),
}

"""The derivatives of the ufuncs of `scipy.special` that run on SciPy's own loops, as a table.

A rule takes `f`, which calls another such ufunc by its name, then the operands and the result `r`. It gives the slope
by the last operand, or a tuple of the slopes by all. The other operands have no derivative.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.autodiff.activity import NoDerivative
from jitfront.ir.autodiff.linear import ZERO, Linear, Matrix, gufunc
from jitfront.ir.graph import Value
from jitfront.ir.terms import Term, built, call, where
from jitfront.ir.types import F64

_HOME = "scipy.special._ufuncs:"

Loop = Callable[..., Term]
Rule = Callable[..., Term | tuple[Term, ...]]


def _times_power(log_rest: Term, x: Term, log_x: Term, exponent: Term) -> tuple[Term, Term]:
    """A density's logarithm with one more factor, and that factor apart where it is a power of 0."""
    return log_rest + where(x.equals(0), 0, exponent * log_x), where(x.equals(0), call("power", x, exponent), 1)


def _gamma_density(a: Term, x: Term) -> Term:
    log, edge = _times_power(-x - call("lgamma", a), x, call("log", x), a - 1)
    return where(x.equals(math.inf), 0, call("exp", log) * edge)


def _beta_density(f: Loop, a: Term, b: Term, x: Term) -> Term:
    log, left = _times_power(-f("betaln", a, b), x, call("log", x), a - 1)
    log, right = _times_power(log, 1 - x, call("log1p", -x), b - 1)
    return call("exp", log) * left * right


def _student_density(f: Loop, df: Term, t: Term) -> Term:
    density = call("exp", call("log1p", t * t / df) * (df + 1) * -0.5 - f("betaln", df * 0.5, 0.5)) / call("sqrt", df)
    return where(df.equals(math.inf), call("exp", t * t * -0.5) / math.sqrt(2 * math.pi), density)


def _neighbours(f: Loop, name: str, order: Term | float, x: Term, sign: float = 1) -> Term:
    """The derivative of a Bessel function is half the sum or difference of those of the adjacent orders."""
    return (f(name, order - 1, x) + f(name, order + 1, x) * sign) * 0.5


def _binom(f: Loop, n: Term, k: Term, r: Term) -> tuple[Term, ...]:
    rest = call("digamma", n - k + 1)
    return r * (call("digamma", n + 1) - rest), r * (rest - call("digamma", k + 1))


def _beta(f: Loop, a: Term, b: Term, r: Term) -> tuple[Term, ...]:
    return tuple(r * (call("digamma", x) - call("digamma", a + b)) for x in (a, b))


LOOP_RULES: dict[str, Rule] = {
    "gamma": lambda f, x, r: r * call("digamma", x),
    "gammasgn": lambda f, x, r: r * 0,
    "beta": _beta,
    "binom": _binom,
    "poch": lambda f, x, m, r: (r * (call("digamma", x + m) - call("digamma", x)), r * call("digamma", x + m)),
    "_zeta": lambda f, s, x, r: -s * f("_zeta", s + 1, x),
    "erfinv": lambda f, x, r: call("exp", r * r) * (math.sqrt(math.pi) / 2),
    "erfcinv": lambda f, x, r: call("exp", r * r) * (-math.sqrt(math.pi) / 2),
    "ndtri": lambda f, x, r: call("exp", r * r * 0.5) * math.sqrt(2 * math.pi),
    "ndtri_exp": lambda f, x, r: call("erfcx", r * -math.sqrt(0.5)) * math.sqrt(math.pi / 2),
    "expi": lambda f, x, r: call("exp", x) / x,
    "exp1": lambda f, x, r: -call("exp", -x) / x,
    "gammainc": lambda f, a, x, r: _gamma_density(a, x),
    "gammaincc": lambda f, a, x, r: -_gamma_density(a, x),
    "gammaincinv": lambda f, a, y, r: 1 / _gamma_density(a, r),
    "gammainccinv": lambda f, a, y, r: -1 / _gamma_density(a, r),
    "chdtr": lambda f, df, x, r: _gamma_density(df * 0.5, x * 0.5) * 0.5,
    "chdtrc": lambda f, df, x, r: _gamma_density(df * 0.5, x * 0.5) * -0.5,
    "pdtr": lambda f, k, mean, r: -_gamma_density(call("floor", k) + 1, mean),
    "pdtrc": lambda f, k, mean, r: _gamma_density(call("floor", k) + 1, mean),
    "betainc": lambda f, a, b, x, r: _beta_density(f, a, b, x),
    "betaincc": lambda f, a, b, x, r: -_beta_density(f, a, b, x),
    "betaincinv": lambda f, a, b, y, r: 1 / _beta_density(f, a, b, r),
    "stdtr": lambda f, df, t, r: _student_density(f, df, t),
    "stdtrit": lambda f, df, p, r: 1 / _student_density(f, df, r),
    "i0": lambda f, x, r: f("i1", x),
    "i1": lambda f, x, r: _neighbours(f, "iv", 1, x),
    "iv": lambda f, order, x, r: _neighbours(f, "iv", order, x),
    "ive": lambda f, order, x, r: _neighbours(f, "ive", order, x) - call("sign", x) * r,
    "k0": lambda f, x, r: -f("k1", x),
    "k1": lambda f, x, r: -_neighbours(f, "kv", 1, x),
    "kv": lambda f, order, x, r: -_neighbours(f, "kv", order, x),
    "k0e": lambda f, x, r: r - f("k1e", x),
    "k1e": lambda f, x, r: r - _neighbours(f, "kve", 1, x),
    "kve": lambda f, order, x, r: r - _neighbours(f, "kve", order, x),
    "j0": lambda f, x, r: -f("j1", x),
    "j1": lambda f, x, r: _neighbours(f, "jv", 1, x, -1),
    "jv": lambda f, order, x, r: _neighbours(f, "jv", order, x, -1),
    "y0": lambda f, x, r: -f("y1", x),
    "y1": lambda f, x, r: _neighbours(f, "yv", 1, x, -1),
    "yv": lambda f, order, x, r: _neighbours(f, "yv", order, x, -1),
}


def loop_rule(op: ops.Gufunc) -> Callable[..., Linear] | None:
    """The rule of a real ufunc in the table, in the form that those of `matrices.py` have."""
    rule = LOOP_RULES.get(op.ufunc.removeprefix(_HOME))
    if rule is None or any(x.array_type.element.kind != "f" for x in (op.array, *op.inputs)):
        return None

    def derivative(*arguments: Linear | Matrix) -> Linear:
        columns = [x for x in arguments if isinstance(x, Matrix)]
        b, shape = columns[-1].b, columns[-1].shape

        def part(place: int, d: Linear) -> Linear:
            spread = d.through(lambda x: x.spread(shape), lambda x: x.reduce("add", d.shape), shape)
            return spread * Matrix(b, shape, lambda: _slope(op, rule, place, columns))

        return functools.reduce(operator.add, (part(k, d) for k, d in enumerate(arguments) if isinstance(d, Linear)))

    return derivative


def _slope(op: ops.Gufunc, rule: Rule, place: int, columns: list[Matrix]) -> Value:
    """A column of the slopes by one operand, which are computed in float64."""
    b, shape = columns[-1].b, columns[-1].shape
    row = ZERO

    def element(term: Term | float, at: list[Value]) -> Value:
        nonlocal row
        row = at[0]
        return built(term, b, F64)

    def loop(name: str, *operands: Term | float) -> Term:
        inputs = [b.map(shape[:1], functools.partial(element, x)) for x in operands]
        output = gufunc(b, _HOME + name, inputs, shape[:1])
        return Term(lambda *_: b.load(output, [row]))

    def read(column: Matrix) -> Term:
        _ = column.value  # so that it is built outside the kernel
        return Term(lambda *_: b.cast(column.at([row, ZERO]), F64))

    found = rule(loop, *map(read, columns))
    slopes = found if isinstance(found, tuple) else (*[None] * (len(op.inputs) - 1), found)
    if (slope := slopes[place]) is None:
        name = op.ufunc.removeprefix(_HOME).lstrip("_")
        raise NoDerivative(Reason.NO_DERIVATIVE(f"{name}() by its {('first', 'second')[place]} argument"), op)
    return b.map(shape, lambda at: b.cast(element(slope, at), op.array.array_type.element))

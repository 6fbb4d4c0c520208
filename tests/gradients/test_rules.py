"""Each derivative rule, to first and second order."""

import math

import numpy as np
import pytest
from gradients.differences import assert_gradients, check, sample

from jitfront import CompileError, jit, jvp
from jitfront.autograd import grad, value_and_grad
from jitfront.ir.autodiff.rules import (
    COMPLEX_RULES,
    SCALAR_RULES,
    STEPS,
    FinalBuilder,
    operand_cotangent,
    result_tangent,
)
from jitfront.ir.builder import constant
from jitfront.ir.graph import Region, Value
from jitfront.ir.ops import ELEMENTWISE, STRICT, Complex, Elementwise
from jitfront.ir.scalar_functions import GAMMA_FAMILY
from jitfront.ir.types import C128, F64

pytestmark = pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning")  # the cases share inner functions

X, Y = sample(5, low=-0.9, high=0.9), sample(5, seed=1, low=-0.9, high=0.9)
SHIFTS = dict.fromkeys(("sqrt", "log", "log2", "log10", "power", "arccosh"), 2)
UFUNCS = sorted({*SCALAR_RULES, *STEPS} - {"select", "cast", "erf", "erfc", "erfcx", "i0e", "i1e", *GAMMA_FAMILY})


def test_every_float_operation_is_accounted_for():
    on_floats = {name for name, rule in ELEMENTWISE.items() if "f" in rule.kinds and rule.result != "bool"}
    assert {STRICT.get(name, name) for name in on_floats} - {*SCALAR_RULES, *STEPS} == {"nextafter", GAMMA_FAMILY[-1]}


def assert_both_directions(function, op, point, tangents):
    """The tangent is that of central differences, and the cotangents are by the transpose of the same map."""

    def typed(x):
        return constant(x, C128 if np.iscomplexobj(x) else F64)

    def moved(step):
        return function(*(x + step * t for x, t in zip(point, tangents)))

    b, operands = FinalBuilder(Region()), [Value(typed(x).type) for x in point]
    op = op(*operands).giving(typed(moved(0)).type)
    primal = dict(zip((*operands, op.result), map(typed, (*point, moved(0))))).get
    tangent = result_tangent(b, op, dict(zip(operands, map(typed, tangents))).get, lambda _: False, primal).value
    assert tangent == pytest.approx((moved(1e-6) - moved(-1e-6)) / 2e-6, abs=1e-7)
    seed = 0.6 - 1.1j if np.iscomplexobj(moved(0)) else 0.6
    cotangents = [operand_cotangent(b, op, place, typed(seed), False, primal) for place in range(len(point))]
    assert np.vdot([x.value if x else 0 for x in cotangents], tangents).real == pytest.approx(
        np.vdot(seed, tangent).real
    )


@pytest.mark.parametrize("name", sorted({*UFUNCS, *COMPLEX_RULES} - STEPS - {"complex", "square"} | {"sign"}))
def test_a_rule_serves_both_directions(name):
    rule, function = ELEMENTWISE[name], getattr(np, name)
    point, tangents = np.array([[0.7 + SHIFTS.get(name, 0), 0.3], [0.9, -0.4]])[:, : rule.arity]
    if "f" in rule.kinds and name not in STEPS:
        assert_both_directions(function, lambda *x: Elementwise(name, x), point, tangents)
    if "c" in rule.kinds:
        assert_both_directions(function, lambda *x: Elementwise(name, x), point + 0.4j, tangents - 0.7j)


def test_a_complex_number_from_its_parts_in_both_directions():
    assert_both_directions(complex, Complex, [0.7, 0.3], [0.9, -0.4])


@pytest.mark.parametrize("name", [*UFUNCS, "logaddexp", "reciprocal"])
def test_ufunc(name):
    ufunc, shift = getattr(np, name), SHIFTS.get(name, 0)

    def f(x, y):
        if ufunc.nin == 1:
            return (ufunc(x + shift) * y).sum()
        return (ufunc(x + shift, y) * y).sum()

    check(f, (X, Y))


def test_error_functions():
    check(lambda x, y: math.erf(x[0] * y[1]) * math.erfc(x[2] + y[3]), (X, Y))


def test_gamma_functions(mode):
    def f(x):
        total = 0.0
        for value in x:
            total += math.lgamma(value) + math.gamma(value / 4)
        return total

    x, slope = np.array([-6.5, -0.7, -0.2, 0.3, 1, 2, 10, 25]), directional(jit(f, mode=mode))
    check(f, (x,), mode=mode)
    assert_gradients(slope, (x, x + 1), [0], [grad(slope)(x, x + 1)])
    assert jvp(jit(f, mode=mode), (x,), (x,))[1] == pytest.approx(slope(x, x), rel=1e-13)


def test_the_derivatives_of_lgamma_at_one():
    derivative = lambda x: math.lgamma(x)  # noqa: E731
    for expected in -np.euler_gamma, math.pi**2 / 6, -2.4041138063191885, math.pi**4 / 15, -24.88626612344088:
        derivative = grad(derivative)
        assert derivative(1.0) == pytest.approx(expected, rel=2e-15)
    with pytest.raises(CompileError, match="polygamma4 has no derivative"):
        grad(derivative)(1.0)


def test_lgamma_keeps_its_errors_under_a_gradient():
    both = value_and_grad(lambda x: math.lgamma(x))
    for x, error in (0.0, ValueError), (-3.0, ValueError), (1e308, OverflowError):
        with pytest.raises(error):
            both(x)
    assert both(math.inf) == (math.inf, math.inf) and math.isnan(both(math.nan)[1])


def directional(f):
    gradient = grad(f)
    return lambda x, direction: (gradient(x) * direction).sum()


def looped(x):
    total = 1.0
    for i in range(4):
        x = np.sin(x) * x[i]
        x[1:] *= x[:-1] + 1
        if x[0] > 0.3:
            total *= x.sum()
    return total + x @ x


SECOND = {
    "elementwise": (lambda x: (np.exp(x) * np.tanh(x) / (2 + x**3) + np.sqrt(x * x + 1)).sum(), X),
    "at a minimum": (lambda x: ((x * x - 1) ** 2).sum(), np.ones(3)),
    "views": (lambda x: (x[1:] * x[:-1] ** 2).sum() * x[[0, 0, 2]].prod() + x.max() ** 3, X),
    "a product with a zero": (lambda x: x.prod(), np.array([2.0, 0.0, 3.0])),
    "a product with two": (lambda x: x.prod(), np.array([0.0, 0.0, 3.0])),
    "matrices": (lambda a: np.tanh(a @ a.T / 9).sum(), sample(9, 9)),
    "factorisations": (
        lambda a: np.linalg.cholesky(a).sum() * np.linalg.slogdet(a)[1] + np.linalg.inv(a)[0].sum() * np.linalg.det(a),
        sample(3, 3) + 3 * np.eye(3),
    ),
    "softplus at zero": (lambda x: np.logaddexp(0, x).sum(), np.zeros(2)),
    "loops": (looped, X + 1),
}


@pytest.mark.parametrize("name", SECOND)
def test_second_derivative(name):
    f, x = SECOND[name]
    slope, direction = directional(f), sample(*x.shape, seed=2)
    assert_gradients(slope, (x, direction), [0], [grad(slope)(x, direction)])


@pytest.mark.parametrize("stack", [(), (2,)])
def test_the_logarithm_of_a_determinant_that_would_overflow(stack):
    a = (sample(*stack, 4, 4) + np.eye(4)) * 1e200
    value, gradient = value_and_grad(lambda a: np.linalg.slogdet(a)[1].sum())(a)
    assert value == pytest.approx(np.linalg.slogdet(a)[1].sum(), rel=1e-14)
    np.testing.assert_allclose(gradient, np.linalg.inv(a).mT, rtol=1e-9)


def test_third_derivative():
    assert grad(grad(grad(lambda x: np.sin(x) * x)))(0.5) == pytest.approx(-3 * np.sin(0.5) - 0.5 * np.cos(0.5))


def test_an_inner_gradient_keeps_apart_what_it_captures():
    assert grad(lambda x: x * grad(lambda y: x * y * y)(x))(3.0) == 6 * 3.0**2


def test_ties_share_the_gradient():
    x = np.array([1.0, 3.0, 3.0, 0.0])
    assert grad(lambda x: x.max())(x).tolist() == [0, 0.5, 0.5, 0]
    assert grad(lambda x: np.maximum(x, 1).sum() + np.abs(x).sum())(x).tolist() == [1.5, 2, 2, 0]


def test_nan_is_not_hidden():
    assert np.isnan(grad(lambda x: np.sqrt(x).sum() + x.max())(np.array([-1.0, np.nan]))).all()


def test_powers_at_zero():
    assert grad(lambda x, p: (x**p).sum(), (0, 1))(np.zeros(1), 2.5) == (0, 0)
    assert grad(lambda x, p: x**p)(np.float64(0), 0.0) == 0


def test_float32_keeps_its_type():
    x = X.astype(np.float32)
    by_x, by_c = grad(lambda x, c: np.sin(x.astype(np.float64) * c).sum(), (0, 1))(x, np.float32(2))
    assert by_x.dtype == np.float32 and type(by_c) is np.float32
    np.testing.assert_allclose(by_x, 2 * np.cos(2 * x), rtol=1e-5)

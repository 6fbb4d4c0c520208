"""The derivatives of `scipy.special`, in both directions and up to the third."""

import numpy as np
import pytest
from gradients.differences import check, sample
from gradients.routes import MODES, compiled

from jitfront import CompileError, grad, jvp
from jitfront.ir.autodiff.scipy_loops import LOOP_RULES
from jitfront.library.numerics.special_formulas import FUSED, ON_DEMAND

special = pytest.importorskip("scipy.special")

pytestmark = pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning")  # the cases share inner functions

REAL, POSITIVE, UNIT = (
    [-7.3, -1.2, -0.05, 0.4, 1.7, 14.5],
    [0.3, 0.9, 1, 2, 9.99, 14.5],
    [0.05, 0.3, 0.45, 0.5, 0.8, 0.9],
)
THROUGH_ZERO, BETWEEN_POLES = [-3, -1.0001, -0.1, 0, 0.6, 2], [-4.4, -0.6, -0.3, 1, 2.5, 12]


def alone(function):
    return lambda x: function(x)


def after(*fixed):
    return lambda function: lambda x: function(*fixed, x)


def with_both(function):
    return lambda x: function(x * 0.7, 2.5 + 0.1 * x * x)


def by_power(function):
    return lambda x: function(0.2 + 0.02 * x, x)


CASES = {
    name: (call(getattr(special, name)), points)
    for names, call, points in [
        ("expit log_expit erf erfc ndtr log_ndtr expm1 exprel exp2 softplus", alone, THROUGH_ZERO),
        ("erfcx i0 i1 i0e i1e j0 j1", alone, REAL),
        ("gammaln gamma psi gammasgn", alone, BETWEEN_POLES),
        ("loggamma entr log1p cbrt expi exp1 k0 k1 k0e k1e y0 y1", alone, POSITIVE),
        ("logit erfinv erfcinv ndtri", alone, UNIT),
        ("ndtri_exp", alone, [-300, -20, -3, -1, -0.5, -0.2]),
        ("xlogy xlog1py", with_both, THROUGH_ZERO),
        ("rel_entr kl_div betaln beta", with_both, POSITIVE),
        ("binom poch", lambda f: lambda x: f(x + 3, x * 0.4), POSITIVE),
        ("huber pseudo_huber", lambda f: lambda x: f(1.5 + 0.1 * x, x), THROUGH_ZERO),
        ("boxcox boxcox1p inv_boxcox inv_boxcox1p", by_power, THROUGH_ZERO),
        ("gammainc gammaincc chdtr chdtrc pdtr pdtrc iv ive kv kve jv yv zeta", after(2.5), POSITIVE),
        ("gammaincinv gammainccinv stdtrit", after(2.5), UNIT),
        ("betainc betaincc betaincinv", after(2.5, 0.7), UNIT),
        ("stdtr", after(2.5), THROUGH_ZERO),
        ("polygamma", lambda f: lambda x: f(1, x) + f(2, x) + f(0, x), POSITIVE),
        ("multigammaln", lambda f: lambda x: f(x + 1, 3), POSITIVE),
    ]
    for name in names.split()
}
GROUPS = [list(CASES)[start : start + 7] for start in range(0, len(CASES), 7)]


def test_every_rule_has_a_case():
    assert {name.lstrip("_") for name in (*FUSED, *ON_DEMAND, *LOOP_RULES)} <= set(CASES)


def by_rows(functions):
    return lambda x: np.stack([function(x[row]) for row, function in enumerate(functions)])


def reverse(function, mode):
    return grad(compiled(lambda x: function(x).sum(), mode))


def forward(function, mode):
    return compiled(lambda x: jvp(function, (x,), (np.ones_like(x),))[1], mode)


@pytest.mark.parametrize("number", range(len(GROUPS)), ids=[group[0] for group in GROUPS])
def test_derivatives_agree_with_differences(number):
    names, mode, step = GROUPS[number], MODES[number % 2], 1e-6
    lower, x = by_rows(tuple(CASES[name][0] for name in names)), np.array([CASES[name][1] for name in names], float)
    orders = [(forward, reverse), (reverse,), ((forward, reverse)[number % 2],)]
    for order, directions in enumerate(orders[: 3 if number < 4 else 2], 1):  # the rest only combine other rules
        expected = (lower(x + step) - lower(x - step)) / (2 * step)
        noise = 1e-8 * np.abs(lower(x)).max(axis=1)
        for higher in [direction(lower, mode) for direction in directions]:
            for name, found, wanted, atol in zip(names, higher(x), expected, noise):
                np.testing.assert_allclose(found, wanted, 1e-6, atol, equal_nan=False, err_msg=f"{name}, order {order}")
        lower = higher


inf, ROOT = np.inf, np.sqrt(2 * np.pi)
EDGES = [  # a function, a point, and its first two derivatives there
    (special.expit, 800, 0, 0),
    (special.expit, -800, 0, 0),
    (special.expit, 40, np.exp(-40), -np.exp(-40)),
    (special.expit, -700, np.exp(-700), np.exp(-700)),
    (special.log_expit, -800, 1, 0),
    (special.log_expit, 700, np.exp(-700), -np.exp(-700)),
    (special.softplus, 800, 1, 0),
    (special.logit, 1e-100, 1e100, -1e200),
    (special.log_ndtr, -40, 40.02496884720726, -0.9993773316214086),
    (special.log_ndtr, -1e9, 1e9, -1),
    (special.log_ndtr, 30, np.exp(-450) / ROOT, -30 * np.exp(-450) / ROOT),
    (special.ndtr, -30, np.exp(-450) / ROOT, 30 * np.exp(-450) / ROOT),
    (special.ndtr, -inf, 0, 0),
    (special.erfcx, 1e8, -1e-16 / np.sqrt(np.pi), 2e-24 / np.sqrt(np.pi)),
    (special.gammaln, 1e-100, -1e100, 1e200),
    (special.gammaln, 1e100, np.log(1e100), 1e-100),
    (special.exprel, 1e-12, 0.5, 1 / 3),
    (lambda y: special.xlogy(0, y) + special.xlog1py(0, y - 1) + special.rel_entr(0, y), 0, 0, 0),
    (lambda x: special.xlogy(x, 3), 0, np.log(3), 0),
    (lambda y: special.kl_div(0, y), 2, 1, 0),
    (lambda x: special.entr(special.expit(x)), -800, 0, 0),
    (lambda x: special.gammainc(1, x), 0, 1, -1),
    (lambda x: special.gammainc(2, x), 0, 0, 1),
    (lambda x: special.gammainc(2, x), inf, 0, 0),
    (lambda x: special.betainc(2, 1, x), 1, 2, 2),
    (lambda x: special.betainc(2, 1, x), 0, 0, 2),
    (special.i0, 0, 0, 0.5),
    (special.i1, 0, 0.5, 0),
    (lambda a: special.betaln(a, 2), 1e12, -2e-12, 2e-24),
    (lambda x: special.logsumexp(np.array([x, -inf, x])), 1000, 1, 0),
    (lambda x: special.logsumexp(np.array([x, 0])), 0, 0.5, 0.25),
    (lambda x: special.logsumexp(np.array([special.logsumexp(np.full(2, x - inf)), x])), 1, 1, 0),
    (lambda w: special.logsumexp([0, np.log(3)], b=np.array([1, w])), 0, 3, -9),
    (lambda x: special.log_softmax(np.array([x, 0, -inf]))[0], -900, 1, 0),
]


@pytest.mark.parametrize("start", range(0, len(EDGES), 12))
def test_special_points(start):
    functions, x, first, second = zip(*EDGES[start : start + 12])
    function, x = by_rows(functions), np.array(x, float)
    slopes = reverse(function, MODES[0])
    for found, expected in (slopes, first), (forward(function, MODES[1]), first), (reverse(slopes, MODES[0]), second):
        np.testing.assert_allclose(found(x), expected, rtol=1e-11)


def test_entropy_is_infinitely_steep_at_zero():
    function = by_rows((special.entr, lambda x: special.rel_entr(x, 1)))
    assert reverse(function, MODES[0])(np.zeros(2)).tolist() == [inf, -inf]


def test_reductions(mode):
    def f(a, b):
        total = special.logsumexp(a) + (special.logsumexp(a, 0, b) ** 2).sum() + (special.softmax(a, -1) * b).var()
        size, sign = special.logsumexp(a, axis=(0, 1), b=b - 1, keepdims=True, return_sign=True)
        return total + (size * sign).sum() + (special.log_softmax(a, axis=0) * b).sum()

    check(f, (sample(3, 4), sample(4)), (np.ones((3, 4)), np.ones(4) * 1.5), mode=mode)


def likelihood(rate, shape, counts):
    total = special.gammaln(counts + shape) - special.gammaln(counts + 1) + special.xlogy(counts, rate)
    return (total + special.gammainc(counts + 1, rate) * special.beta(shape, rate) + special.ndtri(shape / 4)).sum()


def test_broadcasting_integers_and_float32():
    rate, shape, counts = sample(3, 1), 1.3, np.arange(4, dtype=np.int8)
    _, expected = check(likelihood, (rate, shape, counts))(rate, shape, counts)
    by_rate, by_shape = grad(likelihood, (0, 1))(rate.astype(np.float32), np.float32(shape), counts)
    assert by_rate.dtype == by_shape.dtype == np.float32
    np.testing.assert_allclose([*by_rate.ravel(), by_shape], [*expected[0].ravel(), expected[1]], rtol=1e-5)


def test_an_argument_with_no_derivative_is_an_error():
    def f(a):
        return special.gammainc(a, 2.0)

    line = f.__code__.co_firstlineno + 1
    for derivative in grad(f), lambda a: jvp(f, (a,), (a,)):
        with pytest.raises(
            CompileError, match=rf"(?s)gammainc\(\) by its first argument has no derivative.*line {line}"
        ):
            derivative(1.5)
    with pytest.raises(CompileError, match="gamma has no derivative"):
        grad(lambda x: special.gamma(x + 1j).real)(1.5)

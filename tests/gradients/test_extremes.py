"""Elementwise derivatives from the tiniest arguments to the largest, against closed forms in decimal arithmetic."""

import decimal
import math
from decimal import Decimal

import numpy as np
import pytest
from gradients.routes import each_composition, each_route

from jitfront import grad, jit

pytestmark = pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning", "ignore::RuntimeWarning")

PI, TWO, TEN = Decimal(math.pi), Decimal(2), Decimal(10)
SIZES = [1e-300, 1e-160, 1e-100, 1e-30, 1e-20, 1e-9, 1e-4, 0.1, 0.3, 0.5, 0.9, 1 - 2.0**-20]
SMALL = [0, *SIZES, *(-x for x in SIZES)]
LARGE = [1 + 2.0**-20, 2, 5, 10, 20, 40, 80, 300, 700, 1e4, 1e10, 1e20, 1e30, 1e100, 1e160, 1e300]
POSITIVE = [*SIZES, 1, *LARGE]
REALS = [0, *POSITIVE, *(-x for x in POSITIVE)]
MODEST = [x for x in REALS if abs(x) <= 700]


def sinc_slope(x):
    return sum((-1) ** k * 2 * k * PI * (PI * x) ** (2 * k - 1) / math.factorial(2 * k + 1) for k in range(1, 40))


def sigmoid(x):
    return 1 / (1 + (-x).exp())


SLOPES = {
    "reciprocal": (lambda x: 1 / x, lambda x: -1 / x**2, POSITIVE),
    "divide": (lambda x: 1e-30 / x, lambda x: -(TEN**-30) / x**2, POSITIVE),
    "square": (lambda x: x**2, lambda x: 2 * x, REALS),
    "cube": (lambda x: x**3, lambda x: 3 * x * x, REALS),
    "fifth power": (lambda x: x**5, lambda x: 5 * x**4, REALS),
    "negative power": (lambda x: x**-2, lambda x: -2 / x**3, [x for x in REALS if x]),
    "fractional power": (lambda x: x**2.5, lambda x: x * abs(x).sqrt() * 5 / 2, [0, *POSITIVE]),
    "constant base": (lambda x: 2.0**x, lambda x: (x * TWO.ln()).exp() * TWO.ln(), MODEST),
    "sqrt": (np.sqrt, lambda x: 1 / x.sqrt() / 2, POSITIVE),
    "cbrt": (np.cbrt, lambda x: (-(x * x).ln() / 3).exp() / 3, [x for x in REALS if x]),
    "exp": (np.exp, Decimal.exp, MODEST),
    "exp2": (np.exp2, lambda x: (x * TWO.ln()).exp() * TWO.ln(), MODEST),
    "expm1": (np.expm1, Decimal.exp, MODEST),
    "log": (np.log, lambda x: 1 / x, POSITIVE),
    "log2": (np.log2, lambda x: 1 / x / TWO.ln(), POSITIVE),
    "log10": (np.log10, lambda x: 1 / x / TEN.ln(), POSITIVE),
    "log1p": (np.log1p, lambda x: 1 / (1 + x), SMALL + LARGE),
    "sinh": (np.sinh, lambda x: (x.exp() + (-x).exp()) / 2, MODEST),
    "cosh": (np.cosh, lambda x: (x.exp() - (-x).exp()) / 2, MODEST),
    "tanh": (np.tanh, lambda x: 4 / (x.exp() + (-x).exp()) ** 2, [*MODEST, 1e4, -1e4]),
    "arcsin": (np.arcsin, lambda x: 1 / (1 - x * x).sqrt(), SMALL),
    "arccos": (np.arccos, lambda x: -1 / (1 - x * x).sqrt(), SMALL),
    "arctan": (np.arctan, lambda x: 1 / (1 + x * x), REALS),
    "arcsinh": (np.arcsinh, lambda x: 1 / (1 + x * x).sqrt(), REALS),
    "arccosh": (np.arccosh, lambda x: 1 / (x * x - 1).sqrt(), LARGE),
    "arctanh": (np.arctanh, lambda x: 1 / (1 - x * x), SMALL),
    "hypot": (lambda x: np.hypot(x, 2 * x), lambda x: Decimal(5).sqrt(), POSITIVE),
    "complex abs": (lambda x: np.abs(x * (3 + 4j)), lambda x: Decimal(5), POSITIVE),
    "logaddexp": (lambda x: np.logaddexp(x, 0), sigmoid, [*MODEST, 1e4, -1e4]),
    "logaddexp2": (lambda x: np.logaddexp2(0, x), lambda x: sigmoid(x * TWO.ln()), MODEST),
    "sinc": (np.sinc, sinc_slope, [*SMALL, 0.318, 0.319, 1, 2]),
    "ldexp": (lambda x: np.ldexp(x, 3), lambda x: Decimal(8), MODEST),
    "modf": (lambda x: np.modf(x)[0], lambda x: Decimal(1), SMALL),
}
LINEAR_ALONG_THE_RAY = ("hypot", "complex abs")  # terms of the second derivative cancel, and leave their rounding


def summed(function):
    return lambda x: function(x).sum()


def expected(formula, points):
    with decimal.localcontext(prec=400):
        return np.array([float(formula(Decimal(float(x)))) for x in points])


def assert_close(found, wanted, points):
    """Wherever the derivative is a normal number or 0."""
    limits = np.finfo(found.dtype)
    assert found.dtype == points.dtype
    for x, ours, exact in zip(points.tolist(), found.tolist(), wanted.tolist()):
        if abs(exact) < float(limits.max):
            assert ours == pytest.approx(exact, rel=400 * float(limits.eps), abs=4 * float(limits.tiny)), x


@each_route(SLOPES)
def test_first_derivative(name, route, mode):
    function, slope, points = SLOPES[name]
    gradient = route(summed(function), mode)
    for x in (np.array(points, float), np.float32([x for x in points if not x or 1e-31 < abs(x) < 1e31])):
        assert_close(gradient(x), expected(slope, x), x)


@each_composition([name for name in SLOPES if name not in LINEAR_ALONG_THE_RAY])
def test_second_derivative(name, route, mode):
    function, slope, points = SLOPES[name]

    def curvature(x):
        step = abs(x) * TEN**-20 or TEN**-330
        return (slope(x + step) - slope(x - step)) / (2 * step)

    x = np.array([x for x in points if not x or 1e-101 < abs(x) < 1e101], float)
    found, wanted = route(summed(function), mode)(x, np.ones_like(x)), expected(curvature, x)
    in_range = np.isfinite(wanted)
    np.testing.assert_allclose(found[in_range], wanted[in_range], rtol=1e-9, atol=1e-160)


PAIRS = {
    "arctan2": (np.arctan2, lambda y, x: (x / (x * x + y * y), -y / (x * x + y * y))),
    "angle": (lambda x, y: np.angle(x + 1j * y), lambda x, y: (-y / (x * x + y * y), x / (x * x + y * y))),
    "hypot": (np.hypot, lambda x, y: (x / (x * x + y * y).sqrt(), y / (x * x + y * y).sqrt())),
    "divide": (np.divide, lambda x, y: (1 / y, -x / y / y)),
    "complex log": (lambda x, y: np.log(x + 1j * y).real, lambda x, y: (x / (x * x + y * y), y / (x * x + y * y))),
    "norm": (
        lambda x, y: np.linalg.norm(np.stack([x, y]), axis=0),
        lambda x, y: (x / (x * x + y * y).sqrt(), y / (x * x + y * y).sqrt()),
    ),
    "norm of order 4": (
        lambda x, y: np.linalg.norm(np.stack([x, y]), 4, axis=0),
        lambda x, y: [(z / (x**4 + y**4).sqrt().sqrt()) ** 3 for z in (x, y)],
    ),
}


@each_route(PAIRS)
def test_two_arguments_of_any_size(name, route, mode):
    function, slopes = PAIRS[name]
    gradient = route(lambda both: function(both[0], both[1]).sum(), mode)
    for dtype, sizes in ((np.float64, (1e-290, 1e-170, 1e-160, 1, 1e160, 1e300)), (np.float32, (1e-30, 1e-21, 1e30))):
        both = np.array([(x * size, y * size) for size in sizes for x, y in ((3, 4), (0, -2), (-0.01, 1))], dtype).T
        with decimal.localcontext(prec=50):
            wanted = np.array([slopes(*map(Decimal, pair)) for pair in both.T.tolist()], float).T
        assert_close(gradient(both).ravel(), wanted.ravel(), both.ravel())


COMPLEX = {
    "tanh": (np.tanh, lambda z: 4 * np.exp(-2 * z) / (1 + np.exp(-2 * z)) ** 2, [30 + 1j, 800 - 2j, 0.5j]),
    "tan": (np.tan, lambda z: 1 / np.cos(z) ** 2, [1 + 30j, 1 - 30j, 0.5]),
    "arcsinh": (np.arcsinh, lambda z: np.sign(z.real) / z, [1e200 + 2e200j, -1e200 + 1e200j]),
    "arcsin": (np.arcsin, lambda z: np.sign(z.imag) * 1j / z, [1e200 + 2e200j, 1e200 - 1e200j]),
    "arctan": (np.arctan, lambda z: (1 / z) ** 2, [1e100 + 2e100j, 1e200 + 2e200j]),
    "fifth power": (lambda z: z**5, lambda z: 5 * z**4, [0, -2, 1j]),
}


@each_route(COMPLEX)
def test_complex_argument(name, route, mode):
    function, slope, points = COMPLEX[name]
    z = np.array(points, complex)
    found = route(lambda parts: function(parts[0] + 1j * parts[1]).real.sum(), mode)(np.stack([z.real, z.imag]))
    np.testing.assert_allclose(found[0] - 1j * found[1], slope(z), rtol=1e-12)


def test_python_floats(mode):
    def function(x, y, z):
        return math.tanh(x) + math.asinh(y) + math.atan2(z, 2 * z) + math.atan2(z, 1e-200)

    found = grad(jit(function, mode=mode), (0, 1, 2))(20.0, 1e200, 1e-200)
    assert found == pytest.approx((4 * math.exp(-40), 1e-200, 5e199), rel=1e-13, abs=0)

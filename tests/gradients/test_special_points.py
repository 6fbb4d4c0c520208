"""Points at which a function is smooth though a formula for it is not, against differences in decimal arithmetic."""

import decimal
import math
from decimal import Decimal

import numpy as np
import pytest
from gradients.differences import sample
from gradients.routes import each_composition, each_route, hessian_times

from jitfront import grad, jit
from jitfront.autograd import Parameter

pytestmark = pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning", "ignore::RuntimeWarning")

KNOTS = np.array([0.0, 1, 2, 4])


def exact(x):
    return np.vectorize(Decimal, [object])(x)


def differences(function, step):
    def gradient(x):
        units = np.eye(x.size, dtype=int).reshape(x.size, *x.shape).astype(object) * step
        return np.array([(function(x + unit) - function(x - unit)) / (2 * step) for unit in units]).reshape(x.shape)

    return gradient


def derivative(name, x, direction=None):
    """The gradient, or its derivative in a direction. Steps and digits suit the range of the magnitudes."""
    function, reference, _ = SMOOTH[name]
    digits = 30 + 2 * int(np.abs(np.log10(np.abs(x[x != 0]))).max(initial=0))
    with decimal.localcontext(prec=4 * digits):
        step = Decimal(10) ** -digits
        slope = differences(reference or function, step)
        if direction is None:
            found = slope(exact(x))
        else:
            found = (slope(exact(x) + exact(direction) * step) - slope(exact(x) - exact(direction) * step)) / (2 * step)
        return np.where(abs(found) < step * 10**6, 0, found)  # what is that small is the error of the differences


def determinant(a):
    a, result = a.copy(), Decimal(1)
    for k in range(len(a)):
        if (p := k + np.argmax(abs(a[k:, k]))) != k:
            a[[k, p]], result = a[[p, k]], -result
        result *= a[k, k]
        if a[k, k]:
            a[k + 1 :] -= np.outer(a[k + 1 :, k] / a[k, k], a[k])
    return result


def of_rank(rank, n):
    left, right = np.random.default_rng([rank, n]).integers(-4, 5, (2, n, rank))
    return left @ right.T * 1.0


def squares(x):
    return (x * x).sum()


def variance(x):
    return squares(x - x.sum() / len(x)) / len(x)


def middle_slope(x):
    g, h = x[1] - x[0], x[2] - x[1]
    return -h / (g * (g + h)) + (h - g) / (g * h) * 4 + g / (h * (g + h)) * 2


def pair_distances(p):
    return 2 * sum(squares(p[i] - p[j]).sqrt() for i in range(len(p)) for j in range(i))


POINTS = [[0.0, 0], [3, 4], [1, -1]]
SINGULAR = [of_rank(2, 3), of_rank(1, 3), np.zeros((3, 3)), np.arange(1, 10).reshape(3, 3) / 10, np.diag([0, 2, 3])]
FACTORS = [[2, 0, 3, 4], [0, 0, 3, 4], [0, 0, 0, 4], [0, 0, 0, 0], [1e-200, 1e-200, 2, 3], [1e200, 1e200, 2, 3]]

# The function, a form of it for decimals if it needs another, and the points.
TWICE_SMOOTH = {
    "det": (lambda a: np.linalg.det(a), determinant, [*SINGULAR, sample(3, 3), np.diag([1, 1, 1e-17])]),
    "det of other sizes": (
        lambda a: np.linalg.det(a),
        determinant,
        [[[0]], of_rank(1, 2), np.zeros((2, 2)), of_rank(3, 4), np.diag([0, 2, 0, 3])],
    ),
    "prod": (lambda x: x.prod(), None, FACTORS),
    "prod along an axis": (lambda x: (x.prod(0) * [1, 2]).sum(), None, [[[0, 0], [2, 0], [3, 5]]]),
    "cumprod": (lambda x: x.cumprod().sum(), None, FACTORS[:4]),
    "squared norm": (lambda x: np.linalg.norm(x) ** 2, squares, [[0, 0], [0, 3]]),
    "squared norms in a bell": (
        lambda x: np.exp(-((np.linalg.norm(x, axis=1) / 2) ** 2)).sum(),
        lambda x: sum((-squares(row) / 4).exp() for row in x),
        [POINTS[:2]],
    ),
    "squared abs": (lambda x: (np.abs(x) ** 2).sum(), squares, [[0, -2]]),
    "squared complex abs": (lambda x: np.abs(x[0] + 1j * x[1]) ** 2, squares, [[0, 0], [0, 1]]),
    "squared hypot": (lambda x: np.square(np.hypot(x[0], x[1])), squares, [[0, 0], [0, 1]]),
    "squared std": (lambda x: x.std() ** 2, variance, [[2, 2, 2]]),
    "norm": (lambda x: np.linalg.norm(x), lambda x: squares(x).sqrt(), [[0, 2, 0]]),
    "distances by norm": (lambda p: np.linalg.norm(p[:, None] - p, axis=-1).sum(), pair_distances, [POINTS]),
    "distances by sqrt": (lambda p: np.sqrt(((p[:, None] - p) ** 2).sum(-1)).sum(), pair_distances, [POINTS]),
    "power": (lambda x: (x[:1] ** x[1]).sum(), lambda x: (x[1] * x[0].ln()).exp(), [[2, 0], [2, 0.5], [1, 1], [3, 2]]),
    "whole powers": (
        lambda x: (x ** np.arange(4.0)).sum(),
        lambda x: x[1] + x[2] ** 2 + x[3] ** 3,
        [[0] * 4, [-2] * 4],
    ),
    "maximum of itself": (lambda x: squares(np.maximum(x, x) + np.fmin(x, x)), lambda x: 4 * squares(x), [[0, 1]]),
    "both halves": (lambda x: (np.maximum(x, 0) + np.minimum(x, 0)).sum(), np.sum, [[0, 1]]),
    "adjoining clips": (lambda x: squares(np.clip(x, -9, 1) + np.clip(x, 1, 9) - 1), squares, [[1, 2]]),
    "clip to a point": (lambda x: squares(np.clip(x[:1], x[1:], x[1:])), lambda x: x[1] ** 2, [[1, 1]]),
    "where": (lambda x: np.where(x > 1, x * x, x * x).sum(), squares, [[1, 0]]),
    "max and min": (lambda x: (x.max() + x.min()) ** 2, lambda x: x.sum() ** 2, [[3, 3]]),
    "sort": (lambda x: squares(np.sort(x)), squares, [[1, 1, 0, 1]]),
    "median": (lambda x: np.median(x) ** 2, lambda x: x.sum() ** 2 / 4, [[3, 3]]),
    "softmax": (
        lambda x: np.exp(x - x.max())[0] / np.exp(x - x.max()).sum(),
        lambda x: 1 / (1 + (x[1] - x[0]).exp()),
        [[900, 900]],
    ),
    "interp by the point": (lambda x: squares(np.interp(x, KNOTS, 2 * KNOTS)), lambda x: 4 * squares(x), [[1, 0.5, 2]]),
    "interp of a scalar": (lambda x: np.interp(x[0], KNOTS, 2 * KNOTS) ** 2, lambda x: 4 * squares(x), [[2]]),
    "interp by the knots": (
        lambda x: np.interp(1.0, KNOTS + x[0], KNOTS * x[1]),
        lambda x: (1 - x[0]) * x[1],
        [[0, 3]],
    ),
    "even coordinates": (lambda x: np.gradient(np.array([1.0, 4, 2]), x)[1], middle_slope, [[0, 1, 2]]),
    "linspace of no length": (lambda x: np.linspace(x[0], x[1], 3)[1] ** 2, lambda x: x.sum() ** 2 / 4, [[1, 1]]),
    "polyval": (lambda x: np.polyval(x[:3], x[3]), lambda x: x[0] * x[3] ** 2 + x[1] * x[3] + x[2], [[1, 2, 3, 0]]),
    "vander": (lambda x: np.vander(x, 4).sum(), lambda x: (x**3 + x**2 + x).sum(), [[0, 1]]),
}
SMOOTH = {
    **TWICE_SMOOTH,
    "det out of range": (
        lambda a: np.linalg.det(a),
        determinant,
        [sample(2, 2) * 1e-200, sample(2, 2) * 1e200, [[1e200, 2], [3, 1e-200]]],
    ),
    "larger det": (lambda a: np.linalg.det(a), determinant, [of_rank(6, 7), of_rank(6, 7) / 7]),
    "stack of dets": (lambda a: np.linalg.det(a).sum(), lambda a: sum(map(determinant, a)), [SINGULAR]),
    "slogdet": (lambda a: np.linalg.slogdet(a)[1], lambda a: abs(determinant(a)).ln(), [sample(3, 3) * 1e-200]),
    "a root of nothing": (lambda x: np.sqrt(x * [0, 1]).sum(), lambda x: x[1].sqrt(), [[3, 4]]),
    "a root of a dot product": (lambda x: np.sqrt((x - x) @ (x - x)) + x[0], lambda x: x[0], [[3, 4]]),
    "angles between points": (
        lambda x: np.arctan2(x[:, None] - x, 2 * (x[:, None] - x)).sum() + x[0],
        lambda x: x[0],
        [[1, 3]],
    ),
    "std of copies": (lambda x: (x * np.ones(3)).std() + x[0], np.sum, [[2]]),
    "distances of order 3": (
        lambda x: np.linalg.norm((x[:, None] - x)[..., None], 3, axis=-1).sum(),
        lambda x: 2 * abs(x[0] - x[1]),
        [[1, 3]],
    ),
}


def assert_close(found, wanted, least=0):
    wanted = wanted.astype(float)
    kept = np.isfinite(wanted)
    scale = np.abs(wanted[kept]).max(initial=0)
    np.testing.assert_allclose(found[kept], wanted[kept], rtol=1e-10, atol=1e-13 * scale or least)


@each_route(SMOOTH)
def test_first_derivative(name, route, mode):
    function, _, points = SMOOTH[name]
    gradient = route(function, mode)
    for x in (np.array(point, float) for point in points):
        assert_close(gradient(x), derivative(name, x))


@each_composition(TWICE_SMOOTH)
def test_second_derivative(name, route, mode):
    function, _, points = TWICE_SMOOTH[name]
    product = route(function, mode)
    for x in (np.array(point, float) for point in points):
        direction = sample(*x.shape, seed=1)
        assert_close(product(x, direction), derivative(name, x, direction), least=1e-90)


@pytest.mark.parametrize("name", ["det", "prod", "distances by norm", "distances by sqrt", "a root of a dot product"])
def test_one_operation_at_a_time(name):
    function, _, (point, *_) = SMOOTH[name]
    function(tensor := Parameter(np.array(point, float))).backward()
    assert_close(tensor.grad.numpy(), derivative(name, np.array(point, float)))


def test_a_root_of_a_large_product_with_a_row_of_zeros():
    (data := sample(9, 9))[0] = 0
    found = grad(lambda w: np.sqrt(data @ w).sum())(w := sample(9, 8))
    np.testing.assert_allclose(found, data[1:].T @ (0.5 / np.sqrt(data[1:] @ w)))


def test_a_root_that_is_overwritten_is_not_cancelled():
    def function(x):
        sizes = np.abs(x)
        sizes[0] = 3 * x[0]
        return (sizes**2).sum()

    assert hessian_times(function, "PSJit")(np.array([0.0, 1]), np.ones(2)).tolist() == [18, 2]


@pytest.mark.parametrize(
    ("function", "curvature"),
    [
        (lambda x: abs(x) ** 2, 2),
        (lambda x: math.sqrt(x * x) ** 2, 2),
        (lambda x: math.pow(x, 2), 2),
        (lambda x: math.hypot(x, 0.0, 2.0), 0.5),
        (lambda x: np.sinc(x), -(math.pi**2) / 3),
    ],
)
def test_second_derivative_of_a_python_float_at_zero(function, curvature):
    assert grad(grad(function))(0.0) == pytest.approx(curvature)


def test_the_determinant_of_nothing():
    assert grad(lambda a: np.linalg.det(a))(np.zeros((0, 0))).shape == (0, 0)


def test_third_derivative_of_a_product_of_zeros():
    assert grad(grad(grad(lambda x: (x * np.array([1.0, 2, 3])).prod())))(0.0) == 36


def test_a_factor_that_is_not_finite_does_not_spoil_its_own_gradient():
    gradient = grad(lambda x: x.prod())
    np.testing.assert_array_equal(gradient(np.array([np.inf, 2, 3])), [6, np.inf, np.inf])
    np.testing.assert_array_equal(gradient(np.array([np.nan, 2, 3])), [6, np.nan, np.nan])


def test_interp_takes_the_inner_slope_at_its_ends_and_the_right_one_at_a_kink(mode):
    slope = grad(jit(lambda x: np.interp(x, KNOTS, KNOTS**2).sum(), mode=mode))
    assert slope(np.array([-1.0, 0, 1, 4, 5])).tolist() == [0, 1, 3, 6, 0]


def test_kinks_at_zero_have_no_slope():
    assert not grad(lambda x: np.linalg.norm(x) + np.linalg.norm(x, 3) + x.std())(np.zeros(3)).any()

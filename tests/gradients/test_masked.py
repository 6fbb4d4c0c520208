"""NaNs and infinities that are masked out leave the gradient that ordinary numbers in their place would give."""

import numpy as np
import pytest
from gradients.differences import assert_gradients, sample
from gradients.routes import each_composition, each_route

from jitfront import grad

pytestmark = pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning", "ignore::RuntimeWarning")

SQUARE = sample(3, 3) + 3 * np.eye(3)
STACK = np.stack([SQUARE, SQUARE.T])

# A function of an argument and data, their values, and the elements of the data that it ignores.
CASES = {
    "rows of a product": (lambda w, d: np.sin(d @ w)[1:].sum(), sample(9, 8), sample(11, 9), np.s_[0, 4]),
    "columns of a product": (lambda w, d: np.sin(w @ d)[:, :-1].sum(), sample(7, 9), sample(9, 12), np.s_[:, -1]),
    "a small product": (lambda w, d: np.sin(d @ w)[1:].sum(), sample(2, 2), sample(3, 2), np.s_[0]),
    "a product with a vector": (lambda w, d: np.sin(d @ w)[1:].sum(), sample(9), sample(11, 9), np.s_[0]),
    "two layers": (lambda w, d: (np.tanh(d @ w) @ w)[1:].sum(), sample(9, 9) / 9, sample(11, 9), np.s_[0, 2]),
    "a stack of products": (lambda w, d: np.sin(d @ w)[1].sum(), sample(2, 9, 8), sample(2, 9, 9), np.s_[0, 3]),
    "einsum": (lambda w, d: np.einsum("ij,kj->ki", d, w)[:, 1:].sum(), sample(8, 9), sample(11, 9), np.s_[0]),
    "einsum of three": (lambda w, d: np.einsum("ij,j,j->i", d, w, w)[1:].sum(), sample(3), sample(4, 3), np.s_[0]),
    "convolve": (lambda w, d: np.convolve(d, w)[3:].sum(), sample(3), sample(8), np.s_[0]),
    "columns of solve": (lambda a, d: np.linalg.solve(a, d)[:, 1:].sum(), SQUARE, sample(3, 4), np.s_[1, 0]),
    "a stack of solves": (lambda w, d: np.linalg.solve(d * w[0], w)[1].sum(), sample(3), STACK, np.s_[0, 1, 1]),
    "a stack of inverses": (lambda a, d: np.linalg.inv(d + a)[1].sum(), SQUARE, STACK, np.s_[0, 1, 1]),
    "a stack of dets": (lambda a, d: np.linalg.det(d + a)[1], SQUARE, STACK, np.s_[0, 1, 1]),
    "a stack of slogdets": (lambda a, d: np.linalg.slogdet(d + a)[1][1], SQUARE, STACK, np.s_[0, 1, 1]),
    "the other triangle": (lambda a, d: np.linalg.cholesky(d * a).sum(), SQUARE, SQUARE.T, np.s_[0, 2]),
    "cumsum": (lambda w, d: np.sin((d * w).cumsum())[:3].sum(), sample(5), sample(5), np.s_[3]),
    "cumprod": (lambda w, d: (d * w).cumprod()[:3].sum(), sample(5), sample(5), np.s_[3]),
    "prod": (lambda w, d: (d * w).prod(1)[1:].sum(), sample(3), sample(4, 3), np.s_[0, 1]),
    "max": (lambda w, d: (d * w).max(1)[1:].sum(), sample(3), sample(4, 3), np.s_[0, 1]),
    "std": (lambda w, d: (d * w).std(1)[1:].sum(), sample(3), sample(4, 3), np.s_[0, 1]),
    "norm": (lambda w, d: np.linalg.norm(d * w, axis=1)[1:].sum(), sample(3), sample(4, 3), np.s_[0, 1]),
    "cov": (lambda w, d: np.cov(d * w)[1:, 1:].sum(), sample(9), sample(9, 9), np.s_[0, 1]),
    "complex numbers": (lambda w, d: np.abs(np.exp(1j * d * w) / (d + w))[1:].sum(), sample(3), sample(3), np.s_[0]),
}


def spoilt(data, place):
    for value in (np.nan, np.inf):
        (copy := data.copy())[place] = value
        yield copy


@each_route(CASES)
def test_first_derivative(name, route, mode):
    function, x, data, place = CASES[name]
    gradient = route(function, mode)
    for bad in spoilt(data, place):
        assert_gradients(function, (x, data), [0], [gradient(x, bad)])


@each_composition(["rows of a product", "columns of solve", "prod"])
def test_second_derivative(name, route, mode):
    function, x, data, place = CASES[name]
    held, direction = data.copy(), sample(*x.shape, seed=1)
    slope = grad(function)
    product = route(lambda x: function(x, held), mode)
    for held[...] in spoilt(data, place):
        assert_gradients(lambda x: (slope(x, data) * direction).sum(), (x,), [0], [product(x, direction)])


def test_later_rows_of_a_cholesky_factor():
    def function(a):
        return np.linalg.cholesky(a)[:2].sum()

    (bad := SQUARE.copy())[2, 1] = np.nan
    try:
        function(bad)
    except np.linalg.LinAlgError:
        pytest.skip("this LAPACK refuses NaN")
    assert_gradients(function, (SQUARE,), [0], [grad(function)(bad)])
    assert np.isnan(grad(lambda a: np.linalg.cholesky(a).sum())(bad)).any()


def test_what_is_not_masked_shows_only_where_it_belongs():
    (data := sample(11, 9))[3, 4] = np.nan
    found = grad(lambda w: (data @ w)[:, 0].sum())(sample(9, 8))
    assert np.argwhere(np.isnan(found)).tolist() == [[4, 0]] and not found[:, 1:].any()

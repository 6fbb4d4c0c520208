import numpy as np
import pytest
from numerics_oracle import sample

from jitfront.autograd import grad

WEIGHTS, GRID = sample(36, seed=1), np.linspace(-3, 3, 36)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sort(x) @ WEIGHTS + x[np.argsort(x)[3]] + np.partition(x, 4)[4],
        lambda x: np.median(x) + np.median(x.reshape(4, 9), 1).sum() + np.percentile(x, 33.0),
        lambda x: np.interp(x, GRID, WEIGHTS).sum() + np.interp(WEIGHTS, GRID, x).sum(),
        lambda x: np.convolve(x, x[:5]) @ np.arange(40.0) + np.linalg.norm(x),
        lambda x: np.einsum("ij,jk,ki", x.reshape(6, 6), np.linalg.inv(x.reshape(6, 6)) ** 2, WEIGHTS.reshape(6, 6)),
        lambda x: (x.reshape(12, 3) @ x[::12]).sum() + np.cov(x.reshape(3, 12))[0, 1],
    ],
)
def test_against_finite_differences(function):
    x = sample(36)
    expected = [(function(x + step) - function(x - step)) / 2e-6 for step in 1e-6 * np.eye(len(x))]
    np.testing.assert_allclose(grad(function)(x), expected, rtol=1e-5, atol=1e-6)

"""Derivatives through float16. Each has its value's dtype, and is computed in float32 within one operation."""

import numpy as np
import pytest
from gradients.differences import central_differences, sample
from gradients.routes import compiled, each_route, hessian_times

from jitfront import grad, jvp, value_and_grad, vjp

pytestmark = pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning")  # the cases share inner functions


def layer(w, dtype):
    x = np.linspace(-1, 1, 8).reshape(2, 4).astype(dtype)
    h = np.maximum(x @ w.astype(dtype) + 0.25, 0)
    h = (h - h.mean(axis=1, keepdims=True)) / np.sqrt(h.var(axis=1, keepdims=True) + 1)
    return np.tanh(h + w[0].astype(dtype)).astype(np.float64).sum()


def looped(w, dtype):
    a, kept, total = w.astype(dtype), [], dtype(0)
    for i in range(len(a) - 1):
        a[i + 1] += np.sin(a[i]) * a[i, 0] / 2
        kept.append(a[i, 1])
        total = total + a[i, 2] if a[i, 0] > 0 else total * 2
    return total + kept[1] * kept[2] + a[-1].max()


def moved(w, dtype):
    a = w.astype(dtype)
    picked = np.where(a > 1, a, -a)[[0, 0, 2]].ravel()
    return np.cumsum(picked)[5] + np.sort(a[1])[0] * a[2].prod() + np.concatenate([a[0], a.T[1]]).clip(0, 1.2).sum()


PROGRAMS, W = {f.__name__: f for f in (layer, looped, moved)}, sample(4, 3).astype(np.float16).astype(float)


@each_route(PROGRAMS)
@pytest.mark.parametrize("given", [np.float16, np.float32])
def test_a_gradient_has_the_dtype_of_its_argument(name, route, mode, given):
    function = PROGRAMS[name]
    found = route(lambda w: function(w, np.float16), mode)(W.astype(given))
    np.testing.assert_allclose(found, central_differences(function, (W, np.float64), 0), rtol=0.01, atol=0.01)
    assert found.dtype == given or route.__name__ == "by_jvp"


def test_results_and_scalars(mode):
    f, x = compiled(lambda x, c: np.exp(x) * c, mode), np.array([0, 1], np.float16)
    result, pullback = vjp(f, x, np.float16(2))
    by_x, by_c = pullback(np.ones(2))
    _, tangent = jvp(f, (x, np.float16(2)), (np.ones_like(x), np.float16(0)))
    assert result.dtype == by_x.dtype == tangent.dtype == np.float16 and type(by_c) is np.float16
    assert by_x.tolist() == tangent.tolist() == result.tolist() and by_c == np.float16(1 + np.e)


def test_a_long_sum_of_cotangents_does_not_stall():
    _, by_bias = value_and_grad(lambda bias, x: (x + bias).astype(np.float32).sum())(
        np.zeros(2, np.float16), np.zeros((5000, 2), np.float16)
    )
    assert by_bias.tolist() == [5000, 5000]


def test_gradients_overflow_and_underflow_as_a_loss_scaler_expects():
    gradient = grad(lambda x, scale: x.astype(np.float16).astype(np.float32).sum() * scale)
    assert [gradient(np.ones(1, np.float32), scale)[0] for scale in (1e-9, 1.0, 1e6)] == [0, 1, np.inf]


def test_second_derivatives(mode):
    x = np.array([0.5, 2], np.float16)
    found = hessian_times(lambda x: (x**3).sum(), mode)(x, np.ones_like(x))
    assert found.dtype == np.float16 and found.tolist() == [3, 12]

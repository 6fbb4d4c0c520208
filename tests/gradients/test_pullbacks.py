"""`vjp` inside compiled code."""

import numpy as np
import pytest
from gradients.differences import sample
from numpy.testing import assert_allclose

from jitfront import grad, jit, jvp, vjp, vmap

X, V = sample(4), sample(4, seed=1)


def simulate(state, steps=40):
    u = state["u"]
    for _ in range(steps):
        u = u + 0.02 * np.sin(u[::-1]) * state["rate"] if u[0] < 1.3 else 0.99 * u
    return {"u": u, "count": 3, "first": np.exp(u[0])}


def seed(u, first=0.0):
    return {"first": first, "u": u, "count": None}


def test_it_runs_many_times_and_after_writes(mode):
    def rows(x, rate):
        x, found = x.copy(), np.empty((len(x), len(x) + 1))
        result, pullback = vjp(simulate, {"u": x, "rate": rate})
        x[:] = result["u"][:] = 0
        for k in range(len(x)):
            (by,) = pullback(seed(np.eye(len(x))[k], k))
            found[k, :-1], found[k, -1] = by["u"], by["rate"]
        return found, pullback(seed(V))[0]["rate"]

    (found, by_rate), (expected, wanted) = jit(rows, mode=mode, fullgraph=True)(X, 2.0), rows(X, 2.0)
    assert_allclose(found, expected)
    assert type(by_rate) is float and by_rate == pytest.approx(wanted)


def test_it_is_differentiated(mode):
    def loss(u, v):
        return simulate({"u": u, "rate": 2.0})["u"] @ v

    def by_vjp(u, v):
        return vjp(simulate, {"u": u, "rate": 2.0})[1](seed(v))[0]["u"] @ u

    expected = grad(lambda u, v: grad(loss)(u, v) @ u, (0, 1))(X, V)
    assert_allclose(grad(jit(by_vjp, mode=mode, fullgraph=True), (0, 1))(X, V), expected)
    assert_allclose(jvp(by_vjp, (X, V), (V, X))[1], expected[0] @ V + expected[1] @ X)


def test_the_pullback_alone_is_transformed(mode):
    @jit(mode=mode, fullgraph=True)
    def f(x, v):
        _, pullback = vjp(np.sin, x)
        return grad(lambda w: (pullback(w)[0] ** 2).sum())(v), vmap(pullback)(np.eye(4))[0]

    by_v, rows = f(X, V)
    assert_allclose([by_v, *rows], [2 * np.cos(X) ** 2 * V, *np.diag(np.cos(X))])


def test_it_escapes_to_python(mode):
    def returned(x):
        return vjp(simulate, {"u": x, "rate": 2.0})[1]

    def stored(x, kept):
        kept.append(returned(x))

    x, kept, expected = X.copy(), [], returned(X)(seed(V, 1))[0]["u"]
    kept.append(jit(returned, mode=mode, fullgraph=True)(x))
    jit(stored, mode=mode)(x, kept)
    x[:] = 0
    for pullback in kept * 2:
        assert_allclose(pullback(seed(V, 1))[0]["u"], expected)


def test_a_gradient_of_the_wrong_shape(mode):
    with pytest.raises(ValueError, match="shape"):
        jit(lambda x, v: vjp(np.sin, x)[1](v), mode=mode, fullgraph=True)(X, V[1:])

"""`stop_gradient`."""

import pytest
from gradients.differences import sample
from numpy.testing import assert_allclose

from jitfront import CompileError, explain, grad, jit, jvp, stop_gradient, value_and_grad
from jitfront.autograd import Parameter

X, W = sample(4), sample(4, 4)


def test_in_python_and_plain_jit_it_is_the_array_itself(mode):
    def f(x):
        return stop_gradient({"a": [x, 2.0], "b": None, "c": "text"})

    for function in (f, jit(f, mode=mode, fullgraph=True)):
        found = function(X)
        assert found["a"][0] is X and (found["a"][1], found["b"], found["c"]) == (2, None, "text")


def nested(x):
    held = stop_gradient({"x": x, "rest": (x[0], [W @ x], 3)})
    first, (product,), count = held["rest"]
    return (x * x * held["x"]).sum() + first * x[1] + (stop_gradient(W * x) @ x).sum() + count * product.sum()


def test_every_order_and_direction(mode):
    f, by_x = jit(nested, mode=mode, fullgraph=True), 2 * X * X + [0, X[0], 0, 0] + (W * X).sum(0)
    value, gradient = value_and_grad(f)(X)
    assert_allclose([value, *gradient], [nested(X), *by_x])
    assert_allclose(jvp(f, (X,), (W[0],))[1], by_x @ W[0])
    assert_allclose(jvp(grad(f), (X,), (W[0],))[1], 2 * X * W[0])
    assert_allclose(grad(lambda x: grad(f)(x) @ W[0])(X), 2 * X * W[0])


def test_it_is_fused_away():
    plain, stopped = (lambda x: (x * W[0]).sum()), (lambda x: (x * stop_gradient(x)).sum())
    assert len(explain(grad(stopped), X).kernels) == len(explain(grad(plain), X).kernels)


def test_a_product_reads_the_original_unless_that_is_written():
    def kept(w, x):
        return (stop_gradient(w) @ x).sum()

    def written(w, x):
        copy = w * 1
        total = kept(copy, x)
        copy *= 2
        return total + copy[0, 0]

    w = sample(40, 40)
    assert explain(value_and_grad(kept, (0, 1)), w, w).ir.count(" map ") == 1  # the ones that the sum gives back
    assert_allclose(grad(written, (0, 1))(w, w)[1], w.T @ (w > 0))


def test_tensors(mode):
    def f(x):
        return (x * stop_gradient([x])[0]).sum()

    for function in (f, jit(f, mode=mode, fullgraph=True)):
        function(x := Parameter(X.copy())).backward()
        assert_allclose(x.grad, X)


def original_is_written(x):
    y = x * 1
    held = stop_gradient(y[::-1])
    y[0] = 3 * x[1]
    return (held[::-1] * y).sum()


def truncated(x, steps):
    state = x * 1
    for step in range(steps):
        if step % 2 == 0:
            state = stop_gradient(state)
        state += x
    return state.sum()


def test_writes(mode):
    value, gradient = value_and_grad(jit(original_is_written, mode=mode, fullgraph=True))(X)
    assert_allclose([value, *gradient], [original_is_written(X), 0, 10 * X[1], X[2], X[3]])
    value, gradient = value_and_grad(jit(truncated, mode=mode, fullgraph=True))(X, 40)
    assert_allclose([value, *gradient], [41 * X.sum(), 2, 2, 2, 2])


def test_a_write_that_would_reach_the_original_is_refused():
    def f(x):
        y = x * 2
        stop_gradient(y)[0] = 0
        return y.sum()

    with pytest.raises(CompileError, match=r"stop_gradient(?s:.*)stop_gradient\(y\)\[0\] = 0"):
        grad(f)(X)

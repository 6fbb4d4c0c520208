"""`Function` as a rule for compiled code."""

import math

import numpy as np
import pytest
from gradients.differences import sample
from numpy.testing import assert_allclose

from jitfront import CompileError, explain, grad, hessian, jacobian, jit, jvp, value_and_grad, vjp, vmap
from jitfront.autograd import Function, Parameter, SparseGrad, Tensor

pytestmark = pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning")  # the cases make classes of their own

X, V = sample(4), sample(4, seed=1)


def rule(forward, backward=None, jvp=None):
    methods = {"forward": forward, "backward": backward, "jvp": jvp}
    return type("Custom", (Function,), {name: staticmethod(x) for name, x in methods.items() if x}).apply


class Exp(Function):
    """Its slope is `factor` times too large, which shows that the rule is used."""

    @staticmethod
    def forward(ctx, x, factor):
        y = np.exp(x)
        ctx.save_for_backward(y)
        ctx.factor = factor if ctx.needs_input_grad == (True, False) else math.nan
        return y

    @staticmethod
    def backward(ctx, gradient):
        (y,) = ctx.saved_tensors
        return ctx.factor * y * gradient, None

    @staticmethod
    def jvp(ctx, tangent, _):
        return ctx.factor * ctx.saved_tensors[0] * tangent


def test_arrays_give_arrays(mode):
    same = rule(lambda ctx, x: x)
    for f in (lambda x: (Exp.apply(x, 2), Exp.apply(0.0, 2), same(x)),):
        for y, one, copy in (f(X), jit(f, mode=mode, fullgraph=True)(X)):
            assert type(y) is np.ndarray and one == 1 and not np.shares_memory(copy, X)
            assert_allclose([y, copy], [np.exp(X), X])


def test_both_directions_and_second_derivatives(mode):
    f = jit(lambda x: Exp.apply(x, 2).sum(), mode=mode, fullgraph=True)
    assert_allclose(grad(f)(X), 2 * np.exp(X))
    assert_allclose(jvp(f, (X,), (V,)), [np.exp(X).sum(), 2 * np.exp(X) @ V])
    assert_allclose(vjp(f, X)[1](1.0)[0], 2 * np.exp(X))
    assert_allclose(grad(lambda x: grad(f)(x) @ V)(X), 4 * np.exp(X) * V)
    assert_allclose(jvp(grad(f), (X,), (V,))[1], 4 * np.exp(X) * V)
    f(tensor := Parameter(X.copy())).backward()
    assert_allclose(tensor.grad, 2 * np.exp(X))


def test_batches_and_jacobians(mode):
    def doubled(x):
        return Exp.apply(x, 2)

    @jit(mode=mode, fullgraph=True)
    def f(x, rows):
        by_row = vmap(grad(lambda row: doubled(row).sum()))(rows), grad(lambda all: vmap(doubled)(all).sum())(rows)
        return by_row, jacobian(doubled)(x), hessian(lambda x: doubled(x).sum())(x), jacobian(Root.apply)(x)

    (by_row, first, second, without_jvp), z = f(X, rows := sample(3, 4)), root_by_bisection(X)
    assert_allclose(by_row, [2 * np.exp(rows)] * 2)
    assert_allclose([first, second / 2, without_jvp], [np.diag(2 * np.exp(X))] * 2 + [np.diag(1 / (3 * z * z + 1))])


def test_in_loops_and_branches(mode):
    def f(x, steps, exp):
        total = 0.0
        for step in range(steps):
            x = 0.3 * exp(x, 1) if step % 3 else -x
            total += exp(x[0], 1)
            x[1] *= 0.5
        return total + x.sum()

    f = jit(f, mode=mode, fullgraph=True)
    ours = jit(lambda x, steps: f(x, steps, Exp.apply), mode=mode, fullgraph=True)
    expected = grad(lambda x, steps: f(x, steps, lambda x, _: np.exp(x)))(X, 41)
    assert_allclose(grad(ours)(X, 41), expected)
    assert_allclose(jvp(lambda x: ours(x, 41), (X,), (V,))[1], expected @ V)


def several(python):
    def forward(ctx, a, scale):
        a *= scale
        rounded = np.round(a)
        ctx.mark_dirty(a)
        ctx.mark_non_differentiable(kept := a * 2)
        if python:
            print(end="")
        return a, rounded, kept, a.argmax(), "text"

    return rule(forward, lambda ctx, a, rounded, kept, place, text: (10 * a + rounded + kept, (a * 1).sum()))


@pytest.mark.parametrize("python", [False, True])
def test_several_outputs_and_marks(python, mode):
    apply = several(python)

    def f(x, scale):
        a = x * 1
        same, rounded, kept, place, text = apply(a, scale)
        return a.sum() + same[place] * len(text) + 3 * rounded.sum() + kept.sum()

    value, (by_x, by_scale) = value_and_grad(jit(f, mode=mode, fullgraph=not python), (0, 1))(X, 5.0)
    assert_allclose([value, *by_x, by_scale], [f(X, 5.0), *(13 + 40 * (X == X.max())), 8])


class Rows(Function):
    @staticmethod
    def forward(ctx, table, rows):
        ctx.save_for_backward(SparseGrad([rows], np.ones((len(rows), 2)), table.shape))
        return Tensor(table.data.numpy()[rows])

    @staticmethod
    def backward(ctx, gradient):
        (ones,) = ctx.saved_tensors
        return SparseGrad(ones.indices, ones.values * gradient.detach().numpy(), ones.shape), None


def test_methods_for_tensors_and_sparse_gradients(mode):
    def f(table, rows):
        return (Rows.apply(table, rows) * [1, 2]).sum()

    table, rows, expected = sample(3, 2), np.array([2, 0, 2]), [[1, 2], [0, 0], [2, 4]]
    value, gradient = value_and_grad(jit(f, mode=mode, fullgraph=True))(table, rows)
    assert value == pytest.approx(f(table, rows)) and gradient.tolist() == expected
    jit(f, mode=mode)(tensor := Parameter(table), rows).backward()
    assert type(tensor.grad) is SparseGrad and tensor.grad.to_dense().tolist() == expected


def residual(z, a):
    return z**3 + z - a


def root_by_bisection(a):
    low, high = a * 0, a + 1
    for _ in range(60):
        middle = (low + high) / 2
        is_below = residual(middle, a) < 0
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    return low


class Root(Function):
    @staticmethod
    def forward(ctx, a):
        ctx.a, ctx.z = a, root_by_bisection(a)
        return ctx.z

    @staticmethod
    def backward(ctx, gradient):
        slope = grad(lambda z: residual(z, ctx.a).sum())(ctx.z)
        return vjp(lambda a: residual(ctx.z, a), ctx.a)[1](-gradient / slope)


def test_implicit_differentiation(mode):
    f, z = jit(lambda a: Root.apply(a).sum(), mode=mode, fullgraph=True), root_by_bisection(X)
    assert_allclose(grad(f)(X), 1 / (3 * z * z + 1))
    assert_allclose(grad(lambda a: grad(f)(a).sum())(X), -6 * z / (3 * z * z + 1) ** 3)


def test_a_second_derivative_is_not_taken_through_an_iteration_or_python():
    def forward(ctx, a):
        z = root_by_bisection(a)
        ctx.slope = 3 * z * z + 1
        return z

    iterated = rule(forward, lambda ctx, g: g / ctx.slope)
    in_python = rule(lambda ctx, a: (print(end=""), forward(ctx, a))[1], lambda ctx, g: g / ctx.slope)
    for apply, reason in ((iterated, "by iteration"), (in_python, "Python")):
        with pytest.raises(CompileError, match=reason):
            grad(grad(apply))(1.0)


def test_methods_in_python_run_once(mode):
    optimize, calls = pytest.importorskip("scipy.optimize"), []

    class Solved(Function):
        @staticmethod
        def forward(ctx, a):
            calls.append("forward")
            ctx.z = optimize.fsolve(residual, np.ones_like(a), (a,), xtol=1e-13)
            return ctx.z

        @staticmethod
        def backward(ctx, gradient):
            calls.append("backward")
            return gradient / grad(lambda z: residual(z, 0.0).sum())(ctx.z)

        @staticmethod
        def jvp(ctx, tangent):
            calls.append("jvp")
            return tangent / (3 * ctx.z**2 + 1)

    def f(x, steps):
        for _ in range(steps):
            x = 2 * Solved.apply(x)
        return x.sum()

    z, expected, gradient = X / 2, 1, grad(jit(f, mode=mode))
    for _ in range(3):
        z = root_by_bisection(2 * z)
        expected = expected * 2 / (3 * z * z + 1)
    for _ in range(2):
        assert_allclose(gradient(X, 3), expected)
        assert calls == ["forward"] * 3 + ["backward"] * 3
        calls.clear()
    assert_allclose(jvp(lambda x: f(x, 3), (X,), (V,))[1], expected @ V)
    assert calls == ["forward", "jvp"] * 3
    assert explain(gradient, X, 3).kernels


def test_a_backward_with_a_side_effect(mode):
    seen = []
    spy = rule(lambda ctx, x: x, lambda ctx, g: seen.append(g.numpy().tolist()) or -g)
    assert grad(jit(lambda x: (spy(x) * 2).sum() + spy(x)[0], mode=mode))(X).tolist() == [-3, -2, -2, -2]
    assert seen == [[1, 0, 0, 0], [2] * 4]


@pytest.mark.parametrize("python", [False, True])
@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda ctx, g: (g, g), "must return 1 gradients, one for each input, but gave 2"),
        (lambda ctx, g: g[1:], r"shape \(3,\) for input 0, of the shape \(4,\)"),
        (lambda ctx, g: g.sum(), r"shape \(\) for input 0"),
    ],
)
def test_a_wrong_gradient_names_its_line(backward, message, python):
    apply = rule((lambda ctx, x: print(end="") or x) if python else lambda ctx, x: x, backward)
    with pytest.raises(CompileError, match=message) as caught:
        grad(lambda x: apply(x).sum())(X)
    assert (caught.value.file, caught.value.line) == (__file__, backward.__code__.co_firstlineno)


def test_a_wrong_gradient_names_the_method_and_not_its_decorator():
    class Short(Function):
        forward = staticmethod(lambda ctx, x: x)

        @staticmethod
        def backward(ctx, gradient):
            return gradient[1:]

    with pytest.raises(CompileError, match=r"def backward\(ctx, gradient\)"):
        grad(lambda x: Short.apply(x).sum())(X)


def test_what_a_rule_does_not_cover_is_refused():
    with pytest.raises(CompileError, match="Root has no jvp"):
        jvp(Root.apply, (X,), (V,))


@pytest.mark.parametrize("python", [False, True])
def test_a_derivative_that_bypasses_the_inputs_is_refused(python):
    def forward(ctx, x, others):
        return (python and print(end="")) or x * others[0]()

    hiding = rule(forward, lambda ctx, g: (g, None))
    assert grad(lambda x: hiding(x, [lambda: 2.0]))(1.0) == 1
    with pytest.raises(CompileError, match="input of its own"):
        grad(lambda x: hiding(x, [lambda y=x * 2: y]))(1.0)


def test_a_sum_from_zero_waits_for_the_type_of_a_result():
    twice = rule(lambda ctx, x: print(end="") or x, lambda ctx, g: 2 * g)
    assert grad(lambda x: sum(twice(item) for item in x))(sample(50)).tolist() == [2] * 50

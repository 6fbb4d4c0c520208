"""A loaded graph in compiled code, and under transforms."""

import os
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import aot_corpus
import numpy as np
import pytest
from aot_corpus import MATRIX, VECTOR, grid
from observe import difference
from oracle import behaviour

from jitfront import CompileError, SignatureError, grad, jit, jvp, load_ir, save_ir, stop_gradient, value_and_grad, vjp
from jitfront.autograd import Function

HERE = Path(__file__).parent
Layer = namedtuple("Layer", "weights bias")


@pytest.fixture
def reloaded(tmp_path):
    def reload(function, signature):
        save_ir(function, tmp_path / "graph", signature)
        return load_ir(tmp_path / "graph")

    return reload


NAMES = "in_place writes_then_fails views identity captured errors fibonacci recursive_fill varied_results".split()


@pytest.mark.parametrize(("name", "mode"), list(zip([*NAMES, "constants_alone"], ["PSJit", "PIJit"] * 5)))
def test_compiled_code_does_what_the_graph_does(name, mode):
    loaded = load_ir(HERE / "format1" / f"{name}.jfir")
    compiled = jit(lambda *arguments: loaded(*arguments), mode, fullgraph=True)
    for call in aot_corpus.CASES[name][2]:
        assert difference(behaviour(loaded, call), behaviour(compiled, call)) is None


def test_arguments_are_bound_and_checked_as_in_python(reloaded, mode):
    loaded = reloaded(
        lambda layer, x, scale=2.0: [x @ layer.weights * scale, layer], [Layer(MATRIX, int), VECTOR, float]
    )
    w, x = grid(2, 3), np.ones(2)
    found, layer = jit(lambda w, x: loaded(x=x + 1, layer=Layer(w.T.T, 7)), mode, fullgraph=True)(w, x)
    assert found.tolist() == (4 * w.sum(0)).tolist() and layer.bias == 7
    for call, error, message in [
        (lambda: loaded(Layer(w, 1), x, x[0]), SignatureError, "'scale' must be of type float, not float64"),
        (lambda: loaded(Layer(x, 1), x), SignatureError, r"'layer'\.weights must have rank 2"),
        (lambda: loaded([w, 1], x), SignatureError, "must be a named tuple"),
        (lambda: loaded(Layer(w, 1)), TypeError, "missing a required argument: 'x'"),
    ]:
        with pytest.raises(error, match=message):
            jit(call, mode, fullgraph=True)()


def test_a_handler_gets_its_error(reloaded, mode):
    inverse = reloaded(lambda a: np.linalg.inv(a), [MATRIX])

    @jit(mode=mode)
    def or_zeros(a):
        try:
            return inverse(a)
        except np.linalg.LinAlgError:
            return np.zeros_like(a)

    assert not or_zeros(np.ones((2, 2))).any() and or_zeros(np.eye(2)).trace() == 2


def test_a_side_exit_does_not_repeat_its_writes(mode):
    in_place, a = load_ir(HERE / "format1" / "in_place.jfir"), np.zeros(2)
    assert jit(lambda a, n: len(in_place(a, np.ones(2))) * n * n, mode, [VECTOR, int])(a, 2**40) == 2**81
    assert a.tolist() == [2, 2]


def test_each_graph_has_its_own_code(reloaded):
    apply = jit(lambda function, x: function(x) + 1, fullgraph=True)
    for table in (np.ones(2), np.zeros(2)):
        loaded = reloaded(lambda x, table=table: (x * table).sum(), [VECTOR])
        assert apply(loaded, np.ones(2)) == table.sum() + 1 and (grad(loaded)(np.ones(2)) == table).all()


def test_a_new_process_sees_a_new_file(tmp_path):
    (tmp_path / "main.py").write_text("from jitfront import *\nprint(grad(load_ir('graph'))(1.0))")
    variables = {**os.environ, "PYTHONPATH": str(HERE.parents[1]), "JITFRONT_CACHE_DIR": str(tmp_path / "cache")}
    for factor in (2.0, 3.0):
        save_ir(lambda x, factor=factor: x * factor, tmp_path / "graph", [float])
        done = subprocess.run([sys.executable, "main.py"], cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.stdout == f"{factor}\n"


def objective(p, x):
    x = x.copy()
    for _ in range(2):
        x[1:] += np.tanh(p["layer"].weights @ x + p["layer"].bias)[:-1]
    if x[0] < 0:
        return x.sum()
    return np.median(np.linalg.solve(p["layer"].weights, x)) * p["scale"]


def test_derivatives_of_a_loaded_graph(reloaded, mode):
    signature = [{"layer": Layer(MATRIX, VECTOR), "scale": float}, VECTOR]
    loaded = reloaded(jit(objective, mode), signature)
    p = {"layer": Layer(np.eye(3) + grid(3, 3) / 9, np.ones(3)), "scale": 0.5}
    by_both, expected = grad(loaded, (0, 1)), grad(objective, (0, 1))
    for x in (np.arange(3.0), -np.ones(3)):
        (by_p, by_x), (want_p, want_x) = by_both(p, x), expected(p, x)
        assert np.allclose(by_x, want_x) and np.allclose(by_p["layer"].weights, want_p["layer"].weights)
        assert np.isclose(by_p["scale"], want_p["scale"])


def test_special_points_survive_saving(reloaded):
    def special(x):
        return np.sinc(x[0]) + np.linalg.norm(x[1:3]) + stop_gradient(x[3]) * x[3]

    loaded, x = reloaded(special, [VECTOR]), np.array([1e-12, 3e-200, 4e-200, 2])
    expected = [-(np.pi**2) / 3 * 1e-12, 0.6, 0.8, 2]
    np.testing.assert_allclose(grad(loaded)(x), expected)
    np.testing.assert_allclose(vjp(loaded, x)[1](1.0)[0], expected)
    np.testing.assert_allclose(jvp(loaded, (x,), (np.ones(4),))[1], sum(expected))
    np.testing.assert_allclose(reloaded(grad(loaded), [VECTOR])(x), expected)


@pytest.mark.parametrize("version", [4, 5])
def test_a_saved_gradient_has_its_derivative_where_a_cotangent_is_zero(version, reloaded):
    """Never write the file again."""
    misfit = lambda x: ((np.exp(x) - 1) ** 2).sum()  # noqa: E731
    slope = load_ir(HERE / "gradient4.jfir") if version == 4 else reloaded(grad(misfit), [VECTOR])
    x = np.array([0, 0.5])
    np.testing.assert_allclose(slope(x), 2 * np.exp(2 * x) - 2 * np.exp(x))
    np.testing.assert_allclose(vjp(slope, x)[1](np.ones(2))[0], 4 * np.exp(2 * x) - 2 * np.exp(x))


def test_files_of_the_first_version_have_gradients():
    layer, x = load_ir(HERE / "version1.jfir"), grid(4, 3)
    weights = np.arange(6.0).reshape(2, 3) / 10

    def total(x):
        result = layer(x, np.zeros(3, np.int32), scale=2.0)
        return result["y"].sum() + sum([value for _, value in result["positive"]])

    y = np.tanh(x @ weights.T)
    np.testing.assert_allclose(grad(total)(x), (2 * (1 - y**2) * (1 + (y > 0) * [1, 0])) @ weights)
    through_lists = load_ir(HERE / "format1" / "through_lists.jfir")
    assert grad(through_lists, has_aux=True)(np.array([3.0, -1, 4]))[0].tolist() == [4, 2, 2]


def test_recursion_has_no_gradient(reloaded):
    def power(x, n):
        return x * power(x, n - 1) if n else 1.0

    loaded = reloaded(power, [float, int])
    for function in (loaded, lambda x, n: loaded(x, n)):
        with pytest.raises(CompileError, match="gradient") as caught:
            grad(function)(2.0, 3)
        assert caught.value.file == __file__


def test_a_custom_rule_is_used_in_a_saved_gradient_and_never_replaced_later(reloaded):
    class Rounding(Function):
        @staticmethod
        def forward(ctx, x, in_place):
            if not in_place:
                return np.round(x)
            x[:] = np.round(x)
            ctx.mark_dirty(x)
            return x

        @staticmethod
        def backward(ctx, gradient):
            return 3 * gradient, None

    def rounded(x, in_place=False):
        return Rounding.apply(x + 0, in_place).sum()

    x = np.array([0.7, 2.2])
    both = reloaded(value_and_grad(rounded), [VECTOR])
    assert both(x)[0] == 3 and both(x)[1].tolist() == [3, 3]
    for loaded in (reloaded(rounded, [VECTOR]), reloaded(lambda x: rounded(x, True), [VECTOR]), lambda x: both(x)[0]):
        assert loaded(x) == 3
        with pytest.raises(CompileError, match="no derivative"):
            grad(loaded)(x)


def test_the_fixture_of_version_5():
    """Never write this file again. Its docstring holds its source."""
    fit, a = load_ir(HERE / "model5.jfir"), np.array([[2.0, 0], [1, 4]])
    result = fit({"layer": Layer(a, np.array([9.0, 2])), 0: [0.5]})
    assert type(result).__name__ == "Layer" and result.weights.tolist() == [1, 2] and result.bias == 2.5
    slope = grad(lambda scale: fit({"layer": Layer(a, np.ones(2)), 0: [scale]}).bias)
    assert slope(0.5) == 0

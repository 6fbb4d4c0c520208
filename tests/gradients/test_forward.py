"""`jvp`: what it takes and gives, what it refuses, and how it composes. Its rules are tested with those of `grad`."""

import collections
import dataclasses
import statistics
import sys

import numpy as np
import pytest
from gradients.differences import check_tangent, sample

from jitfront import CompileError, Spec, Symbol, explain, grad, jit, jvp, load_ir, save_ir

pytestmark = pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning", "ignore::RuntimeWarning")

X, V = sample(4), sample(4, seed=1)
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Layer:
    weights: np.ndarray
    bias: float


def test_nestings(mode):
    @jit(mode=mode)
    def f(named, layer):
        y = named["scale"] * layer.weights + layer.bias
        return {"y": Pair(y, [np.exp(1j * y), None]), "layer": Layer(named["x"][0], 2.0), "rest": (y.argmax(), "text")}

    primals = {"scale": 2.0, "x": [X]}, Layer(X, 0.5)
    result, tangent = jvp(f, primals, ({"x": (V,), "scale": 3.0}, Layer(V, np.float64(1))))
    y, moved = 2 * X + 0.5, 3 * X + 2 * V + 1
    np.testing.assert_array_equal(result["y"].first, y)
    np.testing.assert_allclose(tangent["y"].first, moved)
    np.testing.assert_allclose(tangent["y"].second[0], 1j * np.exp(1j * y) * moved)
    assert tangent["y"].second[1] is None and tangent["rest"] == (0.0, None) and result["rest"] == (y.argmax(), "text")
    assert tangent["layer"].weights.tolist() == V.tolist() and tangent["layer"].bias == 0
    assert not np.shares_memory(tangent["layer"].weights, V)


def test_types_are_kept():
    primals, tangents = (X.astype(np.float32), np.float32(2), 3.0, np.array(4.0)), (np.float32(V), 1.0, 1.0, 1.0)
    result, tangent = jvp(lambda x, c, p, z: (x * c, c * c, p * p, z, x > 1), primals, tangents)
    assert list(map(type, tangent)) == list(map(type, result))
    assert tangent[0].dtype == np.float32 and tangent[1:4] == (4, 6, 1) and tangent[4].tolist() == [0] * 4


def test_a_tangent_is_only_read_and_has_any_layout():
    def f(a):
        a *= a
        a[1:] += a[:-1]
        return a

    a = sample(3, 4)
    for tangent in (np.asfortranarray(a + 1), np.broadcast_to(X, a.shape)):
        before = tangent.copy()
        found = jvp(f, (own := a.copy(),), (tangent,))
        assert found[0] is own and (tangent == before).all()
        np.testing.assert_allclose(found[1][1:], (2 * a * before)[1:] + (2 * a * before)[:-1])
    np.testing.assert_allclose(jvp(f, (own := a.copy(),), (own,))[1], 2 * f(a.copy()))


def test_writes_to_arrays_from_outside():
    scratch = np.zeros(8)

    def f(x):
        scratch[::2] = x * x
        return scratch[2:6] * x

    check_tangent(f, (X,))
    with pytest.raises(TypeError, match="overlaps"):
        jvp(f, (scratch[:4],), (V,))


def test_a_reshape_of_a_strided_argument():
    def reads(a):
        return np.sin(a.reshape(-1))

    def writes(a):
        a.reshape(-1)[0] = 0
        return a

    a = sample(3, 8)
    np.testing.assert_allclose(jvp(reads, (a[:, :4],), (a[:, 4:],))[1], (np.cos(a[:, :4]) * a[:, 4:]).ravel())
    with pytest.raises(TypeError, match="a view or a copy"):
        jvp(writes, (a[:, :4],), (a[:, 4:],))


def test_inside_a_jitted_function_with_any_size(mode):
    @jit(mode=mode, fullgraph=True, dynamic=True)
    def newton(x, ones):
        for _ in range(40):
            value, slope = jvp(lambda x: x * x - 2, (x,), (ones,))
            x = x - value / slope
        return x

    for size in (4, 7):
        np.testing.assert_allclose(newton(sample(size), np.ones(size)), 2**0.5)
    assert newton.cache_info().compiles == 1
    with pytest.raises(TypeError, match=r"shape \(5,\), and its primal has \(4,\)") as caught:
        newton(X, np.ones(5))
    assert "value, slope = jvp(" in str(caught.value)


def test_a_saved_graph_checks_the_shape_of_a_tangent(tmp_path):
    signature = [Spec((Symbol(),), np.float64) for _ in range(2)]
    save_ir(jit(lambda x, v: jvp(np.sin, (x,), (v,))[1], input_signature=signature), tmp_path / "tangent.jfir")
    loaded = load_ir(tmp_path / "tangent.jfir")
    np.testing.assert_allclose(loaded(X, V), np.cos(X) * V)
    with pytest.raises(TypeError, match="another shape"):
        loaded(X, V[1:])


def test_python_beside_the_path_runs_once(capsys):
    def f(x):
        print("called")
        return x * x * statistics.fmean([2, 4])

    assert jvp(f, (2.0,), (1.0,)) == (12, 12)
    assert capsys.readouterr().out == "called\n"


@pytest.mark.parametrize(
    ("primals", "tangents", "message"),
    [
        ((X,), (V[:3],), r"tangents\[0\] has the shape \(3,\), and its primal has \(4,\)"),
        ((X,), (V[:1],), r"the shape \(1,\)"),
        ((X,), (1.0,), "has 0 axes, and that of its primal has 1"),
        ((X,), (np.float32(V),), "is an array of float32, and its primal is an array of float64"),
        ((1.0,), (1,), "is an int, and its primal is a float"),
        (({"a": X},), ({"b": V},), r"no number or array at tangents\[0\]\['a'\]"),
        (([X],), ([V, V],), r"nothing in the primals for tangents\[0\]\[1\]"),
        ((X,), (None,), r"no number or array at tangents\[0\]"),
        ((X,), (V, V), "differ in length: 1 and 2"),
        (X, V, "not a tuple"),
        (([X, 2],), ([V, 0.0],), r"primals\[0\]\[1\] has no derivative, since it is an int"),
    ],
)
def test_a_wrong_tangent_is_an_error_at_the_call(primals, tangents, message):
    with pytest.raises(TypeError, match=message) as caught:
        jvp(lambda x: x, primals, tangents)
    assert (caught.value.file, caught.value.line) == (__file__, sys._getframe().f_lineno - 1)
    assert len(str(caught.value).splitlines()) < 6


def test_what_has_no_derivative_is_an_error_at_its_line():
    def f(x):
        return x + np.nextafter(x, 9)

    with pytest.raises(CompileError, match="nextafter has no derivative") as caught:
        jvp(f, (X,), (V,))
    assert caught.value.line == f.__code__.co_firstlineno + 1


def test_zero_times_infinity_in_both_orders():
    def f(x):
        still = np.sqrt(x * 0), np.sqrt(x * x), np.log(x * 0), x[::-1] * [np.nan, 1]
        flat = np.sqrt(x) * [0, 1], np.sqrt(x) ** 3, np.exp(-1 / x), 1 / (1 + np.exp(800 - 800 * x))
        return still, flat, np.sqrt(x)

    still, flat, steep = jvp(f, (np.array([0.0, 1]),), (np.array([1.0, 0]),))[1]
    assert np.array(still).tolist() == [[0, 0], [0, 0], [0, 0], [0, 1]] and not np.any(flat)
    assert steep.tolist() == [np.inf, 0]


def test_ties_share_the_tangent():
    def f(a):
        return a.max(), a.min(1), np.maximum(a[0], a[1])

    found = jvp(f, (np.array([[3.0, 3], [1, 3]]),), (np.array([[1.0, 2], [4, 6]]),))[1]
    assert (found[0], found[1].tolist(), found[2].tolist()) == (3, [1.5, 4], [1, 4])


def test_levels_are_kept_apart():
    def slope(f):
        return lambda x: jvp(f, (x,), (1.0,))[1]

    assert slope(lambda x: x * slope(lambda y: x * y * y)(x))(3.0) == 6 * 3.0**2
    assert slope(grad(slope(lambda x: np.sin(x) * x)))(0.5) == pytest.approx(-3 * np.sin(0.5) - 0.5 * np.cos(0.5))


def looped(x, steps):
    history = [x]
    for step in range(steps):
        x = np.sin(x) * history[step // 2] + 0.5
        x[1:] *= x[:-1] if x[0] > 1 else x[0]
        history.append(x)
    return x @ history[-2]


def test_through_a_tape():
    check_tangent(lambda x, steps: grad(looped)(x, steps), (X, 5), (X, 2), dynamic=True)


def test_the_gradient_by_a_tangent_of_zeros_is_that_of_the_function():
    found = grad(lambda v: jvp(lambda x: looped(x, 3), (X,), (v,))[1])(np.zeros(4))
    np.testing.assert_allclose(found, grad(looped)(X, 3))


def test_there_is_no_tape():
    def f(x):
        for _ in range(50):
            x = np.sin(x) * x[0] + 0.5
        return x.sum()

    assert "list_append" in explain(grad(f), X).ir
    assert "list_append" not in explain(jit(lambda x: jvp(f, (x,), (x,)), fullgraph=True), X).ir

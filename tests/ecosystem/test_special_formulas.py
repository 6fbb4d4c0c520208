"""The functions of `scipy.special` that have formulas of our own, against SciPy's values."""

import functools

import numpy as np
import pytest
from oracle import agree

from jitfront import Spec, explain, jit, load_ir, save_ir
from jitfront.library.numerics.special_formulas import FUSED, ON_DEMAND

special = pytest.importorskip("scipy.special")

pytestmark = pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning")  # the cases share inner functions

SIZES = [0, 1e-300, 1e-17, 0.3, 0.5, 0.65, 1, 2, 26.6, 27, 38, 40, 88.7, 89, 709, 720, 800, 1e30, np.inf]
EDGES = np.array([*SIZES, *(-np.array(SIZES)), np.nan])
ULP = {"erfc": 12, "ndtr": 12, "log_ndtr": 12}  # SciPy's own error reaches 9 where it computes `1 - erf`


def each_of(names):
    functions = [getattr(special, name) for name in names]
    unary, binary = (tuple(f for f in functions if f.nin == count) for count in (1, 2))
    return (*unary, *binary), lambda x, y: (*[f(x) for f in unary], *[f(x, y) for f in binary])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_fused_functions_have_scipys_values(dtype):
    rng, (functions, run) = np.random.default_rng(0), each_of(FUSED)
    x, y = (
        np.concatenate([edges.ravel(), *(rng.uniform(-size, size, 500) for size in (0.1, 1, 4, 40, 750))]).astype(dtype)
        for edges in np.meshgrid(EDGES, EDGES)
    )
    for function, found, expected in zip(functions, jit(run, fullgraph=True)(x, y), run(x, y)):
        name, ordinary = function.__name__, np.isfinite(expected) & (expected != 0)
        np.testing.assert_array_equal(found[~ordinary], expected[~ordinary], name, strict=True)
        np.testing.assert_array_max_ulp(found[ordinary], expected[ordinary], ULP.get(name, 4))
        assert np.array_equal(np.signbit(found[expected == 0]), np.signbit(expected[expected == 0])), name


def test_every_formula_can_be_saved(tmp_path):
    _, run = each_of(ON_DEMAND)
    vector = Spec((None,), np.float64)

    def f(x, y):
        whole = special.logsumexp(x) + special.softmax(x) + special.log_softmax(y) + special.polygamma(1, x)
        return *run(x, y), whole + special.ndtr(x) + special.expit(y) + special.multigammaln(x + 1, 2)

    save_ir(jit(f, input_signature=[vector, vector]), tmp_path / "special.jfir")
    x, y = np.linspace(0.01, 30, 200), np.linspace(0.001, 5, 200)
    for found, expected in zip(load_ir(tmp_path / "special.jfir")(x, y), f(x, y), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-13, atol=1e-14)


def test_the_other_functions_keep_scipys_bits():
    _, run = each_of(ON_DEMAND)
    np.testing.assert_array_equal(jit(run, fullgraph=True)(EDGES, EDGES[::-1]), run(EDGES, EDGES[::-1]))


ROWS = np.array([[0, -40, -50], [1, 1, 1], [-np.inf] * 3, [np.inf, 0, 1], [np.nan, 0, 1], [900, -np.inf, 899]])


@pytest.mark.filterwarnings("ignore:invalid value")
def test_reductions():
    def f(a, b):
        sums = special.logsumexp(a), special.logsumexp(a, -1), special.logsumexp(a, axis=0, keepdims=True)
        weighted = special.logsumexp(a, -1, b), special.logsumexp(a, -1, b=b - 1, return_sign=True)
        return sums, weighted, special.softmax(a, axis=-1), special.log_softmax(a, -1), special.softmax(a)

    agree(f, (ROWS, np.array([0, 2, 0.25])), (np.arange(6).reshape(2, 3), 3), (ROWS[:2].astype(np.float32), 0.5))
    assert jit(lambda a: special.logsumexp(a))(ROWS[0]) == pytest.approx(np.exp(-40) + np.exp(-50), rel=1e-15, abs=0)


def test_reductions_of_other_arguments():
    agree(lambda a: (special.logsumexp(a), special.logsumexp([1.0, 2]), special.logsumexp(2)), (np.ones(0),), (0.5,))
    agree(lambda a: special.softmax(a, 1), (np.ones(2),), (np.ones((2, 0)),))
    agree(lambda a: (special.logsumexp(a), special.comb(4, 2)), (np.ones(2) * 1j,), fullgraph=False)


def test_functions_that_are_written_in_python():
    def f(x, n):
        gammas = special.polygamma(0, x), special.polygamma(1, x), special.polygamma(n, x), special.multigammaln(x, n)
        return gammas, special.softplus(x), special.zeta(x), special.zeta(3, x)

    agree(f, (2.5, 3), (np.array([2, 3.5], np.float32), 2), (np.arange(2, 4), 1), (0.5, 3))


def test_a_function_that_the_user_has_replaced_is_not_taken_for_scipys(monkeypatch):
    monkeypatch.setattr(special, "softmax", functools.wraps(special.softmax)(lambda x: x + 1))
    agree(lambda x: special.softmax(x), (np.ones(2),), fullgraph=False)


@pytest.mark.parametrize(("name", "loops"), [("expit", 0), ("ndtr", 0), ("xlogy", 0), ("gammaln", 1)])
def test_a_simple_function_fuses(name, loops):
    function = getattr(special, name)
    text = explain(jit(lambda x: function(*[x * 2] * function.nin) + 1), np.ones(1000)).ir
    assert text.count("gufunc") == loops and text.count(" map ") == 1


@pytest.mark.filterwarnings("error")
def test_a_formula_gives_no_warnings_and_compiles_under_a_handler():
    def f(x):
        try:
            return special.xlogy(x, x), special.logit(x), special.log_ndtr(x)
        except ValueError:
            return None

    agree(f, (np.array([0, 1, -1e200]),))


def repeated(x):
    total = 0.0
    for item in x:
        total += special.logit(item)
    return total


@pytest.mark.parametrize("function", [lambda x: special.logit(x) + 1, lambda x: special.logit(x[0]), repeated])
def test_errstate_holds(function):
    jitted, x = jit(function, fullgraph=True), np.array([0, 0.5])
    for _ in range(2):
        np.testing.assert_array_equal(jitted(x), function(x))
        with special.errstate(singular="raise"), pytest.raises(special.SpecialFunctionError):
            jitted(x)
        with special.errstate(singular="warn"), pytest.warns(special.SpecialFunctionWarning):
            jitted(x)


def test_errstate_holds_where_the_function_sets_it():
    def f(x, action):
        before = special.ndtr(x)
        old = special.seterr(domain=action[0])
        try:
            return before + special.ndtr(x)
        except special.SpecialFunctionError:
            return -x
        finally:
            special.seterr(**old)

    x = np.array([0, np.nan])
    agree(f, (x, ["ignore"]), (x, ["raise"]), fullgraph=False)

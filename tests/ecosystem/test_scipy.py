import gc
import math
import sys
import warnings

import numpy as np
import pytest
from oracle import agree

from jitfront import CompileError, grad, jit, low_level_callable

scipy = pytest.importorskip("scipy")
from scipy import integrate, ndimage, special  # noqa: E402

GRID = np.linspace(0.1, 3, 24).reshape(2, 3, 4)
FILTER = "int (double *, npy_intp, double *, void *)"


def test_special_functions_in_a_loop():
    def f(a, n):
        total = 0.0
        for k in range(n):
            sine, cosine = special.sici(a[k])
            total += special.erf(a[k]) * special.jv(k, 0.5) + special.gammaln(k + 1) + sine * cosine
        return total, special.gamma(a[0] + 1j), special.eval_legendre(n, 0.5), special.expit(np.float32(n))

    agree(f, (GRID.ravel(), 5), (GRID.ravel(), 7))


def test_special_functions_on_arrays():
    def f(order, a):
        found = special.jv(order, a), special.ndtr(a * 2) + 1, *special.fresnel(a)
        return found, [x.flags.f_contiguous for x in found if np.ndim(x) > 1]

    agree(
        f,
        (1, GRID),
        (np.arange(2), GRID.T.astype(np.float32)),
        lambda: (np.ones((2, 1, 1)), GRID[0, ::-1, ::2]),
        lambda: (0.5, GRID[0, 0, ::-2]),
        (np.array(2), np.array(3)),
        (1, np.ones((0, 2))),
        (np.ones(2), np.ones(3)),
    )


def test_out_and_ufuncs_of_numpy_without_a_rule():
    def f(a, out):
        special.erfc(a[:-1], a[1:])
        return special.expit(a, out=out), np.spacing(a), np.nextafter(a, 9)

    agree(f, (GRID[0, 0], np.zeros((2, 4), np.float32)), (GRID[0, 0], np.zeros(4, int)))


@pytest.mark.parametrize("size", [1, 100_000])  # with the GIL and without
def test_an_error_in_a_loop_is_raised_with_earlier_writes_kept(size, mode):
    @jit(mode=mode, fullgraph=True)
    def f(a, done):
        for k in range(len(a)):
            done[0] = k + special.gammaln(a[k]) * 0
        done[0] = -1

    f.cache_clear()
    a, done = np.append(np.ones(size), 0), np.zeros(1)
    with special.errstate(singular="raise"), pytest.raises(special.SpecialFunctionError):
        f(a, done)
    assert done == size - 1
    with special.errstate(singular="warn"), pytest.warns(special.SpecialFunctionWarning):
        f(a, done)
    assert done == -1


def test_a_handler_gets_the_error():
    def f(a):
        try:
            with special.errstate(singular="raise"):
                return special.gammaln(a) * 2
        except special.SpecialFunctionError:
            return a + 1

    agree(f, (np.ones(2),), (np.zeros(2),), fullgraph=False)


def test_what_stays_in_python():
    python = np.frompyfunc(lambda x: x + 1, 1, 1)
    agree(lambda a: (python(a).tolist(), special.erf(a, dtype="f"), a + 1), (np.ones(2),), fullgraph=False)
    with pytest.raises((CompileError, TypeError), match="no derivative"):
        grad(lambda a: special.struve(0, a).sum())(np.ones(2))


def test_quad_takes_a_low_level_callable(mode):
    one = jit(lambda x: math.exp(-x * x) * special.j0(x), mode=mode, fullgraph=True)
    three = jit(lambda x, y, k: k * x * y, mode=mode, fullgraph=True)
    simple, general = low_level_callable(one), low_level_callable(three)
    assert type(simple) is scipy.LowLevelCallable
    assert (simple.signature, general.signature) == ("double (double)", "double (int, double *)")
    assert integrate.quad(simple, 0, 2)[0] == pytest.approx(integrate.quad(one.py_func, 0, 2)[0], rel=1e-14)
    assert integrate.nquad(general, [(0, 1), (0, 2)], args=(3,))[0] == pytest.approx(3)
    assert one.cache_info().hits > 10 and one.cache_info().compiles == 1


def test_a_callback_sees_changes_and_keeps_its_function_alive():
    scale = 1
    callback = low_level_callable(lambda x: scale * x)
    gc.collect()
    assert integrate.quad(callback, 0, 2)[0] == pytest.approx(2)
    scale = 2.5
    assert integrate.quad(callback, 0, 2)[0] == pytest.approx(5)


def test_generic_filter(mode):
    def spread(window):
        return window.max() - window[0]

    callback = low_level_callable(jit(spread, mode=mode, fullgraph=True), FILTER)
    np.testing.assert_array_equal(ndimage.generic_filter(GRID, callback, 2), ndimage.generic_filter(GRID, spread, 2))
    with pytest.raises(IndexError):
        ndimage.generic_filter(GRID, low_level_callable(jit(lambda window: window[99], mode=mode), FILTER), 2)


@pytest.mark.parametrize(
    ("function", "error"),
    [(lambda x: math.sqrt(x - 0.25), ValueError), (lambda x: None, TypeError), (lambda x, y: x, TypeError)],
)
def test_an_exception_under_quad_is_the_cause_of_an_error(function, error):
    with warnings.catch_warnings(action="ignore"), pytest.raises(SystemError) as caught:
        integrate.quad(low_level_callable(function), 0, 1)
    assert type(caught.value.__cause__) is error


def test_bad_arguments_and_a_missing_scipy(monkeypatch):
    with pytest.raises(TypeError, match="takes a function, not int"):
        low_level_callable(3)
    with pytest.raises(ValueError, match=r"one of 'double \(double\)'.*not 'float \(float\)'"):
        low_level_callable(lambda x: x, "float (float)")
    monkeypatch.setitem(sys.modules, "scipy", None)
    with pytest.raises(ImportError, match=r"^low_level_callable needs SciPy: run `pip install scipy`$"):
        low_level_callable(lambda x: x)


def test_an_int_past_64_bits_is_refused_as_scipy_refuses_it():
    agree(lambda n: special.expit(n), (2**70,), (2**63,), (3,), fullgraph=False)

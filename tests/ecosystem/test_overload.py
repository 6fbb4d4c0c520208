import ctypes
import functools
import math
import statistics

import numpy as np
import pytest
from oracle import agree

from jitfront import CompileError, explain, grad, helpers, jit, overload


@pytest.fixture(autouse=True)
def _forget_overloads():
    before = dict(helpers.OVERLOADS)
    yield
    helpers.OVERLOADS.clear()
    helpers.OVERLOADS.update(before)


def opaque():
    """A new function of Python's that does not compile."""
    return lambda x, power=2: eval("x ** power")


class Callable:
    def __call__(self, x):
        return eval("x * x")

    def __bool__(self):
        return False


@pytest.mark.parametrize("make", [opaque, Callable, lambda: functools.lru_cache(opaque()), lambda: jit(opaque())])
def test_any_callable_gets_an_implementation(make):
    target = make()

    def total(a):
        return sum(map(target, a)) + target(a[0])

    with pytest.raises(CompileError):
        jit(total, fullgraph=True)(np.ones(2))
    overload(target)(lambda x: x * x)
    agree(total, (np.arange(4.0),))
    agree(lambda x: x + 1 if target else x, (1.0,), fullgraph=False)


def test_a_function_in_c():
    cube_root = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(math.cbrt)
    overload(cube_root)(lambda x: math.cbrt(x))
    agree(lambda x: cube_root(x) + 1, (8.0,))


def test_it_takes_effect_on_compiled_functions_but_not_frozen_ones(mode):
    def mean(a):
        return statistics.fmean(a) + np.sum(a * 0)

    live, frozen = jit(mean, mode=mode), jit(mean, mode=mode, compile_once=True)
    for _ in range(2):
        assert live(np.ones(3)) == frozen(np.ones(3)) == 1
    for marker in (5.0, 7.0):  # wrong on purpose, to show which runs
        overload(statistics.fmean)(lambda data, marker=marker: marker)
        assert (live(np.ones(3)), frozen(np.ones(3))) == (marker, 1)


def test_the_implementation_and_the_target_are_guarded(mode):
    target, other, scale = opaque(), opaque(), 10.0

    @overload(target)
    def marked(x):
        return x * scale

    apply = jit(lambda f, x: f(x), mode=mode)
    assert apply(target, 3.0) == 30
    scale = 20
    assert apply(target, 3.0) == 60
    marked.__code__ = (lambda x: x + scale).__code__
    assert (apply(target, 3.0), apply(other, 3.0), marked(3.0)) == (23, 9, 23)


def test_a_call_that_the_implementation_does_not_take_goes_to_the_target():
    target = opaque()
    overload(target)(lambda x: x * x)
    agree(lambda a: target(a, power=3) + target(a), (np.arange(3.0),), fullgraph=False)
    assert len(explain(lambda a: target(a, power=3) + target(a), np.ones(2)).fallbacks) == 1


def test_the_implementation_can_call_its_target(mode):
    def halve(x):
        return x / 2

    overload(halve)(lambda x: halve(x) + 100)
    overload(np.sqrt)(lambda x: np.sqrt(x) + 1000)
    assert jit(lambda x: halve(x) + np.sqrt(x), mode=mode, fullgraph=True)(4.0) == 1104
    assert jit(lambda a: np.linalg.norm(a), mode=mode, fullgraph=True)(np.array([3.0, 4.0])) == 5


def test_a_method_and_a_gradient():
    class Model:
        def loss(self, x):
            return eval("(x * x).sum()")

    overload(Model.loss)(lambda self, x: (x * x).sum())
    model = Model()
    agree(lambda x: model.loss(x), (np.arange(3.0),))
    assert grad(lambda x: model.loss(x))(np.arange(3.0)).tolist() == [0, 2, 4]


def test_bad_arguments():
    target = opaque()
    with pytest.raises(TypeError, match="the function to stand in for, not str"):
        overload("np.sum")
    with pytest.raises(TypeError, match="bound method"):
        overload(Callable().__call__)
    with pytest.raises(TypeError, match="decorates a Python function, not ufunc"):
        overload(target)(np.square)
    with pytest.raises(ValueError, match="its own overload"):
        overload(target)(target)
    assert id(target) not in helpers.OVERLOADS

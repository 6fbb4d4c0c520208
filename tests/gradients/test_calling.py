"""How `grad`, `value_and_grad` and `vjp` are called, and what they refuse."""

import dataclasses
import functools
import heapq
import inspect
import pickle
import statistics
from typing import NamedTuple

import numpy as np
import pytest
from gradients.differences import sample

from jitfront import CompileError, explain, jit, lazy_inline
from jitfront.autograd import grad, value_and_grad, vjp

X = sample(4)
SCALE = 2.0


class Pair(NamedTuple):
    a: np.ndarray
    b: float


@dataclasses.dataclass(frozen=True)
class Model:
    layers: list
    extras: dict

    def loss(self, x):
        return (self.layers[0] * x * x).sum()


def square(x):
    return (x * x).sum()


def test_containers(mode):
    @jit(mode=mode)
    def f(model):
        total = model.extras["pair"].b * model.extras["pair"].a.sum()
        for w in model.layers:
            total += square(w)
        return total

    found = grad(f)(Model([X, sample(2, 3)], {"pair": Pair(X, 3.0), "unused": (X, None)}))
    assert type(found) is Model and type(found.extras["pair"]) is Pair
    np.testing.assert_allclose(found.layers[1], 2 * sample(2, 3))
    assert found.extras["pair"].a.tolist() == [3] * 4 and found.extras["pair"].b == pytest.approx(X.sum())
    assert found.extras["unused"][0].tolist() == [0] * 4 and found.extras["unused"][1] is None


def test_a_list_indexed_at_run_time(mode):
    def f(ws, iterations):
        total = 0.0
        for i in range(iterations):
            total += square(ws[i % 2])
        return total

    found = grad(jit(f, mode=mode))([X, X + 1], 41)
    np.testing.assert_allclose(found, [42 * X, 40 * (X + 1)])


def test_argnums_keywords_and_aux(mode):
    @jit(mode=mode)
    def f(a, count, b, *, power=2):
        return (a**power).sum() * b * count, {"a": a + 1}

    (value, aux), (by_b, by_a) = value_and_grad(f, (-1, 0), has_aux=True)(X, 2, 0.5, power=3)
    assert value == pytest.approx((X**3).sum()) and by_b == pytest.approx(2 * value) and type(by_b) is float
    np.testing.assert_allclose([by_a, aux["a"]], [3 * X**2, X + 1])
    by_a, aux = grad(f, has_aux=True)(X, 2, 0.5)
    np.testing.assert_allclose([by_a, aux["a"]], [2 * X, X + 1])


def test_each_mention_of_an_array_has_its_own_gradient():
    found = grad(lambda a, b: (a * b * b * X).sum(), (0, 1))(X, X)
    np.testing.assert_allclose(found, [X**3, 2 * X**3])


def test_gradients_are_new_arrays():
    first, second = grad(lambda a, b: (a + b).sum(), (0, 1))(X, np.broadcast_to(1.0, 4))
    first += 1
    assert second.tolist() == [1] * 4


def test_any_callable():
    np.testing.assert_allclose(grad(Model([X], {}).loss)(X), 2 * X * X)
    np.testing.assert_allclose(grad(np.sum)(X[::-2]), [1, 1])
    np.testing.assert_allclose(grad(functools.partial(lambda c, x: c * square(x), 3.0))(X), 6 * X)


def test_a_gradient_function_pickles():
    assert pickle.loads(pickle.dumps(value_and_grad(np.sin)))(0.0) == (0, 1)


def test_a_changed_global_is_seen(monkeypatch):
    gradient = grad(lambda x: SCALE * x)
    assert gradient(1.0) == 2
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    assert gradient(1.0) == 5


def test_making_the_gradient_again_does_not_compile_again():
    for scale in (1.0, 2.0, 3.0):
        gradient = grad(lambda x, scale=scale: scale * square(x))
        np.testing.assert_allclose(gradient(X), 2 * scale * X)
    assert gradient.cache_info().compiles == 1


@pytest.mark.filterwarnings("error")
def test_making_it_again_for_the_same_function_is_no_cause_for_a_warning():
    def cube(x):
        return (x**3).sum()

    for size in (2, 3, 4):
        np.testing.assert_allclose(grad(cube)(X[:size]), 3 * X[:size] ** 2)


def test_inside_a_jitted_function(mode):
    made_before = value_and_grad(square)

    @jit(mode=mode, fullgraph=True)
    def descend(x):
        for _ in range(3):
            x = x - 0.25 * grad(square)(x)
        return made_before(x[1:])

    value, gradient = descend(X)
    np.testing.assert_allclose([value, *gradient], [square(X[1:] / 8), *X[1:] / 4])


def test_it_works_with_the_compiler_switched_off(monkeypatch):
    monkeypatch.setenv("JITFRONT_DISABLE", "1")
    assert grad(jit(lambda x: x * x))(3.0) == 6


def test_python_beside_the_path_runs_once(mode, capsys):
    def f(x):
        for i in range(2):
            print("step", i)
            x = x * x
        return x.sum()

    np.testing.assert_allclose(grad(jit(f, mode=mode))(X), 4 * X**3)
    assert capsys.readouterr().out == "step 0\nstep 1\n"
    with pytest.raises(CompileError, match="print"):
        grad(jit(f, mode=mode, fullgraph=True))(X)


def test_the_result_of_python_beside_the_path(mode):
    def f(x, counts):
        return (x * x * statistics.stdev(counts.tolist())).sum() * statistics.fmean([2, 4])

    gradient, expected = grad(jit(f, mode=mode)), 6 * X * np.std(X, ddof=1)
    np.testing.assert_allclose(gradient(X, X + 2), expected)
    np.testing.assert_allclose(jit(lambda x: gradient(x, x + 2), mode=mode)(X), expected)
    np.testing.assert_allclose(vjp(lambda x: f(x, X + 2), X)[1](1.0)[0], expected)


class Problem:
    def __init__(self):
        self.calls, self.seen, self.rng, self.batches = 0, [], np.random.default_rng(0), iter([X, X + 1, 2.0, 3.0])

    def loss(self, x):
        call, count = self.calls, len(self.seen)
        self.calls += 1
        self.seen.append(call)
        print("call", call)
        noise = self.rng.normal(size=len(x)) + np.random.default_rng(1).random(len(x)) + self.rng.random()
        for _ in range(2):
            noise = noise * next(self.batches)
        return (x * noise).sum() * statistics.fmean([call, count, 1])


def test_starting_again_for_a_new_type_does_nothing_twice(mode, capsys):
    ours, theirs = Problem(), Problem()
    gradient = value_and_grad(jit(ours.loss, mode=mode))
    for call in range(2):
        value, by_x = gradient(X)
        assert capsys.readouterr().out == f"call {call}\n"
        np.testing.assert_allclose([value, by_x @ X], theirs.loss(X))
        assert (ours.calls, ours.seen, ours.rng.random()) == (theirs.calls, theirs.seen, theirs.rng.random())
        capsys.readouterr()


def test_what_cannot_be_repeated_is_an_error():
    rng, queue = np.random.default_rng(0), [1.0, 2.0]

    def shuffles(x):
        order = np.arange(20)
        rng.shuffle(order)
        return x * statistics.fmean([1, 2]) * order[0]

    def pops(x):
        return x * queue.pop() * statistics.fmean([1, 2])

    for f in (shuffles, pops):
        with pytest.raises(CompileError, match="start again"):
            grad(f)(1.0)


def test_a_push_onto_a_heap_is_not_repeated():
    queue = [1.0, 2.0]

    def pushes(x):
        return x * len(queue) * (heapq.heappush(queue, 0.0) is None) * statistics.fmean([1, 2])

    assert grad(pushes)(1.0) == 3 and queue == [0, 2, 1]


def test_recursion_to_a_fixed_depth_and_outlined_helpers(mode):
    helper = lazy_inline(lambda x: np.sin(x))

    def nested(x, depth):
        return helper(nested(x, depth - 1)) if depth else x

    assert grad(jit(lambda x: nested(x, 2), mode=mode))(0.5) == pytest.approx(np.cos(np.sin(0.5)) * np.cos(0.5))


def test_errors_of_the_function_are_its_own():
    with pytest.raises(IndexError):
        grad(lambda x, i: x[i])(X, 7)


def test_vjp(mode):
    def f(x, c):
        return {"y": np.exp(x * c), "count": 3, "first": x[0]}

    x = X.copy()
    result, pullback = vjp(jit(f, mode=mode), x, 2.0)
    x[:] = result["y"][:] = 0
    by_x, by_c = pullback({"first": 10.0, "count": None, "y": X[::-1]})
    np.testing.assert_allclose(by_x, 2 * np.exp(2 * X) * X[::-1] + [10, 0, 0, 0])
    assert type(by_c) is float and by_c == pytest.approx((X * np.exp(2 * X) * X[::-1]).sum())
    with pytest.raises(ValueError, match="shape"):
        pullback({"first": 1.0, "count": None, "y": X[1:]})
    with pytest.raises(ValueError, match="keys"):
        pullback(X)


def heat_in_place(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return square(u)


def heat_copied(u, steps):
    for _ in range(steps):
        new = u.copy()
        new[1:-1] = 0.5 * (u[2:] + u[:-2])
        u = new
    return square(u)


def heat_swapped(u, steps):
    a, b = u.copy(), u.copy()
    for _ in range(steps):
        b[1:-1] = 0.5 * (a[2:] + a[:-2])
        a, b = b, a
    return square(a)


def heat_rolled(u, steps):
    for _ in range(steps):
        u = 0.5 * (np.roll(u, 1) + np.roll(u, -1))
    return square(u)


@pytest.mark.parametrize("heat", [heat_in_place, heat_copied, heat_swapped, heat_rolled])
def test_a_linear_stencil_saves_nothing(heat):
    assert "list" not in explain(grad(heat), sample(100), 50).ir


def through_python(x):
    y = x * 2
    return float(repr(float(y[0])))  # here


def through_a_result_of_python(x):
    y = statistics.fmean(x)  # here
    return y * y


def without_a_rule(x):
    return np.nextafter(x, 2).sum()  # here


def through_the_next_float(x):
    return np.nextafter(x, 2).sum()  # here


def not_a_scalar(x):  # here
    return x * 2


def an_integer_result(x):  # here
    return x.argmax()


def outgrows_64_bits(x):
    count = 1
    for _ in range(70):
        count *= 2  # here
    return x.sum() * count


def writes_what_overlaps(x):
    x *= 2  # here
    return x @ X


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (through_python, "Python"),
        (through_a_result_of_python, "Python here"),
        (without_a_rule, "nextafter has no derivative"),
        (through_the_next_float, "nextafter .*no derivative"),
        (not_a_scalar, "real scalar"),
        (an_integer_result, "real scalar"),
        (outgrows_64_bits, "Python"),
        (writes_what_overlaps, "overlaps"),
    ],
)
def test_what_has_no_gradient_names_its_line(function, reason, mode):
    lines, first = inspect.getsourcelines(function)
    with pytest.raises(CompileError, match=reason) as caught:
        grad(jit(function, mode=mode))(X)
    assert (caught.value.file, caught.value.line) == (__file__, first + ["# here" in x for x in lines].index(True))
    assert len(str(caught.value).splitlines()) < 6


@pytest.mark.parametrize("argument", [3, True, np.arange(3), [X, 1], "text", X + 1j])
def test_only_floats_have_a_gradient(argument):
    with pytest.raises(TypeError, match="argument 0 has no gradient") as caught:
        grad(square)(argument)
    assert "def square" in str(caught.value)


def test_bad_options():
    for argnums in ("0", (), 0.0):
        with pytest.raises(TypeError, match="argnums"):
            grad(square, argnums)
    for argnums in (1, (0, -1)):
        with pytest.raises(TypeError, match="argnums"):
            grad(square, argnums)(X)
    with pytest.raises(TypeError, match="pair"):
        grad(square, has_aux=True)(X)
    with pytest.raises(TypeError, match="function"):
        grad(X)


@pytest.mark.filterwarnings("error")
def test_arithmetic_before_a_gradient_still_warns(mode):
    @jit(mode=mode, fullgraph=True)
    def step(a, b):
        slope = grad(lambda x: (x * x).sum())
        return a / b, slope(a)

    assert step(np.ones(2), np.ones(2))[1].tolist() == [2, 2]
    with pytest.raises(RuntimeWarning, match="divide by zero"):
        step(np.ones(2), np.zeros(2))


@pytest.mark.filterwarnings("error")
def test_the_gradient_of_a_bare_ufunc_does_not_warn_either():
    assert grad(np.log)(np.float64(0)) == grad(lambda x: np.log(x))(np.float64(0)) == np.inf


@pytest.mark.parametrize(("f", "x"), [(np.sin, np.ones(2)), (np.sum, np.arange(2)), (np.spacing, 1.0)])
def test_an_error_in_a_function_of_numpys_names_the_call(f, x):
    with pytest.raises(CompileError) as caught:
        grad(f)(x)
    assert (caught.value.file, caught.value.line) == (__file__, inspect.currentframe().f_lineno - 1)

"""`vmap` against the plain loop."""

import collections
import dataclasses
import inspect
import pickle

import numpy as np
import pytest
from gradients.differences import central_differences, sample
from gradients.routes import compiled, each_mode

from jitfront import CompileError, explain, grad, jit, jvp, vmap
from jitfront.ir.batching import plan, strips

X, W, LABELS = sample(20, 12), sample(16, 12, low=-1), np.arange(20) % 16
SQUARE = sample(12, 12) + 5 * np.eye(12)
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Point:
    x: object
    y: object


def looped(function, *arguments):
    return np.stack([function(*each) for each in zip(*arguments)])


@pytest.fixture
def plans(monkeypatch):
    """The layout that each loop gets, or None."""
    chosen = []

    def choose(*given):
        found = plan.choose(*given)
        chosen.append(found and ("innermost" if found.is_innermost else "outermost"))
        return found

    monkeypatch.setattr(strips, "choose", choose)
    return chosen


def collatz(n):
    steps = 0
    while n > 1:
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
    return steps


def orbit(rate):
    x = 0.5
    for _ in range(50):
        x = np.sin(rate * x) + 0.1
    return x


def path(x):
    seen = [x]
    for _ in range(40):
        seen.append(np.cos(seen[-1]))
    return np.array(seen)


def one_hot_row(x, label):
    table = np.zeros((16, 12))
    table[label] += x
    return W @ table.sum(axis=0) + table[:, 0]


PROGRAMS = {
    "a product": (lambda x: np.tanh(W @ x), [X], ["outermost"]),
    "a solve": (lambda x: np.linalg.solve(SQUARE, x), [X], ["outermost"]),
    "a matrix for each": (lambda x: np.linalg.inv(SQUARE + np.outer(x, x)), [X], ["outermost"]),
    "an index for each": (lambda x, k: (W @ x)[k] * W[k], [X, LABELS], ["outermost"]),
    "a place for each": (one_hot_row, [X, LABELS], ["outermost"]),
    "a loop on numbers": (orbit, [X.ravel()], ["innermost"]),
    "a few loops on numbers": (orbit, [X[:3, 0]], ["innermost"]),
    "long rows": (lambda x: np.exp(x) / np.exp(x).sum(), [sample(3, 5000)], [None]),
    "a while loop": (collatz, [np.arange(1, 30)], [None]),
    "a branch between arrays": (lambda x: x * 2 if x[0] > 1 else np.sort(x), [X], []),
    "an int or a float": (lambda x: x if x > 1 else 0, [X[0]], ["innermost"]),
    "a shape that only the loop shows": (path, [X[0]], ["innermost"]),
    "sizes that vary on the way": (lambda x: x[x > 1].cumsum().sum(), [X], []),
    "a result that does not vary": (lambda x: W.sum(axis=0), [X], ["outermost"]),
}


@each_mode(PROGRAMS)
def test_program(name, mode, plans):
    function, arguments, layouts = PROGRAMS[name]
    np.testing.assert_allclose(vmap(compiled(function, mode))(*arguments), looped(function, *arguments), strict=True)
    assert plans == layouts


def test_axes_nestings_and_keywords(mode):
    def f(tree, point, scale, *, shift):
        total = tree["a"] * tree["b"][0] + point.x.sum() * point.y + tree["b"][1]
        return {"pair": Pair(total * scale + shift, shift > 1), "fixed": tree["b"][1] * 2, "nothing": None}

    axes = {"a": -1, "b": (0, None)}, Point(1, None), None
    mapped = vmap(compiled(f, mode), axes, {"pair": Pair(-1, 0), "fixed": None, "nothing": None})
    for count in (20, 7, 3):
        x = X[:count]
        found = mapped({"a": x.T, "b": (x[:, 0], W[0])}, Point(x.T * 2, 0.5), 3, shift=x[:, 1])
        total = x * x[:, :1] + x.sum(axis=1, keepdims=True) + W[0]
        np.testing.assert_allclose(found["pair"].first, (total * 3 + x[:, 1:2]).T)
        assert found["pair"].second.tolist() == (x[:, 1] > 1).tolist() and found["nothing"] is None
        assert found["fixed"].tolist() == (W[0] * 2).tolist()
    with pytest.raises(ValueError, match="out_axes is None for a result that differs"):
        vmap(compiled(lambda x: x * 2, mode), out_axes=None)(X)


def test_an_empty_batch(mode):
    mapped = vmap(jit(lambda x, k: (W @ x)[k] * x[1:], mode=mode, fullgraph=True, dynamic=True))
    assert mapped(X, LABELS).shape == (20, 11) and mapped(X[:0], LABELS[:0]).shape == (0, 11)
    from_first = jit(lambda x: vmap(lambda row: row - np.exp(x[0]))(x), mode=mode, fullgraph=True, dynamic=True)
    np.testing.assert_allclose(from_first(X), X - np.exp(X[0]))
    with pytest.raises(IndexError):  # as what does not vary still runs, with its checks
        from_first(X[:0])
    with pytest.raises(ValueError, match="batch is empty"):
        vmap(compiled(lambda x: x[x > 1], mode))(X[:0])


def test_writes_to_mapped_arguments_end_at_an_error(mode):
    def f(x):
        x[1:] += x[:-1]
        if x[0] < 0:
            raise KeyError(x[0])
        return x.sum()

    ours, theirs, mapped = X.copy(), X.copy(), vmap(compiled(f, mode), 1)
    np.testing.assert_allclose(mapped(ours), looped(f, theirs.T))
    ours[0, 5] = theirs[0, 5] = -1
    for call in (lambda: mapped(ours), lambda: looped(f, theirs.T)):
        with pytest.raises(KeyError):
            call()
    assert ours.tolist() == theirs.tolist()


def test_the_error_is_that_of_the_first_call_to_fail(mode, plans):
    def f(x, k):
        y = (W @ x)[k]
        if x[0] < 0:
            raise KeyError(x[0])
        return y

    x, labels = X.copy(), LABELS.copy()
    x[3, 0], labels[9] = -2, 99
    mapped = vmap(compiled(f, mode))
    with pytest.raises(KeyError, match="-2"):
        mapped(x, labels)
    with pytest.raises(IndexError, match="99"):
        mapped(X, labels)
    assert plans == ["outermost"]


def test_what_python_has_to_do(capsys):
    def noisy(x, rng):
        print(end=".")
        return {"sum": x.sum() + rng.normal(), "text": f"{x[0]:.1f}"}

    found, rng = vmap(noisy, (0, None))(X, np.random.default_rng(0)), np.random.default_rng(0)
    assert capsys.readouterr().out == "." * 20 and found["text"][0] == f"{X[0, 0]:.1f}"
    np.testing.assert_allclose(found["sum"], X.sum(axis=1) + rng.normal(size=20))
    assert vmap(lambda n: int(n) ** 5 % 1000)(np.array([3, 10**5 + 3])).tolist() == [243, 243]


def test_a_side_exit_after_a_sort(mode):
    def f(x, k):
        return np.sort(x * 2)[0] + int(k) ** 5 % 1000

    mapped, large = vmap(jit(f, mode=mode)), LABELS + 10**5
    np.testing.assert_allclose(mapped(X, LABELS), looped(f, X, LABELS))
    assert not explain(mapped, X, LABELS).fallbacks
    np.testing.assert_allclose(mapped(X, large), looped(f, X, large))


def test_each_call_has_its_own_draws_and_effects(mode):
    def caller(x, rng):
        log = []

        def f(row):
            log.append(row[0])
            return row + rng.random()

        return vmap(f)(x), log

    found, log = jit(caller, mode=mode)(X, np.random.default_rng(0))
    np.testing.assert_allclose(found, X + np.random.default_rng(0).random((20, 1)))
    assert log == X[:, 0].tolist()


def add_to(x, total):
    total[0] += x
    return x


@pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning")
@pytest.mark.parametrize(
    ("axes", "arguments", "text"),
    [
        ((0, 0), (X, W), "sizes 20 and 16"),
        ((2, None), (X, W), "axis 2 is out of range for argument 0, which has 2 axes"),
        ((0, 0), (X, 1.0), "axis 0 is out of range for argument 1, which has 0 axes"),
        ((0,), (X, X), "in_axes has 1 items, and the call has 2"),
        (({"a": 0}, 0), ({"a": X, "b": X}, X), "do not have the nesting of argument 0"),
        (None, (X, X), "no argument is mapped"),
    ],
)
def test_axes_that_do_not_fit(axes, arguments, text):
    def inside(*arguments):
        return vmap(lambda x, y: y, axes)(*arguments)

    with pytest.raises(ValueError, match=text) as raised:
        vmap(lambda x, y: y, axes)(*arguments)
    assert (raised.value.file, raised.value.line) == (__file__, inspect.currentframe().f_lineno - 1)
    with pytest.raises(ValueError, match=text) as raised:
        jit(inside)(*arguments)
    assert raised.value.line == inside.__code__.co_firstlineno + 1 and len(str(raised.value).splitlines()) < 6


def test_other_bad_input():
    with pytest.raises(CompileError, match="writes to an argument that vmap does not map") as raised:
        vmap(add_to, (0, None))(X[0], total := np.zeros(1))
    assert raised.value.line == add_to.__code__.co_firstlineno + 1 and total == 0
    with pytest.raises(ValueError, match="read-only"):
        vmap(lambda x, total: np.apply_over_axes(lambda a, _: a.fill(1) or a, total, 0), (0, None))(X, total)
    for function in (compiled(lambda x: x[x > 1], "PSJit"), lambda x: np.array([*filter(eval("lambda y: y > 1"), x)])):
        with pytest.raises(ValueError, match="differ in shape"):
            vmap(function)(X)
    with pytest.raises(ValueError, match="axis 2 is out of range for the stacked result"):
        vmap(lambda x: x, out_axes=2)(X)
    with pytest.raises(TypeError, match="in_axes must be an int"):
        vmap(add_to, 0.5)


def score(w, x, label):
    scores = w @ np.sin(x)
    return np.log(np.exp(scores).sum()) - scores[label]


def test_compositions(mode):
    def total(w, x):
        return vmap(score, (None, 0, 0))(w, x, LABELS).sum()

    def each(w, x):
        axes, direction = (None, 0, 0), np.ones(w.shape)
        gradients = vmap(grad(score), axes)(w, x, LABELS)
        slopes = vmap(lambda row, k: jvp(lambda w: score(w, row, k), (w,), (direction * w,))[1])(x, LABELS)
        table = vmap(vmap(score, (None, 0, None)), (None, None, 0))(w, x, LABELS[:3])
        return gradients, grad(total)(w, x), slopes, jvp(lambda w: total(w, x), (w,), (w,))[1], table

    gradients, summed, slopes, slope, table = compiled(each, mode)(W, X)
    np.testing.assert_allclose(gradients[7], central_differences(score, (W, X[7], LABELS[7]), 0), atol=1e-7)
    np.testing.assert_allclose(summed, gradients.sum(axis=0))
    np.testing.assert_allclose(slopes, (gradients * W).sum(axis=(1, 2)))
    assert slope == pytest.approx(slopes.sum())
    np.testing.assert_allclose(table, [[score(W, x, k) for x in X] for k in range(3)])


def test_it_pickles():
    assert pickle.loads(pickle.dumps(vmap(orbit, (-1,))))(X[0]) == pytest.approx(looped(orbit, X[0]))


def test_a_result_that_the_next_call_overwrites():
    buffer = np.zeros(2)

    def fill(x):
        buffer[:] = x
        return buffer

    for f in (fill, lambda x: print(end="") or fill(x)):
        assert vmap(f)(np.arange(3.0)).tolist() == [[0, 0], [1, 1], [2, 2]]

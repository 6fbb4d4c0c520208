"""State beside the gradient: what does not lead to the result needs no derivative, and what does is never lost."""

import logging
import queue
import statistics

import numpy as np
import pytest
from gradients.differences import sample
from numpy.testing import assert_allclose

from jitfront import CompileError, grad, hessian, jit, jvp, stop_gradient, value_and_grad, vjp, vmap

X, V = sample(4), sample(4, seed=1)
LOGGER = logging.getLogger(__name__)
CALLS, LAST = 0, 0.0


class Model:
    calls = 0

    def __init__(self):
        self.mean, self.var, self.log, self.sums, self.batches = np.zeros(4), np.ones(4), [], {"loss": 0.0}, [X, V]

    def quiet(self, x):
        global CALLS
        CALLS += 1
        Model.calls += 1
        total = 0.0
        for batch in self.batches:
            h = x * x * batch
            self.mean = 0.9 * self.mean + 0.1 * h
            self.var *= 0.9
            self.var += 0.1 * h * h
            loss = h.sum()
            self.log.append(float(loss))
            self.sums["loss"] += loss
            total += loss
        return total

    def loud(self, x):
        total = self.quiet(x)
        print(f"loss {total:.3f}", x)
        LOGGER.warning("loss %.3f", total)
        return total + 0 * statistics.fmean([1, 2]) * (x @ X)

    def state(self):
        return [*self.mean, *self.var, *self.log, self.sums["loss"]]


ROUTES = {
    "grad": lambda f: grad(f)(X) @ V,
    "vjp": lambda f: vjp(f, X)[1](1.0)[0] @ V,
    "jvp": lambda f: jvp(f, (X,), (V,))[1],
    "hessian": lambda f: hessian(f)(X) @ V @ X,
    "vmap": lambda f: vmap(grad(f))(X[None])[0] @ V,
}


@pytest.mark.parametrize(("route", "mode"), list(zip(ROUTES, ("PSJit", "PIJit") * 3)))
def test_state_gets_the_plain_values(route, mode, capsys, caplog):
    ours, theirs, before = Model(), Model(), CALLS
    f = jit(ours.loud, mode=mode)
    for call in (1, 2):
        assert_allclose(ROUTES[route](f), 2 * X * (X + V) @ V)
        printed = capsys.readouterr().out
        theirs.loud(X)
        assert_allclose(ours.state(), theirs.state())
        assert Model.calls == CALLS
        assert (printed, CALLS - before, len(caplog.messages)) == (capsys.readouterr().out, 2 * call, 2 * call)


def test_inside_a_jitted_loop(mode):
    def train(model, x):
        for _ in range(40):
            x = x - 0.01 * grad(model.quiet)(x)
        return x

    ours, theirs, x = Model(), Model(), X
    for _ in range(40):
        theirs.quiet(x)
        x = x - 0.02 * x * (X + V)
    assert_allclose(jit(train, mode=mode, fullgraph=True)(ours, X), x)
    assert_allclose(ours.state(), theirs.state())


class Layer:
    def __init__(self):
        self.cache, self.loss, self.parts = None, 0, {}

    def __call__(self, x):
        self.z = x * V
        self.cache = x, np.tanh(self.z)
        self.parts["first"] = self.cache[1][1:]
        self.loss = self.parts["first"].sum()
        return self.loss * self.cache[0]


def test_a_stored_value_is_read_back(mode):
    def plain(x):
        return np.tanh(x * V)[1:].sum() * x

    first, second = Layer(), Layer()
    gradient, expected = grad(jit(lambda x: second(first(x)).sum(), mode=mode)), grad(lambda x: plain(plain(x)).sum())
    for x in (X, V):
        assert_allclose(gradient(x), expected(x))


class Box:
    shared = 0.0

    def __init__(self):
        self.value, self.items, self.buffer, self.queue = 0.0, [0.0], np.zeros(4), queue.Queue()
        self.buffers, self.cursor = [self.buffer], iter(self.items)


def carried_on_self(x, a, b):
    for _ in range(len(x) * 10):
        a.value = a.value + x[0]
    return a.value


def through_an_alias(x, a, b):
    a.value = x.sum()
    return b.value * 2


def replaced_through_an_alias(x, a, b):
    a.value = x[0]
    b.value = x[1]
    return a.value


def through_a_list(x, a, b):
    a.items.append(x.sum())
    return b.items[-1] * 2


def through_a_call(x, a, b):
    a.items.append(x.sum())
    return statistics.fmean(a.items)


def through_a_queue(x, a, b):
    a.queue.put(x.sum())
    return a.queue.get()


def through_text(x, a, b):
    return float(f"{x.sum():.17g}")


def through_a_global(x, a, b):
    global LAST
    LAST = x.sum()
    return LAST * 2


def through_a_class(x, a, b):
    Box.shared = float(x.sum())
    return b.shared * 2


def through_an_iterator(x, a, b):
    a.items[0] = x.sum()
    return next(a.cursor) * 2


def through_an_alias_and_a_store(x, a, b):
    a.value = x.sum()
    a.copy = b.value
    return a.copy * 2


def through_a_written_array(x, a, b):
    a.buffer[:] = x
    return b.buffers[int(x[0] > 9)].sum()


@pytest.mark.parametrize(
    "f",
    [
        carried_on_self,
        through_an_alias,
        replaced_through_an_alias,
        through_a_list,
        through_a_call,
        through_a_queue,
        through_text,
        through_a_global,
        through_a_class,
        through_an_iterator,
        through_an_alias_and_a_store,
        through_a_written_array,
    ],
)
def test_what_comes_back_is_refused(f):
    box = Box()
    with pytest.raises(CompileError) as caught:
        grad(f)(X, box, box)
    assert caught.value.file == __file__


HISTORY = [0.0]


def latest_in_history():
    while True:
        yield HISTORY[-1]


def latest_global():
    while True:
        yield LAST


def test_what_comes_back_by_many_references_is_refused():
    def f(x, log, stream):
        global LAST
        LAST = x[0]
        log.append(x.sum())
        return next(stream) * x[1]

    log, gradient = [0.0], grad(f)
    crowd = [[[[[log]]]], *([[[[[1.0]]]]] * 30)]
    for given, stream in [
        (HISTORY, latest_in_history()),
        (log, latest_global()),
        (log, iter(lambda: log[-1], None)),
        (log, (rows[0][0][0][0][-1] for rows in crowd)),
    ]:
        with pytest.raises(CompileError, match="may come back"):
            gradient(X, given, stream)
    assert gradient(X, log, (3.0 for _ in X)).tolist() == [0, 3, 0, 0]


def test_what_comes_back_from_a_holder_that_a_loop_chose_is_refused():
    def f(x, logs, log, count):
        for number in range(count):
            logs[number % 2].append(x.sum())
        return log[-1] * x[0]

    log, gradient = [3.0], grad(f)
    assert gradient(X, [[0.0], [0.0]], log, 100).tolist() == [3, 0, 0, 0]
    with pytest.raises(CompileError, match="may come back"):
        gradient(X, [log, [0.0]], log, 100)


def test_what_only_might_come_back_is_not():
    assert grad(through_an_alias)(X, Box(), Box()).tolist() == [0] * 4
    assert grad(replaced_through_an_alias)(X, Box(), Box()).tolist() == [1, 0, 0, 0]
    assert value_and_grad(lambda x: statistics.fmean(stop_gradient(x)) * x[0])(X)[1][0] == pytest.approx(X.mean())


def test_a_running_mean_in_place_beside_arrays_from_python():
    def f(x, box, batches):
        total = 0.0
        for _ in range(40):
            h = x * next(batches)
            box.buffer += h
            box.logger.debug("h %s", h)
            total += h.sum()
        return total

    box, gradient = Box(), grad(f)
    box.logger = LOGGER
    assert_allclose([gradient(X, box, iter([V] * 40)), box.buffer], [40 * V, 40 * X * V])
    with pytest.raises(CompileError, match="Python can also reach"):
        gradient(X, box, iter([box.buffer[:]] * 40))


def test_a_call_may_not_write_what_is_differentiated():
    ndimage = pytest.importorskip("scipy.ndimage")

    def fills(x, buffer):
        ndimage.uniform_filter1d(x, 2, output=buffer)
        return buffer.sum()

    def overwrites(x, _):
        y = x * 2
        ndimage.uniform_filter1d(V, 2, output=y)
        return y.sum()

    for f in (fills, overwrites):
        with pytest.raises(CompileError, match="may come back"):
            grad(f)(X, np.zeros(4))

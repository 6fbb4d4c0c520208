"""`Tensor`, alone and in jitted calls."""

import copy
import gc
import logging
import math
import operator
import pickle
import statistics
import threading
import weakref

import numpy as np
import pytest
from gradients.differences import central_differences, sample
from numpy.testing import assert_allclose

from jitfront import jit
from jitfront.autograd import Parameter, Tensor, no_grad, zero_grad

X = sample(4)


@pytest.fixture
def x():
    return Parameter(X.copy())


def test_backward_needs_a_gradient_of_the_results_shape(x):
    y = x * x
    for wrong in (None, np.ones(3), np.ones((1, 4))):
        with pytest.raises(RuntimeError, match="shape"):
            y.backward(wrong)
    y.backward(Tensor([1, 2, 3, 4]))
    assert_allclose(x.grad, 2 * X * [1, 2, 3, 4])


def test_backward_needs_a_history():
    with pytest.raises(RuntimeError, match="does not require grad"):
        Tensor(X).sum().backward()


def test_the_graph_is_freed_unless_retained(x):
    loss = (x * x).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        loss.backward()
    assert_allclose(x.grad, 4 * X)


def test_grad_accumulates_on_leaves_and_where_retained(x):
    kept, dropped = x * x, x * x
    kept.retain_grad()
    assert x.grad is None and x.is_leaf and x.grad_fn is None and kept.grad_fn is not None
    (kept * dropped).sum().backward()
    assert dropped.grad is None
    assert_allclose(kept.grad, X * X)
    x.sum().backward()
    assert_allclose(x.grad, 4 * X**3 + 1)
    x.grad = None
    x.sum().backward()
    assert x.grad.tolist() == [1] * 4
    zero_grad([x, kept])
    assert x.grad is None and kept.grad is None


def test_a_grad_is_nobody_elses_array(x):
    seed = np.ones(4)
    x.backward(seed)
    x.grad.zero_()
    assert seed.tolist() == [1] * 4


def test_what_a_tensor_refuses(x):
    with pytest.raises(RuntimeError, match="floating"):
        Tensor([1, 2], requires_grad=True)
    for convert in (Tensor.numpy, np.asarray):
        with pytest.raises(RuntimeError, match="detach"):
            convert(x)
    for write in (lambda: x.__iadd__(1), lambda: x.__setitem__(0, 1), lambda: x[1:].__imul__(2)):
        with pytest.raises(RuntimeError, match="leaf"):
            write()
    for unrecorded in (lambda: np.nextafter(x, 2), lambda: np.copyto(x * x, 1)):
        with pytest.raises(RuntimeError, match=r"no derivative.*test_tensors.py"):
            unrecorded()
    with pytest.raises(RuntimeError):
        np.add(x, 1, out=np.zeros(4))
    with pytest.raises(ValueError, match="broadcast"):
        x * X[1:]
    assert x.detach().numpy().tolist() == X.tolist()


def test_no_grad(x):
    seen = []
    with no_grad():
        x -= 1
        assert (x * x).grad_fn is None and not x[1:].requires_grad
        (other := threading.Thread(target=lambda: seen.append((x * x).requires_grad))).start()
        other.join()
    assert seen == [True] and x.is_leaf and x.requires_grad
    assert no_grad()(lambda: x * x)().grad_fn is None and (x * x).grad_fn is not None
    x.data -= 1
    assert_allclose(x.data, X - 2)


def test_parameters_pickle_without_their_grad(x):
    x.sum().backward()
    for twin in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert type(twin) is Parameter and twin.requires_grad and twin.grad is None and twin.tolist() == x.tolist()
    with pytest.raises(RuntimeError, match="no leaf"):
        copy.deepcopy(x * x)
    assert Parameter().shape == (0,) and Parameter(np.empty((0, 3))).requires_grad


def test_hooks(x):
    y, calls = x * x, []
    y.register_hook(lambda g: calls.append(g.tolist()) or g * 10)
    removed = y.register_hook(lambda g: g * 0)
    y.register_hook(lambda g: calls.append(g.tolist()))
    x.register_hook(lambda g: g + 1)
    removed.remove()
    (y.sum() + y.sum()).backward()
    assert calls == [[2] * 4, [20] * 4]
    assert_allclose(x.grad, 40 * X + 1)


def test_a_hook_gets_none_if_no_gradient_arrived(x):
    used, unused = jit(lambda x: (x * 2, x * 3))(x)
    calls = []
    unused.register_hook(calls.append)
    used.sum().backward()
    assert calls == [None] and x.grad.tolist() == [2] * 4


def test_a_changed_saved_value_is_an_error(x):
    loss = (x * x).sum()
    with no_grad():
        x += 1
    with pytest.raises(RuntimeError, match=r"modified in place.*test_tensors.py"):
        loss.backward()
    y = np.exp(x)
    y.detach()[0] = 0
    with pytest.raises(RuntimeError, match="modified in place"):
        y.sum().backward()
    assert x.grad is None


def test_a_write_through_an_alias_does_not_reach_the_gradient():
    array, factor = X.copy(), X.copy()
    x = Tensor(array, requires_grad=True)
    y = np.exp(x * x * factor)
    array[:] = factor[:] = y.detach().numpy()[:] = 0
    y.sum().backward()
    assert_allclose(x.grad, np.exp(X**3) * 2 * X * X)


def in_place_and_through_views(x):
    y = x * x
    early = y[::-1]
    y *= y
    y[1:] += x[:-1]
    y[0] = x[3]
    buffer = np.zeros_like(x)
    half = buffer[:2]
    buffer[1] = early[0]
    return (early * x).sum() + half.sum()


def with_numpys_functions(x):
    a = np.stack([x, np.where(x > 1, x, 0)]).T
    return np.linalg.norm(a @ a.T) + np.add.reduce(x.reshape(2, 2)[x.argmax() // 2]) ** 2 / len(x)


@pytest.mark.parametrize("function", [in_place_and_through_views, with_numpys_functions])
def test_eager_operations(function, x):
    loss = function(x)
    loss.backward()
    assert loss.item() == pytest.approx(function(X))
    assert_allclose(x.grad, central_differences(function, [X], 0), rtol=1e-6)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "iadd", "isub", "imul", "itruediv"])
@pytest.mark.parametrize("shape", [(), (300, 300)])
def test_arithmetic_that_records_nothing_is_that_of_arrays(name, shape):
    apply, a, b = getattr(operator, name), np.full(shape, 3, np.float32), np.full(shape, 7.0)
    for left, right in [(a, b), (a, 0.1), (0.1, a)]:
        operands = [x if type(x) is float else Parameter(x.copy()) for x in (left, right)]
        with no_grad():
            result = apply(*operands)
        plain = [copy.copy(left), right]
        np.testing.assert_array_equal(result.detach().numpy(), apply(*plain), strict=True)
        for found, expected in zip(operands, plain):
            np.testing.assert_array_equal(found if type(found) is float else found.detach().numpy(), expected)
        in_place = name[0] == "i" and left is a
        assert (result is operands[0]) == result.requires_grad == in_place


def test_joining_any_number_of_tensors(x):
    for count in range(1, 4):
        np.concatenate([x] * count).sum().backward()
    assert x.grad.tolist() == [6] * 4


def test_results_without_a_gradient(x):
    assert not (x > 1).requires_grad and not np.searchsorted(x, 1.0).requires_grad and np.shape(x) == (4,)
    assert f"{x[0]:.1f}" == f"{X[0]:.1f}" and "requires_grad=True" in repr(x)


def test_a_dropped_graph_needs_no_collector(x):
    gc.disable()
    try:
        node = weakref.ref((x * x).grad_fn)
        assert node() is None
    finally:
        gc.enable()


class Network:
    def __init__(self):
        self.layers = [(Parameter(sample(4, 4) - 1), Parameter(sample(4, seed=k))) for k in range(2)]

    def __call__(self, inputs):
        for weights, bias in self.layers[:-1]:
            inputs = np.tanh(inputs @ weights + bias)
        for k in range(len(self.layers)):
            inputs = inputs @ self.layers[k][0] + self.layers[k][1]
        return inputs


def test_a_jitted_call_is_one_node(mode):
    network, eager = Network(), Network()

    @jit(mode=mode, fullgraph=True)
    def loss(inputs):
        outputs = network(inputs)
        return {"loss": (outputs * outputs).mean(), "best": outputs.argmax(), "size": len(inputs), "x": inputs + 1}

    found = loss(sample(3, 4))
    assert [edge.node._inputs for edge in found["loss"].grad_fn._inputs] == [()] * 4
    assert not found["best"].requires_grad and found["size"] == 3 and type(found["x"]) is np.ndarray
    found["loss"].backward()
    outputs = eager(sample(3, 4))
    (outputs * outputs).mean().backward()
    for ours, theirs in zip(network.layers, eager.layers):
        assert_allclose([*ours[0].grad, ours[1].grad], [*theirs[0].grad, theirs[1].grad])
    with no_grad():
        assert loss(sample(3, 4))["loss"].grad_fn is None


def test_a_jitted_call_with_loops_and_writes(x, mode):
    def f(x, unused):
        total, y = 0.0, x.copy()
        while y[0] < 10:
            y[:-1] += y[1:] * y[:-1]
            total += y.sum()
        return total

    unused = Parameter(X)
    jit(f, mode=mode, fullgraph=True)(x, unused).backward()
    assert_allclose(x.grad, central_differences(f, [X, X], 0), rtol=1e-6)
    assert unused.grad is None


def test_a_sort_in_a_jitted_call():
    x = Parameter(np.arange(20.0)[::-1])
    jit(lambda x: np.sort(x)[3], fullgraph=True)(x).backward()
    assert np.flatnonzero(x.grad).tolist() == [16]


def test_a_jitted_function_still_sees_a_tensor(x, mode):
    def f(x):
        return x * 2 if isinstance(x, Tensor) else x

    def g(x, late):
        return x.grad if late else x

    assert jit(f, mode=mode)(x).tolist() == (2 * X).tolist()
    assert jit(g, mode=mode)(x, 0.0) is x and jit(g, mode=mode)(x, 1.0) is None


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (x * float(x[0])).sum(),
        lambda x: (x * x[0].item()).sum(),
        lambda x: (x * sum(map(float, x[:1]))).sum(),
        lambda x, number=float: (x * number(x[0])).sum(),
        lambda x: (x * complex(x[0]).real).sum(),
        lambda x: (x * copy.copy(x[0])).sum(),
    ],
)
def test_a_python_number_has_no_history_under_jit_either(f, x, mode):
    jit(f, mode=mode)(x).backward()
    assert_allclose(x.grad, [X[0]] * 4)


def test_float_as_a_dtype_is_no_conversion(x):
    jit(lambda x: (x.astype(float) + np.ones(4, float)).sum(), fullgraph=True)(x).backward()
    assert x.grad.tolist() == [1] * 4


def test_several_views_from_one_operation(x):
    first, second = np.split(x * x, 2)
    first *= second
    first.sum().backward()
    assert_allclose(x.grad, 2 * X * np.roll(X, 2) ** 2)


def test_a_training_step_inside_jit(x, mode):
    def step(x):
        loss = (x * x).sum()
        loss.backward()
        with no_grad():
            x -= 0.25 * x.grad
        x.grad = None
        return loss.item()

    losses = [jit(step, mode=mode, fullgraph=True)(x) for _ in range(3)]
    assert_allclose(losses, (X @ X) / [1, 4, 16])


def into_an_array(t):
    out = np.zeros(2)
    out[0] = t


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: math.sin(t),
        lambda t: math.pow(t, float(len(X))),
        lambda t: [*map(math.exp, [t])],
        lambda t: math.sqrt(t) if math.isfinite(t) else 0.0,
        lambda t: statistics.fmean([t, t]),
        lambda t: np.fromiter([t], float),
        into_an_array,
    ],
)
def test_python_cannot_take_a_number_unasked(convert, x):
    t = x.sum()
    with pytest.raises((RuntimeError, ValueError)) as caught:  # NumPy wraps the error
        convert(t)
    assert f'"{__file__}", line' in str(caught.value.__cause__ or caught.value)
    with no_grad():
        convert(t)
    t.backward()
    convert(t)  # no gradient can pass through it any more


def log(loss, to_number=float):
    texts = ["%.2f" % loss, f"{loss:.2f}", logging.makeLogRecord({"msg": "%.2f", "args": (loss,)}).getMessage()]  # noqa: UP031
    numbers = [float(loss), loss.item(), to_number(loss), math.log(math.exp(float(loss)))]
    return {*texts, *(f"{number:.2f}" for number in numbers)}, math.isnan(loss)


def test_a_loss_can_be_logged(x, mode):
    expected = {f"{X.sum():.2f}"}, False
    assert log(x.sum()) == jit(log, mode=mode)(x.sum()) == expected
    assert list(map(float, [x.sum()])) == [pytest.approx(X.sum())]
    take = iter([x.sum()] * 4).__next__  # so that compiled code only sees an object
    assert jit(lambda: (X.sum(), log(take())), mode=mode)()[1] == expected
    assert jit(lambda n: n**9 and log(take()), mode=mode, dynamic=True)(10**5) == expected
    with pytest.raises(RuntimeError, match="loses its gradient"):
        jit(lambda: X.sum() * math.sin(take()), mode=mode)()


def test_an_operation_takes_keywords_strings_and_tuples_that_keep_changing():
    calls = [lambda x, named=named: x.mean(**named) for named in ({"axis": 0}, {}, {"keepdims": True}, {"axis": 1}, {})]
    calls += [lambda x, name=name: np.einsum(f"{name}j->{name}", x) for name in "abcdef"]
    calls += [lambda x, index=index: x[index] for index in [(0,), (0, 1), (None, 0, 1), (1,), (..., 0), ([0, 1],)]]
    for rows, call in enumerate(calls, 2):
        x = Parameter(np.ones((rows, 2)))
        call(x).sum().backward()
        assert x.grad.numpy().sum() == pytest.approx(call(np.ones((rows, 2))).sum())

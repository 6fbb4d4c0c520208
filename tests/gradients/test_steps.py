"""Whole training steps on tensors. The oracle is the same step without `jit`."""

import collections
import math
import sys
import warnings
import weakref

import numpy as np
import pytest
from gradients.differences import sample
from gradients.routes import each_mode

from jitfront import CompileError, explain, jit, stop_gradient
from jitfront.amp import DynamicLossScaler, all_finite
from jitfront.autograd import Function, Parameter, SparseGrad, Tensor, no_grad, zero_grad
from jitfront.autograd.mode import state

X, Y = sample(4, 3) - 1, sample(4, 3, seed=1) - 1


class Layer:
    def __init__(self, seed):
        self.weights, self.bias = Parameter(sample(3, 3, seed=seed) - 1), Parameter(sample(3, seed=seed) - 1)

    def __call__(self, x):
        return np.tanh(x @ self.weights + self.bias)

    def parameters(self):
        return [value for value in vars(self).values() if isinstance(value, Parameter)]


class Model:
    """It has a shared, a frozen and an unused parameter."""

    def __init__(self):
        self.first, self.second, self.unused = Layer(2), Layer(3), Parameter(np.ones(3))
        self.second.weights = self.first.weights
        self.second.bias.requires_grad = False
        self.trained = [self.first.weights, self.first.bias]
        self.parameters = [*self.trained, self.second.bias, self.unused]
        self.random, self.log = np.random.default_rng(0), []

    def loss(self, x=X, y=Y):
        return ((self.second(self.first(x)) - y) ** 2).mean()


def descend(parameters):
    with no_grad():
        for p in parameters:
            if p.grad is not None:
                p -= 0.1 * p.grad


class Adam:
    def __init__(self, parameters, wrap):
        self.parameters, self.t = parameters, 0
        self.m, self.v = ([wrap(np.zeros(p.shape)) for p in parameters] for _ in range(2))

    def zero_grad(self):
        for p in self.parameters:
            p.grad = None

    @no_grad()
    def step(self):
        self.t += 1
        for i, p in enumerate(self.parameters):
            if p.grad is None:
                continue
            g = p.grad + 0.01 * p
            self.m[i] = 0.9 * self.m[i] + 0.1 * g
            self.v[i] *= 0.99
            self.v[i] += 0.01 * g * g
            p -= 0.01 * (self.m[i] / (1 - 0.9**self.t)) / (np.sqrt(self.v[i] / (1 - 0.99**self.t)) + 1e-8)


def state_of(value):
    """All that a program can see of it, as nested lists."""
    if isinstance(value, Tensor):
        version = value.is_leaf and value._counter.version
        return [type(value), value.requires_grad, value.is_leaf, version, *map(state_of, (value._array, value.grad))]
    if isinstance(value, np.ndarray | np.generic | float):
        return [type(value), np.result_type(value), np.shape(value), pytest.approx(np.ravel(value).tolist())]
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, dict | list | tuple):
        return list(map(state_of, value.values() if isinstance(value, dict) else value))
    return state_of(vars(value)) if hasattr(value, "__dict__") else value


def plain(described):
    if isinstance(described, list):
        return list(map(plain, described))
    return getattr(described, "expected", described)


def outcome(step, arguments):
    try:
        return step(*arguments)
    except RuntimeError as error:
        return str(error).partition(", in ")[0]


def agree(step, extra=lambda model: (), **options):
    """Three calls each. Gives the jitted step."""
    jitted, found = jit(step, **options), []
    for function in (jitted, step):
        model = Model()
        arguments = model, *extra(model)
        found.append([state_of([outcome(function, arguments), arguments]) for _ in range(3)])
    assert plain(found[0]) == found[1]
    return jitted


STEPS, IN_PYTHON = {}, {}


def compiles(extra=lambda model: (), times=1):
    return lambda step: STEPS.setdefault(step.__name__, (step, extra, times))[0]


def stays_in_python(reason):
    return lambda step: IN_PYTHON.setdefault(step.__name__, (step, reason))[0]


@compiles()
def clearing_first(model):
    zero_grad(model.parameters)
    loss = model.loss()
    loss.backward()
    descend(model.parameters)
    return loss, loss.detach(), loss.item(), float(loss), isinstance(loss, Tensor), math.exp(loss), f"{loss:.3f}"


@compiles()
def clipping_and_clearing_last(model):
    model.loss().backward()
    parameters = [p for p in model.parameters if p.grad is not None]
    norm = np.sqrt(sum((p.grad**2).sum() for p in parameters))
    if norm > 0.1:
        for p in parameters:
            p.grad *= 0.1 / norm
    with no_grad():
        model.first.weights -= 0.1 * model.first.weights.grad
        model.first.bias.numpy()[...] -= min(1.0, norm) * model.first.bias.grad.numpy()
    zero_grad(model.parameters)
    return norm


@compiles()
def replacing_data(model):
    weights, bias = model.trained
    weights.grad = bias.grad = None
    model.loss().backward()
    weights.data = weights - 0.1 * weights.grad
    bias.data -= 0.1 * bias.grad
    bias.grad.zero_()


@compiles(lambda model: [Adam(model.parameters, np.asarray)])
def adam(model, optimiser):
    loss = model.loss()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    return loss.item()


@compiles(lambda model: [Adam(model.parameters, Tensor), Tensor(np.concatenate([X, Y]))])
def epochs(model, optimiser, data):
    total = 0
    for _ in range(2):
        for start in range(0, len(data), 4):
            loss = model.loss(data[start : start + 4])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss
        model.log.append(loss.item())
    return total


@compiles(lambda model: [collections.defaultdict(dict), {id(p): np.zeros(p.shape) for p in model.trained}], times=2)
def state_by_parameter(model, lazy, by_id):
    zero_grad(model.first.parameters())
    model.loss().backward()
    for p in model.first.parameters():
        if len(own := lazy[p]) == 0:
            own["momentum"] = np.zeros_like(p.data)
        own["momentum"] = 0.9 * own["momentum"] + p.grad
        by_id[id(p)] = by_id[id(p)] + p.grad.numpy() ** 2
        p.data -= 0.1 * own["momentum"] / np.sqrt(by_id[id(p)])


@compiles()
def accumulating(model):
    model.loss().backward()
    model.loss(Y).backward()
    for k in range(3):
        (model.loss(X * k) / 3).backward()


@compiles(lambda model: [DynamicLossScaler(1024, 2, 2)])
def scaling_the_loss(model, scaler):
    zero_grad(model.parameters)
    for k in range(3):
        scaler.scale(model.loss(X * k)).backward()
    gradients = scaler.unscale([p.grad for p in model.trained])
    if finite := all_finite(gradients):
        for p, gradient in zip(model.trained, gradients):
            p.data -= 0.1 * gradient
    scaler.adjust(finite)


@jit
def jitted_loss(weights, x):
    rows = np.ones_like(x) * weights[0]
    for k in range(len(x)):
        rows[k] = np.tanh(x[k].dot(np.asarray(weights)))
    return rows.mean() * math.sin(rows.sum()), math.cos(rows[0, 0])


@compiles()
def with_a_jitted_loss(model):
    loss, number = jitted_loss(model.first.weights, X)
    loss.backward()
    return loss, number


@jit
def jitted_step(model):
    (loss := model.loss()).backward()
    model.log.append(math.exp(loss))


@compiles()
def calling_a_jitted_step(model):
    for _ in range(3):
        jitted_step(model)


@compiles()
def recurrent(model):
    hidden, outputs = np.zeros((4, 3)), []
    for _ in range(5):
        hidden = model.first(hidden + X)
        outputs.append(hidden)
    np.stack(outputs).mean().backward()


@compiles()
def routed_by_the_data(model):
    zero_grad(model.parameters)
    loss = model.loss()
    if model.random.random() > 0.5:
        loss += model.unused.mean()
    if not np.isfinite(loss.item()):
        return None
    loss.backward()
    descend(model.parameters)
    return loss.item()


@compiles()
def with_constant_parts(model):
    output = model.first(X)
    with no_grad():
        target = model.second(output)
    (output * output.detach() + output * target + output * stop_gradient(output)).backward(Y, retain_graph=True)
    (output * output.mean().item()).mean().backward()
    return output, target


@compiles(lambda model: [[(Tensor(X * k), Tensor(Y)) for k in range(20)], Tensor(np.zeros((4, 3)))])
def carrying_state_over_batches(model, batches, hidden):
    for x, y in batches:
        hidden = model.first(x + hidden.detach())
        loss = (hidden * y).mean()
        for p in model.parameters:
            if p.grad is not None:
                p.grad.zero_()
        loss.backward()
        descend(model.parameters)
    return hidden.detach(), np.linalg.norm([np.linalg.norm(p.grad) for p in model.trained])


@compiles(lambda model: [Adam(model.trained, Tensor), Tensor(X[:2]), Tensor(Y[:2, 0])])
def replacing_a_list_row_by_row(model, optimiser, xs, ys):
    for x, y in zip(xs, ys):
        model.loss(x * X, y * Y).backward()
    optimiser.m = [0.9 * m + p.grad for m, p in zip(optimiser.m, model.trained)]
    for p, m in zip(model.trained, optimiser.m):
        np.subtract(p.data, 0.1 * m, out=p.data)


class Reversed(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_non_differentiable(size := np.abs(x))
        return x * 1, size

    @staticmethod
    def backward(ctx, gradient, _):
        return -gradient


@compiles()
def with_a_function(model):
    output, size = Reversed.apply(model.first(X))
    (output * size).mean().backward()
    return size


@each_mode(STEPS)
def test_a_step_compiles_once(name, mode):
    step, extra, times = STEPS[name]
    assert agree(step, extra, mode=mode, fullgraph=True).cache_info().compiles == times


@stays_in_python("may have been freed")
def backward_twice(model):
    loss = model.loss()
    loss.backward()
    loss.backward()


@stays_in_python("between its use and backward")
def writing_too_early(model):
    loss = model.loss()
    model.first.weights.data *= 2
    loss.backward()


@stays_in_python("another iteration")
def forgetting_to_detach(model):
    hidden = X
    for _ in range(3):
        hidden = model.first(hidden)
        hidden.mean().backward()


@stays_in_python("leaves compiled code")
def retaining_the_graph(model):
    model.log[:] = [loss := model.loss()]
    loss.backward(retain_graph=True)


@stays_in_python("leaves compiled code")
def skipping_backward(model):
    loss = model.loss()
    if model.random.random() > 0.5:
        loss.backward()
    return loss


@stays_in_python("needs a gradient")
def writing_a_leaf(model):
    model.loss().backward()
    model.unused -= 1


@stays_in_python("as an array or a number")
def losing_the_gradient(model):
    (model.loss() * np.asarray(model.unused)).mean().backward()


@stays_in_python("stop_gradient")
def writing_through_detach(model):
    output = model.first(X) + 1
    output.detach()[0] = 0
    output.mean().backward()
    return output


@stays_in_python("leaves compiled code")
def losing_it_after_another_backward(model):
    first, second = model.loss(), model.loss(Y)
    first.backward()
    return math.sin(second)


@stays_in_python("alias")
def through_an_alias(model):
    output = alias = model.first(X) + 1
    output += model.unused
    alias.mean().backward()


@each_mode(IN_PYTHON)
def test_what_needs_the_record_runs_in_python(name, mode):
    step, reason = IN_PYTHON[name]
    agree(step, mode=mode)
    with pytest.raises(CompileError, match=rf"(?s){reason}.*test_steps.py"):
        jit(step, mode=mode, fullgraph=True)(Model())


def small_step(p, q):
    p.grad = q.grad = None
    loss = (p * q).mean()
    loss.backward()
    descend([p])
    return loss


@pytest.fixture
def pair():
    return Parameter(X.copy()), Parameter(Y.copy())


def test_what_a_step_leaves_behind(pair, mode):
    (p, q), step = pair, jit(small_step, mode=mode, fullgraph=True)
    earlier, array = (p * p).mean(), p.detach().numpy()
    loss, gradient = step(p, q), p.grad
    with pytest.raises(RuntimeError, match=r"modified in place.*test_steps.py"):
        earlier.backward()
    with pytest.raises(RuntimeError, match="already run"):
        loss.backward()
    dropped = weakref.ref(q.grad)
    step(p, q)
    assert p.detach().numpy() is array and p.grad is not gradient and dropped() is None
    np.testing.assert_allclose(gradient.numpy(), Y / 12)


@pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning")
def test_a_step_notices_what_has_changed_outside(pair):
    (p, q), step, seen = pair, jit(small_step), []
    step(p, q)
    before = p.detach().numpy().copy()
    step(p, p)
    np.testing.assert_allclose(p.grad.numpy(), 2 * before / 12)
    with no_grad(), pytest.raises(RuntimeError, match="does not require grad"):
        step(p, q)
    q.requires_grad = False
    step(p, q)
    assert q.grad is None
    p.register_hook(lambda gradient: seen.append(gradient) or gradient * 0)
    step(p, q)
    assert len(seen) == 1 and not p.grad.any()


@pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning")
@pytest.mark.parametrize("older", [None, Y, np.asfortranarray(Y), np.broadcast_to(Y[0], Y.shape)])
def test_a_step_takes_any_layout(older):
    def step(p, q, given, n):
        for _ in range(n):
            total = 0.0 if p.grad is None else p.grad[1, 2].item()
            (p * q).sum().backward()
            q.data, p.grad = given, given
        return total, q[1, 2].item()

    p, q = Parameter(X.copy()), Parameter(X.copy())
    jitted = jit(step, dynamic=True)
    jitted(p, q, Y.copy(), 1)
    p.grad = older
    assert jitted(p, q, np.asfortranarray(X), 1) == (0 if older is None else older[1, 2], X[1, 2])
    assert jitted(p, q, np.asfortranarray(Y), 2) == (Y[1, 2], Y[1, 2])


def test_backward_adds_to_a_sparse_gradient(pair):
    p, _ = pair
    p.grad = SparseGrad([[1]], np.ones((1, 3)), p.shape)
    jit(lambda p: p.sum().backward(), fullgraph=True)(p)
    assert p.grad[:, 0].tolist() == [1, 2, 1, 1]


def test_python_is_told_of_no_grad(pair, mode):
    def step(p, n, k):
        with no_grad():
            p *= len(repr(state.pauses)) + eval("state.pauses")
            if n**9 > 0:
                p *= 2
            return p[k]

    p, _ = pair
    assert jit(step, mode=mode, dynamic=True)(p, 10**5, 0).tolist() == (4 * X[0]).tolist()
    with pytest.raises(IndexError):
        jit(step, mode=mode, dynamic=True)(p, 1, 9)
    assert state.pauses == 0


def test_a_loop_of_steps_can_print(mode, capsys):
    def train(model):
        for epoch in range(4):
            loss = model.loss()
            if epoch % 2:
                print(f"{epoch}: {loss:.4f}", round(loss.item(), 4))
            zero_grad(model.parameters)
            loss.backward()
            descend(model.parameters)

    jitted = agree(train, mode=mode)
    lines = capsys.readouterr().out.splitlines()
    assert lines[:6] == lines[6:] and len(lines) == 12
    report = explain(jitted, Model())
    assert report.kernels and [x.line for x in report.fallbacks] == [train.__code__.co_firstlineno + 4]


def test_a_step_runs_no_python():
    model, calls = Model(), []
    step, optimiser = jit(adam, fullgraph=True), Adam(model.parameters, Tensor)
    step(model, optimiser), step(model, optimiser)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        step(model, optimiser)
    finally:
        sys.setprofile(None)
    assert calls == []


def test_a_long_list_of_parameters():
    def step(parameters):
        zero_grad(parameters)
        sum(p.sum() * k for k, p in enumerate(parameters)).backward()

    parameters = [Parameter(np.ones((1,) * (k % 2))) for k in range(66)]
    jit(step, fullgraph=True)(parameters)
    assert [p.grad.item() for p in parameters] == list(range(66))


def test_a_step_while_warnings_are_errors():
    def step(model):
        zero_grad(model.parameters)
        model.loss(X * (model.random.random(X.shape) > 0.5) / 0.5).backward()
        descend(model.parameters)

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        agree(step, fullgraph=True)

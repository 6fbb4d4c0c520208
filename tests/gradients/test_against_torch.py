"""The same programs on our tensors and on PyTorch's, where that is installed."""

from types import SimpleNamespace

import numpy as np
import pytest
from gradients.differences import sample

from jitfront import autograd, jit

torch = pytest.importorskip("torch")


def network(xp, x, w):
    hidden = xp.tanh(x @ w.T)
    return xp.log(xp.exp(hidden - xp.amax(hidden, 1)[:, None]).sum(1)).mean()


def writes_and_views(xp, x, w):
    y = x * w
    row = y[1]
    y[1:, ::2] += x[:-1, 1::2]
    y[0] = 0
    return (row * row).sum() + y.sum()


def kinks(xp, x, w):
    flat = x - x[0, 0]
    return abs(flat).sum() + xp.maximum(flat, w * 0).sum() + xp.amax(xp.stack([x, x, w * 0]))


def matrices(xp, x, w):
    square = x @ x.T + w @ w.T
    return xp.linalg.solve(square, w).sum() + xp.linalg.cholesky(square).sum() + xp.linalg.slogdet(square)[1]


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("program", [network, writes_and_views, kinks, matrices])
def test_gradients_agree(program, compiled):
    ours = [autograd.Parameter(sample(3, 4, seed=seed)) for seed in (0, 1)]
    theirs = [torch.tensor(sample(3, 4, seed=seed), requires_grad=True) for seed in (0, 1)]
    (jit(program) if compiled else program)(np, *ours).backward()
    program(torch, *theirs).backward()
    np.testing.assert_allclose([x.grad.numpy() for x in ours], [x.grad.numpy() for x in theirs], rtol=1e-8, atol=1e-12)


def story(library):
    """What hooks and a custom function see, in order."""
    log, x = [], library.Parameter(library.array([1.0, 2.0]))

    class Pair(library.Function):
        @staticmethod
        def forward(ctx, a, b):
            log.append(ctx.needs_input_grad)
            return a * 2, a * 3

        @staticmethod
        def backward(ctx, first, second):
            log.append((first.tolist(), second.tolist()))
            return first + second, None

    used, unused = Pair.apply(x, 1)
    used.retain_grad()
    used.register_hook(lambda g: g * 10)
    unused.register_hook(log.append)
    x.register_hook(lambda g: log.append(g.tolist()))
    (used.sum() + x.sum()).backward()
    return log, used.grad.tolist(), x.grad.tolist(), type(used.grad_fn).__name__


def test_hooks_and_functions_agree():
    ours = SimpleNamespace(Parameter=autograd.Parameter, Function=autograd.Function, array=np.array)
    theirs = SimpleNamespace(Parameter=torch.nn.Parameter, Function=torch.autograd.Function, array=torch.tensor)
    assert story(ours) == story(theirs)

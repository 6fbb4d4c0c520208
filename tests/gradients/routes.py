"""Every way to take a gradient. Each case takes one of them in turn, or all with JITFRONT_TEST_EVERY_ROUTE=1."""

import itertools
import os

import numpy as np
import pytest

from jitfront import grad, jit, vjp
from jitfront.autograd import Parameter

MODES = ("PSJit", "PIJit")


def compiled(function, mode):
    return jit(function, mode=mode, fullgraph=True, recompile_limit=1000)  # the cases share wrappers


def by_grad(function, mode):
    return grad(compiled(function, mode))


def by_vjp(function, mode):
    jitted = compiled(function, mode)
    return lambda x, *rest: vjp(jitted, x, *rest)[1](1.0)[0]


def by_backward(function, mode):
    jitted = compiled(function, mode)

    def gradient(x, *rest):
        jitted(tensor := Parameter(x.copy()), *rest).backward()
        return tensor.grad.numpy()

    return gradient


def _cases(names, options):
    if os.environ.get("JITFRONT_TEST_EVERY_ROUTE"):
        return [(name, *option) for name in names for option in options]
    return [(name, *option) for name, option in zip(names, itertools.cycle(options))]


def each_route(names):
    options = list(itertools.product((by_grad, by_vjp, by_backward), MODES))
    return pytest.mark.parametrize(("name", "route", "mode"), _cases(names, options))


def each_mode(names):
    return pytest.mark.parametrize(("name", "mode"), _cases(names, [(mode,) for mode in MODES]))


def hessian_times(function, mode):
    """A function of a point and a direction."""
    gradient = grad(compiled(function, mode))
    return grad(compiled(lambda x, direction: np.sum(gradient(x) * direction), mode))

"""Every way to take a gradient. Each case takes some of them in turn, or all with JITFRONT_TEST_EVERY_ROUTE=1."""

import itertools
import os

import numpy as np
import pytest

from jitfront import grad, jit, jvp, vjp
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


def _by_units(slope, x):
    """A gradient, from the derivative along each axis."""
    return np.reshape([slope(unit.reshape(x.shape)) for unit in np.eye(x.size, dtype=x.dtype)], x.shape)


def by_jvp(function, mode):
    jitted = compiled(function, mode)

    def gradient(x, *rest):
        return _by_units(lambda unit: jvp(jitted, (x, *rest), (unit, *map(np.zeros_like, rest)))[1], x)

    return gradient


def _cases(names, options):
    if os.environ.get("JITFRONT_TEST_EVERY_ROUTE"):
        return [(name, *option) for name in names for option in options]
    return [(name, *option) for name, option in zip(names, itertools.cycle(options))]


def each_route(names):
    """Each case takes forward mode, and one of the ways into reverse mode."""
    reverse, forward = (list(itertools.product(x, MODES)) for x in ((by_grad, by_vjp, by_backward), [by_jvp]))
    return pytest.mark.parametrize(("name", "route", "mode"), _cases(names, reverse) + _cases(names, forward))


def each_mode(names):
    return pytest.mark.parametrize(("name", "mode"), _cases(names, [(mode,) for mode in MODES]))


def hessian_times(function, mode):
    """A function of a point and a direction."""
    gradient = grad(compiled(function, mode))
    return grad(compiled(lambda x, direction: np.sum(gradient(x) * direction), mode))


def jvp_of_grad(function, mode):
    gradient = grad(compiled(function, mode))
    return lambda x, direction: jvp(gradient, (x,), (direction,))[1]


def _slope(function, mode):
    jitted = compiled(function, mode)
    return compiled(lambda x, direction: jvp(jitted, (x,), (direction,))[1], mode)


def grad_of_jvp(function, mode):
    return grad(_slope(function, mode))


def jvp_of_jvp(function, mode):
    return by_jvp(_slope(function, mode), mode)


def each_composition(names):
    """The four ways to multiply by a Hessian."""
    options = list(itertools.product((hessian_times, jvp_of_grad, grad_of_jvp, jvp_of_jvp), MODES))
    return pytest.mark.parametrize(("name", "route", "mode"), _cases(names, options))

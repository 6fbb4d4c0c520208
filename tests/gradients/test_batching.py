"""Generated programs in each layout of lanes, against the plain loop and against single derivatives."""

import math
import os

import numpy as np
import pytest
from evaluated import Evaluated
from gradients.differences import sample
from gradients.test_generated import SIZE, RoughWriter, written

from jitfront import grad, hessian, jacobian, jit, jvp, vmap
from jitfront.autograd.compiled import jacobians
from jitfront.ir.batching import factoring, plan, preaccumulation, strips

SEEDS = range(int(os.environ.get("JITFRONT_TEST_PROGRAMS", "3")))
PICKS = np.array([4, 1, 4])
POINT = sample(SIZE).round(1), sample(SIZE, seed=1).round(1), sample(3, SIZE), 0.7

pytestmark = pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning", "ignore::RuntimeWarning")


def force(monkeypatch, layout):
    """Batch whatever can be, in strips of a few lanes, and take each kernel to be large.

    "constant" is innermost too, in one strip for a batch of 7.
    """
    monkeypatch.setattr(strips, "choose", lambda *given: plan.choose(*given[:-1], True))
    monkeypatch.setattr(plan, "_MANY_LANES", 8 if layout == "constant" else 2)
    monkeypatch.setattr(plan, "_SHORT", 0 if layout == "outermost" else math.inf)
    monkeypatch.setattr(preaccumulation, "_LEAST_ELEMENTS", 0)
    if layout == "outermost":
        monkeypatch.setattr(factoring, "_LEAST_SIDE", 0)
        monkeypatch.setattr(factoring, "_LEAST_PRODUCT", 0)


@pytest.fixture
def case(seed, tmp_path, monkeypatch):
    """A program that leaves its arguments alone, and a way to run compiled code."""
    program = written(RoughWriter(seed, 2 if seed % 5 == 2 else 1), tmp_path)["f"]
    force(monkeypatch, ("outermost", "innermost", "constant")[seed % 3])

    def function(x, y, m, s, n):
        x, m = x.copy(), m.copy()
        return program(x, y.copy(), m, s, PICKS, n), x * m

    def run(caller, *arguments):
        mode, dynamic = ("PSJit", "PIJit")[seed % 2], seed % 4 == 1
        if seed % 7 == 0:
            return jit(caller, mode=mode, fullgraph=True, dynamic=dynamic, recompile_limit=len(SEEDS))(*arguments)
        return Evaluated(caller, mode, True, dynamic)(*arguments)

    return function, run


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_vmap_is_the_loop(seed, case):
    (function, run), (x, y, m, _) = case, POINT

    def loss(x, y, m, s, n):
        return function(x, y, m, s, n)[0]

    def both(xs, y, m, ss, n):
        axes = 0, None, None, 0, None
        each = [grad(loss, 2)(xs[k], y, m, ss[k], n) for k in range(len(xs))]
        return vmap(function, axes)(xs, y, m, ss, n), vmap(grad(loss, 2), axes)(xs, y, m, ss, n), np.stack(each)

    xs, ss = x * sample(7, SIZE), sample(7)
    results, gradients, expected = run(both, xs, y, m, ss, 3)
    for found, plain in zip(results, zip(*(function(x, y, m, s, 3) for x, s in zip(xs, ss)))):
        assert_close(found, plain)
    assert_close(gradients, expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_jacobian_times_a_direction_is_the_tangent(seed, case, monkeypatch):
    (function, run), places = case, (0,) if seed % 3 == 2 else (0, 1, 2, 3)
    monkeypatch.setattr(jacobians, "prefers_columns", lambda _: seed % 4 < 3)

    def both(point, direction, n):
        def plain(*x):
            return function(*x, n)

        def loss(*x):
            return plain(*x)[0]

        if seed % 5 in (0, 1) and seed % 2:
            return hessian(loss, places)(*point), jvp(grad(loss, places), point, direction)[1]
        return jacobian(plain, places)(*point), jvp(plain, point, direction)[1]

    direction = [sample(*np.shape(x), seed=2, low=-1, high=1) * (k in places) for k, x in enumerate(POINT)]
    blocks, tangents = run(both, POINT, (*direction[:3], float(direction[3])), 3)
    for row, tangent in zip(blocks, tangents, strict=True):
        assert_close(sum(np.tensordot(block, d, np.ndim(d)) for block, d in zip(row, direction)), tangent)

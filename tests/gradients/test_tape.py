"""What the forward pass saves: nothing that it can prove to survive, and all the rest."""

import os
import random
import resource

import numpy as np
import pytest
from gradients.differences import check, sample

from jitfront import explain, grad, jit


def saves(function, *arguments, **options):
    return "list_append" in explain(grad(jit(function, **options)), *arguments).ir


def elimination(a):
    a = a.copy()
    for k in range(len(a)):
        for i in range(k + 1, len(a)):
            a[i, k + 1 :] -= a[i, k] / a[k, k] * a[k, k + 1 :]
    return np.log(a.diagonal()).sum()


def trajectory(a):
    u = a.copy()
    for t in range(len(u) - 1):
        u[t + 1] = u[t] * u[t] - u[t, ::-1]
    return u.sum()


def backwards(a):
    u = a.copy()
    for t in range(len(u) - 2, -1, -1):
        u[t] = u[t + 1] * a[t]
    return u.sum()


def revisits_rows(a):
    u = a.copy()
    for _ in range(2):
        for t in range(len(u) - 1):
            u[t + 1] = u[t] * u[t] / 4
    return u.sum()


def reads_ahead(a):
    u = a.copy()
    for t in range(len(u) - 1):
        u[t] = u[t + 1] * u[t + 1]
    return u.sum()


A = sample(9, 9, high=0.9) + np.eye(9) / 2


@pytest.mark.parametrize("function", [elimination, trajectory, backwards])
def test_elements_that_no_later_write_reaches_are_not_saved(function, mode):
    check(function, (A,), mode=mode, fullgraph=True)
    assert not saves(function, A, mode=mode)


@pytest.mark.parametrize("function", [revisits_rows, reads_ahead])
def test_those_that_one_reaches_are(function, mode):
    check(function, (A,), mode=mode, fullgraph=True)
    assert saves(function, A, mode=mode)


@pytest.mark.parametrize("seed", range(int(os.environ.get("JITFRONT_TEST_PROGRAMS", 6))))
def test_generated_nests_of_loops(seed):
    pick = random.Random(seed).choice

    def index(*counters):
        return f"{pick([*counters, *counters, f'4 - {counters[-1]}', '2'])} + {pick([0, 0, 1, 2])}"

    def element():
        return f"u[{index('i', 'j')}, {index('i', 'j')}]"

    def row(length):
        start = index("i", "j")
        parts = [index("i", "j"), f"{start} : {start} + {length}"]
        return f"u[{', '.join(pick([parts, parts[::-1]]))}]"

    def statement():
        length = pick(["2", "i", "j", "4 - i"])
        vector, dot = f"{row(length)} * {pick([element(), row(length)])}", f"{row(length)} @ {row(length)}"
        return pick(
            [f"{element()} = {element()} * {element()}", f"{row(length)} = {vector}", f"{element()} = {dot} / 4"]
        )

    source = f"""def f(a):
    u = a.copy()
    for i in range({pick(["4", "3, -1, -1"])}):
        for j in range({pick(["4", "i", "i + 1, 4", "3, i, -1"])}):
            {statement()}
            {pick(["pass", statement()])}
    return (u * a).sum()"""
    print(source)
    exec(source, namespace := {})
    check(namespace["f"], (sample(11, 11, low=0.9, high=1),), mode="PIJit", dynamic=seed % 3 == 0)


def test_an_element_is_saved_once():
    def f(x):
        s = x * x
        for _ in range(3):
            s = np.array([x[0] * s[0] * s[1], x[1] * s[1] * s[0] - s[0] * s[0]])
        return s.sum()

    check(f, (sample(2),), fullgraph=True)
    assert "list<f64, f64> = list_new" in explain(grad(f), sample(2)).ir


def test_a_gradient_that_is_replaced_is_not_cleared_first():
    def f(x):
        u = x.copy()
        for _ in range(3):
            u[1:] = x[1:] - u[1:]
        return u @ u

    check(f, (sample(20),), fullgraph=True)
    assert "yield 0.0" not in explain(grad(f), sample(20)).ir


def test_a_quotient_of_subnormal_numbers():
    tiny = np.full(2, 1e-310)
    np.testing.assert_allclose(grad(lambda p: (tiny * np.log(p) + p / tiny * tiny).sum())(tiny), [2, 2])


@pytest.mark.parametrize("size", [2000, 10_000])
def test_a_tape_reuses_the_pages_of_the_call_before(size):
    def f(u):
        for _ in range(200):
            u = u * u
        return u.sum()

    gradient, u = grad(jit(f, parallel=False, dynamic=True)), np.ones(size)
    for _ in range(3):
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        assert gradient(u)[0] == 2.0**200
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 200

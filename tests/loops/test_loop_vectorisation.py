"""A loop with independent iterations becomes an axis of its kernels."""

import warnings

import numpy as np
import pytest
from optimised import outline
from oracle import agree

from jitfront import jit
from jitfront.ir.transforms.loop_vectorisation import vectorise_loops

random = np.random.default_rng(0).random


def relax(u, v):
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            v[i, j] = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]


def pool(x, out):
    for i in range(out.shape[0] // 2):
        for j in range(out.shape[1] // 2):
            out[i, j] = x[2 * i : 2 * i + 2, 2 * j : 2 * j + 2].max()


def eliminate(a, b):
    for i in range(len(a)):
        for j in range(i, len(a)):
            a[i, j] -= a[i, :i] @ b[:i, j] + a[:i, j].sum()


def project(a, b):
    for j in range(1, a.shape[1]):
        weight = a[:, 0] @ a[:, j]
        b[0, j] = weight
        a[:, j] -= weight * a[:, 0]


def swap_columns(a, b):
    for j in range(a.shape[1]):
        corner = a[0, j]
        a[:, j] = b[:, j]
        b[:, j] = corner


def scale_by_first(a, b):
    for i in range(len(a)):
        first = a[i, 0]
        for j in range(a.shape[1]):
            a[i, j] /= first


def backwards(a, b):
    for i in range(len(a) - 1, -1, -1):
        a[i, ::-1] = b[i] + i


def running(a, b):
    for i in range(1, len(a)):
        a[i] = a[i - 1] + b[i]


def looks_ahead(a, b):
    for i in range(len(a) - 1):
        a[i] = a[i + 1] + b[i]


def transposes(a, b):
    for i in range(len(a)):
        a[i, :] = a[:, i] + b[i]


def overlapping_windows(a, b):
    for i in range(len(a) - 1):
        a[i : i + 2, 0] += b[i, 0]


def one_place(a, b):
    for i in range(len(a)):
        a[0, 0] += b[i, 0]


def scatters(a, b):
    for i in range(len(a)):
        a[int(b[i, 0] * 3), 0] += 1


def ragged(a, b):
    for i in range(len(a)):
        a[i, :i] = b[i, :i]


def two_passes(a, b):
    for i in range(len(a)):
        a[i] += 1
        b[i] *= a[i]


def calls(size=20):
    def shifted():
        memory = np.random.default_rng(1).random((size + 1, size))
        return memory[:-1], memory[1:]

    same = lambda: (np.random.default_rng(2).random((size, size)),) * 2  # noqa: E731
    sizes = [(size, size), (0, 0), (1, 1), (9, 9), (9, 5), (5, 9)]
    return [*((random((m, m)), random((n, n))) for m, n in sizes), shifted, same]


@pytest.mark.parametrize(
    ("function", "before", "after"),
    [
        (relax, "for(for(store))", "fill"),
        (pool, "for(for(store))", "fill"),
        (eliminate, "for(for(reduce reduce store))", "for(fill)"),
        (project, "for(reduce store fill)", "map fill fill"),
        (swap_columns, "for(fill fill)", "map fill fill"),
        (scale_by_first, "for(for(store))", "fill"),
        (backwards, "for(fill)", "fill"),
    ],
)
def test_vectorises(function, before, after):
    assert outline(function, *calls()[0], without=[vectorise_loops]) == before
    assert outline(function, *calls()[0]) == after
    agree(function, *calls())


@pytest.mark.parametrize(
    "function", [running, looks_ahead, transposes, overlapping_windows, one_place, scatters, ragged, two_passes]
)
def test_leaves_alone(function):
    assert outline(function, *calls()[0]).startswith("for(")
    agree(function, *calls(), modes=["PSJit"])


@pytest.mark.parametrize("function", [relax, backwards])
def test_vectorises_with_symbolic_sizes(function):
    assert outline(function, *calls()[0], dynamic=True) == "fill"


def test_rows_that_share_memory_stay_in_order():
    def increment(a):
        for i in range(len(a)):
            a[i] += 1

    windows = lambda: (np.lib.stride_tricks.sliding_window_view(np.zeros(40), 20, writeable=True),)  # noqa: E731
    assert outline(increment, *windows()) == "for()"  # the write is left to NumPy
    agree(increment, windows)


def ring_means(data, radius):
    means = np.zeros(16)
    for i in range(16):
        means[i] = data[(i / 16 <= radius) & (radius < (i + 1) / 16)].mean()
    return means


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_warning_does_not_stop_it_and_is_still_issued(mode, dynamic):
    data, radius = random(1000), np.linspace(0, 0.999, 1000)
    assert outline(ring_means, data, radius, dynamic=dynamic) == "map reduce for(store) fill"
    compiled, hollow = jit(ring_means, mode=mode, fullgraph=True, dynamic=dynamic), np.maximum(radius, 0.1)
    with warnings.catch_warnings(record=True) as issued:
        np.testing.assert_allclose(compiled(data, radius), ring_means(data, radius))
        assert not issued
        got = compiled(data, hollow)
        assert sum("Mean of empty slice" in str(x.message) for x in issued) == 1
        np.testing.assert_allclose(got, ring_means(data, hollow))


def normalise_columns(a, b):
    for j in range(a.shape[1]):
        b[0, j] = 1
        total = a[:, j].sum()
        if total < 0:
            raise ValueError
        a[:, j] /= total


def gathers_rows(a, b):
    order = (b[:, 0] * 10).astype(np.int64)
    for i in range(len(a)):
        a[i] = b[order[i]]


def checks_what_it_wrote(a, b):
    for j in range(a.shape[1]):
        a[:, j] += b[:, j]
        if a[:, j].sum() < 0:
            raise ValueError


def check_guards_a_check(a, b):
    order = (b[:, 0] * 10).astype(np.int64)
    for i in range(len(a)):
        if b[order[i]].sum() < 0:
            raise ValueError
        a[i] = 0


def ends_only_by_failing(a, b):
    for i in range(10**15):
        a[i] = np.exp(b[0] * i)[b[1] > 0.5].mean()


def failing_calls():
    negative = random((70, 70))
    negative[:, 40] = negative[40] = -(10**9)
    return [(random((70, 70)), random((70, 70))), (negative, negative.copy()), (random((0, 0)), random((0, 0)))]


@pytest.mark.parametrize(
    ("function", "after"),
    [(normalise_columns, "map reduce for(store fill) fill fill"), (gathers_rows, "map reduce for(fill) fill")],
)
def test_a_failed_check_leaves_the_writes_before_it(function, after):
    assert outline(function, *failing_calls()[0]) == after
    agree(function, *failing_calls())


@pytest.mark.parametrize("function", [checks_what_it_wrote, check_guards_a_check, ends_only_by_failing])
def test_checks_that_cannot_move_ahead(function):
    first = failing_calls()[0]
    assert outline(function, *first) == outline(function, *first, without=[vectorise_loops])
    agree(function, *failing_calls()[:2], modes=["PSJit"])

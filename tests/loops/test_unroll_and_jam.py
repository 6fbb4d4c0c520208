"""A loop's products with one large array are done for several iterations at once."""

import numpy as np
import pytest
from optimised import outline
from oracle import agree

from jitfront.codegen.schedule import heuristics
from jitfront.ir import target
from jitfront.ir.transforms import unroll_and_jam
from jitfront.ir.transforms.unroll_and_jam import jam_reductions


@pytest.fixture(autouse=True)
def small_caches(monkeypatch):
    monkeypatch.setattr(target, "GENERIC", target.Target(l1_cache=1000, l2_cache=1000))
    monkeypatch.setattr(unroll_and_jam, "_OUTGROWS_CACHE", 1)
    monkeypatch.setattr(unroll_and_jam, "_LEAST_TERMS", 12)
    monkeypatch.setattr(heuristics, "_WORTH_JAMMING", 1)
    monkeypatch.setattr(heuristics, "_STAYS_IN_CACHE", 0)


def upper_triangle(a, out):
    for i in range(len(a)):
        out[i:, i] = out[i, i:] = a[:, i] @ a[:, i:] / 2


def above_the_diagonal(a, out):
    for i in range(len(a)):
        out[i, i + 1 :] = a[i] @ a[:, i + 1 :]


def below_the_diagonal(a, out):
    for i in range(len(a)):
        out[i, :i] = ((a[:i] - a[i]) ** 2).sum(1)


def from_the_end(a, out):
    for i in range(len(a) - 1, -1, -1):
        out[i, i:] = np.abs(a[i:] - a[i]).max(1)


def recurrent(a, out):
    state = np.zeros(len(a))
    for i in range(len(a)):
        state = (a[i] @ a + state @ a) % 7
        out[i] = state
    return state


def two_layers(a, out):
    total = 0.0
    for i in range(len(a)):
        hidden = (a @ (a[i] - a[i].max())) % 5
        total += (hidden @ a).max() + hidden.sum()
    return total


def fails_on_the_way(a, out):
    for i in range(len(a)):
        out[i] = a[i] @ a
        if i == 11:
            raise ValueError


def writes_the_matrix(a, out):
    for i in range(len(a)):
        a[i] = (a[i] @ a) % 7


def writes_the_vector(a, out):
    for i in range(len(a) - 1):
        out[i + 1] = (out[i] @ a) % 7


def changes_its_copy(a, out):
    for i in range(len(a)):
        row = a[i] + 1
        row[0] = out[i - 1, 0] % 3
        out[i] = row @ a


def index_from_data(a, out):
    for i in range(len(a)):
        out[i, :i] = a[int(a[i, 0]) * 5] @ a[:, :i]


def stops_early(a, out):
    for i in range(len(a)):
        out[i] = a[i] @ a
        if out[i, 0] > 150:
            break


def more_terms_each_iteration(a, out):
    for i in range(len(a)):
        out[i] = a[i, :i] @ a[:i]


def skips_places(a, out):
    for i in range(len(a) // 2):
        out[i, 2 * i :] = a[i] @ a[:, 2 * i :]


def arguments(size, other=None, overlap=False):
    def make():
        a = np.random.default_rng(size).integers(0, 6, (size, size)).astype(float)
        return a, a if overlap else np.ones((size if other is None else other,) * 2)

    return make


CALLS = [*map(arguments, (27, 16, 41, 9, 1, 0)), arguments(27, 13), arguments(6, overlap=True)]


@pytest.mark.parametrize(
    ("function", "before", "after"),
    [
        (upper_triangle, "for(fill map fill fill)", "for(map map for(map fill fill))"),
        (above_the_diagonal, "for(fill)", "for(map for(fill))"),
        (below_the_diagonal, "for(fill)", "for(map for(fill))"),
        (from_the_end, "for(fill)", "for(map for(fill))"),
        (recurrent, "for(map fill)", "for(map for(map fill))"),
        (two_layers, "for(reduce map reduce reduce)", "for(map map map for(map reduce reduce))"),
        (fails_on_the_way, "for(fill)", "for(map for(fill))"),
    ],
)
def test_jams(function, before, after):
    assert outline(function, *CALLS[0](), without=[jam_reductions]) == before
    assert outline(function, *CALLS[0]()) == after
    agree(function, *CALLS)


@pytest.mark.parametrize("function", [upper_triangle, below_the_diagonal])
def test_jams_with_symbolic_sizes(function):
    assert "map for(" not in outline(function, *CALLS[0](), dynamic=True, without=[jam_reductions])
    assert "map for(" in outline(function, *CALLS[0](), dynamic=True)


def test_short_reductions_of_unknown_length_keep_their_loop():
    def project(x, w):
        state = np.zeros(w.shape[1])
        for _ in range(2):
            for row in x:
                np.maximum(row @ w, state - 1, out=state)
        return state

    calls = [(np.arange(20.0 * n).reshape(20, n) % 7, np.arange(30.0 * n).reshape(n, 30) % 5) for n in (15, 3, 12, 11)]
    assert outline(project, *calls[0], dynamic=True) == "for(parallel(for(for(fill) for(map for(fill)))))"
    agree(project, *calls, dynamic=True)


@pytest.mark.parametrize(
    "function",
    [
        writes_the_matrix,
        writes_the_vector,
        changes_its_copy,
        index_from_data,
        stops_early,
        more_terms_each_iteration,
        skips_places,
    ],
)
def test_leaves_alone(function):
    assert outline(function, *CALLS[0]()) == outline(function, *CALLS[0](), without=[jam_reductions])
    agree(function, *CALLS, modes=["PSJit"])


def test_leaves_a_matrix_that_stays_in_the_cache(monkeypatch):
    monkeypatch.undo()
    assert outline(upper_triangle, *arguments(100)()) == "parallel(fill map fill fill)"

"""Statements that share an axis run tile by tile."""

import numpy as np
import pytest
from optimised import outline
from oracle import agree

from jitfront.ir import target
from jitfront.ir.transforms import tiling, tiling_plan
from jitfront.ir.transforms.node_splitting import split_nodes

random = np.random.default_rng(0).random


@pytest.fixture(autouse=True)
def small_cache(monkeypatch):
    """So that small arrays make many tiles."""
    for name in ("_WORTH_A_LOOK", "_WORTH_THREADS", "_LEAST_SUMMED_ROWS"):
        monkeypatch.setattr(tiling_plan, name, 16)
    monkeypatch.setattr(target, "GENERIC", target.Target(l1_cache=1000, l2_cache=4000))
    monkeypatch.setattr(tiling_plan, "_OUTGROWS_CACHE", 1)
    monkeypatch.setattr(tiling, "_GROUP_ROWS", 16)
    for module in (tiling, tiling_plan):
        monkeypatch.setattr(module, "ROW_PIECE", 8)


def softmax(a, b):
    e = np.exp(a - a.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def both_products(a, b):
    b[0] += a.T @ np.tanh(a @ b[1].copy())


def gradient_and_loss(a, b):
    error = np.tanh(a @ b[0]) - b[:, 0]
    loss = (error * error).sum()
    return loss, error @ a, error


def along_columns(a, b):
    for j in range(1, a.shape[1]):
        step = np.exp(-a[:, j - 1])
        a[:, j] += step
        b[:, j] = b[:, j - 1] * step


def over_time(a, b):
    for _ in range(5):
        a += b
        b *= np.cos(a)


def mixes_rows(a, b):
    for j in range(1, a.shape[1]):
        a[1:, j] += a[:-1, j - 1]


def needs_a_total(a, b):
    for j in range(1, a.shape[1]):
        a[:, j] += a[:, j - 1] / a[:, j - 1].sum()


def reads_one_element(a, b):
    for j in range(1, a.shape[1]):
        a[:, j] += a[3, j - 1]


def reads_the_finished_sum(a, b):
    mean = a.sum(axis=0)
    b[:] = a[::-1, ::-1] - mean[::-1]
    return mean


def may_fail_midway(a, b):
    for j in range(1, a.shape[1]):
        a[:, j] += a[:, j - 1]
        b[:, int(b[0, 0] * j * 3)] = 1


def calls():
    def shifted():
        memory = np.random.default_rng(1).random((102, 24))
        return memory[:-1], memory[1:]

    return [*((random(shape), random(shape)) for shape in [(101, 24), (96, 24), (1, 24), (0, 24), (37, 2)]), shifted]


@pytest.mark.parametrize(
    ("function", "after"),
    [
        (softmax, "parallel(map fill map fill)"),
        (both_products, "parallel(for(map fill fill)) fill"),
        (gradient_and_loss, "parallel(for(fill fill reduce store fill)) reduce map"),
        (along_columns, "parallel(for(map fill fill))"),
        (over_time, "parallel(for(fill fill))"),
    ],
)
def test_tiles(function, after):
    assert "parallel" not in outline(function, *calls()[0], without=[tiling.tile])
    assert outline(function, *calls()[0]) == after
    assert "parallel" in outline(function, *calls()[0], dynamic=True)
    agree(function, *calls())
    agree(function, calls()[1], modes=["PSJit"], dynamic=False)


@pytest.mark.parametrize(
    "function", [mixes_rows, needs_a_total, reads_one_element, reads_the_finished_sum, may_fail_midway]
)
def test_leaves_alone(function):
    assert "parallel" not in outline(function, *calls()[0])
    agree(function, *calls(), modes=["PSJit"])


def test_rows_that_would_be_one_tile_are_left_whole(monkeypatch):
    def along_rows(a, b):
        for i in range(1, len(a)):
            a[i] += np.exp(-a[i - 1]) * b[i]

    assert "parallel" in outline(along_rows, *calls()[0])
    monkeypatch.setattr(tiling_plan, "ROW_PIECE", 24)
    assert "parallel" not in outline(along_rows, *calls()[0])


def weighted_rows(a, b):
    return b[:, 0] @ a


def test_threads_share_a_sum_of_few_columns_by_rows(monkeypatch):
    assert outline(weighted_rows, *calls()[0]) == "fill map"
    monkeypatch.setattr(tiling_plan, "_WORTH_SHARING", 1000)
    assert outline(weighted_rows, *calls()[0]) == "parallel(for(fill fill)) map"
    assert outline(weighted_rows, random((20, 300)), random((20, 300))) == "fill map"
    agree(weighted_rows, *calls())


def shortest_paths(a):
    for k in range(len(a)):
        a[:] = np.minimum(a, a[:, k, None] + a[k] - 0.3)


def test_a_fill_copies_the_row_and_column_that_it_overwrites():
    assert outline(shortest_paths, random((40, 40)), without=[split_nodes]) == "for(fill)"
    assert outline(shortest_paths, random((40, 40))) == "for(map map fill)"
    assert outline(shortest_paths, random((9, 9))) == "for(fill)"
    agree(shortest_paths, *((random((n, n)),) for n in (40, 41, 1, 0)))


def test_an_empty_fill_copies_nothing():
    def update(a, start):
        a[:start] += a[a.shape[0] - 1 :].sum(axis=0) * a[:start, :1]

    agree(update, *((random((n, 40)), start) for n, start in [(40, 30), (40, 0), (0, 0)]), dynamic=True)

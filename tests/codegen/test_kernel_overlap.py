"""A fill acts as if all its loads came first, and pays for a copy only when it must."""

import itertools

import numpy as np
import pytest
from kernel_graphs import CONSTANT, KNOWLEDGE, STRIDED, Kernels, along, assert_identical, elementwise, like, window

from jitfront.codegen.llvm.lower.context import LoweringContext
from jitfront.ir.evaluate import evaluate
from jitfront.ir.types import F64


def assert_in_place(run, shape, arguments=lambda whole: [whole]):
    actual, expected = (np.arange(np.prod(shape), dtype=float).reshape(shape) % 1009 for _ in range(2))
    run(*arguments(actual))
    evaluate(run.graph, *arguments(expected))
    assert_identical(actual, expected)


def assign(b, target, source):
    b.fill(target, lambda at: b.add(b.cast(b.load(source, at), F64), like(b.load(target, at), 0.5)))


@pytest.mark.parametrize("is_heavy", [False, True])
def test_arguments_that_overlap_in_any_way(is_heavy):
    def write(b, out, x):
        b.fill(out, lambda at: b.apply("fmod" if is_heavy else "add", v := b.load(x, at), like(v, 700)))

    run = Kernels(write, np.ones(2), np.ones(2), known=STRIDED)
    for length, shift, step, other in itertools.product((0, 1, 2, 19), range(-20, 21), (1, -1, 2), (1, -1, 2)):
        assert_in_place(run, 200, lambda a: [a[100::step][:length], a[100 + shift :: other][:length]])  # noqa: B023


def test_windows_of_one_matrix():
    def write(b, a, rows, columns, *corners):
        sizes = [b.bounded(size, 0, 99) for size in (rows, columns)]
        target, source = (
            window(b, a, (i, sizes[0], di), (j, sizes[1], dj)) for i, j, di, dj in (corners[:4], corners[4:])
        )
        assign(b, target, source)

    run, rng = Kernels(write, np.ones((2, 2)), *[0] * 10), np.random.default_rng(0)
    for _ in range(1500):
        sizes, corners = rng.integers(0, [5, 11]).tolist(), []
        for _ in range(2):
            steps = rng.choice([1, 1, 1, 2, -1], 2).tolist()
            spans = [max(size - 1, 0) * step for size, step in zip(sizes, steps)]
            corners += [int(rng.integers(max(-x, 0), n - max(x, 0))) for x, n in zip(spans, (8, 20))] + steps
        assert_in_place(run, (8, 20), lambda a: [a, *sizes, *corners])  # noqa: B023


def rank_one_update(b, a):
    rest = (3, 17, 1)
    corner = window(b, a, rest, rest)
    column, row = window(b, a, rest, 2), window(b, a, 2, rest)
    b.fill(corner, lambda at: b.subtract(b.load(corner, at), b.multiply(b.load(column, at[:1]), b.load(row, at[1:]))))


def scaled_by_its_first(b, a):
    b.fill(a, lambda at: b.multiply(b.load(a, at), b.load(a, [0, 3])))


HARMLESS = {
    "in place": lambda b, a: assign(b, *[window(b, a, (1, 9, 2), (2, 17, 1))] * 2),
    "another row": lambda b, a: assign(b, window(b, a, 3, (0, 20, 1)), window(b, a, 2, (0, 20, 1))),
    "another column": lambda b, a: assign(b, window(b, a, (0, 20, 1), 3), window(b, a, (19, 20, -1), 2)),
    "odd from even": lambda b, a: assign(b, *(window(b, a, (0, 20, 1), (j, 10, 2)) for j in (1, 0))),
    "rank-one update": rank_one_update,
    "one element": scaled_by_its_first,
    "its own total": lambda b, a: b.fill(a, lambda at: b.subtract(b.load(a, at), along(b, "add", a, (0, 1)))),
    "a new array": lambda b, a: assign(b, a, elementwise(b, lambda x: x, window(b, a, (19, 20, -1), (0, 20, 1)))),
}

HARMFUL = {
    "shifted": lambda b, a: assign(b, *(window(b, a, (i, 19, 1), (i, 19, 1)) for i in (1, 0))),
    "transposed": lambda b, a: b.fill(a, lambda at: b.load(a, at[::-1])),
    "column shifted": lambda b, a: assign(b, *(window(b, a, (i, 19, 1), 4) for i in (1, 0))),
    "row from column": lambda b, a: assign(b, window(b, a, 9, (0, 20, 1)), window(b, a, (0, 20, 1), 2)),
    "reversed": lambda b, a: assign(b, window(b, a, 0, (19, 20, -1)), window(b, a, 0, (0, 20, 1))),
    "its first row": lambda b, a: b.fill(a, lambda at: b.add(b.load(a, at), b.load(a, [0, at[1]]))),
    "clamped": lambda b, a: b.fill(a, lambda at: b.load(a, [b.apply("maximum", b.subtract(at[0], 1), 0), at[1]])),
    "column sums": lambda b, a: b.fill(a, lambda at: b.reduce("add", [b.dim(a, 0)], lambda k: b.load(a, [*k, at[1]]))),
    "through a reshape": lambda b, a: assign(
        b, window(b, b.reshape(a, [400]), (1, 20, 1)), window(b, a, 0, (0, 20, 1))
    ),
}


@pytest.mark.parametrize("known", KNOWLEDGE)
@pytest.mark.parametrize("name", [*HARMLESS, *HARMFUL])
def test_patterns(name, known):
    assert_in_place(Kernels({**HARMLESS, **HARMFUL}[name], np.ones((20, 20)), known=known, parallel=False), (20, 20))


@pytest.mark.parametrize("name", [*HARMLESS, "shifted"])
def test_harmless_patterns_need_no_copy(name, monkeypatch):
    copies = []
    monkeypatch.setattr(LoweringContext, "copy", lambda *arguments: copies.append(arguments))
    Kernels({**HARMLESS, **HARMFUL}[name], np.ones((20, 20)), known=CONSTANT)
    assert bool(copies) == (name in HARMFUL)


def test_the_same_bytes_as_another_type():
    run = Kernels(assign, np.ones(2), np.ones(2, np.int32))
    assert_in_place(run, 50, lambda a: [a, a.view(np.int32)[:50]])


def test_a_large_shift_on_threads():
    run = Kernels(assign, np.ones((2, 2)), np.ones((2, 2)), known=STRIDED)
    assert_in_place(run, (700, 500), lambda a: [a[1:, 1:], a[:-1, :-1]])

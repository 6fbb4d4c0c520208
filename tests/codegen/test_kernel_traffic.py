"""The schedules that spare the memory: shared passes, tiles, reads in parts, and stores that bypass the cache."""

import platform

import numpy as np
import pytest
from kernel_graphs import (
    CONSTANT,
    KNOWLEDGE,
    STREAMED_COLUMNS,
    STRIDED,
    SYMBOLIC,
    Kernels,
    along,
    elementwise,
    sample,
    set_caches,
    totals_in_memory,
    window,
)

from jitfront.codegen.schedule import launch
from jitfront.codegen.schedule.heuristics import JAM, choose_schedule
from jitfront.codegen.schedule.steps import Action
from jitfront.ir.arrays import ViewLayout
from jitfront.ir.builder import as_value
from jitfront.ir.builder import known as known_value


def product(transposed):
    def write(b, x, y):
        terms = b.dim(x, 1)

        def element(at):
            def term(k):
                return b.multiply(b.load(x, [at[0], *k]), b.load(y, [at[1], *k] if transposed else [*k, at[1]]))

            return b.reduce("add", [terms], term)

        return [b.map([b.dim(x, 0), b.dim(y, 0 if transposed else 1)], element)]

    return write


@pytest.fixture
def schedules(monkeypatch):
    """Those that are chosen during the test."""
    chosen = []
    monkeypatch.setattr(launch, "choose_schedule", lambda *x: chosen.append(choose_schedule(*x)) or chosen[-1])
    return chosen


def whole_numbers(*shape):
    return np.random.default_rng(shape).integers(-5, 6, shape).astype(float)


@pytest.mark.parametrize("known", KNOWLEDGE)
def test_rows_of_a_product_share_a_pass_over_the_matrix(known):
    x, y = whole_numbers(7, 70), whole_numbers(70, STREAMED_COLUMNS + 13)
    run = Kernels(product(False), x, y, known=known)
    assert totals_in_memory(run) == 2 * JAM  # each with its rounding error
    np.testing.assert_array_equal(run(x, y)[0], x @ y)


def test_a_matrix_in_the_cache_needs_no_totals_in_memory():
    run = Kernels(product(False), whole_numbers(70, 70), whole_numbers(70, 70), known=CONSTANT)
    assert not totals_in_memory(run)


@pytest.mark.parametrize(
    ("rows", "columns", "width"), [(9, 403, 20), (9, 100, None), (500, 403, None)], ids=["large", "cached", "tall"]
)
def test_tiles_keep_some_rows_of_a_large_matrix_in_the_cache(rows, columns, width, schedules):
    x, y = whole_numbers(rows, 205), whole_numbers(columns, 205)
    np.testing.assert_array_equal(Kernels(product(True), x, y, known=CONSTANT)(x, y)[0], x @ y.T)
    assert [each.tile and known_value(each.tile) for each in schedules] == [width]


def test_tiles_for_any_sizes():
    run = Kernels(product(True), whole_numbers(9, 20), whole_numbers(30, 20))
    for rows, columns, terms in [(9, 403, 205), (403, 9, 205), (3, 5, 0), (1, 1, 1), (2, 9, 5000), (0, 4, 4)]:
        x, y = whole_numbers(rows, terms), whole_numbers(columns, terms)
        np.testing.assert_array_equal(run(x, y)[0], x @ y.T)


def overwrite(b, x, out):
    inner = window(b, out, (1, 5, 1), (1, 300, 1))
    b.fill(inner, lambda at: b.add(b.load(x, at), b.load(x, at)))
    return []


def update(b, x, out):
    b.fill(out, lambda at: b.add(b.load(x, at), b.load(out, at)))
    return []


def make_new(b, x, out):
    new = b.alloc(x.array_type, b.shape(x))
    b.fill(new, lambda at: b.load(x, at))
    return [new, elementwise(b, b.add, x, x)]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only done there")
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16, np.uint8, bool])
@pytest.mark.parametrize(("columns", "rows_at_once"), [(303, 1), (320, JAM)])
def test_large_stores_bypass_the_cache_at_any_alignment(dtype, columns, rows_at_once, monkeypatch):
    set_caches(monkeypatch, last_cache=1000)
    x = sample((7, columns), dtype)
    run = Kernels(overwrite, x, x.copy(), known=CONSTANT)
    assert run.llvm.count("nontemporal") == rows_at_once and "sfence" in run.llvm
    for offset in range(65):
        memory = np.zeros(x.size + 65, dtype)
        run(x, memory[offset : offset + x.size].reshape(x.shape))
        expected = np.zeros_like(memory)
        expected[offset : offset + x.size].reshape(x.shape)[1:6, 1:301] = (x + x)[:5, :300]
        np.testing.assert_array_equal(memory, expected)
    same, expected = x.copy(), x.copy()
    expected[1:6, 1:301] = (x + x)[:5, :300]
    run(same, same)
    np.testing.assert_array_equal(same, expected)


@pytest.mark.parametrize(("write", "limit"), [(overwrite, 1 << 26), (update, 1000), (make_new, 1000)])
def test_other_stores_use_the_cache(write, limit, monkeypatch):
    set_caches(monkeypatch, last_cache=limit)
    assert "nontemporal" not in Kernels(write, sample((7, 303)), sample((7, 303)), known=CONSTANT).llvm


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, np.complex128])
@pytest.mark.parametrize("shape", [(700,), (1024,), (37, 41), (1_000_003,)])
@pytest.mark.parametrize("kind", ["add", "maximum"])
def test_a_huge_reduction_reads_several_parts_at_once(kind, shape, dtype, monkeypatch, schedules):
    def write(b, x):
        return [b.reduce(kind, b.shape(x), lambda at: b.load(x, at))]

    x = sample(shape, dtype)
    Kernels(write, x, known=CONSTANT)
    set_caches(monkeypatch, last_cache=1000)
    in_parts = Kernels(write, x, known=CONSTANT)
    if (kind, dtype) != ("maximum", np.complex128):  # which has no vectors
        assert [[*each[Action.INTERLEAVE].values()] for each in schedules] == [[], [8]]
    for place in range(0, x.size, x.size // 50):
        x.flat[place] = 9 + place % 1000
        assert in_parts(x)[0] == getattr(np, kind).reduce(x, axis=None)


@pytest.mark.parametrize(
    ("term", "known"),
    [
        (lambda b, x: b.apply("less", x, b.multiply(x, x)), CONSTANT),  # `any` stops early
        (lambda b, x: b.apply("exp", x), CONSTANT),
        (lambda b, x: b.apply("exp", x), SYMBOLIC),
    ],
)
def test_other_reductions_read_in_order(term, known, monkeypatch):
    def write(b, x):
        return [b.reduce("add", b.shape(x), lambda at: term(b, b.load(x, at)))]

    x = sample(1500)
    usual = Kernels(write, x, known=known)
    set_caches(monkeypatch, last_cache=1000)
    run = Kernels(write, x, known=known)
    assert run.llvm.count("load <") == usual.llvm.count("load <") > 0
    run.check(x, rtol=1e-12)


# What the launch decides for symbolic sizes


def test_the_launch_decides_to_read_in_parts(monkeypatch, schedules):
    set_caches(monkeypatch, last_cache=4000)
    run = Kernels(lambda b, x: [along(b, "add", x, (0,))], whole_numbers(9))
    assert schedules[0][Action.INTERLEAVE] and known_value(schedules[0].is_huge) is None
    for size in (0, 1, 127, 128, 499, 500, 501, 640, 5003, 1_000_003):
        x = whole_numbers(size)
        assert run(x)[0] == x.sum()


@pytest.mark.parametrize("dtype", [np.float64, np.uint8])
@pytest.mark.parametrize("known", [SYMBOLIC, STRIDED])
def test_the_launch_decides_to_store_past_the_cache(dtype, known, monkeypatch):
    def write(b, x, out):
        b.fill(out, lambda at: b.add(b.load(x, at), b.load(x, at)))

    set_caches(monkeypatch, last_cache=1000)
    run = Kernels(write, sample((2, 2), dtype), sample((2, 2), dtype), known=known)
    assert ("nontemporal" in run.llvm) == (known == SYMBOLIC and platform.machine() == "x86_64")
    for shape in [(1, 3), (3, 40), (1, 255), (1, 256), (4, 257), (400, 3), (2, 300_001)]:
        x = sample(shape, dtype)
        for offset in (0, 1, 7, 33):
            memory = np.ones(x.size + 64, dtype)
            expected = memory.copy()
            expected[offset : offset + x.size] = (x + x).ravel()
            run(x, memory[offset : offset + x.size].reshape(shape))
            np.testing.assert_array_equal(memory, expected)
    memory = sample(2001, dtype)
    expected = memory[:-1] + memory[:-1]
    run(memory[None, :-1], memory[None, 1:])
    np.testing.assert_array_equal(memory[1:], expected)


@pytest.mark.parametrize("dtype", [np.float64, np.int16])
def test_the_last_vector_repeats_elements_unless_they_are_updated(dtype, schedules):
    def write(b, x, out):
        doubled, new = elementwise(b, b.add, x, x), b.alloc(x.array_type, b.shape(x))
        b.fill(new, lambda at: b.load(x, at))
        update(b, x, out)
        return [doubled, new]

    run = Kernels(write, sample(3, dtype), sample(3, dtype))
    assert [bool(each[Action.SHIFT_INWARDS]) for each in schedules] == [True, True, False]
    for size in (*range(70), 1_000_003):
        x, out = sample(size, dtype), np.ones(size, dtype)
        np.testing.assert_array_equal([*run(x, out), out], [x + x, x, x + 1])


def test_the_launch_decides_to_stream(schedules):
    run = Kernels(lambda b, x: [along(b, "add", x, (0,))], whole_numbers(2, 2))
    assert schedules[0][Action.STREAM] and known_value(schedules[0].streams) is None
    for rows in (0, 1, 16, 17, 41):
        for columns in (1, 7, 8, 21, STREAMED_COLUMNS + 3, STREAMED_COLUMNS + 13):
            x = whole_numbers(rows, columns)
            np.testing.assert_array_equal(run(x)[0], x.sum(axis=0))


def test_a_column_is_stored_directly_unless_it_is_the_one_that_is_read():
    def write(b, x, target, source):
        rows = b.maximum(b.subtract(b.dim(x, 0), 1), 0)
        column = b.view(ViewLayout(x, [rows], [as_value(1), target], [(0, 0, as_value(1))]))
        b.fill(column, lambda at: b.load(x, [*at, source]))

    run = Kernels(write, whole_numbers(2, 2), 0, 0)
    for target, source in [(0, 1), (2, 1), (1, 1)]:
        x = whole_numbers(50, 3)
        expected = x.copy()
        expected[1:, target] = x[:-1, source]
        run(x, target, source)
        np.testing.assert_array_equal(x, expected)

"""Reductions: every schedule gives the right value, and sums are accurate and repeatable."""

import math
import re
from typing import get_args

import numpy as np
import pytest
from kernel_graphs import (
    CONSTANT,
    KNOWLEDGE,
    STREAMED_COLUMNS,
    STRIDED,
    Kernels,
    along,
    assert_identical,
    like,
    read_only,
    sample,
    totals_in_memory,
)
from native_graphs import output_of, start_python

from jitfront.codegen.schedule.heuristics import JAM, _Scheduler
from jitfront.ir.builder import as_value
from jitfront.ir.ops import Reducer
from jitfront.ir.types import SCALAR_TYPES

AXES = [(0, 1), (0,), (1,)]


def sums(b, x):
    return [along(b, "add", x, axes) for axes in AXES]


@pytest.mark.parametrize("type", [x for x in SCALAR_TYPES if x.name not in ("i16", "u32", "u64")], ids=str)
def test_every_kind_over_every_axis(type):
    def write(b, x):
        return [along(b, kind, x, axes) for kind in get_args(Reducer) for axes in AXES[1:]]

    run = Kernels(write, sample((2, 2), type.dtype), parallel=False)
    for shape in ((0, 3), (3, 0), (1, 1), (3, 9), (20, 37), (2, 150)):
        x = sample(shape, type.dtype)
        run.check(x)
        run.check(x + (x == 0) if type.kind in "biu" else np.sign(x.real - 4.5).astype(type.dtype))


@pytest.mark.parametrize("shape", [(50, 3), (3, 50), (9, 8), (13, 10), (40, 70), (1, 600), (600, 1)])
def test_constant_shapes(shape):
    x = sample(shape, np.float32)

    def write(b, x):
        heavy = [along(b, "add", x, axes, lambda v: b.apply("fmod", v, like(v, 5))) for axes in AXES]
        return [*sums(b, x), along(b, "maximum", x, (1,)), *heavy]

    Kernels(write, x, known=CONSTANT).check(x)


@pytest.mark.parametrize("is_heavy", [False, True])
def test_strides_tiles_and_tails(is_heavy):
    def write(b, x):
        return [along(b, "add", x, axes, lambda v: b.apply("fmod", v, like(v, 5)) if is_heavy else v) for axes in AXES]

    whole = read_only(sample((45, 2 * STREAMED_COLUMNS + 13)))
    run = Kernels(write, whole, known=STRIDED)
    for x in (whole, whole[::-2, ::-1], whole[:, ::3], whole[:17, :5], whole[:1], whole[:, :1], whole[:0]):
        run.check(x)
    run.check(np.broadcast_to(whole[:, :1], (45, 30)))


@pytest.mark.parametrize("known", KNOWLEDGE)
def test_several_axes(known):
    def write(b, x):
        return [along(b, "add", x, axes) for axes in ((0, 1), (0, 2), (1, 2), (1,), (2, 0, 1))]

    x = sample((5, 19, 41))
    Kernels(write, x, known=known, parallel=False).check(x)


def test_only_tall_wide_column_sums_keep_totals_in_memory():
    def streams(shape, axis):
        run = Kernels(lambda b, x: [along(b, "add", x, (axis,))], sample(shape), known=CONSTANT)
        return totals_in_memory(run) > 0

    assert streams((100, 100), 0)
    assert not (streams((100, 100), 1) or streams((4, 100), 0) or streams((100, 4), 0))


@pytest.mark.parametrize("columns", [5, 7, 13, 16, 23, 31, 47])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
def test_a_known_number_of_columns_is_summed_in_vectors(columns, dtype):
    x = np.arange(40 * columns).reshape(40, columns).astype(dtype)
    run = Kernels(lambda b, x: [along(b, "add", x, (0,))], x, known=CONSTANT)
    np.testing.assert_array_equal(run(x)[0], x.sum(0), strict=True)
    assert ("fadd double" in run.llvm) == (columns % 4 == 1)  # for the one that is left over


def test_rows_that_share_a_vector_are_summed_side_by_side(monkeypatch):
    def totals_side_by_side(rows, shares):
        def write(b, x, y):
            def row(i):
                return b.reduce(
                    "add", [b.dim(x, 1)], lambda k: b.multiply(b.load(x, i + k), b.load(y, (k if shares else i + k)))
                )

            return [b.map([b.dim(x, 0)], row)]

        x, y = sample((rows, 300)), sample((300,) if shares else (rows, 300), seed=1)
        run = Kernels(write, x, y, known=CONSTANT, parallel=False)
        run.check(x, y)
        return run.llvm.count("fmul")

    cases = [(301, True), (301, False), (JAM - 1, True)]
    after = [totals_side_by_side(*case) for case in cases]
    monkeypatch.setattr(_Scheduler, "_axis_to_jam", lambda self: None)
    before = [totals_side_by_side(*case) for case in cases]
    assert after == [JAM * before[0], *before[1:]]


@pytest.mark.parametrize("known", KNOWLEDGE[:2])
@pytest.mark.parametrize("axis", [0, 1])
def test_reductions_that_use_each_other(known, axis):
    def write(b, x):
        length, kept = b.dim(x, axis), b.dim(x, 1 - axis)

        def load(line, k):
            return b.load(x, [k, line] if axis == 0 else [line, k])

        def top(line):
            return b.reduce("maximum", [length], lambda k: load(line, *k))

        def spread(line):
            return b.reduce("add", [length], lambda k: b.subtract(top(line), load(line, *k)))

        def everything():
            return along(b, "add", x, (0, 1))

        return [
            b.map([kept], lambda at: b.add(spread(*at), everything())),
            b.map([kept, length], lambda at: b.subtract(load(*at), spread(at[0]))),
            b.reduce("maximum", [kept], lambda at: spread(*at)),
        ]

    x = sample((19, 21))
    run = Kernels(write, x, known=known, parallel=False)
    run.check(x)
    if known != CONSTANT:
        for shape in ((0, 20), (20, 0), (1, 1)):
            run.check(sample(shape))


@pytest.mark.parametrize("known", KNOWLEDGE[:2])
def test_products_and_convolutions(known):
    def write(b, x, y):
        def dot(size, left, right):
            return b.reduce("add", [as_value(size)], lambda k: b.multiply(b.load(x, left(*k)), b.load(y, right(*k))))

        n = b.dim(x, 0)
        return [
            b.map([n, n], lambda at: dot(n, lambda k: [at[0], k], lambda k: [k, at[1]])),
            b.map([n], lambda at: dot(n, lambda k: [*at, k], lambda k: [k, 2])),
            b.map(
                [b.bounded(b.subtract(n, 2), 0, 99)], lambda at: dot(3, lambda k: [1, b.add(*at, k)], lambda k: [0, k])
            ),
            dot(n, lambda k: [3, k], lambda k: [k, k]),
        ]

    x, y = sample((27, 27)), sample((27, 27), seed=1)
    Kernels(write, x, y, known=known, parallel=False).check(x, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_long_sums_are_accurate(dtype):
    run, count = Kernels(sums, np.ones((2, 2), dtype), known=STRIDED), 300_007
    tenths = np.full((count, 2), 0.1, dtype)
    for x in (tenths, tenths.reshape(2, count), tenths.reshape(2, count)[:, ::2]):
        for result, axes in zip(run(x), AXES):
            exact = math.prod(x.shape[axis] for axis in axes) * np.longdouble(dtype(0.1))
            assert np.max(np.abs(result - exact)) <= 4 * np.finfo(dtype).eps * exact


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_values(dtype):
    def write(b, x):
        return [along(b, kind, x, (0,)) for kind in ("add", "maximum", "minimum")]

    run = Kernels(write, np.ones(2, dtype))
    for length in (1, 5, 43, 100_000):
        assert_identical(run(np.full(length, -0.0, dtype))[0], dtype(0))
        for place in {0, length // 2, length - 1}:
            for special in (np.inf, -np.inf, np.nan):
                x = np.ones(length, dtype)
                x[place] = special
                assert_identical(np.array(run(x)), np.array([x.sum(), x.max(), x.min()]))
    assert np.isnan(run(np.array([np.inf, 1, -np.inf] * 30, dtype))[0])
    assert run(np.full(50, np.finfo(dtype).max))[0] == np.inf


def test_a_product_of_floats_keeps_its_order():
    x = np.array([1e200, 1e-200] * 50_000)
    assert Kernels(lambda b, x: [along(b, "multiply", x, (0,))], x)(x)[0] == np.prod(x)


def test_short_sums_are_numpys_to_the_bit():
    x = np.random.default_rng(0).random((100, 7))
    assert_identical(Kernels(sums, x, known=CONSTANT)(x)[2], x.sum(axis=1))


def test_the_number_of_threads_does_not_show():
    code = """
        from kernel_graphs import Kernels, along
        x = np.random.default_rng(0).standard_normal((700, 1500))
        run = Kernels(lambda b, x: [along(b, "add", x, axes) for axes in ((0, 1), (0,), (1,))], x)
        print({hash(tuple(np.hstack(run(x)).tolist())) for _ in range(5)})"""
    outputs = {output_of(start_python(code, JITFRONT_NUM_THREADS=count)) for count in (1, 3)}
    assert len(outputs) == 1 and "," not in outputs.pop()


def test_any_and_all_stop_early_only_once_settled():
    run = Kernels(lambda b, x: [along(b, kind, x, (0,)) for kind in ("add", "minimum")], np.ones(2, bool))
    for length in (5000, 300_000):
        for usual in (False, True):
            assert run(np.full(length, usual)) == (usual, usual)
            for place in (0, 4095, 4096, length - 20, length - 1):
                x = np.full(length, usual)
                x[place] = not usual
                assert run(x) == (True, False)


def test_a_row_is_not_split_if_each_part_would_reduce_all_of_it():
    def write(b, x):
        shape = b.shape(x)

        def centred(at):
            return b.subtract(b.load(x, at), b.reduce("maximum", shape[1:], lambda k: b.load(x, [at[0], *k])))

        return [b.map(shape, centred)]

    x = sample((2, 200_000))
    run = Kernels(write, x, known=CONSTANT)
    assert re.search(r"@jf\.pool\.run\(.*ptr %\w+, i64 2, ", run.llvm)
    assert_identical(run(x)[0], x - 8)

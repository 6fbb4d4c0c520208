"""Maps against the evaluator, over the shapes, strides and indices that change how they are scheduled."""

import ctypes
import mmap
import re

import numpy as np
import pytest
from kernel_graphs import (
    CONSTANT,
    KNOWLEDGE,
    STRIDED,
    Kernels,
    assert_identical,
    elementwise,
    like,
    read_only,
    sample,
    window,
)

from jitfront.codegen.llvm import backend
from jitfront.ir.target import cpu_target
from jitfront.ir.types import F64

LENGTHS = (0, 1, 2, 3, 7, 8, 9, 16, 31, 64, 65, 131)


def add(b, x, y):
    return [elementwise(b, b.add, x, y)]


def heavy(b, x):
    """Exact, yet costly enough for the body to be written only once."""
    return b.apply("fmod", x, like(x, 5))


def light_and_heavy(b, sizes, element):
    return [b.map(sizes, element), b.map(sizes, lambda at: heavy(b, b.cast(element(at), F64)))]


def test_contiguous_loops_use_vectors_and_strided_copies_do_not():
    x = sample(300)
    assert "x double>" in Kernels(add, x, x).llvm
    column = sample((300, 5))
    run = Kernels(lambda b, a: b.fill(window(b, a, (0, 300, 1), 1), lambda at: b.load(a, [*at, 2])), column)
    assert "x double>" not in run.llvm


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float32", "complex64", "complex128"])
def test_every_length_and_stride(dtype):
    x, y = sample(400, dtype), read_only(sample(400, dtype, 1))
    run = Kernels(add, x, y, known=STRIDED)
    for length in LENGTHS:
        for step in (1, -1, 3):
            run.check(x[::step][:length], y[1 : length + 1])
        run.check(x[:length], np.broadcast_to(y[0], length))


@pytest.mark.parametrize("length", [0, 1, 3, 7, 15, 16, 37])
@pytest.mark.parametrize("dtype", ["uint8", "float64"])
def test_constant_lengths(length, dtype):
    x = sample(length, dtype)

    def write(b, x):
        backward = window(b, x, (length - 1, length, -1))
        return light_and_heavy(b, b.shape(x), lambda at: b.add(b.load(x, at), b.load(backward, at)))

    Kernels(write, x, known=CONSTANT).check(x)


@pytest.mark.parametrize("is_heavy", [False, True])
@pytest.mark.parametrize("step", [1, -1, 2, None])
def test_a_fill_writes_nothing_but_its_elements(step, is_heavy):
    def write(b, out, x, given):
        target = window(b, out, (300, b.dim(x, 0), step or given))
        b.fill(target, lambda at: heavy(b, b.load(x, at)) if is_heavy else b.load(x, at))

    run = Kernels(write, np.zeros(600), sample(5), 1)
    for length in LENGTHS:
        for stride in [step] if step else [1, -2]:
            out, expected, x = np.full(600, -1.0), np.full(600, -1.0), sample(length)
            expected[300::stride][:length] = x % 5 if is_heavy else x
            run(out, x, stride)
            assert_identical(out, expected)


@pytest.mark.parametrize("known", KNOWLEDGE)
def test_axes_are_joined_only_where_every_array_runs_on(known):
    whole = sample((6, 9, 10))
    dense = sample((5, 4, 3), seed=1)
    for other in (dense, whole[:5, :4, :3], sample((5, 9, 3))[:, :4], sample((7, 4, 3))[::-1][:5], dense.T.copy().T):
        Kernels(add, dense, other, known=known).check(dense, other)
        Kernels(add, other, dense, known=known).check(other, dense)


def test_short_rows_of_dense_arrays_become_one_loop():
    x = sample((200, 3))
    assert "<3 x double>" not in Kernels(add, x, x, known=CONSTANT).llvm


@pytest.mark.parametrize("known", KNOWLEDGE)
def test_an_index_that_is_also_a_value(known):
    def write(b, x):
        return light_and_heavy(b, b.shape(x), lambda at: b.add(b.load(x, at), b.cast(b.subtract(*at), F64)))

    x = sample((5, 19))
    Kernels(write, x, known=known).check(x)


def test_broadcasting_decided_at_run_time():
    def write(b, x, y):
        sizes = [b.broadcast(m, n) for m, n in zip(b.shape(x), b.shape(y))]

        def element(at):
            return b.add(*(b.load(a, [b.stretch(i, n) for i, n in zip(at, b.shape(a))]) for a in (x, y)))

        return light_and_heavy(b, sizes, element)

    run = Kernels(write, sample((2, 2)), sample((2, 2)))
    shapes = [(5, 19), (1, 19), (5, 1), (1, 1)]
    for first in shapes:
        for second in shapes:
            run.check(sample(first), sample(second, seed=1))
    run.check(sample((0, 19)), sample((1, 1)))


def rolled(b, i, shift, n):
    return b.select(b.apply("less", i, shift), b.add(i, b.subtract(n, shift)), b.subtract(i, shift))


def clamped(b, i, shift, n):
    return b.apply("minimum", b.apply("maximum", b.subtract(i, shift), 0), b.subtract(n, 1))


INDICES = {
    "roll": rolled,
    "clamp": clamped,
    "remainder": lambda b, i, shift, n: b.apply("remainder", b.add(i, shift), n),
    "backward remainder": lambda b, i, shift, n: b.apply("remainder", b.subtract(shift, b.multiply(i, 2)), n),
    "reflect": lambda b, i, shift, n: b.select(b.apply("less", i, shift), b.subtract(shift, b.add(i, 1)), i),
    "clamped roll": lambda b, i, shift, n: rolled(b, clamped(b, i, 2, n), shift, n),
    "one element replaced": lambda b, i, shift, n: b.select(b.apply("equal", i, shift), 0, i),
    "a few replaced": lambda b, i, shift, n: b.select(
        b.all(b.apply("greater", i, shift), b.apply("less", i, b.add(shift, 3))), 0, i
    ),
    "repeat": lambda b, i, shift, n: b.apply("floor_divide", i, 3),
    "square": lambda b, i, shift, n: b.apply("remainder", b.multiply(i, i), n),
}


@pytest.mark.parametrize("name", INDICES)
def test_indices_that_are_not_linear(name):
    def write(b, x, shift):
        rows, n = b.shape(x)
        return light_and_heavy(b, [rows, n], lambda at: b.load(x, [at[0], INDICES[name](b, at[1], shift, n)]))

    whole = np.random.default_rng(0).random((2, 100))
    run = Kernels(write, whole, 0, known=STRIDED)
    for length in (1, 8, 21, 50):
        for shift in range(min(length, 20) + 1):
            run.check(whole[:, :length], shift)
        run.check(whole[:, ::-2][:, :length], 1)


def test_a_gather_by_loaded_indices():
    def write(b, x, places):
        return light_and_heavy(b, b.shape(places), lambda at: b.load(x, [b.load(places, at)]))

    x = np.random.default_rng(0).random(9)
    run = Kernels(write, x, sample(3, int))
    for length in LENGTHS:
        run.check(x, sample(length, int))


def test_an_empty_kernel_loads_nothing():
    def write(b, x, far):
        rows, columns = b.shape(x)
        outside = b.map([rows, columns], lambda at: b.add(b.load(x, [far, far]), b.load(x, [at[0], far])))
        return [outside, b.map([rows], lambda at: b.reduce("add", [columns], lambda _: b.load(x, [*at, far])))]

    x = np.ones((40, 0))
    outside, nested = Kernels(write, x, 0)(x, 2**40)
    assert outside.shape == (40, 0) and nested.tolist() == [0] * 40


@pytest.mark.parametrize("known", KNOWLEDGE[:2])
def test_threads_cover_every_element_once(known):
    def write(b, x):
        b.fill(x, lambda at: b.add(b.load(x, at), b.cast(b.add(b.add(at[0], at[1]), at[2]), F64)))

    run = Kernels(write, np.zeros((2, 2, 2)))
    for shape in ((1, 1, 100_003), (3, 2, 20_001), (2, 701, 50), (30_001, 1, 3)):
        x = np.zeros(shape)
        (Kernels(write, x, known=known) if known == CONSTANT else run)(x)
        assert_identical(x, np.indices(shape).sum(axis=0).astype(float))


def test_small_kernels_have_no_task_and_serial_ones_no_threads():
    small, large = sample(100), sample(10**6)
    assert "@task" in Kernels(add, large, large, known=CONSTANT).llvm
    assert "@task" not in Kernels(add, small, small, known=CONSTANT).llvm
    for parallel in (True, False):  # the chunks of a serial kernel are there for Ctrl-C
        launch = re.search(r"call i64 @jf.pool.run\(.*", Kernels(add, large, large, parallel=parallel).llvm)[0]
        assert launch.endswith("i64 0)") != parallel


def test_a_very_long_expression():
    def chain(b, x):
        for _ in range(1500):
            x = b.add(x, like(x, 1))
        return x

    x = sample(20)
    assert_identical(Kernels(lambda b, x: [elementwise(b, lambda v: chain(b, v), x)], x)(x)[0], x + 1500)


@pytest.mark.parametrize("known", KNOWLEDGE[:2])
def test_a_transposing_kernel(known):
    def write(b, x):
        return light_and_heavy(b, b.shape(x)[::-1], lambda at: b.load(x, at[::-1]))

    for shape in ((331, 7), (5, 300), (700, 150)):
        x = sample(shape)
        Kernels(write, x, known=known).check(x)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, np.uint32, np.int16])
def test_the_last_vector_of_a_heavy_body_stays_inside_the_arrays(dtype):
    def write(b, x, out):
        b.fill(out, lambda at: b.apply("remainder", like(number := b.load(x, at), 100), number))
        return []

    pages = np.frombuffer(mmap.mmap(-1, 4 * mmap.PAGESIZE), dtype).reshape(4, -1)
    for forbidden in pages[1::2]:
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(forbidden.ctypes.data), mmap.PAGESIZE, 0)
    x, out = pages[::2]
    x[:] = sample(len(x), dtype) + 3
    run = Kernels(write, x, out)
    for size in range(1, 70):
        out[:] = 0
        run(x[-size:], out[-size:])
        run(x[:size], out[:size])
        assert_identical(out, np.concatenate([100 % x[:size], np.zeros_like(x[size:-size]), 100 % x[-size:]]))
    assert ("llvm.masked" in run.llvm) == (cpu_target(backend.host()[1]).masked_access and x.itemsize >= 4)

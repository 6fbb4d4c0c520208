"""Memory orders that depend on the run, memory that overlaps, and arrays that another thread changes."""

import itertools
import threading
import warnings
from unittest import mock

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from oracle import agree

from jitfront import jit
from jitfront.specialise import deoptimisation


@pytest.fixture
def side_exits():
    with mock.patch.object(deoptimisation, "resume", wraps=deoptimisation.resume) as resume:
        yield resume


def test_a_symbolic_size_of_one_has_no_say_in_the_order(mode, side_exits):
    def scale(a, factors):
        return a * factors + 1

    jitted = jit(scale, mode=mode, fullgraph=True, dynamic=True)
    for rows, shape in itertools.product((4, 6), ((1, 1), (0, 0), (0, 1), (1, 0))):
        a = np.asfortranarray(np.arange(rows * 3.0).reshape(rows, 3))
        factors = np.ones([1 if one else size for one, size in zip(shape, a.shape)])
        assert jitted(a, factors).strides == scale(a, factors).strides
    assert jitted.cache_info().compiles == 2
    assert not side_exits.called


def test_views_lend_their_true_order(side_exits):
    def orders(f, cube, v):
        views = (
            f.reshape(2, 2, 6),
            cube.diagonal(0, 0, 2),
            sliding_window_view(v, 5)[:, ::2],
            np.broadcast_to(v, (3, 9)),
        )
        return [((x + 1).strides, x.copy("K").strides) for x in views]

    agree(orders, lambda: (np.ones((4, 6), order="F"), np.ones((3, 3, 3)), np.ones(9)))
    assert not side_exits.called


def _add(w):
    w += 1


def _count(w):
    for i in range(w.shape[0]):
        for j in range(w.shape[1]):
            w[i, j] = w[i, j] + w[i - 1, j - 1]


def _swapping(w):
    u, v = w[:3], w[3:]
    for _ in range(len(w) // 2):
        np.add(u, v, out=u)
        u, v = v, u


def _scatter(w):
    np.add.at(w, ([0, 1], [1, 0]), 1)
    w[w > 3] *= 2


@pytest.mark.parametrize("write", [_add, _count, _swapping, _scatter])
def test_a_write_to_elements_that_share_memory(write, mode, side_exits):
    def after(function, row_step):
        base = np.arange(64.0)
        function(as_strided(base, (6, 3), (8 * row_step, 8)))
        return base.tolist()

    jitted = jit(write, mode=mode, fullgraph=True)
    for row_step in (5, 1, 5):
        side_exits.reset_mock()
        assert after(jitted, row_step) == after(write, row_step)
        assert side_exits.called == (row_step == 1)


def test_windows_that_are_only_read_stay_native(side_exits):
    def smooth(w, out):
        out[:] = w.mean(axis=1)

    agree(smooth, lambda: (sliding_window_view(np.arange(8.0), 3, writeable=True), np.zeros(12)[::2]))
    assert not side_exits.called


def test_a_line_is_copied_in_numpys_direction(side_exits):
    def copy(a, m, i, j):
        a[i : i + 8 : 2] = a[j : j + 4]
        a[j : j + 4] = a[i : i + 12 : 3]
        a[i + 8 : i : -2] = a[j + 4 : j : -1]
        a[i : i + 8 : 2] = a[j + 4 : j : -1]
        m[i] = m[:, j]

    pairs = itertools.product(range(4), repeat=2)
    agree(copy, *((np.arange(16.0), np.arange(16).reshape(4, 4), i, j) for i, j in pairs), dynamic=True)
    assert not side_exits.called


def test_masked_assignment_reads_what_it_has_written():
    def assign(a, mask, b):
        a[mask] = b

    def arguments(start):
        base = np.arange(16.0)
        return base[1:7], np.arange(6) != 1, base[start : start + 5]

    agree(assign, lambda: arguments(10), lambda: arguments(0))


def test_stretched_arrays_warn_when_written(mode):
    def stretch(a, b, write):
        x, y = np.broadcast_arrays(a, b)
        if write:
            x[1, 2] = 7
        return x, y

    jitted, a = jit(stretch, mode=mode, fullgraph=True), np.zeros(3)
    with pytest.warns(DeprecationWarning, match="broadcast_arrays"):
        jitted(a, np.ones((2, 1)), False)[0][0, 0] = 5
    with pytest.warns(DeprecationWarning, match="broadcast_arrays"):
        jitted(a, np.ones((2, 1)), True)
    assert a.tolist() == [5, 0, 7]


def test_new_arrays_own_their_data(mode):
    def make(v):
        a = v * 2
        a[1:] += 1
        a.shape = 2, -1
        return a, v.repeat(2), a.T.ravel()

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        for got, want in zip(jit(make, mode=mode, fullgraph=True)(np.arange(6.0)), make(np.arange(6.0))):
            assert got.flags.owndata
            np.testing.assert_array_equal(got, want, strict=True)


def test_fromiter_takes_no_more_than_its_count():
    def squares():
        k = 0
        while True:
            yield k * k
            k += 1

    agree(lambda n: np.fromiter(squares(), np.int64, n), (5,), (0,))


def test_masks_and_counts_that_change_between_counting_and_filling():
    @jit(fullgraph=True)
    def select(a, mask, counts):
        return a[mask], a[mask, 1], np.repeat(a, counts, axis=0)

    size, done = 200_000, threading.Event()
    a, mask, counts = np.ones((size, 2)), np.ones(size, bool), np.ones(size, np.intp)

    def change():
        for value in itertools.cycle((0, 3)):
            if done.wait(0.0002):
                return
            mask[:], counts[:] = value, value

    thread = threading.Thread(target=change)
    thread.start()
    try:
        for _ in range(60):
            assert all((x == 1).all() for x in select(a, mask, counts))
    finally:
        done.set()
        thread.join()


def test_a_copy_between_rows_of_arguments_that_overlap():
    def f(x, y):
        for row in range(len(x)):
            x[row] = y[row]

    def arguments(shared):
        a, b = np.arange(16.0).reshape(2, 8), np.arange(16.0).reshape(2, 8)
        return a[:, ::2], (a if shared else b)[:, :4]

    agree(f, lambda: arguments(False), lambda: arguments(True), lambda: arguments(False))

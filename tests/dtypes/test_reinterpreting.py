"""`view(dtype)`, `as_strided` and unaligned arrays, where they meet the passes and NumPy's own loops."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from oracle import agree

from jitfront import CompileError, Spec, grad, jit, save_ir

POINT = np.dtype([("tag", "u1"), ("x", "f8")])


def unaligned(a):
    made = np.zeros(a.nbytes + 1, np.uint8)[1:].view(a.dtype).reshape(a.shape)
    made[...] = a
    return made


def test_a_write_shows_through_every_dtype(side_exits):
    def f(a):
        words, octets, before = a.view(np.int64), a.view(np.uint8), a * 2
        for i in range(len(a) - 1):
            a[i + 1] = a[i] + 1
            words[i + 1] ^= 1 << 51
            octets[8 * i + 15] ^= 128
        made = a * 3
        made.view(np.uint64)[::2] >>= 1
        return before, made, a.view(np.complex128), a[1].view(np.int64), words.reshape(4, -1)[:, 2:6].view(np.int16)

    agree(f, (np.linspace(1, 2, 400),))
    assert not side_exits.called


def test_a_shift_by_half_an_element():
    def f(a):
        a[1:] = a.view(np.int32)[1:-1].view(np.int64) + 1

    agree(f, (np.arange(300_000),))


def test_a_view_that_numpy_refuses():
    agree(lambda a: a.view(np.int64), (np.ones(3, np.int32),), lambda: (np.ones(8, np.int32)[::2],), dynamic=True)


@pytest.mark.parametrize("dynamic", [None, True])
def test_windows(dynamic, side_exits):
    def f(v, m, width):
        rows = as_strided(v, (len(v) - width + 1, width), v.strides * 2)
        patches = as_strided(m, (m.shape[0] - 1, m.shape[1] - 2, 2, 3), m.strides * 2, writeable=False)
        before = rows.sum(axis=1)
        v[3] = 100
        doubled = patches * 2
        return before, rows @ v[:width], rows.T @ rows, patches.max(axis=(2, 3)), doubled, doubled.strides, rows

    agree(f, (np.arange(200.0), np.arange(42.0).reshape(6, 7), 8), dynamic=dynamic)
    assert not side_exits.called


def test_a_write_to_windows_is_numpys_unless_they_are_apart(side_exits):
    def f(v, step):
        blocks = as_strided(v, (4, 3), (8 * step, 8))
        blocks += 1
        for i in range(4):
            blocks[i, 2] = blocks[i, 0] * 2

    agree(f, (np.arange(20.0), 4))
    assert not side_exits.called
    agree(f, (np.arange(20.0), 1), (np.arange(20.0), 0))
    assert side_exits.called


def test_strides_that_reach_past_their_array_are_left_to_numpy():
    def f(a, b):
        longer = as_strided(a, (8,), (8,))
        for i in range(4):
            b[i] = longer[i + 3] + 1
        return longer.sum()

    def halves():
        whole = np.arange(8.0)
        return whole[:4], whole[4:]

    agree(f, halves)


def test_numpys_own_loops_get_aligned_operands(side_exits):
    def f(m, points, flip):
        x = points["x"].reshape(12, 12)
        either = m.copy()
        for _ in range(flip):
            product, either = np.linalg.solve(either, m), x
        return product, np.linalg.inv(m), np.linalg.det(x), np.fft.rfft(x), x @ m, np.exp(m), np.sort(x)

    def make():
        m, points = np.random.default_rng(0).random((12, 12)) + 3 * np.eye(12), np.zeros(144, POINT)
        points["x"] = m.T.ravel()
        return unaligned(m), points, 20

    agree(f, make, modes=["PSJit"])
    assert not side_exits.called


def test_a_huge_unaligned_array_is_filled_without_aligned_stores():
    def fill(a):
        a[:] = 2.5

    a = unaligned(np.zeros(2**23 + 5))
    jit(fill, fullgraph=True)(a)
    assert a.min() == a.max() == 2.5


def test_elements_that_overlap_in_part_are_left_to_numpy():
    def f(a):
        a += 1

    agree(f, lambda: (as_strided(np.arange(40), (30,), (4,)),), fullgraph=False)


def test_gradients_are_right_or_refused():
    points = np.zeros(3, POINT)
    points["x"] = 1, 2, 3
    slope = jit(grad(lambda w, points: (w * w * points["x"]).sum()), fullgraph=True)
    assert slope(np.ones(3), points).tolist() == [2, 4, 6]

    def through_a_field(w):
        made = np.zeros(3, POINT)
        made["x"] = w
        return made.copy()["x"].sum()

    for f in (through_a_field, lambda w: w.view("i8").view("f8").sum(), lambda w: as_strided(w, (2, 2), (8, 8)).sum()):
        with pytest.raises(CompileError, match="a field, or a view"):
            jit(grad(f), fullgraph=True)(np.ones(3))


@pytest.mark.parametrize(
    ("f", "dtype", "words"),
    [
        (lambda a: a, "M8[s]", "datetime64"),
        (lambda a: a["x"], POINT, "dtype"),
        (lambda a: a.astype(np.float16).sum(), float, "the dtype float16"),
        (lambda a: a.view(np.int64), float, "another dtype"),
    ],
)
def test_a_saved_graph_refuses_them(f, dtype, words, tmp_path):
    with pytest.raises(CompileError, match=words):
        save_ir(f, tmp_path / "f.jfir", [Spec((3,), dtype)])

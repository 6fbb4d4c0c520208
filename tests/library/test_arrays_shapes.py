"""Making, joining, splitting and viewing arrays."""

import numpy as np
import pytest
from array_tables import check, groups, operands
from oracle import agree

VALUES = r"""
np.concatenate((v[-1:], v, s)), np.concatenate([a, f], 1), np.concatenate((f, f)), np.concatenate((a, k), None)
np.concatenate((u.astype(np.uint16), u.astype(np.int16), s)), np.stack((v, s), -1), np.stack([a * 2, b])
np.vstack((a, v)), np.hstack((v, x, [1, 2])), np.hstack([a, b]), np.dstack((a, b)), np.column_stack((w, a))
np.r_[0, s, x], np.r_[:3, 1:2:3j], np.r_[a, b], np.c_[w, a], np.c_[1, 2], np.r_[u, 1]
np.block([[a, f], [k, b]]), np.block([v, x]), np.hanning(5), np.hamming(two - 1), np.blackman(len(v)), np.hanning(0)
np.concatenate((long.reshape(4, -1), a), 1), np.vstack((long, long[::-1])), np.moveaxis([[1, 2]], 0, 1)
np.append(v, x), np.append(s, 1), np.append(a, b, 0), np.append(k, [[1]])
np.insert(v, 0, x), np.insert(k, -1, [1, 2]), np.insert(f, two, w, 1), np.insert(a, 1, 0, 0), np.insert(v, i, s)
np.delete(v, two), np.delete(f, -1, 1), np.delete(a, i, 1), np.delete(v, v > 0), np.delete(a, slice(1, 3), 0)
np.split(a, 2), np.split(v, [1, 3]), np.array_split(a, 3, 1), np.split(v, np.cumsum(i)), np.hsplit(a, [2])
np.pad(a, 1), np.pad(f, ((1, 2), (0, 3)), constant_values=x), np.pad(k, (1, 2), constant_values=((1, 2), (3, 4)))
np.pad(a, two, "edge"), np.pad(a, (3, 1), "reflect"), np.pad(a, 2, mode="symmetric"), np.pad(a, [(1, 3)], "wrap")
np.pad(v, 13, "reflect"), np.pad(v, (11, 2), "symmetric"), np.pad(v, 12, "wrap"), np.pad(v[:1], 2, "reflect")
np.tile(v, 2), np.tile(f, (2, 1, 3)), np.tile(x, two), np.kron(a, k), np.kron(v, a)
np.repeat(v, 3), a.repeat(two, 0), np.repeat(v, i), np.repeat(f, i, 1), np.repeat(x, 2), np.repeat(v, [2])
np.roll(a, 1), np.roll(f, (1, -two), (0, 1)), np.roll(t, 1, (1, 2)), np.diff(a, 2), np.diff(v, prepend=0)
np.fliplr(a), np.flipud(a), np.rot90(a), np.rot90(a, 2), np.rot90(t, -1, (1, 2)), np.rot90(a, 4)
np.atleast_1d(x, v), np.atleast_2d(v), np.atleast_3d(v, a), np.broadcast_shapes(a.shape, 1, (2, 1, 1))
np.broadcast_arrays(a, v), np.lib.stride_tricks.sliding_window_view(a, 2, 1).sum(-1), t.mT, a.view(), f.strides
np.lib.stride_tricks.sliding_window_view(a, (2, 3)).copy(), a[::2, ::-1].strides, np.size(a, 1)
np.diag(v), np.diag(i, -two), np.diag(a, 1), np.diagflat(k[:2, :2]), np.tri(3, 4, -1), np.diag_indices(3)
np.triu(a), np.tril(f, 1), np.triu(t, -two), np.tril(v), np.triu_indices(4, 1), np.tril_indices_from(a)
np.cross(a[:, :3], v[:3]), np.cross(i[:3], [1, 2, 3]), np.cross(a[:3], b[:3], axis=0)
np.meshgrid(v, i), np.meshgrid(v, w, s, indexing="ij"), np.meshgrid(v, w, sparse=True)
np.mgrid[:two, 1:6:2], np.mgrid[0:1:3j, :x:0.25], np.ogrid[:2, -1:2], np.mgrid[1:4], np.mgrid[0:1:4j]
np.indices((2, 3)), np.indices(a.shape, float, True), np.fromfunction(lambda p, q: p * 2 + q, a.shape)
np.logspace(0, two, 5)
[index for index in np.ndindex(2, 3)], [pair for pair in np.ndenumerate(f)], [index for index in np.ndindex(t.shape)]
[item for item in f.flat], sum(t.flat), [pair for pair in enumerate(k[::2].flat)]
a.reshape(-1, 2), f.ravel(), f.flatten("F"), np.squeeze(a[:1]), np.moveaxis(t, 0, -1), np.full_like(f, 2), z.real
np.array([v, s]), np.array([[1, two], [x, 4]]), np.arange(two, 9, x), np.linspace(0, x, 4), np.eye(3, k=1)
"""

ANY_SIZE = r"""
np.concatenate((v, w)), np.vstack((a, v)), np.c_[w, a]
np.pad(a, 2), np.tile(a, 2), np.repeat(a, 2, 1), np.roll(a, 2, 0)
np.triu(a), np.diag(v), np.meshgrid(v, w), np.mgrid[: len(v), : len(w)]
np.array_split(a, 3), np.insert(v, 0, 1), np.broadcast_arrays(a, v)
[index for index in np.ndindex(a.shape)], np.repeat(v, i)
np.rot90(a, len(v)), np.kron(v, w)
np.pad(a, 2, "reflect"), np.pad(v, 1, "wrap")
np.delete(a, 0, 1)
np.lib.stride_tricks.sliding_window_view(v, 2).sum(1)
"""

ERRORS = r"""
np.concatenate((a, v))
np.vstack((a, w))
np.stack((v, w))
np.split(v, 2)
np.insert(v, 6, 0)
np.delete(v, 5)
np.pad(v, -two)
np.repeat(v, [1, 2])
np.repeat(v, -two)
np.fliplr(v)
np.diag(t)
np.broadcast_shapes(v.shape, w.shape)
np.lib.stride_tricks.sliding_window_view(v, 6)
a.reshape(3, -1)
"""


@pytest.mark.parametrize("rows", groups(VALUES), ids=lambda rows: rows[0])
def test_values(rows):
    check(rows)


@pytest.mark.parametrize("rows", groups(ANY_SIZE, 3), ids=lambda rows: rows[0])
def test_symbolic_sizes(rows):
    check(rows, sizes=((4, 5), (7, 3), (1, 1), (1, 6), (0, 3), (3, 0)), modes=("PSJit",), dynamic=True)


@pytest.mark.parametrize("rows", groups(ERRORS, 1), ids=lambda rows: rows[0])
def test_errors(rows):
    check(rows, raises=True, modes=("PIJit",))


def test_unsupported_arguments_fall_back():
    def lacking(a):
        kept = a.flat
        a.flat[::5] = [1, 2]
        padded = np.pad(a, 1, "linear_ramp"), np.pad(a, 1, mode="reflect", reflect_type="odd")
        return kept[3], padded, np.r_["0,2", a[0], a[1]], a.view(np.int64), np.mean(a, out=np.zeros((), "f4"))

    agree(lacking, (operands()["a"],), fullgraph=False)


def test_lists_of_run_time_length():
    def joined(a, sections):
        rows = [row * 2 for row in a]
        return np.vstack(rows), np.hstack(rows), np.column_stack(rows), np.stack(rows, 1), np.split(a, sections)

    agree(joined, (operands()["a"], 2), (operands(6, 2)["a"], 3), (operands()["a"], 3), dynamic=True)

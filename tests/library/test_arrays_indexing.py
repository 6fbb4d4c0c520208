"""Masks, index arrays, and the functions that take and put."""

import pytest
from array_tables import check, function_of, groups, operands
from oracle import agree

from jitfront import explain, jit

VALUES = r"""
a[mask], f[f > 0], t[:, mask], a[w > 1], long[long > 2.5], a[a > 99], t[t[:, :, 0] > 0]
long[long > -2.5], long[long > 0], long.reshape(4, -1).T[long.reshape(4, -1).T > 1], np.count_nonzero(long > 0)
p = long.reshape(4, -1)[:, 5:]; q = p > -2; p[q] = np.arange(q.sum()); p[q], q.nonzero(), np.count_nonzero(q)
a[mask].sum(), np.mean(a[mask] * b[mask]), k[mask].max(), np.min(a[mask]), a[mask].std(), len(a[mask])
mask[mask].all(), (a[mask] > 0).any(), a[a > 99].mean(), (a[mask] - a[mask].mean()).var(), k[mask].prod()
v[k[k > 48] - 49].sum(), v[k[(k >= 0) & (k < 5)]].sum(), a[mask][::-1].sum(), (k[mask] // k[mask]).sum()
a[:, i], f[i], t[:, i, i], t[0, :, i], a[i[:, None], i], v[f.astype(int)]
np.take(v, i), a.take(i, 1), np.take(f, 7), np.take(a, k, mode="wrap"), np.take(a, k[0], 0, mode="clip"), a.take(1, 0)
np.take_along_axis(a, k % 5, 1), np.take_along_axis(a, i[None], 0), np.take_along_axis(f, i, None)
np.compress(w > 1, a, 0), v.compress([1, 0, 1]), np.extract(mask, f)
np.select([a < 0, a < 1], [b, 2], -1), np.select([s > 0], [s]), np.select((mask,), (1,), x)
np.choose(k % 3, [a, x, v]), np.choose(i, a), i.choose([9, 8, 7, 6])
a[np.ix_(i, v > 0)], np.unravel_index(a.argmax(), a.shape), np.unravel_index(i * 3, (2, 3, 4), "F")
np.ravel_multi_index((i, i), (4, 5)), np.ravel_multi_index(k[:2], (4, 5), mode="wrap")
np.ravel_multi_index((1, two), (4, 5))
a[mask] = a[mask] ** 2 + b[mask]; k[mask] += 3; f[mask] = np.where(b[mask] > 0, x, k[mask]); 0
b[mask] *= a[mask]; a[~mask] = np.arange((~mask).sum()); f[mask] = v[:1]; t[t > 0] = np.sin(t[t > 0]); 0
q = v < 99; p = v[q]; p += p[q]; p.sum()
t[t[:, :, 0] > 0] = v; k[w > 1] = (1, 2, 3, 4, 5); b[w > 1] = b[0]; a[w > 0] = f; f[w > 1] = [x]; 0
p = a[mask]; a[...] = 0; p.sum()
p = b[mask]; p[0] = 9; p.sum()
p = b[mask]; mask[0] = True; p.sum(), b[mask].sum()
p = b[mask]; q = p * 2; p += 1; b[mask] = q + p; p.sum(), q.sum()
p = b[mask]; q = p[1:]; q += 1; p.sum()
p = b[mask]; total = 0.0; for _ in range(len(v)):\n    total += p.sum()\n    p *= 2; total
p = b[mask]; for _ in range(len(v)):\n    b += 1; p.sum()
b[mask] = b[::-1][mask]; mask[mask] = mask[::-1][mask]; 0
np.put_along_axis(a, k[:, :1] % 5, x, 1); np.put(b, i, [1, 2]); np.fill_diagonal(f, w); np.fill_diagonal(k, 7); 0
np.copyto(a, v); np.copyto(s, x, where=v > 0); np.copyto(k, b, casting="unsafe"); np.copyto(u, 3); 0
np.putmask(a, mask, b); np.putmask(f, mask, [1, 2, 3]); np.place(k, mask, [1, 2]); np.place(b, b > 0, x); 0
"""

ANY_SIZE = r"""
a[mask], a[mask].sum()
a[mask] += b[mask]; b[mask] = np.arange(mask.sum()); 0
a[w > 1], np.select([mask], [a])
np.take(a, i, 1), np.take_along_axis(a, k % 1, 1)
a[mask].max()
"""

ERRORS = r"""
a[mask.T]
a[a > 99].max()
a[mask] = v; 0
a[mask] = b; 0
a[w > 1] = w; 0
a[i + 3]
np.take(v, i + 3)
np.take_along_axis(a, i, 1)
np.choose(k, [a, b])
np.unravel_index(20, a.shape)
np.copyto(a, w)
np.putmask(a, v > 0, 1)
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


@pytest.mark.parametrize(
    "row", ["(a[mask] * b[mask]).mean()", "a[mask] = a[mask] ** 2 + b[mask]; 0", "a[mask] += b[mask]; 0"]
)
def test_selection_is_not_made(row):
    function, names = function_of([row])
    report = explain(jit(function, fullgraph=True), *(operands()[name] for name in names))
    assert "reduce" in report.ir or "fill" in report.ir
    assert "store" not in report.ir


def test_overlapping_values_are_left_to_numpy():
    def shift(x):
        positive = x > 0
        x[positive] = x[: positive.sum()]

    agree(shift, (operands()["long"],), fullgraph=False)

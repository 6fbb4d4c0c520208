"""Reductions, scans and searches."""

import pytest
from array_tables import check, groups

VALUES = r"""
a.sum(0, where=mask), np.max(a, initial=x, where=mask), np.prod(k, 1, float, initial=2), np.min(u, initial=3)
np.sum(a, 0, None, v), np.any(mask, 1, where=a > 0), mask.all(keepdims=True), u.sum(), np.max(z)
np.mean(a, 1, out=w), a.mean(where=mask), s.mean(), k.mean((0, 1)), f.mean(0, keepdims=True)
a.var(1, ddof=1), np.std(s), np.var(z), np.std(s, dtype=np.float64), a.std(0, where=b < 9)
np.ptp(a), np.ptp(k, 0), np.trace(a), t.trace(1, 1, 2), np.count_nonzero(k), np.count_nonzero(holes, axis=0)
np.average(a), np.average(a, 0, w), np.average(k, weights=b * b, returned=True), np.average(a, 1, returned=True)
np.bitwise_or.reduce(k), np.bitwise_and.reduce(u), np.logical_xor.reduce(mask, 1), np.gcd.reduce(k, None)
np.subtract.reduce(v), np.hypot.reduce(a, 1, keepdims=True), np.fmax.reduce(holes), np.logaddexp.reduce(v, initial=x)
np.nansum(holes), np.nansum(holes, 0), np.nanprod(holes, axis=1), np.nansum(k)
np.nanmean(holes), np.nanmean(holes, 1), np.nanmean(s), np.nanmean(k, 0)
np.nanvar(holes), np.nanstd(holes, 1, ddof=1), np.nanstd(s), np.nanvar(k)
np.nanmax(holes), np.nanmin(holes, 1), np.nanmax(holes[0]), np.nanmin(odd), np.nanmax(k)
np.nanargmax(holes), np.nanargmin(odd), np.nancumsum(holes, 1), np.nancumprod(holes)
a.argmax(), np.argmin(f, 0), np.argmax(holes, 1), odd[::-1].argmin(), mask.argmax(keepdims=True), t.T.argmax(1)
long.argmax(), np.argmin(long.round()), np.argmax(long > 2.5), np.argmax(np.sqrt(long + 2.5)), np.argmax(np.sort(long))
a.cumsum(), np.cumsum(f, 0), np.cumprod(u), np.maximum.accumulate(holes.T), np.cumsum(t, 1), mask.cumsum(1)
np.add.reduceat(v, i), np.maximum.reduceat(a, [0, 2], 1), np.add.reduceat(long, [0, 5, 900]), np.add.reduceat(u, i)
np.add.reduceat(t, [0, 2], 1), np.fmin.reduce(holes, 1), np.argmax(f, 1, keepdims=True)
np.nonzero(k > 0), np.flatnonzero(f > 0), np.argwhere(t > 0), np.where(long > 2.5), np.argwhere(x)
np.isin(k, [1, 2, -7]), np.isin(k, k[0], invert=True), np.isin(two, i), np.isin(k, np.arange(-9, 99, 2))
np.isin(a.round(), long.round()), np.isin(holes, holes), np.isin(np.append(odd, k), np.arange(-20, 9000, 0.5))
np.add.at(v, i, 1); np.maximum.at(a, (i, i), v); np.negative.at(k, i); np.add.at(b, i, b[0]); np.add.at(u, i, 200); 0
"""

ANY_SIZE = r"""
a.sum(0), a.mean(1), np.nanmean(holes, 0)
np.cumsum(a, 0), np.cumsum(a, 1), np.bitwise_xor.reduce(k)
np.nonzero(mask), np.isin(k, i), np.max(a, initial=0)
a.argmax(), long.argmin()
a.argmin(1)
np.nanmax(holes, 0)
"""

ERRORS = r"""
a[:0].max()
a[:0].argmax()
a.sum(2)
a.sum((0, 0))
a.max(where=mask)
a.sum(where=w > 1)
np.nanargmax(holes, 1)
np.average(a, weights=w)
np.average(v, weights=v * 0)
np.add.reduceat(v, [0, 5])
np.add.at(v, i + 3, 1)
np.subtract.reduce(v[:0])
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

import itertools

import numpy as np
import pytest
from numerics_oracle import agree_at_any_size, agree_natively, raises_alike, sample, with_nan
from oracle import agree

from jitfront import jit
from jitfront.library.numerics.sorting import _comparators

S = sample
SQUARE = ((-2, 2), (-2, 2))


def in_place(a, b):
    before = a + 1
    a[:, ::2].sort(axis=0)
    b.partition(2)
    return before, a * 2


CASES = {
    "sort": (
        lambda a: (np.sort(a), np.sort(a, 0), np.sort(a, None), a.argsort(), np.argsort(a, 0, kind="stable")),
        (with_nan(S(5, 40), 3, 50),),
        (S(0, 3),),
        (S(4, 30, dtype="u1"),),
    ),
    "in place": (in_place, (S(5, 4), S(30))),
    "partition": (
        lambda a, k: (np.partition(a, k), np.argpartition(a, (1, k), axis=0), a.argpartition(-1, None)),
        (S(6, 30), 4),
        (S(3, 3), -3),
    ),
    "lexsort": (lambda a, b: (np.lexsort((a[0], b)), np.lexsort(a)), (S(2, 30, dtype=int), S(30, dtype=bool))),
    "unique": (
        lambda a: (np.unique(a), np.unique(a, True, True, True), np.unique(a, return_counts=True, equal_nan=False)),
        (with_nan(S(4, 9).round(), 2, 7),),
        (S(0, 2),),
        (S(1, 1),),
        (S(30, dtype="i2"),),
    ),
    "searchsorted": (
        lambda a, v: (np.searchsorted(a, v), a.searchsorted(v, "right"), np.searchsorted(a, 0.1)),
        (np.array([-1, 0, 0, 0.1, 2, np.nan], "f4"), with_nan(S(3, 5).round(), 1)),
        (S(0, dtype="f4"), S(2, 2)),
        (np.sort(S(300, dtype="f4").round(1)), np.sort(S(2, 400).round(1))),
        (np.sort(S(300, dtype="f4").round(1)), S(2, 400).round(1)),
        (S(1, dtype="f4"), S(2, 4)),
    ),
    "sorter": (lambda a: np.searchsorted(a, [3, 300], sorter=np.argsort(a)), (S(9, dtype="u1"),)),
    "digitize": (
        lambda x, bins: (np.digitize(x, bins), np.digitize(x, bins, right=True), np.digitize(1, bins)),
        *[
            (with_nan(S(20).round(), 0), np.array(bins, int))
            for bins in ([-1, 0, 1], [2, 1, 1, -1], [0, 0], [], [0, 2, 1])
        ],
    ),
    "bincount": (
        lambda x, w: (np.bincount(x), np.bincount(x, w), np.bincount(x > 3, minlength=4)),
        (S(30, dtype="i4"), S(30, dtype="f4")),
        (np.array([1, -1], "i4"), S(2, dtype="f4")),
        (S(3, dtype="i4"), S(2, dtype="f4")),
    ),
    "histogram": (
        lambda a, w: (np.histogram(a), np.histogram(a, 7, (-1, 1.5), weights=w), np.histogram(a, 3, density=True)),
        (S(4, 50), S(4, 50, dtype="f4")),
        (np.ones((1, 3)), S(1, 3, dtype="f4")),
        (with_nan(S(2, 3), 1), S(2, 3, dtype="f4")),
        (S(50, dtype="u1"), S(50, dtype=int)),
    ),
    "histogram by edges": (
        lambda a, edges: (np.histogram(a, edges), np.histogram(a, [0, 1, 3], weights=np.ones_like(a), density=True)),
        (with_nan(S(60).round(1), 2), np.array([-1, 0, 0, 0.5, 1, 1])),
        (S(0), np.arange(3.0)),
        (S(5), np.arange(3.0)[::-1].copy()),
    ),
    "median": (
        lambda a: (
            np.median(a),
            np.median(a, 0),
            np.median(a, (0, 2), keepdims=True),
            np.median(a, -1),
            np.nanmedian(a, 0),
        ),
        (with_nan(S(4, 7, 9), 5),),
        (S(1, 1, 1),),
        (S(2, 2, 31),),
        (S(3, 2, 9, dtype="u1") * 30,),
    ),
    "percentile": (
        lambda a, q: (
            np.percentile(a, q),
            np.percentile(a, [0, 37.5, 100], axis=1),
            np.quantile(a, q / 100, 0, keepdims=True),
            np.quantile(a, 1),
        ),
        (S(5, 21), 12.3),
        (with_nan(S(3, 4), 1), 50.0),
        (S(1, 1), 100.0),
        (S(3, 4), 101.0),
        (S(5, 21, dtype="f4"), 77.7),
        (S(5, 21, dtype="i1"), 77.7),
    ),
    "methods": (
        lambda a, q: [np.quantile(a, q, method=method) for method in ("lower", "higher", "nearest", "midpoint")],
        (S(9, dtype=int), np.arange(17) / 16),
    ),
    "without NaN": (lambda a: np.nanpercentile(a, [10, 50], 1), (with_nan(S(3, 4), 1, 4, 5, 6),)),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_functions(case):
    agree_at_any_size(*case)


@pytest.mark.parametrize("count", range(28))
def test_the_network_sorts(count):
    # A network that sorts all rows of zeros and ones sorts anything.
    rows = np.array(list(itertools.product((0, 1), repeat=count))) if count < 13 else S(4000, count, dtype=bool)
    expected = np.sort(rows)
    for low, high in _comparators(count):
        rows[:, [low, high]] = np.sort(rows[:, [low, high]])
    assert (rows == expected).all()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_values_on_the_edges_fall_in_the_same_bins(dtype):
    def function(a, count, low, high):
        return np.histogram(a, count, (low, high)) + np.histogram(a, count)

    jitted = jit(function, fullgraph=True, dynamic=True)
    for count, low, high in [(10, 0.0, 1.0), (49, -0.3, 0.7), (1000, 0.1, 77.7)]:
        edges = np.linspace(low, high, count + 1, dtype=dtype)
        a = np.concatenate([edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)])
        for got, want in zip(jitted(a, count, low, high), function(a, count, low, high)):
            assert got.dtype == want.dtype and (got == want).all()


def assert_same(got, want):
    np.testing.assert_array_equal(got, want, strict=True)


def test_long_rows_are_ordered_by_keys(mode):
    jitted = jit(lambda a: np.argsort(a, 0, stable=True), mode=mode, fullgraph=True, dynamic=True)
    a = S(1500, 2)
    close = np.where(a > 1.5, 1 + a * 1e-14, a * 1e3)
    outlier = np.where(a == a.max(), 1e300, a)
    zeros = np.where(abs(a) < 1, a * 0, a)
    for given in (a, a.round(1), close, outlier, zeros, a * 1e-320, a * 4e307, with_nan(a, 7), np.sort(a, 0), a[:9]):
        assert_same(jitted(given), np.argsort(given, 0, stable=True))
    for given in ((a * 9).astype(int), (a * 1e18).astype(int), (a * 300).astype(int) + 2**60):
        assert_same(jitted(given), np.argsort(given, 0, stable=True))


def test_ties_keep_numpys_order():
    a = S(3000)
    one_tie = np.where(a == a[7], a[2000], a)
    agree_natively(lambda a: a.argsort().argsort(), (a,), (one_tie,), (a.round(),), (np.sort(a),))


def test_histograms_of_several_batches():
    def function(a, w):
        return (
            np.histogram(a, 33, (-2, 2), weights=w),
            np.histogram(a, [-1, 0, 2]),
            np.histogram2d(w, a[::-1], 3, SQUARE),
        )

    agree_natively(function, (with_nan(S(140000).round(2), 70000), S(140000, dtype=int)))


def test_interpolating_at_points_that_jump_now_and_then():
    x = np.concatenate([np.linspace(-4, 4, 3000), with_nan(S(700), 300), np.linspace(0, 1, 900), S(5)])
    agree_natively(lambda x, xp, fp: np.interp(x, xp, fp), (x, np.sort(S(300)), S(300, seed=1)))


def test_medians_of_short_rows_of_any_length():
    calls = [(with_nan(S(40, count).round(), 3),) for count in (2, 1, 3, 8, 11, 12, 13)]
    calls += [(S(70, count, dtype="u1") * 30,) for count in (9, 34, 35, 36)]
    agree_natively(lambda a: (np.median(a, 1), np.quantile(a, 0.9, 1)), *calls, dynamic=True)


def test_what_is_left_to_numpy():
    agree(lambda a: np.searchsorted(a, a), (S(20),))
    agree(lambda a: (np.bincount(a, a), np.median(a), np.histogram(a)), (S(0, dtype=int),), dynamic=True)


def test_sorting_needs_no_python_inside_try():
    def function(a):
        try:
            return np.sort(a), a.argsort()
        except ValueError:
            return None

    agree_natively(function, (S(20),))


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.sort(a, 1),
        lambda a: np.partition(a, 5),
        lambda a: np.broadcast_to(a, (2, 5)).sort(),
        lambda a: np.lexsort((a, a[1:])),
        lambda a: np.histogram(a, 0),
        lambda a: np.histogram(a, range=(1, 0)),
        lambda a: np.histogram(a, 100, (1.0, 1.0 + 1e-15)),
        lambda a: np.bincount(a > 0, minlength=-1),
        lambda a: np.median(a, 1),
        lambda a: np.percentile(a[:0], 5),
    ],
)
def test_errors(function):
    raises_alike(function, S(5))

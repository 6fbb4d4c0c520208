"""Differences from NumPy that generated calls seldom meet."""

import itertools
import random
import warnings

import numpy as np
import pytest
from numerics_oracle import agree_natively, raises_alike, with_nan
from numerics_oracle import sample as S
from oracle import MODES, agree

from jitfront import jit
from jitfront.autograd import value_and_grad

BYTES = np.full((3, 3), 100, np.int8)


def layouts(results):
    return [(type(x), x.strides) for x in results]


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_optimised_einsum_has_numpys_type_and_order(mode, dynamic):
    def function(a, b):
        return [np.einsum(x, a, b, optimize=True) for x in ("ij,jk->", "ij,jk->ik", "ij,jk->ki", "ij,jk->kji")]

    jitted = jit(function, mode=mode, fullgraph=True, dynamic=dynamic)
    for a, b in ((S(4, 3), S(3, 2)), (S(4, 1), S(1, 2)), (S(12, 14).T, S(12, 13))):
        assert layouts(jitted(a, b)) == layouts(function(a, b))


def test_an_optimised_einsum_wraps_around_where_numpys_steps_do():
    def function(a, x):
        return np.einsum("ij,jk,kl->il", a, a, x, optimize=True), np.einsum("ij,k->ik", a, x[0], optimize=True)

    agree_natively(function, (BYTES, S(3, 50)))
    agree_natively(function, (BYTES, S(3, 50)), (BYTES, S(3, 2)), dynamic=True)


def test_a_chain_of_products_follows_numpys_path_for_each_size():
    def function(a, b, c):
        return [np.einsum("ij,jk,kl->il", a, b, c, optimize=True)]

    jitted = jit(function, fullgraph=True, dynamic=True)
    for sizes in itertools.permutations((2, 3, 5, 9)):
        chain = [S(*shape) for shape in itertools.pairwise(sizes)]
        assert layouts(jitted(*chain)) == layouts(function(*chain))
    assert jitted.cache_info().compiles <= 2


def test_stacks_keep_their_order_in_memory():
    def function(a):
        solved = np.linalg.solve(a, a), np.linalg.inv(a), np.linalg.det(a), *np.linalg.qr(a), *np.linalg.svd(a)
        return *solved, a @ a, np.median(a, 3), np.unwrap(a, axis=1), np.dot(2.0, a[0, 0])

    a = S(3, 3, 4, 2).T
    assert layouts(jit(function, fullgraph=True)(a)) == layouts(function(a))


def test_numbers_that_numpy_converts_in_its_own_way():
    large = np.array([2**62, 2**62 + 1, 2**62 + 3])
    agree(
        lambda a, f: (
            np.intersect1d(a, a[1:].astype(np.uint64)),
            np.digitize(a, a[::-1]),
            np.gradient(f, a),
            np.add.outer(1.0, f),
            np.union1d(f, 2),
            np.unwrap(a.astype(np.uint8)[::-1]),
            np.polyfit(np.arange(3), f, 1.0),
            np.signbit(np.median(-abs(f) * 0)),
            np.fft.fftshift(f, (0, 0)),
        ),
        (large, S(3, dtype="f4")),
    )
    agree(lambda a: np.histogram(a, 1, (0, 2**62)), (large,))


def test_integers_are_counted_only_in_a_narrow_range():
    narrow, limits = S(300, dtype=int), np.iinfo(int)
    calls = narrow - 4, narrow + limits.min, limits.max - narrow, np.where(narrow > 4, limits.max, limits.min)
    agree_natively(lambda a: np.unique(a, True, True, True), *[(a,) for a in calls], modes=MODES[:1])


def test_zeros_of_both_signs_are_sorted_as_numpy_sorts_them():
    def by_rows(a):
        for row in a:
            row.sort()
        return np.signbit(a)

    a = (S(40, 9) / 2).round()
    agree_natively(lambda a: np.signbit(np.sort(a)), (a,))
    agree(by_rows, (a,))
    agree_natively(by_rows, (abs(a),))


def test_outer_of_a_unary_ufunc_writes_nothing():
    agree(lambda a, b: np.negative.outer(a, b), (S(1), S(1, 1)), fullgraph=False)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.tensordot(a, a, (2, 0)),
        lambda a: np.gradient(a[:1], a[:1]),
        lambda a: np.fft.fftshift(a, 1),
        lambda a: np.fft.fft(a, 0, 1),
        lambda a: np.vecdot(a, a, axis=None),
    ],
)
def test_errors(function):
    raises_alike(function, S(3))


@pytest.mark.parametrize(
    "function, a",
    [
        (lambda a: np.nanmedian(a, 1), with_nan(S(2, 2), 0, 1)),
        (lambda a: np.nanpercentile(a, [10, 90]), np.full(3, np.nan)),
        (lambda a: np.median(a), S(0)),
        (lambda a: np.cov(a), S(3, 1)),
        (lambda a: np.polyfit(a, a, 4), S(3)),
        (lambda a: np.random.default_rng(0).multivariate_normal(a[0], a), -np.eye(2)),
    ],
)
def test_warnings_are_issued(function, a, mode):
    def warned(version):
        with warnings.catch_warnings(record=True, action="always") as caught, np.errstate(all="ignore"):
            version(a)
        return [(x.category, str(x.message)) for x in caught]

    assert warned(jit(function, mode=mode, fullgraph=True)) == warned(function) != []


def test_a_partition_under_a_gradient_is_arranged_as_numpys():
    def function(x):
        return np.partition(x, 150) @ np.arange(600.0)

    x = S(600)
    value, gradient = value_and_grad(function)(x)
    assert value == pytest.approx(function(x))
    assert (np.partition(x, 150)[gradient.astype(int)] == x).all()


def test_pythons_ranges_take_what_this_version_takes():
    def function(low, high):
        random.seed(1)
        return random.randint(low, high), random.randrange(high), random.random()

    calls = (0, 9), (0, 10.0), (0, 10.5), (np.uint8(0), np.uint8(255)), (False, np.True_), (0, 2**63 - 1)
    agree(function, *calls, fullgraph=False)

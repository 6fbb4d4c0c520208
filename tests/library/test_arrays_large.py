"""The ways that library functions take only for large or unusual arrays."""

import numpy as np
import pytest
from numerics_oracle import agree_at_any_size, agree_natively, sample, with_nan
from oracle import agree

from jitfront import explain, jit
from jitfront.library.arrays.operands import NUMPY


def test_extremes_of_long_rows():
    rows = with_nan(sample(3, 9000).round(), 17000, 17500)
    agree_at_any_size(lambda a: (a.argmax(1), a.argmin(-1, keepdims=True)), (rows,), (rows[:, :900].copy(),))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "?"])
def test_the_first_extreme_wins_in_any_block(dtype):
    def ones_at(size, *places):
        a = np.zeros(size, dtype)
        a[list(places)] = 1
        return (a,)

    calls = [ones_at(5000, 4999), ones_at(5000, 2048, 4999), ones_at(5000), ones_at(4096, 4095), ones_at(1)]
    calls += [ones_at(2049, place, 2048) for place in (0, 255, 256, 2047)]
    agree_at_any_size(lambda a: (a.argmax(), (a == 0).argmin(), a[::-1].argmax(), a.argmin()), *calls)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_nan_is_the_extreme_in_any_lane(dtype):
    calls = [(with_nan(sample(2100, dtype=dtype), place),) for place in (*range(0, 70, 3), 2047, 2048, 2099)]
    agree_at_any_size(lambda a: (a.max(), a.min(), a.argmax(), a.argmin(), a.reshape(21, -1).max(1)), *calls)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "i8", "u8"])
def test_distinct_integers_in_a_narrow_or_wide_range(dtype):
    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    ranges = (limits.min, limits.min + 99), (limits.max - 99, limits.max), (limits.min, limits.max), (7, 7)
    calls = [(rng.integers(*ends, (size, 3), dtype, endpoint=True),) for ends in ranges for size in (900, 90, 0)]

    def distinct(a):
        return np.unique(a), np.unique(a, True, True, True), np.unique(a[:, 1], return_inverse=True)

    agree_at_any_size(distinct, *calls)


@pytest.mark.parametrize("dtype", ["f8", "i2"])
def test_quantiles_of_rows_that_are_long_enough_to_sample(dtype):
    size, rng = 30_000, np.random.default_rng(0)
    noise = rng.normal(0, 900, size)
    misleading = np.where(np.arange(size) % 31, noise, 9000)  # the sample holds every 31st
    rows = [noise, np.sort(noise), noise.round(-3), np.ones(size), misleading, -misleading]
    if dtype == "f8":
        rows += [np.where(noise > limit, np.nan, noise) for limit in (3000, 0, -3000, -9000)]
    rows = np.array(rows).astype(dtype)

    def quantiles(a):
        shares = np.array([0, 0.001, 0.3, 0.99999, 1])
        return np.median(a, 1), np.nanmedian(a, 1), np.nanquantile(a, shares, 1), np.percentile(a[0], [5, 95])

    agree_at_any_size(quantiles, (rows,), (rows[:, 1:],), (rows[:, :50],))


@pytest.mark.skipif(NUMPY < (2, 4, 2), reason="older versions round float32 quantiles in other ways")
def test_sampling_lets_python_take_over_for_a_row_of_nan():
    rows = sample(2, 9000, dtype="f4")
    calls = (rows,), (with_nan(rows, *range(9000)),)
    agree(lambda a: np.nanquantile(a, [0.2, 0.7], 1), *calls, dynamic=True)


def test_sparse_masks():
    a = sample(2, 3000)
    agree_at_any_size(lambda a, mask: (a[mask], np.nonzero(mask)), (a, a > 2.2), (a, a > 9))


def test_runs_of_any_length():
    calls = [(sample(size), sample(size, dtype=int)) for size in (50, 1, 2)]
    agree_at_any_size(lambda a, counts: np.repeat(a, counts), *calls, (sample(3), np.array([3, 1, 0])))


def write_through_reshape(a, shape):
    """Whether the write reaches `a` shows whether the result is a view."""
    reshaped = a.reshape(shape)
    reshaped += 1
    return reshaped


@pytest.mark.parametrize("view", [lambda a: a.transpose(1, 0, 2), lambda a: a.transpose(0, 2, 1), lambda a: a[:, ::2]])
def test_reshape_copies_only_where_numpy_does(view):
    cases = [((2, 4, 3), (2, -1)), ((2, 4, 3), (4, -1)), ((2, 4, 3), (-1, 3)), ((1, 4, 3), (1, -1))]
    cases += [((2, 1, 3), (1, -1)), ((2, 4, 1), (-1, 1)), ((2, 0, 3), (0, 5)), ((4, 4, 4), (8, 8))]
    calls = [(sample(*own), new) for own, new in cases]
    agree_natively(lambda a, shape: write_through_reshape(view(a), shape), *calls, dynamic=True)


def test_a_reshape_that_must_copy_is_a_kernel():
    assert explain(jit(lambda a: a.T.reshape(-1)), sample(30, 40)).kernels
    assert not explain(jit(lambda a: a.T.reshape(4, 10, 30)), sample(30, 40)).kernels


def test_narrow_elements_are_padded_and_joined():
    def function(a):
        return np.pad(a, ((1, 0), (2, 3))), np.pad(a.T, 1, constant_values=7), np.concatenate((a, a[::-1]), 1)

    agree_at_any_size(function, (sample(5, 70, dtype="u1"),), (sample(1, 1, dtype="u1"),))


def test_extremes_of_long_runs():
    agree_natively(lambda a: np.minimum.reduceat(a, [0, 3, 100, 200]), (with_nan(sample(300), 150),))


def test_many_unsigned_members():
    agree_natively(lambda a: np.isin(a, a[:30] + 3), (sample(200, dtype="u1") * 3,))


def test_scattering_copies_only_what_overlaps(mode):
    def scatter(target, places, values):
        np.add.at(target, places, values)
        target[places] = values

    jitted = jit(scatter, mode=mode, fullgraph=True)
    for start in (0, 99, 100):
        got, want = (np.arange(200)[::-1] % 100 for _ in range(2))
        for function, whole in ((jitted, got), (scatter, want)):
            function(whole[:100], np.arange(100)[::-1].copy(), whole[start : start + 100])
        np.testing.assert_array_equal(got, want)
    assert " apart " in explain(jitted, got[:100], got[100:] % 100, want[:100]).ir


def test_first_true_and_false_of_rows():
    agree_at_any_size(lambda a: ((a > 2).argmax(1), (a < 2).argmin(1), (a < 9).argmin(0)), (sample(30, 40),))


def test_tall_stacks_of_matrices():
    def function(a):
        return np.linalg.det(a), np.linalg.inv(a), np.linalg.solve(a, a[0, 0]), np.linalg.solve(a[0], a)

    a = sample(20, 3, 3)
    agree_natively(function, (a,), (a * (np.arange(20) != 7)[:, None, None],))


def test_scattering_what_may_overlap_the_target_in_any_memory_order():
    def f(a, mask, rows, values):
        a[mask] -= 2
        a[rows] = values
        np.add.at(a, rows, values)

    def arguments(overlap):
        a, rows = np.arange(400.0).reshape(4, 10, 10).T, np.arange(100).reshape(10, 10).T % 10
        values = np.broadcast_to(a[::-1], (10, 10, 10, 4)) if overlap else np.ones((4, 10, 10, 10)).T
        return a, a % 3 == 0, rows, values

    agree(f, lambda: arguments(False), lambda: arguments(True))


@pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_chain_of_math_gives_the_same_bits_in_vectors_of_any_width(dtype):
    def chain(x):
        return np.tanh(np.log(1 + np.exp(x)))

    x, jitted = sample(1037, dtype=dtype), jit(chain, fullgraph=True, dynamic=False)
    agree_at_any_size(chain, (x,), (x[::-3],), (x[:1],))
    np.testing.assert_array_equal(jitted(x)[-100:], jitted(x[-100:]))


def test_the_first_hit_at_every_place_of_a_row_of_bools():
    calls = [(np.arange(size) >= np.arange(size + 1)[:, None],) for size in (31, 32, 33, 512, 1100)]
    agree_at_any_size(lambda a: (a.argmax(1), a.argmin(1), a[-2].argmax()), *calls)


def test_the_first_extreme_at_every_place_of_a_row():
    calls = [((np.arange(size) >= np.arange(size + 1)[:, None]) * 1.0,) for size in (255, 256, 257, 400)]
    agree_at_any_size(lambda a: a.argmax(1), *calls, (np.where(calls[-1][0], np.nan, 0),))


def test_a_few_selected_elements_in_each_block():
    masks = [np.random.default_rng(0).random(3000) < share for share in (0.02, 0.06)]
    ends = np.isin(np.arange(640) % 64, (0, 62, 63))
    agree_at_any_size(lambda mask: mask.nonzero(), *[(mask,) for mask in (*masks, ends)])


def test_sorted_keys_are_merged_with_the_table():
    table = np.sort(with_nan(sample(300).round(1), 5, 6))
    keys = table, table[:200] - 9, table[100:] + 9, np.repeat(table[:-2], 2), np.arange(300.0) - 150, table[::-1].copy()
    agree_at_any_size(lambda a, v: (a.searchsorted(v), a.searchsorted(v, "right")), *[(table, v) for v in keys])


def test_complex_numbers_keep_their_places_in_a_vector():
    z = np.arange(70) + 1j * np.arange(70, 140)
    agree_natively(lambda a, b: (a * 1j, a[::-1] + a, b * 1j, b[::-1] + b), (z, z.astype(np.complex64)))


def test_a_long_list_of_numbers_is_returned_whole():
    agree(lambda a: (a.tolist()[1:], (a > 9).tolist()[1:]), (np.arange(9000),), modes=["PSJit"])


def test_numpy_makes_the_lists_that_are_only_returned(mode):
    def lists(a):
        before, again = a.tolist(), a.tolist()
        a += 1
        return before, {"again": again}, a.T.tolist()

    jitted, a = jit(lists, mode=mode, fullgraph=True), np.arange(12.0).reshape(3, 4)
    got = jitted(a.copy())
    assert got == lists(a.copy()) and got[0] is not got[1]["again"]
    assert "list_new" not in explain(jitted, a).ir
    assert "tolist" not in explain(jit(lambda a: max(a[0].tolist() + a.ravel().tolist()), mode=mode), a).ir


def test_any_and_all_look_at_the_start_of_a_long_row():
    def decided(a, b):
        return (a > 0).any(), (a == 0).all(), (b > 0).any(), (b == 0).all()

    rows = [np.arange(2**20) == place for place in (0, 1023, 1024, 2**20 - 1, -1)]
    agree_at_any_size(decided, *[(row * 1.0, row.astype(np.int16)) for row in rows])


def test_blas_multiplies_a_complex_matrix_and_a_vector():
    def products(a, v):
        return a @ v, v[:20].real @ a, a.T @ v[::-1][:20], a.ravel() @ a.ravel()[::-1], np.vdot(a, a.ravel()[::-1])

    a, v = sample(20, 30, dtype="c16"), sample(30, dtype="c16")
    agree_at_any_size(products, (a, v), (sample(20, 21, dtype="c16"), v[:21]))
    assert explain(jit(products), a, v).ir.count("gufunc") == 5
    assert "gufunc" not in explain(jit(lambda a, v: (a.real @ v, a[:3] @ v)), a, v).ir


def test_rows_are_scattered_in_order():
    def scatter(a, b, places, rows):
        a[places] = rows
        np.add.at(b, places, rows)

    rows, places = sample(5, 21), np.array([3, -1, 0, 3, 6])
    agree_at_any_size(scatter, *[(np.ones((size, 21)), np.ones((7, 21)), places, rows) for size in (7, 6)])

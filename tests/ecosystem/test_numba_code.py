"""Code written for Numba, with only the outermost decorator swapped. The oracle is that code, with Numba's helpers."""

import math
import warnings

import numpy as np
import pytest
from observe import difference, outcome
from oracle import agree

from jitfront import explain, jit

numba = pytest.importorskip("numba")
extending = pytest.importorskip("numba.extending")


@extending.register_jitable
def square(x):
    return x * x


@numba.njit(parallel=True)
def norm(row):
    total = 0.0
    for j in numba.prange(len(row)):
        total += square(row[j])
    return np.sqrt(total)


def test_prange_and_helpers_compile_without_numba(mode):
    def norms(a):
        out = np.zeros(len(a))
        for i in numba.prange(1, len(a)):
            out[i] = norm(a[i])
        return out

    assert jit(norms, mode=mode, fullgraph=True)(np.full((3, 4), 2.0)).tolist() == [0, 4, 4]
    assert not norm.signatures


@numba.njit
def mixed(pixels, singles, seed):
    total, mean = 0, 0.0
    for i in range(len(pixels)):
        total += pixels[i] * pixels[i]
        mean += singles[i] * 0.1
        seed = (seed * 6364136223846793005 + 1) % 1000003**3
        pixels[i] = total
    return total, mean, seed * seed, np.int32(seed), singles * 0.1, singles[0] / pixels[1]


def test_a_helper_keeps_numbas_arithmetic():
    singles = np.float32([1, 2, 3])
    agree(lambda *x: mixed(*x), (np.uint8([200, 100, 7]), singles, 12345), (np.uint8([0, 16, 7]), singles, 12345))


@numba.njit
def edges(x, single, base, exponent, particles):
    total = 0
    for particle in particles:
        particle.size += x
        total += particle.size
    outside = math.sqrt(x), math.log(x), math.exp(-1000 * x), x**0.5, math.sqrt(single)
    return total, outside, base**exponent, pow(base, 50), max(base, 0.5)


def test_a_helper_keeps_numbas_math_and_records():
    calls = [(-1.0, 2, -1, 2), (0.0, -1, -3, 0), (2.0, 3, 2, 1), (1.0, 0, -1, 1)]
    calls = [(x, np.float32(2), *ints, np.ones(count, [("size", "f8")])) for x, *ints, count in calls]
    agree(lambda *x: edges(*x), *calls, dynamic=True)


@numba.njit
def scrambled(seeds):
    state = 1
    for seed in seeds:
        state = state * 6364136223846793005 + seed
        if seed < 0:
            state *= np.sum(np.abs(seeds))
    return state


def test_python_takes_over_no_helper(mode, monkeypatch):
    """It would not wrap. Neither a filter for warnings nor a path that no call has taken is a reason to."""
    monkeypatch.setattr("jitfront.switches.observing", True)
    jitted, calls = jit(lambda seeds: scrambled(seeds), mode=mode), [np.arange(5), np.arange(5), np.arange(-2, 3)]
    with warnings.catch_warnings(action="error"):
        assert [jitted(seeds) for seeds in calls] == [scrambled(seeds) for seeds in calls]
    assert jitted.cache_info() == (2, 1, 1)


def test_the_caller_has_pythons():
    agree(lambda x: norm(np.ones(1)) and x * x, (2**40,), fullgraph=False)


def test_a_signature_converts():
    halved = numba.njit("i4(f4, f8[:])", error_model="numpy")(lambda x, a: min(x / a[0], 7.9))
    agree(lambda x, a: halved(x, a), (3, np.zeros(1)), (2.5, np.ones(4)[::2]))


def stub(x):
    raise NotImplementedError


@extending.overload(stub)
def _(x):
    return lambda x: x + 1


@pytest.mark.parametrize(
    "helper",
    [
        numba.njit(lambda x: stub(x)),
        numba.njit(lambda x: np.random.random() * 0 + x),
        numba.njit(lambda y: y / 3, locals={"y": numba.float32}),
        numba.njit(lambda x: np.ones(2, numba.float32)[0] * x),
    ],
)
def test_what_only_numba_can_mean_is_left_to_it(helper):
    def call(x):
        return helper(x)

    np.random.seed(1)
    assert difference(outcome(call, 2.0), outcome(jit(call), 2.0)) is None
    assert len(explain(jit(call), 2.0).fallbacks) == 1
    assert np.random.random() == np.random.RandomState(1).random()

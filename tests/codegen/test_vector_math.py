"""The error of each inline math function, in units in the last place, against long double.

On Windows and macOS that is only float64, so the C library's own error counts against ours.
"""

import math
from functools import partial

import numpy as np
import pytest
from kernel_graphs import CONSTANT, Kernels, assert_identical, elementwise, like

from jitfront.codegen.llvm import backend
from jitfront.codegen.llvm.arithmetic.complexes import INLINE_COMPLEX
from jitfront.codegen.llvm.arithmetic.math_functions import INLINE
from jitfront.ir.ops import ELEMENTWISE

IS_WIDER = np.finfo(np.longdouble).nmant > np.finfo(np.float64).nmant
DTYPES = [np.float32, np.float64]
COUNT = 6000
SMALL_POWERS = [0, 1, 2, 3, 5, 12, 31, 32, -1, -2, -3, -32, 0.5, 1.5, 2.5, 31.5, -0.5, -1.5, -2.5]


def arguments(dtype, arity):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    edges = [
        0,
        0.5,
        1,
        2,
        3,
        20,
        88.5,
        88.8,
        89.4,
        103.9,
        128,
        149,
        709.7,
        709.8,
        710.4,
        745.1,
        1024,
        1074,
        2**16,
        2**30,
    ]
    edges = np.array([*edges, limits.smallest_subnormal, limits.tiny, limits.max, np.inf, np.nan], dtype)
    edges = np.concatenate([edges, -edges])

    def column():
        bits = np.frombuffer(rng.bytes(COUNT * limits.bits // 8), dtype)
        uniform = [rng.uniform(-size, size, COUNT) for size in (1, 1.2, 4, 30, 750, 6e4, 1e9)]
        near_one = 1 + rng.uniform(-1, 1, COUNT) * 2.0 ** rng.integers(-50, 0, COUNT)
        right_angles = rng.integers(0, 2 ** rng.integers(1, 30, COUNT)) * (np.arccos(np.longdouble(0)))
        groups = [np.where(np.isnan(bits), 1, bits), *uniform, near_one, right_angles, rng.integers(-40, 40, COUNT)]
        return np.concatenate([group.astype(dtype) for group in groups])

    if arity == 1:
        return [np.concatenate([column(), edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf)])]
    x, y = column(), column()
    to_limits = (rng.uniform(limits.minexp - 60, limits.maxexp + 2, len(x)) / np.log2(np.abs(x))).astype(dtype)
    grid = [axis.ravel() for axis in np.meshgrid(edges, edges)]
    return [np.concatenate([x, x, np.abs(x), grid[0]]), np.concatenate([y, rng.permutation(y), to_limits, grid[1]])]


def worst_error(actual, exact):
    """In ULP. Results that are not finite, or are zero, must be exact."""
    if not IS_WIDER:  # then a zero may be a result that has underflowed
        exact = np.where((exact == 0) & (np.abs(actual) == np.finfo(float).smallest_subnormal), actual, exact)
    rounded = exact.astype(actual.dtype)
    special = ~np.isfinite(rounded) | (exact == 0)
    assert_identical(actual[special], rounded[special])
    assert np.array_equal(np.signbit(actual[~special]), np.signbit(exact[~special]))
    limits = np.finfo(actual.dtype)
    exponent = np.maximum(np.frexp(exact[~special])[1] - 1, limits.minexp)
    return np.max(np.ldexp(np.abs(actual[~special] - exact[~special]), limits.nmant - exponent))


def long_erf(x):
    """By a series whose terms all have one sign."""
    if not IS_WIDER:
        return np.array([*map(math.erf, x)])
    total = term = x = np.clip(x, -7, 7)
    for n in range(1, 150):
        term = term * (2 * x * x) / (2 * n + 1)
        total = total + term
    return total * np.exp(-x * x) / np.sqrt(np.arctan(np.longdouble(1)))


def measure(name, dtype):
    with np.errstate(all="ignore"):
        given = arguments(dtype, ELEMENTWISE[name].arity)
        run = Kernels(lambda b, *xs: [elementwise(b, partial(b.apply, name), *xs)], *given, parallel=False)
        exact = long_erf if name == "erf" else getattr(np, name)
        return worst_error(run(*given)[0], exact(*(x.astype(np.longdouble) for x in given)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", INLINE)
def test_error_is_within_four_ulp(name, dtype):
    assert measure(name, dtype) <= (0 if name == "fmod" else 4)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", [name for name, inline in INLINE.items() if not inline.needs_fma] + ["sin"])
def test_error_is_within_four_ulp_without_fused_multiply_add(name, dtype, monkeypatch):
    cpu, _ = backend.host()
    monkeypatch.setattr(backend, "host", lambda: (cpu, ""))
    assert measure(name, dtype) <= 4


@pytest.mark.parametrize("dtype", DTYPES)
def test_constant_powers(dtype):
    def write(b, x):
        return [elementwise(b, lambda v, p=p: b.apply("power", v, like(v, p)), x) for p in SMALL_POWERS]

    with np.errstate(all="ignore"):
        (x,) = arguments(dtype, 1)
        for exponent, result in zip(SMALL_POWERS, Kernels(write, x, parallel=False)(x)):
            exact = np.power(x.astype(np.longdouble), np.full(len(x), exponent, np.longdouble))
            assert worst_error(result, exact) <= 4, exponent


@pytest.mark.parametrize("dtype", DTYPES)
def test_run_time_exponents_that_have_shortcuts(dtype):
    with np.errstate(all="ignore"):
        (x,) = arguments(dtype, 1)
        run = Kernels(lambda b, *xs: [elementwise(b, partial(b.apply, "power"), *xs)], x, x, parallel=False)
        for exponents in ([2], [0.5], [-1], [0, 1, 2, -1, 0.5, 0.7, np.nan]):
            y = np.resize(np.array(exponents, dtype), len(x))
            assert worst_error(run(x, y)[0], np.power(x.astype(np.longdouble), y)) <= 4, exponents


def measure_complex(name, dtype):
    """In ULP of the magnitude."""
    with np.errstate(all="ignore"):
        x, y = arguments(dtype, 2)
        z = np.empty(len(x), np.result_type(dtype, 1j))
        z.real, z.imag = x, y
        z = np.concatenate([z, np.exp(1j * x[np.isfinite(x)]), 1 + z * 2.0**-20])
        (actual,) = Kernels(lambda b, z: [elementwise(b, partial(b.apply, name), z)], z, parallel=False)(z)
        exact = getattr(np, name)(z.astype(np.clongdouble))
        size = np.abs(exact).astype(dtype)
        finite = np.isfinite(size)
        return np.max(np.abs(actual - exact)[finite] / np.spacing(size[finite]))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", INLINE_COMPLEX)
def test_complex_error_is_within_four_ulp(name, dtype):
    assert measure_complex(name, dtype) <= 4


@pytest.mark.parametrize("dtype", DTYPES)
def test_results_that_people_expect_to_be_exact(dtype):
    def apply(name, *operands):
        given = [np.array(x, dtype).ravel() for x in np.broadcast_arrays(*operands)]
        return Kernels(lambda b, *xs: [elementwise(b, partial(b.apply, name), *xs)], *given)(*given)[0].tolist()

    whole = list(range(-100, 100))
    assert apply("exp2", whole) == apply("power", 2, whole) == [2.0**k for k in whole]
    assert apply("log2", [2.0**k for k in whole]) == whole
    assert apply("log10", [10**k for k in range(11)]) == list(range(11))
    pairs = [(x, y) for x in range(-300, 300) for y in range(34) if abs(x**y) < 2 ** (np.finfo(dtype).nmant + 1)]
    assert apply("power", *zip(*pairs)) == [x**y for x, y in pairs]
    assert apply("cbrt", [k**3 for k in whole]) == whole
    assert apply("hypot", [3, 5, 20], [4, 12, 21]) == [5, 13, 29]
    assert apply("exp", [0]) == apply("cos", [0]) == apply("sin", [np.pi / 2]) == apply("tanh", [50]) == [1]


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sin"])
def test_an_element_has_the_same_bits_wherever_it_lands(name):
    x = np.random.default_rng(0).uniform(0, 5, 203)
    x[::50] = 1e22

    def write(b, x):
        return [elementwise(b, partial(b.apply, name), x)]

    run = Kernels(write, x)
    (whole,) = run(x)
    for start, stop in ((1, 203), (5, 6), (3, 14), (200, 203)):
        assert_identical(run(x[start:stop])[0], whole[start:stop])
    for part in (slice(1), slice(3), slice(None, None, -3)):
        assert_identical(Kernels(write, x[part], known=CONSTANT)(x[part])[0], whole[part])

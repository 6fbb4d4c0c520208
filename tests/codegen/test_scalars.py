"""Every scalar operation against NumPy, on awkward values, in kernels and outside them."""

import itertools
from functools import partial

import numpy as np
import pytest
from kernel_graphs import Kernels, assert_identical, elementwise, like, one_by_one

from jitfront.ir.fold import compute
from jitfront.ir.ops import ELEMENTWISE, STRICT
from jitfront.ir.scalar_functions import GAMMA_FAMILY
from jitfront.ir.types import BOOL, C128, F32, F64, I64, SCALAR_TYPES, scalar_type

APPROXIMATE = {name for name, rule in ELEMENTWISE.items() if rule.cost in (25, 60, 80)} - {"nextafter"}
SPECIAL = ("erfcx", "i0e", "i1e", *GAMMA_FAMILY)
APPROXIMATE_IF_COMPLEX = {"multiply", "divide", "absolute", "sign", "sqrt"}


def awkward(type):
    if type.kind == "b":
        return np.array([False, True])
    if type.is_integer:
        bits = type.itemsize * 8
        numbers = [0, 1, 2, 3, 6, 7, 12, bits - 1, bits, bits + 1, 100, type.highest // 2 + 1, type.highest]
        return np.array([x for x in {*numbers, *(-x for x in numbers), type.lowest} if x >= type.lowest], type.dtype)
    if type.kind == "c":
        parts = [0.0, -0.0, 1.0, -2.0, 0.75, 3.0, np.inf, -np.inf, np.nan]
        return np.array([complex(*pair) for pair in itertools.product(parts, parts)], type.dtype)
    limits = np.finfo(type.dtype)
    sizes = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7, 1e10, limits.smallest_subnormal, limits.tiny, limits.max, np.inf]
    return np.array([*sizes, *(-float(x) for x in sizes), np.nan], type.dtype)


def operands_for(name, type):
    grid = [x.ravel() for x in np.meshgrid(*[awkward(type)] * ELEMENTWISE[name].arity)]
    return [x[grid[1] >= 0] for x in grid] if name == "power" and type.is_integer else grid


def result_type(name, type):
    return {"same": type, "bool": BOOL, "real": type.real}[ELEMENTWISE[name].result]


def assert_near(actual, expected, message):
    limits = np.finfo(expected.dtype)
    finite = np.isfinite(expected)
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(actual[~finite]), part(expected[~finite]), 8 * limits.eps, err_msg=message)
    error = np.abs(actual[finite] - expected[finite]) - 4 * limits.smallest_subnormal
    assert np.all(error <= 8 * limits.eps * np.abs(expected[finite])), message


def in_both_places(b, operation, type, arrays):
    return [elementwise(b, operation, *arrays), one_by_one(b, operation, type.dtype, *arrays)]


@pytest.mark.parametrize("type", SCALAR_TYPES, ids=str)
def test_operations_match_numpy(type):
    names = [name for name, rule in ELEMENTWISE.items() if type.kind in rule.kinds and name not in STRICT]
    names = [name for name in names if type is I64 or not name.endswith("_overflows")]
    names = [name for name in names if name not in SPECIAL]
    operands = {name: operands_for(name, type) for name in names}
    flat = [x for name in names for x in operands[name]]

    def write(b, *arrays):
        arrays, results = iter(arrays), []
        for name in names:
            mine = [next(arrays) for _ in operands[name]]
            results += in_both_places(b, partial(b.apply, name), result_type(name, type), mine)
        return results

    results = iter(Kernels(write, *flat, parallel=False)(*flat))
    for name, in_kernel in itertools.product(names, (True, False)):
        actual, given = next(results), operands[name]
        expected = compute(name, given, result_type(name, type))
        if type.kind == "c" and name == "power":  # NumPy's single precision is itself several ULP out
            expected = compute(name, [x.astype(complex) for x in given], type)
        if name in ("fmax", "fmin"):  # NumPy's choice between two zeros depends on their place in the array
            np.testing.assert_array_equal(actual, expected, name, strict=True)
        elif (type.kind in "fc" and name in APPROXIMATE) or (type.kind == "c" and name in APPROXIMATE_IF_COMPLEX):
            with np.errstate(all="ignore"):
                assert_near(actual, expected, f"{name}, in a kernel: {in_kernel}")
        else:
            assert_identical(actual, expected, f"{name}, in a kernel: {in_kernel}")


@pytest.mark.parametrize("type", [F32, F64], ids=str)
def test_special_functions_match_their_folding(type):
    x = np.concatenate([awkward(type), np.random.default_rng(0).uniform(-14, 30, 500).astype(type.dtype)])

    def write(b, array):
        return [result for name in SPECIAL for result in in_both_places(b, partial(b.apply, name), type, [array])]

    eps = np.finfo(type.dtype).eps
    for actual, name in zip(Kernels(write, x, parallel=False)(x), np.repeat(SPECIAL, 2)):
        noise = 32 * eps if name in ("lgamma", "digamma") else np.finfo(type.dtype).tiny  # those two have roots
        np.testing.assert_allclose(actual, compute(name, [x], type), 32 * eps, noise, err_msg=name)


@pytest.mark.parametrize("type", [F64, C128], ids=str)
def test_strict_operations_match_their_folding(type):
    names = [name for name in STRICT if type.kind in ELEMENTWISE[name].kinds]
    x, y = operands_for("add", type)

    def operands(name, *both):
        return both[: ELEMENTWISE[name].arity or 2]

    def write(b, *both):
        places = (in_both_places(b, partial(b.apply, n), result_type(n, type), operands(n, *both)) for n in names)
        return [result for pair in places for result in pair]

    results = iter(Kernels(write, x, y, parallel=False)(x, y))
    for name, in_kernel in itertools.product(names, (True, False)):
        actual, expected = next(results), compute(name, operands(name, x, y), result_type(name, type))
        defined = np.isfinite(x) & np.isfinite(y) & np.isfinite(expected) if type is C128 else ...
        assert_identical(actual[defined], expected[defined], f"{name}, in a kernel: {in_kernel}")


@pytest.mark.parametrize("source", SCALAR_TYPES, ids=str)
def test_casts_match_numpy(source):
    values = np.tile(awkward(source), 40)
    if source.kind == "f":
        values = np.concatenate([values, np.array([127.9, 255.5, 3e4, 6e4, 2e9, 4e9, 9e18, 1.8e19], source.dtype)])

    def write(b, x):
        return [out for to in SCALAR_TYPES for out in in_both_places(b, partial(b.cast, type=to), to, [x])]

    results = Kernels(write, values, parallel=False)(values)
    for to, in_kernel, outside in zip(SCALAR_TYPES, results[::2], results[1::2]):
        assert_identical(in_kernel, outside, str(to))
        defined = np.ones(len(values), bool)
        if source.kind in "fc" and to.is_integer:
            defined = np.array([to.lowest - 1 < x < to.highest + 1 for x in values.real.tolist()])
        assert_identical(outside[defined], compute("cast", [values[defined]], to), str(to))


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint64"])
def test_integer_operations_by_constants(dtype):
    values = np.tile(awkward(type := scalar_type(np.dtype(dtype))), 5)
    cases = [
        (name, number)
        for name in ("floor_divide", "remainder", "fmod", "right_shift", "left_shift", "power")
        for number in (0, 1, 4, 7, 64, -1, -4)
        if number >= 0 or (type.kind == "i" and name != "power")
    ]

    def write(b, x):
        return [elementwise(b, lambda v, n=name, k=k: b.apply(n, v, like(v, k)), x) for name, k in cases]

    Kernels(write, values, parallel=False).check(values)


@pytest.mark.parametrize("type", [type for type in SCALAR_TYPES if type.is_integer], ids=str)
def test_vectors_divide_exactly_around_every_multiple(type):
    rng, bits = np.random.default_rng(0), type.itemsize * 8

    def of_any_size():
        return np.frombuffer(rng.bytes(20000 * type.itemsize), type.dtype) >> rng.integers(0, bits, 20000, type.dtype)

    x, y = of_any_size(), of_any_size()
    if bits == 8:
        x, y = (axis.ravel().astype(type.dtype) for axis in np.indices((256, 256)))
    multiples = x - compute("remainder", [x, y], type)
    given = np.concatenate([x, multiples, multiples - 1]), np.tile(y, 3)

    def write(b, *arrays):
        return [elementwise(b, partial(b.apply, name), *arrays) for name in ("floor_divide", "remainder")]

    run = Kernels(write, *given, parallel=False)
    assert "fdiv <" in run.llvm
    for name, actual in zip(("floor_divide", "remainder"), run(*given)):
        assert_identical(actual, compute(name, given, type), name)


@pytest.mark.parametrize(("low", "high"), [(0, 9), (-5, 9), (-6, 9), (-5, 10), (-40, 40)])
@pytest.mark.parametrize(("least", "most"), [(5, 5), (5, 7), (1, 7), (0, 7), (-3, 7)])
def test_division_is_right_for_whatever_ranges_are_known(low, high, least, most):
    grid = [x.ravel() for x in np.meshgrid(np.arange(low, high + 1), np.arange(least, most + 1))]

    def write(b, *arrays):
        def divide(name, x, y):
            return b.apply(name, b.bounded(x, low, high), b.bounded(y, least, most))

        return [one_by_one(b, partial(divide, name), int, *arrays) for name in ("remainder", "floor_divide")]

    remainder, quotient = Kernels(write, *grid, parallel=False)(*grid)
    assert_identical(remainder, compute("remainder", grid, I64))
    assert_identical(quotient, compute("floor_divide", grid, I64))


def test_any_byte_but_zero_is_true():
    flags = np.arange(200, dtype=np.uint8).view(bool)
    (inverted,) = Kernels(lambda b, x: [elementwise(b, b.invert, x)], flags)(flags)
    assert inverted.view(np.uint8).tolist() == [1] + [0] * 199


@pytest.mark.parametrize("fastmath", [False, True])
def test_products_are_fused_with_sums_only_under_fastmath(fastmath):
    x, y = np.random.default_rng(0).random((2, 101))
    run = Kernels(
        lambda b, *xs: [elementwise(b, lambda p, q: b.add(b.multiply(p, p), q), *xs)], x, y, fastmath=fastmath
    )
    assert ("contract" in run.llvm) == fastmath
    np.testing.assert_allclose(run(x, y)[0], x * x + y, rtol=1e-15 if fastmath else 0)

"""Numbers that are ints on some paths and floats on others."""

import itertools
import math
import operator

import pytest
from observe import outcome
from oracle import MODES

from jitfront import jit

INTS = [0, 1, -1, 3, -7, 2**31, 2**53 + 1, -(2**53) - 1, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 0.5, -2.0, 2.0**53, 2.0**63, 1e308, math.inf, math.nan]
EXPONENTS = [0, 1, 2, -1, 3, 0.5, -2.0, 3.0]


def same_for_pairs(function, firsts, seconds, mode):
    """Both lists hold ints and floats, so one compilation serves all pairs. `repr` shows types and signed zeros."""
    jitted = jit(function, mode=mode)
    xs, ys = list(firsts), list(seconds)
    for i, j in itertools.product(range(len(xs)), range(len(ys))):
        assert repr(outcome(jitted, xs, ys, i, j)) == repr(outcome(function, xs, ys, i, j)), (xs[i], ys[j])
    assert jitted.cache_info().compiles


def interleaved(a, b):
    return [x for pair in itertools.zip_longest(a, b) for x in pair if x is not None]


NUMBERS = interleaved(INTS, FLOATS)


@pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning")
@pytest.mark.parametrize("number, name", list(enumerate("add sub mul truediv floordiv mod pow lt eq".split())))
def test_two_mixed_numbers(number, name):
    apply = getattr(operator, name)

    def both(xs, ys, i, j):
        return apply(xs[i], ys[j])

    same_for_pairs(both, NUMBERS, EXPONENTS if name == "pow" else NUMBERS, MODES[number % 2])


@pytest.mark.parametrize("mode", MODES)
def test_with_constants_and_in_chains(mode):
    def chained(xs, ys, i, j):
        x, y = xs[i], ys[j]
        tests = x > 0, x == 0.5, 3 <= x, x != 2**53, x == 2.0**53, x < -(2.0**53)
        return tests, x * 0.5, 1 - y, x * -1, x / 2, (x - y) * 0.25, x * y + y, float(y * 3), math.sqrt(y)

    same_for_pairs(chained, NUMBERS, [0, -0.0, 4, 2.25, -1, 2**62], mode)


@pytest.mark.parametrize("mode", MODES)
def test_other_objects_are_not_taken_for_numbers(mode):
    class Odd(float):
        def __mul__(self, other):
            return "odd"

    def scaled(values):
        return [x * 2 for x in values]

    jitted = jit(scaled, mode=mode)
    for last in (1.5, True, Odd(2), 2**70, "ab", 1j):
        values = [1, 2.5] * 100 + [last]
        assert repr(jitted(values)) == repr(scaled(values))


def squared_distance(rows):
    total = 0
    for x, y, z, u, v, w in rows:
        total += (x - u) * (x - u) + (y - v) * (y - v) + (z - w) * (z - w)
    return total


@pytest.mark.parametrize("mode", MODES)
def test_many_mixed_operands_stay_native(mode):
    jitted = jit(squared_distance, mode=mode, fullgraph=True)
    for rows in ([(1, 2, 3, 4, 5, 6), (0.5, 1.5, 2.5, 3.0, 4.0, 5.0)] * 40, [(1, 2, 3, 7, 8, 9)] * 80):
        assert repr(jitted(rows)) == repr(squared_distance(rows))


@pytest.mark.parametrize("mode", MODES)
def test_a_product_that_is_reduced_may_still_be_wide(mode):
    def reduced(values):
        return [x * 6364136223846793005 % 1000003 for x in values]

    values = [2**62, 1.5] * 50
    assert repr(jit(reduced, mode=mode, fullgraph=True)(values)) == repr(reduced(values))


def test_a_function_of_math_takes_a_number_that_may_be_none(mode):
    def f(k):
        return math.cos(0.5 if k > 1 else None if k else k)

    jitted = jit(f, mode=mode, fullgraph=True, dynamic=True)
    assert [outcome(jitted, k) for k in (2, 1, 0)] == [outcome(f, k) for k in (2, 1, 0)]

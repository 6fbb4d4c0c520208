"""Builtins and standard modules. Each program takes an int and a float array, and must compile whole."""

import cmath
import dataclasses
import functools
import itertools
import math
from collections import namedtuple

import numpy as np
import pytest
from oracle import agree

from jitfront import jit

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def sets(n, a):
    seen, odd = set(), {k * 7 % 20 for k in range(2 * n) if k % 2}
    for x in a:
        if int(x) % 4 not in seen:
            seen.add(int(x) % 4)
    seen.discard(n)
    both = seen | odd
    both -= {1, n}
    return seen, list(both), len(odd & seen), odd <= both, bool(odd), sum(odd), {(n, 1.5), (n, 1.5)}, set(range(n))


@program
def a_missing_member(n, a):
    members = {1, 2, 3}
    members.remove(n)
    return sorted(members.union({n + 9}))


@program
def run_time_keys(n, a):
    counts = {}
    for x in a:
        counts[int(x) % (n + 1)] = counts.get(int(x) % (n + 1), 0) + x
    total = 0
    for key, value in counts.items():
        total += key * value
    return total, list(counts), max(counts.values()), max(counts, key=counts.get)


@program
def a_dict_grows_while_iterated(n, a):
    table = {k: k for k in range(n)}
    for key in table:
        if key == 2:
            table[-1] = 0
    return table


@program
def sorting(n, a):
    pairs = [(int(x) % 3, -k) for k, x in enumerate(a)]
    by_first = sorted(pairs, key=lambda pair: pair[0], reverse=n > 2)
    pairs.sort()
    return sorted(a[:n]), by_first, pairs, a.reshape(1, -1).transpose(sorted((0, 1), reverse=True))


@program
def generators_in_loops(n, a):
    total = 0.0
    for x in (y * 2 for y in a if y > n):
        if x > 15:
            break
        total += x
        last = x
    for i, j in itertools.product(range(n), range(2)):
        a[i] += j
    return total, last


@program
def iterator_tools(n, a):
    steps = [q - p for p, q in itertools.pairwise(a[:n])]
    joined = list(itertools.chain(range(n), (7, 8), filter(lambda k: k % 2, range(n))))
    return steps, joined, list(itertools.product((n, 1), repeat=2)), list(filter(None, [0, n]))


def affine(x, scale, shift=0):
    return x * scale + shift


@program
def function_tools(n, a):
    step = functools.partial(affine, 2, shift=n)
    return step(a), step(1, shift=0), functools.reduce(affine, a[:n])


@program
def slices(n, a):
    items = list(range(6))
    items[1:n] = [9, 8]
    items[::2] = [k * k for k in items[::2]]
    del items[n : n + 2]
    items[:0] = items
    return items, range(2, 30, 3)[n::2], range(n)[::-1], list(range(9)[-n:]), slice(n, -1, -2).indices(4)


@program
def a_slice_of_the_wrong_size(n, a):
    items = [0.0] * 6
    items[::2] = a[:n]
    return items


@program
def integers(n, a):
    wide = n * 1_234_567_890_123_456_789 // 3 * (-1) ** n
    counts = math.comb(60, 6 * n), math.comb(2, n), math.perm(9, n), math.lcm(n, 6, -4)
    return wide.bit_length(), wide.bit_count(), pow(wide, 77, -1009), pow(3, n, 2**61 - 1), counts, pow(n, -1, 6)


@program
def more_math(n, a):
    x = n - 2.25
    special = math.gamma(x), math.lgamma(x), math.fsum([1e16, x, -1e16]), math.dist(a[:2], (n, 1))
    return special, math.modf(x), math.frexp(x), math.ldexp(x, 250 * n)


@program
def complex_math(n, a):
    z = complex(n - 2.5, -0.0 * n)
    waves = cmath.exp(z * 1j), cmath.sqrt(z), cmath.log(z), cmath.log10(z), cmath.acos(z), cmath.tanh(n)
    return waves, cmath.polar(z), cmath.rect(n, a[0]), cmath.isnan(z), cmath.log(n)


@program
def matmul_in_place(n, a):
    m = same = a[:4].reshape(2, 2)
    m @= np.ones((2, 2 + (n == 3)))
    return m, same is m


Point = namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class State:
    position: object
    time: float = 0.0


class Base:
    def __init__(self, gain):
        super().__init__()
        self.gain = gain

    def __call__(self, x):
        return self.gain * x

    def __rmul__(self, factor):
        return self.gain * factor

    def __len__(self):
        return self.gain


class Shifted(Base):
    def __init__(self, gain, shift):
        super().__init__(gain)
        self.shift = shift

    def __call__(self, x):
        return super().__call__(x) + self.shift


@program
def records(n, a):
    state, point = State(a), Point(1, 2)
    for k in range(n):
        state = dataclasses.replace(state, time=state.time + k)
        point = point._replace(y=point.x * k)
    return state, point, point._asdict()


@program
def inheritance(n, a):
    layer = Shifted(n, 0.5)
    return layer(a), 2.0 * layer, bool(layer)


@program
def imports(n, a):
    import os.path
    from math import pi, sin

    import numpy.linalg as linalg

    return sin(pi * n / 7), os.sep, linalg is np.linalg


@program
def setting_the_shape(n, a):
    grid = np.outer(a, np.arange(n))
    same, holder, row = grid, [grid], grid[0]
    grid.shape = -1
    same[:1] = 9
    return same.shape, holder[0], row, holder[0] is grid


CALLS = [(n, np.array([3.0, 9.0, 1.0, 4.0, 1.0, 8.0, 6.0])) for n in (5, 0, 1, 2, 3)]


@pytest.mark.parametrize("function", PROGRAMS)
def test_compiled_whole(function):
    agree(function, *CALLS, dynamic=True)


calls, last = 0, None


def count():
    global calls
    calls += 1
    return calls


def test_stores_to_globals_are_seen_everywhere(mode):
    @jit(mode=mode, fullgraph=True, dynamic=True)
    def function(n, a):
        global calls, last
        calls = 0
        for k in range(n):
            last = a[k] * count()
            calls += 0.5
        return calls

    assert function(3, np.ones(3)) == 4.5
    assert (calls, last) == (4.5, 4.0)
    with pytest.raises(IndexError):
        function(3, np.ones(1))
    assert (calls, last) == (1.5, 1.0)


def test_sorting_with_nan_gives_pythons_order():
    agree(lambda a: sorted(a), (np.array([3.0, np.nan, 1.0, 2.0, np.nan, 0.0]),))


def test_a_generator_whose_loop_needs_python():
    def function(n, a):
        total = 1
        for k in (j + 2 for j in filter(None, range(n))):
            a[0] += 1
            total *= k**20
        return total, type(filter(None, a))

    agree(function, *CALLS, fullgraph=False, dynamic=True)


def test_setting_the_shape_of_an_array_with_other_names():
    def function(n, a):
        new, view = a * 2, a[1:]
        either = new if n > 2 else a + 1
        for _ in range(n):
            new.shape = 1, -1
            view.shape = 2, 3
        return either.shape, new.shape, view.shape, a.shape

    agree(function, *CALLS, fullgraph=False, dynamic=True)


def test_tuples_from_short_loops():
    agree(lambda a: (np.hypot(*a), tuple(x + k for k in range(3) for x in a), (*a, 0)), (np.array([3.0, 4.0]),))


def test_sorting_is_stable_whatever_runs_the_keys_have():
    def order(keys, backwards):
        return sorted([(float(key), place) for place, key in enumerate(keys)], key=lambda x: x[0], reverse=backwards)

    rng = np.random.default_rng(0)
    drawn = [rng.integers(0, 5, size) for size in (0, 1, 2, 3, 7, 8, 33)]
    keys = [*drawn, *(np.sort(x) for x in drawn), *(np.sort(x)[::-1].copy() for x in drawn), np.arange(40) % 13]
    agree(order, *((x, backwards) for x in keys for backwards in (False, True)), dynamic=True)

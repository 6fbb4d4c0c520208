import sys

import numpy as np
import pytest
from oracle import agree

from jitfront import explain, jit
from jitfront.errors import CompileError


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def factorial(n):
    return 1 if n <= 1 else n * factorial(n - 1)


def is_even(n):
    return True if n == 0 else is_odd(n - 1)


def is_odd(n):
    return False if n == 0 else is_even(n - 1)


def power(x, n):
    if n == 0:
        return 1
    half = power(x, n // 2)
    return half * half * x if n % 2 else half * half


def peaks(a, first, last):
    if last - first < 2:
        return [first]
    split = first + 1 + int(a[first + 1 : last].argmax())
    return peaks(a, first, split) + peaks(a, split, last)


def pairwise_sum(a):
    if len(a) <= 2:
        return a.sum()
    return pairwise_sum(a[: len(a) // 2]) + pairwise_sum(a[len(a) // 2 :])


def halve(a, n):
    return a if n == 0 else halve(a * 0.5, n - 1)


def flood(grid, i, j):
    if not (0 <= i < grid.shape[0] and 0 <= j < grid.shape[1]) or grid[i, j]:
        return 0
    grid[i, j] = 2
    return 1 + sum(flood(grid, i + di, j + dj) for di, dj in ((0, 1), (1, 0), (0, -1), (-1, 0)))


def quicksort(a, low, high):
    if low >= high:
        return
    pivot, place = a[high], low
    for k in range(low, high):
        if a[k] < pivot:
            a[k], a[place] = a[place], a[k]
            place += 1
    a[place], a[high] = a[high], a[place]
    quicksort(a, low, place - 1)
    quicksort(a, place + 1, high)


def queens(n):
    columns, found, count = [], [], 0

    def place(row):
        nonlocal count
        if row == n:
            count += 1
            found.append(columns[:])
            return
        for column in range(n):
            if all(c != column and abs(c - column) != row - r for r, c in enumerate(columns)):
                columns.append(column)
                place(row + 1)
                columns.pop()

    place(0)
    return count, found


def hanoi(n):
    def move(n, source, target, spare, moves):
        if n:
            move(n - 1, source, spare, target, moves)
            moves.append((source, target))
            move(n - 1, spare, target, source, moves)
        return moves

    return move(n, "a", "b", "c", [])


def extended_gcd(a, b):
    if b == 0:
        return a, 1, 0
    g, x, y = extended_gcd(b, a % b)
    return g, y, x - a // b * y


def drain(a, axes):
    return a if not axes else drain(a.sum(axes[0]), axes[1:])


GRID = (np.random.default_rng(0).random((7, 9)) < 0.3).astype(np.int64)
VALUES = np.random.default_rng(1).random(23)


@pytest.mark.parametrize(
    ("function", "calls"),
    [
        (fib, [(1,), (15,), (20,)]),
        (is_even, [(10,), (301,)]),
        (power, [(1.5, 11), (0.5, 0)]),
        (peaks, [(VALUES, 0, 22), (VALUES, 3, 40)]),
        (pairwise_sum, [(VALUES,)]),
        (halve, [(VALUES, 5), (VALUES, 0)]),
        (flood, [(GRID * (GRID.cumsum(1) > 1), 0, 0)]),
        (quicksort, [(VALUES, 0, 22), (VALUES, 0, 23)]),
        (queens, [(4,), (6,)]),
        (hanoi, [(3,)]),
        (extended_gcd, [(240, 46), (17, 5)]),
        (drain, [(np.ones((2, 3, 4)), (2, 0))]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_recursion_compiles_whole(function, calls):
    agree(function, *calls, dynamic=True)


def test_a_constant_argument_is_not_unrolled():
    assert explain(jit(lambda: fib(25), fullgraph=True)).ir.count(" = call ") == 3


def test_a_jitted_function_calls_itself(mode):
    @jit(mode=mode, fullgraph=True)
    def ackermann(m, n):
        return n + 1 if m == 0 else ackermann(m - 1, 1 if n == 0 else ackermann(m, n - 1))

    assert ackermann(2, 3) == 9
    assert ackermann.cache_info().compiles == 1


def test_python_takes_over_every_frame_when_an_int_overflows():
    def logged(n):
        log, state, calls = [], {"deepest": 0}, 0

        def down(k, seen):
            nonlocal calls
            calls += 1
            seen.append(k)
            state["deepest"] = k
            product = 1 if k == 0 else k * down(k - 1, seen)
            log.append(product)
            calls += 100
            return product

        return down(n, log), log, state, calls

    agree(factorial, (10,), (40,), fullgraph=False, dynamic=True)
    agree(logged, (5,), (30,), fullgraph=False, dynamic=True)
    with pytest.raises(OverflowError):
        jit(factorial, fullgraph=True)(30)


def test_python_redoes_a_pure_recursion_that_it_cannot_join():
    agree(lambda n: sum(factorial(k) for k in range(n)), (5,), (30,), fullgraph=False, dynamic=True)


def depth(n):
    return 0 if n == 0 else 1 + depth(n - 1)


def endless(n):
    return endless(n + 1)


def test_the_recursion_limit_holds():
    agree(depth, (500,), (5000,), dynamic=True)
    agree(endless, (0,))


def test_a_raised_limit_is_not_bounded_by_the_stack():
    limit = sys.getrecursionlimit()
    jitted = jit(depth, dynamic=True)
    assert jitted(3) == 3
    sys.setrecursionlimit(200_000)
    try:
        assert jitted(150_000) == 150_000
    finally:
        sys.setrecursionlimit(limit)


def test_errors_reach_handlers_in_other_frames():
    def inverse_sum(n, log):
        if n == 0:
            return 1 / n
        try:
            return inverse_sum(n - 1, log) + 1
        except ZeroDivisionError:
            if n < 3:
                raise
            return -n
        finally:
            log.append(n)

    agree(inverse_sum, (0, []), (2, []), (6, []), fullgraph=False, dynamic=True)


scale = 1


def rescale():
    global scale
    scale += 1


def test_what_python_changes_in_a_frame_is_seen_by_all(mode):
    def walk(a, n):
        if n == 0:
            rescale()
            a.shape = (2, 2)
            return 0
        return walk(a, n - 1) + scale + a.ndim

    def arguments():
        global scale
        scale = 1
        return np.zeros(4), 3

    agree(walk, arguments, arguments, fullgraph=False, modes=[mode])


def test_recursion_whose_arguments_grow_stays_in_python():
    def paths(path, n):
        return 1 if n == 0 else paths((*path, 0), n - 1) + paths((*path, 1), n - 1)

    agree(paths, ((), 9), fullgraph=False)
    with pytest.raises(CompileError, match="recursive call of paths"):
        jit(paths, fullgraph=True)((), 9)


def test_a_marked_function_is_compiled_once_for_each_signature():
    def layer(x, w, gain):
        return np.tanh(x * w) * gain

    def model(x, w, v):
        return layer(layer(layer(x, w, 1.0), v, 2.0), w, 3.0), layer(x[0], w[0], 1.0)

    layer.__jitfront_outlined__ = True
    arguments = (VALUES, VALUES + 1, VALUES + 2)
    agree(model, arguments)
    text = explain(jit(model), *arguments).ir
    assert (text.count("graph layer"), text.count(" = call ")) == (2, 4)


class Link:
    def __init__(self, value, after=None):
        self.value, self.after = value, after


def last_of(link):
    link.value += 1
    return link if link.after is None else last_of(link.after)


def test_a_call_whose_result_is_unused_takes_a_side_exit(mode):
    def bump(link, n):
        for _ in range(n):
            last_of(link)
        return link.after.after.value

    jitted = jit(bump, mode=mode, dynamic=True)
    for value in (1, 1, 0.5, True, 2j):
        assert jitted(Link(0, Link(0, Link(value))), 50) == value + 50
    assert jitted.cache_info().hits

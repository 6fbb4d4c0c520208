"""Recursion, handlers, generators and sets, in combination. Each program takes an int and a float array."""

import math
import sys

import numpy as np
import pytest
from oracle import agree

PROGRAMS = []


def whole(function):
    PROGRAMS.append(pytest.param(function, True, id=function.__name__))
    return function


def partly(function):
    PROGRAMS.append(pytest.param(function, False, id=function.__name__))
    return function


@partly
def a_memo_outgrows_64_bits(n, a):
    table = {}

    def f(k):
        if k < 2:
            return k
        if k not in table:
            table[k] = f(k - 1) + f(k - 2)
        return table[k]

    return f(n * 25), len(table)


@whole
def merge_sort(n, a):
    def ordered(x):
        if len(x) <= 1:
            return x
        left, right = ordered(x[: len(x) // 2]), ordered(x[len(x) // 2 :])
        out = []
        while left and right:
            out.append((left if left[0] <= right[0] else right).pop(0))
        return out + left + right

    return ordered([float(v) for v in a[:n]])


@whole
def permutations(n, a):
    def go(items):
        if not items:
            return [[]]
        return [[x] + rest for i, x in enumerate(items) for rest in go(items[:i] + items[i + 1 :])]

    return go(list(range(min(n, 3))))


def fft(x):
    if len(x) == 1:
        return x + 0j
    e, o = fft(x[::2]), fft(x[1::2])
    t = np.exp(-2j * np.pi * np.arange(len(o)) / len(x)) * o
    return np.concatenate([e + t, e - t])


@whole
def fourier_transform(n, a):
    return fft(a[:4] * n)


def simpson(f, left, h, tol):
    m = (left + h) / 2
    if abs(f(left) + f(h) - 2 * f(m)) * (h - left) < tol:
        return f(m) * (h - left)
    return simpson(f, left, m, tol) + simpson(f, m, h, tol)


@whole
def quadrature(n, a):
    return simpson(lambda x: math.sin(x * n) + a[0], 0, 1, 1e-3), simpson(math.exp, 0.0, a[1], 1e-2)


def search(a, x, lo, hi):
    if lo >= hi:
        return None
    m = (lo + hi) // 2
    return m if a[m] == x else search(a, x, lo, m) if x < a[m] else search(a, x, m + 1, hi)


@whole
def binary_search(n, a):
    return search(np.sort(a), n, 0, len(a))


def tree(n):
    return None if n == 0 else (tree(n - 1), n, tree(n // 2))


@partly
def a_tree_of_tuples(n, a):
    return tree(n)


def dict_tree(n):
    return {"v": n, "kids": [dict_tree(k) for k in range(n)]}


@partly
def a_tree_of_dicts(n, a):
    return dict_tree(n)


def collect(out, n, a):
    if n:
        x = a * 2
        y = a * 2
        out.append(x)
        out.append(y)
        collect(out, n - 1, x)
        y[0] = n


@whole
def equal_arrays_reach_a_callers_list(n, a):
    out = []
    collect(out, n, a)
    if out:
        out[0][1] = -1
    return out


class Walker:
    def __init__(self):
        self.total = 0
        self.history = []

    def walk(self, n):
        if n <= 0:
            return self
        self.total = self.total * 10**5 + n
        self.history.append(n)
        return self.walk(n - 1)


@partly
def a_recursive_method(n, a):
    x = Walker()
    y = x.walk(n)
    return x.total, y.history, x is y


@whole
def recursion_in_a_handler(n, a):
    def f(k):
        return 1 // k if k <= 0 else f(k - 1)

    try:
        a[n * 2]
    except IndexError:
        try:
            return f(n)
        except ZeroDivisionError:
            return -1


@partly
def an_exit_from_errstate_in_every_frame(n, a):
    def f(k):
        with np.errstate(divide="ignore"):
            a[0] += 1
            return 1 if k == 0 else f(k - 1) * 10**6

    return f(n), np.geterr()["divide"]


@partly
def an_exit_from_a_handler_in_every_frame(n, a):
    def f(k):
        try:
            return 1 // k if k == 0 else 1 // 0
        except ZeroDivisionError:
            a[0] += 1
            return 1 if k == 0 else f(k - 1) * 10**6

    return f(n), sys.exception() is None


@whole
def stop_iteration(n, a):
    it = iter(a[:n])
    t = 0
    while True:
        try:
            t += next(it)
        except StopIteration:
            return t


@whole
def an_error_outlives_its_handler(n, a):
    last = None
    for k in range(n):
        try:
            {0: 1, 2: 3}[k]
        except KeyError as e:
            last = e
    return last is None, type(last).__name__


@whole
def errors_in_comprehensions(n, a):
    def g(x):
        try:
            return 1 // x
        except ZeroDivisionError:
            return 0

    try:
        return [g(k) for k in range(n)], sum(1 // (k - 2) for k in range(n)), [a[2 * k] for k in range(n)]
    except (ZeroDivisionError, IndexError):
        return n


@whole
def a_list_keeps_what_came_before_an_error(n, a):
    out = []
    try:
        out.extend(1 // (2 - k) for k in range(n))
    except ZeroDivisionError:
        out.append(-1)
    try:
        out.pop(7)
    except IndexError:
        out.append(-2)
    return out


@whole
def errors_from_numpy(n, a):
    r = []
    for f in (
        lambda: a[:n].max(),
        lambda: (a[:n] + a[:2]).sum(),
        lambda: np.linalg.inv(np.eye(2) * n)[0, 0],
        lambda: a.reshape(n, -1)[0, 0],
        lambda: np.zeros(n - 2).sum(),
    ):
        try:
            r.append(f())
        except np.linalg.LinAlgError:
            r.append(-2.0)
        except ValueError:
            r.append(-1.0)
    return r


@whole
def ways_out_of_a_loop_over_a_generator(n, a):
    x = []
    for i in range(2):
        for k in (j for j in range(n) if j != 1):
            x.append(k)
            if k == 3:
                return x, i
            if k == 0:
                continue
            try:
                a[k * 4] = 0
            except IndexError:
                break
        else:
            x.append(-1)
    return x


@partly
def a_generator_is_half_used(n, a):
    g = (j for j in range(n))
    for k in g:
        if k == 1:
            break
    return list(g)


@partly
def sets_that_may_be_one(n, a):
    s = set()
    t = s if n > 2 else {9}
    for k in range(n):
        s.add(k)
        t.add((k + 1) ** 30)
    return s, t, s is t


@partly
def an_exit_after_writes_to_a_new_set(n, a):
    s = {1}
    a[0] = 1
    s.add(n)
    d = {}
    d[n] = 1
    u = [s, d]
    s.add(-n)
    z = (n + 1) ** 40
    s.add(z)
    return u, s, d


@whole
def shapes_are_set_in_a_chain(n, a):
    Xi, Yi = np.mgrid[0 : n + 1, 0:3]
    C = a[Xi] + a[Yi] * 1j
    Xi.shape = Yi.shape = C.shape = (n + 1) * 3
    return Xi, Yi, C


@partly
def a_missing_module(n, a):
    try:
        import there_is_no_such_module  # noqa: F401
    except ImportError:
        return n


@pytest.mark.parametrize(("function", "fullgraph"), PROGRAMS)
def test_agrees_with_python(function, fullgraph):
    calls = [(n, np.array([3.0, 9.0, 1.0, 4.0, 1.0, 8.0, 6.0])) for n in (5, 0, 1, 2, 3)]
    agree(function, *calls, fullgraph=fullgraph, dynamic=True)

"""An int in the arguments is a constant only if a use wants one."""

import math
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
from observe import difference, outcome

from jitfront import explain

A = np.arange(1.0, 7.0).reshape(2, 3)
State = namedtuple("State", "count mean")


def compiles(f, calls):
    for arguments in calls:
        assert difference(outcome(f.py_func, *arguments), outcome(f, *arguments)) is None
    return f.cache_info().compiles


def corrected(a, t, beta=0.9):
    return [(lambda row: row / (1 - beta**t) / np.sqrt(1 - 0.999**t))(a[k]) for k in range(2)]


COUNTERS = {
    "bias correction": corrected,
    "schedule": lambda a, t: a * min(1, t / 3) * (1 + math.cos(math.pi * t / 10)) * t**-0.5,
    "phase": lambda a, t: np.sin(a * t + (t % 2) * 0.5),
    "mean": lambda a, t: float(a[0, 0]) / t,
    "handed back": lambda a, t: ({"t": t + 1}, State(2 * t, a), t is None),
}


@pytest.mark.parametrize("name", COUNTERS)
def test_a_counter_costs_no_compilation(whole, name):
    assert compiles(whole(COUNTERS[name]), [(A, t) for t in (1, 2, 3, 5000)]) == 1


def test_a_counter_inside_an_argument(whole):
    f = whole(lambda state, table, clock: state.mean * (state.count + 1) / (table["t"] + 1) + clock.t)
    assert compiles(f, [(State(t, A), {"t": t}, SimpleNamespace(t=t)) for t in range(4)]) == 1


CONSTANTS = {
    "size": lambda a, n: np.zeros((2, n + 1)),
    "size in a list": lambda a, n: np.zeros([n, 2]),
    "size from a float": lambda a, n: np.ones(int(math.sqrt(n * 9.0))),
    "unpacked size": lambda a, n: a.reshape(*(n + 1, -1)),
    "loop bound": lambda a, n: sum(a[0, 0] * k for k in range(n + 40)),
    "index": lambda a, n: a[0, n],
    "slice": lambda a, n: a[:, : n + 1] * n,
    "exponent": lambda a, n: a ** (n / 2),
    "divisor of ints": lambda a, n: a.astype(int) % (n + 1),
    "flag": lambda a, n: a if n / 2 > 0.75 else -a,
    "key": lambda a, n: {"w1": a, "w2": -a}[f"w{n}"],
}


@pytest.mark.parametrize("name", CONSTANTS)
def test_a_use_that_gains_from_a_constant_gets_one(whole, name):
    f = whole(CONSTANTS[name])
    assert "n is the int 1" in explain(f, A, 1).guards
    assert compiles(f, [(A, 1), (A, 2), (A, 1)]) == 2


def test_only_the_ints_behind_such_a_use_are_pinned(whole):
    f = whole(lambda a, t, n, axis: (a * t).sum(axis - 1) + np.ones(n))
    assert compiles(f, [(A, t, 3, 1) for t in (1, 2, 3)]) == 1


def test_an_int_that_a_loop_carries_can_still_become_an_axis(whole):
    @whole
    def f(a, axis):
        for _ in range(2):
            a, axis = a.cumsum(axis), 1 - axis
        return a

    assert compiles(f, [(A, 0), (A, 1)]) == 2


@pytest.mark.parametrize("name", ["zero", "big", "negative power"])
def test_what_native_ints_cannot_do_is_still_folded(whole, name):
    function, n = {
        "zero": (lambda n: 1 / (n - 3), 3),
        "big": (lambda n: 2**n * 0.5, 80),
        "negative power": (lambda n: 2**-n, 3),
    }[name]
    f = whole(function)
    assert compiles(f, [(n,)]) == 1 and f"n is the int {n}" in explain(f, n).guards


def test_a_counter_that_leaves_its_range_compiles_once_more(whole):
    assert compiles(whole(lambda x, t: x / t), [(1.0, t) for t in (1, 2, 0, -5, 2**40)]) == 2


def test_an_int_that_paths_merge_can_still_become_an_axis(whole):
    f = whole(lambda a, n: a.sum(n - 1 if a[0, 0] > 0 else 1))
    assert compiles(f, [(A, 2), (-A, 2)]) == 1

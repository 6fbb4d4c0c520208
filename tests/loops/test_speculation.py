"""Code is compiled for the usual case first, and for the others when one comes."""

import numpy as np
from oracle import agree

from jitfront import Spec, explain, jit

random = np.random.default_rng(0).random


def smooth(a, b, start):
    for _ in range(2):
        b[start:-1] = a[start + 1 :] + a[start:-1]
        for i in range(start, len(a)):
            a[i] = a[i - 1] + b[i]


def overlapping():
    memory = np.arange(31.0)
    return memory[1:], memory[:-1], 1


def test_checks_become_guards():
    checks = lambda function: explain(function, random(30), random(30), 1).ir.count("raise ")  # noqa: E731
    assert checks(jit(smooth, dynamic=True)) == 0
    assert checks(jit(smooth, input_signature=[Spec((None,), "f8"), Spec((None,), "f8"), int])) > 0


def test_unusual_calls_are_right_and_not_counted(mode):
    usual = (random(30), random(30), 1)
    others = [
        (random(m), random(n), start) for m, n, start in [(30, 30, 0), (9, 9, -3), (2, 9, 0), (9, 5, 1), (0, 0, 1)]
    ]
    agree(smooth, usual, overlapping, *others, usual, modes=[mode], dynamic=True)
    agree(smooth, overlapping, usual, modes=[mode])
    assert jit(smooth, mode=mode, fullgraph=True, dynamic=True).cache_info().compiles == 1


def test_what_is_false_of_the_first_call_is_not_guessed():
    def repeat(a, b):
        for _ in range(3):
            a += b

    agree(repeat, (random(9), random(1)), (random(9), random(9)), (random(1), random(9)), dynamic=True)
    (variant,) = jit(repeat, fullgraph=True, dynamic=True)._cache.variants
    assert variant.general is None

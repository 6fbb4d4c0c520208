"""Code is compiled for the usual case first, and for the others when one comes."""

import numpy as np
from optimised import outline
from oracle import agree

from jitfront import Spec, explain, jit
from jitfront.dispatch import compiler
from jitfront.ir.text import to_text
from jitfront.specialise.policy import History, Policy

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


def spread(points, weights):
    centred = points - weights @ points
    return np.sqrt((centred * centred).sum(axis=1)), centred.max(axis=0), centred.min(axis=0)


def test_short_sizes_get_a_version_and_others_still_share_the_code(mode):
    calls = [(random(shape), random(shape[0])) for shape in [(200, 3), (70, 3), (40, 4), (3, 40), (1, 1)]]
    agree(spread, *calls, modes=[mode], dynamic=True)
    compiled = jit(spread, mode=mode, fullgraph=True, dynamic=True)
    (variant,) = compiled._cache.variants
    assert variant.general is None
    graph = explain(compiled, *calls[0]).ir
    assert graph.count("return ") == 2 and "reduce 3 " in graph


def speculated(function, *arguments):
    bound = (function, *arguments)
    found = compiler.specialise(bound, Policy(True, "PSJit", True, True, lambda: None), History())
    return to_text(compiler.speculate(found.graph, bound, steady=list(found.symbols)) or found.graph)


def test_long_sizes_and_little_work_get_no_version():
    assert speculated(spread, random((200, 17)), random(200)).count("return ") == 1
    assert speculated(spread, random((40, 3)), random(40)).count("return ") == 1


def test_a_short_version_knows_what_was_guarded():
    def drive(field, source, steps):
        for step in range(steps):
            field += source[step]

    graph = speculated(drive, random(200), random(10), 9)
    assert graph.count("return ") == 2 and "raise" not in graph


def test_symbolic_indices_become_floats_exactly():
    def ramps(start, count):
        ramp = np.arange(count) + start
        return ramp.astype(np.float64), ramp.astype(np.float32), (np.arange(count) - count).astype(np.float64)

    starts = (0, 2**24 - 3, -(2**40) - 7, 2**48 - 50)
    agree(ramps, *((start, 41) for start in starts), modes=["PSJit"], dynamic=True)


def test_any_number_of_equal_sizes_become_one():
    def steps(weights, slopes):
        return [w - 0.1 * slope for w, slope in zip(weights, slopes)]

    graph = speculated(steps, *(tuple(random((2, 3, 2, k + 2)) for k in range(9)) for _ in range(2)))
    assert "stretch" not in graph and "broadcast" not in graph and "raise" not in graph


def test_a_size_that_must_equal_a_constant_becomes_it():
    def shifted(points):
        return (points + np.arange(20.0)) * 2

    assert ", 20 (" in speculated(shifted, random((30, 20)))
    agree(shifted, *((random(shape),) for shape in [(30, 20), (5, 20), (5, 1), (5, 2)]), modes=["PSJit"], dynamic=True)


def test_a_product_that_starts_large_has_no_kernel_for_tiny_ones():
    def product(a, b):
        return a @ b

    large, tiny = (random((2, 9)), random((9, 3))), (random((2, 4)), random((4, 3)))
    assert outline(product, *large, dynamic=True) == "gufunc"
    assert outline(product, *tiny, dynamic=True) == "gufunc map"
    agree(product, large, tiny, (random((0, 1)), random((1, 3))), modes=["PSJit"], dynamic=True)


def test_what_is_false_of_the_first_call_is_not_guessed():
    def repeat(a, b):
        for _ in range(3):
            a += b

    agree(repeat, (random(9), random(1)), (random(9), random(9)), (random(1), random(9)), dynamic=True)
    (variant,) = jit(repeat, fullgraph=True, dynamic=True)._cache.variants
    assert variant.general is None

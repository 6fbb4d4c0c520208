"""The specialiser's guesses and shortcuts save work, and change no result."""

import sys
import traceback

import numpy as np
import pytest
from oracle import agree

from jitfront.specialise import interpreter, loops

A = np.arange(6.0)


def renews(a):
    for _ in range(100):
        a = a * 0.5 + 1
    return a


def updates_in_place(a):
    for _ in range(100):
        a += 1
    return a


def counts_in_a_cell(a):
    count = 0

    def bump():
        nonlocal count
        for _ in range(100):
            count += 2

    bump()
    return a + count


def fills_lists(a):
    arrays, pairs = [], []
    for i in range(100):
        arrays.append(a * i)
        pairs.append((i, a[0]))
    return arrays[7], pairs[9]


def bumped(a):
    a += 1
    return a


def keeps_its_array(a):
    b = a
    for _ in range(100):
        b = bumped(b)
    return b


def sums_into_a_list(a):
    total, totals = 0, []
    for i in range(100):
        total += a[i % 6]
        totals.append(total)
    return totals[-1]


TRIES = {renews: 1, updates_in_place: 1, counts_in_a_cell: 1, keeps_its_array: 2, fills_lists: 2, sums_into_a_list: 2}


@pytest.mark.parametrize(("function", "tries"), TRIES.items())
def test_how_often_a_loop_is_specialised(function, tries, mode, monkeypatch):
    bodies, run_body = [], loops.ForLoop._run_body
    monkeypatch.setattr(loops.ForLoop, "_run_body", lambda *given: (bodies.append(1), run_body(*given)))
    agree(function, (A,), modes=[mode])
    assert len(bodies) == tries


def test_a_call_within_the_library_takes_three_frames(mode, monkeypatch):
    depths, run_inlined = {}, interpreter.run_inlined

    def measured(ctx, activation, parameters):
        depths[activation] = sum(
            frame.f_code is not measured.__code__ for frame, _ in traceback.walk_stack(sys._getframe())
        )
        return run_inlined(ctx, activation, parameters)

    monkeypatch.setattr(interpreter, "run_inlined", measured)
    agree(lambda a: np.std(a), (A,), modes=[mode])
    assert min(depths[x] - depths[x.caller.activation] for x in depths if x.caller.activation in depths) == 3


def test_extremes_of_numbers_keep_the_first_of_equals_and_its_type():
    def extremes(x, y, z):
        return min(x, y), max(x, y), min(x, y, z), max(z, y, x)

    agree(extremes, (1, 1.0, True), (np.nan, 1.0, 0.0), (0.0, -0.0, np.float32(0)), (3, np.int8(2), 2.5))


def test_keywords_are_merged_into_a_dict_of_their_own():
    def takes(**named):
        named["b"] = 2
        return len(named)

    def passes(x, twice):
        named = {"a": x}
        return takes(**named, **named) if twice else (takes(**named), len(named))

    agree(passes, (1.0, False), (1.0, True))

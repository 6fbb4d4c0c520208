"""Which code the cost model leaves to the interpreter."""

import math
import operator

import numpy as np
import pytest

from jitfront import jit
from jitfront.specialise import program

pytestmark = pytest.mark.usefixtures("cost_model")


class Body:
    def __init__(self):
        self.x, self.speed, self.state = 1.0, 0.5, np.ones(4)


@pytest.fixture
def estimates(mode, monkeypatch):
    """Those of a few calls, which have to give what plain ones do."""

    def run(function, make, **options):
        found, estimate = [], program.estimate
        with monkeypatch.context() as patch:
            patch.setattr(program, "estimate", lambda *given: found.append(estimate(*given)) or found[-1])
            jitted = jit(function, mode=mode, **options)
            for _ in range(3):
                np.testing.assert_allclose(jitted(*make()), function(*make()))
        return found

    return run


def moves(bodies):
    for body in bodies:
        body.x += body.speed
    return bodies[0].x


def moves_arrays(bodies):
    for body in bodies:
        body.state = body.state * body.speed + 1
    return bodies[0].state


def calls_python(bodies):
    total = 0.0
    for i in range(1000):
        total += math.ulp(i * 0.5)
    return total


def calls_python_between_loops(bodies):
    total = 0.0
    for i in range(10):
        for j in range(1000):
            total += j * 0.5
        total += math.ulp(i * 0.5)
    return total


def copies(bodies):
    return len(bodies[1:])


def flips(bodies):
    for i in range(1000):
        k = i % 10 + 1
        bodies[: k + 1] = bodies[k::-1]
    return len(bodies)


def moves_in_a_helper(bodies, place=0):
    if place == len(bodies):
        return 0.0
    bodies[place].x = bodies[place].speed
    return moves_in_a_helper(bodies, place + 1)


def calls_python_only_to_fail(bodies):
    total = 0.0
    for i in range(len(bodies)):
        total += i * 0.5
        if total < 0:
            calls_python(bodies)
            raise ValueError
    return total


def may_warn(bodies):
    a = bodies[0].state
    return sum(a[: len(a) - i % 3 * int(a[0])].mean() for i in range(1000))


def returns_a_table(bodies):
    return [[0] * 300 for _ in range(300)]


def copies_its_own_list(bodies):
    total = 0.0
    for k in range(1000):
        row = [total] * 2000
        row[k] = 1.0
        total += row[k + 1]
    return total


def bodies():
    return ([Body() for _ in range(300)],)


@pytest.mark.parametrize("function", [calls_python, copies, flips, returns_a_table])
def test_what_python_does_as_quickly_does_not_pay(function, estimates):
    assert not estimates(function, bodies)[-1].pays


@pytest.mark.parametrize("function", [moves, moves_in_a_helper, copies_its_own_list])
def test_work_in_place_pays(function, estimates):
    assert estimates(function, bodies)[-1].pays


@pytest.mark.parametrize("function", [moves_arrays, calls_python_between_loops, calls_python_only_to_fail])
def test_native_work_pays_for_it(function, estimates):
    assert estimates(function, bodies)[-1].pays


def test_code_that_only_takes_and_returns_objects_always_pays(estimates):
    (found,) = estimates(lambda items: items[0].x + items[1].x + items[2].x, bodies)
    assert found.native > found.python and found.pays


def test_a_warning_is_taken_to_be_rare(estimates):
    assert not estimates(may_warn, bodies)[-1].on_objects


def test_a_call_that_lacks_arguments_has_a_price_too(estimates):
    def f(a):
        try:
            return operator.getitem(a) if a[0] else operator.setitem()
        except TypeError:
            return 0

    assert estimates(f, lambda: (np.ones(3),))


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_close_case_is_observed_and_the_profile_decides(is_taken, estimates, observing):
    def f(bodies, flags):
        total = 0.0
        for i in range(len(flags)):
            if flags[i]:
                bodies[: i % 3 + 1] = bodies[i % 3 :: -1]
            total += i * 0.5
        return total

    found = estimates(f, lambda: ([Body() for _ in range(4)], np.full(40, is_taken)), hash_args=[is_taken])
    assert found[-1].pays != is_taken


def test_the_limit_of_a_search_is_not_taken_for_its_length(estimates):
    def searches(limit):
        for j in range(10**9):
            if j * j > limit:
                return j

    assert estimates(searches, lambda: (9.0,))[-1].python < 1e5


def test_fullgraph_refuses_nothing(estimates):
    assert not estimates(flips, bodies, fullgraph=True)


def test_a_loop_counts_once_for_each_iteration_however_often_it_is_specialised(estimates):
    def steady(n):
        total = 0.0
        for _ in range(n):
            total = total + 0.5
        return total

    def changes_type(n):
        total = 0
        for _ in range(n):
            total = total + 0.5
        return total

    short, long, retried = (
        estimates(function, lambda n=n: (n,), dynamic=False)[-1].python
        for function, n in [(steady, 1000), (steady, 100_000), (changes_type, 1000)]
    )
    assert long / short == pytest.approx(100, rel=0.05)
    assert retried == pytest.approx(short)

import pytest

from jitfront.ir.transforms.cse import eliminate_common_subexpressions
from jitfront.ir.transforms.dead_code import remove_dead_code

from .programs import WRITES, assert_becomes, outline, trace, transformed


def shared(function, *ranks):
    return outline(transformed(trace(function, *ranks), eliminate_common_subexpressions))


def test_stores_reach_loads_past_stores_to_other_elements():
    before = """
        graph f(%a: array<f64, 0>) {
          %t: array<f64, 0> = alloc 2 [zeroed=False]
          store %t, 1.5, 0
          store %t, 2.5, 1
          %x: f64 = load %t, 0
          %n: i64 = dim %a [axis=0]
          fill %a, %n (%i: i64) {
            %y: f64 = load %t, 1
            %z: f64 = add %x, %y
            yield %z
          }
          plain
        }"""
    after = """
        graph f(%0: array<f64, 0>) {
          %1: i64 = dim %0 [axis=0]
          fill %0, %1 (%2: i64) {
            yield 4.0
          }
          plain
        }"""
    assert_becomes(before, after, eliminate_common_subexpressions, remove_dead_code)


def test_equal_work_is_done_once():
    assert shared(lambda p, a: ((a * 2.0).exp().reduce("add"), (a * 2.0).exp().reduce("add"))) == "map map reduce"
    assert shared(lambda p, a: (a[1], a[1]), (3,)) == "load"


def test_work_that_differs_a_little_is_not_shared():
    assert shared(lambda p, a: ((a * 0.0).reduce("add"), (a * -0.0).reduce("add"))) == "map reduce map reduce"
    assert shared(lambda p, a: (a.reduce("add"), a.reduce("maximum"), a[1:].reduce("add"))) == "reduce reduce reduce"


@pytest.mark.parametrize("write", WRITES)
def test_nothing_is_shared_across_a_write(write):
    def function(p, a):
        t = a.copy()
        t[2] = 1.0
        before = t[0], t.reduce("add"), t.exp()
        write(p, t)
        return *before, t[0], t[2], t.reduce("add"), t.exp().reduce("add")

    assert shared(function, (3,)).endswith("load load reduce map reduce")


def test_a_store_may_hit_another_argument_or_an_unknown_index():
    def other_argument(p, a, b):
        a[1] = 1.0
        b[0] = 2.0
        return a[1]

    def unknown_index(p, a, b):
        p.raise_if(p.builder.apply("less", a.shape[0], 1))
        a[0] = 1.0
        a[p.builder.subtract(a.shape[0], 1)] = 2.0
        return a[0]

    assert shared(other_argument, (3,), (3,)) == shared(unknown_index) == "store store load"


def test_a_later_iteration_sees_the_write_of_an_earlier_one():
    def function(p, a):
        def iteration():
            a[0] = p.builder.add(a[0], a[0])

        a[0] = 1.0
        p.loop(3, iteration)
        return a[0]

    assert shared(function, (3,)) == "store for load store load"


def test_arrays_that_can_be_told_apart_stay_apart():
    def written_later(p, a):
        first, second = a.exp(), a.exp()
        first[:] = 0.0
        return first.reduce("add"), second.reduce("add")

    assert shared(lambda p, a: (a.exp(), a.exp())) == "map map"
    assert shared(written_later) == "map map fill reduce reduce"

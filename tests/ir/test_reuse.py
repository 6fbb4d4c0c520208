import pytest

from jitfront.ir.transforms.reuse import reuse_arrays

from .programs import assert_becomes, outline, trace, transformed


def reused(function, *ranks):
    return outline(transformed(trace(function, *ranks), reuse_arrays))


def test_a_map_overwrites_the_temporary_that_it_reads_last():
    before = """
        graph f(%a: array<f64, 0>) {
          %n: i64 = dim %a [axis=0]
          %t: array<f64, 0> = alloc %n [zeroed=True]
          %u: array<f64, 0> = map %n (%i: i64) {
            %x: f64 = load %t, %i
            %y: f64 = exp %x
            yield %y
          }
          %r: object = box %u [materialisation=("value", 0)]
          return %r
        }"""
    after = """
        graph f(%0: array<f64, 0>) {
          %1: i64 = dim %0 [axis=0]
          %2: array<f64, 0> = alloc %1 [zeroed=True]
          fill %2, %1 (%3: i64) {
            %4: f64 = load %2, %3
            %5: f64 = exp %4
            yield %5
          }
          %6: object = box %2 [materialisation=("value", 0)]
          return %6
        }"""
    assert_becomes(before, after, reuse_arrays)


def test_a_carried_array_is_updated_in_place():
    def function(p, a):
        def iteration(x):
            p.exit_if(p.builder.apply("equal", a.shape[0], 4), x)
            return [x + a]

        return p.loop(3, iteration, a.copy())

    assert reused(function) == "map for exit fill"


@pytest.mark.parametrize("reach", ["itself", "view", "through_list", "through_python", "branch"])
def test_an_array_that_is_needed_later_is_left_alone(reach):
    def function(p, a):
        t = a.copy()
        ways = {
            "itself": lambda t: t,
            "view": lambda t: t[::-1],
            "branch": lambda t: p.either(p.positive(a.reduce("maximum")), lambda: t, lambda: a),
        }
        other = (ways.get(reach) or getattr(p, reach))(t)
        return t + 1.0, other.reduce("add")

    assert "fill" not in reused(function)


def from_an_argument(p, a):
    return p.loop(3, lambda x: [x + 1.0], a)


def started_from_an_array_still_in_use(p, a):
    start = a.copy()
    return *p.loop(3, lambda x: [x + 1.0], start), start


def started_twice_from_one_array(p, a):
    start = a.copy()
    return p.loop(3, lambda x, y: [x + 1.0, y * 2.0], start, start)


def carried_twice(p, a):
    return p.loop(3, lambda x, y: [x + y.reduce("add")] * 2, a.copy(), a.copy())


def previous_value_carried(p, a):
    return p.loop(3, lambda x, previous: [x + previous.reduce("add"), x], a.copy(), a.copy())


def read_in_every_iteration(p, a):
    t = a.copy()
    return p.loop(3, lambda x: [t + x.reduce("add")], a)


def restarted_by_an_outer_loop(p, a):
    start = a.copy()
    return p.loop(2, lambda _: p.loop(2, lambda x: [x + 1.0], start), a)


def read_at_other_indices(p, a):
    t = a.copy()
    return t + t[::-1]


def of_a_size_that_may_be_broadcast(p, a, b):
    return a.copy() + b


@pytest.mark.parametrize(
    "function",
    [
        from_an_argument,
        started_from_an_array_still_in_use,
        started_twice_from_one_array,
        carried_twice,
        previous_value_carried,
        read_in_every_iteration,
        restarted_by_an_outer_loop,
        read_at_other_indices,
        of_a_size_that_may_be_broadcast,
    ],
)
def test_it_does_not_fire(function):
    assert "fill" not in reused(function)

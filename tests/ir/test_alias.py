"""The alias analysis, and the order of statements that it rests on."""

import pytest

from jitfront.ir import ops
from jitfront.ir.analysis.alias import AliasAnalysis, are_distinct, must_alias
from jitfront.ir.analysis.control_flow import ControlFlow
from jitfront.ir.graph import Region
from jitfront.ir.structure import statements

from .programs import WRITES, trace


def may_alias(function):
    """Of the two arrays that `function(p, a, b, ask)` passes to `ask`."""
    pair = []
    graph = trace(lambda p, a, b: function(p, a, b, lambda *arrays: pair.extend(x.value for x in arrays)), 1, 1)
    aliases = AliasAnalysis(graph.body)
    assert aliases.may_alias(*pair) == aliases.may_alias(*pair[::-1])
    return aliases.may_alias(*pair)


def all_of(kind, graph):
    return [op for op in statements(graph.body) if isinstance(op, kind)]


CASES = {
    "two arguments": (True, lambda p, a, b, ask: ask(a, b)),
    "views of one array": (True, lambda p, a, b, ask: ask((x := a.copy())[1:], x[::-1])),
    "a new array": (False, lambda p, a, b, ask: ask(a, a.copy()[1:])),
    "through a list": (True, lambda p, a, b, ask: ask(x := a.copy(), p.through_list(x))),
    "out of another list": (False, lambda p, a, b, ask: ask(p.through_list(a.copy()), p.through_list(a.copy()))),
    "through Python": (True, lambda p, a, b, ask: ask(x := a.copy(), p.through_python(x))),
    "never shown to Python": (False, lambda p, a, b, ask: ask(a.copy(), p.through_python(b))),
}


@pytest.mark.parametrize("name", CASES)
def test_straight_code(name):
    expected, function = CASES[name]
    assert may_alias(function) == expected


@pytest.mark.parametrize("expected", [False, True])
def test_either_arm_of_a_branch_counts(expected):
    def branch(p, a, b, ask):
        x = a.copy()
        ask(x, p.either(p.positive(a[0]), lambda: x if expected else b, a.copy))

    assert may_alias(branch) == expected


@pytest.mark.parametrize(
    ("expected", "start", "step"),
    [
        (False, lambda x, y: (x, y), lambda x, y: (y, x)),
        (False, lambda x, y: (x, y), lambda x, y: (y, x.copy())),
        (True, lambda x, y: (x, x), lambda x, y: (y, x)),
        (True, lambda x, y: (x, y), lambda x, y: (y, y)),
        (True, lambda x, y: (x, y), lambda x, y: (z := x.copy(), z[::-1][::-1])),
    ],
)
def test_carried_arrays_are_followed_in_pairs(expected, start, step):
    def inside(p, a, b, ask):
        p.loop(3, lambda x, y: ask(x, y) or step(x, y), *start(a.copy(), a.copy()))

    def after(p, a, b, ask):
        ask(*p.loop(3, step, *start(a.copy(), a.copy())))

    assert may_alias(inside) == may_alias(after) == expected


def test_an_alias_that_takes_two_iterations_to_arrive():
    def rotate(p, a, b, ask):
        kept = a.copy()
        p.loop(5, lambda x, y, z: ask(x, kept) or (y, z, x), a.copy(), a.copy(), kept)

    assert may_alias(rotate)


def test_what_an_iteration_makes_is_not_what_it_was_given():
    assert not may_alias(lambda p, a, b, ask: p.loop(3, lambda x: ask(x, y := x.copy()) or [y], a) and None)


def test_arrays_that_are_vouched_for():
    graph = trace(lambda p, a, b: (a[1:], b[1:], p.through_python(a)))
    (a, b), views = graph.body.arguments, [op.result for op in all_of(ops.View, graph)]
    region, unboxed = Region(ops=graph.body.ops), all_of(ops.Unbox, graph)[0].result
    aliases = AliasAnalysis(region, apart=[a, b])
    assert not aliases.may_alias(*views) and aliases.may_alias(a, views[0]) and aliases.may_alias(b, unboxed)
    assert not AliasAnalysis(region, apart=[a, b], new=[unboxed]).may_alias(a, unboxed)


@pytest.mark.parametrize("write", WRITES)
def test_the_last_write_is_found_by_any_route(write):
    def f(p, a):
        written, kept = a.copy(), a.copy()
        write(p, written)
        return written[0], kept[0]

    aliases = AliasAnalysis((graph := trace(f)).body)
    assert [bool(aliases.last_write(aliases.read_by(x), x)) for x in all_of(ops.Load, graph)[-2:]] == [True, False]


def test_only_paths_that_go_on_show_an_array_to_python():
    def f(p, a):
        p.exit_if(p.positive(a[0]), a.copy())
        p.call(ops.Pycall, print, a.copy())

    aliases = AliasAnalysis((graph := trace(f)).body)
    buffers = [aliases.buffers(op.result) for op in all_of(ops.Map, graph)]
    assert [bool(x & aliases.reachable) for x in buffers] == [False, True]
    assert all(x & aliases.observed for x in buffers)


def test_what_definitions_alone_show():
    graph = trace(lambda p, a: (a.copy(), a.copy(), a[1:], a[1:], a[2:], p.through_python(a)))
    a, (x, y), (unboxed,) = (
        *graph.body.arguments,
        *([op.result for op in all_of(k, graph)] for k in (ops.Map, ops.Unbox)),
    )
    first, same, other = (op.result for op in all_of(ops.View, graph))
    assert are_distinct(x, y, ()) and are_distinct(first, x, [a]) and not are_distinct(first, x, ())
    assert not are_distinct(x, x, [a]) and not are_distinct(x, unboxed, [a]) and not are_distinct(a, first, [a])
    assert must_alias(first, same) and not must_alias(first, other)


def test_the_order_of_statements():
    def f(p, a):
        def iteration():
            a[0] = 1.0
            p.exit_if(p.positive(a[1]))
            a[2] = 1.0

        p.loop(3, iteration)
        a[3] = 1.0

    control = ControlFlow((graph := trace(f)).body)
    (first, second, last), (loop,), (side_exit,) = (all_of(kind, graph) for kind in (ops.Store, ops.For, ops.Exit))
    assert control.loops_around(side_exit) == [loop] and control.is_cold(side_exit) and not control.is_cold(second)
    assert control.may_follow(first, last) and control.may_follow(second, first) and not control.may_follow(last, first)
    assert not control.may_follow(second, first, since=control.defined_at(loop.index))

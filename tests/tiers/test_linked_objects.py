"""Programs on the caller's trees and graphs of instances, and how the budget treats large ones."""

import statistics
from unittest import mock

import pytest
from tiered import native_parts, parts_of, stressed

from jitfront import explain, jit
from jitfront.diagnostics.reasons import Reason
from jitfront.dispatch import tiering
from jitfront.dispatch.python_tier import tier
from jitfront.dispatch.python_tier.parts import Part, Stage


class Node:
    def __init__(self, after):
        self.after, self.seen = after, 0

    def visit(self, value):
        self.seen += 1
        return self.apply(value)


class Add(Node):
    def apply(self, value):
        return value + self.seen


class Fold(Node):
    def apply(self, value):
        for shift in range(1, 4):
            if value & shift:
                value ^= value >> shift
            elif self.after is not None and self.after.seen > shift:
                value += self.after.seen % 7
        return value % 10_007


class Slotted:
    __slots__ = ("after", "seen")
    __init__, visit = Node.__init__, Node.visit

    def apply(self, value):
        return value * 3 % 1009


def chain(length, classes=(Add, Fold, Slotted)):
    first = None
    for k in range(length):
        first = classes[k % len(classes)](first)
    return first


def nodes(first):
    while first is not None:
        yield first
        first = first.after


def walk(first, value):
    node = first
    while node is not None:
        value = node.visit(value)
        node = node.after
    return value


def outcome(function, length):
    return function(first := chain(length), 5), [node.seen for node in nodes(first)]


def variants_of_parts(jitted):
    return sum(part.cache.definition.compiles for part in parts_of(jitted) if part.cache)


def test_a_walk_over_several_classes_is_compiled_once_for_any_length(mode):
    jitted, lengths = jit(walk, mode=mode), (60, 60, 90, 6, 120)
    assert [outcome(jitted, n) for n in lengths] == [outcome(walk, n) for n in lengths]
    assert jitted.cache_info().compiles == 1 and not explain(jitted, chain(60), 5).fallbacks


def test_a_class_that_turns_up_later_or_lacks_a_field_gives_the_plain_result(mode):
    class Doubling(Add):
        def apply(self, value):
            return 2 * value % 1009

    jitted = jit(walk, mode=mode)
    assert [outcome(jitted, 60) for _ in range(3)] == [outcome(walk, 60)] * 3 and jitted.cache_info().hits
    assert jitted(chain(60, (Add, Doubling, Slotted)), 1) == walk(chain(60, (Add, Doubling, Slotted)), 1)
    broken = list(nodes(first := chain(60)))
    del broken[30].seen
    with pytest.raises(AttributeError, match="seen"):
        jitted(first, 1)
    assert [node.seen for node in broken[28:30] + broken[31:33]] == [1, 1, 0, 0]


def test_a_loop_that_goes_native_midway_expects_the_end_of_its_chain_and_any_start(mode):
    jitted = jit(walk, mode=mode)
    with stressed("native parts", hot=3000):
        assert [outcome(jitted, n) for n in (900, 903, 906)] == [outcome(walk, n) for n in (900, 903, 906)]
    (loop,) = (x for x in parts_of(jitted) if x.cache)
    assert loop.cache.definition.compiles == 1 and loop.cache.table.hits >= 2 and loop._delay_ns


def test_a_loop_is_compiled_again_for_a_type_that_lasts(mode):
    def total(start, count):
        k = 0
        while k < count:
            start, k = start * 3 % 11, k + 1
        return start

    jitted = jit(total, mode=mode)
    with stressed("native parts", hot=300):
        assert [jitted(x, 5000) for x in (2, 2, 2.5, 2.5)] == [total(x, 5000) for x in (2, 2, 2.5, 2.5)]
    assert variants_of_parts(jitted) == 2


class Tagged:
    def __init__(self, node):
        self.first = node
        self.count = node.seen + 1
        self.last = node.after


def test_python_finishes_an_init_that_native_code_leaves(mode):
    def tag(first):
        made, node = [], first
        while node is not None:
            made.append(Tagged(node))
            node = node.after
        return made

    def fields(function, odd):
        (_, _, third, *_) = nodes(first := chain(40))
        third.seen = odd
        return [(type(x.first), x.count, type(x.last)) for x in function(first)]

    jitted = jit(tag, mode=mode)
    assert [fields(jitted, 0) for _ in range(3)] == [fields(tag, 0)] * 3 and jitted.cache_info().hits
    assert fields(jitted, 0.5) == fields(tag, 0.5)


class Tally:
    def __init__(self):
        self.step, self.total, self.calls = 1, 0, 0

    def bump(self):
        self.step += 1


def test_a_loop_sees_what_its_earlier_iterations_have_stored(mode):
    def count(tally, n):
        for k in range(n):
            tally.total += tally.step
            if k % 3 == 0:
                tally.bump()
        return tally.total

    jitted = jit(count, mode=mode, fullgraph=True)
    assert jitted(Tally(), 1000) == count(Tally(), 1000)


def filled(value, n):
    items = []
    while len(items) < n:
        items.append(value)
    return items


def test_the_copies_of_a_list_display_keep_their_own_types(mode):
    def several(n):
        rows = filled(1, n), filled(2, n), filled(0.5, n), filled("a", n), filled(None, n), filled((n, 1), n)
        return [*rows, filled(3, n), filled(4, 0)]

    jitted = jit(several, mode=mode, dynamic=True)
    assert [repr(jitted(300)) for _ in range(3)] == [repr(several(300))] * 3
    assert jitted.cache_info().hits and not explain(jitted, 300).fallbacks


# The budget


def test_a_refused_recursion_reaches_its_native_parts_at_every_depth(mode):
    def search(first, depth):
        total = 0
        for _ in range(2 if depth else 0):
            total += walk(first, depth)
            total += search(first, depth - 1)
        return total

    def only_walk(part):
        return promote(part) if part.name == "walk" else part.refuse(Reason.OVER_BUDGET())

    jitted, promote = jit(search, mode=mode), Part.promote
    with stressed("native parts", hot=30_000), mock.patch.object(Part, "promote", only_walk):
        assert [jitted(chain(300), 4) for _ in range(4)] == [search(chain(300), 4)] * 4
        before = sum(x.cache.table.hits for x in parts_of(jitted) if x.cache)
        assert jitted(chain(300), 4) == search(chain(300), 4)
    assert sum(x.cache.table.hits for x in parts_of(jitted) if x.cache) - before == 30


def test_the_code_around_a_costly_part_is_not_compiled_for_the_little_that_it_takes(mode, monkeypatch):
    def run(first):
        return walk(first, statistics.median_low([5, 6]))

    monkeypatch.setattr(tier, "_COSTLY_PARTS", 1000)
    jitted = jit(run, mode=mode)
    assert [jitted(chain(9000)) for _ in range(3)] == [run(chain(9000))] * 3
    assert native_parts(jitted) and explain(jitted, chain(9000)).fallbacks[0].code == "parts-suffice"


def test_a_part_that_cannot_be_compiled_twice_is_kept_in_spite_of_a_rare_type(mode):
    jitted = jit(walk, mode=mode)

    def odd_chain():
        list(nodes(first := chain(900)))[500].seen = True
        return first

    with stressed("native parts", hot=3000):
        assert outcome(jitted, 900) == outcome(walk, 900)
        (loop,) = (x for x in parts_of(jitted) if x.cache)
        loop.shared.budget.left = 0
        assert [jitted(odd_chain(), 5) for _ in range(3)] == [walk(odd_chain(), 5)] * 3
    assert loop.stage is Stage.NATIVE and len(loop.cache.variants) == 1 == variants_of_parts(jitted)


def test_a_function_that_runs_for_long_earns_another_try(mode, monkeypatch):
    scope = {}
    body = "".join(f"        x = (x * {k + 2} + k) % 1009 if x % {k + 2} else x + 1\n" for k in range(30))
    exec(f"def large(x):\n    for k in range(400):\n{body}    return x", scope)
    monkeypatch.setattr(tiering, "BUDGET", 3000)
    monkeypatch.setattr(tiering, "_EARNED_SHARE", 20)
    jitted, expected = jit(scope["large"], mode=mode), scope["large"](1)
    assert [jitted(1) for _ in range(3)] == [expected] * 3 and not jitted.cache_info().hits
    assert [jitted(1) for _ in range(30)] == [expected] * 30
    assert jitted.cache_info().hits and not explain(jitted, 1).fallbacks

"""The caller's dicts and sets are probed, walked and written in place."""

import enum
import gc
import sys
from collections import Counter, defaultdict, namedtuple
from fractions import Fraction

import numpy as np
import pytest
from oracle import MODES, same_text

from jitfront import jit

Point = namedtuple("Point", "x y")
Level = enum.IntEnum("Level", "LOW HIGH")


def with_gaps(keys):
    table = {key: float(place) for place, key in enumerate(keys)}
    for key in list(table)[::3]:
        del table[key]
    return table


def probed(table, members, n):
    total = 0.0
    for k in range(-n, n):
        total += table.get(k * 64, 0.5) + (k * 64 in members) + (k / 2 in table) + ((k % 3 - 2, "a") in members)
    return total, len(members)


def test_look_ups():
    """Each size has indices of another width. The keys of other types are equal to some of those that are sought."""

    def arguments(keys):
        return lambda: (with_gaps(keys), {*with_gaps(keys)}, 300)

    others = [0, 64.0, np.int64(128), 3, 0.5, True, 2**61 - 1 + 192, 4, Level.HIGH, 5, (-1, "a"), Point(0, "a"), "b"]
    calls = [arguments(range(-32 * size, 32 * size, 64)) for size in (70, 3, 0, 300, 70_000)]
    same_text(probed, *calls, arguments(others), arguments([f"{k}" for k in range(70)]))


def walked(table, members):
    seen = []
    for key, value in table.items():
        table[key] = value + key
    for member in members:
        seen.append(member)
    return seen, sum(table.values())


def test_iteration_passes_over_gaps():
    def arguments():
        members = set(range(0, 900, 7))
        members.difference_update(range(0, 900, 35))
        return with_gaps(range(200)), members

    same_text(walked, arguments)


def changed(table, n):
    for k in range(n):
        key = k * k % 101, "x"
        if k % 5 == 0:
            table.pop(key, None)
        elif k % 31 == 0:
            key, count = table.popitem()
            table[key[0] + 1, "x"] = count
        else:
            table[key] += 300


@pytest.mark.parametrize("make", [Counter, lambda table: defaultdict(int, table)])
def test_changes(make):
    same_text(changed, lambda: (make({(k, "x"): k for k in range(30, 99)}), 500))


class Named:
    pass


def doubled(table, names):
    for name in names:
        if name in table:
            table[name] *= 2
    return [value for value in table.values()]


@pytest.mark.parametrize("mode", MODES)
def test_an_instances_dict(mode):
    def arguments():
        first, second = Named(), Named()
        first.a = first.b = first.c = 1
        second.c, second.a = 2, 3  # in another order than that of the keys which the class shares
        return vars(second), ["".join(["a"]), "b", "c", "d"] * 20

    jitted = jit(doubled, mode=mode, fullgraph=True)
    jitted({f"{k}": k for k in range(99)}, arguments()[1])
    assert jitted(*arguments()) == doubled(*arguments()) == [2 << 20, 3 << 20]


class Loud:
    def __init__(self, number, log):
        self.number, self.log = number, log

    def __hash__(self):
        return self.number

    def __eq__(self, other):
        self.log.append(other)
        return other == self.number


def counted(table, n):
    for k in range(n):
        table[k] = table.get(k, 0) + (k in table)


@pytest.mark.parametrize("mode", MODES)
def test_a_key_with_its_own_equality_is_left_to_python(mode):
    def outcome(function):
        log = []
        table = dict.fromkeys([*range(100), Loud(120, log), Fraction(130)], 5)
        function(table, 150)
        return list(table.values()), log

    assert outcome(jit(counted, mode=mode)) == outcome(counted)


def replaced(table, item, n):
    for k in range(n):
        table[k] = item
        if k % 2:
            del table[k]


@pytest.mark.parametrize("mode", MODES)
def test_references_are_counted_and_tracked(mode):
    table, item = dict.fromkeys(range(100), 0.5), []
    before = sys.getrefcount(item)
    jit(replaced, mode=mode, fullgraph=True)(table, item, 100)
    assert sys.getrefcount(item) == before + 50 and gc.is_tracked(table)


def grouped(table, n):
    for k in range(n):
        table[k % 7].append(k)


def test_default_factories():
    factories = (list, lambda: [0], None, list)
    same_text(grouped, *(lambda x=x: (defaultdict(x), 40) for x in factories))


def drained(members):
    seen = []
    while members:
        seen.append(members.pop())
        if len(seen) % 9 == 0:
            members.add(len(seen) * 1000)
    return seen


def test_pop_from_a_set():
    same_text(drained, lambda: (set(range(0, 900, 7)),), lambda: ({*range(200), "last"},))


def in_bulk(table, members, numbers):
    for step in range(3):
        members -= set([step])
        members.update(k + step for k in numbers)
        table.update((k, -k) for k in numbers)
        ranked = sorted(table | {-1: step}, key=table.get)
        table.clear()
    return ranked, members.union(numbers)


def test_whole_tables():
    same_text(in_bulk, lambda: (dict.fromkeys(range(99), 1), set(range(99)), list(range(-1, 900, 3))), modes=["PSJit"])


def of_keys(table, members, n):
    own = {k * 24: 0 for k in range(n)}
    a, b = table.keys(), own.keys()
    return a & b, a - b, a | b, b ^ a, members & a, members - a, a == b, b <= a, a > members


def test_operators_on_keys():
    calls = [(40, 30, 9), (30, 90, 50), (70, 0, 0)]
    same_text(
        of_keys, *((dict.fromkeys(range(0, 8 * a, 8)), {*range(0, 8 * b, 8)}, n) for a, b, n in calls), modes=["PIJit"]
    )


def test_popping_from_either_of_two_sets(mode):
    def alternate(one, other, n):
        total = 0
        for _ in range(n):
            total = 3 * total + one.pop()
            one, other = other, one
        return total

    jitted = jit(alternate, mode=mode, dynamic=True)
    for _ in range(3):
        assert jitted({*range(9)}, {*range(20, 29)}, 12) == alternate({*range(9)}, {*range(20, 29)}, 12)
    assert jitted.cache_info().hits


def test_a_look_up_is_shared_only_until_a_dict_may_have_changed(mode):
    def step(state, same, n):
        total = 0.0
        for k in range(n):
            state["b"] = state["a"]
            total += state["a"][0] + state["a"][1]
            same["a"] = np.full(2, float(k))
            total += state["a"][0] * state["b"][1]
            del same["b"]
            total += "b" in state
        return total

    def run(function):
        state = {"a": np.ones(2), "b": np.ones(2)}
        return function(state, state, 300)

    assert run(jit(step, mode=mode, fullgraph=True, dynamic=True)) == run(step)

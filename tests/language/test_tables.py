"""Dicts and sets: those that the function makes are native, and the caller's are probed in place."""

import enum
import math
from collections import Counter, defaultdict, namedtuple

import numpy as np
import pytest
from oracle import MODES, agree, same_text

from jitfront import explain, jit


def steps(seed, count, kinds, span):
    rng = np.random.default_rng(seed)
    return rng.integers(0, kinds, count), rng.integers(-span, span, count) * rng.choice([1, 1, 8, 1 << 32])


STREAMS = [(seed, count, span) for seed in range(12) for count, span in ((12, 6), (90, 30), (900, 60), (900, 5000))]


# Order


def one_set(kinds, numbers):
    members, taken = set(), []
    for kind, number in zip(kinds, numbers):
        if kind < 30:
            members.add(int(number))
        elif kind < 44:
            members.discard(int(number))
        elif kind < 48 and members:
            taken.append(members.pop())
        elif kind == 48 and number % 16 == 0:
            members.clear()
        elif kind == 49:
            taken.extend(members)
    return members, taken


@pytest.mark.parametrize("mode", MODES)
def test_a_set_has_pythons_order_and_keeps_it_as_an_object(mode):
    jitted = jit(one_set, mode=mode, fullgraph=True, dynamic=True)
    for seed, count, span in [*STREAMS, (0, 200_000, 1 << 20)]:
        kinds, numbers = steps(seed, count, 50 if count < 1000 else 36, span)
        (ours, our_taken), (theirs, taken) = jitted(kinds, numbers), one_set(kinds, numbers)
        assert our_taken == taken and ours.__sizeof__() == theirs.__sizeof__()
        for members in (ours, theirs):  # what follows depends on the dummies, the fill and the finger
            members.update(range(0, 70, 7))
            members.pop()
        assert list(ours) == list(theirs)


def two_sets(kinds, numbers):
    a, b, seen = set(), set(), []
    for kind, given in zip(kinds, numbers):
        number = int(given)
        if kind < 20:
            a.add(number)
        elif kind < 24:
            a.discard(number)
        elif kind < 30:
            a, b = b, a
        elif kind == 30:
            b = a | b
        elif kind == 31:
            b = a & b
        elif kind == 32:
            b = a - b
        elif kind == 33:
            b = a ^ b
        elif kind == 34:
            a |= b
        elif kind == 35:
            a &= b
        elif kind == 36:
            a -= b
        elif kind == 37:
            a ^= b
        elif kind == 38:
            b = a.copy() if number % 2 else a
        else:
            seen.extend(a)
            seen.append((a <= b) + 2 * (a > b) + 4 * (a == b) + 8 * a.isdisjoint(b))
    return a, b, seen


def with_iterables(kinds, numbers):
    a, keys, seen = set(), {}, []
    for kind, given in zip(kinds, numbers):
        number = int(given)
        few = range(number, number + number % 13)
        if kind < 10:
            a.add(number)
            keys[number // 2] = 0
        elif kind == 10:
            a.update(keys)
        elif kind == 11:
            a = a.difference(keys, few)
        elif kind == 12:
            a = a.union(few).intersection(keys)
        elif kind == 13:
            a.symmetric_difference_update(keys)
        elif kind == 14:
            a = a.symmetric_difference(few)
        elif kind == 15:
            a.difference_update(few)
        else:
            seen.extend(a)
            seen.append(a.issuperset(few) + 2 * a.issubset(keys))
    return a, seen


@pytest.mark.parametrize(("function", "kinds", "mode"), [(two_sets, 42, "PSJit"), (with_iterables, 18, "PIJit")])
def test_operations_on_sets_give_pythons_order(function, kinds, mode):
    jitted = jit(function, mode=mode, fullgraph=True, dynamic=True)
    for seed, count, span in STREAMS:
        arguments = steps(seed, count, kinds, span)
        assert repr(jitted(*arguments)) == repr(function(*arguments))


def one_dict(kinds, numbers):
    table, taken = {}, []
    for step, (kind, given) in enumerate(zip(kinds, numbers)):
        number = int(given)
        if kind < 10:
            table[number] = step
        elif kind < 14:
            taken.append(table.pop(number, -1))
        elif kind == 14 and table:
            taken.extend(table.popitem())
        elif kind == 15 and table:
            del table[next(iter(table))]
        elif kind == 16:
            taken.append(table.setdefault(number, 0) + table.get(number + 1, 7))
        elif kind == 17:
            taken.extend(table.values())
        elif number % 32 == 0:
            table.clear()
        elif number % 8 == 0:
            table = table.copy()
    return table, taken


@pytest.mark.parametrize("mode", MODES)
def test_a_dict_keeps_the_order_of_insertion(mode):
    jitted = jit(one_dict, mode=mode, fullgraph=True, dynamic=True)
    for seed, count, span in [*STREAMS, (0, 30_000, 1 << 20)]:
        arguments = steps(seed, count, 19 if count < 1000 else 17, span)
        assert repr(jitted(*arguments)) == repr(one_dict(*arguments))


# Keys


def hashes(ints, floats, unsigned):
    pairs = [(int(n), float(x)) for n, x in zip(ints, floats)]
    return [(hash(n), hash(x), hash((n, (x, None), True))) for n, x in pairs], [hash(u) for u in unsigned]


def test_hashes_are_pythons():
    prime, rng = 2**61 - 1, np.random.default_rng(0)
    ints = [0, 1, -1, -2, prime - 1, prime, prime + 1, -prime, -prime - 1, 1 - prime, 2**63 - 1, -(2**63), 2 * prime]
    floats = [
        0.0,
        -0.0,
        -1.0,
        0.5,
        math.inf,
        -math.inf,
        5e-324,
        1.7e308,
        float(prime),
        -(2.0**61),
        0.1,
        3.0,
        2.0**-1022,
    ]
    bits = rng.integers(-(2**63), 2**63, 300)
    others = bits.view(float)
    arguments = np.append(ints, bits), np.append(floats, np.nan_to_num(others)), np.append(ints, bits).view(np.uint64)
    agree(hashes, arguments)


Point = namedtuple("Point", "x y")
Colour = enum.Enum("Colour", "RED GREEN")


def equal_across_types(n):
    table, members = {}, set()
    for k in range(n):
        key = k % 7 if k % 3 == 0 else k % 5 / 2 if k % 3 == 1 else k % 2 == 0
        table[key] = k
        members.add((key, "x"))
    return table, members, np.int64(3) in table, 2.0**53 in {2**53 + 1, n}


def other_keys(n):
    table = {}
    for k in range(n):
        table[None if k % 5 == 0 else Point(k % 3, 1) if k % 5 == 1 else (k % 4, 1)] = k
        table[Colour.RED if k % 2 else Colour.GREEN] = k
    return table, set(table)


def frozensets_as_keys(n):
    counts = {}
    for k in range(n):
        key = frozenset([k % 3, k % 5, 8 * (k % 2)])
        counts[key] = counts.get(key, 0) + 1
    return counts, set(counts)


def long_tuples_as_keys(n):
    seen, state = set(), [0] * (n // 8)
    for k in range(n):
        state[k % len(state)] = k % 3
        seen.add(tuple(state))
    return seen, (0, 1, 2, 0, 1) in seen


def strings_as_keys(n):
    names, counts = ("one", "two", "three", "ein", "zwei", "drei", "un", "deux", "trois", "é"), {"two": 0}
    for k in range(n):
        name = names[k * k % 10]
        counts[name] = counts.get(name, 0) + 1
    return counts, {name for name in counts}, "one" in counts


@pytest.mark.parametrize(
    "function", [equal_across_types, other_keys, frozensets_as_keys, long_tuples_as_keys, strings_as_keys]
)
def test_keys(function):
    same_text(function, (40,))


def with_nan(values):
    members, table = set(), {}
    for x in values:
        members.add(float(x))
        table[float(x), 1] = 0
    return len(members), len(table), math.nan in members


def test_each_nan_is_a_key_of_its_own():
    same_text(with_nan, (np.array([1.0, 2.0, 1.0]),), (np.array([np.nan, 2.0, np.nan]),))


class Node:
    def __init__(self, number):
        self.number = number


class Alike(Node):
    def __eq__(self, other):
        return self.number % 3 == other.number % 3

    def __hash__(self):
        return self.number % 3


def instances_as_keys(cls, given, n):
    nodes = [cls(k) for k in range(n)]
    ranks, members = {given: -1}, set()
    for k in range(2 * n):
        ranks[nodes[k * k % n]] = k
        members.add(nodes[k * k % n])
    return nodes, ranks, members, given in members


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("cls", [Node, Alike])
def test_instances_as_keys(cls, mode):
    def described(nodes, ranks, members, found):
        return [(ranks.get(node), node in members) for node in nodes], len(ranks), len(members), found

    jitted = jit(instances_as_keys, mode=mode, fullgraph=cls is Node)
    assert described(*jitted(cls, cls(1), 40)) == described(*instances_as_keys(cls, cls(1), 40))


# Values, identity and changes


def groups(n):
    lists, sets, nested, totals = defaultdict(list), defaultdict(set), {}, defaultdict(lambda: 0.5)
    for k in range(n):
        lists[k % 7].append(k)
        sets[k % 3, k % 2].add(k * 9)
        nested.setdefault(k % 4, {})[k % 6] = (k, k / 2)
        totals[k % 5] += k
    return lists, sets, nested, dict(totals), lists[99], totals.default_factory()


def counts(n):
    a, b = Counter(k * k % 11 for k in range(n)), Counter()
    b.update(range(4, n))
    b[3] += 5
    b.subtract({1: 2, 4: 3})
    del b[1000]
    return a.most_common(3), a.total(), b[-1], a + b, a - b, a | b, a & b, -b, a == b, a <= b, list(a.elements())


def whole_dicts(n):
    a = {k: k * k for k in range(n)}
    b = dict.fromkeys(range(n // 2, n + 2), 1)
    c = a | b
    a.update(b)
    b |= [(0, 5)]
    return a, b, a == c, a != b, {**b, 1: 2}, dict(zip(b, a.values())), 1 in a.values(), (0, 5) in b.items()


def recursion(n):
    memo = {}

    def paths(x, y):
        if x == 0 or y == 0:
            return 1
        if (x, y) not in memo:
            memo[x, y] = (paths(x - 1, y) + paths(x, y - 1)) % 1000003
        return memo[x, y]

    return paths(n, n), memo


def trie(n):
    root = {}
    for k in range(n):
        node = root
        for digit in (k % 2, k % 3, k % 5):
            node = node.setdefault(digit, {})
    return root


@pytest.mark.parametrize("function", [groups, counts, whole_dicts, recursion, trie])
def test_programs(function):
    same_text(function, (40,))


def aliases(n, factor):
    table, members = {}, set()
    holders = [table, table]
    for k in range(n):
        holders[k % 2][k] = members
        members.add(k * factor)  # which may overflow, so that Python takes over
    return table, holders, members, holders[0] is table, table is not table.copy()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("factor", [3, 2**58])
def test_a_table_becomes_one_object(mode, factor):
    table, holders, members, *answers = jit(aliases, mode=mode)(50, factor)
    assert holders[0] is holders[1] is table and all(value is members for value in table.values())
    assert repr((table, answers)) == repr((aliases(50, factor)[0], [True, True]))


def grows_in_loop(n, late):
    table = {k: 0 for k in range(n)}
    try:
        for key in table:
            table[key + (n if key == late else 0)] = 1
    except RuntimeError as error:
        return str(error), table
    return "", table


def replaces_in_loop(n, late):
    members, seen = set(range(n)), []
    for key in members:
        seen.append(key)
        if key == late:
            members.discard(key + 1)
            members.add(key + n)
    return members, seen


@pytest.mark.parametrize("function", [grows_in_loop, replaces_in_loop])
def test_changes_during_iteration(function):
    same_text(function, (40, 5), (40, 39), (40, 77), fullgraph=False)


def missing(n, key):
    return {k: k for k in range(n)}[key], set(range(n)).remove(key + 1)


def test_a_missing_key_is_an_error():
    same_text(missing, (40, 5), (40, 39), (40, 40))


# Dicts as records


def rows(n, factor):
    made = [{"id": k, "x": k / 2, "next": None} for k in range(n)]
    for k, row in enumerate(made):
        row["x"] += row["id"] * factor  # which may overflow, so that Python takes over
        row["next"] = made[k * k % n]
    made.append({"x": 0.5, "id": 0, "next": made[3]})
    last = made[-1]
    return made[:5], [name for name in last], last.get("y"), "id" in last, len(last), last["next"] is made[3]


def rows_that_change(n, change):
    made = [{"id": k, "x": k / 2} for k in range(n)]
    for row in made:
        if change == 0:
            row["y"] = 1
        elif change == 1:
            del row["id"]
        else:
            row[("id", "x", "z")[row["id"] % 3]] = 7
    return made


@pytest.mark.parametrize("mode", MODES)
def test_a_stored_dict_with_fixed_keys_is_a_record(mode):
    assert "record_new" in explain(jit(rows, mode=mode), 40, 3).ir
    same_text(rows, (40, 3), (40, 2**60), modes=[mode], fullgraph=False)


@pytest.mark.parametrize("change", range(3))
def test_a_dict_whose_keys_change_is_no_record(change):
    same_text(rows_that_change, (40, change))


def test_popping_members_that_are_sets_or_long_tuples(mode):
    def f(n):
        groups, runs = {frozenset(range(k)) for k in range(n)}, {tuple(range(k)) for k in range(n)}
        return [(len(groups.pop()), sum(runs.pop())) for _ in range(n)]

    assert jit(f, mode=mode, fullgraph=True, dynamic=True)(9) == f(9)


# Nested containers


def many_sets(n):
    neighbours = [set() for _ in range(n)]
    for k in range(4 * n):
        neighbours[k % n].add(k * 37 % 101)
    return [other for others in neighbours for other in others]


def few_sets(n):
    sides = [set() for _ in range(2)]
    for k in range(4 * n):
        sides[k % 2].add(k * 37 % 101)
    return [other for others in sides for other in others]


def many_dicts_of_lists(n):
    rows = [{} for _ in range(n)]
    for k in range(4 * n):
        rows[k % n][k % 7] = [k] * (k % 3)
    return [key + len(row[key]) for row in rows for key in row]


@pytest.mark.parametrize(("function", "is_native"), [(many_sets, False), (few_sets, True), (many_dicts_of_lists, True)])
def test_many_stored_tables_of_plain_data_are_pythons(function, is_native):
    jitted = jit(function, fullgraph=True, dynamic=True)
    assert jitted(40) == function(40)
    assert ("_store" in explain(jitted, 40).ir) == is_native


def groups_only_made(n):
    groups = defaultdict(list)
    for k in range(n):
        groups[k // 3].append(k * 0.5)
    return groups


def groups_also_read(n):
    groups = defaultdict(list)
    for k in range(n):
        group = groups[k // 3]
        group.append(sum(group) + k * 0.5)
    return groups


@pytest.mark.parametrize(("function", "is_native"), [(groups_only_made, False), (groups_also_read, True)])
def test_the_lists_in_a_returned_dict_are_pythons_unless_they_are_read(function, is_native):
    jitted = jit(function, fullgraph=True, dynamic=True)
    assert jitted(40) == function(40)
    assert ("list<f64>" in explain(jitted, 40).ir) == is_native

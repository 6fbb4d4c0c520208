"""The special methods of the user's classes, and what the standard library does with instances."""

import copy
import copyreg
import functools
import operator
from dataclasses import dataclass, field
from typing import NamedTuple

import pytest
from oracle import MODES, agree

from jitfront import jit


class Pair:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __iter__(self):
        yield self.x
        yield self.y

    def __float__(self):
        return self.y * 0.5

    @functools.cached_property
    def total(self):
        self.x += 1
        return self.x + self.y


class Bag:
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)

    def __len__(self):
        return len(self.items)


def iterated(n):
    pairs, bag = [Pair(k, 2 * k) for k in range(n)], Bag([k * k for k in range(n)])
    products = [x * y for x, y in pairs]
    return products, list(bag), sum(pairs[3]), [*enumerate(bag)], [*zip(bag, pairs[5])], float(pairs[n - 1])


def cached(n):
    pairs = [Pair(k, k) for k in range(n)]
    return [pairs[k % 5].total for k in range(n)], [(pair.x, pair.y) for pair in pairs]


def copied(n):
    bags = [Bag([k]) for k in range(n)]
    copies = [copy.copy(bag) for bag in bags]
    copies[0].items.append(1)
    copies[1].items = [5]
    return [bag.items for bag in bags], copies[n - 1] is bags[n - 1], copy.copy(Pair(n, 1)).x


def by_getters(n):
    pairs = [Pair(k * 7 % 11, Pair(k % 3, k)) for k in range(n)]
    pairs.sort(key=operator.attrgetter("y.x", "x"))
    rows = [(pair.x, pair.y.y) for pair in pairs]
    return max(pairs, key=operator.attrgetter("x")).y.y, sorted(rows, key=operator.itemgetter(n % 2))


@pytest.mark.parametrize("function", [iterated, cached, copied, by_getters])
def test_protocols(function):
    agree(function, (30,))


def test_a_length_with_an_effect_is_not_skipped():
    class Counting(Bag):
        def __len__(self):
            self.items.append(0)
            return 3

    agree(lambda n: list(Counting([k for k in range(n)])), (30,), fullgraph=False)


def test_an_iterable_with_keys_is_a_mapping():
    class Mapping(Bag):
        def keys(self):
            return [1, 2]

        def __getitem__(self, key):
            return -key

    agree(lambda n: dict(Mapping([(k, k) for k in range(n)])), (30,), fullgraph=False)


def test_copying_can_be_overridden(monkeypatch):
    class Own(Pair):
        def __copy__(self):
            return Pair(0, 0)

    agree(lambda n: copy.copy(Own(n, n)).x, (3,), fullgraph=False)
    jitted = jit(lambda n: copy.copy(Pair(n, n)).x)
    assert jitted(3) == 3
    monkeypatch.setitem(copyreg.dispatch_table, Pair, lambda pair: (Pair, (-1, -1)))
    assert jitted(3) == -1


# Operators


class Money:
    def __init__(self, cents):
        self.cents = cents

    def __add__(self, other):
        return Money(self.cents + other.cents) if isinstance(other, Money) else NotImplemented

    def __radd__(self, other):
        return self if other == 0 else NotImplemented

    def __sub__(self, other):
        return NotImplemented if other.cents > self.cents else "own"

    def __rsub__(self, other):
        return "reflected"

    def __lt__(self, other):
        return self.cents < other.cents


class Debt(Money):
    def __radd__(self, other):
        return Money(-1)

    def __gt__(self, other):
        return True


class Rebate(Money):
    def __iadd__(self, other):
        return NotImplemented


class Vector(NamedTuple):
    x: float
    y: float

    def __add__(self, other):
        return Vector(self.x + other[0], self.y + other[1])

    def __rmul__(self, factor):
        return Vector(self.x * factor, self.y * factor)


def reflected(n):
    purse, rebate = [Money(k * 7 % 11) for k in range(n)], Rebate(2)
    rebate += purse[1]
    subclasses = (purse[1] + Debt(1)).cents, (purse[1] + Rebate(1)).cents, Money(5) < Debt(1), rebate.cents
    return sum(purse).cents, max(purse).cents, purse[1] > purse[2], subclasses, [x - Rebate(5) for x in purse]


def declined_by_both(n):
    return sum([Money(k) for k in range(n)], 1)


def declined_by_its_own_class(n):
    return Money(1) - Money(n)


def on_named_tuples(n):
    position = Vector(0.0, 0.0)
    for k in range(n):
        position += 0.5 * Vector(k, 1.0) + (1, 2)
    return position, position == (1, 2), position < Vector(1e9, 0)


@pytest.mark.parametrize("function", [reflected, declined_by_both, declined_by_its_own_class, on_named_tuples])
def test_operators_ask_both_operands_in_pythons_order(function):
    agree(function, (30,))


@pytest.mark.parametrize("root", ["lt", "le", "gt", "ge"])
def test_total_ordering(root):
    test = getattr(operator, root)

    class Version:
        def __init__(self, number):
            self.number = number

        def __eq__(self, other):
            return self.number == other.number

    setattr(Version, f"__{root}__", lambda self, other: test(self.number, other.number))
    functools.total_ordering(Version)

    def f(n):
        a = Version(1)
        return [(a < b, a <= b, a > b, a >= b, a != b) for b in map(Version, range(n))]

    agree(f, (30,), modes=MODES[:1])


# Keys


@dataclass(frozen=True)
class Cell:
    row: int
    column: float


@dataclass(frozen=True, slots=True)
class Move:
    start: Cell
    name: str


@dataclass(frozen=True)
class Labelled:
    number: int
    label: int = field(compare=False)


@dataclass(frozen=True)
class Rounded:
    number: int

    def __eq__(self, other):
        return self.number // 4 == other.number // 4

    def __hash__(self):
        return self.number // 4


def test_a_frozen_dataclass_is_a_key():
    def f(n):
        seen, counts = set(), {}
        for k in range(n):
            seen.add(cell := Cell(k % 7 - 2, k % 3 * 0.5))
            move = Move(cell, "up" if k % 2 else "down")
            counts[move] = counts.get(move, 0) + 1
        seen.discard(Cell(0, 0))
        return [x.row for x in seen], Cell(1, 1) in seen, (1, 1.0) in seen, hash(Cell(n, 0.5)), seen, counts

    for mode in MODES:
        got, wanted = jit(f, mode=mode, fullgraph=True)(60), f(60)
        assert repr(got) == repr(wanted) and got == wanted


class Visit:
    def __init__(self, place, before=None):
        self.place, self.before = place, before

    def __hash__(self):
        return hash(self.place)

    def __eq__(self, other):
        return self.place == (other.place if isinstance(other, Visit) else other)


@pytest.mark.parametrize(
    "make", [lambda k: Labelled(k % 5, k), Rounded, lambda k: Visit(k - 4), lambda k: Visit((k, 1))]
)
def test_a_key_has_the_equality_of_its_class(make):
    def f(given, n):
        firsts = {given: -1}
        for k in range(n):
            firsts.setdefault(make(k % 9), k)
        return [*firsts.values()], make(3) in firsts

    agree(f, lambda: (make(2), 30))


def test_a_key_may_equal_one_of_another_class():
    agree(lambda n: [(k in {Visit(j) for j in range(n)}) for k in range(n - 2, n + 2)], (30,))


@pytest.mark.parametrize("mode", MODES)
def test_a_key_that_changes_keeps_its_hash(mode):
    def f(n):
        visits = [Visit(k) for k in range(n)]
        numbers = {visit: visit.place for visit in visits}
        for visit in visits:
            visit.place = 0
        return numbers, visits[1] in numbers

    numbers, is_found = jit(f, mode=mode, fullgraph=True)(30)
    assert [*numbers.values()] == [*range(30)] and is_found and Visit(1) not in numbers


def test_the_callers_table_asks_the_key_itself():
    agree(lambda seen, n: [Visit(k) in seen for k in range(n)], lambda: ({Visit(3), 4}, 30), fullgraph=False)


def test_a_nan_in_a_key_is_equal_only_to_itself():
    agree(lambda n: len({Cell(0, k * float("inf")) for k in [0] * n}), (30,), fullgraph=False)


def test_a_hash_with_an_effect_runs_as_often_as_in_python():
    class Counting(Visit):
        def __hash__(self):
            self.before += 1
            return 0

    def f(n):
        table, key = {}, Counting(0, 0)
        for k in range(n):
            table[key] = table.setdefault(key, k) + 1
        return key.before

    agree(f, (30,), fullgraph=False)


# Class variables


@pytest.mark.parametrize("mode", MODES)
def test_a_class_counts_its_instances(mode):
    def run(decorate):
        class Job:
            count, load = 0, 0

            def __init__(self, size):
                Job.count += 1
                Job.load += size
                self.number = self.count

        class Urgent(Job):
            pass

        @decorate
        def f(given, n):
            jobs = [Urgent(0.5) if k % 2 else Job(1) for k in range(n)]
            return [job.number for job in jobs], Urgent.count, jobs[0].load, given.count

        return [f(Job(0), 30) for _ in range(4)], Job.count, Job.load, f

    *got, jitted = run(jit(mode=mode, fullgraph=True))
    assert got == [*run(lambda f: f)[:3]] and jitted.cache_info().compiles <= 2


def test_a_class_variable_may_become_a_method():
    class Task:
        step = 1

    def f(n):
        Task.step = n
        Task.step = lambda self: n + 1
        found, Task.step = Task().step(), 1
        return found

    agree(f, (3,), fullgraph=False)

import bisect
import heapq
import random
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest
from oracle import agree

from jitfront import explain, jit

NUMBERS = random.Random(1).choices(range(40), k=300)


class Job:
    def __init__(self, cost, name):
        self.cost, self.name = cost, name

    def __lt__(self, other):
        return self.cost < other.cost


class Backwards(Job):
    def __lt__(self, other):
        return other.cost < self.cost


class Careless(Job):
    def __lt__(self, other):
        return self.cost <= other.cost


@dataclass(order=True)
class Ranked:
    cost: int
    name: int = field(compare=False)


@pytest.mark.parametrize("make", [lambda x, k: x, lambda x, k: (x * 0.5, (k % 3, -k)), lambda x, k: [x, k]])
def test_a_heap_has_the_layout_of_cpythons(make):
    def f(a, heap):
        own, taken = [], []
        for k, x in enumerate(a):
            for each in (own, heap):
                heapq.heappush(each, make(int(x), k))
            if k % 3 == 2:
                taken += [heapq.heappop(own), heapq.heapreplace(heap, make(k, k)), heapq.heappushpop(own, make(7, k))]
        while len(heap) > 20:
            taken.append(heapq.heappop(heap))
        return own, taken

    agree(f, (np.array(NUMBERS), [make(1, 1)]), (np.array(NUMBERS[:2]), [make(1, 1)]), dynamic=True)


def test_a_heap_compares_in_the_order_of_cpython():
    def f(n):
        log = []

        heap = [Logged(k * 7919 % 10007, log) for k in range(n)]
        heapq.heapify(heap)
        heapq.heappush(heap, Logged(5, log))
        return [heapq.heappop(heap).key for _ in range(min(n, 5))], np.array(log + [(0, 0)])

    agree(f, (0,), (1,), (2,), (77,), (2501,), (4095,), (5000,), dynamic=True)


class Logged:
    def __init__(self, key, log):
        self.key, self.log = key, log

    def __lt__(self, other):
        self.log.append((self.key, other.key))
        return self.key < other.key


def test_a_comparison_that_fails_leaves_the_heap_as_python_does():
    def f(heap, x):
        heapq.heappush(heap, (x, None))

    agree(f, ([(1, None), (2, None), (3, None)], 2), ([(1, None), (2, None), (3, None)], 0), fullgraph=False)


@pytest.mark.parametrize("reverse", [False, True])
def test_sorting_is_stable(reverse):
    def f(a, given):
        pairs = [(int(x) % 7, k) for k, x in enumerate(a)]
        given.sort(reverse=reverse)
        few = sorted([a[0] * 0.0, -0.0, a[1], 0.0], reverse=reverse)
        return sorted(pairs, key=lambda pair: pair[0], reverse=reverse), sorted(pairs, reverse=reverse), few

    agree(f, *((np.array(NUMBERS[:n]), NUMBERS[:n]) for n in (300, 2, 8, 9, 17)), dynamic=True)


def test_sorts_of_one_type_share_their_code():
    def f(n):
        return sorted([k % 7 for k in range(n)]), sorted([k % 5 for k in range(n)])

    assert explain(jit(f, fullgraph=True), 100).ir.count("graph _merge_sort") == 1


def test_a_short_sort_has_a_known_length():
    agree(lambda a, i, j: a[tuple(sorted((i, j)))], (np.eye(3, k=1), 2, 1), dynamic=True)


@pytest.mark.parametrize(("cls", "whole"), [(Job, True), (Backwards, True), (Ranked, True), (Careless, False)])
def test_instances_are_sorted_by_the_attributes_that_they_compare(cls, whole):
    def f(a):
        jobs = [cls(int(x), k) for k, x in enumerate(a)]
        jobs.sort()
        return [job.name for job in jobs]

    agree(f, *((np.array(NUMBERS[:n]),) for n in (300, 1, 0)), fullgraph=whole, dynamic=True)
    assert whole or explain(jit(f), np.array(NUMBERS)).fallbacks


def test_bisect_with_a_key():
    def f(a):
        found = []
        for k, x in enumerate(a):
            insert = bisect.insort_left if k % 2 else bisect.insort_right
            insert(found, (int(x), k), key=lambda pair: pair[0])
        return found, bisect.bisect_left(found, 20, 3, key=lambda pair: pair[0])

    agree(f, (np.array(NUMBERS),))


def test_the_callers_list_is_spliced_in_place():
    def f(items, other, i, j):
        items[i:j] = items[j:i:-1]
        items[:i] = [k * 0.5 for k in range(j)]
        items.insert(j, items.pop(i % len(items)))
        items += other
        del items[j : j + 2]
        return items.pop(0), sum(items)

    agree(f, *((NUMBERS[:50], [1.5] * 40, i, j) for i, j in ((2, 9), (9, 2), (-5, 70), (0, 0))), dynamic=True)
    assert "pycall" not in explain(jit(f, fullgraph=True, dynamic=True), NUMBERS[:50], [1.5] * 40, 2, 9).ir


def test_sorting_the_callers_list_while_it_is_empty(mode):
    def f(xs):
        xs.sort(reverse=True)
        return xs

    jitted = jit(f, mode=mode, dynamic=True)
    assert jitted([]) == []
    assert jitted._cache.variants[0].assessment.runs == "native"
    assert jitted([1, 3, 2]) == [3, 2, 1]


class Point(NamedTuple):
    x: int
    y: float


def test_named_tuples_in_sorts_and_heaps():
    def f(n):
        points, heap = [Point(k * 7 % 5, k / 2) for k in range(n)], []
        for point in points:
            heapq.heappush(heap, point)
        return sorted(points), heapq.heappop(heap), sorted(range(n), key=points.__getitem__)

    agree(f, (40,))

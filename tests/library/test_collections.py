"""Queues, heaps and tables as graph code uses them, and messages as validation builds them."""

import enum
import heapq
import itertools
from collections import Counter, defaultdict, deque

import numpy as np
import pytest
from numerics_oracle import agree_natively, raises_alike
from oracle import agree

from jitfront import explain, jit

EDGES = [(0, 1, 0.5), (1, 2, 0.25), (0, 2, 1.0), (2, 3, 0.5), (1, 3, 0.75)]


def neighbours(edges):
    table = defaultdict(list)
    for u, v, weight in edges:
        table[u].append((v, weight))
    return table


def dijkstra(edges):
    table, best, heap = neighbours(edges), {}, [(0.0, 0)]
    while heap:
        distance, u = heapq.heappop(heap)
        if u not in best:
            best[u] = distance
            for v, weight in table[u]:
                heapq.heappush(heap, (distance + weight, v))
    return best, type(table) is defaultdict, dict(table)


def breadth_first(edges):
    table, queue, order = neighbours(edges), deque([0]), []
    while queue:
        order.append(queue.popleft())
        queue.extend([v for v, _ in table[order[-1]]])
    return order


@pytest.mark.parametrize("search", [dijkstra, breadth_first])
def test_graph_searches(search):
    agree_natively(search, (EDGES,), (EDGES[1:],))


def test_the_callers_heap_is_changed_in_place():
    def step(heap, item):
        heapq.heappush(heap, item)
        return heapq.heappop(heap), heapq.heappop(heap)

    nan = float("nan")
    agree(step, ([(1.0, 2), (3.0, 1), (2.0, 0)], (2.5, 0)), ([], (1.0, 1)), lambda: ([(nan, 2), (nan, 3)], (nan, 1)))


def test_python_sees_the_real_containers_and_its_changes_are_seen():
    def mixed(a):
        queue, table, counts = deque(a), defaultdict(int), Counter(a)
        queue.rotate(1)
        queue.append("end")
        counts.subtract([1, 5])
        table.default_factory = float
        return list(queue), table[0], counts[5], repr(table)

    agree(mixed, ([1, 2, 2],), ([1, 2, 2],), fullgraph=False)


def test_a_deque_may_not_change_in_a_loop_over_it():
    def grow(a):
        queue = deque(a)
        for item in queue:
            queue.append(item)

    agree(grow, ([1, 2],), fullgraph=False)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: deque(a[:0]).popleft(),
        lambda a: defaultdict(int).pop(len(a)),
        lambda a: heapq.heappop(list(a[:0])),
        lambda a: next(x for x in a if x > 9),
        lambda a: "AC"[a[2]],
    ],
)
def test_what_is_missing_raises(function):
    raises_alike(function, np.arange(3))


def test_messages_are_built_in_any_style():
    def validate(x):
        if x < 0:
            raise ValueError("%.1f is below %d" % (x, 0))  # noqa: UP031
        if x < 1:
            raise ValueError("{:.1f} is small".format(x))  # noqa: UP032
        raise ValueError("too large: " + str(x))

    def message(x):
        try:
            validate(x)
        except ValueError as error:
            return error.args

    agree(message, (-1.0,), (0.5,), (2.0,), fullgraph=False)
    agree_natively(validate, (-1.0,), (0.5,), (2.0,))


class State(enum.IntEnum):
    WELL = 0
    ILL = 1


def test_an_int_enum_indexes_compares_and_is_stored():
    def infect(people, rates):
        people[people == State.WELL] = State.ILL
        return rates[State.ILL], people[0] > State.WELL, np.zeros(State.ILL)

    agree_natively(infect, (np.array([0, 2, 0], np.int8), np.array([0.1, 0.2])))


def test_the_callers_lists_are_rearranged():
    def rearrange(a, b, rng):
        a.extend(b)
        a.insert(-2, b.pop(0))
        a.reverse()
        a.remove(b[0])
        rng.shuffle(a)
        b.sort(reverse=True)
        return a.pop(1)

    def run(a, b):
        return rearrange(a, b, np.random.default_rng(0))

    agree_natively(run, ([1, 2, 3], [4, 5, 6]), ([1], [4, 5]), ([], []), dynamic=True)


def test_a_side_exit_from_a_loop_over_a_product():
    def outgrow(a):
        total = 1
        for i, j in itertools.product(range(2, 9), [3, 4, 5]):
            total *= i * j * len(a)
        return total

    agree(outgrow, (np.ones(5),), fullgraph=False)


def test_a_generator_goes_on_after_next():
    def in_parts(a):
        items = (2 * x for x in a)
        return next(items), next(items), list(items)

    agree(in_parts, (np.arange(4),), fullgraph=False)


def test_popping_a_heap_needs_no_fallback(mode):
    """Under `fullgraph` an overflow is an error, so only the default shows whether there is a side exit."""

    def drain(costs):
        heap, total = [(cost, place) for place, cost in enumerate(costs)], 0.0
        heapq.heapify(heap)
        while heap:
            total = 0.5 * total + heapq.heappop(heap)[0]
        return total

    costs = np.array([3.0, 1.0, 2.0, 5.0, 0.5])
    agree(drain, (costs,), modes=[mode], fullgraph=False)
    assert not explain(jit(drain, mode=mode), costs).fallbacks


@pytest.mark.parametrize("count", [1, 2, 4])
def test_python_can_take_over_a_loop_over_combinations(count, mode):
    def f(a):
        total = 1
        for places in itertools.combinations(range(len(a)), count):
            a[places[0]] += 1
            total = total * 7 + sum(places)  # which outgrows 64 bits
        return total

    agree(f, *[(np.ones(size),) for size in (0, 1, 4, 30 // count + 2)], modes=[mode], fullgraph=False)
    agree(f, (np.ones(5),), modes=[mode])
    assert not explain(jit(f, mode=mode), np.ones(5)).fallbacks


def test_sorting_needs_no_fallback(mode):
    def f(a):
        return sorted(enumerate(a), key=lambda pair: -pair[1])

    agree(f, (np.array([2.0, 5.0, 2.0, 1.0, 7.0]),), modes=[mode])
    assert not explain(jit(f, mode=mode), np.ones(5)).fallbacks

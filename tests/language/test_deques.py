"""Deques: native ones, and the caller's."""

import gc
import sys
import weakref
from collections import deque

import numpy as np
import pytest
from numerics_oracle import agree_natively, raises_alike
from oracle import agree

from jitfront import explain, jit


def ends(queue, n):
    """It crosses the ends of CPython's blocks in both directions."""
    total = 0
    for k in range(n):
        queue.append(k * 1000)
        queue.appendleft(-k)
        total += queue[0] + queue[-1] + queue[len(queue) // 2]
    while len(queue) > 3:
        total = total * 3 % 1009 + queue.pop() - queue.popleft()
    return total, queue, queue.maxlen


def middle(queue, n):
    queue.extendleft(k * k for k in range(n))
    queue.extend([7, 8, 7])
    queue += range(3)
    queue.rotate(n)
    queue.rotate(-2 * n - 1)
    queue[1] = 7
    del queue[-2]
    queue.insert(-n, 5)
    queue.remove(7)
    queue.reverse()
    return queue.count(7), queue.index(5, 0, n + 99), 8 in queue, list(reversed(queue)), queue.copy() == queue, queue


@pytest.mark.parametrize("work", [ends, middle])
def test_methods_of_a_native_deque(work):
    def f(n, maxlen):
        return work(deque(range(n), maxlen), n)

    agree_natively(f, (200, None), (7, None), (0, None), (200, 70), (9, 30), dynamic=True)
    assert "pycall" not in explain(jit(f, fullgraph=True), 200, None).ir


@pytest.mark.parametrize("work", [ends, middle])
def test_methods_of_the_callers_deque(work):
    calls = [(deque(range(size), maxlen), n) for size, maxlen, n in [(5, None, 200), (150, None, 3), (5, 70, 200)]]
    agree_natively(work, *calls, dynamic=True)


def test_the_callers_deque_keeps_its_counts_and_tells_its_iterators(mode):
    def turn(queue, n):
        for _ in range(n):
            queue.append(queue.popleft())

    item = [1]
    queue = deque([item] * 3)
    count, items = sys.getrefcount(item), iter(queue)
    jit(turn, mode=mode, fullgraph=True)(queue, 5)
    assert sys.getrefcount(item) == count
    with pytest.raises(RuntimeError):
        next(items)


class Station:
    def __init__(self):
        self.waiting = deque(maxlen=4)


def test_a_deque_in_lists_and_fields_is_one_object(mode):
    def f(n):
        stations = [Station() for _ in range(n)]
        queues = [station.waiting for station in stations]
        for k in range(5 * n):
            stations[k * k % n].waiting.append(k)
        return queues, stations[0].waiting, queues[0] is stations[0].waiting

    queues, first, is_same = jit(f, mode=mode, fullgraph=True)(50)
    assert (queues, first) == f(50)[:2] and first.maxlen == 4 and is_same and queues[0] is first


def test_a_deque_that_holds_itself_is_freed(mode):
    def f(held):
        queue = deque([held])
        queue.append(queue)
        return queue

    queue = jit(f, mode=mode)(held := Station())
    assert queue[1] is queue
    alive = weakref.ref(held)
    del queue, held
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("order", [iter, reversed])
def test_a_side_exit_in_a_loop_over_a_deque(order):
    def f(n):
        source, sums, total = deque(range(n)), deque(), 1
        for item in order(source):
            total *= item + 2**40
            sums.appendleft(item)
        return total, sums

    agree(f, (40,), (1,), fullgraph=False)


def test_a_change_under_another_name_ends_a_loop_over_a_deque():
    def f(queue, other):
        for item in queue:
            other.append(other.popleft() + item)

    agree(f, (deque([1, 2]), deque([3, 4])), lambda: (deque([1, 2]),) * 2, fullgraph=False)


def test_a_moving_average_of_a_deque():
    def f(a):
        window, means = deque(maxlen=5), []
        for x in a:
            window.append(x)
            means.append(np.mean(window) + max(window) + np.array(window)[0])
        first, *_ = window
        return means, first

    agree_natively(f, (np.arange(40.0),))


@pytest.mark.parametrize(
    "function",
    [
        lambda n: deque(range(n))[n],
        lambda n: deque(range(n)).remove(n),
        lambda n: deque(range(n), n).insert(0, 1),
        lambda n: deque(maxlen=-n),
    ],
)
def test_errors(function):
    raises_alike(function, 40, dynamic=True)


def test_an_array_takes_over_an_addition_in_place():
    def f(a):
        queue = deque([1.0, 2.0])
        queue += a
        return queue

    agree(f, (np.ones(2),), fullgraph=False)

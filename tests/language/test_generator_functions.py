import numpy as np
import pytest
from oracle import agree


def batches(a, size=4):
    for start in range(0, len(a), size):
        yield a[start : start + size]


def neighbours(i, n):
    if i > 0:
        yield i - 1
    if i == 7:
        return
    yield (i + 1) % n


def counting(log):
    n = 0
    while True:
        log.append(n)
        yield n
        n += 1


def guarded(log):
    try:
        yield 1
        yield 2
    finally:
        log.append("closed")


def delegating(a):
    yield from batches(a)


def over_batches(a):
    for batch in batches(a, size=3):
        batch -= batch.mean()
    return [b.sum() for b in batches(a)], max(len(b) for b in batches(a))


def several_yields(a):
    total = 0.0
    for i in range(len(a)):
        for j in neighbours(i, len(a)):
            if j == 3:
                continue
            total += a[j]
    return total, list(neighbours(len(a), 5))


def stops_early(a):
    log = []
    for n in counting(log):
        if n >= len(a):
            break
        a[n] = n
    return log


def closes(a):
    log = []
    for n in guarded(log):
        a[0] += n
        break
    return log


def needs_python(a):
    kept = batches(a)
    first = next(kept, None)
    for batch in delegating(a):
        print(batch)
    return first, list(kept)


def overflows(a):
    power = 1
    for batch in batches(a, 1):
        batch += 1
        power *= 1000
    return power


CALLS = (np.arange(10.0),), (np.arange(25.0),), (np.ones(0),)


@pytest.mark.parametrize("function", [over_batches, several_yields, stops_early])
def test_a_generator_is_compiled_into_the_loop_that_consumes_it(function):
    agree(function, *CALLS)


@pytest.mark.parametrize("function", [closes, needs_python, overflows])
def test_python_runs_the_generators_that_it_has_to_see(function):
    agree(function, *CALLS, fullgraph=False)


def test_stop_iteration_in_the_function_of_a_map_ends_it():
    def small(x):
        if x > 1:
            raise StopIteration
        return x

    def f(items):
        return list(map(small, items)), list(filter(small, items)), [x for x in map(small, items)]

    agree(f, ([1, 2, 1],), fullgraph=False)

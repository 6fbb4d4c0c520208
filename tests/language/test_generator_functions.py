import numpy as np
import pytest
from oracle import MODES, agree

from jitfront import explain, jit
from jitfront.frontend.read import read_cfg
from jitfront.frontend.resume import Frame, resume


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


# Side exits. Each program writes, and then meets an int past 64 bits.


def square(x, log):
    log[1] += 1
    return x * x


def powers(n, log):
    x = 3
    for k in range(n):
        log[0] += 1
        yield x
        x = square(x, log) if k % 2 else x * 1000


def twice(items):
    for item in items:
        yield item
        yield from (-item, 0)


def exits_in_the_body(n, log):
    product = 1
    for k, x in enumerate(twice(range(1, n))):
        log[2] += k
        product *= 1000 * x + 1
    return product


def exits_in_a_nested_generator(n, log):
    found = []
    for k, x in zip(range(5, 100), twice(powers(n, log))):
        found.append((k, x))
    return found


def exits_under_builtins(n, log):
    return (
        sum(powers(n, log)),
        max(x % 1000 for x in powers(n, log)),
        min(powers(n + 1, log), key=lambda x: x % 7),
        any(x < 0 for x in powers(n, log)),
        next((x for x in powers(n, log) if x % 10**5 == 0), None),
    )


def exits_into_containers(n, log):
    return list(powers(n, log)), tuple(powers(n, log)), sorted(powers(n, log), reverse=True), set(powers(n, log))


def exits_in_a_recursion(n, log):
    def best(k):
        log[0] += 1
        return 1 if k == 0 else max(best(j) * 10**4 + j for j in range(k))

    return best(n)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "function",
    [exits_in_the_body, exits_in_a_nested_generator, exits_under_builtins, exits_into_containers, exits_in_a_recursion],
)
def test_python_takes_over_a_generator_that_has_started(function, mode):
    agree(function, *((n, np.zeros(3, int)) for n in (3, 9, 0)), modes=[mode], fullgraph=False, dynamic=True)
    assert not explain(jit(function, mode=mode, dynamic=True), 3, np.zeros(3, int)).fallbacks


def test_a_resumed_generator_turns_stop_iteration_into_an_error():
    def one(items):
        yield next(items)

    cfg = read_cfg(one.__code__, "PIJit")
    assert list(resume([Frame(one, cfg, 0, 0, {"items": iter([5])})])) == [5]
    with pytest.raises(RuntimeError):
        list(resume([Frame(one, cfg, 0, 0, {"items": iter([])})]))


def test_the_body_may_call_python_while_the_generator_stays_compiled():
    def f(n, log):
        for x in powers(n, log):
            print(x)
        return log

    agree(f, (3, np.zeros(2, int)), fullgraph=False)
    assert [x.line for x in explain(jit(f), 3, np.zeros(2, int)).fallbacks] == [f.__code__.co_firstlineno + 2]


def walk(n):
    yield n
    while n > 1:
        half = n // 2
        yield half
        if n % 3 == 0:
            yield 3 * half
        for k in range(n):
            if k * k == n:
                yield -k
                break
        n = half
    yield 0.5


def with_a_long_body(items, a):
    total = 1
    for x in items:
        a[:] = np.sort(np.cumsum(a * x) % 7) + np.median(a) + np.convolve(a, a)[: len(a)] % 3
        total = total * 1000 + int(x)
    return total


def test_a_long_body_is_compiled_once_for_all_yields():
    def one(n):
        yield n * 1.0 if n % 2 else n

    def f(n, a):
        return with_a_long_body(walk(n), a)

    agree(f, (9, np.ones(5)), (36 * 36, np.ones(5)), modes=["PIJit"], fullgraph=False, dynamic=True)
    sizes = [
        len(explain(jit(g, dynamic=True), 9, np.ones(5)).ir) for g in (f, lambda n, a: with_a_long_body(one(n), a))
    ]
    assert sizes[0] < 1.5 * sizes[1]


def test_yields_stay_apart_for_a_short_body():
    def pair(a):
        yield 2
        yield len(a)

    agree(lambda a: np.zeros(tuple(pair(a))), (np.ones(3),))  # so their number is known


def test_the_value_of_yield_from_is_left_to_python():
    def inner():
        yield 1
        return 2

    def outer():
        yield (yield from inner())

    agree(lambda: list(outer()), (), fullgraph=False)

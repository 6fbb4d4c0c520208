"""`except`, `finally` and `__exit__` run for the errors that the run-time raises: MemoryError and Ctrl-C."""

import itertools
import signal
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from oracle import agree

from jitfront import CompileError, explain, jit

HUGE, ENDLESS = 2**45, 10**13


@contextmanager
def ctrl_c_after(seconds, error=KeyboardInterrupt):
    """After so much of this process's own time, which a busy machine does not shorten."""

    def handler(*_):
        raise error

    before = signal.signal(signal.SIGPROF, handler)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


class Guard:
    def __init__(self):
        self.log = []

    def __enter__(self):
        self.log.append("enter")

    def __exit__(self, kind, error, traceback):
        self.log.append("exit" if kind is None else "error")


def caught(a, n):
    try:
        return np.ones(n)
    except Exception:
        return None


def never_used(a, n):
    try:
        big = np.zeros(n)
    except MemoryError:
        return -1
    return big.size


def fused_away(a, n):
    try:
        return np.ones(n).sum()
    except:  # noqa: E722
        return -1.0


def restored(a, n):
    saved, a[0] = a[0], 99
    try:
        a[1] += 1
        return np.ones(n)
    finally:
        a[0] = saved


def grow(n):
    return np.arange(n) * 2.0


def in_a_helper_in_a_loop(a, n):
    kept, done = a * 2, 0
    try:
        for size in (1, 2, n, 3):
            kept = kept + 1
            a[done] = np.sort(grow(size))[-1]
            done += 1
    except MemoryError:
        return kept, done
    return kept, -1


def in_recursion(a, n):
    depths = []

    def descend(depth):
        depths.append(depth)
        try:
            return descend(depth + 1) if depth < 3 else np.ones(n)
        finally:
            a[depth] = len(depths)

    try:
        return descend(0), depths
    except MemoryError:
        return None, depths


def around_a_generator(a, n):
    seen = 0
    try:
        for block in (np.arange(size) for size in (1, 2, n)):
            a[0] += np.cumsum(block).sum()
            seen += 1
    except MemoryError:
        return -seen
    return seen


def under_errstate(a, n):
    try:
        with np.errstate(all="ignore"):
            return np.ones(n)
    except MemoryError:
        return np.geterr()["divide"]


@pytest.mark.parametrize(
    "function", [caught, never_used, fused_away, restored, in_a_helper_in_a_loop, in_recursion, around_a_generator]
)
def test_a_failed_allocation_reaches_the_handlers(function):
    agree(function, (np.ones(4), 3), (np.ones(4), HUGE), (np.ones(4), 4), dynamic=True)


def test_a_failed_allocation_leaves_errstate():
    agree(under_errstate, (None, 3), (None, HUGE), dynamic=True, fullgraph=False)


def test_a_failed_allocation_releases_a_lock_and_calls_exit(mode):
    @jit(mode=mode, dynamic=True)
    def function(lock, guard, a, n):
        with lock, guard:
            a += 1
            return np.ones(n)

    lock, guard, a = threading.Lock(), Guard(), np.zeros(3)
    for n in (4, 5):
        function(lock, guard, a, n)
    with pytest.raises(MemoryError):
        function(lock, guard, a, HUGE)
    assert (lock.locked(), guard.log[-2:], a[0]) == (False, ["enter", "error"], 3)
    assert explain(function, lock, guard, a, 4).kernels


def test_a_handler_that_python_cannot_reach_is_not_compiled(mode):
    def function(a, n):
        for i, j in itertools.product(range(len(a)), range(2)):
            try:
                a[i] = np.sort(np.ones(n + j))[0]
            except MemoryError:
                a[i] = -1

    agree(function, (np.zeros(2), 3), (np.zeros(2), HUGE), modes=[mode], fullgraph=False, dynamic=True)


def test_a_narrow_handler_still_compiles_anywhere():
    def smallest(row):
        try:
            return np.sort(row)[3]
        except (IndexError, np.linalg.LinAlgError):
            return 0.0

    def cleaned(row):
        try:
            return np.sort(row)[0]
        finally:
            row[0] = 0

    agree(lambda a: sum(smallest(row) for row in a), (np.ones((2, 3)),), (np.ones((2, 5)),))
    with pytest.raises(CompileError, match="`try` or `with`"):
        jit(lambda a: sum(cleaned(row) for row in a), fullgraph=True)(np.ones((2, 3)))


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def steps(n):
    k = 0
    while k < n:
        yield k
        k += 1


def a_loop(a, n):
    x = 0.0
    for _ in range(n):
        x = np.sqrt(x + 2)
    return x


def a_generator(a, n):
    x = 0.0
    for _ in steps(n):
        x = np.sqrt(x + 2)
    return x


def a_library_generator(a, n):
    x = 0.0
    for _ in itertools.product(range(n), range(2)):
        x = np.sqrt(x + 2)
    return x


WORK = {
    "loop": a_loop,
    "generator": a_generator,
    "library's generator": a_library_generator,
    "consumer": lambda a, n: sum(k**0.5 for k in range(n)),
    "recursion": lambda a, n: fibonacci(min(n, 70)),
    "reduction": lambda a, n: np.sin(np.arange(n) * 0.5).sum(),
}


@pytest.mark.parametrize("work", WORK.values(), ids=WORK)
def test_ctrl_c_reaches_the_handlers(mode, work):
    @jit(mode=mode, fullgraph=True, dynamic=True)
    def function(guard, a, n):
        stage = 1
        try:
            a[0] = 1
            stage = 2
            return work(a, n)
        except KeyboardInterrupt:
            return -stage
        finally:
            a[1] = stage

    function.cache_clear()
    assert function(None, np.zeros(2), 5) == pytest.approx(work(None, 5))
    with ctrl_c_after(0.05):
        assert function(None, a := np.zeros(2), ENDLESS) == -2
    assert a.tolist() == [1, 2] and function.cache_info().compiles == 1


def test_a_handler_sees_the_state_of_one_whole_step(mode):
    @jit(mode=mode, fullgraph=True, dynamic=True)
    def function(size, n):
        u, done = np.zeros(size), 0
        try:
            for _ in range(n):
                u, done = u + np.rint(np.sin(u) ** 2 + np.cos(u) ** 2), done + 1
        except TimeoutError:
            pass
        return u, done

    function(10, 3)
    with ctrl_c_after(0.05, TimeoutError):
        u, done = function(3_000_000, ENDLESS)
    assert u.min() == u.max() == done


def test_every_level_of_a_recursion_cleans_up(mode):
    def walk(open_calls, depth):
        open_calls[0] += 1
        try:
            return 1 if depth == 0 else walk(open_calls, depth - 1) + walk(open_calls, depth - 1)
        finally:
            open_calls[0] -= 1

    jitted, open_calls = jit(walk, mode=mode, fullgraph=True, dynamic=True), np.zeros(1, int)
    assert jitted(open_calls, 3) == 8
    with pytest.raises(KeyboardInterrupt), ctrl_c_after(0.05):
        jitted(open_calls, 60)
    assert open_calls[0] == 0


def test_ctrl_c_never_leaves_a_lock_held(mode):
    @jit(mode=mode, dynamic=True)
    def function(lock, a, n):
        for _ in range(n):
            with lock:
                a[:] = np.sqrt(a + 2)

    lock, a = threading.Lock(), np.zeros(50)
    for _ in range(3):
        function(lock, a, 3)
    assert explain(function, lock, a, 3).kernels
    for attempt in range(200):
        with pytest.raises(KeyboardInterrupt), ctrl_c_after(0.001 + attempt * 1e-6):
            function(lock, a, ENDLESS)
        assert not lock.locked()


def two_assignments(a, n):
    for _ in range(n):
        a[:] = np.sin(a) + np.cos(a)


def with_a_check(a, n):
    for step in range(n):
        a += np.sin(a) + a[step % 2]
        a[:] = np.cos(a)


def scatter(a, n):
    everywhere = np.arange(len(a))[::-1]
    for step in range(n):
        a[everywhere] = step


def masked(a, n):
    for step in range(n):
        np.add.at(a, np.arange(len(a)), 1)
        a[a > -1] = np.full(len(a), step)


@pytest.mark.parametrize("function", [two_assignments, with_a_check, scatter, masked])
def test_ctrl_c_leaves_no_array_half_assigned(mode, function):
    jitted = jit(function, mode=mode, fullgraph=True, dynamic=True)
    jitted(np.zeros(10), 2)
    a = np.zeros(8_000_000)
    for delay in (0.02, 0.11):
        with pytest.raises(KeyboardInterrupt), ctrl_c_after(delay):
            jitted(a, 10**9)
        assert a.min() == a.max()


def test_ctrl_c_leaves_the_first_iterations_of_a_loop_on_threads_done(mode):
    @jit(mode=mode, fullgraph=True, dynamic=True)
    def function(out, n):
        for i in range(len(out)):
            x = 0.5 + i
            for _ in range(n):
                x = x * 0.999 + 1
            out[i] = x

    function(np.zeros(8), 10)
    out = np.zeros(4_000_000)
    with pytest.raises(KeyboardInterrupt), ctrl_c_after(0.05):
        function(out, 2000)
    assert np.all(np.diff((out > 0).astype(int)) <= 0)


LONG_KERNELS = {
    "sum": lambda a, out: np.sin(a[:, None] * a).sum(),
    "few rows": lambda a, out: np.sin(a[:16, None, None] * a[:, None] * a).max(),
    "few results": lambda a, out: np.sin(a[:3, None, None] * a[:, None] * a).sum(axis=(1, 2)),
    "planes": lambda a, out: np.sin(a[:, None, None] * a[:40, None] * a).max(axis=(0, 2)),
    "slow elements": lambda a, out: ((a[:, None] + 1j) ** a).sum(),
    "product": lambda a, out: np.cos(a[:, None] * a).prod(),
    "assigned": lambda a, out: np.sin(a[:, None] * a).sum(axis=1, out=out),
}


@pytest.mark.parametrize("parallel", [True, False])
@pytest.mark.parametrize("function", LONG_KERNELS.values(), ids=LONG_KERNELS)
def test_ctrl_c_ends_a_kernel_that_would_take_hours(mode, function, parallel):
    jitted = jit(function, mode=mode, fullgraph=True, dynamic=True, parallel=parallel)
    a = np.linspace(0, 0.01, 900)[: 30 if function in map(LONG_KERNELS.get, ("few rows", "planes")) else None]
    np.testing.assert_allclose(jitted(a, np.zeros(len(a))), function(a, np.zeros(len(a))), rtol=1e-9)
    a, out = np.linspace(0, 1, 3_000_000), np.zeros(3_000_000)
    with pytest.raises(KeyboardInterrupt), ctrl_c_after(0.05):
        jitted(a, out)
    assert not out.any()


def test_a_brief_try_in_a_loop_does_not_look_for_signals(mode):
    def function(n):
        total = 0.0
        for i in range(n):
            try:
                total += 1 / (i % 5)
            except Exception:
                total += 1
        return total

    jitted = jit(function, mode=mode, fullgraph=True, dynamic=True)
    assert jitted(100) == function(100)
    assert "check_signals" not in jitted._cache.variants[0].executable.llvm

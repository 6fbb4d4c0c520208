"""Calls to Python from compiled code, and arguments that are not compiled."""

import sys
import tracemalloc

import numpy as np
import pytest
import scipy.special
from observe import outcome
from oracle import agree

from jitfront import explain, jit

LEVEL = 1.0


def test_a_call_in_a_loop_leaves_the_loop_and_its_neighbours_native(mode):
    @jit(mode=mode)
    def f(a, steps):
        for _ in range(steps):
            a = np.sqrt(scipy.special.diric(a * 2, 3) ** 2 + 1) - a.mean()
        return a

    a = np.linspace(0, 1, 100)
    for _ in range(3):
        np.testing.assert_allclose(f(a, 5), f.py_func(a, 5))
    report = explain(f, a, 5)
    assert len(report.fallbacks) == 1 and " for " in report.ir and any("sqrt" in x.operations for x in report.kernels)


def test_a_result_of_another_type_than_was_seen(mode):
    results = [1.5, 2.5, np.float32(1), np.ones(2), 2**70, [1], np.ones((2, 2)), 1.5]

    @jit(mode=mode)
    def f(a, fetch):
        a += 1
        return fetch() * 2, a * 2

    a = np.zeros(50)
    for count, value in enumerate(results, 1):
        doubled, other = f(a, [value].pop)
        assert type(doubled) is type(value) and np.array_equal(doubled, value * 2) and other[0] == 2 * count


def test_what_the_call_changed_is_seen(mode):
    class Settings:
        gain = 1

    def run(decorate):
        global LEVEL
        LEVEL, settings, items, shaped = 1.0, Settings(), [1.0], np.zeros(4)

        def disturb(step):
            global LEVEL
            sys._getframe()  # so that it runs in Python
            LEVEL = [2.0, 3, np.ones(1), 4.0][step]
            settings.gain += 1
            items.append(step)
            shaped[step % len(shaped)] = 7
            if step == 2:
                shaped.shape = (2, 2)

        @decorate
        def f(a):
            seen = []
            for step in range(4):
                a = a + LEVEL * settings.gain
                disturb(step)
                seen.append((a.sum() + LEVEL, len(items), items[-1], shaped.ndim, shaped.sum()))
            return seen

        return repr(f(np.ones(50)))

    expected = run(lambda f: f)
    assert [run(jit(mode=mode, recompile_limit=8)) for _ in range(4)] == [expected] * 4


class Subclass(np.ndarray):
    pass


class Liar:
    __class__ = float

    def __mul__(self, other):
        return 1

    def __getitem__(self, index):
        return self


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.array([1, 2**70], object),
        lambda: np.array(["a", "b"]),
        lambda: np.arange(3, dtype=">f8"),
        lambda: np.arange(3, dtype=np.longlong),
        lambda: np.arange(3, dtype=np.longdouble),
        lambda: np.ones(3, np.float16),
        lambda: np.ones(3).view(Subclass),
        lambda: np.zeros(2, [("x", "f8")]),
        lambda: np.lib.stride_tricks.as_strided(np.ones(1), (3,), (0,)),
        lambda: np.ones((1,) * 40),
        lambda: np.broadcast_to(np.ones(1), (0, 2**55)),
        lambda: memoryview(b"ab"),
        lambda: None,
        Liar,
    ],
)
def test_arguments_that_are_not_compiled_give_the_plain_result(make):
    def f(a):
        result = a[::-1] * 2
        return repr(type(result)), repr(getattr(result, "dtype", None)), np.shape(result), str(result)[:40]

    agree(lambda make: f(make()), (make,), fullgraph=False)
    for mode in ("PSJit", "PIJit"):
        jitted = jit(f, mode=mode)
        assert [outcome(jitted, make()) for _ in range(3)] == [outcome(f, make())] * 3
        assert jitted(np.ones(2)) == f(np.ones(2))


def test_failing_calls_leak_nothing(whole):
    @whole(dynamic=True)
    def f(a, b, i, d):
        kept = [a * 2, a[1:]]
        a[0] += 1
        return (kept[0] + b)[i] + 1 / d

    a, frozen = np.ones(50), np.broadcast_to(1.0, 50)
    calls = [(a, a, 99, 1), (a, a[:3], 0, 1), (a, a, 0, 0), (frozen, a, 0, 1)]
    errors = [f"raised {name}Error" for name in ("Index", "Value", "ZeroDivision", "Value")]
    assert [outcome(f, *call) for call in calls] == errors and a[0] == 4
    references = sys.getrefcount(a)
    tracemalloc.start()
    for call in calls * 2000:
        outcome(f, *call)
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert sys.getrefcount(a) == references and grown < 100_000


def test_dtypes_that_are_equal_but_not_alike():
    def f(dtype):
        made = np.zeros(50, dtype) + 1
        return made.dtype.char, np.zeros(2, dtype).dtype.metadata is None

    dtypes = np.dtype("l"), np.dtype("q"), np.dtype("l", metadata={"unit": "m"}), np.dtype("l")
    agree(f, *[(dtype,) for dtype in dtypes], fullgraph=False)


def test_a_view_that_was_stored_stays_one_object():
    def f(a, kept):
        view = a[1:]
        kept.append(view)
        return view

    for mode in ("PSJit", "PIJit"):
        assert jit(f, mode=mode, fullgraph=True)(np.ones(3), kept := []) is kept[0]


def test_stop_iteration_does_not_get_out_of_a_generator_expression():
    agree(lambda rows: sum(next(iter(row)) for row in rows), ([[1], [2]],), ([[1], []],), fullgraph=False)


def test_a_set_as_an_argument():
    def f(seen, n):
        for i in range(n):
            if i * i not in seen:
                seen.add(i)
        return len(seen)

    agree(f, ({4, 9}, 50), (set(), 3))


def test_a_loop_of_little_but_calls_to_python_is_left_to_it(mode, cost_model):
    def f(words):
        count = 0
        for word in words:
            count += len(word.strip().lower().split())
        return count

    words = [str(n) for n in range(50)]
    assert jit(f, mode=mode)(iter(words)) == 50 and "plain" in explain(jit(f, mode=mode), iter(words)).ir


def test_a_read_only_target_is_reported_before_a_bad_cast():
    def f(a):
        a += 0.5

    agree(f, lambda: (np.broadcast_to(np.int8(1), 3),), (np.ones(3, np.int8),))

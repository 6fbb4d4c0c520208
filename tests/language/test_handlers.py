import copyreg
import math
import sys
import warnings

import numpy as np
import pytest
from oracle import agree

from jitfront import explain, jit


class RefusedError(ValueError):
    pass


def checked_root(x):
    if x < 0:
        raise RefusedError(f"{x} is negative")
    return math.sqrt(x)


def every_clause(a, i, d):
    log = []
    try:
        log.append(1)
        x = float(a[i]) / d
    except ZeroDivisionError:
        log.append(2)
        x = None
    except (KeyError, IndexError):
        log.append(3)
        x = -1
    else:
        log.append(4)
    finally:
        log.append(5)
    return x, log


def in_a_loop(a, i, d):
    total, skipped = 0.0, 0
    for k in range(i + 4):
        try:
            total += checked_root(a[k] - d)
            if total > 3:
                break
        except RefusedError:
            skipped += 1
            continue
        finally:
            a[0] += 1
        total += 0.25
    return total, skipped


def around_a_loop(a, i, d):
    k = -1
    try:
        while True:
            k += 1
            a[k] = k // (i - k - d)
    except LookupError:
        return k
    except ArithmeticError as error:
        return -k, isinstance(error, ZeroDivisionError), type(error) is IndexError


def nested(a, i, d):
    try:
        try:
            return a[i] + 1 // d
        except IndexError:
            a[0] = 7 % d
            raise
        finally:
            a[1] += 1
    except ZeroDivisionError as error:
        raise KeyError(i) from error


def overridden(a, i, d):
    for k in range(3):
        try:
            try:
                a[i + k] = 1 / d
            finally:
                if k == 1:
                    return k  # noqa: B012
        except Exception:
            a[0] = k
    return None


def unbound(a, i, d):
    try:
        if d:
            x = i
        if i >= 3:
            raise AssertionError
        return x
    except NameError:
        return "unbound"
    except AssertionError:
        return "large"


class Counter:
    def __init__(self, log, swallowed):
        self.log, self.swallowed = log, swallowed

    def __enter__(self):
        self.log.append(1)
        return 10

    def __exit__(self, kind, error, traceback):
        self.log.append(2 if kind is None else 3)
        return kind is not None and issubclass(kind, self.swallowed)


def managed(a, i, d):
    log, x = [], 0
    with Counter(log, ZeroDivisionError) as outer, Counter(log, KeyError) as inner:
        a[i] = outer
        x = inner // d
    return x, log


def quiet(a, i, d):
    try:
        for k in range(2):
            with np.errstate(divide="ignore"), np.errstate(invalid="ignore"):
                a[i + k] = (a / d).max() // (1 // d)
    except IndexError:
        return None
    return a


CALLS = [(np.arange(4.0), i, d) for i in (1, 9) for d in (0, 2)]


@pytest.mark.parametrize(
    "function", [every_clause, in_a_loop, around_a_loop, nested, overridden, unbound, managed, quiet]
)
def test_handlers_compile_whole(function):
    agree(function, *CALLS, dynamic=True)


def test_an_error_in_a_handler_has_its_context(mode):
    @jit(mode=mode, fullgraph=True, dynamic=True)
    def function(a, i, d):
        try:
            return a[i]
        except IndexError:
            return 1 // d

    with pytest.raises(ZeroDivisionError) as raised:
        function(np.zeros(1), 5, 0)
    assert type(raised.value.__context__) is IndexError
    assert sys.exception() is None


def current():
    return repr(sys.exception())


def test_python_sees_the_exception_being_handled():
    def called(a, i, d):
        for k in range(3):
            try:
                a[k] = 1.0 / d
            except ZeroDivisionError as error:
                error.add_note("seen")
                return current(), str(error), error.__notes__
        return current()

    agree(called, *CALLS[:2], fullgraph=False, dynamic=True)


def test_python_takes_over_inside_nested_handlers(mode):
    @jit(mode=mode, dynamic=True)
    def function(a, n):
        try:
            a[n] = 0
        except IndexError:
            try:
                a[0] = n // (n - n)
            except ZeroDivisionError:
                a[0] = 1
                a[1] = n**8 % 7
            raise

    a = np.zeros(2)
    with pytest.raises(IndexError):
        function(a, 10**6)
    assert list(a) == [1, 10**48 % 7]
    assert sys.exception() is None


def test_errstate_holds_wherever_python_runs(mode):
    @jit(mode=mode, dynamic=True)
    def function(a, n):
        with np.errstate(divide="ignore"):
            for k in range(2):
                a[k] = 0
            inside = np.geterr()["divide"]
            a[0] = n**8 % 7
            a /= 0 * a + 0 * (a == 0)
        return inside, np.geterr()["divide"]

    with warnings.catch_warnings():
        warnings.filterwarnings("error", "divide by zero")
        warnings.filterwarnings("ignore", "invalid value")
        assert [function(np.ones(2), n) for n in (2, 10**6, 10**6)] == [("ignore", "warn")] * 3
    assert np.geterr()["divide"] == "warn"


def test_errstate_leaves_no_trace_in_the_graph(mode):
    def plain(a, n):
        for k in range(n):
            a[k] /= 2

    def within(a, n):
        with np.errstate(all="ignore"):
            for k in range(n):
                a[k] /= 2

    texts = [explain(jit(f, mode=mode, dynamic=True), np.ones(9), 5).ir for f in (plain, within)]
    assert texts[0].count("break") == texts[1].count("break")


def test_errstate_that_raises_runs_in_python():
    def function(a):
        with np.errstate(divide="raise"):
            return 1 / a

    agree(function, (np.ones(2),), (np.zeros(2),), fullgraph=False)


def test_a_message_shows_what_was_there_when_it_was_made(mode):
    def function(a):
        message = f"{a}"
        a[0] = 5
        raise ValueError(message)

    with pytest.raises(ValueError, match=r"\[0\]"):
        jit(function, mode=mode)(np.zeros(1, int))


def test_a_handler_for_running_out_of_memory_is_not_skipped():
    def function(n):
        try:
            return np.ones(n)
        except MemoryError:
            return None

    agree(function, (3,), (2**47,), fullgraph=False, dynamic=True)


def test_an_error_keeps_its_attributes_whatever_is_registered_for_pickling(mode, monkeypatch):
    error = np.exceptions.AxisError
    monkeypatch.setitem(copyreg.dispatch_table, error, lambda _: (error.__new__, (error,)))
    with pytest.raises(error) as caught:
        jit(lambda a: a.sum(axis=3), mode=mode, fullgraph=True)(np.ones(2))
    assert (caught.value.axis, caught.value.ndim) == (3, 1)

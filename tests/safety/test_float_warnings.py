"""Under a filter that makes them errors or shows them all, floating-point warnings come just where NumPy's do."""

import copy
import sys
import warnings

import numpy as np
import pytest
from observe import difference

from jitfront import jit

GOOD, BAD = np.array([1.0, 2.0, 3.0]), np.array([0.0, -1.0, 1e308])
ODD = np.array([np.nan, np.inf, 2.0])  # which is no error in itself
WHOLE = np.array([1, 2, 3])


def behaviour(function, arguments, action):
    arguments = copy.deepcopy(arguments)
    with warnings.catch_warnings(record=True, action=action) as caught:
        try:
            result = function(*arguments)
        except RuntimeWarning as error:
            result = str(error)
    return result, list(arguments), [(str(x.message), x.lineno) for x in caught]


def stays_native(jitted, arguments):
    """Whether no frame of the function, resumed or standing in for it, runs in Python."""
    frames, arguments = [], copy.deepcopy(arguments)
    with warnings.catch_warnings(action="error"):
        sys.setprofile(lambda frame, event, _: frames.append(frame.f_code.co_filename) if event == "call" else None)
        try:
            jitted(*arguments)
        finally:
            sys.setprofile(None)
    return __file__ not in frames


def in_place(a):
    a += 1
    a[1:] /= a[:-1] - 1


def in_a_loop(a):
    total = 0.0
    for i in range(len(a)):
        a[i] = 1 / a[i]
        total += np.log(a[i] + 1)
    return total


def handled(a):
    a[2] = 5
    try:
        return 1 / a
    except RuntimeWarning:
        return a


def quietly(a):
    with np.errstate(divide="ignore"):
        return 1 / a, np.sqrt(a)


def over_a_generator(a):
    for x in (x * 0.5 for x in a.copy()):
        a[2] = 4
        a[0] = 1 / x


def stored(a):
    narrow = np.zeros(3, np.float32)
    narrow[0] = a[2]
    return narrow


CASES = {
    "divide": (lambda a: 1 / a, [GOOD, ODD], BAD),
    "overflow": (lambda a: (a * a).max(), [GOOD, ODD], BAD),
    "invalid": (lambda a: np.sqrt(a), [GOOD, ODD], BAD),
    "hidden by where": (lambda a: np.where(a > 0, np.log(a), 0), [GOOD, ODD], BAD),
    "unused": (lambda a: len(np.exp(a)), [GOOD, ODD], BAD),
    "beside a NaN": (lambda a: a - a[::-1], [GOOD, ODD[[0, 2, 2]]], ODD),
    "sum": (lambda a: np.abs(a).sum(), [GOOD, ODD], BAD[[2, 2, 2]]),
    "sum of rows": (lambda a: np.stack([a, a]).sum(axis=0), [GOOD, ODD], BAD),
    "variance": (lambda a: a.var(), [GOOD], BAD),
    "scan": (lambda a: np.cumprod(a), [GOOD, ODD], BAD[[2, 2, 2]]),
    "product": (lambda a: np.tile(a, (40, 20)) @ np.tile(a, (40, 20)).T, [GOOD], BAD),
    "complex": (lambda a: 1j / (a + 0j), [GOOD], BAD),
    "to integers": (lambda a: a.astype(int), [GOOD], ODD),
    "to float32": (stored, [GOOD, ODD], BAD),
    "integer division": (lambda a: 6 // a + 6 % a, [WHOLE], WHOLE - 1),
    "integer scalars": (lambda a: (a * a)[0] + a[0] * a[0], [WHOLE], WHOLE << 62),
    "small integers": (lambda a: a[0] - a[1], [WHOLE[::-1].astype(np.uint8)], WHOLE.astype(np.uint8)),
    "constants": (lambda a: np.float64(1) / 0 if a[0] == 0 else 0.0, [GOOD], BAD),
    "in place": (in_place, [GOOD], BAD),
    "loop": (in_a_loop, [GOOD], BAD),
    "handler": (handled, [GOOD], BAD),
    "errstate": (quietly, [np.abs(BAD)], BAD),
    "generator": (over_a_generator, [GOOD], BAD),
}


@pytest.mark.parametrize(("function", "harmless", "harmful"), CASES.values(), ids=CASES)
def test_warnings_come_where_numpy_issues_them(mode, function, harmless, harmful):
    jitted = jit(function, mode=mode, fullgraph=True)
    for action in ("error", "always"):
        for a in (*harmless, harmful):
            assert difference(behaviour(function, (a,), action), behaviour(jitted, (a,), action)) is None
    assert all(stays_native(jitted, (a,)) for a in harmless)
    assert jitted.cache_info().compiles == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.divide(1, a, out=np.zeros(3), where=a != 0),
        lambda a: np.nanmax(a) + np.clip(a, 0, 1),
        lambda a: float(a[2]) * 10,
        lambda a: a.astype(bool).astype(np.int8) * 100 * 100,
    ],
)
def test_what_numpy_does_not_warn_of_stays_native(mode, function):
    jitted = jit(function, mode=mode, fullgraph=True)
    assert difference(behaviour(function, (BAD,), "error"), behaviour(jitted, (BAD,), "error")) is None
    assert stays_native(jitted, (BAD,))


def test_another_filter_is_no_new_compilation(mode):
    jitted = jit(lambda a: 1 / a, mode=mode, fullgraph=True)
    for _ in range(3):
        assert behaviour(jitted, (BAD,), "ignore")[0][0] == np.inf
        assert behaviour(jitted, (BAD,), "error")[0] == "divide by zero encountered in divide"
    assert jitted.cache_info()[1:] == (1, 1)


def test_a_filter_for_other_warnings_changes_nothing(mode):
    jitted = jit(lambda a: 1 / a, mode=mode, fullgraph=True)
    with warnings.catch_warnings(action="error"):
        warnings.simplefilter("ignore", RuntimeWarning)
        jitted(BAD)
        assert len(jitted._cache.variants) == 1 and "fcmp" not in jitted._cache.variants[0].executable.llvm
        warnings.filterwarnings("error", "divide by zero")
        with pytest.raises(RuntimeWarning):
            jitted(BAD)


def test_a_filter_that_the_function_sets_itself(mode):
    def function(a):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                return (1 / a).sum()
            except RuntimeWarning:
                return -1.0

    jitted = jit(function, mode=mode)
    assert [jitted(a) for a in (BAD, GOOD) * 3] == pytest.approx([-1, 11 / 6] * 3)
    assert "fdiv" in jitted._cache.variants[0].executable.llvm

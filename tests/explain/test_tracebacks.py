"""An exception from native code shows the same lines of the user's as in Python, and ends at the last of them."""

import traceback

import numpy as np
import pytest

from jitfront import jit, lazy_inline

V = np.arange(5.0)


def pick(a, i):
    return a[i]


def in_a_helper(a, i):
    total = a.sum()
    return total + pick(a, i)


def in_a_comprehension(a, i):
    return sum(pick(a, k) for k in range(i))


def in_the_library(a, i):
    b = a * 2
    return np.concatenate([b[None], b[None, : i - 7]])


def in_lapack(a, i):
    return np.linalg.inv(np.zeros((i, i)))


def in_a_statement_of_many_lines(a, i):
    return (
        a[0]
        + a[i]  # this one
        + a[1]
    )


def by_raise(a, i):
    if i > len(a):
        raise ValueError(f"{i} is too large")


def in_a_handler(a, i):
    try:
        return pick(a, i)
    except IndexError:
        return 1 // (i - 9)


def through_finally(a, i):
    try:
        return pick(a, i)
    finally:
        a[0] = 0


@lazy_inline
def apart(a, i):
    return a[i]


def in_a_helper_compiled_apart(a, i):
    return apart(a, 0) + apart(a, i)


def in_recursion(a, i):
    return a[i] if i > 10 else in_recursion(a, i + 1) + 1


def grown(a, i):
    n = 1
    for _ in range(i):
        n *= 2**40
    return pick(a, n)


def after_python_took_over(a, i):
    return grown(a, i) + 1


def in_a_fallback(a, i):
    for _ in range(2):
        a = a * 2
        float.fromhex("no number")
    return a


NATIVE = [
    in_a_helper,
    in_a_comprehension,
    in_the_library,
    in_lapack,
    in_a_statement_of_many_lines,
    by_raise,
    in_a_handler,
    through_finally,
    in_a_helper_compiled_apart,
    in_recursion,
]


def frames(function):
    with pytest.raises(Exception) as caught:
        function(V.copy(), 9)
    return caught.type, [(x.filename, x.name, x.lineno) for x in traceback.extract_tb(caught.tb)]


@pytest.mark.parametrize("function", [*NATIVE, after_python_took_over, in_a_fallback], ids=lambda f: f.__name__)
def test_a_traceback_ends_at_the_users_line(function, mode):
    jitted = jit(function, mode=mode, fullgraph=function in NATIVE)
    error, plain = frames(function)
    expected = [frame for frame in plain if frame[0] == __file__]
    for _ in range(2):  # the first call takes another way in
        raised, found = frames(jitted)
        assert raised is error and found[-1] == expected[-1]
        if function not in (in_a_helper_compiled_apart, in_recursion):  # whose native callers leave no frames
            assert [frame for frame in found if frame[0] == __file__] == expected
    assert jitted.cache_info().hits == 1

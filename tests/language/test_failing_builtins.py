"""A builtin that fails does so where Python's does, and leaves the same behind."""

import bisect
import heapq
import warnings

import numpy as np
import pytest
from oracle import agree

from jitfront import jit


def push(n):
    heap = []
    try:
        for i in range(n):
            heapq.heappush(heap, (i % 2, 1j * i))
    except TypeError:
        heap.reverse()
    return heap


def pop(n):
    heap = [(min(i, 1), 1j * i) for i in range(n)]
    try:
        heapq.heappop(heap)
    except TypeError:
        heap.reverse()
    return heap


@pytest.mark.parametrize("function", [push, pop])
def test_a_heap_whose_items_do_not_compare(function):
    agree(function, (2,), (5,))


def test_the_callers_heap_keeps_an_item_that_does_not_compare():
    agree(lambda heap, item: heapq.heapreplace(heap, item), ([1, 2, 3], 4), ([1, 2, 3], 2j))


def test_a_dict_is_no_sequence_to_bisect():
    agree(lambda a, x: bisect.bisect(a, x), ({0: 1, 1: 2}, 2), fullgraph=False)


def test_sum_refuses_strings():
    agree(lambda words, start: sum(words, start), (["a", "b"], ""), ([], b""), fullgraph=False)


@pytest.mark.parametrize(
    "message",
    [lambda x: f"{x:d}", lambda x: f"{int(-x):c}", lambda x: f"{x:.2f}"],
    ids=["wrong type", "no character", "right"],
)
def test_text_that_nobody_reads(message):
    def unread(x):
        message(x)
        return x

    agree(unread, (1.5,), fullgraph=False)


def test_the_message_of_an_error_that_is_caught():
    def caught(x, k):
        try:
            if k == 0:
                raise KeyError(f"{x:d}")
            if k == 1:
                raise KeyError("%d %d" % x)  # noqa
            raise KeyError("%s %.1f" % (k, x))  # noqa
        except KeyError:
            return x

    agree(caught, (1.5, 0), (1.5, 1), (1.5, 2), fullgraph=False)


@pytest.mark.parametrize("template", ["%d", "%c", "%s"])
def test_a_message_that_fails_to_build_though_nothing_reads_it(template):
    def f(x):
        try:
            raise KeyError(template % x)
        except KeyError:
            return 1

    agree(f, *[(x,) for x in ((65, -1, 2**40) if template == "%c" else (1.5, np.inf, np.nan))])


@pytest.mark.parametrize("function", [lambda flag: ~flag, lambda flag: ~(flag > 0.5)])
def test_inverting_a_bool_warns_where_python_does(function, mode):
    def outcome(function):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            return function(True), function(False), [warning.category for warning in caught]

    assert outcome(jit(function, mode=mode, fullgraph=True)) == outcome(function)


@pytest.mark.filterwarnings("error")
def test_a_message_with_a_constant_that_is_no_character(mode):
    def f(x):
        raise ValueError("%c %s" % (-3, x))  # noqa: UP031

    with pytest.raises(OverflowError):
        jit(f, mode=mode)(2.5)

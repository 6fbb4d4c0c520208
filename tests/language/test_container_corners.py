"""Corners in which a container shows CPython's layout, or the identity of a number."""

import functools
import sys
from collections import deque

import numpy as np
import pytest
from oracle import MODES, same_text

from jitfront import jit


def replace_key(table, key):
    if key < 3 and isinstance(table, dict):
        table[key + 1000] = table.pop(key)
    elif key < 3:
        table.remove(key)
        table.add(key + 1000)


def replace_key_in_python(table, key):
    sys._getframe()  # so that it is not compiled
    replace_key(table, key)


@pytest.mark.parametrize("make", [set, dict.fromkeys])
@pytest.mark.parametrize("replace", [replace_key, replace_key_in_python])
def test_keys_are_replaced_through_another_name(make, replace):
    def f(table, other):
        seen = []
        for key in table:
            seen.append(key)
            replace(other, key)
        return seen

    keys = range(500)
    same_text(f, lambda: (make(keys), make(keys)), lambda: (make(keys),) * 2, fullgraph=replace is replace_key)


def in_dict(items):
    held = {}
    for k in range(len(items)):
        held[k] = [items.pop()]
    held.clear()


def in_deque(items):
    held = deque()
    while items:
        held.append(items.pop())


def made_in_deque(items):
    held = deque()
    for k in range(len(items)):
        held.append(type(items[k])(-k))
    held.clear()


def deleted_by_steps(items):
    del items[::2]


def made_and_deleted_by_steps(items):
    held = [type(item)(-item.number) for item in items]
    for _ in range(len(items)):
        del held[::-1]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("function", [in_dict, in_deque, made_in_deque, deleted_by_steps, made_and_deleted_by_steps])
def test_a_container_frees_its_items_in_pythons_order(mode, function):
    class Mortal:
        def __init__(self, number):
            self.number = number

        def __del__(self):
            freed.append(self.number)

    freed, jitted = [], jit(function, mode=mode)
    for run in (function, jitted, jitted, jitted):
        run([Mortal(k) for k in range(40)])
    assert freed == freed[: len(freed) // 4] * 4 and jitted.cache_info().compiles


@pytest.mark.parametrize("mode", MODES)
def test_a_temporary_list_is_freed_before_the_item_that_is_taken_from_it(mode):
    class Mortal:
        def __init__(self, number):
            self.number = number

        def __del__(self):
            freed.append(self.number)

    def f(n):
        [Mortal(k) for k in range(n)][1].mark = 1
        [[Mortal(k + j) for k in range(n)] for j in range(0, 10 * n, 10)][1][1].mark = 1

    freed, jitted = [], jit(f, mode=mode)
    for run in (f, jitted, jitted, jitted):
        run(3)
    assert freed == [2, 0, 1, 22, 21, 20, 2, 1, 0, 12, 10, 11] * 4 and jitted.cache_info().compiles


@pytest.mark.parametrize("mode", MODES)
def test_an_error_that_is_handled_keeps_no_variable_alive(mode):
    class Mortal:
        def __del__(self):
            events.append("freed")

    def helper():
        held = Mortal()
        try:
            del held.missing
        except AttributeError:
            events.append("handled")

    def f():
        helper()
        events.append("returned")

    events, jitted = [], jit(f, mode=mode)
    for run in (f, jitted, jitted, jitted):
        run()
    assert events == ["handled", "freed", "returned"] * 4 and jitted.cache_info().compiles


@pytest.mark.parametrize("mode", MODES)
def test_a_variable_that_may_become_none_lets_go_of_its_object(mode):
    class Mortal:
        def __del__(self):
            events.append("freed")

    def f(n):
        held = (Mortal(), 1)
        for _ in range(n):
            held = None
        events.append("returning")
        return held is None

    events, jitted = [], jit(f, mode=mode, dynamic=True)
    for run in (f, jitted, jitted, jitted):
        assert run(2)
    assert events == ["freed", "returning"] * 4 and jitted.cache_info().compiles


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("action", [lambda items: items[5], lambda items: sys._getframe(10**6)])
def test_an_error_that_escapes_frees_the_variables_in_order(mode, action):
    class Mortal:
        def __init__(self, name):
            self.name = name

        def __del__(self):
            events.append(self.name)

    def f():
        first = None
        second = Mortal("second")
        first = [Mortal("first"), Mortal("last")]
        return action(first), second

    events, jitted = [], jit(f, mode=mode)
    for run in (f, jitted, jitted, jitted):
        try:
            run()
        except (IndexError, ValueError):
            events.append("caught")
    assert events == events[:4] * 4 and jitted.cache_info().compiles


class Place:
    def __init__(self, number):
        self.number = number

    def __hash__(self):
        return hash(self.number)

    def __eq__(self, other):
        return self.number == other.number


@pytest.mark.parametrize("mode", MODES)
def test_a_new_key_that_changes_keeps_its_hash(mode):
    def f(n):
        table = {}
        for k in range(n):
            table[key := Place(k)] = k
            key.number = 0
        return table

    assert [*jit(f, mode=mode, fullgraph=True)(30).values()] == [*range(30)]


@pytest.mark.parametrize("dtype", ["M8[s]", "m8[D]"])
def test_a_nat_is_found_by_its_identity(dtype):
    def searched(times):
        items = []
        for time in times:
            items.append(time)
        return items[1] in items, items == items[:], items.count(times[1])

    def as_key(times):
        table, found = {}, 0
        for time in times:
            table[time] = 1
            found += (time, 1) in table.items()
        return found

    for function in (searched, as_key):
        same_text(function, (np.array([5, "NaT", 7], dtype),), fullgraph=False)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("n", [3, 40])
@pytest.mark.parametrize("replacement", [property(lambda self: 77), 77])
def test_a_class_may_lose_a_slot_while_it_has_instances(mode, n, replacement):
    class Leaf:
        __slots__ = ("other", "value")

        def __init__(self, value):
            self.value = self.other = value

    def f(patch, n):
        leaves = [Leaf(k) for k in range(n)]
        patch()
        return leaves[1].value, leaves[1].other

    assert jit(f, mode=mode)(functools.partial(setattr, Leaf, "value", replacement), n) == (77, 1)

"""A view, a tuple or a closure is one object, however often Python is given it."""

import sys

import numpy as np
import pytest
from oracle import agree

from jitfront import CompileError, jit


def python(value):
    sys._getframe()  # so that it is not compiled
    return value


def test_a_view_that_a_numpy_fallback_gives_back():
    def f(z):
        head = z[:4]
        return np.fft.fft(z, n=4, out=head) is head

    agree(f, *[(np.arange(8) * 1j,)] * 3, fullgraph=False)


def is_one_object(items):
    return [item is items[0] for item in items]


pytestmark = pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning")

MAKERS = {
    "view": lambda a: a[1:],
    "tuple": lambda a: (a[0], 1),
    "closure": lambda a: lambda: a,
    "dict view": lambda a: {1: a}.values(),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_stored_in_a_loop_and_in_a_branch_and_returned(make, mode):
    def f(a, log):
        made = make(a)
        for _ in range(40):
            log.append(made)
        if a[1] > 0:
            log.append((made,))
        return made, made

    results = jit(f, mode=mode, fullgraph=True)(np.arange(3.0), log := [])
    assert all(is_one_object([*results, *log.pop(), *log]))


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_each_making_gives_another_object(make):
    def f(a):
        first, second = make(a), make(a)
        alias = first
        return first is second, first is alias

    agree(f, (np.arange(3.0),))


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_back_from_python_in_a_branch(make):
    def f(a):
        made, found = make(a), None
        if a[1] > 0:
            found = python(made)
        return found is made, (a * 2).sum()

    agree(f, *[(np.arange(3.0),)] * 3, fullgraph=False)


@pytest.mark.parametrize("writeable", [True, False])
def test_a_view_whose_writeability_only_running_shows(writeable):
    def f(a, b):
        for _ in range(int(a[2])):
            b = b[1:]
        made, found = b[1:], None
        if a[1] > 0:
            found = python(made)
        return found is made, made.flags.writeable, (a * 2).sum()

    def arguments():
        b = np.arange(9.0)
        b.flags.writeable = writeable
        return np.arange(3.0), b

    agree(f, *[arguments] * 3, fullgraph=False)


def test_a_closure_is_one_object_when_python_takes_over():
    def f(a):
        def callback():
            return a

        callbacks = [callback]
        huge = int(a[1]) << 70
        callbacks.remove(callback)
        return callbacks, huge

    agree(f, (np.arange(3),), fullgraph=False)


def test_is_on_items_that_compiled_code_keeps_no_objects_for():
    def f(a):
        points = [(x, 1.0) for x in a.tolist()]
        return sum(p is q for p in points for q in points), sum(p[0] is q[0] for p in points for q in points)

    agree(f, (np.zeros(40),), fullgraph=False)
    with pytest.raises(CompileError, match="`is` on a tuple"):
        jit(f, fullgraph=True)(np.zeros(40))


def test_values_whose_making_is_not_known():
    def f(a, log):
        constant, parts, either = (1, 2), divmod(a[1], 2), (lambda: a) if a[1] else None
        for made in (constant, parts, either):
            log.append(made)
            log.append(made)
        return [log[k] is log[k + 1] for k in (0, 2, 4)], log.clear()

    agree(f, (np.arange(3.0), []), fullgraph=False)


def test_a_float_that_is_numpys_nan():
    agree(lambda x: x is np.nan, (np.nan,), (float("nan"),), (1.0,))


def test_ids_of_items_that_compiled_code_keeps_no_objects_for():
    def f(a):
        points = [(x, 1) for x in a * 2]
        return len({id(point) for point in points})

    agree(f, (np.zeros(40),), fullgraph=False)


def test_a_new_view_is_not_an_older_one_of_the_same_elements():
    agree(lambda a: (a[:1] if a[0] else a[1:]) is a[1:], (np.arange(3),))


def test_views_of_the_same_elements_in_a_list_of_run_time_length():
    def f(a, count):
        view, views = a[1:], []
        for _ in range(count):
            views.append(view)
            views.append(a[1:])
        return views[0] is view, views[0] is views[2], views[1] is view, views[1] is views[3]

    agree(f, (np.arange(3.0), 40), (np.arange(3.0), 41))


def test_views_of_the_same_elements_after_a_branch():
    def f(a):
        first, second = a[1:], a[1:]
        chosen = first if a[1] > 0 else second
        return chosen is first, chosen is second

    agree(f, (np.arange(3.0),), (-np.arange(3.0),))


def test_each_split_gives_other_views():
    def f(a):
        first, second = np.split(a, [2]), np.split(a, [2])
        return first[0] is second[0], first[0] is first[0]

    agree(f, (np.ones((4, 2)),))


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: (x, 1), lambda x: None if x == 5 else x])
def test_a_search_finds_the_nan_that_was_stored(wrap):
    def f(x, count, log):
        item, items = wrap(x - x), []
        for _ in range(count):
            items.append(item)
        log.append(item)
        return item in items, items.count(item), items == items[:], log.index(item)

    agree(f, (1.0, 40, []), (np.inf, 40, []), (np.inf, 41, []))


def test_a_search_for_numpys_nan():
    def f(a, log):
        last = 0.0
        for x in a:
            last = np.nan if x > 1 else float(x)
            log.append(1)
        return last in (np.nan, 5.0)

    assert jit(f)(np.arange(40.0), []) is True


def picks_in_a_loop(items, first):
    best = (-1, -1.0)
    for item in items:
        if item[1] > best[1]:
            best = item
    return best


def picks_or_none(items, first):
    best = None
    for k in range(len(items)):
        if best is None or items[k][1] > best[1]:
            best = items[k]
    return best


def keeps_or_replaces(items, first):
    for limit in range(first[0] + 40):
        for k, x in items:
            if k == limit + 1000:
                first = (k, x)
    return first


def picks_an_argument(items, first):
    return first if items[3][1] > 0 else items[0]


def filters(items, first):
    return [item if item[0] else first for item in items if item[1] < 20]


def stores_and_then_picks(items, first):
    for k in range(50):
        items.append(made := (k, k / 2))
        if k % 7 == 3:
            first = made
    return first


def picks_and_then_stores(items, first):
    for k in range(50):
        made = (k, k / 2)
        if k % 7 == 3:
            first = made
        items.append(made)
    return first


def replaces(items, first):
    for k, x in items:
        if k == 70:
            first = (k, x)
    return first


PICKERS = [picks_in_a_loop, picks_or_none, keeps_or_replaces, picks_an_argument, filters]


@pytest.mark.parametrize("pick", [*PICKERS, stores_and_then_picks, picks_and_then_stores, replaces])
def test_a_tuple_that_python_has_comes_back_as_that_object(pick, mode):
    def places(function):
        items, first = [(k, k * 37 % 100 / 2) for k in range(100)], (0, 0.0)
        result = function(items, first)
        results = result if type(result) is list else [result]
        return result, [[k for k, item in enumerate([first, *items]) if item is x] for x in results]

    assert places(jit(pick, mode=mode, fullgraph=True)) == places(pick)


def test_a_view_that_is_stored_and_picked_is_one_object(mode):
    def f(a, log):
        best = a[:1]
        for k in range(40):
            view = a[k:]
            if view[0] == 7:
                best = view
            log.append(view)
        return best

    assert jit(f, mode=mode, fullgraph=True)(np.arange(50.0), log := []) is log[7]

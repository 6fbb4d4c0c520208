"""Containers and objects that change while an iterator, a sort or compiled code relies on them."""

import functools
import operator
from collections import deque

import pytest
from oracle import agree

pytestmark = pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning")


@pytest.mark.parametrize("wrap", [iter, enumerate, lambda items: zip(items, [4, 5, 6]), lambda items: map(abs, items)])
def test_an_iterator_that_has_run_out_stays_so(wrap):
    def f(items, step):
        iterator = wrap(items)
        first, second = next(iterator, None), next(iterator, None)
        items.append(3)
        return first, second, step + step, next(iterator, None)

    agree(f, ([1], 1), ([1, 2], 1))
    agree(f, ([1], 2**62), fullgraph=False)  # Python takes the iterator over


def test_an_iterator_that_has_raised_stays_at_its_end():
    def f(items):
        iterator = iter(items)
        try:
            next(iterator)
        except StopIteration:
            items.append(2)
        return list(iterator)

    agree(f, ([],), ([1, 2],))


@pytest.mark.parametrize("wrap", [iter, reversed])
def test_python_takes_over_an_iterator_whose_list_has_shrunk(wrap):
    def f(items, step):
        iterator = wrap(items)
        next(iterator), next(iterator)
        del items[1:]
        items.append(step + step)
        items.append(7)
        items.pop()
        return next(iterator, None), items.extend([8, 9]), list(iterator)

    agree(f, ([1, 2, 3, 4, 5], 1), ([1, 2, 3, 4, 5], 2**62), fullgraph=False)


def test_a_key_finds_the_list_empty():
    def reads(items):
        items.sort(key=lambda x: x * len(items))

    def writes(items):
        items.sort(key=lambda x: items.append(1) or x)

    def reads_its_own(count):
        items = [-k for k in range(count)]
        items.sort(key=lambda x: x * len(items))
        return items

    agree(reads, ([3, 1, 2],), fullgraph=False)
    agree(writes, ([3, 1, 2],), fullgraph=False)
    agree(reads_its_own, (3,), (40,), fullgraph=False)


def test_a_key_reads_a_list_that_may_be_the_sorted_one():
    def f(items, other):
        items.sort(key=lambda x: x * len(other))

    agree(f, ([3, 1, 2], [3, 1, 2]), lambda: ([3, 1, 2],) * 2)


@pytest.mark.parametrize("items", [[3, 1, 2, None, 0], [3, 1, 2, "a", 0], [(3, 1), (1, 1), (2, 1), (2, "a")]])
def test_a_sort_that_fails_has_moved_items(items):
    agree(lambda items: items.sort(), (items,), ([*items[::-1], items[0]],))


def test_a_deque_that_changes_while_a_builtin_goes_over_it():
    def later(n):
        queue = deque([1, 2, n])
        kept = filter(None, queue)
        queue.append(1)
        return list(kept)

    def in_a_key(n):
        queue = deque([1, 2, n])
        return max(queue, key=lambda x: queue.append(1) or x)

    agree(later, (3,), fullgraph=False)
    agree(in_a_key, (3,), fullgraph=False)


def test_a_deque_that_changes_between_such_calls():
    def f(n):
        queue, total = deque([1, 2, n]), 0
        for k in range(n):
            total += max(queue) + sum(filter(None, queue))
            queue.append(k)
            queue.popleft()
        return total

    agree(f, (3,), (50,))


def scaled(x, by=1, plus=0):
    return x * by + plus


@pytest.mark.parametrize("changes", [{}, {"by": 5}, {"by": 3.0}, {"plus": 1}])
def test_the_keywords_of_a_partial(changes):
    def f(x, changes):
        constant, variable = functools.partial(scaled, by=3), functools.partial(scaled, by=x + 1)
        constant.keywords.update(changes)
        first = constant(x)
        variable.keywords.update(changes)
        return first, variable(x)

    agree(f, *[(2, changes)] * 3, fullgraph=False)


class Before:
    size = 1

    def __len__(self):
        return self.size


class After(Before):
    size = 2


@pytest.mark.parametrize("look", [len, lambda x: x.size, lambda x: isinstance(x, After)])
def test_a_class_that_python_has_set(look):
    convert = operator.methodcaller("__setattr__", "__class__", After)

    def f(holder):
        instance = holder.pop()
        first = look(instance)
        convert(instance)
        return first, look(instance)

    agree(f, *[([Before()],)] * 3, fullgraph=False)


class Counted:
    def __init__(self, counts):
        self.counts = counts

    def __del__(self):
        self.counts["freed"] += 1


def test_clearing_a_set_runs_finalisers():
    def f(members, counts):
        members.clear()
        return counts["freed"]

    agree(f, lambda: ({Counted(counts := {"freed": 0})}, counts), fullgraph=False)

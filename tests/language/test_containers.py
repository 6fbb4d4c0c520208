"""Corners of lists, sets and generators in which compiled code once differed from Python."""

import numpy as np
from oracle import agree

from jitfront import explain, jit


def test_an_array_added_to_a_list_in_place_makes_an_array():
    def f(a):
        items = alias = [1.0, 2.0]
        items += a
        return items, alias

    agree(f, (np.ones(2),))


def test_deleting_a_slice_with_a_step():
    def f(items):
        del items[::2]

    agree(f, ([1, 2, 3],), fullgraph=False)


def test_unpacking_takes_one_item_too_many_at_most():
    def f(log, n):
        _first, _second = map(log.append, range(n))

    agree(f, ([], 2), ([], 5), ([], 2**40))


def test_a_list_is_not_looked_for_in_a_constant_set():
    agree(lambda x: [x] in {1, 2}, (1,), fullgraph=False)


def test_a_key_that_holds_a_slice():
    agree(lambda table: (slice(None), 1) in table, ({1: 2},), fullgraph=False)


def permutations(items):
    if not items:
        yield []
    for place in range(len(items)):
        for rest in permutations(items[:place] + items[place + 1 :]):
            yield [items[place], *rest]


def test_a_generator_that_recurs_without_end_is_not_inlined():
    def f(a):
        return list(permutations([x for x in a]))

    agree(f, (np.arange(3),), fullgraph=False)


class Tree:
    def __init__(self, key):
        self.key, self.left, self.right = key, None, None


def inserted(tree, key):
    if tree is None:
        return Tree(key)
    if key < tree.key:
        tree.left = inserted(tree.left, key)
    else:
        tree.right = inserted(tree.right, key)
    return tree


def test_the_levels_of_a_recursion_that_builds_a_tree_share_a_graph():
    def f(a):
        tree = None
        for key in a:
            tree = inserted(tree, key)
        return tree.left.right.key

    agree(f, (np.array([5, 1, 7, 3, 2]),))


def test_a_list_loses_items_at_any_place_and_grows_again():
    def f(n, stride):
        queue, taken = [(k, np.full(2, k)) for k in range(n)], []
        for k in range(10 * n + 1):
            taken.append(queue.pop(k * stride % len(queue) - k % 2 * len(queue))[1][0])
            queue.append((-k, np.full(2, -k)))
            if k % 7 == 0:
                queue.insert(k * stride % 50 - 5, queue[0])
        return taken, queue

    agree(f, (30, 0), (30, 11), (30, -1), (1, 0))
    assert {"list_remove", "list_insert"} <= set(explain(jit(f, fullgraph=True), 30, 0).ir.split())


def test_popping_the_last_item_or_one_that_is_not_there():
    def f(n, place):
        items = [k * 0.5 for k in range(n)]
        return items.pop(), items.pop(place), items

    agree(f, (300, 298), (300, 299), (300, -299), (300, -300), (1, 0))
    assert "list_remove" not in explain(jit(lambda n: [k for k in range(n)].pop(), fullgraph=True), 300).ir

"""Corners of lists, sets and generators in which compiled code once differed from Python."""

import numpy as np
from oracle import agree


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

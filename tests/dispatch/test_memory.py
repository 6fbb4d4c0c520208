import gc
import sys
import warnings
import weakref

import numpy as np
import pytest
from native_graphs import malloc_bytes

from jitfront import jit


def test_temporaries_of_ever_new_sizes_do_not_pile_up(mode):
    @jit(mode=mode, fullgraph=True)
    def f(y, rounds):
        for k in range(len(y) - rounds, len(y)):
            y[:k] += 0.001 * y[:k][::-1]

    y = np.ones(7000)
    for rounds in (1, 2, 3):
        f(y, rounds)
    before = malloc_bytes()
    f(y, 500)
    assert f.cache_info().compiles == 2 and malloc_bytes() - before < 4 * y.nbytes


class Token:
    pass


def count_items(a, box):
    return a[0] + len(box.items)


def loops_over_a_helper(a, box):
    totals, boxes = [], [box]
    for i in range(len(a)):
        totals.append(count_items(a * i, boxes[0]))
    return totals


def falls_back(a, box):
    print(end="")
    halves, items = a / 2, []
    for item in box.items:
        items.append(item)
    return count_items(halves, box) + sum(1 for _ in items)


def restarts(a, box):
    boxes, halves = [box], a / 2
    box.more = boxes
    del box.more
    return halves.sum()


def runs_in_python(a, box):
    return len(sys._getframe().f_locals)


@pytest.mark.parametrize("action", ["ignore", "error"])
@pytest.mark.parametrize("function", [loops_over_a_helper, falls_back, restarts, runs_in_python])
def test_the_call_that_compiles_needs_no_collection_to_free_its_arguments(function, action, mode):
    a, box = np.ones(40), Token()
    box.items = [Token(), Token()]
    references = [weakref.ref(x) for x in (a, box, *box.items)]
    gc.disable()
    try:
        with warnings.catch_warnings(action=action, category=RuntimeWarning):
            assert jit(function, mode=mode)(a, box) == function(a, box)
        del a, box
        assert [reference() for reference in references] == [None] * 4
    finally:
        gc.enable()

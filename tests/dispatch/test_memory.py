import contextlib
import gc
import sys
import warnings
import weakref

import numpy as np
import pytest
from native_graphs import malloc_bytes
from new_process import output_of_script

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


def each(items):
    yield from items


def fills_a_list_from_a_generator(a, box):
    totals = []
    for size in each(range(len(a))):
        totals.append(a[size] + len(box.items))
    return totals


def runs_in_python(a, box):
    return len(sys._getframe().f_locals)


@pytest.mark.parametrize("action", ["ignore", "error"])
@pytest.mark.parametrize(
    "function", [loops_over_a_helper, falls_back, restarts, fills_a_list_from_a_generator, runs_in_python]
)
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


LEFT_OPEN = """
import sys
import numpy as np
from jitfront import grad, jit

def make():
    return jit(lambda a: np.i0(a).sum() + int(a[0]) ** 70)

@jit
def total(a):
    return (a * a).sum()

for _ in range(3):
    make()(np.ones(3) + 1), total(np.ones(3)), grad(total)(np.ones(3))
file = open(sys.argv[1], "w")
file.write("kept")
"""


def test_a_file_that_a_script_leaves_open_is_flushed_at_exit(tmp_path):
    output_of_script(LEFT_OPEN, path := tmp_path / "file")
    assert path.read_text() == "kept"


def test_unpacking_what_is_not_iterable_leaks_nothing(mode):
    jitted = jit(lambda a, token: max(*token) + a.sum(), mode=mode)

    def blocks_after(calls):
        for _ in range(calls):
            with contextlib.suppress(TypeError):
                jitted(np.ones(3), Token())
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(200)
    assert blocks_after(600) - before < 200 and jitted.cache_info().hits > 600

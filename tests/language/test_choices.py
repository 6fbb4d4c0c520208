import numpy as np
from oracle import agree

SWAPPED, KEPT = (np.arange(20, dtype="u4"), np.arange(40)[::2]), (np.zeros(20, "u4"), np.arange(40.0)[::2])


def test_a_list_of_arrays_whose_types_depend_on_the_run():
    def f(a, b):
        return np.stack([a if a.any() else b, a])

    agree(f, SWAPPED, KEPT)


def test_more_such_arrays_than_are_worth_splitting(monkeypatch):
    def f(a, b):
        return np.concatenate([a if a[1] else b, a])

    monkeypatch.setattr("jitfront.specialise.calls._MAX_SPLIT_ITEMS", 0)
    agree(f, SWAPPED, KEPT, fullgraph=False)


def test_a_keyword_default_after_a_list_has_grown():
    def scaled(x, *, gain=2.0):
        return x * gain

    def f(log, x):
        log.append(x)
        return scaled(x)

    agree(f, ([], 1.5))


def test_a_loop_over_a_sequence_that_may_be_empty():
    def f(table, key):
        return sum(x for x in table.get(key[0], ())), [x for x in ((1, 2) if key[0] else (3,))]

    table = {np.int64(1): [4, 5]}
    agree(f, (table, np.array([1])), (table, np.array([0])))

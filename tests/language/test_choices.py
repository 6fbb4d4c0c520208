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


def test_a_sum_that_starts_at_zero_is_an_array_after_a_turn():
    def f(a):
        total = 0
        for k in range(1, 40):
            total = total + k * a
        return np.pad(total, 1, mode="edge"), np.pad(sum(k * a for k in range(40)), 1, mode="edge")

    agree(f, (np.arange(4.0),))


def test_a_loop_that_may_leave_its_variable_as_it_was():
    def f(a, turns, limit):
        total, last = 0, None
        for k in range(turns):
            total = total + a
            if a[0] * k > limit:
                last = 0.5 * k
        return total, last

    agree(f, *[(np.ones(3), turns, limit) for turns in (40, 0, 3) for limit in (1.0, 99.0)])
    agree(f, (np.ones(3), 40, 99.0), (np.ones(3), 40, 1.0), dynamic=False)

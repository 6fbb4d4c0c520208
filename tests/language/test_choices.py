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


def test_a_sum_that_starts_at_zero_is_an_array_after_one_iteration():
    def f(a):
        total = 0
        for k in range(1, 40):
            total = total + k * a
        return np.pad(total, 1, mode="edge"), np.pad(sum(k * a for k in range(40)), 1, mode="edge")

    agree(f, (np.arange(4.0),))


def test_a_loop_that_may_leave_its_variable_as_it_was():
    def f(a, steps, limit):
        total, last = 0, None
        for k in range(steps):
            total = total + a
            if a[0] * k > limit:
                last = 0.5 * k
        return total, last

    agree(f, *[(np.ones(3), steps, limit) for steps in (40, 0, 3) for limit in (1.0, 99.0)])
    agree(f, (np.ones(3), 40, 99.0), (np.ones(3), 40, 1.0), dynamic=False)


def test_a_loop_over_what_may_be_a_number_or_an_array():
    def f(a):
        return [x for x in (a if a[0] else 2)], [x for x in reversed(a if a[1] else None)]

    agree(f, (np.array([1, 1]),), (np.array([0, 1]),), (np.array([1, 0]),))


def test_a_loop_over_one_of_several_containers():
    def f(a, first, second, members, items):
        table = first if a[0] else second
        views = next(iter(table.keys())), list(first.items() if a[0] else second.items())
        return views, list(table), [x for x in (members if a[0] else items if a[1] else first.values())]

    agree(f, *[(np.array(a), {1: 2.0}, {3: 4.0, 5: 6.0}, {7, 8}, [9]) for a in ([1, 0], [0, 1], [0, 0])])


def test_only_a_dict_among_the_options_has_to_keep_its_size():
    def f(a, table, items):
        for key in table if a[0] else items:
            if key < 5:
                table[key + 5] = 0
                items.append(key + 5)

    agree(f, *[(np.array([a]), {1: 2}, [3]) for a in (0, 1)])


def test_one_of_two_lists_shrinks_under_a_reversed_loop():
    def f(a):
        items, seen = [x for x in a], []
        for x in reversed(items if a[0] else (1.5,)):
            seen.append(x)
            items.clear()
        return seen

    agree(f, (np.ones(40),))


def test_keys_are_replaced_while_they_are_iterated():
    def renamed(table):
        for key in table:
            if key < 20:
                table[key + 10] = table.pop(key)

    def moved(members):
        for key in members:
            if key < 20:
                members.discard(key)
                members.add(key + 1)

    agree(renamed, (dict.fromkeys(range(3), 0),), (dict.fromkeys(range(100), 0),), fullgraph=False)
    agree(lambda: renamed({0: 1, 1: 2}), (), fullgraph=False)
    agree(moved, ({0, 4},), fullgraph=False)


def test_a_call_of_one_of_two_builtin_methods():
    def f(a, table, items):
        return (table.get if a[0] else items.count)(1)

    agree(f, *[(np.array([a]), {1: 2}, [1]) for a in (0, 1)])


class Shape:
    def area(self):
        return 1


class Square(Shape):
    def area(self):
        return super().area() * 2.0


class Tile(Square):
    pass


def test_a_method_that_calls_super_of_one_of_several_classes():
    def f(a, shape, square, tile):
        return (shape if a[0] == 0 else square if a[0] == 1 else tile).area()

    agree(lambda a: f(a, Shape(), Square(), Tile()), *[(np.array([choice]),) for choice in range(3)])


def test_joining_what_may_be_numbers_or_matrices():
    def f(a):
        part = np.zeros((2, 2)) if a[0] else a[0]
        return np.stack([part, part])

    agree(f, (np.array([0.0]),), (np.array([1.0]),), fullgraph=False)


def test_sorting_what_may_be_constant():
    def f(a):
        return sorted([a[1] if a[0] else True, 2])

    agree(f, (np.array([0.0, 5]),), (np.array([1.0, 5]),))

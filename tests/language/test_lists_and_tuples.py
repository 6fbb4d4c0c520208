"""Native lists, and tuples whose length is known only at run time."""

import copy
from typing import List, Optional  # noqa: UP035
from unittest import mock

import numpy as np
import pytest
from oracle import MODES, agree

from jitfront import explain, jit
from jitfront.specialise.deoptimisation import Resumption


def operations(function, *arguments):
    return set(explain(jit(function, fullgraph=True), *arguments).ir.split())


BOUNDS = [(9, 2, 5), (9, -3, 20), (9, 7, 1), (9, 30, 40), (9, -30, -1), (0, 0, 0), (400, 1, 399), (400, 390, 2)]


def test_slices_sums_and_repeats_copy_rows_at_once():
    def f(n, i, j):
        items = [(k, [k]) for k in range(n)]
        part, back, twice = items[i:j], items[j:i:-2], items * 2
        twice *= j % 3
        items += items
        for _, inner in part:
            inner.append(0)
        return part + back, twice, list(items), items[::-1]

    agree(f, *BOUNDS, dynamic=True)
    assert "list_extend" in operations(f, *BOUNDS[0])


def test_lists_whose_items_differ_in_type_are_copied_one_by_one():
    def f(n):
        numbers, mixed = list(range(n)), [k or None for k in range(n)]
        mixed.extend(numbers)
        return mixed

    agree(f, (50,), (0,))
    assert "list_extend" not in operations(f, 50)


def test_assigning_and_deleting_slices():
    def f(n, i, j):
        numbers, arrays = list(range(n)), [np.full(2, k) for k in range(n)]
        numbers[i:j] = numbers[j:i:-1]
        numbers[i:j] = numbers
        numbers[:i] = (-1, -2)
        del numbers[j::3]
        arrays[i:j] = arrays[:2]
        del arrays[i : i + 2]
        return numbers, arrays

    agree(f, *BOUNDS, dynamic=True)
    assert "list_replace" in operations(f, *BOUNDS[0])


def test_a_list_grows_and_shrinks_at_both_ends():
    def f(n, seed):
        items, total = [], 0
        for k in range(n):
            seed = (seed * 75 + 74) % 65537
            if seed % 5 < 2:
                items.insert(0, [k])
            elif seed % 5 == 2 or not items:
                items.append([-k])
            else:
                total += (items.pop(0) if seed % 2 else items.pop())[0]
        return items, total

    agree(f, (3000, 1), (3000, 2), dynamic=True)


def test_an_item_outlasts_its_place_in_the_list():
    def f(n):
        rows, total = [[k] * 40 for k in range(n)], 0
        for k in range(n):
            row = rows[k]
            rows[k] = [-k] * 40  # this may take the memory of a list that has been freed
            other = [7] * 40
            total += row[3] + other[k % 40]
        last = rows[-1]
        rows.clear()
        return total, last, [9] * 40

    agree(f, (100,))


def test_index_between_bounds():
    def f(n, i, j):
        return [k % 4 for k in range(n)].index(1, i, j)

    agree(f, *BOUNDS, dynamic=True)


def test_tuples_of_any_length():
    def f(n, i, j):
        items = [k * k for k in range(n)]
        whole = tuple(items)
        items.append(1)
        part = whole[i:j] + (0,)
        kept = [part, tuple(x + 1 for x in whole if x % 2), part * 2]
        return kept, whole < part, whole == whole[:], 4 in whole, len(part), sum(whole), isinstance(part, tuple)

    agree(f, *BOUNDS, dynamic=True)
    assert "pycall" not in operations(f, *BOUNDS[0])


def test_a_tuple_that_grows_in_a_loop_or_a_recursion():
    def paths(path, left):
        return sum(path) if not left else paths(path + (left,), left - 1)

    def f(n):
        path = ()
        for k in range(n):
            path += (k,)
        return path, paths((), n)

    agree(f, (50,), (0,), dynamic=True)


def test_a_tuple_is_of_known_length_where_that_is_needed():
    def f(a):
        total = 0.0
        for axis in range(3):
            index = [0] * (axis + 1)
            total += np.sum(a[tuple(index)]) + np.ones(tuple(k + 2 for k in index)).sum()
        return total

    agree(f, (np.arange(24.0).reshape(2, 3, 4),))


@pytest.mark.parametrize("mode", MODES)
def test_a_tuple_that_python_keeps_leaves_its_lists_shared(mode):
    def f(n, out):
        inner = [1]
        out.append(tuple([inner for _ in range(n)]))
        inner.append(2)

    jit(f, mode=mode, fullgraph=True, dynamic=True)(3, out := [])
    assert out == [([1, 2],) * 3] and out[0][0] is out[0][2]


def test_comparing_tuples_of_numbers():
    def f(a, b, c, d):
        x, y = (a, (b, 1)), (c, (d, 1))
        return x < y, x <= y, x > y, x >= y, (b, 1) == (d, 1), (b, 1) != (d, 1)

    nan = float("nan")
    agree(f, *((a, b, c, 2) for a in (0.5, nan) for b in (1, 2, 3) for c in (0.5, 1.0, -nan)), dynamic=True)


def test_an_array_of_a_list_that_proves_empty_stays_native_from_then_on(mode):
    def f(n):
        return np.array([k for k in range(n) if k % 5 == 4])

    jitted = jit(f, mode=mode)
    assert jitted(50).dtype == f(50).dtype and jitted(3).dtype == np.float64
    with mock.patch.object(Resumption, "__call__", side_effect=SystemExit("Python took over")):
        for n in (2, 40, 0, 5):
            assert jitted(n).dtype == f(n).dtype and jitted(n).tolist() == f(n).tolist()


def test_a_slice_is_assigned_items_that_come_out_of_its_list():
    def f(items):
        items[1:-1] = (items.pop() for _ in range(2))
        return items

    agree(f, (list(range(9)),), fullgraph=False)
    agree(lambda n: f(list(range(n))), (40,), (3,), dynamic=True)


def test_a_deep_copy_of_a_grid_shares_rows_only_as_the_grid_does():
    def f(grid):
        copied = copy.deepcopy(grid)
        copied[0][0] = 9
        return copied

    agree(f, ([[k, 0] for k in range(40)],))
    agree(lambda n: f([[k] * n for k in range(n)]), (40,))
    agree(f, ([[0, 0]] * 40,), ([[0, 0]] * 2,), ([[0, [1]]],), fullgraph=False)


def test_type_hints_on_an_inner_function():
    def f(n):
        def first(items: list[tuple[int, ...]], others: Optional[List[int]] = None) -> int | None:  # noqa: UP006, UP045
            return items[0][0]

        return first([(n,)]), first

    result, first = jit(f, fullgraph=True)(3)
    assert result == 3 and first.__annotations__ == f(3)[1].__annotations__

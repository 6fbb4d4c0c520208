"""The specialiser's guesses and shortcuts save work, and change no result."""

import numpy as np
import pytest
from oracle import agree

from jitfront.specialise import loops, side_exits

A = np.arange(6.0)


def renews(a):
    for _ in range(100):
        a = a * 0.5 + 1
    return a


def updates_in_place(a):
    for _ in range(100):
        a += 1
    return a


def counts_in_a_cell(a):
    count = 0

    def bump():
        nonlocal count
        for _ in range(100):
            count += 2

    bump()
    return a + count


def fills_lists(a):
    arrays, pairs = [], []
    for i in range(100):
        arrays.append(a * i)
        pairs.append((i, a[0]))
    return arrays[7], pairs[9]


def bumped(a):
    a += 1
    return a


def keeps_its_array(a):
    b = a
    for _ in range(100):
        b = bumped(b)
    return b


def sums_into_a_list(a):
    total, totals = 0, []
    for i in range(100):
        total += a[i % 6]
        totals.append(total)
    return totals[-1]


def sums_from_zero(a):
    total = 0.0
    for i in range(100):
        if i % 3:
            total += a[i % 6] * 2
    return total


def sums_python_floats(a):
    total = 0.0
    for i in range(100):
        total += float(a[i % 6]) + a.shape[0]
    return total


def only_seems_to_promote(a):
    total, totals = 0.0, []
    for i in range(100):
        total += (a, 1.5)[1] * i
        totals.append(total)
    return total, totals


def binds_in_the_loop(a):
    for i in range(100):
        last, pair = a * i, (i, a[0])
    return last, pair, i


def extends_what_it_reads(a):
    states = [a]
    for _ in range(100):
        states.append(states[-1] + len(states))
    return states[50]


NUMBERS = [0.5] * 100


def walks_a_list(a):
    total = 0.0
    for item in NUMBERS:
        total += item
    return total


def renews_an_entry(a, key="m"):
    state = {"m": a}
    for _ in range(100):
        state[key] = state[key] * 0.5
    return state["m"]


def renews_one_of_two(a, key="m"):
    state = {"m": a, "fixed": a}
    for _ in range(100):
        state[key] = state[key] * 0.5
    return state["m"], state["fixed"] is a


TRIES = {
    **{renews: 1, updates_in_place: 1, counts_in_a_cell: 1, keeps_its_array: 2, fills_lists: 1, sums_into_a_list: 2},
    **{sums_from_zero: 1, sums_python_floats: 1, only_seems_to_promote: 2, binds_in_the_loop: 1},
    **{extends_what_it_reads: 1, walks_a_list: 1, renews_an_entry: 1, renews_one_of_two: 3},
}


@pytest.mark.parametrize(("function", "tries"), TRIES.items())
def test_how_often_a_loop_is_specialised(function, tries, mode, monkeypatch):
    bodies, run_body = [], loops.ForLoop._run_body
    monkeypatch.setattr(loops.ForLoop, "_run_body", lambda *given: (bodies.append(1), run_body(*given)))
    agree(function, (A,), modes=[mode])
    assert len(bodies) == tries


@pytest.mark.parametrize(
    ("before", "update"),
    [("0", "{x} + a[i{n}]"), ("a[:1]", "np.append({x}, 1.0)[-3:]"), ("None", "a * i{n}"), ("[a]", "")],
    ids=["type", "size", "None first", "in a list"],
)
def test_nested_loops_take_tries_in_proportion_to_their_depth(before, update, mode, monkeypatch):
    depth, bodies, run_body = 9, [], loops.ForLoop._run_body
    lines = [(n, line) for n in range(depth) for line in (f"x{n} = {before}", f"for i{n} in range(len(a) // 3):")]
    for n in reversed(range(depth)):
        change = f"x{n}[0] = x{n}[0] + 1" if before == "[a]" else f"x{n} = {update.format(x=f'x{n}', n=n)}"
        lines += [(n + 1, change), (n, f"a[0] += x{n} is not None")]
    namespace = {"np": np}
    exec("def f(a):\n" + "".join(f"{'    ' * (n + 1)}{line}\n" for n, line in lines) + "    return x0", namespace)
    monkeypatch.setattr(loops.ForLoop, "_run_body", lambda *given: (bodies.append(given[0].site), run_body(*given)))
    agree(namespace["f"], (A,), modes=[mode])
    assert max(map(bodies.count, bodies)) <= 2 * depth


def exits_before_it_appends(n):
    powers, x = [], 1
    for i in range(n):
        x *= 1000
        powers.append((i, np.float32(i), np.full(2, i)))
    return powers, x


def reads_through_another_name(n):
    items = alias = []
    for i in range(n):
        items.append(alias[-1] + 1.5 if i else 0.5)
    return items


def is_kept_in_a_list_first(n):
    rows = []
    for i in range(n):
        row = []
        rows.append(row)
        for j in range(i):
            row.append(j * 0.5)
    return rows


def changes_its_items_type(n):
    items, x = [], 0
    for _ in range(n):
        items.append(x)
        x += 0.5
    return items


def never_appends(n, verbose=False):
    log, total = [], 0
    for i in range(n):
        total += i
        if verbose:
            log.append(i)
    return (total, *log)


def fills_on_one_path(n):
    items = []
    if n > 50:
        for i in range(n):
            items.append(i)
    return items


def is_seen_by_a_closure(n):
    items = []
    alias = items
    count = lambda: len(alias)  # noqa: E731
    for i in range(n):
        items.append(i)
    return count(), items


@pytest.mark.parametrize(
    "function",
    [
        exits_before_it_appends,
        reads_through_another_name,
        is_kept_in_a_list_first,
        changes_its_items_type,
        never_appends,
        fills_on_one_path,
        is_seen_by_a_closure,
    ],
)
def test_a_list_that_is_expected_to_grow(function):
    agree(function, (40,), fullgraph=function is not exits_before_it_appends)


def test_a_variable_that_only_the_loop_binds():
    def last(a, start):
        x = start
        for i in range(len(a)):
            x *= 1000  # which leaves through a side exit when it overflows
            y = a[i] + i
        return x, y, i

    agree(last, (A, 1), (A[:0], 1), (A, 10**9), (A, 10**3), fullgraph=False)


def test_side_exits_from_one_snapshot_are_materialised_once(mode, monkeypatch):
    def exits(n, items):
        shared, grown = [n], [k * 0.5 for k in range(len(items))]
        pair = shared, shared
        total = n * n * n * n + items[n % len(items)]  # it may overflow, or find an item of a new type
        return total, pair[0] is pair[1], pair, grown

    copies, copy = [], side_exits._copy_exit
    monkeypatch.setattr(side_exits, "_copy_exit", lambda *given: copies.append(given[2]) or copy(*given))
    ints = list(range(40))
    agree(exits, *((n, ints) for n in (2, 3, 10**5, 10**7)), (39, [*ints[1:], 0.5]), fullgraph=False, modes=[mode])
    assert len(set(copies)) > 1


def test_extremes_of_numbers_keep_the_first_of_equals_and_its_type():
    def extremes(x, y, z):
        return min(x, y), max(x, y), min(x, y, z), max(z, y, x)

    agree(extremes, (1, 1.0, True), (np.nan, 1.0, 0.0), (0.0, -0.0, np.float32(0)), (3, np.int8(2), 2.5))


def test_keywords_are_merged_into_a_dict_of_their_own():
    def takes(**named):
        named["b"] = 2
        return len(named)

    def passes(x, twice):
        named = {"a": x}
        return takes(**named, **named) if twice else (takes(**named), len(named))

    agree(passes, (1.0, False), (1.0, True))

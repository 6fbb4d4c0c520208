"""Python's own lists, instances, cells and globals are read and written in place, and nobody can tell."""

import gc
import sys
import threading
import time
import weakref
from collections import namedtuple
from types import SimpleNamespace

import pytest
from oracle import MODES, agree

from jitfront import jit
from jitfront.codegen.llvm.lower import hotness

Pair = namedtuple("Pair", "first second")
total = 0
EDGES = [
    0,
    -1,
    -5,
    -6,
    256,
    257,
    2**30 - 1,
    2**30,
    -(2**30),
    2**45,
    -(2**60) + 1,
    2**60,
    -(2**62) - 5,
    2**63 - 1,
    -(2**63),
]


@pytest.fixture(params=["inlined", "called"])
def both_ways(request, monkeypatch):
    if request.param == "called":
        monkeypatch.setattr(hotness, "INLINED_ACCESSES", 0)


class Plain:
    scale = 2

    def __init__(self, **fields):
        for name, value in fields.items():
            setattr(self, name, value)

    def doubled(self):
        return self.scale * self.x


class Slotted:
    __slots__ = ("x", "y")

    def __init__(self, **fields):
        for name, value in fields.items():
            setattr(self, name, value)


def compiled(function):
    forms = [jit(function, mode=mode, fullgraph=True) for mode in MODES]
    for fast in forms:
        fast.cache_clear()  # of what another case has compiled from the same code
    return forms


def test_an_int_of_any_size_replaces_one_of_any_other(both_ways):
    def copy(target, source):
        for i in range(len(target)):
            target[i] = source[i] ^ 1

    def make():
        return [int(str(old)) for old in EDGES for _ in EDGES], [new ^ 1 for _ in EDGES for new in EDGES]

    agree(copy, make)
    target, source = make()
    compiled(copy)[0](target, source)
    assert all(x is int(str(x)) for x in target if -5 <= x <= 256)


def test_a_number_that_something_else_holds_is_not_overwritten(both_ways):
    def bump(items, kept):
        for _ in range(3):
            for i in range(len(items)):
                kept.append(items[i])
                items[i] += 1000

    agree(bump, lambda: ([float("1.5")] * 70, [0.5]), lambda: ([int("5000") + k for k in range(70)], [7]))


def test_a_swap_moves_the_objects():
    def reverse(items):
        for i in range(len(items) // 2):
            items[i], items[-1 - i] = items[-1 - i], items[i]

    for fast in compiled(reverse):
        items = [k + 0.5 for k in range(99)]
        before = list(map(id, items))
        fast(items)
        assert list(map(id, items)) == before[::-1]


def with_split_dict(**fields):
    vars(made := Plain(**fields))
    return made


def with_own_dict(**fields):
    made = Plain()
    made.__dict__ = {"padding": 0, **fields}
    return made


def with_odd_key(**fields):
    vars(made := Plain(**fields))[1] = 1
    return made


def with_removed_keys(**fields):
    made = with_own_dict(**dict.fromkeys(padding := [f"padding{k}" for k in range(300)]), **fields)
    for name in padding:
        delattr(made, name)
    return made


def fields_of(holder):
    return (
        [(name, getattr(holder, name, None)) for name in Slotted.__slots__]
        if type(holder) is Slotted
        else [*vars(holder).items()]
    )


@pytest.mark.parametrize(
    "makers", [(Plain, with_split_dict, with_own_dict, with_odd_key, with_removed_keys), (Slotted,), (SimpleNamespace,)]
)
def test_attributes_wherever_they_lie(makers, both_ways):
    def step(holders):
        for _ in range(3):
            for holder in holders:
                holder.x += 0.5
                holder.y = (holder.x, 1)  # at first it is missing

    def run(function):
        holders = [make(x=float(k)) for k in range(30) for make in makers]
        function(holders)
        return list(map(fields_of, holders))

    assert all(run(fast) == run(step) for fast in compiled(step))


def test_a_key_may_be_a_copy_of_the_name():
    def step(holders):
        for holder in holders:
            holder.weight += 1.0
        return sum([holder.weight for holder in holders])

    def make():
        return [with_own_dict(**{"".join(["wei", "ght"]): k + 0.5}) for k in range(70)]

    assert all(fast(make()) == step(make()) for fast in compiled(step))


def test_first_stores_keep_their_order():
    def fill(holders):
        for k, holder in enumerate(holders):
            if k % 2:
                holder.first, holder.second = k, 1.5
            else:
                holder.second, holder.first = 2.5, k

    def run(function):
        function(holders := [Plain() for _ in range(70)])
        return list(map(fields_of, holders))

    assert all(run(fast) == run(fill) for fast in compiled(fill))


def test_one_site_serves_classes_with_different_layouts(both_ways):
    def weigh(holders):
        weight = 0
        for holder in holders:
            holder.x += 1
            weight += holder.doubled()
        return weight

    classes = [type(f"Kind{k}", (Plain,), {}) for k in range(3)]

    def make():
        return [cls(**{f"pad{j}": 0 for j in range(k)}, x=n) for n in range(30) for k, cls in enumerate(classes)]

    for fast in compiled(weigh):
        assert fast(make()) == weigh(make())
        for version in range(20):  # more versions than a table has caches
            classes[0].unrelated = version
            assert fast(make()) == weigh(make())


def test_an_instance_may_hide_what_its_class_has():
    def weigh(holders):
        return sum([holder.doubled() for holder in holders])

    for fast in compiled(weigh):
        holders = [Plain(x=k) for k in range(70)]
        assert fast(holders) == weigh(holders)
        holders[40].scale = 100
        assert fast(holders) == weigh(holders)
        holders[50].doubled = lambda: -1
        assert fast(holders) == weigh(holders)


def test_compiling_gives_no_instance_a_dict():
    def weigh(holder, n):
        for _ in range(n):
            holder.x = holder.doubled() % 1000

    for fast in compiled(weigh):
        fast(holder := Plain(x=1), 50)
        assert dict not in map(type, gc.get_referents(holder))


def test_a_cycle_through_a_dict_that_was_not_tracked_is_collected():
    def tie(holders):
        for holder in holders:
            holder.x = holder

    for fast in compiled(tie):
        holders = [with_own_dict(x=1.0) for _ in range(70)]
        last = weakref.ref(holders[-1])
        fast(holders)
        del holders
        gc.collect()
        assert last() is None


def test_globals_and_cells(both_ways):
    count = 0

    def add(n):
        global total
        nonlocal count
        for k in range(n):
            total += k
            count += 2

    for fast in compiled(add):
        before = total, count
        fast(1000)
        assert (total, count) == (before[0] + 499500, before[1] + 2000)


def test_a_stack_grows_and_gives_its_room_back(both_ways):
    def churn(stack, n):
        for k in range(n):
            stack.append(k)
        found = 0
        while len(stack) > 3:
            found += stack.pop()
        return found

    agree(churn, ([1], 5000), ([1], 2))
    compiled(churn)[0](stack := [1], 100_000)
    assert sys.getsizeof(stack) < 1000


@pytest.mark.parametrize("size", [0, 5, 200])
def test_a_slice_is_replaced_by_any_number_of_items(size):
    def replace(items, start, stop, others):
        items[start:stop] = others
        items.insert(start, stop)
        del items[:start:1]

    def into_itself(items, start, stop, _):
        items[start:stop] = items

    def case(*bounds, added):
        return lambda: ([k + 0.5 for k in range(size)], *bounds, [k + 0.25 for k in range(added)])

    bounds = (0, 0), (1, 3), (3, 1), (2, 190), (-1, 999), (999, 999)
    for function in (replace, into_itself):
        agree(function, *(case(*each, added=added) for each in bounds for added in (0, 2, 99)), dynamic=True)


def test_a_finaliser_sees_a_list_after_the_whole_slice_is_replaced():
    class Watcher:
        def __del__(self):
            seen.append(len(items))
            items.clear()

    def cut(items, n):
        items[1:n] = [0.5]
        return len(items)

    for function in (cut, *(jit(cut, mode=mode) for mode in MODES)):
        seen, items = [], [0.5] * 300 + [Watcher()] + [0.5] * 9
        assert (function(items, 305), seen) == (0, [7])


def test_an_extended_slice_leaves_its_source_as_it_was():
    def spread(items, n, step):
        source = [k * 2 for k in range(n)]
        items[1:70:step] = source
        return source

    agree(spread, *(lambda n=n, step=step: (list(range(99)), n, step) for n, step in [(35, 2), (40, 1), (40, 2)]))


def test_the_columns_of_many_rows():
    def add_up(rows):
        totals = []
        for column in zip(*rows):
            totals.append(sum(column))
            rows[0][-1] += 1.0  # which a later column shows
        return totals

    def rows(last):
        return lambda: ([[k + 0.5, 2.0, 3.0] for k in range(70)] + [last],)

    agree(add_up, rows([1.0, 2.0, 3.0]), rows([1.0]), rows([]))
    agree(add_up, rows({2: 0.0, 0: 0.0, 1: 0.0}), fullgraph=False)
    assert all(type(jit(lambda rows: zip(*rows), mode=mode)([[1]] * 70)) is zip for mode in MODES)


def test_tuples_that_hold_lists_share_one_loop_body():
    def pull(pairs):
        for ([x, y], mass), velocity in pairs:
            velocity[0] += mass * x * y

    agree(pull, ([(([k + 0.5, 2.0], 3.0), [0.0]) for k in range(70)],))


def test_a_read_is_not_reused_after_a_write_through_another_name():
    def mix(rows, holders):
        found = 0.0
        for i in range(len(rows) - 1):
            a, b, p, q = rows[i], rows[i + 1], holders[i], holders[i + 1]
            found += a[0] + p.x + len(a)
            b[0], q.x = found % 7, found % 5
            b.append(1.0)
            found += a[0] + p.x + len(a) + a[-1]
        return found

    agree(mix, lambda: ([[1.0]] * 70, [SimpleNamespace(x=1.0)] * 70))


def test_an_object_outlives_the_write_that_takes_it_from_its_holder(both_ways):
    def replace(holders):
        found = 0.0
        for holder in holders:
            old = holder.y
            holder.y = [found + 1.0]
            holder.x = [found + 2.0]  # which would get the memory of the old one
            found += old[0]
        return found

    def make():
        return [Plain(y=[k + 0.5]) for k in range(70)]

    assert all(fast(make()) == replace(make()) for fast in compiled(replace))


@pytest.mark.parametrize("cls", [Plain, Slotted])
def test_a_new_object_has_nothing_of_the_one_whose_memory_it_gets(cls, both_ways):
    def renew(holders, pairs):
        for k in range(len(holders)):
            new = cls()
            if k % 3:
                new.y = k * 1000
            new.x = k + 0.5
            holders[k], pairs[k] = new, (k * 1000, pairs)

    def run(function):
        holders, pairs = [cls(x=k + 0.25, y=k * 999) for k in range(900)], [(k + 0.5, k * 999) for k in range(900)]
        kept, watched = holders[800], weakref.ref(holders[700]) if cls is Plain else lambda: None
        len(set(pairs)), gc.collect()  # which notes their hashes, and stops tracking them
        function(holders, pairs)
        assert watched() is None and all(map(gc.is_tracked, pairs))
        with pytest.raises(TypeError):
            hash(pairs[-1])
        return list(map(fields_of, [kept, *holders])), [pair[0] for pair in pairs]

    assert all(run(fast) == run(renew) for fast in compiled(renew))


def test_a_new_named_tuple_has_its_class_and_its_hash():
    def advance(pairs):
        for k, pair in enumerate(pairs):
            pairs[k] = Pair(pair.second, k * 1000)

    for fast in compiled(advance):
        fast(pairs := [Pair(k, k + 0.5) for k in range(70)])
        assert [(type(pair), hash(pair)) for pair in pairs] == [(Pair, hash((k + 0.5, k * 1000))) for k in range(70)]


def test_the_cycles_that_a_long_call_drops_are_collected():
    def churn(holder, n):
        most = 0
        for k in range(n):
            new = Plain()
            new.x = holder.x = new
            if k % 10_000 == 0:
                most = max(most, sys.getrefcount(Plain))
        return most

    for mode in MODES:
        assert jit(churn, mode=mode)(Plain(x=Plain()), 100_000) < sys.getrefcount(Plain) + 30_000


def test_a_finaliser_is_seen_after_many_quiet_writes():
    class Noisy:
        def __del__(self):
            state.seen = True

    def clear(items, state):
        for i in range(len(items)):
            items[i] = None
            if state.seen:
                return i

    for mode in MODES:
        state, items = SimpleNamespace(seen=False), [Plain(x=[k]) for k in range(3000)]
        items[2000].x.append(Noisy())
        assert jit(clear, mode=mode)(items, state) == 2000


def test_another_thread_has_its_turn_and_may_free_what_is_read():
    def scan(rows, state):
        while not state.done:
            for row in rows:
                state.sum += row[0] + row[1]

    def meddle():
        while not state.sum:
            time.sleep(0.001)
        for _ in range(5):
            rows[:] = [[float("1"), float("-1")] for _ in rows]
            time.sleep(0.001)
        state.done = True

    for fast in compiled(scan):
        rows, state = [[1.0, 1.0] for _ in range(100)], SimpleNamespace(done=True, sum=0.0)
        fast(rows, state)
        state.done = False
        (other := threading.Thread(target=meddle)).start()
        fast(rows, state)
        other.join()
        assert state.sum > 0 and state.sum % 2 == 0

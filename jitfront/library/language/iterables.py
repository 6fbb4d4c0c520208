"""Sorting, filtering, and the parts of `itertools` and `functools` that numeric code uses."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.builder import FALSE
from jitfront.library.arrays.consumers import goes_only_to
from jitfront.library.primitives import (
    ABSENT,
    checked_shape,
    constant,
    fixed_items,
    guard,
    guard_if_possible,
    require_type,
    unravelled,
    unsupported,
    upto,
)
from jitfront.specialise import containers, hazards
from jitfront.specialise.context import Context
from jitfront.specialise.raising import fail_with
from jitfront.specialise.registry import intrinsic, overload
from jitfront.specialise.side_exits import exit_if_possible_unless
from jitfront.specialise.values import NONE, Abstract, Const, concrete, is_data, lift

_MAX_CHOSEN = 4  # each item of a combination nests calls deeper


@functools.partial(intrinsic, splits=False)
def _known_order(ctx: Context, keys: Abstract, reverse: Abstract) -> Abstract:
    """The places in sorted order, or None unless all is known when compiling."""
    if (items := containers.known_items(ctx, keys)) is None or not all(map(is_data, (*items, reverse))):
        return NONE
    values = [concrete(item) for item in items]
    try:
        return lift(tuple(sorted(range(len(values)), key=values.__getitem__, reverse=concrete(reverse))))
    except TypeError as error:
        exit_if_possible_unless(ctx, FALSE, Reason.ERROR)  # as in `precedes`
        fail_with(ctx, error)


def is_ordered(key: Any) -> Any:
    """Whether a key holds no NaN. On such keys all stable sorts agree."""
    if isinstance(key, (tuple, list)):
        return all([is_ordered(part) for part in key])
    require_type(key, (int, float, str, np.integer, np.floating, np.bool_), "a real number or a string")
    return bool(key == key)


def _stable_order(keys: Any, reverse: bool) -> Any:
    """A merge sort of the places. It starts from the runs that are in order already, as CPython's does."""
    guard(all(is_ordered(key) for key in keys), Reason.NOT_FINITE)
    count, runs, side = len(keys), 0, 0
    rows = np.empty((3, count), np.int64)  # one array: a write to one of several would rule out later side exits
    rows[0], ends = np.arange(count), rows[2]
    for place in range(1, count + 1):
        if place == count or _precedes(keys[place], keys[place - 1], reverse):
            ends[runs], runs = place, runs + 1
    while runs > 1:
        order, merged, start = rows[side], rows[1 - side], 0
        for run in range(0, runs, 2):
            middle, stop = int(ends[run]), int(ends[min(run + 1, runs - 1)])
            left, right = start, middle
            for place in range(start, stop):
                if left < middle and (right == stop or not _precedes(keys[order[right]], keys[order[left]], reverse)):
                    merged[place], left = order[left], left + 1
                else:
                    merged[place], right = order[right], right + 1
            ends[run // 2] = start = stop
        side, runs = 1 - side, (runs + 1) // 2
    return rows[side]


def _precedes(a: Any, b: Any, reverse: bool) -> Any:
    return precedes(b, a) if reverse else precedes(a, b)


def precedes(a: Any, b: Any) -> Any:
    """`a < b` for keys that are ordered. Unlike the `<` of tuples, it needs no side exit."""
    if not isinstance(a, (tuple, list)) or type(a) is not type(b) or type(a) not in (tuple, list):
        try:
            return a < b
        except TypeError:
            guard_if_possible(False, Reason.ERROR)  # Python has moved some of the items by the time that it fails
            raise
    for x, y in zip(a, b):
        if precedes(x, y):
            return True
        if precedes(y, x):
            return False
    return len(a) < len(b)


@overload(sorted)
def sorted_(iterable: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    items = list(iterable)
    keys = items if key is None else [key(item) for item in items]
    backwards = bool(operator.index(reverse))
    if (order := _known_order(keys, backwards)) is not None:
        return [items[place] for place in order]
    return [items[place] for place in _stable_order(keys, backwards)]


_call_key = intrinsic(hazards.call_key, splits=False)


@overload(list.sort)
def sort(items: Any, /, *, key: Any = None, reverse: Any = False) -> None:
    key_of = None if key is None else lambda item: _call_key(items, key, item)
    for place, item in enumerate(sorted(items, key=key_of, reverse=reverse)):
        items[place] = item


@overload(filter)
def filter_(function: Any, iterable: Any, /) -> Any:
    return (item for item in iterable if (item if function is None else function(item)))


@overload(itertools.chain)
def chain(*iterables: Any) -> Any:
    return (item for iterable in iterables for item in iterable)


@overload(itertools.pairwise)
def pairwise(iterable: Any, /) -> Any:
    last = ABSENT

    def shift(item: Any) -> Any:
        nonlocal last
        pair, last = (last, item), item
        return pair

    return ((first, second) for first, second in map(shift, iterable) if first is not ABSENT)


@overload(itertools.product)
def product(*iterables: Any, repeat: Any = 1) -> Any:
    if constant(repeat, "repeat") < 0:
        raise ValueError("repeat argument cannot be negative")
    pools = tuple([x if isinstance(x, (range, tuple)) else list(x) for x in iterables]) * repeat
    if not _is_for_a_loop() or not all([_holds_numbers(pool) for pool in pools]):
        return _combinations(pools)
    # A loop over a `map` can take a side exit, and one over a generator cannot.
    sizes = checked_shape(tuple([len(pool) for pool in pools]))
    return map(lambda flat: _chosen(pools, unravelled(flat, sizes)), range(math.prod(sizes)))


@intrinsic
def _is_for_a_loop(ctx: Context) -> Abstract:
    caller = ctx.position.activation.caller
    return Const(caller is not None and caller.activation.resumable and goes_only_to(caller, (iter,), once=True))


def _holds_numbers(pool: Any) -> bool:
    items = () if isinstance(pool, range) else fixed_items(pool)
    return items is None or all([isinstance(item, (int, float, np.number)) for item in items])


def _chosen(pools: Any, places: Any) -> Any:
    return tuple([pool[place] for pool, place in zip(pools, places)])


def _combinations(pools: Any) -> Any:
    if not pools:
        return (empty for empty in ((),))
    return (head + (item,) for head in _combinations(pools[:-1]) for item in pools[-1])


@overload(itertools.combinations)
def combinations(iterable: Any, r: Any) -> Any:
    pool = _pool(iterable, r)
    if not r or not _is_for_a_loop() or not _holds_numbers(pool):
        return (tuple([pool[place] for place in places]) for places in _rising(len(pool), r))
    size, places = len(pool), upto(r - 1) + (r - 2,)

    def advance(_: int) -> Any:
        nonlocal places
        places = _following(places, size)
        return _chosen((pool,) * len(places), places)

    return map(advance, range(math.comb(size, r)))


def _following(places: Any, size: int) -> Any:
    """The next combination of indices below `size`, in lexicographic order. There must be one."""
    head, last = places[:-1], places[-1]
    if head and last >= size - 1:
        head = _following(head, size - 1)
        last = head[-1]
    return head + (min(last, size) + 1,)


def _pool(iterable: Any, count: Any) -> Any:
    if not 0 <= constant(count, "the length of the tuples") <= _MAX_CHOSEN:
        unsupported(Reason.ARGUMENT_SHAPE, "tuples of this length")
    return iterable if isinstance(iterable, (range, tuple)) else list(iterable)


def _rising(size: int, count: int) -> Any:
    if not count:
        return _combinations(())
    return (head + (last,) for head in _rising(size, count - 1) for last in range(head[-1] + 1 if head else 0, size))


@overload(itertools.permutations)
def permutations(iterable: Any, r: Any = None) -> Any:
    count = constant(len(iterable), "the length of the tuples") if r is None else r
    pool = _pool(iterable, count)
    return (tuple([pool[place] for place in places]) for places in _unequal(len(pool), count))


def _unequal(size: int, count: int) -> Any:
    if not count:
        return _combinations(())
    return (head + (last,) for head in _unequal(size, count - 1) for last in range(size) if last not in head)


@overload(itertools.accumulate)
def accumulate(iterable: Any, func: Any = None) -> Any:
    total = ABSENT

    def include(item: Any) -> Any:
        nonlocal total
        total = item if total is ABSENT else total + item if func is None else func(total, item)
        return total

    return (include(item) for item in iterable)


@overload(functools.reduce)
def reduce(function: Any, iterable: Any, initial: Any = ABSENT, /) -> Any:
    for item in iterable:
        initial = item if initial is ABSENT else function(initial, item)
    if initial is ABSENT:
        raise TypeError("reduce() of empty iterable with no initial value")
    return initial

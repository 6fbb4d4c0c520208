"""`itertools`, `filter` and `reduce`. Each iterator is a generator in plain Python, which a side exit can resume."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays.operands import integer
from jitfront.library.language.builtin_functions import given
from jitfront.library.primitives import ABSENT, guard, is_constant, unsupported
from jitfront.specialise import iterators
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.raising import check_overflow
from jitfront.specialise.registry import overload, rule
from jitfront.specialise.resumable import consumer, resumable
from jitfront.specialise.values import Abstract, Const, Virtual, class_of, python_number

_MAX_NESTED = 4  # loops, one for each item of a combination. A longer tuple's length is left to run time.
_MAX_STEP = 1 << 12  # of a `count`, which then cannot overflow in any time


@overload(functools.reduce)
@consumer(functools.reduce)
def reduce(function: Any, iterable: Any, initial: Any = ABSENT, /) -> Any:
    for item in iterable:
        initial = item if initial is ABSENT else function(initial, item)
    if initial is ABSENT:
        raise TypeError("reduce() of empty iterable with no initial value")
    return initial


# Endless ones


@rule(itertools.count)
def count(ctx: Context, start: Abstract = Const(0), step: Abstract = Const(1)) -> Abstract:
    if class_of(start) is not int or class_of(step) is not int:
        raise Unsupported(Reason.ARGUMENT_TYPE("something other than ints"))
    first, stride = integer(ctx, start), integer(ctx, step)
    for value, most in ((first, 1 << 62), (stride, _MAX_STEP)):
        check_overflow(ctx, ctx.b.any(ctx.b.greater(value, most), ctx.b.less(value, -most)))
    return iterators.new_iterator(ctx, Virtual(itertools.count, (python_number(first), python_number(stride))))


@overload(itertools.repeat)
def repeat(object: Any, times: Any = ABSENT) -> Any:
    return _repeated(object, itertools.count() if times is ABSENT else range(times))


@resumable
def _repeated(item: Any, turns: Any) -> Any:
    for _ in turns:
        yield item


@overload(itertools.cycle)
def cycle(iterable: Any, /) -> Any:
    return _cycled(iter(iterable))


@resumable
def _cycled(items: Any) -> Any:
    seen = []
    for item in items:
        seen.append(item)
        yield item
    while seen:
        yield from seen


# Selecting


@overload(filter, leading=(True,))
@overload(itertools.filterfalse, leading=(False,))
def filter_(wanted: bool, function: Any, iterable: Any, /) -> Any:
    return _filtered(wanted, function, iter(iterable))


@resumable
def _filtered(wanted: bool, function: Any, items: Any) -> Any:
    for item in items:
        if bool(item if function is None else function(item)) == wanted:
            yield item


@overload(itertools.compress)
def compress(data: Any, selectors: Any) -> Any:
    return _selected(zip(data, selectors))


@resumable
def _selected(pairs: Any) -> Any:
    for item, is_wanted in pairs:
        if is_wanted:
            yield item


@overload(itertools.takewhile)
def takewhile(predicate: Any, iterable: Any, /) -> Any:
    return _taken(predicate, iter(iterable))


@resumable
def _taken(predicate: Any, items: Any) -> Any:
    for item in items:
        if not predicate(item):
            return
        yield item


@overload(itertools.dropwhile)
def dropwhile(predicate: Any, iterable: Any, /) -> Any:
    return _rest(predicate, iter(iterable))


@resumable
def _rest(predicate: Any, items: Any) -> Any:
    is_dropping = True
    for item in items:
        is_dropping = is_dropping and bool(predicate(item))
        if not is_dropping:
            yield item


@overload(itertools.islice)
def islice(iterable: Any, first: Any, /, *others: Any) -> Any:
    bounds = slice(first, *others)
    start = 0 if bounds.start is None else operator.index(bounds.start)
    stop = None if bounds.stop is None else operator.index(bounds.stop)
    step = 1 if bounds.step is None else operator.index(bounds.step)
    guard(start >= 0 and step > 0 and (stop is None or stop >= 0), Reason.OUT_OF_RANGE)
    return _sliced(iter(iterable), start, stop, step)


@resumable
def _sliced(items: Any, wanted: int, stop: int | None, step: int) -> Any:
    """It takes the items before the first that is wanted, even if that lies past the `stop`."""
    taken, most = 0, None if stop is None else max(wanted, stop)
    if most == 0:
        return
    for item in items:
        if taken == wanted:
            yield item
            wanted += step
        taken += 1
        if taken == most:
            return


# Joining and mapping


@overload(itertools.chain)
def chain(*iterables: Any) -> Any:
    return _flattened(iterables)


@overload(vars(itertools.chain)["from_iterable"])
def from_iterable(_: type, iterables: Any, /) -> Any:
    return _flattened(iter(iterables))


@resumable
def _flattened(iterables: Any) -> Any:
    for iterable in iterables:
        yield from iterable


@overload(itertools.starmap)
def starmap(function: Any, iterable: Any, /) -> Any:
    return _applied(function, iter(iterable))


@resumable
def _applied(function: Any, rows: Any) -> Any:
    for row in rows:
        yield function(*row)


@overload(itertools.zip_longest)
def zip_longest(first: Any, second: Any, /, *, fillvalue: Any = None) -> Any:
    return _padded(iter(first), iter(second), fillvalue)


@resumable
def _padded(first: Any, second: Any, filler: Any) -> Any:
    while True:
        x, y = next(first, ABSENT), next(second, ABSENT)
        if x is ABSENT and y is ABSENT:
            return
        yield filler if x is ABSENT else given(x), filler if y is ABSENT else given(y)


@overload(itertools.pairwise)
def pairwise(iterable: Any, /) -> Any:
    return _pairs(iter(iterable))


@resumable
def _pairs(items: Any) -> Any:
    last = ABSENT
    for item in items:
        if last is not ABSENT:
            yield given(last), item
        last = item


@overload(itertools.accumulate)
def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    items = iter(iterable) if initial is None else _flattened(((initial,), iterable))
    return _totals(items, operator.add if func is None else func)


@resumable
def _totals(items: Any, function: Any) -> Any:
    total = ABSENT
    for item in items:
        total = latest = item if total is ABSENT else function(given(total), item)
        yield latest


@overload(itertools.groupby)
def groupby(iterable: Any, key: Any = None) -> Any:
    return _groups(iter(iterable), key)


@resumable
def _groups(items: Any, key: Any) -> Any:
    """It shares with its groups the item that has been read ahead with its key, and the number of the current group."""
    shared, last = [ABSENT, 0], ABSENT
    while True:
        shared[1] += 1
        while shared[0] is ABSENT or (last is not ABSENT and given(last) == given(shared[0])[:1]):
            if (item := next(items, ABSENT)) is ABSENT:
                return
            shared[0] = _with_key(given(item), key)
        last = own = given(shared[0])[:1]
        yield own[0], _members(items, key, shared, own, shared[1])


@resumable
def _members(items: Any, key: Any, shared: Any, own: Any, number: int) -> Any:
    while shared[1] == number:
        if shared[0] is ABSENT:
            if (item := next(items, ABSENT)) is ABSENT:
                return
            shared[0] = _with_key(given(item), key)
        if own != (ahead := given(shared[0]))[:1]:
            return
        shared[0] = ABSENT
        yield ahead[1]


@resumable
def _with_key(item: Any, key: Any) -> Any:
    """Keys are compared in tuples, where an object is equal to itself."""
    return item if key is None else key(item), item


# Combinations


def _pool(iterable: Any) -> Any:
    return iterable if isinstance(iterable, (range, tuple)) else list(iterable)


def _is_short(count: Any) -> bool:
    guard(count >= 0, Reason.OUT_OF_RANGE)
    return bool(is_constant(count) and count <= _MAX_NESTED)


@overload(itertools.product)
def product(*iterables: Any, repeat: Any = 1) -> Any:
    pools, times = tuple([_pool(iterable) for iterable in iterables]), operator.index(repeat)
    if _is_short(times):
        return _products(pools * times)
    if len(pools) != 1:
        unsupported(Reason.OPTION, "several iterables that are repeated so often")
    return _words(pools[0], times)


def _products(pools: Any) -> Any:
    return _with_each(_products(pools[:-1]), pools[-1]) if pools else ((),)


@resumable
def _with_each(heads: Any, pool: Any) -> Any:
    for head in heads:
        for item in pool:
            yield head + (item,)


@resumable
def _words(pool: Any, count: int) -> Any:
    places = [0] * count
    while len(pool) or not count:
        yield tuple([pool[place] for place in places])
        last = count - 1
        while last >= 0 and places[last] == len(pool) - 1:
            places[last], last = 0, last - 1
        if last < 0:
            return
        places[last] += 1


@overload(itertools.combinations, leading=(1,))
@overload(itertools.combinations_with_replacement, leading=(0,))
def combinations(gap: int, /, iterable: Any, r: Any) -> Any:
    """Each place is at least `gap` past the one before it."""
    pool, count = _pool(iterable), operator.index(r)
    if _is_short(count):
        return _chosen(pool, _rising(len(pool), count, gap))
    return _combinations(pool, count, gap)


@resumable
def _chosen(pool: Any, choices: Any) -> Any:
    for places in choices:
        yield tuple([pool[place] for place in places])


def _rising(size: int, count: int, gap: int) -> Any:
    return _with_later(_rising(size, count - 1, gap), size, gap) if count else ((),)


@resumable
def _with_later(heads: Any, size: int, gap: int) -> Any:
    for head in heads:
        for place in range(head[-1] + gap if head else 0, size):
            yield head + (place,)


@resumable
def _combinations(pool: Any, count: int, gap: int) -> Any:
    places, highest = [place * gap for place in range(count)], len(pool) - 1 - (count - 1) * gap  # for the first
    while highest >= 0 or not count:
        yield tuple([pool[place] for place in places])
        last = count - 1
        while last >= 0 and places[last] == highest + last * gap:
            last -= 1
        if last < 0:
            return
        places[last] += 1
        for later in range(last + 1, count):
            places[later] = places[later - 1] + gap


@overload(itertools.permutations)
def permutations(iterable: Any, r: Any = None) -> Any:
    pool = _pool(iterable)
    count = len(pool) if r is None else operator.index(r)
    return _chosen(pool, _unequal(len(pool), count)) if _is_short(count) else _permutations(pool, count)


def _unequal(size: int, count: int) -> Any:
    return _with_other(_unequal(size, count - 1), size) if count else ((),)


@resumable
def _with_other(heads: Any, size: int) -> Any:
    for head in heads:
        for place in range(size):
            if place not in head:
                yield head + (place,)


@resumable
def _permutations(pool: Any, count: int) -> Any:
    """The places go through their orders, lowest first, skipping those that differ only past the first `count`."""
    places = list(range(len(pool)))
    while count <= len(places):
        yield tuple([pool[place] for place in places[:count]])
        if count < len(places):
            places[count:] = places[count:][::-1]
        last, larger = len(places) - 2, len(places) - 1
        while last >= 0 and places[last] > places[last + 1]:
            last -= 1
        if last < 0:
            return
        while places[larger] < places[last]:
            larger -= 1
        places[last], places[larger] = places[larger], places[last]
        places[last + 1 :] = places[:last:-1]

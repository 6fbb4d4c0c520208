"""`sorted` and `list.sort`."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.builder import FALSE
from jitfront.library.primitives import (
    guard,
    guard_if_possible,
    require_type,
)
from jitfront.specialise import containers, hazards
from jitfront.specialise.context import Context
from jitfront.specialise.raising import fail_with
from jitfront.specialise.registry import intrinsic, overload
from jitfront.specialise.side_exits import exit_if_possible_unless
from jitfront.specialise.values import NONE, Abstract, concrete, is_data, lift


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

"""`sorted`, `list.sort` and `bisect`.

The comparisons of a sort differ from CPython's, so it takes only keys that are in a total order. On those all stable
sorts agree.
"""

from __future__ import annotations

import bisect
import operator
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.builder import FALSE
from jitfront.library.language import instance_order
from jitfront.library.language.comparing import compare_numbers
from jitfront.library.language.lists import extend, item_at, put_at, swap
from jitfront.library.primitives import (
    fixed_items,
    guard,
    guard_if_possible,
    is_constant,
    offset,
    pick,
    require_type,
    unsupported,
    upto,
)
from jitfront.specialise import containers, hazards
from jitfront.specialise.containers import present
from jitfront.specialise.context import Context
from jitfront.specialise.control import split
from jitfront.specialise.list_ranges import new_list_for
from jitfront.specialise.packages import is_standard
from jitfront.specialise.raising import fail_with
from jitfront.specialise.registry import intrinsic, overload, unsplit_intrinsic
from jitfront.specialise.side_exits import can_exit, exit_if_possible_unless, side_exit
from jitfront.specialise.subroutines import subroutine
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Choice,
    Const,
    External,
    NativeList,
    Object,
    VirtualContainer,
    as_scalar,
    class_of,
    concrete,
    is_data,
    lift,
    options_of,
    tuple_items,
)

_FEW = 4  # items, which need no list to be sorted
_RUN = 8  # items, which are sorted by insertion


@overload(sorted)
def sorted_(iterable: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    items, backwards = list(iterable), bool(operator.index(reverse))
    keys, count = items if key is None else [_not_none(key(item)) for item in items], len(items)
    if (order := _known_order(keys, backwards)) is not None:
        return [items[place] for place in order]
    if (is_descending := _order_of_instances(keys)) is not None:
        keys, backwards = [_key_of(each) for each in keys if count > 1], backwards != is_descending
    guard(all(is_ordered(each) for each in keys), Reason.NOT_FINITE)
    if key is not None or is_descending is not None:
        rows = _sorted_rows(((each, place) for place, each in enumerate(keys)), True, backwards)
        return [items[item_at(rows, place)[1] if count > 1 else place] for place in range(count)]
    if is_constant(count) and count <= _FEW:
        return _sorted_in_registers(items, backwards)
    rows = _sorted_rows(items, False, backwards)
    return [item_at(rows, place) for place in range(count)] if is_constant(count) else list(rows)


_call_key = intrinsic(hazards.call_key, splits=False)


@overload(list.sort)
def sort(items: Any, /, *, key: Any = None, reverse: Any = False) -> None:
    key_of = None if key is None else lambda item: _call_key(items, key, item)
    ordered = sorted(items, key=key_of, reverse=reverse)
    if (known := fixed_items(ordered)) is None and is_constant(count := len(items)) and _is_virtual(items):
        for place in range(count):  # a loop that can be unrolled, so that the length stays known
            items[place] = ordered[place]
    else:
        items[:] = ordered if known is None else known


@intrinsic
def _is_virtual(ctx: Context, items: Abstract) -> Abstract:
    return Const(isinstance(items, VirtualContainer))


@unsplit_intrinsic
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


# Keys


def _kinds_in(ctx: Context, keys: Abstract) -> list[Abstract]:
    """Something of each type that the list holds."""
    if isinstance(keys, NativeList):
        return [*options_of(template)] if (template := ctx.decisions.list_items[keys.site]) else []
    return [option for item in containers.known_items(ctx, keys) or () for option in options_of(item)]


@intrinsic
def _order_of_instances(ctx: Context, keys: Abstract) -> Abstract:
    """None unless they are instances of one of the user's classes. Else whether their order is that of `reverse`."""
    kinds = _kinds_in(ctx, keys)
    if len(classes := set(map(class_of, kinds))) != 1 or tuple_items(kinds[0]) is not None:
        return NONE
    if is_standard((classes.pop() or object).__module__):
        return NONE
    return Const(instance_order.order_of(ctx, class_of(kinds[0])).is_descending)


@intrinsic
def _key_of(ctx: Context, instance: Abstract) -> Abstract:
    return instance_order.evaluate(ctx, instance_order.order_of(ctx, class_of(instance)).key, instance)


@unsplit_intrinsic
def _not_none(ctx: Context, key: Abstract) -> Abstract:
    """A key such as `table.get` could give None, which is an error in all but the shortest sort."""
    if not isinstance(key, Choice) or not can_exit(ctx):
        return key
    return present(ctx, key, NONE, lambda: side_exit(ctx, Reason.ERROR))


def is_ordered(key: Any) -> Any:
    """Whether a key holds no NaN."""
    if isinstance(key, (tuple, list)):
        for part in key:
            if not is_ordered(part):
                return False
        return True
    require_type(key, (int, float, str, bytes, np.integer, np.floating, np.bool_), "a real number or a string")
    return bool(key == key)


@unsplit_intrinsic
def precedes(ctx: Context, a: Abstract, b: Abstract) -> Abstract:
    """`a < b` for keys that are ordered. Unlike the `<` of tuples, it needs no side exit."""
    return compare_numbers(ctx, operator.lt, a, b, may_be_nan=False) or split(
        ctx, [a, b], lambda pair: ctx.call(Const(_precedes), *pair)
    )


def _precedes(a: Any, b: Any) -> Any:
    if not isinstance(a, (tuple, list)) or not isinstance(b, (tuple, list)) or _has_own_order(a, b):
        try:
            return bool(a < b)
        except TypeError:
            guard_if_possible(False, Reason.ERROR)  # Python has moved some of the items by the time that it fails
            raise
    for x, y in zip(a, b):
        if precedes(x, y):
            return True
        if precedes(y, x):
            return False
    return len(a) < len(b)


@intrinsic
def _has_own_order(ctx: Context, a: Abstract, b: Abstract) -> Abstract:
    methods = {getattr(class_of(x), name) for x in (a, b) for name in ("__lt__", "__gt__")}
    return Const(methods not in ({tuple.__lt__, tuple.__gt__}, {list.__lt__, list.__gt__}))


# The sort


def _sorted_in_registers(items: Any, backwards: bool) -> Any:
    for end in upto(len(items)):
        for place in tuple(range(end, 0, -1)):
            x, y = items[place - 1], items[place]
            is_swapped = precedes(x, y) if backwards else precedes(y, x)
            items[place - 1], items[place] = (y, x) if is_swapped else (x, y)
    return items


def _sorted_rows(iterable: Any, is_keyed: bool, backwards: bool) -> Any:
    """A row is a key, or if `is_keyed` a pair that starts with one."""
    rows = _native_list(iterable)
    if backwards:  # twice, so that equal keys keep their order
        rows.reverse()
    _sort_natively(rows, _first if is_keyed else _whole)
    if backwards:
        rows.reverse()
    return rows


@intrinsic
def _native_list(ctx: Context, iterable: Abstract) -> Abstract:
    if isinstance(iterable, NativeList):
        return iterable
    extend(ctx, rows := new_list_for(ctx, iterable), iterable)
    return rows


@intrinsic
def _sort_natively(ctx: Context, rows: Abstract, key: Const) -> None:
    """One copy of the code serves all sorts of a type, if its comparisons can neither fail nor exit."""
    held = ctx.decisions.held_by([rows])
    is_mixed = any(isinstance(x, Choice) and not all(map(as_scalar, x.options)) for x in held)
    is_users = any(not is_standard((class_of(x) or object).__module__) for x in held)  # whose methods need guards
    is_plain = not (is_mixed or is_users or any(isinstance(x, External) or type(x) is Object for x in held))
    ctx.call(Const(_shared_merge_sort if is_plain else _merge_sort), rows, key)


def _whole(row: Any) -> Any:
    return row


def _first(row: Any) -> Any:
    return row[0]


def _merge_sort(rows: Any, key: Any) -> None:
    count, width = len(rows), _RUN
    for end in range(count):
        place, row = end, item_at(rows, end)
        while place & (_RUN - 1) and precedes(key(row), key(item_at(rows, offset(place, -1)))):
            swap(rows, place, place := offset(place, -1))
    while width < count:
        start = 0
        while (middle := offset(start, width)) < count:
            stop = min(offset(middle, width), count)
            if precedes(key(item_at(rows, middle)), key(item_at(rows, offset(middle, -1)))):
                _merge(rows, key, start, middle, stop)
            start = stop
        width = offset(width, width)


def _merge(rows: Any, key: Any, place: int, right: int, stop: int) -> None:
    lefts, left = rows[place:right], 0
    while place < right:
        row = item_at(lefts, left)
        is_right = right < stop and precedes(key(item_at(rows, right)), key(row))
        put_at(rows, place, item_at(rows, right) if is_right else row)
        place, left, right = offset(place, 1), offset(left, not is_right), offset(right, is_right)


_shared_merge_sort = subroutine(_merge_sort)


# Searching


@overload(bisect.bisect_left, leading=(False,))
@overload(bisect.bisect_right, leading=(True,))
def _bisect(right: bool, /, a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> int:
    if isinstance(a, dict):
        unsupported(Reason.ARGUMENT_TYPE, "a dict")
    low, high = operator.index(lo), len(a) if hi is None else operator.index(hi)
    guard((low >= 0) & (high >= 0), Reason.OUT_OF_RANGE)
    while low < high:
        middle = offset(low, (high - low) >> 1)
        found = a[middle] if key is None else key(a[middle])
        is_before = not x < found if right else bool(found < x)
        low, high = pick(is_before, offset(middle, 1), low), pick(is_before, high, middle)
    return low


@overload(bisect.insort_left, leading=(False,))
@overload(bisect.insort_right, leading=(True,))
def _insort(right: bool, /, a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
    a.insert(_bisect(right, a, x if key is None else key(x), lo, hi, key=key), x)

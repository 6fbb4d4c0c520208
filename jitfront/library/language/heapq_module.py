"""`heapq`, with CPython's comparisons in CPython's order, and so its layout.

Each function first finds by comparing where an item belongs, and then moves the items without looking at them. There
can be no side exit after a write, and reading the caller's list may need one.
"""

from __future__ import annotations

import heapq
import operator
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays.operands import integer
from jitfront.library.language.comparing import compare_numbers
from jitfront.library.language.lists import drop_last, item_at, swap
from jitfront.library.primitives import guard, offset, require_class, require_type
from jitfront.specialise import containers
from jitfront.specialise.context import Context
from jitfront.specialise.native_records import storable
from jitfront.specialise.raising import check
from jitfront.specialise.registry import intrinsic, overload, unsplit_intrinsic
from jitfront.specialise.values import Abstract, Const, NativeList, VirtualContainer, python_number

_FITS_IN_CACHE = 2500  # items, past which CPython's `heapify` goes through them in another order


@unsplit_intrinsic
def _size(ctx: Context, heap: Abstract, added: Abstract | None = None) -> Abstract:
    """Its type is settled first, since the code that reads the heap would have to be made again."""
    require_class(heap, list)
    if isinstance(heap, VirtualContainer):
        containers.make_native(ctx, heap)
    if isinstance(heap, NativeList) and added:
        containers.template_covering(ctx, heap, storable(ctx, added))
    return python_number(containers.length(ctx, heap))


def _parent(place: int) -> Any:
    return offset(place, -1) >> 1


@intrinsic
def _child(ctx: Context, place: Abstract, is_left: Abstract) -> Abstract:
    right = ctx.b.add(ctx.b.multiply(integer(ctx, place), 2), 2)
    return python_number(ctx.b.subtract(right, integer(ctx, is_left)))


@unsplit_intrinsic
def _less(ctx: Context, heap: Abstract, x: Abstract, y: Abstract) -> Abstract:
    if (answer := compare_numbers(ctx, operator.lt, x, y)) is not None:
        return answer
    size, steps = containers.length(ctx, heap), ctx.user_steps
    answer = ctx.call(Const(_less_or_exit), x, y)
    if ctx.user_steps != steps:
        message = "list changed size during iteration"
        check(ctx, ctx.b.equal(containers.length(ctx, heap), size), RuntimeError, message)
    return answer


def _less_or_exit(x: Any, y: Any) -> bool:
    try:
        return bool(x < y)
    except (TypeError, AttributeError, ArithmeticError, LookupError, ValueError):
        guard(False, Reason.ERROR)  # Python has changed the heap by the time that it fails
        raise


@overload(heapq.heappush)
def heappush(heap: Any, item: Any, /) -> None:
    end = place = _size(heap, item)
    while place > 0 and _less(heap, item, item_at(heap, _parent(place))):
        place = _parent(place)
    heap.append(item)
    while end > place:
        swap(heap, end, end := _parent(end))


def _resting_place(heap: Any, size: int, top: int, item: Any) -> int:
    """Where `item` belongs in place of `heap[top]`: down to a leaf by the smaller children, and up again."""
    place = top
    while place < size >> 1:
        left, right = _child(place, True), _child(place, False)
        place = _child(place, right == size or _less(heap, item_at(heap, left), item_at(heap, right)))
    while place > top and _less(heap, item, item_at(heap, place)):
        place = _parent(place)
    return place


def _sink(heap: Any, top: int, place: int) -> None:
    """Move the item at `top` down to `place`, and each on the way up by one level."""
    while place > top:
        swap(heap, top, place)
        place = _parent(place)


@overload(heapq.heappop)
def heappop(heap: Any, /) -> Any:
    last, least = _size(heap) - 1, heap[0]
    place = _resting_place(heap, last, 0, item_at(heap, last))
    swap(heap, 0, last)
    _sink(heap, 0, place)
    drop_last(heap)
    return least


@overload(heapq.heapreplace)
def heapreplace(heap: Any, item: Any, /) -> Any:
    size, least = _size(heap, item), heap[0]
    place = _resting_place(heap, size, 0, item)
    heap[0] = item
    _sink(heap, 0, place)
    return least


@overload(heapq.heappushpop)
def heappushpop(heap: Any, item: Any, /) -> Any:
    return heapreplace(heap, item) if _size(heap, item) and item_at(heap, 0) < item else item


@overload(heapq.heapify)
def heapify(heap: Any, /) -> None:
    """It works on a copy, to which a side exit may follow a write."""
    size, items = _size(heap), list(heap)
    for top in _tops(_size(items)):
        _sink(items, top, _resting_place(items, size, top, item_at(items, top)))
    heap[:] = items


def _tops(size: int) -> Any:
    """The places that have children, each after those. A large heap takes each as soon as its children are done."""
    count, is_large, level = size >> 1, size > _FITS_IN_CACHE, 1
    while level <= (count + 1) >> 1:
        level = offset(level, level)
    lowest = count >> 1 if is_large else 0
    top = level - 2 if is_large else -1  # it starts at the end of the last level that is full of them
    for _ in range(count - lowest):
        above = top = count - 1 if top < lowest else top
        while True:
            yield above
            if not (is_large and above & 1):
                break
            above >>= 1
        top = offset(top, -1)


@overload(heapq.nsmallest, leading=(False,))
@overload(heapq.nlargest, leading=(True,))
def _best(reverse: bool, /, n: Any, iterable: Any, key: Any = None) -> Any:
    require_type(n, (int, np.integer), "an integer count")
    guard(n > 0, Reason.OUT_OF_RANGE)  # else nothing is looked at
    return sorted(iterable, key=key, reverse=reverse)[:n]

"""`heapq` and `bisect`.

Pushing and popping read and compare first, and write afterwards, since there can be no side exit after a write.
"""

from __future__ import annotations

import bisect
import heapq
import operator
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.language.lists import truncate
from jitfront.library.language.sorting import is_ordered, precedes
from jitfront.library.primitives import guard, require_type, unsupported
from jitfront.specialise.registry import overload


def _size(heap: Any) -> int:
    if type(heap) is not list:
        unsupported(Reason.ARGUMENT_TYPE, "something other than a list")
    return len(heap)


def _parent(place: int) -> int:
    return (max(place, 0) - 1) >> 1  # `max` rules out an overflow, and so a side exit


def _less(x: Any, y: Any) -> Any:
    try:
        return x < y
    except TypeError:
        guard(False, Reason.ERROR)  # Python has changed the heap by the time that it fails


def _write_upwards(heap: Any, place: int, items: Any) -> None:
    for item in items:
        heap[place], place = item, _parent(place)


@overload(heapq.heappush)
def heappush(heap: Any, item: Any, /) -> None:
    end = place = _size(heap)
    path = []
    while place and _less(item, heap[_parent(place)]):
        place = _parent(place)
        path.append(heap[place])
    path.append(item)
    heap.append(item)
    _write_upwards(heap, end, path)


def _sinking(heap: Any, size: int, top: int, item: Any, less: Any) -> Any:
    """Where `item` comes to rest in place of `heap[top]`, and the new items from there up."""
    place = top
    while (child := 2 * place + 1) < size:
        place = child + int(child + 1 < size and not less(heap[child], heap[child + 1]))
    while place > top and less(item, heap[place]):
        place = _parent(place)
    path, above = [item], place
    while above > top:
        path.append(heap[above])
        above = _parent(above)
    return place, path


@overload(heapq.heappop)
def heappop(heap: Any, /) -> Any:
    size, least = _size(heap) - 1, heap[0]
    place, path = _sinking(heap, size, 0, heap[-1], _less)
    _write_upwards(heap, place, path)
    truncate(heap, size)
    return least


@overload(heapq.heapreplace)
def heapreplace(heap: Any, item: Any, /) -> Any:
    size, least = _size(heap), heap[0]
    _write_upwards(heap, *_sinking(heap, size, 0, item, _less))
    return least


@overload(heapq.heappushpop)
def heappushpop(heap: Any, item: Any, /) -> Any:
    return heapreplace(heap, item) if _size(heap) and heap[0] < item else item


@overload(heapq.heapify)
def heapify(heap: Any, /) -> None:
    size = _size(heap)
    guard(all(is_ordered(item) for item in heap), Reason.NOT_FINITE)
    items = list(heap)
    for top in range(size // 2 - 1, -1, -1):
        _write_upwards(items, *_sinking(items, size, top, items[top], precedes))
    for place, item in enumerate(items):
        heap[place] = item


@overload(heapq.nsmallest, leading=(False,))
@overload(heapq.nlargest, leading=(True,))
def _best(reverse: bool, /, n: Any, iterable: Any, key: Any = None) -> Any:
    require_type(n, (int, np.integer), "an integer count")
    guard(n > 0, Reason.OUT_OF_RANGE)  # else nothing is looked at
    return sorted(iterable, key=key, reverse=reverse)[:n]


@overload(bisect.bisect_left, leading=(False,))
@overload(bisect.bisect_right, leading=(True,))
def _bisect(right: bool, /, a: Any, x: Any, lo: Any = 0, hi: Any = None) -> int:
    if isinstance(a, dict):
        unsupported(Reason.ARGUMENT_TYPE, "a dict")
    low, high = operator.index(lo), len(a) if hi is None else operator.index(hi)
    guard((low >= 0) & (high >= 0), Reason.OUT_OF_RANGE)
    while low < high:
        middle = (low + high) // 2
        is_before = not x < a[middle] if right else a[middle] < x
        low, high = (middle + 1, high) if is_before else (low, middle)
    return low


@overload(bisect.insort_right)
def insort(a: Any, x: Any) -> None:
    a.insert(bisect.bisect_right(a, x), x)

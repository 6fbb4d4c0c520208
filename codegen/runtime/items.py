"""Python's lists and tuples, in place. All of it needs the GIL, and what it reads is borrowed.

The program has checked each index, but another thread may have shortened the list since.
"""

from __future__ import annotations

from jitfront.codegen.runtime import boxes, counts, references
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime import object_layout as py
from jitfront.codegen.runtime.machine import c, c_int, inline, optimised, stack, word

LIST, TUPLE, EITHER = range(3)

_ALWAYS_KEPT = 64  # items of room that a list is not asked to give back
_FEW = 16


@inline
def _items_of(holder: int, kind: int) -> int:
    is_list = word[word[holder + at.TYPE] + at.TYPE_FLAGS] & at.IS_LIST if kind == EITHER else kind == LIST
    start: int = word[holder + at.LIST_ITEMS] if is_list else holder + at.TUPLE_ITEMS
    return start


@optimised
def read(holder: int, index: int, default: int, kind: int) -> int:
    item: int = word[_items_of(holder, kind), index] if index < word[holder + at.LENGTH] else default
    return item


@optimised
def write(frame: int, holder: int, index: int, value: int, form: int) -> int:
    if index >= word[holder + at.LENGTH]:
        return _out_of_range()
    return boxes.put(frame, word[holder + at.LIST_ITEMS] + 8 * index, value, form)


def _out_of_range() -> int:
    c.PyErr_SetString(word[c.PyExc_IndexError], "list assignment index out of range")
    return 0


@optimised
def append(frame: int, holder: int, value: int, form: int) -> int:
    item, length = boxes.box(frame, value, form), word[holder + at.LENGTH]
    if (form != boxes.OBJECT and not item) or length >= word[holder + py.LIST_ROOM]:
        return _append_growing(holder, item)
    word[word[holder + at.LIST_ITEMS], length] = item
    word[holder + at.LENGTH] = length + 1
    return 1


def _append_growing(holder: int, item: int) -> int:
    failed = not item or c_int.PyList_Append(holder, item)
    c.Py_DecRef(item)
    return not failed


@optimised
def pop(frame: int, holder: int) -> int:
    last = word[holder + at.LENGTH] - 1
    if last < 0 or _is_too_roomy(holder, last):
        return _pop_slowly(frame, holder, last)
    word[holder + at.LENGTH] = last
    references.drop(frame, word[word[holder + at.LIST_ITEMS], last])
    return 1


def _pop_slowly(frame: int, holder: int, last: int) -> int:
    if last < 0:
        c.PyErr_SetString(word[c.PyExc_IndexError], "pop from empty list")
        return 0
    return splice(frame, holder, last, last + 1, c._Py_NoneStruct)


@inline
def _is_too_roomy(holder: int, length: int) -> int:
    room: int = word[holder + py.LIST_ROOM]
    return room > 2 * length + _ALWAYS_KEPT


def _fit(holder: int, length: int) -> int:
    """Give a list room for so many items, and an eighth more. 0 if there is no memory, but nothing is raised."""
    room = length + (length >> 3) + _FEW
    places: int = c.PyMem_Realloc(word[holder + at.LIST_ITEMS], 8 * room)
    if places:
        word[holder + at.LIST_ITEMS] = places
        word[holder + py.LIST_ROOM] = room
    return places


@optimised
def splice(frame: int, holder: int, start: int, stop: int, source: int) -> int:
    """Returns about how much work that was, or 0 if it failed."""
    if source == holder:
        return _splice_itself(frame, holder, start, stop)
    length: int = word[holder + at.LENGTH]
    first = min(start, length)
    end = max(first, min(stop, length))
    removed, added = end - first, 0 if source == c._Py_NoneStruct else word[source + at.LENGTH]
    new_length, nearby = length - removed + added, stack(_FEW)
    if new_length > word[holder + py.LIST_ROOM] and not _fit(holder, new_length):
        return _no_memory()
    old = nearby if removed <= _FEW else c.PyMem_Malloc(8 * removed)
    if not old:
        return _no_memory()
    places = word[holder + at.LIST_ITEMS] + 8 * first
    c.memcpy(old, places, 8 * removed)
    if added != removed and end < length:
        c.memmove(places + 8 * added, places + 8 * removed, 8 * (length - end))
    new = added and _items_of(source, EITHER)
    for index in range(added):
        counts.retain(word[new, index])
        word[places, index] = word[new, index]
    word[holder + at.LENGTH] = new_length
    if _is_too_roomy(holder, new_length):
        _fit(holder, new_length)
    for index in range(removed - 1, -1, -1):  # only now, since a finaliser may look at the list
        references.drop(frame, word[old, index])
    if old != nearby:
        c.PyMem_Free(old)
    return 1 + added + length - first


def _splice_itself(frame: int, holder: int, start: int, stop: int) -> int:
    copy = c.PyList_AsTuple(holder)
    work: int = copy and splice(frame, holder, start, stop, copy)
    c.Py_DecRef(copy)
    return work


def _no_memory() -> int:
    c.PyErr_NoMemory()
    return 0


@optimised
def swap(holder: int, first: int, second: int) -> int:
    if max(first, second) < word[holder + at.LENGTH]:
        places = word[holder + at.LIST_ITEMS]
        item = word[places, first]
        word[places, first] = word[places, second]
        word[places, second] = item
    return 1

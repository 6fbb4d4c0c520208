"""Python's lists and tuples, in place. All of it needs the GIL, and what it reads is borrowed.

The program has checked each index, but another thread may have shortened the list since.
"""

from __future__ import annotations

from jitfront.codegen.runtime import boxes, counts, finalisers, references
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime import object_layout as py
from jitfront.codegen.runtime.machine import c, c_int, inline, optimised, word

LIST, TUPLE, EITHER = range(3)

_ALWAYS_KEPT = 64  # items of room that a list is not asked to give back


@optimised
def read(holder: int, index: int, default: int, kind: int) -> int:
    is_list = word[word[holder + at.TYPE] + at.TYPE_FLAGS] & at.IS_LIST if kind == EITHER else kind == LIST
    if index >= word[holder + at.LENGTH]:
        return default
    item: int = word[word[holder + at.LIST_ITEMS] if is_list else holder + at.TUPLE_ITEMS, index]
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
        return _pop_shrinking(frame, holder, last)
    word[holder + at.LENGTH] = last
    references.drop(frame, word[word[holder + at.LIST_ITEMS], last])
    return 1


@inline
def _is_too_roomy(holder: int, length: int) -> int:
    room: int = word[holder + py.LIST_ROOM]
    return room > 2 * length + _ALWAYS_KEPT


def _pop_shrinking(frame: int, holder: int, last: int) -> int:
    if last < 0:
        c.PyErr_SetString(word[c.PyExc_IndexError], "pop from empty list")
        return 0
    item = word[word[holder + at.LIST_ITEMS], last]
    counts.retain(item)
    failed = c_int.PyList_SetSlice(holder, last, last + 1, 0)
    references.drop(frame, item)
    return not failed


@optimised
def splice(frame: int, holder: int, start: int, stop: int, source: int) -> int:
    """Returns about how much work that was, or 0 if it failed."""
    length: int = word[holder + at.LENGTH]
    for index in range(start, min(stop, length)):
        item = word[word[holder + at.LIST_ITEMS], index]
        if word[item + at.TYPE] != c.PyFloat_Type and word[item + at.TYPE] != c.PyLong_Type:
            finalisers.look_into(frame, item, not counts.is_unique(item))
    failed = c_int.PyList_SetSlice(holder, start, stop, 0 if source == c._Py_NoneStruct else source)
    return 0 if failed else 1 + max(length - start, 0)


@optimised
def swap(holder: int, first: int, second: int) -> int:
    if max(first, second) < word[holder + at.LENGTH]:
        places = word[holder + at.LIST_ITEMS]
        item = word[places, first]
        word[places, first] = word[places, second]
        word[places, second] = item
    return 1

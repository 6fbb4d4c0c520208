"""The ends of Python's deques, in place. All of it needs the GIL.

A deque is a chain of blocks. What would begin or end a block, or drop an item, is left to CPython's own `method`. An
`end` is 0 for the left one and 1 for the right.
"""

from __future__ import annotations

from jitfront.codegen.runtime import counts
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime import object_layout as py
from jitfront.codegen.runtime.machine import c, inline, optimised, stack, word


@inline
def _items_at(queue: int, end: int) -> int:
    block: int = word[queue + py.DEQUE_BLOCKS, end]
    return block + py.DEQUE_BLOCK_ITEMS


@optimised
def read(queue: int, index: int) -> int:
    """A new reference, or 0 if it raised."""
    length = word[queue + at.LENGTH]
    end = 1 if 2 * index >= length else 0
    place = word[queue + py.DEQUE_PLACES, end] + index - end * (length - 1)
    if index < 0 or index >= length or place < 0 or place >= py.DEQUE_BLOCK_LENGTH:
        found: int = c.PySequence_GetItem(queue, index)
        return found
    item: int = word[_items_at(queue, end), place]
    counts.retain(item)
    return item


@optimised
def add(method: int, queue: int, end: int, item: int) -> int:
    """Negative if it raised."""
    place = word[queue + py.DEQUE_PLACES, end] + 2 * end - 1
    if place < 0 or place >= py.DEQUE_BLOCK_LENGTH or word[queue + at.LENGTH] == word[queue + py.DEQUE_MAXLEN]:
        result = _call(method, queue, item)
        c.Py_DecRef(result)
        return 0 if result else -1
    counts.retain(item)
    word[_items_at(queue, end), place] = item
    _move_end(queue, end, place, 1)
    return 0


@optimised
def take(method: int, queue: int, end: int) -> int:
    """The item's reference, or 0 if it raised."""
    place = word[queue + py.DEQUE_PLACES, end]
    inner = place + 1 - 2 * end
    if inner < 0 or inner >= py.DEQUE_BLOCK_LENGTH or not word[queue + at.LENGTH]:
        return _call(method, queue, 0)
    _move_end(queue, end, inner, -1)
    item: int = word[_items_at(queue, end), place]
    return item


@inline
def _move_end(queue: int, end: int, place: int, growth: int) -> None:
    word[queue + py.DEQUE_PLACES, end] = place
    word[queue + at.LENGTH] += growth
    word[queue + py.DEQUE_CHANGES] += 1


def _call(method: int, queue: int, item: int) -> int:
    arguments = stack(2)
    word[arguments] = queue
    word[arguments, 1] = item
    result: int = c.PyObject_Vectorcall(method, arguments, 2 if item else 1, 0)
    return result

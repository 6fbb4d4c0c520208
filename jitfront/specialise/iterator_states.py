"""Describes a running iterator as data, so that compiled code can take over a loop that Python has begun.

A state is a tuple of a cursor's maker and its items, or else the iterator itself.
"""

from __future__ import annotations

import collections
import itertools
import operator
import sys
from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np

from jitfront.ir.types import MAX_SIZE

ENDED = MAX_SIZE
"""The position of a cursor that has run out, and so stays at its end if the container grows."""

_SEQUENCES = (list, tuple, str, bytes, bytearray, array, np.ndarray)
_RANGES = type(iter(range(0)))
_FORWARDS = {type(iter(x)) for x in ([0], (0,), "a", "\u0100", b"a", bytearray(), array("b"), np.empty(0))}
_BACKWARDS = {type(reversed([])), reversed}
_OVER_TABLES = {type(iter(x)) for x in ({0: 0}.keys(), {0: 0}.values(), {0: 0}.items(), {0})}


# The makers of cursors, which run only if Python needs the iterator


def forwards(sequence: Any, position: int, length: int | None) -> Iterator[Any]:
    """`iter(sequence)` after `position` items. A dict, set or deque must keep its `length`."""
    if position == ENDED:
        return _drained(iter([] if isinstance(sequence, list) else sequence))
    if length not in (None, len(sequence)) and not isinstance(sequence, list):
        return map(_changed_size, [sequence])
    iterator = iter(sequence)
    if hasattr(iterator, "__setstate__"):
        _move(iterator, sequence, position, position)
    else:
        _drained(itertools.islice(iterator, position))
    return iterator  # type: ignore[no-any-return]


def _drained(iterator: Iterator[Any]) -> Iterator[Any]:
    collections.deque(iterator, 0)
    return iterator


def _move(iterator: Any, sequence: Any, index: int, length: int) -> None:
    """`__setstate__` stops at the end of a sequence, so one that has shrunk gets its former `length` for a moment."""
    missing = length - len(sequence) if type(sequence) in (list, bytearray, array) else 0
    if missing > 0:
        sequence.extend([0] * missing)
    iterator.__setstate__(index)
    if missing > 0:
        del sequence[-missing:]


def _changed_size(container: Any) -> None:
    if isinstance(container, collections.deque):
        raise RuntimeError("deque mutated during iteration")
    raise RuntimeError(f"{'Set' if isinstance(container, set) else 'dictionary'} changed size during iteration")


def backwards(sequence: Any, left: int) -> Iterator[Any]:
    """`reversed(sequence)` with `left` items to go."""
    if type(sequence) is range:
        return reversed(sequence[:left])
    iterator = reversed(sequence)
    if type(sequence) is collections.deque:
        _drained(itertools.islice(iterator, max(len(sequence) - left, 0)))
    else:
        _move(iterator, sequence, left - 1, left)
    return iterator  # type: ignore[no-any-return]


# States


def state_of(iterator: Any) -> Any:
    """For an iterator that only the caller's variable holds. The program could see another one move on."""
    return (_state(iterator) if sys.getrefcount(iterator) <= _ONE_VARIABLE else None) or iterator


def _state(iterator: Any) -> tuple[Any, ...] | None:
    if type(cls := type(iterator)) is not type:  # it may not be hashable
        return None
    if cls is _RANGES:
        _, (whole,), position = iterator.__reduce__()
        rest = whole[position:]
        return (range, rest.start, rest.stop) if rest.step == 1 else (range, rest.start, rest.stop, rest.step)
    if cls in _FORWARDS or cls in _BACKWARDS:
        _, (sequence, *_), *position = iterator.__reduce__()
        if not any(type(sequence) is x for x in _SEQUENCES) or not position:
            return None
        return (forwards, sequence, position[0]) if cls in _FORWARDS else (backwards, sequence, position[0] + 1)
    if cls is not enumerate and cls is not zip:
        return None
    _, parts, *is_strict = iterator.__reduce__()
    if cls is enumerate:
        is_shared = sys.getrefcount(parts[0]) > _IN_ENUMERATE
        return (enumerate, inner, parts[1]) if not is_shared and (inner := _state(parts[0])) else None
    states = [_state(parts[k]) if sys.getrefcount(parts[k]) <= _IN_ZIP else None for k in range(len(parts))]
    return (zip, *states) if states and all(states) and not is_strict else None


def reopen(state: Any) -> Any:
    """The iterator. The library makes a cursor of this."""
    if type(state) is not tuple:
        return state
    maker, *items = state
    if maker is range:
        return iter(range(*items))
    if maker is zip:
        return zip(*map(reopen, items))
    if maker is enumerate:
        return enumerate(reopen(items[0]), items[1])
    return forwards(items[0], items[1], None) if maker is forwards else backwards(*items)


def remaining(state: Any) -> int | None:
    """About how many items are left, if that can be told without running the user's code."""
    if type(state) is not tuple:
        return operator.length_hint(state) if any(type(state) is x for x in _OVER_TABLES) else None
    maker, *items = state
    if maker is zip or maker is enumerate:
        return min(remaining(inner) or 0 for inner in items if type(inner) is tuple)
    if maker is range:
        return len(range(*items))
    return max(len(items[0]) - items[1], 0) if maker is forwards else int(items[1])


def _count(iterator: Any) -> int:
    return sys.getrefcount(iterator)


def _counts() -> tuple[int, int, int]:
    """What the tests above find for an iterator that is not shared. That differs between versions of CPython."""
    own = [iter(())]  # as on the value stack. Python 3.14 would lend a variable's reference to the call.
    numbered: Any = enumerate(())
    zipped: Any = zip(())
    in_enumerate, in_zip = numbered.__reduce__()[1], zipped.__reduce__()[1]
    return _count(own[0]), sys.getrefcount(in_enumerate[0]), sys.getrefcount(in_zip[0])


_ONE_VARIABLE, _IN_ENUMERATE, _IN_ZIP = _counts()

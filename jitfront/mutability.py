"""`mutable`: marks a value as a run-time input.

The mark is kept beside the value, which stays the very object that it was. So plain Python sees no difference, writes
reach the caller, and a warm call pays nothing.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Hashable
from types import FrameType
from typing import Any, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")

MAX_NESTING = 16


class _Mark(NamedTuple):
    value: Any
    dynamic_len: bool
    frame: Hashable
    """For a value that all of Python shares, such as 3: the frame whose calls the mark is for."""


_marks: dict[int, _Mark] = {}
_lock = threading.Lock()
_sweep_at = 0


def mutable(value: T, dynamic_len: bool = False) -> T:
    """Make the ints, bools and sizes in `value` run-time inputs from the first call, and return it.

    With `dynamic_len`, all lengths of a list or tuple share one compilation.
    """
    if type(dynamic_len) is not bool:
        raise TypeError(f"mutable()'s dynamic_len must be True or False, not {dynamic_len!r}")
    if dynamic_len and not isinstance(value, list | tuple):
        raise TypeError(f"mutable() with dynamic_len takes a list or a tuple, not {type(value).__name__}")
    kind = _kind(value, "value", 0)
    if dynamic_len and len(kinds := dict.fromkeys(kind[1:])) > 1:
        shown = " and ".join(map(_shown, list(kinds)[:2]))
        raise TypeError(f"mutable() with dynamic_len needs items of one type, dtype and rank, not {shown}")
    shared = (isinstance(value, int) and -5 <= value <= 256) or (type(value) is tuple and not value)
    _remember(_Mark(value, dynamic_len, _frame_key(sys._getframe(1)) if shared else None))
    return value


def _kind(value: Any, where: str, depth: int) -> tuple[Any, ...]:
    if type(value) in (bool, int, float, complex) or isinstance(value, np.number | np.bool_):
        return (type(value).__name__,)
    if type(value) is np.ndarray and value.dtype.kind in "biufc":
        return (f"{value.ndim}-d {value.dtype} array",)
    if not isinstance(value, tuple) and type(value) not in (list, dict):
        found = f"an array of {value.dtype}" if type(value) is np.ndarray else type(value).__name__
        raise TypeError(f"mutable() takes numbers, arrays, and tuples, lists and dicts of them, but {where} is {found}")
    if depth == MAX_NESTING:
        raise TypeError(f"mutable() takes containers nested at most {MAX_NESTING} deep, and none that holds itself")
    name = type(value).__name__
    if not isinstance(value, dict) and len(classes := set(map(type, value))) == 1 and classes <= {int, float}:
        return name, _kind(value[0], where, depth)
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return name, *dict.fromkeys(_kind(item, f"{where}[{key!r}]", depth + 1) for key, item in items)


def _shown(kind: tuple[Any, ...]) -> str:
    return f"{kind[0]} of {', '.join(map(_shown, kind[1:]))}" if kind[1:] else str(kind[0])


def _frame_key(frame: FrameType) -> Hashable:
    return id(frame), id(frame.f_code)


def _remember(mark: _Mark) -> None:
    """Lists and tuples take no weak references, so marks hold their values, and go once nothing else does."""
    global _sweep_at
    _marks[id(mark.value)] = mark
    if len(_marks) >= _sweep_at and _lock.acquire(blocking=False):
        try:
            alone = _references(_Mark([], False, None))
            frames = {old.frame for old in list(_marks.values())} - {None, mark.frame}
            ended = frames and frames - _running_frames()
            for key, old in list(_marks.items()):
                if _references(old) <= alone or old.frame in ended:
                    del _marks[key]
            _sweep_at = len(_marks) * 3 // 2 if len(_marks) > 16 else 0
        finally:
            _lock.release()


def _references(mark: _Mark) -> int:
    return sys.getrefcount(mark.value)


def _running_frames() -> set[Hashable]:
    """The loop ends with `frame` None. If it held this very frame, that cycle would keep all callers' frames."""
    keys: set[Hashable] = set()
    frame: FrameType | None
    for frame in sys._current_frames().values():
        while frame is not None:
            keys.add(_frame_key(frame))
            frame = frame.f_back
    return keys


def is_marked(value: Any) -> bool:
    return (mark := _marks.get(id(value))) is not None and (mark.frame is None or mark.frame in _running_frames())


def has_dynamic_length(value: Any) -> bool:
    return is_marked(value) and _marks.get(id(value), _Mark(None, False, None)).dynamic_len

"""The reference count of an object, for code that holds the GIL. `references.py` has the releases that may free one."""

from __future__ import annotations

from jitfront.codegen.runtime import object_layout as py
from jitfront.codegen.runtime.machine import inline, int32, optimised, word


@inline
def is_unique(value: int) -> int:
    count: int = int32[value] if py.HAS_IMMORTALS else word[value]
    return count == 1


@inline
def _add(value: int, step: int) -> None:
    if not py.HAS_IMMORTALS or int32[value] >= 0:
        word[value] += step


@inline
@optimised
def retain(value: int) -> None:
    _add(value, 1)


@inline
def release_shared(value: int) -> None:
    """For an object that something else holds too."""
    _add(value, -1)

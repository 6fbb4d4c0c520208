"""Reference counts of Python's objects, for code that holds the GIL."""

from __future__ import annotations

from jitfront.codegen.runtime import finalisers
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime import object_layout as py
from jitfront.codegen.runtime.machine import c, inline, int32, optimised, word

CAREFUL_DROPS = 256
"""A call's first drops look into an object even if it survives, since compiled code may be all that still holds it.

That is too slow for a long loop. Later drops see only a survivor's own finaliser, and releases look at what they free.
"""
_DROPS_PER_LOOK = 8


@inline
def is_unique(value: int) -> int:
    count: int = int32[value] if py.HAS_IMMORTALS else word[value]
    return count == 1


@inline
def _count(value: int, step: int) -> None:
    if not py.HAS_IMMORTALS or int32[value] >= 0:
        word[value] += step


@inline
@optimised
def retain(value: int) -> None:
    _count(value, 1)


@inline
def release_shared(value: int) -> None:
    """For an object that something else holds too."""
    _count(value, -1)


@inline
@optimised
def release(frame: int, value: int) -> None:
    """For a reference that compiled code holds."""
    if is_unique(value):
        free(frame, value)
    else:
        release_shared(value)


@optimised
def free(frame: int, value: int) -> None:
    if word[frame + at.DROPS] >= CAREFUL_DROPS:
        finalisers.look_into(frame, value, 0)
    c.Py_DecRef(value)


@inline
def drop(frame: int, value: int) -> None:
    """For a reference that a write has taken out of its holder. It tells `may_finalise` what may come of that."""
    if is_unique(value) or word[frame + at.DROPS] < CAREFUL_DROPS or word[word[value + at.TYPE] + py.FINALISER]:
        drop_carefully(frame, value)
    else:
        release_shared(value)


@optimised
def drop_carefully(frame: int, value: int) -> None:
    cls = word[value + at.TYPE]
    word[frame + at.DROPS] += 1
    if cls != c.PyFloat_Type and cls != c.PyLong_Type and cls != c.PyBool_Type and value != c._Py_NoneStruct:
        word[frame + at.DROPS] += _DROPS_PER_LOOK
        finalisers.look_into(frame, value, not is_unique(value))
    c.Py_DecRef(value)

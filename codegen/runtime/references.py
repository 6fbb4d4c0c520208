"""Releases Python's objects, and notices those with finalisers, for code that holds the GIL."""

from __future__ import annotations

from jitfront.codegen.runtime import finalisers, spares
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime import object_layout as py
from jitfront.codegen.runtime.counts import is_unique, release_shared
from jitfront.codegen.runtime.machine import c, inline, optimised, word

CAREFUL_DROPS = 256
"""A call's first drops look into an object even if it survives, since compiled code may be all that still holds it.

That is too slow for a long loop. Later drops see only a survivor's own finaliser, and releases look at what they free.
"""
_DROPS_PER_LOOK = 8


@inline
@optimised
def release(frame: int, value: int) -> None:
    """For a reference that compiled code holds. A call that has taken a side exit leaves its results null."""
    if not value:
        return
    if is_unique(value):
        free(frame, value)
    else:
        release_shared(value)


@optimised
def free(frame: int, value: int) -> None:
    if not spares.keep(frame, value):
        if word[frame + at.DROPS] >= CAREFUL_DROPS and not _is_atom(value):
            finalisers.look_into(frame, value, 0)
        c.Py_DecRef(value)


@inline
def _is_atom(value: int) -> int:
    cls = word[value + at.TYPE]
    is_number: int = cls == c.PyFloat_Type or cls == c.PyLong_Type or cls == c.PyBool_Type
    return is_number or value == c._Py_NoneStruct


@inline
def drop(frame: int, value: int) -> None:
    """For a reference that a write has taken out of its holder. It tells `may_finalise` what may come of that."""
    if is_unique(value) or word[frame + at.DROPS] < CAREFUL_DROPS or word[word[value + at.TYPE] + py.FINALISER]:
        drop_carefully(frame, value)
    else:
        release_shared(value)


@optimised
def drop_carefully(frame: int, value: int) -> None:
    is_careful = word[frame + at.DROPS] < CAREFUL_DROPS
    word[frame + at.DROPS] += 1
    if (is_careful or not is_unique(value)) and not _is_atom(value):
        word[frame + at.DROPS] += _DROPS_PER_LOOK
        finalisers.look_into(frame, value, not is_unique(value))
    release(frame, value)

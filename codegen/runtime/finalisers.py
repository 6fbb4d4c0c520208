"""Finds out whether freeing an object may run Python code."""

from __future__ import annotations

from jitfront.codegen.runtime import frames, objects
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime.machine import c, call, provided, stack, word

VISITS_LEFT, DEPTH = range(2)
QUIET, NOISY, ENOUGH = range(3)
DEEPEST = 64
SURVIVOR_VISITS = 16  # a look at all that a lasting object holds could cost far more than the write


def may_finalise(frame: int, value: int) -> int:
    cls = word[value + at.TYPE]
    if cls != c.PyFloat_Type and cls != c.PyLong_Type:
        frames.hold_gil(frame)
        search = stack(2)
        word[search, VISITS_LEFT] = SURVIVOR_VISITS if word[value] > 2 else at.NEVER  # its holder's and the caller's
        word[search, DEPTH] = 0
        if _inspect(value, search) == NOISY:
            word[frame + at.FINALISED] = 1
    finalised: int = word[frame + at.FINALISED]
    return finalised


def _inspect(value: int, search: int) -> int:
    """For an object that is freed, along with those that only it holds."""
    cls = word[value + at.TYPE]
    if objects.type_flags(value) & at.IS_TYPE:
        return QUIET
    weak_references = word[cls + at.TYPE_WEAK_REFERENCES]
    if c.PyType_GetSlot(cls, at.FINALISE_SLOT) or (weak_references and word[value + weak_references]):
        return NOISY
    if cls == provided.ndarray:
        if word[word[value + at.ARRAY_DTYPE] + at.DTYPE_FLAGS] & at.HOLDS_OBJECTS:
            return NOISY
        return _visit(word[value + at.ARRAY_BASE], search) if word[value + at.ARRAY_BASE] else QUIET
    traverse = c.PyType_GetSlot(cls, at.TRAVERSE_SLOT)
    if not traverse:
        return QUIET
    word[search, DEPTH] += 1
    # `traverse` returns a C int, so only the low bits of the word count.
    outcome: int = NOISY if word[search, DEPTH] > DEEPEST else call(traverse, value, _visit, search) & 3
    word[search, DEPTH] -= 1
    return outcome


def _visit(value: int, search: int) -> int:
    word[search, VISITS_LEFT] -= 1
    if word[search, VISITS_LEFT] < 0:
        return ENOUGH
    if word[value] == 1:
        return _inspect(value, search)
    # It may be held only by other objects that are freed too.
    return NOISY if c.PyType_GetSlot(word[value + at.TYPE], at.FINALISE_SLOT) else QUIET

"""Finds out whether freeing an object may run Python code."""

from __future__ import annotations

from jitfront.codegen.runtime import frames, objects
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime import object_layout as py
from jitfront.codegen.runtime.machine import c, call, optimised, provided, stack, word

VISITS_LEFT, DEPTH = range(2)
QUIET, NOISY, ENOUGH = range(3)
DEEPEST = 64
SURVIVOR_VISITS = 16  # a look at all that a lasting object holds could cost far more than the write


def may_finalise(frame: int, value: int) -> int:
    cls = word[value + at.TYPE]
    if cls != c.PyFloat_Type and cls != c.PyLong_Type:
        frames.hold_gil(frame)
        look_into(frame, value, word[value] > 2)  # its holder's reference and the caller's
    finalised: int = word[frame + at.FINALISED]
    return finalised


@optimised
def look_into(frame: int, value: int, survives: int) -> None:
    """Note it in the frame if freeing the object would run Python."""
    search = stack(2)
    word[search, VISITS_LEFT] = SURVIVOR_VISITS if survives else at.NEVER
    word[search, DEPTH] = 0
    if _inspect(value, search) == NOISY:
        word[frame + at.FINALISED] = 1


@optimised
def _inspect(value: int, search: int) -> int:
    """For an object that is freed, along with those that only it holds."""
    cls = word[value + at.TYPE]
    if objects.type_flags(value) & at.IS_TYPE:
        return QUIET
    weak_references = word[cls + at.TYPE_WEAK_REFERENCES]
    if word[cls + py.FINALISER] or (weak_references and word[value + weak_references]):
        return NOISY
    if cls == provided.ndarray:
        if word[word[value + at.ARRAY_DTYPE] + at.DTYPE_FLAGS] & at.HOLDS_OBJECTS:
            return NOISY
        return _visit(word[value + at.ARRAY_BASE], search) if word[value + at.ARRAY_BASE] else QUIET
    traverse = word[cls + py.TRAVERSE]
    if not traverse:
        return QUIET
    word[search, DEPTH] += 1
    # `traverse` returns a C int, so only the low bits of the word count.
    outcome: int = NOISY if word[search, DEPTH] > DEEPEST else call(traverse, value, _visit, search) & 3
    word[search, DEPTH] -= 1
    return outcome


@optimised
def _visit(value: int, search: int) -> int:
    word[search, VISITS_LEFT] -= 1
    if word[search, VISITS_LEFT] < 0:
        return ENOUGH
    if word[value] == 1:
        return _inspect(value, search)
    # It may be held only by other objects that are freed too.
    return NOISY if word[word[value + at.TYPE] + py.FINALISER] else QUIET

"""Converts between Python's ints and several words, lowest first, of which the last has the sign."""

from __future__ import annotations

from jitfront.codegen.runtime import frames
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime.machine import c, c_int, word


def unbox(frame: int, value: int, words: int, count: int) -> int:
    """Whether the object is an `int` that fits."""
    if word[value + at.TYPE] != c.PyLong_Type:
        return 0
    frames.hold_gil(frame)
    if c_int._PyLong_AsByteArray(value, words, 8 * count, 1, 1, 1):  # only Python 3.13 and later read the last argument
        c.PyErr_Clear()
        return 0
    return 1

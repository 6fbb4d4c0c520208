"""Converts between Python's ints and several words, lowest first, of which the last has the sign."""

from __future__ import annotations

from jitfront.codegen.runtime import frames
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime import object_layout as py
from jitfront.codegen.runtime.machine import c, c_int, int32, optimised, stack, word

_MOST_WORDS = 4
_THREE_DIGITS = 3 << 3 if py.INTS_ARE_TAGGED else 3  # and a positive sign


@optimised
def unbox(frame: int, value: int, words: int, count: int) -> int:
    """Whether the object is an `int` that fits. The words, of which there are at least two, start as 0."""
    if word[value + at.TYPE] != c.PyLong_Type:
        return 0
    if word[value + py.INT_SIZE] == _THREE_DIGITS:  # as nearly all of 64 random bits have
        digits = value + py.INT_DIGITS
        word[words] = int32[digits] | int32[digits, 1] << py.DIGIT_BITS | int32[digits, 2] << 2 * py.DIGIT_BITS
        word[words, 1] = int32[digits, 2] >> 64 - 2 * py.DIGIT_BITS
        return 1
    frames.hold_gil(frame)
    if c_int._PyLong_AsByteArray(value, words, 8 * count, 1, 1, 1):  # only Python 3.13 and later read the last argument
        c.PyErr_Clear()
        return 0
    return 1


@optimised
def box(pairs: int, count: int, operands: int) -> int:
    """For each word there is a pair: 0 and its place among the operands, or 1 and the word itself."""
    words = stack(_MOST_WORDS)
    for k in range(count):
        given = word[pairs, 2 * k + 1]
        word[words, k] = given if word[pairs, 2 * k] else word[operands + given]
    if not word[words, 1] and (count == 2 or (count == 3 and not word[words, 2])):
        result: int = c.PyLong_FromUnsignedLongLong(word[words])
    else:
        result = c._PyLong_FromByteArray(words, 8 * count, 1, 1)
    return result

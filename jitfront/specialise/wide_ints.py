"""Wide ints: Python ints that may need more than 64 bits, such as the state of a hash or of a random generator.

One is a `Virtual` of two or three i64 *words*, lowest first, of which the last has the sign. So it passes through
loops, lists and calls as a tuple would. `library/language/wide_arithmetic.py` computes with them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from jitfront.ir import ops
from jitfront.ir.builder import Builder, as_value
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL, I64
from jitfront.ir.words import from_words, word_at, words_for
from jitfront.specialise.values import Abstract, Const, Scalar, Virtual, class_of, python_number

MAX_WORDS = 3
"""Enough for 128 bits and a sign. A larger int is a Python object."""


def wide_int(words: Iterable[Value]) -> Virtual:
    return Virtual(from_words, tuple(map(python_number, words)))


def width(value: Abstract) -> int:
    """How many words an int has. 0 for anything else, and for an int that native code cannot hold."""
    if type(value) is Virtual:
        return len(value.items) if value.maker is from_words else 0
    if type(value) is Const and type(value.value) is int:
        return count if (count := words_for(value.value, value.value)) <= MAX_WORDS else 0
    return int(type(value) is Scalar and class_of(value) is int)


def is_wide(value: Abstract) -> bool:
    return width(value) > 1


def words_of(value: Abstract) -> list[Value]:
    if isinstance(value, Const):
        return [as_value(word_at(value.value, place)) for place in range(words_for(value.value, value.value))]
    if isinstance(value, Virtual):
        return [word for item in value.items for word in words_of(item)]
    assert isinstance(value, Scalar)
    return [value.value]


def extended(value: Abstract, count: int, sign_of: Callable[[Value], Value]) -> Virtual:
    """An int in `count` words. `sign_of(word)` gives 0 or -1, where the word's range does not."""
    words = words_of(value)
    if missing := count - len(words):
        top = words[-1]
        words += [as_value(0) if top.low >= 0 else as_value(-1) if top.high < 0 else sign_of(top)] * missing
    return wide_int(words)


def sign_word(b: Builder, word: Value) -> Value:
    return b.bounded(b.apply("right_shift", word, 63), -1, 0)


def unboxed(b: Builder, found: Value, count: int, require: Callable[[Value], None]) -> Virtual:
    """The object, which `require` is to make sure is an int of at most `count` words."""
    fits, *words = b.emit(ops.UnboxWords(found), BOOL, *[I64] * count).results
    require(fits)
    return wide_int(words)

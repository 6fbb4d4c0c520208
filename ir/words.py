"""Ints as *words*: signed numbers of 64 bits, lowest first, in two's complement. Only the last one's sign counts."""

from __future__ import annotations

import operator

_MASK = 2**64 - 1


def words_for(low: int, high: int) -> int:
    """How many words hold every int in this range."""
    return max(high, ~low, 0).bit_length() // 64 + 1


def word_at(number: int, place: int) -> int:
    return ((number >> 64 * place) + 2**63 & _MASK) - 2**63


def from_words(*words: int) -> int:
    number = words[-1]
    for word in words[-2::-1]:
        number = number << 64 | word & _MASK
    return number


def wide_word(name: str, split: int, place: int, *words: int) -> int:
    """The value of `ops.WideWord`."""
    a, b = from_words(*words[:split]), from_words(*words[split:])
    if name.endswith("shift"):
        b = min(b & _MASK, 64 * (split + place + 1))
    return word_at(getattr(operator, name)(a, b or int(name in ("floordiv", "mod"))), place)

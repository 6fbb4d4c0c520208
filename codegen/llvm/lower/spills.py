"""Gives a fixed place in memory to each value that many side exits need.

It is stored there once, where it is defined, and the exits' tables name that place. Otherwise each exit would store
all the variables, which can be most of a function's code.
"""

from __future__ import annotations

from collections import Counter

from jitfront.codegen.llvm.lower.values import byte_size
from jitfront.ir import ops
from jitfront.ir.graph import Constant, Op, Value
from jitfront.ir.types import OBJECT

_LEAST_EXITS = 3


class Spills:
    def __init__(self, statements: list[Op]) -> None:
        exits = (op for op in statements if isinstance(op, (ops.Failure, ops.Outdated)))
        mentions = Counter(value for op in exits for value in dict.fromkeys(filter(_has_words, op.operands)))
        self.places: dict[Value, int] = {}  # in bytes
        self.stored: set[Value] = set()  # a value from a tight loop is not: its exits store it
        self.size = 0
        for value, count in mentions.items():
            if count >= _LEAST_EXITS:
                self.places[value] = self.size
                self.size += byte_size(value.type)


def _has_words(value: Value) -> bool:
    """A constant object has none, since a table names it."""
    return type(value) is not Constant or value.type is not OBJECT

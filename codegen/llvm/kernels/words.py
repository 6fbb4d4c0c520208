"""Arithmetic on sizes, strides and conditions that folds constants and gives equal expressions one name."""

from __future__ import annotations

import operator
from collections import ChainMap
from collections.abc import Callable, Iterable

from jitfront.codegen.llvm.emit import Function, Val, integer

Word = Val | int

ZERO, ONE = integer(0), integer(1)
TRUE, FALSE = integer(1, "i1"), integer(0, "i1")

_FOLDS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "udiv": operator.floordiv,
    "srem": lambda a, b: a % b if a >= 0 else -(-a % b),
    "icmp eq": operator.eq,
    "icmp slt": operator.lt,
    "icmp sle": operator.le,
}


class Words:
    """Reuses what it, or `outer`, has emitted: so the code of `outer` must come before its own on every path."""

    def __init__(self, function: Function, outer: Words | None = None) -> None:
        self.function = function
        self._made: ChainMap[str, Val] = outer._made.new_child() if outer else ChainMap()

    def emit(self, type: str, text: str) -> Val:
        if text not in self._made:
            self._made[text] = self.function.value(type, text)
        return self._made[text]

    def _binary(self, opcode: str, a: Word, b: Word) -> Val:
        a, b = word(a), word(b)
        type = "i1" if opcode.startswith("icmp") else "i64"
        if a.number is not None and b.number is not None:
            return integer(_FOLDS[opcode](a.number, b.number), type)
        return self.emit(type, f"{opcode} {a}, {b.text}")

    def add(self, a: Word, b: Word) -> Val:
        a, b = _canonical(a, b)
        return a if b == ZERO else self._binary("add", a, b)

    def subtract(self, a: Word, b: Word) -> Val:
        a, b = word(a), word(b)
        return ZERO if a == b else a if b == ZERO else self._binary("sub", a, b)

    def multiply(self, a: Word, b: Word) -> Val:
        a, b = _canonical(a, b)
        return ZERO if ZERO in (a, b) else a if b == ONE else self._binary("mul", a, b)

    def product(self, factors: Iterable[Word]) -> Val:
        result = ONE
        for factor in factors:
            result = self.multiply(result, factor)
        return result

    def divide_up(self, a: Word, b: Word) -> Val:
        """For positive numbers."""
        return word(a) if word(b) == ONE else self._binary("udiv", self.add(a, self.subtract(b, 1)), b)

    def modulo(self, a: Word, b: Word) -> Val:
        """Python's `a % b`, for a positive `b`."""
        rest = self._binary("srem", a, b)
        return self.add(rest, self.select(self.less(rest, 0), b, 0))

    def round_down(self, a: Word, power_of_two: int) -> Val:
        return self._binary("and", a, -power_of_two)

    def minimum(self, a: Word, b: Word) -> Val:
        return self.select(self.less(a, b), a, b)

    def maximum(self, a: Word, b: Word) -> Val:
        return self.select(self.less(a, b), b, a)

    def equal(self, a: Word, b: Word) -> Val:
        return TRUE if word(a) == word(b) else self._binary("icmp eq", a, b)

    def less(self, a: Word, b: Word) -> Val:
        return FALSE if word(a) == word(b) else self._binary("icmp slt", a, b)

    def at_most(self, a: Word, b: Word) -> Val:
        return TRUE if word(a) == word(b) else self._binary("icmp sle", a, b)

    def select(self, condition: Val, a: Word, b: Word) -> Val:
        a, b = word(a), word(b)
        if condition.number is not None or a == b:
            return a if condition.number else b
        return self.emit(a.type, f"select {condition}, {a}, {b}")

    def all(self, conditions: Iterable[Val]) -> Val:
        return self._join("and", TRUE, FALSE, conditions)

    def any(self, conditions: Iterable[Val]) -> Val:
        return self._join("or", FALSE, TRUE, conditions)

    def _join(self, opcode: str, neutral: Val, decisive: Val, conditions: Iterable[Val]) -> Val:
        result = neutral
        for condition in conditions:
            if condition == decisive:
                return decisive
            if condition not in (neutral, result):
                result = condition if result == neutral else self.emit("i1", f"{opcode} {result}, {condition.text}")
        return result


def word(value: Word) -> Val:
    return integer(value) if isinstance(value, int) else value


def _canonical(a: Word, b: Word) -> list[Val]:
    return sorted((word(a), word(b)), key=lambda x: (x.number is not None, x == ZERO, x == ONE, len(x.text), x.text))

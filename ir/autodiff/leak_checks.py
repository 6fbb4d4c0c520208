"""The tests that `leaks.py` leaves to run time, since they depend on which objects are the same."""

from __future__ import annotations

import gc
from collections import defaultdict, deque
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.errors import GradientError
from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.builder import reference
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL, OBJECT

_STEPS, _FEW = 4, 16  # for `_refers_to`


class Overlaps:
    """At run time: the arrays that a call writes, and those that lead to its result, by the owner of their memory."""

    def __init__(self) -> None:
        self._written: dict[int, dict[int, tuple[Any, tuple[str, int]]]] = defaultdict(dict)
        self._read: dict[int, dict[int, Any]] = defaultdict(dict)

    def add(self, array: Any, written_at: Any, is_read: bool) -> None:
        owner = array
        while getattr(owner, "base", None) is not None:
            owner = owner.base
        written, read = self._written[id(owner)], self._read[id(owner)]
        rivals = [
            *(written.values() if is_read else ()),
            *((x, written_at) for x in (read.values() if written_at else ())),
        ]
        for other, place in rivals:
            if np.shares_memory(array, other):
                raise GradientError(Reason.GRADIENT_MEMORY("an array that Python can also reach"), *place)
        if written_at:
            written[id(array)] = array, written_at
        if is_read:
            read[id(array)] = array


def refuse_if(b: ArrayBuilder, condition: Value) -> None:
    with b.when(condition):
        b.emit(ops.Raise.of_call(*map(reference, (_error, *(b.location or ("?", 0))))))


def _error(file: str, line: int) -> GradientError:
    return GradientError(Reason.GRADIENT_RETURNS(), file, line)


def are_same(first: Value, second: Value, b: ArrayBuilder) -> Value:
    return b.emit(ops.Same(first, second), BOOL).result


def is_behind(holder: Value, other: Value, b: ArrayBuilder) -> Value:
    """Whether `other` is the holder, or refers to it."""
    return are_same(b.emit(ops.Box.of_call(reference(_refers_to), other, holder), OBJECT).result, reference(True), b)


def _refers_to(start: object, target: object) -> bool:
    """In a few steps, as an iterator or a bound method does. It stays out of namespaces and of large containers."""
    found: list[Any] = [start]
    for _ in range(_STEPS):
        if any(x is target for x in found):
            return True
        small = (x for x in found if type(x) not in (list, tuple, dict, set, deque) or len(x) <= _FEW)
        found = gc.get_referents(*(x for x in small if not issubclass(type(x), type | ModuleType | FunctionType)))
    return False

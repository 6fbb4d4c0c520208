"""The tests that `leaks.py` leaves to run time, since they depend on which objects are the same."""

from __future__ import annotations

import gc
from collections import defaultdict
from itertools import filterfalse
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.errors import GradientError
from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.builder import reference
from jitfront.ir.graph import Value
from jitfront.user_code import is_library, names_in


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


class Holders:
    """At run time: the objects in which one statement has left a value with a derivative, perhaps under a name."""

    def __init__(self, name: str | None) -> None:
        self._name, self._held = name, dict[int, object]()

    def add(self, holder: object) -> None:
        if gc.is_tracked(holder) or type(holder) is dict:  # or else it holds no objects, and need not be kept alive
            self._held[id(holder)] = holder

    def check(self, given: object, is_call: bool, file: str, line: int) -> None:
        """A read must not be from one of them, and a call must not be given what leads to one."""
        if id(given) in self._held or (is_call and self._held and self._are_behind(given)):
            raise _error(file, line)

    def _are_behind(self, start: object) -> bool:
        """By any number of references, as those of an iterator, a bound method or a generator."""
        found: list[Any] = [start]
        seen: dict[int, object] = {}
        while found and self._held.keys().isdisjoint(map(id, found)):
            new = {id(x): x for x in filter(gc.is_tracked, found) if id(x) not in seen}
            seen |= new
            found = gc.get_referents(*filterfalse(_is_closed, new.values()))
            for function in (x for x in new.values() if type(x) is FunctionType):
                found += _used_by(function)
                if self._name in names_in(function.__code__):
                    found.append(function.__globals__)
        return bool(found)


def refuse_if(b: ArrayBuilder, condition: Value) -> None:
    with b.when(condition):
        b.emit(ops.Raise.of_call(*map(reference, (_error, *(b.location or ("?", 0))))))


def _error(file: str, line: int) -> GradientError:
    return GradientError(Reason.GRADIENT_RETURNS(), file, line)


def _is_closed(x: Any) -> bool:
    """Whether to stay out of it. Functions, modules, their dicts and a library's classes lead to nearly everything."""
    if type(x) is dict:
        return "__spec__" in x or "__builtins__" in x
    return issubclass(type(x), FunctionType | ModuleType) or (issubclass(type(x), type) and is_library(x.__module__))


def _used_by(function: FunctionType) -> list[Any]:
    """What it holds. For the user's also the globals that it mentions, in its own module or in another of theirs."""
    held = [function.__closure__, function.__defaults__, function.__kwdefaults__]
    names = () if is_library(function.__globals__.get("__name__")) else names_in(function.__code__)
    named = list(map(function.__globals__.get, names))
    modules = (x for x in named if type(x) is ModuleType and not is_library(x.__name__))
    return [*held, *named, *(vars(module).get(name) for module in modules for name in names)]

"""Lets a gradient's call start again without doing anything twice.

It has to when Python gives a result of a type that it was not compiled for. The second run gets the recorded results of
the user's calls to Python and of random draws. Writes to objects are taken back, so that it reads what the first did.
"""

from __future__ import annotations

import collections
import functools
import operator
import random
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.errors import GradientError

_earlier: ContextVar[Journal | None] = ContextVar("the run that is being repeated", default=None)
_ABSENT = object()
_CONTAINERS = (list, dict, set, collections.deque)


class CallSite(NamedTuple):
    file: str
    line: int
    is_users: bool
    """Whether the call is the user's own, and not the library's."""

    def refusal(self) -> GradientError:
        return GradientError(Reason.GRADIENT_RESTART(), self.file, self.line)


class _RecordedCall:
    result: Any

    def __init__(self, items: Sequence[Any]) -> None:
        self.items = items
        self.copies = [x.copy() if type(x) in _CONTAINERS else x for x in items]
        self.changed_a_container = False

    def finish(self, result: Any) -> None:
        self.result = result
        for now, before in zip(self.items, self.copies):
            if now is not before:
                pairs = (now.values(), before.values()) if type(now) is dict else (now, before)
                self.changed_a_container |= len(now) != len(before) or any(map(operator.is_not, *pairs))


class Journal:
    """Compiled code makes each call as `keep(prepare(site, function, *arguments)())`, which adds no frame."""

    def __init__(self) -> None:
        self._calls: dict[CallSite, collections.deque[_RecordedCall]] = collections.defaultdict(collections.deque)
        self._undoings: list[Callable[[], object]] = []
        self._irreversible: CallSite | None = None  # the first write that cannot be taken back
        self._open: _RecordedCall | None = None
        earlier = _earlier.get()
        self._replayed = {} if earlier is None else earlier._calls
        if earlier is not None:
            _earlier.set(None)

    def prepare(self, site: CallSite, *call: Any) -> Callable[[], Any]:
        generator = None if site.is_users else _generator_in(call)
        self._open = _RecordedCall(call) if site.is_users or generator is not None else None
        if self._open is not None:
            self._calls[site].append(self._open)
            before = waiting.popleft() if (waiting := self._replayed.get(site)) else None
            if before and (site.is_users or _generator_in(before.items) is generator):
                if before.changed_a_container or not _are_alike(before.copies, list(call)):
                    raise site.refusal()
                return lambda: before.result
        elif undo := _undoing(*call):
            self._undoings.append(undo)
        elif len(call) > 1 and isinstance(call[1], _CONTAINERS):
            self._irreversible = self._irreversible or site
        return functools.partial(call[0], *call[1:])

    def keep(self, result: Any) -> Any:
        if self._open is not None:
            self._open.finish(result)
        return result

    def start_again(self, call: Callable[[], Any]) -> Any:
        if self._irreversible is not None:
            raise self._irreversible.refusal()
        for undo in reversed(self._undoings):
            undo()
        token = _earlier.set(self)
        try:
            return call()
        finally:
            _earlier.reset(token)


def _generator_in(call: Sequence[Any]) -> object:
    owners = getattr(call[0], "__self__", None), *call[1:3]
    return next((x for x in owners if isinstance(x, np.random.Generator | np.random.RandomState | random.Random)), None)


def _undoing(function: Any, target: Any = None, key: Any = None, *_: Any) -> Callable[[], Any] | None:
    """How to take back a call that the library makes, if it is a write of a known kind."""
    if function is list.append:
        return functools.partial(list.pop, target)
    if function is operator.setitem:
        if isinstance(target, list) or key in target:
            return functools.partial(function, target, key, target[key])
        return functools.partial(operator.delitem, target, key)
    if function is setattr or getattr(function, "__name__", None) == "__setattr__":
        try:
            own = getattr(target, "__dict__", None)
            is_slot = own is None or hasattr(type(getattr(type(target), key, None)), "__set__")
            old = object.__getattribute__(target, key) if is_slot or own is None else own.get(key, _ABSENT)
        except (AttributeError, ValueError):  # the latter from an empty cell
            old = _ABSENT
        if old is _ABSENT:
            return functools.partial(object.__delattr__, target, key)
        return functools.partial(function, target, key, old)
    return None


def _are_alike(first: Any, second: Any) -> bool:
    """If not, the first call has changed its argument, or the program has since."""
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, np.ndarray | np.generic | float | complex):
        return bool(np.array_equal(first, second, equal_nan=np.asarray(first).dtype.kind in "fc"))
    if isinstance(first, dict):
        return _are_alike(list(first.items()), list(second.items()))
    if isinstance(first, tuple | list):
        return len(first) == len(second) and all(map(_are_alike, first, second))
    if isinstance(first, FunctionType):
        return bool(first.__code__ == second.__code__)
    return (first == second) is True

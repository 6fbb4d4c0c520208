"""Definitions: a code object with its mode and options. Functions that share one share its code and its counts."""

from __future__ import annotations

import atexit
import collections
import inspect
import threading
import warnings
import weakref
from collections.abc import Hashable
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple, Protocol

from jitfront.codegen.entry import Variants
from jitfront.codegen.interruptions import INNER_LOCKS, LOCK
from jitfront.dispatch.config import JitConfig, Mode
from jitfront.errors import RecompileWarning
from jitfront.signature import Signature

_registering = threading.RLock()
INNER_LOCKS.append(_registering)


class CacheInfo(NamedTuple):
    hits: int
    compiles: int
    entries: int


@dataclass(frozen=True)
class Settings:
    mode: Mode
    config: JitConfig
    compile_once: bool
    signature: Signature | None

    def key(self) -> Hashable:
        return self.mode, self.config, self.compile_once, self.signature and self.signature.key()


class _Cache(Protocol):
    """What a definition needs of a `cache.Cache`."""

    table: Variants
    variants: list[Any]

    def clear(self) -> None: ...


class Definition:
    def __init__(self, function: FunctionType, settings: Settings) -> None:
        self.code, self.settings = function.__code__, settings
        self.namespace = function.__globals__  # so that its id, which is in the key, stays taken
        self.caches: dict[Hashable, _Cache] = {}  # by the value of `hash_args`
        self.compiles = 0
        self.freed = 0  # variants that went with their classes, and so do not count against the limit
        self.causes: list[str] = []  # of each compilation but the first
        self.warned: set[str] = set()
        self.is_part = False  # whether it is a loop or helper that the Python tier has found hot

    @property
    def may_compile_more(self) -> bool:
        return self.compiles - self.freed < self.settings.config.recompile_limit

    def info(self) -> CacheInfo:
        caches = list(self.caches.values())
        entries = sum(not variant.is_repeat for cache in caches for variant in cache.variants)
        return CacheInfo(sum(x.table.hits for x in caches), self.compiles, entries)

    def clear(self) -> None:
        with LOCK:
            for cache in list(self.caches.values()):
                cache.clear()
            self.compiles = self.freed = 0
            self.causes.clear()
            self.warned.clear()

    def warn_once(self, topic: str, message: str, category: type[Warning] = RecompileWarning) -> None:
        if topic not in self.warned:
            self.warned.add(topic)
            if self.is_part and category is RecompileWarning:  # the user did not ask for it to be compiled
                return
            file, line = self.code.co_filename, self.code.co_firstlineno
            text = f"{self.code.co_qualname} ({file}:{line}) {message}"
            warnings.warn_explicit(text, category, file, line, self.namespace.get("__name__"))


_definitions: weakref.WeakValueDictionary[Hashable, Definition] = weakref.WeakValueDictionary()
# An inner function is dropped and made again, and should then find its code. Others rarely are.
_recent_inner: collections.deque[Definition] = collections.deque(maxlen=128)
_recent_outer: collections.deque[Definition] = collections.deque(maxlen=8)
# Or else they keep the user's globals from being finalised, and a file that was left open is never flushed.
atexit.register(_recent_inner.clear)
atexit.register(_recent_outer.clear)


def definition_of(function: FunctionType, settings: Settings) -> Definition:
    key = (id(function.__code__), id(function.__globals__), settings.key())
    with _registering:
        definition = _definitions.get(key) or _definitions.setdefault(key, Definition(function, settings))
        recent = _recent_inner if function.__code__.co_flags & inspect.CO_NESTED else _recent_outer
        if definition in recent:
            recent.remove(definition)
        recent.append(definition)
    return definition


def clear_unfrozen() -> None:
    """For when calls have come to mean something else."""
    with _registering:
        definitions = list(_definitions.values())
    for definition in definitions:
        if not definition.settings.compile_once:
            definition.clear()

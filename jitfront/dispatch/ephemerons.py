"""Lets a class that the program has dropped be freed, along with the variants that were compiled for it.

A variant holds the classes that it guards, so it should last only as long as something else holds them. Python has no
such reference. So for the time of a full collection the class owns the variant, and its cache holds it weakly.
"""

from __future__ import annotations

import enum
import gc
import itertools
import weakref
from collections.abc import Iterable
from typing import Any, Protocol

_KEY = "variants that last as long as this class"
_HEAP_TYPE = 1 << 9


class Holder(Protocol):
    variants: list[Any]

    def install(self, variants: list[Any]) -> None: ...

    def note_freed(self, count: int) -> None: ...


_holders: weakref.WeakSet[Holder] = weakref.WeakSet()
_lent: list[tuple[Holder, list[weakref.ref[Any]]]] = []  # with all the variants that each had, in order
_owners: list[weakref.ref[type]] = []
_collections = itertools.count()


def classes_among(constants: Iterable[object]) -> list[type]:
    found = (type(x) if issubclass(type(x), enum.Enum) else x for x in constants)  # a member holds its class
    return [x for x in found if issubclass(type(x), type) and isinstance(x, type) and x.__flags__ & _HEAP_TYPE]


def watch(holder: Holder) -> None:
    """From now on, lend its variants to their classes during each full collection."""
    _holders.add(holder)
    if _on_collection not in gc.callbacks:
        gc.callbacks.append(_on_collection)


def _on_collection(phase: str, details: dict[str, int]) -> None:
    if details["generation"] == 2 and phase == "start":
        _lend(next(_collections))
    elif details["generation"] == 2:
        take_back()


def _lend(number: int) -> None:
    for holder in list(_holders):
        kept = []
        for variant in holder.variants:
            if nameless := variant.nameless_classes():
                owner = nameless[number % len(nameless)]  # any of them may be the one that was dropped
                _owners.append(weakref.ref(owner))
                _attributes(owner).setdefault(_KEY, []).append(variant)
            else:
                kept.append(variant)
        if len(kept) < len(holder.variants):
            _lent.append((holder, [weakref.ref(variant) for variant in holder.variants]))
            holder.install(kept)


def take_back() -> None:
    """Restore the variants that survive, once the collection has ended or a call has missed during it."""
    while _lent:
        holder, before = _lent.pop()
        survivors = [variant for reference in before if (variant := reference())]
        holder.note_freed(len(before) - len(survivors))
        holder.install([*(variant for variant in holder.variants if variant not in survivors), *survivors])
    while _owners:
        if (owner := _owners.pop()()) is not None:
            _attributes(owner).pop(_KEY, None)


def _attributes(cls: type) -> dict[str, Any]:
    """The dict itself, so that no metaclass is asked and no cache of attributes is cleared."""
    attributes: dict[str, Any] = gc.get_referents(vars(cls))[0]
    return attributes

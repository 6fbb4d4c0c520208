"""Notes the source of all that a compilation looks at. With those, another process can find the same objects."""

from __future__ import annotations

import enum
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar

import numpy as np

from jitfront.specialise.sources import (
    MAX_TUPLE_DEPTH,
    SAMPLE,
    Attribute,
    ClassAttribute,
    Global,
    Imported,
    Item,
    Sample,
    Source,
    TypeOf,
    sample,
)

T = TypeVar("T")

_LEAVES = (type(None), bool, int, float, complex, str, bytes, np.ndarray)  # nothing is read from inside these


def _guessed_values(example: Any, source: Source, depth: int = 0) -> list[Source]:
    """The strings and shapes that a template of it holds."""
    if type(example) in (str, bytes):
        return [source]
    if type(example) is np.ndarray:
        return [Attribute(source, "shape")]
    items = (
        zip(range(SAMPLE), tuple.__iter__(example))
        if issubclass(type(example), tuple) and depth < MAX_TUPLE_DEPTH
        else ()
    )
    return [x for place, item in items for x in _guessed_values(item, Item(source, place), depth + 1)]


class Provenance:
    """What a compilation has looked at, and where the objects that its graph holds as constants came from."""

    def __init__(self) -> None:
        # These two are by `id`, and keep their objects alive.
        self.pinned: dict[int, tuple[Any, list[Source]]] = {}
        self.made: dict[int, tuple[Any, Callable[..., Any], tuple[Any, ...]]] = {}
        self.seen: list[Source] = []
        """Where objects were found that the graph does not hold, but whose types have shaped it."""
        self.valued: list[Source] = []
        """Where ints, shapes and strings were found whose values have shaped it."""
        self.places: dict[int, Source] = {}
        """A source for each object that was at hand, by its `id`, even if the graph reaches it in another way."""
        self._looked_into: set[tuple[Any, ...]] = set()

    def pin(self, value: T, source: Source) -> T:
        """The graph relies on this very object, which it found there."""
        self.pinned.setdefault(id(value), (value, []))[1].append(source)
        return value

    def make(self, maker: Callable[..., T], *arguments: Any) -> T:
        """Call one of our functions, which gives an object that is just as good in another process."""
        value = maker(*arguments)
        self.made[id(value)] = value, maker, arguments
        return value

    def see(self, example: Any, source: Source) -> None:
        self.seen.append(source)
        if type(example) not in _LEAVES:
            self.places.setdefault(id(example), source)

    def see_read(self, holder: Any, kind: str, key: Any, example: Any) -> None:
        """Note that a type, with its sizes, is guessed from what a `read` of this kind finds now."""
        if (base := self._first_look(holder, kind, key)) is None:
            return
        if kind == "class":
            source: Source = ClassAttribute(base, key, holder.__name__)
        elif kind in ("global", "attribute"):
            source = (Global if kind == "global" else Attribute)(base, key)
        else:
            source = Item(base, self.source_of(key) if isinstance(key, type | enum.Enum) else key)
        self.seen.append(source)
        self._place(example, source)
        self.valued += _guessed_values(example, source)

    def see_items(self, container: Any, key: Any) -> None:
        """Note that types are guessed from the item with this key if there is one, and else from a sample."""
        if type(container) is dict and key in container:
            self.see_read(container, "item", key, container[key])
        elif (base := self._first_look(container)) is not None:
            self.seen.append(source := Sample(base))
            for place, item in reversed(list(enumerate(sample(container)))):  # the last of a class stands for all
                self._place(item, Item(source, place))

    def _first_look(self, holder: Any, *part: Any) -> Source | None:
        """The holder's source. None if this has been asked before, or if the compiler has made the holder."""
        if (look := (id(holder), *part)) in self._looked_into:
            return None
        self._looked_into.add(look)
        return self.pinned[id(holder)][1][0] if id(holder) in self.pinned else self.places.get(id(holder))

    def _place(self, example: Any, source: Source, depth: int = 0) -> None:
        """Note where it is, and all that a template of it can hold."""
        if (cls := type(example)) in _LEAVES:
            return
        self.places.setdefault(id(example), source)
        self.places.setdefault(id(cls), TypeOf(source))
        if cls is MethodType:
            for name in ("__func__", "__self__"):
                self._place(getattr(example, name), Attribute(source, name), depth)
        elif issubclass(cls, tuple) and depth < MAX_TUPLE_DEPTH:
            for place, item in zip(range(SAMPLE), tuple.__iter__(example)):
                self._place(item, Item(source, place), depth + 1)

    def source_of(self, value: Any) -> Source:
        """Where it was last pinned, or else first seen, or else where it says that it is defined."""
        if id(value) in self.pinned:
            return self.pinned[id(value)][1][-1]
        name = getattr(value, "__qualname__", type(value).__name__)
        return self.places.get(id(value)) or Imported(str(getattr(value, "__module__", "")), tuple(name.split(".")))

"""Calls a function on the arrays inside registered wrappers. No variant is compiled for one, so it always misses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitfront.records import NamedTuple


class Adapter(NamedTuple):
    unwrap: Callable[[Any], Any]
    wrap: Callable[[Any], Any]


ADAPTERS: dict[type, Adapter] = {}


def adapter_for(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Adapter | None:
    """The adapter for the first wrapper among the arguments."""
    if not ADAPTERS:
        return None
    classes = map(type, (*args[_receivers(function) :], *kwargs.values()))
    return next((ADAPTERS[cls] for cls in classes if cls in ADAPTERS), None)


def _receivers(function: Any) -> int:
    """How many leading arguments are never unwrapped: a method's `self`, since a wrapper's own methods need it."""
    return 1 if function.__code__.co_varnames[:1] == ("self",) else 0


def call_adapted(jitted: Any, adapter: Adapter, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    arrays: dict[int, Any] = {}  # by the wrapper's id
    outside: dict[int, Any] = {}  # what the caller gets, by the array's id

    def going_in(value: Any) -> Any:
        if (own := ADAPTERS.get(type(value))) is None:
            outside.setdefault(id(value), value)
            return value
        if id(value) not in arrays:
            array = arrays[id(value)] = own.unwrap(value)
            if not isinstance(array, np.ndarray) or type(array) in ADAPTERS:
                raise TypeError(f"unwrap must give an array for a {type(value).__name__}, not {type(array).__name__}")
            outside[id(array)] = value
        return arrays[id(value)]

    def coming_out(value: Any) -> Any:
        cls = type(value)
        if id(value) not in outside:
            if cls is np.ndarray:
                outside[id(value)] = adapter.wrap(value)
            elif cls in (tuple, list, dict) or (issubclass(cls, tuple) and hasattr(cls, "_make")):
                outside[id(value)] = value  # in case it holds itself
                outside[id(value)] = _with_items(value, coming_out)
        return outside.get(id(value), value)

    kept = _receivers(jitted.py_func)
    named = {name: going_in(value) for name, value in kwargs.items()}
    return coming_out(jitted(*args[:kept], *map(going_in, args[kept:]), **named))


def _with_items(container: Any, change: Callable[[Any], Any]) -> Any:
    """The container itself, if nothing in it changes."""
    cls = type(container)
    before = list(container.values() if cls is dict else container)
    after = [change(item) for item in before]
    if all(new is old for new, old in zip(after, before)):
        return container
    return dict(zip(container, after)) if cls is dict else getattr(cls, "_make", cls)(after)

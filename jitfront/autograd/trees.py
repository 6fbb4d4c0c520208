"""Nested tuples, lists, dicts, namedtuples and dataclasses. None is an empty one; all else is a leaf."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

Keys = tuple[Any, ...]
"""The indices, keys and names of fields that lead to a leaf."""


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same nesting, with `function` of each leaf."""
    cls = type(tree)
    if tree is None:
        return None
    if isinstance(tree, tuple | list):
        items = [map_leaves(function, item) for item in tree]
        return cls(*items) if hasattr(cls, "_fields") else cls(items)
    if isinstance(tree, dict):
        mapped = tree.copy()
        mapped.update((key, map_leaves(function, item)) for key, item in tree.items())
        return mapped
    if dataclasses.is_dataclass(cls):
        record = object.__new__(cls)
        for field in dataclasses.fields(tree):
            object.__setattr__(record, field.name, map_leaves(function, getattr(tree, field.name)))
        return record
    return function(tree)


def leaves(tree: Any) -> tuple[Any, ...]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return tuple(found)


def children_of(tree: Any) -> dict[Any, Any] | None:
    if isinstance(tree, tuple | list):
        return dict(enumerate(tree))
    if dataclasses.is_dataclass(type(tree)):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return tree if isinstance(tree, dict) else None


def paths_in(tree: Any) -> list[Keys]:
    if (children := children_of(tree)) is None:
        return [] if tree is None else [()]
    return [(key, *path) for key, child in children.items() for path in paths_in(child)]


def leaves_like(model: Any, tree: Any) -> list[Any]:
    """What `tree` has in the places of the leaves of `model`."""
    if isinstance(model, tuple | list):
        if not isinstance(tree, tuple | list) or len(tree) != len(model):
            raise ValueError(f"expected a sequence of {len(model)} items, not {tree!r:.60}")
        pairs = list(zip(model, tree))
    elif isinstance(model, dict):
        if not isinstance(tree, dict) or tree.keys() != model.keys():
            raise ValueError(f"expected a dict with the keys {list(model)}, not {tree!r:.60}")
        pairs = [(item, tree[key]) for key, item in model.items()]
    elif dataclasses.is_dataclass(type(model)):
        pairs = [(getattr(model, field.name), getattr(tree, field.name)) for field in dataclasses.fields(model)]
    else:
        return [] if model is None else [tree]
    return [leaf for pair in pairs for leaf in leaves_like(*pair)]

"""Describes a dtype as nested tuples, to compare, print and store. A structured dtype itself can change."""

from __future__ import annotations

from typing import Any

import numpy as np

Description = str | tuple[Any, ...]
"""A type string, (element, shape) for a sub-array, or (itemsize, aligned, `np.record` or not, *fields).

A field is (name, offset, description).
"""

Span = tuple[int, int]
"""An offset and a size, in bytes."""


def describe(dtype: np.dtype[Any]) -> Description:
    """Raises ValueError if that would not say all about it, or it holds objects."""
    if dtype.hasobject or dtype.metadata is not None or not type(dtype).__module__.startswith("numpy"):
        raise ValueError(dtype)
    if dtype.subdtype is not None:
        return describe(dtype.base), dtype.shape
    if dtype.names is None or dtype.fields is None:
        return dtype.char if dtype.char in "qQ" and dtype.isnative else dtype.str  # `long` has the same `str`
    has_titles = len(dtype.fields) > len(dtype.names)
    if has_titles or dtype.type not in (np.void, np.record) or not all(map(_needs_no_escape, dtype.names)):
        raise ValueError(dtype)
    fields = ((name, dtype.fields[name][1], describe(dtype[name])) for name in dtype.names)
    return dtype.itemsize, dtype.isalignedstruct, dtype.type is np.record, *fields


def _needs_no_escape(name: str) -> bool:
    return type(name) is str and name.isprintable() and not any(mark in name for mark in ("'", '"', "\\", ",)"))


def as_text(description: Description) -> str:
    """As a literal of the IR's text form."""
    return repr(description).replace("'", '"').replace(",)", ")")


def dtype_from(description: Description) -> np.dtype[Any]:
    if isinstance(description, str):
        return np.dtype(description)
    if len(description) == 2:
        return np.dtype((dtype_from(description[0]), description[1]))
    itemsize, aligned, is_record, *fields = description
    names, offsets, formats = ([field[column] for field in fields] for column in range(3))
    layout: Any = {"names": names, "offsets": offsets, "formats": list(map(dtype_from, formats)), "itemsize": itemsize}
    made: np.dtype[Any] = np.dtype(layout, align=aligned)
    return np.dtype((np.record, made)) if is_record else made


def used_spans(dtype: np.dtype[Any]) -> list[Span]:
    """The runs of bytes that belong to an element. The gaps in a view of some fields belong to the others."""
    spans: list[Span] = []
    for offset in sorted(_used_bytes(dtype)):
        if spans and sum(spans[-1]) == offset:
            spans[-1] = spans[-1][0], spans[-1][1] + 1
        else:
            spans.append((offset, 1))
    return spans


def _used_bytes(dtype: np.dtype[Any]) -> set[int]:
    if dtype.base.fields is None:
        return set(range(dtype.itemsize))
    own = {offset + byte for field, offset, *_ in dtype.base.fields.values() for byte in _used_bytes(field)}
    return {start + byte for start in range(0, dtype.itemsize, dtype.base.itemsize or 1) for byte in own}

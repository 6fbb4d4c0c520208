"""Dicts."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from jitfront.frontend import protocol
from jitfront.library.primitives import ABSENT, require_class
from jitfront.specialise import containers
from jitfront.specialise.context import Context
from jitfront.specialise.registry import intrinsic, overload, rule, shortcut
from jitfront.specialise.values import DICT_VIEWS, NONE, Abstract, Virtual, VirtualContainer


@rule(protocol.build_dict, splits=False)
def build_dict(ctx: Context, *keys_and_values: Abstract) -> Abstract:
    return containers.new_dict(ctx, list(zip(keys_and_values[::2], keys_and_values[1::2])))


def _view(method: Any, ctx: Context, table: Abstract, /) -> Abstract:
    require_class(table, dict)
    return Virtual(method, (table,))


for _method in DICT_VIEWS:
    rule(_method)(functools.partial(_view, _method))


@rule(dict.get, splits=2)
def get(ctx: Context, table: Abstract, key: Abstract, default: Abstract = NONE, /) -> Abstract:
    require_class(table, dict)
    return containers.entry(ctx, table, key, lambda: default)


_delete = intrinsic(containers.delete_entry)


@overload(dict.pop)
def pop(table: Any, key: Any, default: Any = ABSENT, /) -> Any:
    if default is not ABSENT and key not in table:
        return default
    value = table[key]
    _delete(table, key)
    return value


@overload(dict.setdefault)
def setdefault(table: Any, key: Any, default: Any = None, /) -> Any:
    if key in table:
        return table[key]
    table[key] = default
    return default


@overload(dict.update)
def update(table: Any, other: Any = (), /, **more: Any) -> None:
    for key, value in list(other.items()) if isinstance(other, dict) else other:  # reading may take a side exit
        table[key] = value
    for key, value in more.items():
        table[key] = value


@overload(dict, dict.copy)
def dict_(other: Any = (), /, **more: Any) -> Any:
    table: dict[Any, Any] = {}
    update(table, other)
    update(table, more)
    return table


@overload(protocol.merge_mapping)
def merge_mapping(target: Any, mapping: Any) -> None:
    for key, value in dict.items(mapping):
        target[key] = value


@overload(protocol.merge_keywords)
def merge_keywords(target: Any, mapping: Any) -> None:
    for key, value in dict.items(mapping):
        if key in target:
            raise TypeError(f"got multiple values for keyword argument {key!r}")
        target[key] = value


@shortcut(protocol.merge_keywords)
def _into_empty(ctx: Context, arguments: Sequence[Abstract]) -> Abstract | None:
    target, mapping = arguments
    if not (isinstance(target, VirtualContainer) and isinstance(mapping, VirtualContainer)):
        return None
    if mapping.cls is not dict or ctx.content(target).items:
        return None
    ctx.update(target, ctx.content(mapping))
    return NONE

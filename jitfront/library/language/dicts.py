"""Dicts."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.ir.builder import as_value
from jitfront.library.primitives import ABSENT, require_class
from jitfront.specialise import containers, externals
from jitfront.specialise.context import Context
from jitfront.specialise.materialise import pycall
from jitfront.specialise.registry import intrinsic, overload, rule, shortcut
from jitfront.specialise.side_exits import can_exit, speculate
from jitfront.specialise.state import overriding
from jitfront.specialise.values import (
    DICT_VIEWS,
    NONE,
    Abstract,
    Const,
    External,
    Virtual,
    VirtualContainer,
    class_of,
    concrete,
    make_tuple,
)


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


@intrinsic
def _keyword_items(ctx: Context, table: Abstract) -> Abstract:
    """Keywords have to be constants. So after Python has run, the code tests that a dict has kept its keys."""
    assumption = f"the keywords at {ctx.location().file}:{ctx.location().line} are those that the call began with"
    is_in_doubt = class_of(table) is dict and not containers.has_known_keys(ctx, table)
    with overriding(ctx, state=ctx.state._replace(changed=frozenset())):  # as at the entry
        may_speculate = is_in_doubt and can_exit(ctx) and assumption not in ctx.history.refuted
        names = containers.keys(ctx, table) if may_speculate and containers.has_known_keys(ctx, table) else None
    if names is None or not all(isinstance(name, Const) and type(name.value) is str for name in names):
        return ctx.call(Const(dict.items), table)
    assert isinstance(table, External)
    b, keys = ctx.b, tuple(map(concrete, names))
    found = pycall(ctx, Virtual(tuple, (table,)))
    speculate(ctx, b.equal(b.length_of(found), len(keys)), Reason.CHANGED, assumption)
    same = (b.is_same(b.fetch("index", found, as_value(place)), key) for place, key in enumerate(keys))
    speculate(ctx, b.all(*same), Reason.CHANGED, assumption)
    return make_tuple(make_tuple([Const(key), externals.read(ctx, "item", table, key)]) for key in keys)


@overload(protocol.merge_keywords)
def merge_keywords(target: Any, mapping: Any) -> None:
    for key, value in _keyword_items(mapping):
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

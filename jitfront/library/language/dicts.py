"""Dicts."""

from __future__ import annotations

import functools
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.ir.builder import as_value
from jitfront.library.language.comparing import equal
from jitfront.library.primitives import guard, require_type, unsupported
from jitfront.specialise import containers, externals, hazards, keys, native_tables, real_tables, tables
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import split
from jitfront.specialise.materialise import pycall
from jitfront.specialise.raising import check, fail
from jitfront.specialise.registry import intrinsic, overload, rule, shortcut, unsplit_intrinsic
from jitfront.specialise.side_exits import can_exit, speculate
from jitfront.specialise.state import overriding
from jitfront.specialise.values import (
    DICT_VIEWS,
    DICTS,
    NONE,
    Abstract,
    Const,
    External,
    Virtual,
    VirtualContainer,
    class_of,
    concrete,
    is_native_table,
    make_dict,
    make_tuple,
)


def _require_dict(value: Abstract) -> None:
    if class_of(value) not in DICTS:
        raise Unsupported(Reason.IN_PLACE_OF(value, "a dict"))


@rule(protocol.build_dict, splits=False)
def build_dict(ctx: Context, *keys_and_values: Abstract) -> Abstract:
    return tables.new_dict(ctx, list(zip(keys_and_values[::2], keys_and_values[1::2])))


@intrinsic
def new_table(ctx: Context, cls: Const, *arguments: Abstract) -> Abstract:
    return tables.new_table(ctx, cls.value, *arguments)


# One key


def _key_error(ctx: Context, key: Abstract) -> NoReturn:
    fail(ctx, Virtual(KeyError, (key,)))


@rule(dict.__getitem__, splits=1)
def get_item(ctx: Context, table: Abstract, key: Abstract, /) -> Abstract:
    def missing() -> Abstract:
        if class_of(table) is dict:
            _key_error(ctx, key)
        return Const(0) if class_of(table) is Counter else _added_default(ctx, table, key)

    _require_dict(table)
    return tables.entry(ctx, table, key, missing)


def _added_default(ctx: Context, table: Abstract, key: Abstract) -> Abstract:
    if (factory := ctx.call(Const(getattr), table, Const("default_factory"))) == NONE:
        _key_error(ctx, key)
    if is_native_table(table) and factory in _CONTAINER_FACTORIES:
        # Wherever they are made, the values of one table have to be laid out alike. Saying so now saves restarts.
        decisions = ctx.decisions
        site = decisions.list_site((native_tables.lists_of(table)[0].site, "default"))
        if decisions.list_site(ctx.site) == ctx.site:
            decisions.merged_lists[ctx.site] = site
            decisions.list_items.setdefault(site, None)
    value = _CONTAINER_FACTORIES[factory](ctx) if factory in _CONTAINER_FACTORIES else ctx.call(factory)
    tables.set_entry(ctx, table, key, value)
    return value


_CONTAINER_FACTORIES: dict[Abstract, Callable[[Context], Abstract]] = {
    Const(list): lambda ctx: containers.new_list(ctx, ()),
    Const(set): lambda ctx: tables.new_table(ctx, set),
    Const(dict): lambda ctx: tables.new_dict(ctx, ()),
}


@rule(dict.get, splits=1)
def get(ctx: Context, table: Abstract, key: Abstract, default: Abstract = NONE, /) -> Abstract:
    _require_dict(table)
    return split(ctx, [key], lambda one: tables.entry(ctx, table, one[0], lambda: default))


@rule(dict.pop, splits=2)
def pop(ctx: Context, table: Abstract, key: Abstract, default: Abstract | None = None, /) -> Abstract:
    _require_dict(table)
    return tables.pop_entry(ctx, table, key, lambda: default or _key_error(ctx, key))


@rule(dict.__delitem__)
def delete_item(ctx: Context, table: Abstract, key: Abstract, /) -> None:
    pop(ctx, table, key)


@rule(dict.setdefault, splits=2)
def setdefault(ctx: Context, table: Abstract, key: Abstract, default: Abstract = NONE, /) -> Abstract:
    def added() -> Abstract:
        tables.set_entry(ctx, table, key, default)
        return default

    _require_dict(table)
    return tables.entry(ctx, table, key, added)


@rule(dict.popitem)
def popitem(ctx: Context, table: Abstract, /) -> Abstract:
    _require_dict(table)
    check(ctx, ctx.b.greater(tables.size(ctx, table), 0), KeyError, "popitem(): dictionary is empty")
    if isinstance(table, External):
        return make_tuple(real_tables.pop_last(ctx, table))
    key = native_tables.last_key(ctx, table) if is_native_table(table) else tables.keys(ctx, table)[-1]
    return make_tuple([key, pop(ctx, table, key)])


# Whole dicts


@rule(dict.clear)
def clear(ctx: Context, table: Abstract, /) -> None:
    _require_dict(table)
    hazards.note_key_change(ctx, table, hazards.REMOVED)
    if is_native_table(table):
        native_tables.clear(ctx, table)
    elif isinstance(table, VirtualContainer):
        ctx.update(table, make_dict({}))
    else:
        real_tables.clear(ctx, tables.as_real(ctx, table))


@unsplit_intrinsic
def _check_key(ctx: Context, key: Abstract) -> None:
    keys.check_key(ctx, key)


@unsplit_intrinsic
def _store_checked(ctx: Context, table: Abstract, key: Abstract, value: Abstract) -> None:
    if is_native_table(table):
        hazards.note_key_change(ctx, table, hazards.ADDED)
        native_tables.put(ctx, table, key, value)
    else:
        ctx.call(Const(operator.setitem), table, key, value)


@intrinsic
def _is_virtual(ctx: Context, value: Abstract) -> Abstract:
    """A write to a virtual dict rules out no side exit, and the items of an iterator must be taken one by one."""
    return Const(isinstance(value, VirtualContainer) and value.cls is not list)


def store_all(table: Any, pairs: Any) -> None:
    """For a list of pairs whose keys have been checked."""
    for key, value in pairs:
        _store_checked(table, key, value)


def _store_each(table: Any, source: Any) -> None:
    for key, value in dict.items(source) if isinstance(source, dict) else source:
        table[key] = value


@overload(dict.update)
def update(table: Any, source: Any = (), /, **more: Any) -> None:
    if _is_virtual(table) or _is_virtual(source):
        _store_each(table, source)
    else:  # reading may take a side exit, and there can be none after a write
        pairs = list(dict.items(source) if isinstance(source, dict) else source)
        for pair in pairs:
            guard(len(pair) == 2, Reason.ERROR)
            _check_key(pair[0])
        store_all(table, pairs)
    _store_each(table, more)


@overload(dict)
def dict_(source: Any = (), /, **more: Any) -> Any:
    if _copies_at_once(source):
        table = dict.copy(source)
    else:
        _store_each(table := {}, source)
    _store_each(table, more)
    return table


@intrinsic
def _copies_at_once(ctx: Context, table: Abstract) -> Abstract:
    return Const(class_of(table) in DICTS and not tables.has_known_keys(ctx, table))


def _copied(made: Any, table: Any) -> Any:
    _store_each(made, table)
    return made


def _copy(keeps_class: bool, ctx: Context, table: Abstract, /) -> Abstract:
    _require_dict(table)
    cls = class_of(table) or dict if keeps_class else dict
    arguments = [ctx.call(Const(getattr), table, Const("default_factory"))] if cls is defaultdict else []
    if tables.has_known_keys(ctx, table):
        made = tables.new_dict(ctx, ()) if cls is dict else tables.new_table(ctx, cls, *arguments)
    elif isinstance(table, External):
        made = tables.real_table(ctx, cls, Virtual(cls, (*arguments, table)), *arguments)
        ctx.decisions.groups.merge(made.example, table.example)
        return made
    elif is_native_table(made := tables.new_table(ctx, cls, *arguments)) and is_native_table(table):
        native_tables.take_over(ctx, made, table)
        return made
    return ctx.call(Const(_copied), made, table)


rule(dict.copy)(functools.partial(_copy, False))
rule(defaultdict.copy, Counter.copy)(functools.partial(_copy, True))


@overload(vars(dict)["fromkeys"])
def fromkeys(cls: Any, source: Any, value: Any = None, /) -> Any:
    if cls is not dict:
        unsupported(Reason.OPTION, "a subclass")
    return {key: value for key in source}


@overload(dict.__or__)
def union(first: Any, second: Any, /) -> Any:
    if type(first) is not dict or type(second) is not dict:
        unsupported(Reason.ARGUMENT_TYPE, "a subclass")
    update(made := first.copy(), second)
    return made


@overload(dict.__ior__)
def update_in_place(table: Any, source: Any, /) -> Any:
    update(table, source)
    return table


@overload(dict.__eq__, leading=(True,))
@overload(dict.__ne__, leading=(False,))
def _equal(answer: bool, first: Any, second: Any, /) -> bool:
    require_type(second, dict, "a dict")
    if len(first) != len(second):
        return not answer
    for item in dict.items(first):
        if not _has_item(second, item):
            return not answer
    return answer


# Views


def _view(method: Any, ctx: Context, table: Abstract, /) -> Abstract:
    _require_dict(table)
    return Virtual(method, (table,))


for _method in DICT_VIEWS:
    rule(_method)(functools.partial(_view, _method))


def _has_item(table: Any, item: Any) -> bool:
    if not isinstance(item, tuple) or len(item) != 2:
        return False
    return item[0] in table and bool(equal(dict.get(table, item[0]), item[1]))


@rule(type({}.items()).__contains__, splits=1)
def _items_contain(ctx: Context, view: Virtual, item: Abstract, /) -> Abstract:
    return ctx.call(Const(_has_item), view.items[0], item)


# Keyword arguments


@overload(protocol.merge_mapping)
def merge_mapping(target: Any, mapping: Any) -> None:
    for key, value in dict.items(mapping):
        target[key] = value


@intrinsic
def _keyword_items(ctx: Context, table: Abstract) -> Abstract:
    """Keywords have to be constants. So after Python has run, the code tests that a dict has kept its keys."""
    assumption = f"the keywords at {ctx.location().file}:{ctx.location().line} are those that the call began with"
    is_in_doubt = class_of(table) is dict and not tables.has_known_keys(ctx, table)
    with overriding(ctx, state=ctx.state._replace(changed=frozenset())):  # as at the entry
        may_speculate = is_in_doubt and can_exit(ctx) and assumption not in ctx.history.refuted
        names = tables.keys(ctx, table) if may_speculate and tables.has_known_keys(ctx, table) else None
    if names is None or not all(isinstance(name, Const) and type(name.value) is str for name in names):
        return ctx.call(Const(dict.items), table)
    assert isinstance(table, External)
    b, known = ctx.b, tuple(map(concrete, names))
    found = pycall(ctx, Virtual(tuple, (table,)))
    speculate(ctx, b.equal(b.length_of(found), len(known)), Reason.CHANGED, assumption)
    same = (b.is_same(b.fetch("index", found, as_value(place)), key) for place, key in enumerate(known))
    speculate(ctx, b.all(*same), Reason.CHANGED, assumption)
    return make_tuple(make_tuple([Const(key), externals.read(ctx, "item", table, key)]) for key in known)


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

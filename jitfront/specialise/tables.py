"""Dicts and sets, whether they are virtual, native (`native_tables.py`) or Python objects (`real_tables.py`).

A dict starts out virtual, and stays so while its keys are constants. If it is stored, and keeps the strings that it was
made with as its keys, it is a record (`native_records.py`). Any other table starts out native.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.builder import as_value
from jitfront.ir.graph import Value
from jitfront.specialise import hazards, native_records, native_tables, real_tables
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.containers import MAX_ITEMS, creation_site, real_container, try_constant
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.control import either
from jitfront.specialise.keys import check_key, require_key
from jitfront.specialise.lattice import restart_for
from jitfront.specialise.real_tables import subject_of
from jitfront.specialise.stores import ANY_KEY
from jitfront.specialise.values import (
    Abstract,
    Const,
    External,
    NativeRecord,
    Virtual,
    VirtualContainer,
    concrete,
    is_data,
    is_native_table,
    make_dict,
    options_of,
)

_MAX_NATIVE_DISPLAY = 64  # entries, each of which takes a call

# Creation


def may_be_native(ctx: Context, cls: type = set) -> bool:
    """For a table that is made here. Under a transform only a dict is, whose values may need derivatives."""
    is_possible = not ctx.policy.standalone if issubclass(cls, dict) else has_python(ctx)
    return is_possible and creation_site(ctx) not in ctx.decisions.escaped


def real_table(ctx: Context, cls: type, content: Virtual, *arguments: Abstract) -> External:
    """The object that `content` makes. Its example is `cls(*arguments)`, or `cls()` if those are not constants."""
    example = cls(*(x.value for x in arguments if isinstance(x, Const)))
    return real_container(ctx, content, example, [])


def new_table(ctx: Context, cls: type, *arguments: Abstract) -> Abstract:
    """`cls(*arguments)`, which is empty."""
    if may_be_native(ctx, cls):
        return native_tables.create(ctx, cls, creation_site(ctx), arguments)
    return real_table(ctx, cls, Virtual(cls, arguments), *arguments)


def new_dict(ctx: Context, pairs: Sequence[tuple[Abstract, Abstract]]) -> Abstract:
    empty, site = make_dict({}), creation_site(ctx)
    made: Abstract
    is_stored = site in ctx.decisions.record_sites
    if is_stored and site not in ctx.decisions.escaped and (record := _as_record(ctx, pairs)):
        return record
    if is_stored or site in ctx.decisions.escaped or (site in ctx.decisions.list_items and ctx.policy.standalone):
        made = real_table(ctx, dict, empty)
    else:
        made = new_table(ctx, dict) if site in ctx.decisions.list_items else ctx.allocate(dict, empty, site)
    for key, value in pairs:
        set_entry(ctx, made, key, value)
    return made


def _as_record(ctx: Context, pairs: Sequence[tuple[Abstract, Abstract]]) -> NativeRecord | None:
    fields = {key.value: value for key, value in pairs if isinstance(key, Const) and type(key.value) is str}
    return native_records.new_dict(ctx, fields) if 0 < len(fields) == len(pairs) else None


def _names(record: NativeRecord) -> tuple[Any, ...]:
    return record.site[1:]


def _field_name(ctx: Context, record: NativeRecord, key: Abstract) -> str | None:
    """None for a key that it lacks."""
    if not is_data(key):
        try_constant(ctx, key)
        ctx.escape([record])
    return next((name for name in _names(record) if name == concrete(key)), None)


def _entries(ctx: Context, table: VirtualContainer, key: Abstract, *value: Abstract) -> dict[Any, Abstract]:
    """Its content, to read at `key` or to store a value there. Unless that is constant, it cannot stay virtual."""
    items = ctx.content(table).items
    if not is_data(key) or len(items) > 2 * MAX_ITEMS:
        if ctx.must_be_native and ctx.short_loop in ctx.decisions.too_large:
            ctx.decisions.take_back(ctx.short_loop)  # a native dict takes restarts, which each differentiate again
        try_constant(ctx, key)
        if len(items) > 2 * _MAX_NATIVE_DISPLAY or ctx.policy.standalone:
            ctx.escape([table])
        ctx.decisions.list_items.setdefault(table.site, None)
        ctx.decisions.list_loops.setdefault(table.site, set()).add(ctx.short_loop)
        if value:
            native_tables.foresee(ctx, table.site, key, *value)
        restart_for(ctx, table.site)
    return {concrete(name): value for name, value in zip(items[::2], items[1::2])}


def as_real(ctx: Context, table: Abstract) -> External:
    if isinstance(table, NativeRecord):  # whose keys are about to change
        ctx.escape([table])
    assert isinstance(table, External)
    return table


# Reading


def size(ctx: Context, table: Abstract) -> Value:
    if is_native_table(table):
        return native_tables.size(ctx, table)
    if isinstance(table, VirtualContainer | NativeRecord):
        return as_value(len(keys(ctx, table)))
    if isinstance(table, Const):
        return as_value(len(table.value))
    return real_tables.size(ctx, as_real(ctx, table))


def entry(ctx: Context, table: Abstract, key: Abstract, missing: Callable[[], Abstract]) -> Abstract:
    """A dict's value for the key."""
    subject = subject_of(ctx, key)
    if isinstance(table, VirtualContainer):
        return _entries(ctx, table, key).get(subject) or missing()
    if isinstance(table, NativeRecord):
        return missing() if (name := _field_name(ctx, table, key)) is None else native_records.field(ctx, table, name)
    if is_native_table(table):
        if subject is not ANY_KEY:
            values = [option for each in native_tables.templates(ctx, table)[1:] for option in options_of(each)]
            real_tables.keep_entries_apart(ctx, native_tables.lists_of(table)[0].site, values)
        _, place = native_tables.find(ctx, table, key)
        return either(ctx, ctx.b.less(place, 0), missing, lambda: native_tables.entry_at(ctx, table, place)[1])
    return real_tables.entry(ctx, as_real(ctx, table), key, missing)


def has_entry(ctx: Context, table: Abstract, key: Abstract) -> Value:
    """For a dict or a set."""
    subject = subject_of(ctx, key)
    if isinstance(table, VirtualContainer):
        return as_value(subject in _entries(ctx, table, key))
    if isinstance(table, NativeRecord):
        return as_value(_field_name(ctx, table, key) is not None)
    if is_native_table(table):
        return ctx.b.at_least(native_tables.find(ctx, table, key)[1], 0)
    return real_tables.has_entry(ctx, as_real(ctx, table), key)


def has_known_keys(ctx: Context, table: Abstract) -> bool:
    return real_tables.has_known_keys(ctx, table) if isinstance(table, External) else not is_native_table(table)


def keys(ctx: Context, table: Abstract) -> tuple[Abstract, ...]:
    """For a caller that needs them, it also gives those of a dict too large to count as having known keys."""
    if isinstance(table, VirtualContainer):
        return ctx.content(table).items[::2]
    if isinstance(table, NativeRecord):
        return tuple(map(Const, _names(table)))
    if not isinstance(table, External) or not real_tables.has_known_keys(ctx, table, MAX_ITEMS):
        raise Unsupported(Reason.DICT_KEYS("are not known when compiling"))
    return real_tables.keys(ctx, table)


# Writing


def set_entry(ctx: Context, table: Abstract, key: Abstract, value: Abstract) -> None:
    subject = subject_of(ctx, key)
    if isinstance(table, VirtualContainer):
        return ctx.update(table, make_dict(_entries(ctx, table, key, value) | {subject: value}))
    if isinstance(table, NativeRecord) and (name := _field_name(ctx, table, key)) is not None:
        return native_records.set_field(ctx, table, name, value)
    if is_native_table(table):
        check_key(ctx, key)
        hazards.note_key_change(ctx, table, hazards.ADDED)
        return native_tables.put(ctx, table, key, value)
    return real_tables.set_entry(ctx, as_real(ctx, table), key, value)


def pop_entry(ctx: Context, table: Abstract, key: Abstract, missing: Callable[[], Abstract]) -> Abstract:
    """Delete a key of a dict, and give its value."""
    subject = subject_of(ctx, key)
    if isinstance(table, VirtualContainer):
        if (value := (entries := _entries(ctx, table, key)).pop(subject, None)) is None:
            return missing()
        hazards.note_key_change(ctx, table, hazards.REMOVED)
        ctx.update(table, make_dict(entries))
        return value
    if not is_native_table(table):
        return real_tables.pop_entry(ctx, as_real(ctx, table), key, missing)
    slot, place = native_tables.find(ctx, table, key)

    def take() -> Abstract:
        hazards.note_key_change(ctx, table, hazards.REMOVED)
        value = native_tables.entry_at(ctx, table, place)[1]
        native_tables.delete(ctx, table, slot)
        return value

    return either(ctx, ctx.b.less(place, 0), missing, take)


def add_member(ctx: Context, table: Abstract, key: Abstract) -> None:
    hazards.note_key_change(ctx, table, hazards.ADDED)
    if is_native_table(table):
        check_key(ctx, key)
        native_tables.put(ctx, table, key)
    else:
        real_tables.change_member(ctx, set.add, as_real(ctx, table), key)


def discard_member(ctx: Context, table: Abstract, key: Abstract) -> None:
    hazards.note_key_change(ctx, table, hazards.REMOVED)
    if is_native_table(table):
        require_key(ctx, key)
        native_tables.discard(ctx, table, key)
    else:
        real_tables.change_member(ctx, set.discard, as_real(ctx, table), key)

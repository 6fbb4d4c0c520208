"""Dicts and sets, whether they are virtual, native (`native_tables.py`) or Python objects.

A dict starts out virtual, and stays so while its keys are constants. Any other table starts out native.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.builder import as_value, reference
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL, I64, MAX_SIZE, OBJECT
from jitfront.specialise import externals, hazards, native_tables
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.assumptions import any_changed, expect_no_store
from jitfront.specialise.containers import MAX_ITEMS, creation_site, present, real_container, try_constant
from jitfront.specialise.context import Context
from jitfront.specialise.control import either
from jitfront.specialise.entry_guards import observe
from jitfront.specialise.examples import template_of
from jitfront.specialise.externals import ABSENT, ANY_KEY, LENGTH
from jitfront.specialise.guards import EntryGuard, Expects
from jitfront.specialise.keys import check_key, is_value, require_key
from jitfront.specialise.lattice import restart_for
from jitfront.specialise.materialise import box, pycall
from jitfront.specialise.side_exits import has_python
from jitfront.specialise.sources import SAMPLE, Keys, sample
from jitfront.specialise.state import EVERYTHING
from jitfront.specialise.stores import KEY_ADDED, KEY_REMOVED, EntryRead, KeyChange
from jitfront.specialise.templates import anonymous, kind
from jitfront.specialise.values import (
    MISSING,
    SETS,
    Abstract,
    Const,
    External,
    Object,
    Scalar,
    Site,
    Virtual,
    VirtualContainer,
    class_of,
    concrete,
    is_data,
    is_native_table,
    lift,
    make_dict,
    options_of,
    parts,
    tuple_items,
)

_MAX_NATIVE_DISPLAY = 64  # entries, each of which takes a call

# Creation


def may_be_native(ctx: Context) -> bool:
    """For a table that is made here."""
    return has_python(ctx) and creation_site(ctx) not in ctx.decisions.escaped


def real_table(ctx: Context, cls: type, content: Virtual, *arguments: Abstract) -> External:
    """The object that `content` makes. Its example is `cls(*arguments)`, or `cls()` if those are not constants."""
    example = cls(*(x.value for x in arguments if isinstance(x, Const)))
    return real_container(ctx, content, example, [])


def new_table(ctx: Context, cls: type, *arguments: Abstract) -> Abstract:
    """`cls(*arguments)`, which is empty."""
    if may_be_native(ctx):
        return native_tables.create(ctx, cls, creation_site(ctx), arguments)
    return real_table(ctx, cls, Virtual(cls, arguments), *arguments)


def new_dict(ctx: Context, pairs: Sequence[tuple[Abstract, Abstract]]) -> Abstract:
    empty, site = make_dict({}), creation_site(ctx)
    made: Abstract
    if site in ctx.decisions.escaped or (site in ctx.decisions.list_items and not has_python(ctx)):
        made = real_table(ctx, dict, empty)
    else:
        made = new_table(ctx, dict) if site in ctx.decisions.list_items else ctx.allocate(dict, empty, site)
    for key, value in pairs:
        set_entry(ctx, made, key, value)
    return made


def _entries(ctx: Context, table: VirtualContainer, key: Abstract) -> dict[Any, Abstract]:
    """Its content, for an access at `key`. Unless that is constant, the dict cannot stay virtual."""
    items = ctx.content(table).items
    if not is_data(key) or len(items) > 2 * MAX_ITEMS:
        try_constant(ctx, key)
        if len(items) > 2 * _MAX_NATIVE_DISPLAY or not has_python(ctx):
            ctx.escape([table])
        ctx.decisions.list_items.setdefault(table.site, None)
        ctx.decisions.list_loops.setdefault(table.site, set()).add(ctx.short_loop)
        restart_for(ctx, table.site)
    return {concrete(name): value for name, value in zip(items[::2], items[1::2])}


# Keys


def _subject(ctx: Context, key: Abstract) -> Hashable:
    """The key if it is constant, or else `ANY_KEY`."""
    require_key(ctx, key)
    return concrete(key) if is_data(key) else ANY_KEY


def boxed_key(ctx: Context, key: Abstract) -> Object:
    """One object for all lookups of a key: if possible the one it was read from, which a table finds at once."""
    if any(map(is_value, ctx.decisions.held_by(parts(key)))):
        raise Unsupported(Reason.KEY(key))  # Python's table would call its methods
    if isinstance(key, Scalar) and key.python and (op := key.value.made_by(ops.Unbox)) and op.python:
        return Object(op.value)
    if not isinstance(key, Scalar) and tuple_items(key) is None:
        return Object(box(ctx, key))
    memo = ("key", anonymous(key))
    return Object(ctx.b.recall(memo) or ctx.b.remember(memo, box(ctx, key)))


def key_holder(ctx: Context, table: External) -> External:
    """A stand-in under which the templates of a dict's or set's keys are noted, apart from those of its values."""
    return External(table.value, ctx.decisions.groups.of(table.example).keys, None)


def key_templates(ctx: Context, table: Abstract) -> list[Abstract]:
    """The likely ones, for a constant frozenset or one of Python's tables. They must all hash without Python."""
    if isinstance(table, Const):
        return [lift(member) for member in table.value]
    assert isinstance(table, External)
    expect_no_store(ctx, ANY_KEY)
    examples = itertools.islice(table.example, SAMPLE)
    templates = [*externals.written_templates(ctx, key_holder(ctx, table), ANY_KEY), *map(template_of, examples)]
    if None in templates:
        raise Unsupported(Reason.KEY(Reason.PYTHON_OBJECT()))
    for template in (found := list(filter(None, templates))):
        require_key(ctx, template)
    return found


def _note_key(ctx: Context, table: External, key: Abstract) -> None:
    ctx.escape([key])
    externals.note_written(ctx, key_holder(ctx, table), ANY_KEY, key)


# Reading


def size(ctx: Context, table: Abstract) -> Value:
    if is_native_table(table):
        return native_tables.size(ctx, table)
    if isinstance(table, VirtualContainer):
        return as_value(len(keys(ctx, table)))
    if isinstance(table, Const):
        return as_value(len(table.value))
    if class_of(table) in SETS:
        count = ctx.b.emit(ops.Unbox(box(ctx, Virtual(len, (table,))), python=True, writeable=True), I64).result
        return ctx.b.bounded(count, 0, MAX_SIZE)
    assert isinstance(table, External)
    return externals.read_length(ctx, table)


def entry(ctx: Context, table: Abstract, key: Abstract, missing: Callable[[], Abstract]) -> Abstract:
    """A dict's value for the key."""
    subject = _subject(ctx, key)
    if isinstance(table, VirtualContainer):
        return _entries(ctx, table, key).get(subject) or missing()
    if is_native_table(table):
        if subject is not ANY_KEY:
            values = [option for each in native_tables.templates(ctx, table)[1:] for option in options_of(each)]
            _keep_entries_apart(ctx, native_tables.lists_of(table)[0].site, values)
        _, place = native_tables.find(ctx, table, key)
        return either(ctx, ctx.b.less(place, 0), missing, lambda: native_tables.entry_at(ctx, table, place)[1])
    assert isinstance(table, External)
    if subject is not ANY_KEY and _keeps_presence(ctx, table, subject):
        return present(ctx, externals.read(ctx, "item", table, subject), ABSENT, missing)
    check_key(ctx, key)
    found = ctx.b.fetch("item", table.value, boxed_key(ctx, key).value)

    def take() -> Abstract:
        if subject is ANY_KEY:
            return externals.read_any(ctx, found, table, subject, sample(table.example))
        _keep_entries_apart(ctx, (id(table.example),), externals.written_templates(ctx, table, ANY_KEY))
        return externals.read_again(ctx, "item", table, subject, found, is_there=True)

    if subject is not ANY_KEY and _surely_has(ctx, table, subject):
        return take()
    return either(ctx, ctx.b.is_same(found, MISSING), missing, take)


def _keeps_presence(ctx: Context, table: External, key: Hashable) -> bool:
    """Whether the key can have neither come nor gone."""
    if key not in table.example and externals.is_volatile(ctx, table, LENGTH):
        return False
    return not (externals.may_have_changed(ctx, table, key) and externals.may_have_changed(ctx, table, LENGTH))


def _surely_has(ctx: Context, table: External, key: Hashable) -> bool:
    """Whether it has the key at the entry, which is then guarded, and cannot have lost it since."""
    if table.source is None or key not in table.example or any_changed(ctx, EVERYTHING, KEY_REMOVED):
        return False
    _guard_presence(ctx, table, key)
    return True


def _guard_presence(ctx: Context, table: External, key: Hashable) -> None:
    there, guards = key in table.example, ctx.entry
    if guards.recall(memo := ("presence", table.value, lift(key))) is None:
        absent = guards.remember(memo, guards.is_same(guards.fetch("item", table.value, reference(key)), MISSING))
        source = externals.source_at(ctx, "item", table, key)
        expected = EntryGuard(Expects.PRESENCE, source, "present" if there else "absent")
        guards.guard(guards.invert(absent) if there else absent, expected)
        if not there:
            ctx.accesses.at_entry[id(table.example), key] = EntryRead(table.example, key, source, ABSENT)


def _keep_entries_apart(ctx: Context, table: Site, values: Sequence[Abstract | None]) -> None:
    """Unroll the loops that store values of several types in this dict. Rolled, they make each entry a `Choice`."""
    decisions = ctx.decisions
    rolled = decisions.too_large.keys() & decisions.list_loops.get(table, ())
    if rolled and len(set(map(kind, filter(None, values)))) > 1:
        decisions.take_back(*rolled)


def has_entry(ctx: Context, table: Abstract, key: Abstract) -> Value:
    """For a dict or a set."""
    subject = _subject(ctx, key)
    if isinstance(table, VirtualContainer):
        return as_value(subject in _entries(ctx, table, key))
    if is_native_table(table):
        return ctx.b.at_least(native_tables.find(ctx, table, key)[1], 0)
    if class_of(table) in SETS:
        check_key(ctx, key)
        found = box(ctx, Virtual(operator.contains, (table, boxed_key(ctx, key))))
        return ctx.b.emit(ops.Unbox(found, python=True, writeable=True), BOOL).result
    assert isinstance(table, External)
    if subject is ANY_KEY or not _keeps_presence(ctx, table, subject):
        check_key(ctx, key)
        return ctx.b.invert(ctx.b.is_same(ctx.b.fetch("item", table.value, boxed_key(ctx, key).value), MISSING))
    if externals.may_have_changed(ctx, table, LENGTH):
        externals.watch_item(ctx, table, subject)
    else:
        externals.watch_length(ctx, table)
    _guard_presence(ctx, table, subject)
    return as_value(subject in table.example)


def has_known_keys(ctx: Context, table: Abstract) -> bool:
    if not isinstance(table, External):
        return not is_native_table(table)
    return class_of(table) not in SETS and len(table.example) <= SAMPLE and externals.keeps_length(ctx, table)


def keys(ctx: Context, table: Abstract) -> tuple[Abstract, ...]:
    if isinstance(table, VirtualContainer):
        return ctx.content(table).items[::2]
    if not isinstance(table, External) or not has_known_keys(ctx, table):
        raise Unsupported(Reason.DICT_KEYS("are not known when compiling"))
    externals.watch_length(ctx, table)
    ctx.accesses.measured.add(id(table.example))
    assert table.source is not None
    guards = ctx.entry
    if (found := guards.recall(memo := ("keys", table.value))) is None:
        found = guards.emit(ops.Box.of_call(reference(tuple), table.value), OBJECT).result
        guards.observed[guards.remember(memo, found)] = observe(ctx, found, tuple(table.example), Keys(table.source))
    if (items := tuple_items(guards.observed[found])) is None:
        raise Unsupported(Reason.DICT_KEYS("change from call to call"))
    return items


# Writing


def set_entry(ctx: Context, table: Abstract, key: Abstract, value: Abstract) -> None:
    subject = _subject(ctx, key)
    if isinstance(table, VirtualContainer):
        return ctx.update(table, make_dict(_entries(ctx, table, key) | {subject: value}))
    if is_native_table(table):
        check_key(ctx, key)
        hazards.note_key_change(ctx, table, hazards.ADDED)
        return native_tables.put(ctx, table, key, value)
    assert isinstance(table, External)
    _note_key(ctx, table, key)
    grows: tuple[Hashable, ...] = ()
    if not _surely_has(ctx, table, subject):
        check_key(ctx, key)
        hazards.note_key_change(ctx, table, hazards.ADDED)
        grows = KEY_ADDED, KeyChange("added", id(table.example))
        if not table.example if subject is ANY_KEY else subject not in table.example:
            ctx.accesses.grown.add(id(table.example))
    stored = boxed_key(ctx, key) if subject is ANY_KEY else key
    if subject is ANY_KEY:
        ctx.decisions.list_loops.setdefault((id(table.example),), set()).add(ctx.short_loop)
    return externals.store(ctx, operator.setitem, (table, stored, value), subject, *grows)


def pop_entry(ctx: Context, table: Abstract, key: Abstract, missing: Callable[[], Abstract]) -> Abstract:
    """Delete a key of a dict, and give its value."""
    subject = _subject(ctx, key)
    if is_native_table(table):
        slot, place = native_tables.find(ctx, table, key)
        is_there = ctx.b.at_least(place, 0)
    else:
        is_there = has_entry(ctx, table, key)

    def take() -> Abstract:
        hazards.note_key_change(ctx, table, hazards.REMOVED)
        if is_native_table(table):
            value = native_tables.entry_at(ctx, table, place)[1]
            native_tables.delete(ctx, table, slot)
        elif isinstance(table, VirtualContainer):
            value = (entries := _entries(ctx, table, key)).pop(subject)
            ctx.update(table, make_dict(entries))
        else:
            value = ctx.call(Const(dict.__getitem__), table, key)
            externals.write(ctx, operator.delitem, (table, key), subject, KEY_REMOVED)
        return value

    return either(ctx, ctx.b.invert(is_there), missing, take)


def add_member(ctx: Context, table: Abstract, key: Abstract) -> None:
    check_key(ctx, key)
    hazards.note_key_change(ctx, table, hazards.ADDED)
    if is_native_table(table):
        return native_tables.put(ctx, table, key)
    assert isinstance(table, External)
    _note_key(ctx, table, key)
    pycall(ctx, Virtual(set.add, (table, boxed_key(ctx, key))))
    return ctx.side_effect(table.value)


def discard_member(ctx: Context, table: Abstract, key: Abstract) -> None:
    require_key(ctx, key)
    hazards.note_key_change(ctx, table, hazards.REMOVED)
    if is_native_table(table):
        native_tables.discard(ctx, table, key)
        return
    assert isinstance(table, External)
    check_key(ctx, key)
    pycall(ctx, Virtual(set.discard, (table, boxed_key(ctx, key))))
    ctx.side_effect(table.value)

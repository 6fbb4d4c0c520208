"""Dicts and sets that are Python objects: the caller's, and those that have escaped.

A constant key is looked up at the entry while it can be. In a loop, other keys are found in place (`ops.Find`).
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import hash_tables as layout
from jitfront.ir import ops
from jitfront.ir.builder import as_value, reference
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL, F64, I64, MAX_SIZE, OBJECT, U64
from jitfront.specialise import external_writes, externals, hazards, in_place
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.assumptions import any_changed, expect_no_store
from jitfront.specialise.containers import present
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.control import either
from jitfront.specialise.entry_guards import observe, observe_tuple
from jitfront.specialise.examples import has_finaliser, template_of
from jitfront.specialise.externals import ABSENT
from jitfront.specialise.guards import EntryGuard, Expects
from jitfront.specialise.keys import check_key, has_native_hash, require_key, with_own_hash
from jitfront.specialise.materialise import box, pycall
from jitfront.specialise.raising import check
from jitfront.specialise.side_exits import can_exit, exit_if_possible_unless, exit_unless
from jitfront.specialise.sources import SAMPLE, Keys, sample
from jitfront.specialise.state import DROPPED, EVERYTHING
from jitfront.specialise.stores import ANY_KEY, KEY_ADDED, KEY_REMOVED, LENGTH, EntryRead, KeyChange
from jitfront.specialise.templates import anonymous, kind
from jitfront.specialise.texts import is_text, work_on
from jitfront.specialise.values import (
    MISSING,
    SETS,
    Abstract,
    Const,
    External,
    NativeList,
    NativeRecord,
    Object,
    Scalar,
    Site,
    Virtual,
    as_scalar,
    class_of,
    concrete,
    is_data,
    lift,
    parts,
    scalar_value,
    tuple_items,
)

# Keys


def subject_of(ctx: Context, key: Abstract) -> Hashable:
    """The key if it is constant, or else `ANY_KEY`."""
    require_key(ctx, key)
    return concrete(key) if is_data(key) else ANY_KEY


def _subject(ctx: Context, table: External, key: Abstract) -> Hashable:
    """A string argument that is looked up among many keys is data."""
    if len(table.example) > SAMPLE:
        work_on(ctx, key)
    return subject_of(ctx, key)


def _boxed(ctx: Context, key: Abstract) -> Object:
    """One object for all lookups of a key: if possible the one it was read from, which a table finds at once."""
    if with_own_hash(ctx, key):
        raise Unsupported(Reason.KEY(key))  # Python's table would call its methods
    if isinstance(key, Scalar) and key.python and (op := key.value.made_by(ops.Unbox)) and op.python:
        return Object(op.value)
    if not isinstance(key, Scalar) and tuple_items(key) is None:
        return Object(box(ctx, key))
    memo = ("key", anonymous(key))
    return Object(ctx.b.recall(memo) or ctx.b.remember(memo, box(ctx, key)))


def _key_holder(ctx: Context, table: External) -> External:
    """A stand-in under which the templates of its keys are noted, apart from those of its values."""
    return External(table.value, ctx.decisions.groups.of(table.example).keys, None)


def key_templates(ctx: Context, table: Abstract) -> list[Abstract]:
    """The likely ones, also for a constant frozenset. They must all hash without Python."""
    if isinstance(table, Const):
        return [lift(member) for member in table.value]
    assert isinstance(table, External)
    expect_no_store(ctx, ANY_KEY)
    examples = itertools.islice(table.example, SAMPLE)
    templates = [*externals.written_templates(ctx, _key_holder(ctx, table), ANY_KEY), *map(template_of, examples)]
    if None in templates:
        raise Unsupported(Reason.KEY(Reason.PYTHON_OBJECT()))
    for template in (found := list(filter(None, templates))):
        require_key(ctx, template)
    return found


def note_key(ctx: Context, table: External, key: Abstract) -> None:
    ctx.escape([key])
    external_writes.note_written(ctx, _key_holder(ctx, table), ANY_KEY, key)


def expect_key(ctx: Context, table: External, found: Value) -> Abstract:
    """The object `found`, which is one of its keys."""
    others = ctx.decisions.groups.of(table.example).examples[:SAMPLE] if table.source is None else ()
    examples = itertools.islice(itertools.chain(table.example, *others), SAMPLE)
    return externals.read_any(ctx, found, _key_holder(ctx, table), ANY_KEY, examples)


# In place


def _is_probed(ctx: Context, key: Abstract) -> bool:
    """Code that runs once is smaller with CPython's own look-up."""
    repeats = ctx.outline or any(at.activation.open_loops for at in ctx.position.chain())
    is_native = any(isinstance(part, NativeList | NativeRecord) for part in parts(key))
    return (
        bool(repeats)
        and has_python(ctx)
        and not is_native
        and has_native_hash(ctx, key)
        and not with_own_hash(ctx, key)
    )


def hash_code(key: Any) -> Any:
    """Stands for the hash of a key that `has_native_hash`."""


def _hash(ctx: Context, key: Abstract) -> Value:
    return scalar_value(ctx.call(Const(hash_code), key))


def _part(ctx: Context, key: Abstract) -> Value:
    if (number := as_scalar(key)) and number.type is not U64:
        return ctx.b.cast(number.value, F64 if number.type.kind == "f" else I64)
    return box(ctx, key)


def _place(ctx: Context, table: External, key: Abstract) -> Value | None:
    """Where a key is, or `ABSENT`. None if that is left to CPython's function."""
    check_key(ctx, key)
    if not can_exit(ctx) or not _is_probed(ctx, key):
        return None
    items = tuple_items(key)
    operands = [_part(ctx, part) for part in ([key] if items is None else items)]
    find = ops.Find(table.value, _hash(ctx, key), operands, items is not None, class_of(table) in SETS)
    place = ctx.b.emit(find, I64).result
    exit_unless(ctx, ctx.b.greater(place, layout.UNDECIDED), Reason.NEW_TYPE)
    return place


def held_at(ctx: Context, table: External, part: ops.ReadKind, place: Value) -> Value:
    """The "key" or "value" there."""
    read = ops.Read(table.value, place, reference(MISSING), part, "set" if class_of(table) in SETS else None)
    return ctx.b.emit(read, OBJECT).result


def _memo(ctx: Context, table: External, *question: Hashable) -> Hashable:
    """For an answer that holds until the next side effect. A change to an object that was just made may be none."""
    is_lasting = ctx.state.snapshot is not None and not table.value.made_by(ops.Box)
    return (table.value, ctx.state.snapshot, *question) if is_lasting else object()


def _look_up(ctx: Context, table: External, key: Abstract) -> Value:
    """A dict's object for the key, or `MISSING`. Its place is not kept, as another thread may move it meanwhile."""
    if (found := ctx.b.recall(memo := _memo(ctx, table, "value", anonymous(key)))) is not None:
        return found
    if (place := _place(ctx, table, key)) is None:
        return ctx.b.fetch("item", table.value, _boxed(ctx, key).value)
    return ctx.b.remember(memo, held_at(ctx, table, "value", place))


def key_at(ctx: Context, table: External, place: Value) -> Abstract:
    key = expect_key(ctx, table, held_at(ctx, table, "key", place))
    if class_of(table) not in SETS and all(class_of(part) in (int, str, tuple) for part in parts(key)):
        ctx.b.remember(_memo(ctx, table, "value", anonymous(key)), held_at(ctx, table, "value", place))
    return key


def value_at(ctx: Context, table: External, place: Value) -> Abstract:
    return _value(ctx, table, ANY_KEY, held_at(ctx, table, "value", place))


def seek(ctx: Context, table: External, start: Value) -> Value:
    """The place of the next key, or `ABSENT`."""
    if (place := ctx.b.recall(memo := _memo(ctx, table, "next key", start))) is None:
        place = ctx.b.remember(memo, ctx.b.emit(ops.Seek(table.value, start, class_of(table) in SETS), I64).result)
    return place


def next_place(ctx: Context, table: External, start: Value) -> Value:
    """For a cursor that has keys left. They are gone only if code that was not compiled has replaced some."""
    is_there = ctx.b.at_least(place := seek(ctx, table, start), 0)
    exit_if_possible_unless(ctx, is_there, Reason.CHANGED)
    check(ctx, is_there, RuntimeError, "keys changed during iteration")
    return place


# Reading


def size(ctx: Context, table: External) -> Value:
    if class_of(table) in SETS:
        return ctx.b.bounded(ctx.b.emit(ops.Length(table.value, of_set=True), I64).result, 0, MAX_SIZE)
    return externals.read_length(ctx, table)


def entry(ctx: Context, table: External, key: Abstract, missing: Callable[[], Abstract]) -> Abstract:
    subject = _subject(ctx, table, key)
    if subject is not ANY_KEY and _keeps_presence(ctx, table, subject):
        return present(ctx, externals.read(ctx, "item", table, subject), ABSENT, missing)
    found = _look_up(ctx, table, key)
    if subject is not ANY_KEY and _surely_has(ctx, table, subject):
        return _value(ctx, table, subject, found)
    return either(ctx, ctx.b.is_same(found, MISSING), missing, lambda: _value(ctx, table, subject, found))


def _value(ctx: Context, table: External, subject: Hashable, found: Value) -> Abstract:
    """The object `found` at a key that is there."""
    if subject is ANY_KEY:
        return externals.read_any(ctx, found, table, subject, sample(table.example))
    keep_entries_apart(ctx, (id(table.example),), externals.written_templates(ctx, table, ANY_KEY))
    return externals.read_again(ctx, "item", table, subject, found, is_there=True)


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


def keep_entries_apart(ctx: Context, table: Site, values: Sequence[Abstract | None]) -> None:
    """Unroll the loops that store values of several types in this dict. Rolled, they make each entry a `Choice`."""
    decisions = ctx.decisions
    rolled = decisions.too_large.keys() & decisions.list_loops.get(table, ())
    if rolled and len(set(map(kind, filter(None, values)))) > 1:
        decisions.take_back(*rolled)


def has_entry(ctx: Context, table: External, key: Abstract) -> Value:
    subject, is_set = _subject(ctx, table, key), class_of(table) in SETS
    if not is_set and subject is not ANY_KEY and _keeps_presence(ctx, table, subject):
        if externals.may_have_changed(ctx, table, LENGTH):
            externals.watch_item(ctx, table, subject)
        else:
            externals.watch_length(ctx, table)
        _guard_presence(ctx, table, subject)
        return as_value(subject in table.example)
    if not is_set:
        return ctx.b.invert(ctx.b.is_same(_look_up(ctx, table, key), MISSING))
    if (place := _place(ctx, table, key)) is not None:
        return ctx.b.at_least(place, 0)
    found = box(ctx, Virtual(operator.contains, (table, _boxed(ctx, key))))
    return ctx.b.emit(ops.Unbox(found, python=True, writeable=True), BOOL).result


def has_known_keys(ctx: Context, table: External, most: int = SAMPLE) -> bool:
    return class_of(table) not in SETS and len(table.example) <= most and externals.keeps_length(ctx, table)


def keys(ctx: Context, table: External) -> tuple[Abstract, ...]:
    """For a dict that `has_known_keys`."""
    externals.watch_length(ctx, table)
    ctx.accesses.measured.add(id(table.example))
    assert table.source is not None
    guards = ctx.entry
    if (found := guards.recall(memo := ("keys", table.value))) is None:
        found = guards.emit(ops.Box.of_call(reference(tuple), table.value), OBJECT).result
        look = observe if len(table.example) <= SAMPLE else observe_tuple
        guards.observed[guards.remember(memo, found)] = look(ctx, found, tuple(table.example), Keys(table.source))
    if (items := tuple_items(guards.observed[found])) is None:
        raise Unsupported(Reason.DICT_KEYS("change from call to call"))
    return items


# Writing


def set_entry(ctx: Context, table: External, key: Abstract, value: Abstract) -> None:
    subject = _subject(ctx, table, key)
    note_key(ctx, table, key)
    grows: tuple[Hashable, ...] = ()
    if not _surely_has(ctx, table, subject):
        check_key(ctx, key)
        hazards.note_key_change(ctx, table, hazards.ADDED)
        grows = KEY_ADDED, KeyChange("added", id(table.example))
        if not table.example if subject is ANY_KEY else subject not in table.example:
            ctx.accesses.grown.add(id(table.example))
    if subject is ANY_KEY:
        ctx.decisions.list_loops.setdefault((id(table.example),), set()).add(ctx.short_loop)
    stored = _boxed(ctx, key) if subject is ANY_KEY and not isinstance(key, Scalar) else key

    def insert() -> ops.Change:
        return ops.Insert(table.value, _hash(ctx, key), in_place.stored(ctx, stored), in_place.stored(ctx, value))

    operands, change = (table, stored, value), insert if _is_probed(ctx, key) else None
    external_writes.store(ctx, operator.setitem, operands, subject, *grows, change=change)


def pop_entry(ctx: Context, table: External, key: Abstract, missing: Callable[[], Abstract]) -> Abstract:
    subject, place = _subject(ctx, table, key), _place(ctx, table, key)
    found = _look_up(ctx, table, key) if place is None else held_at(ctx, table, "value", place)

    def take() -> Abstract:
        hazards.note_key_change(ctx, table, hazards.REMOVED)
        value = _value(ctx, table, subject, found)
        change = None if place is None else lambda: ops.Delete(table.value, place)
        external_writes.write(ctx, operator.delitem, (table, key), subject, KEY_REMOVED, change=change)
        return value

    return either(ctx, ctx.b.is_same(found, MISSING), missing, take)


def pop_last(ctx: Context, table: External) -> tuple[Abstract, Abstract]:
    """`popitem`, for a dict that is not empty. The entry is read first, since that may take a side exit."""
    last = box(ctx, Virtual(next, (Virtual(reversed, (Virtual(dict.items, (table,)),)),)))
    key, value = (ctx.b.fetch("index", last, as_value(k)) for k in range(2))
    pair = expect_key(ctx, table, key), _value(ctx, table, ANY_KEY, value)
    hazards.note_key_change(ctx, table, hazards.REMOVED)
    external_writes.write(ctx, dict.popitem, (table,), ANY_KEY, KEY_REMOVED)
    return pair


def change_member(ctx: Context, method: Callable[..., None], members: External, key: Abstract) -> None:
    """`set.add` or `set.discard`."""
    check_key(ctx, key)
    if method is set.add:
        note_key(ctx, members, key)
    pycall(ctx, Virtual(method, (members, _boxed(ctx, key))))
    ctx.side_effect(members.value)


def popped(_members: Any, member: Any) -> Any:
    """The maker for what `set.pop` gave. Its type is tested at the next instruction, where Python can take over."""
    return member


def pop_member(ctx: Context, members: External) -> Abstract:
    """Of a set that is not empty."""
    if not ctx.position.activation.resumable or any(map(has_finaliser, itertools.islice(members.example, SAMPLE))):
        raise Unsupported(Reason.SEEN_BY_PYTHON("a set"))
    found = pycall(ctx, Virtual(set.pop, (members,)))
    ctx.side_effect()
    return Virtual(popped, (members, Object(found)))


def expect_popped(ctx: Context, value: Virtual) -> Abstract:
    members, found = value.items
    assert isinstance(found, Object)
    return expect_key(ctx, members, found.value) if isinstance(members, External) else found  # or one of several sets


def clear(ctx: Context, table: External) -> None:
    """Of a dict. Nothing looks into what it drops, so anything but numbers and strings is taken to run Python."""
    likely = [*map(template_of, sample(table.example)), *externals.written_templates(ctx, table, ANY_KEY)]
    expect_no_store(ctx, ANY_KEY)
    ctx.entry.provenance.see_items(table.example, ANY_KEY)
    is_plain = all(x is not None and (as_scalar(x) or is_text(x)) for x in likely)
    external_writes.write(ctx, dict.clear, (table,), ANY_KEY, KEY_REMOVED, *(() if is_plain else (DROPPED, EVERYTHING)))

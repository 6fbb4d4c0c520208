"""The probing and resizing of native dicts and sets, whose layout `ir/hash_tables.py` describes.

A set takes the same slots as CPython's, and grows at the same moments to the same size, so it has the same order. A
dict's order is that of its entries, so it is free to grow much as a set does. It takes one key more first, so that
eight slots hold five, as in CPython.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitfront.ir import ops
from jitfront.ir.builder import as_value, placeholder
from jitfront.ir.hash_tables import (
    DELETED,
    DUMMY,
    EMPTY,
    FILLED,
    FINGER,
    FIRST_DICT_SLOTS,
    FIRST_SLOT,
    LEAST_SLOTS,
    LINEAR_PROBES,
    MASK,
    PERTURB_SHIFT,
    SHIFTED_BITS,
    USED,
)
from jitfront.ir.types import MAX_SIZE, ListType
from jitfront.library.arrays.operands import integer
from jitfront.library.language.hashing import hash_of, same_key
from jitfront.specialise import containers, keys, native_tables, real_tables
from jitfront.specialise.context import Context
from jitfront.specialise.registry import intrinsic, rule, unsplit_intrinsic
from jitfront.specialise.subroutines import subroutine, subroutine_for
from jitfront.specialise.values import NONE, Abstract, Const, NativeList, Virtual, children, make_tuple, python_number

_SMALL, _LARGE = 16, 50_000  # keys: a dict with fewer grows less, as does any table with more


@intrinsic
def _lists(ctx: Context, table: Virtual) -> Abstract:
    """The first three arguments of most functions here."""
    return make_tuple(native_tables.operands(table))


# Accesses that check nothing


@intrinsic
def _small(ctx: Context, number: Abstract) -> Abstract:
    """A place or a count, so that arithmetic on it needs no test for overflow."""
    return python_number(ctx.b.bounded(integer(ctx, number), 0, MAX_SIZE))


@intrinsic
def _word(ctx: Context, slots: NativeList, index: Abstract) -> Abstract:
    return python_number(native_tables.word(ctx, slots, integer(ctx, index)))


@intrinsic
def _row(ctx: Context, rows: NativeList, place: Abstract) -> Abstract:
    return native_tables.row(ctx, rows, integer(ctx, place))


@unsplit_intrinsic
def _put(ctx: Context, rows: NativeList, place: Abstract, row: Abstract) -> None:
    ctx.b.emit(ops.ListSet(rows.value, integer(ctx, place), containers.row_for(ctx, rows, row)))


@intrinsic
def _erase(ctx: Context, entries: NativeList, place: Abstract) -> None:
    """Mark an entry as deleted, and drop its key and value."""
    assert isinstance(entries.value.type, ListType)
    row = [as_value(DELETED), *map(placeholder, entries.value.type.fields[1:])]
    ctx.b.emit(ops.ListSet(entries.value, integer(ctx, place), row))


@intrinsic
def _truncate(ctx: Context, rows: NativeList, count: Abstract) -> None:
    containers.truncate(ctx, rows, integer(ctx, count))


@intrinsic
def _reserve(ctx: Context, rows: NativeList, count: Abstract) -> None:
    ctx.b.emit(ops.ListReserve(rows.value, integer(ctx, count)))


# Probing

rule(real_tables.hash_code, splits=False)(lambda ctx, key: ctx.call(Const(hash_of), key))


def _comparing_keys(target: Callable[..., Any], writes: bool) -> Callable[[Callable[..., Any]], None]:
    """As `subroutine_for`, but inlined where it calls the user's methods, since those rely on guards."""

    def add(function: Callable[..., Any]) -> None:
        shared = subroutine(function)

        @rule(target, splits=False)
        def call(ctx: Context, kind: Const, entries: NativeList, slots: NativeList, *entry: Abstract) -> Abstract:
            held = children(ctx.decisions.list_items[entries.site] or NONE)[1:2]
            is_inlined = keys.with_own_hash(ctx, make_tuple([entry[0], *held]))
            result = ctx.call(Const(function if is_inlined else shared), kind, entries, slots, *entry)
            for rows in (entries, slots) if writes and is_inlined else ():
                ctx.side_effect(rows.value)
            return result

    return add


def _probes(kind: type, slots: Any, code: int) -> Any:
    """The slots in which to look for a key with this hash."""
    mask = _small(_word(slots, MASK))
    start, step, perturb = code & mask, 0, code
    while True:
        start, step = _small(start), _small(step)
        yield FIRST_SLOT + start + step
        if kind is set and step < LINEAR_PROBES and start + LINEAR_PROBES <= mask:
            step += 1
        else:
            perturb = perturb >> PERTURB_SHIFT & SHIFTED_BITS
            start, step = 5 * start + 1 + perturb & mask, 0


def _look_up(kind: type, entries: Any, slots: Any, key: Any, code: int) -> Any:
    """For a key that is absent, the slot is the one that it would take. A set reuses the last dummy on the way."""
    dummy = 0
    for slot in _probes(kind, slots, code):
        held = _word(slots, slot)
        if held > 0:
            entry = _row(entries, held - 1)
            if entry[0] == code and same_key(entry[1], key):
                return slot, held - 1
        elif held == EMPTY:
            return dummy or slot, -1
        elif kind is set:
            dummy = slot


def _slot_holding(kind: type, slots: Any, code: int, held: int) -> Any:
    for slot in _probes(kind, slots, code):
        if _word(slots, slot) == held:
            return slot


@_comparing_keys(native_tables.search, writes=False)
def _search(kind: type, entries: Any, slots: Any, key: Any) -> Any:
    return _look_up(kind, entries, slots, key, hash_of(key))


@subroutine_for(native_tables.seek)
def _seek(kind: type, entries: Any, slots: Any, position: int) -> Any:
    position = _small(position)
    if kind is set:
        while position <= _word(slots, MASK) and _word(slots, FIRST_SLOT + _small(position)) <= 0:
            position = _small(position) + 1
    else:
        while position < len(entries) and _row(entries, position)[0] == DELETED:
            position = _small(position) + 1
    return position


# Adding and removing


@_comparing_keys(native_tables.store, writes=True)
def _store(kind: type, entries: Any, slots: Any, key: Any, *value: Any) -> None:
    code = hash_of(key)
    slot, place = _look_up(kind, entries, slots, key, code)
    if place >= 0:
        if value:  # an equal key of another type does not replace the first
            _put(entries, place, (code, _row(entries, place)[1]) + value)
        return
    entries.append((code, key) + value)
    is_reused = _word(slots, slot) == DUMMY
    _put(slots, slot, len(entries))
    _put(slots, USED, _word(slots, USED) + 1)
    if not is_reused:
        _put(slots, FILLED, filled := _word(slots, FILLED) + 1)
        if 5 * (filled - 1 if kind is dict else filled) >= 3 * _word(slots, MASK):
            _rebuild(kind, entries, slots, _with_room(kind, slots))


@subroutine_for(native_tables.remove)
def _remove(kind: type, entries: Any, slots: Any, slot: int) -> None:
    place, last = _word(slots, slot) - 1, len(entries) - 1
    _put(slots, slot, DUMMY)
    _put(slots, USED, _word(slots, USED) - 1)
    if kind is dict:
        _erase(entries, place)
        if place == _word(slots, FINGER):
            _put(slots, FINGER, _seek(kind, entries, slots, place + 1))
        return
    if place != last:  # which fills the gap
        moved = _row(entries, last)
        _put(slots, _slot_holding(kind, slots, moved[0], last + 1), place + 1)
        _put(entries, place, moved)
    _truncate(entries, last)


def pop_member(members: Any) -> Any:
    """Of a set that is not empty. The member may hold lists, which no subroutine can return."""
    kind, entries, slots = _lists(members)
    slot = _advance_finger(kind, entries, slots)
    member = _row(entries, _word(slots, slot) - 1)[1]
    _remove(kind, entries, slots, slot)
    return member


@subroutine
def _advance_finger(kind: type, entries: Any, slots: Any) -> Any:
    """Past the next slot that holds a member, which it gives."""
    mask = _word(slots, MASK)
    position = _seek(kind, entries, slots, _word(slots, FINGER) & mask)
    if position > mask:
        position = _seek(kind, entries, slots, 0)
    _put(slots, FINGER, _small(position) + 1)
    return FIRST_SLOT + _small(position)


@subroutine_for(native_tables.trim)
def _trim(kind: type, entries: Any, slots: Any) -> None:
    """So that `popitem` passes over none of them twice."""
    while _row(entries, len(entries) - 1)[0] == DELETED:
        _truncate(entries, len(entries) - 1)


# Whole tables


@subroutine_for(native_tables.reset)
def _reset(kind: type, slots: Any) -> None:
    count = LEAST_SLOTS if kind is set else FIRST_DICT_SLOTS
    _reserve(slots, FIRST_SLOT + count)
    for _ in range(FIRST_SLOT + count):
        slots.append(EMPTY)
    _put(slots, MASK, count - 1)


@subroutine_for(native_tables.empty)
def _clear(kind: type, entries: Any, slots: Any) -> None:
    finger = _word(slots, FINGER)
    _truncate(entries, 0)
    _truncate(slots, 0)
    _reset(kind, slots)
    if kind is set:
        _put(slots, FINGER, finger)


@subroutine_for(native_tables.copy_slots)
def _take_over(kind: type, entries: Any, slots: Any, _: type, other_entries: Any, other_slots: Any) -> None:
    """A set keeps its finger."""
    finger = _word(slots if kind is set else other_slots, FINGER)
    _reserve(entries, len(other_entries))  # so that nothing fails halfway
    _reserve(slots, len(other_slots))
    _truncate(entries, 0)
    _truncate(slots, 0)
    entries.extend(other_entries)
    slots.extend(other_slots)
    _put(slots, FINGER, finger)


def _with_room(kind: type, slots: Any) -> int:
    used: int = _word(slots, USED)
    return 2 * used if used > _LARGE or (kind is dict and used < _SMALL) else 4 * used


def make_room(members: Any, count: int) -> None:
    """Grow at once for so many more keys, as a set does before it takes those of another set or of a dict."""
    kind, entries, slots = _lists(members)
    if 5 * (_word(slots, FILLED) + count) >= 3 * _word(slots, MASK):
        _rebuild(kind, entries, slots, 2 * (_word(slots, USED) + count))


def fits_slot_for_slot(members: Any, others: Any) -> bool:
    """Whether a set takes another's members by copying its slots."""
    ours, theirs = _lists(members)[2], _lists(others)[2]
    is_alike = _word(ours, FILLED) == 0 and _word(ours, MASK) == _word(theirs, MASK)
    return bool(is_alike and _word(theirs, FILLED) == _word(theirs, USED))


def drop_dummies(members: Any) -> None:
    """If they take over a quarter of a set's slots."""
    kind, entries, slots = _lists(members)
    if _word(slots, FILLED) - _word(slots, USED) > _word(slots, MASK) >> 2:
        _rebuild(kind, entries, slots, _with_room(kind, slots))


@subroutine
def _rebuild(kind: type, entries: Any, slots: Any, least: int) -> None:
    """Insert all keys afresh into more than `least` slots."""
    size, used, old_end = LEAST_SLOTS, _word(slots, USED), len(slots)
    while size <= least:
        size = 2 * _small(size)
    end = FIRST_SLOT + _small(size)
    spare = max(end, old_end)  # from here on a set notes the order of its old slots, in which it inserts
    _reserve(slots, spare + used if kind is set else end)
    for _ in range(spare - old_end):
        slots.append(EMPTY)
    for slot in range(FIRST_SLOT, old_end):
        if kind is set and (held := _word(slots, slot)) > 0:
            slots.append(held)
        _put(slots, slot, EMPTY)
    _put(slots, MASK, end - FIRST_SLOT - 1)
    _put(slots, FILLED, used)
    if kind is dict and used < len(entries):
        _close_gaps(entries)
        _put(slots, FINGER, 0)
    for number in range(used):
        held = _word(slots, spare + number) if kind is set else number + 1
        _put(slots, _slot_holding(kind, slots, _row(entries, held - 1)[0], EMPTY), held)
    _truncate(slots, end)


def _close_gaps(entries: Any) -> None:
    kept = 0
    for place in range(len(entries)):
        if (entry := _row(entries, place))[0] != DELETED:
            _put(entries, kept, entry)
            kept = _small(kept) + 1
    _truncate(entries, kept)

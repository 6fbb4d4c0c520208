"""Dicts and sets that are native: a `Virtual` of the two native lists that `ir/hash_tables.py` describes.

The site of the entries is the table's, so the template of its keys and values is decided just as that of a list's
items. What probes and resizes is in the library, behind the functions here that have no body.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jitfront.frontend import protocol
from jitfront.ir import hash_tables as layout
from jitfront.ir import ops
from jitfront.ir.builder import as_value, placeholder, reference
from jitfront.ir.graph import Value
from jitfront.ir.types import I64, MAX_SIZE
from jitfront.specialise import containers, hazards
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.control import either, only_if
from jitfront.specialise.keys import has_native_hash, with_own_hash
from jitfront.specialise.lattice import is_virtual_instance, list_type
from jitfront.specialise.raising import check, fail_with
from jitfront.specialise.templates import Phi, instantiate
from jitfront.specialise.texts import is_text, work_on
from jitfront.specialise.values import (
    DICTS,
    NONE,
    Abstract,
    Const,
    NativeList,
    NativeTable,
    Object,
    Scalar,
    Site,
    Text,
    Virtual,
    children,
    class_of,
    made_by,
    make_tuple,
    parts,
    python_number,
    refs_held,
    scalar_value,
    substitute,
)

_SLOTS: Site = ("the slots of all tables",)
_INT = Scalar(Phi(I64), True)


def reset(kind: type, slots: Any) -> None:
    """Stands for giving an empty table its first slots."""


def search(kind: type, entries: Any, slots: Any, key: Any) -> Any:
    """Stands for finding a key. Gives its slot, and the place of its entry or -1. The `kind` is `dict` or `set`."""


def store(kind: type, entries: Any, slots: Any, *key_and_value: Any) -> None:
    """Stands for adding a key, or replacing its value."""


def remove(kind: type, entries: Any, slots: Any, slot: int) -> None:
    """Stands for deleting the key in a slot."""


def seek(kind: type, entries: Any, slots: Any, position: int) -> Any:
    """Stands for finding the first key at or after a position, which counts a dict's entries or a set's slots."""


def trim(kind: type, entries: Any, slots: Any) -> None:
    """Stands for dropping the deleted entries at the end of a dict that is not empty."""


def empty(kind: type, entries: Any, slots: Any) -> None:
    """Stands for deleting all keys."""


def copy_slots(kind: type, entries: Any, slots: Any, *other: Any) -> None:
    """Stands for becoming a copy of another table, slot for slot."""


def create(ctx: Context, cls: type, site: Site, arguments: Sequence[Abstract] = ()) -> Virtual:
    """An empty table, which `cls(*arguments)` would make."""
    ctx.note_use(site)
    ctx.decisions.list_items.setdefault(site, None)
    ctx.decisions.list_items[_SLOTS] = _INT
    room, count = (1, layout.FIRST_DICT_SLOTS) if cls in DICTS else (None, layout.LEAST_SLOTS)
    made = {site: ops.ListNew(room), _SLOTS: ops.ListNew(layout.FIRST_SLOT + count)}
    ctx.decisions.tables_made[made[site]] = site
    entries, slots = (NativeList(ctx.b.emit(op, list_type(ctx, x)).result, x) for x, op in made.items())
    ctx.call(Const(reset), Const(dict if cls in DICTS else set), slots)
    return Virtual(NativeTable(cls), (entries, slots, *arguments))


def lists_of(table: Virtual) -> tuple[NativeList, NativeList]:
    entries, slots, *_ = table.items
    assert isinstance(entries, NativeList) and isinstance(slots, NativeList)
    return entries, slots


def operands(table: Virtual) -> tuple[Abstract, ...]:
    """The kind, the entries and the slots."""
    return Const(dict if class_of(table) in DICTS else set), *lists_of(table)


def templates(ctx: Context, table: Virtual) -> tuple[Abstract, ...]:
    """That of its keys, and that of a dict's values. There are none until the code is seen to add a key."""
    return children(ctx.decisions.list_items[lists_of(table)[0].site] or NONE)[1:]


def word(ctx: Context, slots: NativeList, index: Value) -> Value:
    """A slot, or a field of the header."""
    return ctx.b.bounded(ctx.b.emit(ops.ListGet(slots.value, index), I64).result, layout.DUMMY, MAX_SIZE)


def row(ctx: Context, entries: NativeList, place: Value) -> Abstract:
    if ctx.decisions.list_items[entries.site] is None:
        fail_with(ctx, AssertionError())  # not reached: nothing is ever added
    return containers.item(ctx, entries, place)


def _field(ctx: Context, table: Virtual, field: int) -> Value:
    return ctx.b.bounded(word(ctx, lists_of(table)[1], as_value(field)), 0, MAX_SIZE)


def size(ctx: Context, table: Virtual) -> Value:
    return _field(ctx, table, layout.USED) if templates(ctx, table) else as_value(0)


def _require_native(ctx: Context, table: Virtual, key: Abstract, *held: Abstract) -> None:
    """Python's own table serves better for what compiled code could only hand back to Python."""
    is_opaque = any(type(x) is Object or made_by(x, protocol.make_function) for x in parts(make_tuple(held)))
    lacks_text = not has_python(ctx) and any(map(is_text, parts(key)))
    if is_opaque or lacks_text or ctx.policy.standalone or not has_native_hash(ctx, key):
        ctx.escape([table])
    for part in parts(key):
        work_on(ctx, part)


def _as_data(key: Abstract) -> Abstract:
    """Or else each constant string would get a subroutine of its own."""
    return substitute(key, lambda x: Text(reference(x.value)) if isinstance(x, Const) and type(x.value) is str else x)


def find(ctx: Context, table: Virtual, key: Abstract) -> tuple[Value, Value]:
    """What `search` gives."""
    _require_native(ctx, table, key)
    if not templates(ctx, table):
        return as_value(0), as_value(-1)
    slot, place = children(ctx.call(Const(search), *operands(table), _as_data(key)))
    return scalar_value(slot), scalar_value(place)


def entry_at(ctx: Context, table: Virtual, place: Value) -> tuple[Abstract, ...]:
    """The key, and a dict's value."""
    return children(row(ctx, lists_of(table)[0], place))[1:]


def last_key(ctx: Context, table: Virtual) -> Abstract:
    """Of a dict that is not empty."""
    ctx.call(Const(trim), *operands(table))
    return entry_at(ctx, table, ctx.b.subtract(containers.length(ctx, lists_of(table)[0]), 1))[0]


def put(ctx: Context, table: Virtual, key: Abstract, *value: Abstract) -> None:
    """The key and the value first take the table's templates, so that all stores share one subroutine."""
    entries, _ = lists_of(table)
    _require_native(ctx, table, key, *value, *templates(ctx, table))
    ctx.escape(with_own_hash(ctx, key))  # so that it is whole whenever the table is materialised
    hazards.keep_order_of_finalisers(ctx, table, key, *value)
    hazards.before_storing(ctx, entries, make_tuple(value))
    fields = containers.row_for(ctx, entries, make_tuple([Const(0), _as_data(key), *value]))
    _, *entry = children(instantiate(ctx.b, ctx.decisions.list_items[entries.site] or NONE, fields))
    ctx.call(Const(store), *operands(table), *entry)


def foresee(ctx: Context, site: Site, key: Abstract, value: Abstract) -> None:
    """Give a dict that is to become native the template of an entry, which saves it a second restart."""
    entry = make_tuple([Const(0), _as_data(key), value])
    if has_native_hash(ctx, key) and not with_own_hash(ctx, key) and all(map(is_virtual_instance, refs_held([entry]))):
        containers.row_for(ctx, NativeList(placeholder(list_type(ctx, site)), site), entry)


def delete(ctx: Context, table: Virtual, slot: Value) -> None:
    ctx.call(Const(remove), *operands(table), python_number(slot))


def discard(ctx: Context, table: Virtual, key: Abstract) -> Value:
    """Gives whether the key was there."""
    slot, place = find(ctx, table, key)
    only_if(ctx, is_there := ctx.b.at_least(place, 0), lambda: delete(ctx, table, slot))
    return is_there


def clear(ctx: Context, table: Virtual) -> None:
    ctx.call(Const(empty), *operands(table))


def take_over(ctx: Context, table: Virtual, other: Virtual) -> None:
    ctx.call(Const(copy_slots), *operands(table), *operands(other))


# Iteration


def first_position(ctx: Context, table: Virtual) -> Value:
    if class_of(table) in DICTS:
        return _field(ctx, table, layout.FINGER)
    return next_position(ctx, table, as_value(0))


def next_position(ctx: Context, table: Virtual, start: Value) -> Value:
    """What `seek` gives. Most dicts have no gap to skip."""
    if not templates(ctx, table):
        return start
    here = python_number(start)

    def sought() -> Abstract:
        return ctx.call(Const(seek), *operands(table), here)

    if class_of(table) not in DICTS:
        return scalar_value(sought())
    is_dense = ctx.b.equal(size(ctx, table), containers.length(ctx, lists_of(table)[0]))
    return scalar_value(either(ctx, is_dense, lambda: here, sought))


def entry_from(ctx: Context, table: Virtual, position: Value) -> tuple[Abstract, ...]:
    """The entry at a position that `seek` gave. It is gone only if `hazards.py` has missed a change of keys."""
    b, (entries, slots) = ctx.b, lists_of(table)

    def require(condition: Value) -> None:
        check(ctx, condition, RuntimeError, "keys changed during iteration")

    if class_of(table) in DICTS:
        require(b.less(position, containers.length(ctx, entries)))
        code, *entry = children(row(ctx, entries, position))
        require(b.apply("not_equal", scalar_value(code), layout.DELETED))
        return tuple(entry)
    slot = b.add(position, layout.FIRST_SLOT)
    require(b.less(slot, containers.length(ctx, slots)))
    require(b.greater(held := word(ctx, slots, slot), 0))
    return entry_at(ctx, table, b.subtract(held, 1))

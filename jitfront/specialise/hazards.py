"""Four corners in which a compiled container could differ from CPython's, and is left to Python instead."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Sequence

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.builder import Builder
from jitfront.ir.graph import Value
from jitfront.ir.types import I64
from jitfront.specialise.aborts import Restart, Unsupported
from jitfront.specialise.assumptions import any_changed
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.examples import has_finaliser
from jitfront.specialise.iterator_states import backwards, forwards
from jitfront.specialise.makers import listed
from jitfront.specialise.side_exits import can_exit, exit_if_possible_unless, exit_unless
from jitfront.specialise.sources import sample
from jitfront.specialise.state import EVERYTHING, overriding
from jitfront.specialise.stores import KeyChange
from jitfront.specialise.values import (
    DICT_VIEWS,
    NONE,
    Abstract,
    Choice,
    Const,
    External,
    NativeList,
    Object,
    Virtual,
    VirtualContainer,
    as_scalar,
    class_of,
    is_native_table,
    made_by,
    parts,
    tuple_items,
)

# A search of a list finds a NaN only by its identity, which a number loses when it is stored at run time. So a function
# that both stores and searches for floats exits before it stores a NaN. The same goes for times and NaT.

_STORED, _SEARCHED = "floats are stored in lists", "lists are searched for floats"  # in `Decisions.fixed`


def is_nan(b: Builder, number: Value) -> Value:
    """For a float, a complex number or a time."""
    if number.scalar_type.kind in "mM":
        return b.equal(b.bitcast(number, I64), I64.lowest)
    return b.apply("isnan", number)


def _floats(value: Abstract) -> list[tuple[Value, list[tuple[Value, int]]]]:
    """The floats in a value, each with the tags of the options in which it lies."""
    if isinstance(value, Choice):
        options = enumerate(value.options)
        return [(x, [*tags, (value.tag, k)]) for k, option in options for x, tags in _floats(option)]
    if (number := as_scalar(value)) and number.type.kind in "fcmM":
        return [(number.value, [])]
    return [found for item in tuple_items(value) or () for found in _floats(item)]


def before_storing(ctx: Context, sequence: Abstract, value: Abstract) -> None:
    if isinstance(sequence, VirtualContainer) or not has_python(ctx):
        return
    b = ctx.b
    for number, tags in _floats(value):
        ctx.decisions.fixed.add(_STORED)
        if _SEARCHED in ctx.decisions.fixed:
            is_stored = b.all(is_nan(b, number), *(b.equal(*tag) for tag in tags))
            exit_if_possible_unless(ctx, b.invert(is_stored), Reason.NOT_FINITE)


def note_search(ctx: Context) -> None:
    if _SEARCHED not in (fixed := ctx.decisions.fixed):
        fixed.add(_SEARCHED)
        if _STORED in fixed:
            raise Restart


# CPython empties a list while it sorts it, which a key function could see.


def call_key(ctx: Context, items: Abstract, key: Abstract, item: Abstract) -> Abstract:
    with overriding(ctx, being_sorted=(*ctx.being_sorted, items)):
        return ctx.call(key, item)


def require_not_being_sorted(ctx: Context, sequence: Abstract) -> None:
    for items in ctx.being_sorted:
        if class_of(sequence) is not list or type(items) is not type(sequence):
            continue
        if items == sequence:
            raise Unsupported(Reason.OPTION("a key that uses the list being sorted"))
        if isinstance(items, External | NativeList) and isinstance(sequence, External | NativeList):
            if items.value.type == sequence.value.type and can_exit(ctx):
                exit_unless(ctx, ctx.b.invert(ctx.b.identical(items.value, sequence.value)), Reason.OVERLAP)


# A native list frees its items from the last, as CPython's does. CPython's dicts, sets and deques start with the first.


def keep_order_of_finalisers(ctx: Context, container: Abstract, *stored: Abstract) -> None:
    """For one of those three, which becomes Python's own if it is given what may have a finaliser."""
    if _may_have_finalisers(ctx, stored):
        ctx.escape([container])


def check_extended_slice(ctx: Context, items: Abstract, bounds: Virtual) -> None:
    """CPython frees what a slice with a step loses in another order, and only once the whole list is changed."""
    if bounds.items[2] in (NONE, Const(1)) or not has_python(ctx):
        return
    if isinstance(items, External):
        may_show = ctx.holds_finalisers or bool(ctx.fallbacks) or any(map(has_finaliser, sample(items.example)))
    else:
        may_show = _may_have_finalisers(ctx, [items])
    if may_show:
        raise Unsupported(Reason.ARGUMENT_TYPE("objects that have finalisers"))


def _may_have_finalisers(ctx: Context, values: Sequence[Abstract]) -> bool:
    held = ctx.decisions.held_by(ctx.reachable(values)) if ctx.holds_finalisers or ctx.fallbacks else ()
    return any(type(x) is Object or (isinstance(x, External) and has_finaliser(x.example)) for x in held)


# A dict or set that gains and loses keys while it is iterated may keep its size. Which key comes next then depends on
# CPython's layout. A deque may not change at all, so each change of one counts as both.

ADDED, REMOVED = "added under a cursor", "removed under a cursor"
_ANY_REAL = KeyChange("removed from a real table under a cursor")


def _name(table: Abstract) -> Hashable:
    if is_native_table(table) and isinstance(entries := table.items[0], NativeList):
        return entries.site
    if isinstance(table, External):
        return deque if class_of(table) is deque else id(table.example)
    return table.site if isinstance(table, VirtualContainer | NativeList) else None


def _marks(table: Abstract, *changes: str) -> list[KeyChange]:
    return [KeyChange(change, _name(table)) for change in changes or (REMOVED, ADDED)]


def _iterated(ctx: Context) -> list[Abstract]:
    held = [value for at in ctx.position.chain() for value in (*at.registers.values(), *at.activation.held)]
    cursors = (part for part in ctx.reachable(held) if made_by(part, forwards, backwards))
    views = (part for at in cursors for part in parts(at.items[0]) if made_by(part, listed, *DICT_VIEWS))
    return [x for view in views for x in view.items]


def _is_being_iterated(ctx: Context, table: Abstract) -> bool:
    return _name(table) in map(_name, _iterated(ctx))


def note_key_change(ctx: Context, table: Abstract, *changes: str) -> None:
    """Only while a cursor may be going over the table, since a loop that asks about the change has to try again."""
    in_generator = any(at.activation.inlined_iterators for at in ctx.position.chain() if not at.activation.library)
    if ctx.outline or in_generator or _is_being_iterated(ctx, table):
        ctx.note_changes(*_marks(table, *(() if isinstance(table, VirtualContainer) else changes)))
    if isinstance(table, External) and class_of(table) is not deque and REMOVED in changes:
        if ctx.outline or in_generator or any(class_of(x) is class_of(table) for x in _iterated(ctx)):
            ctx.note_changes(_ANY_REAL)


def forget_key_changes(ctx: Context, table: Abstract) -> None:
    """For a new cursor, unless an older one has yet to see them."""
    if not ctx.state.changed.isdisjoint(marks := _marks(table)) and not _is_being_iterated(ctx, table):
        ctx.forget_changes(*marks)


def may_have_replaced_keys(ctx: Context, table: Abstract) -> bool:
    return all(any_changed(ctx, mark) for mark in _marks(table))


def may_have_replaced_keys_unseen(ctx: Context) -> bool:
    """Those of any real table: through another name for it, or in Python."""
    return any_changed(ctx, EVERYTHING, _ANY_REAL)

"""Virtual iterators. A *cursor* is a `Virtual` that would make the iterator as it stands at some item."""

from __future__ import annotations

import functools
import itertools
import operator
from array import array
from collections import deque
from collections.abc import Iterator
from typing import TypeGuard

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.builder import as_value, known
from jitfront.ir.graph import Value
from jitfront.ir.types import MAX_SIZE
from jitfront.specialise import containers, deque_cursors, hazards, native_tables, real_tables, tables
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import each_option
from jitfront.specialise.iterator_states import ENDED, backwards, forwards
from jitfront.specialise.makers import as_recarray, generator, listed, record_in
from jitfront.specialise.raising import check, check_overflow, fail_with
from jitfront.specialise.side_exits import exit_unless
from jitfront.specialise.state import USED_UP, overriding
from jitfront.specialise.texts import is_text_or_buffer, work_on
from jitfront.specialise.values import (
    DICT_VIEWS,
    DICTS,
    NONE,
    SETS,
    Abstract,
    Array,
    Choice,
    Const,
    External,
    Virtual,
    VirtualContainer,
    as_scalar,
    class_of,
    describe,
    is_native_table,
    made_by,
    make_tuple,
    options_of,
    python_number,
    tuple_items,
)

_RESIZABLE = (list, bytearray, array)

# Cursors and the sequences that they go over


def new_iterator(ctx: Context, content: Virtual) -> VirtualContainer:
    if content.maker is backwards and _may_be_table(content.items[0]):
        raise Unsupported(Reason.ARGUMENT_TYPE("a dict or set", call="reversed()"))
    if ctx.site in ctx.decisions.escaped:
        raise Unsupported(Reason.SHARED_ITERATOR())
    return ctx.allocate(Iterator, content, ctx.site)


def is_iterator(value: Abstract) -> TypeGuard[VirtualContainer]:
    return isinstance(value, VirtualContainer) and value.cls is Iterator


def cursor(ctx: Context, iterable: Abstract, whole: bool = False) -> Virtual:
    """A cursor at the start of `iterable`. An iterator is used up by this. Only a `whole` loop takes a generator."""
    if is_iterator(iterable):
        content = ctx.content(iterable)
        if content.maker is generator and not whole:
            ctx.escape([iterable])
        ctx.update(iterable, USED_UP)
        return content
    if not _may_be_table(iterable) and deque not in map(class_of, options_of(iterable)):
        work_on(ctx, iterable)
        length(ctx, iterable)  # for its errors
        return Virtual(forwards, (iterable, Const(0), NONE))
    sequence = each_option(ctx, iterable, lambda one: _indexable(ctx, one, isinstance(iterable, Choice)))
    return Virtual(forwards, (sequence, Const(0), python_number(length(ctx, sequence))))


def _indexable(ctx: Context, iterable: Abstract, is_option: bool) -> Abstract:
    """A table comes with the position of its next key, unless its keys are known when compiling."""
    if class_of(iterable) is deque:
        return deque_cursors.with_items(ctx, iterable)
    if class_of(iterable) in DICTS:
        iterable = Virtual(dict.keys, (iterable,))
    table = table_of(iterable)
    if table is not None and is_native_table(table):
        iterable = Virtual(listed, (iterable, python_number(native_tables.first_position(ctx, table))))
    elif isinstance(table, External) and (is_option or not tables.has_known_keys(ctx, table)):
        iterable = Virtual(listed, (iterable, Const(0)))
    if table is not None:
        hazards.forget_key_changes(ctx, table)
    return iterable


def _may_be_table(value: Abstract) -> bool:
    return any(class_of(option) in DICTS or table_of(option) is not None for option in options_of(value))


def table_of(value: Abstract) -> Abstract | None:
    """The dict or set, for what goes over one."""
    if made_by(value, listed):
        return table_of(value.items[0])
    return (
        value.items[0]
        if made_by(value, *DICT_VIEWS)
        else value
        if class_of(value) in SETS and type(value) is not Const
        else None
    )


def _int(value: Abstract) -> Value:
    if (number := as_scalar(value)) is None:
        raise Unsupported(Reason.WIDE_INT("a range"))
    return number.value


def length(ctx: Context, sequence: Abstract) -> Value:
    if isinstance(sequence, Choice):
        return _int(each_option(ctx, sequence, lambda one: python_number(length(ctx, one))))
    if isinstance(sequence, Array) and sequence.rank:
        return sequence.shape[0]
    if made_by(sequence, as_recarray):
        return length(ctx, sequence.items[0])
    if made_by(sequence, record_in) and isinstance(view := sequence.items[0], Array):
        return as_value(len(view.element.dtype.names or ()))
    if isinstance(sequence, Const) and isinstance(sequence.value, str | bytes):
        return as_value(len(sequence.value))
    if is_text_or_buffer(sequence):
        return _int(ctx.call(Const(len), sequence))
    if isinstance(sequence, Virtual) and sequence.maker is range:
        return range_length(ctx, *map(_int, sequence.items))
    if deque_cursors.is_deque(sequence):
        return deque_cursors.length(ctx, sequence)
    if (table := table_of(sequence)) is not None:
        return _table_size(ctx, table)
    _require_iterable(ctx, sequence)
    if class_of(sequence) in (list, tuple) or tuple_items(sequence) is not None:
        return containers.length(ctx, sequence)
    raise Unsupported(Reason.ITERATION(sequence))


def _require_iterable(ctx: Context, value: Abstract) -> Abstract:
    if value == NONE or as_scalar(value) or (isinstance(value, Array) and not value.rank):
        fail_with(ctx, TypeError(f"{describe(value)!r} object is not iterable"))
    return value


def _table_size(ctx: Context, table: Abstract) -> Value:
    return as_value(len(tables.keys(ctx, table))) if tables.has_known_keys(ctx, table) else tables.size(ctx, table)


def range_length(ctx: Context, start: Value, stop: Value, step: Value) -> Value:
    b = ctx.b
    rising = b.greater(step, 0)
    low, high = b.select(rising, start, stop), b.select(rising, stop, start)
    check_overflow(ctx, b.apply("subtract_overflows", high, low))
    span, stride = b.subtract(high, low), b.apply("absolute", step)
    if known(stride) != 1:
        span = b.add(b.apply("floor_divide", b.subtract(b.maximum(span, 0), 1), stride), 1)
    return b.maximum(span, 0)


def item(ctx: Context, sequence: Abstract, index: Value) -> Abstract:
    """The item at an index that is in range and not negative."""
    if isinstance(sequence, Choice):
        return each_option(ctx, sequence, lambda one: item(ctx, _require_iterable(ctx, one), index))
    if isinstance(sequence, Virtual) and sequence.maker is range:
        start, _, step = map(_int, sequence.items)
        return python_number(ctx.b.add(start, ctx.b.multiply(index, step)))
    if deque_cursors.is_deque(sequence):
        return deque_cursors.item(ctx, sequence, index)
    if made_by(sequence, listed):
        return _item_of_table(ctx, *sequence.items)
    if made_by(sequence, *DICT_VIEWS):
        return _entry(ctx, sequence, containers.item(ctx, make_tuple(tables.keys(ctx, sequence.items[0])), index))
    if isinstance(sequence, Array | Const) or is_text_or_buffer(sequence) or made_by(sequence, record_in, as_recarray):
        return ctx.call(Const(operator.getitem), sequence, python_number(index))
    return containers.item(ctx, sequence, index)


def _item_of_table(ctx: Context, view: Abstract, position: Abstract) -> Abstract:
    table = table_of(view)
    wanted = (0, 1) if made_by(view, dict.items) else (1,) if made_by(view, dict.values) else (0,)
    if table is not None and is_native_table(table):
        entry = native_tables.entry_from(ctx, table, _int(position))
        found = [entry[part] for part in wanted]
    else:
        assert isinstance(table, External)
        place = real_tables.next_place(ctx, table, _int(position))
        found = [(real_tables.key_at, real_tables.value_at)[part](ctx, table, place) for part in wanted]
    return make_tuple(found) if len(found) > 1 else found[0]


def _entry(ctx: Context, view: Abstract, key: Abstract) -> Abstract:
    if not made_by(view, dict.values, dict.items):
        return key
    value = ctx.call(Const(dict.__getitem__), view.items[0], key)
    return value if view.maker is dict.values else make_tuple([key, value])


def sources(at: Virtual) -> list[Virtual]:
    """The cursors inside `zip(*cursors)`, `map(function, *cursors)` or `enumerate(cursor, start)`."""
    inner = at.items if at.maker is zip else at.items[1:] if at.maker is map else at.items[:1]
    return [source for source in inner if isinstance(source, Virtual)]


def sequences(at: Virtual) -> list[Abstract]:
    if at.maker in (forwards, backwards):
        return [at.items[0]]
    return [sequence for source in sources(at) for sequence in sequences(source)]


def remaining(ctx: Context, at: Virtual) -> Value:
    if at.maker is forwards:
        sequence, position, size = at.items
        now = each_option(ctx, sequence, lambda one: python_number(_end(ctx, one, _int(position), size)))
        return ctx.b.subtract(_int(now), _int(position))
    if at.maker is backwards:
        if deque_cursors.is_deque(at.items[0]):
            length(ctx, at.items[0])  # for its test
        return _int(at.items[1])
    if at.maker is itertools.count:
        return as_value(MAX_SIZE)  # more than a loop can take
    counts = [remaining(ctx, source) for source in sources(at)]
    return functools.reduce(ctx.b.minimum, counts) if counts else as_value(0)


def _end(ctx: Context, sequence: Abstract, position: Value, size: Abstract) -> Value:
    """Its length. But once keys may have been replaced, only a real table's slots tell whether one is left."""
    b, end, table = ctx.b, _checked_length(ctx, sequence, size), table_of(sequence)
    if not (made_by(sequence, listed) and isinstance(table, External) and hazards.may_have_replaced_keys_unseen(ctx)):
        return end
    has_key = b.all(b.at_least(real_tables.seek(ctx, table, _int(sequence.items[1])), 0), b.less(position, ENDED))
    if class_of(table) in DICTS:
        is_extra = b.all(has_key, b.at_least(position, end))
        check(ctx, b.invert(is_extra), RuntimeError, "dictionary keys changed during iteration")
    return b.select(has_key, b.maximum(end, b.add(position, 1)), position)


def _checked_length(ctx: Context, sequence: Abstract, size: Abstract) -> Value:
    """A dict or set must still have the `size`, and the keys, that it had when the cursor was made."""
    now = length(ctx, sequence)
    if (table := table_of(sequence)) is None:
        return now
    if hazards.may_have_replaced_keys(ctx, table):
        raise Unsupported(Reason.CHANGED_IN_LOOP(table))
    if made_by(sequence, listed):
        name = "Set" if class_of(table) in SETS else "dictionary"
        check(ctx, ctx.b.equal(now, _int(size)), RuntimeError, f"{name} changed size during iteration")
    elif size != python_number(now):
        raise Unsupported(Reason.CHANGED_IN_LOOP("a dict"))
    return now


def advanced(ctx: Context, at: Virtual, count: Value) -> Virtual:
    if at.maker in (forwards, backwards):
        move = ctx.b.add if at.maker is forwards else ctx.b.subtract
        position = python_number(move(_int(at.items[1]), count))
        return Virtual(at.maker, (_stepped(ctx, at.items[0]), position, *at.items[2:]))
    if at.maker is itertools.count:
        start, step = map(_int, at.items)
        return Virtual(at.maker, (python_number(ctx.b.add(start, ctx.b.multiply(count, step))), at.items[1]))
    inner = tuple(advanced(ctx, source, count) for source in sources(at))
    if at.maker is enumerate:
        return Virtual(enumerate, (*inner, python_number(ctx.b.add(_int(at.items[1]), count))))
    return Virtual(at.maker, (at.items[0], *inner) if at.maker is map else inner)


def _stepped(ctx: Context, sequence: Abstract) -> Abstract:
    """What goes over a table also knows where its next key is. Such a cursor advances by one item at a time."""
    if isinstance(sequence, Choice) and _may_be_table(sequence):
        return each_option(ctx, sequence, functools.partial(_stepped, ctx))
    if not made_by(sequence, listed) or (table := table_of(sequence)) is None:
        return sequence
    view, position = sequence.items
    if is_native_table(table):
        following = native_tables.next_position(ctx, table, ctx.b.add(_int(position), 1))
    else:  # as in CPython, the gaps are only passed when the next key is asked for
        assert isinstance(table, External)
        following = ctx.b.add(real_tables.seek(ctx, table, _int(position)), 1)
    return Virtual(listed, (view, python_number(following)))


def ended(at: Virtual) -> Virtual:
    """The cursor once it has been asked for an item after its last."""
    if has_fixed_length(at) or at.maker is backwards:
        return at
    if at.maker is forwards:
        return Virtual(forwards, (at.items[0], Const(ENDED), at.items[2]))
    inner = sources(at)
    return Virtual(at.maker, tuple(ended(x) if isinstance(x, Virtual) and x in inner else x for x in at.items))


def current(ctx: Context, at: Virtual) -> Abstract:
    """The next item of a cursor that has one."""
    if at.maker is forwards:
        return item(ctx, at.items[0], _int(at.items[1]))
    if at.maker is backwards:
        sequence, left = at.items[0], _int(at.items[1])
        if any(class_of(option) in _RESIZABLE for option in options_of(sequence)):
            exit_unless(ctx, ctx.b.at_most(left, length(ctx, sequence)), Reason.CHANGED)
        return item(ctx, sequence, ctx.b.subtract(left, 1))
    if at.maker is itertools.count:
        return at.items[0]
    items = [current(ctx, source) for source in sources(at)]
    if at.maker is map:
        with overriding(ctx, mapping=True):
            return ctx.call(at.items[0], *items)
    return make_tuple([at.items[1], *items] if at.maker is enumerate else items)


def has_fixed_length(at: Virtual) -> bool:
    return not any(
        class_of(x) in _RESIZABLE or isinstance(x, Choice) or made_by(x, listed) or table_of(x) for x in sequences(at)
    )


def wants_unrolling(at: Virtual, count: int) -> bool:
    """Whether it goes over a container whose items are better known one by one."""

    def limit(sequence: Abstract) -> int:
        if isinstance(sequence, Array) or class_of(sequence) is range:
            return 1
        if isinstance(sequence, External | VirtualContainer):
            return 16
        items = tuple_items(sequence) or ()
        return 16 if items and all(map(as_scalar, items)) else containers.MAX_ITEMS

    if any(made_by(option, listed) for sequence in sequences(at) for option in options_of(sequence)):
        return count == 0
    return count <= max(map(limit, sequences(at)), default=0)

"""What makes and changes lists: their methods, slices, `+` and `*`."""

from __future__ import annotations

import functools
import operator
import sys
from typing import Any

from jitfront.frontend import protocol
from jitfront.ir import ops
from jitfront.ir.builder import as_value, known
from jitfront.ir.graph import Value
from jitfront.ir.types import MAX_SIZE
from jitfront.library.arrays.indexing import slice_range
from jitfront.library.arrays.operands import integer, is_sequence
from jitfront.library.primitives import ABSENT, offset, pick, require_class
from jitfront.specialise import containers, external_writes, hazards, iterators, list_ranges
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.iterator_states import backwards, forwards
from jitfront.specialise.list_ranges import new_list_for, rows_of
from jitfront.specialise.loops import MAX_UNROLLED
from jitfront.specialise.makers import frozen
from jitfront.specialise.materialise import box, give_identity
from jitfront.specialise.registry import intrinsic, overload, rule, unsplit_intrinsic
from jitfront.specialise.stores import ANY_INDEX, LENGTH
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Const,
    External,
    NativeList,
    Object,
    Virtual,
    VirtualContainer,
    class_of,
    concrete,
    is_data,
    made_by,
    make_tuple,
    python_number,
    thawed,
)

_SLICE_OF_OBJECTS = "a slice of Python's list"  # with its site, in `Decisions.fixed`
_RESOLVES_SLICE_FIRST = sys.version_info < (3, 12, 5)  # before it reads the new items, which may resize the list
_FEW_ITEMS = 8  # which are appended one by one, with no room reserved


@rule(protocol.build_list, splits=False)
def build_list(ctx: Context, *items: Abstract) -> Abstract:
    return containers.new_list(ctx, items)


# Appending


@rule(list.append, splits=1)
def append(ctx: Context, sequence: Abstract, value: Abstract, /) -> None:
    require_class(sequence, list)
    containers.append(ctx, sequence, value)


@rule(list.extend, splits=1)
def extend(ctx: Context, sequence: Abstract, iterable: Abstract, /) -> Abstract:
    require_class(sequence, list)
    if isinstance(sequence, VirtualContainer) and (items := containers.known_items(ctx, iterable)) is not None:
        containers.set_items(ctx, sequence, [*ctx.content(sequence).items, *items])
        return NONE
    if rows_of(ctx, iterable):
        if isinstance(sequence, VirtualContainer):
            containers.make_native(ctx, sequence)
        if list_ranges.extend(ctx, sequence, iterable, as_value(0), as_value(1), containers.length(ctx, iterable)):
            return NONE
    if isinstance(sequence, External) and (class_of(iterable) is list or class_of(iterable) is tuple):
        source = _as_object_for(ctx, sequence, iterable)
        _splice(ctx, sequence, containers.length(ctx, sequence), as_value(0), source)
        return NONE
    if (count := _length_hint(ctx, iterable)) is not None and count.high > _FEW_ITEMS:
        length = containers.length(ctx, sequence)
        containers.reserve(ctx, sequence, ctx.b.add(length, ctx.b.minimum(count, MAX_SIZE)))  # so no overflow
    return ctx.call(Const(_extend), sequence, iterable)


def _length_hint(ctx: Context, iterable: Abstract) -> Value | None:
    """The number of items of a range, an array or an iterator, which may be far too many for a list."""
    if class_of(iterable) is range or (isinstance(iterable, Array) and iterable.rank):
        return iterators.length(ctx, iterable)
    at = ctx.content(iterable) if isinstance(iterable, VirtualContainer) else NONE
    return iterators.remaining(ctx, at) if made_by(at, forwards, backwards) else None


def _extend(items: Any, iterable: Any) -> None:
    if isinstance(iterable, list):  # which may be `items` itself
        for place in range(len(iterable)):
            items.append(iterable[place])
    else:
        for value in iterable:
            items.append(value)


def _is_long(count: Value | None) -> bool:
    """Whether a loop that runs so often stays a loop, whatever is needed when compiling."""
    return count is not None and (known(count) is None or count.low > MAX_UNROLLED)


def joined(ctx: Context, *iterables: Abstract, is_native: bool = False) -> Abstract:
    """A new list with the items of all these."""
    sizes = [containers.length(ctx, x) if is_sequence(x) and class_of(x) is not range else None for x in iterables]
    grows = any(size is not None and known(size) is None for size in sizes)
    grows = grows or any(_is_long(_length_hint(ctx, x)) for x in iterables)
    made = new_list_for(ctx, *iterables) if grows or is_native else containers.new_list(ctx, [])
    if isinstance(made, NativeList) and len(sizes) > 1 and None not in sizes:  # so that it has no room to spare
        containers.reserve(ctx, made, functools.reduce(ctx.b.add, filter(None, sizes)))
    for iterable in iterables:
        extend(ctx, made, iterable)
    return made


@rule(list)
def list_(ctx: Context, iterable: Abstract | None = None, /) -> Abstract:
    return joined(ctx, iterable) if iterable else joined(ctx)


def repeated(ctx: Context, items: Abstract, times: Value) -> Abstract:
    size = containers.length(ctx, items)
    grows = known(size) != 0 and (_is_long(times) or known(size) is None)
    made = new_list_for(ctx, items) if grows else containers.new_list(ctx, [])
    ctx.call(Const(_repeat), made, items, python_number(times))
    return made


def _repeat(result: Any, items: Any, count: int) -> None:
    if items:
        _reserve(result, min(max(count, 0), MAX_SIZE // len(items)) * len(items))
        for _ in range(count):
            result.extend(items)


@intrinsic
def _reserve(ctx: Context, sequence: Abstract, count: Abstract) -> None:
    containers.reserve(ctx, sequence, integer(ctx, count))


# Slices

_FEW_SLICED = 32


def sliced(ctx: Context, sequence: Abstract, bounds: Virtual) -> Abstract:
    """A list of these items of a list or tuple."""
    start, step, count = slice_range(ctx, bounds, length := containers.length(ctx, sequence))
    if isinstance(sequence, VirtualContainer) and is_data(bounds):
        return containers.new_list(ctx, ctx.content(sequence).items[concrete(bounds)])
    is_short = length.high <= _FEW_SLICED
    if ctx.transforms and is_data(bounds) and is_short and (items := containers.known_items(ctx, sequence)):
        return containers.new_list(ctx, items[concrete(bounds)])  # as in `layers[:-1]`, whose shapes then stay known
    if known(step) not in (1, -1):
        step = ctx.b.select(ctx.b.greater(count, 1), step, 1)
    if isinstance(sequence, External) and class_of(sequence) is list and has_python(ctx) and _is_long(count):
        ctx.decisions.fixed.add((_SLICE_OF_OBJECTS, site := containers.creation_site(ctx)))
        if site in ctx.decisions.escaped:
            numbers = [NONE if x == NONE else python_number(integer(ctx, x)) for x in bounds.items]
            copied = Virtual(operator.getitem, (sequence, Virtual(slice, tuple(numbers))))
            return External(box(ctx, copied), sequence.example, None)
    elif not rows_of(ctx, sequence):
        return ctx.call(Const(_sliced), sequence, *map(python_number, (start, step, count)))
    made = new_list_for(ctx, sequence)
    if not list_ranges.extend(ctx, made, sequence, start, step, count):
        ctx.call(Const(_extend_by_slice), made, sequence, *map(python_number, (start, step, count)))
    return made


def _sliced(items: Any, start: int, step: int, count: int) -> Any:
    return [items[start + place * step] for place in range(count)]


def _extend_by_slice(result: Any, items: Any, start: int, step: int, count: int) -> None:
    _reserve(result, count)
    for _ in range(count):
        result.append(item_at(items, start))
        start = offset(start, step)


@overload(list.copy)
def copy(items: Any, /) -> Any:
    return items[:]


def assign_slice(ctx: Context, items: Abstract, bounds: Virtual, iterable: Abstract) -> None:
    hazards.check_extended_slice(ctx, items, bounds)
    if _RESOLVES_SLICE_FIRST and iterators.is_iterator(iterable) and bounds.items[2] in (NONE, Const(1)):
        start, _, count = slice_range(ctx, bounds, containers.length(ctx, items))
        bounds = _between(ctx, start, count)
    given = containers.known_items(ctx, iterable) if isinstance(items, VirtualContainer) else None
    if bounds.items[2] not in (NONE, Const(1)) or not (isinstance(items, External) or has_python(ctx)):
        is_apart = isinstance(items, External) and isinstance(iterable, NativeList)
        ctx.call(Const(_assign_one_by_one), items, bounds, iterable, Const(is_apart))
    elif isinstance(items, External):
        new = _as_object_for(ctx, items, iterable)
        start, _, count = slice_range(ctx, bounds, containers.length(ctx, items))
        _splice(ctx, items, start, count, new)
    elif isinstance(items, VirtualContainer):
        if given is None or not is_data(bounds):
            containers.make_native(ctx, items)
        slice_range(ctx, bounds, as_value(0))  # for its errors
        content = list(ctx.content(items).items)
        content[concrete(bounds)] = given
        containers.set_items(ctx, items, content)
    else:
        assert isinstance(items, NativeList)
        source = rows_of(ctx, iterable)
        if not source or source.site == items.site or not list_ranges.is_laid_out_like(ctx, items, source):
            source = NativeList(ctx.b.emit(ops.ListNew(), items.value.type).result, items.site)
            extend(ctx, source, iterable)
        start, _, count = slice_range(ctx, bounds, containers.length(ctx, items))
        list_ranges.replace(ctx, items, start, count, source)


def _between(ctx: Context, start: Value, count: Value) -> Virtual:
    start = ctx.b.bounded(start, 0, MAX_SIZE)
    return Virtual(slice, (python_number(start), python_number(ctx.b.add(start, count)), NONE))


def _as_object_for(ctx: Context, items: External, iterable: Abstract) -> Abstract:
    """A list or tuple whose items are about to go into Python's list, which is told of their types."""
    if isinstance(iterable, External) and class_of(iterable) is list:
        ctx.decisions.groups.unify([items.example, iterable.example])
        return iterable
    if isinstance(iterable, NativeList) and (_SLICE_OF_OBJECTS, iterable.site) in ctx.decisions.fixed:
        ctx.escape([iterable])  # or else each item would be unboxed and boxed again
    if (known_items := containers.known_items(ctx, iterable)) is None:
        rows = thawed(iterable) if isinstance(thawed(iterable), NativeList) else joined(ctx, iterable)
        if not isinstance(rows, NativeList):
            return _as_object_for(ctx, items, rows)
        source = Virtual(frozen, (rows,))
        ctx.escape(ctx.decisions.held_by([rows])[1:])
        templates = list(filter(None, [ctx.decisions.list_items[rows.site]]))
    else:
        ctx.escape([source := make_tuple(templates := list(known_items))])
        for item in templates:
            give_identity(ctx, item)
    for item in templates:
        external_writes.note_written(ctx, items, ANY_INDEX, item)
    return Object(box(ctx, thawed(source))) if templates else NONE


def _splice(ctx: Context, items: External, start: Value, count: Value, source: Abstract) -> None:
    """Put the items of a list or tuple, or none, in place of `count` of those in Python's list."""
    setter, given = (operator.delitem, ()) if source == NONE else (operator.setitem, (source,))
    start = ctx.b.minimum(start, containers.length(ctx, items))
    external_writes.write(ctx, setter, (items, _between(ctx, start, count), *given), ANY_INDEX, LENGTH)


def _assign_one_by_one(items: Any, bounds: slice, iterable: Any, is_apart: bool) -> None:
    new = iterable if is_apart else list(iterable)
    start, stop, step = bounds.indices(len(items))
    places = range(start, stop, step)
    if len(new) == len(places):
        for value in new:
            put_at(items, start, value)
            start = offset(start, step)
    elif step != 1:
        raise ValueError(f"attempt to assign sequence of size {len(new)} to extended slice of size {len(places)}")
    else:
        rest = items[max(start, stop) :]
        truncate(items, start)
        items.extend(new)
        items.extend(rest)


def delete_slice(ctx: Context, items: Abstract, bounds: Virtual) -> Abstract:
    hazards.check_extended_slice(ctx, items, bounds)
    return ctx.call(Const(_delete_slice), items, bounds)


def _delete_slice(items: Any, bounds: slice) -> None:
    if bounds.step is None:
        items[bounds] = ()
    else:
        places = range(len(items))[bounds]
        items[:] = [item for place, item in enumerate(items) if place not in places]


# Removing, inserting and moving


@intrinsic
def truncate(ctx: Context, sequence: Abstract, count: Abstract) -> None:
    require_class(sequence, list)
    containers.truncate(ctx, sequence, integer(ctx, count))


@overload(list.clear)
def clear(items: Any, /) -> None:
    truncate(items, 0)


@overload(list.pop)
def pop(items: Any, given: Any = ABSENT, /) -> Any:
    if given is ABSENT:
        value = items[-1]
        drop_last(items)
    else:
        index = operator.index(given)
        value = items[index]
        remove_at(items, offset(index, pick(index < 0, len(items), 0)))
    return value


@intrinsic
def drop_last(ctx: Context, items: Abstract) -> None:
    require_class(items, list)
    if isinstance(items, External):
        external_writes.write(ctx, list.pop, (items, Const(-1)), ANY_INDEX, LENGTH)
    else:
        containers.truncate(ctx, items, ctx.b.subtract(containers.length(ctx, items), 1))


@intrinsic
def remove_at(ctx: Context, items: Abstract, place: Abstract) -> None:
    require_class(items, list)
    if isinstance(items, External):
        _splice(ctx, items, integer(ctx, place), as_value(1), NONE)
    elif rows := rows_of(ctx, items):
        ctx.b.emit(ops.ListRemove(rows.value, integer(ctx, place)))
        ctx.side_effect(rows.value)
    elif isinstance(items, VirtualContainer) and has_python(ctx):
        assign_slice(ctx, items, _between(ctx, integer(ctx, place), as_value(1)), make_tuple([]))
    else:
        ctx.call(Const(_remove_by_moving), items, place)


def _remove_by_moving(items: Any, start: int) -> None:
    for place in range(start, len(items) - 1):
        items[place] = items[place + 1]
    drop_last(items)


@overload(list.insert)
def insert(items: Any, index: Any, value: Any, /) -> None:
    count, index = len(items), operator.index(index)
    insert_at(items, min(max(offset(index, pick(index < 0, count, 0)), 0), count), value)


@unsplit_intrinsic
def insert_at(ctx: Context, items: Abstract, place: Abstract, value: Abstract) -> None:
    require_class(items, list)
    if rows := rows_of(ctx, items):
        containers.insert(ctx, rows, integer(ctx, place), value)
    elif isinstance(items, External) or has_python(ctx):
        assign_slice(ctx, items, _between(ctx, integer(ctx, place), as_value(0)), make_tuple([value]))
    else:
        ctx.call(Const(_insert_by_moving), items, place, value)


def _insert_by_moving(items: Any, start: int, value: Any) -> None:
    items.append(value)
    for place in range(len(items) - 1, start, -1):
        items[place] = items[place - 1]
    items[start] = value


@rule(list.reverse)
def reverse(ctx: Context, items: Abstract, /) -> None:
    require_class(items, list)
    if isinstance(items, External):
        external_writes.write(ctx, list.reverse, (items,), ANY_INDEX, LENGTH)
    elif isinstance(items, VirtualContainer):
        containers.set_items(ctx, items, ctx.content(items).items[::-1])
    else:
        ctx.call(Const(_reverse), items)


def _reverse(items: Any) -> None:
    for place in range(len(items) // 2):
        swap(items, place, len(items) - 1 - place)


# For the library's algorithms, whose places are in range


@intrinsic
def item_at(ctx: Context, items: Abstract, place: Abstract) -> Abstract:
    return containers.item(ctx, items, integer(ctx, place))


@unsplit_intrinsic
def put_at(ctx: Context, items: Abstract, place: Abstract, value: Abstract) -> None:
    containers.set_item(ctx, items, integer(ctx, place), value)


@intrinsic
def swap(ctx: Context, items: Abstract, first: Abstract, second: Abstract) -> None:
    """It does not look at the items, and so needs no side exit."""
    places = integer(ctx, first), integer(ctx, second)
    if rows := rows_of(ctx, items):
        ctx.b.emit(ops.ListSwap(rows.value, *places))
        ctx.side_effect(rows.value)
    elif isinstance(items, External) and has_python(ctx):
        ctx.b.emit(ops.Swap(items.value, *places))
        ctx.side_effect()
        ctx.note_changes(ANY_INDEX)
        ctx.accesses.shrunk.add(id(items.example))
    elif isinstance(items, External):  # a gradient takes back only the writes that are calls
        moved = [Object(ctx.b.fetch("index", items.value, place)) for place in places]
        for place, item in zip((second, first), moved):
            external_writes.write(ctx, operator.setitem, (items, place, item), ANY_INDEX)
        ctx.accesses.shrunk.add(id(items.example))
    else:
        ctx.call(Const(_swap), items, first, second)


def _swap(items: Any, first: int, second: int) -> None:
    items[first], items[second] = items[second], items[first]

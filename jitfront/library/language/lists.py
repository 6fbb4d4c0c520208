"""What makes and changes lists: their methods, slices, `+` and `*`."""

from __future__ import annotations

import copy as copy_module
import functools
import operator
from typing import Any

import numpy as np

from jitfront.frontend import protocol
from jitfront.ir import ops
from jitfront.ir.builder import as_value, known
from jitfront.ir.graph import Value
from jitfront.ir.types import MAX_SIZE
from jitfront.library.arrays.indexing import slice_range
from jitfront.library.arrays.operands import integer, is_sequence
from jitfront.library.primitives import ABSENT, pick, require_class, require_type
from jitfront.specialise import containers, externals, iterators, list_ranges
from jitfront.specialise.context import Context
from jitfront.specialise.externals import ANY_INDEX, LENGTH
from jitfront.specialise.iterator_states import backwards, forwards
from jitfront.specialise.list_ranges import new_list_for, rows_of
from jitfront.specialise.loops import MAX_UNROLLED
from jitfront.specialise.registry import intrinsic, overload, rule
from jitfront.specialise.side_exits import has_python
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Const,
    External,
    NativeList,
    Virtual,
    VirtualContainer,
    class_of,
    concrete,
    is_data,
    made_by,
    python_number,
)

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
    if isinstance(sequence, External) and isinstance(iterable, External) and is_sequence(iterable):
        iterable = ctx.call(Const(list), iterable)  # reading may take a side exit, so it comes before any write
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


def joined(ctx: Context, *iterables: Abstract) -> Abstract:
    """A new list with the items of all these."""
    sizes = (containers.length(ctx, x) if is_sequence(x) and class_of(x) is not range else None for x in iterables)
    grows = any(size is not None and known(size) is None for size in sizes)
    grows = grows or any(_is_long(_length_hint(ctx, x)) for x in iterables)
    made = new_list_for(ctx, *iterables) if grows else containers.new_list(ctx, [])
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


def sliced(ctx: Context, sequence: Abstract, bounds: Virtual) -> Abstract:
    """A list of these items of a list or tuple."""
    start, step, count = slice_range(ctx, bounds, containers.length(ctx, sequence))
    if isinstance(sequence, VirtualContainer) and is_data(bounds):
        return containers.new_list(ctx, ctx.content(sequence).items[concrete(bounds)])
    if known(step) not in (1, -1):
        step = ctx.b.select(ctx.b.greater(count, 1), step, 1)
    if not rows_of(ctx, sequence):
        return ctx.call(Const(_sliced), sequence, *map(python_number, (start, step, count)))
    made = new_list_for(ctx, sequence)
    if not list_ranges.extend(ctx, made, sequence, start, step, count):
        ctx.call(Const(_extend_by_slice), made, sequence, *map(python_number, (start, step, count)))
    return made


def _sliced(items: Any, start: int, step: int, count: int) -> Any:
    return [items[start + place * step] for place in range(count)]


def _extend_by_slice(result: Any, items: Any, start: int, step: int, count: int) -> None:
    for place in range(count):
        result.append(items[start + place * step])


@overload(list.copy)
def copy(items: Any, /) -> Any:
    return items[:]


def assign_slice(ctx: Context, items: Abstract, bounds: Virtual, iterable: Abstract) -> None:
    given = containers.known_items(ctx, iterable) if isinstance(items, VirtualContainer) else None
    if bounds.items[2] not in (NONE, Const(1)) or isinstance(items, External) or not has_python(ctx):
        ctx.call(Const(_assign_one_by_one), items, bounds, iterable)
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


def _assign_one_by_one(items: Any, bounds: slice, iterable: Any) -> None:
    new = list(iterable)
    start, stop, step = bounds.indices(len(items))
    places = range(start, stop, step)
    if len(new) == len(places):
        for place, value in zip(places, new):
            items[place] = value
    elif step != 1:
        raise ValueError(f"attempt to assign sequence of size {len(new)} to extended slice of size {len(places)}")
    else:
        new.extend(items[max(start, stop) :])
        truncate(items, start)
        items.extend(new)


def delete_slice(items: Any, bounds: slice) -> None:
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


@intrinsic
def _done_by_python(ctx: Context, method: Const, items: Abstract, *arguments: Abstract) -> Abstract:
    """Call the method if the list is a real Python object, and say whether it was."""
    if isinstance(items, External):
        require_class(items, list)
        change = externals.store if method.value is list.insert else externals.write
        change(ctx, method.value, (items, *arguments), ANY_INDEX, LENGTH)
    return Const(isinstance(items, External))


@intrinsic
def _removed_at_once(ctx: Context, items: Abstract, place: Abstract) -> Abstract:
    """Do it if the list is native, and say whether it was. Gradients and saved graphs need loops."""
    if not (isinstance(items, NativeList) and has_python(ctx)):
        return Const(False)
    ctx.b.emit(ops.ListRemove(items.value, integer(ctx, place)))
    ctx.side_effect(items.value)
    return Const(True)


@functools.partial(intrinsic, splits=False)
def _inserted_at_once(ctx: Context, items: Abstract, place: Abstract, value: Abstract) -> Abstract:
    if not (isinstance(items, NativeList) and has_python(ctx)):
        return Const(False)
    containers.insert(ctx, items, integer(ctx, place), value)
    return Const(True)


@overload(list.pop)
def pop(items: Any, given: Any = ABSENT, /) -> Any:
    index = -1 if given is ABSENT else operator.index(given)
    value, last = items[index], len(items) - 1
    if _done_by_python(list.pop, items, index):
        return value
    start = index + pick(index < 0, last + 1, 0)
    if given is not ABSENT and _removed_at_once(items, start):
        return value
    for place in range(start, last):
        items[place] = items[place + 1]
    truncate(items, last)
    return value


@overload(list.insert)
def insert(items: Any, index: Any, value: Any, /) -> None:
    count, index = len(items), operator.index(index)
    start = min(max(index + pick(index < 0, count, 0), 0), count)
    if _done_by_python(list.insert, items, start, value) or _inserted_at_once(items, start, value):
        return
    items.append(value)
    for place in range(count, start, -1):
        items[place] = items[place - 1]
    items[start] = value


@overload(list.reverse)
def reverse(items: Any, /) -> None:
    if _done_by_python(list.reverse, items):
        return
    for place in range(len(items) // 2):
        swap(items, place, len(items) - 1 - place)


@intrinsic
def swap(ctx: Context, items: Abstract, first: Abstract, second: Abstract) -> None:
    """Exchange the items at two places that are in range."""
    if rows := rows_of(ctx, items):
        ctx.b.emit(ops.ListSwap(rows.value, integer(ctx, first), integer(ctx, second)))
        ctx.side_effect(rows.value)
    else:
        ctx.call(Const(_swap), items, first, second)


def _swap(items: Any, first: int, second: int) -> None:
    items[first], items[second] = items[second], items[first]


# Copies


@overload(copy_module.copy)
def shallow_copy(x: Any) -> Any:
    return x.copy() if type(x) in (list, dict) else _copy_of_numbers(x)


@overload(copy_module.deepcopy)
def deep_copy(x: Any) -> Any:
    if type(x) is not list:
        return _copy_of_numbers(x)
    for item in x:
        require_type(item, (int, float, complex, np.number), "a number in a list")
    return x.copy()


def _copy_of_numbers(x: Any) -> Any:
    require_type(x, (np.ndarray, np.number, int, float, complex), "a number, an array or a list")
    return x.copy("K") if isinstance(x, np.ndarray) else x

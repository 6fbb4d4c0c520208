"""Lists, tuples and ranges."""

from __future__ import annotations

import copy as copy_module
import functools
import operator
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.ir import ops
from jitfront.ir.builder import as_value
from jitfront.ir.graph import Value
from jitfront.ir.types import MAX_SIZE
from jitfront.library.arrays.indexing import checked_index, slice_range
from jitfront.library.arrays.operands import fixed_items, integer, is_sequence
from jitfront.library.language.identity import comparing_floats
from jitfront.library.primitives import ABSENT, first_items, guard, pick, require_class, require_type, upto
from jitfront.specialise import containers, externals, iterators
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import split
from jitfront.specialise.externals import ANY_INDEX, LENGTH
from jitfront.specialise.iterator_states import backwards, forwards
from jitfront.specialise.materialise import box
from jitfront.specialise.naming import SYMBOLS
from jitfront.specialise.raising import check
from jitfront.specialise.registry import intrinsic, overload, rule
from jitfront.specialise.side_exits import has_python
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Choice,
    Const,
    External,
    NativeList,
    Virtual,
    VirtualContainer,
    as_scalar,
    class_of,
    concrete,
    describe,
    is_data,
    made_by,
    make_tuple,
    options_of,
    python_number,
    tuple_items,
)


@rule(protocol.build_tuple, splits=False)
def build_tuple(ctx: Context, *items: Abstract) -> Abstract:
    return make_tuple(items)


@rule(protocol.build_list, splits=False)
def build_list(ctx: Context, *items: Abstract) -> Abstract:
    return containers.new_list(ctx, items)


@rule(slice, splits=False)
def slice_(ctx: Context, first: Abstract, second: Abstract | None = None, step: Abstract = NONE, /) -> Abstract:
    return Virtual(slice, (NONE, first, NONE) if second is None else (first, second, step))


@rule(range)
def range_(ctx: Context, first: Abstract, second: Abstract | None = None, third: Abstract = Const(1), /) -> Abstract:
    bounds = [integer(ctx, x) for x in ((Const(0), first, third) if second is None else (first, second, third))]
    check(ctx, ctx.b.apply("not_equal", bounds[2], 0), ValueError, "range() arg 3 must not be zero")
    return Virtual(range, tuple(map(python_number, bounds)))


def _place(ctx: Context, sequence: Abstract, index: Abstract) -> Value:
    message = f"{describe(sequence)} index out of range"
    return checked_index(ctx, integer(ctx, index), iterators.length(ctx, sequence), message)


def get_item(ctx: Context, sequence: Abstract, index: Abstract) -> Abstract:
    if not made_by(index, slice):
        return iterators.item(ctx, sequence, _place(ctx, sequence, index))
    b = ctx.b
    start, step, count = slice_range(ctx, index, iterators.length(ctx, sequence))
    if made_by(sequence, range):
        return ctx.call(Const(_sliced_range), sequence, index)
    if class_of(sequence) is not list:
        return make_tuple(fixed_items(ctx, sequence, "a tuple")[ctx.constant(index, "a slice of a tuple")])
    if isinstance(sequence, VirtualContainer) and is_data(index):
        return containers.new_list(ctx, ctx.content(sequence).items[concrete(index)])
    step = b.select(b.greater(count, 1), step, 1)
    return ctx.call(Const(_sliced), sequence, *map(python_number, (start, step, count)))


def _sliced_range(whole: range, bounds: slice) -> range:
    start, stop, step = bounds.indices(len(whole))
    return range(whole.start + start * whole.step, whole.start + stop * whole.step, step * whole.step)


@overload(slice.indices)
def indices(bounds: Any, length: Any, /) -> tuple[int, int, int]:
    length, step = operator.index(length), 1 if bounds.step is None else operator.index(bounds.step)
    if length < 0 or step == 0:
        raise ValueError("length should not be negative, and slice step cannot be zero")
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def clamped(bound: Any, default: int) -> int:
        if bound is None:
            return default
        place = operator.index(bound)
        return max(place + length, low) if place < 0 else min(place, high)

    return clamped(bounds.start, low if step > 0 else high), clamped(bounds.stop, high if step > 0 else low), step


def _sliced(items: Any, start: int, step: int, count: int) -> Any:
    return [items[start + place * step] for place in range(count)]


def set_item(ctx: Context, sequence: Abstract, index: Abstract, value: Abstract) -> None:
    if class_of(index) is slice:
        ctx.call(Const(_replace_slice), sequence, index, value)
    else:
        containers.set_item(ctx, sequence, _place(ctx, sequence, index), value)


def _replace_slice(items: Any, bounds: slice, iterable: Any) -> None:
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


@rule(list.append, splits=1)
def append(ctx: Context, sequence: Abstract, value: Abstract, /) -> None:
    require_class(sequence, list)
    containers.append(ctx, sequence, value)


@intrinsic
def truncate(ctx: Context, sequence: Abstract, count: Abstract) -> None:
    require_class(sequence, list)
    containers.truncate(ctx, sequence, integer(ctx, count))


@rule(list.extend, splits=1)
def extend(ctx: Context, sequence: Abstract, iterable: Abstract, /) -> Abstract:
    require_class(sequence, list)
    if isinstance(sequence, VirtualContainer) and (items := containers.known_items(ctx, iterable)) is not None:
        containers.set_items(ctx, sequence, [*ctx.content(sequence).items, *items])
        return NONE
    if isinstance(sequence, External) and isinstance(iterable, External) and is_sequence(iterable):
        iterable = ctx.call(Const(list), iterable)  # reading may take a side exit, so it comes before any write
    if (count := _length_hint(ctx, iterable)) is not None:
        length = containers.length(ctx, sequence)
        containers.reserve(ctx, sequence, ctx.b.add(length, ctx.b.minimum(count, MAX_SIZE)))  # so no overflow
    return ctx.call(Const(_extend), sequence, iterable)


def _length_hint(ctx: Context, iterable: Abstract) -> Value | None:
    """The number of items of a range, an array or an iterator, which may be far too many for a list."""
    if class_of(iterable) is range or (isinstance(iterable, Array) and iterable.rank):
        return iterators.length(ctx, iterable)
    at = ctx.content(iterable) if isinstance(iterable, VirtualContainer) else NONE
    return iterators.remaining(ctx, at) if made_by(at, forwards, backwards) else None


@intrinsic
def _reserve(ctx: Context, sequence: Abstract, count: Abstract) -> None:
    containers.reserve(ctx, sequence, integer(ctx, count))


def _extend(items: Any, iterable: Any) -> None:
    if isinstance(iterable, list):  # which may be `items` itself
        for place in range(len(iterable)):
            items.append(iterable[place])
    else:
        for value in iterable:
            items.append(value)


@overload(list)
def list_(iterable: Any = (), /) -> Any:
    items: list[Any] = []
    items.extend(iterable)
    return items


@overload(list.copy)
def copy(items: Any, /) -> Any:
    return items[:]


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
        items[place], items[-1 - place] = items[-1 - place], items[place]


@rule(tuple)
def tuple_(ctx: Context, iterable: Abstract, /) -> Abstract:
    if class_of(iterable) is tuple:
        return iterable
    if isinstance(iterable, Array) and iterable.rank:
        count = ctx.constant(python_number(iterable.shape[0]), "the length of a tuple")
        if count <= containers.MAX_ITEMS:
            return make_tuple([iterators.item(ctx, iterable, as_value(place)) for place in range(count)])
    sequence = iterable if is_sequence(iterable) else ctx.call(Const(list), iterable)
    try:
        return make_tuple(fixed_items(ctx, sequence, "a tuple"))
    except Unsupported:
        if not isinstance(sequence, NativeList) or (example := _example_numbers(ctx, sequence)) is None:
            raise
    return External(box(ctx, Virtual(tuple, (sequence,))), example, None)


def _example_numbers(ctx: Context, items: NativeList) -> tuple[Any, ...] | None:
    """One of each type that the list may hold, if it holds only numbers."""
    template = ctx.decisions.list_items[items.site] or NONE
    options = options_of(template)
    return tuple((class_of(option) or int)(0) for option in options) if all(map(as_scalar, options)) else None


@rule(protocol.unpack, splits=False)
def unpack(ctx: Context, iterable: Abstract, count: Const) -> Abstract:
    if isinstance(iterable, Choice):
        return split(ctx, [iterable], lambda one: unpack(ctx, one[0], count))
    if iterators.is_iterator(iterable) or class_of(iterable) in (dict, set):
        iterable = ctx.call(Const(first_items), iterable, Const(count.value + 1))
    b, length = ctx.b, iterators.length(ctx, iterable)
    message = f"too many values to unpack (expected {count.value})"
    check(ctx, b.at_most(length, count.value), ValueError, message)
    message = f"not enough values to unpack (expected {count.value}, got {{}})"
    check(ctx, b.at_least(length, count.value), ValueError, message, length)
    return make_tuple([iterators.item(ctx, iterable, as_value(place)) for place in range(count.value)])


@overload(protocol.unpack_starred)
def unpack_starred(iterable: Any, before: int, after: int) -> Any:
    items = list(iterable)
    if len(items) < before + after:
        raise ValueError(f"not enough values to unpack (expected at least {before + after}, got {len(items)})")
    first, last = [items[k] for k in upto(before)], [items[k] for k in tuple(range(-after, 0))]
    return (*first, items[before : len(items) - after], *last)


def operate(ctx: Context, name: str, in_place: bool, a: Abstract, b: Abstract) -> Abstract:
    """A binary operator that has a sequence on one side."""
    classes = [tuple if tuple_items(x) is not None else class_of(x) for x in (a, b)]
    if any(class_of(x) not in (list, tuple) and is_sequence(x) and _overrides(class_of(x), name) for x in (a, b)):
        raise Unsupported(Reason.OPERATOR(SYMBOLS[name], a, b))
    if name == "add" and in_place and classes[0] is list:
        extend(ctx, a, b)
        return a
    if name == "add" and classes == [tuple, tuple]:
        joined = [*fixed_items(ctx, a, "a tuple"), *fixed_items(ctx, b, "a tuple")]
        if len(joined) <= containers.MAX_ITEMS or not ctx.decisions.leave_to_run_time(ctx.site):
            return make_tuple(joined)
    if name == "add" and classes == [list, list]:
        return ctx.call(Const(_joined), a, b)
    if name == "mul" and not (in_place and classes[0] is list):
        sequence, times = (a, b) if is_sequence(a) else (b, a)
        count = python_number(integer(ctx, times))
        if class_of(sequence) is list:
            return ctx.call(Const(_repeated), sequence, count)
        items = fixed_items(ctx, sequence, "a tuple")
        if len(items) * ctx.constant(count, "the length of a tuple") <= containers.MAX_ITEMS:
            return make_tuple(tuple(items) * concrete(count))
    if name in ("eq", "ne", "lt", "le", "gt", "ge") and classes[0] is classes[1] and classes[0] in (list, tuple):
        return ctx.call(Const(_compared), Const(getattr(operator, name)), a, b)
    if name in ("eq", "ne") and all(x in (list, tuple, int, float, bool, str, type(None)) for x in classes):
        return Const(name == "ne")
    if name == "add" and classes in ([None, tuple], [tuple, None]):  # a loop has made a Python object of the tuple
        raise Unsupported(Reason.GROWING_TUPLE())
    raise Unsupported(Reason.OPERATOR(SYMBOLS[name], a, b))


def _overrides(cls: type | None, name: str) -> bool:
    names = (f"__{name}__", f"__r{name}__", f"__i{name}__", "__eq__", "__lt__", "__gt__", "__le__", "__ge__")
    return any(getattr(cls, x, None) is not getattr(tuple, x, None) for x in names)


def _joined(a: Any, b: Any) -> Any:
    return [*a, *b]


def _repeated(items: Any, count: int) -> Any:
    result: list[Any] = []
    if items:
        _reserve(result, min(max(count, 0), MAX_SIZE // len(items)) * len(items))
        for _ in range(count):
            result.extend(items)
    return result


def _equal(a: Any, b: Any, for_order: bool = False) -> Any:
    """`a == b` as containers compare their items: an object, even a NaN, is equal to itself."""
    if isinstance(a, np.ndarray) and a is b:
        return True
    if isinstance(a, (float, complex, np.inexact)) and isinstance(b, (float, complex, np.inexact)):
        if not for_order:
            comparing_floats(a, b)
        guard(a == a or b == b, Reason.NOT_FINITE)
    return bool(a == b)


def _compared(compare: Any, a: Any, b: Any) -> Any:
    equality = compare is operator.eq or compare is operator.ne
    if equality and isinstance(a, list) and len(a) != len(b):
        return compare is operator.ne
    for x, y in zip(a, b):
        if not _equal(x, y, not equality):
            return compare is operator.ne if equality else compare(x, y)
    return compare(len(a), len(b))


def contains(items: Any, value: Any) -> bool:
    if isinstance(items, range) and isinstance(value, int):
        inside = items.start <= value < items.stop if items.step > 0 else items.stop < value <= items.start
        return inside and (value - items.start) % items.step == 0
    for item in items:
        if _equal(item, value):
            return True
    return False


@overload(list.index, tuple.index)
def index(items: Any, value: Any, /) -> int:
    for place, item in enumerate(items):
        if _equal(item, value):
            return place
    raise ValueError(f"{value!r} is not in the sequence")


@overload(list.count, tuple.count)
def count(items: Any, value: Any, /) -> int:
    total = 0
    for item in items:
        total += int(_equal(item, value))
    return total


@overload(list.remove)
def remove(items: Any, value: Any, /) -> None:
    items.pop(items.index(value))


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

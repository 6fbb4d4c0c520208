"""`deque`. A native one is a record that holds a native list, since that has spare room at both ends.

The caller's deques, and those that have escaped, are changed by CPython's own methods. An error is left to a side exit,
as its message differs between versions.
"""

from __future__ import annotations

import functools
import operator
from collections import deque
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.types import MAX_SIZE
from jitfront.library.arrays.operands import integer
from jitfront.library.language import comparing
from jitfront.library.language.lists import drop_last, insert_at, item_at, put_at, remove_at
from jitfront.library.primitives import guard, is_iterator, offset, pick, require_class, require_type
from jitfront.specialise import containers, external_writes, externals, hazards, in_place, list_ranges, native_records
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.examples import has_finaliser
from jitfront.specialise.materialise import box
from jitfront.specialise.registry import intrinsic, overload, rule, unsplit_intrinsic
from jitfront.specialise.resumable import consumer
from jitfront.specialise.sources import sample
from jitfront.specialise.state import overriding
from jitfront.specialise.stores import ANY_INDEX, LENGTH
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Const,
    External,
    Model,
    NativeList,
    Virtual,
    class_of,
    make_tuple,
    python_number,
)


class _Deque(Model, reports=deque):
    """Its fields are `items` and `maxlen`."""


# The two forms


@intrinsic
def _new(ctx: Context, maxlen: Abstract) -> Abstract:
    if not ctx.policy.standalone:
        with overriding(ctx, iterations=(*ctx.iterations, 0)):  # the list needs a site of its own
            items = list_ranges.new_list_for(ctx)
        if isinstance(items, NativeList) and (queue := native_records.new_instance(ctx, _Deque)):
            native_records.set_field(ctx, queue, "items", items)
            native_records.set_field(ctx, queue, "maxlen", maxlen)
            return native_records.initialised(ctx, queue)
    return containers.real_container(ctx, Virtual(deque, (make_tuple([]), maxlen)), deque(), [])


def _list_of(ctx: Context, queue: Abstract) -> Abstract:
    """None for one of Python's."""
    require_class(queue, deque)
    return NONE if isinstance(queue, External) else native_records.field(ctx, queue, "items")


_items, _keep_order = intrinsic(_list_of), unsplit_intrinsic(hazards.keep_order_of_finalisers)


@intrinsic
def _items_to_change(ctx: Context, queue: Abstract) -> Abstract:
    """A loop over the deque has to hear of this."""
    items = _list_of(ctx, queue)
    hazards.note_key_change(ctx, queue if items == NONE else items, hazards.ADDED, hazards.REMOVED)
    return items


@rule(deque.maxlen)
def _maxlen(ctx: Context, queue: Abstract, /) -> Abstract:
    if isinstance(queue, External):
        return externals.read_attribute(ctx, queue, "maxlen")
    return native_records.field(ctx, queue, "maxlen")


@rule(deque.__len__)
def _length(ctx: Context, queue: Abstract, /) -> Abstract:
    items = _list_of(ctx, queue)
    return python_number(in_place.length(ctx, queue) if isinstance(queue, External) else containers.length(ctx, items))


@intrinsic
def _item(ctx: Context, queue: Abstract, place: Abstract) -> Abstract:
    if not isinstance(queue, External):
        return containers.item(ctx, _list_of(ctx, queue), integer(ctx, place))
    found = box(ctx, Virtual(deque.__getitem__, (queue, place)))
    return externals.read_any(ctx, found, queue, ANY_INDEX, sample(queue.example))


@unsplit_intrinsic
def _change(ctx: Context, method: Const, queue: External, *arguments: Abstract) -> None:
    """Have CPython call a method, which may drop any item."""
    if any(map(has_finaliser, sample(queue.example))):
        raise Unsupported(Reason.ARGUMENT_TYPE("objects that have finalisers"))
    ctx.entry.provenance.see_items(queue.example, ANY_INDEX)
    adds = method.value in (deque.append, deque.appendleft, deque.insert, deque.__setitem__)
    (external_writes.store if adds else external_writes.write)(
        ctx, method.value, (queue, *arguments), ANY_INDEX, LENGTH
    )


# Making one


@overload(deque)
def deque_(iterable: Any = (), maxlen: Any = None) -> Any:
    if maxlen is not None:
        require_type(maxlen, int, "an int")
        guard(maxlen >= 0, Reason.OUT_OF_RANGE)
    queue = _new(None if maxlen is None else operator.index(maxlen))
    queue.extend(iterable)
    return queue


@consumer(deque)
def _of_generator(iterable: Any, maxlen: Any = None) -> Any:
    queue: Any = deque(maxlen=maxlen)
    for item in iterable:
        queue.append(item)
    return queue


@overload(deque.copy, deque.__copy__)
def copy(queue: Any, /) -> Any:
    return deque(queue, queue.maxlen)


# Its ends


@rule(deque.append, splits=1)
def append(ctx: Context, queue: Abstract, item: Abstract, /) -> Abstract:
    return ctx.call(Const(_add), Const(deque.append), queue, item)


@rule(deque.appendleft, splits=1)
def appendleft(ctx: Context, queue: Abstract, item: Abstract, /) -> Abstract:
    return ctx.call(Const(_add), Const(deque.appendleft), queue, item)


def _add(method: Any, queue: Any, item: Any) -> None:
    if (items := _items_to_change(queue)) is None:
        _change(method, queue, item)
        return
    _keep_order(queue, item)
    if method is deque.append:
        items.append(item)
        if _is_too_long(queue):
            remove_at(items, 0)
    else:
        insert_at(items, 0, item)
        if _is_too_long(queue):
            drop_last(items)


def _is_too_long(queue: Any) -> bool:
    return (most := queue.maxlen) is not None and len(queue) > most


@overload(deque.extend, leading=(deque.append,))
@overload(deque.extendleft, leading=(deque.appendleft,))
def _extend(add: Any, queue: Any, iterable: Any, /) -> None:
    """What is not an iterator is read first: that may take a side exit, and there can be none after a write."""
    if not is_iterator(iterable) and not isinstance(iterable, (range, tuple)):
        iterable = list(iterable)
    for item in iterable:
        add(queue, item)


@consumer(deque.extend, leading=(deque.append,))
@consumer(deque.extendleft, leading=(deque.appendleft,))
def _extend_by_generator(add: Any, queue: Any, iterable: Any, /) -> None:
    for item in iterable:
        add(queue, item)


@overload(deque.pop, leading=(deque.pop,))
@overload(deque.popleft, leading=(deque.popleft,))
def _take(method: Any, queue: Any, /) -> Any:
    items = _items_to_change(queue)
    if not (count := len(queue)):
        raise IndexError("pop from an empty deque")
    item = _item(queue, count - 1 if method is deque.pop else 0)
    if items is None:
        _change(method, queue)
    elif method is deque.pop:
        drop_last(items)
    else:
        remove_at(items, 0)
    return item


# Its middle


def _place(queue: Any, index: Any) -> Any:
    count, index = len(queue), operator.index(index)
    if not -count <= index < count:
        raise IndexError("deque index out of range")
    return offset(index, pick(index < 0, count, 0))


@overload(deque.__getitem__)
def get_item(queue: Any, index: Any, /) -> Any:
    return _item(queue, _place(queue, index))


@overload(deque.__setitem__)
def set_item(queue: Any, index: Any, item: Any, /) -> None:
    """A loop over a deque goes on after this, but one over Python's would read from a copy."""
    if (items := _items(queue)) is None:
        _items_to_change(queue)
        _change(deque.__setitem__, queue, _place(queue, index), item)
    else:
        _keep_order(queue, item)
        put_at(items, _place(queue, index), item)


@overload(deque.__delitem__)
def delete_item(queue: Any, index: Any, /) -> None:
    if (items := _items_to_change(queue)) is None:
        _change(deque.__delitem__, queue, _place(queue, index))
    else:
        remove_at(items, _place(queue, index))


@overload(deque.insert)
def insert(queue: Any, index: Any, item: Any, /) -> None:
    items = _items_to_change(queue)
    if queue.maxlen == len(queue):
        raise IndexError("deque already at its maximum size")
    if items is None:
        _change(deque.insert, queue, operator.index(index), item)
    else:
        _keep_order(queue, item)
        items.insert(index, item)


@overload(deque.remove)
def remove(queue: Any, item: Any, /) -> None:
    del queue[queue.index(item)]


@overload(deque.index)
def index(queue: Any, item: Any, /, *bounds: Any) -> int:
    places = comparing.between(len(queue), *bounds) if bounds else range(MAX_SIZE)
    for place, held in enumerate(queue):
        if place in places and comparing.equal(held, item):
            return place
    raise ValueError(f"{item!r} is not in deque")


overload(deque.count)(comparing.count)
overload(deque.__contains__)(comparing.contains)


# All of it


@overload(deque.clear)
def clear(queue: Any, /) -> None:
    if (items := _items_to_change(queue)) is None:
        _change(deque.clear, queue)
    else:
        items.clear()


@overload(deque.reverse)
def reverse(queue: Any, /) -> None:
    if (items := _items_to_change(queue)) is None:
        _change(deque.reverse, queue)
    else:
        items.reverse()


@overload(deque.rotate)
def rotate(queue: Any, steps: Any = 1, /) -> None:
    if (items := _items_to_change(queue)) is None:
        _change(deque.rotate, queue, operator.index(steps))
        return
    count = len(items)
    right = operator.index(steps) % max(count, 1)
    if right <= count >> 1:
        for _ in range(right):
            insert_at(items, 0, item_at(items, count - 1))
            drop_last(items)
    else:
        for _ in range(count - right):
            items.append(item_at(items, 0))
            remove_at(items, 0)


@rule(deque.__iadd__)
def _add_in_place(ctx: Context, queue: Abstract, iterable: Abstract, /) -> Abstract:
    if (cls := class_of(iterable)) is None or hasattr(cls, "__radd__"):  # which Python would try first
        raise Unsupported(Reason.OPERATOR("+", queue, iterable))
    ctx.call(Const(deque.extend), queue, iterable)
    return queue


@overload(deque.__add__)
def _joined(queue: Any, other: Any, /) -> Any:
    require_type(other, deque, "a deque")
    (made := queue.copy()).extend(other)
    return made


def _compared(test: Any, ctx: Context, queue: Abstract, other: Abstract, /) -> Abstract:
    if class_of(other) is not deque:
        raise Unsupported(Reason.IN_PLACE_OF(other, "a deque"))
    return comparing.compare_sequences(ctx, test, queue, other)


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    rule(getattr(deque, f"__{_name}__"))(functools.partial(_compared, getattr(operator, _name)))

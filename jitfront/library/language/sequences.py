"""Tuples, ranges and slices, and the operators that they share with lists."""

from __future__ import annotations

import operator
from collections import deque
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.ir.builder import as_value, known
from jitfront.ir.graph import Value
from jitfront.library.arrays.indexing import checked_index, slice_range
from jitfront.library.arrays.operands import fixed_items, integer, is_sequence
from jitfront.library.language import lists
from jitfront.library.language.comparing import compare_sequences
from jitfront.library.language.instances import opened
from jitfront.library.primitives import first_items, require_class, upto
from jitfront.specialise import containers, iterators
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.control import each_option
from jitfront.specialise.decisions import insist_on
from jitfront.specialise.makers import frozen
from jitfront.specialise.naming import SYMBOLS
from jitfront.specialise.raising import check
from jitfront.specialise.registry import overload, rule
from jitfront.specialise.values import (
    DICT_VIEWS,
    NONE,
    TABLES,
    Abstract,
    Array,
    Choice,
    Const,
    NativeList,
    Virtual,
    VirtualContainer,
    as_scalar,
    class_of,
    describe,
    made_by,
    make_tuple,
    options_of,
    python_number,
    tuple_items,
)

_GROWS, _LENGTH_NEEDED = "a tuple grows", "its length is needed"  # each with a place, in `Decisions.fixed`
_MAX_LENGTHS = 3


@rule(protocol.build_tuple, splits=False)
def build_tuple(ctx: Context, *items: Abstract) -> Abstract:
    return make_tuple(items)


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
    if made_by(sequence, range):
        slice_range(ctx, index, iterators.length(ctx, sequence))  # for its errors
        return ctx.call(Const(_sliced_range), sequence, index)
    if class_of(sequence) is list:
        return lists.sliced(ctx, sequence, index)
    slice_range(ctx, index, iterators.length(ctx, sequence))
    if not made_by(sequence, frozen):
        with _unless_run_time_will_do(ctx):
            return make_tuple(fixed_items(ctx, sequence, "a tuple")[ctx.constant(index, "a slice of a tuple")])
    return _as_tuple(ctx, lists.sliced(ctx, sequence, index))


@rule(list.__getitem__)
def _get_item_method(ctx: Context, sequence: Abstract, index: Abstract, /) -> Abstract:
    """As in `sorted(places, key=costs.__getitem__)`."""
    require_class(sequence, list)
    return get_item(ctx, sequence, index)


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


def set_item(ctx: Context, sequence: Abstract, index: Abstract, value: Abstract) -> None:
    if made_by(index, slice):
        lists.assign_slice(ctx, sequence, index, value)
    else:
        containers.set_item(ctx, sequence, _place(ctx, sequence, index), value)


@rule(tuple)
def tuple_(ctx: Context, iterable: Abstract, /) -> Abstract:
    if class_of(iterable) is tuple:
        return iterable
    if isinstance(iterable, Array) and iterable.rank:
        count = ctx.constant(python_number(iterable.shape[0]), "the length of a tuple")
        if count <= containers.MAX_ITEMS:
            return make_tuple([iterators.item(ctx, iterable, as_value(place)) for place in range(count)])
    if is_sequence(iterable) and not (isinstance(iterable, NativeList) and has_python(ctx)):
        with _unless_run_time_will_do(ctx):
            return make_tuple(fixed_items(ctx, iterable, "a tuple"))
    return _as_tuple(ctx, lists.joined(ctx, iterable))


def _unless_run_time_will_do(ctx: Context) -> AbstractContextManager[None]:
    """Around an attempt to know a tuple's items. Gradients and saved graphs cannot do without."""
    return suppress(Unsupported) if has_python(ctx) else nullcontext()


def _as_tuple(ctx: Context, items: Abstract) -> Abstract:
    """For a list that nothing else holds. Loops are unrolled if that makes its length known.

    A loop around the user's tuple of numbers is seldom the cause, so that waits until the length is needed.
    """
    if isinstance(items, NativeList) and has_python(ctx) and not ctx.position.activation.is_atomic:
        is_of_numbers = all(map(as_scalar, options_of(ctx.decisions.list_items[items.site] or NONE)))
        if is_of_numbers and ctx.decisions.list_loops.get(items.site, set()) <= {None, ctx.short_loop}:
            return Virtual(frozen, (items,))
    with _unless_run_time_will_do(ctx):
        return make_tuple(fixed_items(ctx, items, "a tuple"))
    if isinstance(items, VirtualContainer):
        containers.make_native(ctx, items)
    return Virtual(frozen, (items,))


@rule(protocol.unpack, splits=False)
def unpack(ctx: Context, iterable: Abstract, count: Const) -> Abstract:
    if isinstance(iterable, Choice):
        return each_option(ctx, iterable, lambda one: unpack(ctx, one, count))
    iterable = opened(ctx, iterable)
    if iterators.is_iterator(iterable) or class_of(iterable) in (deque, *TABLES) or made_by(iterable, *DICT_VIEWS):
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
        lists.extend(ctx, a, b)
        return a
    if name == "add" and classes == [tuple, tuple]:
        return _joined_tuples(ctx, a, b)
    if name == "add" and classes == [list, list]:
        return lists.joined(ctx, a, b)
    if name == "mul":
        return _repeated(ctx, in_place and classes[0] is list, *((a, b) if is_sequence(a) else (b, a)))
    if name in ("eq", "ne", "lt", "le", "gt", "ge") and classes[0] is classes[1] and classes[0] in (list, tuple):
        return compare_sequences(ctx, getattr(operator, name), a, b)
    if name in ("eq", "ne") and all(x in (list, tuple, int, float, bool, str, type(None)) for x in classes):
        return Const(name == "ne")
    if name == "add" and classes in ([None, tuple], [tuple, None]):  # a loop has made a Python object of the tuple
        raise Unsupported(Reason.GROWING_TUPLE())
    raise Unsupported(Reason.OPERATOR(SYMBOLS[name], a, b))


def _overrides(cls: type | None, name: str) -> bool:
    names = (f"__{name}__", f"__r{name}__", f"__i{name}__", "__eq__", "__lt__", "__gt__", "__le__", "__ge__")
    return any(getattr(cls, x, None) is not getattr(tuple, x, None) for x in names)


def _joined_tuples(ctx: Context, a: Abstract, b: Abstract) -> Abstract:
    if not (made_by(a, frozen) or made_by(b, frozen) or _keeps_growing(ctx, a, b)):
        with _unless_run_time_will_do(ctx):
            joined = [*fixed_items(ctx, a, "a tuple"), *fixed_items(ctx, b, "a tuple")]
            if len(joined) <= containers.MAX_ITEMS or not ctx.decisions.leave_to_run_time(ctx.site):
                return make_tuple(joined)
    return Virtual(frozen, (lists.joined(ctx, a, b, is_native=True),))


def _keeps_growing(ctx: Context, a: Abstract, b: Abstract) -> bool:
    """Whether the user's `a + b` is longer each time round a loop or a recursion, so that no length can be known."""
    position, fixed, (first, second) = ctx.position, ctx.decisions.fixed, map(tuple_items, (a, b))
    if position.activation.library or not has_python(ctx) or first is None or second is None:
        return False
    place = id(position.code), position.block, position.step
    if (_LENGTH_NEEDED, place) in fixed:
        return False
    if (_GROWS, place) in fixed:
        ctx.decisions.list_loops.setdefault(containers.creation_site(ctx), set()).add((_LENGTH_NEEDED, place))
        return True
    # The outermost call of the function tells its uses apart, but not the levels of a recursion.
    *_, outermost = (at.activation.site for at in position.chain() if at.code is position.code)
    fixed.add((place, outermost, ctx.iterations, size := len(first) + len(second)))
    if sum((place, outermost, ctx.iterations, less) in fixed for less in range(size)) >= _MAX_LENGTHS:
        ctx.decisions.loop_heads.clear()
        insist_on(fixed, {(_GROWS, place)})
    return False


def _repeated(ctx: Context, in_place: bool, sequence: Abstract, times: Abstract) -> Abstract:
    count = integer(ctx, times)
    if class_of(sequence) is range:
        raise Unsupported(Reason.OPERATOR("*", sequence, times))
    if class_of(sequence) is not list and not made_by(sequence, frozen):
        with _unless_run_time_will_do(ctx):
            items = tuple(fixed_items(ctx, sequence, "a tuple"))
            if len(items) * ctx.constant(python_number(count), "the length of a tuple") <= containers.MAX_ITEMS:
                return make_tuple(items * known(count))
    made = lists.repeated(ctx, sequence, count)
    if in_place:
        lists.assign_slice(ctx, sequence, Virtual(slice, (NONE, NONE, NONE)), made)
    return sequence if in_place else made if class_of(sequence) is list else _as_tuple(ctx, made)

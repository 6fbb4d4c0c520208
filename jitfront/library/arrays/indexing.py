"""`array[index]` and `array[index] = value`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.analysis.alias import must_alias
from jitfront.ir.arrays import Body, Link, ViewLayout, underlying
from jitfront.ir.builder import as_value, known
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL, I64, U64, ScalarType
from jitfront.library.arrays import masks, operands
from jitfront.library.arrays.conversion import holds_only_ints
from jitfront.library.arrays.gathering import Gathering, Selection, from_start
from jitfront.library.arrays.operands import Numeric, check_broadcasts_to, element, shape_of, type_of
from jitfront.library.arrays.overlap import (
    apart_from,
    check_writeable,
    copied_by_element,
    exit_if_overlapping,
    exit_if_self_overlapping,
)
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.iterators import range_length
from jitfront.specialise.makers import frozen, record_in
from jitfront.specialise.narrowing import as_element
from jitfront.specialise.raising import check, fail_with
from jitfront.specialise.registry import intrinsic
from jitfront.specialise.side_exits import exit_unless
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Const,
    Scalar,
    Virtual,
    as_scalar,
    class_of,
    made_by,
    tuple_items,
)

ELLIPSIS, WHOLE = Const(...), Virtual(slice, (NONE, NONE, NONE))

Entry = Const | Virtual | Scalar | Array
"""None, a slice, an integer, an array of integers, or a mask."""


def slice_range(ctx: Context, bounds: Virtual, size: Value) -> tuple[Value, Value, Value]:
    """The start, step and length of a slice of `size` items. The start of an empty one is arbitrary."""
    b = ctx.b
    start, stop, stride = (None if bound == NONE else operands.integer(ctx, bound) for bound in bounds.items)
    step = stride or as_value(1)
    check(ctx, b.apply("not_equal", step, 0), ValueError, "slice step cannot be zero")
    rising, last = b.greater(step, 0), b.subtract(size, 1)

    def wrapped(bound: Value) -> Value:
        return b.select(b.less(bound, 0), b.add(b.minimum(bound, 0), size), bound)

    def clamped(bound: Value | None, at_low_end: bool, low: Value, high: Value) -> Value:
        if bound is None:
            return low if at_low_end else high
        inside = b.maximum(wrapped(bound), low) if at_low_end else b.minimum(wrapped(bound), high)
        # Past the other end the slice is empty anyway, and not clamping there keeps sizes simple.
        may_overflow = max(-bound.low, bound.high) >= 2**60
        return b.minimum(b.maximum(inside, low), high) if may_overflow else inside

    def ends(up: bool) -> list[Value]:
        low, high = (as_value(0), size) if up else (as_value(-1), last)
        return [clamped(start, up, low, high), clamped(stop, not up, low, high)]

    if known(rising) is None:
        first, end = (b.select(rising, *pair) for pair in zip(ends(True), ends(False)))
    else:
        first, end = ends(known(rising))
    count = range_length(ctx, first, end, b.maximum(step, -I64.highest))
    return first, step, b.bounded(count, 0, size.high)


def checked_index(ctx: Context, index: Value, size: Value, message: str) -> Value:
    """An index counted from the start. `message` may show it and the size."""
    b = ctx.b
    wrapped = from_start(ctx, index, size)
    if wrapped.low >= 0 or known(b.less(index, 0)) is not None:
        inside = b.all(b.at_least(wrapped, 0), b.less(wrapped, size))
    else:
        inside = b.less(b.cast(wrapped, U64), b.cast(size, U64))
    check(ctx, inside, IndexError, message, index, size)
    return wrapped


def _entry(ctx: Context, index: Abstract) -> Entry:
    if isinstance(index, Const) and index in (NONE, ELLIPSIS):
        return index
    if isinstance(index, Virtual) and index.maker is slice:
        return index
    if operands.is_sequence(index):
        index = ctx.call(Const(_index_array), index)
    entry = as_scalar(operands.without_enum(index)) or index
    if not isinstance(entry, Scalar | Array) or (type_of(entry) is BOOL and not shape_of(entry)):
        raise Unsupported(Reason.IN_PLACE_OF(index, "an index"))
    if type_of(entry).kind in "mMV":
        raise Unsupported(Reason.IN_PLACE_OF(index, "an index"))
    if type_of(entry).kind in "fc":
        fail_with(ctx, IndexError("only integers, slices, ellipsis, newaxis and integer or boolean arrays are indices"))
    return entry


def _index_array(items: Sequence[int]) -> object:
    return np.array(items, np.intp) if holds_only_ints(items) else np.array(items)


def _is_mask(entry: Entry) -> bool:
    return isinstance(entry, Array) and entry.element is BOOL


def _entries(ctx: Context, array: Array, index: Abstract) -> list[Entry]:
    """The index with an entry for every axis. An ellipsis stays, before the slices that it stands for."""
    items = operands.fixed_items(ctx, index, "an index") if made_by(index, frozen) else tuple_items(index)
    if items is None and class_of(index) is tuple:
        raise Unsupported(Reason.ARGUMENT_SHAPE("a tuple of unknown length as an index"))
    entries = [_entry(ctx, item) for item in ([index] if items is None else items)]
    used = sum(x.rank if isinstance(x, Array) and _is_mask(x) else 1 for x in entries if not isinstance(x, Const))
    if entries.count(ELLIPSIS) > 1:
        fail_with(ctx, IndexError("an index can only have a single ellipsis ('...')"))
    if used > array.rank:
        message = f"too many indices for array: array is {array.rank}-dimensional, but {used} were indexed"
        fail_with(ctx, IndexError(message))
    place = entries.index(ELLIPSIS) + 1 if ELLIPSIS in entries else len(entries)
    entries[place:place] = [WHOLE] * (array.rank - used)
    return entries


def _select(ctx: Context, array: Array, entries: Sequence[Entry]) -> Selection:
    sizes: list[Value] = []
    starts: list[Value] = []
    links: list[Link] = []
    arrays: dict[int, Array] = {}
    groups, place, adjacent = 0, 0, False

    def keep(start: Value, step: Value, count: Value) -> None:
        links.append((len(sizes), len(starts), step))
        sizes.append(count)
        starts.append(start)

    for entry in entries:
        axis = len(starts)
        if isinstance(entry, Scalar | Array) and not adjacent:
            groups, place = groups + 1, len(sizes)
        adjacent = isinstance(entry, Scalar | Array)
        if isinstance(entry, Scalar):
            message = f"index {{}} is out of bounds for axis {axis} with size {{}}"
            starts.append(checked_index(ctx, operands.integer(ctx, entry), array.shape[axis], message))
        elif isinstance(entry, Array):
            for indices in _mask_indices(ctx, array, axis, entry) if _is_mask(entry) else [entry]:
                arrays[len(sizes)] = indices
                keep(as_value(0), as_value(1), array.shape[len(starts)])
        elif isinstance(entry, Virtual):
            keep(*slice_range(ctx, entry, array.shape[axis]))
        elif entry == NONE:
            sizes.append(as_value(1))
    view = ViewLayout(array.value, sizes, starts, links)
    return Selection(view, arrays, place if groups == 1 else 0, ELLIPSIS not in entries)


def _check_mask(ctx: Context, array: Array, axis: int, mask: Array) -> None:
    for offset, size in enumerate(mask.shape):
        own = array.shape[axis + offset]
        message = f"boolean index did not match indexed array along axis {axis + offset}; size of axis is {{}}"
        message += " but size of corresponding boolean axis is {}"
        fits = ctx.b.equal(own, size)
        # NumPy lets some empty masks pass.
        exit_unless(ctx, ctx.b.any(fits, ctx.b.greater(size, 0)), Reason.EMPTY)
        check(ctx, fits, IndexError, message, own, size)


def _mask_indices(ctx: Context, array: Array, axis: int, mask: Array) -> list[Array]:
    _check_mask(ctx, array, axis, mask)
    found = [x for x in tuple_items(ctx.call(Const(masks.coordinate_rows), mask)) or () if isinstance(x, Array)]
    for indices in found:
        ctx.b.remember(("in range", indices.value), indices.value)
    return found


def _leading_mask(entries: Sequence[Entry]) -> Array | None:
    """The mask of an index that has nothing else but whole slices after it."""
    mask, *others = entries or [NONE]
    return mask if isinstance(mask, Array) and _is_mask(mask) and all(x == WHOLE for x in others) else None


def get_item(ctx: Context, array: Array, index: Abstract) -> Abstract:
    if array.element.kind == "V":
        return ctx.call(Const(np.void.__getitem__), array, index)
    return get_elements(ctx, array, index)


def set_item(ctx: Context, array: Array, index: Abstract, value: Abstract) -> Abstract:
    if array.element.kind == "V":
        return ctx.call(Const(np.void.__setitem__), array, index, value)
    return set_elements(ctx, array, index, as_element(ctx, value, array.element))


def get_elements(ctx: Context, array: Array, index: Abstract) -> Abstract:
    b, entries = ctx.b, _entries(ctx, array, index)
    if (mask := _leading_mask(entries)) and len(entries) == 1:
        _check_mask(ctx, array, 0, mask)
        return masks.select(ctx, array, mask)
    selection = _select(ctx, array, entries)
    if selection.arrays:
        gathering = Gathering(ctx, selection)
        gathering.check()
        if not gathering.shape and selection.is_element:
            return Scalar(gathering.load([]), False)
        return ctx.array(b.map(gathering.shape, gathering.load, gathering.order()))
    if selection.is_element and not selection.view.sizes:
        if array.element.kind == "V":
            return Virtual(record_in, (ctx.array(b.view(selection.view)),))
        return Scalar(b.load(array.value, selection.view.starts), False)
    return ctx.array(b.view(selection.view))


def set_elements(ctx: Context, array: Array, index: Abstract, value: Abstract) -> Abstract:
    b = ctx.b
    check_writeable(ctx, array)
    entries = _entries(ctx, array, index)
    if (mask := _leading_mask(entries)) and (len(entries) == 1 or as_scalar(value)):
        _check_mask(ctx, array, 0, mask)
        _set_masked(ctx, array, mask, value)
    elif mask and (row := _one_row(ctx, array, mask, value)):
        _check_mask(ctx, array, 0, mask)
        rest = array.shape[mask.rank :]
        source = _source(ctx, row, array.element, rest)
        _fill_where(ctx, array, mask, lambda at: b.cast(element(ctx, source, at[mask.rank :], rest), array.element))
    elif (selection := _select(ctx, array, entries)).arrays:
        _scatter(ctx, array, selection, value)
    elif selection.is_element and not selection.view.sizes:
        if not (as_scalar(value) or class_of(value) is int or (isinstance(value, Array) and not value.rank)):
            raise Unsupported(Reason.IN_PLACE_OF(value, "a number"))
        b.store(array.value, element(ctx, _source(ctx, value, array.element, []), [], []), selection.view.starts)
    else:
        assign(ctx, ctx.array(b.view(selection.view)), value)
    ctx.side_effect(array.value)
    return NONE


def _one_row(ctx: Context, array: Array, mask: Array, value: Abstract) -> Array | None:
    """The value as an array, if it is the same for all that the mask selects."""
    if operands.is_sequence(value):
        value = ctx.call(Const(np.array), value, Const(array.element.dtype))
    return value if isinstance(value, Array) and value.rank <= array.rank - mask.rank else None


def _fill_where(ctx: Context, array: Array, mask: Array, new: Body) -> None:
    b = ctx.b
    b.fill(array.value, lambda at: b.select(b.load(mask.value, at[: mask.rank]), new(at), b.load(array.value, at)))


def _set_masked(ctx: Context, array: Array, mask: Array, value: Abstract) -> None:
    b, type = ctx.b, array.element
    if type is BOOL and mask.value is not array.value:
        exit_if_overlapping(ctx, mask, array)
    if number := as_scalar(value):
        stored = operands.cast_as(ctx, number, type)
        return _fill_where(ctx, array, mask, lambda _: stored)
    if isinstance(value, Array) and value.rank > 1:
        fail_with(ctx, TypeError("NumPy boolean array indexing assignment requires a 0 or 1-dimensional input"))
    found, total = masks.as_predicated(ctx, value), masks.count_selected(ctx, mask)
    source = _source(ctx, value, type, [total])
    if isinstance(source, Scalar):
        _fill_where(ctx, array, mask, lambda _: source.value)
    elif found and found.size is total:
        _fill_where(ctx, array, mask, lambda at: b.cast(found.element(at), type))
    elif underlying(source.value) is underlying(array.value):
        raise Unsupported(Reason.OPTION("a mask, and a view of the same array"))  # NumPy reads what it has written
    else:
        exit_if_overlapping(ctx, source, array)
        values = apart_from(ctx, source, array)
        step = b.cast(b.equal(values.shape[0], total), I64)
        stretched = ctx.array(b.view(ViewLayout(values.value, [total], [as_value(0)], [(0, 0, step)], True)))
        ctx.call(Const(masks.store_selected), array, apart_from(ctx, mask, array), stretched)


def assign(ctx: Context, target: Array, value: Abstract) -> None:
    source = _source(ctx, value, target.element, target.shape)
    if isinstance(source, Array) and copied_by_element(ctx, source, target):
        return
    if not must_alias(source.value, target.value):  # as after `a[i:j] += b`
        ctx.b.fill(target.value, lambda at: ctx.b.cast(element(ctx, source, at, target.shape), target.element))


def _source(ctx: Context, value: Abstract, type: ScalarType, shape: Sequence[Value]) -> Numeric:
    """What is assigned, checked against the shape that it must broadcast to."""
    if operands.is_sequence(value):
        value = ctx.call(Const(np.array), value, Const(type.dtype))
        if isinstance(value, Array) and value.rank > len(shape):
            raise Unsupported(Reason.ARGUMENT_SHAPE("a sequence that is nested too deeply"))
    source = operands.numeric(ctx, value)
    operands.check_not_complex(type_of(source), type)
    if isinstance(source, Scalar):
        return Scalar(operands.stored_as(ctx, source, type), False)
    source = operands.as_array(ctx, operands.in_unit(ctx, source, type))
    message = "could not broadcast input array from shape {} into shape {}"
    if (extra := source.rank - len(shape)) > 0:  # NumPy drops leading axes of size 1
        ones = ctx.b.all(*(ctx.b.equal(size, 1) for size in source.shape[:extra]))
        check(ctx, ones, ValueError, message, operands.shape_tuple(source.shape), operands.shape_tuple(shape))
        links = [(axis, axis + extra, as_value(1)) for axis in range(len(shape))]
        trimmed = ViewLayout(source.value, source.shape[extra:], [as_value(0)] * source.rank, links)
        source = ctx.array(ctx.b.view(trimmed))
    check_broadcasts_to(ctx, source, shape, message)
    return source if source.rank else Scalar(ctx.b.cast(ctx.b.load(source.value, []), type), False)


def _scatter(ctx: Context, array: Array, selection: Selection, value: Abstract) -> None:
    b, gathering = ctx.b, Gathering(ctx, selection, array)
    if number := as_scalar(value):
        value = Scalar(operands.cast_as(ctx, number, array.element), False)
    source = _source(ctx, value, array.element, gathering.shape)
    gathering.check()
    source = apart_from(ctx, source, array) if isinstance(source, Array) else source

    def store(at: list[Value], place: list[Value]) -> None:
        b.store(gathering.view, b.cast(element(ctx, source, at, gathering.shape), array.element), place)

    gathering.each(store)


@intrinsic
def update_each(ctx: Context, ufunc: Const, array: Array, index: Abstract, operand: Abstract) -> None:
    """`ufunc.at`: one element after another, so that repeated indices add up."""
    b = ctx.b
    exit_unless(ctx, b.writeable(array.value), Reason.LAYOUT)
    exit_if_self_overlapping(ctx, array)
    others = [apart_from(ctx, operand, array)] if isinstance(operand, Array) else []
    weak = [] if others or operand == NONE else [operand]
    ones = (Const(x.element.dtype.type(1)) for x in (array, *others))
    ctx.call(ufunc, *ones, *weak)  # operands that do not suit are an error, whatever is selected
    gathering = Gathering(ctx, _select(ctx, array, _entries(ctx, array, index)), array)
    for other in others:
        check_broadcasts_to(ctx, other, gathering.shape, "an operand of shape {} does not broadcast to shape {}")
    gathering.check()

    def update(at: list[Value], place: list[Value]) -> None:
        inputs = [b.load(gathering.view, place), *(element(ctx, x, at, gathering.shape) for x in others)]
        result = as_scalar(ctx.call(ufunc, *(Scalar(x, False) for x in inputs), *weak))
        if result is None or (result.type.kind == "c" and array.element.kind != "c"):
            raise Unsupported(Reason.ARGUMENT_TYPE("results that do not fit the array"))
        b.store(gathering.view, b.cast(result.value, array.element), place)

    ctx.side_effect(array.value)  # there is no side exit once the loop has begun
    gathering.each(update)

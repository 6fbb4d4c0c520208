"""Sorting: NumPy's own routines, and a network of comparisons for short rows."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.builder import Builder
from jitfront.ir.graph import Value
from jitfront.library.arrays.numpy_warnings import is_in_loop
from jitfront.library.arrays.views import normalized_axis, with_axis
from jitfront.library.numerics.c_calls import call_for_array, call_in_place
from jitfront.library.numerics.keyed_order import order_of
from jitfront.library.numerics.radix import keys_of, order_by
from jitfront.library.numerics.shapes import known_at_most
from jitfront.library.primitives import (
    at,
    each_index,
    fixed_items,
    guard,
    put,
    replaced,
    require_type,
    tabulate,
    under_gradient,
    unsupported,
    upto,
    with_python,
)
from jitfront.specialise.context import Context
from jitfront.specialise.registry import intrinsic, overload
from jitfront.specialise.side_exits import can_exit, exit_unless
from jitfront.specialise.values import Abstract, Const, Scalar, Virtual, make_tuple

_SHORT_ROW = 12
_LEXSORT = inspect.unwrap(np.lexsort)


def _comparators(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's odd-even merge sort."""
    run = 1
    while run < count:
        gap = run
        while gap:
            for low in range(gap % run, count - gap):
                if (low - gap % run) // gap % 2 == 0 and low // (2 * run) == (low + gap) // (2 * run):
                    yield low, low + gap
            gap //= 2
        run *= 2


def _in_order(b: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    if x.scalar_type.kind != "f":
        return b.minimum(x, y), b.maximum(x, y)
    swap = b.any(b.less(y, x), b.apply("isnan", x))
    return b.select(swap, y, x), b.select(swap, x, y)


@intrinsic
def _sorted_scalars(ctx: Context, scalars: Virtual) -> Abstract:
    values = [item.value for item in scalars.items if isinstance(item, Scalar)]
    for low, high in _comparators(len(values)):
        values[low], values[high] = _in_order(ctx.b, values[low], values[high])
    return make_tuple([Scalar(value, False) for value in values])


def sorted_row(rows: Any, index: Any) -> Any:
    """A tuple of the real numbers in a row of constant length, NaN last. It has no branches, so a kernel may use it."""
    return _sorted_scalars(tuple([at(rows, index + (place,)) for place in upto(rows.shape[-1])]))


def reorder(a: Any, axis: int, kind: Any = None, kth: Any = None) -> None:
    """Sort in place or, given `kth`, partition. All that moves values by their order comes through here."""
    is_short = kth is None and kind is None and a.dtype.kind in "biuf" and known_at_most(a.shape[axis], _SHORT_ROW)
    needs_gather = under_gradient() and a.dtype.kind == "f"  # a gradient can follow that, but not a call
    if _is_standalone():
        needs_gather = not is_short
    if needs_gather:
        values = a.copy()
        order = argsort(values.copy(), axis, kind) if kth is None else _partitioning(values.copy(), kth, axis)
        a[...] = tabulate(a.shape, lambda i: at(values, replaced(i, axis, at(order, i))))
    elif kth is not None:
        call_in_place(np.ndarray.partition, a, kth, axis)
    elif is_short and _ties_are_alike(a):
        rows = np.moveaxis(a, axis, -1)

        def sort_row(index: Any) -> None:
            for place, value in enumerate(sorted_row(rows, index)):
                put(rows, index + (place,), value)

        each_index(rows.shape[:-1], sort_row)
    else:
        call_in_place(np.ndarray.sort, a, axis, "stable" if a.itemsize == 1 else kind)  # bytes get a radix sort


def _ties_are_alike(a: Any) -> Any:
    """Not so for 0.0 and -0.0, which only NumPy's own sort is sure to order as it does."""
    if a.dtype.kind != "f" or not with_python():
        return True
    return _assumed_in_loops(not (((a == 0) & np.signbit(a)).any() and ((a == 0) & ~np.signbit(a)).any()))


@intrinsic
def _is_standalone(ctx: Context) -> Abstract:
    return Const(ctx.policy.standalone)


@intrinsic
def _assumed_in_loops(ctx: Context, condition: Abstract) -> Abstract:
    """The condition. In a loop, which a call to NumPy would cost its threads, a side exit makes it true."""
    if not (isinstance(condition, Scalar) and is_in_loop(ctx) and can_exit(ctx)):
        return condition
    exit_unless(ctx, condition.value, Reason.SIGNED_ZEROS)
    return Const(True)


def _partitioning(a: Any, kth: Any, axis: int) -> Any:
    if _is_standalone():
        return _own_partitioning(a, kth, axis)
    return call_for_array(np.intp, a.shape, _sources_of_partition, a, kth, axis)


def _own_partitioning(a: Any, kth: Any, axis: int) -> Any:
    """It sorts all that lies between the places."""
    places, count = np.asarray(kth).astype(np.intp), a.shape[axis]
    places = np.where(places < 0, places + count, places)
    return order_by(keys_of(a), axis, places.min(initial=count), places.max(initial=-1) + 1)


def _sources_of_partition(a: Any, kth: Any, axis: int) -> Any:
    """Where `np.partition` takes each value from. `np.argpartition` arranges either side in another way."""
    sources = np.empty(a.shape, np.intp)
    np.put_along_axis(sources, np.partition(a, kth, axis).argsort(axis), a.argsort(axis), axis)
    return sources


def _kind(kind: Any, stable: Any) -> Any:
    if kind is not None and (stable is not None or kind not in ("quicksort", "mergesort", "heapsort", "stable")):
        unsupported(Reason.OPTION, "this kind of sort")
    return "stable" if stable else kind


def _writeable_with_axis(a: Any, axis: Any) -> Any:
    if not isinstance(a, np.ndarray) or axis is None:
        unsupported(Reason.ARGUMENT_SHAPE, "a scalar, or no axis")
    a, axis = with_axis(a, axis)
    if not a.flags.writeable:
        raise ValueError("sort array is read-only")
    return a, axis


@overload(np.ndarray.sort)
def sort_in_place(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    a, axis = _writeable_with_axis(a, axis)
    reorder(a, axis, _kind(kind, stable))


@overload(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = with_axis(a, axis)
    result = np.copy(a)
    reorder(result, axis, _kind(kind, stable))
    return result


@overload(np.argsort, np.ndarray.argsort)
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = with_axis(a, axis)
    kind = _kind(kind, stable)
    return order_by(keys_of(a), axis, 0, a.shape[axis]) if _is_standalone() else order_of(a, axis, kind)


def _checked_kth(kth: Any, a: Any, axis: int) -> Any:
    places, count = np.asarray(kth), a.shape[axis]
    if places.dtype.kind != "i" or places.ndim > 1:
        unsupported(Reason.OPTION, "this `kth`")
    is_inside = ((places >= -count) & (places < count)).all()
    if not _is_standalone():
        guard(is_inside, Reason.OUT_OF_RANGE)
    elif a.size and not is_inside:
        raise ValueError(f"kth out of bounds ({count})")
    return places if places.ndim else operator.index(kth)


@overload(np.ndarray.partition)
def partition_in_place(a: Any, kth: Any, axis: Any = -1) -> None:
    a, axis = _writeable_with_axis(a, axis)
    reorder(a, axis, kth=_checked_kth(kth, a, axis))


@overload(np.partition)
def partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    a, axis = with_axis(a, axis)
    result = np.copy(a)
    reorder(result, axis, kth=_checked_kth(kth, a, axis))
    return result


@overload(np.argpartition, np.ndarray.argpartition)
def argpartition(a: Any, kth: Any, axis: Any = -1) -> Any:
    a, axis = with_axis(a, axis)
    kth = _checked_kth(kth, a, axis)
    if _is_standalone():
        return _own_partitioning(a, kth, axis)
    return call_for_array(np.intp, a.shape, np.ndarray.argpartition, a, kth, axis)


@overload(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> Any:
    require_type(axis, (int, np.integer), "an axis")
    if isinstance(keys, np.ndarray):
        guard(len(keys) > 0, Reason.EMPTY)
        shape = keys.shape[1:]
    else:
        items = fixed_items(keys)
        if not items:
            unsupported(Reason.ARGUMENT_TYPE, "these keys")
        keys = tuple([np.asarray(key) for key in items])
        shape = keys[0].shape
        for key in keys:
            if key.shape != shape:
                raise ValueError("all keys need to be the same shape")
    if not shape:
        unsupported(Reason.ARGUMENT_SHAPE, "keys with no axes")
    axis = normalized_axis(axis, len(shape))
    if not _is_standalone():
        return call_for_array(np.intp, shape, _LEXSORT, keys, axis)
    if isinstance(keys, np.ndarray):
        parts = keys_of(keys).swapaxes(0, 1)
        return order_by(parts.reshape((len(parts) * parts.shape[1],) + shape), axis, 0, shape[axis])
    return order_by(np.concatenate([keys_of(key) for key in keys]), axis, 0, shape[axis])

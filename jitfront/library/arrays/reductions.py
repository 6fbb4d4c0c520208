"""`ufunc.reduce`, and the sums, products and extremes that are made of it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.builder import as_value, constant
from jitfront.ir.graph import Value
from jitfront.ir.ops import Reducer
from jitfront.ir.types import I64, ScalarType
from jitfront.library.arrays import masks, operands
from jitfront.library.arrays.conversion import as_element, copy_with, delivered
from jitfront.library.arrays.masks import count_set
from jitfront.library.arrays.orders import result_order
from jitfront.library.arrays.views import normalized_axes, normalized_axis
from jitfront.library.primitives import (
    ABSENT,
    at,
    cast,
    guard,
    is_computed,
    pick,
    picked,
    product,
    replaced,
    scalar_if_0d,
    unsupported,
    upto,
    warns_if,
)
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.raising import check
from jitfront.specialise.registry import intrinsic, overload, rule
from jitfront.specialise.values import NONE, Abstract, Array, Const, Scalar, lift, scalar

F = TypeVar("F", bound=Callable[..., Any])

_KINDS: dict[np.ufunc, Reducer] = {np.add: "add", np.multiply: "multiply", np.maximum: "maximum", np.minimum: "minimum"}
_KINDS |= {np.logical_or: "maximum", np.logical_and: "minimum"}
_NAT, _MOST_TICKS = I64.lowest, I64.highest
_EMPTY = "zero-size array to reduction operation {} which has no identity"


def _neutral(kind: str, type: ScalarType) -> Value:
    """What leaves any other value as it is."""
    if kind in ("add", "multiply"):
        return constant(1 if kind == "multiply" else 0, type)
    if type.kind in "mM":
        return constant(_NAT + 1 if kind == "maximum" else _MOST_TICKS, type)
    low, high = (-math.inf, math.inf) if type.kind in "fc" else (type.lowest, type.highest)
    end = low if kind == "maximum" else high
    return constant(complex(end, end) if type.kind == "c" else end, type)


@intrinsic
def reduced_type(ctx: Context, ufunc: Const, own: Const, dtype: Abstract) -> Abstract:
    """The dtype in which a ufunc reduces or accumulates."""
    wanted = None if dtype == NONE else operands.element_type(ctx, dtype).dtype
    if own.value.kind == "c" and wanted is not None and wanted.kind != "c":
        raise Unsupported(Reason.COMPLEX_TO_REAL())
    try:
        return Const(operands.native_type(ufunc.value.reduce(np.ones(2, own.value), dtype=wanted).dtype).dtype)
    except (TypeError, ValueError, RuntimeError):
        raise Unsupported(Reason.ARGUMENT_TYPE("these types")) from None


@intrinsic
def _is_kernel(ctx: Context, ufunc: Const) -> Abstract:
    return Const(ufunc.value in _KINDS)


@intrinsic
def _identity(ctx: Context, ufunc: Const, dtype: Const) -> Abstract:
    has_one = ufunc.value.identity is not None
    return Const(ufunc.value.reduce(np.ones(0, dtype.value), dtype=dtype.value)) if has_one else NONE


@intrinsic
def _kernel(
    ctx: Context,
    ufunc: Const,
    operand: Abstract,
    axis: Abstract,
    dtype: Abstract,
    keepdims: Abstract,
    where: Abstract,
    needs_one: Const,
) -> Abstract:
    b, a, type, kind = ctx.b, operands.as_array(ctx, operand), operands.element_type(ctx, dtype), _KINDS[ufunc.value]
    mask = operands.numeric(ctx, where)
    if not a.rank and axis != NONE:
        raise Unsupported(Reason.ARGUMENT_SHAPE("an axis of a 0-d array"))
    chosen = operands.axes_of(ctx, axis, a.rank)
    operands.check_broadcasts_to(ctx, mask, a.shape, "a `where` of shape {} does not broadcast to the shape {}")
    reduced = [axis for axis in a.type.order if axis in chosen]
    kept = [axis for axis in range(a.rank) if axis not in chosen or operands.flag(ctx, keepdims, "keepdims")]
    sizes = [a.shape[axis] for axis in reduced]
    if needs_one.value:
        check(ctx, b.has_elements(sizes), ValueError, _EMPTY.format(kind))

    def element(outer: list[Value]) -> Value:
        def term(inner: list[Value]) -> Value:
            by_axis = dict(zip(kept, outer)) | dict(zip(reduced, inner))
            indices = [by_axis[axis] for axis in range(a.rank)]
            value = b.cast(b.load(a.value, indices), type)
            return b.select(operands.element(ctx, mask, indices, a.shape), value, _neutral(kind, type))

        if reduced:
            return b.reduce(kind, sizes, term)
        return b.add(constant(0, type), term([])) if kind == "add" else term([])  # which turns -0 into 0

    if not kept:
        return Scalar(element([]), False)
    shape = [as_value(1) if axis in chosen else a.shape[axis] for axis in kept]
    order = result_order(ctx, [a, mask], a.rank) if a.rank - len(chosen) > 1 else a.type.order
    return ctx.array(b.map(shape, element, tuple(kept.index(axis) for axis in order if axis in kept)))


def _sequentially(ufunc: Any, a: Any, axis: Any, dtype: Any, keepdims: Any, initial: Any) -> Any:
    """For the ufuncs that no kernel reduces by."""
    start = _identity(ufunc, dtype) if initial is ABSENT else as_element(initial, dtype, True)
    if axis is None and a.ndim > 1 and ufunc.identity is None:
        unsupported(Reason.ARGUMENT_SHAPE, "several axes")
    if not a.ndim or isinstance(axis, tuple):
        unsupported(Reason.OPTION, "no axis, or several")
    kept = (1,) * a.ndim if axis is None else replaced(a.shape, normalized_axis(axis, a.ndim), 1)
    rows = a.reshape(-1) if axis is None else np.moveaxis(a, axis, 0)
    if start is None and not len(rows):
        raise ValueError("zero-size array to a reduction operation which has no identity")
    first = 1 if start is None else 0
    if rows.ndim == 1:
        total = cast(rows[0], dtype) if start is None else start
        for i in range(first, len(rows)):
            total = ufunc(total, cast(at(rows, (i,)), dtype))
    else:
        total = rows[0].astype(dtype) if start is None else np.full(rows.shape[1:], start)
        for i in range(first, len(rows)):
            ufunc(total, rows[i].astype(dtype), out=total)
    return np.asarray(total).reshape(kept) if keepdims else total


def _sum_of_durations(a: Any, axis: Any, keepdims: Any, initial: Any, where: Any) -> Any:
    if initial is not ABSENT or a.dtype.kind != "m":
        unsupported(Reason.OPTION, "`initial`, or a dtype")
    ticks, missing = a.astype(np.int64), np.isnat(a)
    guard(np.abs(ticks).max(initial=0) <= _MOST_TICKS // max(a.size, 1), Reason.OUT_OF_RANGE)  # so none overflows
    total = ticks.sum(axis, keepdims=keepdims, where=where)
    return scalar_if_0d(np.where(missing.any(axis, keepdims=keepdims, where=where), _NAT, total).astype(a.dtype))


@intrinsic
def _memory_order(ctx: Context, a: Array) -> Abstract:
    return lift(a.type.order)


def _rounds_each_step(a: Any, axis: Any, where: Any) -> Any:
    """NumPy totals float16 in float32 only along the innermost axis in memory. Along others it rounds at each term."""
    axes, order = normalized_axes(axis, a.ndim), _memory_order(a)
    inner = order[max([order.index(one) for one in axes]) + 1 :] if axes else ()
    if not inner:
        return False
    if len(axes) > 1 or where is not True or (a.ndim > 2 and order != upto(a.ndim)):
        unsupported(Reason.OPTION, "these axes of float16")
    return product(picked(a.shape, inner)) > 1


@overload(np.ufunc.reduce)
def reduce(
    ufunc: Any,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = ABSENT,
    where: Any = True,
) -> Any:
    a = np.asarray(array)
    if not isinstance(keepdims, (int, np.integer)) or (where is not True and np.asarray(where).dtype != np.bool_):
        unsupported(Reason.OPTION, "this `keepdims`, or a `where` that is no mask")
    dtype = reduced_type(ufunc, a.dtype, dtype)
    if not _is_kernel(ufunc):
        if where is not True:
            unsupported(Reason.OPTION, "`where`")
        if (ufunc is np.fmax or ufunc is np.fmin) and initial is ABSENT:
            return delivered(nan_extreme(ufunc is np.fmax, a.astype(dtype, copy=False), axis, keepdims, False), out)
        return delivered(_sequentially(ufunc, a, axis, dtype, keepdims, initial), out)
    if ufunc is np.add and dtype.kind == "m":
        return delivered(_sum_of_durations(a, axis, keepdims, initial, where), out)
    if dtype == np.float16 and ufunc.identity is not None and _rounds_each_step(a, axis, where):
        return delivered(_sequentially(ufunc, a, axis, dtype, keepdims, initial), out)
    needs_one = ufunc.identity is None and initial is ABSENT
    if needs_one and where is not True:
        raise ValueError("a reduction without an identity needs `initial` to use a `where` mask")
    result = _kernel(ufunc, a, axis, dtype, keepdims, where, needs_one)
    return delivered(result if initial is ABSENT else ufunc(as_element(initial, dtype, True), result), out)


def without_nan(a: Any, value: Any) -> Any:
    a = np.asarray(a)
    return copy_with(lambda x: pick(np.isnan(x), cast(value, a.dtype), x), a) if a.dtype.kind in "fc" else a


def nan_extreme(greatest: bool, a: Any, axis: Any, keepdims: Any, warns: bool) -> Any:
    ufunc, beyond = (np.maximum, -np.inf) if greatest else (np.minimum, np.inf)
    a = np.asarray(a)
    if a.dtype.kind == "c":
        unsupported(Reason.ARGUMENT_TYPE, "complex numbers")
    result = reduce(ufunc, np.where(np.isnan(a), beyond, a) if a.dtype.kind == "f" else a, axis, keepdims=keepdims)
    if a.dtype.kind != "f" or not np.any(result == beyond):
        return result
    all_nan = np.isnan(a).all(axis, keepdims=keepdims)
    warns_if(warns and all_nan.any(), "All-NaN slice encountered")
    return scalar_if_0d(np.where(all_nan, np.nan, result))


def overload_reduction(*targets: Any, ufunc: np.ufunc | None = None) -> Callable[[F], F]:
    """`overload`, where a reduction of all of `x[mask]` becomes one of `x` with `where=mask`. Any `ufunc` leads."""

    def apply(function: F, ctx: Context, /, *arguments: Abstract, **keywords: Abstract) -> Abstract:
        if len(arguments) == 1 and not keywords and (found := masks.as_predicated(ctx, arguments[0])):
            whole, keywords["where"] = masks.unselected(ctx, found)
            arguments = (whole,)
            if ufunc is not None and ufunc.identity is None:
                check(ctx, ctx.b.greater(found.size, 0), ValueError, _EMPTY.format(_KINDS[ufunc]))
                keywords["initial"] = scalar(_neutral(_KINDS[ufunc], whole.element), False)
        return ctx.call(Const(function), *([Const(ufunc)] if ufunc else []), *arguments, **keywords)

    def add(function: F) -> F:
        rule(*targets)(functools.partial(apply, function))
        return function

    return add


@overload_reduction(np.sum, np.ndarray.sum, ufunc=np.add)
@overload_reduction(np.prod, np.ndarray.prod, ufunc=np.multiply)
def _total(ufunc: Any, /, a: Any, axis: Any = None, *arguments: Any, **keywords: Any) -> Any:
    return reduce(ufunc, a, axis, *arguments, **keywords)


@overload_reduction(np.max, np.amax, np.ndarray.max, ufunc=np.maximum)
@overload_reduction(np.min, np.amin, np.ndarray.min, ufunc=np.minimum)
def _extreme(ufunc: Any, /, a: Any, axis: Any = None, *arguments: Any, **keywords: Any) -> Any:
    return reduce(ufunc, a, axis, None, *arguments, **keywords)


@overload_reduction(np.any, ufunc=np.logical_or)
@overload_reduction(np.all, ufunc=np.logical_and)
def _test(ufunc: Any, /, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True) -> Any:
    return reduce(ufunc, a, axis, None, out, keepdims, where=where)


@overload_reduction(np.ndarray.any, ufunc=np.logical_or)
@overload_reduction(np.ndarray.all, ufunc=np.logical_and)
def _test_method(ufunc: Any, /, a: Any, axis: Any = None, **keywords: Any) -> Any:
    """The methods take a dtype where the functions take `out`."""
    return _test(ufunc, a, axis, **keywords)


@overload(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    if out is not None and np.asarray(a).dtype.kind == "M":
        unsupported(Reason.OPTION, "`out`")  # which NumPy first fills with dates
    return delivered(np.subtract(np.max(a, axis, keepdims=keepdims), np.min(a, axis, keepdims=keepdims)), out)


@overload(np.trace, np.ndarray.trace)
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None) -> Any:
    return reduce(np.add, np.diagonal(a, offset, axis1, axis2), -1, dtype, out)


_COUNT_IS_INT = isinstance(np.count_nonzero(np.ones(1)), int)  # before NumPy 2.3


@overload(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    mask = np.asarray(a).astype(np.bool_, copy=False)
    if axis is not None or keepdims:
        return mask.sum(axis, keepdims=keepdims)
    count = mask.sum() if not mask.ndim or is_computed(mask) else count_set(mask)
    return int(count) if _COUNT_IS_INT else count

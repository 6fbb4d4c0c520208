"""New arrays: empty, filled, and ranges."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.types import ArrayType
from jitfront.library.arrays.conversion import as_element, memory_order
from jitfront.library.arrays.operands import element_type, integers
from jitfront.library.arrays.orders import order_like
from jitfront.library.primitives import cast, checked_shape, guard, pick, require_type, tabulate, unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.registry import intrinsic, overload
from jitfront.specialise.values import NONE, Abstract, Array, Const, Virtual, as_scalar

with np.errstate(invalid="ignore"):
    _EQUAL_ENDS_HAVE_NO_GAP = bool(np.linspace(np.inf, np.inf, 2)[0] == np.inf)  # since NumPy 2.6


@intrinsic
def _new(
    ctx: Context, shape: Abstract, dtype: Abstract, order: Abstract, like: Abstract, content: Abstract
) -> Abstract:
    """`content` is None for none, 0 for zeros, or a NumPy scalar."""
    sizes = integers(ctx, ctx.call(Const(checked_shape), shape))
    type = element_type(ctx, dtype)
    layout = memory_order(ctx, order, like if isinstance(like, Array) else None, sizes)
    if (number := as_scalar(content)) and not number.python:
        return ctx.array(ctx.b.map(sizes, lambda _: number.value, layout))
    return ctx.array(ctx.b.alloc(ArrayType(type, layout), sizes, zeroed=content != NONE))


@intrinsic
def empty_ordered_like(
    ctx: Context, shape: Abstract, dtype: Abstract, like: Virtual, copying: Const = Const(True)
) -> Abstract:
    """An empty array in the memory order of a copy of the arrays in the tuple `like`, or else of a ufunc's result."""
    sizes = integers(ctx, ctx.call(Const(checked_shape), shape))
    order = order_like(ctx, like.items, sizes, copying.value)
    return ctx.array(ctx.b.alloc(ArrayType(element_type(ctx, dtype), order), sizes))


def _filled(shape: Any, dtype: Any, order: Any, like: Any, value: Any) -> Any:
    if not np.ndim(value) and not isinstance(value, np.ndarray):
        # An int has to fit, but a float is cast.
        return _new(shape, dtype, order, like, as_element(np.float64(value) if type(value) is float else value, dtype))
    result = _new(shape, dtype, order, like, None)
    result[...] = np.asarray(value)
    return result


@overload(np.empty, leading=(None,))
@overload(np.zeros, leading=(0,))
def _blank(content: Any, /, shape: Any, dtype: Any = float, order: Any = "C") -> Any:
    return _new(shape, dtype, order, None, content)


@overload(np.ndarray)
def ndarray(shape: Any, dtype: Any = float, *, order: Any = "C") -> Any:
    return _new(shape, dtype, order, None, None)


@overload(np.ones)
def ones(shape: Any, dtype: Any = float, order: Any = "C") -> Any:
    return _filled(shape, dtype, order, None, 1)


@overload(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    return _filled(shape, np.asarray(fill_value).dtype if dtype is None else dtype, order, None, fill_value)


def _like(a: Any, dtype: Any, order: Any, subok: Any, shape: Any) -> Any:
    require_type(subok, int, "a bool for `subok`")
    a = np.asarray(a)
    return a.shape if shape is None else shape, a.dtype if dtype is None else dtype, order, a


@overload(np.empty_like)
def empty_like(prototype: Any, dtype: Any = None, order: Any = "K", subok: Any = True, shape: Any = None) -> Any:
    return _new(*_like(prototype, dtype, order, subok, shape), None)


@overload(np.zeros_like)
def zeros_like(a: Any, dtype: Any = None, order: Any = "K", subok: Any = True, shape: Any = None) -> Any:
    return _new(*_like(a, dtype, order, subok, shape), 0)


@overload(np.ones_like)
def ones_like(a: Any, dtype: Any = None, order: Any = "K", subok: Any = True, shape: Any = None) -> Any:
    return full_like(a, 1, dtype, order, subok, shape)


@overload(np.full_like)
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", subok: Any = True, shape: Any = None
) -> Any:
    sizes, dtype, order, like = _like(a, dtype, order, subok, shape)
    return _filled(sizes, dtype, order, like, fill_value)


@overload(np.ndarray.fill)
def fill(a: Any, value: Any) -> None:
    if np.ndim(value) or not isinstance(a, np.ndarray):
        unsupported(Reason.ARGUMENT_SHAPE, "a value that is not a scalar")
    a[...] = value


@overload(np.arange)
def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    if stop is None:
        start, stop = 0, start
    step = 1 if step is None else step
    if np.bool_ in (type(start), type(stop), type(step)):
        unsupported(Reason.ARGUMENT_TYPE, "NumPy's bools")
    natural = np.result_type(np.intp, np.asarray(start).dtype, np.asarray(stop).dtype, np.asarray(step).dtype)
    dtype = natural if dtype is None else np.dtype(dtype)
    if natural.kind == "c" or dtype.kind not in "iuf" or (natural.kind == "f" and dtype.kind != "f"):
        unsupported(Reason.ARGUMENT_TYPE, "these types")
    guard(step != 0, Reason.OUT_OF_RANGE)
    if natural.kind == "i":
        for end in (start, stop):
            if isinstance(end, np.unsignedinteger):  # NumPy subtracts in its type
                guard((start >= 0) & (stop >= start), Reason.OUT_OF_RANGE)
        count = len(range(start, stop, step))
        guard((abs(int(start)) <= 2**52) & (abs(int(stop)) <= 2**52), Reason.OUT_OF_RANGE)  # NumPy divides in floats
        if not isinstance(start, (int, np.int64)) or not isinstance(stop, (int, np.int64)):
            guard(int(stop - start) == int(stop) - int(start), Reason.OUT_OF_RANGE)
    else:
        span = float((stop - start) / step)
        guard(math.isfinite(span) & ((span != 0) | bool(start == stop)), Reason.NOT_FINITE)
        count = max(math.ceil(span), 0)
    first, second = cast(start, dtype), cast(start + step, dtype)
    if dtype.kind != "f" and dtype != natural:
        guard((int(first) == int(start)) & (int(second) == int(start + step)), Reason.OUT_OF_RANGE)
    delta, shape = second - first, checked_shape(count)
    if dtype.kind != "f":
        return tabulate(shape, lambda i: first + cast(i[0], dtype) * delta)
    return tabulate(shape, lambda i: pick(i[0] < 2, pick(i[0] == 0, first, second), first + cast(i[0], dtype) * delta))


@overload(np.linspace)
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, retstep: Any = False, dtype: Any = None
) -> Any:
    if np.ndim(start) or np.ndim(stop):
        unsupported(Reason.ARGUMENT_SHAPE, "arrays as its ends")
    if operator.index(num) < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    shape, inexact = checked_shape(num), np.result_type(start, stop, 1.0)
    low, high = inexact.type(start), inexact.type(stop)
    parts = shape[0] - 1 if endpoint else shape[0]
    last, count = parts if endpoint and parts > 0 else -1, cast(max(parts, 1), inexact)
    step = _gap(low, high) / count
    guard((step != 0) | (high == low), Reason.OUT_OF_RANGE)  # else NumPy divides first
    result = tabulate(shape, lambda i: pick(i[0] == last, high, cast(i[0], inexact) * step + low))
    if dtype is not None:
        result = (np.floor(result) if np.dtype(dtype).kind in "iu" else result).astype(dtype, copy=False)
    return (result, step if parts > 0 else math.nan) if retstep else result


def _gap(low: Any, high: Any) -> Any:
    both_infinite = _EQUAL_ENDS_HAVE_NO_GAP and (high == low) & np.isinf(low)
    return pick(both_infinite, cast(0, low.dtype), high - low)


def spanned(bounds: Any) -> Any:
    """The numbers that a slice stands for in `r_` and `mgrid`. An imaginary step is their count."""
    start = 0 if bounds.start is None else bounds.start
    if isinstance(bounds.step, complex):
        return np.linspace(start, bounds.stop, int(abs(bounds.step)))
    return np.arange(start, bounds.stop, bounds.step)


@overload(np.geomspace)
def geomspace(start: Any, stop: Any, num: Any = 50) -> Any:
    if not isinstance(start, (int, float)) or not isinstance(stop, (int, float)) or num is None:
        unsupported(Reason.ARGUMENT_TYPE, "ends other than ints and floats, or no count")
    guard((start > 0) & (stop > 0) & (num > 1), Reason.OUT_OF_RANGE)
    result = np.power(10.0, np.linspace(np.log10(float(start)), np.log10(float(stop)), num))
    result[0], result[-1] = start, stop
    return result


@overload(np.hanning, leading=(0.5, 0.5, 0.0))
@overload(np.hamming, leading=(0.54, 0.46, 0.0))
@overload(np.blackman, leading=(0.42, 0.5, 0.08))
def _cosine_window(mean: float, first: float, second: float, /, M: Any) -> Any:
    require_type(M, (int, np.signedinteger), "an integer length")
    if M <= 1:
        return np.ones(max(int(M), 0))
    angles = np.pi * np.arange(1 - int(M), int(M), 2) / (int(M) - 1)
    window = mean + first * np.cos(angles)
    return window + second * np.cos(2.0 * angles) if second else window


@overload(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    offset = operator.index(k)
    return tabulate(checked_shape((N, N if M is None else M)), lambda i: cast(i[1] - i[0] == offset, dtype))


@overload(np.identity)
def identity(n: Any, dtype: Any = float) -> Any:
    return eye(n, dtype=dtype)

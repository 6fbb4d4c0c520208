"""Views of the same bytes with another dtype, or with other strides."""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.arrays import ViewLayout, straight
from jitfront.ir.builder import as_value, known
from jitfront.ir.graph import Value
from jitfront.ir.types import MAX_SIZE, ArrayType
from jitfront.library.arrays.operands import element_type, integers, shape_tuple
from jitfront.library.arrays.orders import example_size
from jitfront.library.arrays.overlap import STRETCHED_VIEWS
from jitfront.library.primitives import checked_shape, constant, guard, unsupported
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.alignment import note_misaligned
from jitfront.specialise.context import Context
from jitfront.specialise.registry import intrinsic, overload
from jitfront.specialise.side_exits import exit_if_possible_unless, exit_unless
from jitfront.specialise.values import Abstract, Array, Const, Scalar, as_scalar

_LIKELY_SIZE = 1000


@overload(np.ndarray.view)
def view(a: Any, dtype: Any = np.ndarray) -> Any:
    if not isinstance(a, np.ndarray):
        return _same_bits(a, dtype)
    if dtype is None or (dtype is not np.ndarray and isinstance(dtype, type) and issubclass(dtype, np.ndarray)):
        unsupported(Reason.OPTION, "no dtype, or a subclass")
    return a[...] if dtype is np.ndarray else _with_dtype(a, dtype)


@intrinsic
def _same_bits(ctx: Context, value: Abstract, dtype: Abstract) -> Abstract:
    number, type = as_scalar(value), element_type(ctx, dtype)
    if number is None or number.type.itemsize != type.itemsize or {number.type.kind, type.kind} & set("bcV"):
        raise Unsupported(Reason.ARGUMENT_TYPE("these dtypes"))
    return Scalar(ctx.b.bitcast(number.value, type), False)


@intrinsic
def _with_dtype(ctx: Context, a: Array, dtype: Abstract) -> Abstract:
    b, type, old = ctx.b, element_type(ctx, dtype), a.element.itemsize
    if type is a.element:
        return ctx.array(b.window(a.value, [as_value(0)] * a.rank, a.shape))
    note_misaligned(ctx)
    if type.itemsize == old:
        return ctx.array(b.field(a.value, type, 0))
    if not a.rank or (type.itemsize < old and old % type.itemsize):
        raise Unsupported(Reason.ARGUMENT_TYPE("a dtype of this size"))
    (*sizes, count), (*strides, step) = a.shape, b.strides(a.value)
    length = b.multiply(count, old)
    new_count = b.apply("floor_divide", length, type.itemsize)
    is_whole = b.all(b.equal(b.multiply(new_count, type.itemsize), length), b.at_most(new_count, MAX_SIZE))
    exit_unless(ctx, b.all(is_whole, b.any(b.equal(step, old), b.equal(count, 1))), Reason.LAYOUT)
    last = a.rank - 1
    layout = ArrayType(type, (*(x for x in a.type.order if x != last), last), a.type.dense and a.type.order[-1] == last)
    geometry = [*sizes, b.bounded(new_count, 0, MAX_SIZE), *strides, as_value(type.itemsize)]
    return ctx.array(b.pure(ops.Reinterpret(a.value, geometry, 0, False), layout))


@overload(as_strided)
def with_strides(x: Any, shape: Any = None, strides: Any = None, subok: Any = False, writeable: Any = True) -> Any:
    x = np.asarray(x)
    if not isinstance(strides, (tuple, list)) or not (shape is None or isinstance(shape, (tuple, list))):
        unsupported(Reason.OPTION, "this shape, or these strides")
    shape, strides = x.shape if shape is None else checked_shape(shape), _as_ints(strides)
    if len(shape) != len(strides):
        unsupported(Reason.ARGUMENT_SHAPE, "a shape and strides of two lengths")
    # All that is known of where an array's memory lies goes by the bytes that it spans.
    (low, high), (least, most) = _reach(shape, strides), _reach(x.shape, _strides_of(x))
    guard((x.size > 0) & (math.prod(shape) > 0) & (least <= low) & (high <= most), Reason.LAYOUT)
    return _overlaid(x, shape, strides, bool(constant(writeable, "writeable")))


def _reach(shape: Any, strides: Any) -> Any:
    """How far before and after the first element the others start."""
    low = high = 0
    for size, stride in zip(shape, strides):
        span = operator.mul(size - 1, stride)
        low, high = low + min(span, 0), high + max(span, 0)
    return low, high


@intrinsic
def _as_ints(ctx: Context, numbers: Abstract) -> Abstract:
    return shape_tuple(integers(ctx, numbers))


@intrinsic
def _strides_of(ctx: Context, a: Array) -> Abstract:
    return shape_tuple(ctx.b.strides(a.value))


@intrinsic
def _overlaid(ctx: Context, x: Array, shape: Abstract, steps: Abstract, writeable: Const) -> Abstract:
    b, sizes, strides = ctx.b, integers(ctx, shape), integers(ctx, steps)
    moving = [axis for axis, size in enumerate(sizes) if known(size) != 1 and known(strides[axis]) != 0]
    by_stride = sorted(moving, key=lambda axis: -abs(_likely(ctx, strides[axis])))
    for pair in itertools.combinations(by_stride, 2):  # the order decides that of the arrays that are made from it
        outer, inner = (b.apply("absolute", strides[axis]) for axis in pair)
        has_no_say = (b.equal(outer, 0), *(b.equal(sizes[axis], 1) for axis in pair))
        exit_if_possible_unless(ctx, b.any(b.at_least(outer, inner), *has_no_say), Reason.LAYOUT)
    order = tuple(by_stride.pop(0) if axis in moving else axis for axis in range(len(sizes)))
    note_misaligned(ctx)
    made = b.pure(ops.Reinterpret(x.value, [*sizes, *strides], 0, True), ArrayType(x.element, order, not sizes))
    if writeable.value:
        ctx.decisions.fixed.add(STRETCHED_VIEWS)
        return ctx.array(made)
    return ctx.array(b.view(ViewLayout(made, sizes, [as_value(0)] * len(sizes), straight(len(sizes)), True)))


def _likely(ctx: Context, stride: Value) -> int:
    """What it is in the call at hand, as far as that can be told."""
    if (found := example_size(ctx, stride)) is not None:
        return found
    match stride.op:
        case ops.Stride(array=array, axis=axis):
            while isinstance(array.op, ops.Sized):
                array = array.op.base
            if array in ctx.examples:
                return int(ctx.examples[array].strides[axis])
            depth = array.array_type.order[::-1].index(axis)
            return int(array.array_type.element.itemsize * _LIKELY_SIZE**depth)
        case ops.Bounded(value=value):
            return _likely(ctx, value)
        case ops.Elementwise(function="multiply", inputs=[first, second]):
            return _likely(ctx, first) * _likely(ctx, second)
    return _LIKELY_SIZE if stride.made_by(ops.Dim) else 2

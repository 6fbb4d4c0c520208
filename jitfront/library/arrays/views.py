"""An array's attributes, and the functions that only look at its memory in another way."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.arrays import ArrayBuilder, Link, ViewLayout
from jitfront.ir.builder import FALSE, TRUE, as_value, known
from jitfront.ir.graph import Value
from jitfront.ir.types import I64, MAX_SIZE, c_order
from jitfront.library.arrays import operands
from jitfront.library.arrays.conversion import in_fortran_order_if, reshaped_copy
from jitfront.library.arrays.orders import stride
from jitfront.library.primitives import (
    checked_shape,
    constant,
    others,
    picked,
    replaced,
    statically_known,
    unsupported,
    upto,
    view,
    without,
)
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import either
from jitfront.specialise.raising import check, fail_with
from jitfront.specialise.registry import intrinsic, overload, rule
from jitfront.specialise.side_exits import exit_if_possible_unless, exit_unless
from jitfront.specialise.values import (
    Abstract,
    Array,
    Const,
    Scalar,
    Virtual,
    lift,
    python_number,
    scalar,
)


@rule(np.shape, np.ndarray.shape)
def shape(ctx: Context, a: Abstract) -> Abstract:
    return operands.shape_tuple(operands.shape_of(operands.numeric(ctx, a)))


@rule(np.ndim, np.ndarray.ndim)
def ndim(ctx: Context, a: Abstract) -> Abstract:
    return Const(len(operands.shape_of(operands.numeric(ctx, a))))


@rule(np.size)
def size(ctx: Context, a: Abstract, axis: Abstract = Const(None)) -> Abstract:
    sizes = operands.shape_of(operands.numeric(ctx, a))
    if axis == Const(None):
        return python_number(ctx.b.count(sizes))
    try:
        np.size(np.empty((1,) * len(sizes)), ctx.constant(python_number(operands.integer(ctx, axis)), "the axis"))
    except IndexError as error:  # whose class depends on the version
        fail_with(ctx, error)
    return python_number(sizes[operands.axis_of(ctx, axis, len(sizes))])


@rule(np.ndarray.size)
def size_attribute(ctx: Context, a: Abstract) -> Abstract:
    return size(ctx, a)


@rule(np.ndarray.strides)
def strides(ctx: Context, a: Abstract) -> Abstract:
    b, array = ctx.b, operands.as_array(ctx, a)
    # Otherwise a stride is arbitrary.
    exit_unless(ctx, b.all(*(b.greater(size, 1) for size in array.shape)), Reason.LAYOUT)
    return operands.shape_tuple(b.strides(array.value))


def _ask_numpy(query: Any, ctx: Context, /, *arguments: Abstract) -> Abstract:
    """NumPy is asked about examples, since the answer depends on types alone."""
    try:
        return Const(query(*map(operands.example, arguments)))
    except (TypeError, ValueError) as error:
        fail_with(ctx, error)


for _query in (np.result_type, np.can_cast, np.finfo, np.iinfo):
    rule(_query)(functools.partial(_ask_numpy, _query))


@rule(np.dtype)
def new_dtype(ctx: Context, dtype: Abstract, align: Abstract = Const(False)) -> Abstract:
    """From lists. Anything else is folded."""
    return Const(operands.element_type(ctx, dtype, operands.flag(ctx, align, "align")).dtype)


@rule(np.ndarray.dtype)
def dtype(ctx: Context, a: Abstract) -> Abstract:
    return Const(operands.type_of(operands.numeric(ctx, a)).dtype)


@overload(np.ndarray.itemsize)
def itemsize(a: Any) -> Any:
    return a.dtype.itemsize


@overload(np.ndarray.nbytes)
def nbytes(a: Any) -> Any:
    return a.dtype.itemsize * a.size


def array_flags(array: Any) -> Any:
    return array.flags


@rule(np.ndarray.flags)
def flags(ctx: Context, a: Abstract) -> Abstract:
    return Virtual(array_flags, (a,))


def read_flag(ctx: Context, array: Abstract, name: str) -> Abstract:
    b = ctx.b
    if not isinstance(array, Array) or name not in ("writeable", "c_contiguous", "f_contiguous", "contiguous"):
        raise Unsupported(Reason.ATTRIBUTE(name, "an array's flags"))
    if name == "writeable":
        return python_number(b.writeable(array.value))
    axes = [axis for axis in range(array.rank) if known(array.shape[axis]) != 1][:: 1 if name == "f_contiguous" else -1]
    if array.type.dense:
        depth = array.type.order.index
        pairs = [(inner, outer) for inner, outer in itertools.combinations(axes, 2) if depth(inner) < depth(outer)]
        ordered = b.all(*(b.any(*(b.equal(array.shape[axis], 1) for axis in pair)) for pair in pairs))
        return python_number(b.any(ordered, b.equal(b.count(array.shape), 0)) if pairs else ordered)
    expected, packed = as_value(array.element.itemsize), as_value(True)
    for axis in axes:
        step, length = stride(b, array.value, axis), array.shape[axis]
        packed = b.all(packed, b.any(b.equal(length, 1), b.equal(step, expected)))
        expected = b.multiply(expected, length)
    return python_number(b.any(packed, b.equal(b.count(array.shape), 0)))


@intrinsic
def _part(ctx: Context, a: Abstract, imaginary: Const) -> Abstract:
    operand = operands.numeric(ctx, a)
    if isinstance(operand, Scalar):
        return scalar(ctx.b.apply("imag" if imaginary.value else "real", operand.value), operand.python)
    return ctx.array(ctx.b.part(operand.value, imaginary.value))


@overload(np.real, np.ndarray.real, complex.real, float.real, int.real)
def real(val: Any) -> Any:
    val = val if np.isscalar(val) else np.asarray(val)
    return _part(val, False) if np.iscomplexobj(val) else int(val) if type(val) is bool else val


@overload(np.imag, np.ndarray.imag, complex.imag, float.imag, int.imag)
def imag(val: Any) -> Any:
    if np.iscomplexobj(val):
        return _part(val, True)
    if np.isscalar(val):
        cls: Any = type(val)
        return 0 if cls is bool else cls(0)
    val = np.asarray(val)
    zeros = in_fortran_order_if(val, np.zeros(val.shape, val.dtype))
    return _permuted(zeros, upto(zeros.ndim), True)


@overload(np.isscalar)
def isscalar(element: Any) -> Any:
    return isinstance(element, (int, float, complex, str, bytes, np.generic))


@overload(np.isrealobj)
def isrealobj(x: Any) -> Any:
    return not iscomplexobj(x)


@overload(np.iscomplexobj)
def iscomplexobj(x: Any) -> Any:
    return np.asarray(x).dtype.kind == "c"


@intrinsic
def normalized_axis(ctx: Context, axis: Abstract, rank: Const) -> Abstract:
    return Const(operands.axis_of(ctx, axis, rank.value))


@intrinsic
def normalized_axes(ctx: Context, axes: Abstract, rank: Const) -> Abstract:
    """A tuple of distinct axes, from None for all, an int, or a sequence."""
    if operands.is_sequence(axes):
        axes = lift(tuple(ctx.constant(x, "the axis") for x in operands.fixed_items(ctx, axes, "the axes")))
    return lift(tuple(operands.axes_of(ctx, axes, rank.value)))


def _permuted(a: Any, axes: Any, readonly: bool = False) -> Any:
    links = tuple([(place, axis, 1) for place, axis in enumerate(axes)])
    return view(a, picked(a.shape, axes), (0,) * a.ndim, links, readonly)


def with_axis(a: Any, axis: Any) -> Any:
    """The array and the number of an axis. For None, that is the one axis of the flattened array."""
    a = np.asarray(a)
    if axis is not None and not a.ndim:
        unsupported(Reason.ARGUMENT_SHAPE, "an axis of a 0-d array")
    return (a.reshape(-1), 0) if axis is None else (a, normalized_axis(axis, a.ndim))


def along(a: Any, axis: int, index: Any) -> Any:
    """`a[index]` on one axis."""
    return a[(slice(None),) * axis + (index,)]


@overload(np.transpose)
def transpose(a: Any, axes: Any = None) -> Any:
    if isinstance(a, np.generic):
        if axes is not None:
            unsupported(Reason.ARGUMENT_SHAPE, "the axes of a scalar")
        return a
    a = np.asarray(a)
    if axes is not None and (1 if np.isscalar(axes) else len(axes)) != a.ndim:
        raise ValueError("axes don't match array")
    order = upto(a.ndim)[::-1] if axes is None else normalized_axes(axes, a.ndim)
    return _permuted(a, order)


@overload(np.ndarray.transpose, np.ndarray.T)
def transpose_method(a: Any, *axes: Any) -> Any:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@overload(np.swapaxes, np.ndarray.swapaxes)
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Any:
    a = np.asarray(a)
    first, second = normalized_axis(axis1, a.ndim), normalized_axis(axis2, a.ndim)
    return _permuted(a, replaced(replaced(upto(a.ndim), first, second), second, first))


@overload(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    if isinstance(a, np.generic) or source is None or destination is None:
        unsupported(Reason.ARGUMENT_SHAPE, "a scalar, or no axes")
    a = np.asarray(a)
    sources, destinations = normalized_axes(source, a.ndim), normalized_axes(destination, a.ndim)
    if len(sources) != len(destinations):
        raise ValueError("`source` and `destination` arguments must have the same number of elements")
    rest = iter(others(sources, a.ndim))
    order = [sources[destinations.index(axis)] if axis in destinations else next(rest) for axis in upto(a.ndim)]
    return _permuted(a, tuple(order))


@intrinsic
def _reshaped(ctx: Context, a: Array, shape: Abstract) -> Abstract:
    b, sizes, total = ctx.b, operands.sizes_of(ctx, shape), ctx.b.count(a.shape)
    product, unknown, too_large = as_value(1), as_value(0), as_value(False)
    for size in sizes:
        inferred = b.less(size, 0)
        factor = b.select(inferred, 1, size)
        too_large = b.any(too_large, b.apply("multiply_overflows", product, factor), b.greater(size, MAX_SIZE))
        product, unknown = b.multiply(product, factor), b.add(unknown, b.cast(inferred, I64))
    check(ctx, b.at_most(unknown, 1), ValueError, "can only specify one unknown dimension")
    rest = b.apply("floor_divide", total, product)
    divides = b.all(b.apply("not_equal", product, 0), b.equal(b.multiply(rest, product), total))
    fits = b.select(b.equal(unknown, 1), divides, b.equal(product, total))
    fits = TRUE if known(product) == 1 and known(unknown) == 1 else b.all(fits, b.invert(too_large))
    check(ctx, fits, ValueError, "cannot reshape array of size {} into shape {}", total, operands.shape_tuple(sizes))
    sizes = [b.bounded(b.select(b.less(size, 0), rest, size), 0, MAX_SIZE) for size in sizes]
    if (links := _links(b, a, sizes)) is not None:
        return ctx.array(b.view(ViewLayout(a.value, sizes, [as_value(0)] * a.rank, links)))

    def copied() -> Abstract:  # by a kernel, which is much quicker than the copy that `reshape` would make
        return ctx.array(b.reshape(b.copy_of(a.value, c_order(a.rank)), sizes))

    def viewed() -> Abstract:
        result = b.reshape(a.value, sizes)
        if a.type.order != c_order(a.rank):  # the result's type claims C's order
            exit_if_possible_unless(ctx, _strides_fall(b, result), Reason.LAYOUT)
        return ctx.array(result)

    return either(ctx, _must_copy(b, a, sizes), copied, viewed)


def _links(b: ArrayBuilder, a: Array, sizes: Sequence[Value]) -> list[Link] | None:
    """The links of a view, if only axes of size 1 come or go. Out of C's order, one axis may also be split."""
    own, new = ([axis for axis, n in enumerate(shape) if known(n) != 1] for shape in (a.shape, sizes))
    if [a.shape[axis] for axis in own] == [sizes[axis] for axis in new]:
        return [(axis, base, as_value(1)) for axis, base in zip(new, own)]
    if a.type.order == c_order(a.rank) or len(new) < len(own):
        return None
    for place in range(len(own)):
        end = place + len(new) - len(own) + 1
        kept = list(zip(new[:place] + new[end:], without(tuple(own), place)))
        if all(sizes[axis] == a.shape[base] for axis, base in kept):
            steps = {axis: b.count([sizes[inner] for inner in new[k + 1 : end]]) for k, axis in enumerate(new)}
            return [(axis, own[place], steps[axis]) for axis in new[place:end]] + [(*x, as_value(1)) for x in kept]
    return None


def _strides_fall(b: ArrayBuilder, array: Value) -> Value:
    holds, sizes = as_value(True), b.shape(array)
    for pair in itertools.combinations(range(len(sizes)), 2):
        outer, inner = (b.apply("absolute", stride(b, array, axis)) for axis in pair)
        unused = (b.at_most(sizes[axis], 1) for axis in pair)
        holds = b.all(holds, b.any(b.at_least(outer, inner), *unused))
    return b.any(holds, b.equal(b.count(sizes), 0))


def _must_copy(b: ArrayBuilder, a: Array, sizes: Sequence[Value]) -> Value:
    """Whether two neighbouring axes that do not run on in memory would have to merge."""
    if a.type.c_contiguous:
        return FALSE
    if a.type.dense:
        inner = [a.type.order[a.type.order.index(axis) + 1 :] for axis in range(a.rank)]
        steps = [b.count([a.shape[axis] for axis in axes]) for axes in inner]
    else:
        steps = [stride(b, a.value, axis) for axis in range(a.rank)]
    cuts, result = [b.count(sizes[:end]) for end in range(1, len(sizes))], as_value(False)
    for axis in range(1, a.rank):
        moving = [b.greater(size, 1) for size in a.shape[axis - 1 : axis + 1]]
        broken = b.apply("not_equal", steps[axis - 1], b.multiply(steps[axis], a.shape[axis]))
        merged = [b.apply("not_equal", cut, b.count(a.shape[:axis])) for cut in cuts]
        result = b.any(result, b.all(*moving, broken, *merged))
    return b.all(result, b.greater(b.count(a.shape), 0))


@overload(np.reshape)
def reshape(a: Any, shape: Any, order: Any = "C") -> Any:
    if isinstance(a, np.generic) or order not in ("C", "F"):
        unsupported(Reason.OPTION, "a scalar, or this order")
    if order == "F":
        return _reshaped(np.asarray(a).T, shape if np.isscalar(shape) else shape[::-1]).T
    return _reshaped(np.asarray(a), shape)


@overload(np.ndarray.reshape)
def reshape_method(a: Any, first: Any, *rest: Any, order: Any = "C") -> Any:
    return reshape(a, (first,) + rest if rest else first, order)


@overload(np.ravel, np.ndarray.ravel)
def ravel(a: Any, order: Any = "C") -> Any:
    a = _in_order(a, order)
    return _reshaped(a, -1) if a.flags.c_contiguous else reshaped_copy(a, a.size)


@overload(np.ndarray.flatten)
def flatten(a: Any, order: Any = "C") -> Any:
    a = _in_order(a, order)
    return _reshaped(a, -1).copy() if statically_known(a.flags.c_contiguous) else reshaped_copy(a, a.size)


def _in_order(a: Any, order: Any) -> Any:
    if order not in ("C", "F"):
        unsupported(Reason.OPTION, "this order")
    return np.asarray(a).T if order == "F" else np.asarray(a)


@overload(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Any:
    a = np.asarray(a)
    rank = a.ndim + (1 if np.isscalar(axis) else len(axis))
    added = normalized_axes(axis, rank)
    return a[tuple([None if place in added else slice(None) for place in upto(rank)])]


@overload(np.squeeze, np.ndarray.squeeze)
def squeeze(a: Any, axis: Any = None) -> Any:
    if not isinstance(a, np.ndarray) or isinstance(axis, list) or (np.isscalar(axis) and not a.ndim):
        unsupported(Reason.ARGUMENT_TYPE, "something other than an array, or these axes")
    if axis is None:
        dropped = tuple([place for place, n in enumerate(a.shape) if constant(n == 1, "which sizes are 1")])
    else:
        dropped = normalized_axes(axis, a.ndim)
    for place in dropped:
        if a.shape[place] != 1:
            raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return a[tuple([0 if place in dropped else slice(None) for place in upto(a.ndim)]) + (...,)] if dropped else a


@overload(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    m = np.asarray(m)
    flipped = normalized_axes(axis, m.ndim)
    return m[tuple([slice(None, None, -1 if place in flipped else 1) for place in upto(m.ndim)])]


@overload(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Any:
    return stretched(array, shape, True)


def stretched(array: Any, shape: Any, readonly: bool) -> Any:
    array, sizes = np.asarray(array), checked_shape(shape)
    extra = len(sizes) - array.ndim
    if extra < 0:
        raise ValueError("input operand has more dimensions than allowed by the axis remapping")
    for own, wanted in zip(array.shape, sizes[extra:]):
        if (own != wanted) & (own != 1):
            raise ValueError(f"cannot broadcast shape {array.shape} to {sizes}")
    links = tuple([(axis + extra, axis, int(n != 1)) for axis, n in enumerate(array.shape)])
    return view(array, sizes, (0,) * array.ndim, links, readonly)


@overload(np.diagonal, np.ndarray.diagonal)
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    a, offset = np.asarray(a), operator.index(offset)
    for axis in (axis1, axis2):
        operator.index(axis)  # NumPy raises this TypeError before it looks at the rank
    if a.ndim < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    rows, columns = normalized_axis(axis1, a.ndim), normalized_axis(axis2, a.ndim)
    if rows == columns:
        raise ValueError("axis1 and axis2 cannot be the same")
    rest = others((rows, columns), a.ndim)
    row, column = max(-offset, 0), max(offset, 0)
    count = max(min(a.shape[rows] - row, a.shape[columns] - column), 0)
    kept = tuple([(place, axis, 1) for place, axis in enumerate(rest)])
    links = kept + ((len(rest), rows, 1), (len(rest), columns, 1))
    starts = replaced(replaced((0,) * a.ndim, rows, row), columns, column)
    return view(a, picked(a.shape, rest) + (count,), starts, links, True)

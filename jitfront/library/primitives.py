"""What the library's own Python can call besides NumPy. None of it checks indices.

A function given to `tabulate` or `reduce_over` becomes a kernel: it takes a tuple of indices, and may not branch on
run-time values, write or fail. `pick`, `min`, `max` and NumPy's ufuncs on scalars are all fine there.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.arrays import ViewLayout, underlying
from jitfront.ir.autodiff.surrogates import with_surrogate
from jitfront.ir.builder import TRUE
from jitfront.ir.graph import Constant, Value
from jitfront.ir.types import BOOL, F64, MAX_SIZE
from jitfront.library.arrays.elementwise import may_be_differentiated
from jitfront.library.arrays.numpy_warnings import warn
from jitfront.library.arrays.operands import (
    as_array,
    broadcast_sizes,
    element_type,
    elementwise,
    integer,
    integers,
    numeric,
    shape_tuple,
    sizes_of,
    type_of,
)
from jitfront.library.arrays.orders import order_like
from jitfront.specialise import containers, control, iterators
from jitfront.specialise.aborts import Diverged, Unsupported
from jitfront.specialise.alignment import aligned, is_aligned
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.raising import check
from jitfront.specialise.registry import intrinsic, unsplit_intrinsic
from jitfront.specialise.side_exits import exit_if_possible_unless, exit_unless
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Const,
    Scalar,
    Virtual,
    as_scalar,
    class_of,
    concrete,
    is_data,
    lift,
    make_tuple,
    python_number,
    scalar,
)

ABSENT: Any = vars(np)["_NoValue"]
"""The default of a parameter for which None means something."""

INDEX_BYTES = 8  # for narrower elements, a kernel that chooses by the index in each lane costs more than a copy


def _number(value: Abstract) -> Scalar:
    if (number := as_scalar(value)) is None:  # a wide int, say
        raise Unsupported(Reason.OPERAND(value))
    return number


def _body(ctx: Context, function: Abstract) -> Callable[[list[Value]], Value]:
    return lambda indices: _number(ctx.call(function, shape_tuple(indices))).value


@intrinsic
def unsupported(ctx: Context, reason: Const, *fields: Const) -> Abstract:
    """Have the user's call fall back, for a `Reason` with these fields."""
    raise Unsupported(reason.value(*map(concrete, fields)))


def require_class(value: Abstract, cls: type) -> None:
    """For a rule whose receiver may be anything, as in `list.append(x, 1)`."""
    if class_of(value) is not cls:
        raise Unsupported(Reason.IN_PLACE_OF(value, f"a {cls.__name__}"))


@unsplit_intrinsic
def require_type(ctx: Context, value: Abstract, classes: Abstract, expected: Const) -> None:
    """Have the user's call fall back unless `isinstance(value, classes)`. `expected` completes "in place of"."""
    if ctx.b.decided(_number(ctx.call(Const(isinstance), value, classes)).value) != TRUE:
        raise Unsupported(Reason.IN_PLACE_OF(value, expected.value))


@intrinsic
def constant(ctx: Context, value: Abstract, what: Const) -> Abstract:
    """The value, which must be known when compiling."""
    return lift(ctx.constant(value, what.value))


@intrinsic
def is_constant(ctx: Context, value: Abstract) -> Abstract:
    return Const(is_data(value))


@intrinsic
def is_computed(ctx: Context, array: Array) -> Abstract:
    """Whether it is a view of what a kernel makes, which may fuse into a kernel that reads it."""
    return Const(array.rank > 0 and (op := underlying(array.value).made_by(ops.Map)) is not None and bool(op.sizes))


@unsplit_intrinsic
def is_iterator(ctx: Context, value: Abstract) -> Abstract:
    return Const(iterators.is_iterator(value))


@intrinsic
def statically_known(ctx: Context, condition: Abstract) -> Abstract:
    """Whether the builder can prove the condition. False says nothing about it, and no test is emitted."""
    return Const(ctx.b.decided(_number(condition).value) == TRUE)


@intrinsic
def under_gradient(ctx: Context) -> Abstract:
    """Whether a gradient may be taken of this code, which must then keep its floats out of C functions."""
    return Const(may_be_differentiated(ctx))


@intrinsic
def with_python(ctx: Context) -> Abstract:
    """Whether this code is neither exported nor transformed, so that it may use any of NumPy's routines."""
    return Const(has_python(ctx))


@intrinsic
def differentiated_as(ctx: Context, value: Abstract, surrogate: Abstract) -> Abstract:
    """A scalar or a new array that equals `value` and has the derivatives of `surrogate`, which broadcasts to it."""
    own = numeric(ctx, value)
    operands, type = [own, numeric(ctx, surrogate)], type_of(own)
    result = elementwise(ctx, operands, [type, type], lambda x, y: with_surrogate(ctx.b, x, y))
    return Scalar(numeric(ctx, result).value, own.python) if isinstance(own, Scalar) else as_array(ctx, result)


@intrinsic
def guard(ctx: Context, condition: Abstract, reason: Const) -> None:
    """Take a side exit unless the condition holds. Python redoes the call, so it comes before writes."""
    exit_unless(ctx, _number(condition).value, reason.value)


@intrinsic
def guard_if_possible(ctx: Context, condition: Abstract, reason: Const) -> None:
    """`guard`, except in code that has no Python to exit to."""
    exit_if_possible_unless(ctx, _number(condition).value, reason.value)


@intrinsic
def warns_if(ctx: Context, condition: Abstract, message: Const, category: Const = Const(RuntimeWarning)) -> None:
    """Issue one of NumPy's warnings. It may be a side exit, so it comes before any write."""
    warn(ctx, message.value, category.value, ctx.b.cast(_number(condition).value, BOOL))


@intrinsic
def fixed_items(ctx: Context, sequence: Abstract) -> Abstract:
    """A tuple of the items of a list or tuple whose length is known when compiling, else None."""
    items = containers.known_items(ctx, sequence)
    return NONE if items is None else make_tuple(items)


@intrinsic
def pick(ctx: Context, condition: Abstract, yes: Abstract, no: Abstract) -> Abstract:
    """`yes if condition else no` without a branch, for scalars of one type."""
    if _number(yes).type is not _number(no).type:
        raise Unsupported(Reason.VARYING_TYPE("an operand"))
    chosen = ctx.b.select(ctx.b.cast(_number(condition).value, BOOL), _number(yes).value, _number(no).value)
    return scalar(chosen, _number(yes).python)


@intrinsic
def cast(ctx: Context, value: Abstract, dtype: Abstract) -> Abstract:
    """A scalar as `astype` would convert it."""
    return scalar(ctx.b.cast(_number(value).value, element_type(ctx, dtype)), False)


@intrinsic
def at(ctx: Context, array: Array, indices: Abstract) -> Abstract:
    return Scalar(ctx.b.load(array.value, integers(ctx, indices)), False)


@intrinsic
def put(ctx: Context, array: Array, indices: Abstract, value: Abstract) -> None:
    ctx.b.store(array.value, ctx.b.cast(_number(value).value, array.element), integers(ctx, indices))
    ctx.side_effect(array.value)


@intrinsic
def tabulate(
    ctx: Context, shape: Abstract, function: Abstract, like: Virtual | None = None, copying: Const = Const(False)
) -> Abstract:
    """A new array of `function(index)`, in the order that `order_like` gives for the tuple `like`, else C's."""
    sizes = integers(ctx, shape)
    order = order_like(ctx, like.items if like else (), sizes, copying.value)
    return ctx.array(ctx.b.map(sizes, _body(ctx, function), order))


@intrinsic
def zip_with(ctx: Context, function: Abstract, *operands: Abstract) -> Abstract:
    """A kernel of `function(*elements)` that broadcasts as a ufunc does, and so gives a scalar if there are no axes."""
    inputs = [numeric(ctx, operand) for operand in operands]

    def compute(*elements: Value) -> Value:
        return _number(ctx.call(function, *(scalar(x, False) for x in elements))).value

    return elementwise(ctx, inputs, [type_of(x) for x in inputs], compute)


@intrinsic
def reduce_over(ctx: Context, ufunc: Const, shape: Abstract, function: Abstract) -> Abstract:
    """`function(index)` combined by `np.add`, `multiply`, `maximum` or `minimum`, in its own type."""
    return Scalar(ctx.b.reduce(ufunc.value.__name__, integers(ctx, shape), _body(ctx, function)), False)


@intrinsic
def checked_shape(ctx: Context, shape: Abstract) -> Abstract:
    """The user's shape for a new array, as a tuple of sizes."""
    b, sizes = ctx.b, sizes_of(ctx, shape)
    if len(sizes) > 32:
        raise Unsupported(Reason.TOO_LARGE("a shape", 32, "axes"))
    is_valid = b.all(*(b.at_least(n, 0) for n in sizes))
    check(ctx, is_valid, ValueError, "negative dimensions are not allowed")
    if math.prod(max(size.high, 1) for size in sizes) > MAX_SIZE:
        total: Value = Constant(F64, 1.0)
        for size in sizes:
            total = b.multiply(total, b.cast(b.maximum(size, 1), F64))
        small = b.at_most(total, Constant(F64, float(MAX_SIZE)))
        if ctx.state.snapshot is None:
            check(ctx, small, MemoryError, "unable to allocate the array")
        exit_unless(ctx, small, Reason.OUT_OF_RANGE)  # NumPy allows it if it is empty or broadcast
    return shape_tuple([b.bounded(size, 0, MAX_SIZE) for size in sizes])


@intrinsic
def product(ctx: Context, sizes: Abstract) -> Abstract:
    """The product of some of the sizes of one array, which cannot overflow."""
    return python_number(ctx.b.count(integers(ctx, sizes)))


@intrinsic
def common_shape(ctx: Context, *shapes: Abstract) -> Abstract:
    return shape_tuple(broadcast_sizes(ctx, [integers(ctx, shape) for shape in shapes]))


def nested_loops(
    ctx: Context, sizes: Sequence[Value], body: Callable[[list[Value]], object], outer: Sequence[Value] = ()
) -> None:
    """Run `body` for each index, in C order, after those of the `outer` loops."""
    if not sizes:
        body([*outer])
        return
    for label in control.loop_tries(ctx, (ctx.site, len(outer)), sizes[0]):
        with suppress(Diverged):
            nested_loops(ctx, sizes[1:], body, (*outer, label.region.arguments[0]))
            control.jump(ctx, label)


@intrinsic
def each_index(ctx: Context, shape: Abstract, function: Abstract) -> None:
    """Call `function(index)` for each index in C order. This is no kernel: it may do anything."""
    nested_loops(ctx, integers(ctx, shape), lambda indices: ctx.call(function, shape_tuple(indices)))


@intrinsic
def view(
    ctx: Context, array: Array, shape: Abstract, starts: Abstract, links: Virtual, readonly: Const = Const(False)
) -> Abstract:
    """A view that starts at `array[starts]`. Each link is (axis of the view, axis of `array`, step)."""
    triples = (link.items for link in links.items if isinstance(link, Virtual))
    moves = [(concrete(axis), concrete(base_axis), integer(ctx, step)) for axis, base_axis, step in triples]
    made = ViewLayout(array.value, integers(ctx, shape), integers(ctx, starts), moves, readonly.value)
    return ctx.array(ctx.b.view(made))


@intrinsic
def known_aligned(ctx: Context, array: Array) -> Abstract:
    return Const(is_aligned(ctx, array.value))


@intrinsic
def run_gufunc(ctx: Context, name: Const, output: Array, *inputs: Array) -> Abstract:
    """Run NumPy's own loop once (see `ops.Gufunc`). True if it met an invalid operation."""
    invalid = ctx.b.emit(ops.Gufunc(output.value, [aligned(ctx, x.value) for x in inputs], name.value), BOOL).result
    ctx.side_effect(output.value)
    return Scalar(invalid, True)


def window(a: Any, shape: Any, starts: Any) -> Any:
    """The block of this shape at `a[starts]`. A slice would hide its sizes from the passes."""
    return view(a, shape, starts, tuple([(axis, axis, 1) for axis in upto(a.ndim)]))


def scalar_if_0d(a: Any) -> Any:
    return a if a.ndim or not isinstance(a, np.ndarray) else at(a, ())


def weak_or_array(x: Any) -> Any:
    """An array, unless it is a Python number, which takes the dtype of the other operands."""
    return x if type(x) in (bool, int, float, complex) else np.asarray(x)


def first_items(iterable: Any, most: Any) -> Any:
    """A list of up to `most` items, which is at least 1. It asks for no more, as there may be no end to them."""
    items = []
    for item in iterable:
        items.append(item)
        if len(items) == most:
            break
    return items


def as_tuple(value: Any) -> Any:
    """One number, or a short sequence of them."""
    if isinstance(value, (list, tuple, np.ndarray)):
        return tuple([value[place] for place in upto(constant(len(value), "the length"))])
    return (value,)


def unravelled(flat: Any, shape: Any) -> Any:
    """The index at a place in C order. This also runs as plain Python, after a side exit from a loop."""
    index: Any = ()
    for size in shape[:0:-1]:
        outer = flat // max(size, 1)
        flat, index = outer, (flat - outer * size,) + index
    return (flat,) + index if shape else ()


def replaced(items: Any, place: int, value: Any) -> Any:
    """A tuple with one item changed."""
    return items[:place] + (value,) + items[place + 1 :]


def without(items: Any, place: int) -> Any:
    return items[:place] + items[place + 1 :]


def picked(items: Any, places: Any) -> Any:
    return tuple([items[place] for place in places])


def others(places: Any, count: int) -> Any:
    return tuple([place for place in upto(count) if place not in places])


def kept_shape(shape: Any, axes: Any) -> Any:
    """That of a reduction over the axes with `keepdims`."""
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


def upto(count: int) -> Any:
    """`range(count)` for a constant count, as a tuple, so that a loop over it is unrolled."""
    return tuple(range(count))


@intrinsic
def offset(ctx: Context, place: Abstract, amount: Abstract) -> Abstract:
    """A sum that is known not to overflow."""
    return python_number(ctx.b.add(integer(ctx, place), integer(ctx, amount)))

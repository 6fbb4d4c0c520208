"""Reads the arguments of NumPy's functions: arrays, sizes, axes and dtypes, and how they broadcast."""

from __future__ import annotations

import enum
import operator
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.builder import FALSE, TRUE, Builder, as_value, constant
from jitfront.ir.graph import Constant, Value
from jitfront.ir.types import BOOL, F64, I64, U64, ScalarType, scalar_type
from jitfront.library.arrays.orders import result_order
from jitfront.specialise import containers
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.naming import unsupported_dtype
from jitfront.specialise.raising import check, check_overflow, fail_with
from jitfront.specialise.side_exits import exit_unless
from jitfront.specialise.values import (
    Abstract,
    Array,
    Choice,
    Const,
    NativeList,
    Scalar,
    Virtual,
    as_scalar,
    class_of,
    concrete,
    describe,
    is_data,
    make_tuple,
    python_number,
    scalar,
    thawed,
    tuple_items,
)

Numeric = Scalar | Array

_VERSION = np.lib.NumpyVersion(np.__version__)
NUMPY = _VERSION.major, _VERSION.minor, _VERSION.bugfix
"""For what cannot be found by trying NumPy out, such as warnings: that would change the filters of every thread."""


def is_sequence(value: Abstract) -> bool:
    return class_of(value) in (list, tuple, range) or tuple_items(value) is not None


def numeric(ctx: Context, value: Abstract) -> Numeric:
    """An operand of a ufunc. A Python int past 64 bits is a constant that only `converted` may look at."""
    if isinstance(value, Const) and type(value.value) is int:
        return Scalar(Constant(I64, value.value), True)
    return as_scalar(value) or as_array(ctx, value)


def as_array(ctx: Context, value: Abstract) -> Array:
    if isinstance(value, Array):
        return value
    if number := as_scalar(value):
        return ctx.array(ctx.b.map([], lambda _: number.value))
    made = ctx.call(Const(np.array), value) if is_sequence(value) or class_of(value) is deque else None
    if not isinstance(made, Array):
        raise Unsupported(Reason.IN_PLACE_OF(value, "an array"))
    return made


def shape_of(operand: Numeric) -> tuple[Value, ...]:
    return operand.shape if isinstance(operand, Array) else ()


def type_of(operand: Numeric) -> ScalarType:
    return operand.element if isinstance(operand, Array) else operand.type


def shape_tuple(sizes: Sequence[Value]) -> Virtual:
    return make_tuple([python_number(size) for size in sizes])


def native_type(dtype: np.dtype[Any]) -> ScalarType:
    if (type := scalar_type(dtype)) is None:
        raise Unsupported(unsupported_dtype(dtype, f"the dtype {dtype}"))
    return type


def common_type(*examples: Any) -> ScalarType:
    try:
        return native_type(np.result_type(*examples))
    except (TypeError, OverflowError):
        raise Unsupported(Reason.ARGUMENT_TYPE("dtypes that have no common one")) from None


def _specification(ctx: Context, dtype: Abstract) -> Any:
    """What `np.dtype` is given, which for a structured one holds lists."""
    if class_of(dtype) not in (list, tuple):
        return ctx.constant(dtype, "the dtype")
    items = [_specification(ctx, item) for item in fixed_items(ctx, dtype, "a dtype")]
    return items if class_of(dtype) is list else tuple(items)


def element_type(ctx: Context, dtype: Abstract, align: bool = False) -> ScalarType:
    try:
        wanted = np.dtype(_specification(ctx, dtype), align)
        if wanted.kind in "mM" and np.datetime_data(wanted)[0] == "generic":
            raise Unsupported(Reason.DATETIME("a dtype with no unit"))
        return native_type(wanted)
    except (TypeError, ValueError) as error:
        if ctx.b.kernel is not None:
            raise Unsupported(Reason.ARGUMENT_TYPE("this dtype")) from None
        fail_with(ctx, error)


def without_enum(value: Abstract) -> Abstract:
    """An `IntEnum` as its int, for indexing, comparing and storing. NumPy's arithmetic gives it another dtype."""
    if not isinstance(value, Const) or not isinstance(value.value, enum.IntEnum):
        return value
    names = ("__index__", "__int__", "__float__", "__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")
    plain = all(getattr(type(value.value), name) is getattr(int, name) for name in names)
    return Const(int(value.value)) if plain and 0 <= value.value < 128 else value  # which any dtype holds


def integer(ctx: Context, value: Abstract) -> Value:
    """As `operator.index`."""
    if isinstance(value, Array) and not value.rank:
        value = Scalar(ctx.b.load(value.value, []), False)
    number = as_scalar(without_enum(value))
    if number is None or not (number.type.is_integer or (number.python and number.type.kind == "b")):
        if number is not None or value == Const(None):
            fail_with(ctx, TypeError(f"{describe(value)!r} object cannot be interpreted as an integer"))
        raise Unsupported(Reason.IN_PLACE_OF(value, "an int"))
    result = ctx.b.cast(number.value, I64)
    if number.type is U64:
        check_overflow(ctx, ctx.b.less(result, 0))
    return result


def fixed_items(ctx: Context, sequence: Abstract, what: str) -> Sequence[Abstract]:
    """The items of a sequence whose length has to be known when compiling."""
    if (items := containers.known_items(ctx, sequence)) is not None:
        return items
    if isinstance(rows := thawed(sequence), NativeList):
        ctx.fix(ctx.decisions.list_loops.get(rows.site, set()) - {None}, Reason.UNKNOWN(f"{what} of a length"))
    if not is_sequence(sequence):
        raise Unsupported(Reason.IN_PLACE_OF(sequence, what))
    count = ctx.constant(ctx.call(Const(len), sequence), f"the length of {what}")
    if count > containers.MAX_ITEMS:
        raise Unsupported(Reason.TOO_LARGE(what, containers.MAX_ITEMS, "items"))
    return [ctx.call(Const(operator.getitem), sequence, Const(place)) for place in range(count)]


def integers(ctx: Context, value: Abstract) -> list[Value]:
    """A shape: an int, or a sequence of them."""
    if isinstance(value, Array) and value.rank == 1 and value.element.is_integer:
        value = ctx.call(Const(tuple), value)
    items = fixed_items(ctx, value, "a shape") if is_sequence(value) else [value]
    return [integer(ctx, item) for item in items]


def sizes_of(ctx: Context, shape: Abstract) -> list[Value]:
    """A shape that the user gave. Most of NumPy refuses a bool in it, though that is an int."""
    if any(class_of(item) is bool for item in containers.known_items(ctx, shape) or [shape]):
        raise Unsupported(Reason.ARGUMENT_TYPE("a bool as a size"))
    return integers(ctx, shape)


def axis_of(ctx: Context, axis: Abstract, rank: int) -> int:
    number: int = ctx.constant(python_number(integer(ctx, axis)), "the axis")
    if class_of(axis) is bool:
        raise Unsupported(Reason.ARGUMENT_SHAPE("a bool as the axis"))
    if not -rank <= number < rank:
        fail_with(ctx, np.exceptions.AxisError(number, rank))
    return number % rank


def axes_of(ctx: Context, axes: Abstract, rank: int) -> list[int]:
    """None for all, an int, or a tuple of them."""
    if axes == Const(None):
        return list(range(rank))
    items = tuple_items(axes)
    numbers = [axis_of(ctx, axis, rank) for axis in ([axes] if items is None else items)]
    if len(set(numbers)) < len(numbers):
        fail_with(ctx, ValueError("duplicate value in 'axis'"))
    return numbers


def flag(ctx: Context, value: Abstract, name: str) -> bool:
    return bool(concrete(value) if is_data(value) else ctx.constant(value, name))


def example(value: Abstract) -> Any:
    """A stand-in for asking NumPy about types."""
    if isinstance(value, Array):
        return np.zeros((1,) * value.rank, value.element.dtype)
    if isinstance(value, Scalar):
        return (class_of(value) or float)(0) if value.python else np.zeros((), value.type.dtype)[()]
    if not is_data(value):
        raise Unsupported(Reason.IN_PLACE_OF(value, "an array or a dtype"))
    return concrete(value)


def selected_by(ctx: Context, choice: Choice, values: Sequence[Value]) -> Value:
    """The one of the values that stands for the choice's option, without a branch."""
    merged = values[0]
    for tag, value in enumerate(values[1:], 1):
        merged = ctx.b.select(ctx.b.equal(choice.tag, tag), value, merged)
    return merged


def in_range_of(b: Builder, value: Value, type: ScalarType) -> Value:
    return b.all(b.at_least(value, type.lowest), b.at_most(value, min(type.highest, I64.highest)))


def converted(ctx: Context, number: Scalar, type: ScalarType) -> Value:
    """A scalar operand in a loop's type, which a Python int has to fit."""
    b, value = ctx.b, number.value
    if not (number.python and number.type is I64):
        return b.cast(in_unit(ctx, number, type).value, type)
    if type.kind in "mMV":
        return b.cast(converted(ctx, number, I64), type)
    if isinstance(value, Constant):
        try:
            with np.errstate(over="ignore"):
                return constant(type.dtype.type(value.value), type)
        except OverflowError as error:
            fail_with(ctx, error)
    if not type.is_integer:
        return b.cast(b.cast(value, F64), type)
    check(ctx, in_range_of(b, value, type), OverflowError, f"Python integer {{}} out of bounds for {type.dtype}", value)
    return b.cast(value, type)


def exit_if_anywhere(ctx: Context, inputs: Sequence[Numeric], test: Callable[..., Value]) -> None:
    """Leave the call to NumPy if the test holds for any of the broadcast elements."""
    b, shape = ctx.b, broadcast_shape(ctx, inputs)
    order = max((x.type.order for x in inputs if isinstance(x, Array)), key=len, default=())

    def holds(in_order: list[Value]) -> Value:
        indices = [in_order[order.index(axis)] for axis in range(len(order))]
        return test(*(element(ctx, x, indices, shape) for x in inputs))

    found = b.reduce("maximum", [shape[axis] for axis in order], holds) if shape else holds([])
    if not (op := found.made_by(ops.Reduce)) or op.yielded != FALSE:
        exit_unless(ctx, b.invert(found), Reason.OUT_OF_RANGE)


def in_unit(ctx: Context, operand: Numeric, type: ScalarType) -> Numeric:
    """Times in the unit of `type`, which the builder does not convert since that may fail. Others stay as they are."""
    if (own := type_of(operand)) is type or own.kind not in "mM" or type.kind not in "mM":
        return operand
    from jitfront.library.dtypes import ticks

    b = ctx.b
    exit_if_anywhere(ctx, [operand], lambda x: ticks.converted(b, x, type)[1])
    if isinstance(operand, Scalar):
        return Scalar(ticks.converted(b, operand.value, type)[0], False)
    order = result_order(ctx, [operand], operand.rank)
    return ctx.array(b.map(operand.shape, lambda at: ticks.converted(b, b.load(operand.value, at), type)[0], order))


def promoted_as(operand: Numeric) -> Any:
    """A Python int, float or complex is weak: it takes the precision of the other operand."""
    weak = isinstance(operand, Scalar) and operand.python and operand.type is not BOOL
    return class_of(operand) if weak else type_of(operand).dtype


def with_scalars_as(ctx: Context, inputs: Sequence[Numeric], types: Sequence[ScalarType]) -> list[Numeric]:
    return [Scalar(converted(ctx, x, t), False) if isinstance(x, Scalar) else x for x, t in zip(inputs, types)]


def stored_as(ctx: Context, number: Scalar, type: ScalarType) -> Value:
    """A scalar as an element. It goes through `int()`, with its errors, unless NumPy casts it to an unsigned type."""
    b, value = ctx.b, number.value
    if type.kind in "mM" and number.type.kind in "biu" and not number.python:
        raise Unsupported(Reason.DATETIME("one of NumPy's integers as a time"))
    if not type.is_integer or number.type is type or (type.kind == "u" and not number.python):
        return converted(ctx, number, type)
    if number.type.kind == "f":
        real = b.cast(value, F64)
        check(ctx, b.invert(b.apply("isnan", real)), ValueError, "cannot convert float NaN to integer")
        whole = b.apply("trunc", real)
        above = b.at_least(whole, constant(type.lowest, F64))
        fits = b.all(above, b.less(whole, constant(type.highest + 1, F64)))
        check(ctx, fits, OverflowError, f"{{}} is out of bounds for {type.dtype}", real)
        return b.cast(value, type)
    if number.type is U64:
        check(ctx, b.at_least(b.cast(value, I64), 0), OverflowError, "int too large to convert to C long")
    return converted(ctx, Scalar(value if number.type is I64 else b.cast(value, I64), True), type)


def check_not_complex(source: ScalarType, target: ScalarType) -> None:
    """NumPy warns of a cast that drops imaginary parts."""
    if source.kind == "c" and target.kind not in "bc":
        raise Unsupported(Reason.COMPLEX_TO_REAL())


def cast_as(ctx: Context, number: Scalar, type: ScalarType) -> Value:
    """A scalar as `np.array` or advanced indexing would convert it: only Python's numbers have to fit."""
    check_not_complex(number.type, type)
    return stored_as(ctx, number, type) if number.python else converted(ctx, number, type)


def broadcast_shape(ctx: Context, operands: Sequence[Numeric], error: type[Exception] = ValueError) -> list[Value]:
    return broadcast_sizes(ctx, [shape_of(operand) for operand in operands], error)


def broadcast_sizes(
    ctx: Context, shapes: Sequence[Sequence[Value]], error: type[Exception] = ValueError
) -> list[Value]:
    b, rank = ctx.b, max(map(len, shapes), default=0)
    result = [one := as_value(1)] * rank
    for shape in shapes:
        pairs = list(zip(result[rank - len(shape) :], shape))
        if doubtful := [(m, n) for m, n in pairs if m != n and one not in (m, n)]:
            fits = (b.any(b.equal(m, n), b.equal(m, 1), b.equal(n, 1)) for m, n in doubtful)
            message = "operands could not be broadcast together with shapes" + " {}" * len(shapes)
            check(ctx, b.all(*fits), error, message, *map(shape_tuple, shapes))
        result[rank - len(shape) :] = [b.broadcast(m, n) for m, n in pairs]
    return result


def check_broadcasts_to(ctx: Context, operand: Numeric, shape: Sequence[Value], message: str) -> None:
    b, own = ctx.b, shape_of(operand)
    fits = as_value(False) if len(own) > len(shape) else TRUE
    for m, n in zip(reversed(own), reversed(shape)):
        fits = b.all(fits, b.any(b.equal(m, n), b.equal(m, 1)))
    check(ctx, fits, ValueError, message, shape_tuple(own), shape_tuple(shape))


def element(ctx: Context, operand: Numeric, indices: Sequence[Value], shape: Sequence[Value]) -> Value:
    """The operand's element at `indices` of the `shape` that it is broadcast to."""
    if isinstance(operand, Scalar):
        return operand.value
    extra = len(shape) - operand.rank
    triples = zip(indices[extra:], operand.shape, shape[extra:])
    return ctx.b.load(operand.value, [i if own == full else ctx.b.stretch(i, own) for i, own, full in triples])


def elementwise(
    ctx: Context,
    inputs: Sequence[Numeric],
    types: Sequence[ScalarType],
    compute: Callable[..., Value],
    out: Array | None = None,
    where: Numeric | None = None,
) -> Abstract:
    """`compute` on the broadcast inputs in these types, a scalar if there are no axes. `out` must be writeable."""
    b = ctx.b
    inputs = with_scalars_as(ctx, inputs, types)
    if out is None:
        shape: Sequence[Value] = broadcast_shape(ctx, inputs)
    else:
        shape = out.shape
        for x in [*inputs, *([where] if where else [])]:
            check_broadcasts_to(ctx, x, shape, "operand of shape {} does not broadcast to the output's shape {}")

    def body(indices: list[Value]) -> Value:
        value = compute(*(b.cast(element(ctx, x, indices, shape), type) for x, type in zip(inputs, types)))
        if out is None:
            return value
        value = b.cast(value, out.element)
        return b.select(element(ctx, where, indices, shape), value, b.load(out.value, indices)) if where else value

    if out is not None:
        b.fill(out.value, body)
        ctx.side_effect(out.value)
        return out
    return ctx.array(b.map(shape, body, result_order(ctx, inputs, len(shape)))) if shape else scalar(body([]), False)

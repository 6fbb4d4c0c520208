"""The numbers and arrays in the arguments and results of a transform."""

from __future__ import annotations

from jitfront.ir import ops
from jitfront.ir.graph import Value
from jitfront.ir.types import F64
from jitfront.library.arrays.operands import type_of
from jitfront.specialise.context import Context
from jitfront.specialise.values import (
    Abstract,
    Array,
    Choice,
    External,
    NativeList,
    NativeRecord,
    Object,
    Scalar,
    as_scalar,
    scalar,
)

Leaf = Array | Scalar


def as_leaf(value: Abstract) -> Leaf | None:
    return leaf if isinstance(leaf := as_scalar(value) or value, Array | Scalar) else None


def float_leaf(value: Abstract) -> Leaf | None:
    return leaf if (leaf := as_leaf(value)) and type_of(leaf).kind == "f" else None


def inexact_leaf(value: Abstract) -> Leaf | None:
    """One of floats, or of complex numbers."""
    return leaf if (leaf := as_leaf(value)) and type_of(leaf).kind in "fc" else None


def shape_of(value: Abstract) -> tuple[Value, ...]:
    return value.shape if isinstance(value, Array) else ()


def with_value(leaf: Leaf, value: Value) -> Leaf:
    return Array(value, leaf.shape) if isinstance(leaf, Array) else Scalar(value, leaf.python)


def derivative_of(leaf: Leaf, value: Value) -> Abstract:
    """As `with_value`, but a constant becomes a `Const`, as the user's code expects."""
    return Array(value, leaf.shape) if isinstance(leaf, Array) else scalar(value, leaf.python)


def marked(ctx: Context, leaf: Leaf) -> Leaf:
    """The same number or array as a new value, which the builder will not replace by the old one."""
    op = ops.Sized(leaf.value, leaf.shape) if isinstance(leaf, Array) else ops.Cast(leaf.value)
    return with_value(leaf, ctx.b.emit(op, leaf.type).result)


def real_number(ctx: Context, value: Abstract) -> Value | None:
    """A float scalar, also from a variable that is a float of any type on some paths and an int on others."""
    if not isinstance(value, Choice):
        return leaf.value if isinstance(leaf := float_leaf(value), Scalar) else None
    numbers = [number for option in value.options if (number := as_scalar(option)) and number.type.kind != "c"]
    if len(numbers) < len(value.options) or not any(map(float_leaf, numbers)):
        return None
    floats = {x.type for x in numbers if x.type.kind == "f" and not x.python}
    type = floats.pop() if len(floats) == 1 else F64
    merged = ctx.b.cast(numbers[0].value, type)
    for tag, number in enumerate(numbers[1:], 1):
        merged = ctx.b.select(ctx.b.equal(value.tag, tag), ctx.b.cast(number.value, type), merged)
    return merged


def may_hold_floats(value: Abstract) -> bool:
    if isinstance(value, Array | Scalar):
        return type_of(value).kind in "fc"
    return isinstance(value, NativeList | NativeRecord | Object | External)

"""`is`, for values that compiled code may keep no object for."""

from __future__ import annotations

import math
import operator
from types import FunctionType

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.builder import as_value
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL, F64
from jitfront.library.primitives import ABSENT
from jitfront.specialise import hazards
from jitfront.specialise.aborts import GiveUp, Unsupported
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.control import split
from jitfront.specialise.makers import as_recarray, record_in
from jitfront.specialise.materialise import box, box_merged_views, is_root, is_view, object_for, root_of
from jitfront.specialise.naming import noun
from jitfront.specialise.native_records import resolved
from jitfront.specialise.registry import intrinsic, rule
from jitfront.specialise.values import (
    MISSING,
    NONE,
    Abstract,
    Array,
    Choice,
    Const,
    External,
    NativeList,
    NativeRecord,
    Object,
    Scalar,
    Virtual,
    VirtualContainer,
    allocation_of,
    as_scalar,
    class_of,
    is_native_table,
    made_by,
    options_of,
    python_number,
)


def _has_object(value: Abstract) -> bool:
    """Whether boxing it gives the very object that Python would have."""
    if isinstance(value, Virtual):
        return value.origin is not None
    return isinstance(value, Object | External) or (isinstance(value, Const) and class_of(value) not in (int, float))


def _own_object(ctx: Context, value: Abstract) -> Value | None:
    """The object that Python would have. A float has one if it was unboxed, or is a constant such as `np.nan`."""
    if isinstance(value, Scalar) and value.python and value.type is F64:
        return op.value if (op := value.value.made_by(ops.Unbox)) and op.python else None
    is_nan = isinstance(value, Const) and any(value.value is nan for nan in (np.nan, math.nan))
    return box(ctx, value) if is_nan or _has_object(value) else None


@intrinsic
def comparing_floats(ctx: Context, a: Abstract, b: Abstract) -> None:
    """Note that a container compares two floats. Two NaNs are then equal only if they are one object."""
    constants = [x for x in (a, b) if isinstance(x, Const)]
    if class_of(a) is class_of(b) and has_python(ctx) and all(x.value != x.value for x in constants):
        hazards.note_search(ctx)
        for one, other in ((a, b), (b, a)):
            is_named = isinstance(one, Const) and _own_object(ctx, one)
            if is_named and isinstance(other, Scalar) and not _own_object(ctx, other) and not ctx.policy.fullgraph:
                raise GiveUp(Reason.IDENTITY("a search for np.nan among numbers"))


def _is_older(array: Array | NativeList, view: Abstract) -> bool:
    """Whether it was there before the view was made, whatever elements the two share."""
    return (made := allocation_of(view)) is not None and array.value.serial < made.moment


def _identical(ctx: Context, a: Abstract, b: Abstract) -> Value:
    if isinstance(a, Const) and isinstance(b, Const):
        return as_value(a.value is b.value)
    a, b = resolved(ctx, a), resolved(ctx, b)
    classes = {class_of(a), class_of(b)}
    has_no_object = VirtualContainer in (type(a), type(b)) or (type(a) is NativeRecord) != (type(b) is NativeRecord)
    if (len(classes) == 2 and None not in classes) or has_no_object:
        return as_value(isinstance(a, VirtualContainer) and a == b)
    if is_native_table(a) or is_native_table(b):
        return _identical(ctx, a.items[0], b.items[0]) if is_native_table(a) and is_native_table(b) else as_value(False)
    if isinstance(a, NativeRecord) and isinstance(b, NativeRecord):
        return ctx.b.identical(a.value, b.value)
    x, y = as_scalar(a), as_scalar(b)
    if x and y and x.type is BOOL:
        return ctx.b.equal(x.value, y.value)
    if allocation_of(a) and allocation_of(b):
        return as_value(allocation_of(a) is allocation_of(b))
    if isinstance(a, Array) and isinstance(b, Array) and has_python(ctx):
        if not any(map(is_root, (a, b))) and not all(map(is_view, (a, b))):
            box_merged_views(ctx)
    if isinstance(a, Array | NativeList) and isinstance(b, Array | NativeList):
        if a.value is b.value or (a.value.type != b.value.type and isinstance(a, NativeList)):
            return as_value(a.value is b.value)
        if _is_older(a, b) or _is_older(b, a):
            return as_value(False)
        if all(
            isinstance(x.value.op, ops.View | ops.Part | ops.Reinterpret | ops.Reshape | ops.NewArray) for x in (a, b)
        ):
            return as_value(False)
        return ctx.b.identical(*(root_of(ctx, x) if isinstance(x, Array) else x.value for x in (a, b)))
    if isinstance(a, Virtual) and b in (NONE, Const(ABSENT), Const(MISSING)):
        return as_value(False)
    if (first := _own_object(ctx, a)) and (second := _own_object(ctx, b)):
        return ctx.b.identical(first, second)
    is_known = None not in classes or any(made_by(x, record_in, as_recarray) for x in (a, b))
    if is_known and not ctx.position.activation.library and _identity_is_lost(a, b):
        raise GiveUp(Reason.IDENTITY(f"`is` on {noun(a)} and {noun(b)}"))
    raise Unsupported(Reason.OPERATOR("is", a, b))


def _identity_is_lost(a: Abstract, b: Abstract) -> bool:
    """Whether Python might be given two copies of what is one object in the plain function."""
    if any(isinstance(x, Const) and type(x.value) is int and -5 <= x.value <= 256 for x in (a, b)):
        return False  # of which Python has one each
    if class_of(a) is FunctionType and not (isinstance(a, Virtual) and isinstance(b, Virtual)):
        return False
    return not all(_has_object(x) or allocation_of(x) or isinstance(x, NativeList) for x in (a, b))


def _is_boxed_alike(ctx: Context, value: Abstract) -> bool:
    """Whether it gives one object each time that it is boxed."""
    if object_for(ctx, value):
        return True
    return all(is_root(x) if isinstance(x, Array) else _has_object(x) for x in options_of(value))


@rule(operator.is_, splits=False)
def is_(ctx: Context, a: Abstract, b: Abstract, /) -> Abstract:
    if a is b:
        return Const(True)
    if isinstance(a, Choice) and b in (NONE, Const(ABSENT)) and not any(isinstance(x, Object) for x in a.options):
        return python_number(ctx.b.equal(a.tag, a.options.index(b)) if b in a.options else as_value(False))
    for one, other in ((a, b), (b, a)):
        if isinstance(one, Choice) and (given := object_for(ctx, one)) and _is_boxed_alike(ctx, other):
            return python_number(ctx.b.identical(given, box(ctx, other)))
    if isinstance(a, Choice) or isinstance(b, Choice):
        return split(ctx, [a, b], lambda pair: python_number(_identical(ctx, *pair)))
    return python_number(_identical(ctx, a, b))


@rule(operator.is_not, splits=False)
def is_not(ctx: Context, a: Abstract, b: Abstract, /) -> Abstract:
    return ctx.call(Const(operator.not_), is_(ctx, a, b))

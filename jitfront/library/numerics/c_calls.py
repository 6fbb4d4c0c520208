"""Calls a function that is written in C, where NumPy's own code is the fastest there is.

Such a call runs none of the user's Python and changes only what it is given, so it is no fallback.
"""

from __future__ import annotations

import contextvars
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.analysis.alias import is_new
from jitfront.ir.graph import Value
from jitfront.ir.ops import Raise
from jitfront.ir.types import MAX_SIZE, PYTHON_TYPES, ArrayType, ScalarType, c_order
from jitfront.library.arrays.operands import element_type, integers, native_type
from jitfront.specialise.aborts import Diverged, Unsupported
from jitfront.specialise.constants import error_state
from jitfront.specialise.context import Context
from jitfront.specialise.control import unless
from jitfront.specialise.materialise import box, emit_materialised, pycall
from jitfront.specialise.raising import under_handler
from jitfront.specialise.registry import intrinsic
from jitfront.specialise.values import NONE, Abstract, Array, Const, Scalar, Virtual


def _emit_call(ctx: Context, function: Any, arguments: Sequence[Abstract], may_raise: bool) -> Value:
    """The caller notes any side effect. An error goes straight to the jitted function's caller."""
    if may_raise and under_handler(ctx):
        raise Unsupported(Reason.UNDER_HANDLER("a call that may raise"))
    return pycall(ctx, Virtual(function, tuple(arguments)))


def _mark_local(result: Value) -> None:
    assert result.op is not None
    result.op.attributes["local"] = True


def call_with_effect(ctx: Context, function: Any, arguments: Sequence[Abstract], may_raise: bool) -> Value:
    """A call that changes some state of Python's, such as a random generator's."""
    found = _emit_call(ctx, function, arguments, may_raise)
    ctx.side_effect()
    return found


def _as_expected(ctx: Context, condition: Value) -> None:
    """A result of another type would mean that NumPy has changed. No handler is meant for that."""

    def otherwise() -> None:
        emit_materialised(ctx, Raise, Virtual(SystemError, (Const("NumPy returned a result of an unexpected type"),)))
        raise Diverged

    unless(ctx, condition, otherwise)


def array_result(ctx: Context, found: Value, element: ScalarType, shape: Sequence[Value]) -> Array:
    """A new array in C order."""
    array = ctx.b.unbox(found, ArrayType(element, c_order(len(shape))), lambda ok: _as_expected(ctx, ok), False)
    _as_expected(ctx, ctx.b.all(*(ctx.b.equal(m, n) for m, n in zip(ctx.b.shape(array), shape))))
    return ctx.array(ctx.b.sized(array, [ctx.b.bounded(size, 0, MAX_SIZE) for size in shape]))


def number_result(ctx: Context, found: Value, cls: type) -> Scalar:
    python = cls in PYTHON_TYPES
    type = PYTHON_TYPES[cls] if python else native_type(np.dtype(cls))
    return Scalar(ctx.b.unbox(found, type, lambda ok: _as_expected(ctx, ok), python), python)


@intrinsic
def may_raise(ctx: Context) -> Abstract:
    """Whether a call that may raise can be made here."""
    return Const(not under_handler(ctx))


@intrinsic
def call_in_place(ctx: Context, function: Const, array: Array, *arguments: Abstract) -> None:
    """A call that cannot fail, and changes the elements of its first argument."""
    result = _emit_call(ctx, function.value, (array, *arguments), may_raise=False)
    if is_new(array.value):
        _mark_local(result)
    ctx.side_effect(array.value)


@intrinsic
def call_for_array(ctx: Context, dtype: Abstract, shape: Abstract, function: Const, *arguments: Abstract) -> Abstract:
    """The new array from a call that cannot fail and changes nothing."""
    found = box(ctx, Virtual(function.value, arguments))
    return array_result(ctx, found, element_type(ctx, dtype), integers(ctx, shape))


@intrinsic
def call_ufunc(ctx: Context, ufunc: Const, failure: Const, *operands: Abstract) -> None:
    """Run a ufunc on its inputs and then its outputs, which must be new arrays.

    If it meets an invalid operation and `failure` is a message, that is a `LinAlgError`.
    """
    shared = Const(ctx.entry.provenance.make(error_state, failure.value))
    state = Virtual(contextvars.Context.copy, (shared,))  # one thread may enter each
    _mark_local(_emit_call(ctx, contextvars.Context.run, (state, ufunc, *operands), may_raise=failure != NONE))
    if failure == NONE:
        arrays = [x.value for x in operands if isinstance(x, Array)]
        ctx.b.ran_routine(arrays[:1], arrays[-1])

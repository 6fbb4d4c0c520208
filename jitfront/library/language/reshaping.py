"""`a.shape = sizes`, which changes the object that every name for the array refers to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.arrays import underlying
from jitfront.ir.graph import Op, Value
from jitfront.library.arrays.conversion import reshaped_copy
from jitfront.library.arrays.numpy_warnings import warn
from jitfront.library.arrays.operands import NUMPY
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.materialise import without_sizes
from jitfront.specialise.values import NONE, Abstract, Array, Choice, Const, Virtual, parts, substitute

_KEEP_NO_NAME = (ops.Load, ops.ArrayWrite, ops.Alias, ops.Reshape, ops.Dim, ops.Stride, ops.Writeable)


def set_shape(ctx: Context, array: Array, sizes: Abstract) -> Abstract:
    """Compiled only for a new array whose names are all at hand, so that each can be bound to the reshaped one."""
    whole, earlier, state = without_sizes(array.value), ctx.b.region.ops, ctx.state

    def is_alias(value: Abstract) -> bool:
        return isinstance(value, Array) and without_sizes(value.value) is whole

    maker = whole.op if isinstance(whole.op, (ops.Alloc, ops.Map, ops.View, ops.Reshape)) else None
    if maker is None or maker not in earlier or not array.type.c_contiguous or ctx.position.activation.library:
        raise Unsupported(Reason.SET_SHAPE("is not new"))
    users = (op for op in _lasting(earlier[earlier.index(maker) :]) if not isinstance(op, _KEEP_NO_NAME))
    passed_on = [x for op in users for x in op.operands]
    held = [x for at in ctx.position.chain() for x in at.registers.values()]
    live = ctx.reachable([*held, *state.registers.values()])
    choices = (x for x in live if isinstance(x, Choice))
    if any(without_sizes(x) is whole for x in passed_on) or any(is_alias(x) for one in choices for x in parts(one)):
        raise Unsupported(Reason.SET_SHAPE("has other names"))
    if NUMPY >= (2, 5):
        warn(ctx, "Setting the shape on a NumPy array has been deprecated in NumPy 2.5.", DeprecationWarning)
    reshaped = ctx.call(Const(np.reshape), array, sizes)
    if isinstance(maker, (ops.Alloc, ops.Map)):  # it owns its data, and a reshaped view would not
        others = [*passed_on, *(x.value for x in live if isinstance(x, Array) and not is_alias(x))]
        if not any(_is_view_of(x, whole) for x in others):
            reshaped = ctx.call(Const(reshaped_copy), array, ctx.call(Const(np.shape), reshaped))
        elif has_python(ctx) and not ctx.policy.fullgraph:
            raise Unsupported(Reason.SET_SHAPE("has views"))

    def rebound(value: Abstract) -> Abstract:
        return substitute(value, lambda part: reshaped if is_alias(part) else part)

    def rebound_content(content: Virtual) -> Virtual:
        return Virtual(content.maker, tuple(map(rebound, content.items))) if content.items else content

    ctx.state = ctx.state._replace(
        registers={name: rebound(value) for name, value in ctx.state.registers.items()},
        heap={number: rebound_content(content) for number, content in ctx.state.heap.items()},
    )
    return NONE


def _is_view_of(array: Value, whole: Value) -> bool:
    while op := (array := underlying(array)).made_by(ops.Reshape):
        array = op.array
    return array is whole


def _lasting(code: Sequence[Op]) -> Iterator[Op]:
    """Without what only happens on the way out of the function."""
    for op in code:
        if not isinstance(op, ops.Failure):
            yield op
        never_returns = isinstance(op, ops.If) and not any(isinstance(x, ops.Jump) for x in op.body.walk())
        if op.region is not None and not isinstance(op, ops.Kernel) and not never_returns:
            yield from _lasting(op.region.ops)

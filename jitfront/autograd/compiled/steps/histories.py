"""Which leaves a tensor depends on, and how an operation is shown that or kept from it."""

from __future__ import annotations

from jitfront.autograd.compiled.leaves import (
    marked,
    with_value,
)
from jitfront.autograd.compiled.steps.objects import array_of, counter_of, leaf_number, listed
from jitfront.autograd.compiled.steps.tensors import NO_HISTORY, Parts, is_computed, record_of, refuse
from jitfront.ir import ops
from jitfront.ir.autodiff.stops import stopped
from jitfront.ir.builder import known
from jitfront.ir.graph import Value
from jitfront.ir.structure import jumps_by_target
from jitfront.specialise.context import Context
from jitfront.specialise.values import (
    Abstract,
    Array,
    Const,
    External,
    Scalar,
)


def parts_of(ctx: Context, tensor: Abstract, recording: bool) -> Parts:
    """The tensor as an operation sees it. One that is `recording` marks a leaf, and any other sees no history."""
    if not isinstance(tensor, External):
        assert is_computed(tensor)
        data, history, counter = tensor.items
        if recording or history == NO_HISTORY:
            return Parts(data, history, counter)
        return Parts(stopped_data(ctx, data))
    array, counter = array_of(ctx, tensor), counter_of(ctx, tensor)
    if not recording or (number := leaf_number(ctx, tensor)) is None:
        return Parts(array, NO_HISTORY, counter)
    record, mark = record_of(ctx), marked(ctx, array)
    record.marks[mark.value], record.is_open, ctx.must_be_native = number, True, True
    return Parts(mark, Const(1 << number), counter)


def stopped_data(ctx: Context, data: Abstract) -> Abstract:
    if isinstance(data, Array | Scalar):
        return with_value(data, stopped(ctx.b, data.value))
    if not isinstance(data, Const):
        refuse("a tensor of this dtype, or of several")
    return data


def certain_bits(ctx: Context, history: Abstract) -> int:
    if isinstance(history, Const):
        return int(history.value)
    return _certain(record_of(ctx).certain, history.value) if isinstance(history, Scalar) else 0


def _certain(certain: dict[Value, int], value: Value) -> int:
    if value not in certain:
        op, certain[value] = value.op, known(value) or 0
        if isinstance(op, ops.Elementwise) and op.function == "bitwise_or":
            certain[value] = _certain(certain, op.left) | _certain(certain, op.right)
        elif isinstance(op, ops.Block) or (isinstance(op, ops.For) and op.count.low > 0):
            bits = -1
            for jump in jumps_by_target(op.body)[op.body]:
                bits &= _certain(certain, jump.operands[op.results.index(value)])
            certain[value] = bits
    return certain[value]


def possible_bits(ctx: Context, history: Abstract) -> int:
    return int(history.value) if isinstance(history, Const) else (1 << len(listed(ctx, "leaf"))) - 1

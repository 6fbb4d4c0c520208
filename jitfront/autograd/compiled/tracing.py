"""Specialises a call into a region of its own, and makes that fit for differentiating."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn, TypeVar

import numpy as np

from jitfront.autograd.compiled import restarting
from jitfront.autograd.compiled.leaves import (
    float_leaf,
    may_hold_floats,
    real_number,
)
from jitfront.autograd.compiled.trees import AbstractTree
from jitfront.autograd.tensor import left_by_step
from jitfront.diagnostics.reasons import BY_CODE, Reason
from jitfront.errors import GradientError
from jitfront.ir import ops
from jitfront.ir.analysis.alias import are_distinct
from jitfront.ir.autodiff.primal import Primal
from jitfront.ir.autodiff.store_forwarding import forward_stores
from jitfront.ir.builder import reference
from jitfront.ir.graph import Region, Value
from jitfront.ir.structure import statements
from jitfront.ir.types import BOOL, OBJECT, ArrayType
from jitfront.library.arrays.elementwise import GRADIENT
from jitfront.specialise import calls
from jitfront.specialise.aborts import Diverged, Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.handlers import copied_error
from jitfront.specialise.state import Registers
from jitfront.specialise.values import (
    Abstract,
    Array,
    made_by,
)

T = TypeVar("T")


def trace(ctx: Context, inputs: list[Value], run: Callable[[], T], is_outermost: bool) -> tuple[Region, T]:
    """Build `run`, which fills `inputs`, in a region without side exits: each raises, or starts the call again.

    A region that can only fail is added to the graph here.
    """
    edges, found = len(ctx.edges), []
    with ctx.transformed_by(GRADIENT) as region, suppress(Diverged):
        found.append(run())
    if len(ctx.edges) > edges:
        raise Unsupported(Reason.UNDER_HANDLER("a gradient"))
    ctx.learning |= bool(ctx.fallbacks)
    ctx.must_be_native = True
    forward_stores(region, inputs)
    if is_outermost:
        restarting.allow_restarts(ctx, region, inputs, _error_for)
    may_learn = any(isinstance(op, ops.Exit) and restarting.feedback_of(op) for op in statements(region))
    if may_learn and GRADIENT not in ctx.transforms and not is_outermost and not ctx.policy.fullgraph:
        raise Unsupported(Reason.CONSTRUCT("a gradient of a function that uses the result of a call to Python"))
    if not (may_learn and GRADIENT in ctx.transforms):  # or else they are left to the transform around this one
        refuse_exits(region)
    if not found:
        ctx.b.region.ops += region.ops
        raise Diverged
    ctx.side_effect()
    return region, found[0]


def refuse_exits(region: Region) -> None:
    """Turn each side exit into an error."""
    for op in statements(region):
        if isinstance(op, ops.Exit) and not restarting.starts_again(op):
            op.become(_raising(_error_for(op)))


def only_reads(result: Value) -> None:
    """Say that the call to Python which gave this keeps and changes nothing that compiled code goes on to use."""
    assert isinstance(result.op, ops.Pycall)
    result.op.access = ops.READS_ONLY


def _error_for(side_exit: ops.Exit) -> GradientError:
    why = Reason.GRADIENT_SIDE_EXIT(BY_CODE[str(side_exit.reason)].message)
    return GradientError(why, *(side_exit.location or ("?", 0)))


def fail(ctx: Context, error: GradientError) -> NoReturn:
    """Raise it at run time."""
    ctx.b.emit(_raising(error))
    raise Diverged


def _raising(error: GradientError) -> ops.Raise:
    return ops.Raise.of_call(reference(copied_error), reference(error))


def call_as_written(ctx: Context, function: Abstract, arguments: Sequence[Abstract], keywords: Registers) -> Abstract:
    """As if the user had called it, so that a `print` beside the gradient's path becomes a call to Python."""
    caller = ctx.position.activation
    resumable, caller.resumable = caller.resumable, True
    try:
        result = calls.call(ctx, function, arguments, keywords, True)
    finally:
        caller.resumable = resumable
    return _without_tensors(ctx, result) if ctx.policy.standalone and ctx.interceptor else result


def _without_tensors(ctx: Context, result: Abstract) -> Abstract:
    """In a saved graph they have no history, and only wrap their values."""
    tree = AbstractTree(ctx, result)
    values = [x.items[0] if made_by(x, left_by_step) else x for x in tree.leaves]
    return result if values == tree.leaves else tree.rebuild(values, -1)


def refuse_overlap(ctx: Context, primal: Primal) -> None:
    """Each array from outside has a gradient of its own, so one that is written must not overlap another."""
    b, unchecked = ctx.b, [x for x in primal.outside if isinstance(x.type, ArrayType)]

    def actual(name: Value) -> Value:
        """The array before it was `marked`, which is in scope outside the region."""
        return name.op.base if isinstance(name.op, ops.Sized) and name.op in primal.statements else name

    for op, target in primal.writes:
        for name in [x for x in unchecked if primal.family(x) is primal.family(target)]:
            unchecked.remove(name)
            for other in unchecked:
                pair = [actual(name), actual(other)]
                if are_distinct(pair[0], pair[1], ctx.entry.values):
                    continue
                shares = b.emit(ops.Box.of_call(reference(np.shares_memory), *pair), OBJECT).result
                with b.when(b.emit(ops.Same(shares, reference(True)), BOOL).result):
                    b.emit(_raising(GradientError(Reason.GRADIENT_OVERLAP(), *(op.location or ("?", 0)))))


class Outputs:
    """The leaves of a result that can have a gradient: their places among all its leaves, and their values."""

    def __init__(self, ctx: Context, result: Abstract) -> None:
        self.tree = AbstractTree(ctx, result)
        self.places: list[int] = []
        self.values: list[Value] = []
        for place, leaf in enumerate(self.tree.leaves):
            found = leaf.value if isinstance(leaf, Array) and float_leaf(leaf) else real_number(ctx, leaf)
            if found is not None:
                self.places.append(place)
                self.values.append(found)
            elif any(map(may_hold_floats, ctx.reachable([leaf]))):
                raise Unsupported(Reason.NESTED(leaf, "a result"))

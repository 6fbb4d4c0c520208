"""`stop_gradient` in compiled code."""

from __future__ import annotations

from jitfront.autograd import stopping
from jitfront.autograd.compiled.leaves import (
    may_hold_floats,
    with_value,
)
from jitfront.autograd.compiled.trees import AbstractTree
from jitfront.diagnostics.reasons import Reason
from jitfront.ir.autodiff.stops import drop_copies, stopped
from jitfront.library.primitives import under_gradient
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import each_option
from jitfront.specialise.registry import rule
from jitfront.specialise.values import Abstract, Array, Choice, Const, External, Object, Scalar


@rule(stopping.stop_gradient, splits=False)
def stop_gradient(ctx: Context, x: Abstract) -> Abstract:
    tree, matters = AbstractTree(ctx, x), ctx.call(Const(under_gradient)) == Const(True)
    if not matters and any(isinstance(leaf, Object | External) for leaf in tree.leaves):
        raise Unsupported(Reason.NESTED(x, "a nesting of arrays"))  # it may hold a tensor
    return tree.rebuild([_stopped(ctx, leaf) if matters else leaf for leaf in tree.leaves], 0)


def _stopped(ctx: Context, leaf: Abstract) -> Abstract:
    if isinstance(leaf, Choice):
        return each_option(ctx, leaf, lambda option: stop_gradient(ctx, option))
    if not any(map(may_hold_floats, ctx.reachable([leaf]))):
        return leaf
    if not isinstance(leaf, Array | Scalar):
        raise Unsupported(Reason.NESTED(leaf, "a nesting of arrays"))
    if not ctx.policy.standalone:  # a saved graph may be differentiated later
        ctx.finishers[drop_copies] = None
    return with_value(leaf, stopped(ctx.b, leaf.value))

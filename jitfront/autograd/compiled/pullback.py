"""`vjp` inside compiled code. Its pullback is a virtual object, and each call of that copies the backward pass."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from jitfront.autograd import functional
from jitfront.autograd.backward import Backward
from jitfront.autograd.compiled import tracing
from jitfront.autograd.compiled.functional import TracedCall
from jitfront.autograd.compiled.leaves import (
    as_leaf,
    derivative_of,
    float_leaf,
    shape_of,
)
from jitfront.autograd.compiled.trees import AbstractTree
from jitfront.autograd.pullback import Linearised
from jitfront.diagnostics.reasons import Reason
from jitfront.dispatch.config import JitConfig
from jitfront.ir.autodiff.separate import Separation
from jitfront.ir.builder import as_value
from jitfront.ir.graph import Value
from jitfront.ir.types import ArrayType, ListType, ScalarType, Type
from jitfront.library.arrays.operands import shape_tuple, type_of
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import split
from jitfront.specialise.raising import check
from jitfront.specialise.registry import rule
from jitfront.specialise.templates import Phi
from jitfront.specialise.values import (
    Abstract,
    Array,
    Const,
    NativeList,
    Object,
    Scalar,
    Site,
    Virtual,
    as_scalar,
    bound_method,
    children,
    make_tuple,
)


class _Maker:
    """Makes the `Linearised` for one place in the code, if Python comes to need it."""

    def __init__(self, separation: Separation, outputs: tracing.Outputs, config: JitConfig) -> None:
        self.separation, self.places, self.outputs, self.config = separation, outputs.places, outputs.values, config

    @functools.cached_property
    def backward(self) -> Backward:
        return Backward(self.separation.graph, self.places, self.outputs)

    def __call__(self, args: Any, result: Any, residuals: Any) -> Linearised:
        return Linearised(self.backward, self.config, args, result, residuals)


@rule(functional.vjp, splits=False)
def vjp(ctx: Context, fn: Abstract, /, *args: Abstract) -> Abstract:
    def run(arguments: Sequence[Abstract]) -> Abstract:
        call = TracedCall(ctx, fn)
        result, outputs, separation = call.separated(list(arguments), is_final=False)
        residuals = [_abstract(ctx, x, (ctx.site, k)) for k, x in enumerate(separation.keep_residuals(ctx.b))]
        # Containers of its own, which the program cannot change.
        nestings = [AbstractTree(ctx, make_tuple(arguments)), outputs.tree]
        parts = [tree.rebuild(tree.leaves, -1 - k) for k, tree in enumerate(nestings)]
        state = Virtual(_Maker(separation, outputs, ctx.policy.config), (*parts, make_tuple(residuals)))
        return make_tuple([result, bound_method(Const(Linearised.pullback), state)])

    return split(ctx, args, run)


def _abstract(ctx: Context, value: Value, site: Site) -> Abstract:
    """A residual. It may be a placeholder, so an array's sizes are not asked for."""
    if isinstance(value.type, ScalarType):
        return Scalar(value, False)
    if isinstance(value.type, ArrayType):
        return Array(value, (as_value(0),) * value.type.rank)
    if not isinstance(value.type, ListType):
        return Object(value)
    ctx.note_use(site)
    if site in ctx.decisions.escaped:
        raise Unsupported(Reason.SEEN_BY_PYTHON("a pullback"))
    fields = (_abstract(ctx, Phi(type), (*site, k)) for k, type in enumerate(value.type.fields))
    ctx.decisions.list_items[site] = make_tuple(fields)
    return NativeList(value, site)


@rule(Linearised.pullback)
def pullback(ctx: Context, state: Abstract, gradient: Abstract, /) -> Abstract:
    if not isinstance(state, Virtual) or not isinstance(maker := state.maker, _Maker):
        raise Unsupported(Reason.SEEN_BY_PYTHON("a pullback"))
    inputs, outputs, given = (AbstractTree(ctx, x) for x in (*state.items[:2], gradient))
    residuals = [getattr(as_scalar(x) or x, "value", None) for x in children(state.items[2])]
    if [getattr(x, "type", None) for x in residuals] != [x.type for x in maker.separation.residuals]:
        raise Unsupported(Reason.VARYING_TYPE("a pullback"))
    by_path = dict(zip(given.paths, given.leaves))
    if not by_path.keys() <= set(outputs.paths) or any(outputs.paths[k] not in by_path for k in maker.places):
        raise Unsupported(Reason.NESTED("another nesting than the result's", "a gradient"))
    seeds = [
        _seed(ctx, by_path[outputs.paths[place]], outputs.leaves[place], output.type)
        for place, output in zip(maker.places, maker.outputs)
    ]
    gradients = maker.separation.run(ctx.b, residuals, seeds)  # type: ignore[arg-type]
    found = (
        derivative_of(leaf, ctx.b.sized(x, leaf.shape) if isinstance(leaf, Array) else x)
        for leaf, x in zip(filter(None, map(float_leaf, inputs.leaves)), gradients)
    )
    return inputs.rebuild(found, 0)


def _seed(ctx: Context, given: Abstract, output: Abstract, type: Type) -> Value:
    b, leaf = ctx.b, as_leaf(given)
    if leaf is None or type_of(leaf).kind not in "biuf":
        raise Unsupported(Reason.NESTED(given, "a gradient"))
    own, wanted = shape_of(leaf), shape_of(output)
    fits = b.all(as_value(len(own) == len(wanted)), *map(b.equal, own, wanted))
    message = "expected a real gradient of the shape {}, not one of the shape {}"
    check(ctx, fits, ValueError, message, shape_tuple(wanted), shape_tuple(own))

    def element(at: list[Value]) -> Value:
        number = b.load(leaf.value, at) if isinstance(leaf, Array) else leaf.value
        return b.cast(number, type.element if isinstance(type, ArrayType) else type)  # type: ignore[arg-type]

    return b.map(wanted, element) if isinstance(type, ArrayType) else element([])

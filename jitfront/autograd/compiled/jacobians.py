"""`jacobian` and `hessian` in compiled code: a loop over the rows of the identity, in forward or in reverse mode."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from jitfront.autograd import functional
from jitfront.autograd.compiled import tracing
from jitfront.autograd.compiled.functional import TracedCall
from jitfront.autograd.compiled.leaves import (
    shape_of,
)
from jitfront.autograd.compiled.mapping import raising
from jitfront.autograd.compiled.trees import AbstractTree
from jitfront.diagnostics.reasons import Reason
from jitfront.errors import GradientError
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.activity import NoDerivative
from jitfront.ir.batching.jacobians import Columns, Mode, Problem, Rows, Variable, prefers_columns
from jitfront.specialise.context import Context, is_final
from jitfront.specialise.control import either, split
from jitfront.specialise.naming import noun
from jitfront.specialise.registry import overload, rule
from jitfront.specialise.values import Abstract, Scalar, make_tuple, tuple_items

overload(functional.taking_jacobian)(functional.taking_jacobian)


@overload(functional.jacobian)
def jacobian(fn: Any, argnums: Any = 0) -> Any:
    return functional.taking_jacobian(fn, argnums)


@overload(functional.hessian)
def hessian(fn: Any, argnums: Any = 0) -> Any:
    return functional.taking_jacobian(functional.differentiating(fn, argnums, False, False), argnums)


@rule(functional.take_jacobian, splits=False)
def take_jacobian(ctx: Context, fn: Abstract, argnums: Abstract, args: Abstract, kwargs: Abstract) -> Abstract:
    call = TracedCall(ctx, fn)
    with call.reporting():
        arguments, keywords, places = call.bind(argnums, args, kwargs)
        is_single = not isinstance(ctx.constant(argnums, "argnums"), tuple)
        return split(ctx, arguments, lambda x: _jacobian(TracedCall(ctx, fn), list(x), keywords, places, is_single))


def _jacobian(
    call: TracedCall, arguments: list[Abstract], keywords: dict[str, Abstract], places: Sequence[int], is_single: bool
) -> Abstract:
    ctx, heap = call.ctx, call.ctx.state.heap
    trees = {place: AbstractTree(ctx, arguments[place]) for place in places}
    region, outputs = tracing.trace(
        ctx, call.inputs, lambda: tracing.Outputs(ctx, call.run(arguments, keywords, trees)), call.is_outermost
    )
    for place, leaf in enumerate(outputs.tree.leaves):
        if place not in outputs.places:
            call.refuse(Reason.GRADIENT_RESULT("made of real floats", str(noun(leaf))))
    problem = Problem(
        region,
        list(map(Variable, call.inputs, map(shape_of, call.leaves))),
        list(map(Variable, outputs.values, map(shape_of, outputs.tree.leaves))),
        is_final(ctx),
        any(ctx.state.heap.get(number) is not content for number, content in heap.items()),
        partial(raising, ctx),
    )
    blocks, numbers = iter(_blocks(ctx, problem)), itertools.count(-1, -1)

    def by_arguments() -> Abstract:
        each = [tree.rebuild(blocks, next(numbers)) for tree in trees.values()]
        return each[0] if is_single else make_tuple(each)

    return outputs.tree.rebuild([by_arguments() for _ in outputs.values], next(numbers))


def _blocks(ctx: Context, problem: Problem) -> Sequence[Abstract]:
    """For each output in turn, its derivatives by each input."""
    untouched, is_forward = problem.copy(), prefers_columns(problem)
    makers: list[Callable[[], Mode]] = [partial(Columns, problem, problem.copy()), partial(Rows, problem)]
    modes, errors = list[Mode](), list[Exception]()
    for make in makers[:: -1 if is_forward is False else 1]:
        if not modes or is_forward is None:
            try:
                modes.append(make())
            except (NoDerivative, GradientError) as error:  # the other mode may have the rule
                errors.append(error)
    if not modes:
        raise errors[-1]
    tracing.refuse_overlap(ctx, modes[0].primal)

    def build(mode: Mode) -> Abstract:
        blocks = mode.build(ArrayBuilder(ctx.b.region, ctx.b.location), in_c_order=len(modes) > 1)
        return make_tuple(ctx.array(x) if x.array_type.rank else Scalar(ctx.b.load(x, []), False) for x in blocks)

    if len(modes) == 1:
        return tuple_items(build(modes[0])) or ()
    ctx.b.region.ops += untouched.region.ops  # for the sizes of the outputs
    return tuple_items(either(ctx, untouched.has_few_inputs(ctx.b), *(partial(build, x) for x in modes))) or ()

"""`jvp` in compiled code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from jitfront.autograd import functional
from jitfront.autograd.compiled import tracing
from jitfront.autograd.compiled.functional import TracedCall, call_site
from jitfront.autograd.compiled.leaves import (
    Leaf,
    as_leaf,
    derivative_of,
    float_leaf,
    inexact_leaf,
    may_hold_floats,
    real_number,
    shape_of,
)
from jitfront.autograd.compiled.trees import AbstractTree
from jitfront.diagnostics.reasons import Reason
from jitfront.errors import GradientError
from jitfront.ir import ops
from jitfront.ir.autodiff.forward import Linearisation
from jitfront.ir.builder import TRUE, constant, reference
from jitfront.ir.graph import Value
from jitfront.ir.types import F64, ArrayType
from jitfront.library.arrays.operands import fixed_items, type_of
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context, is_final
from jitfront.specialise.control import split
from jitfront.specialise.naming import noun
from jitfront.specialise.raising import check
from jitfront.specialise.registry import rule
from jitfront.specialise.reporting import user_location
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Const,
    Scalar,
    class_of,
    make_tuple,
)
from jitfront.user_code import user_line


@rule(functional.jvp, functional.push_forward, splits=False)
def jvp(ctx: Context, fn: Abstract, primals: Abstract, tangents: Abstract) -> Abstract:
    def run(narrowed: Sequence[Abstract]) -> Abstract:
        call, count = TracedCall(ctx, fn), len(arguments)
        trees = {place: AbstractTree(ctx, x) for place, x in enumerate(narrowed[:count])}
        seeds = [seed for k, tree in trees.items() for seed in _seeds(ctx, k, tree, narrowed[count + k])]
        return make_tuple(_push_forward(call, list(narrowed[:count]), trees, seeds))

    with TracedCall(ctx, fn).reporting():
        arguments, given = _items(ctx, primals, "primals"), _items(ctx, tangents, "tangents")
        if len(given) != len(arguments):
            _refuse(ctx, f"the primals and tangents differ in length: {len(arguments)} and {len(given)}")
        return split(ctx, [*arguments, *given], run)


def _push_forward(
    call: TracedCall, arguments: list[Abstract], trees: dict[int, AbstractTree], seeds: Sequence[Value]
) -> tuple[Abstract, Abstract]:
    """The result of a call, and its tangent. There is a seed for each leaf of the `trees`."""
    ctx = call.ctx

    def run() -> tuple[Abstract, AbstractTree, list[Leaf | None]]:
        tree = AbstractTree(ctx, result := call.run(arguments, {}, trees))
        return result, tree, [_output(ctx, leaf) for leaf in tree.leaves]

    region, (result, tree, leaves) = tracing.trace(ctx, call.inputs, run, call.is_outermost)
    outputs = [leaf.value for leaf in leaves if leaf is not None]
    linearisation = Linearisation(region, call.inputs, outputs, seeds, is_final(ctx))
    tracing.refuse_overlap(ctx, linearisation.primal)
    ctx.b.region.ops += region.ops
    found = iter(linearisation.tangents)
    return result, tree.rebuild([NONE if leaf is None else derivative_of(leaf, next(found)) for leaf in leaves], -1)


def _output(ctx: Context, leaf: Abstract) -> Leaf | None:
    """What gives a leaf of the result its tangent. Integers have a float zero, and what is no number has None."""
    if inexact := inexact_leaf(leaf):
        return inexact
    number = as_leaf(leaf)
    if isinstance(number, Array) and number.element.kind in "biu":
        return Array(ctx.b.alloc(ArrayType(F64, number.type.order), number.shape, zeroed=True), number.shape)
    if isinstance(number, Scalar) and number.type.kind in "biu":
        return Scalar(constant(0, F64), number.python)
    if (real := real_number(ctx, leaf)) is not None:
        return Scalar(real, False)
    if any(map(may_hold_floats, ctx.reachable([leaf]))):
        raise Unsupported(Reason.NESTED(leaf, "a result"))
    return None


def _items(ctx: Context, value: Abstract, what: str) -> Sequence[Abstract]:
    if class_of(value) not in (tuple, list):
        _refuse(ctx, f"the {what} are {noun(value)}, not a tuple")
    return fixed_items(ctx, value, f"the {what}")


def _seeds(ctx: Context, number: int, tree: AbstractTree, tangent: Abstract) -> list[Value]:
    """The leaves of an argument's tangent, in the order of its own."""
    primals, tangents = (_by_place(ctx, number, x) for x in (tree, AbstractTree(ctx, tangent)))
    seeds = []
    for place, leaf in primals.items():
        text = _subscripts(place)
        if (primal := float_leaf(leaf)) is None:
            why = Reason.PRIMAL(f"primals{text} has no derivative, since it is {_described(leaf)}")
            raise GradientError(why, *call_site(ctx))
        if place not in tangents:
            _refuse(ctx, f"there is no number or array at tangents{text}, as there is in the primals")
        seeds.append(_seed(ctx, primal, tangents.pop(place), f"tangents{text}"))
    for place in tangents:
        _refuse(ctx, f"there is nothing in the primals for tangents{_subscripts(place)}")
    return seeds


def _by_place(ctx: Context, number: int, tree: AbstractTree) -> dict[tuple[Any, ...], Abstract]:
    places = ((number, *(ctx.constant(key, "a key") for key in path)) for path in tree.paths)
    return dict(zip(places, tree.leaves))


def _subscripts(place: tuple[Any, ...]) -> str:
    return "".join(f"[{key!r}]" for key in place)


def _seed(ctx: Context, primal: Leaf, given: Abstract, name: str) -> Value:
    b, type, tangent = ctx.b, type_of(primal), float_leaf(given)
    if tangent is None or not (type_of(tangent) is type or (isinstance(tangent, Scalar) and tangent.python)):
        _refuse(ctx, f"{name} is {_described(given)}, and its primal is {_described(primal)}")
    own, wanted = shape_of(tangent), shape_of(primal)
    if len(own) != len(wanted):
        _refuse(ctx, f"the shape of {name} has {len(own)} axes, and that of its primal has {len(wanted)}")
    fits = b.all(*map(b.equal, own, wanted))
    if ctx.policy.standalone:  # it cannot call us to word the error
        check(ctx, fits, TypeError, "{} has another shape than its primal", Const(name))
    elif fits != TRUE:
        with b.when(b.invert(fits)):
            b.emit(ops.Raise.of_call(*map(reference, (_shape_error, name, user_location(ctx))), *own, *wanted))
    if wanted:
        return tangent.value
    number = b.load(tangent.value, []) if isinstance(tangent, Array) else b.cast(tangent.value, type)
    return b.map([], lambda _: number) if isinstance(primal, Array) else number


def _shape_error(name: str, location: tuple[str, int] | None, *sizes: Any) -> GradientError:
    own, wanted = (tuple(map(int, half)) for half in np.reshape(sizes, (2, -1)))
    why = Reason.TANGENT(f"{name} has the shape {own}, and its primal has {wanted}")
    return GradientError(why, *(location or user_line()))


def _described(value: Abstract) -> str:
    return f"an array of {value.element.dtype}" if isinstance(value, Array) else str(noun(value))


def _refuse(ctx: Context, what: str) -> NoReturn:
    raise GradientError(Reason.TANGENT(what), *call_site(ctx))

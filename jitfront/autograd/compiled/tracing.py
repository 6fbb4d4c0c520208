"""Specialises a call into a region of its own, and makes that fit for differentiating."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from jitfront.autograd.backward import Backward
from jitfront.autograd.compiled import restarting
from jitfront.autograd.compiled.trees import Tree
from jitfront.autograd.errors import GradientError
from jitfront.ir.arrays import underlying
from jitfront.ir.builder import reference
from jitfront.ir.graph import Location, Op, Region, Value
from jitfront.ir.structure import statements
from jitfront.ir.types import BOOL, F64, OBJECT, ArrayType
from jitfront.library.arrays.ufunc_surrogates import GRADIENT
from jitfront.specialise.aborts import Diverged, Unsupported
from jitfront.specialise.calls import Calls
from jitfront.specialise.context import Context
from jitfront.specialise.handlers import copied_error
from jitfront.specialise.interpreter import inline
from jitfront.specialise.state import Registers
from jitfront.specialise.values import (
    Abstract,
    Array,
    Choice,
    External,
    NativeList,
    Object,
    Scalar,
    as_scalar,
    describe,
)

if TYPE_CHECKING:
    from jitfront.ir.autodiff.names import Names
    from jitfront.ir.autodiff.separate import Separation

T = TypeVar("T")

_LEAVES = "the function goes on in Python from here, where there is no gradient"
HINT = "write this with operations that compile, or use tensors and an autograd.Function"


def trace(ctx: Context, inputs: list[Value], run: Callable[[], T], is_outermost: bool) -> tuple[Region, T]:
    """`run` in a region with no way into Python. It fills `inputs`. A region that can only fail is added here."""
    from jitfront.ir.autodiff.names import Names

    edges, found = len(ctx.edges), []
    with ctx.transformed_by(GRADIENT) as region, suppress(Diverged):
        found.append(run())
    if len(ctx.edges) > edges:
        raise Unsupported("a gradient inside `try` or `with`")
    ctx.learning |= bool(ctx.fallbacks)  # so that it is never judged faster to leave it all to Python
    exits = [op for op in statements(region) if op.name == "exit"]
    lessons = [op for op in exits if restarting.learners_of(op)]
    if lessons:
        refuse_python(region, inputs)
        names = Names(region, inputs, ())
        if not is_outermost:
            raise Unsupported("a gradient of a function that uses the result of a call to Python")
        if any(names.is_reachable(name) and not name.made_by("alloc", "map") for _, name in names.writes):
            lessons = []
    if is_outermost and (lessons or any(ctx.history.results.values())):  # this may be the first run, or the second
        journal = restarting.keep_journal(region)
        for op in lessons:
            error = GradientError(_LEAVES, *(op.location or ("?", 0)), HINT)
            restarting.start_again(region, op, journal, ctx.entry.region.arguments, error)
            exits.remove(op)
    for op in exits:
        _make_raise(op, _LEAVES, op.location, HINT)
    if not found:
        ctx.b.region.ops += region.ops
        raise Diverged
    ctx.side_effect()
    return region, found[0]


def refuse_python(region: Region, inputs: Sequence[Value]) -> None:
    """Raise `NoDerivative` if anything that depends on the inputs goes to Python."""
    from jitfront.ir.autodiff.activity import Activity
    from jitfront.ir.autodiff.names import Names

    Activity(Names(region, inputs, ()), inputs, ())


def _make_raise(op: Op, reason: str, location: Location | None, hint: str) -> None:
    error = GradientError(reason, *(location or ("?", 0)), hint)
    op.become(Op("raise", [reference(copied_error), reference(error)]))
    op.attributes = {"materialisation": ("call", ("value", 0), ("value", 1))}


def call_as_written(ctx: Context, function: Abstract, arguments: Sequence[Abstract], keywords: Registers) -> Abstract:
    """As if the user had called it, so that a `print` beside the gradient's path becomes a call to Python."""
    caller = ctx.position.activation
    resumable, caller.resumable = caller.resumable, True
    try:
        return Calls(ctx, inline).call(function, arguments, keywords, True)
    finally:
        caller.resumable = resumable


def marked(ctx: Context, leaf: Array | Scalar) -> Array | Scalar:
    """The same number or array as a new value, through which the builder does not look."""
    if isinstance(leaf, Array):
        return Array(ctx.b.emit("sized", [leaf.value, *leaf.shape], [leaf.type]).result, leaf.shape)
    return Scalar(ctx.b.emit("cast", [leaf.value], [leaf.type]).result, leaf.python)


def float_leaf(value: Abstract) -> Array | Scalar | None:
    leaf = as_scalar(value) or value
    if isinstance(leaf, Array | Scalar) and (leaf.element if isinstance(leaf, Array) else leaf.type).kind == "f":
        return leaf
    return None


def refuse_overlap(ctx: Context, names: Names) -> None:
    """Each array from outside has a gradient of its own, so one that is written must not overlap another."""
    b, unchecked = ctx.b, [x for x in names.outside if isinstance(x.type, ArrayType)]

    def actual(name: Value) -> Value:
        return name.op.operands[0] if name.op and name.op in names.moments else name

    for op, target in names.writes:
        for name in [x for x in unchecked if names.family(x) is names.family(target)]:
            unchecked.remove(name)
            for other in unchecked:
                pair = [actual(name), actual(other)]
                first, second = map(underlying, pair)
                if first is not second and _is_apart(ctx, first, second):
                    continue
                materialisation = ("call", ("value", 0), ("value", 1), ("value", 2))
                shares = b.emit(
                    "box", [reference(np.shares_memory), *pair], [OBJECT], materialisation=materialisation
                ).result
                with b.when(b.emit("same", [shares, reference(True)], [BOOL]).result):
                    reason = "this writes to an array that overlaps another which the function uses"
                    _make_raise(b.emit("plain"), reason, op.location, "pass a copy of one of them")


def _is_apart(ctx: Context, *roots: Value) -> bool:
    made = [x.made_by("alloc", "map") for x in roots]
    return any(made) and all(op or x in ctx.entry.values for op, x in zip(made, roots))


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
        merged = ctx.b.select(ctx.b.apply("equal", value.tag, tag), ctx.b.cast(number.value, type), merged)
    return merged


class Outputs:
    """The leaves of a result that can have a gradient."""

    def __init__(self, ctx: Context, result: Abstract) -> None:
        self.tree = Tree(ctx, result)
        self.places: list[int] = []
        self.values: list[Value] = []
        for place, leaf in enumerate(self.tree.leaves):
            found = leaf.value if isinstance(leaf, Array) and float_leaf(leaf) else real_number(ctx, leaf)
            if found is not None:
                self.places.append(place)
                self.values.append(found)
            elif any(map(_may_hold_floats, ctx.reachable([leaf]))):
                raise Unsupported(f"a result that holds a {describe(leaf)}")


def later_backward(separation: Separation, places: Sequence[int], outputs: Sequence[Value]) -> Backward:
    types = [x.type.element if isinstance(x.type, ArrayType) else x.scalar_type for x in outputs]
    return Backward(separation.graph, places, [type.dtype for type in types])


def _may_hold_floats(value: Abstract) -> bool:
    if isinstance(value, Array | Scalar):
        return (value.element if isinstance(value, Array) else value.type).kind in "fc"
    return isinstance(value, NativeList | Object | External)

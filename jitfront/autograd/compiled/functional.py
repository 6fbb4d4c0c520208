"""`grad`, `value_and_grad` and `vjp` in compiled code."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import MethodType
from typing import Any, NoReturn

from jitfront.autograd import functional
from jitfront.autograd.compiled import tracing
from jitfront.autograd.compiled.trees import AbstractTree
from jitfront.autograd.errors import GradientError
from jitfront.diagnostics.reasons import Diagnostic, Reason
from jitfront.ir.autodiff.activity import NoDerivative
from jitfront.ir.autodiff.reverse import Reversal
from jitfront.ir.autodiff.separate import Separation
from jitfront.ir.builder import constant
from jitfront.ir.graph import Location, Value
from jitfront.library.arrays.operands import fixed_items
from jitfront.specialise import binding, containers
from jitfront.specialise.aborts import GiveUp, Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import split
from jitfront.specialise.naming import noun
from jitfront.specialise.registry import overload, rule
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Const,
    Object,
    Scalar,
    Virtual,
    class_of,
    concrete,
    make_tuple,
    scalar,
    tuple_items,
    unwrapped,
)

overload(functional.differentiating)(functional.differentiating)


@overload(functional.grad)
def grad(fn: Any, argnums: Any = 0, has_aux: Any = False) -> Any:
    return functional.differentiating(fn, argnums, has_aux, False)


@overload(functional.value_and_grad)
def value_and_grad(fn: Any, argnums: Any = 0, has_aux: Any = False) -> Any:
    return functional.differentiating(fn, argnums, has_aux, True)


class TracedCall:
    """A call of the function that is differentiated."""

    def __init__(self, ctx: Context, function: Abstract) -> None:
        self.ctx, self.function = ctx, function
        self.leaves: list[Array | Scalar] = []
        self.inputs: list[Value] = []
        positions = list(ctx.position.chain())
        wrappers = functional.differentiate.__code__.co_filename
        self.is_outermost = len(positions) == 1 and positions[0].activation.cfg.code.co_filename == wrappers

    def location(self) -> Location:
        function = self.function
        while isinstance(function, Virtual) and function.maker in (unwrapped, MethodType):
            function = function.items[0]
        if class_of(function) is not type(grad):
            return self.ctx.location()
        code = binding.code_of(self.ctx, function)
        return Location(code.co_filename, code.co_firstlineno)

    def refuse(self, why: Diagnostic) -> NoReturn:
        raise GradientError(why, *self.location())

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Nothing can fall back from here, unless there is a caller that is the user's own."""
        try:
            yield
        except NoDerivative as error:
            location = error.location or self.location()
            here = [x.reason for x in self.ctx.fallbacks if (x.file, x.line) == location]
            why = (
                Reason.GRADIENT_IN_PYTHON(here[0])
                if here and error.why.reason is Reason.GRADIENT_IN_PYTHON
                else error.why
            )
            raise GradientError(why, *location) from None
        except (Unsupported, GiveUp) as error:
            if not self.is_outermost:
                raise
            raise GradientError(Reason.NO_GRADIENT(error.why), *self.location()) from None

    def mark(self, tree: AbstractTree, number: int) -> Abstract:
        """The argument, with new values for its leaves."""
        first = len(self.leaves)
        for leaf in tree.leaves:
            if (found := tracing.float_leaf(leaf)) is None:
                self.refuse(Reason.GRADIENT_ARGUMENT(number, str(noun(leaf))))
            self.leaves.append(tracing.marked(self.ctx, found))
            self.inputs.append(self.leaves[-1].value)
        return tree.rebuild(self.leaves[first:], 2 * number)

    def run(self, arguments: Sequence[Abstract], keywords: dict[str, Abstract]) -> Abstract:
        result = tracing.call_as_written(self.ctx, self.function, arguments, keywords)
        if self.ctx.fallbacks:  # now, since they may be why the result is of no use
            tracing.refuse_python(self.ctx.b.region, self.inputs)
        return result

    def scalar_result(self, result: Abstract) -> Value:
        if isinstance(result, Array) and not result.rank:
            result = Scalar(self.ctx.b.load(result.value, []), False)
        if (number := tracing.real_number(self.ctx, result)) is None:
            self.refuse(Reason.GRADIENT_RESULT("a real scalar", str(noun(result))))
        return number


@rule(functional.differentiate, splits=False)
def differentiate(
    ctx: Context,
    fn: Abstract,
    argnums: Abstract,
    has_aux: Abstract,
    with_value: Const,
    args: Abstract,
    kwargs: Abstract,
) -> Abstract:
    call = TracedCall(ctx, fn)
    with call.reporting():
        chosen, arguments = ctx.constant(argnums, "argnums"), list(fixed_items(ctx, args, "the arguments"))
        numbers = chosen if isinstance(chosen, tuple) else (chosen,)
        if not all(-len(arguments) <= number < len(arguments) for number in numbers):
            call.refuse(Reason.ARGNUMS(chosen, f"but the call has {len(arguments)} positional arguments"))
        names = containers.keys(ctx, kwargs)
        keywords = {concrete(name): containers.entry(ctx, kwargs, name, lambda: NONE) for name in names}
        places = [number % len(arguments) for number in numbers]
        if len(set(places)) < len(places):
            call.refuse(Reason.ARGNUMS(chosen, "which names an argument twice"))
        paired = bool(ctx.constant(has_aux, "has_aux"))

        def run(narrowed: Sequence[Abstract]) -> Abstract:
            return _gradient(
                TracedCall(ctx, fn), list(narrowed), keywords, places, isinstance(chosen, tuple), paired, with_value
            )

        return split(ctx, arguments, run)


def _gradient(
    call: TracedCall,
    arguments: list[Abstract],
    keywords: dict[str, Abstract],
    places: Sequence[int],
    several: bool,
    has_aux: bool,
    with_value: Const,
) -> Abstract:
    ctx = call.ctx
    trees = [AbstractTree(ctx, arguments[place]) for place in places]

    def run() -> tuple[Abstract, Abstract, Value]:
        for place, tree in zip(places, trees):
            arguments[place] = call.mark(tree, place)
        result = call.run(arguments, keywords)
        parts = containers.known_items(ctx, result) if has_aux else (result, NONE)
        if parts is None or len(parts) != 2:
            call.refuse(Reason.GRADIENT_RESULT("a pair under has_aux", str(noun(result))))
        return result, parts[1], call.scalar_result(parts[0])

    forward, (result, aux, output) = tracing.trace(ctx, call.inputs, run, call.is_outermost)
    reversal = Reversal(forward, call.inputs, [output], [constant(1, output.scalar_type)], is_final=not ctx.transforms)
    tracing.refuse_overlap(ctx, reversal.primal)
    ctx.b.region.ops += forward.ops + reversal.backward.ops
    found = iter(
        Array(gradient, leaf.shape) if isinstance(leaf, Array) else scalar(gradient, leaf.python)
        for leaf, gradient in zip(call.leaves, reversal.gradients)
    )
    nested = [tree.rebuild([next(found) for _ in tree.leaves], 2 * place + 1) for place, tree in zip(places, trees)]
    gradients = make_tuple(nested) if several else nested[0]
    if with_value.value:
        return make_tuple([result, gradients])
    return make_tuple([gradients, aux]) if has_aux else gradients


@rule(functional.run_forward, splits=False)
def run_forward(ctx: Context, fn: Abstract, args: Abstract) -> Abstract:
    call = TracedCall(ctx, fn)
    with call.reporting():
        trees = [AbstractTree(ctx, argument) for argument in tuple_items(args) or ()]

        def run() -> tuple[Abstract, tracing.Outputs]:
            result = call.run([call.mark(tree, place) for place, tree in enumerate(trees)], {})
            return result, tracing.Outputs(ctx, result)

        forward, (result, outputs) = tracing.trace(ctx, call.inputs, run, call.is_outermost)
        separation = Separation(forward, call.inputs, outputs.values)
    tracing.refuse_overlap(ctx, separation.reversal.primal)
    ctx.b.region.ops += forward.ops
    backward = tracing.later_backward(separation, outputs.places, outputs.values)
    return make_tuple([result, Const(backward), Object(separation.box_residuals(ctx.b))])

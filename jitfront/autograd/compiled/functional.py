"""`grad`, `value_and_grad` and `vjp` in compiled code."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType, MethodType
from typing import Any, NoReturn, TypeVar

from jitfront.autograd import functional
from jitfront.autograd.backward import Backward
from jitfront.autograd.compiled import tracing
from jitfront.autograd.compiled.leaves import Leaf, derivative_of, float_leaf, marked, real_number
from jitfront.autograd.compiled.trees import AbstractTree
from jitfront.diagnostics.reasons import Diagnostic, Reason
from jitfront.errors import GradientError
from jitfront.ir.autodiff.activity import NoDerivative
from jitfront.ir.autodiff.reverse import Reversal
from jitfront.ir.autodiff.separate import Separation
from jitfront.ir.builder import constant
from jitfront.ir.graph import Location, Region, Value
from jitfront.library.arrays.operands import fixed_items
from jitfront.specialise import binding, containers, tables
from jitfront.specialise.aborts import GiveUp, Unsupported
from jitfront.specialise.context import Context, is_final
from jitfront.specialise.control import split
from jitfront.specialise.makers import unwrapped
from jitfront.specialise.naming import noun
from jitfront.specialise.registry import overload, rule
from jitfront.specialise.reporting import user_location
from jitfront.specialise.state import overriding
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
    tuple_items,
)
from jitfront.user_code import is_ours, user_line

T = TypeVar("T")

_TAPED = "taped"
"""Among `Context.transforms` in reverse mode. Checkpoints would save nothing there, as replays are taped too."""

overload(functional.differentiating)(functional.differentiating)


@overload(functional.grad)
def grad(fn: Any, argnums: Any = 0, has_aux: Any = False) -> Any:
    return functional.differentiating(fn, argnums, has_aux, False)


@overload(functional.value_and_grad)
def value_and_grad(fn: Any, argnums: Any = 0, has_aux: Any = False) -> Any:
    return functional.differentiating(fn, argnums, has_aux, True)


def call_site(ctx: Context) -> Location:
    """The user's line, for an error that is raised while compiling."""
    return user_location(ctx) or Location(*user_line())


class TracedCall:
    """A call of the function that is differentiated."""

    def __init__(self, ctx: Context, function: Abstract) -> None:
        self.ctx, self.function = ctx, function
        self.leaves: list[Leaf] = []
        self.inputs: list[Value] = []
        positions = list(ctx.position.chain())
        wrappers = functional.differentiate.__code__.co_filename
        self.is_outermost = len(positions) == 1 and positions[0].activation.cfg.code.co_filename == wrappers

    def location(self) -> Location:
        """That of the function, or of its call if it is not the user's."""
        function = self.function
        while isinstance(function, Virtual) and function.maker in (unwrapped, MethodType):
            function = function.items[0]
        code = binding.code_of(self.ctx, function) if class_of(function) is FunctionType else None
        if code is None or is_ours(code.co_filename):
            return call_site(self.ctx)
        return Location(code.co_filename, code.co_firstlineno)

    def refuse(self, why: Diagnostic) -> NoReturn:
        raise GradientError(why, *self.location())

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Turn failures into a `GradientError`. Only a caller that is the user's own can fall back instead."""
        try:
            yield
        except NoDerivative as error:
            location = error.location or self.location()
            here = [x.reason for x in self.ctx.fallbacks if (x.file, x.line) == location]
            has_cause = here and error.why.reason is Reason.GRADIENT_IN_PYTHON
            why = Reason.GRADIENT_IN_PYTHON(here[0]) if has_cause else error.why
            raise GradientError(why, *(call_site(self.ctx) if is_ours(location.file) else location)) from None
        except (Unsupported, GiveUp) as error:
            if not self.is_outermost:
                raise
            raise GradientError(Reason.NO_GRADIENT(error.why), *self.location()) from None

    def bind(
        self, argnums: Abstract, args: Abstract, kwargs: Abstract
    ) -> tuple[list[Abstract], dict[str, Abstract], list[int]]:
        """The arguments, the keywords, and the places of the arguments to differentiate by."""
        ctx = self.ctx
        chosen, arguments = ctx.constant(argnums, "argnums"), list(fixed_items(ctx, args, "the arguments"))
        numbers = chosen if isinstance(chosen, tuple) else (chosen,)
        if not all(-len(arguments) <= number < len(arguments) for number in numbers):
            self.refuse(Reason.ARGNUMS(chosen, f"but the call has {len(arguments)} positional arguments"))
        keywords = {concrete(name): tables.entry(ctx, kwargs, name, lambda: NONE) for name in tables.keys(ctx, kwargs)}
        places = [number % len(arguments) for number in numbers]
        if len(set(places)) < len(places):
            self.refuse(Reason.ARGNUMS(chosen, "which names an argument twice"))
        return arguments, keywords, places

    def mark(self, tree: AbstractTree, number: int) -> Abstract:
        """The argument, with new values for its leaves."""
        first = len(self.leaves)
        for leaf in tree.leaves:
            if (found := float_leaf(leaf)) is None:
                self.refuse(Reason.GRADIENT_ARGUMENT(number, str(noun(leaf))))
            self.leaves.append(marked(self.ctx, found))
            self.inputs.append(self.leaves[-1].value)
        return tree.rebuild(self.leaves[first:], 2 * number)

    def run(self, arguments: list[Abstract], keywords: dict[str, Abstract], trees: dict[int, AbstractTree]) -> Abstract:
        """`trees` are the arguments to differentiate by, at their places."""
        for place, tree in trees.items():
            arguments[place] = self.mark(tree, place)
        return tracing.call_as_written(self.ctx, self.function, arguments, keywords)

    def scalar_result(self, result: Abstract) -> Value:
        if isinstance(result, Array) and not result.rank:
            result = Scalar(self.ctx.b.load(result.value, []), False)
        if (number := real_number(self.ctx, result)) is None:
            why = Reason.GRADIENT_RESULT("a real scalar", str(noun(result)))
            if not self.ctx.fallbacks:
                self.refuse(why)
            tracing.fail(self.ctx, GradientError(why, *self.location()))  # its type may wait on a result of Python
        return number

    def _trace_for_tape(self, run: Callable[[], T]) -> tuple[Region, T]:
        with overriding(self.ctx, transforms=(*self.ctx.transforms, _TAPED)):
            return tracing.trace(self.ctx, self.inputs, run, self.is_outermost)

    def gradients(
        self, arguments: list[Abstract], keywords: dict[str, Abstract], places: Sequence[int], has_aux: bool
    ) -> tuple[Abstract, Abstract, list[Abstract]]:
        """Build both passes. Give the result, its auxiliary part, and the gradients of the arguments at `places`."""
        ctx = self.ctx
        trees = {place: AbstractTree(ctx, arguments[place]) for place in places}

        def run() -> tuple[Abstract, Abstract, Value]:
            result = self.run(arguments, keywords, trees)
            parts = containers.known_items(ctx, result) if has_aux else (result, NONE)
            if parts is None or len(parts) != 2:
                self.refuse(Reason.GRADIENT_RESULT("a pair under has_aux", str(noun(result))))
            return result, parts[1], self.scalar_result(parts[0])

        forward, (result, aux, output) = self._trace_for_tape(run)
        seed = constant(1, output.scalar_type)
        reversal = Reversal(forward, self.inputs, [output], [seed], is_final(ctx), _TAPED not in ctx.transforms)
        tracing.refuse_overlap(ctx, reversal.primal)
        ctx.b.region.ops += forward.ops + reversal.backward.ops
        found = map(derivative_of, self.leaves, reversal.gradients)
        return result, aux, [tree.rebuild(found, 2 * place + 1) for place, tree in trees.items()]

    def separated(self, arguments: list[Abstract], is_final: bool) -> tuple[Abstract, tracing.Outputs, Separation]:
        """Build the forward pass by all the arguments, and a backward pass that can run apart from it."""
        ctx = self.ctx
        trees = {place: AbstractTree(ctx, argument) for place, argument in enumerate(arguments)}

        def run() -> tuple[Abstract, tracing.Outputs]:
            result = self.run(arguments, {}, trees)
            return result, tracing.Outputs(ctx, result)

        forward, (result, outputs) = self._trace_for_tape(run)
        separation = Separation(forward, self.inputs, outputs.values, is_final, _TAPED not in ctx.transforms)
        tracing.refuse_overlap(ctx, separation.reversal.primal)
        ctx.b.region.ops += forward.ops
        return result, outputs, separation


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
        arguments, keywords, places = call.bind(argnums, args, kwargs)
        chosen = ctx.constant(argnums, "argnums")
        paired = bool(ctx.constant(has_aux, "has_aux"))

        def run(narrowed: Sequence[Abstract]) -> Abstract:
            result, aux, each = TracedCall(ctx, fn).gradients(list(narrowed), keywords, places, paired)
            gradients = make_tuple(each) if isinstance(chosen, tuple) else each[0]
            if with_value.value:
                return make_tuple([result, gradients])
            return make_tuple([gradients, aux]) if paired else gradients

        return split(ctx, arguments, run)


@rule(functional.run_forward, splits=False)
def run_forward(ctx: Context, fn: Abstract, args: Abstract) -> Abstract:
    call = TracedCall(ctx, fn)
    with call.reporting():
        result, outputs, separation = call.separated(list(tuple_items(args) or ()), is_final=True)
    backward = Backward(separation.graph, outputs.places, outputs.values)
    return make_tuple([result, Const(backward), Object(separation.box_residuals(ctx.b))])

"""`Function.apply` in compiled code: its `forward`, and under a transform a `Custom` statement with its rule."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from jitfront.autograd import array_methods, function
from jitfront.autograd.array_context import ArrayCtx
from jitfront.autograd.array_methods import Mark, dirty_mark
from jitfront.autograd.compiled import tracing
from jitfront.autograd.compiled.leaves import (
    Leaf,
    as_leaf,
    inexact_leaf,
    with_value,
)
from jitfront.autograd.compiled.methods import Derivative, are_tensors, attempt, call_natively, each_of
from jitfront.autograd.function import has_old_style
from jitfront.autograd.tensor import Tensor
from jitfront.diagnostics.reasons import Diagnostic, Reason
from jitfront.errors import CompileError
from jitfront.ir import ops
from jitfront.ir.arrays import underlying
from jitfront.ir.autodiff.activity import can_vary
from jitfront.ir.autodiff.custom import Custom, Method, MethodName, Rule, erase_rules
from jitfront.ir.autodiff.primal import free_values
from jitfront.ir.autodiff.stops import stopped
from jitfront.ir.autodiff.surrogates import with_surrogate
from jitfront.ir.builder import TRUE, Builder, as_value, constant
from jitfront.ir.graph import Constant, Graph, Region, Value, next_serial, walk
from jitfront.ir.types import F64, ArrayType, ScalarType
from jitfront.library.arrays.elementwise import GRADIENT
from jitfront.specialise.aborts import GiveUp, Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import split
from jitfront.specialise.fallback import call_python, revalidate
from jitfront.specialise.raising import fail_with
from jitfront.specialise.registry import rule
from jitfront.specialise.state import overriding
from jitfront.specialise.type_feedback import expect
from jitfront.specialise.values import (
    Abstract,
    Array,
    Const,
    NativeList,
    Object,
    Scalar,
    Virtual,
    as_scalar,
    class_of,
    lift,
    make_tuple,
    tuple_items,
)


@rule(function.apply)
def apply(ctx: Context, cls: Const, /, *inputs: Abstract) -> Abstract:
    if has_old_style(cls.value):
        raise Unsupported(Reason.CONSTRUCT("a Function in the old instance style"))
    if any(issubclass(class_of(x) or object, Tensor) for x in ctx.reachable(inputs)):
        raise GiveUp(Reason.TENSOR_STEP("a Function that is given tensors inside another object"))
    return Application(ctx, cls.value, inputs).run()


def _real(b: Builder, x: Value) -> Value:
    return b.cast(b.apply("real", x) if x.scalar_type.kind == "c" else x, F64)


class Application:
    def __init__(self, ctx: Context, cls: Any, inputs: Sequence[Abstract]) -> None:
        self.ctx, self.cls, self.inputs = ctx, cls, inputs
        self.is_differentiated = GRADIENT in ctx.transforms
        self.needs = tuple(self.is_differentiated and self._may_vary(x) for x in inputs)
        # Copies, since `forward` may write to its inputs. They are dropped or fused.
        self.before = [self._copied(x) if needed else x for x, needed in zip(inputs, self.needs)]
        self.start, self.iterates = next_serial(), False

    def _may_vary(self, value: Abstract) -> bool:
        """False for constants, and for what comes straight from the caller and is not differentiated by."""
        if (leaf := inexact_leaf(value)) is None or isinstance(source := leaf.value, Constant):
            return False
        if view := source.made_by(ops.View):
            source = view.base
        return source not in self.ctx.entry.values or self.ctx.entry.recall(("its need", source)) == TRUE

    def _copied(self, value: Abstract) -> Abstract:
        return Array(self.ctx.b.copy_of(value.value), value.shape) if isinstance(value, Array) else value

    def run(self) -> Abstract:
        ctx = self.ctx
        found = attempt(ctx, self._forward)
        if isinstance(found, CompileError):
            raise found
        if not isinstance(found, Unsupported | GiveUp):
            context, *outcome = found
        elif self.is_differentiated and not are_tensors(ctx):
            context, *outcome = self._forward_in_python(found.why)
        else:
            raise found
        return split(ctx, outcome, lambda narrowed: self._finish(context, *narrowed))

    def _forward(self) -> tuple[Abstract, Abstract, Abstract]:
        """The `ctx`, what `forward` returns, and the marks that `array_methods` has for that."""
        ctx, first = self.ctx, len(self.ctx.b.region.ops)
        context = ctx.call(Const(ArrayCtx), lift(self.needs))
        returned = call_natively(
            ctx, ctx.call(Const(getattr), Const(self.cls), Const("forward")), [context, *self.inputs]
        )
        emitted = list(walk(ctx.b.region.ops[first:]))
        if self.is_differentiated and any(isinstance(op, (ops.Bitcast, ops.Reinterpret)) for op in emitted):
            raise Unsupported(Reason.CONSTRUCT("a view with another dtype"))
        self.iterates = any(isinstance(op, ops.AnyLoop) for op in emitted)
        dirty, fixed = (tuple_items(ctx.call(Const(getattr), context, Const(x))) for x in ("_dirty", "_constant"))
        outputs = each_of(returned)
        if dirty is None or fixed is None or not all(x in outputs for x in (*dirty, *fixed)):
            raise Unsupported(Reason.UNKNOWN("a marked output"))
        if not all(isinstance(x, Array) and x in self.inputs for x in dirty):
            fail_with(ctx, array_methods.dirty_error(self.cls))
        marks = (dirty_mark(self.inputs.index(x)) if x in dirty else None if x in fixed else () for x in outputs)
        return context, returned, lift(tuple(marks))

    def _forward_in_python(self, why: Diagnostic) -> tuple[Abstract, Abstract, Abstract]:
        """It gets its inputs without their derivatives, so that `leaks.py` finds any others that it is shown."""
        ctx, site = self.ctx, self.ctx.site
        leaves = [as_leaf(x) if needed else None for x, needed in zip(self.before, self.needs)]
        inputs = [with_value(leaf, stopped(ctx.b, leaf.value)) if leaf else x for leaf, x in zip(leaves, self.before)]
        known = Const(array_methods.run_forward), Const(self.cls), lift(tuple(ctx.location())), lift(self.needs)
        with overriding(ctx, position=ctx.user_positions()[0]):
            pair = call_python(ctx, Reason.INSIDE(why, f"{self.cls.__name__}.forward()"), [*known, *inputs])
        tracing.only_reads(pair)
        context, outcome = (ctx.b.fetch("index", pair, as_value(place)) for place in range(2))
        revalidate(ctx)
        found = expect(ctx, site, outcome, ())
        if (parts := tuple_items(found)) is None:
            raise Unsupported(Reason.VARYING_TYPE(f"a result of {self.cls.__name__}.forward()"))
        # `ctx` depends on the inputs, and a second derivative must see that.
        dependence = Scalar(with_surrogate(ctx.b, constant(0, F64), self._sum_of_inputs()), True)
        return Virtual(operator.getitem, (make_tuple([Object(context), dependence]), Const(0))), parts[0], parts[1]

    def _finish(self, context: Abstract, returned: Abstract, marked: Abstract) -> Abstract:
        ctx, outputs, marks = self.ctx, each_of(returned), self.ctx.constant(marked, "the marks on the outputs")
        if self.is_differentiated:
            results = self._with_rule(context, outputs, marks)
        else:
            results = [x if mark and not ctx.policy.standalone else self._apart(x) for x, mark in zip(outputs, marks)]
        for place, mark in enumerate(marks):
            if mark and results[place] != (written := self.inputs[len(mark) - 1]):
                ctx.call(Const(operator.setitem), written, Const(...), results[place])
                results[place] = written
        return results[0] if tuple_items(returned) is None else make_tuple(results)

    def _apart(self, output: Abstract) -> Abstract:
        """An output that is no input, nor a view of one."""
        if self.ctx.policy.standalone and (leaf := inexact_leaf(output)):
            return with_value(leaf, self._final(leaf.value))
        if not isinstance(output, Array):
            return output
        whole = underlying(output.value)
        return output if isinstance(whole.op, ops.NewArray) and self._is_made(whole) else self._copied(output)

    def _is_made(self, value: Value) -> bool:
        """Whether `forward` has made it."""
        return value.serial > self.start and value not in self.ctx.entry.values

    def _final(self, value: Value) -> Value:
        """A copy. A saved graph loses the rule, so there it has the surrogate `nextafter(x, x)`, which is refused."""
        b, inputs = self.ctx.b, self._sum_of_inputs() if self.ctx.policy.standalone else None

        def final(x: Value) -> Value:
            if inputs is None or x.scalar_type.kind not in "fc":
                return x
            both = b.add(_real(b, x), inputs)
            return with_surrogate(b, x, b.cast(b.apply("nextafter", both, both), x.scalar_type))

        if isinstance(value.type, ArrayType):
            return b.map(b.shape(value), lambda at: final(b.load(value, at)), value.type.order)
        return final(value)

    def _sum_of_inputs(self) -> Value:
        """A number that varies whenever an input does. An output need not, as when `forward` rounds."""
        b = self.ctx.b

        def summed(leaf: Leaf) -> Value:
            if isinstance(leaf, Scalar):
                return _real(b, leaf.value)
            return b.reduce("add", leaf.shape, lambda at: _real(b, b.load(leaf.value, at)))

        leaves = filter(None, map(inexact_leaf, self.ctx.reachable(self.inputs)))
        return functools.reduce(b.add, map(summed, leaves), b.cast(0, F64))

    def _with_rule(self, context: Abstract, outputs: Sequence[Abstract], marks: Sequence[Mark]) -> list[Abstract]:
        ctx, b = self.ctx, self.ctx.b
        results, floats = list(outputs), {k: leaf for k, x in enumerate(outputs) if (leaf := inexact_leaf(x))}
        if odd := [x for k, x in enumerate(outputs) if k not in floats and self._floats_in([x])]:
            raise Unsupported(Reason.NESTED(odd[0], "the outputs of a Function"))
        for place in [place for place in floats if marks[place] is None]:
            leaf = floats.pop(place)
            results[place] = with_value(leaf, stopped(b, leaf.value))
        inputs = {k: leaf for k, x in enumerate(self.before) if self.needs[k] and (leaf := as_leaf(x))}
        sides = [[inexact_leaf(x) for x in self.before], [None if _is_python_int(x) else as_leaf(x) for x in outputs]]
        regions = {
            "backward": self._derivative("backward", context, sides[1], floats, inputs, len(self.inputs)),
            "jvp": self._derivative("jvp", context, sides[0], inputs, floats, len(outputs)),
        }
        if are_tensors(ctx) and isinstance(regions["backward"], Exception):
            raise Unsupported(Reason.TENSOR(f"{self.cls.__name__}.backward()"))
        hidden = self._floats_in([x for k, x in enumerate(self.inputs) if k not in inputs])
        op = self._statement([x.value for x in floats.values()], [x.value for x in inputs.values()], hidden, regions)
        for (place, leaf), result in zip(floats.items(), op.results):
            results[place] = with_value(leaf, b.sized(result, leaf.shape) if isinstance(leaf, Array) else result)
        return results

    def _floats_in(self, values: Sequence[Abstract]) -> list[Value]:
        parts = (x for x in self.ctx.reachable(values) if isinstance(x, Array | Scalar | NativeList))
        return [x.value for x in parts if can_vary(x.value.type)]

    def _derivative(
        self,
        name: MethodName,
        context: Abstract,
        sources: Sequence[Leaf | None],
        given: dict[int, Leaf],
        targets: dict[int, Leaf],
        count: int,
    ) -> Region | Exception:
        wanted = [targets.get(place) for place in range(count)]
        with overriding(self.ctx, iterations=(*self.ctx.iterations, len(name))):
            return Derivative(self.ctx, self.cls, name, context).specialise(sources, list(given), wanted)

    def _statement(
        self, outputs: list[Value], inputs: list[Value], hidden: list[Value], regions: dict[Any, Region | Exception]
    ) -> Custom:
        """What the methods read of `forward` decides the second derivatives, so an output is read as a result.

        Other values have the derivatives of the code that made them. Those of an iteration, such as a bisection, may
        be far from those of its limit. So if there is one, they become results with no derivative.
        """
        b, built = self.ctx.b, [x for x in regions.values() if isinstance(x, Region)]
        read = dict.fromkeys(x for region in built for x in free_values(region.ops) if x not in region.arguments)
        made = [x for x in read if isinstance(x.type, ArrayType | ScalarType) and self._is_made(underlying(x))]
        given = [*outputs, *(x for x in made if self.iterates and can_vary(x.type) and x not in outputs)]
        operands = [*map(self._final, given), *inputs, *hidden, *(x for x in read if x not in made or x not in given)]

        def closed(region: Region) -> Method:
            free = [x for x in free_values(region.ops) if x not in region.arguments]
            places = [len(operands) + given.index(x) if x in made and x in given else operands.index(x) for x in free]
            return Method(Graph(self.cls.__name__, Region([*free, *region.arguments], region.ops)), places)

        methods = {name: closed(x) if isinstance(x, Region) else x for name, x in regions.items()}
        own = Rule(self.cls.__name__, len(inputs), len(hidden), len(outputs), methods)
        self.ctx.finishers[erase_rules] = None
        return b.emit(Custom(operands, own), *(x.type for x in operands[: len(given)]))


def _is_python_int(value: Abstract) -> bool:
    return (number := as_scalar(value)) is not None and number.python and number.type.kind in "bi"

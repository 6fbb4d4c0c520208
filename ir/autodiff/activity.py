"""Activity analysis. A value is *active* if it depends on an input, and an output depends on it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from jitfront.diagnostics.reasons import Diagnostic, Reason, Refusal
from jitfront.ir import ops
from jitfront.ir.autodiff.containers import ContainerOp, Get, container_of, items_of
from jitfront.ir.autodiff.custom import Custom
from jitfront.ir.autodiff.primal import Primal
from jitfront.ir.autodiff.rules import COMPLEX_RULES, SCALAR_RULES, STEPS, has_infinite_slope, rule_name
from jitfront.ir.autodiff.surrogates import differentiated_operands
from jitfront.ir.graph import Constant, Effect, Location, Op, Value, walk
from jitfront.ir.structure import reached
from jitfront.ir.types import OBJECT, ArrayType, ListType, ScalarType, Type


class NoDerivative(Refusal):
    def __init__(self, why: Diagnostic, op: Op) -> None:
        self.why = why
        self.location: Location | None = op.location


def can_vary(type: Type) -> bool:
    """Whether it may hold floats, as any object may."""
    if isinstance(type, ListType):
        return any(map(can_vary, type.fields))
    element = type.element if isinstance(type, ArrayType) else type
    return not isinstance(element, ScalarType) or element.kind in "fc"


class DataFlow:
    """What is computed from what, among values whose type `counts`. Nothing passes an operation that `stops`."""

    def __init__(self, primal: Primal, counts: Callable[[Type], bool], stops: Callable[[Op], bool]) -> None:
        self.primal, self._counts = primal, counts
        self._later: dict[Value, list[Value]] = defaultdict(list)
        self._earlier: dict[Value, list[Value]] = defaultdict(list)
        self._operations = [x for op in primal.statements for x in (walk([op]) if isinstance(op, ops.Kernel) else [op])]
        self._objects: dict[Value, Value] = defaultdict(lambda: Value(OBJECT))  # stands for all in a container
        for phi, values in primal.control.sources.items():
            self._link(values, [phi])
        for op in self._operations:
            if isinstance(op, ops.Kernel):
                self._link([op.yielded], [op.output])
            elif isinstance(op, ops.For):
                for phi, result in zip(op.carried, op.results):
                    self._link([phi], [result])
            elif op.region is not None or stops(op) or not primal.inputs.isdisjoint(op.results):
                continue
            elif isinstance(op, ContainerOp):
                self._link_items(op)
            elif op.effect is Effect.WRITES:
                self._link(op.operands[1:], op.operands[:1])
            else:
                self._link(self._passing(op), op.results)

    def holder(self, value: Value) -> Value:
        """The node that stands for it: its variable, or its whole group if that is shadowed."""
        return self.primal.group(value) if self.primal.is_shadowed(value) else self.primal.variable(value)

    def following(self, sources: Iterable[Value]) -> Callable[[Value], bool]:
        """A test for whether a value depends on any of these."""
        found = reached(map(self.holder, sources), self._later.get)
        return lambda value: self._counts(value.type) and self.holder(value) in found

    def leading_to(self, targets: Iterable[Value]) -> Callable[[Value], bool]:
        """A test for whether any of these depends on a value."""
        found = reached(map(self.holder, targets), self._earlier.get)
        return lambda value: self.holder(value) in found

    def sources_of(self, value: Value) -> Sequence[Value]:
        return self._earlier.get(self.holder(value), ())

    def _passing(self, op: Op) -> Iterable[Value]:
        return op.operands

    def _link_items(self, op: ContainerOp) -> None:
        """The objects in a container, such as names and keys, do not vary just because the floats beside them do."""
        container, objects = container_of(op), [x for x in items_of(op) if x.type == OBJECT]
        if isinstance(op, Get):
            self._link([container], [x for x in op.results if x.type != OBJECT])
            self._link([self._objects[self.holder(container)]], objects)
        elif isinstance(op, ops.ListLength):
            self._link([container], op.results)
        else:
            self._link(op.operands, [container])
            self._link(objects, [self._objects[self.holder(container)]])

    def _link(self, sources: Iterable[Value], targets: Sequence[Value]) -> None:
        holders = [self.holder(x) for x in sources if not isinstance(x, Constant) and self._counts(x.type)]
        for target in (self.holder(x) for x in targets if self._counts(x.type)):
            self._earlier[target] += holders
            for source in holders:
                self._later[source].append(target)


class Activity(DataFlow):
    def __init__(
        self, primal: Primal, inputs: Sequence[Value], outputs: Sequence[Value], steep: Sequence[Value] = ()
    ) -> None:
        """The cotangents of the `steep` outputs may be infinite."""
        super().__init__(primal, can_vary, lambda op: rule_name(op) in STEPS and op.result.scalar_type.kind != "c")
        self._varies = self.following(inputs)
        self.is_useful = self.leading_to(outputs)
        functions = (op for op in self._operations if isinstance(op, ops.Elementwise))
        roots = [op.left for op in functions if has_infinite_slope(op) and op.result in self]
        self._steep = reached(map(self.holder, (*filter(self._may_stay_zero, roots), *steep)), self._earlier.get)
        self._refuse_what_has_no_rule()

    def __contains__(self, value: Value) -> bool:
        return self._varies(value) and self.is_useful(value)

    def is_steep(self, value: Value) -> bool:
        """Whether its cotangent may have passed an infinite slope."""
        return self.holder(value) in self._steep

    def _may_stay_zero(self, value: Value) -> bool:
        """False for a sum with a positive constant, which is how programs keep a root away from 0."""
        op = ops.computing(maker.yielded if (maker := self.primal.maker_of(value)) else value, "add")
        return op is None or not any(isinstance(x, Constant) and x.value.real > 0 for x in op.inputs)

    def _passing(self, op: Op) -> Iterable[Value]:
        return (*op.inputs, *op.hidden) if isinstance(op, Custom) else differentiated_operands(op).values()

    def _refuse_what_has_no_rule(self) -> None:
        primal = self.primal
        for op in self._operations:
            if isinstance(op, (ops.Bitcast, ops.Reinterpret)) and any(map(self._varies, (op.operands[0], op.result))):
                raise NoDerivative(Reason.NO_DERIVATIVE("a field, or a view with another dtype or other strides"), op)
            if not any(result in self for result in op.results) or op.results[0] in primal.inputs:
                continue
            if isinstance(op, Custom) and any(map(self._varies, op.hidden)):
                raise NoDerivative(Reason.RULE_INPUT(op.rule.name), op)
            if isinstance(op, Custom) and any(x in self for x in op.results[op.rule.outputs :]):
                raise NoDerivative(Reason.RULE_RESIDUAL(op.rule.name), op)
            if op.effect is Effect.PYTHON:
                raise NoDerivative(Reason.GRADIENT_IN_PYTHON("a container or a routine that only Python has"), op)
            if isinstance(op, (ops.Box, ops.Unbox, ops.Read)):
                raise NoDerivative(Reason.NO_DERIVATIVE("a value that passes through a Python object"), op)
            if ops.computing(op.results[0], "nextafter") and op.operands[0] is op.operands[1]:
                raise NoDerivative(Reason.NO_DERIVATIVE("the result of a Function in a saved graph"), op)
            if isinstance(op, ops.ScalarOp) and rule_name(op) not in SCALAR_RULES | COMPLEX_RULES:
                raise NoDerivative(Reason.NO_DERIVATIVE(f"numpy.{rule_name(op)}"), op)

"""Which values are *active*: they depend on an input, and an output depends on them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from jitfront.diagnostics.reasons import Diagnostic, Reason, Refusal
from jitfront.ir.autodiff.names import DESCRIBING, Names
from jitfront.ir.autodiff.rules import COMPLEX_RULES, SCALAR_RULES, STEPS, has_infinite_slope, rule_name
from jitfront.ir.autodiff.surrogates import differentiated_places
from jitfront.ir.graph import Constant, Location, Op, Value
from jitfront.ir.ops import KERNELS, OPS, Effect
from jitfront.ir.structure import SCALAR_OPS, body, carried, yielded
from jitfront.ir.types import ArrayType, ListType, ScalarType, Type


class NoDerivative(Refusal):
    def __init__(self, why: Diagnostic, op: Op) -> None:
        self.why = why
        self.location: Location | None = op.location


def number_kind(type: Type) -> str | None:
    element = type.element if isinstance(type, ArrayType) else type
    return element.kind if isinstance(element, ScalarType) else None


def can_vary(type: Type) -> bool:
    """Whether it may hold floats, as any object may."""
    return any(map(can_vary, type.fields)) if isinstance(type, ListType) else number_kind(type) in ("f", "c", None)


class Dependence:
    """What is computed from what, among values of the types that `count`. Nothing passes an operation that `stops`."""

    def __init__(self, names: Names, counts: Callable[[Type], bool], stops: Callable[[Op], bool]) -> None:
        self.names, self._counts = names, counts
        self._later: dict[Value, list[Value]] = defaultdict(list)
        self._earlier: dict[Value, list[Value]] = defaultdict(list)
        written: dict[Op, list[Value]] = defaultdict(list)
        for op, name in names.writes:
            written[op].append(name)
        for slot, values in names.sources.items():
            self._flow(values, [slot])
        for op in self._operations():
            if op.name in KERNELS:
                self._flow([yielded(op)], op.results or op.operands[:1])
            elif op.name == "for":
                for slot, result in zip(carried(op), op.results):
                    self._flow([slot], [result])
            elif op.region is not None or stops(op) or not names.inputs.isdisjoint(op.results):
                continue
            elif OPS[op.name].effect is Effect.WRITES:
                self._flow(op.operands[1:], op.operands[:1])
            else:
                self._flow(self._passing(op), [*op.results, *written[op]])

    def holder(self, value: Value) -> Value:
        """What holds the value's gradient."""
        name = self.names.of(value)
        return self.names.family(name) if self.names.is_shared(name) else name

    def following(self, sources: Iterable[Value]) -> Callable[[Value], bool]:
        """A test for whether a value depends on any of these."""
        found = _reach(map(self.holder, sources), self._later)
        return lambda value: self._counts(value.type) and self.holder(value) in found

    def _passing(self, op: Op) -> Sequence[Value]:
        return op.operands

    def _operations(self) -> Iterator[Op]:
        for op in self.names.moments:
            yield op
            yield from body(op).walk() if op.name in KERNELS else ()

    def _flow(self, sources: Sequence[Value], targets: Sequence[Value]) -> None:
        for target in targets:
            for source in sources if self._counts(target.type) else ():
                if not isinstance(source, Constant) and self._counts(source.type):
                    self._later[self.holder(source)].append(self.holder(target))
                    self._earlier[self.holder(target)].append(self.holder(source))


class Activity(Dependence):
    def __init__(
        self, names: Names, inputs: Sequence[Value], outputs: Sequence[Value], steep: Sequence[Value] = ()
    ) -> None:
        """The seeds of the `steep` outputs may be infinite."""
        super().__init__(names, can_vary, lambda op: op.name in STEPS and number_kind(op.result.type) != "c")
        self._varies = self.following(inputs)
        self._useful = _reach(map(self.holder, outputs), self._earlier)
        roots = [op.operands[0] for op in self._operations() if has_infinite_slope(op) and op.result in self]
        self._steep = _reach(map(self.holder, (*filter(self._may_stay_zero, roots), *steep)), self._earlier)
        self._refuse_what_has_no_rule()

    def __contains__(self, value: Value) -> bool:
        return self._varies(value) and self.holder(value) in self._useful

    def is_steep(self, value: Value) -> bool:
        """Whether its gradient may have passed an infinite slope."""
        return self.holder(value) in self._steep

    def _may_stay_zero(self, value: Value) -> bool:
        """False for a sum with a positive constant, which is how programs keep a root away from 0."""
        op = (yielded(maker) if (maker := self.names.maker_of(value)) else value).made_by("add")
        return op is None or not any(isinstance(x, Constant) and x.value.real > 0 for x in op.operands)

    def _passing(self, op: Op) -> Sequence[Value]:
        return [op.operands[place] for place in differentiated_places(op)]

    def _refuse_what_has_no_rule(self) -> None:
        names = self.names
        for op in self._operations():
            if op.name == "pycall" and any(map(self._varies, op.operands)):
                raise NoDerivative(Reason.GRADIENT_IN_PYTHON("a container or a routine that only Python has"), op)
            if op.name not in DESCRIBING and any(_is_part(x) and x in self for x in op.operands):
                raise NoDerivative(Reason.NO_DERIVATIVE("a view of real or imaginary parts that is not just read"), op)
            if not any(result in self for result in op.results) or op.results[0] in names.inputs:
                continue
            if op.name in ("box", "unbox", "read"):
                raise NoDerivative(Reason.NO_DERIVATIVE("a value that passes through a Python object"), op)
            if op.name in SCALAR_OPS and rule_name(op) not in SCALAR_RULES | COMPLEX_RULES:
                raise NoDerivative(Reason.NO_DERIVATIVE(f"numpy.{rule_name(op)}"), op)
        if names.meddlers:
            for op, name in names.writes:  # Python may read it, or hand it back under another name
                if names.is_reachable(name) and self._varies(name):
                    raise NoDerivative(Reason.GRADIENT_MEMORY("an array that Python can also reach"), op)


def _is_part(value: Value) -> bool:
    while op := value.made_by("view", "sized"):
        value = op.operands[0]
    return value.made_by("part") is not None


def _reach(start: Iterable[Value], edges: dict[Value, list[Value]]) -> set[Value]:
    found, pending = set(), list(start)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += edges.get(value, ())
    return found

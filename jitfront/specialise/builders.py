"""The builders of a graph's two parts: the guards at its entry, and its body."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

import numpy as np

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.builder import FALSE, TRUE, Operand, Scope, as_value, reference
from jitfront.ir.graph import Constant, Effect, Op, Region, Value
from jitfront.ir.transforms.float_errors import DIVISIONS, Conditions
from jitfront.ir.types import BOOL, I64, OBJECT, ScalarType, Type
from jitfront.records import NamedTuple
from jitfront.specialise.guards import EntryGuard, Expects
from jitfront.specialise.legalisation import LegalisingBuilder
from jitfront.specialise.provenance import Provenance
from jitfront.specialise.sources import Source
from jitfront.specialise.state import overriding
from jitfront.specialise.values import MISSING, Abstract, Buffer, Const


class ObjectBuilder(ArrayBuilder):
    """Also reads and tests Python objects, without running Python."""

    appended = 0
    """Operations that `Context.spend` has yet to charge for."""

    def append(self, op: Op) -> None:
        self.appended += 1
        super().append(op)

    def test(self, question: Op) -> Value:
        return self.emit(question, BOOL).result

    def has_type(self, found: Value, cls: type | None) -> Value:
        return self.test(ops.HasType(found, reference(cls)))

    def identical(self, a: Value, b: Value) -> Value:
        return self.test(ops.Same(a, b))

    def is_same(self, found: Value, expected: Any) -> Value:
        """Whether the object is this constant: by identity, unless an equal one is just as good."""
        by_value = isinstance(expected, str | bytes | np.dtype | CodeType) or type(expected) is int
        same = self.test((ops.Equals if by_value else ops.Same)(found, reference(expected)))
        if isinstance(expected, np.dtype):
            return self.all(same, self.is_same(self.attribute_of(found, "metadata"), None))
        return same

    def has_format(self, found: Value, buffer: Buffer) -> Value:
        """For an object of the buffer's class."""
        if buffer.cls in (bytes, bytearray):
            return TRUE
        function = "format_of_view" if buffer.cls is memoryview else "typecode"
        return self.equal(self.emit(ops.Builtin([found], function), I64).result, buffer.format)

    def length_of(self, found: Value) -> Value:
        return self.emit(ops.Length(found), I64).result

    def attribute_of(self, holder: Value, name: str) -> Value:
        return self.fetch("attribute", holder, reference(name))

    def fetch(self, kind: ops.ReadKind, holder: Value, key: Value) -> Value:
        return self.emit(ops.Read(holder, key, reference(MISSING), kind), OBJECT).result

    def unbox(
        self,
        found: Value,
        type: Type,
        require: Callable[[Value], None],
        python: bool,
        writeable: bool = True,
        unaligned: bool = False,
    ) -> Value:
        require(self.test(ops.Matches(found, str(type), python, writeable, unaligned or None)))
        return self.emit(ops.Unbox(found, python, writeable), type).result


class Provisional(NamedTuple):
    """A number that can become a constant, by guards on the entry's `ints`. See `provisional.py`."""

    example: Const
    ints: dict[Source, Value]


class EntryBuilder(ObjectBuilder):
    """Builds the guards at the function's entry. Their values are in scope everywhere."""

    def __init__(self, region: Region, provenance: Provenance | None = None) -> None:
        super().__init__(region)
        self.values = set(region.arguments)
        self.observed: dict[Value, Abstract] = {}
        self.provisional: dict[Value, Provisional] = {}
        self.guards: list[EntryGuard] = []
        self.provenance = provenance or Provenance()

    def append(self, op: Op) -> None:
        super().append(op)
        self.values.update(op.results)

    def guard(self, condition: Value, expected: EntryGuard) -> None:
        if not isinstance(self.decided(condition), Constant):
            self.emit(ops.Guard(condition, len(self.guards)))
            self.guards.append(expected)
            if expected.source is not None:
                noted = self.provenance.valued if expected.kind is Expects.INT else self.provenance.seen
                noted.append(expected.source)
            self.assume(condition)


class BodyBuilder(LegalisingBuilder, ObjectBuilder):
    in_numpy = False  # see `logical_dtypes.py`
    checks: Checks | None = None
    unchecked: tuple[tuple[Op, Checks], ...] = ()

    def flush(self) -> None:
        """Before control flow parts or meets."""

    def ran_routine(self, inputs: Sequence[Value], output: Value) -> None:
        """One of NumPy's loops has computed an array from others, and was told to report nothing."""

    def insert(self, place: int, op: Op) -> None:
        """Put an operation that has no operands among those of the current region."""
        op.location = self.location
        self.region.ops.insert(place, op)

    def as_of(self, scope: Scope) -> BodyBuilder:
        """Another builder, which shares only the values that this one had at an earlier point."""
        earlier = BodyBuilder(self.region)
        earlier.location, earlier._shared = self.location, dict(itertools.islice(self._shared.items(), scope.shared))
        return earlier


class Checks(NamedTuple):
    conditions: Conditions
    report: Callable[[Value], None]
    may_wait: Callable[[], bool]
    """Whether a test may come after later instructions, as long as those have no side effect."""


class CheckingBuilder(BodyBuilder):
    """While it has `checks`, it follows each piece of arithmetic with a test for floating-point errors.

    The tests of maps wait while they can, so that a whole expression needs only one more pass over its arrays.
    """

    def _check(self, build: Callable[[Conditions], Value], checks: Checks | None = None) -> None:
        if (checks := checks or self.checks) is not None and self.kernel is None:
            with overriding(self, checks=None, unchecked=()):  # Python would redo those too
                if (condition := self.decided(build(checks.conditions))) != FALSE:
                    checks.report(condition)

    def flush(self) -> None:
        if self.unchecked and self.kernel is None:
            kernels, checks = zip(*self.unchecked)
            self.unchecked = ()
            self._check(lambda conditions: conditions.of_elements(kernels), checks[-1])

    def ran_routine(self, inputs: Sequence[Value], output: Value) -> None:
        self._check(lambda conditions: conditions.of_routine(inputs, output))

    def _add_elements(self, kernel: Op) -> None:
        if self.checks is not None:
            self.unchecked += ((kernel, self.checks),)
        if isinstance(kernel, ops.Fill) or not (self.checks is None or self.checks.may_wait()):
            self.flush()

    def apply(self, name: ops.Function, *operands: Operand) -> Value:
        result = super().apply(name, *operands)
        # The test of a kernel has to find each division, even one that the builder would simplify.
        if self.kernel is not None and self.checks and name in DIVISIONS and not ops.computing(result, name):
            result = self.emit(ops.Elementwise(name, [as_value(x) for x in operands]), result.type).result
        self._check(lambda conditions: conditions.of_scalar(name, [as_value(x) for x in operands], result))
        return result

    def cast(self, operand: Operand, type: ScalarType) -> Value:
        result = super().cast(operand, type)
        if type.kind not in "mMV":
            self._check(lambda conditions: conditions.of_scalar("cast", [as_value(operand)], result))
        return result

    def append(self, op: Op) -> None:
        if self.kernel is not None or isinstance(op, ops.Yield):
            return super().append(op)
        if isinstance(op, ops.Fill):
            self._add_elements(op)  # before it overwrites what the test reads
        elif op.effect not in (Effect.PURE, Effect.READS):
            self.flush()
        super().append(op)
        if isinstance(op, ops.Map):
            self._add_elements(op)
        elif isinstance(op, ops.Reduce):
            self._check(lambda conditions: conditions.of_reduction(op, op.result))
        elif isinstance(op, ops.Gufunc):
            self.ran_routine(op.inputs, op.array)

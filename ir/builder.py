"""Builds scalar operations and control flow, simplifying as it goes. Passes simplify by building again."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from jitfront.ir import ops, ranges
from jitfront.ir.fold import EXACT, compute, fold_integers
from jitfront.ir.graph import Constant, Effect, Location, Op, Region, SomeOp, Value
from jitfront.ir.ops import ELEMENTWISE
from jitfront.ir.ranges import ORDERS, Affine, Facts, difference, order_form
from jitfront.ir.types import BOOL, C64, C128, F16, F32, F64, I64, OBJECT, U64, ScalarType, Type
from jitfront.records import NamedTuple

Operand = Value | int
"""A plain int stands for an i64 constant, and a plain bool for a bool."""

TRUE, FALSE = Constant(BOOL, True), Constant(BOOL, False)


def fold_exactly(name: ops.Function, a: Operand, b: Operand) -> Value | None:
    """A short cut for i64 operations on constants, which are common and need neither proofs nor NumPy."""
    if isinstance(a, bool) or (isinstance(a, Value) and a.type is not I64):
        return None
    result = fold_integers(name, a.low if type(a) is Constant else a, b.low if type(b) is Constant else b)
    if result is None or (type(result) is int and not I64.lowest <= result <= I64.highest):
        return None
    return as_value(result)


def constant(value: Any, type: ScalarType) -> Constant:
    """`value`, which for an integer type must be in range, rounded to `type`.

    A date or a duration is its count of units, and the only constant record is 0.
    """
    if type.is_integer or type.kind in "mMV":
        return Constant(type, int(value))
    with np.errstate(over="ignore"):
        return Constant(type, type.dtype.type(value).item())


def reference(value: object) -> Constant:
    return Constant(OBJECT, value)


def placeholder(type: Type) -> Constant:
    """A value for a slot that nothing will read."""
    return constant(0, type) if isinstance(type, ScalarType) else Constant(type, None)


def as_value(operand: Operand) -> Value:
    if isinstance(operand, Value):
        return operand
    return TRUE if operand is True else FALSE if operand is False else _integer(operand)


@functools.lru_cache(1024, typed=True)
def _integer(number: int) -> Constant:
    return Constant(I64, number)


def as_values(operands: Sequence[Operand]) -> list[Value]:
    return [as_value(operand) for operand in operands]


def known(value: Value) -> Any:
    """The value of a constant, else None."""
    return value.value if isinstance(value, Constant) else None


class Scope(NamedTuple):
    """How much a builder knew at some point."""

    shared: int
    facts: int


class _Inside:
    """A class, since a generator takes several times as long to enter and leave."""

    __slots__ = ("builder", "condition", "facts", "outer", "region", "shared")

    def __init__(self, builder: Builder, region: Region, condition: Value | None = None) -> None:
        self.builder, self.region, self.condition = builder, region, condition

    def __enter__(self) -> Region:
        builder = self.builder
        self.outer, self.shared, self.facts = builder.region, len(builder._shared), len(builder.facts)
        builder.region = self.region
        if self.condition is not None:
            builder.assume(self.condition)
        return self.region

    def __exit__(self, raised: object, *_: object) -> None:
        self.builder.region = self.outer
        self.builder._forget(self.shared, self.facts)
        if self.condition is not None and raised is None:
            self.builder.assume(self.condition, False)


class Builder:
    def __init__(self, region: Region, location: Location | None = None) -> None:
        self.region, self.location = region, location
        self.facts = Facts()
        self._shared: dict[Hashable, Value] = {}  # what is already computed at this point, oldest first

    # Position and scope

    @property
    def terminated(self) -> bool:
        return bool(self.region.ops) and ops.ends_region(self.region.ops[-1])

    def scope(self) -> Scope:
        return Scope(len(self._shared), len(self.facts))

    def forget_after(self, scope: Scope) -> None:
        self._forget(*scope)

    def _forget(self, shared: int, facts: int) -> None:
        for _ in range(len(self._shared) - shared):
            self._shared.popitem()
        self.facts.forget_after(facts)

    def inside(self, region: Region, condition: Value | None = None) -> _Inside:
        """Build at the end of `region`, which must see everything built so far. That of an `if` has a condition."""
        return _Inside(self, region, condition)

    def recall(self, key: Hashable) -> Value | None:
        return self._shared.get(key)

    def remember(self, key: Hashable, value: Value) -> Value:
        """Offer `value` to `recall` until the current region ends."""
        self._shared.setdefault(key, value)
        return value

    # Any operation

    def append(self, op: Op) -> None:
        op.location = self.location
        self.region.ops.append(op)

    def emit(self, op: SomeOp, *types: Type) -> SomeOp:
        """Append an operation as it is, with results of these types."""
        self.append(op.giving(*types))
        return op

    def pure(self, op: Op, type: Type) -> Value:
        """Append a pure operation, unless an equal one is at hand."""
        key = (op.name, type, *op.operands, *op.attributes.values())
        if (found := self.recall(key)) is None:
            op.results = [found := Value(type, op)]
            self.append(op)
            self.remember(key, found)
        return found

    def adopt(self, op: Op) -> bool:
        """Append an operation with no region that a builder has made, and learn what it did. Not if it is redundant."""
        if op.effect is Effect.PURE and type(op) is not ops.View:
            (result,) = op.results
            if result.affine is None:
                key: Hashable = (op.name, result.type, *op.operands, *op.attributes.values())
            else:
                key = (frozenset(result.affine.terms.items()), result.affine.constant)
            if self._shared.setdefault(key, result) is not result:
                return False
            if op.name in ("bounded", "remainder"):
                self._note_bounds(op, result)
        elif type(op) is ops.Guard:
            self.assume(op.condition)
        self.region.ops.append(op)
        return True

    def _note_bounds(self, op: Op, result: Value) -> None:
        """What a `bounded` or a `remainder` says beyond its range."""
        if isinstance(op, ops.Bounded):
            self.facts.add(difference(result, op.value))
            self.facts.add(difference(op.value, result))
        elif result.type is I64 and self.greater(op.operands[1], 0) == TRUE:
            self.facts.add(difference(op.operands[1], result, -1))

    # Scalars

    def apply(self, name: ops.Function, *operands: Operand) -> Value:
        """One of `ops.ELEMENTWISE`. As in NumPy, an operation on float16 is done in float32 and then rounded."""
        values, simpler = [x if isinstance(x, Value) else as_value(x) for x in operands], None
        type = values[0].scalar_type
        if type is I64:
            if name in EXACT and (folded := fold_exactly(name, *values)):
                return folded
            if (form := ranges.affine_result(name, values)) is not None:
                return self._affine(name, values, form)
            if name == "absolute" and values[0].low >= 0:
                return values[0]
            simpler = self._simplify_integer(name, *values) if len(values) == 2 else None
        elif type is BOOL:
            values = list(map(self.decided, values))
            simpler = self._simplify_logic(name, *values)
        elif type is F16:
            wide = self.apply(name, *(self.cast(x, F32) for x in values))
            return self.cast(wide, F16) if wide.type is F32 else wide
        elif type is U64 and (forms := ranges.index_test(name, values)) and all(map(self.facts.proves, forms)):
            return TRUE
        elif name in ("real", "imag") and (pair := values[0].made_by(ops.Complex)):
            simpler = pair.real if name == "real" else pair.imaginary
        return simpler or self._fold(ops.Elementwise(name, values), ELEMENTWISE[name].result_type(type))

    def add(self, a: Operand, b: Operand) -> Value:
        return self.apply("add", a, b)

    def subtract(self, a: Operand, b: Operand) -> Value:
        return self.apply("subtract", a, b)

    def multiply(self, a: Operand, b: Operand) -> Value:
        return self.apply("multiply", a, b)

    def minimum(self, a: Operand, b: Operand) -> Value:
        return self.apply("minimum", a, b)

    def maximum(self, a: Operand, b: Operand) -> Value:
        return self.apply("maximum", a, b)

    def equal(self, a: Operand, b: Operand) -> Value:
        return self.apply("equal", a, b)

    def less(self, a: Operand, b: Operand) -> Value:
        return self.apply("less", a, b)

    def greater(self, a: Operand, b: Operand) -> Value:
        return self.apply("greater", a, b)

    def at_most(self, a: Operand, b: Operand) -> Value:
        return self.apply("less_equal", a, b)

    def at_least(self, a: Operand, b: Operand) -> Value:
        return self.apply("greater_equal", a, b)

    def invert(self, a: Operand) -> Value:
        return self.apply("invert", a)

    def all(self, *conditions: Operand) -> Value:
        return self._combine("bitwise_and", TRUE, conditions)

    def any(self, *conditions: Operand) -> Value:
        return self._combine("bitwise_or", FALSE, conditions)

    def _combine(self, name: ops.Function, neutral: Value, conditions: Sequence[Operand]) -> Value:
        result = neutral
        for condition in conditions:
            if condition is not neutral:
                result = self.decided(as_value(condition)) if result is neutral else self.apply(name, result, condition)
        return result

    def cast(self, operand: Operand, type: ScalarType) -> Value:
        value = as_value(operand)
        if value.type is type:
            return value
        if value.type is F16 and type is not F32:
            return self.cast(self.cast(value, F32), type)
        if type is F16 and value.type not in (F32, F64):
            value = self.cast(value, F64 if value.scalar_type.real is F64 else F32)
        return self._fold(ops.Cast(value), type)

    def bitcast(self, value: Value, type: ScalarType) -> Value:
        if op := value.made_by(ops.Bitcast):
            value = op.value
        if isinstance(value, Constant) and {value.scalar_type.kind, type.kind} <= set("imM"):
            return Constant(type, value.value)
        return value if value.type is type else self.pure(ops.Bitcast(value), type)

    def select(self, condition: Value, if_true: Operand, if_false: Operand) -> Value:
        condition, a, b = self.decided(condition), as_value(if_true), as_value(if_false)
        if isinstance(condition, Constant) or a == b:
            return b if condition == FALSE else a
        return self._fold(ops.Select(condition, a, b), a.scalar_type)

    def complex(self, real: Value, imaginary: Value) -> Value:
        return self._fold(ops.Complex(real, imaginary), C64 if real.type is F32 else C128)

    def bounded(self, value: Value, low: int, high: int) -> Value:
        if low <= value.low and value.high <= high:
            return value
        op = ops.Bounded(value, low, high)
        self._note_bounds(op, result := self.pure(op, I64).within(max(low, value.low), min(high, value.high)))
        return result

    def broadcast(self, m: Value, n: Value) -> Value:
        for a, b in ((m, n), (n, m)):
            if known(b) == 1 or _sizes_in(b) <= _sizes_in(a) or self.equal(a, 1) == FALSE:
                return a
        if self.equal(m, n) == TRUE:
            return m
        return self._fold(ops.Broadcast(m, n) if m.serial <= n.serial else ops.Broadcast(n, m), I64)

    def stretch(self, index: Value, size: Value) -> Value:
        if (inner := index.made_by(ops.Stretch)) and _sizes_in(size) <= _sizes_in(inner.size):
            index = inner.index
        if known(size) == 1:
            return as_value(0)
        inside = index.low >= 0 and self.facts.proves(difference(size, index, -1))
        if inside or not size.low <= 1 <= size.high:
            return index
        return self._fold(ops.Stretch(index, size), I64)

    def _fold(self, op: ops.ScalarOp, type: ScalarType) -> Value:
        """Fold it to a constant if its operands or their ranges allow, else emit it with its result's range."""
        operands = op.operands
        if isinstance(operands[0], Constant) and all(isinstance(x, Constant) for x in operands):
            numbers = [x.scalar_type.dtype.type(known(x)) for x in operands]
            return Constant(type, compute(op.name, numbers, type).item())
        bounds = ranges.exact_bounds(op.name, operands) if type.is_integer else None
        if bounds is not None and not type.lowest <= bounds[0] <= bounds[1] <= type.highest:
            bounds = None
        if bounds is not None and bounds[0] == bounds[1]:
            return Constant(type, bounds[0])
        result = self.pure(op, type)
        if bounds is not None:
            result.low, result.high = bounds
        if op.name == "remainder":
            self._note_bounds(op, result)
        return self._shared.get(result, result) if type is BOOL else result

    def _affine(self, name: ops.Function, operands: Sequence[Value], form: Affine) -> Value:
        if not form.terms:
            return Constant(I64, form.constant)
        if not form.constant and list(form.terms.values()) == [1]:
            return next(iter(form.terms))
        key = (frozenset(form.terms.items()), form.constant)
        if (result := self.recall(key)) is None:
            result = self.remember(key, self.emit(ops.Elementwise(name, operands), I64).result)
            result.affine = form
            result.low, result.high = form.bounds()
        return result

    def _simplify_integer(self, name: ops.Function, a: Value, b: Value) -> Value | None:
        if name.endswith("_overflows"):
            bounds = ranges.exact_bounds(name.removesuffix("_overflows"), (a, b))
            if name == "add_overflows" and b.low >= 0 and self._holds("less_equal", a, as_value(I64.highest - b.high)):
                return FALSE  # as for `i += 1` after `while i < n`
            return FALSE if bounds and ranges.fits(bounds) else None
        if a.high < b.low or b.high < a.low:  # most tests need no proof
            if name in ORDERS or name in ("equal", "not_equal"):
                return as_value(EXACT[name](a.low, b.low))
        if name in ORDERS:
            return TRUE if self._holds(name, a, b) else FALSE if self._holds(name, a, b, False) else None
        if name in ("equal", "not_equal"):
            if self._holds("less", a, b) or self._holds("greater", a, b):
                return as_value(name == "not_equal")
            if self._holds("less_equal", a, b) and self._holds("greater_equal", a, b):
                return as_value(name == "equal")
        if name in ("maximum", "minimum"):
            for larger, smaller in ((a, b), (b, a)):
                if self._holds("greater_equal", larger, smaller):
                    return larger if name == "maximum" else smaller
        if name in ("floor_divide", "remainder") and a.low == a.high and 0 < b.low == b.high:
            return as_value(a.low // b.low if name == "floor_divide" else a.low % b.low)
        return a if name == "floor_divide" and known(b) == 1 else None

    def _simplify_logic(self, name: ops.Function, a: Value, b: Value | None = None) -> Value | None:
        if name == "invert" and isinstance(a, Constant):
            return as_value(not a.value)
        if name == "invert" and (inner := ops.computing(a, "invert")):
            return inner.left
        if name in ("bitwise_and", "bitwise_or") and b is not None:
            neutral = TRUE if name == "bitwise_and" else FALSE
            for x, y in ((a, b), (b, a)):
                if isinstance(x, Constant) or x is y:
                    return y if x == neutral else x
        return None

    # Conditions

    def decided(self, value: Value) -> Value:
        """The constant that a condition is known to be here, else the value itself."""
        return self._shared.get(value, value) if value.type is BOOL and type(value) is not Constant else value

    def assume(self, condition: Value, holds: bool = True) -> None:
        """Take `condition == holds` for granted until the current region ends."""
        if not isinstance(condition, Constant):
            self.remember(condition, TRUE if holds else FALSE)
        if not isinstance(op := condition.op, ops.Elementwise):
            return
        function, left, right = op.name, op.operands[0], op.operands[-1]
        if function == "invert":
            self.assume(left, not holds)
        elif function == ("bitwise_and" if holds else "bitwise_or"):
            self.assume(left, holds)
            self.assume(right, holds)
        elif function in ORDERS and left.type is I64:
            self.facts.add(order_form(function, left, right, holds))
        elif function in ("equal", "not_equal") and left.type is I64:
            for a, b in ((left, right), (right, left)):
                if holds == (function == "equal"):
                    self.facts.add(difference(a, b))
                elif self.facts.proves(difference(a, b)):
                    self.facts.add(difference(a, b, -1))

    def _holds(self, order: str, a: Value, b: Value, holds: bool = True) -> bool:
        return self.facts.proves(order_form(order, a, b, holds))

    # Control flow

    def when(self, condition: Value) -> _Inside:
        """An `if`, whose region the caller must terminate. What follows knows that the condition failed."""
        region = Region()
        self.emit(ops.If(condition, region))
        return _Inside(self, region, condition)

    @contextmanager
    def block(self) -> Iterator[Region]:
        """A `block` without results, which is left at its end unless the caller terminates it."""
        with self.inside(Region()) as region:
            yield region
            if not self.terminated:
                self.emit(ops.Break((), region))
        self.emit(ops.Block(region))

    @contextmanager
    def unless(self, condition: Value) -> Iterator[None]:
        """What is built inside is skipped if the condition holds."""
        with self.block() as label:
            with self.when(condition):
                self.emit(ops.Break([], label))
            yield

    @contextmanager
    def each_below(self, count: Value, independent: bool | None = None) -> Iterator[Value]:
        """A `for` that carries nothing. Gives its index."""
        with self.inside(Region()) as region:
            yield self.index_below(count)
            self.emit(ops.Continue([], region))
        self.emit(ops.For([], region, count, independent))

    def repeat(self, count: Value, start: Sequence[Value], iteration: Callable[..., Sequence[Value]]) -> list[Value]:
        """A `for` in which `iteration(index, *carried)` gives the values that are carried on."""
        with self.inside(Region()) as region:
            index = self.index_below(count)
            region.arguments += (carried := [Value(x.type) for x in start])
            self.emit(ops.Continue(iteration(index, *carried), region))
        return self.emit(ops.For(start, region, count), *(x.type for x in start)).results

    def index_below(self, count: Value) -> Value:
        """A new argument of the current region that runs from 0 up to `count`."""
        self.region.arguments.append(index := ranges.new_index(count))
        self.assume_below(index, count)
        return index

    def assume_below(self, index: Value, count: Value) -> None:
        self.facts.add(difference(count, index, -1))
        if (limit := ranges.unclamped(count)) is not count:
            self.facts.add(difference(limit, index, -1))


def _sizes_in(size: Value) -> set[Value]:
    """The sizes that were broadcast to give `size`."""
    op = size.made_by(ops.Broadcast)
    return _sizes_in(op.first) | _sizes_in(op.second) if op else {size}

"""Builds loop IR, and lets code be added to any enclosing level while an inner one is open.

A loop or branch is appended only once its body is complete. So a value can be computed on demand and still land in the
outermost level that knows all it depends on, which makes loop-invariant code motion unnecessary.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from typing import Any, TypeVar

from jitfront.codegen.schedule import loop_ir
from jitfront.codegen.schedule.loop_ir import POINTER, element_of, lanes_of, vector_of
from jitfront.ir import ops
from jitfront.ir.builder import TRUE, Builder, Operand, as_value, as_values, fold_exactly, known
from jitfront.ir.graph import Constant, Op, Region, Value
from jitfront.ir.types import I64, ScalarType
from jitfront.records import NamedTuple

ZERO, ONE = as_value(0), as_value(1)

T = TypeVar("T")
State = Sequence[Value]
"""The values that a loop carries, or that a branch gives."""
Iteration = Callable[[Value, State], State]
Test = Callable[[State], Value]


class Cursor(NamedTuple):
    """Where the loop over an axis is: at adjacent indices, one per lane."""

    first: Value
    lanes: int = 1
    last_lane: Value | None = None  # set if the axis may end sooner; the lanes past it repeat it
    unit_strides: bool = False  # whether the strides that are likely to be one element are known to be
    copies: Sequence[Value] = ()  # on the jammed axis: the index of each copy of the body
    nontemporal: bool = False  # whether the stores go past the cache


class Level:
    def __init__(self, region: Region, outer: Level | None = None) -> None:
        self.region = region
        self.chain: list[Level] = [self, *outer.chain] if outer else [self]  # from here outwards
        self.cursors: dict[Hashable, Cursor] = {}
        self.made: dict[Hashable, Any] = {}


class LoopBuilder(Builder):
    """Builds the body of one function."""

    def __init__(self, *arguments: Value, jammed: Value | None = None) -> None:
        super().__init__(Region(list(arguments)))
        self.level = Level(self.region)
        self._jammed, self._copy = jammed, 0  # the axis that is at several indices at once, and which is meant now

    def recall(self, key: Hashable) -> Value | None:
        for level in self.level.chain:
            found: Value | None = level.made.get(key)
            if found is not None:
                return found
        return None

    def remember(self, key: Hashable, value: Value) -> Value:
        self.level.made[key] = value
        return value

    # Sizes, addresses and vectors. The IR's builder does all the folding.

    def product(self, factors: Iterable[Operand]) -> Value:
        return functools.reduce(self.multiply, factors, ONE)

    def divide_up(self, a: Operand, b: Operand) -> Value:
        """For positive numbers."""
        raised, divisor = self.add(a, self.subtract(b, 1)), self.bounded(as_value(b), 1, I64.highest)
        return self.apply("floor_divide", self.bounded(raised, 0, I64.highest), divisor)

    def modulo(self, a: Operand, b: Operand) -> Value:
        """Python's `a % b` for a positive `b`, in less code than `remainder` takes."""
        rest = self.apply("fmod", a, b)
        return self.add(rest, self.select(self.less(rest, 0), b, 0))

    def round_down(self, a: Operand, power_of_two: int) -> Value:
        return self.apply("bitwise_and", a, -power_of_two)

    def offset(self, address: Value, count: Operand, stride: Operand = 1) -> Value:
        """`address + count * stride`. Nothing is proved about addresses, so the product needs no range."""
        size = fold_exactly("multiply", count, stride)
        size = size or self.pure(ops.Elementwise("multiply", as_values([count, stride])), I64)
        return address if known(size) == 0 else self.pure(loop_ir.Offset(address, size), POINTER)

    def address_bits(self, address: Value) -> Value:
        return self.pure(loop_ir.AddressBits(address), I64)

    def load(self, address: Value, type: ScalarType, lanes: int = 1) -> Value:
        return self.emit(loop_ir.LoadAt(address), vector_of(type, lanes)).result

    def store(self, address: Value, value: Value) -> State:
        """It gives no values, and so can end a branch or an iteration that carries none."""
        return self.emit(loop_ir.StoreAt(address, value)).results

    def gather(self, addresses: Sequence[Value], type: ScalarType) -> Value:
        return self.assemble([self.load(address, type) for address in addresses])

    def scatter(self, addresses: Sequence[Value], vector: Value) -> State:
        for lane, address in enumerate(addresses):
            self.store(address, self.extract(vector, lane))
        return []

    def lanewise(self, op: Op, element: ScalarType) -> Value:
        """Append an operation as it is, with a result as wide as its operands."""
        return self.emit(op, vector_of(element, max(map(lanes_of, op.operands)))).result

    def compute(self, function: ops.Function, *operands: Value) -> Value:
        """`apply` for vectors too. It folds nothing."""
        result = ops.ELEMENTWISE[function].result_type(element_of(operands[0]))
        return self.lanewise(ops.Elementwise(function, operands), result)

    def where(self, condition: Value, a: Value, b: Value) -> Value:
        return self.lanewise(ops.Select(condition, a, b), element_of(a))

    def copy(self, op: Op, operands: Sequence[Value]) -> Value:
        """One of a kernel's scalar operations, on other operands."""
        return self.lanewise(op.copy(operands), op.result.scalar_type).within(op.result.low, op.result.high)

    def splat(self, value: Value, lanes: int) -> Value:
        """`value` in every lane, unless it is a vector already."""
        if lanes_of(value) == lanes:
            return value
        return self.emit(loop_ir.Splat(value), vector_of(value.scalar_type, lanes)).result.within(value.low, value.high)

    def assemble(self, lanes: Sequence[Value]) -> Value:
        return self.emit(loop_ir.Assemble(lanes), vector_of(lanes[0].scalar_type, len(lanes))).result

    def shuffle(self, vectors: Sequence[Value], picks: Sequence[int]) -> Value:
        return self.emit(loop_ir.Shuffle(vectors, tuple(picks)), vector_of(element_of(vectors[0]), len(picks))).result

    def extract(self, vector: Value, lane: int) -> Value:
        return vector if lanes_of(vector) == 1 else self.shuffle([vector], [lane])

    # Placing values

    def bind(self, name: Hashable, cursor: Cursor) -> None:
        self.level.cursors[name] = cursor

    def cursor(self, name: Hashable) -> Cursor | None:
        for level in self.level.chain:
            if found := level.cursors.get(name):
                return Cursor(found.copies[self._copy]) if found.copies else found
        return None

    def home(self, needs: Set[Hashable]) -> Level:
        """The innermost level that binds one of `needs`, or else the outermost."""
        for level in self.level.chain:
            if not needs.isdisjoint(level.cursors):
                break
        return level

    def has(self, key: Hashable, needs: Set[Hashable]) -> bool:
        return ((key, self._copy) if self._jammed in needs else key) in self.home(needs).made

    def once(self, key: Hashable, needs: Set[Hashable], make: Callable[[], T], for_all_copies: bool = False) -> T:
        """`make()`, built at the home of `needs` unless it is there already."""
        home = self.home(needs)
        if self._jammed in needs and not for_all_copies:
            key = key, self._copy
        if key not in home.made:
            home.made[key] = self._at(home, make)
        result: T = home.made[key]
        return result

    def each_copy(self, count: int, make: Callable[..., State], *states: State) -> State:
        """What `make` gives for each jammed copy's part of the states, joined."""
        if count == 1:
            return make(*states)
        before, joined = self._copy, list[Value]()
        for copy in range(count):
            self._copy = copy
            joined += make(*(self.own_part(state, count) for state in states))
        self._copy = before
        return joined

    def own_part(self, state: State, count: int) -> State:
        length, copy = len(state) // count, self._copy % count
        return state[copy * length : (copy + 1) * length]

    def _at(self, level: Level, make: Callable[..., T], *arguments: Value) -> T:
        previous, self.level, self.region = self.level, level, level.region
        result = make(*arguments)
        self.level, self.region = previous, previous.region
        return result

    # Control flow

    def _nested(self, make: Callable[..., T], *arguments: Value) -> tuple[Region, T]:
        """A new region, and what `make(*arguments)` gave in it."""
        region = Region(list(arguments))
        return region, self._at(Level(region, self.level), make, *arguments)

    def with_scratch(self, size: Value, use: Callable[[Value], None]) -> State:
        region, _ = self._nested(use, Value(POINTER))
        return self.emit(loop_ir.Scratch(size, region)).results

    def _inline(self, make: Callable[[], State]) -> State:
        region, results = self._nested(make)
        self.region.ops += region.ops
        return results

    def choose(self, condition: Value, if_true: Callable[[], State], if_false: Callable[[], State]) -> State:
        """The values of one arm or the other. The first is the likely one."""
        if isinstance(condition, Constant):
            return self._inline(if_true if condition.value else if_false)
        (first, values), (block, others) = self._nested(if_true), self._nested(if_false)
        first.ops.append(ops.Break(values, block))
        block.ops = [ops.If(condition=condition, body=first), *block.ops, ops.Break(others, block)]
        return self.emit(ops.Block(block), *(value.type for value in values)).results

    def loop(
        self,
        start: Value,
        stop: Value,
        step: Operand,
        state: State,
        body: Iteration,
        may_be_empty: bool = False,
        goes_on: Test | None = None,
    ) -> State:
        """Count up from `start` while below `stop` and while the state `goes_on`, and give the last state."""
        stride = as_value(step)
        if isinstance(start, Constant) and isinstance(stop, Constant) and stop.low - start.low <= (known(stride) or 0):
            return self.unrolled([start] if start.low < stop.low else [], state, body)

        def iteration(index: Value, *carried: Value) -> None:
            results = body(index.within(max(start.low, 0), stop.high - 1), carried)
            self.emit(loop_ir.Again(goes_on(results) if goes_on else TRUE, results))

        def repeat() -> State:
            region, _ = self._nested(iteration, Value(I64), *(Value(value.type) for value in state))
            return self.emit(loop_ir.Repeat(start, stop, stride, state, region), *(x.type for x in state)).results

        return self.choose(self.less(start, stop) if may_be_empty else TRUE, repeat, lambda: state)

    def unrolled(self, indices: Iterable[Operand], state: State, body: Iteration) -> State:
        for index in indices:
            state = self._inline(functools.partial(body, as_value(index), state))
        return state

"""Computes a kernel's values where its loops are now, each once and as far out as it can go."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from jitfront.codegen.schedule.builder import ONE, ZERO, Cursor, LoopBuilder
from jitfront.codegen.schedule.loop_ir import lanes_of
from jitfront.codegen.schedule.plan import KernelPlan, Needs
from jitfront.ir import ops
from jitfront.ir.builder import TRUE
from jitfront.ir.graph import Constant, Op, Value
from jitfront.ir.ranges import ORDERS
from jitfront.ir.types import I32, I64, ScalarType
from jitfront.records import NamedTuple

_AT_ZERO = Cursor(ZERO)


class Piece(NamedTuple):
    """An index or condition in one vector: if `holds`, lane k has `first + k * step`."""

    first: Value
    step: Value = ZERO
    holds: Value = TRUE


class Elements:
    """`compound` gives the result of a `load` or `reduce`."""

    def __init__(self, plan: KernelPlan, builder: LoopBuilder, compound: Callable[[Op], Value]) -> None:
        self.plan, self.builder, self._compound = plan, builder, compound

    def cursor(self, axis: Value) -> Cursor:
        return self.builder.cursor(axis) or _AT_ZERO

    def vector_axis(self, needs: Needs) -> Value | None:
        return next((axis for axis in self.plan.size if axis in needs and self.cursor(axis).lanes > 1), None)

    def lanes(self, needs: Needs) -> int:
        axis = self.vector_axis(needs)
        return 1 if axis is None else self.cursor(axis).lanes

    def value(self, value: Value) -> Value:
        """A vector if it varies along an axis that is in lanes, else a scalar."""
        needs = self.plan.needs
        if value not in needs:
            return self.plan.parameters.scalar(value)
        return self.builder.once(value, needs[value], lambda: self._compute_with_inputs(value))

    def _compute_with_inputs(self, value: Value) -> Value:
        builder, needs = self.builder, self.plan.needs
        pending = [value]  # not recursion, since a fused expression may be thousands of operations deep
        while True:
            for operand in op.operands if isinstance(op := pending[-1].op, ops.ScalarOp) else ():
                if operand in needs and not builder.has(operand, needs[operand]):
                    pending.append(operand)
                    break
            else:
                if (ready := pending.pop()) is value:
                    return self._compute(value)
                builder.once(ready, needs[ready], partial(self._compute, ready))

    def in_lanes(self, value: Value, lanes: int) -> Value:
        builder, found = self.builder, self.value(value)
        if lanes_of(found) == lanes:
            return found
        return builder.once(("splat", value, lanes), self.plan.needs_of(value), lambda: builder.splat(found, lanes))

    def _compute(self, value: Value) -> Value:
        if (op := value.op) is None:
            return self._indices(value)
        if not isinstance(op, ops.ScalarOp):
            return self._compound(op)
        lanes = self.lanes(self.plan.needs[value])
        return self.builder.copy(op, [x if isinstance(x, Constant) else self.in_lanes(x, lanes) for x in op.operands])

    def _first_index(self, axis: Value) -> Value:
        return self.builder.bounded(self.cursor(axis).first, 0, self.plan.most[axis] - 1)

    def _indices(self, axis: Value) -> Value:
        builder, (first, lanes, last_lane, *_) = self.builder, self.cursor(axis)
        if lanes == 1:
            return self._first_index(axis)
        steps = self._lane_numbers(lanes, I64)
        if last_lane is not None:
            steps = builder.compute("minimum", steps, builder.splat(last_lane, lanes))
        return builder.compute("add", steps, builder.splat(first, lanes)).within(0, self.plan.most[axis] - 1)

    def _lane_numbers(self, lanes: int, type: ScalarType) -> Value:
        return self.builder.assemble([Constant(type, lane) for lane in range(lanes)])

    def own_lanes(self, cursor: Cursor) -> Value:
        """Which lanes do not merely repeat the last one."""
        builder, (_, lanes, last_lane, *_) = self.builder, cursor
        assert last_lane is not None
        limit = builder.splat(builder.cast(builder.minimum(last_lane, lanes), I32), lanes)
        return builder.compute("less_equal", self._lane_numbers(lanes, I32), limit)

    # Indices that wrap or are clamped

    def piece(self, value: Value, axis: Value) -> Piece:
        """Follow a value that the plan found to be piecewise linear, using scalars only."""
        needs = self.plan.needs_of(value)
        if axis not in needs:
            return Piece(self.value(value))
        if (op := value.op) is None:
            return Piece(self._first_index(axis), ONE)
        return self.builder.once(("piece", value), needs, lambda: self._piece(op, axis))

    def _piece(self, op: Op, axis: Value) -> Piece:
        pieces = [self.piece(x, axis) for x in op.operands]
        builder, a, b = self.builder, pieces[0], pieces[-1]
        first, step, holds = builder.copy(op, [x.first for x in pieces]), ZERO, [x.holds for x in pieces]

        def last(start: Value, step: Value) -> Value:
            return builder.add(start, builder.multiply(step, self.cursor(axis).lanes - 1))

        match op:
            case ops.Bounded():
                step = a.step
            case ops.Stretch():
                step = builder.select(builder.equal(b.first, 1), 0, a.step)
            case ops.Select():
                step = builder.select(a.first, pieces[1].step, b.step)
            case ops.Elementwise(function="add" | "subtract" | "negative"):
                step = builder.apply(op.function, *(x.step for x in pieces))
            case ops.Elementwise(function="multiply"):
                step = builder.add(builder.multiply(a.step, b.first), builder.multiply(a.first, b.step))
            case ops.Elementwise(function="remainder"):
                step, end = a.step, last(first, a.step)
                holds += [builder.at_most(0, end), builder.less(end, b.first)]
            case ops.Elementwise(function=function) if function in (*ORDERS, "minimum", "maximum"):
                order = "less" if function == "minimum" else "greater" if function == "maximum" else function
                at_first = builder.apply(order, a.first, b.first)
                at_last = builder.apply(order, last(a.first, a.step), last(b.first, b.step))
                holds.append(builder.equal(at_first, at_last))
                step = ZERO if function in ORDERS else builder.select(at_first, a.step, b.step)
        return Piece(first, step, builder.all(*holds))

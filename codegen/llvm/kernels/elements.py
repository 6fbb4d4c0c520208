"""Computes a kernel's values at the current position of its loops, each once and as far out as it can go."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from jitfront.codegen.llvm.arithmetic.lanes import Lanes, Site, splat, vector_constant
from jitfront.codegen.llvm.emit import Number, Val, integer
from jitfront.codegen.llvm.kernels.nest import Nest, Position
from jitfront.codegen.llvm.kernels.plan import NOTHING, Needs, Plan
from jitfront.codegen.llvm.kernels.schedule import ORDERS
from jitfront.codegen.llvm.kernels.words import ONE, TRUE, ZERO
from jitfront.codegen.llvm.scalars import apply, emit_scalar, from_parts, parts
from jitfront.ir.graph import Op, Value
from jitfront.ir.types import I64


class Piece(NamedTuple):
    """An index or condition in one vector: if `holds`, lane k has `first + k * step`."""

    first: Val
    step: Val = ZERO
    holds: Val = TRUE


class Elements:
    """`compound` gives the result of a `load` or `reduce`. `captured` maps the launcher's values to parameters."""

    def __init__(self, plan: Plan, site: Site, nest: Nest, compound: Callable[[Op], Number]) -> None:
        self.plan, self.site, self.nest = plan, site, nest
        self.captured: dict[Val, Val] = {}
        self._compound = compound

    def capture(self, value: Val) -> Val:
        if not value.text.startswith("%"):
            return value
        if value not in self.captured:
            self.captured[value] = self.site.function.parameter(value.type)
        return self.captured[value]

    def position(self, axis: Value) -> Position:
        return self.nest.position(axis) or Position(ZERO)

    def vector_axis(self, needs: Needs) -> Value | None:
        return next((axis for axis in self.plan.size if axis in needs and self.position(axis).count > 1), None)

    def count(self, needs: Needs) -> int:
        axis = self.vector_axis(needs)
        return 1 if axis is None else self.position(axis).count

    def value(self, value: Value) -> Number:
        """A vector if it varies along an axis that is in lanes, else a scalar."""
        if value not in self.plan.needs:
            return from_parts([self.capture(part) for part in parts(self.plan.outside(value))])
        pending = [value]  # not recursion, since a fused expression may be thousands of operations deep
        while True:
            wanted = pending[-1]
            inputs = wanted.op.operands if wanted.op and wanted.op.name not in ("load", "reduce") else []
            if missing := next((x for x in inputs if not self._is_ready(x)), None):
                pending.append(missing)
                continue
            number = self.nest.once(wanted, self.plan.needs[wanted], lambda: self._compute(pending[-1]))
            if pending.pop() is value:
                return number

    def word(self, value: Value) -> Val:
        return parts(self.value(value))[0]

    def in_lanes(self, value: Value, count: int) -> Number:
        number = self.value(value)
        return self.nest.once(
            (value, count),
            self.plan.needs_of(value),
            lambda: from_parts([splat(self.site.function, part, count) for part in parts(number)]),
        )

    def _is_ready(self, value: Value) -> bool:
        return value not in self.plan.needs or self.nest.has(value, self.plan.needs[value])

    def _compute(self, value: Value) -> Number:
        if (op := value.op) is None:
            return self._indices(self.position(value))
        if op.name in ("load", "reduce"):
            return self._compound(op)
        count = self.count(self.plan.needs[value])
        operands = [self.in_lanes(x, count) for x in op.operands]
        return emit_scalar(self.site.function, self.site.target, op, operands, in_kernel=True)

    def _indices(self, position: Position) -> Val:
        if position.count == 1:
            return position.index
        function = self.site.function
        lanes = Lanes(self.site, vector_constant([integer(lane) for lane in range(position.count)]))
        if position.last_lane is not None:
            lanes = lanes.at_most(lanes.holding(splat(function, position.last_lane, position.count)))
        return (lanes + lanes.holding(splat(function, position.index, position.count))).val

    def own_lanes(self, position: Position) -> Val:
        """Which lanes do not merely repeat the last one."""
        assert position.last_lane is not None
        function, last = self.site.function, self.nest.words.minimum(position.last_lane, position.count)
        limit = splat(function, function.value("i32", f"trunc {last} to i32"), position.count)
        lanes = Lanes(self.site, vector_constant([integer(lane, "i32") for lane in range(position.count)]))
        return (lanes <= lanes.holding(limit)).val

    # Indices that wrap or are clamped

    def piece(self, value: Value, axis: Value) -> Piece:
        """Follow a value that the schedule found to be piecewise linear, using scalars only."""
        needs = self.plan.needs.get(value, NOTHING)
        if axis not in needs:
            return Piece(self.word(value))
        if (op := value.op) is None:
            return Piece(self.position(axis).index, ONE)
        return self.nest.once(("piece", value), needs, lambda: self._piece(op, axis))

    def _piece(self, op: Op, axis: Value) -> Piece:
        pieces = [self.piece(x, axis) for x in op.operands]
        words, a, b = self.nest.words, pieces[0], pieces[-1]
        first = parts(emit_scalar(self.site.function, self.site.target, op, [x.first for x in pieces], True))[0]
        holds, step = words.all(x.holds for x in pieces), ZERO

        def last(start: Val, step: Val) -> Val:
            return words.add(start, words.multiply(step, self.position(axis).count - 1))

        match op.name:
            case "add":
                step = words.add(a.step, b.step)
            case "subtract":
                step = words.subtract(a.step, b.step)
            case "negative":
                step = words.subtract(0, a.step)
            case "multiply":
                step = words.add(words.multiply(a.step, b.first), words.multiply(a.first, b.step))
            case "bounded":
                step = a.step
            case "stretch":
                step = words.select(words.equal(b.first, 1), 0, a.step)
            case "select":
                step = words.select(a.first, pieces[1].step, b.step)
            case "remainder":
                end = last(first, step := a.step)
                holds = words.all([holds, words.at_most(0, end), words.less(end, b.first)])
            case name if name in (*ORDERS, "minimum", "maximum"):
                order = {"minimum": "less", "maximum": "greater"}.get(name, name)
                (at_first,) = parts(apply(self.site, order, I64, a.first, b.first))
                (at_last,) = parts(apply(self.site, order, I64, last(a.first, a.step), last(b.first, b.step)))
                holds = words.all([holds, words.equal(at_first, at_last)])
                step = ZERO if name in ORDERS else words.select(at_first, a.step, b.step)
        return Piece(first, step, holds)

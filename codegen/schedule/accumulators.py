"""The running total of a reduction."""

from __future__ import annotations

import functools
import math

from jitfront.codegen.schedule import loop_ir
from jitfront.codegen.schedule.builder import LoopBuilder, State
from jitfront.codegen.schedule.loop_ir import lanes_of
from jitfront.ir import ops
from jitfront.ir.builder import constant
from jitfront.ir.graph import Constant, Op, Value
from jitfront.ir.types import BOOL, F32, F64, I8, I16, I32, I64

BLOCK = 16
"""How many floats may be added one after another with plain rounding. NumPy's pairwise sum allows as many."""

_SEQUENTIAL = 8  # NumPy adds fewer numbers than this from left to right
_MASKS = {type.itemsize: type for type in (I8, I16, I32, I64)}


def keeps_order(kernel: Op) -> bool:
    """Regrouping a product of floats could turn 0 or 1 into `0 * inf`."""
    return isinstance(kernel, ops.Reduce) and kernel.kind == "multiply" and kernel.result.scalar_type.kind in "fc"


def identity(reduce: ops.Reduce) -> Constant:
    kind, type = reduce.kind, reduce.result.scalar_type
    if kind in ("add", "multiply"):
        return constant(1 if kind == "multiply" else 0, type)
    if type.kind in "fc":
        end = math.inf if kind == "minimum" else -math.inf
        return constant(complex(end, end) if type.kind == "c" else end, type)
    return constant(type.highest if kind == "minimum" else type.lowest, type)


class Accumulator:
    """A long sum of floats is `precise`: float32 is kept as a float64, and float64 with its rounding error.

    Bools are kept as integers of all ones or all zeros, since LLVM carries a vector of bits around a loop very slowly.
    They have `mask_bytes` each: a comparison gives them as wide as its operands, and packing them would cost more.
    """

    def __init__(self, builder: LoopBuilder, reduce: ops.Reduce, most_elements: int, mask_bytes: int = 1) -> None:
        self.builder, self._identity = builder, identity(reduce)
        self._kind, self._type = reduce.kind, reduce.result.scalar_type
        self.logical = self._type is BOOL
        if self.logical:
            self._type = _MASKS[mask_bytes]
            self._identity = constant(-self._identity.low, self._type)
        self.precise = self._kind == "add" and self._type.kind in "fc" and most_elements >= _SEQUENTIAL
        self.state_type = F64 if self.precise else self._type
        self.state_size = self._type.itemsize // 4 if self.precise else 1  # a float64 for every four bytes

    # Plain numbers

    def term(self, number: Value) -> Value:
        """What the kernel yields, as the other methods take."""
        if not self.logical:
            return number
        return self.builder.compute("negative", self.builder.lanewise(ops.Cast(number), self._type))

    def neutral(self, lanes: int) -> Value:
        return self.builder.splat(self._identity, lanes)

    def combine(self, so_far: Value, term: Value) -> Value:
        if self.logical:
            is_any = self._kind in ("add", "maximum")
            return self.builder.compute("bitwise_or" if is_any else "bitwise_and", so_far, term)
        return self.builder.lanewise(loop_ir.Combine(so_far, term, self._kind), self._type)

    def combine_unordered(self, so_far: Value, term: Value) -> Value:
        """Where the terms are dealt out to lanes, either of two zeros will do, and an extreme waits for no test."""
        if self._type.kind != "f" or self._kind not in ("minimum", "maximum"):
            return self.combine(so_far, term)
        builder = self.builder
        beats = builder.compute("less" if self._kind == "minimum" else "greater", term, so_far)
        best = builder.where(beats, term, so_far)
        return builder.where(builder.compute("isnan", term), constant(math.nan, self._type), best)

    def across_lanes(self, vector: Value) -> Value:
        builder, lanes = self.builder, lanes_of(vector)
        if lanes < _SEQUENTIAL:
            return functools.reduce(self.combine, (builder.extract(vector, lane) for lane in range(lanes)))
        while lanes > 1:
            half = 1 << (lanes - 1).bit_length() - 1
            padded = [vector, self.neutral(lanes)] if lanes < 2 * half else [vector]
            upper = [min(lane, lanes) for lane in range(half, 2 * half)]
            vector, lanes = self.combine(builder.shuffle([vector], range(half)), builder.shuffle(padded, upper)), half
        return vector

    # The state that loops carry

    def start(self, lanes: int) -> State:
        if self.precise:
            return [self.builder.splat(constant(0, F64), lanes)] * self.state_size
        return [self.neutral(lanes)]

    def add(self, state: State, term: Value) -> State:
        if not self.precise:
            return [self.combine(state[0], term)]
        builder, following = self.builder, []
        parts = [builder.compute(part, term) for part in ("real", "imag")] if self._type.kind == "c" else [term]
        if self._type.real is F32:
            return [builder.compute("add", total, builder.lanewise(ops.Cast(x), F64)) for total, x in zip(state, parts)]
        for total, error, part in zip(state[::2], state[1::2], parts):
            rounded, lost = builder.emit(loop_ir.TwoSum(total, part), total.type, total.type).results
            following += [rounded, builder.compute("add", error, lost)]
        return following

    def is_open(self, state: State) -> Value:
        """Whether more bools could change the result."""
        return self.builder.compute("equal", state[0], self._identity)

    def finish(self, state: State) -> Value:
        builder = self.builder
        if not self.precise:
            return builder.lanewise(ops.Cast(state[0]), BOOL) if self.logical else state[0]
        if self._type.real is F32:
            parts = [builder.lanewise(ops.Cast(total), F32) for total in state]
        else:  # the error is NaN once the total is not finite
            pairs = zip(state[::2], state[1::2])
            parts = [builder.where(builder.compute("isnan", e), x, builder.compute("add", x, e)) for x, e in pairs]
        return builder.lanewise(ops.Complex(*parts), self._type) if self._type.kind == "c" else parts[0]

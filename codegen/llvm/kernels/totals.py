"""The running value of a reduction."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import reduce

from jitfront.codegen.llvm.arithmetic.lanes import Lanes, Site, extract, lane_count, shuffle, splat
from jitfront.codegen.llvm.emit import Number, Val, floating, integer, number_constant
from jitfront.codegen.llvm.kernels.nest import State
from jitfront.codegen.llvm.scalars import apply, from_parts, parts
from jitfront.ir.graph import Op
from jitfront.ir.types import BOOL, F32, F64, I8, ScalarType

BLOCK = 16
"""How many floats may be added one after another with plain rounding. NumPy's pairwise sum allows as many."""

_SEQUENTIAL = 8  # NumPy adds fewer numbers than this from left to right


def keeps_order(kernel: Op) -> bool:
    """Regrouping a product of floats could turn 0 or 1 into `0 * inf`."""
    return kernel.attributes.get("kind") == "multiply" and kernel.result.scalar_type.kind in "fc"


def identity(kernel: Op) -> Number:
    kind, type = kernel.attributes["kind"], kernel.result.scalar_type
    if kind in ("add", "multiply"):
        return number_constant(int(kind == "multiply"), type)
    if type.kind in "fc":
        end = math.inf if kind == "minimum" else -math.inf
        return number_constant(complex(end, end), type)
    return number_constant(type.highest if kind == "minimum" else type.lowest, type)


class Total:
    """A long sum of floats is `precise`: float32 is kept as a float64, and float64 with its rounding error.

    Bools are kept as bytes, since LLVM carries a vector of single bits around a loop very slowly.
    """

    def __init__(self, site: Site, kernel: Op, most_elements: int) -> None:
        self.site, self.kernel = replace(site, in_kernel=False), kernel  # NumPy reduces with its scalar formulas
        self.kind, self.type = kernel.attributes["kind"], kernel.result.scalar_type
        self.logical = self.type is BOOL
        if self.logical:
            self.kind, self.type = "bitwise_or" if self.kind in ("add", "maximum") else "bitwise_and", I8
        self.precise = self.kind == "add" and self.type.kind in "fc" and most_elements >= _SEQUENTIAL
        per_part = [self.type.real] if not self.precise else [F64] if self.type.real is F32 else [F64, F64]
        self.state_types: list[ScalarType] = per_part * (2 if self.type.kind == "c" else 1)

    # Plain numbers

    def term(self, number: Number) -> Number:
        """What the kernel yields, in the form that the other methods take."""
        return self._lanes(parts(number))[0].convert("sext", "i8").val if self.logical else number

    def neutral(self, count: int) -> Number:
        number = integer(-(self.kind == "bitwise_and"), "i8") if self.logical else identity(self.kernel)
        return from_parts([splat(self.site.function, part, count) for part in parts(number)])

    def combine(self, a: Number, b: Number) -> Number:
        return apply(self.site, self.kind, self.type, a, b)

    def combine_unordered(self, so_far: Number, term: Number) -> Number:
        """Where the terms are dealt out to lanes, either of two zeros will do, and an extreme waits for no test."""
        if self.type.kind != "f" or self.kind not in ("minimum", "maximum"):
            return self.combine(so_far, term)
        best, new = self._lanes([*parts(so_far), *parts(term)])
        beats = new < best if self.kind == "minimum" else new > best
        return new.is_nan().where(new.like(math.nan), beats.where(new, best)).val

    def across_lanes(self, vector: Number) -> Number:
        function, count = self.site.function, lane_count(parts(vector)[0])
        if count < _SEQUENTIAL:
            lanes = (from_parts([extract(function, part, lane) for part in parts(vector)]) for lane in range(count))
            return reduce(self.combine, lanes)
        while count > 1:
            half = 1 << (count - 1).bit_length() - 1
            upper = [min(lane, count) for lane in range(half, 2 * half)]  # past the end: a neutral lane
            pairs = list(zip(parts(vector), parts(self.neutral(count))))
            low = from_parts([shuffle(function, part, range(half)) for part, _ in pairs])
            high = from_parts([shuffle(function, part, upper, pad if half > 1 else None) for part, pad in pairs])
            vector, count = self.combine(low, high), half
        return vector

    # The state that loops carry

    def start(self, count: int) -> State:
        if self.precise:
            return [splat(self.site.function, floating(0.0), count)] * len(self.state_types)
        return parts(self.neutral(count))

    def add(self, state: State, number: Number) -> State:
        if not self.precise:
            return parts(self.combine(from_parts(state), number))
        held, terms = self._lanes(state), self._lanes(parts(number))
        if self.type.real is F32:
            return [(total + term.convert("fpext", "double")).val for total, term in zip(held, terms)]
        following: list[Val] = []
        for total, error, term in zip(held[::2], held[1::2], terms):
            rounded = total + term  # Knuth's two-sum
            added = rounded - total
            following += [rounded.val, (error + ((total - (rounded - added)) + (term - added))).val]
        return following

    def is_open(self, state: State) -> Val:
        """Whether more bools could change the result."""
        return self._lanes(state)[0].equals(self._lanes(self.start(1))[0]).val

    def finish(self, state: State) -> Number:
        if self.logical:
            return self._lanes(state)[0].differs(0).val
        if not self.precise:
            return from_parts(state)
        held = self._lanes(state)
        if self.type.real is F32:
            return from_parts([total.convert("fptrunc", "float").val for total in held])
        # The error is NaN once the total is not finite.
        return from_parts(
            [error.is_nan().where(total, total + error).val for total, error in zip(held[::2], held[1::2])]
        )

    def _lanes(self, values: State) -> list[Lanes]:
        return [Lanes(self.site, value) for value in values]

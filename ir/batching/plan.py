"""Chooses how many iterations run together, and how. The choice follows from the code and its known sizes alone."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal

from jitfront.ir import ops
from jitfront.ir.analysis.cost import is_costly, kernel_cost, repeats
from jitfront.ir.autodiff.primal import free_values
from jitfront.ir.batching.divergence import Divergence
from jitfront.ir.batching.widening import is_shared
from jitfront.ir.builder import known
from jitfront.ir.graph import Op, Value
from jitfront.ir.structure import is_check, statements
from jitfront.ir.target import GENERIC
from jitfront.ir.types import ArrayType
from jitfront.records import NamedTuple

_SHORT = 8  # elements, along an axis that does not fill the vectors
_WITHOUT_VECTORS = 4  # how much longer work takes along such an axis
_MOST_JAMMED, _MOST_JAMMED_CODE = 5, 2500  # lanes, and operations in all of them
_FEW_LANES, _MANY_LANES = 8, 128
_LIVE_ARRAYS = 4  # as large as the largest
_MOST_BYTES = 1 << 25  # of one array, whatever more lanes would save
_GAIN_OF_BLAS = 64  # as `_Work` counts, which takes each operation of a kernel for one
_WHILE_ITERATIONS = 100


class Plan(NamedTuple):
    layout: Literal["jammed", "innermost", "outermost"]
    width: int


class _Work:
    """Estimates for one iteration."""

    def __init__(self, divergence: Divergence, size: Callable[[Value], float]) -> None:
        self.divergence, self.size = divergence, size
        self.uniform = self.short = self.long = self.serial = self.shared = 0.0
        self.code, self.largest, self.longest = 0, 8.0, 1.0  # operations; bytes and elements of a varying array
        self.needs_rows = self.has_inner_loop = self.has_tape = False
        for op in divergence.in_lockstep():
            if not is_check(op) and (op.region is None or isinstance(op, ops.Kernel) or op in divergence.serial):
                self._add(op)

    def _add(self, op: Op) -> None:
        divergence = self.divergence
        loops = divergence.aliases.control.loops_around(op)
        work = self._of(op) * math.prod(map(self._repeats, loops))
        if op not in divergence.statements and op not in divergence.serial:
            if isinstance(op, (ops.Kernel, ops.Gufunc)) or is_costly(op):  # the rest hides behind what varies
                self.uniform += work * (_WITHOUT_VECTORS if self._is_short(op) else 1)
            self.has_tape |= isinstance(op, ops.ListAppend) and not divergence.varying.isdisjoint(op.row)
            return
        self.code += sum(1 for _ in op.region.walk()) if op.region else 1
        self.has_inner_loop |= bool(loops)
        if isinstance(op, ops.NewArray):
            self.longest = max(self.longest, elements := math.prod(map(self.size, op.sizes)))
            self.largest = max(self.largest, elements * op.result.array_type.element.itemsize)
        if is_shared(op, divergence):
            self.shared += work
        elif op in divergence.serial:  # a branch is often a rare remedy, but a loop is not
            self.serial += work if any(isinstance(inner, ops.AnyLoop) for inner in statements([op])) else 0
        elif self._is_short(op):
            self.short += work * _WITHOUT_VECTORS
        else:
            self.long += work
        if op in divergence.serial or isinstance(op, ops.Gufunc):
            self.needs_rows |= self._needs_rows(op)

    def _needs_rows(self, op: Op) -> bool:
        """Whether it does more with the lane of an array than load and store its elements."""
        arrays = {x for x in free_values([op]) if x in self.divergence.varying and isinstance(x.type, ArrayType)}
        others = (x for x in statements([op]) if not isinstance(x, (ops.Load, ops.Store, ops.Fill, ops.Dim)))
        return not arrays.isdisjoint([*self.divergence.scattered, *(x for other in others for x in other.operands)])

    def _repeats(self, op: Op) -> float:
        return _WHILE_ITERATIONS if isinstance(op, ops.Loop) else math.prod(map(self.size, repeats(op)))

    def _of(self, op: Op) -> float:
        if isinstance(op, ops.Gufunc):
            return math.prod(map(self.size, {x for array in op.operands for x in _sizes_of(array)}))
        if op.region is None:
            return kernel_cost(op) if isinstance(op, (ops.ScalarOp, ops.Load, ops.Store)) else 0
        return 0 if is_check(op) else self._repeats(op) * sum(map(self._of, op.region.ops))

    def _is_short(self, op: Op) -> bool:
        if not isinstance(op, ops.Kernel) or not op.sizes:
            return not isinstance(op, ops.Gufunc)
        last = -1 if isinstance(op, ops.Reduce) else op.output.array_type.order[-1]
        lengths = [op.sizes[last], *(inner.sizes[-1] for inner in op.body.ops if isinstance(inner, ops.Reduce))]
        return max(map(self.size, lengths)) < _SHORT


def _sizes_of(array: Value) -> list[Value]:
    return list(array.op.sizes) if isinstance(array.op, ops.WithSizes) else []


def choose(divergence: Divergence, count: Value, size: Callable[[Value], float], must_batch: bool) -> Plan | None:
    """None if the plain loop is as good."""
    work = _Work(divergence, size)
    varying = work.short + work.long + work.serial + work.shared
    shares = work.shared * _GAIN_OF_BLAS > varying or work.uniform * 8 > varying
    is_innermost = work.short > work.long + work.shared and not work.needs_rows
    if not must_batch and not shares and (not is_innermost or work.serial > work.short or work.has_tape):
        return None
    is_small = work.longest < _SHORT and work.code * min(count.high, _MOST_JAMMED) <= _MOST_JAMMED_CODE
    if known(count) == 1 or (is_innermost and is_small and 0 < (known(count) or 0) <= _MOST_JAMMED):
        return Plan("jammed", known(count))
    width = GENERIC.l2_cache / (work.largest * _LIVE_ARRAYS)
    least = _MANY_LANES // 2 if work.shared * _GAIN_OF_BLAS > varying else _FEW_LANES
    width = min(max(width, least), _MANY_LANES, max(_MOST_BYTES / work.largest, 1))
    return Plan("innermost" if is_innermost else "outermost", _even(count, 1 << int(math.log2(width))))


def _even(count: Value, width: int) -> int:
    """About this width, but if possible one that divides the count, so that all strips have constant sizes."""
    if (total := known(count)) is None:
        return width
    if total <= width * 3 // 2:
        return max(int(total), 1)
    fitting = (other for other in range(width * 3 // 2, width // 2, -1) if not total % other)
    return min(fitting, key=lambda other: (other % 4 > 0, abs(other - width)), default=width)

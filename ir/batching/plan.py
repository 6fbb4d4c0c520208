"""Chooses how many iterations run together, and how. The choice follows from the code and its known sizes alone."""

from __future__ import annotations

import math
from collections.abc import Callable

from jitfront.ir import ops
from jitfront.ir.analysis.cost import is_costly, kernel_cost, repeats
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.primal import free_values
from jitfront.ir.batching.divergence import Divergence
from jitfront.ir.batching.stacks import Stacks
from jitfront.ir.batching.widening import is_shared
from jitfront.ir.builder import known
from jitfront.ir.graph import Op, Region, Value
from jitfront.ir.structure import is_check, statements
from jitfront.ir.target import GENERIC
from jitfront.ir.types import ArrayType
from jitfront.records import NamedTuple

_SHORT = 8  # elements, along an axis that does not fill the vectors
_WITHOUT_VECTORS = 4  # how much longer work takes along such an axis
_FEW_LANES, _INNERMOST_LANES, _MANY_LANES = 8, 32, 128
_LIVE_ARRAYS = 8  # of the typical size
_MOST_BYTES = 1 << 26  # of the largest array and the lists, whatever more lanes would save
_GAIN_OF_BLAS = 64  # as `_Work` counts, which takes each operation of a kernel for one
_WHILE_ITERATIONS = 100


class Plan(NamedTuple):
    width: int | None
    """None for all iterations."""
    is_innermost: bool


class _Work:
    """Estimates for one iteration."""

    def __init__(self, divergence: Divergence, size: Callable[[Value], float]) -> None:
        self.divergence, self.size = divergence, size
        self.uniform = self.shared = self.serial = 0.0
        self.short = self.long = 0.0  # along the last axis
        self.largest, self.traffic = 8.0, 0.0  # the bytes of a varying array, and those of each kernel times its work
        self.listed = 0.0  # the bytes that it appends to lists, as to a tape
        self.needs_rows = self.has_inner_loop = False
        for op in divergence.in_lockstep():
            if not is_check(op) and (op.region is None or isinstance(op, ops.Kernel) or op in divergence.serial):
                self._add(op)

    def _add(self, op: Op) -> None:
        divergence, loops = self.divergence, self.divergence.aliases.control.loops_around(op)
        times = math.prod(map(self._repeats, loops))
        work = self._of(op) * times * (_WITHOUT_VECTORS if self._is_short(op) else 1)
        if isinstance(op, ops.ListAppend):
            self.listed += times * sum(self._bytes(x) for x in op.row if x in divergence.varying)
        if op not in divergence.statements and op not in divergence.serial:
            self.uniform += work if isinstance(op, (ops.Kernel, ops.Gufunc)) or is_costly(op) else 0
            return
        self.has_inner_loop |= bool(loops)
        self.needs_rows |= (op in divergence.serial or isinstance(op, ops.Gufunc)) and self._needs_rows(op)
        if isinstance(op, ops.NewArray):
            self.largest = max(self.largest, self._bytes(op.result))
        if is_shared(op, divergence):
            self.shared += work
        elif op in divergence.serial:  # a branch is often a rare remedy, but a loop is not
            self.serial += work if any(isinstance(inner, ops.AnyLoop) for inner in statements([op])) else 0
        else:
            self.short += work * self._is_short(op)
            self.long += work * (not self._is_short(op))
            self.traffic += work * (self._bytes(op.output) if isinstance(op, ops.Kernel) else 8)

    def _bytes(self, value: Value) -> float:
        if not isinstance(value.type, ArrayType):
            return value.scalar_type.itemsize
        return math.prod(map(self.size, _shape(value))) * value.type.element.itemsize

    def _needs_rows(self, op: Op) -> bool:
        """Whether it does more with the lane of an array than load and store its elements."""
        arrays = {x for x in free_values([op]) if x in self.divergence.varying and isinstance(x.type, ArrayType)}
        others = (x for x in statements([op]) if not isinstance(x, (ops.Load, ops.Store, ops.Fill, ops.Dim)))
        return not arrays.isdisjoint([*self.divergence.scattered, *(x for other in others for x in other.operands)])

    def _repeats(self, op: Op) -> float:
        return _WHILE_ITERATIONS if isinstance(op, ops.Loop) else math.prod(map(self.size, repeats(op)))

    def _of(self, op: Op) -> float:
        if isinstance(op, ops.Gufunc):
            return math.prod(map(self.size, {x for array in op.operands for x in _shape(array)}))
        if op.region is None:
            return kernel_cost(op) if isinstance(op, (ops.ScalarOp, ops.Load, ops.Store)) else 0
        return 0 if is_check(op) else self._repeats(op) * sum(map(self._of, op.region.ops))

    def _is_short(self, op: Op) -> bool:
        if not isinstance(op, ops.Kernel) or not op.sizes:
            return not isinstance(op, ops.Gufunc)
        last = -1 if isinstance(op, ops.Reduce) else op.output.array_type.order[-1]
        lengths = [op.sizes[last], *(inner.sizes[-1] for inner in op.body.ops if isinstance(inner, ops.Reduce))]
        return max(map(self.size, lengths)) < _SHORT


def _shape(array: Value) -> list[Value]:
    return ArrayBuilder(Region()).shape(array)


def choose(divergence: Divergence, stacks: Stacks, size: Callable[[Value], float], must_batch: bool) -> Plan | None:
    """None if the plain loop is as good."""
    results = {x.op for x in stacks.results if x.made_by(ops.Map)}
    if not divergence.serial and divergence.statements <= results:
        return Plan(None, False)  # it needs no memory but that of the results
    work, count = _Work(divergence, size), stacks.count
    varying = work.short + work.long + work.serial + work.shared
    has_products, typical = work.shared * _GAIN_OF_BLAS > varying, work.traffic / max(work.short + work.long, 1)
    is_innermost = work.short > work.long + work.shared and not work.needs_rows
    cached = GENERIC.l2_cache / (max(typical, 1) * _LIVE_ARRAYS)
    fills_vectors = work.serial < work.short + work.long and (is_innermost or cached >= _FEW_LANES)
    if not (must_batch or has_products or fills_vectors or work.uniform * _FEW_LANES > varying):
        return None
    least = _MANY_LANES // 2 if has_products else _INNERMOST_LANES if is_innermost else _FEW_LANES
    if work.has_inner_loop and not work.needs_rows:  # threads can only share such work by strips
        cached = min(cached, count.high / _FEW_LANES)
    width = min(max(cached, least), _MANY_LANES, max(_MOST_BYTES / (work.largest + work.listed), 1))
    return Plan(_even(count, 1 << int(math.log2(width))), is_innermost)


def _even(count: Value, width: int) -> int:
    """About this width, but if possible one that divides the count, so that all strips have constant sizes."""
    if (total := known(count)) is None:
        return width
    if total <= width * 3 // 2:
        return max(int(total), 1)
    fitting = (other for other in range(width * 3 // 4 + 1, width * 2) if not total % other)
    return min(fitting, key=lambda other: (other % 2, abs(other - width)), default=width)

"""Decides which axes run in vectors and how wide, and which reductions stream through memory."""

from __future__ import annotations

import enum
import math
from typing import NamedTuple

from jitfront.codegen.llvm.kernels.plan import Access, Plan, region_of, yielded
from jitfront.codegen.llvm.kernels.totals import keeps_order
from jitfront.codegen.llvm.scalars import cost, has_vector_form
from jitfront.ir.graph import Op, Value
from jitfront.ir.types import BOOL, I64

SHORT = 8  # a reduction with fewer elements is not worth vectors of its own
LONG = 256  # elements, from which a reduction is too costly to repeat, or a column leaves the cache
_HEAVY = 20  # the cost from which an operation dwarfs a test before each load
_LONG_BODY = 40  # operations, from which a body keeps the CPU busy with one register per value
_GATHER = 1.5  # the cost of one lane of a scattered access
_ROWS_IN_REGISTERS = 16  # a reduction across more rows than the prefetcher follows is streamed
JAM = 4
_WORTH_JAMMING, _JAMMED_COST, _STAYS_IN_CACHE = 1 << 16, 16, 1 << 15
_HALF_LINE, _OUTGROWS_ANY_CACHE = 32, 1 << 26  # bytes
_ENDLESS = 1 << 28  # elements
_NO_WRAP = 2**62

ORDERS = ("less", "less_equal", "greater", "greater_equal")
_CONTINUOUS = ("add", "subtract", "negative", "bounded", "select", "invert", "bitwise_and", "bitwise_or")


class Motion(enum.Enum):
    """How an address moves from one lane to the next."""

    FORWARD = enum.auto()  # by one element
    BACKWARD = enum.auto()
    LIKELY_FORWARD = enum.auto()  # by a stride that only the launch knows
    PIECEWISE = enum.auto()  # linearly, between the few places where it wraps or is clamped
    STRIDED = enum.auto()
    INDEXED = enum.auto()


class Vectors(NamedTuple):
    """The loops that cover an axis: one per width, widest first, and a scalar one for the rest.

    A `heavy` body is written only once instead: it tests each access, and repeats a lane to fill the last vector.
    """

    widths: tuple[int, ...]
    heavy: bool


class Schedule:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.vectors: dict[Value, Vectors] = {}
        self._piecewise: dict[tuple[Value, Value], bool] = {}
        for kernel in (plan.kernel, *reversed(plan.reduces)):
            if plan.axes[kernel] and not self.runs_in_lanes(kernel) and not keeps_order(kernel):
                axis = plan.axes[kernel][-1]
                if not self._better_inside(axis) and (vectors := self._vectors(kernel, axis)):
                    self.vectors[axis] = vectors
        self.bypasses_cache = self._bypasses_cache()
        self.jammed = self._rows_to_jam() if self.bypasses_cache else self._axis_to_jam()
        self.streamed = [op for op in plan.reduces if self._streams(op) and not self._is_jammed_in_cache(op)]

    def runs_in_lanes(self, reduce: Op) -> bool:
        """Whether each lane of an outer axis has a reduction of its own."""
        return reduce is not self.plan.kernel and not self.plan.needs[reduce.result].isdisjoint(self.vectors)

    def copies(self, reduce: Op) -> int:
        """How many totals it keeps side by side: one for each index that the jammed axis is at."""
        return JAM if reduce is not self.plan.kernel and self.jammed in self.plan.needs[reduce.result] else 1

    def split_axes(self, reduce: Op) -> tuple[list[Value], list[Value]]:
        """Its outer axes, and the inner ones that are short enough to need no care for rounding."""
        axes, cut = self.plan.axes[reduce], len(self.plan.axes[reduce])
        while self.runs_in_lanes(reduce) and not keeps_order(reduce) and cut > 1:
            if sum(self.plan.most[axis] for axis in axes[cut - 1 :]) > SHORT:
                break
            cut -= 1
        return axes[:cut], axes[cut:]

    def reduces_before(self, axis: Value) -> bool:
        """Whether a long reduction runs outside the loop over one of the kernel's own axes."""
        plan, axes = self.plan, self.plan.axes[self.plan.kernel]
        within = set(plan.size).difference(axes[: axes.index(axis)])
        return any(plan.needs[op.result].isdisjoint(within) and self.most_elements(op) > LONG for op in plan.reduces)

    def most_elements(self, reduce: Op) -> int:
        return math.prod(self.plan.most[axis] for axis in self.plan.axes[reduce])

    def polls(self, reduce: Op) -> bool:
        """Whether it looks for Ctrl-C between its rows. A chunk may be long, or far slower than its estimate."""
        return len(self.plan.axes[reduce]) > 1 and self.most_elements(reduce) >= _ENDLESS

    def reads_in_parts(self, axis: Value, count: int) -> bool:
        """Whether a `reduce` over one huge row reads several parts at once, which keeps more reads under way."""
        plan, vectors = self.plan, self.vectors.get(axis)
        if plan.kernel.name != "reduce" or plan.axes[plan.kernel] != [axis] or plan.reduces:
            return False
        if not vectors or vectors.heavy or count != vectors.widths[0]:
            return False
        itemsizes = sum(load.element.itemsize for load in plan.loads.values() if self.motion(load, axis))
        return (plan.size[axis].number or 0) * itemsizes >= _OUTGROWS_ANY_CACHE

    def last_vectors(self, axis: Value, length: int) -> list[int]:
        """The widths of the vectors that finish a light loop of a known length, in place of a scalar tail."""
        widest = self.vectors[axis].widths[0]
        rest, widths = length if length <= 2 * widest else length % widest, []
        while rest:
            # LLVM takes a vector of an odd width apart to carry it around a loop.
            widths.append(rest if rest <= 4 or not self._reduces_along(axis) else 1 << rest.bit_length() - 1)
            rest -= widths[-1]
        return widths

    def motion(self, access: Access, axis: Value) -> Motion | None:
        moving = [term for term in access.address.terms if axis in self.plan.needs[term]]
        if not moving:
            return None
        if moving != [axis]:
            smooth = all(term in access.along_rows and self._is_piecewise(term, axis) for term in moving)
            return Motion.PIECEWISE if smooth else Motion.INDEXED
        stride, itemsize = access.address.terms[axis].number, access.element.itemsize
        if stride is None:
            return Motion.LIKELY_FORWARD if axis in access.along_rows else Motion.STRIDED
        return {itemsize: Motion.FORWARD, -itemsize: Motion.BACKWARD}.get(stride, Motion.STRIDED)

    def _is_piecewise(self, value: Value, axis: Value) -> bool:
        if value is axis or axis not in self.plan.needs_of(value):
            return True
        if (value, axis) not in self._piecewise:
            op = value.op
            assert op is not None
            self._piecewise[value, axis] = self._keeps_pieces(op, axis) and all(
                self._is_piecewise(operand, axis) for operand in op.operands
            )
        return self._piecewise[value, axis]

    def _keeps_pieces(self, op: Op, axis: Value) -> bool:
        if not all(x.type in (I64, BOOL) for x in op.operands):
            return False
        if op.name in _CONTINUOUS:
            logical = op.name in ("invert", "bitwise_and", "bitwise_or")
            return op.name == "select" or op.result.type is (BOOL if logical else I64)
        if op.operands[0].type is BOOL:
            return False
        varying = [axis in self.plan.needs_of(x) for x in op.operands]
        exact = all(-_NO_WRAP < x.low and x.high < _NO_WRAP for x in op.operands)
        match op.name:
            case "multiply":
                return not all(varying)
            case "stretch":
                return not varying[1]
            case "remainder":
                return exact and not varying[1]
        return exact and op.name in (*ORDERS, "minimum", "maximum")

    def _is_scattered(self, access: Access, axis: Value) -> bool:
        return self.motion(access, axis) in (Motion.STRIDED, Motion.INDEXED)

    def _reduces_along(self, axis: Value) -> list[Op]:
        plan = self.plan
        return [op for op in plan.reduces if axis in plan.needs[op.result] and self.most_elements(op) >= SHORT]

    def _better_inside(self, axis: Value) -> bool:
        """Whether the vectors are better spent on the axis of a nested reduction."""
        for reduce in self._reduces_along(axis):
            loads = [self.plan.loads[op] for op in region_of(reduce).walk() if op in self.plan.loads]
            inner = self.plan.axes[reduce][-1]
            outside, inside = (sum(self._is_scattered(load, x) for load in loads) for x in (axis, inner))
            if inside <= outside and (outside or self.plan.most[axis] < min(SHORT, self.plan.most[inner])):
                return True
        return False

    def _vectors(self, kernel: Op, axis: Value) -> Vectors | None:
        plan = self.plan
        ops = [op for op in plan.ops if axis in plan.needs[op.result] and op.name != "load"]
        accesses = [access for access in plan.accesses if self.motion(access, axis)]
        types = [yielded(kernel).scalar_type, *(access.element for access in accesses)]
        types += [op.result.scalar_type for op in ops if op.result.type is not I64]
        register = 32 if plan.host.target.has("avx") else 16
        # A complex number has a vector for each part, but only AVX-512 has the registers for two wide ones.
        by_parts = plan.host.target.has("avx512f") and kernel.name != "reduce"
        itemsize = max((type.real if by_parts else type).itemsize for type in types)
        lanes = max(register // itemsize, 2)
        scattered = sum(self._is_scattered(access, axis) for access in accesses)

        # A scalar loop also pays for counting, and a scalar reduction waits for each step in turn.
        waits = kernel.name == "reduce" or self._reduces_along(axis)
        as_scalars = sum(map(cost, ops)) + len(accesses) + (4 if waits else 1)
        in_lanes = sum(cost(op) / lanes if has_vector_form(op) else cost(op) + 2 for op in ops)
        in_lanes += scattered * _GATHER + (len(accesses) - scattered) / lanes
        if in_lanes > 0.8 * as_scalars:
            return None

        heavy = any(cost(op) >= _HEAVY for op in ops)
        if len(ops) > _LONG_BODY or not all(map(has_vector_form, ops)):
            return Vectors((lanes,), heavy)
        if scattered:
            return Vectors((min(2 * lanes, 8),), heavy)
        is_long_chain = sum(cost(op) >= _HEAVY for op in ops) > 1 and len(plan.size) == 1 and plan.most[axis] > LONG
        if is_long_chain and plan.host.target.has("avx512f") and all(type.kind != "c" for type in types):
            return Vectors((min(4 * lanes, 64),), heavy)  # two registers, so that one is busy while the other waits
        if kernel.name == "reduce" and not heavy:
            return Vectors((min(4 * lanes, 64), min(lanes, 16)), heavy)
        return Vectors((2 * lanes, lanes // 2) if lanes > 8 and not heavy else (2 * lanes,), heavy)

    def _axis_to_jam(self) -> Value | None:
        """Reducing for several indices of a kept axis at once shares loads, and hides the wait for each addition."""
        plan = self.plan
        kept = [axis for axis in plan.axes[plan.kernel] if axis not in self.vectors]
        long = [op for op in plan.reduces if self.most_elements(op) >= SHORT]
        if plan.destination is None or not kept or len(long) != 1 or plan.most[axis := kept[-1]] < JAM:
            return None
        (reduce,), repeated = long, (op for op in plan.ops if axis in plan.needs[op.result])
        if axis not in plan.needs[reduce.result] or reduce.result.scalar_type.kind in "bc":
            return None
        if sum(map(cost, repeated)) > _JAMMED_COST or plan.work()[1] < _WORTH_JAMMING:
            return None
        loads = [op for op in region_of(reduce).walk() if op in plan.loads]
        if any(self._is_scattered(plan.loads[op], x) for op in loads for x in self.vectors):
            return None
        is_shared = [axis not in needs for op in loads if (needs := plan.needs[op.result]) & self.vectors.keys()]
        return axis if (all if self._streams(reduce) else any)(is_shared) else None

    def _is_jammed_in_cache(self, reduce: Op) -> bool:
        elements = self.most_elements(reduce) * self.plan.most[self.plan.axes[self.plan.kernel][-1]]
        return self.jammed is not None and (self.copies(reduce) == 1 or elements <= _STAYS_IN_CACHE)

    def _bypasses_cache(self) -> bool:
        """Whether it overwrites so much that fetching the old contents, as an ordinary store does, is only a waste."""
        plan, axes, destination = self.plan, self.plan.axes[self.plan.kernel], self.plan.destination
        if plan.kernel.name != "fill" or plan.reduces or not axes or not plan.host.target.has("sse2"):
            return False
        assert destination is not None
        if destination.array.made_by("alloc", "map"):  # the system may just have cleared its pages, through the cache
            return False
        vectors, element = self.vectors.get(axes[-1]), destination.element
        if not vectors or vectors.heavy or element.kind == "c" or vectors.widths[0] * element.itemsize < _HALF_LINE:
            return False
        if any(load.array is destination.array or self._is_scattered(load, axes[-1]) for load in plan.loads.values()):
            return False
        *rows, row = (plan.size[axis].number or 0 for axis in axes)
        is_large = row >= LONG and math.prod(rows) * row * element.itemsize >= _OUTGROWS_ANY_CACHE
        return is_large and self.motion(destination, axes[-1]) is Motion.FORWARD

    def _rows_to_jam(self) -> Value | None:
        """Several rows at once keep more reads from memory under way. They must all be aligned where the first is."""
        plan, destination, (*outer, last) = self.plan, self.plan.destination, self.plan.axes[self.plan.kernel]
        assert destination is not None
        itemsize, strides = destination.element.itemsize, [x.number for x in plan.strided(destination.array).strides]
        if any(x is None or (x != itemsize and x % (self.vectors[last].widths[0] * itemsize)) for x in strides):
            return None
        fits = strides.count(itemsize) == 1 and len(plan.ops) <= _JAMMED_COST
        return outer[-1] if fits and outer and plan.most[outer[-1]] >= JAM else None

    def _streams(self, reduce: Op) -> bool:
        plan, kept = self.plan, self.plan.axes[self.plan.kernel]
        if plan.destination is None or not self.runs_in_lanes(reduce) or not plan.needs[reduce.result] <= set(kept):
            return False
        columns = plan.most[kept[-1]]
        return self.last_vectors(kept[-1], columns) != [columns] and self.most_elements(reduce) > _ROWS_IN_REGISTERS

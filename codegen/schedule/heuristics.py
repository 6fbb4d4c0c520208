"""Chooses the steps of a kernel's schedule for a target."""

from __future__ import annotations

from jitfront.codegen.schedule.accumulators import BLOCK, keeps_order
from jitfront.codegen.schedule.addresses import Motion
from jitfront.codegen.schedule.builder import ZERO
from jitfront.codegen.schedule.plan import KernelPlan
from jitfront.codegen.schedule.steps import SHORT, Action, Schedule
from jitfront.ir import ops
from jitfront.ir.analysis.cost import LONG_WORK, has_vector_form, kernel_cost
from jitfront.ir.arrays import underlying
from jitfront.ir.builder import FALSE, TRUE, as_value, known
from jitfront.ir.graph import Op, Value
from jitfront.ir.target import SHARED_FROM, Target
from jitfront.ir.types import BOOL, I64

MOST_LANES = 64  # a multiple of every width
ENOUGH_CHUNKS = 16  # an axis that gives as many is split, whatever the axes inside it would give
LONG = 256  # elements, from which a reduction is too costly to repeat, or a column leaves the cache
JAM = 4
_HEAVY = 20  # the cost from which an operation dwarfs a test before each load
_LONG_BODY = 40  # operations, from which a body keeps the CPU busy with one register per value
_GATHER = 1.5  # the cost of one lane of a scattered access
_WORTH_JAMMING, _JAMMED_COST, _UNROLLED_COST = 1 << 16, 16, 64
_INTERLEAVED_COST = 384  # of all the copies of a term, past which they only cost compile time
_STREAMS = 8  # how many rows, or parts of a huge one, are read side by side
_TILE_COLUMNS, _TILE_ROWS = 64, 16  # that a transposing kernel walks down side by side; and that a chunk has at least
_STAYS_IN_CACHE, _OUTGROWS_CACHE = 0.5, 1  # as parts of the second cache
_ENDLESS = 1 << 28  # elements


def choose_schedule(plan: KernelPlan, target: Target) -> Schedule:
    return _Scheduler(plan, target).run()


class _Scheduler:
    def __init__(self, plan: KernelPlan, target: Target) -> None:
        self.plan, self.target, self.schedule = plan, target, Schedule(plan, target)
        self.axes, self.vectors = plan.axes[plan.kernel], self.schedule[Action.VECTORISE]

    def run(self) -> Schedule:
        plan, schedule = self.plan, self.schedule
        for axis, is_certain in plan.collapsed.items():
            schedule.add(Action.COLLAPSE if is_certain else Action.TRY_COLLAPSE, axis)
        for kernel in (plan.kernel, *reversed(plan.reduces)):
            if plan.axes[kernel] and not schedule.runs_in_lanes(kernel) and not keeps_order(kernel):
                self._vectorise(kernel, plan.axes[kernel][-1])
        if (is_huge := self._bypasses_cache()) != FALSE:
            schedule.is_huge = is_huge
            schedule.add(Action.NONTEMPORAL, self.axes[-1])
        if jammed := self._rows_to_jam() if schedule[Action.NONTEMPORAL] else self._axis_to_jam():
            schedule.add(Action.UNROLL_AND_JAM, jammed, JAM)
        for reduce in plan.reduces:
            self._stream(reduce)
            self._unroll(reduce)
            self._poll(reduce)
        if isinstance(plan.kernel, ops.Reduce):
            self._read_in_parts(plan.kernel)
            self._poll(plan.kernel)
        elif len(self.axes) > 1:
            self._tile()
        self._parallelise()
        return schedule

    def _loads_in(self, reduce: ops.Reduce) -> list[Op]:
        return [op for op in reduce.body.walk() if op in self.plan.loads]

    def _cost_of_term(self, reduce: ops.Reduce) -> int:
        return sum(map(kernel_cost, set(reduce.body.walk()).intersection(self.plan.ops)))

    def _reduces_before(self, axis: Value) -> bool:
        """Whether a long reduction runs outside the loop over one of the kernel's own axes."""
        plan, within = self.plan, set(self.plan.size).difference(self.axes[: self.axes.index(axis)])
        return any(plan.needs[op.result].isdisjoint(within) and plan.most_elements(op) > LONG for op in plan.reduces)

    # Vectors

    def _vectorise(self, kernel: ops.Kernel, axis: Value) -> None:
        if self._better_inside(axis):
            return
        plan, target, reduces = self.plan, self.target, isinstance(kernel, ops.Reduce)
        body = [op for op in plan.ops if axis in plan.needs[op.result] and op not in plan.loads]
        accesses = [access for access in plan.accesses if plan.motion(access, axis)]
        types = [kernel.yielded.scalar_type, *(access.element for access in accesses)]
        types += [op.result.scalar_type for op in body if op.result.type is not I64]
        if any(type.kind == "V" for type in types):  # there are no vectors of records
            return
        # A complex number has a vector for each part, which takes many registers if both are full.
        by_parts = target.many_registers and not reduces
        itemsize = max((type.real if by_parts else type).itemsize for type in types)
        lanes = max(target.vector_bytes // itemsize, 2)
        costs, scattered = [kernel_cost(op) for op in body], sum(plan.is_scattered(access, axis) for access in accesses)

        # A scalar loop also pays for counting, and a scalar reduction waits for each step in turn.
        as_scalars = sum(costs) + len(accesses) + (4 if reduces or self.schedule.long_reduces_along(axis) else 1)
        in_lanes = sum(each / lanes if has_vector_form(op) else each + 2 for op, each in zip(body, costs))
        in_lanes += scattered * _GATHER + (len(accesses) - scattered) / lanes
        if in_lanes > 0.8 * as_scalars:
            return

        heavy = sum(each >= _HEAVY for each in costs)
        is_long_chain = heavy > 1 and len(plan.size) == 1 and plan.most[axis] > LONG
        if len(body) > _LONG_BODY or not all(map(has_vector_form, body)):
            width, tail = lanes, 0
        elif scattered:
            width, tail = min(2 * lanes, 8), 0
        elif is_long_chain and target.many_registers and all(type.kind != "c" for type in types):
            width, tail = 4 * lanes, 0  # so that one register is busy while another waits
        elif reduces and not heavy:
            width, tail = 4 * lanes, min(lanes, 16)
        else:
            width, tail = 2 * lanes, lanes // 2 if lanes > 8 else 0
        self.schedule.add(Action.VECTORISE, axis, min(width, MOST_LANES))
        if heavy:
            self.schedule.add(Action.PREDICATE, axis)
            return
        if not reduces and known(plan.size[axis]) is None and plan.divisor[axis] % width:
            if not self._reads_destination():
                self.schedule.add(Action.SHIFT_INWARDS, axis)
            elif width > lanes and not plan.reduces:
                tail = tail or lanes
        if tail:
            self.schedule.add(Action.VECTORISE_TAIL, axis, tail)

    def _reads_destination(self) -> bool:
        """Then an element that is computed twice may differ the second time."""
        kernel, may_alias = self.plan.kernel, self.plan.parameters.surroundings.may_alias
        loaded = (load.array for load in self.plan.loads.values())
        return isinstance(kernel, ops.Fill) and any(may_alias(array, underlying(kernel.array)) for array in loaded)

    def _better_inside(self, axis: Value) -> bool:
        """Whether the vectors are better spent on the axis of a nested reduction."""
        plan = self.plan
        for reduce in self.schedule.long_reduces_along(axis):
            loads, inner = [plan.loads[op] for op in self._loads_in(reduce)], plan.axes[reduce][-1]
            outside, inside = (sum(plan.is_scattered(load, x) for load in loads) for x in (axis, inner))
            if inside <= outside and (outside or plan.most[axis] < min(SHORT, plan.most[inner])):
                return True
        return False

    def _has_light_vectors(self, axis: Value) -> bool:
        return axis in self.vectors and axis not in self.schedule[Action.PREDICATE]

    # Stores past the cache

    def _bypasses_cache(self) -> Value:
        """Whether it overwrites so much that fetching the old contents, as an ordinary store does, is only a waste."""
        plan, target, destination = self.plan, self.target, self.plan.destination
        if destination is None or plan.reduces or not self.axes or not target.nontemporal_stores:
            return FALSE
        if isinstance(destination.array.op, (ops.Alloc, ops.Map)):  # its pages may just have been cleared in the cache
            return FALSE
        last, itemsize = self.axes[-1], destination.element.itemsize
        if not self._has_light_vectors(last) or 2 * self.vectors[last] * itemsize < target.cache_line:
            return FALSE
        if any(load.array is destination.array or plan.is_scattered(load, last) for load in plan.loads.values()):
            return FALSE
        if destination.element.kind == "c" or plan.motion(destination, last) is not Motion.FORWARD:
            return FALSE
        return plan.builder.all(plan.builder.at_least(plan.size[last], LONG), self._fills_last_cache(itemsize))

    def _fills_last_cache(self, itemsize: int) -> Value:
        """Whether the kernel's elements do, at so many bytes each. The launch decides that for symbolic sizes."""
        plan, cache = self.plan, self.target.last_cache
        if plan.most_elements(plan.kernel) * itemsize < cache:
            return FALSE
        return plan.builder.at_least(plan.builder.product(plan.size[axis] for axis in self.axes), -(-cache // itemsize))

    def _rows_to_jam(self) -> Value | None:
        """Several rows at once keep more reads from memory under way. They must all be aligned where the first is."""
        plan, destination, (*outer, last) = self.plan, self.plan.destination, self.axes
        assert destination is not None
        itemsize = destination.element.itemsize
        strides = [known(stride) for stride in plan.parameters.layout(destination.array).strides]
        if self.schedule.is_huge != TRUE or any(
            x is None or (x != itemsize and x % (self.vectors[last] * itemsize)) for x in strides
        ):
            return None
        fits = strides.count(itemsize) == 1 and len(plan.ops) <= _JAMMED_COST
        return outer[-1] if fits and outer and plan.most[outer[-1]] >= JAM else None

    # Reductions

    def _axis_to_jam(self) -> Value | None:
        """Reducing for several indices of a kept axis at once shares loads, and hides the wait for each addition."""
        plan, kept = self.plan, [axis for axis in self.axes if axis not in self.vectors]
        long = [op for op in plan.reduces if plan.most_elements(op) >= SHORT]
        if plan.destination is None or not kept or len(long) != 1 or plan.most[axis := kept[-1]] < JAM:
            return None
        (reduce,), repeated = long, (op for op in plan.ops if axis in plan.needs[op.result])
        if axis not in plan.needs[reduce.result] or reduce.result.scalar_type.kind in "bc":
            return None
        if sum(map(kernel_cost, repeated)) > _JAMMED_COST or plan.most_work < _WORTH_JAMMING:
            return None
        loads = self._loads_in(reduce)
        if any(plan.is_scattered(plan.loads[op], x) for op in loads for x in self.vectors):
            return None
        is_shared = [axis not in needs for op in loads if (needs := plan.needs[op.result]) & self.vectors.keys()]
        pays = all(is_shared) if self._reads_many_rows(reduce) else any(is_shared)
        return axis if pays else None

    def _reads_many_rows(self, reduce: ops.Reduce) -> bool:
        """Whether it would walk down more rows than the prefetcher follows, for one vector after another."""
        plan, schedule = self.plan, self.schedule
        if plan.destination is None or not schedule.runs_in_lanes(reduce) or plan.needs[reduce.result] - set(self.axes):
            return False
        columns = plan.most[self.axes[-1]]
        is_one_vector = schedule.last_vectors(self.axes[-1], columns) == [columns]
        return not is_one_vector and plan.most_elements(reduce) > self.target.prefetched_rows

    def _stream(self, reduce: ops.Reduce) -> None:
        if not self._reads_many_rows(reduce):
            return
        plan, schedule, kept, copies = self.plan, self.schedule, self.axes[-1], self.schedule.copies(reduce)
        stays_in_cache = 8 * plan.most_elements(reduce) * plan.most[kept] <= _STAYS_IN_CACHE * self.target.l2_cache
        if schedule.jammed is not None and (copies == 1 or stays_in_cache):
            return
        if kept not in schedule[Action.STRIP_MINE]:  # the totals, of up to 16 bytes, take half of the first cache
            schedule.add(Action.STRIP_MINE, kept, max(self.target.l1_cache // 32 // MOST_LANES, 1) * MOST_LANES)
        terms = plan.builder.product(plan.size[axis] for axis in plan.axes[reduce])
        schedule.streams = plan.builder.any(schedule.streams, plan.builder.greater(terms, self.target.prefetched_rows))
        rows = _STREAMS if copies == 1 else BLOCK  # more totals take longer to update
        schedule.add(Action.STREAM, plan.axes[reduce][-1], rows)
        term = self._cost_of_term(reduce)
        if _STREAMS * term <= _UNROLLED_COST and rows * copies * term <= _INTERLEAVED_COST:
            schedule.add(Action.INTERLEAVE, plan.axes[reduce][-1], rows)

    def _unroll(self, reduce: ops.Reduce) -> None:
        if self.schedule.runs_in_lanes(reduce):
            outer, short = self.schedule.split_axes(reduce)
            total = self._cost_of_term(reduce) * self.schedule.copies(reduce)
            for axis in reversed([*outer[-1:], *short]):
                total *= self.plan.most[axis]
                if total <= _UNROLLED_COST and known(self.plan.size[axis]):
                    self.schedule.add(Action.UNROLL, axis)

    def _read_in_parts(self, reduce: ops.Reduce) -> None:
        """Reading several parts of one huge row at once keeps more reads under way. But `any` and `all` stop early."""
        plan = self.plan
        if len(self.axes) != 1 or plan.reduces or reduce.result.type is BOOL:
            return
        (axis,) = self.axes
        itemsizes = sum(load.element.itemsize for load in plan.loads.values() if plan.motion(load, axis))
        is_light = self._has_light_vectors(axis) and _STREAMS * self._cost_of_term(reduce) <= _UNROLLED_COST
        if is_light and (is_huge := self._fills_last_cache(itemsizes)) != FALSE:
            self.schedule.is_huge = is_huge
            self.schedule.add(Action.INTERLEAVE, axis, _STREAMS)

    def _poll(self, reduce: ops.Reduce) -> None:
        """One chunk of a reduction may be long, or far slower than its estimate."""
        if self.plan.most_elements(reduce) >= _ENDLESS:
            outer, _ = self.schedule.split_axes(reduce)
            for axis in outer[:-1]:
                self.schedule.add(Action.POLL, axis)

    # Tiles and threads

    def _tile(self) -> None:
        if self.plan.reduces:
            self.schedule.tile = self._rows_in_cache()
        elif self._transposes():
            self.schedule.tile = as_value(_TILE_COLUMNS)
        if self.schedule.tile is not None:
            self.schedule.add(Action.TILE, self.axes[-1], known(self.schedule.tile) or 0)

    def _transposes(self) -> bool:
        """Whether a load walks down long columns, whose cache lines the next rows of the result will want."""
        plan, (*outer, last) = self.plan, self.axes
        strided = (load.along_rows for load in plan.loads.values() if plan.motion(load, last) is Motion.STRIDED)
        return plan.most[last] > LONG and any(last not in rows and rows.intersection(outer) for rows in strided)

    def _rows_in_cache(self) -> Value | None:
        """Where each row of the result reduces every row of one large array, as many of those as the cache holds."""
        plan, builder, (*_, outer, last) = self.plan, self.plan.builder, self.axes
        if last in self.vectors or self._reduces_before(last):
            return None
        row, most = ZERO, 0
        for reduce in plan.reduces:
            for load in filter(plan.loads.__contains__, reduce.body.ops):
                if plan.needs[load.result] & {outer, last} == {last}:
                    itemsize = plan.loads[load].element.itemsize
                    row = builder.add(row, builder.product([itemsize, *(plan.size[x] for x in plan.axes[reduce])]))
                    most += itemsize * plan.most_elements(reduce) * plan.most[last]
        if most <= _OUTGROWS_CACHE * self.target.l2_cache:
            return None
        cached = builder.multiply(builder.divide_up(self.target.l1_cache // JAM, builder.maximum(row, 1)), JAM)
        # The other operand is then read once per tile, which is no gain if it is the larger.
        width = builder.select(builder.at_most(plan.size[outer], plan.size[last]), cached, plan.size[last])
        return None if width == plan.size[last] else width

    def _parallelise(self) -> None:
        """A kernel that keeps its order runs on one thread, and is cut only so that Ctrl-C can end it."""
        plan, schedule, in_order = self.plan, self.schedule, keeps_order(self.plan.kernel)
        if plan.most_work < (LONG_WORK if in_order else SHARED_FROM):
            return
        for axis in self.axes[:1] if in_order else self.axes:
            if self._reduces_before(axis):  # each chunk would do that again
                break
            grain = MOST_LANES if axis in self.vectors else schedule[Action.UNROLL_AND_JAM].get(axis, 1)
            if schedule.tile is not None and axis is self.axes[-2]:
                grain = _TILE_ROWS
            if plan.most[axis] > grain:
                schedule.add(Action.PARALLELISE, axis, grain)
            if (known(plan.size[axis]) or 0) >= max(ENOUGH_CHUNKS, (known(plan.work) or 0) // LONG_WORK) * grain:
                break

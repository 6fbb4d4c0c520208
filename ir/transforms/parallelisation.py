"""Marks the outermost `for` loops whose iterations can run on several threads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from jitfront.ir import ops
from jitfront.ir.analysis.cost import most_work
from jitfront.ir.analysis.dependence import Access, DependenceAnalysis, accesses
from jitfront.ir.builder import FALSE, as_value, constant
from jitfront.ir.graph import Graph, Op, Region, Value
from jitfront.ir.ranges import Affine
from jitfront.ir.structure import is_check, statements, usual_statements
from jitfront.ir.transforms.analyses import Analyses
from jitfront.ir.transforms.strip_mining import StripRebuilder
from jitfront.ir.types import F64, I64, MAX_SIZE, ArrayType, ListType, ScalarType

_LEAST_WORK, _WORTH_SAVING = 1 << 17, 1 << 21
_MOST_ITERATIONS = 1 << 56
_FEW_ITERATIONS = 8  # which leave the threads to large kernels inside
_STRIPS = 16  # so that a sixteenth of what is written is saved at a time, or more if that still fits the cache

_ON_ARRAYS = (ops.Kernel, ops.Alloc, ops.Alias, ops.Reshape, ops.Dim, ops.Stride, ops.Writeable, ops.Load, ops.Store)
_ON_LISTS = (ops.ListNew, ops.ListAppend, ops.ListGet, ops.ListSet, ops.ListLength, ops.ListTruncate)
_CONTROL = (ops.Block, ops.If, ops.AnyLoop, ops.Jump, ops.Failure, ops.DeferSignals, ops.ResumeSignals)

Footprint = list[Affine | None]
"""For each axis of an array, the one index that an iteration writes at. None stands for any."""


def parallelise_loops(analyses: Analyses) -> Graph | None:
    chosen: dict[Op, dict[Value, Footprint]] = {}  # with what has to be saved, if the loop can fail
    for loop in filter(_may_pay, analyses.all(ops.For)):
        dependences, control = analyses.dependences, analyses.aliases.control
        if control.ways_out[loop] or any(outer in chosen for outer in control.around[loop]):
            continue
        if not _needs_no_gil(loop, dependences) or not dependences.is_parallel(loop):
            continue
        if not _can_fail(loop.body):
            chosen[loop] = {}
        elif most_work(loop) >= _WORTH_SAVING and loop.count.high < _MOST_ITERATIONS:
            if footprints := _footprints(loop, dependences):
                chosen[loop] = footprints
    return _Paralleliser(analyses, chosen).edit(chosen) if chosen else None


def _may_pay(loop: ops.For) -> bool:
    if loop.results or loop.independent is not None or loop.count.high <= 1 or most_work(loop) < _LEAST_WORK:
        return False
    has_large_kernel = (isinstance(op, ops.Kernel) and most_work(op) >= _LEAST_WORK for op in statements(loop.body))
    return loop.count.high >= _FEW_ITERATIONS or not any(has_large_kernel)


def _is_optional(op: Op | None) -> bool:
    return isinstance(op, ops.Outdated) and op.optional


def _can_fail(region: Region) -> bool:
    return any(
        _can_fail(op.region) if op.region else isinstance(op, ops.Failure)
        for op in region.ops
        if not (isinstance(op, ops.If) and _is_optional(op.condition.op))
    )


def _needs_no_gil(loop: ops.For, dependences: DependenceAnalysis) -> bool:
    """Whether it needs no Python, and an iteration only counts references to the arrays and lists that it has made."""
    buffers, lists = dependences.aliases.buffers, [op.result for op in loop.body.walk() if isinstance(op, ops.ListNew)]
    private = dependences.made_in(loop.body.ops) | buffers(*lists)
    for op in usual_statements(loop.body):
        if not isinstance(op, (ops.ScalarOp, *_ON_ARRAYS, *_ON_LISTS, *_CONTROL)) and not _is_optional(op):
            return False
        may_copy = isinstance(op, ops.Reshape) and not op.array.array_type.c_contiguous
        for counted in op.operands if may_copy or isinstance(op, (ops.Jump, ops.AnyLoop, ops.ListOp)) else ():
            is_own = isinstance(counted.type, (ArrayType, ListType)) and not buffers(counted) & ~private
            if not (is_own or isinstance(counted.type, ScalarType)):
                return False
    return True


def _footprints(loop: ops.For, dependences: DependenceAnalysis) -> dict[Value, Footprint] | None:
    """Of the shared arrays that it writes. None unless each is about as small as what an iteration writes."""
    index, private = loop.index, dependences.made_in(loop.body.ops)
    writes: dict[Value, list[Access]] = defaultdict(list)
    for access in accesses([loop]):
        if access.writes and dependences.aliases.buffers(access.array) & ~private:
            writes[access.array].append(access)
    footprints: dict[Value, Footprint] = {}
    for array, found in writes.items():
        footprint = footprints[array] = []
        for forms in zip(*(access.indices for access in found)):
            inner = {x for form in forms if form for x in form.terms if x.serial > index.serial}
            if None in forms or not inner <= dependences.counts.keys():
                return None
            footprint.append(forms[0] if not inner and all(form == forms[0] for form in forms) else None)
        if array.serial > index.serial or not any(form and index in form.terms for form in footprint):
            return None
    return footprints


class _Paralleliser(StripRebuilder):
    """A loop that can fail is tried on threads, a strip at a time. A strip that fails is undone and run in order."""

    def __init__(self, analyses: Analyses, chosen: dict[Op, dict[Value, Footprint]]) -> None:
        super().__init__(analyses.graph)
        self.chosen, self.aliases, self.target = chosen, analyses.aliases, analyses.target
        self.failed: Region | None = None  # where a failure jumps to, while a strip is being tried

    def build(self, op: Op) -> Sequence[Value]:
        if self.failed is not None and isinstance(op, ops.Failure):
            self.builder.emit(ops.Break([], self.failed))
        elif _is_optional(op) and not self.chosen.keys().isdisjoint(self.aliases.control.around[op]):
            return [FALSE]
        elif op not in self.chosen or not isinstance(op, ops.For):
            return super().build(op)
        elif self.chosen[op]:
            self._in_strips(op)
        else:
            self.loop(op, [], self.value(op.count), independent=True)
        return []

    def branch(self, op: ops.If) -> None:
        if self.failed is not None and is_check(op):
            self.builder.emit(ops.Break([], self.failed))
        else:
            super().branch(op)

    def _in_strips(self, loop: ops.For) -> None:
        builder, count = self.builder, self.value(loop.count)
        work = builder.multiply(self.iteration_work(loop), builder.cast(count, F64))
        is_long = builder.at_least(work, constant(_WORTH_SAVING, F64))
        pays = builder.all(is_long, *(builder.writeable(self.new[array]) for array in self.chosen[loop]))
        most = builder.select(pays, self._strip_length(loop, count), count)
        with builder.block() as end:
            with builder.inside(Region([Value(I64)])) as strips:
                start = builder.bounded(strips.arguments[0], 0, count.high)
                length = builder.maximum(builder.minimum(most, builder.subtract(count, start)), 0)
                with builder.block() as done:
                    with builder.unless(builder.invert(pays)):
                        self._try(loop, start, length, done)
                    self.loop(loop, [], length, old_index=partial(builder.add, start))
                following = builder.add(start, length)
                with builder.when(builder.at_least(following, count)):
                    builder.emit(ops.Break([], end))
                builder.emit(ops.Continue([following], strips))
            builder.emit(ops.Loop([as_value(0)], strips))

    def _try(self, loop: ops.For, start: Value, length: Value, done: Region) -> None:
        """Run a strip on threads and jump to `done`, or else undo its writes."""
        builder = self.builder
        parts = {array: self._written_part(loop, array, start, length) for array in self.chosen[loop]}
        saved = {array: builder.copy_of(part) for array, part in parts.items() if not self._is_blank(array, loop)}
        with builder.block() as self.failed:
            self.loop(loop, [], length, independent=True, old_index=partial(builder.add, start))
            builder.emit(ops.Break([], done))
        self.failed = None
        for array, part in parts.items():
            if array in saved:
                builder.fill(part, partial(builder.load, saved[array]))
            else:
                builder.clear(part)

    def _is_blank(self, array: Value, loop: Op) -> bool:
        """Whether nothing has been written to it yet, so that zeros undo a strip."""
        aliases, made = self.aliases, array.made_by(ops.Alloc)
        return made is not None and aliases.last_write(aliases.buffers(array), loop) < aliases.control.position[made]

    def _written_part(self, loop: ops.For, old: Value, start: Value, length: Value) -> Value:
        """A view of all that a strip may write."""
        builder, array, starts, sizes = self.builder, self.new[old], [], []
        for form, size in zip(self.chosen[loop][old], builder.shape(array)):
            low, high = as_value(0), size
            if form is not None:
                last = builder.add(start, builder.subtract(length, 1))
                ends = [self.total_at(form, loop.index, index) for index in (start, last)]
                low = builder.maximum(builder.minimum(*ends), 0)
                high = builder.minimum(builder.add(builder.maximum(*ends), 1), size)
            starts.append(low)
            sizes.append(builder.bounded(builder.maximum(builder.subtract(high, low), 0), 0, MAX_SIZE))
        return builder.window(array, starts, sizes)

    def _strip_length(self, loop: Op, count: Value) -> Value:
        builder, saved_bytes = self.builder, as_value(1)  # per iteration
        for old, footprint in self.chosen[loop].items():
            whole_axes = [size for form, size in zip(footprint, builder.shape(self.new[old])) if form is None]
            itemsize = 0 if self._is_blank(old, loop) else old.array_type.element.itemsize
            saved_bytes = builder.add(saved_bytes, builder.multiply(builder.count(whole_axes), itemsize))
        cached = builder.apply("floor_divide", self.target.l2_cache, saved_bytes)
        return builder.maximum(cached, builder.add(builder.apply("floor_divide", count, _STRIPS), 1))

"""Marks the outermost `for` loops whose turns can run on several threads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from jitfront.ir.analysis.alias import AliasAnalysis
from jitfront.ir.analysis.cost import most_work
from jitfront.ir.analysis.dependence import Access, DependenceAnalysis, accesses
from jitfront.ir.arrays import View
from jitfront.ir.builder import FALSE, as_value, constant
from jitfront.ir.graph import Graph, Op, Region, Value
from jitfront.ir.ops import KERNELS
from jitfront.ir.ranges import Affine
from jitfront.ir.structure import FAILURES, SCALAR_OPS, body, is_check, statements, usual_statements
from jitfront.ir.transforms.dead_code import remove_dead_code
from jitfront.ir.transforms.rebuild import Rebuilder
from jitfront.ir.types import F64, I64, MAX_SIZE, ArrayType, ScalarType

_LEAST_WORK, _WORTH_SAVING = 1 << 17, 1 << 21
_MOST_TURNS = 1 << 56
_SLABS, _SMALL_SLAB = 16, 1 << 19  # what is saved is a sixteenth of what is written, or this many bytes
_FEW_TURNS = 8  # which leave the threads to large kernels inside

_WITHOUT_PYTHON = frozenset(
    (*SCALAR_OPS, *KERNELS, *FAILURES, "alloc", "view", "part", "sized", "reshape", "dim", "stride", "writeable")
) | {"load", "store", "block", "if", "loop", "for", "break", "continue", "defer_signals", "resume_signals"}

Box = list[Affine | None]
"""For each axis of an array, the one index that a turn writes at. None stands for any."""


def spread_loops(graph: Graph) -> Graph:
    candidates = [
        op
        for op in statements(graph.body)
        if op.name == "for" and not op.results and not op.attributes and _may_pay(op)
    ]
    if not candidates:
        return graph
    dependences = DependenceAnalysis(AliasAnalysis(graph.body))
    chosen: dict[Op, dict[Value, Box]] = {}
    for loop in candidates:
        if any(outer in chosen for outer in dependences.aliases.control.around[loop]):
            continue
        if not _needs_only_arrays(loop, dependences) or not dependences.is_parallel(loop):
            continue
        if not _can_fail(body(loop)):
            chosen[loop] = {}
        elif most_work(loop) >= _WORTH_SAVING and loop.operands[0].high < _MOST_TURNS:
            if boxes := _written_boxes(loop, dependences):
                chosen[loop] = boxes
    return remove_dead_code(_Spreader(graph, chosen, dependences.aliases).run()) if chosen else graph


def _may_pay(loop: Op) -> bool:
    if loop.operands[0].high < _FEW_TURNS and any(
        op.name in KERNELS and most_work(op) >= _LEAST_WORK for op in statements(body(loop))
    ):
        return False
    return loop.operands[0].high > 1 and most_work(loop) >= _LEAST_WORK


def _is_optional(op: Op | None) -> bool:
    return op is not None and op.name == "outdated" and op.attributes["optional"]


def _can_fail(region: Region) -> bool:
    return any(
        _can_fail(op.region) if op.region else op.name in FAILURES
        for op in region.ops
        if not (op.name == "if" and _is_optional(op.operands[0].op))
    )


def _needs_only_arrays(loop: Op, dependences: DependenceAnalysis) -> bool:
    """Only the turn that made a buffer may count references to it, and no turn may jump out."""
    usual = list(usual_statements(body(loop)))
    regions = {body(loop), *(op.region for op in usual)}
    private, buffers = dependences.made_in(body(loop).ops), dependences.aliases.buffers
    for op in usual:
        if not (op.name in _WITHOUT_PYTHON or _is_optional(op)) or (op.target is not None and op.target not in regions):
            return False
        counts = op.target is not None or op.name in ("for", "loop")
        counts |= op.name == "reshape" and not op.operands[0].array_type.c_contiguous
        for value in op.operands if counts else ():
            is_own = isinstance(value.type, ArrayType) and not buffers(value) & ~private
            if not (is_own or isinstance(value.type, ScalarType)):
                return False
    return True


def _written_boxes(loop: Op, dependences: DependenceAnalysis) -> dict[Value, Box] | None:
    """None unless each is about as small as what a turn writes."""
    index, private = body(loop).arguments[0], dependences.made_in(body(loop).ops)
    writes: dict[Value, list[Access]] = defaultdict(list)
    for access in accesses([loop]):
        if access.writes and dependences.aliases.buffers(access.array) & ~private:
            writes[access.array].append(access)
    boxes: dict[Value, Box] = {}
    for array, found in writes.items():
        box = boxes[array] = []
        for forms in zip(*(access.indices for access in found)):
            inner = {x for form in forms if form for x in form.terms if x.serial > index.serial}
            if None in forms or not inner <= dependences.counts.keys():
                return None
            box.append(forms[0] if not inner and all(form == forms[0] for form in forms) else None)
        if array.serial > index.serial or not any(form and index in form.terms for form in box):
            return None
    return boxes


def _zero(array: Value, _: list[Value]) -> Value:
    return constant(0, array.array_type.element)


class _Spreader(Rebuilder):
    """A loop that can fail is tried on threads, a slab at a time. A slab that fails is undone and run in order."""

    def __init__(self, graph: Graph, chosen: dict[Op, dict[Value, Box]], aliases: AliasAnalysis) -> None:
        super().__init__(graph)
        self.chosen, self.aliases = chosen, aliases
        self.failed: Region | None = None  # while a slab is being tried

    def build(self, op: Op) -> Sequence[Value]:
        if self.failed is not None and op.name in FAILURES:
            self.builder.emit("break", target=self.failed)
        elif _is_optional(op) and not self.chosen.keys().isdisjoint(self.aliases.control.around[op]):
            return [FALSE]
        elif op not in self.chosen:
            return super().build(op)
        elif self.chosen[op]:
            self._in_slabs(op)
        else:
            self._turns(op, as_value(0), *self.values(op.operands), independent=True)
        return []

    def branch(self, op: Op) -> None:
        if self.failed is not None and is_check(op):
            self.builder.emit("break", target=self.failed)
        else:
            super().branch(op)

    def _turns(self, loop: Op, start: Value, count: Value, **attributes: Any) -> None:
        builder = self.builder
        with builder.inside(Region()) as region:
            self._targets[body(loop)] = region, ()
            self.new[body(loop).arguments[0]] = builder.add(start, builder.index_below(count))
            self.copy(body(loop).ops)
        builder.location = loop.location
        builder.emit("for", [count], region=region, **attributes)

    def _in_slabs(self, loop: Op) -> None:
        builder, (count,) = self.builder, self.values(loop.operands)
        writeable = (builder.writeable(self.new[array]) for array in self.chosen[loop])
        pays = builder.all(self._pays(loop, count), *writeable)
        slab = builder.select(pays, self._slab_length(loop, count), count)
        with builder.block() as end:
            with builder.inside(Region([Value(I64)])) as slabs:
                start = builder.bounded(slabs.arguments[0], 0, count.high)
                length = builder.apply("maximum", builder.apply("minimum", slab, builder.subtract(count, start)), 0)
                with builder.block() as done:
                    with builder.block() as in_order:
                        with builder.when(builder.invert(pays)):
                            builder.emit("break", target=in_order)
                        self._try(loop, start, length, done)
                    self._turns(loop, start, length)
                following = builder.add(start, length)
                with builder.when(builder.apply("greater_equal", following, count)):
                    builder.emit("break", target=end)
                builder.emit("continue", [following], target=slabs)
            builder.emit("loop", [0], region=slabs)

    def _try(self, loop: Op, start: Value, length: Value, done: Region) -> None:
        builder = self.builder
        parts = {array: self._part(loop, array, start, length) for array in self.chosen[loop]}
        saved = {
            array: builder.map(builder.shape(part), partial(builder.load, part), part.array_type.order)
            for array, part in parts.items()
            if not self._is_blank(array, loop)
        }
        with builder.block() as self.failed:
            self._turns(loop, start, length, independent=True)
            builder.emit("break", target=done)
        self.failed = None
        for array, part in parts.items():
            builder.fill(part, partial(builder.load, saved[array]) if array in saved else partial(_zero, array))

    def _is_blank(self, array: Value, loop: Op) -> bool:
        """Whether nothing has been written to it yet, so that zeros undo a slab."""
        aliases, made = self.aliases, array.made_by("alloc")
        return made is not None and aliases.last_write(aliases.buffers(array), loop) < aliases.control.position[made]

    def _part(self, loop: Op, old: Value, start: Value, length: Value) -> Value:
        """A view of all that some turns may write."""
        builder, array, index = self.builder, self.new[old], body(loop).arguments[0]
        starts, sizes = [], []
        for form, size in zip(self.chosen[loop][old], builder.shape(array)):
            low, high = as_value(0), size
            if form is not None:
                ends = []
                for self.new[index] in (start, builder.add(start, builder.subtract(length, 1))):
                    ends.append(self.total(form))
                low = builder.apply("maximum", builder.apply("minimum", *ends), 0)
                high = builder.apply("minimum", builder.add(builder.apply("maximum", *ends), 1), size)
            starts.append(low)
            sizes.append(builder.bounded(builder.apply("maximum", builder.subtract(high, low), 0), 0, MAX_SIZE))
        return builder.view(View(array, sizes, starts, [(axis, axis, as_value(1)) for axis in range(len(sizes))]))

    def _slab_length(self, loop: Op, count: Value) -> Value:
        builder, each = self.builder, as_value(1)
        for old, box in self.chosen[loop].items():
            elements = builder.count([size for form, size in zip(box, builder.shape(self.new[old])) if form is None])
            itemsize = 0 if self._is_blank(old, loop) else old.array_type.element.itemsize
            each = builder.add(each, builder.multiply(elements, itemsize))
        small = builder.apply("floor_divide", _SMALL_SLAB, each)
        return builder.apply("maximum", small, builder.add(builder.apply("floor_divide", count, _SLABS), 1))

    def _pays(self, loop: Op, count: Value) -> Value:
        builder = self.builder
        work = builder.multiply(self.work_of_turn(loop), builder.cast(count, F64))
        return builder.apply("greater_equal", work, constant(_WORTH_SAVING, F64))

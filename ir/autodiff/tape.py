"""The tape, which brings the values of the forward pass to the backward pass as that asks for them.

The forward pass is cut into *segments* that run whole or not at all. The values of the outermost are simply in scope.
Those of another are recomputed if that is cheap and needs nothing saved. The rest are pushed as one row of a list each
time the segment runs, and the backward pass pops the rows again.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import field
from functools import partial

from jitfront.ir import ops
from jitfront.ir.analysis.cost import ABOUT_ONCE, is_costly, scalar_cost
from jitfront.ir.arrays import ArrayBuilder, underlying
from jitfront.ir.autodiff.elements import element_of
from jitfront.ir.autodiff.shadow_memory import ShadowMemory
from jitfront.ir.builder import as_value
from jitfront.ir.graph import Constant, Op, Region, Value
from jitfront.ir.types import I64, MAX_SIZE, ArrayType, ListType
from jitfront.records import dataclass

_CHEAP = 8  # in the units of the cost model
_DEEPEST, _DEEPEST_MAPS = 12, 4  # operations in a chain that is recomputed
_TINY = 8  # elements


@dataclass(eq=False)
class Segment:
    statements: list[Op] = field(default_factory=list)
    end: Op | None = None
    """A terminator, or a construct that may jump past `rest`. The outermost segment has none."""
    rest: Segment | None = None
    saved: dict[Value, Value] = field(default_factory=dict)
    prologue: Region = field(default_factory=Region)
    """What the backward pass recomputes, first thing."""


class Tape:
    def __init__(self, region: Region, shadows: ShadowMemory) -> None:
        self.region, self.primal = region, shadows.primal
        cells = (cell for cells in shadows.cells.values() for _, cell in cells)
        self.shadows = {x for shadow in (*shadows.of.values(), *cells) for x in (shadow, underlying(shadow))}
        self.first: dict[Region, Segment] = {}
        self.rows: dict[Value, list[Value]] = {}  # each list, with the values in its fields
        self.for_replays: set[Value] = set()  # those of the lists that only checkpoints need
        self.loops: dict[ops.AnyLoop, Op] = {}  # each that is reversed, with its reverse
        self._homes: dict[Value | Op, Segment] = {}
        self._known: dict[Value, Value] = {}  # the backward pass's value for each of the forward pass
        self._loads: dict[tuple[Segment | Value, ...], Value] = {}
        self._sizes: dict[tuple[Value, int], Value] = {}  # by array and axis
        self._before: dict[Op, list[Op]] = defaultdict(list)
        self._after: dict[Op, list[Op]] = defaultdict(list)
        self._entered: list[tuple[Segment, Region, Op]] = []
        self._cut(region)
        self._top = self.first[region]

    def _cut(self, region: Region) -> None:
        segment = self.first[region] = Segment()
        self._homes.update(dict.fromkeys(region.arguments, segment))
        for op in region.ops:
            if isinstance(op, ops.If) and op not in self.primal.statements:
                continue
            self._homes[op] = segment
            if op.region is not None and not isinstance(op, ops.Kernel):
                self._cut(op.region)
            if ops.ends_region(op):
                segment.end = op
            elif self.primal.control.ways_out.get(op):
                segment.end, segment.rest = op, Segment()
                segment = segment.rest
            else:
                segment.statements.append(op)
            self._homes.update(dict.fromkeys(op.results, segment))
            if isinstance(op, ops.Dim) and self._homes.get(op.array) is segment:
                self._sizes.setdefault((op.array, op.axis), op.result)
            elif isinstance(op, ops.Sized) and self._homes.get(op.base) is segment:
                for axis, size in enumerate(op.sizes):
                    self._sizes.setdefault((op.base, axis), size)

    # What the backward pass asks for

    def enter(self, segment: Segment, b: ArrayBuilder) -> None:
        """The backward pass of `segment` starts here. A block marks the place until `finish`."""
        self._entered.append((segment, b.region, b.emit(ops.Block(segment.prologue))))

    def provide(self, value: Value, equal: Value) -> None:
        self._known[value] = equal

    def value(self, value: Value) -> Value:
        """A scalar, or an array as it is at the end of the forward pass."""
        segment, op = self._homes.get(value, self._top), value.op
        if segment is self._top:
            return value
        if value not in self._known:
            if isinstance(op, ops.Load) and self.primal.is_intact(op):  # then equal loads are saved once
                if (first := self._loads.setdefault((segment, *op.operands), value)) is not value:
                    return self._known.setdefault(value, self.value(first))
            b = ArrayBuilder(Region(), op.location if op else None)
            if isinstance(op, ops.Map) and self._is_worth_recomputing(op):
                element = element_of(op, b, self.value)
                equal = b.map(self.shape(value), lambda at: element(at).value(op.yielded), value.array_type.order)
            elif op and (isinstance(op, (ops.View, ops.Sized)) or self.is_at_hand(value) or self._lacks_one_load(op)):
                equal = b.emit(op.copy([self.value(x) for x in op.operands]), value.type).result
            else:
                equal = self._saved(value, segment, b)
            segment.prologue.ops += b.region.ops
            self._known[value] = equal.within(value.low, value.high)
        return self._known[value]

    def _lacks_one_load(self, op: Op) -> bool:
        """Whether it is cheap, and all but one load is at hand. That is saved instead, as other rules may need it."""
        if not isinstance(op, ops.Elementwise) or is_costly(op):
            return False
        lacking = {x for x in op.inputs if not self.is_at_hand(x)}
        return len(lacking) == 1 and isinstance(lacking.pop().op, ops.Load)

    def _saved(self, value: Value, segment: Segment, b: ArrayBuilder) -> Value:
        """A tiny array is saved as its elements, so that the optimiser can do without it."""
        op, end = value.op, segment.end
        assert end is not None
        if (
            not isinstance(op, ops.NewArray)
            or not all(isinstance(size, Constant) for size in op.sizes)
            or _most(op.sizes) > _TINY
            or value in self.shadows
            or self.primal.dependences.is_overwritten(value, end)
        ):
            return segment.saved.setdefault(value, Value(value.type))
        array = b.alloc(value.array_type, op.sizes)
        for at in itertools.product(*(range(size.low) for size in op.sizes)):
            element = self.insert(end, partial(ArrayBuilder.load, array=value, indices=at))
            b.store(array, self._saved(element, segment, b), at)
        return array

    def _is_worth_recomputing(self, op: ops.Map) -> bool:
        """If that needs nothing saved, or just one array of about its size, which others may need too."""
        needed = self._needed_for(op, _DEEPEST_MAPS)
        if needed is None or len(needed) != 1:
            return needed == set()
        (array,) = needed
        if isinstance(array.op, ops.NewArray):
            sizes = array.op.sizes
        else:
            sizes = [self._sizes.get((array, axis)) or Value(I64) for axis in range(array.array_type.rank)]
        return sizes == op.sizes or _most(sizes) <= ABOUT_ONCE * math.prod(size.low for size in op.sizes)

    def _needed_for(self, op: ops.Map, depth: int) -> set[Value] | None:
        """The arrays to save for recomputing a map. None if it is costly, or cannot be."""
        primal, needed = self.primal, set[Value]()
        if not depth or not primal.is_intact(op) or any(map(is_costly, op.body.ops)):
            return None
        for load in (x for x in op.body.ops if isinstance(x, ops.Load)):
            if primal.dependences.is_load_overwritten(load):
                return None
            if not self.is_at_hand(array := primal.variable(load.array)):
                deeper = self._needed_for(maker, depth - 1) if (maker := array.made_by(ops.Map)) else None
                needed |= deeper if deeper is not None and len(deeper) <= 1 else {array}
        return needed

    def is_in_scope(self, value: Value) -> bool:
        return self._homes.get(value, self._top) is self._top

    def is_at_hand(self, value: Value, depth: int = _DEEPEST) -> bool:
        """Whether the backward pass can have it cheaply, with nothing more saved."""
        if value in self._known or self.is_in_scope(value):
            return True
        if (op := value.op) is None or not depth:
            return False
        if isinstance(op, ops.ScalarOp):
            cheap = scalar_cost(op) <= _CHEAP or op.operands[0].scalar_type.is_integer
        elif isinstance(op, ops.Load):
            cheap = self.primal.is_intact(op)
        else:
            cheap = isinstance(op, (ops.View, ops.Sized, ops.Dim))
        return cheap and all(self.is_at_hand(x, depth - 1) for x in dict.fromkeys(op.operands))

    def shape(self, array: Value) -> list[Value]:
        if isinstance(array.op, ops.WithSizes):
            return [self.value(size) for size in array.op.sizes]
        axes, end = range(array.array_type.rank), self._homes.get(array, self._top).end
        for axis in axes:
            if (array, axis) not in self._sizes:
                self._sizes[array, axis] = self.insert(end, partial(ArrayBuilder.dim, array=array, axis=axis))
        return [self.value(self._sizes[array, axis]) for axis in axes]

    def insert(self, op: Op | None, build: Callable[[ArrayBuilder], Value], after: bool = False) -> Value:
        """Add to the forward pass before or after a statement, or at its very end. Gives the forward value."""
        b = ArrayBuilder(Region(), op.location if op else None)
        result = build(b)
        beside = self._after if after else self._before
        (self.region.ops if op is None else beside[op]).extend(b.region.ops)
        home = self._top if op is None else self._homes[op]
        self._homes.update((x, home) for made in b.region.ops for x in made.results)
        return result

    def contents(self, array: Value, op: Op) -> Value:
        """An input as the statement finds it, or an output as it leaves it."""
        if not isinstance(array.type, ArrayType) or not self.primal.dependences.is_overwritten(array, op):
            return self.value(array)
        is_output = array is op.array if isinstance(op, ops.Gufunc) else array in op.results
        return self.value(self.insert(op, lambda b: b.copy_of(array), after=is_output))

    def passes(self, construct: Op, point: Op, b: ArrayBuilder) -> Value:
        """How often control reached `point` since it last reached `construct`."""
        counts, forward = self.new_list([Value(I64)]), ArrayBuilder(Region())
        self._before[construct].append(ops.ListAppend(counts, [as_value(0)]))
        last = _last_row(forward, counts, [count := Value(I64)])
        forward.emit(ops.ListSet(counts, last, [forward.add(count, 1)]))
        self._before[point][:0] = forward.region.ops
        b.emit(ops.ListTruncate(counts, _last_row(b, counts, [total := Value(I64)])))
        return b.bounded(total, 0, MAX_SIZE)

    def new_list(self, fields: list[Value]) -> Value:
        self.region.ops.insert(0, new := ops.ListNew().giving(ListType(tuple(x.type for x in fields))))
        self.rows[new.result] = fields
        return new.result

    def finish(self) -> None:
        """Write the pushes into the forward pass, and the pops into the backward pass."""
        for segment, region, marker in self._entered:
            b = ArrayBuilder(Region())
            if segment.saved:
                assert segment.end is not None
                rows = self.new_list(list(segment.saved))
                self._before[segment.end].append(ops.ListAppend(rows, list(segment.saved)))
                b.emit(ops.ListTruncate(rows, _last_row(b, rows, list(segment.saved.values()))))
            place = region.ops.index(marker)
            region.ops[place : place + 1] = b.region.ops + segment.prologue.ops
        for region in self.first:
            region.ops = [x for op in region.ops for x in (*self._before.get(op, ()), op, *self._after.get(op, ()))]


def _most(sizes: Sequence[Value]) -> int:
    return math.prod(size.high for size in sizes)


def _last_row(b: ArrayBuilder, rows: Value, fields: list[Value]) -> Value:
    """Define the `fields`, which may be in use already, as those of the last row. Gives its index."""
    last = b.subtract(b.emit(ops.ListLength(rows), I64).result, 1)
    get = b.emit(ops.ListGet(rows, last))
    get.results = fields
    for value in fields:
        value.op = get
    return last

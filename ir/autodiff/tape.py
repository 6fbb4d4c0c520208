"""Brings the values of the forward pass to the backward pass, as that asks for them.

The forward pass is cut into *stretches* that run whole or not at all. The values of the outermost are simply in scope.
Those of another are computed again if that is cheap and needs nothing saved. The rest go into one row of a list each
time the stretch runs, and the backward pass takes the rows off again.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.elements import Element
from jitfront.ir.autodiff.shadow_memory import ShadowMemory
from jitfront.ir.graph import Constant, Op, Region, Value
from jitfront.ir.ops import ELEMENTWISE, KERNELS, is_terminator
from jitfront.ir.structure import SCALAR_OPS, body, yielded
from jitfront.ir.types import I64, MAX_SIZE, ListType

_CHEAP = 8  # in the units of `Elementwise.cost`
_DEEPEST, _DEEPEST_MAPS = 12, 4  # operations in a chain that is computed again
_TINY = 8  # elements


@dataclass(eq=False)
class Stretch:
    ops: list[Op]
    end: Op | None
    """A terminator, or a construct that may jump past `rest`. The outermost stretch has none."""
    rest: Stretch | None = None
    saved: dict[Value, Value] = field(default_factory=dict)
    prologue: Region = field(default_factory=Region)
    """What the backward pass computes again, first thing."""


class Tape:
    def __init__(self, region: Region, twins: ShadowMemory) -> None:
        self.region, self.names = region, twins.names
        self._twins = {*twins.of.values(), *(cell for cells in twins.cells.values() for _, cell in cells)}
        self.first: dict[Region, Stretch] = {}
        self.rows: dict[Value, list[Value]] = {}  # each list, with the values in its fields
        self._homes: dict[Value | Op, Stretch] = {}
        self._known: dict[Value, Value] = {}
        self._loads: dict[tuple[Stretch | Value, ...], Value] = {}
        self._sizes: dict[tuple[Value, int], Value] = {}
        self._before: dict[Op, list[Op]] = defaultdict(list)
        self._after: dict[Op, list[Op]] = defaultdict(list)
        self._start: list[Op] = []
        self._entered: list[tuple[Stretch, Region, Op]] = []
        self._cut(region)
        self._top = self.first[region]

    def _cut(self, region: Region) -> None:
        stretch = self.first[region] = Stretch([], None)
        self._homes.update(dict.fromkeys(region.arguments, stretch))
        for op in region.ops:
            if op.name == "if" and op not in self.names.moments:
                continue
            self._homes[op] = stretch
            if op.region is not None and op.name not in KERNELS:
                self._cut(op.region)
            if is_terminator(op.name):
                stretch.end = op
            elif self.names.escapes.get(op):
                stretch.end, stretch.rest = op, Stretch([], None)
                stretch = stretch.rest
            else:
                stretch.ops.append(op)
            self._homes.update(dict.fromkeys(op.results, stretch))
            if op.name in ("sized", "dim") and self._homes.get(op.operands[0]) is stretch:
                sizes = enumerate(op.operands[1:]) if op.name == "sized" else [(op.attributes["axis"], op.result)]
                for axis, size in sizes:
                    self._sizes.setdefault((op.operands[0], axis), size)

    # What the backward pass asks for

    def enter(self, stretch: Stretch, b: ArrayBuilder) -> None:
        """The backward pass of `stretch` starts here."""
        self._entered.append((stretch, b.region, b.emit("block", region=stretch.prologue)))

    def provide(self, value: Value, equal: Value) -> None:
        self._known[value] = equal

    def value(self, value: Value) -> Value:
        """A scalar, or an array as it is at the end of the forward pass."""
        stretch = self._homes.get(value, self._top)
        if stretch is self._top:
            return value
        if value not in self._known:
            op = value.op
            if (first := self._first_load(value, stretch)) is not value:
                return self._known.setdefault(value, self.value(first))
            if op and op.name == "map" and self._is_worth_recomputing(op):
                equal = self._recomputed_map(op, stretch)
            elif op and (op.name in ("view", "sized") or self.is_at_hand(value) or self._lacks_one_load(op)):
                copy = Op(op.name, [self.value(x) for x in op.operands], [value.type], op.attributes)
                stretch.prologue.ops.append(copy)
                copy.location, equal = op.location, copy.result
            else:
                equal = self._saved(value, stretch)
            equal.low, equal.high = value.low, value.high
            self._known[value] = equal
        return self._known[value]

    def _first_load(self, value: Value, stretch: Stretch) -> Value:
        """Loads of an element that never changes are saved once."""
        op = value.made_by("load")
        if op is None or op not in self.names.moments or self.names.is_lost(op, op):
            return value
        return self._loads.setdefault((stretch, *op.operands), value)

    def _lacks_one_load(self, op: Op) -> bool:
        """Then the load is saved in its place, since other rules tend to need that too."""
        if op.name not in ELEMENTWISE or ELEMENTWISE[op.name].cost > 1:
            return False
        lacking = {x for x in op.operands if not self.is_at_hand(x)}
        return len(lacking) == 1 and lacking.pop().made_by("load") is not None

    def _saved(self, value: Value, stretch: Stretch) -> Value:
        """A tiny array is saved as its elements, so that the optimiser can do without it."""
        op, end = value.made_by("alloc", "map"), stretch.end
        assert end is not None
        if op is None or _most(op.operands) > _TINY or not all(isinstance(size, Constant) for size in op.operands):
            return stretch.saved.setdefault(value, Value(value.type))
        if value in self._twins or self.names.is_overwritten(value, end):
            return stretch.saved.setdefault(value, Value(value.type))
        sizes = [size.low for size in op.operands]
        b = ArrayBuilder(Region())
        array = b.alloc(value.array_type, sizes)
        for at in itertools.product(*map(range, sizes)):
            element = self.insert(end, lambda forward, at=at: forward.load(value, at))  # type: ignore[misc]
            b.store(array, self._saved(element, stretch), at)
        stretch.prologue.ops += b.region.ops
        return array

    def _recomputed_map(self, op: Op, stretch: Stretch) -> Value:
        b, inside = ArrayBuilder(Region()), set(body(op).ops)
        b.location = op.location
        start = Element(b, {}, lambda _, x: None if x.op in inside else self.value(x))
        sizes, order = self.shape(op.result), op.result.array_type.order
        array = b.map(sizes, lambda at: start.at(body(op).arguments, at).value(yielded(op)), order)
        stretch.prologue.ops += b.region.ops
        return array

    def _is_worth_recomputing(self, op: Op) -> bool:
        """If that needs nothing saved, or just one array of about its size, which others may need too."""
        needed = self._needed_for(op, _DEEPEST_MAPS)
        if needed is None or len(needed) > 1:
            return False
        for name in needed:
            maker, axes = name.made_by("alloc", "map"), range(name.array_type.rank)
            sizes = maker.operands if maker else [self._sizes.get((name, axis)) or Value(I64) for axis in axes]
            if sizes != op.operands and _most(sizes) > 1.25 * math.prod(size.low for size in op.operands):
                return False
        return True

    def _needed_for(self, op: Op, depth: int) -> set[Value] | None:
        """The arrays to save for computing a map again. None if it is costly, or cannot be."""
        names, needed = self.names, set[Value]()
        if not depth or op not in names.moments or names.is_overwritten(op.result, op):
            return None
        for inner in body(op).ops:
            if inner.name == "reduce" or (inner.name in ELEMENTWISE and ELEMENTWISE[inner.name].cost > 1):
                return None
            if inner.name == "load" and names.is_lost(inner, op):
                return None
            if inner.name == "load" and not self.is_at_hand(name := names.of(inner.operands[0])):
                deeper = self._needed_for(maker, depth - 1) if (maker := name.made_by("map")) else None
                needed |= deeper if deeper is not None and len(deeper) <= 1 else {name}
        return needed

    def is_at_hand(self, value: Value, depth: int = _DEEPEST) -> bool:
        """Whether the backward pass can have it cheaply, with nothing more saved."""
        if value in self._known or self._homes.get(value, self._top) is self._top:
            return True
        if (op := value.op) is None or not depth:
            return False
        if op.name == "load":
            cheap = op in self.names.moments and not self.names.is_lost(op, op)
        elif op.name in ELEMENTWISE:
            cheap = ELEMENTWISE[op.name].cost <= _CHEAP or op.operands[0].scalar_type.is_integer
        else:
            cheap = op.name in SCALAR_OPS or op.name in ("view", "sized", "dim")
        return cheap and all(self.is_at_hand(x, depth - 1) for x in dict.fromkeys(op.operands))

    def shape(self, array: Value) -> list[Value]:
        if op := array.made_by("alloc", "map"):
            return [self.value(size) for size in op.operands]
        if op := array.made_by("view", "reshape", "sized"):
            return [self.value(size) for size in op.operands[1 : 1 + array.array_type.rank]]
        for axis in range(array.array_type.rank):
            if (array, axis) not in self._sizes:
                end = self._homes.get(array, self._top).end
                self._sizes[array, axis] = self.insert(end, lambda b, axis=axis: b.dim(array, axis))  # type: ignore[misc]
        return [self.value(self._sizes[array, axis]) for axis in range(array.array_type.rank)]

    def insert(self, op: Op | None, build: Callable[[ArrayBuilder], Value], after: bool = False) -> Value:
        """Add to the forward pass before or after a statement, or at its very end. Gives the forward value."""
        b = ArrayBuilder(Region())
        b.location = op.location if op else None
        result = build(b)
        (self.region.ops if op is None else (self._after if after else self._before)[op]).extend(b.region.ops)
        home = self._top if op is None else self._homes[op]
        self._homes.update((x, home) for made in b.region.ops for x in made.results)
        return result

    def contents(self, array: Value, op: Op, after: bool = False) -> Value:
        """An array as it is just before or after a statement."""
        if self.names.is_overwritten(array, op, by_itself=not after):
            order = array.array_type.order
            return self.value(
                self.insert(op, lambda b: b.map(b.shape(array), lambda i: b.load(array, i), order), after)
            )
        return self.value(array)

    def passes(self, construct: Op, point: Op, b: ArrayBuilder) -> Value:
        """How often control reached `point` since it last reached `construct`."""
        counts = self._new_list([Value(I64)])
        self._before[construct].append(Op("list_append", [counts, b.add(0, 0)]))
        forward = ArrayBuilder(Region())
        last, (count,) = _last_row(forward, counts, [Value(I64)])
        forward.emit("list_set", [counts, last, forward.add(count, 1)])
        self._before[point][:0] = forward.region.ops
        return b.bounded(_pop(b, counts, [Value(I64)])[0], 0, MAX_SIZE)

    def _new_list(self, fields: list[Value]) -> Value:
        self._start.append(made := Op("list_new", (), [ListType(tuple(x.type for x in fields))]))
        self.rows[made.result] = fields
        return made.result

    def finish(self) -> None:
        """Write the lists into both passes."""
        for stretch, region, marker in self._entered:
            b = ArrayBuilder(Region())
            if stretch.saved:
                assert stretch.end is not None
                rows = self._new_list(list(stretch.saved))
                self._before[stretch.end].append(Op("list_append", [rows, *stretch.saved]))
                _pop(b, rows, list(stretch.saved.values()))
            place = region.ops.index(marker)
            region.ops[place : place + 1] = b.region.ops + body(marker).ops
        for region in self.first:
            region.ops = [x for op in region.ops for x in (*self._before.get(op, ()), op, *self._after.get(op, ()))]
        self.region.ops[:0] = self._start


def _most(sizes: list[Value]) -> int:
    return math.prod(size.high for size in sizes)


def _last_row(b: ArrayBuilder, rows: Value, fields: list[Value]) -> tuple[Value, list[Value]]:
    last = b.subtract(b.emit("list_length", [rows], [I64]).result, 1)
    get = b.emit("list_get", [rows, last])
    get.results = fields
    for value in fields:
        value.op = get
    return last, fields


def _pop(b: ArrayBuilder, rows: Value, fields: list[Value]) -> list[Value]:
    b.emit("list_truncate", [rows, _last_row(b, rows, fields)[0]])
    return fields

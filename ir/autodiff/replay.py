"""Runs the slice of a loop again in the backward pass. What it cannot compute, the forward pass records for it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

from jitfront.ir import ops
from jitfront.ir.analysis.cost import unstretched
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.elements import Element
from jitfront.ir.autodiff.slicing import Slice
from jitfront.ir.autodiff.tape import Tape
from jitfront.ir.autodiff.variables import Counter, last_row, length, row_at, snapshot
from jitfront.ir.builder import as_value, reference
from jitfront.ir.graph import Constant, Op, Region, Value
from jitfront.ir.structure import index_counts, inputs_of, needed_for, statements
from jitfront.ir.types import F32, F64, I32, I64
from jitfront.records import NamedTuple

_BITS = {F32: I32, F64: I64}


class Record(NamedTuple):
    """A row that the forward pass appends to a list at a statement, and the replay reads in the same order."""

    rows: Value
    values: Sequence[Value]
    """What its fields stand for."""
    table: tuple[ops.Load, list[Value]] | None = None
    """If its one field holds what a load in a kernel has read: the load, and the kernel's indices for its axes."""


class Recorder:
    """Adds to the forward pass what records the results of opaque statements, and the reads of foreign arrays."""

    def __init__(self, slice: Slice, tape: Tape, recording: Counter, is_final: bool) -> None:
        """Nothing is recorded while `recording` is 0."""
        self.slice, self._tape, self._is_final = slice, tape, is_final
        self.records: dict[Op, list[Record]] = defaultdict(list)
        self._copies: dict[Hashable, Value] = {}  # the lists that equal reads share
        added: dict[Op, list[Op]] = {}
        for op in slice.statements:
            is_recorded = slice.is_recorded(op)
            if is_recorded or any(slice.is_foreign(array) for array, _ in slice.reads(op)):
                b = ArrayBuilder(Region(), op.location)
                with b.unless(b.equal(recording.get(b), 0)):
                    if is_recorded:
                        self._keep(b, op, [x for x in op.results if x in slice.values])
                    else:
                        self._keep_reads(b, op)
                added[op] = [op, *b.region.ops] if is_recorded else [*b.region.ops, op]
        self.lists = list(dict.fromkeys(record.rows for records in self.records.values() for record in records))
        for region in (op.region for op in statements([slice.loop]) if op.region):
            region.ops = [x for op in region.ops for x in added.get(op, [op])]

    def _keep(self, b: ArrayBuilder, op: Op, values: list[Value]) -> None:
        self.records[op].append(record := Record(self._tape.new_list(values), values))
        b.emit(ops.ListAppend(record.rows, values))

    def _keep_reads(self, b: ArrayBuilder, op: Op) -> None:
        reads = [read for read in self.slice.reads(op) if self.slice.is_foreign(read[0])]
        changing = [read for read in reads if not self.slice.is_stable(op, *read)]
        if stable := list(dict.fromkeys(read[0] for read in reads if read not in changing)):
            self._keep(b, op, stable)
        for array, load in changing:
            if load is None:
                self.records[op].append(Record(self._keep_copy(b, snapshot(b, array), array), [array]))
                continue
            table, indices = _tabulate(b, op, load)
            places = [indices.index(x) if x in indices else x for x in map(unstretched, load.indices)]
            rows = self._keep_copy(b, table, (array, *places, table.type))
            self.records[op].append(Record(rows, [], (load, indices)))

    def _keep_copy(self, b: ArrayBuilder, copy: Value, key: Hashable) -> Value:
        """Python could write to any of its arrays but rarely does, so one that has not changed is kept only once."""
        if key not in self._copies:
            self._copies[key] = self._tape.new_list([Value(copy.type)])
        rows, element = self._copies[key], copy.array_type.element
        with b.block() as done:
            # Equal values may have different tangents.
            if self._is_final and (element in _BITS or element.kind in "biu"):
                with b.unless(b.equal(length(b, rows), 0)):
                    (latest,) = last_row(b, rows)
                    with b.unless(b.invert(b.all(*map(b.equal, b.shape(latest), b.shape(copy))))):
                        with b.when(b.invert(_differ(b, copy, latest))):
                            b.emit(ops.ListAppend(rows, [latest]))
                            b.emit(ops.Break([], done))
            b.emit(ops.ListAppend(rows, [copy]))
        return rows


def _differ(b: ArrayBuilder, first: Value, second: Value) -> Value:
    """In any bit."""
    bits = _BITS.get(first.array_type.element, first.array_type.element)

    def differs(at: list[Value]) -> Value:
        return b.cast(b.apply("not_equal", *(b.bitcast(b.load(x, at), bits) for x in (first, second))), I64)

    return b.greater(b.reduce("add", b.shape(first), differs), 0)


def _tabulate(b: ArrayBuilder, kernel: Op, load: ops.Load) -> tuple[Value, list[Value]]:
    """Just the elements that a load reads, and none if it never runs. Also gives the indices that it depends on."""
    assert kernel.region is not None
    inside, counts = list(kernel.region.walk()), index_counts([kernel])
    holders = (op for op in (kernel, *inside) if op.region and load in op.region.walk())
    around = [index for op in holders if op.region for index in op.region.arguments]
    used = {x for op in needed_for([load.result], inside) for x in inputs_of(op)}
    indices = [index for index in around if index in used]
    occupied = b.has_elements(counts[index] for index in around if index not in used)
    first, *rest = [counts[index] for index in indices] or [as_value(1)]
    start = Element(b, {}, lambda _, x: None if x.op in inside else x)
    return b.map([b.select(occupied, first, 0), *rest], lambda at: start.at(indices, at).value(load.result)), indices


class Replay:
    """Copies the statements of a slice. It simplifies nothing, since that would drop their surrogates."""

    def __init__(self, b: ArrayBuilder, recorder: Recorder, new: dict[Value, Value], starts: Sequence[Value]) -> None:
        """`new` has the outer values, and `starts` the next row of each list of records."""
        self.b, self.slice, self.new, self._records = b, recorder.slice, new, recorder.records
        self.cursors = {rows: Counter(b, start) for rows, start in zip(recorder.lists, starts)}
        self._targets: dict[Region, tuple[Region, list[int]]] = {}  # the new region, and the slots that it keeps
        self._tables: dict[Op, tuple[Value, list[Value]]] = {}
        for op in sorted(self.slice.views, key=lambda op: op.result.serial):
            self._statement(op)

    def iteration(self, index: Value, carried: Sequence[Value]) -> None:
        """End the builder's region, the body of a loop that carries these values, with that of the slice."""
        loop = self.slice.loop
        self.new.update(zip(self.slice.carried, carried))
        if isinstance(loop, ops.For):
            self.new[loop.index] = self.b.bounded(index, loop.index.low, loop.index.high)
        self._targets[loop.body] = self.b.region, self._slots(loop)
        self._region(loop.body)

    def _slots(self, op: ops.Block | ops.AnyLoop) -> list[int]:
        return [slot for slot, phi in enumerate(op.carried) if phi in self.slice.values]

    def _values(self, olds: Sequence[Value]) -> list[Value]:
        return [x if isinstance(x, Constant) else self.new[x] for x in olds]

    def _define(self, olds: Sequence[Value], op: Op | None = None) -> list[Value]:
        self.new.update((x, Value(x.type, op).within(x.low, x.high)) for x in olds)
        return self._values(olds)

    def _region(self, region: Region) -> None:
        b = self.b
        for op in filter(self.slice.statements.__contains__, region.ops):
            b.location = op.location
            for rows, values, table in self._records.get(op, ()):
                row = row_at(b, rows, place := self.cursors[rows].get(b))
                self.cursors[rows].set(b, b.add(place, 1))
                self.new.update((old, new.within(old.low, old.high)) for old, new in zip(values, row))
                if table:
                    self._tables[table[0]] = row[0], table[1]
            if not self.slice.is_recorded(op):
                self._statement(op)
        if not b.terminated:  # the forward pass did not come this way
            b.emit(ops.Raise.of_call(reference(RuntimeError), reference("a recomputed iteration took another path")))

    def _statement(self, op: Op) -> None:
        b, results = self.b, op.results
        copy: Op
        if isinstance(op, ops.Jump):
            target, slots = self._targets[op.target]
            copy = type(op)(self._values([op.values[slot] for slot in slots]), target)
        elif isinstance(op, (ops.Block, ops.AnyLoop)):
            slots, first = self._slots(op), int(isinstance(op, ops.For))  # the count and the index come first
            kept = [] if isinstance(op, ops.Block) else [*range(first), *(first + slot for slot in slots)]
            results = [results[slot] for slot in slots if results]
            copy = op.copy(self._values([op.operands[k] for k in kept]))
            copy.region = Region(self._define([op.body.arguments[k] for k in kept]))
            self._targets[op.body] = copy.region, slots
        elif op in self._tables:
            table, indices = self._tables[op]
            copy = ops.Load(table, self._values(indices) or [as_value(0)])
        else:
            copy = op.copy(self._values(op.operands), op.region and Region(self._define(op.region.arguments)))
        if op.region and copy.region:
            with b.inside(copy.region):
                if isinstance(op, ops.Kernel):
                    for inner in op.body.ops:
                        self._statement(inner)
                else:
                    self._region(op.region)
        copy.results, b.location = self._define(results, copy), op.location
        b.append(copy)

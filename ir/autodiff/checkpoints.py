"""Bounds the tape of a long loop: the forward pass drops it and keeps checkpoints, from which it is filled again.

A run of a loop that has put much on the tape opens a *gap*. From then on it drops its new rows every few iterations,
and now and then copies its state. So the tape holds the iterations before the gap and the few after it. When the
backward pass reaches the gap, it replays from the last checkpoint, which narrows it.

The size of the tape is that of its rows, plus the *meter*, which counts the bytes of their arrays. Limits are in
*units*: 4 MB, or twice the loop's state if that is more.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager

from jitfront import switches
from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.primal import Primal
from jitfront.ir.autodiff.replay import Recorder, Replay
from jitfront.ir.autodiff.slicing import Slice
from jitfront.ir.autodiff.tape import Tape
from jitfront.ir.autodiff.variables import Counter, drop_last_row, last_row, length, row_at, snapshot
from jitfront.ir.builder import Operand, as_value
from jitfront.ir.graph import Op, Region, Value
from jitfront.ir.structure import statements
from jitfront.ir.types import I64, MAX_SIZE, ArrayType, ListType, words_in

_UNIT = 1 << 22
_LARGE = 8  # what a run of a loop may tape before it opens a gap
_CHECKPOINTS = 12  # the most that its checkpoints take. An inner loop gets less, as two of its runs may be on the tape
_TOTAL = 30  # what a replay may fill the tape up to, with all else that is on it
_LEAST_ROOM = 4  # what it may add in any case, and as much again in checkpoints
_MANY = 64  # iterations
_DROPS_PER_UNIT = 4  # so that rows which will be dropped stay in the cache


def add_checkpoints(tape: Tape, backward: Region, outputs: Sequence[Value], is_final: bool) -> None:
    """To each loop whose tape may be large, unless it cannot be replayed. The tape must be finished."""
    forward, control, sizes = tape.region, tape.primal.control, _RowSizes(tape)
    if not (large := list(filter(sizes.may_be_large, tape.loops))):
        return
    meter, for_rules = Counter(start := ArrayBuilder(Region())), set(tape.rows)
    forward.ops[:0] = start.region.ops
    for loop in large:
        if not any(outer in large for outer in control.loops_around(loop)):
            sizes.add_meter(loop.body, meter)
    by_depth = defaultdict(list)
    for loop in large:
        by_depth[len(control.loops_around(loop))].append(loop)
    for depth in sorted(by_depth, reverse=True):  # to an outer loop, the checkpoints of an inner one are more tape
        primal = Primal(forward, list(tape.primal.inputs), outputs)
        for loop in by_depth[depth]:
            if (slice := Slice(loop, primal, tape.rows, tape.shadows)).saves_memory() and slice.is_feasible():
                Checkpoints(slice, tape, meter, backward, is_final)
    tape.for_replays = tape.rows.keys() - for_rules


class _RowSizes:
    """The bytes that each row of the tape keeps alive."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        everything = statements(tape.region)
        self._shapes = {op.base: op.sizes for op in everything if isinstance(op, ops.Sized)}
        self._shapes.update((op.result, op.sizes) for op in everything if isinstance(op, ops.NewArray))
        in_loops = (op for op in tape.primal.statements if tape.primal.control.loops_around(op))
        self._made = tape.primal.aliases.buffers(*(op.result for op in in_loops if isinstance(op, ops.NewArray)))

    def _row(self, op: Op) -> tuple[int, list[Value]]:
        """The size of the row that a statement pushes, and the arrays in it that a loop may have made."""
        if not isinstance(op, ops.ListAppend) or op.rows not in self._tape.rows:
            return 0, []
        arrays = (x for x in op.row if isinstance(x.type, ArrayType) and x not in self._tape.shadows)
        buffers = self._tape.primal.aliases.buffers
        return _row_bytes(op.rows), [x for x in arrays if isinstance(x.op, ops.NewArray) or buffers(x) & self._made]

    def may_be_large(self, loop: ops.AnyLoop) -> bool:
        """An inner loop of scalars is left to the outer one, if it runs along an array or is one of many."""
        around = self._tape.primal.control.loops_around(loop)
        if around and not any(self._row(op)[1] for op in statements(loop.body)):
            counts = [x.count for x in around if isinstance(x, ops.For)]
            is_along = isinstance(loop, ops.For) and _is_size(loop.count)
            if is_along or any(_is_size(count) or count.low >= _MANY for count in counts):
                return False
        return self._most(loop) > _LARGE * (switches.checkpoint_unit or _UNIT)

    def _most(self, op: Op) -> float:
        """A bound on what a statement adds to the tape."""
        if op.region is not None:
            times = op.count.high if isinstance(op, ops.For) else math.inf if isinstance(op, ops.Loop) else 1
            return (each := sum(map(self._most, op.region.ops))) and times and each * times
        total, arrays = self._row(op)
        for array in arrays:
            shape = self._shapes.get(array) or [Value(I64)] * array.array_type.rank
            total += array.array_type.element.itemsize * math.prod(size.high for size in shape)
        return total

    def add_meter(self, region: Region, meter: Counter) -> None:
        old, region.ops = region.ops, []
        for op in old:
            if op.region is not None and not isinstance(op, ops.Kernel):
                self.add_meter(op.region, meter)
            if arrays := self._row(op)[1]:
                b = ArrayBuilder(region, op.location)
                meter.set(b, _bytes(b, arrays, meter.get(b)))
            region.ops.append(op)


def _is_size(count: Value) -> bool:
    """Whether it seems to come from the size of an array, as its range shows."""
    return count.low < count.high <= MAX_SIZE


def _row_bytes(rows: Value) -> int:
    assert isinstance(rows.type, ListType)
    return 8 * sum(map(words_in, rows.type.fields))


def _bytes(b: ArrayBuilder, arrays: Iterable[Value], more: Operand) -> Value:
    total = as_value(more)
    for array in arrays:
        total = b.add(total, b.multiply(b.count(b.shape(array)), array.array_type.element.itemsize))
    return total


def _rarely_if(b: ArrayBuilder, condition: Value) -> AbstractContextManager[object]:
    return b.each_below(b.cast(condition, I64), independent=False)


def _insert_before(region: Region, op: Op, added: Region) -> None:
    holder = next(x for x in (region, *(x.region for x in statements(region))) if x and op in x.ops)
    place = holder.ops.index(op)
    holder.ops[place:place] = added.ops


class Checkpoints:
    """Adds them to one loop and its reverse. The passes communicate through three more lists of the tape:

    runs         for each run of the loop: the iteration at which its gap ends, or 0, and the most bytes per iteration
    gaps         for each run with a gap: its first checkpoint, the tape's size at its start, the unit, the size of a
                 checkpoint, and the `fixed` values
    checkpoints  the iteration, the lengths of the lists of records, and the `state`
    """

    def __init__(self, slice: Slice, tape: Tape, meter: Counter, backward: Region, is_final: bool) -> None:
        self.slice, self.meter, loop, reverse = slice, meter, slice.loop, tape.loops[slice.loop]
        assert isinstance(reverse, ops.For)
        outer = [x for x in slice.outer if x is not meter.array]
        self.state = slice.carried + [x for x in outer if x in slice.copied and slice.buffers(x) & slice.mutated]
        # An array goes through a list even if it is in scope, so that a short run leaves nothing to snapshot.
        self.in_scope = [x for x in outer if tape.is_in_scope(x) and not isinstance(x.type, ArrayType)]
        self.fixed = [x for x in outer if x not in self.state and x not in self.in_scope]
        before, head = ArrayBuilder(Region(), loop.location), ArrayBuilder(Region(), loop.location)
        gap_end = Counter(before)
        self.recorder = Recorder(slice, tape, gap_end, is_final)
        self.runs = tape.new_list(self._fields(2, []))
        self.gaps = tape.new_list(self._fields(4, self.fixed))
        self.checkpoints = tape.new_list(self._fields(1 + len(self.recorder.lists), self.state))
        self._forward(before, head, gap_end)
        _insert_before(tape.region, loop, before.region)
        loop.body.ops[:0] = head.region.ops
        self._backward(backward, reverse)

    def _fields(self, integers: int, values: Sequence[Value]) -> list[Value]:
        """A copy is a new value, which nobody else can reach."""
        return [Value(I64) for _ in range(integers)] + [Value(x.type) if x in self.slice.copied else x for x in values]

    def _copies(self, b: ArrayBuilder, olds: Sequence[Value], values: Sequence[Value]) -> list[Value]:
        """The values, which stand for those of the slice, as they can be kept."""
        return [snapshot(b, value) if old in self.slice.copied else value for old, value in zip(olds, values)]

    def _in_rows(self, b: ArrayBuilder) -> Value:
        """The bytes in the loop's lists themselves."""
        return functools.reduce(b.add, (b.multiply(length(b, rows), _row_bytes(rows)) for rows in self.slice.lists))

    def _push(self, b: ArrayBuilder, iteration: Value, cursors: Sequence[Value], state: Sequence[Value]) -> None:
        b.emit(ops.ListAppend(self.checkpoints, [iteration, *cursors, *self._copies(b, self.state, state)]))

    # The forward pass

    def _forward(self, before: ArrayBuilder, b: ArrayBuilder, gap_end: Counter) -> None:
        """`b` builds the start of each iteration."""
        slice, meter, checkpoints = self.slice, self.meter, self.checkpoints
        before.emit(ops.ListAppend(self.runs, [as_value(0), as_value(0)]))
        at_entry = before.add(meter.get(before), self._in_rows(before))
        due = Counter(before, before.add(at_entry, _LARGE * (switches.checkpoint_unit or _UNIT)))
        spacing, skipped, after_drop = (Counter(before) for _ in range(3))  # in bytes
        marks = {rows: Counter(before) for rows in slice.lists}  # their lengths at the start of the gap
        if isinstance(slice.loop, ops.For):
            iteration = slice.loop.index
        else:
            begun = Counter(before)
            begun.set(b, b.add(iteration := begun.get(b), 1))
        used = b.add(meter.get(b), self._in_rows(b))
        with _rarely_if(b, b.greater(used, due.get(b))), b.block() as done:
            size = _bytes(b, (x for x in self.state if x in slice.copied), _row_bytes(checkpoints))
            with b.unless(b.greater(gap_end.get(b), 0)):
                whole = _bytes(b, (x for x in self.fixed if x in slice.copied), size)
                unit = as_value(switches.checkpoint_unit or b.maximum(b.multiply(whole, 2), _UNIT))
                is_small = b.at_most(b.subtract(used, at_entry), b.multiply(unit, _LARGE))
                with b.when(b.any(is_small, b.less(iteration, slice.first_iteration))):
                    b.emit(ops.Break([], done))
                fixed = self._copies(b, self.fixed, self.fixed)
                b.emit(ops.ListAppend(self.gaps, [length(b, checkpoints), used, unit, size, *fixed]))
                for counter, start in ((spacing, unit), (skipped, unit), (after_drop, used)):
                    counter.set(b, start)
                for rows, mark in marks.items():
                    mark.set(b, length(b, rows))
            for rows, mark in marks.items():
                b.emit(ops.ListTruncate(rows, mark.get(b)))
            first, level, unit, *_ = last_row(b, self.gaps)
            dropped, (previous, rate) = b.subtract(used, after_drop.get(b)), last_row(b, self.runs)
            rate = b.maximum(rate, b.apply("floor_divide", dropped, b.subtract(iteration, previous)))
            b.emit(ops.ListSet(self.runs, b.subtract(length(b, self.runs), 1), [iteration, rate]))
            gap_end.set(b, iteration)
            skipped.set(b, total := b.add(skipped.get(b), dropped))
            with b.unless(b.less(total, spacing.get(b))):
                most = _CHECKPOINTS // (2 if slice.primal.control.loops_around(slice.loop) else 1)
                self._thin(b, first, size, spacing, b.multiply(unit, most))
                self._push(b, iteration, [length(b, rows) for rows in self.recorder.lists], self.state)
                skipped.set(b, 0)
            held = b.add(level, b.multiply(b.subtract(length(b, checkpoints), first), size))
            meter.set(b, b.subtract(held, self._in_rows(b)))
            after_drop.set(b, held)
            due.set(b, b.add(held, b.apply("floor_divide", unit, _DROPS_PER_UNIT)))

    def _thin(self, b: ArrayBuilder, first: Value, size: Value, spacing: Counter, most: Value) -> None:
        """Drop every other checkpoint once they outweigh the tape between two, so that both grow as a square root."""
        rows, wider = self.checkpoints, b.multiply(spacing.get(b), 2)
        count = b.subtract(length(b, rows), first)
        with b.unless(b.any(b.less(count, 2), b.at_most(b.multiply(count, size), b.minimum(wider, most)))):
            half = b.apply("floor_divide", b.add(count, 1), 2)
            with b.each_below(half) as k:
                b.emit(ops.ListSet(rows, b.add(first, k), row_at(b, rows, b.add(first, b.multiply(k, 2)))))
            b.emit(ops.ListTruncate(rows, b.add(first, half)))
            spacing.set(b, wider)

    # The backward pass

    def _backward(self, backward: Region, reverse: ops.For) -> None:
        b = ArrayBuilder(Region(), reverse.location)
        last, rate = last_row(b, self.runs)
        drop_last_row(b, self.runs)
        gap_end, count = Counter(b, last), reverse.count
        _insert_before(backward, reverse, b.region)
        b = ArrayBuilder(Region(), reverse.location)
        if any(isinstance(x.type, ArrayType) for x in reverse.carried):
            self._refill(b, b.subtract(count, reverse.index), gap_end, rate)
            reverse.body.ops[:0] = b.region.ops
            return
        # A scalar loop runs in strips, since even a rare call in it would keep its sums out of registers.
        label, index = b.region, reverse.index
        with b.inside(Region([Value(x.type) for x in (count, *reverse.carried)])) as strips:
            done, *carried = strips.arguments
            with b.when(b.at_most(end := b.subtract(count, done), 0)):
                b.emit(ops.Break(carried, label))
            self._refill(b, end, gap_end, rate)
            strip = ops.For(carried, reverse.body, b.maximum(b.subtract(end, gap_end.get(b)), 0))
            with b.inside(Region()) as head:
                index.op = b.emit(ops.Bounded(b.add(done, b.index_below(strip.count)), index.low, index.high))
                index.op.results = [index]
            strip.body.arguments[:1], strip.body.ops[:0] = head.arguments, head.ops
            b.emit(strip, *(x.type for x in carried))
            b.emit(ops.Continue([b.add(done, strip.count), *strip.results], strips))
        b.emit(ops.Loop([as_value(0), *reverse.initial], strips))
        reverse.become(ops.Block(label))

    def _refill(self, b: ArrayBuilder, end: Value, gap_end: Counter, rate: Value) -> None:
        """Replay, if the last of the `end` iterations that are still to be reversed is not on the tape."""
        checkpoints, count = self.checkpoints, len(self.recorder.lists)
        with _rarely_if(b, b.at_most(end, gap_end.get(b))):
            first, level, unit, size, *fixed = last_row(b, self.gaps)
            top = b.subtract(length(b, checkpoints), 1)
            is_needless = b.equal(row_at(b, checkpoints, top)[0], end)
            top = b.maximum(b.subtract(top, b.cast(is_needless, I64)), first)
            start, *row = row_at(b, checkpoints, top)
            # The iterations from `kept` on fit on the tape. Any before them get checkpoints of their own.
            held, least = b.add(level, b.multiply(b.subtract(top, first), size)), b.multiply(unit, _LEAST_ROOM)
            room = b.maximum(b.subtract(b.multiply(unit, _TOTAL), held), least)
            fitting = b.maximum(b.apply("floor_divide", room, b.maximum(rate, 1)), 1)
            kept = b.maximum(b.subtract(end, fitting), start)
            most = b.maximum(b.apply("floor_divide", least, size), 2)
            spacing = b.maximum(fitting, b.apply("floor_divide", b.subtract(kept, start), most))
            is_spent = b.equal(kept, start)
            b.emit(ops.ListTruncate(checkpoints, b.select(is_spent, top, b.add(top, 1))))
            gap_end.set(b, kept)
            values = self._restore(b, fixed, row[count:])
            meter = Counter(b, held)
            values[self.meter.array] = meter.array
            replay = Replay(b, self.recorder, values, row[:count])
            self._replay(replay, start, kept, end, spacing, meter)
            with b.unless(b.invert(is_spent)):
                for rows, cursor in zip(self.recorder.lists, row):
                    b.emit(ops.ListTruncate(rows, cursor))
                with b.unless(b.greater(top, first)):
                    drop_last_row(b, self.gaps)
                    gap_end.set(b, 0)

    def _restore(self, b: ArrayBuilder, fixed: Sequence[Value], state: Sequence[Value]) -> dict[Value, Value]:
        """The values that a replay starts from. A checkpoint stays as it is, since the pass may run again."""
        values = {x: x for x in (*self.in_scope, *self.slice.lists)}
        values.update(zip(self.fixed + self.state, [*fixed, *state]))
        for old in self.fixed + self.state:
            values[old].within(old.low, old.high)
            if isinstance(old.op, ops.WithSizes):
                values[old] = b.sized(values[old], [values.get(size, size) for size in old.op.sizes])
        values.update(zip(self.state, self._copies(b, self.state, [values[x] for x in self.state])))
        return values

    def _replay(self, replay: Replay, start: Value, kept: Value, end: Value, spacing: Value, meter: Counter) -> None:
        """Run the iterations from `start` to `end`, and leave those from `kept` on the tape."""
        b, slice = replay.b, self.slice
        count = b.maximum(b.subtract(end, start), 0)
        marks, level = [length(b, rows) for rows in slice.lists], meter.get(b)
        initial = [replay.new[x] for x in slice.carried]
        with b.inside(Region()) as body:
            iteration = b.add(start, done := b.index_below(count))
            body.arguments += (carried := [Value(x.type).within(x.low, x.high) for x in slice.carried])
            with b.unless(b.greater(iteration, kept)):
                for rows, mark in zip(slice.lists, marks):
                    b.emit(ops.ListTruncate(rows, mark))
                meter.set(b, level)
                ahead = b.subtract(kept, iteration)
                is_between = b.greater(b.apply("remainder", ahead, spacing), 0)
                with b.unless(b.any(b.equal(done, 0), b.equal(ahead, 0), is_between)):
                    state = [*carried, *(replay.new[x] for x in self.state[len(carried) :])]
                    self._push(b, iteration, [cursor.get(b) for cursor in replay.cursors.values()], state)
            replay.iteration(iteration, carried)
        b.emit(ops.For(initial, body, count), *(x.type for x in initial))

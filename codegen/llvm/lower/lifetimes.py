"""Liveness and escape analysis: which values own a reference, and until when."""

from __future__ import annotations

import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Hashable

from jitfront.ir import ops
from jitfront.ir.graph import Constant, Effect, Graph, Op, Region, Value
from jitfront.ir.structure import statements
from jitfront.ir.types import ArrayType, ListType, ScalarType

Live = frozenset[Value]

_USE_IN_PLACE = (ops.Load, ops.Store, ops.Fill, ops.Gufunc, ops.Dim, ops.Stride, ops.Writeable, ops.Apart)
_READING = (ops.ListGet, ops.RecordGet)
_DROPPING = (ops.ListSet, ops.ListRemove, ops.ListReplace, ops.ListTruncate, ops.RecordSet)
_END_FUNCTION = (ops.Return, ops.Give, ops.Failure, ops.Plain)
_SMALL_ARRAY_BYTES, _STACK_BYTES = 1 << 10, 1 << 14


def is_free_reshape(op: ops.Reshape) -> bool:
    return op.array.array_type.c_contiguous or not op.result.array_type.rank


def _base_of(op: Op) -> Value | None:
    """The array or object that it gives a view of, if it does."""
    if isinstance(op, ops.ObjectMemory):
        return op.value
    if isinstance(op, ops.Reshape):
        return op.array if is_free_reshape(op) else None
    return op.base if isinstance(op, ops.Alias) else None


def _stack_arrays(everything: list[Op]) -> dict[Op, int]:
    """The bytes of each small new array that never needs a header, since nothing passes it on or boxes it."""
    escaping: set[Value] = set()
    for op in reversed(everything):
        if isinstance(op, ops.ScalarOp):
            continue
        if op.result in escaping if _base_of(op) else not isinstance(op, _USE_IN_PLACE):
            escaping.update([x for x in op.operands if type(x) is not Constant])
    found: dict[Op, int] = {}
    room = _STACK_BYTES
    for op in everything:
        if isinstance(op, (ops.Alloc, ops.Map)) and op.result not in escaping:
            size = math.prod(max(size.high, 1) for size in op.sizes) * op.result.array_type.element.itemsize
            if size <= min(room, _SMALL_ARRAY_BYTES):
                found[op], room = size, room - size
    return found


def _held_in_place(everything: list[Op]) -> set[Value]:
    """What is read from a list or record, and last used before anything can drop it from there, needs no reference."""
    reads = {x: op for op in everything if isinstance(op, _READING) for x in op.results}
    if not (reads := {x: op for x, op in reads.items() if not isinstance(x.type, ScalarType)}):
        return set()
    position = {op: place for place, op in enumerate(everything)}
    drops: dict[Hashable, list[int]] = defaultdict(list)
    last_use: dict[Value, int] = {}  # of the value, or of what is read from it
    last_own_use: dict[Value, int] = {}
    loops: list[range] = []  # around the operation, outermost first
    for place, op in enumerate(everything):
        while loops and place not in loops[-1]:
            loops.pop()
        for holder_kind in _drops_from(op):
            drops[holder_kind].append(place)
        for operand in op.operands:
            value = operand
            while not isinstance(value.type, ScalarType):
                born = position.get(value.op, -1) if value.op else -1
                until = next((loop.stop - 1 for loop in loops if loop.start > born), place)
                last_use[value] = max(last_use.get(value, 0), until)
                if value is operand:
                    last_own_use[value] = max(last_own_use.get(value, 0), until)
                if value.op is None:
                    break
                if (holder := reads[value].operands[0] if value in reads else _base_of(value.op)) is None:
                    break
                value = holder
        if isinstance(op, ops.AnyLoop):
            loops.append(range(place, place + 1 + sum(1 for _ in op.body.walk())))

    def is_safe(value: Value, op: Op) -> bool:
        places = drops[_holder_kind(op)]
        return bisect(places, position[op]) == bisect(places, last_use.get(value, position[op]))

    def outlasts_list(value: Value) -> bool:
        """If so, borrowing it would put off the finalisers of the list's other items."""
        holder = value
        while holder in reads:
            holder = reads[holder].operands[0]
            if last_own_use[holder] >= last_use.get(value, 0):
                return False
        return isinstance(holder.type, ListType) and not isinstance(value.type, ArrayType)

    calls_python = any(isinstance(op, ops.Pycall) and not op.local for op in everything)
    return {x for x, op in reads.items() if is_safe(x, op) and not (calls_python and outlasts_list(x))}


def _holder_kind(op: Op) -> Hashable:
    """Equal for operations that may work on the same list, or on the same field of a record."""
    return (op.layout, op.place) if isinstance(op, (ops.RecordGet, ops.RecordSet)) else op.operands[0].type


def _drops_from(op: Op) -> set[Hashable]:
    """The kinds of the lists that may lose a row, and of the fields that may be overwritten."""
    inside = (
        (x for graph in op.function.with_callees() for x in graph.body.walk()) if isinstance(op, ops.Call) else [op]
    )
    return {_holder_kind(x) for x in inside if isinstance(x, _DROPPING)}


class Lifetimes:
    """A value that holds a reference is *borrowed* from the caller, the stack or another value, or else has a slot.

    A slot is released after its value's last use, or else when the function ends.
    """

    def __init__(self, graph: Graph, called: bool = False) -> None:
        """A `called` graph counts as the body of a loop, since what it makes may outlive its frame."""
        self.borrowed: set[Value] = set(graph.body.arguments)
        self.repeated: set[Op] = set()  # those in loops
        self.after: dict[Op, Live] = {}
        self.at_start: dict[Region, Live] = {}
        self.at_target: dict[Region, Live] = {}  # where a jump arrives, besides what it passes
        self.ending: set[Op] = set()  # from these on, the function does next to nothing but end
        self._owners: dict[Value, Value | None] = dict.fromkeys(graph.body.arguments)
        self._pins: dict[Value, Live] = {}  # the owners that must outlast each value that is `lent`
        everything = list(graph.body.walk())
        self.on_stack = _stack_arrays(everything)
        self.contained = _held_in_place(everything)  # borrowed from a list or record, with the views of those
        self._runs_python = any(op.effect is Effect.PYTHON for op in everything)
        self._find_owners(graph.body, called)
        self._scan(graph.body)
        self.in_place = {op for op in self.repeated if isinstance(op, ops.Read) and op.is_in_place}
        self.lent: set[Value] = set()  # what such reads borrow from their holders
        if self.in_place:
            self._borrow_reads(statements(graph.body))
            self._scan(graph.body)
        # Nothing is released while a buffer's address is in use, since a finaliser could resize the buffer.
        if exposed := [op for op in everything if isinstance(op, ops.Elements)]:
            self._pins |= {op.result: self.after[op].union(self._pins.get(op.result, ())) for op in exposed}
            self._scan(graph.body)

    def owner(self, value: Value) -> Value | None:
        """The value whose slot must not be released while `value` is in use, if there is one."""
        if isinstance(value, Constant) or isinstance(value.type, ScalarType):
            return None
        return self._owners.get(value, value)

    def _find_owners(self, region: Region, in_loop: bool) -> None:
        for op in region.ops:
            if in_loop:
                self.repeated.add(op)
            if isinstance(op, ops.ScalarOp):
                continue
            if op in self.on_stack:
                self._owners[op.result] = None
                self.borrowed.add(op.result)
            elif base := _base_of(op):
                self._owners[op.result] = self.owner(base)
                self.borrowed.add(op.result)
                if base in self.contained:
                    self.contained.add(op.result)
            elif isinstance(op, _READING):
                items = self.contained.intersection(op.results)
                self._owners.update(dict.fromkeys(items, self.owner(op.operands[0])))
                self.borrowed |= items
            elif isinstance(op, ops.Unbox) and self._outlasts_function(op.value):
                if not in_loop:  # its header is on the stack, and so can stand for one array only
                    self._owners[op.result] = None
                    self.borrowed.add(op.result)
            elif isinstance(op, ops.Read) and not in_loop and not self._runs_python:
                self._owners[op.result] = None  # released at the end, since its holder keeps the object alive anyway
            elif op.region is not None and op.effect is Effect.CONTROL:
                self._find_owners(op.region, in_loop or isinstance(op, ops.AnyLoop))

    def _borrow_reads(self, everything: list[Op]) -> None:
        """An object needs no reference if only inert operations lie between its read and its last use.

        A release could free its holder, or run a finaliser, so the owners that are live at the read stay so meanwhile.
        """
        exposed: set[Value] = set()
        for op in everything:
            if isinstance(op, ops.AnyLoop):  # which polls
                exposed |= self.at_target[op.body]
            elif not op.inert:
                exposed |= self.after[op]
                if not isinstance(op, (ops.Failure, ops.Write, ops.Pop)):  # those hold their operands themselves
                    exposed |= self._uses([op])
        for op in everything:
            if op in self.in_place and op.result not in exposed:
                live = (self.after[op] | self._uses([op])) - {op.result}
                kept = (self._pins.get(x, (x,)) for x in live if not isinstance(x.type, ArrayType))
                self._pins[op.result], self._owners[op.result] = frozenset().union(*kept), None
            elif (base := _base_of(op)) in self._pins:
                self._pins[op.result], self._owners[op.result] = self._pins[base], None
        self.lent = set(self._pins)
        self.borrowed |= self.lent

    def _outlasts_function(self, value: Value) -> bool:
        return isinstance(value, Constant) or (value in self.borrowed and value not in self.contained)

    def _uses(self, users: list[Op]) -> set[Value]:
        used = [
            x for op in users for x in op.operands if type(x) is not Constant and not isinstance(x.type, ScalarType)
        ]
        owners = {owner for value in used if (owner := self._owners.get(value, value)) is not None}
        return owners.union(*[self._pins[value] for value in used if value in self._pins]) if self._pins else owners

    def _scan(self, region: Region) -> Live:
        """What is live where `region` starts, its arguments included."""
        last = region.ops[-1]
        live = self.at_target.get(last.target, frozenset()) if last.target else frozenset()
        ending = isinstance(last, _END_FUNCTION)
        for op in reversed(region.ops):
            ending = ending and (op is last or isinstance(op, ops.Box) or op.effect is Effect.PURE)
            if ending:
                self.ending.add(op)
            self.after[op] = live
            if not live.isdisjoint(op.results):
                live = live.difference(op.results)
            if op.region is not None:
                live = self._through(op, op.region, live)
            if not (used := self._uses([op])) <= live:
                live |= used
        self.at_start[region] = live
        return live

    def _through(self, op: Op, region: Region, live: Live) -> Live:
        if isinstance(op, ops.If):
            return live | self._scan(region)
        if isinstance(op, ops.Block):
            self.at_target[region] = live
            return self._scan(region)
        inside = list(region.walk())
        regions = {region, *(inner.region for inner in inside if inner.region is not None)}
        defined = {value for inner in inside for value in inner.results}.union(*(r.arguments for r in regions))
        live |= self._uses(inside) - defined
        if isinstance(op, ops.AnyLoop):
            targets = {inner.target for inner in inside if inner.target is not None} - regions
            live = self.at_target[region] = live.union(*(self.at_target.get(target, ()) for target in targets))
            self._scan(region)
        return live

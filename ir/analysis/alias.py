"""Which arrays and lists may share memory, and when that memory may have been written last.

A set of buffers is a bit mask. Each `alloc`, `map` and `list_new` has a bit, for all that it ever makes, and so has
each array that a guard keeps `apart`. One more stands for everything else that comes from Python.
"""

from __future__ import annotations

from collections import defaultdict

from jitfront.ir.analysis.control_flow import ControlFlow
from jitfront.ir.graph import Op, Region, Value
from jitfront.ir.ops import OPS, Effect
from jitfront.ir.structure import LOOPS, body, carried, initial, loads_in
from jitfront.ir.types import ArrayType, ListType

EXTERNAL = 1

Writes = tuple[tuple[int, int], ...]
"""Positions, latest first, each with the buffers whose last possible write is there."""


class AliasAnalysis:
    """Facts about the statements of a graph: its operations outside kernels."""

    def __init__(self, region: Region) -> None:
        self.region, self.control = region, ControlFlow(region)
        self.written = 0  # by any operation other than the one that makes them
        self.observed = 0  # those whose identity may show
        self._buffers: dict[Value, int] = defaultdict(int)
        self._contents: dict[int, int] = {EXTERNAL: EXTERNAL}  # of each list
        self._writes_before: dict[Op, Writes] = {}
        self._per_turn: dict[Op, tuple[int, int]] = {}  # what a loop writes, and what Python can reach after it
        self._next_bit = 2
        self._separate: dict[Value, int] = {}
        for test in (op.operands[0].op for op in region.ops if op.name == "guard"):
            if test is not None and test.name == "apart":
                self._separate = dict.fromkeys(test.operands, self._new_bit())
                self._separate.update((x, self._new_bit()) for x in test.operands[: test.attributes["written"]])
        self.from_python = self._next_bit - 1
        made = (op.result for op in self.control.position if op.name in ("alloc", "map", "list_new"))
        self._buffers.update((x, self._new_bit()) for x in made)
        self._buffers.update((x, self.from_python) for x in region.arguments if _holds_memory(x))
        self._unsettled = True
        while self._unsettled:
            self._unsettled = False
            self._writes: Writes = ()
            self._reachable = self.from_python  # by Python
            self._walk(region)

    def buffers(self, value: Value) -> int:
        return self._buffers.get(value, 0)

    def read_by(self, op: Op) -> int:
        """The buffers that a kernel or a load reads."""
        buffers = 0
        for load in loads_in(op):
            buffers |= self.buffers(load.operands[0])
        return buffers

    def last_write(self, buffers: int, op: Op) -> int:
        """The position of the last write before `op`, or 0. A loop that writes them does so at its start too.

        So they are unchanged since an operation that dominates `op` exactly if this is below its position.
        """
        for position, written in self._writes_before[op] if buffers & self.written else ():
            if written & buffers:
                return position
        return 0

    def waiting_loop(self, reader: Op) -> Op | None:
        """The innermost loop around a load or kernel that has no fixed end. It may wait for another thread's store."""
        if not self.read_by(reader) & self.from_python:
            return None
        loops = (op for op in reversed(self.control.around[reader]) if op.name in LOOPS)
        return next((op for op in loops if op.name == "loop" or self.control.ways_out[op]), None)

    def _new_bit(self) -> int:
        self._next_bit *= 2
        return self._next_bit // 2

    def _walk(self, region: Region) -> None:
        for op in region.ops:
            self._writes_before[op] = self._writes
            match op.name:
                case "view" | "part" | "sized" | "reshape":
                    self._buffers[op.result] = self.buffers(op.operands[0])
                case "unbox" if _holds_memory(op.result):
                    self._buffers[op.result] = self._separate.get(op.result, self._reachable)
                case "list_get":
                    contents = self._inside(self.buffers(op.operands[0]))
                    self._buffers.update((x, contents) for x in op.results if _holds_memory(x))
                case "box" | "pycall" | "raise" | "exit" | "same" | "give":
                    self._show(op)
                case "call":  # like Python, it may keep, write and give back all that it has been shown
                    self._show(op)
                    self._put(self._reachable, self._reachable)
                    self._buffers.update((x, self._reachable) for x in op.results if _holds_memory(x))
                case "break" | "continue":
                    assert op.target is not None
                    grew = self._flow(op.operands, carried(self.control.owners[op.target]))
                    self._unsettled |= grew and op.name == "continue"
                case "block":
                    self._walk(body(op))
                case "if":
                    before = self._writes, self._reachable
                    self._walk(body(op))
                    if self.control.ways_out[op] <= {None}:
                        self._writes, self._reachable = before
                case name if name in LOOPS:
                    self._loop(op)
                case name if OPS[name].effect is Effect.WRITES:
                    self._write(op, self.buffers(op.operands[0]))
                    if name in ("list_append", "list_set"):
                        self._put(self.buffers(op.operands[0]), self._all(op.operands[1:]))

    def _loop(self, op: Op) -> None:
        self._flow(initial(op), carried(op))
        written, reachable = self._per_turn.get(op, (0, EXTERNAL))
        self._write(op, written)
        self._reachable |= reachable
        assumed = written, self._reachable
        self._walk(body(op))
        for position, buffers in self._writes:
            written |= buffers if position > self.control.position[op] else 0
        self._per_turn[op] = written, self._reachable
        self._unsettled |= self._per_turn[op] != assumed
        self._flow(carried(op), op.results)

    def _show(self, op: Op) -> None:
        shown = self._all(op.operands) | EXTERNAL  # a caller sees what is put into its lists
        while shown != (deeper := shown | self._inside(shown)):
            shown = deeper
        self.observed |= shown
        if op.name != "same":
            self._reachable |= shown
        if op.name in ("pycall", "call"):
            self._write(op, self._reachable)

    def _write(self, op: Op, buffers: int) -> None:
        if self._writes and self._writes[0][1] == buffers:  # the usual case, in a run of stores
            self._writes = ((self.control.position[op], buffers), *self._writes[1:])
        elif buffers:
            older = ((position, rest) for position, written in self._writes if (rest := written & ~buffers))
            self._writes = ((self.control.position[op], buffers), *older)
            self.written |= buffers

    def _flow(self, sources: list[Value], slots: list[Value]) -> bool:
        grew = False
        for source, slot in zip(sources, slots):
            if _holds_memory(slot) and (added := self.buffers(source) & ~self._buffers[slot]):
                self._buffers[slot] |= added
                grew = True
        return grew

    def _put(self, lists: int, items: int) -> None:
        while lists and items:
            bit = lists & -lists
            lists ^= bit
            self._unsettled |= bool(items & ~self._contents.get(bit, 0))
            self._contents[bit] = self._contents.get(bit, 0) | items

    def _inside(self, lists: int) -> int:
        items = 0
        for bit, contents in self._contents.items():
            items |= contents if bit & lists else 0
        return items

    def _all(self, values: list[Value]) -> int:
        buffers = 0
        for value in values:
            buffers |= self.buffers(value) if _holds_memory(value) else 0
        return buffers


def _holds_memory(value: Value) -> bool:
    return isinstance(value.type, ArrayType | ListType)

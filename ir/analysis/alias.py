"""Alias analysis: which arrays and lists may share memory, and which statements may write it.

It is a points-to analysis, in which a set of *buffers* is a bit mask. Each `alloc`, `map` and `list_new` has a bit, for
all that it ever makes, and so has each array that is known to be apart. One more stands for all else from Python.
A record counts as a list.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Sequence

from jitfront.ir import ops
from jitfront.ir.analysis.control_flow import ControlFlow
from jitfront.ir.arrays import underlying
from jitfront.ir.graph import Constant, Effect, Op, Region, Value
from jitfront.ir.structure import loads_in
from jitfront.ir.types import ArrayType, ListType, RecordType

EXTERNAL = 1

_MEMORY = (ArrayType, ListType, RecordType)
_ALLOCATES = {ops.Alloc, ops.Map, ops.ListNew, ops.RecordNew}
_SHOWING = {ops.Raise, ops.Exit, ops.Same, ops.Give}
_PASS_BUFFERS = (  # what `_step` has a case for
    ops.If, ops.Block, ops.AnyLoop, ops.Jump, ops.Box, ops.Pycall, ops.Unbox, ops.Elements, ops.ListGet, ops.Call,
    ops.RecordNew, ops.RecordGet,
)  # fmt: skip
_VISITED = {kind for kind in ops.BY_NAME.values() if kind.effect is Effect.WRITES or issubclass(kind, _PASS_BUFFERS)}

_History = tuple[tuple[int, int], ...]
"""Positions, latest first, each with the buffers whose last possible write is there."""


def holds_memory(value: Value) -> bool:
    return type(value.type) in _MEMORY and type(value) is not Constant


def is_new(array: Value) -> bool:
    """Whether it is the result of an `alloc` or `map`, or a view of one."""
    return isinstance(underlying(array).op, ops.NewArray)


def are_distinct(a: Value, b: Value, arguments: Container[Value]) -> bool:
    """Whether their definitions alone show that two arrays do not overlap. It serves a graph that is not finished."""
    first, second = underlying(a), underlying(b)
    return first is not second and any(
        is_new(one) and (is_new(other) or other in arguments) for one, other in ((first, second), (second, first))
    )


def must_alias(a: Value, b: Value) -> bool:
    """Whether they are views of the very same elements."""
    first, second = a.made_by(ops.View), b.made_by(ops.View)
    return bool(first and second and (first.operands, first.links) == (second.operands, second.links))


class AliasAnalysis:
    def __init__(self, region: Region, apart: Iterable[Value] = (), new: Iterable[Value] = ()) -> None:
        """The caller vouches that the arrays `apart` do not overlap, and that the `new` ones from Python are new."""
        self.region, self.control = region, ControlFlow(region)
        self.writes: dict[Op, int] = {}  # what each statement may write, other than the one that makes the buffer
        self.written = 0  # all of those
        self.observed = 0  # the buffers whose identity may show
        bits = (2 << place for place in itertools.count())
        self.apart = dict(zip(apart, bits))
        for test in (op.condition.op for op in region.ops if isinstance(op, ops.Guard)):
            if isinstance(test, ops.Apart):
                self.apart = dict.fromkeys(test.arrays, next(bits))
                self.apart.update(zip(test.arrays[: test.written], bits))
        self.from_python = next(bits) - 1  # all the bits so far
        made = (op.result for op in self.control.position if type(op) in _ALLOCATES)
        self._own = self.apart | dict(zip((*made, *new), bits))
        self._buffers = dict.fromkeys(region.arguments, self.from_python) | self._own
        self._contents: dict[int, int] = {}  # of each list
        self._history_before: dict[Op, _History] = {}
        self._per_iteration: dict[Op, tuple[int, int]] = {}  # what a loop writes, and what Python can reach after it
        self._changed = True
        while self._changed:  # to a fixpoint
            self._changed = False
            self._history: _History = ()
            self.reachable = self.from_python  # by Python, at this point of the walk and so finally at the end
            self._walk(region)
        # These change nothing else, so they wait for the fixpoint. Side exits are many, and have much in common.
        if shown := [op.operands for op in self.control.position if type(op) in _SHOWING]:
            self._show(*{value for operands in shown for value in operands if holds_memory(value)})

    def origin(self, value: Value) -> Value:
        """What an array is a view or a reshaping of, as far back as that can be followed."""
        while value not in self._buffers and isinstance(op := value.op, (ops.Alias, ops.Reshape)):
            value = op.base if isinstance(op, ops.Alias) else op.array
        return value

    def buffers(self, *values: Value) -> int:
        """Those that any of the values may be, at any time."""
        buffers = 0
        for value in values:
            if type(value.type) in _MEMORY and type(value) is not Constant:
                buffers |= self._buffers.get(value) or self._buffers.get(self.origin(value), 0)
        return buffers

    def may_alias(self, a: Value, b: Value) -> bool:
        """Whether they may share memory at a point where both are in scope.

        That is sharper than comparing their buffers: two arrays that a loop swaps never alias. A phi is followed back
        along each jump, together with the other value if the same jump sets that.
        """
        control, seen, pending = self.control, set(), [(a, b)]
        while pending:
            older, newer = pair = tuple(sorted(map(self.origin, pending.pop()), key=control.defined_at))
            if pair in seen or not self.buffers(older) & self.buffers(newer) or (older is not newer and is_new(newer)):
                continue
            if older is newer or newer not in control.sources:
                return True
            seen.add(pair)
            together = control.defined_at(older) == control.defined_at(newer)
            pending += zip(control.sources[older] if together else itertools.repeat(older), control.sources[newer])
        return False

    def read_by(self, op: Op) -> int:
        """The buffers that a kernel or a load reads."""
        return self.buffers(*[load.array for load in loads_in(op)])

    def retained(self) -> int:
        """The buffers that a list or Python may hold."""
        return self.reachable | self.inside(~0)  # ~0 stands for all lists

    def last_write(self, buffers: int, op: Op) -> int:
        """The position of the last write before `op`, or 0. A loop that writes them does so at its start too.

        So they are unchanged since an operation that dominates `op` exactly if this is below its position.
        """
        if not buffers & self.written:
            return 0
        return next((position for position, written in self._history_before[op] if written & buffers), 0)

    def waiting_loop(self, reader: Op) -> Op | None:
        """The innermost loop around a load or kernel that has no fixed end. It may wait for another thread's store."""
        loops = self.control.loops_around(reader) if self.read_by(reader) & self.from_python else []
        return next((op for op in reversed(loops) if isinstance(op, ops.Loop) or self.control.ways_out[op]), None)

    def _walk(self, region: Region) -> None:
        for op in region.ops:
            self._history_before[op] = self._history
            if type(op) not in _VISITED:
                continue
            if op.effect is Effect.WRITES:
                target = self.reachable if type(op) is ops.Update else self.buffers(op.operands[0])
                self._write(op, target)
                if isinstance(op, (ops.ListAppend, ops.ListSet, ops.ListInsert)):
                    self._put(target, self.buffers(*op.row))
                elif isinstance(op, ops.RecordSet):
                    self._put(target, self.buffers(*op.values))
                elif isinstance(op, (ops.ListExtend, ops.ListReplace)):
                    self._put(target, self.inside(self.buffers(op.source)))
            else:
                self._step(op)

    def _step(self, op: Op) -> None:
        match op:
            case ops.Jump():
                grew = self._merge(op.values, self.control.owners[op.target].carried)
                self._changed |= grew and isinstance(op, ops.Continue)
            case ops.If():
                before = self._history, self.reachable
                self._walk(op.body)
                if self.control.ways_out[op] <= {None}:
                    self._history, self.reachable = before
            case ops.Block():
                self._walk(op.body)
            case ops.AnyLoop():
                self._loop(op)
            case ops.Unbox() | ops.Elements() if op.result not in self._own:
                self._buffers[op.result] = self.reachable
            case ops.ListGet() | ops.RecordGet():
                self._buffers.update(dict.fromkeys(op.results, self.inside(self.buffers(op.operands[0]))))
            case ops.RecordNew():
                self._put(self._own[op.result], self.buffers(*op.values))
            case ops.Box():
                self.reachable |= self._show(*op.operands)
            case ops.Pycall() | ops.Call():
                self.reachable |= self._show(*op.operands)
                self._write(op, self.reachable)
                if isinstance(op, ops.Call):  # like Python, it may keep and give back all that it has been shown
                    self._put(self.reachable, self.reachable)
                    self._buffers.update(dict.fromkeys(op.results, self.reachable))

    def _loop(self, op: ops.AnyLoop) -> None:
        self._merge(op.initial, op.carried)
        written, reachable = self._per_iteration.get(op, (0, EXTERNAL))
        self._write(op, written)
        self.reachable |= reachable
        assumed = written, self.reachable
        self._walk(op.body)
        for position, buffers in self._history:
            written |= buffers if position > self.control.position[op] else 0
        self._per_iteration[op] = written, self.reachable
        self._changed |= self._per_iteration[op] != assumed
        self._merge(op.carried, op.results)

    def _show(self, *values: Value) -> int:
        """Note that the values are observed, with all that the lists among them hold. Gives those buffers."""
        shown = self.buffers(*values) | EXTERNAL  # a caller sees what is put into its lists
        while shown != (deeper := shown | self.inside(shown)):
            shown = deeper
        self.observed |= shown
        return shown

    def _write(self, op: Op, buffers: int) -> None:
        position, self.writes[op] = self.control.position[op], buffers
        if self._history and self._history[0][1] == buffers:  # the usual case, in a run of stores
            self._history = ((position, buffers), *self._history[1:])
        elif buffers:
            older = ((earlier, rest) for earlier, written in self._history if (rest := written & ~buffers))
            self._history = ((position, buffers), *older)
            self.written |= buffers

    def _merge(self, sources: Sequence[Value], phis: Sequence[Value]) -> bool:
        """Add the buffers of each source to those of its phi. Gives whether any grew."""
        grew = False
        for source, phi in zip(sources, phis):
            if holds_memory(phi) and self.buffers(source) & ~self.buffers(phi):
                self._buffers[phi], grew = self.buffers(source, phi), True
        return grew

    def _put(self, lists: int, items: int) -> None:
        while lists and items:
            bit = lists & -lists  # the lowest
            lists ^= bit
            self._changed |= bool(items & ~self._contents.get(bit, 0))
            self._contents[bit] = self._contents.get(bit, 0) | items

    def inside(self, lists: int) -> int:
        """The buffers that these lists may hold."""
        items = self.from_python if lists & self.from_python else 0
        for bit, contents in self._contents.items():
            items |= contents if bit & lists else 0
        return items

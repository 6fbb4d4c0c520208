"""Where each statement stands: its place in the text, the loops around it, and where it may jump."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

from jitfront.ir import ops
from jitfront.ir.graph import Op, Region, Value


class ControlFlow:
    """A *statement* is an operation outside kernels. A *cold* `if` can only end in an error or a side exit."""

    def __init__(self, region: Region) -> None:
        self.position: dict[Op, int] = {}  # in the order of the text, from 1
        self.around: dict[Op, tuple[Op, ...]] = {}  # the loops and cold `if`s that hold each, outermost first
        self.owners: dict[Region, ops.Block | ops.AnyLoop] = {}  # of each target of jumps
        self.ways_out: dict[Op, set[Region | None]] = {}  # the regions outside that each jumps to; None for a return
        self._defined: dict[Value, int] = {}
        self._find_ways_out(region)
        self._number(region, ())

    def loops_around(self, op: Op) -> list[ops.AnyLoop]:
        return [outer for outer in self.around[op] if isinstance(outer, ops.AnyLoop)]

    def between(self, first: Op, second: Op) -> list[Op]:
        """The loops and cold `if`s that hold `second` but not `first`, which dominates it."""
        start = self.position[first]
        return [op for op in self.around[second] if self.position[op] > start]

    def is_cold(self, op: Op) -> bool:
        """Whether it is a cold `if`, or lies in one."""
        return any(isinstance(x, ops.If) and not self.ways_out[x] for x in (op, *self.around[op]))

    def may_follow(self, first: Op, second: Op, since: int = 0) -> bool:
        """Whether `second` comes later in the text, or in a loop around both that starts after position `since`."""
        loops = (loop for loop in self.around[first] if self.position[loop] > since)
        return self.position[second] > self.position[first] or any(loop in self.around[second] for loop in loops)

    def defined_at(self, value: Value) -> int:
        """A position: 0 for a value from outside, and the end of a block or loop for its results."""
        return self._defined.get(value) or (self.position.get(value.op, 0) if value.op else 0)

    @cached_property
    def sources(self) -> dict[Value, list[Value]]:
        """What may arrive in each phi: a carried value, or a result of a block or loop. One per jump, in order."""
        sources: dict[Value, list[Value]] = defaultdict(list)
        for op in self.position:
            if isinstance(op, (ops.Jump, ops.AnyLoop)):
                owner, values = (self.owners[op.target], op.values) if isinstance(op, ops.Jump) else (op, op.initial)
                for phis in (owner.carried, owner.results if isinstance(owner, ops.For) else ()):
                    for phi, value in zip(phis, values):
                        sources[phi].append(value)
        return dict(sources)

    def _find_ways_out(self, region: Region) -> set[Region | None]:
        ways: set[Region | None] = set()
        for op in region.ops:
            if op.region is not None and not isinstance(op, ops.Kernel):
                self.ways_out[op] = self._find_ways_out(op.region) - {op.region}
                ways |= self.ways_out[op]
        if region.ops and isinstance(last := region.ops[-1], (ops.Jump, ops.Return, ops.Give)):
            ways.add(last.target)
        return ways

    def _number(self, region: Region, around: tuple[Op, ...]) -> None:
        position = self.position
        self.around.update(dict.fromkeys(region.ops, around))
        for op in region.ops:
            position[op] = len(position) + 1
            if op.region is None:
                continue
            if isinstance(op, ops.If):
                self._number(op.body, around if self.ways_out[op] else (*around, op))
            elif isinstance(op, (ops.Block, ops.AnyLoop)):
                self.owners[op.body] = op
                self._defined.update(dict.fromkeys(op.body.arguments, len(self.position)))
                self._number(op.body, around if isinstance(op, ops.Block) else (*around, op))
                self._defined.update(dict.fromkeys(op.results, len(self.position)))

"""Where each statement stands: its place in the text, the loops around it, and where it may jump."""

from __future__ import annotations

from jitfront.ir.graph import Op, Region
from jitfront.ir.ops import KERNELS
from jitfront.ir.structure import LOOPS


class ControlFlow:
    """A *statement* is an operation outside kernels. A *cold* `if` can only end in an error or a side exit."""

    def __init__(self, region: Region) -> None:
        self.position: dict[Op, int] = {}  # in the order of the text, from 1
        self.around: dict[Op, tuple[Op, ...]] = {}  # the loops and cold `if`s that hold each, outermost first
        self.owners: dict[Region, Op] = {}
        self.ways_out: dict[Op, set[Region | None]] = {}  # the regions outside that each jumps to; None for a return
        self._find_ways_out(region)
        self._number(region, ())

    def between(self, first: Op, second: Op) -> list[Op]:
        """The loops and cold `if`s that hold `second` but not `first`, which dominates it."""
        start = self.position[first]
        return [op for op in self.around[second] if self.position[op] > start]

    def _find_ways_out(self, region: Region) -> set[Region | None]:
        ways: set[Region | None] = set()
        for op in region.ops:
            if op.target is not None or op.name in ("return", "give"):
                ways.add(op.target)
            elif op.region is not None and op.name not in KERNELS:
                self.owners[op.region] = op
                self.ways_out[op] = self._find_ways_out(op.region) - {op.region}
                ways |= self.ways_out[op]
        return ways

    def _number(self, region: Region, around: tuple[Op, ...]) -> None:
        for op in region.ops:
            self.position[op], self.around[op] = len(self.position) + 1, around
            if op.region in self.owners:
                encloses = op.name in LOOPS or (op.name == "if" and not self.ways_out[op])
                self._number(op.region, (*around, op) if encloses else around)

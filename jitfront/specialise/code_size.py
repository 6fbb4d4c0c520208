"""How much code a piece of the program has made, which limits how often it is copied."""

from __future__ import annotations

from jitfront.ir import ops
from jitfront.ir.graph import Op, walk
from jitfront.specialise.context import Context

MAX_COPIED = 1200
"""The operations that unrolling one loop may add."""
KERNEL, CHANGE = 20, 10  # operations that take as long to compile


def _size(op: Op) -> int:
    return KERNEL if isinstance(op, ops.Kernel) else CHANGE if isinstance(op, ops.Change) else 1


class CodeSize:
    """Counts from here on, in the current region and at the entry."""

    def __init__(self, ctx: Context) -> None:
        self.ctx, self.user_steps, self.ops = ctx, ctx.user_steps, 0
        self.counted = {b.region: len(b.region.ops) for b in (ctx.b, ctx.entry)}

    def ops_so_far(self) -> int:
        for region, start in self.counted.items():
            self.ops += sum(map(_size, walk(region.ops[start:])))
            self.counted[region] = len(region.ops)
        return self.ops

    def so_far(self) -> int:
        """The user's instructions count too, since they take time even if they fold away."""
        return self.ops_so_far() + self.ctx.user_steps - self.user_steps

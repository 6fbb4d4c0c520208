"""Removes needless branches from the forward pass."""

from __future__ import annotations

from jitfront.ir import ops
from jitfront.ir.graph import Op, Region, Value


def merge_equal_arms(region: Region) -> None:
    """Remove each branch whose arms compute the same, as they do for a variable that is `float` or `np.float64`.

    LLVM would merge them later, but by then the tape would hold their conditions.
    """
    for place, op in reversed(list(enumerate(region.ops))):
        if op.region is not None and not isinstance(op, ops.Kernel):
            merge_equal_arms(op.region)
        if isinstance(op, ops.If) and _are_equal(op.body.ops, region.ops[place + 1 :]):
            del region.ops[place]


def _are_equal(first: list[Op], second: list[Op]) -> bool:
    """Integers are left out: their ranges may rest on the condition."""
    partners: dict[Value, Value] = {}
    for a, b in zip(first, second):
        if (a.name, a.target, [partners.get(x, x) for x in a.operands]) != (b.name, b.target, b.operands):
            return False
        if not isinstance(a, ops.Jump):
            if not isinstance(a, ops.ScalarOp) or a.result.type is not b.result.type or a.result.scalar_type.is_integer:
                return False
            partners[a.result] = b.result
    return len(first) == len(second)

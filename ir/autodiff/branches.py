"""Removes branches whose arms compute the same, as they do for a variable that is `float` or `np.float64`.

LLVM would merge them later, but by then the tape would hold their conditions.
"""

from __future__ import annotations

from jitfront.ir.graph import Op, Region, Value
from jitfront.ir.ops import KERNELS
from jitfront.ir.structure import SCALAR_OPS, body


def merge_equal_arms(region: Region) -> None:
    for op in region.ops:
        if op.region is not None and op.name not in KERNELS:
            merge_equal_arms(op.region)
    for place in reversed(range(len(region.ops))):
        if region.ops[place].name == "if" and _are_equal(body(region.ops[place]).ops, region.ops[place + 1 :]):
            del region.ops[place]


def _are_equal(first: list[Op], second: list[Op]) -> bool:
    """Integers are left out: their ranges may rest on the condition."""
    partners: dict[Value, Value] = {}
    for a, b in zip(first, second):
        if (a.name, a.target, [partners.get(x, x) for x in a.operands]) != (b.name, b.target, b.operands):
            return False
        if a.target is None:
            if a.name not in SCALAR_OPS or a.result.type is not b.result.type or a.result.scalar_type.is_integer:
                return False
            partners[a.result] = b.result
    return len(first) == len(second)

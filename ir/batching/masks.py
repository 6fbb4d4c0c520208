"""Finds the masks that a Jacobian can do without, as long as it has no NaN.

A mask makes zero times NaN or infinity zero, and costs more than its product. Without it the product is NaN. If all
that follows is linear, that NaN is either dropped, as the zero would have been, or reaches a result.
"""

from __future__ import annotations

from jitfront.ir import ops
from jitfront.ir.batching.divergence import Divergence
from jitfront.ir.batching.expressions import Expressions, unmasked, used_by
from jitfront.ir.graph import Op, Value, walk
from jitfront.ir.types import BOOL, ScalarType

_LINEAR = ("add", "subtract", "negative", "multiply", "divide", "conjugate", "real", "imag", "select", "complex")


def masks_in_loops(divergence: Divergence) -> set[Op]:
    """No mask if a NaN could be hidden. Nor if none is in a loop, since preaccumulation then leaves few."""
    varies, control = Expressions(divergence).varies, divergence.aliases.control
    masks, tests, is_in_loop = set[Op](), set[Value](), False
    if divergence.serial or any(isinstance(op, ops.Gufunc) for op in divergence.statements):
        return masks
    for statement in divergence.in_lockstep():
        for op in walk([statement]) if isinstance(statement, ops.Kernel) else [statement]:
            floats = [x for x in used_by(op) if varies(x) and isinstance(x.type, ScalarType) and x.type.kind in "fc"]
            if op.name in ("equal", "isnan", "bitwise_and", "bitwise_or"):
                tests.update(op.results if floats or not tests.isdisjoint(op.operands) else ())
            elif not tests.isdisjoint(op.operands):
                if not isinstance(op, ops.Select) or op.result.type is BOOL or not unmasked(op.result):
                    return set()
                masks.add(op)
                is_in_loop |= bool(control.loops_around(statement))
            elif floats and not _keeps_nan(op):
                return set()
    return masks if is_in_loop else set()


def _keeps_nan(op: Op) -> bool:
    if isinstance(op, ops.Cast):
        return op.result.scalar_type.kind in "fc"
    if isinstance(op, ops.Reduce):
        return op.kind == "add"
    return op.name in _LINEAR or not isinstance(op, ops.ScalarOp)

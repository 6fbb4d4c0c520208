"""A value that is computed by one formula and differentiated by another, its *surrogate*.

It is a `select` on a condition that is always true, in a form that the builder never makes. So the optimiser drops
it like any other, along with all of the surrogate that no derivative reads.
"""

from __future__ import annotations

from jitfront.ir import ops
from jitfront.ir.builder import TRUE, Builder
from jitfront.ir.graph import Op, Value
from jitfront.ir.types import BOOL


def with_surrogate(b: Builder, value: Value, surrogate: Value) -> Value:
    """`value`, with the derivatives of `surrogate`."""
    return b.pure(ops.Select(b.pure(ops.Cast(TRUE), BOOL), value, surrogate), value.type)


def has_surrogate(op: Op) -> bool:
    return isinstance(op, ops.Select) and isinstance(mark := op.condition.op, ops.Cast) and mark.value == TRUE


def differentiated_operands(op: Op) -> dict[int, Value]:
    """Those through which a derivative may pass, by their places. A surrogate is its `select`'s last."""
    return {2: op.operands[2]} if has_surrogate(op) else dict(enumerate(op.operands))

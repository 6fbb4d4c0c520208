"""A value that is computed by one formula and differentiated by another, its *surrogate*.

It is a `select` on a condition that is always true, in a form that the builder never makes. So the optimiser drops
it like any other, along with all of the surrogate that no gradient reads.
"""

from __future__ import annotations

from jitfront.ir.builder import TRUE, Builder
from jitfront.ir.graph import Op, Value
from jitfront.ir.types import BOOL


def with_surrogate(b: Builder, value: Value, surrogate: Value) -> Value:
    """`value`, with the derivatives of `surrogate`."""
    return b.pure("select", [b.pure("cast", [TRUE], BOOL), value, surrogate], value.type)


def has_surrogate(op: Op) -> bool:
    mark = op.operands[0].made_by("cast") if op.name == "select" else None
    return mark is not None and mark.operands[0] == TRUE


def differentiated_places(op: Op) -> range:
    """Those of the operands to which the gradient of the result may pass."""
    return range(2 if has_surrogate(op) else 0, len(op.operands))

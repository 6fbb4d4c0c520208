"""Compiled code reads elements at any address, but NumPy's own loops need them aligned."""

from __future__ import annotations

from jitfront.ir import ops
from jitfront.ir.graph import Value
from jitfront.specialise.aborts import Restart
from jitfront.specialise.context import Context

_MISALIGNED, _TRUSTED = "some array may not be aligned", "any array is taken to be aligned"
"""In `Decisions.fixed`."""


def note_misaligned(ctx: Context) -> None:
    if _MISALIGNED not in ctx.decisions.fixed:
        ctx.decisions.fixed.add(_MISALIGNED)
        if _TRUSTED in ctx.decisions.fixed:
            raise Restart


def aligned(ctx: Context, array: Value) -> Value:
    """The array, or a copy if it may not be aligned."""
    return array if is_aligned(ctx, array) else ctx.b.copy_of(array)


def is_aligned(ctx: Context, array: Value) -> bool:
    match array.op:
        case ops.Reinterpret():
            return False
        case ops.Alias(base=base) | ops.Reshape(array=base):
            return is_aligned(ctx, base)
        case ops.Alloc() | ops.Map():
            return True
    if array in ctx.examples:
        return bool(ctx.examples[array].flags.aligned)
    ctx.decisions.fixed.add(_TRUSTED)  # it may be any array of the function's
    return _MISALIGNED not in ctx.decisions.fixed

"""What a cursor over a deque reads: a native one's own list, or a copy of one of Python's, which is slow to index."""

from __future__ import annotations

from collections import deque
from typing import TypeGuard

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.graph import Value
from jitfront.specialise import containers, externals, hazards, in_place, native_records, stores
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.makers import listed
from jitfront.specialise.materialise import box
from jitfront.specialise.sources import sample
from jitfront.specialise.state import EVERYTHING
from jitfront.specialise.values import Abstract, External, Object, Virtual, class_of, made_by


def with_items(ctx: Context, queue: Abstract) -> Virtual:
    if isinstance(queue, External):
        sequence = Virtual(listed, (queue, Object(box(ctx, Virtual(tuple, (queue,))))))
    else:
        sequence = Virtual(listed, (queue, native_records.field(ctx, queue, "items")))
    hazards.forget_key_changes(ctx, _holder(sequence))
    return sequence


def is_deque(sequence: Abstract) -> TypeGuard[Virtual]:
    """Whether it comes from `with_items`."""
    return made_by(sequence, listed) and class_of(sequence.items[0]) is deque


def _holder(sequence: Virtual) -> Abstract:
    """What is written to when the deque changes."""
    return sequence.items[0 if isinstance(sequence.items[0], External) else 1]


def length(ctx: Context, sequence: Virtual) -> Value:
    """A change is an error at the next item, so a loop that may make one is left to Python."""
    holder = _holder(sequence)
    if hazards.may_have_replaced_keys(ctx, holder) or (type(holder) is External and EVERYTHING in ctx.state.changed):
        raise Unsupported(Reason.CHANGED_IN_LOOP("a deque"))
    return in_place.length(ctx, holder) if isinstance(holder, External) else containers.length(ctx, holder)


def item(ctx: Context, sequence: Virtual, index: Value) -> Abstract:
    if not isinstance(holder := _holder(sequence), External):
        return containers.item(ctx, holder, index)
    found = ctx.b.fetch("index", box(ctx, sequence.items[1]), index)
    return externals.read_any(ctx, found, holder, stores.ANY_INDEX, sample(holder.example))

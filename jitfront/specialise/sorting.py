"""Notices a key function that uses the list being sorted, which CPython empties for that time."""

from __future__ import annotations

from jitfront.specialise.context import Context
from jitfront.specialise.side_exits import can_exit, exit_unless
from jitfront.specialise.signals import Unsupported
from jitfront.specialise.type_feedback import test
from jitfront.specialise.values import Abstract, External, NativeList, class_of


def call_key(ctx: Context, items: Abstract, key: Abstract, item: Abstract) -> Abstract:
    outer = ctx.being_sorted
    ctx.being_sorted += (items,)
    try:
        return ctx.call(key, item)
    finally:
        ctx.being_sorted = outer


def require_not_being_sorted(ctx: Context, sequence: Abstract) -> None:
    for items in ctx.being_sorted:
        if class_of(sequence) is not list or type(items) is not type(sequence):
            continue
        if items == sequence:
            raise Unsupported("a key that uses the list being sorted")
        if isinstance(items, External | NativeList) and isinstance(sequence, External | NativeList):
            if items.value.type == sequence.value.type and can_exit(ctx):
                exit_unless(ctx, ctx.b.invert(test(ctx.b, "same", items.value, sequence.value)))

"""The iterator of a loop that Python has begun, and that compiled code takes over."""

from __future__ import annotations

from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays.operands import integer
from jitfront.specialise import iterator_states, iterators
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.iterator_states import backwards, forwards
from jitfront.specialise.raising import check_overflow
from jitfront.specialise.registry import rule
from jitfront.specialise.values import Abstract, Const, Virtual, concrete, python_number, tuple_items


@rule(iterator_states.reopen)
def reopen(ctx: Context, state: Abstract) -> Abstract:
    return state if tuple_items(state) is None else iterators.new_iterator(ctx, _cursor(ctx, state))


def _cursor(ctx: Context, state: Abstract) -> Virtual:
    if not (parts := tuple_items(state)):
        raise Unsupported(Reason.ITERATION(state))
    maker, items = concrete(parts[0]), parts[1:]
    if maker is range:
        return iterators.cursor(ctx, ctx.call(Const(range), *items))
    if maker is zip:
        return Virtual(zip, tuple(_cursor(ctx, inner) for inner in items))
    if maker is enumerate:
        number = integer(ctx, items[1])
        check_overflow(ctx, ctx.b.greater(number, 2**62))
        return Virtual(enumerate, (_cursor(ctx, items[0]), python_number(number)))
    start = iterators.cursor(ctx, items[0])
    count = ctx.b.maximum(integer(ctx, items[1]), 0)
    if maker is forwards:
        return iterators.advanced(ctx, start, count)
    return Virtual(backwards, (items[0], python_number(count)))

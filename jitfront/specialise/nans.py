"""A search of a list finds a NaN only by its identity, which a number loses when it is stored at run time.

So a function that both stores and searches for floats leaves to Python before it stores a NaN.
"""

from __future__ import annotations

from jitfront.ir.graph import Value
from jitfront.specialise.context import Context
from jitfront.specialise.side_exits import exit_if_possible_unless, has_python
from jitfront.specialise.signals import Restart
from jitfront.specialise.values import Abstract, Choice, VirtualContainer, as_scalar, tuple_items

# In `Decisions.fixed`.
_STORED, _SEARCHED = "floats are stored in lists", "lists are searched for floats"


def _floats(value: Abstract) -> list[tuple[Value, list[tuple[Value, int]]]]:
    """Each with the tags under which it is there."""
    if isinstance(value, Choice):
        options = enumerate(value.options)
        return [(x, [*tags, (value.tag, k)]) for k, option in options for x, tags in _floats(option)]
    if (number := as_scalar(value)) and number.type.kind in "fc":
        return [(number.value, [])]
    return [found for item in tuple_items(value) or () for found in _floats(item)]


def before_storing(ctx: Context, sequence: Abstract, value: Abstract) -> None:
    if isinstance(sequence, VirtualContainer) or not has_python(ctx):
        return
    b = ctx.b
    for number, tags in _floats(value):
        ctx.decisions.fixed.add(_STORED)
        if _SEARCHED in ctx.decisions.fixed:
            is_nan = b.all(b.apply("isnan", number), *(b.apply("equal", *tag) for tag in tags))
            exit_if_possible_unless(ctx, b.invert(is_nan))


def note_search(ctx: Context) -> None:
    if _SEARCHED not in (fixed := ctx.decisions.fixed):
        fixed.add(_SEARCHED)
        if _STORED in fixed:
            raise Restart

"""Notices a dict or set that both gains and loses keys while it is iterated.

Its size may then stay the same, and which key comes next depends on Python's layout, so only Python can go over it.
"""

from __future__ import annotations

from collections.abc import Hashable

from jitfront.specialise.context import Context
from jitfront.specialise.values import DICT_VIEWS, Abstract, External, VirtualContainer, listed, made_by

ADDED, REMOVED = object(), object()


def _name(table: Abstract) -> Hashable:
    return (
        id(table.example)
        if isinstance(table, External)
        else table.site
        if isinstance(table, VirtualContainer)
        else None
    )


def _marks(table: Abstract) -> set[Hashable]:
    return {(ADDED, _name(table)), (REMOVED, _name(table))}


def note(ctx: Context, table: Abstract, *changes: object) -> None:
    """Only while a cursor may be going over the table, since whatever is noted in a loop costs it another try."""
    held = [value for at in ctx.position.chain() for value in (*at.registers.values(), *at.activation.held)]
    views = (part for part in ctx.reachable(held) if made_by(part, listed, *DICT_VIEWS))
    if any(_name(view.items[0]) == _name(table) for view in views):
        marks = _marks(table) if isinstance(table, VirtualContainer) else {(change, _name(table)) for change in changes}
        ctx.state = ctx.state._replace(changed=ctx.state.changed | marks)


def forget(ctx: Context, table: Abstract) -> None:
    ctx.state = ctx.state._replace(changed=ctx.state.changed - _marks(table))


def may_have_replaced(ctx: Context, table: Abstract) -> bool:
    return _marks(table) <= ctx.state.changed

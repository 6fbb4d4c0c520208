"""Writes the state that Python can see too, and notes what `externals.py` may then no longer read at the entry.

Writes go straight through, so they survive errors and are seen by every alias.
"""

from __future__ import annotations

import gc
import itertools
import operator
from collections import deque
from collections.abc import Callable, Hashable
from types import CellType, FunctionType
from typing import Any

from jitfront.ir import ops
from jitfront.ir.graph import Value
from jitfront.specialise import in_place
from jitfront.specialise.aborts import NeedsProfile, Restart
from jitfront.specialise.context import FINALISERS, Context, has_python
from jitfront.specialise.examples import has_finaliser, is_instance
from jitfront.specialise.externals import group_of, may_be_any_instance
from jitfront.specialise.materialise import box, give_identity, pycall
from jitfront.specialise.sources import SAMPLE
from jitfront.specialise.state import DROPPED, EVERYTHING
from jitfront.specialise.stores import ANY_INDEX, LENGTH, NewTypes, Place
from jitfront.specialise.type_feedback import templates_of
from jitfront.specialise.values import NONE, TABLES, Abstract, Const, External, Object, Virtual, as_scalar, class_of

_Change = Callable[[], ops.Change] | None
_GUESSED = (list, deque, FunctionType, CellType, *TABLES, object)  # the last stands for a table's keys


def note_written(ctx: Context, holder: External, subject: Hashable, value: Abstract, place: int | None = None) -> None:
    group = group_of(ctx, holder)
    if ctx.policy.may_observe and has_python(ctx) and all(map(may_be_any_instance, (holder, value))):
        raise NeedsProfile  # only running shows which classes meet in linked objects
    is_first = subject not in group.stored
    group.add(subject, templates := templates_of(value))
    if subject is ANY_INDEX:
        group.add(Place(place), templates)
    if is_first and any(id(example) in ctx.accesses.frozen for example in group.examples[:SAMPLE]):
        raise Restart
    ctx.accesses.stored.setdefault((id(holder.example), subject), []).append(value)
    # As a change of state, it makes a loop around here try again, so that reads before the store expect it.
    change = NewTypes(
        group, subject, tuple(class_of(x) if isinstance(x, External) else x for x in group.stored[subject])
    )
    is_only_a_guess = type(holder.example) in _GUESSED or is_instance(holder.example)
    ctx.note_changes(change if is_only_a_guess else (change,))


def write(
    ctx: Context,
    setter: Callable[..., Any],
    operands: tuple[Abstract, ...],
    *subjects: Hashable,
    change: _Change = None,
) -> None:
    """Call a builtin that changes its first operand and runs no Python. `change` makes an operation that does so."""
    if LENGTH in subjects and isinstance(resized := operands[0], External):
        (ctx.accesses.grown if setter is list.append else ctx.accesses.shrunk).add(id(resized.example))
    ctx.escape(operands)
    for operand in operands:
        give_identity(ctx, operand)
    is_late = setter is not list.append and _would_notice_late(ctx, operands[0])
    if (
        not is_late
        and in_place.is_possible(ctx)
        and (op := change() if change else in_place.change(ctx, setter, operands))
    ):
        ctx.note_changes(*subjects)
        return in_place.emit(ctx, op)
    if (dropped := _overwritten(ctx, setter, operands)) is not None:
        subjects += (DROPPED,)
        if FINALISERS in ctx.history.refuted or is_late:
            subjects += (EVERYTHING,)
        else:
            ctx.b.test(ops.MayFinalise(dropped))
    elif ctx.holds_finalisers and setter is not list.append:  # a deque drops what has just been read
        subjects += (DROPPED, EVERYTHING)
    call_setter(ctx, setter, operands)
    ctx.side_effect()
    ctx.note_changes(*subjects)


def call_setter(ctx: Context, setter: Callable[..., Any], operands: tuple[Abstract, ...]) -> None:
    """A transform is told where it stores."""
    call = pycall(ctx, Virtual(setter, operands)).op
    if ctx.transforms and isinstance(call, ops.Pycall) and isinstance(holder := operands[0], External | Object):
        name = operands[1].value if len(operands) == 3 and isinstance(operands[1], Const) else None
        call.access = ops.STORE, call.values.index(holder.value), name if isinstance(name, str) else ""


def _would_notice_late(ctx: Context, holder: Abstract) -> bool:
    """Where Python cannot take over, the test for a finaliser has to wait. So what the holder has now must decide."""
    if ctx.user_positions()[0].activation.resumable or not isinstance(holder, External):
        return False
    if type(holder.example) is FunctionType:  # which stands for its globals
        return False
    held = holder.example if type(holder.example) in (list, dict) else _own_values(holder.example)
    return any(map(has_finaliser, itertools.islice(held.values() if isinstance(held, dict) else held, SAMPLE)))


def _own_values(instance: Any) -> list[Any]:
    """Asking for its `__dict__` would give it one."""
    return [x for held in gc.get_referents(instance) for x in (held.values() if type(held) is dict else [held])]


def _overwritten(ctx: Context, setter: Callable[..., Any], operands: tuple[Abstract, ...]) -> Value | None:
    """The object that the holder is about to drop."""
    holder, key = box(ctx, operands[0]), operands[1] if len(operands) > 1 else NONE
    if setter.__name__ in ("setattr", "__setattr__"):
        return ctx.b.fetch("attribute", holder, box(ctx, key))
    if setter not in (operator.setitem, operator.delitem, list.pop):
        return None
    if class_of(key) is slice or setter is list.pop:
        return box(ctx, Virtual(operator.getitem, operands[:2]))
    if class_of(operands[0]) is list and (index := as_scalar(key)):
        return ctx.b.fetch("index", holder, index.value)
    return ctx.b.fetch("item", holder, box(ctx, key))


def store(
    ctx: Context,
    setter: Callable[..., Any],
    operands: tuple[Abstract, ...],
    *subjects: Hashable,
    change: _Change = None,
) -> None:
    """A `write` that puts its last operand at the first of the subjects."""
    assert isinstance(operands[0], External)
    ctx.escape(operands)
    is_indexed = setter is operator.setitem and subjects[0] is ANY_INDEX
    place = index.value if is_indexed and isinstance(index := operands[1], Const) else None
    note_written(ctx, operands[0], subjects[0], operands[-1], place)
    if place is not None:
        ctx.accesses.stored.setdefault((id(operands[0].example), place), []).append(operands[-1])
    write(ctx, setter, operands, *subjects, change=change)

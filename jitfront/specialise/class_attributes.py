"""The attributes of classes, which decide what an access to an instance means: reads and guards them."""

from __future__ import annotations

import abc
from collections.abc import Callable
from types import FunctionType
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.helpers import WRAPPERS
from jitfront.ir.builder import reference
from jitfront.ir.fold import peek
from jitfront.ir.graph import Value
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.assumptions import any_changed
from jitfront.specialise.builders import ObjectBuilder
from jitfront.specialise.context import Context, Watched
from jitfront.specialise.decisions import insist_on
from jitfront.specialise.entry_guards import pin
from jitfront.specialise.external_writes import call_setter, note_written
from jitfront.specialise.externals import fixed_object, frozen_example, read, read_watched, source_at
from jitfront.specialise.guards import EntryGuard
from jitfront.specialise.packages import is_standard
from jitfront.specialise.side_exits import exit_unless
from jitfront.specialise.state import EVERYTHING
from jitfront.specialise.values import MISSING, Abstract, Const, External, class_of, is_data, options_of

_CLASS_VARIABLE = "is assigned on a class"  # with a name, in `Decisions.fixed`


def class_attribute(cls: type, name: str) -> Any:
    return peek("class", cls, name, MISSING)


def defines(value: object, method: str) -> bool:
    """Whether its class has a special method. Unlike `hasattr`, this never runs a metaclass's `__getattr__`."""
    return class_attribute(type(value), method) is not MISSING


def _may_be_replaced(ctx: Context, cls: type, name: str) -> bool:
    """By Python or, if it is a method, by a write to an attribute of that name."""
    return EVERYTHING in ctx.state.changed or (callable(class_attribute(cls, name)) and any_changed(ctx, name))


def rely_on(
    ctx: Context, holder: External, name: str, holds: Callable[[ObjectBuilder], Value], guard: EntryGuard
) -> None:
    """Make sure of something about an attribute: at the entry if it cannot have changed since, else here too."""
    if holder.source is not None and ctx.entry.recall(memo := (holder.value, guard)) is None:
        ctx.entry.guard(ctx.entry.remember(memo, holds(ctx.entry)), guard)
    if holder.source is None or _may_be_replaced(ctx, type(holder.example), name):
        exit_unless(ctx, holds(ctx.b), Reason.CHANGED)


def guard_class(ctx: Context, cls: type, name: str) -> Any:
    """The class's attribute as it is, for deciding what an access means."""
    held, holder = class_attribute(cls, name), fixed_object(ctx, cls)
    if read_class_variable(ctx, cls, name):
        return held
    if ctx.policy.frozen is not None:
        held = frozen_example(ctx, holder, name, held)
    guard = pin(ctx, held, source_at(ctx, "class", holder, name))

    def holds(b: ObjectBuilder) -> Value:
        return b.identical(b.fetch("class", holder.value, reference(name)), reference(held))

    if ctx.policy.frozen is None and not is_standard(cls.__module__):
        rely_on(ctx, holder, name, holds, guard)
        if is_data(Const(held)) and not callable(held):
            ctx.watched.append(Watched("class", holder.value, reference(name), reference(held)))
    return held


def read_class(ctx: Context, cls: type, name: str) -> Abstract | None:
    """A class's method or number, guarded by what it does and not by identity. None for anything else.

    A class that is sent to a worker by value gets new copies of these with every task.
    """
    held = class_attribute(cls, name)
    if ctx.policy.frozen is not None or type(held) not in (FunctionType, *WRAPPERS, int, float, str):
        return None
    if number := read_class_variable(ctx, cls, name):
        return number
    holder = fixed_object(ctx, cls)
    before, value = read_watched(ctx, "class", holder, name, held, None)
    if _may_be_replaced(ctx, cls, name):
        exit_unless(ctx, ctx.b.identical(ctx.b.fetch("class", holder.value, reference(name)), before), Reason.CHANGED)
    return value


def read_class_variable(ctx: Context, cls: type, name: str) -> Abstract | None:
    """A class's number under a name that the function assigns on classes, as in `Node.count += 1`. Else None."""
    if (_CLASS_VARIABLE, name) not in ctx.decisions.fixed or type(class_attribute(cls, name)) not in (int, float):
        return None
    found = read(ctx, "class", fixed_object(ctx, cls), name)
    if not all(class_of(x) in (int, float) for x in options_of(found)):
        raise Unsupported(Reason.ATTRIBUTE(name, f"the class {cls.__name__}"))
    return found


def write_class_variable(ctx: Context, cls: type, name: str, value: Abstract) -> None:
    """Only a number may replace a number, since anything else could change what an access to the name means."""
    is_plain = type(cls) in (type, abc.ABCMeta) and not is_standard(cls.__module__) and not name.startswith("__")
    classes = {type(vars(cls).get(name)), *map(class_of, options_of(value))}
    if not is_plain or not classes <= {int, float} or ctx.policy.standalone or ctx.policy.frozen is not None:
        raise Unsupported(Reason.SET_ATTRIBUTE(name, Const(cls)))
    insist_on(ctx.decisions.fixed, {(_CLASS_VARIABLE, name)})
    read_class_variable(ctx, cls, name)
    note_written(ctx, holder := fixed_object(ctx, cls), name, value)
    call_setter(ctx, setattr, (holder, Const(name), value))
    ctx.side_effect()
    ctx.note_changes(name)

"""Emits the operations that work on Python's own objects in place. `external_writes.py` notes what they change."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from types import CellType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

from jitfront.ir import ops
from jitfront.ir.builder import known, reference
from jitfront.ir.fold import peek
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL, F64, I64, MAX_SIZE, OBJECT
from jitfront.specialise.context import FINALISERS, Context, has_python
from jitfront.specialise.materialise import box
from jitfront.specialise.packages import is_standard
from jitfront.specialise.state import DROPPED
from jitfront.specialise.values import (
    MISSING,
    NONE,
    Abstract,
    Const,
    External,
    Scalar,
    as_scalar,
    class_of,
    made_by,
    options_of,
)


def set_global(function: Any, name: str, value: Any) -> None:
    function.__globals__[name] = value


def _holder_kind(cls: type | None, name: object) -> ops.Holder | None:
    """For an attribute that is stored as it is. The caller has guarded what the class has under that name."""
    if cls is CellType:
        return "cell" if name == "cell_contents" else None
    if cls is None or (is_standard(cls.__module__) and cls not in (ModuleType, SimpleNamespace)):
        return None
    held = peek("class", cls, name, None)
    if type(held) is MemberDescriptorType:
        return "slots" if "__slots__" in vars(held.__objclass__) and held.__objclass__ in cls.__mro__ else None
    is_plain = all(peek("class", type(held), hook, None) is None for hook in ("__get__", "__set__", "__delete__"))
    return "instance" if is_plain and cls.__dictoffset__ else None


def fetch(ctx: Context, kind: ops.ReadKind, holder: External, key: Value) -> Value:
    """A `read` here, which says what the holder is."""
    cls, what = type(holder.example), None
    if kind == "attribute":
        what = _holder_kind(cls, known(key))
    elif kind == "index" and cls in (list, tuple):
        what = "list" if cls is list else "tuple"
    return ctx.b.emit(ops.Read(holder.value, key, reference(MISSING), kind, what), OBJECT).result


def is_possible(ctx: Context) -> bool:
    """Transformed code keeps a journal of its calls. A write that may run a finaliser has to be a call too."""
    return has_python(ctx) and FINALISERS not in ctx.history.refuted


def change(ctx: Context, setter: Callable[..., Any], operands: tuple[Abstract, ...]) -> ops.Change | None:
    """The operation that does what the builtin would, if there is one."""
    holder, *rest = operands
    if not isinstance(holder, External) or not is_possible(ctx):
        return None
    cls = class_of(holder)
    if cls is list and setter is list.append:
        return ops.Append(holder.value, stored(ctx, rest[0]))
    if cls is list and setter is list.pop and rest == [Const(-1)]:
        return ops.Pop(holder.value)
    if cls is list and setter is operator.setitem and class_of(rest[0]) is int and (index := as_scalar(rest[0])):
        return ops.Write(holder.value, index.value, stored(ctx, rest[1]), "index", "list")
    if cls is list and setter in (operator.setitem, operator.delitem) and made_by(rest[0], slice):
        start, stop, step = rest[0].items
        low, high = as_scalar(start), as_scalar(Const(MAX_SIZE) if stop == NONE else stop)
        if low and high and step == NONE and min(low.value.low, high.value.low) >= 0:
            return ops.Splice(holder.value, low.value, high.value, box(ctx, rest[1] if rest[1:] else NONE))
    if len(rest) != 2 or not isinstance(name := rest[0], Const):
        return None
    if setter is set_global:
        return ops.Write(holder.value, reference(name.value), stored(ctx, rest[1]), "global")
    if setter.__name__ in ("setattr", "__setattr__") and (what := _holder_kind(cls, name.value)):
        return ops.Write(holder.value, reference(name.value), stored(ctx, rest[1]), "attribute", what)
    return None


def stored(ctx: Context, value: Abstract) -> Value:
    """An object, or a Python number that has none yet. One that has been read is passed on, as Python would do."""
    if isinstance(value, Scalar) and value.python and value.type in (BOOL, I64, F64):
        unboxing = value.value.made_by(ops.Unbox)
        return unboxing.value if unboxing and unboxing.python else value.value
    return box(ctx, value)


def emit(ctx: Context, change: ops.Change) -> None:
    """The next instruction tests for a finaliser, unless what is dropped cannot have one."""
    ctx.b.emit(change)
    is_fresh = isinstance(change, ops.Write) and _is_fresh(ctx, change.holder)
    drops_number = isinstance(change, ops.Write) and ctx.b.recall(_number_at(ctx, change)) is not None
    only_adds = isinstance(change, ops.Append) or (isinstance(change, ops.Splice) and change.start == change.stop)
    if not (is_fresh or drops_number or only_adds):
        ctx.note_changes(DROPPED)
    ctx.side_effect(change.holder if is_fresh else None)


def _is_fresh(ctx: Context, holder: Value) -> bool:
    """Whether it is an instance that Python would make again after a side exit, and that holds no finaliser."""
    if not (made := holder.made_by(ops.Box)) or not ctx.state.snapshot or holder.serial < ctx.state.snapshot.serial:
        return False
    return reference(object.__new__) in made.values[:1] and not (ctx.fallbacks or ctx.holds_finalisers)


# What has been read since the last side effect. Each of those, and each loop, brings a new snapshot.


def _number_at(ctx: Context, access: ops.Read | ops.Write) -> Hashable:
    return "number", access.kind, access.holder, access.key, ctx.state.snapshot


def noted(ctx: Context, found: Value, value: Abstract) -> Abstract:
    """`value`, which is what the object `found` has turned out to be."""
    read = found.made_by(ops.Read)
    if read and ctx.state.snapshot and all(x == NONE or as_scalar(x) for x in options_of(value)):
        ctx.b.remember(_number_at(ctx, read), found)
    return value


def length(ctx: Context, holder: External) -> Value:
    memo = "length", holder.value, ctx.state.snapshot
    if ctx.state.snapshot is None or (count := ctx.b.recall(memo)) is None:
        count = ctx.b.bounded(ctx.b.length_of(holder.value), 0, MAX_SIZE)
        ctx.b.remember(memo, count)
    return count

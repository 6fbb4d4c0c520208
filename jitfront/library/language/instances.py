"""Iterating over the user's instances, and copying them."""

from __future__ import annotations

import copyreg
from collections.abc import Callable

from jitfront.diagnostics.reasons import Reason
from jitfront.library.language.objects import special_method, user_class
from jitfront.specialise import iterators, native_records, tables
from jitfront.specialise.aborts import Diverged, Unsupported
from jitfront.specialise.class_attributes import class_attribute, guard_class
from jitfront.specialise.context import Context
from jitfront.specialise.externals import fixed_object
from jitfront.specialise.registry import intrinsic
from jitfront.specialise.side_exits import exit_unless
from jitfront.specialise.sources import Imported
from jitfront.specialise.values import MISSING, UNBOUND, Abstract, Const, NativeRecord, VirtualContainer, options_of

_OTHER_PROTOCOLS = ("keys", "__getitem__", "__length_hint__", "__index__", "__array__")
_COPYING_HOOKS = (
    *("__copy__", "__reduce_ex__", "__reduce__", "__getstate__", "__setstate__", "__getnewargs__", "__getnewargs_ex__"),
    *("__getattribute__", "__getattr__"),
)


def opened(ctx: Context, iterable: Abstract) -> Abstract:
    """What the `__iter__` of a user's class gives. Any other value stays as it is."""
    if not (cls := user_class(iterable)) or not (method := special_method(ctx, iterable, "__iter__")):
        return iterable
    if not ctx.position.activation.library or _is_only_iterable(ctx, iterable, cls):
        if iterators.is_iterator(iterator := ctx.call(method, iterable)):
            return iterator
    raise Unsupported(Reason.ITERATION(iterable))


def _is_only_iterable(ctx: Context, instance: Abstract, cls: type) -> bool:
    """The library loops where Python's own function may take it for a mapping or a sequence, or ask for its length."""
    if any(guard_class(ctx, cls, name) is not MISSING for name in _OTHER_PROTOCOLS):
        return False
    if not special_method(ctx, instance, "__len__"):
        return True
    mark = ctx.mark()
    try:
        return without_effect(ctx, lambda: ctx.call(Const(len), instance)) is not None
    except Diverged:
        return False
    finally:
        ctx.rewind(mark)


def without_effect(ctx: Context, call: Callable[[], Abstract]) -> Abstract | None:
    """The result of compiling a call, or None if that may change something."""
    before, result = ctx.state, call()
    is_unchanged = ctx.state.snapshot is before.snapshot and before.heap.items() <= ctx.state.heap.items()
    return result if is_unchanged and before.snapshot is not None else None


@intrinsic
def is_native_instance(ctx: Context, value: Abstract) -> Abstract:
    """Whether it is one that the function has made, and that has no object."""
    return Const(isinstance(value, VirtualContainer | NativeRecord) and user_class(value) is not None)


@intrinsic
def copy_instance(ctx: Context, instance: VirtualContainer | NativeRecord) -> Abstract:
    """`copy.copy`, for a class that leaves copying to `object`. That fills slots by `setattr`."""
    cls = instance.cls
    hooks = (*_COPYING_HOOKS, *(["__setattr__"] if hasattr(cls, "__slots__") else []))
    if any(guard_class(ctx, cls, name) is not class_attribute(object, name) for name in hooks):
        raise Unsupported(Reason.OPERAND(instance))
    reducers = fixed_object(ctx, copyreg.dispatch_table, Imported("copyreg", ("dispatch_table",)))
    exit_unless(ctx, ctx.b.invert(tables.has_entry(ctx, reducers, Const(cls))), Reason.CHANGED)
    fields = native_records.all_fields(ctx, instance)
    if any(UNBOUND in options_of(x) for x in fields.values()) or not (copy := native_records.new_instance(ctx, cls)):
        raise Unsupported(Reason.OPERAND(instance))
    for name, value in fields.items():
        native_records.set_field(ctx, copy, name, value)
    return native_records.initialised(ctx, copy)

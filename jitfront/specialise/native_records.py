"""Instances that have no Python object."""

from __future__ import annotations

from jitfront.specialise.context import Context
from jitfront.specialise.values import UNBOUND, Abstract, NativeRecord, VirtualContainer, fields_of, make_instance


def new_instance(ctx: Context, cls: type) -> VirtualContainer | None:
    """None if it has to be a Python object."""
    ctx.note_use(ctx.site)
    return None if ctx.site in ctx.decisions.escaped else ctx.allocate(cls, make_instance(cls, {}), ctx.site)


def initialised(ctx: Context, instance: Abstract) -> Abstract:
    """The instance once its `__init__` has returned."""
    return instance


def field(ctx: Context, instance: VirtualContainer | NativeRecord, name: str) -> Abstract:
    """It is `UNBOUND` where it has not been set."""
    assert isinstance(instance, VirtualContainer)
    return fields_of(ctx.content(instance)).get(name, UNBOUND)


def set_field(ctx: Context, instance: VirtualContainer | NativeRecord, name: str, value: Abstract) -> None:
    assert isinstance(instance, VirtualContainer)
    ctx.update(instance, make_instance(instance.cls, fields_of(ctx.content(instance)) | {name: value}))

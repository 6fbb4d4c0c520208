"""Finds what to compile for a call of a function that the user has overloaded."""

from __future__ import annotations

from types import FunctionType
from typing import Any

from jitfront.helpers import OVERLOADS
from jitfront.specialise import externals, registry
from jitfront.specialise.context import Context
from jitfront.specialise.sources import Implementation
from jitfront.specialise.values import External


def stand_in(ctx: Context, target: Any, direct: bool) -> External | None:
    """A helper like any other, whose code and captured values are guarded. None if the target keeps its meaning."""
    if (overload := OVERLOADS.get(id(target))) is None:
        return None
    if (not direct or ctx.position.activation.library) and registry.meaning_of(target):
        return None  # the library relies on its own
    function = overload.implementation
    if any(position.activation.cfg.code is function.__code__ for position in ctx.position.chain()):
        if not isinstance(target, FunctionType) or registry.is_standard(target.__module__):
            return None
        return externals.fixed_object(ctx, target)  # as in Python, where the implementation's call reaches the original
    return externals.fixed_object(ctx, function, Implementation(list(OVERLOADS).index(id(target)), function.__name__))

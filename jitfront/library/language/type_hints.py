"""Hints such as `list[int]` and `Node | None`, which Python evaluates each time that it defines an inner function."""

from __future__ import annotations

import abc
import operator
from typing import Any

from jitfront.frontend import protocol
from jitfront.specialise.packages import is_standard
from jitfront.specialise.values import Abstract, Const, Virtual, concrete, made_by


def hint(function: Any, *operands: Any) -> Any:
    """The maker for one."""
    return function(*operands)


def combined(function: Any, first: Abstract, second: Abstract) -> Abstract | None:
    """`first[second]` or `first | second`, if that gives a hint and runs none of the user's code."""
    if not isinstance(first, Const) and not made_by(first, hint):
        return None
    try:
        owner = _evaluated(first)
        if function is operator.getitem and isinstance(owner, type) and not is_standard(owner.__module__):
            return None  # it may have a `__class_getitem__`
        made = function(owner, _evaluated(second))
    except TypeError:
        return None
    is_hint = type(made).__module__ in ("types", "typing", "collections.abc")
    return Virtual(hint, (Const(function), first, second)) if is_hint else None


def _evaluated(value: Abstract) -> Any:
    if made_by(value, hint):
        return concrete(value.items[0])(*map(_evaluated, value.items[1:]))
    if made_by(value, protocol.build_tuple):
        return tuple(map(_evaluated, value.items))
    if isinstance(value, Const):
        cls = type(value.value)
        if cls in (type, abc.ABCMeta, type(None), type(...)) or cls.__module__ == "typing":
            return value.value
    raise TypeError

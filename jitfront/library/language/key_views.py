"""The operators of `dict.keys()`, which give a set. Each fills that as CPython does, for the sake of its order."""

from __future__ import annotations

import operator
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.registry import intrinsic
from jitfront.specialise.values import SETS, Abstract, Const, class_of, made_by


def operate(ctx: Context, name: str, a: Abstract, b: Abstract) -> Abstract:
    """One of the operands is a view of keys."""
    if not all(made_by(x, dict.keys) or class_of(x) in SETS for x in (a, b)):
        raise Unsupported(Reason.ARGUMENT_TYPE("anything but a set or keys"))
    if name == "and":
        return ctx.call(Const(_common), *((a, b) if made_by(a, dict.keys) else (b, a)))
    if name in _CHANGES:
        return ctx.call(Const(_changed), Const(_CHANGES[name]), a, b)
    if name not in _COMPARISONS:
        raise Unsupported(Reason.OPERAND(a))
    return ctx.call(Const(_compared), Const(getattr(operator, name)), a, b)


_CHANGES = {"or": set.update, "sub": set.difference_update, "xor": set.symmetric_difference_update}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


@intrinsic
def _source(ctx: Context, operand: Abstract) -> Abstract:
    """A set is made from the dict itself, and so gets all its room at once."""
    return operand.items[0] if made_by(operand, dict.keys) and class_of(operand.items[0]) is dict else operand


def _changed(change: Any, a: Any, b: Any) -> Any:
    made = set(_source(a))
    change(made, b)
    return made


def _common(keys: Any, other: Any) -> Any:
    if type(other) is set and len(keys) <= len(other):
        return other.intersection(keys)
    if not isinstance(other, (set, frozenset)) and len(other) > len(keys):
        return {key for key in keys if key in other}
    return {key for key in other if key in keys}


def _compared(test: Any, a: Any, b: Any) -> Any:
    if test is operator.ne:
        return not _compared(operator.eq, a, b)
    if test is operator.gt or test is operator.ge:
        return test(len(a), len(b)) and all(key in a for key in b)
    return test(len(a), len(b)) and all(key in b for key in a)

"""Operators on instances: whose special method Python tries first, and what follows if each of them declines."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.library.language.objects import modelled_method, special_method, user_class
from jitfront.records import NamedTuple
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.class_attributes import class_attribute, guard_class
from jitfront.specialise.containers import present
from jitfront.specialise.context import Context
from jitfront.specialise.naming import SYMBOLS
from jitfront.specialise.raising import fail_with
from jitfront.specialise.values import MISSING, Abstract, Const, class_of, describe, options_of, tuple_items

_MIRRORED = {f"__{a}__": f"__{b}__" for a, b in zip("eq ne lt le gt ge".split(), "eq ne gt ge lt le".split())}
_OPPOSITE = {"__lt__": "__ge__", "__le__": "__gt__", "__gt__": "__le__", "__ge__": "__lt__"}
_ROOTS = {id(method): root for root, added in vars(functools)["_convert"].items() for _, method in added}
"""For each method that `total_ordering` may add, the one that it calls."""
_DECLINED = Const(NotImplemented)
_ATOMS = (bool, int, float, complex, type(None))
_COMPARED_ONLY_WITH_THEIR_KIND = (str, bytes, list, tuple, dict, set, frozenset)


class _Attempt(NamedTuple):
    method: str
    receiver: Abstract
    other: Abstract


def decides(ctx: Context, name: str, in_place: bool, a: Abstract, b: Abstract) -> bool:
    """Whether the operator is up to a class of the user's. A named tuple that does not define it acts as a tuple."""
    if not (own := [x for x in (a, b) if user_class(x)]):
        return False
    if any(tuple_items(x) is None for x in own):
        return True
    attempts = _order(ctx, name, in_place, a, b)
    return any(x.receiver in own and special_method(ctx, x.receiver, x.method) for x in attempts)


def operate(ctx: Context, name: str, in_place: bool, a: Abstract, b: Abstract) -> Abstract:
    """The binary operator whose method is `__name__`."""
    if name == "mul" and not in_place and (method := modelled_method(a, "__mul__")):
        return ctx.call(method, a, b)
    if None in (class_of(a), class_of(b)):
        raise Unsupported(Reason.OPERATOR(SYMBOLS[name], a, b))
    return _first_of(ctx, name, a, b, _order(ctx, name, in_place, a, b))


def _first_of(ctx: Context, name: str, a: Abstract, b: Abstract, attempts: Sequence[_Attempt]) -> Abstract:
    if not attempts:
        if name in ("eq", "ne"):
            return ctx.call(Const(operator.is_ if name == "eq" else operator.is_not), a, b)
        fail_with(ctx, TypeError(f"unsupported operands of {SYMBOLS[name]}: {describe(a)!r} and {describe(b)!r}"))
    if (result := _try(ctx, attempts[0])) is None or None in map(class_of, options_of(result)):
        raise Unsupported(Reason.OPERATOR(SYMBOLS[name], a, b))
    return present(ctx, result, _DECLINED, lambda: _first_of(ctx, name, a, b, attempts[1:]))


def _order(ctx: Context, name: str, in_place: bool, a: Abstract, b: Abstract) -> list[_Attempt]:
    """The right operand goes first if it is of a subclass: in arithmetic, only of one that overrides its method."""
    left, right = class_of(a) or object, class_of(b) or object
    own = _Attempt(f"__{name}__", a, b)
    reflected = _Attempt(_MIRRORED.get(own.method, f"__r{name}__"), b, a)
    is_subclass = right is not left and left in right.__mro__
    if own.method in _MIRRORED:
        return [reflected, own] if is_subclass else [own, reflected]
    attempts = [own] if left is right else [own, reflected]
    if is_subclass and guard_class(ctx, right, reflected.method) is not guard_class(ctx, left, reflected.method):
        attempts.reverse()
    return [_Attempt(f"__i{name}__", a, b), *attempts] if in_place else attempts


def _try(ctx: Context, attempt: _Attempt) -> Abstract | None:
    """What the method gives, or None if that is not known."""
    name, receiver, other = attempt
    if method := special_method(ctx, receiver, name):
        root = _ROOTS.get(id(method.value)) if isinstance(method, Const) else None
        return _derived(ctx, root, attempt) if root else ctx.call(method, receiver, other)
    cls = class_of(receiver) or object
    if not user_class(receiver) and cls.__module__ != "builtins":
        return None
    held = class_attribute(cls, name)
    if held is object.__ne__:
        return _derived(ctx, "__eq__", attempt)
    if held is MISSING or held is class_attribute(object, name):
        return _DECLINED
    is_foreign = user_class(other) is not None and (cls in _ATOMS or tuple_items(other) is None)
    only_compares = cls in _COMPARED_ONLY_WITH_THEIR_KIND and name in _MIRRORED
    return _DECLINED if is_foreign and (cls in _ATOMS or only_compares) else None


def _derived(ctx: Context, root: str, attempt: _Attempt) -> Abstract | None:
    """A comparison in terms of the `root` method: `object`'s `!=`, or one that `functools.total_ordering` adds."""
    name, receiver, other = attempt
    if (result := _try(ctx, attempt._replace(method=root))) in (None, _DECLINED):
        return result
    if class_of(result) is not bool:
        return None
    if name == "__ne__" or name == _OPPOSITE[root]:
        return ctx.call(Const(operator.not_), result)
    if name == _MIRRORED[root]:
        result = ctx.call(Const(operator.not_), result)
    return ctx.call(Const(_strictly if name in ("__lt__", "__gt__") else _or_equal), result, receiver, other)


def _strictly(holds_loosely: bool, a: Any, b: Any) -> Any:
    return holds_loosely and a != b


def _or_equal(holds_strictly: bool, a: Any, b: Any) -> Any:
    return holds_strictly or a == b

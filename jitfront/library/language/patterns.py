"""The patterns of `match`. Whatever is an error in a pattern is left to Python to report."""

from __future__ import annotations

import operator
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.library.language.classes import is_instance, type_
from jitfront.library.primitives import upto
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.externals import guard_class
from jitfront.specialise.registry import rule
from jitfront.specialise.values import (
    MISSING,
    NONE,
    Abstract,
    Const,
    Object,
    class_of,
    concrete,
    is_data,
    lift,
    make_tuple,
)


def _class_of_subject(ctx: Context, subject: Abstract) -> Any:
    if isinstance(subject, Object):
        raise Unsupported(Reason.MATCH())
    return concrete(type_(ctx, subject))


@rule(protocol.is_sequence)
def is_sequence(ctx: Context, subject: Abstract) -> Abstract:
    return Const(bool(_class_of_subject(ctx, subject).__flags__ & protocol.SEQUENCE_FLAG))


@rule(protocol.is_mapping)
def is_mapping(ctx: Context, subject: Abstract) -> Abstract:
    return Const(bool(_class_of_subject(ctx, subject).__flags__ & protocol.MAPPING_FLAG))


@rule(protocol.match_keys)
def match_keys(ctx: Context, subject: Abstract, keys: Abstract) -> Abstract:
    if class_of(subject) is not dict or not is_data(keys) or not _are_distinct(concrete(keys)):
        raise Unsupported(Reason.MATCH())
    return ctx.call(Const(_look_up), Const(operator.contains), Const(operator.getitem), subject, keys)


@rule(protocol.match_class, splits=2)
def match_class(ctx: Context, subject: Abstract, cls: Abstract, named: Abstract, count: Const) -> Abstract:
    if not (isinstance(cls, Const) and isinstance(cls.value, type)) or isinstance(subject, Object):
        raise Unsupported(Reason.MATCH())
    if is_instance(ctx, subject, cls) == Const(False):
        return NONE
    positional = guard_class(ctx, cls.value, "__match_args__") if count.value else ()
    if positional is MISSING and cls.value.__flags__ & protocol.MATCH_SELF_FLAG and count.value == 1:
        return ctx.call(Const(_look_up), Const(hasattr), Const(getattr), subject, named, make_tuple([subject]))
    if type(positional) is not tuple or len(positional) < count.value:
        raise Unsupported(Reason.MATCH())
    names = positional[: count.value] + concrete(named)
    if not all(type(name) is str for name in names) or not _are_distinct(names):
        raise Unsupported(Reason.MATCH())
    return ctx.call(Const(_look_up), Const(hasattr), Const(getattr), subject, lift(names))


def _are_distinct(keys: tuple[Any, ...]) -> bool:
    return all(keys.count(key) == 1 for key in keys)


def _look_up(has: Any, get: Any, subject: Any, keys: tuple[Any, ...], found: tuple[Any, ...] = ()) -> Any:
    for place in upto(len(keys)):
        if not has(subject, keys[place]):
            return None
        found = (*found, get(subject, keys[place]))
    return found

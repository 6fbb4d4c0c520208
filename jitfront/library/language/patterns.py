"""The patterns of `match`. Whatever is an error in a pattern is left to Python to report."""

from __future__ import annotations

import functools
import operator
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.ir.graph import Value
from jitfront.ir.types import I64
from jitfront.library.language.classes import isinstance_, type_
from jitfront.library.primitives import upto
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.builders import ObjectBuilder
from jitfront.specialise.class_attributes import guard_class, rely_on
from jitfront.specialise.context import Context
from jitfront.specialise.externals import fixed_object
from jitfront.specialise.guards import EntryGuard, Expects
from jitfront.specialise.packages import is_standard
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


def _has_flag(flag: int, words: str, ctx: Context, subject: Abstract) -> Abstract:
    """Registering a class with `Sequence` or `Mapping` sets its flag, which may happen at any time."""
    if isinstance(subject, Object):
        raise Unsupported(Reason.MATCH())
    cls = concrete(type_(ctx, subject))
    expected = cls.__flags__ & flag

    def holds(b: ObjectBuilder) -> Value:
        flags = b.unbox(b.attribute_of(holder.value, "__flags__"), I64, lambda _: None, python=True)
        return b.equal(b.apply("bitwise_and", flags, flag), expected)

    if not is_standard(cls.__module__):
        holder = fixed_object(ctx, cls)
        rely_on(ctx, holder, "__flags__", holds, EntryGuard(Expects.FACT, holder.source, (words, bool(expected))))
    return Const(bool(expected))


rule(protocol.is_sequence)(functools.partial(_has_flag, protocol.SEQUENCE_FLAG, "is a Sequence"))
rule(protocol.is_mapping)(functools.partial(_has_flag, protocol.MAPPING_FLAG, "is a Mapping"))


@rule(protocol.match_keys)
def match_keys(ctx: Context, subject: Abstract, keys: Abstract) -> Abstract:
    if class_of(subject) is not dict or not is_data(keys) or not _are_distinct(concrete(keys)):
        raise Unsupported(Reason.MATCH())
    return ctx.call(Const(_look_up), Const(operator.contains), Const(operator.getitem), subject, keys)


@rule(protocol.match_class, splits=2)
def match_class(ctx: Context, subject: Abstract, cls: Abstract, named: Abstract, count: Const) -> Abstract:
    if not (isinstance(cls, Const) and isinstance(cls.value, type)) or isinstance(subject, Object):
        raise Unsupported(Reason.MATCH())
    if isinstance_(ctx, subject, cls) == Const(False):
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

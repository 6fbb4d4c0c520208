"""`operator.attrgetter` and `operator.itemgetter`, the usual keys of a sort."""

from __future__ import annotations

import functools
import operator

from jitfront.diagnostics.reasons import Reason
from jitfront.specialise import calls
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.registry import rule
from jitfront.specialise.values import Abstract, Const, Virtual, make_tuple


@rule(operator.itemgetter, splits=False)
def item_getter(ctx: Context, first: Abstract, /, *others: Abstract) -> Abstract:
    return Virtual(operator.itemgetter, (first, *others))


@rule(operator.attrgetter)
def attribute_getter(ctx: Context, first: Abstract, /, *others: Abstract) -> Abstract:
    if any(type(ctx.constant(name, "the attribute's name")) is not str for name in (first, *others)):
        raise Unsupported(Reason.ARGUMENT_TYPE("something other than names"))
    return Virtual(operator.attrgetter, (first, *others))


@rule(calls.call_getter, splits=False)
def call_getter(ctx: Context, getter: Virtual, value: Abstract, /) -> Abstract:
    def get(key: Abstract) -> Abstract:
        if getter.maker is operator.itemgetter:
            return ctx.call(Const(operator.getitem), value, key)
        path = ctx.constant(key, "the attribute's name").split(".")
        return functools.reduce(lambda holder, name: ctx.call(Const(getattr), holder, Const(name)), path, value)

    found = [get(key) for key in getter.items]
    return make_tuple(found) if len(found) > 1 else found[0]

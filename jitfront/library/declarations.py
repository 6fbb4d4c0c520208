"""What `constexpr` and `mutable` mean inside compiled code."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfront.codegen.interruptions import reraise_from_handler
from jitfront.diagnostics.reasons import Reason
from jitfront.errors import CompileError
from jitfront.helpers import Constexpr
from jitfront.ir.builder import reference
from jitfront.mutability import mutable
from jitfront.specialise import containers, externals, registry, tables
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.entry_guards import observe
from jitfront.specialise.packages import name_of
from jitfront.specialise.raising import fail_with
from jitfront.specialise.sources import Transient
from jitfront.specialise.values import Abstract, Array, Const, External, class_of, is_data, lift, make_tuple


@registry.rule(mutable, splits=False)
def mutable_(ctx: Context, value: Abstract, dynamic_len: Abstract = Const(False)) -> Abstract:
    if class_of(value) in (str, type(None)):
        raise Unsupported(Reason.OPERAND(value))
    return value


@registry.rule(Constexpr.__call__)
def call_now(ctx: Context, helper: Const, /, *arguments: Abstract, **keywords: Abstract) -> Abstract:
    name = name_of(helper.value)
    try:
        values = [_known(ctx, argument) for argument in arguments]
        named = {key: _known(ctx, argument) for key, argument in keywords.items()}
    except Unsupported as error:
        raise CompileError(Reason.CONSTEXPR(str(error.why._replace(call=f"{name}()"))), *ctx.location()) from None
    # Nothing guards what the helper reads, so only this process can trust its result.
    ctx.entry.provenance.pin(helper.value, Transient(f"the result of {name}()"))
    results, key = ctx.decisions.constexpr_results, (id(helper.value), repr(values), repr(named))
    if key not in results:
        try:
            results[key] = helper.value.function(*values, **named)
        except Exception as error:
            reraise_from_handler(error)
            fail_with(ctx, error)
    return _fresh(ctx, results[key], name)


def _known(ctx: Context, value: Abstract) -> Any:
    if isinstance(value, Const):
        return value.value
    if (items := containers.known_items(ctx, value)) is not None and (cls := class_of(value)) in (list, tuple):
        return cls(_known(ctx, item) for item in items)
    if isinstance(value, External) and value.source is not None and not isinstance(value.example, list | tuple | dict):
        externals.rely_on_identity(ctx, value)
        return value.example
    return ctx.constant(value, "its argument")


def _fresh(ctx: Context, result: Any, name: str) -> Abstract:
    """Each call gets arrays and containers of its own, as it would from the plain function."""
    if type(result) is tuple:
        return make_tuple([_fresh(ctx, item, name) for item in result])
    if type(result) is list:
        return containers.new_list(ctx, [_fresh(ctx, item, name) for item in result])
    if type(result) is dict:
        return tables.new_dict(ctx, [(lift(key), _fresh(ctx, item, name)) for key, item in result.items()])
    if is_data(lift(result)):
        return lift(result)
    value = observe(ctx, reference(result), result, Transient(f"{name}() at {id(result):#x}"))
    return ctx.call(Const(np.copy), value) if isinstance(value, Array) else value

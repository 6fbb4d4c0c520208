"""Compiles an instruction as a call to Python, and picks up again after it."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any

import numpy as np

from jitfront.frontend import protocol
from jitfront.frontend.resume import caller_at
from jitfront.ir.builder import reference
from jitfront.ir.graph import Value
from jitfront.ir.records import dataclass
from jitfront.specialise import handling
from jitfront.specialise.blaming import blame, package_of, refusal
from jitfront.specialise.boxing import emit_recipe, give_identity
from jitfront.specialise.context import EVERYTHING, Context, Fallback, Label
from jitfront.specialise.control import block, jump, when
from jitfront.specialise.expecting import expect, fetch, lesson, test
from jitfront.specialise.leaving import leave, leave_unless, take_checkpoint, under_handler, unless
from jitfront.specialise.signals import GiveUp, Unsupported
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Built,
    Const,
    External,
    NativeList,
    Object,
    Ref,
    Site,
    class_of,
    home_of,
    is_data,
    made_by,
    parts,
)

_READING_BUILTINS = {id(getattr(builtins, name)) for name in "print repr str format sorted sum min max len".split()}
_RESHAPING = [Const(name) for name in ("resize", "setflags", "__setstate__")]


@dataclass
class Caught:
    error: BaseException


def _catching(thunk: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return thunk(*arguments)
    except BaseException as error:
        return Caught(error)


def _covering_entry(code: CodeType) -> CodeType:
    """A pending Ctrl-C is raised on entering a function, so the first handler is made to start there."""
    start, length, *rest = code.co_exceptiontable
    return code.replace(co_exceptiontable=bytes([_TABLE_ENTRY, start - _TABLE_ENTRY + length, *rest]))


_TABLE_ENTRY = 0x80  # marks the first byte of an entry
_catching.__code__ = _covering_entry(_catching.__code__)


def _quietly(settings: Any, thunk: Callable[..., Any], *arguments: Any) -> Any:
    with handling.errstate(settings):
        return thunk(*arguments)


def call_python(ctx: Context, reason: str, operands: Sequence[Abstract], keywords: tuple[str, ...] = ()) -> Value:
    """Call the first operand with the others. `settle` must follow, at the next instruction."""
    location, activation = ctx.location(), ctx.position.activation
    if ctx.policy.fullgraph:
        raise refusal(ctx, reason, operands[0]) from None
    reason, places = blame(ctx, reason, operands[0])
    *_, outermost = ctx.position.chain()
    if package_of(activation.flow.code.co_filename) not in (
        None,
        package_of(outermost.activation.flow.code.co_filename),
    ):
        # Going on through the insides of a large library takes minutes, and gains nothing.
        raise Unsupported(f"{activation.flow.code.co_qualname}(), of another package, which needs Python")
    ctx.fallbacks.append(Fallback(*places[0], reason))
    harmless = _is_harmless(ctx, operands)
    ctx.shown = ()
    if not harmless:
        ctx.escape([*operands, handling.being_handled(ctx)])
        ctx.shown = tuple(part for operand in operands for part in _certain_parts(operand))
        for part in ctx.shown:
            give_identity(ctx, part)
    home = home_of(activation.function)
    assert isinstance(home, External)
    thunk = caller_at(activation.flow.code, location.line, home.example.__globals__, keywords)
    call = Built(thunk, tuple(operands))
    for quiet in reversed(handling.open_blocks(ctx, handling.Quiet)):
        if operands[0] in (Const(np.seterr), Const(np.seterrcall)):
            raise GiveUp("np.seterr() inside np.errstate()")
        call = Built(_quietly, (quiet.items[1], Const(call.maker), *call.items))
    result = _call(ctx, call)
    ctx.side_effect()
    if not harmless:
        ctx.state = ctx.state._replace(changed=ctx.state.changed | {EVERYTHING})
    return result


def _call(ctx: Context, call: Built) -> Value:
    """If the call raises where a handler is waiting, Python takes over here with that error."""
    if not under_handler(ctx):
        return emit_recipe(ctx, "pycall", call).result
    result = emit_recipe(ctx, "pycall", Built(_catching, (Const(call.maker), *call.items))).result
    ctx.side_effect()
    take_checkpoint(ctx)
    returned = ctx.b.invert(test(ctx.b, "has_type", result, reference(Caught)))
    unless(ctx, returned, lambda: leave(ctx, thrown=Object(fetch(ctx.b, "attribute", result, reference("error")))))
    return result


def expect_result(ctx: Context, site: Site, found: Value) -> Abstract:
    """The result of a call to Python, which stays an object until its type has been seen."""
    if ctx.history.results.get(site) or ctx.differentiating:  # a gradient cannot go on with an object
        return expect(ctx, site, found, ())
    ctx.learning = True
    _call(ctx, lesson(ctx, site, found, first=True))
    return Object(found)


def watch_for_interrupt(ctx: Context) -> None:
    """At the head of a loop: the run-time would raise Ctrl-C straight past a `finally` or a `with` around it."""
    if ctx.policy.fullgraph or not ctx.position.activation.resumable or not under_handler(ctx):
        return

    def look(done: Label) -> None:
        with when(ctx, test(ctx.b, "signals_due")):
            _call(ctx, Built(tuple, ()))
            jump(ctx, done)
        jump(ctx, done)

    checkpoint = ctx.state.checkpoint
    block(ctx, look)
    ctx.state = ctx.state._replace(checkpoint=checkpoint)


def _certain_parts(value: Abstract) -> Iterator[Abstract]:
    """Without the options of a `Choice`, which may be placeholders."""
    yield value
    if isinstance(value, Built) and value.origin is None:
        for item in value.items:
            yield from _certain_parts(item)


def settle(ctx: Context) -> None:
    """Check what a call to Python may have changed behind the backs of the values in hand."""
    ctx.settlements += 1
    take_checkpoint(ctx)
    conditions = [test(ctx.b, "float_errors_ignored")]
    if EVERYTHING in ctx.state.changed:
        held = [value for position in ctx.position.chain() for value in position.registers.values()]
        held, ctx.shown = [*held, *ctx.shown], ()
        live = [part for value in held for part in parts(value) if not isinstance(part, Ref)]
        inner = [part for content in ctx.state.heap.values() for part in parts(content)]
        arrays = dict.fromkeys(ctx.b.recall(("root", x)) or x.value for x in live + inner if isinstance(x, Array))
        conditions += [test(ctx.b, "unchanged", array) for array in arrays if not array.made_by("view", "part")]
    leave_unless(ctx, ctx.b.all(*conditions))


def _is_harmless(ctx: Context, operands: Sequence[Abstract]) -> bool:
    """Whether the call can change nothing but the elements of arrays, and keeps no container that it is given."""
    function, *arguments = operands
    if made_by(function, getattr) and class_of(function.items[0]) is np.ndarray:
        known = function.items[1] not in _RESHAPING
    else:
        known = isinstance(function, Const) and _only_reads(function.value)
    return known and all(_is_inert(ctx, part, part is x) for x in arguments for part in ctx.reachable([x]))


def _is_inert(ctx: Context, value: Abstract, outermost: bool) -> bool:
    """Whether Python can be given a copy, and runs none of the user's code to read it."""
    match value:
        case Const():
            return is_data(value)
        case Built():
            return value.maker is not protocol.make_function
        case Ref():
            return outermost and value.cls is list
        case NativeList():
            items = parts(ctx.decisions.list_items[value.site] or NONE)
            return outermost and all(_is_inert(ctx, item, False) for item in items)
    return not isinstance(value, Object | External)


def _only_reads(function: Any) -> bool:
    module = getattr(function, "__module__", None) or ""
    numeric = module.partition(".")[0] in ("numpy", "math", "cmath") and not module.startswith("numpy.random")
    return id(function) in _READING_BUILTINS or isinstance(function, np.ufunc) or numeric

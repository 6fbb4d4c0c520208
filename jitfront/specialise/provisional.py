"""Makes an int in the arguments a constant only if a use wants one, so that a step counter costs no compilation.

It starts as a *provisional* number: a run-time value of which we also know what it is in this call. So is all that
pure functions compute from such numbers. A call that gains from a constant, such as `range` or a comparison, *pins*
the ints behind its arguments: the entry gets a guard on each, and the call gets the constant. Nothing restarts.

A use that is missed here is compiled for a run-time value, or goes through `Context.constant`, and is right either way.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from jitfront.frontend import protocol
from jitfront.ir.builder import constant
from jitfront.ir.graph import Region, Value
from jitfront.ir.types import BOOL
from jitfront.specialise import registry
from jitfront.specialise.aborts import Diverged, Unsupported
from jitfront.specialise.builders import Provisional
from jitfront.specialise.context import Context
from jitfront.specialise.folding import fold, is_pure
from jitfront.specialise.guards import EntryGuard, Expects
from jitfront.specialise.side_exits import can_exit
from jitfront.specialise.sources import Source
from jitfront.specialise.state import Registers
from jitfront.specialise.templates import kind
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Choice,
    Const,
    Scalar,
    Virtual,
    as_scalar,
    children,
    options_of,
    parts,
    substitute,
)

MAX_PROVISIONAL = 2**31 - 1
"""Up to here sums, products and quotients of two need no side exit. A larger or negative int starts as a constant."""

_PASSING_ON = {
    id(function)
    for function in (
        *(protocol.build_tuple, protocol.build_dict, protocol.unpack, protocol.merge_mapping, protocol.merge_keywords),
        *(protocol.make_cell, protocol.store_cell, protocol.make_function, protocol.call_unpacked, functools.partial),
        *(getattr, setattr, object.__setattr__, isinstance, len, dict, dict.update, list.append, dataclasses.replace),
    )
}
"""These keep or hand on their arguments, and do not look at the numbers in them."""
_KEYED = {id(function) for function in (operator.getitem, operator.setitem, dict.get, dict.setdefault)}
"""These look only at their second argument."""
_IDENTITY_TESTS = {id(operator.is_), id(operator.is_not)}
_POWERS = {id(function) for function in (operator.pow, operator.ipow, pow, math.pow, np.power)}
_ARITHMETIC = {
    *(id(getattr(operator, name)) for name in "add sub mul truediv iadd isub imul itruediv lt le gt ge".split()),
    *map(id, (np.add, np.subtract, np.multiply, np.divide, min, max)),
    *_POWERS,
}


def introduce(ctx: Context, value: Value, example: int, source: Source) -> Value:
    """Make the entry's int `value` provisional. One that is positive is taken to stay so, as it may be a divisor."""
    entry, low = ctx.entry, min(example, 1)
    in_range = entry.all(entry.at_least(value, low), entry.at_most(value, MAX_PROVISIONAL))
    entry.guard(in_range, EntryGuard(Expects.SYMBOLIC_INT, source, example))
    value = entry.bounded(value, low, MAX_PROVISIONAL)
    entry.provisional[value], ctx.origins[value] = Provisional(Const(example), {source: value}), source
    return value


def pinned(ctx: Context, value: Abstract) -> Abstract:
    """`value` with constants in place of its provisional numbers."""
    return substitute(value, functools.partial(_pin, ctx))


def _pin(ctx: Context, value: Abstract) -> Abstract:
    if (number := _provisional(ctx, value)) is None:
        return value
    entry = ctx.entry
    for source, symbol in number.ints.items():
        if entry.recall(memo := ("pinned", symbol)) is None:
            example = entry.provisional[symbol].example.value
            entry.guard(entry.remember(memo, entry.equal(symbol, example)), EntryGuard(Expects.INT, source, example))
    return number.example


def current(ctx: Context, value: Abstract) -> Abstract:
    """The constant, if it has been pinned since it was computed."""
    number = _provisional(ctx, value)
    return number.example if number and _is_pinned(ctx, number) else value


def _provisional(ctx: Context, value: Abstract) -> Provisional | None:
    number = ctx.entry.provisional.get(value.value) if type(value) is Scalar else None
    if number is None or kind(number.example) == kind(value):
        return number
    assert isinstance(value, Scalar)  # `float` and `np.float64`, say, share one IR value
    example = number.example.value
    return number._replace(example=Const(example.item() if value.python else value.type.dtype.type(example)))


def _is_pinned(ctx: Context, number: Provisional) -> bool:
    return all(ctx.entry.recall(("pinned", symbol)) for symbol in number.ints.values())


def _is_inexact(value: Abstract) -> bool:
    types = (x.element if isinstance(x, Array) else (n := as_scalar(x)) and n.type for x in options_of(value))
    return all(type and type.kind in "fc" for type in types)


def derive(ctx: Context, function: Const, arguments: Sequence[Abstract]) -> Abstract | None:
    """The provisional result of a pure function of provisional numbers and constants. None for any other call."""
    arguments = [current(ctx, x) for x in arguments]
    numbers = [_provisional(ctx, x) for x in arguments]
    ints = {source: symbol for number in filter(None, numbers) for source, symbol in number.ints.items()}
    examples = [number.example if number else x for number, x in zip(numbers, arguments)]
    if not ints or not can_exit(ctx) or not all(isinstance(x, Const) and as_scalar(x) for x in examples):
        return None
    ctx.entry.provenance.valued += ints  # for other values the result may be of another type
    mark, position = ctx.mark(), ctx.position
    with suppress(Diverged, Unsupported):
        example = fold(ctx, function.value, examples, {})
        if isinstance(example, Const) and (folded := as_scalar(example)) and folded.type is not BOOL:
            result = ctx.call(function, *arguments)
            if isinstance(result, Scalar) and kind(result) == kind(example):
                ctx.entry.provisional.setdefault(result.value, Provisional(example, ints))
                ctx.origins.setdefault(result.value, next(iter(ints)))
                return result
            is_clamped_float = isinstance(result, Choice) and all(_is_inexact(n.example) for n in numbers if n)
            if isinstance(result, Const) or is_clamped_float:  # as from `min(1, step / warm_up)`
                return result
    ctx.rewind(mark)
    ctx.position = position
    return None


def demand(
    ctx: Context, function: Any, arguments: Sequence[Abstract], keywords: Registers
) -> tuple[Sequence[Abstract], Registers]:
    """The arguments for one of the user's calls, with constants where those may pay."""
    arguments = [current(ctx, x) for x in arguments]
    operands = [*arguments, *keywords.values()]
    is_test_for_none = id(function) in _IDENTITY_TESTS and NONE in operands
    if id(function) in _PASSING_ON or is_test_for_none or not (is_pure(function) or registry.meaning_of(function)):
        return arguments, keywords
    if id(function) in _KEYED and len(arguments) > 1:
        return [arguments[0], pinned(ctx, arguments[1]), *arguments[2:]], keywords
    leaves = [part for x in operands for part in parts(x) if not isinstance(part, Virtual | Const)]
    others = [x for x in leaves if not _provisional(ctx, x)]
    if len(others) == len(leaves):
        return arguments, keywords
    # A call with no other run-time operand would be folded, and an array's exponent selects its kernel.
    is_power_of_array = id(function) in _POWERS and any(isinstance(x, Array) for x in others)
    floats_may_vary = bool(others) and not is_power_of_array and can_exit(ctx)
    if (
        floats_may_vary
        and id(function) in _ARITHMETIC
        and all(map(_is_inexact, [*others, *filter(children, operands)]))
    ):
        return arguments, keywords

    def wanted(x: Abstract) -> Abstract:
        return current(ctx, x) if floats_may_vary and _is_inexact(x) else _pin(ctx, x)

    return [substitute(x, wanted) for x in arguments], {name: substitute(x, wanted) for name, x in keywords.items()}


def propagate(ctx: Context, body: Region) -> None:
    """Give the constants to the uses that came before their ints were pinned."""
    numbers = ctx.entry.provisional.items()
    known = {x: constant(n.example.value, x.scalar_type) for x, n in numbers if _is_pinned(ctx, n)}
    for op in body.walk() if known else ():
        op.operands = [known.get(x, x) for x in op.operands]

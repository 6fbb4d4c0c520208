"""Gives a wide int to a function of the library that only takes ordinary ones, on the guess that it is small."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.graph import Value
from jitfront.ir.types import U64, ScalarType
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.side_exits import exit_unless, speculate
from jitfront.specialise.values import (
    Abstract,
    Array,
    Const,
    Virtual,
    class_of,
    made_by,
    python_number,
    scalar,
    tuple_items,
)
from jitfront.specialise.wide_ints import sign_word, words_of


def assume_small(ctx: Context, condition: Value) -> None:
    """Exit unless the condition holds. Once that has happened, this line's work on such ints is left to Python."""
    assumption = f"the wide ints at line {ctx.location().line} of {ctx.user_positions()[0].code.co_qualname} are small"
    if ctx.policy.fullgraph:
        return exit_unless(ctx, condition, Reason.INT_OVERFLOW)
    if assumption in ctx.history.refuted:
        raise Unsupported(Reason.INT_OVERFLOW())
    speculate(ctx, condition, Reason.INT_OVERFLOW, assumption)


def fits_in(ctx: Context, words: Sequence[Value], count: int) -> Value:
    """Whether the words after the first `count` only repeat the sign."""
    return ctx.b.all(*(ctx.b.equal(word, sign_word(ctx.b, words[count - 1])) for word in words[count:]))


def is_unsigned_word(ctx: Context, words: Sequence[Value]) -> Value:
    return ctx.b.all(*(ctx.b.equal(word, 0) for word in words[1:]))


def may_narrow(operands: Sequence[Abstract]) -> bool:
    """For a callee and its arguments. The user's own functions take wide ints as they are."""
    return any(map(_holds_wide_int, operands)) and (isinstance(operands[0], Const) or made_by(operands[0], getattr))


def _holds_wide_int(value: Abstract) -> bool:
    return type(value) is Virtual and (class_of(value) is int or any(map(_holds_wide_int, _plain_items(value))))


def _plain_items(value: Virtual) -> Sequence[Abstract]:
    """Those of an index, or the receiver of a method."""
    return value.items if value.maker in (slice, getattr) else tuple_items(value) or ()


def call(ctx: Context, attempt: Callable[[list[Abstract]], Abstract], operands: list[Abstract]) -> Abstract:
    """`attempt(operands)`, or if that is unsupported, the same with 64 bits in place of each wide int."""
    mark, position = ctx.mark(), ctx.position
    try:
        return attempt(operands)
    except Unsupported:
        ctx.rewind(mark)
        ctx.position = position
    unsigned = _wants_unsigned(operands)
    return attempt([_narrowed(ctx, x, unsigned) for x in operands])


def _wants_unsigned(operands: Sequence[Abstract]) -> bool:
    """Whether NumPy would itself convert the ints among the arguments to `uint64`."""
    function = operands[0].value if isinstance(operands[0], Const) else None
    is_operator = getattr(function, "__module__", None) == "_operator" and "item" not in getattr(
        function, "__name__", ""
    )
    has_unsigned = any(class_of(x) is np.uint64 or (isinstance(x, Array) and x.element is U64) for x in operands)
    return function is np.uint64 or (is_operator and has_unsigned)


def as_element(ctx: Context, value: Abstract, type: ScalarType) -> Abstract:
    """What is about to be stored in an array of integers."""
    return _narrowed(ctx, value, type is U64) if class_of(value) is int and type.is_integer else value


def _narrowed(ctx: Context, value: Abstract, unsigned: bool) -> Abstract:
    if not isinstance(value, Virtual) or not _holds_wide_int(value):
        return value
    if class_of(value) is not int:
        return value.with_items(_narrowed(ctx, item, False) for item in value.items)
    if not isinstance(whole := ctx.call(Const(int), value), Virtual):  # which computes one that was deferred
        return whole
    words = words_of(whole)
    assume_small(ctx, is_unsigned_word(ctx, words) if unsigned else fits_in(ctx, words, 1))
    return scalar(ctx.b.cast(words[0], U64), False) if unsigned else python_number(words[0])

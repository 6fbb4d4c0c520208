"""Arithmetic on a number that is an int on some paths and a float on others, without a branch for each combination.

Python converts an int that meets a float, so only two ints are a case apart.
"""

from __future__ import annotations

from jitfront.ir import ops
from jitfront.ir.builder import FALSE, TRUE, known
from jitfront.ir.graph import Value
from jitfront.ir.ranges import ORDERS
from jitfront.ir.types import F64, I64
from jitfront.library.language import numbers
from jitfront.library.language.reducing import is_reduced
from jitfront.records import NamedTuple
from jitfront.specialise.context import Context
from jitfront.specialise.control import either
from jitfront.specialise.raising import check_overflow
from jitfront.specialise.values import Abstract, Choice, Scalar, as_scalar, options_of, python_number

_WITHOUT_BRANCH = ("add", "subtract", "multiply")
_DIVISIONS_AND_POWER = ("divide", "floor_divide", "remainder", "power")


class _Real(NamedTuple):
    """A Python int or float. A form that it never has is None."""

    tag: Value | None
    whole: Scalar | None
    inexact: Scalar | None
    place_of_int: int


def _real(value: Abstract) -> _Real | None:
    options = [as_scalar(x) for x in options_of(value)]
    by_type = {x.type: x for x in options if x and x.python and x.type in (I64, F64)}
    if len(by_type) != len(options):
        return None
    tag = value.tag if isinstance(value, Choice) else None
    return _Real(tag, by_type.get(I64), by_type.get(F64), int(options[0] is not by_type.get(I64)))


def _is_int(ctx: Context, x: _Real) -> Value:
    if x.tag is None:
        return TRUE if x.whole else FALSE
    if (cast := x.tag.made_by(ops.Cast)) and cast.value.scalar_type.kind == "b":
        return ctx.b.decided(cast.value) if x.place_of_int else ctx.b.invert(cast.value)
    return ctx.b.equal(x.tag, x.place_of_int)


def _converted(ctx: Context, x: _Real) -> Scalar:
    """A mixed number as a float. Any other stays as it is."""
    if x.whole is None or x.inexact is None:
        return x.whole or x.inexact  # type: ignore[return-value]
    if x.inexact.value.made_by(ops.UnboxNumber) is x.whole.value.op is not None:  # which has converted it
        return x.inexact
    return Scalar(ctx.b.select(_is_int(ctx, x), ctx.b.cast(x.whole.value, F64), x.inexact.value), True)


def as_float(ctx: Context, value: Abstract) -> Abstract | None:
    """`float(value)`, if it is a Python int or float."""
    return python_number(ctx.b.cast(_converted(ctx, x).value, F64)) if (x := _real(value)) else None


def operate(ctx: Context, name: ops.Function, left: Abstract, right: Abstract) -> Abstract | None:
    """None unless one operand is mixed, and the other is an int, a float or mixed too."""
    if Choice not in (type(left), type(right)) or ctx.b.kernel is not None:
        return None
    if not (x := _real(left)) or not (y := _real(right)):
        return None

    def on_floats() -> Abstract:
        return numbers.binary(ctx, name, _converted(ctx, x), _converted(ctx, y))

    if name in (*ORDERS, "equal", "not_equal"):
        return on_floats() if _is_small_constant(left) or _is_small_constant(right) else None
    if name not in (*_WITHOUT_BRANCH, *_DIVISIONS_AND_POWER):
        return None
    if not (m := x.whole) or not (n := y.whole):
        return on_floats()
    if is_reduced(ctx):  # its ints may be wide
        return None
    b = ctx.b
    are_ints = b.all(_is_int(ctx, x), _is_int(ctx, y))
    if name not in _WITHOUT_BRANCH or known(are_ints) is not None:
        return either(ctx, are_ints, lambda: numbers.binary(ctx, name, m, n), on_floats)
    check_overflow(ctx, b.all(are_ints, b.apply(ops.function_named(f"{name}_overflows"), m.value, n.value)))
    return Choice(b.cast(are_ints, I64), (on_floats(), python_number(b.apply(name, m.value, n.value))))


def _is_small_constant(value: Abstract) -> bool:
    """An int compares with such a number as its float does, since rounding keeps the order."""
    number = as_scalar(value)
    return number is not None and (size := known(number.value)) is not None and abs(size) < numbers.EXACT

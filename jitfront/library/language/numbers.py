"""Arithmetic on Python's own bool, int, float and complex."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend.cfg import Immediate
from jitfront.ir import ops
from jitfront.ir.builder import FALSE, TRUE, Builder, constant, known
from jitfront.ir.graph import Value
from jitfront.ir.ranges import ORDERS
from jitfront.ir.types import BOOL, C128, F64, I64, PYTHON_TYPES, ScalarType
from jitfront.library.arrays.elementwise import like, multiplied, parts_of
from jitfront.library.arrays.numpy_warnings import warn
from jitfront.library.language import strict
from jitfront.specialise.context import Context
from jitfront.specialise.control import either, only_if, unless
from jitfront.specialise.materialise import box
from jitfront.specialise.raising import check, check_overflow, fail_with
from jitfront.specialise.registry import intrinsic
from jitfront.specialise.side_exits import exit_unless
from jitfront.specialise.values import Abstract, Const, Scalar, Virtual, describe, python_number

_LADDER = (BOOL, I64, F64, C128)
EXACT = 2**53  # ints up to here are floats too
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
_KEEPS_REALS = sys.version_info >= (3, 14)  # before, a real operand first became a complex number


def by_python(ctx: Context, function: Callable[..., Any], type: ScalarType, *arguments: Abstract) -> Abstract:
    """The result of a builtin that has no side effect and no Python frame, and cannot fail here."""
    made = box(ctx, Virtual(function, arguments))
    return Scalar(ctx.b.emit(ops.Unbox(made, python=True, writeable=True), type).result, True)


@intrinsic
def left_to_python(ctx: Context, function: Const, cls: Const, *arguments: Abstract) -> Abstract:
    """`by_python`, for the library's own Python. The result is of the class `cls`."""
    return by_python(ctx, function.value, PYTHON_TYPES[cls.value], *arguments)


def binary(ctx: Context, name: ops.Function, left: Scalar, right: Scalar) -> Abstract:
    """`name` is that of the ufunc for the operator."""
    b = ctx.b
    type = max(left.type, right.type, BOOL if name in _BITWISE else I64, key=_LADDER.index)
    unordered = type is C128 and name in (*ORDERS, "floor_divide", "remainder")
    if unordered or (type in (F64, C128) and (name in _BITWISE or name.endswith("shift"))):
        fail_with(ctx, TypeError(f"unsupported operand types: {describe(left)!r} and {describe(right)!r}"))
    x, y = b.cast(left.value, type), b.cast(right.value, type)
    if name in (*ORDERS, "equal", "not_equal"):
        return python_number(_compare(ctx, name, left.value, right.value, type))
    if name in ("divide", "floor_divide", "remainder"):
        divisor = right.value if right.type is I64 else y  # the range of an int may show that it is not zero
        check(ctx, b.apply("not_equal", divisor, like(divisor, 0)), ZeroDivisionError, "division by zero")
    if type is I64:
        return _integer(ctx, name, x, y)
    if name == "power":
        return _inexact_power(ctx, x, y, right)
    if type is C128 and left.type is not right.type and _KEEPS_REALS:
        x, y = (n.value if n.type is C128 else b.cast(n.value, F64) for n in (left, right))
        return python_number(_mixed(ctx, name, x, y))
    return python_number(strict.apply(ctx, name, x, y))


def _mixed(ctx: Context, name: ops.Function, x: Value, y: Value) -> Value:
    """Arithmetic on a complex number and a float, which has no imaginary zero to spoil a sign or an infinity."""
    b = ctx.b
    z, other = (x, y) if x.type is C128 else (y, x)
    real, imaginary = parts_of(b, z)
    if z is y and name == "divide":
        return _real_over_complex(b, other, real, imaginary)
    if z is y and name == "subtract":
        return b.complex(b.subtract(other, real), b.apply("negative", imaginary))
    scales = name in ("multiply", "divide")
    return b.complex(b.apply(name, real, other), b.apply(name, imaginary, other) if scales else imaginary)


def _real_over_complex(b: Builder, x: Value, real: Value, imaginary: Value) -> Value:
    """Smith's method. A finite number over one with an infinite part is zero, even if the other part is NaN."""
    wide = b.at_least(b.apply("absolute", real), b.apply("absolute", imaginary))
    larger, smaller = b.select(wide, real, imaginary), b.select(wide, imaginary, real)
    ratio = b.apply("divide", smaller, larger)
    divisor, scaled = b.add(larger, b.multiply(smaller, ratio)), b.multiply(x, ratio)
    infinite = b.any(b.apply("isinf", real), b.apply("isinf", imaginary))
    vanishes = b.all(b.apply("isnan", ratio), b.apply("isfinite", x), infinite)

    def part(dividend: Value, sign: Value) -> Value:
        zero = b.multiply(x, b.apply("copysign", like(x, 0), sign))
        return b.select(vanishes, zero, b.apply("divide", dividend, divisor))

    first, second = part(b.select(wide, x, scaled), real), part(b.select(wide, scaled, x), imaginary)
    return b.complex(first, b.apply("negative", second))


def _compare(ctx: Context, name: ops.Function, x: Value, y: Value, type: ScalarType) -> Value:
    b = ctx.b
    rounded = strict.compare(ctx, name, b.cast(x, type), b.cast(y, type))
    whole, other = (x, y) if x.type is I64 else (y, x)
    if type is I64 or whole.type is not I64 or max(-whole.low, whole.high) <= EXACT:
        return rounded
    # Where the int rounds to the float, they are compared as ints, unless that float is 2**63.
    real = b.apply("real", other) if type is C128 else other
    on_top = b.equal(real, constant(2.0**63, F64))
    pair = [b.select(on_top, 0, whole), b.select(on_top, 1, b.cast(real, I64))]
    exact = b.apply(name, *(pair if whole is x else pair[::-1]))
    return b.select(b.equal(b.cast(whole, type), other), exact, rounded)


def checked(ctx: Context, name: ops.Function, x: Value, y: Value) -> Value:
    check_overflow(ctx, ctx.b.apply(ops.function_named(f"{name}_overflows"), x, y))
    return ctx.b.apply(name, x, y)


def _integer(ctx: Context, name: ops.Function, x: Value, y: Value) -> Abstract:
    b = ctx.b
    if name in ("add", "subtract", "multiply"):
        return python_number(checked(ctx, name, x, y))
    if name == "power":
        return _integer_power(ctx, x, y)
    if name == "divide":
        exact = b.all(*(b.all(b.at_most(n, EXACT), b.at_least(n, -EXACT)) for n in (x, y)))
        return either(
            ctx,
            exact,
            lambda: python_number(b.apply("divide", b.cast(x, F64), b.cast(y, F64))),
            lambda: by_python(ctx, operator.truediv, F64, python_number(x), python_number(y)),
        )
    if name == "floor_divide":
        check_overflow(ctx, b.all(b.equal(x, I64.lowest), b.equal(y, -1)))
    if name.endswith("shift"):
        check(ctx, b.at_least(y, 0), ValueError, "negative shift count")
    result = b.apply(name, x, y)
    if name == "left_shift" and not (y.high < 63 and I64.lowest <= x.low << y.high and x.high << y.high <= I64.highest):
        lost = b.apply("not_equal", b.apply("right_shift", result, y), x)
        check_overflow(ctx, b.any(lost, b.all(b.greater(y, 63), b.apply("not_equal", x, 0))))
    return python_number(result)


def _integer_power(ctx: Context, x: Value, y: Value) -> Abstract:
    b, exponent = ctx.b, known(y)
    if exponent is not None and exponent < 0:
        return _inexact_power(ctx, b.cast(x, F64), b.cast(y, F64), Scalar(y, True))
    if exponent == 0:
        return Const(1)
    if exponent is not None and exponent <= 64:
        return python_number(multiplied(lambda m, n: checked(ctx, "multiply", m, n), x, exponent))
    exit_unless(ctx, b.at_least(y, 0), Reason.RESULT_TYPE)  # else it is a float
    result = b.apply("power", x, y)
    estimate = b.apply("power", b.cast(x, F64), b.cast(y, F64))
    # A result that has wrapped is off by a multiple of 2**64. Powers of 0, 1 and -1 cannot wrap.
    close = b.less(b.apply("absolute", b.subtract(estimate, b.cast(result, F64))), constant(2.0**62, F64))
    check_overflow(ctx, b.invert(close))
    return python_number(result)


def _inexact_power(ctx: Context, x: Value, y: Value, exponent: Scalar) -> Abstract:
    b, zero = ctx.b, like(x, 0)
    if x.type is C128:
        real, imaginary = parts_of(b, y)
        fails_for_zero = b.any(b.cast(imaginary, BOOL), b.less(real, like(real, 0)))
        exit_unless(ctx, b.invert(b.all(b.equal(x, zero), fails_for_zero)), Reason.OUT_OF_RANGE)
        result = strict.apply(ctx, "power", x, y)
        exit_unless(ctx, b.apply("isfinite", result), Reason.NOT_FINITE)
        return python_number(result)
    if known(y) not in (1, 2):
        pole = b.all(b.equal(x, zero), b.less(y, zero), b.apply("isfinite", y))
        check(ctx, b.invert(pole), ZeroDivisionError, "zero to a negative power")
        fraction = b.apply("not_equal", b.apply("floor", y), y) if exponent.type is F64 else FALSE
        is_complex = b.all(b.less(x, zero), b.apply("isfinite", x), b.apply("isfinite", y), fraction)
        exit_unless(ctx, b.invert(is_complex), Reason.RESULT_TYPE)
    result = strict.apply(ctx, "power", x, y)
    too_large = b.all(b.apply("isinf", result), b.apply("isfinite", x), b.apply("isfinite", y))
    check(ctx, b.invert(too_large), OverflowError, "Numerical result out of range")
    return python_number(result)


def unary(ctx: Context, name: str, number: Scalar) -> Abstract:
    b = ctx.b
    x = b.cast(number.value, max(number.type, I64, key=_LADDER.index))
    if name == "invert" and x.type is not I64:
        fail_with(ctx, TypeError(f"bad operand type for unary ~: {describe(number)!r}"))
    if name == "invert" and number.type is BOOL and _warns_of_inversion(ctx):
        warn(ctx, "Bitwise inversion '~' on bool is deprecated.", DeprecationWarning)
    if x.type is I64 and name in ("negative", "absolute"):
        check_overflow(ctx, b.equal(x, I64.lowest))
    result = x if name == "positive" else strict.apply(ctx, name, x)
    if x.type is C128 and name == "absolute":
        _check_size(ctx, x, result)
    return python_number(result)


def _warns_of_inversion(ctx: Context) -> bool:
    """Python does from 3.12, but before 3.14 it folds `~True` itself."""
    activation, block, step, *_ = ctx.position
    if sys.version_info < (3, 12) or activation.library:
        return False
    operands = [x for each in activation.cfg.blocks[block].instructions[step : step + 1] for x in each.operands]
    return sys.version_info >= (3, 14) or not all(isinstance(x, Immediate) for x in operands)


def _check_size(ctx: Context, z: Value, size: Value) -> None:
    """Raise if `abs(z)` overflows. A cheap bound comes first, so that the exact size is rarely computed for this."""
    b = ctx.b

    def check_exactly() -> None:
        fits = b.any(b.apply("isfinite", strict.afresh(b, size)), b.invert(b.apply("isfinite", z)))
        check(ctx, fits, OverflowError, "absolute value too large")

    bound = b.add(*(b.apply("absolute", b.apply(part, z)) for part in ("real", "imag")))
    only_if(ctx, b.greater(bound, like(bound, 1e308)), check_exactly)


def to_int(ctx: Context, value: Value) -> Value:
    """`int()` of a real number."""
    b, type = ctx.b, value.scalar_type
    if type.kind == "f":
        real = b.cast(value, F64)
        fits = b.all(b.at_least(real, like(real, -(2**63))), b.less(real, like(real, 2**63)))

        def too_large() -> None:
            check(ctx, b.invert(b.apply("isnan", real)), ValueError, "cannot convert float NaN to integer")
            check(ctx, b.apply("isfinite", real), OverflowError, "cannot convert float infinity to integer")
            check_overflow(ctx, TRUE)

        unless(ctx, fits, too_large)
    result = b.cast(value, I64)
    if type.highest > I64.highest:
        check_overflow(ctx, b.less(result, 0))
    return result

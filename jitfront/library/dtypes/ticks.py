"""Dates and durations as *ticks*: an i64 count of their unit, in which the lowest value is NaT.

Each function builds the result for one element, and the condition under which it is left to NumPy.
"""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from functools import partial

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.builder import FALSE, Builder, constant, known
from jitfront.ir.graph import Value
from jitfront.ir.types import F64, I64, ScalarType
from jitfront.specialise.aborts import Unsupported

Checked = tuple[Value, Value]
"""A result, and whether NumPy may raise or give another."""

NAT = I64.lowest

IS_STRICT = np.lib.NumpyVersion(np.__version__) >= "2.5.0.dev0"
"""Whether an overflow is an error, and a number or a time with no unit gets a DeprecationWarning."""

_SECONDS = {"W": 7 * 86400, "D": 86400, "h": 3600, "m": 60}
_SECONDS_BELOW = {name: Fraction(1, 1000**power) for power, name in enumerate("s ms us ns ps fs as".split())}
_MONTHS = {"Y": 12, "M": 1}
_LARGEST_FACTOR = 2**55  # NumPy refuses some from here on
_FAR = 2**40  # ticks of a day or more, within which the calendar cannot overflow

# The calendar repeats after an era of 400 years. Its years start in March here, so that a leap day comes last.
_ERA, _FROM_YEAR_0 = 146097, 719468  # days


def is_generic(type: ScalarType) -> bool:
    return type.kind in "mM" and np.datetime_data(type.dtype)[0] == "generic"


def is_nat(b: Builder, *ticks: Value) -> Value:
    return b.any(*(b.equal(x, NAT) for x in ticks))


def _if_strict(overflows: Callable[[], Value]) -> Value:
    return overflows() if IS_STRICT else FALSE


def _floor(b: Builder, x: Value, y: Value | int) -> Value:
    return b.apply("floor_divide", x, y)


def _truncated(b: Builder, x: Value, y: Value | int) -> Value:
    return _floor(b, b.subtract(x, b.apply("fmod", x, y)), y)


# Units


def converted(b: Builder, value: Value, type: ScalarType) -> Checked:
    """A date as a date, or a duration as a duration, in another unit."""
    source, x = value.scalar_type, b.bitcast(value, I64)
    if source is type or (is_generic(source) and source.kind == type.kind):
        return b.bitcast(x, type), FALSE
    (unit, count), (new_unit, new_count) = (np.datetime_data(each.dtype) for each in (source, type))
    by_calendar = (unit in _MONTHS) != (new_unit in _MONTHS)
    if source.kind != type.kind or is_generic(type) or (by_calendar and (type.kind == "m" or count * new_count > 1)):
        raise Unsupported(Reason.DATETIME(f"a conversion from {source.dtype} to {type.dtype}"))
    if not by_calendar:
        result, fails = _scaled(b, x, _length(unit) * count / (_length(new_unit) * new_count))
    elif unit in _MONTHS:
        result, fails = _scaled(b, _days_of(b, b.multiply(x, _MONTHS[unit])), _length("D") / _length(new_unit), True)
        fails = b.any(fails, b.greater(b.apply("absolute", x), _FAR))
    else:
        days, fails = _scaled(b, x, _length(unit) / _length("D"), True)
        result = _floor(b, _months_of(b, days), _MONTHS[new_unit])
        fails = b.any(fails, b.greater(b.apply("absolute", x), _FAR) if unit in "WD" else FALSE)
    return b.bitcast(b.select(is_nat(b, x), NAT, result), type), b.all(fails, b.invert(is_nat(b, x)))


def _length(unit: str) -> Fraction:
    """In months or in seconds."""
    return Fraction(_MONTHS.get(unit) or _SECONDS.get(unit) or _SECONDS_BELOW[unit])


def _scaled(b: Builder, x: Value, factor: Fraction, always_checked: bool = False) -> Checked:
    """Rounded down, by NumPy's own steps, which wrap."""
    times, over = factor.numerator, factor.denominator
    if max(times, over) >= _LARGEST_FACTOR:
        raise Unsupported(Reason.DATETIME("a conversion between units that are this far apart"))
    limit, result = (I64.highest - over + 1) // times, b.multiply(x, times)
    if over > 1:
        result = _truncated(b, b.subtract(result, b.select(b.less(x, 0), over - 1, 0)), over)
    return result, b.greater(b.apply("absolute", x), limit) if IS_STRICT or always_checked else FALSE


def _days_before(b: Builder, years: Value) -> Value:
    """From the start of an era."""
    return b.add(b.multiply(years, 365), b.subtract(_floor(b, years, 4), _floor(b, years, 100)))


def _days_of(b: Builder, months: Value) -> Value:
    """The first day of a month. Both count from 1970."""
    since = b.add(months, 1970 * 12 - 2)
    years, month = _floor(b, since, 12), b.apply("remainder", since, 12)
    in_year = _floor(b, b.add(b.multiply(month, 153), 2), 5)  # five months from March on have 153 days
    in_era = b.add(_days_before(b, b.apply("remainder", years, 400)), in_year)
    return b.add(b.multiply(_floor(b, years, 400), _ERA), b.subtract(in_era, _FROM_YEAR_0))


def _months_of(b: Builder, days: Value) -> Value:
    since = b.add(days, _FROM_YEAR_0)
    in_era = b.apply("remainder", since, _ERA)
    leap_days = b.add(b.subtract(_floor(b, in_era, 1460), _floor(b, in_era, 36524)), _floor(b, in_era, _ERA - 1))
    years = _floor(b, b.subtract(in_era, leap_days), 365)
    month = _floor(b, b.add(b.multiply(b.subtract(in_era, _days_before(b, years)), 5), 2), 153)
    return b.add(b.multiply(b.add(b.multiply(_floor(b, since, _ERA), 400), years), 12), b.add(month, 2 - 1970 * 12))


# Ufuncs, on ticks and on the i64 or f64 that scales them


def _unless_nat(name: ops.Function, b: Builder, x: Value, y: Value, missing: Value) -> Checked:
    result = b.apply(name, x, y)

    def overflows() -> Value:
        return b.all(
            b.invert(missing), b.any(b.apply(ops.function_named(f"{name}_overflows"), x, y), is_nat(b, result))
        )

    return b.select(missing, NAT, result), _if_strict(overflows)


def _sum(name: ops.Function, b: Builder, x: Value, y: Value) -> Checked:
    return _unless_nat(name, b, x, y, is_nat(b, x, y))


def _by_float(name: ops.Function, b: Builder, x: Value, factor: Value) -> Checked:
    exact = b.apply(name, b.cast(x, F64), factor)
    return b.select(b.all(b.invert(is_nat(b, x)), b.apply("isfinite", exact)), b.cast(exact, I64), NAT), FALSE


def _product(b: Builder, x: Value, factor: Value) -> Checked:
    if factor.type is F64:
        return _by_float("multiply", b, x, factor)
    return _unless_nat("multiply", b, x, factor, is_nat(b, x))


def _quotient(b: Builder, x: Value, divisor: Value) -> Checked:
    if divisor.type is F64:
        return _by_float("divide", b, x, divisor)
    return b.select(b.any(is_nat(b, x), b.equal(divisor, 0)), NAT, _truncated(b, x, divisor)), FALSE


def _ratio(b: Builder, x: Value, y: Value) -> Checked:
    return b.select(is_nat(b, x, y), constant(np.nan, F64), b.apply("divide", b.cast(x, F64), b.cast(y, F64))), FALSE


def _division(name: ops.Function, undefined: int, b: Builder, x: Value, y: Value) -> Checked:
    return b.select(b.any(is_nat(b, x, y), b.equal(y, 0)), undefined, b.apply(name, x, y)), FALSE


def _equal(b: Builder, x: Value, y: Value) -> Value:
    return b.all(b.equal(x, y), b.invert(is_nat(b, x)))


def _after(b: Builder, x: Value, y: Value) -> Value:
    """NaT is the lowest, so it is after nothing. As `y` it becomes the highest, which leaves one branch in a loop."""
    bound = b.maximum(y, b.subtract(y, 1))
    if (chosen := x.made_by(ops.Select)) and known(chosen.if_true) == NAT:  # as for a gap, which is mostly too short
        return b.all(b.greater(chosen.if_false, bound), b.invert(chosen.condition))
    return b.greater(x, bound)


def _not_before(b: Builder, x: Value, y: Value) -> Value:
    return b.greater(x, b.subtract(y, 1))  # which wraps NaT round to the highest


def _with_nat_highest(name: ops.Function, b: Builder, x: Value, y: Value) -> Checked:
    return b.add(b.apply(name, b.subtract(x, 1), b.subtract(y, 1)), 1), FALSE


def _plain(name: ops.Function, b: Builder, *ticks: Value) -> Checked:
    return b.apply(name, *ticks), FALSE


def _clip(b: Builder, x: Value, low: Value, high: Value) -> Checked:
    return b.minimum(_with_nat_highest("maximum", b, x, low)[0], high), FALSE


RULES: dict[str, Callable[..., Checked]] = {
    "equal": lambda b, x, y: (_equal(b, x, y), FALSE),
    "not_equal": lambda b, x, y: (b.invert(_equal(b, x, y)), FALSE),
    "greater": lambda b, x, y: (_after(b, x, y), FALSE),
    "less": lambda b, x, y: (_after(b, y, x), FALSE),
    "greater_equal": lambda b, x, y: (_not_before(b, x, y), FALSE),
    "less_equal": lambda b, x, y: (_not_before(b, y, x), FALSE),
    "add": partial(_sum, "add"),
    "subtract": partial(_sum, "subtract"),
    "multiply": _product,
    "multiply by a duration": lambda b, factor, x: _product(b, x, factor),
    "divide": _quotient,
    "divide by a duration": _ratio,
    "floor_divide": _quotient,
    "floor_divide by a duration": partial(_division, "floor_divide", 0),
    "remainder by a duration": partial(_division, "remainder", NAT),
    "maximum": partial(_with_nat_highest, "maximum"),
    "minimum": partial(_plain, "minimum"),
    "fmax": partial(_plain, "maximum"),
    "fmin": partial(_with_nat_highest, "minimum"),
    "clip": _clip,
    "negative": partial(_plain, "negative"),
    "absolute": partial(_plain, "absolute"),
    "positive": lambda b, x: (x, FALSE),
    **dict.fromkeys(("isnat", "isnan"), lambda b, x: (is_nat(b, x), FALSE)),
    "isfinite": lambda b, x: (b.invert(is_nat(b, x)), FALSE),
    "isinf": lambda b, x: (FALSE, FALSE),
}
"""By the name of the ufunc."""

"""`datetime64` and `timedelta64`: their constructors and their ufuncs."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.graph import Value
from jitfront.ir.types import I64, ScalarType
from jitfront.library.arrays import operands
from jitfront.library.arrays.operands import Numeric, elementwise, exit_if_anywhere, native_type, numeric, type_of
from jitfront.library.dtypes import ticks
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.legalisation import refusal
from jitfront.specialise.registry import rule
from jitfront.specialise.values import Abstract, Array, Const, Scalar, as_scalar, class_of, concrete, is_data

_SCALING = (np.multiply, np.divide, np.floor_divide, np.remainder)
_PLAIN_TEXT = re.compile(r"(?i:nat)|\d{4}(-\d\d(-\d\d([T ]\d\d(:\d\d(:\d\d(\.\d{1,9})?)?)?)?)?)?")
"""Other text may read the clock, or get a warning for its time zone."""


def _made(cls: Any, ctx: Context, value: Abstract, unit: Abstract | None = None, /) -> Abstract:
    units = () if unit is None else (ctx.constant(unit, "the unit"),)
    text = concrete(value) if is_data(value) and class_of(value) is str else None
    is_date = text is not None and cls is np.datetime64 and text.lower() != "nat"
    if (ticks.IS_STRICT and not is_date and units in ((), ("generic",))) or (text and not _PLAIN_TEXT.fullmatch(text)):
        raise Unsupported(Reason.DATETIME("a time with no unit, or this text"))
    number = as_scalar(value)
    if text is None and not (number and (class_of(number) in (int, cls) or number.type.kind == "i")):
        raise Unsupported(Reason.IN_PLACE_OF(value, "an int or a time"))
    try:  # NumPy says which unit it is, and whether it takes such a value
        example = as_scalar(Const(cls(text if number is None else operands.example(number), *units)))
    except (TypeError, ValueError, OverflowError):
        example = None
    if example is None:
        raise Unsupported(Reason.DATETIME("this time or unit"))
    return example if number is None else Scalar(operands.converted(ctx, number, example.type), False)


for _cls in (np.datetime64, np.timedelta64):
    rule(_cls)(functools.partial(_made, _cls))


@rule(np.isnat)
def isnat(ctx: Context, x: Abstract, /) -> Abstract:
    return apply_ufunc(ctx, np.isnat, [numeric(ctx, x)], None, None)


def _loop_types(ufunc: np.ufunc, inputs: Sequence[Numeric], out: Array | None) -> list[ScalarType]:
    """Where NumPy has no loop, an operator may still have a result, as `==` does. So Python is left to say."""
    own = [type_of(x) for x in inputs]
    lacks_unit = any(ticks.is_generic(type) or (not type.is_logical and ufunc not in _SCALING) for type in own)
    if "V" in (type.kind for type in own) or (ticks.IS_STRICT and lacks_unit):
        raise refusal(max([*own, *([out.element] if out else [])], key=lambda type: type.is_logical))
    try:
        dtypes = ufunc.resolve_dtypes((*map(operands.promoted_as, inputs), out.element.dtype if out else None))
    except (TypeError, ValueError, OverflowError):
        raise Unsupported(Reason.DATETIME("this operation on these dtypes")) from None
    return [*(I64 if dtype.kind == "i" else native_type(dtype) for dtype in dtypes[:-1]), native_type(dtypes[-1])]


def apply_ufunc(
    ctx: Context, ufunc: np.ufunc, inputs: Sequence[Numeric], out: Array | None, where: Numeric | None
) -> Abstract:
    b, (*types, result_type) = ctx.b, _loop_types(ufunc, inputs, out)
    is_by_duration = ufunc in _SCALING and types[-1].kind == "m"
    compute = ticks.RULES.get(ufunc.__name__ + " by a duration" * is_by_duration)
    if compute is None or not any(type.kind in "mM" for type in types):
        raise Unsupported(Reason.DATETIME("this function of times"))
    inputs = [operands.in_unit(ctx, x, type) for x, type in zip(operands.with_scalars_as(ctx, inputs, types), types)]

    def as_ticks(elements: Sequence[Value]) -> list[Value]:
        cast = map(b.cast, elements, types)
        return [b.bitcast(x, I64) if x.scalar_type.is_logical else x for x in cast]

    def is_left_to_numpy(*elements: Value) -> Value:
        values = as_ticks(elements)
        result, fails = compute(b, *values)
        if ctx.checks_floats and ufunc in _SCALING:  # which may warn where NaT comes or goes
            zeros = (b.equal(x, 0) for x in values[1:] if x.type is I64)
            return b.any(fails, ticks.is_nat(b, *(x for x in (*values, result) if x.type is I64)), *zeros)
        return fails

    def element(*elements: Value) -> Value:
        result, _ = compute(b, *as_ticks(elements))
        return b.bitcast(result, result_type) if result_type.is_logical else b.cast(result, result_type)

    if ticks.IS_STRICT or ctx.checks_floats:
        exit_if_anywhere(ctx, inputs, is_left_to_numpy)
    return elementwise(ctx, inputs, types, element, out, where)

"""Applies ufuncs: NumPy picks the types, the operands are checked, and one kernel does the rest."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.builder import Builder, constant, known
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL, F16, F32, I64, U64, ScalarType
from jitfront.library.arrays import operands
from jitfront.library.arrays.elementwise import (
    CLIP,
    COMPARISONS,
    LOGICAL,
    RULES,
    ScalarRule,
    array_power,
    clip,
    differentiable,
    may_be_differentiated,
)
from jitfront.library.arrays.numpy_warnings import warn
from jitfront.library.arrays.operands import (
    Numeric,
    element,
    elementwise,
    native_type,
    numeric,
    shape_of,
    type_of,
)
from jitfront.library.arrays.overlap import check_writeable
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.legalisation import refusal
from jitfront.specialise.raising import check, fail_with
from jitfront.specialise.registry import rule
from jitfront.specialise.side_exits import exit_if_possible_unless, exit_unless
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Choice,
    Const,
    Scalar,
    as_scalar,
    class_of,
    tuple_items,
)

ALWAYS = Const(True)
_POSITIONAL_OUT = "Passing more than 2 positional arguments to np.maximum and np.minimum is deprecated. Use `out=`."


@functools.cache
def _resolve(
    ufunc: np.ufunc, dtypes: tuple[Any, ...], _classes: object, dtype: ScalarType | None, casting: Any
) -> tuple[Any, ...]:
    """`_classes` keeps `float` apart from the dtype that equals it."""
    fixed = {"signature": (*(None,) * ufunc.nin, dtype.dtype)} if dtype else {}
    return ufunc.resolve_dtypes(dtypes, casting=casting, **fixed)  # type: ignore[arg-type]


def loop_types(
    ctx: Context,
    ufunc: np.ufunc,
    inputs: Sequence[Numeric],
    out: Array | None = None,
    dtype: ScalarType | None = None,
    casting: str = "same_kind",
) -> list[ScalarType]:
    """The types of the inputs, and then of the outputs, of the loop that NumPy would run."""
    if ufunc in LOGICAL:
        return [BOOL] * ufunc.nargs
    if ufunc in COMPARISONS and all(type_of(x).kind in "biu" for x in inputs) and dtype is None:
        return [*_exact_comparison(inputs), BOOL]
    dtypes = (*map(operands.promoted_as, inputs), *[out.element.dtype if out else None] * ufunc.nout)
    try:
        return [native_type(x) for x in _resolve(ufunc, dtypes, tuple(map(type, dtypes)), dtype, casting)]
    except TypeError as error:
        fail_with(ctx, error)


def _exact_comparison(inputs: Sequence[Numeric]) -> list[ScalarType]:
    """Integers compare by value, whatever their types."""
    for own, other in (inputs, inputs[::-1]):
        type = type_of(own)
        low, high = type_of(other).lowest, type_of(other).highest
        if isinstance(other, Scalar):
            low, high = other.value.low, other.value.high
        if type.lowest <= low and high <= type.highest and type.lowest <= getattr(own.value, "low", 0) <= type.highest:
            return [type, type]
    if any(isinstance(x, Scalar) and not I64.lowest <= x.value.low <= type_of(x).highest for x in inputs):
        raise Unsupported(Reason.WIDE_INT("a comparison with an int"))
    return [U64 if type_of(x) is U64 else I64 for x in inputs]


def merge_options(ctx: Context, ufunc: np.ufunc, a: Abstract, b: Abstract) -> tuple[Abstract, Abstract]:
    """An array meets a number that is, say, `float` or `np.float64`: one kernel serves both, if their loops agree."""
    array, choice = (a, b) if isinstance(a, Array) else (b, a)
    if not isinstance(array, Array) or not isinstance(choice, Choice) or array.element.kind != "f" or ufunc is np.power:
        return a, b
    numbers, dtype = list(filter(None, map(as_scalar, choice.options))), array.element.dtype
    if len(numbers) < len(choice.options) or any(x.type.is_logical for x in numbers):
        return a, b
    if any(np.result_type(dtype, operands.example(x)) != dtype for x in numbers):
        return a, b
    values = [operands.converted(ctx, number, array.element) for number in numbers]
    merged = Scalar(operands.selected_by(ctx, choice, values), False)
    return (a, merged) if array is a else (merged, b)


def apply_ufunc(
    ctx: Context,
    ufunc: np.ufunc,
    arguments: Sequence[Abstract],
    out: Array | None = None,
    where: Numeric | None = None,
    dtype: ScalarType | None = None,
    casting: str = "same_kind",
) -> Abstract:
    inputs = [numeric(ctx, argument) for argument in arguments]
    if out is not None:  # NumPy looks at this before the types
        check_writeable(ctx, out, "output array is read-only")
        if ufunc is np.power and out.element.is_integer and class_of(arguments[1]) is float and operands.NUMPY < (2, 3):
            raise Unsupported(Reason.ARGUMENT_TYPE("a float power of integers, in place"))  # which was allowed for 2.0
    if any(type_of(x).kind in "mMV" for x in (*inputs, *([out] if out else []))):
        from jitfront.library.dtypes import times

        if dtype is not None or casting != "same_kind":
            raise Unsupported(Reason.OPTION("a dtype or a casting"))
        return times.apply_ufunc(ctx, ufunc, inputs, out, where)
    types = loop_types(ctx, ufunc, inputs, out, dtype, casting)
    if where is not None and out is not None and out.element.kind == "c" and all(x.kind != "c" for x in types):
        # NumPy casts `out` down, with a warning.
        raise Unsupported(Reason.OPTION("`where` and a complex `out` for real results"))
    compute: ScalarRule = RULES[ufunc]
    if ufunc is np.power and types[1].kind == "i":
        _check_exponent(ctx, inputs, out)
    elif ufunc is np.power and shape_of(inputs[0]) and not shape_of(inputs[1]):
        compute = array_power
    elif ufunc is CLIP and not shape_of(inputs[1]) and not shape_of(inputs[2]):
        compute = functools.partial(clip, keeps_ties=True)
    elif ufunc is np.reciprocal and types[0].is_integer:
        exit_unless(ctx, ctx.b.invert(_holds_anywhere(ctx, "equal", inputs[0], types[0])), Reason.WARNING)
    if types[0] is F16:
        compute = _in_float32(ufunc, compute)
    if may_be_differentiated(ctx):
        compute = differentiable(ufunc, compute)
    return elementwise(ctx, inputs, types, functools.partial(compute, ctx.b), out, where)


def _in_float32(ufunc: np.ufunc, compute: ScalarRule) -> ScalarRule:
    """NumPy's loops for float16 round only the result. Of two zeros, they keep the first."""
    if ufunc in (np.nextafter, np.spacing):
        raise refusal(F16)
    if ufunc is CLIP:
        compute = functools.partial(clip, keeps_ties=True)

    def on_halves(b: Builder, *halves: Value) -> Value:
        ordered = halves[::-1] if ufunc in (np.maximum, np.minimum, np.fmax, np.fmin) else halves
        result = compute(b, *(b.cast(x, F32) for x in ordered))
        return b.cast(result, F16) if result.type is F32 else result

    return on_halves


def _holds_anywhere(ctx: Context, comparison: ops.Function, operand: Numeric, type: ScalarType) -> Value:
    """Whether any element, in that type, compares so with 0."""
    b, sizes = ctx.b, shape_of(operand)

    def holds(indices: list[Value]) -> Value:
        return b.apply(comparison, b.cast(element(ctx, operand, indices, sizes), type), constant(0, type))

    return b.reduce("maximum", sizes, holds) if sizes else holds([])


def _check_exponent(ctx: Context, inputs: Sequence[Numeric], out: Array | None) -> None:
    b, exponent = ctx.b, inputs[1]
    if type_of(exponent).kind != "i" or (isinstance(exponent, Scalar) and exponent.value.low >= 0):
        return
    negative = _holds_anywhere(ctx, "less", exponent, I64)
    allowed = b.invert(b.all(negative, b.has_elements(shape_of(inputs[0]))))
    if out is not None and shape_of(exponent):  # NumPy writes up to the error
        exit_if_possible_unless(ctx, allowed, Reason.ERROR)
    check(ctx, allowed, ValueError, "Integers to negative integer powers are not allowed.")


def output_array(out: Abstract) -> Array | None:
    if (items := tuple_items(out)) is not None and len(items) == 1:
        out = items[0]
    if out != NONE and not isinstance(out, Array):
        raise Unsupported(Reason.ARGUMENT_TYPE("an `out` that is not an array"))
    return out if isinstance(out, Array) else None


def _call(
    ufunc: np.ufunc,
    ctx: Context,
    /,
    *arguments: Abstract,
    out: Abstract = NONE,
    where: Abstract = ALWAYS,
    dtype: Abstract = NONE,
    casting: Abstract = Const("same_kind"),
) -> Abstract:
    inputs, extra = arguments[: ufunc.nin], arguments[ufunc.nin :]
    if len(inputs) < ufunc.nin or len(extra) > (1 if out == NONE else 0):
        raise Unsupported(Reason.SIGNATURE("this number of arguments"))
    target, mask = output_array(extra[0] if extra else out), None if where == ALWAYS else numeric(ctx, where)
    if mask is not None and (target is None or type_of(mask) is not BOOL):
        raise Unsupported(Reason.OPTION("`where`, but no `out` or no mask"))
    type = None if dtype == NONE else operands.element_type(ctx, dtype)
    if type is not None and ufunc in LOGICAL:
        raise Unsupported(Reason.OPTION("a dtype"))
    if (strictness := ctx.constant(casting, "casting")) != "same_kind":
        has_complex = any(type_of(numeric(ctx, x)).kind == "c" for x in inputs)
        if strictness != "unsafe" or has_complex or type is not None:
            raise Unsupported(Reason.OPTION("this casting"))
    if extra and ufunc in (np.maximum, np.minimum) and operands.NUMPY >= (2, 4):
        warn(ctx, _POSITIONAL_OUT, DeprecationWarning)
    return apply_ufunc(ctx, ufunc, inputs, target, mask, type, strictness)


for _ufunc in RULES:
    rule(_ufunc)(functools.partial(_call, _ufunc))


@rule(np.where)
def where_(ctx: Context, condition: Abstract, *values: Abstract) -> Abstract:
    if not values:
        return ctx.call(Const(np.nonzero), condition)
    if len(values) != 2:
        fail_with(ctx, ValueError("either both or neither of x and y should be given"))
    inputs = [numeric(ctx, value) for value in (condition, *values)]
    type = operands.common_type(*map(operands.example, inputs[1:]))
    inputs[1:] = [operands.in_unit(ctx, x, type) for x in inputs[1:]]
    for x in inputs[1:]:  # versions of NumPy differ on whether an int that does not fit wraps
        if isinstance(x, Scalar) and x.python and type.is_integer:
            if known(x.value) is not None and not type.lowest <= x.value.low <= type.highest:
                raise Unsupported(Reason.ARGUMENT_TYPE("an int that does not fit the dtype"))
            if known(x.value) is None and type is not I64:
                exit_unless(ctx, operands.in_range_of(ctx.b, ctx.b.cast(x.value, I64), type), Reason.OUT_OF_RANGE)
    return operands.as_array(ctx, elementwise(ctx, inputs, [BOOL, type, type], ctx.b.select))

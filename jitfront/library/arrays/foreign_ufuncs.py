"""The ufuncs of `scipy.special`, and those of NumPy that have no rule: native code calls their own loops."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence

import numpy as np

from jitfront.codegen import process
from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.builder import as_value
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL, ArrayType, ScalarType, c_order
from jitfront.library.arrays.operands import (
    Numeric,
    as_array,
    broadcast_shape,
    element,
    elementwise,
    numeric,
    shape_of,
    shape_tuple,
    with_scalars_as,
)
from jitfront.library.arrays.orders import result_order
from jitfront.library.arrays.overlap import check_writeable
from jitfront.library.arrays.ufuncs import loop_types, output_array
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.alignment import aligned
from jitfront.specialise.context import Context
from jitfront.specialise.naming import unsupported_call
from jitfront.specialise.packages import name_of
from jitfront.specialise.raising import under_handler
from jitfront.specialise.registry import TailCall, meaning_of, rule
from jitfront.specialise.values import NONE, Abstract, Array, Const, Scalar, lift, make_tuple
from jitfront.specialise.wide_ints import is_wide

_HOMES = ("numpy._core._multiarray_umath", "scipy.special._ufuncs")
"""Their loops are known to need no GIL, and to keep no state."""


@rule(np.ufunc.__call__)
def call_loop(ctx: Context, function: Abstract, /, *arguments: Abstract, **keywords: Abstract) -> Abstract | TailCall:
    if not isinstance(function, Const) or not isinstance(ufunc := function.value, np.ufunc):
        raise Unsupported(Reason.UNKNOWN("a ufunc"))
    if meaning_of(ufunc):
        return TailCall(function, arguments, keywords)
    return apply_foreign(ctx, ufunc, arguments, keywords)


def apply_foreign(
    ctx: Context,
    ufunc: np.ufunc,
    arguments: Sequence[Abstract],
    keywords: dict[str, Abstract],
    formula: Callable[..., Value] | None = None,
) -> Abstract:
    """A `formula` on scalars takes the place of the ufunc's real loops."""
    name, title = _importable_name(ufunc), f"{name_of(ufunc)}()"
    if name is None or ufunc.signature:
        raise Unsupported(unsupported_call(ufunc))
    outs = [out for out in (*arguments[ufunc.nin :], keywords.pop("out", NONE)) if out != NONE]
    if keywords or len(arguments) < ufunc.nin or len(outs) > (1 if ufunc.nout == 1 else 0):
        raise Unsupported(Reason.SIGNATURE("these arguments"))
    if any(map(is_wide, arguments)):  # NumPy may take it for an object
        raise Unsupported(Reason.ARGUMENT_TYPE("an int past 64 bits"))

    inputs = [numeric(ctx, argument) for argument in arguments[: ufunc.nin]]
    if (out := output_array(outs[0]) if outs else None) is not None:
        check_writeable(ctx, out, "output array is read-only")
    types = loop_types(ctx, ufunc, inputs, out)
    if formula and all(type.kind == "f" for type in types):
        return elementwise(ctx, inputs, types, formula, out)
    if under_handler(ctx):  # an error from the loop would go past the handler
        raise Unsupported(Reason.UNDER_HANDLER(title, call=title))
    if len(set(types[ufunc.nin :])) > 1 or not _has_loop(name, "".join(type.dtype.char for type in types)):
        raise Unsupported(Reason.ARGUMENT_TYPE("these dtypes"))
    results = _run(ctx, name, inputs, types)
    if out is not None:
        return elementwise(ctx, results, types[-1:], lambda value: value, out)
    return make_tuple(results) if ufunc.nout > 1 else results[0]


def _importable_name(ufunc: np.ufunc) -> str | None:
    for home in _HOMES:
        members = getattr(sys.modules.get(home), "__dict__", {}).copy()  # it may be importing
        for attribute in (ufunc.__name__, *members):
            if members.get(attribute) is ufunc:
                return f"{home}:{attribute}"
    return None


@functools.cache
def _has_loop(name: str, codes: str) -> bool:
    try:
        return bool(process.loop_address(process.loop_symbol(name, codes)))
    except ValueError:
        return False


def _run(ctx: Context, name: str, inputs: Sequence[Numeric], types: Sequence[ScalarType]) -> list[Numeric]:
    """One call of the loop, over all elements in the order in which the result has them in memory."""
    b, count = ctx.b, len(types) - len(inputs)
    inputs = with_scalars_as(ctx, inputs, types)
    shape = broadcast_shape(ctx, inputs)
    order = result_order(ctx, inputs, len(shape))
    flat = [_operand(ctx, x, type, shape, order) for x, type in zip(inputs, types)]
    if count > 1:
        rows_order = (0, *(axis + 1 for axis in order))
        output = ctx.array(b.alloc(ArrayType(types[-1], rows_order), [as_value(count), *shape]))
        target = _in_memory_order(ctx, output, rows_order, 1)
    else:
        output = ctx.array(b.alloc(ArrayType(types[-1], order), shape))
        target = _in_memory_order(ctx, output, order)
    b.emit(ops.Gufunc(target, [aligned(ctx, x) for x in flat], name), BOOL)

    def result(*row: Value) -> Numeric:
        if not shape:
            return Scalar(b.load(output.value, row), False)
        return ctx.array(b.map(shape, lambda index: b.load(output.value, [*row, *index]), order)) if row else output

    return [result(as_value(row)) for row in range(count)] if count > 1 else [result()]


def _operand(ctx: Context, x: Numeric, type: ScalarType, shape: Sequence[Value], order: tuple[int, ...]) -> Value:
    b, own = ctx.b, shape if shape_of(x) else ()
    if not isinstance(x, Array) or x.element is not type or list(x.shape) != list(own):
        x = ctx.array(b.map(own, lambda at: b.cast(element(ctx, x, at, own), type), order if own else ()))
    return _in_memory_order(ctx, x, order)


def _in_memory_order(ctx: Context, array: Array, order: tuple[int, ...], kept: int = 0) -> Value:
    """With one axis after the `kept` ones. It is a view if the array is dense in that order."""
    if array.rank <= kept + 1:
        return array.value
    sizes = [*array.shape[:kept], functools.reduce(ctx.b.multiply, array.shape[kept:])]
    transposed = array if order == c_order(array.rank) else ctx.call(Const(np.transpose), array, lift(order))
    return as_array(ctx, ctx.call(Const(np.reshape), transposed, shape_tuple(sizes))).value

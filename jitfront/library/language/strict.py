"""Chooses between the operations that give CPython's bits and NumPy's, which have quicker vector code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from jitfront.ir import ops
from jitfront.ir.builder import Builder, known
from jitfront.ir.graph import Value
from jitfront.ir.types import C128, F64, ScalarType
from jitfront.library.arrays.elementwise import COMPARISONS, like, multiplied, parts_of
from jitfront.library.arrays.operands import elementwise
from jitfront.library.arrays.ufuncs import apply_ufunc, loop_types
from jitfront.specialise.context import Context
from jitfront.specialise.control import either
from jitfront.specialise.registry import intrinsic
from jitfront.specialise.values import Abstract, Const, Scalar, as_scalar, python_number

_ROUND_OTHERWISE = (np.power, np.multiply, np.absolute, *COMPARISONS)


def is_strict(ctx: Context) -> bool:
    """Whether arithmetic must give CPython's bits. Inside one of the library's kernels it is NumPy's array math."""
    return ctx.b.kernel is None and not (ctx.policy.config and ctx.policy.config.fastmath)


def apply(ctx: Context, name: str, *operands: Value) -> Value:
    """The function of this name in `ir.ops`, on Python's floats or complex numbers."""
    b, kind = ctx.b, operands[0].scalar_type.kind
    if not is_strict(ctx):
        return _relaxed(b, name, *operands)
    if name == "power" and kind == "f" and known(operands[1]) in (1, 2):
        return operands[0] if known(operands[1]) == 1 else b.apply("strict_square", operands[0])
    rule = ops.ELEMENTWISE.get(f"strict_{name}")
    return b.apply(ops.function_named(f"strict_{name}" if rule and kind in rule.kinds else name), *operands)


def _relaxed(b: Builder, name: str, *operands: Value) -> Value:
    if name == "hypot":
        return reduce(partial(b.apply, ops.function_named(name)), operands)
    if name == "power" and known(operands[1]) in range(1, 101 if operands[0].type is C128 else 3):
        return multiplied(b.multiply, operands[0], int(known(operands[1]).real))
    return b.apply(ops.function_named(name), *operands)


@intrinsic
def computed(ctx: Context, name: Const, *numbers: Abstract) -> Abstract:
    """`apply`, for the library's own Python."""
    return python_number(apply(ctx, name.value, *_values(numbers)))


def afresh(b: Builder, size: Value) -> Value:
    """Compute `abs` of a complex number again on a rare path, so that the usual path can drop its own call."""
    op = ops.computing(size, "strict_absolute")
    # The conjugate has the same size, and keeps CSE from merging the two.
    return b.apply(op.function, b.apply("conjugate", op.inputs[0])) if op else size


def compare(ctx: Context, name: ops.Function, x: Value, y: Value) -> Value:
    """Compare two floats. In `abs(z) > limit` the squares decide, unless they are too close."""
    b = ctx.b
    size, limit = (x, y) if ops.computing(x, "strict_absolute") else (y, x)
    if not (op := ops.computing(size, "strict_absolute")) or ctx.b.kernel is not None:
        return b.apply(name, x, y)
    square = b.add(*(b.multiply(part, part) for part in parts_of(b, op.inputs[0])))
    signed = b.multiply(limit, b.apply("absolute", limit))
    margin = b.add(b.multiply(b.multiply(limit, limit), like(x, 1e-14)), like(x, 1e-300))
    is_clear = b.greater(b.apply("absolute", b.subtract(square, signed)), margin)
    is_clear = b.all(is_clear, b.less(margin, like(x, 1e280)))  # or an overflow could decide
    squares = (square, signed) if size is x else (signed, square)
    answer = either(
        ctx,
        is_clear,
        lambda: python_number(b.apply(name, *squares)),
        lambda: python_number(b.apply(name, afresh(b, x), afresh(b, y))),
    )
    return _values([answer])[0]


def numpy_operator(ctx: Context, ufunc: np.ufunc, operands: list[Abstract]) -> Abstract:
    """An operator with a NumPy operand. On scalars it is plain C, which rounds as Python does and not as the ufunc."""
    numbers: list[Scalar] = list(filter(None, map(as_scalar, operands)))
    are_plain = len(numbers) == len(operands) and not any(x.type.is_logical for x in numbers)
    if ufunc in _ROUND_OTHERWISE and are_plain and is_strict(ctx):
        types = loop_types(ctx, ufunc, numbers)
        if compute := _scalar_rule(ctx, ufunc, types[0]):
            return elementwise(ctx, numbers, types, compute)
    return apply_ufunc(ctx, ufunc, operands)


def _scalar_rule(ctx: Context, ufunc: np.ufunc, type: ScalarType) -> Callable[..., Value] | None:
    if type is F64 and ufunc in COMPARISONS:
        return partial(compare, ctx, ufunc.__name__)
    if type is F64 and ufunc is np.power:
        return partial(_float_power, ctx)
    if type is C128 and ufunc is np.absolute:
        return partial(apply, ctx, "absolute")
    if type.kind == "c" and ufunc is np.power:
        return partial(ctx.b.apply, "power")  # the ufunc's rule makes a product of a square, which a kernel fuses
    return partial(_unfused_product, ctx.b) if type.kind == "c" and ufunc is np.multiply else None


def _float_power(ctx: Context, x: Value, y: Value) -> Value:
    """A square is left for `ir.transforms.squares` to decide, unless a transform comes first."""
    return ctx.b.apply("power", x, y) if known(y) == 2 and not ctx.transforms else apply(ctx, "power", x, y)


def _values(numbers: Sequence[Abstract]) -> list[Value]:
    return [number.value for number in filter(None, map(as_scalar, numbers))]


def _unfused_product(b: Builder, z: Value, w: Value) -> Value:
    (p, q), (r, s) = parts_of(b, z), parts_of(b, w)
    return b.complex(b.subtract(b.multiply(p, r), b.multiply(q, s)), b.add(b.multiply(p, s), b.multiply(q, r)))

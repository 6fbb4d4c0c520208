"""Chooses between the operations that give CPython's bits and NumPy's, which have quicker vector forms."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from jitfront.ir.builder import Builder, known
from jitfront.ir.graph import Value
from jitfront.ir.ops import ELEMENTWISE
from jitfront.ir.types import C128, F64
from jitfront.library.arrays.elementwise import multiplied
from jitfront.library.arrays.ufuncs import apply_ufunc, elementwise, loop_types
from jitfront.specialise.context import Context
from jitfront.specialise.registry import intrinsic
from jitfront.specialise.values import Abstract, Const, Scalar, as_scalar, python_number


def is_strict(ctx: Context) -> bool:
    """A kernel that the library writes is NumPy's array math. Those that passes make of loops come later."""
    return ctx.b.kernel is None and not (ctx.policy.config and ctx.policy.config.fastmath)


def apply(ctx: Context, name: str, *operands: Value) -> Value:
    """The function of this name in `ir.ops`, on Python's floats or complex numbers."""
    b, kind = ctx.b, operands[0].scalar_type.kind
    if not is_strict(ctx):
        return _relaxed(b, name, *operands)
    if name == "power" and kind == "f" and known(operands[1]) in (1, 2):
        return operands[0] if known(operands[1]) == 1 else b.apply("strict_square", operands[0])
    rule = ELEMENTWISE.get(f"strict_{name}")
    return b.apply(f"strict_{name}" if rule and kind in rule.kinds else name, *operands)


def _relaxed(b: Builder, name: str, *operands: Value) -> Value:
    if name == "hypot":
        return reduce(partial(b.apply, name), operands)
    if name == "power" and known(operands[1]) in range(1, 101 if operands[0].type is C128 else 3):
        return multiplied(b.multiply, operands[0], int(known(operands[1]).real))
    return b.apply(name, *operands)


@intrinsic
def computed(ctx: Context, name: Const, *numbers: Abstract) -> Abstract:
    """`apply`, for the library's own Python."""
    return python_number(apply(ctx, name.value, *(x.value for x in filter(None, map(as_scalar, numbers)))))


def numpy_operator(ctx: Context, ufunc: np.ufunc, operands: list[Abstract]) -> Abstract:
    """An operator with a NumPy operand. On scalars it is plain C, which rounds as Python does and not as the ufunc."""
    numbers: list[Scalar] = list(filter(None, map(as_scalar, operands)))
    if ufunc in (np.power, np.multiply, np.absolute) and len(numbers) == len(operands) and is_strict(ctx):
        types = loop_types(ctx, ufunc, numbers)
        if (ufunc, types[0]) in ((np.power, F64), (np.absolute, C128)):
            return elementwise(ctx, numbers, types, partial(apply, ctx, ufunc.__name__))
        if types[0].kind == "c" and ufunc is not np.absolute:
            # The ufunc's own rule makes a product of a square, and a kernel fuses a product.
            compute = partial(ctx.b.apply, "power") if ufunc is np.power else partial(_unfused_product, ctx.b)
            return elementwise(ctx, numbers, types, compute)
    return apply_ufunc(ctx, ufunc, operands)


def _unfused_product(b: Builder, z: Value, w: Value) -> Value:
    (p, q), (r, s) = ((b.apply("real", x), b.apply("imag", x)) for x in (z, w))
    return b.complex(b.subtract(b.multiply(p, r), b.multiply(q, s)), b.add(b.multiply(p, s), b.multiply(q, r)))

"""What a scalar operation costs in a kernel, and whether it has a formula for whole vectors."""

from __future__ import annotations

import sys

from jitfront.ir import ops
from jitfront.ir.fold import is_small_exponent
from jitfront.ir.graph import Constant, Op
from jitfront.ir.ops import ELEMENTWISE, STRICT

WHOLE_POWERS = 100  # CPython multiplies out a complex number's whole exponents up to here
_MULTIPLIED_OUT = 4


def cost(op: Op) -> int:
    """Roughly, in additions."""
    if not isinstance(op, ops.Elementwise):
        return 1
    usual = ELEMENTWISE[op.function].cost
    if usual > _MULTIPLIED_OUT and _is_multiplied_out(op):
        return _MULTIPLIED_OUT
    is_product = STRICT.get(op.function, op.function) in ("multiply", "divide")
    return usual * (3 if is_product and op.inputs[0].scalar_type.kind == "c" else 1)


def has_vector_form(op: Op) -> bool:
    """Whether all lanes are computed at once."""
    if not isinstance(op, ops.Elementwise) or _is_multiplied_out(op):
        return True
    if op.function in STRICT:
        return STRICT[op.function] in ("multiply", "divide", "square", "hypot")
    if op.function in ("multiply_overflows", "erfc", "nextafter"):
        return False
    is_cheap = ELEMENTWISE[op.function].cost <= ELEMENTWISE["sqrt"].cost
    is_real = op.inputs[0].scalar_type.kind == "f"
    return is_cheap or is_real or op.function in ("exp", "log", "floor_divide", "remainder")


def is_short_strict_power(exponent: complex) -> bool:
    """Whether `strict_power` multiplies it out. For floats that needs a bound on the error of `pow`, as Linux has."""
    if isinstance(exponent, complex):
        return exponent in range(-WHOLE_POWERS, WHOLE_POWERS + 1)
    return sys.platform == "linux" and is_small_exponent(exponent)


def _is_multiplied_out(op: ops.Elementwise) -> bool:
    """Whether a constant operand turns a power or an integer division into a few cheap instructions."""
    last = op.inputs[-1]
    if not isinstance(last, Constant):
        return False
    type = last.scalar_type
    if op.function == "strict_power":
        return is_short_strict_power(last.value)
    if op.function == "power":
        return type.is_integer or (is_small_exponent(last.value) if type.kind == "f" else last.value in (1, 2, 3))
    divides = type.is_integer and op.function in ("floor_divide", "remainder", "fmod")
    return divides and (type.itemsize < 8 or last.value.bit_count() == 1)

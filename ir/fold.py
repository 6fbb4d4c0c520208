"""The values of operations, by NumPy or by Python: for constant folding and for the evaluator."""

from __future__ import annotations

import builtins
import cmath
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from jitfront.codegen.system.host import HOST
from jitfront.ir import special_values
from jitfront.ir.ops import STRICT, ReadKind
from jitfront.ir.scalar_functions import GAMMA_FAMILY
from jitfront.ir.types import I64, ScalarType

T = TypeVar("T")

WHOLE_POWERS = 100  # CPython multiplies out a complex number's whole exponents up to here


def _overflows(exact: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def test(a: Any, b: Any) -> Any:
        result = exact(np.asarray(a).astype(object), np.asarray(b).astype(object))
        return (result < I64.lowest) | (result > I64.highest)

    return test


def _complex(real: Any, imaginary: Any) -> Any:
    result = np.empty(np.broadcast_shapes(np.shape(real), np.shape(imaginary)), np.complex128)
    result.real, result.imag = real, imaginary
    return result


_OPERATORS: dict[str, Callable[..., Any]] = {
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "absolute": abs,
    "square": lambda x: x**2,
}


def _in_python(function: str, *numbers: Any) -> Any:
    """A strict operation, on Python's own numbers."""
    is_complex, name = isinstance(numbers[0], complex), function.replace("arc", "a")
    python = _OPERATORS.get(function) or getattr(cmath if is_complex else math, name)
    try:
        return (math.pow if function == "power" and not is_complex else python)(*numbers)
    except (ArithmeticError, ValueError):
        is_real = not is_complex or function == "absolute"
        return getattr(np, function)(*numbers) if is_real else complex(math.nan, math.nan)


def _strictly(function: str, *operands: Any) -> Any:
    return np.frompyfunc(functools.partial(_in_python, function), len(operands), 1)(*map(np.asarray, operands))


_NOT_IN_NUMPY: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_strictly, function) for name, function in STRICT.items()},
    "add_overflows": _overflows(operator.add),
    "subtract_overflows": _overflows(operator.sub),
    "multiply_overflows": _overflows(operator.mul),
    "erf": np.vectorize(math.erf, [float]),
    "erfc": np.vectorize(math.erfc, [float]),
    **{f"i{order}e": functools.partial(special_values.scaled_bessel, order) for order in (0, 1)},
    "erfcx": np.vectorize(special_values.erfcx, [float]),
    "lgamma": np.vectorize(special_values.lgamma, [float]),
    **{
        name: np.vectorize(functools.partial(special_values.polygamma, order), [float])
        for order, name in enumerate(GAMMA_FAMILY[1:])
    },
    "cast": lambda x: x,
    "bounded": lambda x: x,
    "select": np.where,
    "complex": _complex,
    "broadcast": lambda m, n: np.where(m == 1, n, m),
    "stretch": lambda index, size: np.where(size == 1, 0, index),
}


EXACT: dict[str, Callable[..., Any]] = {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "maximum": max, "minimum": min},
    **{"equal": operator.eq, "not_equal": operator.ne, "less": operator.lt, "less_equal": operator.le},
    **{"greater": operator.gt, "greater_equal": operator.ge, "bitwise_and": operator.and_, "bitwise_or": operator.or_},
}
"""What Python's ints give more quickly, unless the result wraps."""


def fold_integers(name: str, a: T | int, b: T | int) -> T | int | None:
    """One of `EXACT` on two i64, if it needs no instruction. A constant is an int, and the result has not wrapped."""
    if isinstance(a, int):
        if isinstance(b, int):
            result: int = EXACT[name](a, b)
            return result
        if name != "subtract":
            a, b = b, a
    if name == "multiply":
        return 0 if b == 0 else a if b == 1 else None
    return a if b == 0 and name in ("add", "subtract") else None


def is_small_exponent(exponent: float) -> bool:
    """Whether a real power with this constant exponent is multiplied out."""
    return abs(exponent) <= 32 and exponent * 2 == int(exponent * 2)


def is_short_strict_power(exponent: complex) -> bool:
    """Whether `strict_power` multiplies it out. For floats that needs a bound on the error of `pow`."""
    if isinstance(exponent, complex):
        return exponent in range(-WHOLE_POWERS, WHOLE_POWERS + 1)
    return HOST.has_accurate_pow and is_small_exponent(exponent)


def compute(name: str, operands: Sequence[Any], result: ScalarType) -> Any:
    """Apply a scalar operation to NumPy scalars, or to arrays of them."""
    if name == "bitcast":
        return np.asarray(operands[0]).view(result.dtype)[()]
    with np.errstate(all="ignore"):
        value = np.asarray((_NOT_IN_NUMPY.get(name) or getattr(np, name))(*operands))
        if value.dtype.kind == "c" and result.kind not in "bc":
            value = value.real
        return value.astype(result.dtype, copy=value.dtype.num != result.dtype.num)[()]  # `longlong` equals int64


def peek(kind: ReadKind, holder: Any, key: Any, default: Any) -> Any:
    """The value of `ops.Read` now."""
    match kind:
        case "global":
            names = getattr(holder, "__builtins__", vars(builtins))
            return dict.get(holder.__globals__, key, dict.get(names, key, default))
        case "attribute":
            try:
                return object.__getattribute__(holder, key)
            except (AttributeError, ValueError):  # an empty cell raises ValueError
                return default
        case "class":
            for cls in holder.__mro__:
                if key in (members := vars(cls)):
                    return members[key]
            return default
        case "item":
            return dict.get(holder, key, default) if issubclass(type(holder), dict) else default
    base: Any = next((cls for cls in (list, tuple) if issubclass(type(holder), cls)), None)
    return base.__getitem__(holder, int(key)) if base and key < base.__len__(holder) else default

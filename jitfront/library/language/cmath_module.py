"""`cmath`: native where arguments and results are finite. Python decides the rest."""

from __future__ import annotations

import cmath
import math
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.language.math_module import operation_for, real
from jitfront.library.language.strict import computed
from jitfront.library.primitives import guard, unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.registry import overload, rule
from jitfront.specialise.values import Abstract, Const

_FUNCTIONS = "sqrt exp log sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh".split()


def _number(z: Any) -> complex:
    if not isinstance(z, (int, float, complex, np.number)):
        unsupported(Reason.ARGUMENT_TYPE, "something other than a number")
    return complex(z)


def _where_finite(operation: str, z: Any) -> Any:
    result = computed(operation, _number(z))
    guard(np.isfinite(_number(z)) & np.isfinite(result), Reason.NOT_FINITE)
    return result


def _register(name: str) -> None:
    @rule(getattr(cmath, name))
    def call(ctx: Context, z: Abstract, /) -> Abstract:
        return ctx.call(Const(_where_finite), Const(operation_for(name)), z)


for _name in _FUNCTIONS:
    _register(_name)


@overload(cmath.log10)
def log10(z: Any, /) -> complex:
    natural = cmath.log(z)
    return complex(natural.real / math.log(10), natural.imag / math.log(10))


@overload(cmath.phase)
def phase(z: Any, /) -> float:
    number = _number(z)
    angle = math.atan2(number.imag, number.real)
    # CPython may take an underflow for an error.
    guard((angle != 0) | (number.imag == 0) | math.isinf(number.real), Reason.NOT_FINITE)
    return angle


@overload(cmath.polar)
def polar(z: Any, /) -> tuple[float, float]:
    number = _number(z)
    return abs(number), math.atan2(number.imag, number.real)


@overload(cmath.rect)
def rect(r: Any, phi: Any, /) -> complex:
    length, angle = real(r), real(phi)
    guard(np.isfinite(length) & np.isfinite(angle), Reason.NOT_FINITE)
    return complex(length * math.cos(angle), length * math.sin(angle))


@overload(cmath.isnan)
def isnan(z: Any, /) -> bool:
    return bool(np.isnan(_number(z)))


@overload(cmath.isinf)
def isinf(z: Any, /) -> bool:
    return bool(np.isinf(_number(z)))


@overload(cmath.isfinite)
def isfinite(z: Any, /) -> bool:
    return bool(np.isfinite(_number(z)))

"""`cmath`: native where arguments and results are finite. Python decides the rest."""

from __future__ import annotations

import cmath
import math
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.language.math_module import operation_for, real
from jitfront.library.language.strict import computed
from jitfront.library.primitives import guard, require_type
from jitfront.specialise.registry import overload

_FUNCTIONS = "sqrt exp log sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh".split()


def _number(z: Any) -> complex:
    require_type(z, (int, float, complex, np.number), "a number")
    return complex(z)


def _where_finite(operation: str, z: Any, /) -> Any:
    result = computed(operation, _number(z))
    guard(np.isfinite(_number(z)) & np.isfinite(result), Reason.NOT_FINITE)
    return result


for _name in _FUNCTIONS:
    overload(getattr(cmath, _name), leading=(operation_for(_name),))(_where_finite)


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


@overload(cmath.isnan, leading=(np.isnan,))
@overload(cmath.isinf, leading=(np.isinf,))
@overload(cmath.isfinite, leading=(np.isfinite,))
def _classify(ufunc: Any, z: Any, /) -> bool:
    return bool(ufunc(_number(z)))

"""`cmath`: NumPy's functions where arguments and results are finite. Python decides the rest."""

from __future__ import annotations

import cmath
import math
from typing import Any

import numpy as np

from jitfront.library.language.math_module import real
from jitfront.library.primitives import unsupported, usually
from jitfront.specialise.context import Context
from jitfront.specialise.registry import overload, rule
from jitfront.specialise.values import Abstract, Const

_UFUNCS = {
    **{name: getattr(np, name) for name in "sqrt exp sin cos tan sinh cosh tanh".split()},
    **{name: getattr(np, f"arc{name[1:]}") for name in "asin acos atan asinh acosh atanh".split()},
}


def _number(z: Any) -> complex:
    if not isinstance(z, (int, float, complex, np.number)):
        unsupported("something other than a number")
    return complex(z)


def _where_finite(ufunc: Any, z: Any) -> complex:
    result = ufunc(_number(z))
    usually(np.isfinite(_number(z)) & np.isfinite(result))
    return complex(result)


def _register(name: str, ufunc: np.ufunc) -> None:
    @rule(getattr(cmath, name))
    def call(ctx: Context, z: Abstract, /) -> Abstract:
        return ctx.call(Const(_where_finite), Const(ufunc), z)


for _name, _ufunc in _UFUNCS.items():
    _register(_name, _ufunc)


@overload(cmath.log)
def log(z: Any, /) -> complex:
    return _where_finite(np.log, z)


@overload(cmath.log10)
def log10(z: Any, /) -> complex:
    natural = log(z)
    return complex(natural.real / math.log(10), natural.imag / math.log(10))


@overload(cmath.phase)
def phase(z: Any, /) -> float:
    return math.atan2(_number(z).imag, _number(z).real)


@overload(cmath.polar)
def polar(z: Any, /) -> tuple[float, float]:
    return abs(_number(z)), phase(z)


@overload(cmath.rect)
def rect(r: Any, phi: Any, /) -> complex:
    length, angle = real(r), real(phi)
    usually(np.isfinite(length) & np.isfinite(angle))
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

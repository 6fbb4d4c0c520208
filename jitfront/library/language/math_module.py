"""`math`: NumPy's functions on floats, with Python's errors."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from jitfront.ir.types import F64, I64
from jitfront.library.language.numbers import by_python
from jitfront.library.primitives import unsupported, usually
from jitfront.specialise.boxing import box
from jitfront.specialise.context import Context
from jitfront.specialise.registry import intrinsic, overload, rule
from jitfront.specialise.values import Abstract, Built, Const, Object, as_scalar, make_tuple, python_number

_MAY_OVERFLOW = {"exp": np.exp, "exp2": np.exp2, "expm1": np.expm1, "sinh": np.sinh, "cosh": np.cosh}
_OTHERS = {
    **{name: getattr(np, name) for name in "sqrt cbrt log2 log10 log1p sin cos tan tanh fabs fmod copysign".split()},
    **{name: getattr(np, f"arc{name[1:]}") for name in "asin acos atan asinh acosh atanh atan2".split()},
}
_NEVER_FAIL = (np.cbrt, np.tanh, np.fabs, np.copysign, np.arcsinh, np.arctan, np.arctan2)


def real(x: Any) -> float:
    if not isinstance(x, (int, float, np.generic, np.ndarray)):
        unsupported("something other than a real number")
    return float(x)


def _unchecked(ufunc: Any, *arguments: Any) -> float:
    if len(arguments) != ufunc.nin:
        unsupported("this number of arguments")
    return float(ufunc(*[real(x) for x in arguments]))


def _checked(ufunc: Any, overflows: bool, *arguments: Any) -> float:
    result, inputs = _unchecked(ufunc, *arguments), tuple([real(x) for x in arguments])
    if not np.isfinite(result):
        if result != result and not any([x != x for x in inputs]):
            raise ValueError("math domain error")
        if result == result and all([np.isfinite(x) for x in inputs]):
            if overflows:
                raise OverflowError("math range error")
            raise ValueError("math domain error")
    return result


def _register(name: str, ufunc: np.ufunc) -> None:
    @rule(getattr(math, name))
    def call(ctx: Context, *arguments: Abstract) -> Abstract:
        if ufunc in _NEVER_FAIL:
            return ctx.call(Const(_unchecked), Const(ufunc), *arguments)
        return ctx.call(Const(_checked), Const(ufunc), Const(name in _MAY_OVERFLOW), *arguments)


for _name, _ufunc in (_MAY_OVERFLOW | _OTHERS).items():
    _register(_name, _ufunc)


@overload(math.hypot)
def hypot(*coordinates: Any) -> float:
    length = 0.0
    for x in coordinates:
        length = float(np.hypot(length, real(x)))
    return length


@overload(math.log)
def log(x: Any, base: Any = None, /) -> float:
    return _checked(np.log, False, x) if base is None else log(x) / log(base)


@overload(math.pow)
def pow_(x: Any, y: Any, /) -> float:
    return _checked(np.power, real(x) != 0, x, y)


@overload(math.floor)
def floor(x: Any, /) -> int:
    return int(x) if isinstance(x, int) else int(np.floor(real(x)))


@overload(math.ceil)
def ceil(x: Any, /) -> int:
    return int(x) if isinstance(x, int) else int(np.ceil(real(x)))


@overload(math.trunc)
def trunc(x: Any, /) -> int:
    if not isinstance(x, (int, float)):
        unsupported("something other than an int or a float")
    return int(x)


@overload(math.isnan)
def isnan(x: Any, /) -> bool:
    return bool(np.isnan(real(x)))


@overload(math.isinf)
def isinf(x: Any, /) -> bool:
    return bool(np.isinf(real(x)))


@overload(math.isfinite)
def isfinite(x: Any, /) -> bool:
    return bool(np.isfinite(real(x)))


@overload(math.radians)
def radians(x: Any, /) -> float:
    return real(x) * (math.pi / 180)


@overload(math.degrees)
def degrees(x: Any, /) -> float:
    return real(x) * (180 / math.pi)


@overload(math.isclose)
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> bool:
    x, y, relative, absolute = real(a), real(b), real(rel_tol), real(abs_tol)
    if relative < 0 or absolute < 0:
        raise ValueError("tolerances must be non-negative")
    if x == y or isinf(x) or isinf(y):
        return x == y
    gap = abs(y - x)
    return gap <= abs(relative * y) or gap <= abs(relative * x) or gap <= absolute


@overload(math.gcd)
def gcd(*integers: Any) -> int:
    result = 0
    for n in integers:
        result = int(np.gcd(result, abs(operator.index(n))))
    return result


@overload(math.isqrt)
def isqrt(n: Any, /) -> int:
    n = operator.index(n)
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(np.sqrt(float(n)))
    return root - int(root * root > n)


@overload(math.factorial)
def factorial(n: Any, /) -> int:
    if operator.index(n) < 0:
        raise ValueError("factorial() not defined for negative values")
    return prod(range(2, n + 1))  # type: ignore[no-any-return]


@overload(math.prod)
def prod(iterable: Any, /, *, start: Any = 1) -> Any:
    for item in iterable:
        start = start * item
    return start


@overload(math.lcm)
def lcm(*integers: Any) -> int:
    result = 1
    for n in integers:
        size = abs(operator.index(n))
        result = result // gcd(result, size) * size if size else 0
    return result


def _counts(n: Any, k: Any) -> tuple[int, int]:
    if operator.index(n) < 0 or operator.index(k) < 0:
        raise ValueError("n and k must be non-negative integers")
    return operator.index(n), operator.index(k)


@overload(math.perm)
def perm(n: Any, k: Any = None, /) -> Any:
    n, k = _counts(n, n if k is None else k)
    return prod(range(n - k + 1, n + 1)) if k <= n else 0


@overload(math.comb)
def comb(n: Any, k: Any, /) -> int:
    n, k = _counts(n, k)
    result = int(k <= n)
    for taken in range(1, min(k, n - k) + 1):
        common = gcd(result, taken)  # divided out first, so that only the result has to fit
        result = (result // common) * ((n - taken + 1) // (taken // common))
    return result


@overload(math.modf)
def modf(x: Any, /) -> tuple[float, float]:
    value = real(x)
    whole = float(np.trunc(value))
    return math.copysign(0.0 if isinf(value) else value - whole, value), whole


@intrinsic
def _apply(ctx: Context, name: Const, x: Abstract) -> Abstract:
    """An operation of the IR that is no ufunc, on a float."""
    number = as_scalar(x)
    assert number is not None
    return python_number(ctx.b.apply(name.value, number.value))


@overload(math.erf)
def erf(x: Any, /) -> Any:
    return _apply("erf", real(x))


@overload(math.erfc)
def erfc(x: Any, /) -> Any:
    return _apply("erfc", real(x))


# The rest is left to Python's own C code, for arguments on which that cannot fail.


@intrinsic
def _by_python(ctx: Context, function: Const, *arguments: Abstract) -> Abstract:
    return by_python(ctx, function.value, F64, *arguments)


def _away_from_poles(x: Any, largest: float) -> float:
    value = real(x)
    usually(1e-300 < abs(value) < largest and (value > 0 or value != np.floor(value)))
    return value


@overload(math.gamma)
def gamma(x: Any, /) -> Any:
    return _by_python(math.gamma, _away_from_poles(x, 171.6))


@overload(math.lgamma)
def lgamma(x: Any, /) -> Any:
    return _by_python(math.lgamma, _away_from_poles(x, 1e300))


@overload(math.fsum)
def fsum(iterable: Any, /) -> Any:
    terms = [real(x) for x in iterable]
    usually(not any(abs(x) > 1e280 for x in terms))
    return _by_python(math.fsum, terms)


@overload(math.dist)
def dist(p: Any, q: Any, /) -> Any:
    first, second = [real(x) for x in p], [real(x) for x in q]
    if len(first) != len(second):
        raise ValueError("both points must have the same number of dimensions")
    return _by_python(math.dist, first, second)


@rule(math.frexp)
def frexp(ctx: Context, x: Abstract, /) -> Abstract:
    pair = Object(box(ctx, Built(math.frexp, (ctx.call(Const(real), x),))))
    return make_tuple([by_python(ctx, operator.getitem, type, pair, Const(k)) for k, type in enumerate((F64, I64))])


@overload(math.ldexp)
def ldexp(x: Any, i: Any, /) -> Any:
    if not isinstance(i, int):
        unsupported("an exponent that is not an int")
    value = real(x)
    if value and isfinite(value) and i > 1024 - math.frexp(value)[1]:
        raise OverflowError("math range error")
    return _by_python(math.ldexp, value, i)

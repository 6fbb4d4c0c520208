"""`math`: the C library's functions on floats, with Python's errors."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.builder import constant
from jitfront.ir.ops import ELEMENTWISE
from jitfront.ir.types import F64, I64
from jitfront.library.language.mixed_numbers import as_float
from jitfront.library.language.numbers import by_python, left_to_python
from jitfront.library.language.strict import computed
from jitfront.library.primitives import ABSENT, differentiated_as, guard, pick, require_type, under_gradient
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import each_option
from jitfront.specialise.materialise import box
from jitfront.specialise.raising import check
from jitfront.specialise.registry import overload, rule
from jitfront.specialise.values import Abstract, Const, Object, Virtual, as_scalar, make_tuple

_MAY_OVERFLOW = "exp exp2 expm1 sinh cosh".split()
_HAVE_A_DOMAIN = "sqrt log2 log10 log1p sin cos tan fmod asin acos acosh atanh".split()
_NEVER_FAIL = "cbrt tanh fabs copysign asinh atan atan2 erf erfc".split()
FROM_C = (*_MAY_OVERFLOW, *_HAVE_A_DOMAIN, *_NEVER_FAIL)


def real(x: Any) -> float:
    if x is None:
        raise TypeError("must be real number, not NoneType")
    require_type(x, (int, float, np.generic, np.ndarray), "a real number")
    return float(x)


def operation_for(function: str) -> str:
    """The IR's name for a function of `math` or `cmath`."""
    return "absolute" if function == "fabs" else f"arc{function[1:]}" if function.startswith("a") else function


def _checked(operation: str, overflows: bool, *inputs: float) -> Any:
    result = computed(operation, *inputs)
    if not np.isfinite(result):
        x, y = inputs[0], inputs[-1]
        if (result != result) & (x == x) & (y == y):
            raise ValueError("math domain error")
        if (result == result) & np.isfinite(x) & np.isfinite(y):
            if overflows:
                raise OverflowError("math range error")
            raise ValueError("math domain error")
    return result


def _apply(name: str, ctx: Context, /, *arguments: Abstract) -> Abstract:
    if len(arguments) != ELEMENTWISE[operation := operation_for(name)].arity:
        raise Unsupported(Reason.SIGNATURE("this number of arguments"))
    inputs = [as_float(ctx, x) or each_option(ctx, x, functools.partial(ctx.call, Const(real))) for x in arguments]
    if name == "sqrt" and (x := as_scalar(inputs[0])):  # by far the commonest, and one test does for it
        check(ctx, ctx.b.invert(ctx.b.less(x.value, constant(0, F64))), ValueError, "math domain error")
    if name in (*_NEVER_FAIL, "sqrt"):
        return ctx.call(Const(computed), Const(operation), *inputs)
    return ctx.call(Const(_checked), Const(operation), Const(name in _MAY_OVERFLOW), *inputs)


for _name in FROM_C:
    rule(getattr(math, _name), splits=False)(functools.partial(_apply, _name))


@overload(math.hypot)
def hypot(*coordinates: Any) -> Any:
    if len(coordinates) < 2:
        return abs(real(coordinates[0])) if coordinates else 0.0
    return computed("hypot", *[real(x) for x in coordinates])


@overload(math.log)
def log(x: Any, base: Any = ABSENT, /) -> Any:
    return _checked("log", False, real(x)) if base is ABSENT else math.log(x) / math.log(base)


@overload(math.pow)
def pow_(x: Any, y: Any, /) -> Any:
    return _checked("power", real(x) != 0, real(x), real(y))


@overload(math.floor, leading=(np.floor,))
@overload(math.ceil, leading=(np.ceil,))
def _whole(ufunc: Any, x: Any, /) -> int:
    return int(x) if isinstance(x, int) else int(ufunc(real(x)))


@overload(math.trunc)
def trunc(x: Any, /) -> int:
    require_type(x, (int, float), "an int or a float")
    return int(x)


@overload(math.isnan, leading=(np.isnan,))
@overload(math.isinf, leading=(np.isinf,))
@overload(math.isfinite, leading=(np.isfinite,))
def _classify(ufunc: Any, x: Any, /) -> bool:
    return bool(ufunc(real(x)))


@overload(math.radians, leading=(math.pi / 180,))
@overload(math.degrees, leading=(180 / math.pi,))
def _scale(factor: float, x: Any, /) -> float:
    return real(x) * factor


@overload(math.isclose)
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> bool:
    x, y, relative, absolute = real(a), real(b), real(rel_tol), real(abs_tol)
    if relative < 0 or absolute < 0:
        raise ValueError("tolerances must be non-negative")
    if x == y or math.isinf(x) or math.isinf(y):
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
    n = operator.index(n)
    if n < 0:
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
    return math.copysign(0.0 if math.isinf(value) else value - whole, value), whole


# The rest is left to Python's own C code, for arguments on which that cannot fail.


def _away_from_poles(function: Any, largest: float, value: float) -> Any:
    guard(1e-300 < abs(value) < largest and (value > 0 or value != np.floor(value)), Reason.OUT_OF_RANGE)
    return left_to_python(function, float, value)


@overload(math.lgamma)
def lgamma(x: Any, /) -> Any:
    value = real(x)
    if not under_gradient():
        return _away_from_poles(math.lgamma, 1e300, value)
    result = computed("lgamma", value)
    if np.isinf(result) & np.isfinite(value):
        if value > 0:
            raise OverflowError("math range error")
        raise ValueError("math domain error")
    return result


@overload(math.gamma)
def gamma(x: Any, /) -> Any:
    value = real(x)
    result = _away_from_poles(math.gamma, 171.6, value)
    if not under_gradient():
        return result
    return differentiated_as(result, pick(result < 0, -1.0, 1.0) * computed("exp", computed("lgamma", value)))


@overload(math.fsum)
def fsum(iterable: Any, /) -> Any:
    terms = [real(x) for x in iterable]
    guard(not any(abs(x) > 1e280 for x in terms), Reason.NOT_FINITE)
    return left_to_python(math.fsum, float, terms)


@overload(math.dist)
def dist(p: Any, q: Any, /) -> Any:
    first, second = [real(x) for x in p], [real(x) for x in q]
    if len(first) != len(second):
        raise ValueError("both points must have the same number of dimensions")
    return left_to_python(math.dist, float, first, second)


@rule(math.frexp)
def frexp(ctx: Context, x: Abstract, /) -> Abstract:
    pair = Object(box(ctx, Virtual(math.frexp, (ctx.call(Const(real), x),))))
    return make_tuple([by_python(ctx, operator.getitem, type, pair, Const(k)) for k, type in enumerate((F64, I64))])


@overload(math.ldexp)
def ldexp(x: Any, i: Any, /) -> Any:
    require_type(i, int, "an int exponent")
    value = real(x)
    if value and math.isfinite(value) and i > 1024 - math.frexp(value)[1]:
        raise OverflowError("math range error")
    return left_to_python(math.ldexp, float, value, i)

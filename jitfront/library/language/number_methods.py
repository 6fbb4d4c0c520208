"""The methods of Python's numbers, and `round` and `pow`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.language.numbers import left_to_python
from jitfront.library.primitives import guard, pick, require_type, unsupported
from jitfront.specialise.registry import overload


def _receiver(number: Any, cls: Any) -> Any:
    """What a method of `cls` was called on, which may be anything in `int.bit_length(x)`."""
    if not isinstance(number, cls):
        raise TypeError("the method does not apply to an object of this class")
    return number


@overload(int.bit_length)
def bit_length(n: Any, /) -> int:
    rest, length = abs(_receiver(n, int)), 0
    for shift in (32, 16, 8, 4, 2, 1):
        step = pick(rest >> shift != 0, shift, 0)
        rest, length = rest >> step, length + step
    return int(length + rest)


@overload(int.bit_count)
def bit_count(n: Any, /) -> int:
    """Adds neighbouring fields of 1, 2 and 4 bits, and then the bytes."""
    bits = np.int64(abs(_receiver(n, int)))
    bits = bits - (bits >> 1 & 0x5555555555555555)
    bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333)
    bits = (bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F
    return int(bits * 0x0101010101010101 >> 56)


@overload(round)
def round_(number: Any, ndigits: Any = None) -> Any:
    require_type(number, (int, float, np.integer, np.floating), "a real number")
    if ndigits is None:
        return int(number if isinstance(number, (int, np.integer)) else np.rint(number))
    if isinstance(number, np.generic):
        return np.round(number, ndigits)
    digits = operator.index(ndigits)
    if isinstance(number, int):
        if digits >= 0:
            return int(number)
        unit = 10**-digits
        units, rest = divmod(number, unit)
        rounds_up = 2 * rest > unit or (2 * rest == unit and units % 2 == 1)
        return (units + int(rounds_up)) * unit
    # Otherwise it may round up to infinity, which is an error.
    guard((digits > -290) | (abs(number) < 1e307), Reason.NOT_FINITE)
    return left_to_python(round, float, number, digits)


@overload(complex.conjugate)
def conjugate_complex(number: Any, /) -> complex:
    return complex(_receiver(number, complex).real, -number.imag)


@overload(int.conjugate, leading=(int,))
@overload(float.conjugate, leading=(float,))
def conjugate_real(cls: Any, number: Any, /) -> Any:
    return cls(_receiver(number, cls))


@overload(float.is_integer)
def is_integer(number: Any, /) -> bool:
    return bool(np.isfinite(_receiver(number, float)) & (np.floor(number) == number))


@overload(pow)
def pow_(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return base**exp
    if not all([isinstance(n, int) for n in (base, exp, mod)]):
        unsupported(Reason.ARGUMENT_TYPE, "a modulus, and something other than ints")
    if mod == 0:
        raise ValueError("pow() 3rd argument cannot be 0")
    if exp < 0 and np.gcd(base % mod, mod) != 1:
        raise ValueError("base is not invertible for the given modulus")
    if exp < 0 or not -(2**31) <= mod <= 2**31:
        return left_to_python(pow, int, base, exp, mod)
    result, square, rest = np.int64(1 % mod), np.int64(base % mod), int(exp)  # their products fit
    while rest:
        if rest & 1:
            result = result * square % mod
        square, rest = square * square % mod, rest >> 1
    return int(result)

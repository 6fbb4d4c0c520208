"""The methods of Python's numbers, and `round` and `pow`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.language.numbers import left_to_python
from jitfront.library.language.wide_arithmetic import has_many_words, product_modulo
from jitfront.library.primitives import guard, pick, require_type, unsupported
from jitfront.specialise.registry import overload


def _receiver(number: Any, cls: Any) -> Any:
    """What a method of `cls` was called on, which may be anything in `int.bit_length(x)`."""
    if not isinstance(number, cls):
        raise TypeError("the method does not apply to an object of this class")
    return number


def _pieces(n: Any) -> Any:
    """The bits of its size, 63 at a time, lowest first."""
    size = abs(_receiver(n, int))
    return tuple([size >> shift & 2**63 - 1 for shift in (0, 63, 126, 189)]) if has_many_words(size) else (size,)


@overload(int.bit_length)
def bit_length(n: Any, /) -> int:
    total = 0
    for place, rest in enumerate(_pieces(n)):
        length = 63 * place
        for shift in (32, 16, 8, 4, 2, 1):
            step = pick(rest >> shift != 0, shift, 0)
            rest, length = rest >> step, length + step
        total = pick(rest != 0, length + 1, total)
    return total


@overload(int.bit_count)
def bit_count(n: Any, /) -> int:
    return sum([_ones(np.int64(piece)) for piece in _pieces(n)])


def _ones(bits: Any) -> int:
    """Adds neighbouring fields of 1, 2 and 4 bits, and then the bytes."""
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
    if has_many_words(mod):
        guard(exp >= 0, Reason.INT_OVERFLOW)
    elif exp < 0:
        if np.gcd(base % mod, mod) != 1:
            raise ValueError("base is not invertible for the given modulus")
        return left_to_python(pow, int, base, exp, mod)
    result, square, rest = 1 % mod, base % mod, int(exp)
    while rest:
        if rest & 1:
            result = product_modulo(result, square, mod)
        square, rest = product_modulo(square, square, mod), rest >> 1
    return result

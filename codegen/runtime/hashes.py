"""CPython's hashes of numbers. Each is the number modulo a prime, with its sign, so equal numbers have equal hashes."""

from __future__ import annotations

from jitfront.codegen.runtime.machine import inline, optimised

BITS = 61
MODULUS = (1 << BITS) - 1
_OF_INFINITY = 314159
_FRACTION_BITS, _TOP_EXPONENT, _UNIT_EXPONENT = 52, 0x7FF, 1075


@inline
def _signed(magnitude: int, sign: int) -> int:
    """-1 stands for an error, so no hash may be that."""
    if sign >= 0:
        return magnitude
    return -2 if magnitude == 1 else -magnitude


@inline
def _reduced(bits: int) -> int:
    total = (bits & MODULUS) + (bits >> BITS & 7)
    return total - MODULUS if total >= MODULUS else total


@optimised
def of_int(number: int) -> int:
    return _signed(_reduced(abs(number)), number)


@optimised
def of_unsigned(bits: int) -> int:
    return _reduced(bits)


@optimised
def of_float(bits: int) -> int:
    """Modulo this prime, to multiply by a power of two is to rotate."""
    exponent = bits >> _FRACTION_BITS & _TOP_EXPONENT
    if exponent == _TOP_EXPONENT:
        return _signed(_OF_INFINITY, bits)
    whole = bits & (1 << _FRACTION_BITS) - 1 | (exponent > 0) << _FRACTION_BITS
    turn = (max(exponent, 1) - _UNIT_EXPONENT + 18 * BITS) % BITS
    return _signed(whole << turn & MODULUS | whole >> BITS - turn, bits)

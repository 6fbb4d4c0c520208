"""Conversions to and from float16, whose bits are held in an i16. LLVM's own would call a library on some CPUs."""

from __future__ import annotations

from jitfront.codegen.llvm.arithmetic.lanes import Lanes, vector_type

_DROPPED = 13  # bits of a float32's fraction
_REBIAS = (127 - 15) << 23
_INFINITY, _HALF_INFINITY, _HALF_QUIET_NAN, _HALF_LEAST_NORMAL = 0x7F800000, 0x7C00, 0x7E00, 0x0400


def widen(half: Lanes) -> Lanes:
    """As a float32, which is exact."""
    if half.site.target.half_conversions:
        type = vector_type("half", half.count)
        native = half.site.function.value(type, f"bitcast {half.val} to {type}")
        return half.instruction(f"fpext {native} to {vector_type('float', half.count)}", "float")
    bits = half.as_signed(False).convert("zext", "i32")
    size = bits & 0x7FFF
    shifted, subnormal = size << _DROPPED, (size.convert("sitofp", "float") * 2.0**-24).bits()
    finite = (size < _HALF_LEAST_NORMAL).where(subnormal, shifted + _REBIAS)
    return ((size >= _HALF_INFINITY).where(shifted | _INFINITY, finite) | (bits ^ size) << 16).as_float()


def narrow(x: Lanes) -> Lanes:
    """The float16 that is nearest to a float32 or float64, with ties to even."""
    x = _rounded_to_odd(x) if x.width == 64 else x
    if x.site.target.half_conversions:
        type = vector_type("half", x.count)
        native = x.site.function.value(type, f"fptrunc {x.val} to {type}")
        return x.instruction(f"bitcast {native} to {vector_type('i16', x.count)}", "i16")
    size = abs(x)
    bits = size.bits()
    kept = bits >> _DROPPED
    normal = (bits - _REBIAS + (2 ** (_DROPPED - 1) - 1) + (kept & 1)) >> _DROPPED
    subnormal = (size + 0.5).bits() - size.like(0.5).bits()  # the sum has a float16's least step as its last place
    finite = (size < 2.0**-14).where(subnormal, (size < 2.0**16).where(normal, _HALF_INFINITY))
    result = x.is_nan().where(kept & 0x3FF | _HALF_QUIET_NAN, finite) | (x.bits() ^ bits) >> 16
    return result.convert("trunc", "i16")


def _rounded_to_odd(x: Lanes) -> Lanes:
    """A float32 whose last bit says whether any were lost, so that rounding it again is as good as rounding once."""
    nearest = x.convert("fptrunc", "float")
    back = nearest.convert("fpext", "double")
    truncated = nearest.bits() - (abs(back) > abs(x)).convert("zext", "i32")
    return (truncated | back.compare("one", x).convert("zext", "i32")).as_float()

"""Integer and bool operations. They wrap, and never trap or give poison."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial, reduce

from jitfront.codegen.llvm.arithmetic.float_formats import without_fraction
from jitfront.codegen.llvm.arithmetic.lanes import Lanes, per_lane, repeat_while, vector_type

EXACT_BELOW = 1 << 49


def _bounds(x: Lanes) -> tuple[int, int]:
    return x.bounds or ((-(1 << x.width - 1), (1 << x.width - 1) - 1) if x.signed else (0, (1 << x.width) - 1))


def _may_be(x: Lanes, number: int) -> bool:
    low, high = _bounds(x)
    return low <= number <= high


def _natural(*operands: Lanes) -> bool:
    return all(_bounds(x)[0] >= 0 for x in operands)


def _exact_log2(x: Lanes) -> int | None:
    low, high = _bounds(x)
    return low.bit_length() - 1 if low == high and low > 0 and low.bit_count() == 1 else None


def _may_overflow(a: Lanes, b: Lanes) -> bool:
    return _may_be(b, -1) and _may_be(a, -(1 << a.width - 1))


def _safe_divisor(a: Lanes, b: Lanes) -> Lanes:
    """`b`, with 1 for the divisors that would trap."""
    if _may_overflow(a, b):
        return (b + 1).compare("ule", 1).where(1, b)
    return b.equals(0).where(1, b) if _may_be(b, 0) else b


def _rounded_up(rest: Lanes, b: Lanes) -> Lanes:
    """Whether the truncated quotient that left `rest` lies above the floor."""
    return rest < 0 if _natural(b) else rest.differs(0) & ((rest ^ b) < 0)


def fmod(a: Lanes, b: Lanes) -> Lanes:
    return a.binary("urem" if _natural(a, b) else "srem", _safe_divisor(a, b))


def floor_divide(a: Lanes, b: Lanes) -> Lanes:
    if (shift := _exact_log2(b)) is not None:
        return a >> shift
    if _by_reciprocal(a, b):
        return _unless_large(_vector_quotient(a, b), _divided_quotient, a, b)
    return _divided_quotient(a, b)


def _vector_quotient(a: Lanes, b: Lanes) -> Lanes:
    """`a // b`, or 0 where `b` is, for operands whose size is less than `EXACT_BELOW`. CPUs cannot divide vectors."""
    if a.width == 8 and not a.signed:
        return _byte_quotient(a, b)
    x, inverse = as_float(a), b.mapped(lambda n: _over(1, n))
    # Quotients lie 1 / |b| apart. Half of that, added, keeps each clear of the whole numbers, whatever the rounding.
    shift = x.like(without_fraction(x))
    quotient = (x.fma(inverse, abs(inverse).fma(0.5, -0.5)) + shift).bits()
    return (quotient - shift.bits() if a.width == 64 else quotient.convert("trunc", a.element)).as_signed(a.signed)


def as_float(n: Lanes) -> Lanes:
    """Exactly, for a number whose size is less than `EXACT_BELOW`."""
    if n.width < 64:
        return n.convert("sitofp" if n.signed else "uitofp", "float" if n.width < 32 else "double")
    shift = n.as_float().like(without_fraction(n))  # AVX2 converts only 32-bit lanes
    return (n + shift.bits()).as_float() - shift


def _over(number: float, n: Lanes) -> Lanes:
    return n.equals(0).where(0, number / as_float(n))


def _byte_quotient(a: Lanes, b: Lanes) -> Lanes:
    """The high half of a 16-bit product, which takes half as many registers as floats."""
    factor = b.mapped(lambda n: _over(0xFFFF, n).convert("fptoui", "i16"))
    product = (a.convert("zext", "i16") + 1).convert("zext", "i32") * factor.convert("zext", "i32")
    return (product >> 16).convert("trunc", "i8")


def _by_reciprocal(a: Lanes, b: Lanes) -> bool:
    """LLVM does better for a constant divisor, up to 32 bits."""
    return a.count > 1 and (b.known is None or a.width == 64)


def _unless_large(result: Lanes, exactly: Callable[[Lanes, Lanes], Lanes], a: Lanes, b: Lanes) -> Lanes:
    doubtful = [x for x in (a, b) if max(map(abs, _bounds(x))) >= EXACT_BELOW]
    if not doubtful:
        return result
    offset = EXACT_BELOW if a.signed else 0
    large = reduce(operator.or_, [x + offset for x in doubtful]).compare("uge", EXACT_BELOW + offset)
    return result.unless(large, lambda: exactly(a, b), rare=False)


def _divided_quotient(a: Lanes, b: Lanes) -> Lanes:
    divisor = _safe_divisor(a, b)
    if _natural(a, b):
        quotient = a.binary("udiv", divisor)
    else:
        quotient = a.binary("sdiv", divisor)
        quotient = quotient + _rounded_up(a.binary("srem", divisor), b).convert("sext", a.element)
    if _may_overflow(a, b):
        quotient = b.equals(-1).where(-a, quotient)
    return b.equals(0).where(0, quotient) if _may_be(b, 0) else quotient


def remainder(a: Lanes, b: Lanes) -> Lanes:
    if _exact_log2(b) is not None:
        return a & (b - 1)
    (low, high), (least, most) = _bounds(a), _bounds(b)
    if least > 0 and -least <= low and high < 2 * least:
        return _wrap_once(a, b)
    if a.count == 1 and a.signed and a.width == 64 and least != most:
        return a.site.helper("remainder", _remainder_of_near_index, a, b, inline=True)(a, b)[0]
    if _by_reciprocal(a, b):
        return _unless_large(b.equals(0).where(0, a - _vector_quotient(a, b) * b), _divided_remainder, a, b)
    return _divided_remainder(a, b)


def _divided_remainder(a: Lanes, b: Lanes) -> Lanes:
    rest = fmod(a, b)
    return rest if _natural(a, b) else _rounded_up(rest, b).where(rest + b, rest)


def _wrap_once(a: Lanes, b: Lanes) -> Lanes:
    wrapped = (a >= b).where(a - b, a)
    return wrapped if _natural(a) else (a < 0).where(a + b, wrapped)


def _remainder_of_near_index(a: Lanes, b: Lanes) -> list[Lanes]:
    """Periodic indices are at most one period out of range, which needs no division."""
    wrapped = _wrap_once(a, b)
    return [wrapped.unless((wrapped < 0) | (wrapped >= b), lambda: _divided_remainder(a, b))]


def power_by_squaring(base: Lanes, exponent: int) -> Lanes:
    if exponent < 2:
        return base if exponent else base.like(1)
    root = power_by_squaring(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


def power(a: Lanes, b: Lanes) -> Lanes:
    if b.known is not None and b.known >= 0:
        return power_by_squaring(a, int(b.known))

    def scalar(base: Lanes, exponent: Lanes) -> list[Lanes]:
        total, _, _ = repeat_while(
            lambda total, square, rest: rest.differs(0),
            lambda total, square, rest: [(rest & 1).equals(0).where(total, total * square), square * square, rest >> 1],
            *(base.like(1), base, exponent.as_signed(False)),
        )
        return [total]

    return per_lane(a.site.helper("power", scalar, a.lane(0), b.lane(0)), a, b)[0]


def gcd(a: Lanes, b: Lanes) -> Lanes:
    def scalar(x: Lanes, y: Lanes) -> list[Lanes]:
        return [repeat_while(lambda m, n: n.differs(0), lambda m, n: [n, m.binary("urem", n)], abs(x), abs(y))[0]]

    return per_lane(a.site.helper("gcd", scalar, a.lane(0), b.lane(0)), a, b)[0]


def _shift(shift: Callable[[Lanes, Lanes], Lanes], a: Lanes, b: Lanes) -> Lanes:
    low, high = _bounds(b)
    if low >= 0 and high < a.width:
        return shift(a, b)
    inside = b.compare("ult", a.width)
    if shift is operator.rshift and a.signed:
        return a >> inside.where(b, a.width - 1)
    return inside.where(shift(a, b), 0)


def _overflows(name: str, a: Lanes, b: Lanes) -> Lanes:
    returns = f"{{{a.val.type}, {vector_type('i1', a.count)}}}"
    both = a.site.function.call(returns, f"llvm.{name}.with.overflow.{a.suffix}", a.val, b.val)
    return a.instruction(f"extractvalue {both}, 1", "i1")


def _maximum(a: Lanes, b: Lanes) -> Lanes:
    return a.intrinsic("smax" if a.signed else "umax", b)


def _minimum(a: Lanes, b: Lanes) -> Lanes:
    return a.intrinsic("smin" if a.signed else "umin", b)


INTEGER: dict[str, Callable[..., Lanes]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": floor_divide,
    "remainder": remainder,
    "fmod": fmod,
    "power": power,
    "gcd": gcd,
    "maximum": _maximum,
    "fmax": _maximum,
    "minimum": _minimum,
    "fmin": _minimum,
    "negative": operator.neg,
    "absolute": abs,
    "conjugate": lambda a: a,
    "sign": lambda a: (a.at_least(-1) if a.signed else a).at_most(1),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": partial(_shift, operator.lshift),
    "right_shift": partial(_shift, operator.rshift),
    "add_overflows": partial(_overflows, "sadd"),
    "subtract_overflows": partial(_overflows, "ssub"),
    "multiply_overflows": partial(_overflows, "smul"),
}

LOGICAL: dict[str, Callable[..., Lanes]] = {
    **INTEGER,
    **dict.fromkeys(("add", "maximum", "fmax"), operator.or_),
    **dict.fromkeys(("multiply", "minimum", "fmin"), operator.and_),
}

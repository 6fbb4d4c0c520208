"""The operation `wide_word`, on LLVM's integers of many bits. LLVM drops the work on words that prove to be zero."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial

from jitfront.codegen.llvm.arithmetic.integers import remainder
from jitfront.codegen.llvm.arithmetic.lanes import Lanes, per_lane, replaced_if
from jitfront.ir import ops

_DIGIT = 2**32 - 1


def wide_word(op: ops.WideWord, *words: Lanes) -> Lanes:
    left, right = words[: op.split], words[op.split :]
    if op.operator in ("floordiv", "mod"):
        return words[0].site.helper(op.operator, partial(_divided, op), *words, inline=True)(*words)[0]
    a = _joined(left, max(op.place + 1, op.split if op.operator == "rshift" else 0))
    if op.operator == "lshift":
        return right[0].compare("ult", a.width).where(_word(a << _resized(right[0], a.width), op.place), 0)
    if op.operator == "rshift":
        return _word(a >> _resized(right[0].intrinsic("umin", a.width - 1), a.width), op.place)
    return _word(getattr(operator, op.operator)(a, _joined(right, op.place + 1)), op.place)


def _resized(x: Lanes, width: int, signed: bool = False) -> Lanes:
    if x.width != width:
        x = x.convert("trunc" if width < x.width else "sext" if signed else "zext", f"i{width}")
    return x.as_signed(True)


def _joined(words: Sequence[Lanes], count: int) -> Lanes:
    """One integer of `count` words, from words of which the last has the sign."""
    *lower, top = words[:count]
    whole = _resized(top, 64 * count, signed=True)
    for word in reversed(lower):
        whole = whole << 64 | _resized(word, 64 * count)
    return whole


def _word(whole: Lanes, place: int) -> Lanes:
    return _resized(whole >> 64 * place if place else whole, 64)


def _divided(op: ops.WideWord, *words: Lanes) -> list[Lanes]:
    """Most dividends turn out to have one word besides their sign, and then one division gives the remainder."""

    def in_general() -> Lanes:
        scalars = [x.lane(0) for x in words]
        return per_lane(words[0].site.helper("long_division", partial(_long_division, op), *scalars), *words)[0]

    (low, *higher), divisor = words[: op.split], words[op.split]
    if op.operator != "mod" or op.place or not higher:
        return [in_general()]
    sign = higher[-1] >> 63
    is_hard = divisor.equals(0) | (words[-1] < 0)
    for word in higher:
        is_hard |= word.differs(sign)
    rest = remainder((low ^ sign).as_signed(False), divisor.as_signed(False))
    return [((sign ^ rest) + (divisor & sign)).unless(is_hard, in_general)]


def _long_division(op: ops.WideWord, *words: Lanes) -> list[Lanes]:
    """For a negative `a` and a positive `b`, `a // b` is `~(~a // b)`. So only natural numbers are divided."""
    count = max(op.split, op.place) + 1  # with room for a change of sign
    a, b = _joined(words[: op.split], count), _joined(words[op.split :], count)
    negated = b < 0
    a, b = negated.where(-a, a), b.equals(0).where(1, abs(b))
    sign = a >> a.width - 1
    natural, divisor = a ^ sign, _word(b, 0).as_signed(False)
    quotient, rest = a.like(0), divisor.like(0)
    for place in reversed(range(op.split)):
        part, rest = _divided_pair(rest, _word(natural, place).as_signed(False), divisor)
        quotient = quotient << 64 | _resized(part, a.width)
    if op.operator == "floordiv":
        return [_word(quotient ^ sign, op.place)]
    rest = (_resized(rest, a.width) ^ sign) + (b & sign)
    return [_word(negated.where(-rest, rest), op.place)]


def _divided_pair(high: Lanes, low: Lanes, divisor: Lanes) -> list[Lanes]:
    """The quotient and remainder of two words, of which `high` is below the divisor.

    This is Knuth's algorithm D, on digits of 32 bits. LLVM's own division would call a library that may be absent.
    """

    def by_digits() -> list[Lanes]:
        shift = divisor.holding(divisor.site.function.call("i64", "llvm.ctlz.i64", divisor.val, (low < 0).like(0).val))
        scaled = divisor << shift
        both = (_resized(high, 128) << 64 | _resized(low, 128)) << _resized(shift, 128)
        rest, digits = (_word(both, place).as_signed(False) for place in (1, 0))
        quotient, wide = low.like(0), _resized(scaled, 128)
        for digit in (digits >> 32, digits & _DIGIT):
            guess = rest.binary("udiv", scaled >> 32).at_most(_DIGIT)
            left = (_resized(rest, 128) << 32 | _resized(digit, 128)) - _resized(guess, 128) * wide
            for _ in range(2):  # the guess is at most so much too large
                is_over = left < 0
                guess, left = is_over.where(guess - 1, guess), is_over.where(left + wide, left)
            quotient, rest = quotient << 32 | guess, _word(left, 0).as_signed(False)
        return [quotient, rest >> shift]

    def by_one_word() -> list[Lanes]:
        return [low.binary("udiv", divisor), low.binary("urem", divisor)]

    short = replaced_if((high.equals(0) & (low >= divisor)).val, [low.like(0), low], by_one_word, rare=False)
    return replaced_if(high.differs(0).val, short, by_digits, rare=False)

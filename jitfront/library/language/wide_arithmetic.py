"""Exact arithmetic on ints that may pass 64 bits.

An operator whose result is about to be masked or reduced is *deferred*: it gives a `Virtual` of its operands, and emits
nothing. The operator that ends such an expression computes just the words that it needs, so `h * p & MASK` is one
multiplication with no test for overflow. The ranges of the operands say how many words each step has.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.builder import Builder, as_value
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL, F64, I64, U64
from jitfront.ir.words import from_words, word_at, words_for
from jitfront.library.language import numbers
from jitfront.library.language.reducing import is_reduced
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import either
from jitfront.specialise.narrowing import assume_small, fits_in, is_unsigned_word
from jitfront.specialise.policy import PRODUCTS_FIT
from jitfront.specialise.raising import check, check_overflow
from jitfront.specialise.registry import intrinsic
from jitfront.specialise.values import (
    INT_OPERATORS,
    Abstract,
    Const,
    Scalar,
    Virtual,
    as_scalar,
    class_of,
    made_by,
    parts,
    python_number,
)
from jitfront.specialise.wide_ints import MAX_WORDS, is_wide, sign_word, wide_int, width, words_of

_FUNCTIONS: dict[str, ops.Function] = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "floordiv": "floor_divide", "mod": "remainder"},
    **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
    **{"lshift": "left_shift", "rshift": "right_shift"},
}
_NAMES = {maker: name for name, maker in INT_OPERATORS.items()}
_BITWISE, _DIVISIONS = ("and", "or", "xor"), ("floordiv", "mod")
_MAX_STEP_WORDS = 2 * MAX_WORDS + 1
_MAX_PARTS = 96  # of a deferred expression, which is walked as a tree
_MAX_POWER = 4
_FRACTION_BITS, _EXPONENT_BIAS = 52, 1023  # of a float
_FAR = 64 * (_MAX_STEP_WORDS + 1)  # a shift after which nothing but the lowest words can be computed
_FOR_ARRAYS = tuple(f"jitfront.library.{x}" for x in ("arrays", "numerics", "language.math", "language.cmath"))


def is_int(value: Abstract) -> bool:
    """Whether it is an int, or a bool, that the functions here take."""
    return bool(width(value)) or is_deferred(value) or (class_of(value) is bool and as_scalar(value) is not None)


def is_deferred(value: Abstract) -> bool:
    return type(value) is Virtual and value.maker in _NAMES


def _node(name: str, a: Abstract, b: Abstract) -> Virtual:
    return Virtual(INT_OPERATORS[name], (a, b))


class _Exact:
    """An int or an expression, with its range. Its words are computed when they are first asked for."""

    def __init__(self, b: Builder, value: Abstract, known: dict[int, _Exact] | None = None) -> None:
        self.b, self.name, self._words = b, "", dict[int, Value]()
        known = {} if known is None else known
        if isinstance(value, Virtual) and is_deferred(value):
            self.name = _NAMES[value.maker]
            self.left, self.right = (known.get(id(x)) or _Exact(b, x, known) for x in value.items)
            self.low, self.high = _range(self.name, self.left, self.right)
        elif isinstance(value, Const):
            self.low = self.high = int(value.value)
        else:
            *lower, top = (b.cast(word, I64) for word in words_of(value))
            self.low, self.high = top.low << 64 * len(lower), (top.high + 1 << 64 * len(lower)) - 1
            self._words.update(enumerate([*lower, top]))
        self.count = words_for(self.low, self.high)
        known[id(value)] = self

    def words(self, most: int = _MAX_STEP_WORDS) -> list[Value]:
        return [self.word(place) for place in range(min(self.count, most))]

    def word(self, place: int) -> Value:
        if place not in self._words:
            low, high = self.low >> 64 * place, self.high >> 64 * place
            if low == high:
                self._words[place] = as_value(word_at(low, 0))
            elif place >= self.count:
                self._words[place] = sign_word(self.b, self.word(self.count - 1))
            else:
                word = self._compute(place)
                self._words[place] = self.b.bounded(word, low, high) if place == self.count - 1 else word
        return self._words[place]

    def _compute(self, place: int) -> Value:
        b, name, left, right = self.b, self.name, self.left, self.right
        looks_upward = name in (*_DIVISIONS, "rshift")
        is_ordinary = name in ("mod", "rshift") and left.count == right.count == 1
        if is_ordinary or name in _BITWISE or not (place or looks_upward):
            return b.apply(_FUNCTIONS[name], left.word(place), right.word(place))
        if looks_upward and not place and min(left.low, right.low) >= 0 and max(left.high, right.high) <= U64.highest:
            return b.cast(b.apply(_FUNCTIONS[name], b.cast(left.word(0), U64), b.cast(right.word(0), U64)), I64)
        first, second = (x.words() if looks_upward else x.words(place + 1) for x in (left, right))
        return b.pure(ops.WideWord([*first, *second], name, len(first), place), I64)


def _range(name: str, a: _Exact, b: _Exact) -> tuple[int, int]:
    """The count of a shift is known not to be negative, and a divisor not to be zero."""
    if name == "mod":
        return min(b.low + 1, 0), max(b.high - 1, 0)
    if name == "and" and (masks := [x.high for x in (a, b) if x.low >= 0]):
        return 0, min(masks)
    if name in _BITWISE:
        limit = 1 << max(a.high, b.high, ~a.low, ~b.low).bit_length()
        return 0 if min(a.low, b.low) >= 0 else -limit, limit - 1
    if name.endswith("shift"):
        rights = [0 if b.high > _FAR else max(b.low, 0), min(max(b.high, 0), _FAR)]
    elif name == "floordiv" and b.low <= 0:
        rights = [-1, 1]
    else:
        rights = [b.low, b.high]
    corners = [INT_OPERATORS[name](x, y) for x in (a.low, a.high) for y in rights]
    return min(corners), max(corners)


# Operators


def operate(ctx: Context, name: str, a: Abstract, b: Abstract) -> Abstract | None:
    """For any operator with a wide or deferred operand, by its name in `operator`. None if it is not for here."""
    if is_int(a) and is_int(b):
        return binary(ctx, name, a, b)
    is_compared = name not in (*INT_OPERATORS, "pow", "truediv")
    if is_compared and (is_wide(a) or is_wide(b)) and any(class_of(x) is float and as_scalar(x) for x in (a, b)):
        return _compared_with_float(ctx, name, a, b)
    return None


def binary(ctx: Context, name: str, a: Abstract, b: Abstract) -> Abstract:
    home = ctx.position.activation.namespace
    if isinstance(home, Const) and home.value.__module__.startswith(_FOR_ARRAYS):  # whose code counts on 64 bits
        raise Unsupported(Reason.INT_OVERFLOW())
    if name == "truediv":
        return _true_quotient(ctx, computed(ctx, a), computed(ctx, b))
    if name != "pow" and name not in INT_OPERATORS:
        return python_number(_compared(ctx, name, computed(ctx, a), computed(ctx, b)))
    if (whole := _power(a, b) if name == "pow" else _checked(ctx, name, a, b)) is None:
        return _step_by_step(ctx, name, a, b)
    is_open = _NAMES[whole.maker] not in _DIVISIONS and _Exact(ctx.b, whole).count > 1
    return whole if is_open and len(parts(whole)) <= _MAX_PARTS and is_reduced(ctx) else computed(ctx, whole)


def _power(base: Abstract, exponent: Abstract) -> Virtual | None:
    if not isinstance(exponent, Const) or not 2 <= exponent.value <= _MAX_POWER:
        return None
    return reduce(partial(_node, "mul"), [base] * (exponent.value - 2), _node("mul", base, base))


def _checked(ctx: Context, name: str, a: Abstract, b: Abstract) -> Virtual | None:
    """The expression, once its errors have been raised. None if one of its steps would be too wide."""
    if name in _DIVISIONS and isinstance(b, Const) and b.value > 0 and b.value.bit_count() == 1:
        name, b = ("and", Const(b.value - 1)) if name == "mod" else ("rshift", Const(b.value.bit_length() - 1))
    if name.endswith("shift"):
        (count,) = _Exact(ctx.b, b := _in_words(ctx, computed(ctx, b), 1)).words()
        check(ctx, ctx.b.at_least(count, 0), ValueError, "negative shift count")
    elif name in _DIVISIONS:
        check(ctx, _is_true(ctx, b := computed(ctx, b)), ZeroDivisionError, "division by zero")
        b = _as_divisor(ctx, b)
    looks_upward = name in (*_DIVISIONS, "rshift")
    return None if looks_upward and _Exact(ctx.b, a).count > _MAX_STEP_WORDS else _node(name, a, b)


def _as_divisor(ctx: Context, value: Abstract) -> Abstract:
    if not is_wide(value):
        return value
    if isinstance(value, Const) and not 0 < value.value <= U64.highest:
        raise Unsupported(Reason.INT_OVERFLOW())
    assume_small(ctx, is_unsigned_word(ctx, words := words_of(value)))
    return wide_int([words[0], as_value(0)])


def _in_words(ctx: Context, value: Abstract, count: int) -> Abstract:
    if width(value) <= count:
        return value
    if isinstance(value, Const):
        raise Unsupported(Reason.INT_OVERFLOW())
    assume_small(ctx, fits_in(ctx, words := words_of(value), count))
    return wide_int(words[:count]) if count > 1 else python_number(words[0])


def computed(ctx: Context, value: Abstract) -> Abstract:
    """The value itself, unless it is deferred. It is wide only if an operand is, or if products have overflowed."""
    if not isinstance(value, Virtual) or not is_deferred(value):
        return value
    name, exact = _NAMES[value.maker], _Exact(ctx.b, value)
    may_be_wide = any(map(is_wide, parts(value))) or (PRODUCTS_FIT in ctx.history.refuted and _multiplies(value))
    if not may_be_wide and not _gains(name, value, exact):
        return _step_by_step(ctx, name, *value.items)
    if exact.count > _MAX_STEP_WORDS:
        exact = _Exact(ctx.b, _with_short_shifts(ctx, value))
    if exact.count > _MAX_STEP_WORDS:
        raise Unsupported(Reason.INT_OVERFLOW())
    words = exact.words()
    if not may_be_wide:
        check_overflow(ctx, ctx.b.invert(fits_in(ctx, words, 1)))
    if not may_be_wide or len(words) == 1:
        return python_number(words[0])
    whole = wide_int(words)
    if all(isinstance(x, Const) for x in whole.items):
        return Const(from_words(*(word.low for word in words)))
    return _in_words(ctx, whole, MAX_WORDS)


def _multiplies(expression: Virtual) -> bool:
    return any(made_by(part, INT_OPERATORS["mul"], INT_OPERATORS["lshift"]) for part in parts(expression))


def _gains(name: str, expression: Virtual, exact: _Exact) -> bool:
    """Whether ordinary ints are likely to overflow on the way, and exact steps cost about as little as tests."""
    if name not in ("and", "mod", "rshift") or not any(map(is_deferred, expression.items)):
        return False
    if name != "mod" and exact.count == 1:
        return True
    is_likely = name != "rshift" and (_multiplies(expression) or exact.right.low > 2**62)
    return is_likely and max(exact.left.count, exact.right.count) <= MAX_WORDS


def _step_by_step(ctx: Context, name: str, a: Abstract, b: Abstract) -> Abstract:
    """With each operand computed by itself, which tests ordinary ints for overflow."""
    a, b = computed(ctx, a), computed(ctx, b)
    if (x := as_scalar(a)) and (y := as_scalar(b)):
        return numbers.binary(ctx, _FUNCTIONS.get(name, "power"), x, y)
    if name == "pow" or (whole := _checked(ctx, name, a, b)) is None:
        raise Unsupported(Reason.INT_OVERFLOW())
    return computed(ctx, whole)


def _with_short_shifts(ctx: Context, value: Abstract) -> Abstract:
    """Takes each shift to the left by an unknown count to be by at most a word."""
    if not isinstance(value, Virtual) or not is_deferred(value):
        return value
    a, b = (_with_short_shifts(ctx, item) for item in value.items)
    if _NAMES[value.maker] == "lshift" and isinstance(b, Scalar) and b.value.low <= 64 < b.value.high:
        assume_small(ctx, ctx.b.at_most(b.value, 64))
        b = python_number(ctx.b.bounded(b.value, 0, 64))
    return value.with_items((a, b))


def unary(ctx: Context, name: str, a: Abstract) -> Abstract:
    if name in ("neg", "invert"):
        return binary(ctx, "sub", Const(0 if name == "neg" else -1), a)
    a = computed(ctx, a)
    if name == "pos":
        return a
    return either(ctx, _compared(ctx, "lt", a, Const(0)), lambda: computed(ctx, _node("sub", Const(0), a)), lambda: a)


@intrinsic
def has_many_words(ctx: Context, value: Abstract) -> Abstract:
    if not is_int(value):
        raise Unsupported(Reason.INT_OVERFLOW())
    return Const(is_wide(value))


@intrinsic
def product_modulo(ctx: Context, a: Abstract, b: Abstract, modulus: Abstract) -> Abstract:
    """`a * b % modulus`, for the library's own Python, in which nothing is deferred."""
    return binary(ctx, "mod", _node("mul", a, b), modulus)


# Comparisons and conversions


def _compared(ctx: Context, name: str, a: Abstract, b: Abstract) -> Value:
    if name in ("gt", "le"):
        return _compared(ctx, "lt" if name == "gt" else "ge", b, a)
    if name in ("ge", "ne"):
        return ctx.b.invert(_compared(ctx, "lt" if name == "ge" else "eq", a, b))
    x = _Exact(ctx.b, _node("sub", a, b))
    if name == "lt":
        return ctx.b.less(x.word(x.count - 1), 0)
    places = range(max(x.left.count, x.right.count))
    return ctx.b.all(*(ctx.b.equal(x.left.word(place), x.right.word(place)) for place in places))


def _is_true(ctx: Context, value: Abstract) -> Value:
    return _compared(ctx, "ne", computed(ctx, value), Const(0))


def to_float(ctx: Context, value: Abstract) -> Abstract:
    words = _Exact(ctx.b, value := computed(ctx, value)).words()
    if len(words) == 1:
        return python_number(ctx.b.cast(words[0], F64))
    unsigned = python_number(ctx.b.cast(ctx.b.cast(words[0], U64), F64))
    return either(ctx, is_unsigned_word(ctx, words), lambda: unsigned, _in_python(ctx, float, F64, value))


def _compared_with_float(ctx: Context, name: str, a: Abstract, b: Abstract) -> Abstract:
    """One is a wide int. Rounding it keeps their order, unless that makes them equal."""
    x, y = (to_float(ctx, x) if is_int(x) else x for x in (a, b))
    function, tie = getattr(operator, name), as_scalar(ctx.call(Const(operator.eq), x, y))
    assert tie is not None
    return either(ctx, tie.value, _in_python(ctx, function, BOOL, a, b), lambda: ctx.call(Const(function), x, y))


def _true_quotient(ctx: Context, a: Abstract, b: Abstract) -> Abstract:
    if isinstance(b, Const) and b.value.bit_count() == 1:  # which only scales the rounded dividend
        return ctx.call(Const(operator.truediv), to_float(ctx, a), Const(float(b.value)))
    check(ctx, _is_true(ctx, b), ZeroDivisionError, "division by zero")
    x, y = (_Exact(ctx.b, n).words() for n in (a, b))
    are_words = ctx.b.all(*(_is_unsigned(ctx, words) for words in (x, y)))
    of_words = partial(_quotient_of_words, ctx.b, x[0], y[0])
    return either(ctx, are_words, of_words, _in_python(ctx, operator.truediv, F64, a, b))


def _is_unsigned(ctx: Context, words: list[Value]) -> Value:
    return is_unsigned_word(ctx, words) if len(words) > 1 else ctx.b.at_least(words[0], 0)


def _quotient_of_words(b: Builder, x: Value, y: Value) -> Abstract:
    """Correctly rounded, for unsigned words. The whole quotient gets over 60 bits, of which the last shows any rest."""

    def as_float(word: Value) -> Value:
        return b.cast(b.cast(word, U64), F64)

    above, below = (b.apply("right_shift", b.bitcast(as_float(word), I64), _FRACTION_BITS) for word in (x, y))
    shift, zero = b.minimum(b.maximum(b.add(b.subtract(below, above), 62), 0), 126), as_value(0)
    scaled = [b.pure(ops.WideWord([x, zero, shift], "lshift", 2, place), I64) for place in range(2)]
    whole = b.pure(ops.WideWord([*scaled, y, zero], "floordiv", 2, 0), I64)
    has_rest = b.cast(b.apply("not_equal", b.multiply(whole, y), scaled[0]), I64)
    scale = b.bitcast(b.apply("left_shift", b.subtract(_EXPONENT_BIAS, shift), _FRACTION_BITS), F64)
    return python_number(b.multiply(as_float(b.apply("bitwise_or", whole, has_rest)), scale))


def _in_python(ctx: Context, function: Callable[..., Any], *type_and_operands: Any) -> Callable[[], Abstract]:
    return partial(numbers.by_python, ctx, function, *type_and_operands)

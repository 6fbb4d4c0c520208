"""The hashes of keys, which are CPython's, and their equality."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.builder import FALSE, TRUE, as_value, constant
from jitfront.ir.graph import Value
from jitfront.ir.types import F64, I64, U64
from jitfront.library.arrays.operands import integer
from jitfront.library.language.direct_calls import builtin
from jitfront.library.language.instances import without_effect
from jitfront.library.language.objects import special_method
from jitfront.specialise import keys
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.control import each_option
from jitfront.specialise.materialise import box
from jitfront.specialise.registry import intrinsic, rule, unsplit_intrinsic
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Choice,
    Const,
    NativeRecord,
    Scalar,
    as_scalar,
    class_of,
    parts,
    python_number,
    scalar_value,
    tuple_items,
)

# A tuple's hash is xxHash64 of its items' hashes.
_PRIME_1, _PRIME_2, _PRIME_5 = 11400714785074694791, 14029467366897019727, 2870177450012600261
_TUPLE_SALT, _TUPLE_IN_PLACE_OF_ERROR = _PRIME_5 ^ 3527539, 1546275796
_MODULUS = sys.hash_info.modulus
_NONE_HASHES_BY_ADDRESS = sys.version_info < (3, 12)


@rule(hash, splits=False)
def hash_(ctx: Context, key: Abstract, /) -> Abstract:
    keys.check_key(ctx, key)
    held = ctx.decisions.held_by([x for x in parts(key) if not keys.has_own_hash(x)])
    has_other_address = any(isinstance(x, NativeRecord) for x in held)
    if has_other_address or not keys.has_native_hash(ctx, key) or not has_python(ctx):
        raise Unsupported(Reason.OPERAND(key))
    return python_number(hash_value(ctx, key))


def hash_value(ctx: Context, key: Abstract) -> Value:
    """For a key that `has_native_hash`. That of a native record changes when it is materialised."""
    b, cls = ctx.b, class_of(key)
    if isinstance(key, Choice):
        return integer(ctx, each_option(ctx, key, lambda one: python_number(hash_value(ctx, one))))
    if number := as_scalar(key):
        if isinstance(key, Const):
            return as_value(hash(key.value))
        value = b.cast(number.value, F64 if number.type.kind == "f" else U64 if number.type is U64 else I64)
        is_own_hash = value.type is I64 and value.low >= 0 and value.high < _MODULUS
        return value if is_own_hash else b.pure(ops.Hash(value), I64)
    if keys.has_own_hash(key):
        code = _by_method(ctx, key, int, lambda: ctx.call(special_method(ctx, key, "__hash__") or NONE, key))
        return b.select(b.equal(code, -1), -2, code)
    if (items := tuple_items(key)) is not None:
        mixed = functools.reduce(functools.partial(_mix, ctx), [hash_value(ctx, x) for x in items], _TUPLE_START)
        return _tuple_hash(ctx, mixed, as_value(len(items)))
    if cls is int:
        return integer(ctx, ctx.call(Const(_of_wide_int), key))
    if cls is str or cls is bytes:
        return builtin(ctx, "hash", box(ctx, key))
    if cls is tuple or cls is frozenset:
        return integer(ctx, ctx.call(Const(_of_sequence if cls is tuple else _of_members), key))
    if key == NONE and not _NONE_HASHES_BY_ADDRESS:
        return as_value(hash(None))
    if isinstance(key, Const) and keys.is_plain_member(key.value):
        return hash_value(ctx, Const(key.value._name_))
    return b.pure(ops.Hash(key.value if isinstance(key, NativeRecord) else box(ctx, key)), I64)


def _by_method(ctx: Context, key: Abstract, cls: type, call: Callable[[], Abstract]) -> Value:
    """Compiled code does not hash and compare keys just as often as CPython, so nothing may be able to count."""
    result = without_effect(ctx, call)
    if result is None or class_of(result) is not cls or (number := as_scalar(result)) is None:
        raise Unsupported(Reason.KEY(key))
    return number.value


@unsplit_intrinsic
def hash_of(ctx: Context, key: Abstract) -> Abstract:
    return python_number(hash_value(ctx, key))


def _signed(bits: int) -> Value:
    """The i64 with these bits. The IR's arithmetic wraps, so only a shift to the right has to be unsigned."""
    return as_value(bits - (bits >> 63 << 64))


def _shifted_right(ctx: Context, value: Value, bits: int) -> Value:
    return ctx.b.cast(ctx.b.apply("right_shift", ctx.b.cast(value, U64), constant(bits, U64)), I64)


_TUPLE_START = _signed(_PRIME_5)


def _mix(ctx: Context, mixed: Value, code: Value) -> Value:
    b = ctx.b
    total = b.add(mixed, b.multiply(code, _signed(_PRIME_2)))
    rotated = b.apply("bitwise_or", b.apply("left_shift", total, 31), _shifted_right(ctx, total, 33))
    return b.multiply(rotated, _signed(_PRIME_1))


def _tuple_hash(ctx: Context, mixed: Value, count: Value) -> Value:
    code = ctx.b.add(mixed, ctx.b.apply("bitwise_xor", count, _TUPLE_SALT))
    return ctx.b.select(ctx.b.equal(code, -1), _TUPLE_IN_PLACE_OF_ERROR, code)


def _shuffle(ctx: Context, mixed: Value, code: Value) -> Value:
    b = ctx.b
    spread = b.apply("bitwise_xor", b.apply("bitwise_xor", code, 89869747), b.apply("left_shift", code, 16))
    return b.apply("bitwise_xor", mixed, b.multiply(spread, 3644798167))


def _frozenset_hash(ctx: Context, mixed: Value, count: Value) -> Value:
    b = ctx.b
    code = b.apply("bitwise_xor", mixed, b.multiply(b.add(count, 1), 1927868237))
    high = b.apply("bitwise_xor", _shifted_right(ctx, code, 11), _shifted_right(ctx, code, 25))
    code = b.add(b.multiply(b.apply("bitwise_xor", code, high), 69069), 907133923)
    return b.select(b.equal(code, -1), 590923713, code)


@intrinsic
def _wrapping(ctx: Context, step: Const, first: Abstract, second: Abstract) -> Abstract:
    return python_number(step.value(ctx, integer(ctx, first), integer(ctx, second)))


def _of_wide_int(number: int) -> int:
    """The remainder has the number's sign, and is never -1, which means an error in C."""
    rest = number % _MODULUS
    code = rest - _MODULUS if number < 0 and rest else rest
    return -2 if code == -1 else code


def _of_sequence(items: Any) -> Any:
    mixed = _PRIME_5
    for item in items:
        mixed = _wrapping(_mix, mixed, hash_of(item))
    return _wrapping(_tuple_hash, mixed, len(items))


def _of_members(members: Any) -> Any:
    mixed = 0
    for member in members:
        mixed = _wrapping(_shuffle, mixed, hash_of(member))
    return _wrapping(_frozenset_hash, mixed, len(members))


# Equality


@unsplit_intrinsic
def same_key(ctx: Context, first: Abstract, second: Abstract) -> Abstract:
    """Whether two keys are equal, neither of which is a NaN. Only the user's `__eq__` may need a side exit."""
    return python_number(_same(ctx, first, second))


def _family(key: Abstract) -> type | None:
    """Keys of different families are never equal."""
    return (
        Scalar if as_scalar(key) or class_of(key) is int else tuple if tuple_items(key) is not None else class_of(key)
    )


def _same(ctx: Context, first: Abstract, second: Abstract) -> Value:
    if isinstance(first, Choice):
        return scalar_value(each_option(ctx, first, lambda one: python_number(_same(ctx, one, second))))
    if isinstance(second, Choice):
        return _same(ctx, second, first)
    if keys.has_own_hash(first) or keys.has_own_hash(second):
        return _by_method(ctx, first, bool, lambda: ctx.call(Const(_is_or_equals), first, second))
    if (family := _family(first)) is not _family(second):
        return FALSE
    if (ours := tuple_items(first)) is not None and (theirs := tuple_items(second)) is not None:
        return ctx.b.all(*map(functools.partial(_same, ctx), ours, theirs)) if len(ours) == len(theirs) else FALSE
    if family is tuple:
        return scalar_value(ctx.call(Const(_same_items), first, second))
    if first == second:
        return TRUE
    return scalar_value(
        ctx.call(Const(operator.eq if family in (Scalar, str, bytes, frozenset) else operator.is_), first, second)
    )


def _is_or_equals(first: Any, second: Any) -> bool:
    return first is second or bool(first == second)


def _same_items(first: Any, second: Any) -> bool:
    if len(first) != len(second):
        return False
    for ours, theirs in zip(first, second):
        if not same_key(ours, theirs):
            return False
    return True

"""Comparing lists and tuples, and searching them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL, F64, I64
from jitfront.library.language.identity import comparing_floats
from jitfront.library.primitives import guard
from jitfront.specialise.context import Context
from jitfront.specialise.control import either
from jitfront.specialise.registry import intrinsic, overload
from jitfront.specialise.side_exits import exit_unless
from jitfront.specialise.values import (
    Abstract,
    Array,
    Const,
    External,
    NativeList,
    NativeRecord,
    VirtualContainer,
    as_scalar,
    class_of,
    python_number,
    scalar_value,
    tuple_items,
)


def compare_sequences(ctx: Context, test: Callable[[Any, Any], Any], a: Abstract, b: Abstract) -> Abstract:
    """`test(a, b)` for two lists, two tuples or two deques."""
    return compare_numbers(ctx, test, a, b) or ctx.call(Const(_compared), Const(test), a, b)


def compare_numbers(
    ctx: Context, test: Callable[[Any, Any], Any], a: Abstract, b: Abstract, may_be_nan: bool = True
) -> Abstract | None:
    """`test(a, b)` for numbers, or tuples of numbers and strings, as in most heaps and sorts. Only strings branch."""
    if (pairs := _atoms_in_step(a, b)) is None:
        return None
    if tuple_items(a) is None:
        return ctx.call(Const(test), a, b)
    if test in (operator.eq, operator.ne) and any(float in map(class_of, pair) for pair in pairs):
        return None  # `equal` has to hear of floats
    return _compare_pairs(ctx, test, pairs, may_be_nan)


def _compare_pairs(ctx: Context, test: Any, pairs: list[tuple[Abstract, Abstract]], may_be_nan: bool) -> Abstract:
    def is_equal(x: Abstract, y: Abstract) -> Value:
        return scalar_value(ctx.call(Const(operator.eq), x, y))

    if not pairs:
        return Const(test((), ()))
    (x, y), *rest = pairs
    if may_be_nan and class_of(x) is class_of(y) is float:  # one NaN is equal to itself, and two are not
        exit_unless(ctx, ctx.b.any(is_equal(x, x), is_equal(y, y)), Reason.NOT_FINITE)
    by_these = functools.partial(ctx.call, Const(test), x, y)
    by_rest = functools.partial(_compare_pairs, ctx, test, rest, may_be_nan)
    if not rest and class_of(x) is str:
        return by_these()
    if any(class_of(later) is str for later, _ in rest):
        return either(ctx, is_equal(x, y), by_rest, by_these)
    return python_number(ctx.b.select(is_equal(x, y), scalar_value(by_rest()), scalar_value(by_these())))


def _atoms_in_step(a: Abstract, b: Abstract) -> list[tuple[Abstract, Abstract]] | None:
    """The pairs of Python's real numbers, or of strings, in two tuples that are nested alike and hold nothing else."""
    if (x := as_scalar(a)) and (y := as_scalar(b)):
        return [(x, y)] if all(each.python and each.type in (BOOL, I64, F64) for each in (x, y)) else None
    if class_of(a) is class_of(b) is str:
        return [(a, b)]
    first, second = tuple_items(a), tuple_items(b)
    if first is None or second is None or len(first) != len(second):
        return None
    pairs = []
    for x_item, y_item in zip(first, second):
        is_plain = tuple_items(x_item) is None or class_of(x_item) is class_of(y_item) is tuple
        if not is_plain or (inner := _atoms_in_step(x_item, y_item)) is None:
            return None
        pairs += inner
    return pairs


@intrinsic
def _have_identity(ctx: Context, *values: Abstract) -> Abstract:
    return Const(all(isinstance(x, Array | External | VirtualContainer | NativeList | NativeRecord) for x in values))


_MAY_BE_NAN = (float, complex, np.inexact, np.datetime64, np.timedelta64)


def equal(a: Any, b: Any, for_order: bool = False) -> Any:
    """`a == b` as containers compare their items: an object, even a NaN, is equal to itself."""
    if _have_identity(a, b) and a is b:
        return True
    if isinstance(a, _MAY_BE_NAN) and isinstance(b, _MAY_BE_NAN):
        if not for_order:
            comparing_floats(a, b)
        guard(bool(a == a) or bool(b == b), Reason.NOT_FINITE)
    return bool(a == b)


def _compared(test: Any, a: Any, b: Any) -> Any:
    equality = test is operator.eq or test is operator.ne
    if equality and not isinstance(a, tuple) and len(a) != len(b):
        return test is operator.ne
    for x, y in zip(a, b):
        if not equal(x, y, not equality):
            return test is operator.ne if equality else test(x, y)
    return test(len(a), len(b))


def contains(items: Any, value: Any) -> bool:
    if isinstance(items, range) and isinstance(value, int):
        inside = items.start <= value < items.stop if items.step > 0 else items.stop < value <= items.start
        return inside and (value - items.start) % items.step == 0
    for item in items:
        if equal(item, value):
            return True
    return False


@overload(list.index, tuple.index)
def index(items: Any, value: Any, /, *bounds: Any) -> int:
    if not bounds:
        for place, item in enumerate(items):
            if equal(item, value):
                return place
    else:
        for place in between(len(items), *bounds):
            if equal(items[place], value):
                return place
    raise ValueError(f"{value!r} is not in the sequence")


def between(size: int, start: Any, *stop: Any) -> range:
    return range(size)[operator.index(start) : operator.index(*stop) if stop else size]


@overload(list.count, tuple.count)
def count(items: Any, value: Any, /) -> int:
    total = 0
    for item in items:
        total += int(equal(item, value))
    return total


@overload(list.remove)
def remove(items: Any, value: Any, /) -> None:
    items.pop(items.index(value))

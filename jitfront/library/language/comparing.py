"""Comparing lists and tuples, and searching them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.builder import as_value
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL, F64, I64
from jitfront.library.language.identity import comparing_floats
from jitfront.library.primitives import guard
from jitfront.specialise.context import Context
from jitfront.specialise.registry import intrinsic, overload
from jitfront.specialise.side_exits import exit_unless
from jitfront.specialise.values import (
    Abstract,
    Array,
    Const,
    External,
    NativeList,
    NativeRecord,
    Scalar,
    VirtualContainer,
    as_scalar,
    class_of,
    python_number,
    tuple_items,
)


def compare_sequences(ctx: Context, test: Callable[[Any, Any], Any], a: Abstract, b: Abstract) -> Abstract:
    """`test(a, b)` for two lists or two tuples."""
    return compare_numbers(ctx, test, a, b) or ctx.call(Const(_compared), Const(test), a, b)


def compare_numbers(
    ctx: Context, test: Callable[[Any, Any], Any], a: Abstract, b: Abstract, may_be_nan: bool = True
) -> Abstract | None:
    """`test(a, b)` with no branch, if they are numbers or tuples of numbers, as they mostly are in heaps and sorts."""
    if (pairs := _numbers_in_step(a, b)) is None:
        return None
    if as_scalar(a):
        return ctx.call(Const(test), a, b)
    if test in (operator.eq, operator.ne) and any(F64 in (x.type, y.type) for x, y in pairs):
        return None  # `equal` has to hear of floats

    def holds(function: Any, x: Scalar, y: Scalar) -> Value:
        found = as_scalar(ctx.call(Const(function), x, y))
        assert found is not None
        return found.value

    result = as_value(test((), ()))
    for x, y in reversed(pairs):
        if may_be_nan and x.type is y.type is F64:  # one NaN is equal to itself, and two are not
            exit_unless(ctx, ctx.b.any(holds(operator.eq, x, x), holds(operator.eq, y, y)), Reason.NOT_FINITE)
        result = ctx.b.select(holds(operator.eq, x, y), result, holds(test, x, y))
    return python_number(result)


def _numbers_in_step(a: Abstract, b: Abstract) -> list[tuple[Scalar, Scalar]] | None:
    """The pairs of Python's real numbers in two tuples that are nested alike, and hold nothing else."""
    if (x := as_scalar(a)) and (y := as_scalar(b)):
        return [(x, y)] if all(each.python and each.type in (BOOL, I64, F64) for each in (x, y)) else None
    first, second = tuple_items(a), tuple_items(b)
    if first is None or second is None or len(first) != len(second):
        return None
    pairs = []
    for x_item, y_item in zip(first, second):
        is_plain = as_scalar(x_item) or class_of(x_item) is class_of(y_item) is tuple
        if not is_plain or (inner := _numbers_in_step(x_item, y_item)) is None:
            return None
        pairs += inner
    return pairs


@intrinsic
def _have_identity(ctx: Context, *values: Abstract) -> Abstract:
    return Const(all(isinstance(x, Array | External | VirtualContainer | NativeList | NativeRecord) for x in values))


def equal(a: Any, b: Any, for_order: bool = False) -> Any:
    """`a == b` as containers compare their items: an object, even a NaN, is equal to itself."""
    if _have_identity(a, b) and a is b:
        return True
    if isinstance(a, (float, complex, np.inexact)) and isinstance(b, (float, complex, np.inexact)):
        if not for_order:
            comparing_floats(a, b)
        guard(a == a or b == b, Reason.NOT_FINITE)
    return bool(a == b)


def _compared(test: Any, a: Any, b: Any) -> Any:
    equality = test is operator.eq or test is operator.ne
    if equality and isinstance(a, list) and len(a) != len(b):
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
        for place in _between(len(items), *bounds):
            if equal(items[place], value):
                return place
    raise ValueError(f"{value!r} is not in the sequence")


def _between(size: int, start: Any, *stop: Any) -> range:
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

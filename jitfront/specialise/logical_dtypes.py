"""Keeps float16, times and records out of the NumPy functions that were not written for them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from jitfront.helpers import UNWRAPPERS
from jitfront.ir.types import ScalarType
from jitfront.specialise.aborts import Diverged
from jitfront.specialise.context import Context
from jitfront.specialise.legalisation import refusal
from jitfront.specialise.values import Abstract, Array, Const, Scalar, VirtualContainer, as_scalar, parts


def admit(function: Any, kind: str) -> bool:
    """Stands for asking the library whether a function is right for the logical types of a kind."""
    raise NotImplementedError


def view_of_records(records: Any) -> Any:
    """Stands for taking an `np.recarray`, or one record, by a plain view of its memory."""


UNWRAPPERS.update(dict.fromkeys((np.recarray, np.record, np.void), view_of_records))


def checked_call(ctx: Context, function: Any, operands: Iterable[Abstract], call: Callable[[], Abstract]) -> Abstract:
    """The result of a NumPy function. It answers for the others that it calls, so those are not checked."""
    b = ctx.b
    _require(ctx, function, given := list(_logical_types(ctx, operands, set())))
    b.legalised, b.in_numpy = frozenset(), True
    try:
        result = call()
    except Diverged:  # NumPy has its own errors for these, and may have none where the library has one
        if given or b.legalised:
            raise refusal(min([*given, *b.legalised], key=str)) from None
        raise
    finally:
        b.in_numpy = False
    if type(result) is Scalar and result.type.kind == "V":  # which the program could not write to
        raise refusal(result.type)
    made = _logical_types(ctx, [result], set())
    _require(ctx, function, [*b.legalised, *made])  # they may have come from a list or a dtype
    return result


def _logical_types(ctx: Context, values: Iterable[Abstract], seen: set[int]) -> Iterator[ScalarType]:
    for value in values:
        for part in parts(value):
            if type(part) is Array:
                if part.element.is_logical:
                    yield part.element
            elif type(part) is VirtualContainer and part.cls is list and part.number not in seen:
                seen.add(part.number)
                yield from _logical_types(ctx, ctx.content(part).items, seen)
            elif (number := as_scalar(part)) and number.type.is_logical:
                yield number.type


def _require(ctx: Context, function: Any, types: Iterable[ScalarType]) -> None:
    for type in sorted(set(types), key=str):
        if ctx.call(Const(admit), Const(function), Const(type.kind)) != Const(True):
            raise refusal(type)

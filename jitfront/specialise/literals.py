"""Large constants are data: the graph refers to one object or array, and has no operation for each item."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitfront.frontend import protocol
from jitfront.ir import ops
from jitfront.ir.builder import reference
from jitfront.ir.types import array_type
from jitfront.specialise.constants import array_from_bytes
from jitfront.specialise.context import Context
from jitfront.specialise.values import Abstract, Array, Const, VirtualContainer, children, is_data, made_by, tuple_items

MAX_INLINE = 32
"""Up to this many constants are operands, on which later code may fold."""

_NUMBERS = (bool, int, float, complex)


def table(ctx: Context, values: np.ndarray[Any, Any]) -> Array:
    """A constant array, which the program must never get hold of."""
    entry, content, layout = ctx.entry, (values.tobytes(), values.dtype.str, values.shape), array_type(values)
    if (found := entry.recall(memo := ("table", *content))) is None:
        assert layout is not None
        made = reference(entry.provenance.make(array_from_bytes, *content))
        array = entry.emit(ops.Unbox(made, python=False, writeable=True), layout).result
        found = entry.remember(memo, entry.sized(array, values.shape))
    return ctx.array(found)


def table_of_numbers(ctx: Context, items: Sequence[Abstract]) -> Array | None:
    """For many Python numbers of one class. A NaN is left out, as a search finds it by its identity."""
    if len(items) <= MAX_INLINE or ctx.policy.standalone:
        return None
    numbers = [x.value for x in items if type(x) is Const and type(x.value) in _NUMBERS and x.value == x.value]
    if len(numbers) < len(items) or len(set(map(type, numbers))) > 1:
        return None
    values = np.array(numbers)
    return table(ctx, values) if values.dtype == np.dtype(type(numbers[0])) else None  # not so for huge ints


def columns(rows: Sequence[Abstract]) -> list[tuple[Abstract, ...]]:
    """The columns of a large table of constant tuples, all of one length and none an object yet. Otherwise empty."""
    if len(rows) <= MAX_INLINE or not all(
        made_by(x, protocol.build_tuple) and not x.origin and is_data(x) for x in rows
    ):
        return []
    return list(zip(*map(children, rows))) if len({len(children(x)) for x in rows}) == 1 else []


def array_of(ctx: Context, value: Abstract, dtype: Any) -> Array | None:
    """The table with the elements of `np.array(value, dtype)`, if those are many and constant, and convert cleanly."""
    if ctx.policy.standalone or not isinstance(nested := _nested_numbers(ctx, value), list):
        return None
    try:
        with np.errstate(all="raise"):
            values = np.array(nested, dtype)
    except (ArithmeticError, TypeError, ValueError):
        return None
    return table(ctx, values) if values.size > MAX_INLINE and array_type(values) else None


def _nested_numbers(ctx: Context, value: Abstract, depth: int = 8) -> Any:
    """None unless it is a Python number or holds only such, all constant."""
    if isinstance(value, Const):
        return value.value if type(value.value) in _NUMBERS else None
    items = (
        ctx.content(value).items if isinstance(value, VirtualContainer) and value.cls is list else tuple_items(value)
    )
    if items is None or not depth:
        return None
    numbers = [_nested_numbers(ctx, item, depth - 1) for item in items]
    return None if None in numbers else numbers

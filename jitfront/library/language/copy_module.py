"""`copy.copy` and `copy.deepcopy`."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.language.instances import copy_instance, is_native_instance
from jitfront.library.primitives import guard, require_type
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.registry import intrinsic, overload
from jitfront.specialise.values import Abstract, as_scalar, class_of

_MOST_ROWS_COMPARED = 2000


@overload(copy.copy)
def shallow_copy(x: Any) -> Any:
    return (
        x.copy() if type(x) in (list, dict, set) else copy_instance(x) if is_native_instance(x) else _copy_of_numbers(x)
    )


@overload(copy.deepcopy)
def deep_copy(x: Any) -> Any:
    if type(x) is not list:
        return _copy_of_numbers(x)
    guard(all(type(item) is not list for item in x) or _has_distinct_rows(x), Reason.OVERLAP)
    return [[_atom(each) for each in item] if type(item) is list else _atom(item) for item in x]


def _has_distinct_rows(rows: Any) -> bool:
    """Else their copies would be shared too. For very many, finding out takes longer than Python's copy."""
    if len(rows) > _MOST_ROWS_COMPARED:
        return False
    for end, row in enumerate(rows):
        for place in range(end):
            if type(row) is list and rows[place] is row:
                return False
    return True


@intrinsic
def _atom(ctx: Context, item: Abstract) -> Abstract:
    if not (as_scalar(item) or class_of(item) in (int, str, type(None))):
        raise Unsupported(Reason.IN_PLACE_OF(item, "a number or a string in a list"))
    return item


def _copy_of_numbers(x: Any) -> Any:
    require_type(x, (np.ndarray, np.number, int, float, complex), "a number, an array or a list")
    return x.copy("K") if isinstance(x, np.ndarray) else x

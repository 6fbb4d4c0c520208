"""Arrays made by the user's own functions and iterators."""

from __future__ import annotations

import builtins
import operator
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays.views import normalized_axis
from jitfront.library.primitives import first_items, fixed_items, guard, unsupported, upto
from jitfront.specialise.registry import overload


@overload(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: Any = -1) -> Any:
    guard(operator.index(count) >= -1, Reason.OUT_OF_RANGE)  # versions of NumPy differ on other negative counts
    if count == 0:
        builtins.iter(iter)  # which may fail, though no item is wanted
    items = list(iter) if count < 0 else first_items(iter, count) if count else []
    result = np.empty(len(items), dtype)
    for place, item in enumerate(items):
        if np.ndim(item):
            unsupported(Reason.ARGUMENT_TYPE, "items that are not numbers")
        result[place] = item
    if len(items) < count:
        raise ValueError(f"iterator too short: Expected {count} but iterator had only {len(items)} items.")
    return result


@overload(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    a = np.asarray(arr)
    axis = normalized_axis(axis, a.ndim)
    rows = np.moveaxis(a, axis, -1)
    outer = rows.shape[:-1]
    guard(0 not in outer, Reason.EMPTY)
    found = [np.array(func1d(rows[index], *args, **kwargs)) for index in np.ndindex(outer)]
    result = np.empty(outer + found[0].shape, found[0].dtype)
    for index, value in zip(np.ndindex(outer), found):
        result[index] = value
    axes = upto(result.ndim)
    return result.transpose(axes[:axis] + axes[len(outer) :] + axes[axis : len(outer)])


@overload(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any) -> Any:
    x, masks, pieces = np.asarray(x), fixed_items(condlist), fixed_items(funclist)
    if not x.ndim or not masks or not pieces or len(pieces) - len(masks) not in (0, 1):
        unsupported(Reason.ARGUMENT_TYPE, "these conditions")
    for mask in masks:
        if not isinstance(mask, np.ndarray) or mask.dtype != np.bool_ or mask.ndim != x.ndim:
            unsupported(Reason.ARGUMENT_TYPE, "conditions that are not masks")
        guard(mask.shape == x.shape, Reason.SHAPES)
    rows, result = np.array(masks), np.zeros_like(x)
    chosen = tuple([rows[place] for place in upto(len(masks))])
    for mask, piece in zip(chosen + (~rows.any(0),), pieces):  # any piece left over is for all other places
        if isinstance(piece, (int, float, complex, np.generic, np.ndarray)):
            result[mask] = piece
        elif (values := x[mask]).size:
            result[mask] = piece(values, *args)
    return result

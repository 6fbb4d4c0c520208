"""What the methods of a `Function` use where it has arrays and no tensors. It is compiled as the user's code is."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfront.helpers import INLINED_MODULES

INLINED_MODULES.add(__name__)


class ArrayCtx:
    """The `ctx`. Any other attribute may be set on it."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._dirty: tuple[Any, ...] = ()
        self._constant: tuple[Any, ...] = ()

    def save_for_backward(self, *values: Any) -> None:
        self.saved_tensors = values

    def mark_dirty(self, *inputs: Any) -> None:
        self._dirty = inputs

    def mark_non_differentiable(self, *outputs: Any) -> None:
        self._constant = outputs


def sparse_parts(indices: Any, values: Any, shape: Any) -> tuple[Any, Any, Any]:
    """What a `SparseGrad` holds."""
    places, entries, sizes = np.asarray(indices), np.array(values), tuple(shape)
    count = len(sizes) - entries.ndim + 1
    if places.ndim != 2 or places.dtype.kind not in "iu" or places.shape[0] != count:
        raise ValueError("indices must be integers of the shape [sparse dims, entries]")
    if entries.shape != (places.shape[1], *sizes[count:]):
        raise ValueError("values must have a row for each entry, and the axes that are not sparse")
    for axis in range(count):
        if ((places[axis] < 0) | (places[axis] >= sizes[axis])).any():
            raise ValueError("an index is out of bounds")
    return places.astype(np.int64), entries, sizes


def densified(indices: Any, values: Any, shape: Any) -> Any:
    result = np.zeros(shape, values.dtype)
    for entry in range(len(values)):
        result[tuple([indices[axis, entry] for axis in range(len(shape) - values.ndim + 1)])] += values[entry]
    return result

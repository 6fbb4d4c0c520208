"""Arithmetic on the gradients that pass between nodes, which are dense or sparse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

Array = np.ndarray[Any, Any]


class SparseArray:
    """The base of `SparseGrad`, which adds what needs a tensor."""

    def __init__(self, indices: Any, values: Any, shape: Sequence[int]) -> None:
        places, self.values, self.shape = np.asarray(indices), np.array(values), tuple(map(int, shape))
        are_integers = not places.size or places.dtype.kind in "iu"
        if places.ndim != 2 or not 0 < len(places) <= len(self.shape) or not are_integers:
            raise ValueError(f"indices must be integers of the shape [sparse dims, entries], not {places.shape}")
        self.indices = places.astype(np.int64)
        if self.values.shape != (expected := (places.shape[1], *self.shape[len(places) :])):
            raise ValueError(f"values must have the shape {expected}, not {self.values.shape}")
        if any(((row < 0) | (row >= size)).any() for row, size in zip(self.indices, self.shape)):
            raise ValueError(f"an index is out of bounds for the shape {self.shape}")

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    def _with_sparse_axes(self, count: int) -> Self:
        entries, extra = self.indices.shape[1], self.shape[len(self.indices) : count]
        each = int(np.prod(extra))
        grid = np.indices(extra).reshape(len(extra), each)
        indices = np.concatenate([self.indices.repeat(each, 1), np.tile(grid, entries)])
        return type(self)(indices, self.values.reshape(entries * each, *self.shape[count:]), self.shape)


Gradient = Array | SparseArray | None


def dense(gradient: Array | SparseArray) -> Array:
    if not isinstance(gradient, SparseArray):
        return gradient
    result = np.zeros(gradient.shape, gradient.dtype)
    np.add.at(result, tuple(gradient.indices), gradient.values)
    return result


def total(a: Array | SparseArray, b: Array | SparseArray) -> Array | SparseArray:
    """A new gradient, which is sparse only if both are."""
    if not isinstance(a, SparseArray) or not isinstance(b, SparseArray):
        return np.asarray(dense(a) + dense(b))
    a, b = (x._with_sparse_axes(max(len(a.indices), len(b.indices))) for x in (a, b))
    return type(a)(np.concatenate([a.indices, b.indices], 1), np.concatenate([a.values, b.values]), a.shape)


def fitted(gradient: Gradient, shape: tuple[int, ...], dtype: Any, source: str) -> Gradient:
    """In a tensor's dtype, and summed down if it is a broadcast of its shape."""
    if gradient is None:
        return None
    if gradient.dtype.kind not in "biuf":
        raise RuntimeError(f"{source} gave a gradient of the dtype {gradient.dtype}")
    if (given := gradient.shape) != shape:
        if isinstance(gradient, SparseArray) or (gradient := summed_down(gradient, shape)) is None:
            raise RuntimeError(f"{source} gave a gradient of the shape {given} for a tensor of the shape {shape}")
    if isinstance(gradient, SparseArray):
        return type(gradient)(gradient.indices, gradient.values.astype(dtype), shape)
    return gradient.astype(dtype, copy=False)


def summed_down(gradient: Array, shape: tuple[int, ...]) -> Array | None:
    """None unless it is a broadcast of that shape."""
    extra = gradient.ndim - len(shape)
    if extra < 0 or not all(n in (1, m) for m, n in zip(gradient.shape[extra:], shape)):
        return None
    axes = (*range(extra), *(extra + axis for axis, size in enumerate(shape) if size == 1))
    return np.asarray(gradient.sum(axes)).reshape(shape) if axes else gradient

"""Gradients that are zero nearly everywhere."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from jitfront.autograd.tensor import Tensor

Array = np.ndarray[Any, Any]


class SparseGrad:
    """`values[k]` is added at `indices[:, k]`, which may cover just the leading axes of `shape`."""

    def __init__(self, indices: Any, values: Any, shape: Sequence[int]) -> None:
        places, self.values, self.shape = np.asarray(indices), np.array(values), tuple(map(int, shape))
        if (
            places.ndim != 2
            or not 0 < len(places) <= len(self.shape)
            or (places.size and places.dtype.kind not in "iu")
        ):
            raise ValueError(f"indices must be integers of the shape [sparse dims, entries], not {places.shape}")
        self.indices = places.astype(np.int64)
        if self.values.shape != (expected := (places.shape[1], *self.shape[len(places) :])):
            raise ValueError(f"values must have the shape {expected}, not {self.values.shape}")
        if any(((row < 0) | (row >= size)).any() for row, size in zip(self.indices, self.shape)):
            raise ValueError(f"an index is out of bounds for the shape {self.shape}")

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    def to_dense(self) -> Tensor:
        from jitfront.autograd.tensor import Tensor

        return Tensor(dense(self))

    def _with_sparse_axes(self, count: int) -> SparseGrad:
        entries, extra = self.indices.shape[1], self.shape[len(self.indices) : count]
        each = int(np.prod(extra))
        grid = np.indices(extra).reshape(len(extra), each)
        indices = np.concatenate([self.indices.repeat(each, 1), np.tile(grid, entries)])
        return SparseGrad(indices, self.values.reshape(entries * each, *self.shape[count:]), self.shape)

    def __repr__(self) -> str:
        return f"SparseGrad(indices={self.indices!r}, values={self.values!r}, shape={self.shape})"


def dense(gradient: Array | SparseGrad) -> Array:
    if not isinstance(gradient, SparseGrad):
        return gradient
    result = np.zeros(gradient.shape, gradient.dtype)
    np.add.at(result, tuple(gradient.indices), gradient.values)
    return result


def total(a: Array | SparseGrad, b: Array | SparseGrad) -> Array | SparseGrad:
    """A new gradient, which is sparse only if both are."""
    if not isinstance(a, SparseGrad) or not isinstance(b, SparseGrad):
        return np.asarray(dense(a) + dense(b))
    a, b = (x._with_sparse_axes(max(len(a.indices), len(b.indices))) for x in (a, b))
    return SparseGrad(np.concatenate([a.indices, b.indices], 1), np.concatenate([a.values, b.values]), a.shape)

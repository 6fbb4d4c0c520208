"""Gradients that are zero nearly everywhere."""

from jitfront.autograd.gradients import SparseArray, dense
from jitfront.autograd.tensor import Tensor


class SparseGrad(SparseArray):
    """`values[k]` is added at `indices[:, k]`, which may cover just the leading axes of `shape`."""

    def to_dense(self) -> Tensor:
        return Tensor(dense(self))

    def __repr__(self) -> str:
        return f"SparseGrad(indices={self.indices!r}, values={self.values!r}, shape={self.shape})"

"""Loss scaling, for training in low precision. Compiled code inlines all of this, as it does the user's own."""

from __future__ import annotations

import abc
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jitfront.autograd.sparse import SparseGrad
from jitfront.autograd.trees import leaves, map_leaves
from jitfront.dispatch.decorator import jit
from jitfront.helpers import INLINED_MODULES

__all__ = ["DynamicLossScaler", "LossScaler", "StaticLossScaler", "all_finite"]

INLINED_MODULES.add(__name__)

_LARGEST = float(np.finfo(np.float32).max)


@jit(dynamic=True, recompile_limit=1000)
def _is_finite(leaf: Any) -> bool:
    return bool(np.isfinite(leaf).all())


def all_finite(x: Any) -> bool:
    """Whether an array, or any nesting of them, holds no NaN and no infinity."""
    for leaf in leaves(x):
        if not _is_finite(leaf.values if isinstance(leaf, SparseGrad) else leaf):
            return False
    return True


def _rescaled(leaf: Any, combine: Callable[[Any, float], Any], scale: float) -> Any:
    if isinstance(leaf, SparseGrad):
        return SparseGrad(leaf.indices, _rescaled(leaf.values, combine, scale), leaf.shape)
    if isinstance(leaf, (int, float)):
        return combine(leaf, scale)
    wide = np.result_type(leaf.dtype, np.float32)
    result = combine(leaf, scale) if wide == leaf.dtype else combine(leaf.astype(wide), scale).astype(leaf.dtype)
    return np.asarray(result) if isinstance(leaf, np.ndarray) else result


class LossScaler(abc.ABC):
    """Scales a loss up before the backward pass and its gradients down after it, so that small ones survive."""

    @abc.abstractmethod
    def scale(self, inputs: Any) -> Any:
        """An array or a nesting of them, times the scale, in the same dtypes."""

    @abc.abstractmethod
    def unscale(self, inputs: Any) -> Any:
        """Likewise, divided by the scale."""

    @abc.abstractmethod
    def adjust(self, grads_finite: Any) -> None:
        """Note whether a step's gradients were finite."""


class _ByOneFactor(LossScaler):
    def __init__(self, scale_value: float) -> None:
        if not 1 <= scale_value <= _LARGEST:
            raise ValueError(f"scale_value must be at least 1, and finite in float32, not {scale_value}")
        self.scale_value = float(scale_value)

    def scale(self, inputs: Any) -> Any:
        return map_leaves(lambda leaf: _rescaled(leaf, operator.mul, self.scale_value), inputs)

    def unscale(self, inputs: Any) -> Any:
        return map_leaves(lambda leaf: _rescaled(leaf, operator.truediv, self.scale_value), inputs)


class StaticLossScaler(_ByOneFactor):
    """A scale that never changes."""

    def adjust(self, grads_finite: Any) -> None:
        pass


class DynamicLossScaler(_ByOneFactor):
    """A scale that shrinks by `scale_factor` on each overflow, and grows by it after `scale_window` steps without."""

    def __init__(self, scale_value: float, scale_factor: float, scale_window: int) -> None:
        _ByOneFactor.__init__(self, scale_value)
        if not 1 <= scale_factor <= _LARGEST:
            raise ValueError(f"scale_factor must be at least 1, and finite in float32, not {scale_factor}")
        if not scale_window >= 1:
            raise ValueError(f"scale_window must be at least 1, not {scale_window}")
        self.scale_factor, self.scale_window = float(scale_factor), operator.index(scale_window)
        self._finite_steps = 0.0  # a float is a run-time input from the first call, so counting never recompiles

    def adjust(self, grads_finite: Any) -> None:
        scale, steps = self.scale_value, self._finite_steps + 1
        if not grads_finite:
            scale, steps = max(1.0, scale / self.scale_factor), 0.0
        elif steps >= self.scale_window:
            steps = 0.0
            if scale * self.scale_factor <= _LARGEST:
                scale *= self.scale_factor
        self.scale_value, self._finite_steps = scale, steps

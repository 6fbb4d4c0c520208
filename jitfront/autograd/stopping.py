"""`stop_gradient` in plain Python."""

from __future__ import annotations

from typing import Any

from jitfront.autograd.tensor import Tensor
from jitfront.autograd.trees import map_leaves


def stop_gradient(x: Any) -> Any:
    """`x`, or any nesting of values, with no derivative. Arrays are not copied, and tensors are detached."""
    return map_leaves(lambda leaf: leaf.detach() if isinstance(leaf, Tensor) else leaf, x)

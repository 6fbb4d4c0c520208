"""The function that `vjp` gives, in Python."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from jitfront.autograd.backward import Backward
from jitfront.autograd.trees import leaves, leaves_like, map_leaves

if TYPE_CHECKING:
    from jitfront.dispatch.config import JitConfig


class Linearised:
    """One call's backward pass, with what that needs. It keeps only the nestings of the arguments and the result."""

    def __init__(self, backward: Backward, config: JitConfig, args: Any, result: Any, residuals: Any) -> None:
        self.backward, self.config, self.residuals = backward, config, residuals
        self.inputs, self.outputs = map_leaves(type, args), map_leaves(lambda _: ..., result)
        self.shapes = [np.shape(leaf) for leaf in leaves(result)]

    def pullback(self, gradient: Any) -> tuple[Any, ...]:
        given, places = leaves_like(self.outputs, gradient), self.backward.places
        for place in places:
            if np.shape(given[place]) != self.shapes[place] or np.asarray(given[place]).dtype.kind not in "biuf":
                raise ValueError(
                    f"expected a real gradient of the shape {self.shapes[place]}, not {given[place]!r:.60}"
                )
        found = iter(self.backward(self.residuals, [given[place] for place in places], self.config))
        return tuple(map_leaves(lambda cls: next(found) if cls is np.ndarray else cls(next(found)), self.inputs))

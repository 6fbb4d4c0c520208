"""The node for a jitted call on tensors. The code that `compiled.recording` builds calls into this module."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jitfront.autograd.backward import Backward
from jitfront.autograd.gradients import Gradient, dense
from jitfront.autograd.graph import GradientEdge, Node
from jitfront.autograd.mode import state
from jitfront.autograd.operations import is_among, wrapped
from jitfront.autograd.tensor import Tensor
from jitfront.dispatch.config import JitConfig


def needs_gradient(tensor: Tensor) -> bool:
    return not state.pauses and tensor._history() is not None


@dataclass(frozen=True, eq=False)
class Recorder:
    """Makes the tensors for the results of one compiled variant. All places count in `operands`, or in `results`."""

    backward: Backward | None
    config: JitConfig
    inputs: Sequence[int] = ()
    """The operands that `backward` gives a gradient for."""
    saved: Sequence[int] = ()
    """What `backward` reads, counting on from the operands into the results."""

    def __call__(self, operands: tuple[Tensor, ...], results: tuple[Any, ...], residuals: Any) -> tuple[Any, ...]:
        made: tuple[Any, ...] = wrapped(results, operands)
        if self.backward is not None:
            outputs = [made[place]._array for place in self.backward.places]
            node = CompiledBackward([operands[place]._edge for place in self.inputs], outputs)
            node._recorder, node._residuals, both = self, residuals, operands + made
            node._watched = [(both[place]._counter, both[place]._counter.version) for place in self.saved]
            for number, place in enumerate(self.backward.places):
                if not is_among(made[place], operands):
                    made[place]._edge = GradientEdge(node, number)
        return made


class CompiledBackward(Node):
    _recorder: Recorder
    _residuals: Any
    _gives_new_arrays = True

    def _run(self, gradients: list[Gradient]) -> Sequence[Gradient]:
        if all(gradient is None for gradient in gradients):
            return [None] * len(self._inputs)
        seeds = [self._zeros(place) if x is None else dense(x) for place, x in enumerate(gradients)]
        assert self._recorder.backward is not None
        return self._recorder.backward(self._residuals, seeds, self._recorder.config)

    def _free(self) -> None:
        super()._free()
        self._residuals = None

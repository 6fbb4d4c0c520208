"""The graph of what was done to tensors, and the walk back through it."""

from __future__ import annotations

import heapq
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitfront.autograd.gradients import Array, Gradient, total
from jitfront.autograd.mode import no_grad
from jitfront.user_code import user_line

_numbers = itertools.count()


class VersionCounter:
    """Shared by a tensor and its views, so that a node can tell whether what it saved has been written."""

    version = 0
    written_at = ("", 0)

    def note_write(self) -> None:
        self.version += 1
        self.written_at = user_line()


class GradientEdge(NamedTuple):
    """One output of a node."""

    node: Node
    place: int


class Node:
    """One recorded call. Its names are private, since a `Function` keeps its own attributes on it."""

    _gives_new_arrays = False

    def __init__(self, inputs: Sequence[GradientEdge | None], outputs: Sequence[Array | None]) -> None:
        self._number = next(_numbers)  # so a node comes after all that it depends on
        self._inputs = inputs
        self._outputs = [None if x is None else (x.shape, x.dtype) for x in outputs]
        self._watched: list[tuple[VersionCounter, int]] = []
        self._hooks: dict[int, dict[object, Callable[[Gradient], Gradient]]] = {}
        self._keepers: dict[int, Callable[[Gradient, bool], None]] = {}  # they fill `.grad`, after the hooks
        self._freed = False

    def _run(self, gradients: list[Gradient]) -> Sequence[Gradient]:
        """A gradient for each input, in its shape and dtype, from those of the outputs."""
        return ()

    def _free(self) -> None:
        self._freed, self._inputs = True, ()

    def _check_saved(self) -> None:
        if self._freed:
            raise RuntimeError(
                "backward has already run through this graph and freed it; pass retain_graph=True the first time"
            )
        for counter, version in self._watched:
            if counter.version != version:
                file, line = counter.written_at
                raise RuntimeError(
                    f'a value saved for the backward pass has been modified in place, in "{file}", line {line}'
                )

    def _zeros(self, place: int) -> Array | None:
        return None if (output := self._outputs[place]) is None else np.zeros(*output)


class Leaf(Node):
    def __init__(self, array: Array) -> None:
        super().__init__((), [array])
        self._number -= sys.maxsize  # last of all, so that an error on the way leaves every `.grad` as it was

    def _free(self) -> None:
        pass


def propagate(start: GradientEdge, seed: Array, retain_graph: bool) -> None:
    """Visit every node that `start` depends on, each after all that use it, even if no gradient reaches it."""
    arrived: dict[Node, list[Any]] = {}
    queue: list[tuple[int, Node]] = []
    borrowed: set[Node] = set()  # nodes that were sent an array that its sender may still hold

    def send(edge: GradientEdge, gradient: Gradient) -> None:
        node, place = edge
        if (sums := arrived.get(node)) is None:
            sums = arrived[node] = [None] * len(node._outputs)
            heapq.heappush(queue, (-node._number, node))
        if gradient is not None:
            sums[place] = gradient if sums[place] is None else total(sums[place], gradient)

    send(start, seed)
    with no_grad():
        while queue:
            node = heapq.heappop(queue)[1]
            gradients = arrived.pop(node)
            node._check_saved()
            for place, hooks in list(node._hooks.items()):
                for hook in list(hooks.values()):
                    gradients[place] = hook(gradients[place])
            for place, keep in node._keepers.items():
                keep(gradients[place], isinstance(node, Leaf) and not node._hooks and node not in borrowed)
            for edge, gradient in zip(node._inputs, node._run(gradients)):
                if edge is not None:
                    send(edge, gradient)
                    if not node._gives_new_arrays:
                        borrowed.add(edge.node)
            if not retain_graph:
                node._free()

"""Assumes that the arrays which a `for` carries keep their shapes, as two do that take turns.

Each iteration checks that. The assumption holds by induction if the builder can prove those checks needless.
"""

from __future__ import annotations

from collections.abc import Sequence

from jitfront.ir import ops
from jitfront.ir.arrays import unsized
from jitfront.ir.builder import TRUE, reference
from jitfront.ir.graph import Graph, Op, Value
from jitfront.ir.structure import statements
from jitfront.ir.transforms.rebuild import Rebuilder

_CHANGED = reference(AssertionError("a carried array has changed its shape"))


def assume_carried_shapes(graph: Graph, entry: Sequence[Op]) -> Graph | None:
    """A copy that shares the `entry`. It is only right once `shapes_are_proved`."""
    everything = statements(graph.body)
    measured = {unsized(op.array) for op in everything if isinstance(op, ops.Dim)}
    assumed = {x for op in everything if isinstance(op, ops.For) for x in op.carried if x in measured}
    return _ShapeKeeper(graph, assumed).after(entry) if assumed else None


def shapes_are_proved(graph: Graph) -> bool:
    return not any(isinstance(op, ops.Raise) and _CHANGED in op.operands for op in statements(graph.body))


class _ShapeKeeper(Rebuilder):
    def __init__(self, graph: Graph, assumed: set[Value]) -> None:
        super().__init__(graph)
        self.assumed = assumed
        self.shapes: dict[Value, list[Value]] = {}  # of old values

    def after(self, entry: Sequence[Op]) -> Graph:
        builder, old = self.builder, self.graph.body
        builder.region.arguments = old.arguments
        self.new.update((x, x) for x in (*old.arguments, *(x for op in entry for x in op.results)))
        for op in entry:
            if op.region or not builder.adopt(op):
                builder.region.ops.append(op)
        self.copy(old.ops[len(entry) :])
        return Graph(self.graph.name, builder.region)

    def build(self, op: Op) -> Sequence[Value]:
        builder = self.builder
        if isinstance(op, ops.Dim) and unsized(op.array) in self.shapes:
            return [self.shapes[unsized(op.array)][op.axis]]
        if isinstance(op, ops.For):
            for slot, initial, result in zip(op.carried, op.initial, op.results):
                if slot in self.assumed:
                    self.shapes[slot] = self.shapes[result] = self._shape(initial)
        elif isinstance(op, ops.Continue):
            for slot, value in zip(op.target.arguments[::-1], op.values[::-1]):
                for sizes in zip(self.shapes[slot], self._shape(value)) if slot in self.assumed else ():
                    if (is_kept := builder.equal(*sizes)) != TRUE:
                        with builder.when(builder.invert(is_kept)):
                            builder.emit(ops.Raise([_CHANGED], ("value", 0)))
        return super().build(op)

    def _shape(self, old: Value) -> list[Value]:
        return self.shapes.get(unsized(old)) or self.builder.shape(self.value(old))

"""Replaces loads of a `map` by its region at those indices, where `fusion_plan` says so."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from jitfront.ir.graph import Graph, Op, Value
from jitfront.ir.structure import body, yielded
from jitfront.ir.transforms.dead_code import remove_dead_code
from jitfront.ir.transforms.fusion_plan import FusionPlan
from jitfront.ir.transforms.rebuild import Rebuilder


def fuse(graph: Graph) -> Graph:
    for _ in range(2):  # the second round fuses among the maps that the first moved to cold regions
        plan = FusionPlan(graph)
        if plan.inlined or plan.omitted:
            graph = remove_dead_code(_Fuser(graph, plan).run())
        if not plan.deferred:
            break
    return graph


class _Fuser(Rebuilder):
    def __init__(self, graph: Graph, plan: FusionPlan) -> None:
        super().__init__(graph)
        self.plan = plan
        self.inlined = plan.inlined

    def build(self, op: Op) -> Sequence[Value]:
        if op in self.plan.omitted:
            return []
        return [self._inline(op)] if op in self.inlined else super().build(op)

    def branch(self, op: Op) -> None:
        self.inlined = set()  # the plan has these copies read arrays
        for deferred in reversed(self.plan.deferred.get(op, [])):
            self.builder.location = deferred.location
            (self.new[deferred.result],) = super().build(deferred)
        self.inlined = self.plan.inlined
        super().branch(op)

    def _inline(self, load: Op) -> Value:
        """A chain of maps can be longer than Python's stack is deep, so this keeps a stack of its own."""
        stack = [self._steps(load)]
        while stack:
            if (inner := next(stack[-1], None)) is None:
                stack.pop()
            else:
                stack.append(self._steps(inner))
        return self.new[load.result]

    def _steps(self, load: Op) -> Iterator[Op]:
        """Define the result of `load`, pausing at each further load that must be inlined first."""
        builder, producer, indices = self.builder, load.operands[0].op, self.values(load.operands[1:])
        assert producer is not None
        key = (producer, *indices)
        if (element := builder.recall(key)) is None:
            self.new.update(zip(body(producer).arguments, indices))
            for op in body(producer).ops[:-1]:
                if op in self.inlined:
                    yield op
                else:
                    builder.location = op.location
                    (self.new[op.result],) = super().build(op)
            element = builder.remember(key, self.values([yielded(producer)])[0])
        self.new[load.result] = element

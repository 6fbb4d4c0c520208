"""Replaces loads of a `map` by its region at those indices, where `fusion_plan` says so."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from jitfront.ir import ops
from jitfront.ir.graph import Graph, Op, Value
from jitfront.ir.transforms.analyses import Analyses
from jitfront.ir.transforms.dead_code import remove_dead_code
from jitfront.ir.transforms.fusion_plan import FusionPlan
from jitfront.ir.transforms.rebuild import Rebuilder


def fuse(analyses: Analyses, once_more: bool = True) -> Graph | None:
    if not analyses.all(ops.Map) or not ((plan := FusionPlan(analyses)).inlined or plan.omitted):
        return None
    graph = _Fuser(analyses.graph, plan).run()
    if plan.deferred and once_more:  # to fuse among the maps that have moved to cold regions
        return fuse(Analyses(remove_dead_code(graph)), once_more=False) or graph
    return graph


class _Fuser(Rebuilder):
    def __init__(self, graph: Graph, plan: FusionPlan) -> None:
        super().__init__(graph)
        self.plan, self.inlined = plan, plan.inlined

    def build(self, op: Op) -> Sequence[Value]:
        if op in self.plan.omitted:
            return []
        return [self._inline(op)] if op in self.inlined else super().build(op)

    def branch(self, op: ops.If) -> None:
        self.inlined = set()  # the plan keeps the arrays that these copies read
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
        assert isinstance(load, ops.Load) and isinstance(load.array.op, ops.Map)
        builder, producer, indices = self.builder, load.array.op, self.values(load.indices)
        key = (producer, *indices)
        if (element := builder.recall(key)) is None:
            self.new.update(zip(producer.body.arguments, indices))
            for op in producer.body.ops[:-1]:
                if op in self.inlined:
                    yield op
                else:
                    builder.location = op.location
                    (self.new[op.result],) = super().build(op)
            element = builder.remember(key, self.value(producer.yielded))
        self.new[load.result] = element

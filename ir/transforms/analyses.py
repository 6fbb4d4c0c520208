"""What a pass is given."""

from __future__ import annotations

from functools import cached_property

from jitfront.ir import ops, target
from jitfront.ir.analysis.alias import AliasAnalysis
from jitfront.ir.analysis.cost import CostModel
from jitfront.ir.analysis.dependence import DependenceAnalysis
from jitfront.ir.graph import Graph, SomeOp
from jitfront.ir.structure import statements


class Analyses:
    """A graph, and its analyses. Each is made when first needed, and serves all passes until one changes the graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.target = graph, target.GENERIC
        self.statements = statements(graph.body)
        self._with_regions = [op for op in self.statements if op.region is not None]

    def all(self, kind: type[SomeOp]) -> list[SomeOp]:
        """The statements of one kind, in order."""
        candidates = self._with_regions if issubclass(kind, (ops.Kernel, ops.AnyLoop, ops.If)) else self.statements
        return [op for op in candidates if isinstance(op, kind)]

    @cached_property
    def aliases(self) -> AliasAnalysis:
        return AliasAnalysis(self.graph.body)

    @cached_property
    def dependences(self) -> DependenceAnalysis:
        return DependenceAnalysis(self.aliases)

    @cached_property
    def costs(self) -> CostModel:
        return CostModel(self.graph)

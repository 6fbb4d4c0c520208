"""Lowers a graph whose parameters arrive as words, once for any strides and once for arrays in C order."""

from __future__ import annotations

from dataclasses import replace

from jitfront.codegen.llvm.emit import Val
from jitfront.codegen.llvm.lower.control import LoweredGraph, lower_graph
from jitfront.codegen.llvm.lower.functions import Outermost
from jitfront.codegen.llvm.lower.values import LoweredArray, load_value
from jitfront.codegen.runtime import arguments
from jitfront.codegen.standalone.plans import input_bytes
from jitfront.ir.graph import Graph
from jitfront.ir.ops import Guard
from jitfront.ir.target import Target
from jitfront.ir.types import MAX_SIZE, ArrayType, Type


class _Strided(Outermost):
    def _receive(self, graph: Graph, first: Val, others: Val) -> None:
        function, place = self.function, first
        for parameter in graph.body.arguments:
            type = parameter.type
            start = function.offset(place, arguments.VIEW if isinstance(type, ArrayType) else 0)
            value = self.values[parameter] = load_value(function, start, self._as_given(type))
            for size in value.sizes if isinstance(value, LoweredArray) else ():
                function.call("void", "llvm.assume", function.compare("ule", size, MAX_SIZE))
            place = function.offset(place, input_bytes(type))

    def after_guard(self, guard: Guard) -> None:
        """There is no record."""

    def _as_given(self, type: Type) -> Type:
        return type


class _Dense(_Strided):
    """The graph is the same, but its strides follow from the sizes, so that the innermost is a constant."""

    def _as_given(self, type: Type) -> Type:
        return replace(type, dense=True) if isinstance(type, ArrayType) else type


def takes_strides(graph: Graph) -> bool:
    return any(isinstance(value.type, ArrayType) and not value.type.dense for value in graph.body.arguments)


def lower(graph: Graph, target: Target, symbol: str, dense: bool) -> LoweredGraph:
    return lower_graph(graph, target, _Dense if dense else _Strided, symbol)

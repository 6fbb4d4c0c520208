"""Tells LLVM which scalar accesses of a graph cannot alias."""

from __future__ import annotations

import zlib
from functools import cached_property

from jitfront.codegen.llvm.emit import Module
from jitfront.ir import ops
from jitfront.ir.analysis.alias import AliasAnalysis
from jitfront.ir.graph import Graph

_FIRST_NODE = 10_000


class Aliases:
    def __init__(self, graph: Graph, tags: bool) -> None:
        """A graph that is called has no `tags`: what one call makes, another may be given, and LLVM may inline both."""
        self._graph, self._tags = graph, tags

    @cached_property
    def analysis(self) -> AliasAnalysis:
        return AliasAnalysis(self._graph.body)

    @cached_property
    def _classes(self) -> list[int]:
        """Disjoint bit sets of buffers, such that each scalar access stays within one."""
        classes: list[int] = []
        for op in self.analysis.control.position:
            if isinstance(op, (ops.Load, ops.Store)):
                own = self.analysis.buffers(op.array)
                classes = [x for x in classes if not x & own] + [own | sum(x for x in classes if x & own)]
        return classes

    def tag(self, access: ops.Load | ops.Store, module: Module) -> str:
        """Metadata for a `load` or `store`: each class is a type of its own to LLVM."""
        own = self.analysis.buffers(access.array) if self._tags else 0
        if not own:
            return ""
        return type_tag(module, f"buffers {next(place for place, x in enumerate(self._classes) if x & own)}")


def type_tag(module: Module, name: str) -> str:
    """Metadata for a `load` or `store`, which then aliases none that is tagged with another name."""
    node = _FIRST_NODE + (zlib.crc32(name.encode()) >> 2)  # two names with one number only alias each other
    type = f'!{{!"{name}", !{{!"jitfront"}}, i64 0}}'
    module.declare(f"!{node}", f"!{node} = !{{{type}, {type}, i64 0}}")
    return f", !tbaa !{node}"

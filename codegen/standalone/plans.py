"""What `runtime/arguments.py` needs to know of a graph. Importing this does not load LLVM."""

from __future__ import annotations

from jitfront.codegen.runtime import arguments
from jitfront.codegen.runtime import layout as at
from jitfront.ir import ops
from jitfront.ir.graph import Graph
from jitfront.ir.types import ArrayType, Type


def input_bytes(type: Type) -> int:
    return arguments.VIEW + at.VIEW_SIZES + 16 * type.rank if isinstance(type, ArrayType) else 8


def fits_the_stack(graph: Graph) -> bool:
    return sum(input_bytes(value.type) for value in graph.body.arguments) <= 8 * arguments.MOST_WORDS


def plan(graph: Graph, positional: int, parameters: int) -> list[int]:
    """The plan's words after the two addresses of code."""
    is_recursive = any(isinstance(op, ops.StackIsLow) for each in graph.with_callees() for op in each.body.walk())
    words = [positional, parameters, len(graph.body.arguments), int(is_recursive)]
    for value in graph.body.arguments:
        element, rank = (
            (value.type.element, value.type.rank) if isinstance(value.type, ArrayType) else (value.scalar_type, -1)
        )
        words += [element.dtype.num, rank, element.itemsize, input_bytes(value.type)]
    return words

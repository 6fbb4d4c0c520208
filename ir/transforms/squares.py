"""Decides how the square of a NumPy float64 scalar rounds. It runs once, on a graph that has just been specialised.

NumPy calls `pow`, which is an ULP away from `x * x` once in a thousand times, and following it can double the time of
a light loop. So a square in a loop is multiplied, unless that ULP could decide a branch or meet a strict operation.
"""

from __future__ import annotations

from collections import defaultdict

from jitfront.ir import ops
from jitfront.ir.analysis.control_flow import ControlFlow
from jitfront.ir.builder import known
from jitfront.ir.graph import Graph, Value
from jitfront.ir.structure import reached, statements
from jitfront.ir.types import F64


def round_squares(graph: Graph) -> None:
    for each in graph.with_callees():
        powers = (op for op in statements(each.body) if isinstance(op, ops.Elementwise) and op.function == "power")
        if not (squares := [op for op in powers if op.result.type is F64 and known(op.right) == 2]):
            continue
        control = ControlFlow(each.body)
        sensitive = _sensitive(control)
        for op in squares:
            x, is_strict = op.left, not control.loops_around(op) or op.result in sensitive
            op.become(ops.Elementwise("strict_square", [x]) if is_strict else ops.Elementwise("multiply", [x, x]))


def _sensitive(control: ControlFlow) -> set[Value]:
    """The scalars that lead to a branch, to another graph, or to what a strict operation gives."""
    found, users = control.position, defaultdict(list)
    sources = control.sources | {op.result: op.operands for op in found if isinstance(op, ops.ScalarOp)}
    for user, values in sources.items():
        for value in values:
            users[value].append(user)
    exact = reached((op.result for op in found if op.name in ops.STRICT), users.get)
    deciding = (x for op in found if isinstance(op, (ops.If, ops.Call, ops.Give)) for x in op.operands)
    return reached([*exact, *deciding], sources.get)

"""Decides how the square of a NumPy float64 scalar rounds. It runs once, on a graph that has just been specialised.

NumPy calls `pow`, which is an ULP away from `x * x` once in a thousand times, and following it can double the time of
a light loop. So a square in a loop is multiplied, unless that ULP could decide a branch or meet a strict operation.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from jitfront.ir import ops
from jitfront.ir.builder import known
from jitfront.ir.graph import Graph, Op, Value
from jitfront.ir.structure import statements
from jitfront.ir.types import F64


def round_squares(graph: Graph) -> None:
    for each in graph.with_callees():
        found = list(statements(each.body))
        powers = (op for op in found if isinstance(op, ops.Elementwise) and op.function == "power")
        if not (squares := [op for op in powers if op.result.type is F64 and known(op.inputs[1]) == 2]):
            continue
        repeated = {inner for op in found if isinstance(op, ops.AnyLoop) for inner in statements(op.body)}
        sensitive = _sensitive(found)
        for op in squares:
            x, is_strict = op.inputs[0], op not in repeated or op.result in sensitive
            op.become(ops.Elementwise("strict_square", [x]) if is_strict else ops.Elementwise("multiply", [x, x]))


def _sensitive(found: Sequence[Op]) -> set[Value]:
    """The scalars that lead to a branch, to another graph, or to what a strict operation gives."""
    carried = {op.body: op.carried for op in found if isinstance(op, (ops.Block, ops.AnyLoop))}
    edges: list[tuple[Value, Value]] = []
    for op in found:
        if isinstance(op, ops.ScalarOp):
            edges += [(x, op.result) for x in op.operands if known(x) is None]
        elif isinstance(op, ops.AnyLoop):
            edges += [*zip(op.initial, op.carried), *zip(op.carried, op.results)]
        elif isinstance(op, ops.Jump):
            edges += zip(op.values, carried[op.target])
    users, sources = defaultdict(list), defaultdict(list)
    for source, user in edges:
        users[source].append(user)
        sources[user].append(source)
    exact = _reached((op.result for op in found if op.name in ops.STRICT), users)
    deciding = (x for op in found if isinstance(op, (ops.If, ops.Call, ops.Give)) for x in op.operands)
    return _reached([*exact, *deciding], sources)


def _reached(starts: Iterable[Value], edges: Mapping[Value, Sequence[Value]]) -> set[Value]:
    frontier = set(starts)
    found = set(frontier)
    while frontier := {neighbour for value in frontier for neighbour in edges.get(value, ())} - found:
        found |= frontier
    return found

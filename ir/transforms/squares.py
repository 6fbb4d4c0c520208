"""Decides how the square of a NumPy float64 scalar rounds. It runs once, on a graph that has just been specialised.

NumPy calls `pow`, which is an ULP away from `x * x` once in a thousand times, and following it can double the time of
a light loop. So a square in a loop is multiplied, unless that ULP could decide a branch or meet a strict operation.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from jitfront.ir.builder import known
from jitfront.ir.graph import Graph, Op, Value
from jitfront.ir.ops import STRICT, Elementwise
from jitfront.ir.structure import LOOPS, SCALAR_OPS, body, carried, initial, statements
from jitfront.ir.types import F64


def round_squares(graph: Graph) -> None:
    for each in graph.with_callees():
        ops = list(statements(each.body))
        if not (squares := list(filter(_is_square, ops))):
            continue
        repeated = {inner for op in ops if op.name in LOOPS for inner in statements(body(op))}
        sensitive = _sensitive(ops)
        for op in squares:
            x, is_strict = op.operands[0], op not in repeated or op.result in sensitive
            op.become(Elementwise("strict_square", [x]) if is_strict else Elementwise("multiply", [x, x]))


def _is_square(op: Op) -> bool:
    return op.name == "power" and op.result.type is F64 and known(op.operands[1]) == 2


def _sensitive(ops: Sequence[Op]) -> set[Value]:
    """The scalars that lead to a branch, to another graph, or to what a strict operation gives."""
    owners = {op.region: op for op in ops if op.region is not None}
    cfgs: list[tuple[Value, Value]] = []
    for op in ops:
        if op.name in SCALAR_OPS:
            cfgs += [(x, op.result) for x in op.operands if known(x) is None]
        elif op.name in LOOPS:
            cfgs += [*zip(initial(op), carried(op)), *zip(carried(op), op.results)]
        elif op.target is not None:
            cfgs += zip(op.operands, carried(owners[op.target]))
    users, sources = defaultdict(list), defaultdict(list)
    for source, user in cfgs:
        users[source].append(user)
        sources[user].append(source)
    exact = _reached((op.result for op in ops if op.name in STRICT), users)
    return _reached([*exact, *(x for op in ops if op.name in ("if", "call", "give") for x in op.operands)], sources)


def _reached(starts: Iterable[Value], edges: Mapping[Value, Sequence[Value]]) -> set[Value]:
    frontier = set(starts)
    found = set(frontier)
    while frontier := {neighbour for value in frontier for neighbour in edges.get(value, ())} - found:
        found |= frontier
    return found

"""Keeps an index in bounds if it was checked on one reading of an array, and is used on another.

Another thread may write the array in between. The access then gives some element, and does not leave its buffer.
"""

from __future__ import annotations

from collections.abc import Sequence

from jitfront.ir.analysis.alias import AliasAnalysis
from jitfront.ir.graph import Graph, Op, Value
from jitfront.ir.ops import KERNELS
from jitfront.ir.ranges import affine
from jitfront.ir.structure import SCALAR_OPS, body, statements
from jitfront.ir.transforms.rebuild import Rebuilder
from jitfront.ir.types import BOOL


def clamp_indices(graph: Graph) -> Graph:
    tested = _sources([op.operands[0] for op in statements(graph.body) if op.name == "if"], through=SCALAR_OPS)
    found: dict[tuple[Op, Op, int], list[Op]] = {}  # by statement, access and place: the loads that the index is from
    for statement in statements(graph.body):
        inside = set(body(statement).walk()) if statement.name in KERNELS else None
        for access in (op for op in inside or [statement] if op.name in ("load", "store")):
            for place in _index_places(access):
                loads = _loads_behind(access.operands[place])
                # What is loaded outside a kernel is loaded once, so a check of it holds.
                if unchecked := [load for load in loads if (inside and load in inside) or load not in tested]:
                    found[statement, access, place] = unchecked
    if not found:
        return graph
    aliases = AliasAnalysis(graph.body)
    unstable = aliases.from_python
    for op in aliases.control.position:
        if op.name in ("map", "fill") and aliases.read_by(op) & unstable:
            unstable |= aliases.buffers(op.result if op.name == "map" else op.operands[0])
    risky = [key for key, loads in found.items() if any(aliases.read_by(load) & unstable for load in loads)]
    return _Clamper(graph, risky).run() if risky else graph


def _index_places(access: Op) -> range:
    return range(2 if access.name == "store" else 1, len(access.operands))


def _loads_behind(index: Value) -> set[Op]:
    """A slice's bounds are clamped already, and its index runs on from them. A clamp would hide that from vectors."""
    runs_on = any(term.op is None for term in affine(index).terms)
    return _sources([index], SCALAR_OPS - {"minimum", "maximum"} if runs_on else SCALAR_OPS, bools=False)


def _sources(values: list[Value], through: frozenset[str], bools: bool = True) -> set[Op]:
    """The loads that the values are computed from."""
    loads, seen, pending = set(), set(), list(values)
    while pending:
        if (op := pending.pop().op) is None or op in seen:
            continue
        seen.add(op)
        if op.name == "load":
            loads.add(op)
        elif op.name in through:
            pending += (x for x in op.operands if bools or x.type is not BOOL)
    return loads


class _Clamper(Rebuilder):
    keeps_independence = True

    def __init__(self, graph: Graph, risky: list[tuple[Op, Op, int]]) -> None:
        super().__init__(graph)
        self.by_statement: dict[Op, list[tuple[Op, int]]] = {}
        for statement, access, place in sorted(risky, key=lambda key: (key[1].operands[key[2]].serial, key[2])):
            self.by_statement.setdefault(statement, []).append((access, place))
        self.last: dict[Op, dict[int, Value]] = {}  # the highest index that each access may have, by place

    def build(self, op: Op) -> Sequence[Value]:
        builder = self.builder
        for access, place in self.by_statement.get(op, ()):  # a kernel cannot ask for a size itself
            size = builder.dim(self.new[access.operands[0]], _index_places(access).index(place))
            self.last.setdefault(access, {})[place] = builder.subtract(size, 1)
        if op not in self.last:
            return super().build(op)
        operands = self.values(op.operands)
        for place, last in self.last[op].items():
            operands[place] = builder.apply("maximum", builder.apply("minimum", operands[place], last), 0)
        return self._verbatim(op, operands)

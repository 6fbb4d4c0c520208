"""Keeps an index in bounds if it was checked on one reading of an array, and is used on another.

Another thread may write the array in between. The access then gives some element, and does not leave its buffer.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from jitfront.ir import ops
from jitfront.ir.graph import Graph, Op, Value
from jitfront.ir.ranges import affine
from jitfront.ir.structure import loads_in
from jitfront.ir.transforms.analyses import Analyses
from jitfront.ir.transforms.edit import Editor
from jitfront.ir.types import BOOL

_Access = ops.Load | ops.Store
_Risky = dict[Op, list[tuple[_Access, int]]]  # the accesses and axes to clamp, by their statement


def clamp_indices(analyses: Analyses) -> Graph | None:
    tested = _loads_behind((op.condition for op in analyses.all(ops.If)), bools=True)
    found: dict[tuple[Op, _Access, int], set[Op]] = {}  # by statement, access and axis: the loads behind the index
    for statement in analyses.statements:
        if statement.region is None and not isinstance(statement, _Access):
            continue
        inside = loads_in(statement)
        for access in [statement] if isinstance(statement, ops.Store) else inside:
            for axis, index in enumerate(access.indices):
                # What is loaded outside a kernel is loaded once, so a check of it holds.
                if index.op and (unchecked := {x for x in _index_loads(index) if x not in tested or x in inside}):
                    found[statement, access, axis] = unchecked
    if not found:
        return None
    aliases, unstable = analyses.aliases, analyses.aliases.from_python  # what another thread may write, or a copy of it
    for op in analyses.all(ops.Kernel):
        if aliases.read_by(op) & unstable:
            unstable |= aliases.buffers(op.output)
    risky: _Risky = {}
    for (statement, access, axis), loads in found.items():
        if any(aliases.read_by(load) & unstable for load in loads):
            risky.setdefault(statement, []).append((access, axis))
    return _Clamper(analyses.graph, risky).edit(risky) if risky else None


def _index_loads(index: Value) -> set[Op]:
    """But not those behind a slice's start, which is clamped already. Another clamp would prevent vector loads."""
    counts_on = any(term.op is None for term in affine(index).terms)
    return _loads_behind([index], bools=False, stop_at=("minimum", "maximum") if counts_on else ())


def _loads_behind(values: Iterable[Value], bools: bool, stop_at: tuple[str, ...] = ()) -> set[Op]:
    """The loads that the values are computed from by scalar operations, through booleans too if `bools`."""
    seen, pending = set(), list(values)
    while pending:
        if (op := pending.pop().op) is not None and op not in seen:
            seen.add(op)
            if isinstance(op, ops.ScalarOp) and op.name not in stop_at:
                pending += (x for x in op.operands if bools or x.type is not BOOL)
    return {op for op in seen if isinstance(op, ops.Load)}


class _Clamper(Editor):
    keeps_independence = True

    def __init__(self, graph: Graph, risky: _Risky) -> None:
        super().__init__(graph)
        self.risky = risky
        self.highest: dict[Op, dict[int, Value]] = {}  # the highest index that each access may have, by axis

    def build(self, op: Op) -> Sequence[Value]:
        builder = self.builder
        for access, axis in self.risky.get(op, ()):  # a kernel cannot ask for a size itself
            self.highest.setdefault(access, {})[axis] = builder.subtract(builder.dim(self.new[access.array], axis), 1)
        if op not in self.highest or not isinstance(op, _Access):
            return super().build(op)
        indices = self.values(op.indices)
        for axis, highest in self.highest[op].items():
            indices[axis] = builder.maximum(builder.minimum(indices[axis], highest), 0)
        return self._verbatim(op, [*self.values(op.operands[: -len(indices)]), *indices])

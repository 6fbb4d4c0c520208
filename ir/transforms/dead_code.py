"""Removes whatever no effect or way out of the function depends on."""

from __future__ import annotations

from collections import defaultdict

from jitfront.ir import ops
from jitfront.ir.arrays import underlying
from jitfront.ir.graph import Constant, Effect, Graph, Op, Region, Value

_Owner = ops.Block | ops.AnyLoop
_ALLOCATIONS = (ops.Alloc, ops.Map, ops.ListNew, ops.RecordNew)
_DROPPED_IF_UNUSED = (Effect.PURE, Effect.READS)


def remove_dead_code(graph: Graph) -> Graph:
    """Unlike a pass it edits `graph`, and so keeps all that the builder knew about its values."""
    liveness = _Liveness(graph)
    _sweep(graph.body, liveness.mark(), liveness.owners)
    return graph


class _Liveness:
    def __init__(self, graph: Graph) -> None:
        self.needs: dict[Op | Value, list[Op | Value]] = defaultdict(list)  # beyond operands and definitions
        self.owners: dict[Region, _Owner] = {}
        self.parents: dict[Op, Op] = {}
        self.pending: list[Op | Value] = []
        self.scan(graph.body, None)

    def scan(self, region: Region, parent: Op | None) -> None:
        needs = self.needs
        if parent is not None:
            self.parents.update(dict.fromkeys(region.ops, parent))
        for op in region.ops:
            if op.effect in _DROPPED_IF_UNUSED:
                continue
            if op.effect is Effect.WRITES:
                # A write to something new matters only if that is needed for another reason.
                root = underlying(op.operands[0]).op
                (needs[root] if isinstance(root, _ALLOCATIONS) else self.pending).append(op)
            elif isinstance(op, ops.Jump):
                needs[self.owners[op.target]].append(op)
                self.link(self.owners[op.target].carried, op.operands)
            elif isinstance(op, (ops.Block, ops.If, ops.AnyLoop)):
                if not isinstance(op, ops.If):
                    self.owners[op.body] = op
                if isinstance(op, ops.AnyLoop):
                    self.link([*op.carried, *op.results], [*op.initial, *op.carried])
                if isinstance(op, ops.Loop):  # it may never end, which shows
                    self.pending.append(op)
                self.scan(op.body, op)
            else:
                self.pending.append(op)

    def link(self, users: list[Value], sources: list[Value]) -> None:
        for user, source in zip(users, sources):
            self.needs[user].append(source)

    def mark(self) -> set[Op | Value]:
        live: set[Op | Value] = set()
        pending, needs, parents = self.pending, self.needs, self.parents
        while pending:
            item = pending.pop()
            if type(item) is Constant or item in live:  # constants are slow to hash
                continue
            live.add(item)
            if item in needs:
                pending += needs[item]
            if isinstance(item, Value):
                if item.op is None or item.op in live:
                    continue
                live.add(item := item.op)
                if item in needs:
                    pending += needs[item]
            if (parent := parents.get(item)) is not None and parent not in live:
                pending.append(parent)
            if item.region is None:
                pending += item.operands if item.target is None else ()
            elif isinstance(item, ops.Kernel):
                pending += (*item.operands, item.body.ops[-1])
            elif isinstance(item, (ops.For, ops.If)):
                pending.append(item.count if isinstance(item, ops.For) else item.condition)
        return live


def _sweep(region: Region, live: set[Op | Value], owners: dict[Region, _Owner]) -> None:
    region.ops = [op for op in region.ops if op in live]
    for op in region.ops:
        if op.target is not None and op.operands:
            op.operands = [x for x, slot in zip(op.operands, owners[op.target].carried) if slot in live]
        elif op.region is not None:
            _sweep(op.region, live, owners)
            if isinstance(op, ops.AnyLoop):
                op.initial = [x for x, slot in zip(op.initial, op.carried) if slot in live]
            if isinstance(op, _Owner) and op.carried:
                dead = set(op.carried) - live
                op.results = [x for x, slot in zip(op.results, op.carried) if slot in live]
                op.body.arguments = [x for x in op.body.arguments if x not in dead]

"""Removes whatever no effect or way out of the function depends on."""

from __future__ import annotations

from collections import defaultdict

from jitfront.ir.arrays import underlying
from jitfront.ir.graph import Graph, Op, Region, Value
from jitfront.ir.ops import KERNELS, OPS, Effect
from jitfront.ir.structure import LOOPS, body, carried, initial

# A `loop` may never end, which shows.
_ALWAYS_LIVE = frozenset(
    """
    pycall call guard loop return give plain raise exit try_begin try_end poll check_signals defer_signals
    resume_signals may_finalise
    """.split()
)
_WRITES = frozenset(name for name, rule in OPS.items() if rule.effect is Effect.WRITES)
_JUMPED_TO = ("block", *LOOPS)


def remove_dead_code(graph: Graph) -> Graph:
    """Unlike other passes it edits `graph`, and so keeps all that the builder knew about its values."""
    liveness = _Liveness(graph)
    _sweep(graph.body, liveness.mark(), liveness.owners)
    return graph


class _Liveness:
    def __init__(self, graph: Graph) -> None:
        self.needs: dict[Op | Value, list[Op | Value]] = defaultdict(list)  # beyond operands and definitions
        self.owners: dict[Region, Op] = {}
        self.pending: list[Op | Value] = []
        self.scan(graph.body, None)

    def scan(self, region: Region, parent: Op | None) -> None:
        needs = self.needs
        for op in region.ops:
            if parent is not None:
                needs[op].append(parent)
            if op.name in _ALWAYS_LIVE:
                self.pending.append(op)
            elif op.name in _WRITES:
                # A write to something new matters only if that is needed for another reason.
                root = underlying(op.operands[0]).made_by("alloc", "map", "list_new")
                (needs[root] if root else self.pending).append(op)
            elif op.target is not None:
                needs[self.owners[op.target]].append(op)
                for slot, value in zip(carried(self.owners[op.target]), op.operands):
                    needs[slot].append(value)
            if op.name in LOOPS:
                for slot, value in zip(carried(op), initial(op)):
                    needs[slot].append(value)
                for result, slot in zip(op.results, carried(op)):
                    needs[result].append(slot)
            if op.region is not None and op.name not in KERNELS:
                self.owners[op.region] = op
                self.scan(op.region, op)

    def mark(self) -> set[Op | Value]:
        live: set[Op | Value] = set()
        pending, needs = self.pending, self.needs
        while pending:
            item = pending.pop()
            if (isinstance(item, Value) and item.serial < 0) or item in live:  # constants are slow to hash
                continue
            live.add(item)
            pending += needs.get(item, ())
            if isinstance(item, Value):
                if item.op is not None:
                    pending.append(item.op)
            elif item.name in LOOPS:
                pending += item.operands[: item.name == "for"]
            elif item.target is None:
                pending += item.operands
                if item.name in KERNELS:
                    pending.append(body(item).ops[-1])
        return live


def _sweep(region: Region, live: set[Op | Value], owners: dict[Region, Op]) -> None:
    def kept(values: list[Value], owner: Op) -> list[Value]:
        return [value for value, slot in zip(values, carried(owner)) if slot in live]

    region.ops = [op for op in region.ops if op in live]
    for op in region.ops:
        if op.target is not None:
            op.operands = kept(op.operands, owners[op.target])
        elif op.region is not None:
            _sweep(op.region, live, owners)
            if op.name in _JUMPED_TO:
                count = op.name == "for"
                op.operands[count:] = kept(initial(op), op)
                op.results = kept(op.results, op)
                op.region.arguments[count:] = [x for x in op.region.arguments[count:] if x in live]

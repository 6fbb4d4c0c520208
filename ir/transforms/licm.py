"""Computes a costly kernel once per loop, not once per turn, if no turn changes what it depends on.

It stays where it is, behind the checks that make its loads safe, and the first turn to reach it keeps the result in
a list made before the loop. Scalar operations are left to LLVM, which hoists them itself.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from jitfront.ir.analysis.alias import AliasAnalysis
from jitfront.ir.analysis.cost import CostModel
from jitfront.ir.graph import Graph, Op, Value
from jitfront.ir.ops import KERNELS, OPS, Effect
from jitfront.ir.structure import LOOPS, body, is_check, needed_for, statements
from jitfront.ir.transforms.dead_code import remove_dead_code
from jitfront.ir.transforms.rebuild import Rebuilder
from jitfront.ir.types import I64, ListType

_WORTH_KEEPING = 500  # the work that repays making the list


def keep_invariants(graph: Graph) -> Graph:
    if not any(op.name in LOOPS for op in statements(graph.body)):
        return graph
    invariants = _invariant_kernels(graph)
    kept = _worth_keeping(graph, invariants) if invariants else {}
    return remove_dead_code(_Keeper(graph, kept).run()) if kept else graph


def _invariant_kernels(graph: Graph) -> dict[Op, Op]:
    """Each map or reduce that is the same in every turn of some loop, with the outermost such loop."""
    aliases = AliasAnalysis(graph.body)
    depths: dict[Value, int] = {}  # how many of the loops around it, from the outermost, a value may vary with
    invariants, tests = {}, []
    for op in aliases.control.position:
        loops = [outer for outer in aliases.control.around[op] if outer.name in LOOPS]
        depth = len(loops)
        if op.name in LOOPS:
            depths.update(dict.fromkeys(body(op).arguments, depth + 1))
        elif loops and OPS[op.name].effect is Effect.PURE:
            depth = max(depths.get(x, 0) for x in op.operands)
        elif loops and op.name in ("map", "reduce", "load"):
            if not aliases.buffers(op.result) & (aliases.written | aliases.observed):
                written = aliases.last_write(aliases.read_by(op), op)
                parts = [op, *op.region.walk()] if op.region else [op]
                used = [depths.get(x, 0) for part in parts for x in part.operands]
                depth = max([sum(aliases.control.position[loop] <= written for loop in loops), *used])
            if depth < len(loops) and op.name != "load":
                invariants[op] = loops[depth]
        elif op.name == "if" and depths.get(op.operands[0], 0) < depth and not is_check(op):
            tests.append(op.operands[0])
        depths.update(dict.fromkeys(op.results, depth))
    for test in tests if invariants else ():  # one that seems settled for good may wait for another thread
        steps = needed_for([test], list(aliases.control.position))
        if any(map(aliases.waiting_loop, steps)):
            invariants = {op: loop for op, loop in invariants.items() if op not in steps}
    return invariants


def _worth_keeping(graph: Graph, invariants: dict[Op, Op]) -> dict[Op, Op]:
    """A cheap map is better fused into what reads it than stored."""
    costs = CostModel(graph)
    kept, once = {}, set()
    for op, loop in reversed(invariants.items()):
        work, users = costs.work[op], costs.users.get(op.result, [])
        exists = op.name == "reduce" or any(user.name not in (*KERNELS, "load") for user in users)
        if op in costs.absorbed and users[0] in once:
            once.add(op)
        elif (exists or work.expensive) and costs.elements(op.operands) * work.cost >= _WORTH_KEEPING:
            once.add(op)
            kept[op] = loop
    return kept


class _Keeper(Rebuilder):
    def __init__(self, graph: Graph, kept: dict[Op, Op]) -> None:
        super().__init__(graph)
        self.lists: dict[Op, Value] = {}
        self.kept_for: dict[Op, list[Op]] = defaultdict(list)
        for kernel, loop in kept.items():
            self.kept_for[loop].append(kernel)

    def build(self, op: Op) -> Sequence[Value]:
        builder = self.builder
        for kernel in self.kept_for.get(op, ()):
            self.lists[kernel] = builder.emit("list_new", [], [ListType((kernel.result.type,))]).result
        if (kept := self.lists.get(op)) is None:
            return super().build(op)
        with builder.block() as region:
            with builder.when(builder.apply("not_equal", builder.emit("list_length", [kept], [I64]).result, 0)):
                builder.emit("break", target=region)
            builder.emit("list_append", [kept, *super().build(op)])
        result = builder.emit("list_get", [kept, 0], [op.result.type]).result
        return [builder.sized(result, self.values(op.operands)) if op.name == "map" else result]

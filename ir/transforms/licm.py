"""Loop-invariant code motion for costly kernels. Scalar operations are left to LLVM, which hoists them itself.

The kernel stays behind the checks that make its loads safe. The first iteration to reach it keeps the result in a list
that is made before the loop.
"""

from __future__ import annotations

from collections.abc import Sequence

from jitfront.ir import ops
from jitfront.ir.builder import as_value
from jitfront.ir.graph import Effect, Graph, Op, Value
from jitfront.ir.structure import inputs_of, is_check, needed_for
from jitfront.ir.transforms.analyses import Analyses
from jitfront.ir.transforms.edit import Editor
from jitfront.ir.types import I64, ListType

_WORTH_KEEPING = 500  # the work that repays making the list


def hoist_invariants(analyses: Analyses) -> Graph | None:
    if not analyses.all(ops.AnyLoop) or not analyses.all(ops.Kernel):
        return None
    kept = _worth_keeping(analyses, _invariant_kernels(analyses))
    return _Hoister(analyses.graph, kept).edit([*kept, *kept.values()]) if kept else None


def _invariant_kernels(analyses: Analyses) -> dict[ops.Kernel, Op]:
    """Each map or reduce that is the same in every iteration of some loop, with the outermost such loop."""
    aliases, control = analyses.aliases, analyses.aliases.control
    depths: dict[Value, int] = {}  # how many of the loops around it, from the outermost, a value may vary with
    invariants, invariant_conditions = dict[ops.Kernel, Op](), []
    for op in analyses.statements:
        if op.region is None and not control.around[op]:
            continue
        depth = len(loops := control.loops_around(op))
        if isinstance(op, ops.AnyLoop):
            depths.update(dict.fromkeys(op.body.arguments, depth + 1))
        elif loops and op.effect is Effect.PURE:
            depth = max(depths.get(x, 0) for x in op.operands)
        elif loops and isinstance(op, (ops.Map, ops.Reduce, ops.Load)):
            if not aliases.buffers(op.result) & (aliases.written | aliases.observed):
                written = aliases.last_write(aliases.read_by(op), op)
                writing_loops = sum(control.position[loop] <= written for loop in loops)
                depth = max(writing_loops, *(depths.get(x, 0) for x in inputs_of(op)))
            if isinstance(op, ops.Kernel) and any(map(_may_repeat, loops[depth:])):
                invariants[op] = loops[depth]
        elif isinstance(op, ops.If) and depths.get(op.condition, 0) < depth and not is_check(op):
            invariant_conditions.append(op.condition)
        depths.update(dict.fromkeys(op.results, depth))
    # A loop that tests what it never changes may be waiting for another thread's store, so that is read each time.
    for condition in invariant_conditions if invariants else ():
        steps = needed_for([condition], analyses.statements)
        if any(map(aliases.waiting_loop, steps)):
            invariants = {op: loop for op, loop in invariants.items() if op not in steps}
    return invariants


def _may_repeat(loop: ops.AnyLoop) -> bool:
    return not isinstance(loop, ops.For) or loop.count.high > 1


def _worth_keeping(analyses: Analyses, invariants: dict[ops.Kernel, Op]) -> dict[Op, Op]:
    """A cheap map is better fused into what reads it than stored."""
    kept, computed_once = dict[Op, Op](), set()
    for op, loop in reversed(invariants.items()):
        costs = analyses.costs
        work, users = costs.work[op], costs.users.get(op.result, [])
        exists = isinstance(op, ops.Reduce) or not all(isinstance(user, (ops.Kernel, ops.Load)) for user in users)
        if op in costs.absorbed and users[0] in computed_once:
            computed_once.add(op)
        elif (exists or work.expensive) and costs.elements(op.sizes) * work.cost >= _WORTH_KEEPING:
            computed_once.add(op)
            kept[op] = loop
    return kept


class _Hoister(Editor):
    def __init__(self, graph: Graph, kept: dict[Op, Op]) -> None:
        super().__init__(graph)
        self.kept = kept
        self.lists: dict[Op, Value] = {}

    def build(self, op: Op) -> Sequence[Value]:
        builder = self.builder
        if isinstance(op, ops.AnyLoop):
            for kernel in (kernel for kernel, loop in self.kept.items() if loop is op):
                self.lists[kernel] = builder.emit(ops.ListNew(), ListType((kernel.result.type,))).result
        if (rows := self.lists.get(op)) is None:
            return super().build(op)
        with builder.block() as computed:
            with builder.when(builder.apply("not_equal", builder.emit(ops.ListLength(rows), I64).result, 0)):
                builder.emit(ops.Break([], computed))
            builder.emit(ops.ListAppend(rows, super().build(op)))
        result = builder.emit(ops.ListGet(rows, as_value(0)), op.result.type).result
        return [builder.sized(result, self.values(op.sizes)) if isinstance(op, ops.Map) else result]

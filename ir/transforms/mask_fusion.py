"""Fuses `array[mask]` into its users, which then read the whole array under the mask, and leave the selection dead.

Like the folding of views, it is done while the graph is built. So a mean can sum and count in one kernel, and the
derivative transform never meets the selection's loops.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from jitfront.ir import ops
from jitfront.ir.analysis.cost import scalar_cost
from jitfront.ir.arrays import ArrayBuilder, Body, underlying
from jitfront.ir.graph import Effect, Op, Value, walk
from jitfront.records import NamedTuple

_MAX_COST = 64  # of an element, beyond which computing those outside a sparse mask costs more than selecting
_STEPS = (ops.Elementwise, ops.Cast, ops.Select, ops.Complex, ops.Yield)


class Predicated(NamedTuple):
    """An array of `size` elements, which holds `element(index)` for each index at which `mask` is set."""

    mask: Value
    size: Value
    element: Body
    cost: int
    newest: int  # the serial of the newest array that `element` or the mask may read

    def survives(self, written: Value | None) -> bool:
        return written is not None and isinstance(written.op, ops.NewArray) and written.serial > self.newest


def mark_selection(builder: ArrayBuilder, selection: Value, size: Value, source: Value, mask: Value) -> Value:
    """The same array, known from here on to be `source[mask]`."""
    marked = builder.sized(selection, [size])
    builder.remember(("selected from", marked), source)
    builder.remember(("selected by", marked), mask)
    return marked


def predicated_arrays(builder: ArrayBuilder) -> dict[Value, Predicated]:
    """The selections whose sources are unchanged, and what has been computed from them element by element.

    Only the current region is followed, since there all that happened after a selection is in sight.
    """
    known: dict[Value, Predicated] = {}
    for op in builder.region.ops:
        if isinstance(op, ops.Sized) and (source := builder.recall(("selected from", op.result))):
            mask = builder.recall(("selected by", op.result))
            assert mask is not None
            newest = max(underlying(source).serial, underlying(mask).serial)
            known[op.result] = Predicated(mask, op.sizes[0], partial(builder.load, source), 0, newest)
        elif known and isinstance(op, ops.Map):
            if found := _fused(builder, op, known):
                known[op.result] = found
        elif known:
            found = _fused(builder, op, known) if isinstance(op, ops.Fill) and op.array in known else None
            for written in _written(op):
                known = {x: old for x, old in known.items() if underlying(x) is not written and old.survives(written)}
            if found and isinstance(op, ops.Fill) and found.survives(underlying(op.array)):
                known[op.array] = found
    return known


def _written(op: Op) -> Iterator[Value | None]:
    """The arrays that it may write to. None stands for any."""
    for inner in walk([op]):
        if isinstance(inner, (ops.Fill, ops.Store)):
            yield underlying(inner.array)
        elif inner.effect in (Effect.WRITES, Effect.PYTHON, Effect.CONTROL) and inner.region is None:
            yield None


def _fused(builder: ArrayBuilder, kernel: ops.Kernel, known: dict[Value, Predicated]) -> Predicated | None:
    """What a kernel yields, if it reads nothing but selections by one mask, each at its own index."""
    indices, inputs, cost = kernel.body.arguments, dict[Op, Predicated](), 0
    for op in kernel.body.ops:
        if isinstance(op, ops.Load) and op.array in known and op.indices == indices:
            inputs[op] = known[op.array]
            cost += inputs[op].cost
        elif not isinstance(op, _STEPS) or any(index in op.operands for index in indices):
            return None
        elif op.results:
            cost += max(scalar_cost(op), 1)
    if not inputs or {x.size for x in inputs.values()} != {kernel.sizes[-1]} or cost > _MAX_COST:
        return None

    def element(at: list[Value]) -> Value:
        new: dict[Value, Value] = {}
        for op in kernel.body.ops[:-1]:
            copy = op.copy([new.get(x, x) for x in op.operands])
            new[op.result] = inputs[op].element(at) if op in inputs else builder.pure(copy, op.result.type)
        return new.get(kernel.yielded, kernel.yielded)

    return max(inputs.values(), key=lambda x: x.newest)._replace(element=element, cost=cost)

"""`array[mask]` for a mask over all axes.

The selection is always emitted, but a use that can do without it reads the whole array under the mask instead. If every
use does, the selection is dead code.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from jitfront.ir.arrays import ArrayBuilder, Body, underlying
from jitfront.ir.graph import Op, Value
from jitfront.ir.ops import ELEMENTWISE, OPS, Effect
from jitfront.ir.records import dataclass
from jitfront.ir.types import MAX_SIZE
from jitfront.library.arrays import compressing
from jitfront.library.arrays.operands import integer
from jitfront.specialise.context import Context
from jitfront.specialise.values import Abstract, Array, Const, python_number

_MAX_COST = 64  # of an element, beyond which computing those outside a sparse mask costs more than selecting
_SCALAR_OPS = (*ELEMENTWISE, "cast", "select", "complex")


@dataclass(frozen=True)
class Predicated:
    """An array that holds `element(index)` for each index at which `mask` is set."""

    mask: Value
    count: Value
    element: Body
    cost: int
    since: int  # no array made after this serial is read by it

    def survives(self, written: Value | None) -> bool:
        return written is not None and written.made_by("alloc", "map") is not None and written.serial > self.since


def count_selected(ctx: Context, mask: Array) -> Value:
    """One value for all selections by a mask, so that their sizes are known to agree."""
    b = ctx.b
    for known in _predicated(b).values():
        if known.mask is mask.value:
            return known.count
    return b.bounded(integer(ctx, ctx.call(Const(compressing.count_set), mask)), 0, MAX_SIZE)


def select(ctx: Context, array: Array, mask: Array) -> Array:
    b, total = ctx.b, count_selected(ctx, mask)
    made = ctx.call(Const(compressing.selected), array, mask, python_number(total))
    assert isinstance(made, Array)
    result = b.sized(made.value, [total])  # this marks where it is complete
    b.remember(("selected from", result), array.value)
    b.remember(("selected by", result), mask.value)
    return ctx.array(result)


def as_predicated(ctx: Context, value: Abstract) -> Predicated | None:
    """The array in that form, if it was computed element by element from selections whose sources are unchanged."""
    return _predicated(ctx.b).get(value.value) if isinstance(value, Array) and value.rank == 1 else None


def _predicated(b: ArrayBuilder) -> dict[Value, Predicated]:
    """Only the current region is followed: in it, all that happened between a selection and now is in sight."""
    known: dict[Value, Predicated] = {}
    for op in b.region.ops:
        if op.name == "sized" and (mask := b.recall(("selected by", op.result))):
            source = b.recall(("selected from", op.result))
            assert source is not None
            since = max(underlying(source).serial, underlying(mask).serial)
            known[op.result] = Predicated(mask, op.operands[1], _loader(b, source), 0, since)
        elif known and op.name == "map":
            if found := _lifted(b, op, known):
                known[op.result] = found
        elif known:
            found = _lifted(b, op, known) if op.name == "fill" and op.operands[0] in known else None
            for written in _written(op):
                known = {
                    x: entry for x, entry in known.items() if underlying(x) is not written and entry.survives(written)
                }
            if found and found.survives(underlying(op.operands[0])):
                known[op.operands[0]] = found
    return known


def _loader(b: ArrayBuilder, array: Value) -> Body:
    return lambda indices: b.load(array, indices)


def _written(op: Op) -> Iterator[Value | None]:
    """The arrays that it may write to. None stands for any."""
    for inner in (op, *(op.region.walk() if op.region else ())):
        if (effect := OPS[inner.name].effect) is Effect.WRITES and inner.name in ("fill", "store"):
            yield underlying(inner.operands[0])
        elif effect in (Effect.WRITES, Effect.PYTHON) or (effect is Effect.CONTROL and inner.region is None):
            yield None


def _lifted(b: ArrayBuilder, kernel: Op, known: dict[Value, Predicated]) -> Predicated | None:
    """A kernel that reads nothing but selections by one mask, each at its own index."""
    assert kernel.region is not None
    indices, (*steps, last) = kernel.region.arguments, kernel.region.ops
    inputs: dict[Op, Predicated] = {}
    for op in (*steps, last):
        if op.name == "load" and op.operands[0] in known and list(op.operands[1:]) == list(indices):
            inputs[op] = known[op.operands[0]]
        elif op.name not in (*_SCALAR_OPS, "yield") or any(index in op.operands for index in indices):
            return None
    cost = sum(inputs[op].cost if op in inputs else _cost(op) for op in steps)
    if not inputs or {x.count for x in inputs.values()} != {kernel.operands[-1]} or cost > _MAX_COST:
        return None

    def element(at: list[Value]) -> Value:
        values: dict[Value, Value] = {}
        for op in steps:
            operands = [values.get(x, x) for x in op.operands]
            made = inputs[op].element(at) if op in inputs else b.pure(op.name, operands, op.result.type)
            values[op.result] = made
        return values.get(last.operands[0], last.operands[0])

    newest = max(inputs.values(), key=lambda x: x.since)
    return replace(newest, element=element, cost=cost)


def _cost(op: Op) -> int:
    return max(ELEMENTWISE[op.name].cost, 1) if op.name in ELEMENTWISE else 1


def unselected(ctx: Context, found: Predicated) -> tuple[Array, Array]:
    """The elements at all indices, and the mask."""
    mask = ctx.array(found.mask)
    return ctx.array(ctx.b.map(mask.shape, found.element, mask.type.order)), mask

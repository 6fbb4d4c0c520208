"""Gives a read of `self.cache` the value that was just stored there, so that its derivative is not lost in Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.activity import DataFlow, can_vary
from jitfront.ir.autodiff.leak_checks import refuse_if
from jitfront.ir.autodiff.leaks import stored_at
from jitfront.ir.autodiff.primal import Primal
from jitfront.ir.builder import FALSE, as_value, known, placeholder
from jitfront.ir.graph import Op, Region, Value
from jitfront.ir.structure import statements
from jitfront.ir.types import BOOL, OBJECT, ArrayType

Source = tuple[Op, ops.Materialisation]
"""Part of what an operation builds."""


def forward_stores(region: Region, inputs: Sequence[Value]) -> None:
    """The read stays, as a test that nothing else has replaced the value."""
    if not any(map(stored_at, statements(region))):
        return
    primal = Primal(region, inputs, ())
    varies, found = DataFlow(primal, can_vary, lambda op: False).following(inputs), dict[Op, Value]()
    for op in primal.statements:
        if isinstance(op, ops.Unbox) and (source := _source(primal, op.value)) and source[1][0] in ("value", "python"):
            if (stored := source[0].operands[source[1][1]]).type != OBJECT and _may_vary(stored, found, varies):
                found[op] = stored
    for holder in (region, *(op.region for op in statements(region) if op.region)):
        holder.ops = [x for op in holder.ops for x in (_replaced(op, found[op]) if op in found else [op])]


def _may_vary(stored: Value, found: dict[Op, Value], varies: Callable[[Value], bool]) -> bool:
    """The analysis knows nothing of what has been forwarded since, so after that any float may."""
    return varies(stored) or (bool(found) and can_vary(stored.type))


def _source(primal: Primal, value: Value) -> Source | None:
    """Where the object was built, if that is in this region."""
    if box := value.made_by(ops.Box):
        return box, box.materialisation
    if (read := value.made_by(ops.Read)) is None or read not in primal.statements:
        return None
    if read.kind == "index":
        op, (kind, *items) = _source(primal, read.holder) or (read, ("",))
        place = known(read.key)
        found = (op, items[place]) if kind == "tuple" and place in range(len(items)) else None
    else:
        found = (store, store.materialisation[-1]) if (store := _last_store(primal, read)) else None
    is_object = found and found[1][0] == "value" and found[0].operands[found[1][1]].type == OBJECT
    return _source(primal, found[0].operands[found[1][1]]) if found and is_object else found


def _last_store(primal: Primal, read: ops.Read) -> ops.Pycall | None:
    """The one to the same name of the same holder that has run last, if that is certain."""
    control, place = primal.control, (read.holder, known(read.key))
    stores = [op for op in primal.statements if isinstance(op, ops.Pycall) and stored_at(op) == place]
    last = next((op for op in reversed(stores) if control.position[op] < control.position[read]), None)
    if last is None or not primal.is_in_scope(last.result, read):
        return None
    later = (op for op in stores if control.position[op] > control.position[last])
    return None if any(control.may_follow(op, read, control.position[last]) for op in later) else last


def _replaced(unbox: Op, stored: Value) -> list[Op]:
    """Statements that define its result as the stored value, and refuse any other."""
    b, type, own = ArrayBuilder(Region(), unbox.location), unbox.result.type, stored.type
    actual = b.emit(unbox.copy(unbox.operands), type).result
    if isinstance(type, ArrayType) and own in (type, replace(type, dense=True)):
        sizes = b.shape(stored)
        overlap = b.invert(b.all(b.has_elements(sizes), b.emit(ops.Apart([actual, stored], 1), BOOL).result))
        is_same = b.all(overlap, *map(b.equal, sizes, b.shape(actual)))
        unbox.become(ops.Sized(stored, sizes))
    elif own == type:
        is_same = b.any(b.equal(actual, stored), b.apply("isnan", stored))
        unbox.become(ops.Cast(stored))
    else:  # another type that the read expects, such as that of what the holder had before
        is_same = FALSE
        if isinstance(type, ArrayType):
            sizes = [as_value(0)] * type.rank
            unbox.become(ops.Sized(b.alloc(replace(type, dense=True), sizes), sizes))
        else:
            unbox.become(ops.Cast(placeholder(type)))
    refuse_if(b, b.invert(is_same))
    return [*b.region.ops, unbox]

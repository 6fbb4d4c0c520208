"""`stop_gradient`: a value whose surrogate is zero.

For an array that is a copy, which the optimiser fuses away. To the program it is the array itself, so a copy that a
write could tell from the original is replaced here.
"""

from __future__ import annotations

from collections.abc import Sequence

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder, underlying
from jitfront.ir.autodiff.activity import NoDerivative
from jitfront.ir.autodiff.elements import element_of
from jitfront.ir.autodiff.primal import DESCRIBING, Primal
from jitfront.ir.autodiff.surrogates import has_surrogate, with_surrogate
from jitfront.ir.builder import constant
from jitfront.ir.graph import Constant, Op, Region, Value
from jitfront.ir.structure import statements
from jitfront.ir.types import ArrayType


def stopped(b: ArrayBuilder, value: Value) -> Value:
    """The same number, or a copy of the array, with no derivative."""
    if isinstance(value.type, ArrayType):
        return b.map(b.shape(value), lambda at: stopped(b, b.load(value, at)), value.type.order)
    return with_surrogate(b, value, constant(0, value.scalar_type))


def is_stop(op: Op) -> bool:
    return has_surrogate(op) and isinstance(op.operands[2], Constant)


def share_memory(region: Region, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
    """Have each stopped array show the later writes to its original, or raise `NoDerivative`."""
    copies = [(op, load) for op in statements(region) if isinstance(op, ops.Map) and (load := _stopped_load(op))]
    primal = Primal(region, inputs, outputs) if copies else None
    for copy, load in copies:
        assert primal is not None
        if (write := _telling_write(primal, copy, load)) is None:
            continue
        users = [op for op in region.walk() if any(primal.variable(x) is copy.result for x in op.operands)]
        is_only_read = all(isinstance(op, (ops.Load, ops.Failure, *DESCRIBING)) for op in users)
        if not is_only_read or primal.is_exposed(copy.result):
            raise NoDerivative(Reason.STOPPED_WRITE(), write)
        for holder in (region, *(op.region for op in region.walk() if op.region)):
            holder.ops = [x for op in holder.ops for x in (_read_through(copy, op) if op in users else [op])]


def drop_copies(region: Region) -> None:
    """Once no transform is left: use the original for each stopped array that a routine reads, as that cannot fuse."""
    read = {underlying(x) for op in statements(region) if isinstance(op, ops.Gufunc) for x in op.inputs}
    copies = [(op, load) for x in read if (op := x.made_by(ops.Map)) and (load := _stopped_load(op))]
    primal = Primal(region, (), ()) if copies else None
    for copy, load in copies:
        assert primal is not None
        aliases, original = primal.aliases, load.array
        sizes = original.op.sizes if isinstance(original.op, ops.WithSizes) else None
        is_whole = (original.type, sizes, load.indices) == (copy.result.type, copy.sizes, copy.body.arguments)
        may_overlap_write = aliases.from_python & aliases.written and aliases.from_python & aliases.buffers(original)
        if is_whole and not may_overlap_write and primal.is_intact(copy):
            if not primal.dependences.is_load_overwritten(load):
                copy.become(ops.Sized(original, copy.sizes))


def _stopped_load(op: ops.Map) -> ops.Load | None:
    stop = op.yielded.op
    load = stop.operands[1].made_by(ops.Load) if stop and is_stop(stop) else None
    return load if load in op.body.ops else None


def _telling_write(primal: Primal, copy: ops.Map, load: ops.Load) -> Op | None:
    """One to the copy while the original is in use, or the other way round."""
    aliases, control = primal.aliases, primal.control
    pairs = [(copy.result, load.array)]
    if copy in primal.statements and primal.dependences.is_load_overwritten(load):
        pairs.append((load.array, copy.result))
    for op, written in primal.writes:
        if control.may_follow(copy, op, control.defined_at(written)):
            for one, other in pairs:
                is_kept = aliases.retained() & aliases.buffers(other)
                if aliases.may_alias(written, one) and (is_kept or primal.is_used_after(other, op, written)):
                    return op
    return None


def _read_through(copy: ops.Map, op: Op) -> list[Op]:
    """For a load from the copy: what computes that element from the original."""
    if not isinstance(op, ops.Load):
        return [op]
    b = ArrayBuilder(Region(), op.location)
    op.become(ops.Cast(element_of(copy, b, lambda x: x)(list(op.indices)).value(copy.yielded)))
    return [*b.region.ops, op]

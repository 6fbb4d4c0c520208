"""Lists and records as derivatives see them: places that values are put in, and got from."""

from __future__ import annotations

from collections.abc import Sequence

from jitfront.ir import ops
from jitfront.ir.graph import Op, Value
from jitfront.ir.text import parse_type
from jitfront.ir.types import ListType, RecordType, Type

RecordOp = ops.RecordNew | ops.RecordGet | ops.RecordSet
ContainerOp = ops.ListNew | ops.ListOp | RecordOp
Get = ops.ListGet | ops.RecordGet


def is_container(type: Type) -> bool:
    return isinstance(type, (ListType, RecordType))


def container_of(op: ContainerOp) -> Value:
    return op.result if isinstance(op, (ops.ListNew, ops.RecordNew)) else op.operands[0]


def items_of(op: Op) -> Sequence[Value]:
    """What it puts in or gets."""
    if isinstance(op, (ops.ListAppend, ops.ListSet, ops.ListInsert)):
        return op.row
    if isinstance(op, (ops.RecordNew, ops.RecordSet)):
        return op.values
    return op.results if isinstance(op, Get) else ()


def fields_of(op: RecordOp) -> tuple[Type, ...]:
    layout = parse_type(op.layout)
    assert isinstance(layout, ListType)
    return layout.fields

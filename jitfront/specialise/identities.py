"""Keeps each view, tuple and closure one object when a helper is called where it could have been inlined.

Only their contents cross the call. So the callee must not let the identity of an argument be seen, and what it makes
gets a new `Allocation` in the caller.
"""

from __future__ import annotations

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.graph import Graph
from jitfront.ir.structure import usual_statements
from jitfront.ir.types import ArrayType
from jitfront.specialise.context import Context, Returned
from jitfront.specialise.iterators import is_iterator
from jitfront.specialise.materialise import allocated, has_objects, is_root, object_for
from jitfront.specialise.values import (
    Abstract,
    Allocation,
    Array,
    Choice,
    Virtual,
    VirtualContainer,
    allocation_of,
    is_data,
    parts,
)

_TO_OTHER_CODE = {x.code for x in (Reason.UNTRACED, Reason.NEW_TYPE, Reason.CHANGED)}
"""After these side exits Python may take a path that has not been specialised."""


def has_identity(ctx: Context, value: Abstract) -> bool:
    if isinstance(value, Choice) and has_objects(value):
        return False  # its object crosses the call
    return bool(allocation_of(value) or (isinstance(value, Virtual) and value.origin) or object_for(ctx, value))


def would_lose_one(
    ctx: Context, arguments: list[Abstract], shared: tuple[VirtualContainer, ...], graph: Graph, end: Returned | None
) -> bool:
    """Before the call. `end` is None if it never returns."""
    is_given_one = any(has_identity(ctx, part) for part in ctx.reachable(arguments))
    if is_given_one and _may_show_identities(graph):
        return True
    if end is None:
        return False
    result = parts(end.value)
    if any(_is_boxed(part) for part in result):
        return True
    changed = [ref for ref, is_untouched in zip(shared, end.untouched) if not is_untouched]
    if any(has_identity(ctx, part) for ref in changed for part in parts(ctx.state.heap[ref.number])):
        return True
    stored = [part for content in end.heap.values() for part in parts(content)[1:]]
    if any(allocation_of(part) or _is_boxed(part) for part in stored) or any(map(is_iterator, result + stored)):
        return True
    return is_given_one and any(map(_may_be_argument, result + stored))


def _is_boxed(value: Abstract) -> bool:
    allocation = allocation_of(value)
    return bool((allocation and allocation.is_boxed) or (isinstance(value, Virtual) and value.origin))


def _may_show_identities(graph: Graph) -> bool:
    graphs = graph.with_callees()
    if any(isinstance(op, ops.Exit) and op.reason in _TO_OTHER_CODE for each in graphs for op in each.body.walk()):
        return True
    emitted = (op for each in graphs for op in usual_statements(each.body.ops))
    return any(
        isinstance(op, (ops.Box, ops.Pycall))
        or (isinstance(op, ops.Same) and isinstance(op.operands[0].type, ArrayType))
        for op in emitted
    )


def _may_be_argument(value: Abstract) -> bool:
    if isinstance(value, Array):
        return not value.allocation and not is_root(value)
    return isinstance(value, Virtual) and not value.allocation and not is_data(value)


def with_allocations(ctx: Context, result: Abstract, own: Abstract, made: dict[Allocation, Abstract]) -> Abstract:
    """The caller's `result`, in which there is a new object wherever the callee's `own` value has one."""
    allocation = allocation_of(own)
    if allocation in made:
        return made[allocation]
    if isinstance(result, Virtual) and isinstance(own, Virtual):
        result = result.with_items(with_allocations(ctx, *pair, made) for pair in zip(result.items, own.items))
    if allocation and isinstance(result, Array | Virtual):
        result = made[allocation] = allocated(ctx, result)
    return result

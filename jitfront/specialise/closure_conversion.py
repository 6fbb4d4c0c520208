"""Closes the graphs of outlined functions: what each uses from the entry becomes arguments of its own."""

from __future__ import annotations

from collections.abc import Container, Iterable
from types import FunctionType

from jitfront.ir import ops
from jitfront.ir.builder import reference
from jitfront.ir.graph import Constant, Graph, Op, Region, Value
from jitfront.specialise.context import Context
from jitfront.specialise.externals import rely_on_identity
from jitfront.specialise.values import External

_FEW_CAPTURED = 4  # values. Passing more would take a call longer than many a method does


def close_graphs(ctx: Context, body: Region) -> None:
    """Also drops the functions that the finished body never comes to call."""
    outlines, owned = {x.graph: x for x in ctx.outlines}, dict[Graph, list[Op]]()
    calls = _calls_in(list(body.walk()) if outlines else [], outlines.keys())
    for call in calls:
        if call.function not in owned:
            owned[call.function] = list(call.function.body.walk())
            calls += _calls_in(owned[call.function], outlines.keys())
    ctx.outlines = [outlines[graph] for graph in reversed(owned)]
    for outline in ctx.outlines:
        ctx.ledger += outline.logs.ledger if outline.logs else ()
    own = {graph: _free_values(graph, each) for graph, each in owned.items()}
    everything = dict.fromkeys(x for values in own.values() for x in values)
    fixed = _as_constants(ctx, everything) if len(everything) > _FEW_CAPTURED else {}
    captured = {
        graph: list(
            dict.fromkeys(
                x for each in outlines[graph].with_callees() for x in own.get(each.graph, ()) if x not in fixed
            )
        )
        for graph in owned
    }
    for call in calls:
        call.operands += captured[call.function]
    for graph, each in owned.items():
        arguments = {x: Value(x.type).within(x.low, x.high) for x in captured[graph]}
        graph.body.arguments += arguments.values()
        renamed = fixed | arguments
        for op in each:
            op.operands = list(map(renamed.get, op.operands, op.operands))


def _calls_in(emitted: list[Op], graphs: Container[Graph]) -> list[ops.Call]:
    return [op for op in emitted if isinstance(op, ops.Call) and op.function in graphs]


def _free_values(graph: Graph, emitted: list[Op]) -> list[Value]:
    regions = [graph.body, *(op.region for op in emitted if op.region)]
    defined = {x for op in emitted for x in op.results}.union(*(region.arguments for region in regions))
    used = (x for op in emitted for x in op.operands if not isinstance(x, Constant))
    return list(dict.fromkeys(x for x in used if x not in defined))


def _as_constants(ctx: Context, values: Iterable[Value]) -> dict[Value, Value]:
    """The functions among them that are defined only once, and so can be guarded by their identity."""
    fixed: dict[Value, Value] = {}
    for value in values:
        held = ctx.entry.observed.get(value)
        if isinstance(held, External) and held.source and type(function := held.example) is FunctionType:
            if "<" not in function.__qualname__:
                rely_on_identity(ctx, held)
                fixed[value] = reference(function)
    return fixed

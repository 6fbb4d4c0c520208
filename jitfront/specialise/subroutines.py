"""Subroutines: functions of the library that are compiled once for the types of their arguments, and then called.

They serve loops that would be too much code to inline at each use, such as the probing of a hash table. Unlike an
outlined function of the user's, a subroutine depends on nothing around its call. So its graph outlasts restarts.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

from jitfront.ir import ops
from jitfront.ir.graph import Effect, Graph, Region, Value
from jitfront.ir.types import BOOL
from jitfront.specialise import binding
from jitfront.specialise.context import Context
from jitfront.specialise.decisions import Subroutine
from jitfront.specialise.growing_lists import close_type
from jitfront.specialise.phis import phi_operands
from jitfront.specialise.registry import intrinsic, rule
from jitfront.specialise.state import State, overriding
from jitfront.specialise.templates import anonymous, instantiate, phi_types, widened
from jitfront.specialise.values import Abstract, Const, NativeList, Virtual, children, make_tuple, parts, refs_held

_WORK_PER_OPERATION = 10  # in the passes and in LLVM


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Have the library's calls of `function` share its code. It is inlined if it is given a virtual container.

    It may change the native lists that it is given, but no Python object. It has no side exit, runs neither Python
    nor signal handlers, and returns no list. Numbers are never constants inside it, and other constants are.
    """
    return intrinsic(functools.wraps(function)(functools.partial(_call, function)), splits=False)


def subroutine_for(target: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A `subroutine` that is also the meaning of `target`, through which the specialiser can call it."""

    def add(function: Callable[..., Any]) -> Callable[..., Any]:
        rule(target, splits=False)(functools.partial(_call, function))
        return subroutine(function)

    return add


def _call(function: Callable[..., Any], ctx: Context, *arguments: Abstract) -> Abstract:
    if ctx.transforms or refs_held(arguments):
        return ctx.call(Const(function), *arguments)
    for part in parts(given := make_tuple(arguments)):
        if isinstance(part, NativeList):
            close_type(ctx, part.site)
    parameters = widened(given, keeps_origins=True)
    signature, known = (function, _without_sites(ctx, parameters)), ctx.decisions.subroutines
    if signature not in known:
        known[signature] = _build(ctx, function, parameters)
    graph, result, written = known[signature]
    operands = phi_operands(ctx, parameters, given if written else anonymous(given))  # a reader keeps no tuple
    _, *results = ctx.b.emit(ops.Call(operands, graph, atomic=True), BOOL, *phi_types(result)).results
    for place in written:
        ctx.side_effect(None if place is None else operands[place])
    return instantiate(ctx.b, result, results)


def _without_sites(ctx: Context, template: Abstract) -> Hashable:
    """Lists from different sites share a graph if their items are alike."""
    if isinstance(template, NativeList):
        return template.value.type, ctx.decisions.list_items[template.site]
    if isinstance(template, Virtual):
        return template.maker, template.possible_origin, *(_without_sites(ctx, item) for item in template.items)
    return template


def _build(ctx: Context, function: Callable[..., Any], parameters: Abstract) -> Subroutine:
    code, body = function.__code__, Region([Value(type) for type in phi_types(parameters)])
    b, state = ctx.new_builder(body), State({}, {}, frozenset(), None)
    b.location, entry_size = ctx.b.location, len(ctx.entry.region.ops)
    arguments = children(instantiate(b, parameters, body.arguments))
    # Each signature has its own sites, as each iteration of an unrolled loop has.
    numbered = (len(ctx.decisions.subroutines),)
    with overriding(ctx, b=b, state=state, iterations=numbered, short_loop=None, open_outlines=(), mapping=False):
        activation = binding.activate(ctx, Const(function), code, None, False)
        returned = ctx.run_inlined(ctx, activation, binding.bind(ctx, Const(function), code, arguments, {}))
        result = widened(returned, keeps_origins=True)
        b.emit(ops.Give(phi_operands(ctx, result, returned)))
        assert len(ctx.entry.region.ops) == entry_size, f"{code.co_name}() relies on a guard"
        assert not any(isinstance(part, NativeList) for part in parts(result)), f"{code.co_name}() returns a list"
        ctx.spend(_WORK_PER_OPERATION * sum(1 for _ in body.walk()))
    return Subroutine(Graph(code.co_name, body), result, _written(ctx, body))


def _written(ctx: Context, body: Region) -> frozenset[int | None]:
    callees = {each.graph: each.written for each in ctx.decisions.subroutines.values()}
    targets: set[Value | None] = set()
    for op in body.walk():
        if op.effect is Effect.WRITES:
            targets.add(op.operands[0])
        elif isinstance(op, ops.Call):
            targets.update(None if place is None else op.arguments[place] for place in callees[op.function])
    older = (x for x in targets if x is None or not isinstance(x.op, ops.ListNew | ops.NewArray))
    return frozenset(body.arguments.index(x) if x in body.arguments else None for x in older)

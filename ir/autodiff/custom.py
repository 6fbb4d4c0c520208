"""The statement that gives values a derivative of the user's own. It is erased once all transforms have seen it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.graph import Effect, Graph, Op, Region, Value
from jitfront.ir.types import ArrayType
from jitfront.records import NamedTuple

MethodName = Literal["backward", "jvp"]


class Method(NamedTuple):
    """A graph from differentials to differentials. It writes to nothing older than itself but those."""

    graph: Graph
    captured: Sequence[int]
    """Its first arguments, as places among the statement's operands and then its results."""


class Rule(NamedTuple):
    name: str
    inputs: int
    """The number of operands that the methods give or take differentials for."""
    hidden: int
    """The number of those after them, on which the outputs depend in ways that the methods do not cover."""
    outputs: int
    """The number of results that have a derivative. The others are for the methods alone."""
    methods: dict[MethodName, Method | Exception]


class Custom(Op, effect=Effect.READS):
    """Its results are its first operands, of which the arrays are new and have no other use."""

    values: Sequence[Value]
    rule: Rule

    @property
    def inputs(self) -> Sequence[Value]:
        return self.values[len(self.results) :][: self.rule.inputs]

    @property
    def hidden(self) -> Sequence[Value]:
        return self.values[len(self.results) + self.rule.inputs :][: self.rule.hidden]

    @property
    def outputs(self) -> Sequence[Value]:
        return self.results[: self.rule.outputs]

    def run(
        self, b: ArrayBuilder, name: MethodName, differentials: Sequence[Value], primal: Callable[[Value], Value]
    ) -> list[Value]:
        """Build a method. `primal` gives each operand or result as the statement left it."""
        if isinstance(method := self.rule.methods[name], Exception):
            raise method
        own = [*self.values, *self.results]
        return inline(b, method.graph, [*(primal(own[place]) for place in method.captured), *differentials])


def erase_rules(region: Region) -> None:
    old, region.ops = region.ops, []
    for op in old:
        if op.region is not None and not isinstance(op, ops.Kernel):
            erase_rules(op.region)
        if not isinstance(op, Custom):
            region.ops.append(op)
            continue
        b = ArrayBuilder(region, op.location)
        for result, x in zip(op.results, op.values):
            result.op = b.emit(ops.Sized(x, b.shape(x)) if isinstance(x.type, ArrayType) else ops.Cast(x))
            result.op.results = [result]


def inline(b: ArrayBuilder, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
    """Copy a graph that ends in `give`. Unlike a pass this simplifies nothing, so surrogates stay."""
    new, targets = {}, dict[Region, Region]()
    for old, given in zip(graph.body.arguments, arguments, strict=True):
        fits = given.type == old.type and not isinstance(given.op, ops.View)  # a load may not name a view
        new[old] = given if fits else b.emit(ops.Sized(given, b.shape(given)), old.type).result
    *body, end = graph.body.ops
    for op in body:
        b.region.ops.append(_clone(op, new, targets))
    return [new.get(x, x) for x in end.operands]


def _clone(op: Op, new: dict[Value, Value], targets: dict[Region, Region]) -> Op:
    def fresh(olds: Sequence[Value], maker: Op | None) -> list[Value]:
        return [new.setdefault(x, Value(x.type, maker).within(x.low, x.high)) for x in olds]

    copy = op.copy([new.get(x, x) for x in op.operands])
    if op.region is not None:
        copy.region = targets[op.region] = Region(fresh(op.region.arguments, None))
        copy.region.ops = [_clone(inner, new, targets) for inner in op.region.ops]
    copy.target, copy.location = op.target and targets[op.target], op.location
    copy.results = fresh(op.results, copy)
    return copy

"""The statement that gives values a derivative of the user's own. It is erased once all transforms have seen it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.graph import Effect, Graph, Op, Region, Value
from jitfront.ir.transforms.copying import Copier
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
    def computed(self) -> Sequence[Value]:
        return self.values[: len(self.results)]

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
        for result, x in zip(op.results, op.computed):
            result.op = b.emit(ops.Sized(x, b.shape(x)) if isinstance(x.type, ArrayType) else ops.Cast(x))
            result.op.results = [result]


def inline(b: ArrayBuilder, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
    """Copy a graph that ends in `give`, with its surrogates."""
    copier, (*body, end), location = Copier(b), graph.body.ops, b.location
    for old, given in zip(graph.body.arguments, arguments, strict=True):
        copier.new[old] = given if given.type == old.type else b.sized(given, b.shape(given), old.array_type)
    copier.copy(body)
    b.location = location
    return copier.values(end.operands)

"""Scalar formulas with Python's operators, which become operations only when they are used."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jitfront.ir import ops
from jitfront.ir.builder import Builder, constant
from jitfront.ir.graph import Value
from jitfront.ir.types import ScalarType


class Term:
    """An expression that is not built until it is used. A number in it takes the type that it is built for."""

    def __init__(self, build: Callable[[Builder, ScalarType], Value]) -> None:
        self.build = build

    def __add__(self, other: Term | float) -> Term:
        return call("add", self, other)

    def __sub__(self, other: Term | float) -> Term:
        return call("subtract", self, other)

    def __rsub__(self, other: float) -> Term:
        return call("subtract", other, self)

    def __mul__(self, other: Term | float) -> Term:
        return call("multiply", self, other)

    def __truediv__(self, other: Term | float) -> Term:
        return call("divide", self, other)

    def __rtruediv__(self, other: float) -> Term:
        return call("divide", other, self)

    def __neg__(self) -> Term:
        return call("negative", self)

    def __abs__(self) -> Term:
        return call("absolute", self)

    def __lt__(self, other: Term | float) -> Term:
        return call("less", self, other)

    def __gt__(self, other: Term | float) -> Term:
        return call("greater", self, other)

    def __and__(self, other: Term) -> Term:
        return call("bitwise_and", self, other)

    def __or__(self, other: Term) -> Term:
        return call("bitwise_or", self, other)

    def __invert__(self) -> Term:
        return call("invert", self)

    def equals(self, other: Term | float) -> Term:
        return call("equal", self, other)


def lazily(make: Callable[[], Value]) -> Term:
    return Term(lambda b, type: make())


def given(value: Value) -> Term:
    return lazily(lambda: value)


def built(term: Term | float, b: Builder, type: ScalarType) -> Value:
    return term.build(b, type) if isinstance(term, Term) else constant(term, type)


def call(name: ops.Function, *operands: Term | float) -> Term:
    return Term(lambda b, type: b.apply(name, *(built(x, b, type) for x in operands)))


def where(condition: Term, yes: Term | float, no: Term | float) -> Term:
    return Term(lambda b, type: b.select(condition.build(b, type), built(yes, b, type), built(no, b, type)))


def polynomial(coefficients: Sequence[float], x: Term) -> Term:
    """With at least two coefficients, from the constant up."""
    first, *rest = coefficients
    return x * (polynomial(rest, x) if len(rest) > 1 else rest[0]) + first

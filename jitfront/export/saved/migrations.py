"""Brings the content of a file of an earlier version up to date."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitfront.ir import ops
from jitfront.ir.autodiff.surrogates import with_surrogate
from jitfront.ir.builder import Builder, known
from jitfront.ir.graph import Graph, Op, Region, Value

Description = dict[str, Any]


def _from_2(description: Description) -> Description:
    graph = description["graph"].replace("[recipe=", "[materialisation=").replace("[name=", "[ufunc=")
    return description | {"graph": graph}


def _from_4(description: Description) -> Description:
    """A parameter's shape is now one of the things that it may hold."""
    parameters = [
        {"holds" if key == "shape" else key: value for key, value in x.items()} if type(x) is dict else x
        for x in description["parameters"]
    ]
    return description | {"parameters": parameters}


MIGRATIONS: dict[int, Callable[[Description], Description]] = {
    1: lambda description: description,  # version 2 only has more operations
    2: _from_2,
    3: lambda description: description,  # version 4 only has more operations
    4: _from_4,
}
"""For each earlier version, what turns its description (with the graph still as text) into the next version's."""


def unmask_products(graph: Graph) -> None:
    """Up to version 4, a saved gradient chose 0 for a product with a zero cotangent, which hides its own derivative.

    A surrogate now has the form that `rules.scaled` gives a gradient that may be differentiated.
    """
    for region in [graph.body, *(op.region for op in graph.body.walk() if op.region)]:
        region.ops = [each for op in region.ops for each in _with_surrogate(op)]


def _with_surrogate(op: Op) -> list[Op]:
    if not isinstance(op, ops.Select) or known(op.if_true) != 0:
        return [op]
    product = ops.computing(op.if_false, "multiply", "divide")
    if product is None or product.result.scalar_type.kind not in "fc" or not _tests_a_factor(op.condition, product):
        return [op]
    b = Builder(Region())
    surrogate = b.select(b.all(op.condition, b.apply("isnan", op.if_false)), op.if_true, op.if_false)
    with_surrogate(b, b.pure(op.copy(op.operands), op.result.type), surrogate)
    op.become(b.region.ops.pop())
    return [*b.region.ops, op]


def _tests_a_factor(condition: Value, product: Op) -> bool:
    either = ops.computing(condition, "bitwise_or")
    tests = [ops.computing(x, "equal") for x in (either.inputs if either else [condition])]
    return all(x and any(known(y) == 0 for y in x.inputs) and set(x.inputs) & set(product.operands) for x in tests)

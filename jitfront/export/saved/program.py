"""A function that needs no Python: what a saved file holds, and what a library is built from."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jitfront.export.saved import binding
from jitfront.ir import ops
from jitfront.ir.graph import Graph
from jitfront.ir.types import ArrayType, ScalarType

ALIGNMENT = 64
PRODUCT = "numpy:matmul"
"""The only `gufunc` in a program."""


class Name(NamedTuple):
    """An object constant that stands for one of `binding.ERRORS` or `binding.TEXTS`. The others are None and str."""

    kind: str  # "error" or "text"
    name: str

    @property
    def is_listed(self) -> bool:
        return self.name in (binding.ERRORS if self.kind == "error" else binding.TEXTS)


@dataclass(frozen=True)
class TypedParameter:
    name: str
    kind: str  # one of `binding.KINDS`
    type: ScalarType | ArrayType
    shape: str = ""  # in words, for headers and messages: the graph itself checks shapes
    default: bool | int | float | None = None

    @property
    def element(self) -> ScalarType:
        return self.type.element if isinstance(self.type, ArrayType) else self.type

    @property
    def rank(self) -> int | None:
        return self.type.rank if isinstance(self.type, ArrayType) else None


@dataclass(frozen=True)
class Program:
    """Its graph takes the parameters and then the constant arrays. Objects appear only in results and errors."""

    graph: Graph
    parameters: tuple[TypedParameter, ...]
    shapes: tuple[tuple[int, ...], ...]  # of the constant arrays
    data: bytes  # their elements, each array's padded to `ALIGNMENT`
    doc: str = ""
    parallel: bool = True
    fastmath: bool = False

    @property
    def positional(self) -> int:
        return sum(parameter.kind != "keyword" for parameter in self.parameters)

    def returns(self) -> list[ops.Box]:
        """The `box` of each `return`."""
        return [op for op in self.graph.body.walk() if isinstance(op, ops.Box)]

    def constants(self) -> Iterator[Stored]:
        offset = 0
        for value, shape in zip(self.graph.body.arguments[len(self.parameters) :], self.shapes, strict=True):
            yield (stored := Stored(value.array_type, shape, offset))
            offset = stored.end

    def description(self, objects: Sequence[Any]) -> dict[str, Any]:
        """What `binding.state_for` needs, as literals."""
        return {
            "name": self.graph.name,
            "parameters": [(x.name, x.kind, x.element.dtype.name, x.rank, x.default) for x in self.parameters],
            "arrays": [(x.type.element.dtype.name, x.shape, x.strides(), x.offset) for x in self.constants()],
            "objects": [tuple(x) if isinstance(x, Name) else x for x in objects],
        }


class Stored(NamedTuple):
    """Where a constant array is among a program's data."""

    type: ArrayType
    shape: tuple[int, ...]
    offset: int

    @property
    def end(self) -> int:
        size = math.prod(self.shape) * self.type.element.itemsize
        return self.offset + size + -size % ALIGNMENT

    def strides(self) -> tuple[int, ...]:
        order = self.type.order
        counts = (math.prod(self.shape[x] for x in order[order.index(axis) + 1 :]) for axis in range(len(order)))
        return tuple(count * self.type.element.itemsize for count in counts)

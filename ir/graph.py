"""Values, operations and regions: typed SSA with structured control flow."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import field
from typing import Any, NamedTuple

from jitfront.ir.records import dataclass
from jitfront.ir.types import ArrayType, ScalarType, Type

_serials = itertools.count()


def next_serial() -> int:
    """A number above that of every value made so far."""
    return next(_serials)


class Location(NamedTuple):
    file: str
    line: int


class Value:
    """A result of `op`, or (with no `op`) a region's argument. An integer always lies in `low..high`."""

    __slots__ = ("affine", "high", "low", "op", "serial", "type")

    def __init__(self, type: Type, op: Op | None = None) -> None:
        self.type = type
        self.op = op
        self.serial = next(_serials)
        self.low, self.high = (type.lowest, type.highest) if isinstance(type, ScalarType) else (0, 0)
        self.affine: Any = None  # kept by `ranges`

    @property
    def scalar_type(self) -> ScalarType:
        assert isinstance(self.type, ScalarType), self.type
        return self.type

    @property
    def array_type(self) -> ArrayType:
        assert isinstance(self.type, ArrayType), self.type
        return self.type

    def made_by(self, *names: str) -> Op | None:
        """The defining operation, if it has one of these names."""
        return self.op if self.op is not None and self.op.name in names else None

    def __repr__(self) -> str:
        return f"%{self.serial}: {self.type}"


class Constant(Value):
    """An operand that needs no definition. Equal constants are interchangeable.

    A scalar holds a Python bool, int, float or complex, already rounded to its type. An object holds any object.
    An array or list holds None: a placeholder that is passed along but never used.
    """

    __slots__ = ("key", "value")

    def __init__(self, type: Type, value: Any) -> None:
        self.type, self.op, self.serial, self.affine = type, None, -1, None
        self.value = value
        if isinstance(type, ScalarType) and type.kind in "biu":
            self.low = self.high = int(value)
            self.key: tuple[Type, Any] = type, value
        else:
            self.low = self.high = 0
            self.key = type, repr(value) if isinstance(type, ScalarType) else id(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"{self.value!r}: {self.type}"


@dataclass(eq=False)
class Region:
    """Operations that run in order; the last is a terminator. They see the values defined around and before them."""

    arguments: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)

    def walk(self) -> Iterator[Op]:
        """Every operation, each before those in its own region."""
        for op in self.ops:
            yield op
            if op.region is not None:
                yield from op.region.walk()


class Op:
    """One operation; `ops.py` says what each name means. `target` is the region that a jump leaves or restarts."""

    __slots__ = ("attributes", "location", "name", "operands", "region", "results", "target")

    def __init__(
        self,
        name: str,
        operands: Sequence[Value] = (),
        types: Sequence[Type] = (),
        attributes: dict[str, Any] | None = None,
        region: Region | None = None,
        target: Region | None = None,
        location: Location | None = None,
    ) -> None:
        self.name = name
        self.operands = list(operands)
        self.results = [Value(type, self) for type in types]
        self.attributes = attributes or {}
        self.region = region
        self.target = target
        self.location = location

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    def __repr__(self) -> str:
        return f"<{self.name} {self.operands} -> {self.results}>"


@dataclass(eq=False)
class Graph:
    """A function: its parameters are the arguments of `body`."""

    name: str
    body: Region

    def with_callees(self) -> list[Graph]:
        """This graph, then each that it calls, directly or not."""
        graphs = [self]
        for graph in graphs:
            for op in graph.body.walk():
                if op.name == "call" and op.attributes["function"] not in graphs:
                    graphs.append(op.attributes["function"])
        return graphs

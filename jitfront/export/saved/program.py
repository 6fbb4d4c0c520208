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
_LAPACK = {"solve": (2, 2, 2), "solve1": (1, 2, 1), "inv": (2, 2), "det": (0, 2), "slogdet": (1, 2)}
_LAPACK |= {"cholesky_lo": (2, 2), "cholesky_up": (2, 2)}
GUFUNCS = {PRODUCT: (2, 2, 2)} | {f"numpy.linalg._umath_linalg:{name}": ranks for name, ranks in _LAPACK.items()}
"""Those that a program may name, with the ranks of the output and the inputs. This is part of the file format."""

Holds = Any
"""What a parameter holds, as in a file. For a number or an array that is its shape in words, which only headers and
messages use. Otherwise it is a list: one of `binding.CONTAINERS`, the keys, and what is held at each."""


class Name(NamedTuple):
    """An object constant that `binding.resolve` makes. The others are None and str."""

    kind: str  # "error", "text" or "namedtuple"
    name: str

    @property
    def is_allowed(self) -> bool:
        if self.kind != "namedtuple":
            return self.name in (binding.ERRORS if self.kind == "error" else binding.TEXTS)
        try:
            return bool(binding.namedtuple_class(self.name))  # which takes only identifiers
        except (ValueError, SyntaxError):  # the latter for two that Python reads as one
            return False


class Parameter(NamedTuple):
    name: str
    kind: str  # one of `binding.KINDS`
    holds: Holds
    default: bool | int | float | None = None

    def leaves(self) -> list[Leaf]:
        def visit(holds: Holds, keys: tuple[str | int, ...], path: str) -> list[Leaf]:
            if isinstance(holds, str):
                return [Leaf(self.name, keys, path, holds)]
            steps = ((inner, (*keys, key), path + binding.subscript(holds[0], key)) for key, inner in zip(*holds[1:]))
            return [leaf for step in steps for leaf in visit(*step)]

        return visit(self.holds, (), "")


class Leaf(NamedTuple):
    """A number or array in an argument. Each is one input of the graph."""

    parameter: str
    keys: tuple[str | int, ...]
    path: str  # from the parameter, such as "[0]['bias']"
    shape: str

    @property
    def place(self) -> str:
        return f"{self.parameter!r}{self.path}"


class Input(NamedTuple):
    leaf: Leaf
    type: ScalarType | ArrayType

    @property
    def element(self) -> ScalarType:
        return self.type.element if isinstance(self.type, ArrayType) else self.type

    @property
    def rank(self) -> int | None:
        return self.type.rank if isinstance(self.type, ArrayType) else None


@dataclass(frozen=True)
class Program:
    """Its graph takes the inputs and then the constant arrays. Objects appear only in results and errors."""

    graph: Graph
    parameters: tuple[Parameter, ...]
    shapes: tuple[tuple[int, ...], ...]  # of the constant arrays
    data: bytes  # their elements, each array's padded to `ALIGNMENT`
    doc: str = ""
    parallel: bool = True
    fastmath: bool = False

    @property
    def inputs(self) -> list[Input]:
        leaves = (leaf for parameter in self.parameters for leaf in parameter.leaves())
        types = (x.type if isinstance(x.type, ArrayType) else x.scalar_type for x in self.graph.body.arguments)
        return list(map(Input, leaves, types))

    @property
    def positional(self) -> int:
        """How many positional arguments are the inputs as they are. No number is, if some are nested."""
        is_flat = all(isinstance(parameter.holds, str) for parameter in self.parameters)
        return sum(parameter.kind != "keyword" for parameter in self.parameters) if is_flat else -1

    def returns(self) -> list[ops.Box]:
        """The `box` of each `return`."""
        return [op for op in self.graph.body.walk() if isinstance(op, ops.Box)]

    def constants(self) -> Iterator[Stored]:
        offset = 0
        for value, shape in zip(self.graph.body.arguments[len(self.inputs) :], self.shapes, strict=True):
            yield (stored := Stored(value.array_type, shape, offset))
            offset = stored.end

    def description(self, objects: Sequence[Any]) -> dict[str, Any]:
        """What `binding.state_for` needs, as literals."""
        return {
            "name": self.graph.name,
            "parameters": list(map(tuple, self.parameters)),
            "inputs": [(x.leaf.place, x.element.dtype.name, x.rank) for x in self.inputs],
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

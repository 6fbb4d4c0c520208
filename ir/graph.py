"""Values, operations and regions: typed SSA with structured control flow."""

from __future__ import annotations

import builtins
import enum
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

from jitfront.ir.types import ArrayType, ScalarType, Type
from jitfront.records import NamedTuple, dataclass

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
        self.low, self.high = type.lowest, type.highest
        self.affine: Any = None  # kept by `ranges`

    @property
    def scalar_type(self) -> ScalarType:
        assert isinstance(self.type, ScalarType), self.type
        return self.type

    @property
    def array_type(self) -> ArrayType:
        assert isinstance(self.type, ArrayType), self.type
        return self.type

    def within(self, low: int, high: int) -> Self:
        """Set its range."""
        self.low, self.high = low, high
        return self

    def made_by(self, kind: builtins.type[SomeOp]) -> SomeOp | None:
        """The defining operation, if it is of this kind."""
        return self.op if isinstance(self.op, kind) else None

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


@dataclass(eq=False, repr=False)
class Region:
    """Operations that run in order; the last is a terminator. They see the values defined around and before them."""

    arguments: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)

    def __iter__(self) -> Iterator[Op]:
        return iter(self.ops)

    def walk(self) -> Iterator[Op]:
        return walk(self.ops)


def walk(ops: Iterable[Op]) -> Iterator[Op]:
    """Every operation, each before those in its own region."""
    pending = [iter(ops)]  # nested generators would take a step for each level
    while pending:
        for op in pending[-1]:
            yield op
            if op.region is not None:
                pending.append(iter(op.region.ops))
                break
        else:
            pending.pop()


class Effect(enum.Enum):
    PURE = enum.auto()  # depends on its operands alone: may be shared or dropped
    READS = enum.auto()  # reads memory, or makes something with an identity: may be dropped if unused
    WRITES = enum.auto()  # writes to the array or list that is its first operand
    PYTHON = enum.auto()  # may raise, and read or write any array that Python can reach
    CONTROL = enum.auto()  # has the effects of its region, or leaves the function
    TERMINATOR = enum.auto()


@dataclass_transform(eq_default=False)
class Op:
    """An operation. `ops.py` has a subclass for each kind, whose annotated fields are its constructor's parameters.

    A field is a view of the storage that all operations share, which generic code uses directly:

    - a `Value` is one of the `operands`, and a `Sequence[Value]` is all those that follow the single ones;
    - `body` is the `region`, and `target` is the region that a jump leaves or restarts;
    - any other field is one of the `attributes`. None is not stored.
    """

    name: str  # in the text form
    effect: ClassVar[Effect]
    inert: ClassVar[bool] = False
    """Whether it frees no object, runs no Python and lets no other thread run. Borrowed references outlast it."""
    fields: ClassVar[dict[str, str]] = {}  # each with its annotation
    _leading: ClassVar[int]
    _trailing: ClassVar[tuple[tuple[str, str], ...]]
    region: Region | None = None
    target: Region | None = None
    location: Location | None = None

    def __init_subclass__(cls, effect: Effect | None = None, inert: bool = False) -> None:
        cls.name = "".join(f"_{x.lower()}" if x.isupper() else x for x in cls.__name__).removeprefix("_")
        cls.fields = {**cls.fields, **cls.__annotations__}
        if effect is not None:
            cls.effect = effect
        cls.inert = inert or (cls.inert if effect is None else effect is Effect.PURE)
        singles = [field for field, annotation in cls.fields.items() if annotation == "Value"]
        # Most kinds list their operands first, and those need not be sorted from the other fields.
        kinds = list(cls.fields.values())
        cls._leading = len(singles) if kinds[: len(singles)] == ["Value"] * len(singles) else 0
        cls._trailing = tuple(cls.fields.items())[cls._leading :]
        for field_name, annotation in cls.fields.items():
            if annotation == "Value":
                setattr(cls, field_name, _operands_at(singles.index(field_name)))
            elif annotation == "Sequence[Value]":
                setattr(cls, field_name, _operands_at(slice(len(singles), None)))
            elif field_name == "body":
                setattr(cls, field_name, property(operator.attrgetter("region")))
            elif field_name != "target":
                setattr(cls, field_name, _attribute(field_name))

    def __init__(self, *positional: Any, **named: Any) -> None:
        if named:
            positional += tuple(map(named.get, list(self.fields)[len(positional) :]))
        self.operands: list[Value] = list(positional[: self._leading])
        self.results: list[Value] = []
        self.attributes: dict[str, Any] = {}
        if not self._trailing:
            return
        rest: Sequence[Value] = ()
        for (field_name, annotation), value in zip(self._trailing, positional[self._leading :]):
            if annotation == "Value":
                self.operands.append(value)
            elif annotation == "Sequence[Value]":
                rest = value
            elif field_name == "body":
                self.region = value
            elif field_name == "target":
                self.target = value
            elif value is not None:
                self.attributes[field_name] = value
        self.operands += rest

    @classmethod
    def from_parts(cls, operands: Sequence[Value], attributes: dict[str, Any]) -> Self:
        """For code that handles operations of any kind."""
        op = cls.__new__(cls)
        op.operands, op.results, op.attributes = list(operands), [], attributes
        return op

    def copy(self, operands: Sequence[Value], region: Region | None = None) -> Self:
        """The same operation on other operands, with no results or target yet."""
        op = object.__new__(type(self))
        op.operands, op.results, op.attributes = list(operands), [], self.attributes.copy()
        op.name, op.region = self.name, region
        return op

    def giving(self, *types: Type) -> Self:
        """Give it new results of these types."""
        self.results = [Value(types[0], self)] if len(types) == 1 else [Value(type, self) for type in types]
        return self

    def become(self, other: Op) -> None:
        """Change into another operation in place. The results and the location stay."""
        self.__class__, self.name = type(other), other.name
        self.operands, self.attributes = other.operands, other.attributes
        self.region, self.target = other.region, other.target

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    def __repr__(self) -> str:
        return f"<{self.name} {self.operands} -> {self.results}>"


SomeOp = TypeVar("SomeOp", bound=Op)


def _operands_at(place: int | slice) -> property:
    return property(lambda op: op.operands[place], lambda op, value: op.operands.__setitem__(place, value))


def _attribute(key: str) -> property:
    def assign(op: Op, value: Any) -> None:
        op.attributes[key] = value
        if value is None:
            del op.attributes[key]

    return property(lambda op: op.attributes.get(key), assign)


@dataclass(eq=False, repr=False)
class Graph:
    """A function: its parameters are the arguments of `body`."""

    name: str
    body: Region

    def with_callees(self) -> list[Graph]:
        """This graph, then each that it calls, directly or not."""
        graphs = [self]
        for graph in graphs:
            for op in graph.body.walk():
                if op.effect is Effect.PYTHON:
                    graphs += [x for x in op.attributes.values() if isinstance(x, Graph) and x not in graphs]
        return graphs

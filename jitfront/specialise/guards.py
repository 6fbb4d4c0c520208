"""What the guards at a graph's entry test, as data. The tests themselves are operations of the graph."""

from __future__ import annotations

import enum
from types import CodeType
from typing import Any

import numpy as np

from jitfront.records import NamedTuple
from jitfront.specialise.packages import is_standard, name_of
from jitfront.specialise.sources import Global, Source


@enum.unique
class Expects(enum.Enum):
    """A kind of guard. Its value has the words for its subject, for the test, and for the state that can change."""

    NUMBER = "{source}", "is any {state}", "{expected}"  # the name of its class
    INT = "{source}", "is the int {state}", "{expected}"
    SYMBOLIC_INT = "{source}", "is any int", "{expected}"  # what it was in the call that was compiled
    WIDE_INT = "{source}", "is {state}", "any int of up to {expected} bits"
    BIG_INT = "{source}", "is an int too large for native code", ""
    ARRAY = "{source}", "is {state}", "a {expected}"  # an `ArrayKind`
    ODD_ARRAY = "{source}", "is {state}", "an array of {expected} that only Python can take"
    FORMAT = "{source}", "holds {state}", "items of the format {expected!r}"
    SIGNATURE = "{source}", "fits the signature", ""
    VALUE = "{source}", "is {state}", "{expected!r:.60}"
    IDENTITY = "{source}", "is {state}", "{expected}"  # an `Identity`
    PRESENCE = "{source}", "is {state}", "{expected:s}"  # "present" or "absent"
    CLASS = "{source}", "is a {expected.name}", "a {expected}"  # the `Identity` of its class
    FIRST_ITEM = "the first item of {source}", "is {state}", "a {expected}"  # the name of its class
    FACT = "whether {source} {expected[0]}", "is {state}", "{expected[1]}"  # a predicate, as words, and its truth
    NO_OWN_ATTRIBUTE = "{source}", "has no {expected} of its own", ""
    COPY_APART = "the arrays of a copy", "are apart", ""
    ELEMENTS = "the elements of an array that it writes", "are {state}", "{expected}"  # "apart" or "overlapping"
    SPECIAL_ERRORS = "scipy.special.errstate", "{state}", "{expected} errors"  # "heeds" or "ignores"
    MEMORY_ORDER = "the memory order of an array made at line {line}", "is {state}", "the axis order {expected}"
    EINSUM_PLAN = "the plan of the einsum at line {line}", "is {state}", "the axis order {expected}"

    def __init__(self, subject: str, test: str, state: str) -> None:
        self.subject, self.test, self.state = subject, test, state


class ArrayKind(NamedTuple):
    dtype: np.dtype[Any]
    order: tuple[int, ...]
    dense: bool
    writeable: bool

    def __str__(self) -> str:
        rank = len(self.order)
        traits = ("" if self.writeable else "read-only ") + ("" if self.dense else "strided ")
        order = "" if self.order == tuple(range(rank)) else f" in the axis order {self.order}"
        return f"{traits}{rank}-d {self.dtype} array{order}"


class Identity(NamedTuple):
    """Stands for an object without keeping it alive."""

    name: str
    address: int | None = None
    """Tells apart those of the user's that share a name."""

    def __str__(self) -> str:
        return self.name if self.address is None else f"{self.name} at {self.address:#x}"


def identity(value: Any) -> Identity:
    """An instance of one of the user's classes is not asked for its name, since its `__getattr__` may do anything."""
    if type(value) is CodeType:
        return Identity(value.co_qualname, id(value))
    named = value if issubclass(type(value), type) or is_standard(str(type(value).__module__)) else type(value)
    return Identity(name_of(named), None if is_standard(str(getattr(named, "__module__", ""))) else id(value))


class EntryGuard(NamedTuple):
    kind: Expects
    source: Source | None = None
    expected: Any = None
    line: int = 0
    """Of the instruction that needs a guard with no source."""

    @property
    def subject(self) -> str:
        is_global = self.source is not None and isinstance(self.source.chain()[0], Global)
        source = f"global {self.source}" if is_global else self.source
        return self.kind.subject.format(source=source, line=self.line, expected=self.expected)

    @property
    def state(self) -> str:
        return self.kind.state.format(expected=self.expected)

    def __str__(self) -> str:
        return f"{self.subject} {self.kind.test.format(expected=self.expected, state=self.state)}"

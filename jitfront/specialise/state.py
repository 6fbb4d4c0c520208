"""The abstract state: where the interpreter is, and what the registers and the heap hold there."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import field
from typing import NamedTuple

from jitfront.frontend import protocol
from jitfront.frontend.cfg import CFG, Handler
from jitfront.frontend.structure import Structure
from jitfront.ir.graph import Region
from jitfront.ir.records import dataclass
from jitfront.specialise.values import Abstract, Site, Virtual, VirtualContainer

Registers = dict[str, Abstract]

Heap = dict[int, Virtual]

EVERYTHING = "*"
"""In `State.changed`: Python has run, and may have changed anything."""

DROPPED = ("dropped",)
"""In `State.changed`: an object may have been freed since the last instruction, and its finaliser may have run."""

USED_UP = Virtual(protocol.Unbound, ())
"""The heap's content for an iterator that a loop has taken over."""


@dataclass(eq=False)
class Activation:
    """One inlined call."""

    function: Abstract
    namespace: Abstract  # what globals are read through: a function of that module
    cfg: CFG
    structure: Structure
    caller: Position | None
    depth: int
    site: Site
    library: bool
    resumable: bool
    """Whether Python can take over here. If not, whatever is unsupported falls back in a caller."""
    held: tuple[VirtualContainer, ...]
    """What the callers refer to."""
    labels: dict[int, Label] = field(default_factory=dict)
    open_loops: dict[int, Label] = field(default_factory=dict)
    first_watched: dict[int, int] = field(default_factory=dict)
    """For each open loop that is not unrolled: where in `Context.watched` its iteration begins."""
    line_start: tuple[int, int] = (0, 0)
    """The current line, and where in `Context.watched` that begins."""
    flags: set[str] = field(default_factory=set)
    """The variables that were set inside a loop, by a line that read from outside objects."""
    padded: set[Handler] = field(default_factory=set)
    """The handlers that a landing pad leads to or through."""
    on_yield: Callable[[Abstract], None] | None = None
    start: State | None = None
    """The state in which it was entered."""
    inlined_iterators: list[str] = field(default_factory=list)
    """Of the loops over generators that it is in. Python cannot go on with those, so it is not resumable there."""

    def __post_init__(self) -> None:
        self.direct = self.resumable  # whether Python can at least throw an exception into it

    @property
    def is_atomic(self) -> bool:
        """Whether all of it runs within one of the user's instructions. A generator's consumer runs in between."""
        return self.library and not self.on_yield


class Position(NamedTuple):
    activation: Activation
    block: int
    step: int
    registers: Registers
    line: int

    def chain(self) -> Iterator[Position]:
        """This position and those of its callers, innermost first."""
        position: Position | None = self
        while position is not None:
            yield position
            position = position.activation.caller


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A point with no side effect between it and now, from which Python can take over."""

    position: Position
    heap: Heap
    serial: int
    is_callers: bool = False
    """Whether it stands for the snapshot that the caller of this outlined function has."""


class State(NamedTuple):
    """What differs from one path through the code to another. Its dicts are replaced, never changed."""

    registers: Registers
    heap: Heap
    changed: frozenset[Hashable]
    """The names and keys in outside objects that may no longer hold what they did at the entry."""
    snapshot: Snapshot | None


@dataclass(eq=False)
class Label:
    region: Region
    repeats: bool = False


class Edge(NamedTuple):
    """A jump whose operation is added once the label's other edges are known."""

    label: Label
    source: Region
    state: State

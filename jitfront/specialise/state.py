"""The abstract state: where the interpreter is, and what the registers and the heap hold there."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jitfront.frontend import protocol
from jitfront.frontend.cfg import CFG, Handler
from jitfront.frontend.structure import Structure
from jitfront.ir.graph import Region
from jitfront.specialise.values import Abstract, Site, Virtual, VirtualContainer, make_tuple, parts, substitute

Registers = dict[str, Abstract]

Heap = dict[int, Virtual]

EVERYTHING = "*"
"""In `State.changed`: Python has run, and may have changed anything."""

DROPPED = ("dropped",)
"""In `State.changed`: an object may have been freed since the last instruction, and its finaliser may have run."""

USED_UP = Virtual(protocol.Unbound, ())
"""The heap's content for an iterator that a loop has consumed."""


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
    """Whether Python can resume here. If not, whatever is unsupported falls back in a caller."""
    held: tuple[VirtualContainer, ...]
    """The containers that the callers refer to, which must stay in the heap."""
    labels: dict[int, Label] = field(default_factory=dict)  # by the block that follows each
    open_loops: dict[int, Label] = field(default_factory=dict)  # by their heads
    first_watched: dict[int, int] = field(default_factory=dict)
    """For each open loop that is not unrolled: where in `Context.watched` its iteration begins."""
    line_start: tuple[int, int] = (0, 0)
    """The current line, and where in `Context.watched` that begins."""
    flags: set[str] = field(default_factory=set)
    """The variables that were set inside a loop, by a line that read from outside objects."""
    padded: set[Handler] = field(default_factory=set)
    """The handlers that a landing pad leads to or through."""
    on_yield: Callable[[Abstract], None] | None = None  # for a generator: interprets the body of its consumer's loop
    start: State | None = None
    """The state in which it was entered."""
    inlined_iterators: list[str] = field(default_factory=list)
    """The iterator registers of its open loops over inlined generators. It is not resumable inside those."""

    def __post_init__(self) -> None:
        self.takes_errors = self.resumable  # even inside those loops, Python can throw an exception into it

    @property
    def is_atomic(self) -> bool:
        """Whether all of it runs within one of the user's instructions. A generator's consumer runs in between."""
        return self.library and not self.on_yield


class Position(NamedTuple):
    """An instruction, with the registers before it."""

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


@dataclass(eq=False)
class Snapshot:
    """An earlier state from which Python can resume, since there has been no side effect in between."""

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
    """The names and keys in external objects that may no longer hold what they did at the entry."""
    snapshot: Snapshot | None


@dataclass(eq=False)
class Label:
    region: Region
    repeats: bool = False


class PendingJump(NamedTuple):
    """A jump whose operation is added once the label's other edges are known."""

    label: Label
    source: Region
    state: State


@dataclass(frozen=True)
class HeapNode:
    """The maker of a `Virtual` that stands for a container, so that a state can be joined as one tree of values.

    Containers are numbered in the order in which they are reached, so two states agree if their references have the
    same structure. The first mention of each holds its content as its item.
    """

    number: int
    ref: VirtualContainer = field(compare=False)

    def __call__(self, *content: Any) -> Any:
        raise AssertionError("a heap node is never materialised")


def as_tree(roots: Sequence[Abstract], heap: Heap) -> Virtual:
    """The roots, with each heap object that they reach written out where it is first met."""
    nodes: dict[int, HeapNode] = {}

    def expand(value: Abstract) -> Abstract:
        if not isinstance(value, VirtualContainer):
            return value
        if value.number in nodes:
            return Virtual(nodes[value.number], ())
        node = nodes[value.number] = HeapNode(len(nodes), value)
        return Virtual(node, (substitute(heap[value.number], expand),))

    return make_tuple([substitute(root, expand) for root in roots])


def from_tree(
    tree: Abstract, ref_at: Callable[[HeapNode], VirtualContainer] = lambda node: node.ref
) -> tuple[tuple[Abstract, ...], Heap]:
    """The inverse of `as_tree`."""
    heap: Heap = {}

    def collapse(value: Abstract) -> Abstract:
        if not isinstance(value, Virtual):
            return value
        items = tuple(map(collapse, value.items))
        if not isinstance(value.maker, HeapNode):
            return value.with_items(items)
        ref = ref_at(value.maker)
        for content in items:
            assert isinstance(content, Virtual)
            heap[ref.number] = USED_UP if content == USED_UP else content
        return ref

    roots = collapse(tree)
    assert isinstance(roots, Virtual)
    return roots.items, heap


def refs_in(tree: Abstract) -> tuple[VirtualContainer, ...]:
    """The tree's heap objects, in the order of their numbers."""
    makers = (part.maker for part in parts(tree) if isinstance(part, Virtual) and part.items)
    return tuple(maker.ref for maker in makers if isinstance(maker, HeapNode))

"""The abstract state: where the interpreter is, and what the registers and the heap hold there."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import field
from functools import cached_property, partial
from types import CodeType
from typing import Any

from jitfront.frontend import protocol
from jitfront.frontend.cfg import CFG, BasicBlock, Handler
from jitfront.frontend.read import Form
from jitfront.frontend.structure import structure_of
from jitfront.ir.graph import Location, Op, Region
from jitfront.records import NamedTuple, dataclass
from jitfront.specialise.values import (
    Abstract,
    Const,
    Site,
    Virtual,
    VirtualContainer,
    children,
    make_tuple,
    parts,
    refs_held,
    substitute,
)

Registers = dict[str, Abstract]

Heap = dict[int, Virtual]

EVERYTHING = "*"
"""In `State.changed`: Python has run, and may have changed anything."""

DROPPED = ("dropped",)
"""In `State.changed`: an object may have been freed since the last instruction, and its finaliser may have run."""

USED_UP = Virtual(protocol.Unbound, ())
"""The heap's content for an iterator that a loop has consumed."""


class _Overriding:
    """A class, since a generator takes several times as long to enter and leave."""

    __slots__ = ("owner", "values")

    def __init__(self, owner: object, **values: object) -> None:
        self.owner, self.values = owner, values

    def __enter__(self) -> None:
        for name, value in self.values.items():
            self.values[name] = getattr(self.owner, name)
            setattr(self.owner, name, value)

    def __exit__(self, *_: object) -> None:
        self.__enter__()


overriding = _Overriding
"""`with overriding(owner, name=value)` sets attributes for the length of a block, however that ends."""


class Activation:
    """One inlined call."""

    start: State  # in which it was entered

    def __init__(
        self, function: Abstract, home: Abstract, cfg: CFG, site: Site, caller: Position | None, direct: bool
    ) -> None:
        self.function, self.cfg, self.code, self.site, self.caller = function, cfg, cfg.code, site, caller
        self.structure = structure_of(cfg)
        self.namespace = home  # what globals are read through
        self.library = isinstance(self.namespace, Const)
        self.depth: int = caller.activation.depth + 1 if caller else 1
        self.is_generator = bool(self.code.co_flags & inspect.CO_GENERATOR)
        is_plain_call = direct and not (self.library or self.is_generator)
        self.resumable: bool = is_plain_call and (caller is None or caller.activation.resumable)
        """Whether Python can resume here. If not, whatever is unsupported falls back in a caller."""
        self.exits_only = False
        """Whether Python can take over at a side exit all the same: in a generator, and in what that calls."""
        self.form: Form | None = None  # how its CFG was read, unless as the user's function is
        self.inlined_iterators: list[str] = []
        """The iterator registers of its open loops over generators that cannot resume. Nor can it inside those."""
        self.takes_errors = self.resumable  # even there, Python can throw an exception into it
        self.is_decoded = False  # whether its blocks are run as `predecoding.py` prepares them
        self.labels: dict[int, Label] = {}  # by the block that follows each
        self.open_loops: dict[int, Label] = {}  # by their heads
        self.padded: set[Handler] = set()  # the handlers that a landing pad leads to or through
        self.on_yield: Callable[[Abstract], None] | None = None  # for a generator: interprets its consumer's loop body
        # For `watching.py`, with places in `Context.watched`:
        self.first_watched: dict[int, int] = {}  # where the iteration of each open loop begins, unless it is unrolled
        self.line_start = 0, 0  # the current line, and where that begins
        self.flags: set[str] = set()  # the variables set inside a loop, by a line that read from outside objects

    @cached_property
    def held(self) -> tuple[VirtualContainer, ...]:
        """What the callers refer to, which must stay in the heap."""
        if self.caller is None:
            return ()
        in_hand = refs_held((self.function, *self.caller.registers.values()))
        return tuple(dict.fromkeys([*self.caller.activation.held, *in_hand]))

    @property
    def takes_snapshots(self) -> bool:
        return self.resumable or self.exits_only

    @property
    def is_atomic(self) -> bool:
        """Whether all of it runs within one of the user's instructions. A generator's consumer runs in between."""
        return self.library and not (self.on_yield or self.exits_only)


class Position(NamedTuple):
    """An instruction, with the registers before it."""

    activation: Activation
    block: int
    step: int
    registers: Registers
    line: int

    @property
    def code(self) -> CodeType:
        return self.activation.code

    @property
    def basic_block(self) -> BasicBlock:
        return self.activation.cfg.blocks[self.block]

    @property
    def location(self) -> Location:
        return Location(self.code.co_filename, self.line)

    def chain(self) -> Iterator[Position]:
        """This position and those of its callers, innermost first."""
        position: Position | None = self
        while position is not None:
            yield position
            position = position.activation.caller


@dataclass(eq=False, repr=False)
class Snapshot:
    """An earlier state from which Python can resume, since there has been no side effect in between."""

    position: Position
    heap: Heap
    serial: int
    is_callers: bool = False
    """Whether it stands for the snapshot that the caller of this outlined function has."""
    exit: Sequence[Op] = ()
    """The operations of a side exit from it, without feedback. Its other exits are copies of these."""


class State(NamedTuple):
    """What differs from one path through the code to another. Its dicts are replaced, never changed."""

    registers: Registers
    heap: Heap
    changed: frozenset[Hashable]
    """The names and keys in external objects that may no longer hold what they did at the entry."""
    snapshot: Snapshot | None


@dataclass(eq=False, repr=False)
class Label:
    """A `block` or loop of the IR that jumps can go to."""

    region: Region
    repeats: bool = False


class PendingJump(NamedTuple):
    """A jump whose operation is added once the label's other edges are known."""

    label: Label
    source: Region
    state: State


@dataclass(frozen=True, repr=False)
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
    expand = partial(_expand, heap, {})
    return make_tuple([substitute(root, expand) for root in roots])


def _expand(heap: Heap, nodes: dict[int, HeapNode], value: Abstract) -> Abstract:
    if not isinstance(value, VirtualContainer):
        return value
    if value.number in nodes:
        return Virtual(nodes[value.number], ())
    node = nodes[value.number] = HeapNode(len(nodes), value)
    return Virtual(node, (substitute(heap[value.number], partial(_expand, heap, nodes)),))


def from_tree(
    tree: Abstract, ref_at: Callable[[HeapNode], VirtualContainer] = lambda node: node.ref
) -> tuple[tuple[Abstract, ...], Heap]:
    """The inverse of `as_tree`."""
    heap: Heap = {}
    return children(_collapse(heap, ref_at, tree)), heap


def _collapse(heap: Heap, ref_at: Callable[[HeapNode], VirtualContainer], value: Abstract) -> Abstract:
    if not isinstance(value, Virtual):
        return value
    items = tuple(map(partial(_collapse, heap, ref_at), value.items))
    if not isinstance(value.maker, HeapNode):
        return value.with_items(items)
    ref = ref_at(value.maker)
    for content in items:
        assert isinstance(content, Virtual)
        heap[ref.number] = USED_UP if content == USED_UP else content
    return ref


def refs_in(tree: Abstract) -> tuple[VirtualContainer, ...]:
    """The tree's heap objects, in the order of their numbers."""
    makers = (part.maker for part in parts(tree) if isinstance(part, Virtual) and part.items)
    return tuple(maker.ref for maker in makers if isinstance(maker, HeapNode))

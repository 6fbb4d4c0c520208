"""The state of one attempt at specialising.

It refers to the call's arguments. So neither it nor an abstract value may get into a cycle of references, as by way of
a recursive closure: the arguments would outlive the call.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import field
from types import CodeType
from typing import Any, NoReturn, Protocol

from jitfront.diagnostics.reasons import Diagnostic, Reason
from jitfront.ir import ops
from jitfront.ir.arrays import underlying
from jitfront.ir.builder import Scope
from jitfront.ir.graph import Constant, Graph, Location, Op, Region, Value
from jitfront.records import NamedTuple, dataclass
from jitfront.specialise.aborts import GiveUp, NeedsProfile, Restart, Unsupported
from jitfront.specialise.builders import BodyBuilder, CheckingBuilder, Checks, EntryBuilder
from jitfront.specialise.decisions import Decisions, Layout, Verdict
from jitfront.specialise.makers import caught_error, frozen
from jitfront.specialise.policy import History, Policy
from jitfront.specialise.sources import Source
from jitfront.specialise.state import USED_UP, Activation, Heap, PendingJump, Position, Registers, State, overriding
from jitfront.specialise.stores import Accesses, Assumptions
from jitfront.specialise.values import (
    Abstract,
    Array,
    NativeList,
    NativeRecord,
    Scalar,
    Site,
    Text,
    Virtual,
    VirtualContainer,
    concrete,
    is_data,
    made_by,
    parts,
)

# What `History.refuted` may hold.
FINALISERS = "no write frees an object whose finaliser runs Python code"
SIZES = "an array that turns up while the code runs has the sizes that it had before"
FILTERS = "the call does not make floating-point warnings matter"

BATCH = "vmap"
"""In `Context.transforms`, where all else is a derivative."""

MAX_STEPS = 200_000
"""Instructions interpreted in one attempt, which bounds the size of a graph."""

_MAX_RETRIES = 200

# Prices in the unit of `Context.spend`, fitted to the time that 26 programs took to specialise.
WORK_PER_STEP, WORK_PER_DECODED_STEP = 2.3, 0.4  # for each instruction interpreted
WORK_PER_DECODING = 1.7  # for each of the library's that is read
WORK_PER_JOINED = 5  # for each path that meets others, and for each few registers that it brings
_WORK_PER_APPEND, _WORK_PER_REACHED = 0.8, 0.25  # for each operation emitted, and each value walked

_SHARE_UNOBSERVED = 1 / 5  # of the budget, past which code that works on Python's objects is observed first
_SHARE_WITH_FALLBACKS = 1 / 4  # likewise if its fallbacks change nothing, as a print does
_ALLOCATIONS = (ops.Alloc, ops.Map, ops.ListNew, ops.RecordNew, ops.Box)


class Fallback(NamedTuple):
    """A place that runs in Python."""

    file: str
    line: int
    why: Diagnostic

    @property
    def reason(self) -> str:
        return str(self.why)

    @property
    def code(self) -> str:
        return self.why.code

    @property
    def hint(self) -> str:
        return self.why.hint


class Summary(NamedTuple):
    """What a call of an outlined function does."""

    result: Abstract | None = None  # the template of the shared heap and the result, if it ever returns
    changed: frozenset[Hashable] = frozenset()
    writes: bool = False
    exits: bool = False
    runs_python: bool = False
    touched: frozenset[int] = frozenset()  # the places of the shared containers that it may change


class Returned(NamedTuple):
    """How an outlined function ends, in its own values."""

    value: Abstract
    heap: Heap  # the containers that it has made or changed
    untouched: list[bool]  # for each that it shares with its callers


class Logs(NamedTuple):
    """What building an outlined function has added to those of the `Context`."""

    ledger: list[tuple[Position, Region, int]]
    reached: dict[Location, CodeType]
    layout_uses: list[tuple[Layout, Op | None]]


@dataclass(eq=False, repr=False)
class Outlined:
    """A function with a graph of its own, which is called rather than inlined."""

    signature: Hashable
    graph: Graph
    parameters: Abstract
    """The template of the function, its arguments and the heap that they reach."""
    changed: frozenset[Hashable]
    """`State.changed` at its entry."""
    resumable: bool
    under_handler: bool
    remedy: tuple[Verdict, CodeType] | None = None
    """For a helper that could be inlined: what to decide if calling it gets in the way."""
    summary: Summary = field(default_factory=Summary)
    shared: tuple[VirtualContainer, ...] = ()
    """What its callers can see of its heap."""
    callees: dict[Outlined, None] = field(default_factory=dict)
    uses: set[Hashable] = field(default_factory=set)
    """As for `Context.note_use`, with those of its callees."""
    logs: Logs | None = None
    """Once it is built, unless it falls back. It then outlasts the code around its first call."""
    is_outdated: bool = False
    calls_left: Value = field(init=False)
    end: Returned | None = None
    is_called: bool = False
    has_exit: bool = False
    has_raise: bool = False
    recurses: bool = False  # or calls a function that does
    watched: Sequence[Watched | Stop] = ()
    first_watched: int = 0
    assumptions: Assumptions | None = None
    """None while it is being built."""
    changed_in_calls: frozenset[Hashable] = frozenset()
    """`State.changed` at its recursive calls."""

    def with_callees(self) -> list[Outlined]:
        found = [self]
        for each in found:
            found += (callee for callee in each.callees if callee not in found)
        return found


def _is_reusable(outline: Outlined) -> bool:
    return outline.logs is not None and not outline.is_outdated


class Watched(NamedTuple):
    """Something that the code reads from an external object, and has taken from the function's entry."""

    kind: str  # as for the operation `read`, or "length"
    holder: Value
    key: Value
    found: Value


class Stop(enum.Enum):
    """A branch that depends on nothing but such reads and constants, and may end the work around it."""

    EXIT = enum.auto()
    RAISE = enum.auto()


class Mark(NamedTuple):
    """A point to which `Context.rewind` can go back: mostly the lengths of what only grows."""

    builders: list[tuple[Region, int, Scope]]
    edges: int
    fallbacks: int
    outlines: int
    uses: int
    reached: int
    watched: int
    ledger: int
    layout_uses: int
    progress: tuple[int, int]
    state: State
    unchecked: tuple[tuple[Op, Checks], ...]


class Interceptor(Protocol):
    """Gives a meaning to the calls on a kind of value that the library does not know, such as tensors."""

    def call(
        self, ctx: Context, function: Abstract, arguments: Sequence[Abstract], keywords: Registers, direct: bool
    ) -> Abstract | None:
        """It sees every call first. None leaves that its usual meaning."""

    def template_of(self, example: Any) -> Abstract | None:
        """For one of its values that is read at run time."""

    def needs_items(self, ctx: Context, sequence: Abstract) -> bool:
        """Whether a loop over this has to be unrolled."""

    def enter_loop(self) -> None:
        """Before each loop that stays one, apart from those inside one instruction."""

    def can_resume(self) -> bool:
        """False while Python could not take over from here. Tests that can wait then do."""

    def finish(self, ctx: Context, body: Region) -> None:
        """Once the whole function has been interpreted."""


class Context:
    """What the interpreter and the library's rules share. `b` builds the body, and `entry` the guards."""

    position: Position
    # The ways back into the interpreter, for the code that it calls.
    run_call: Callable[[Context, Abstract, Sequence[Abstract], Registers, bool], Abstract]
    run_inlined: Callable[[Context, Activation, Registers], Abstract]

    def __init__(
        self, entry: Region, policy: Policy, history: History, decisions: Decisions, checks_floats: bool
    ) -> None:
        self.policy, self.history, self.decisions, self.checks_floats = policy, history, decisions, checks_floats
        self.entry = EntryBuilder(entry, decisions.provenance)
        self.b = self.new_builder(Region())
        self.state = State({}, {}, frozenset(), None)
        self.edges: list[PendingJump] = []
        self.fallbacks: list[Fallback] = []
        self.iterations: tuple[int, ...] = ()  # of the unrolled loops around here
        self.short_loop: Site | None = None  # the innermost loop around here that could be unrolled
        self.origins: dict[Value, Hashable] = {}  # the loop to unroll, or the source to pin, to make each constant
        self.examples: dict[Value, Any] = {}  # the array that each `unbox` at the entry gives in this call
        self.accesses = Accesses()
        self.learning = False  # whether the code reports the types of objects when it runs
        self.must_be_native = False  # whether it holds a gradient, which cannot be left to Python
        self.read_from_bytecode: set[str] = set()
        self.reached: dict[Location, CodeType] = {}
        self.watched: list[Watched | Stop] = []  # in the order of the code
        self.holds_finalisers = False  # whether it has read an instance of a class with a `__del__`
        self.makes_finalisers = False  # whether it has called such a class
        self.outlines: list[Outlined] = []
        self.open_outlines: tuple[Outlined, ...] = ()  # those being built, outermost first
        self.revalidations = 0  # how often code has picked up after Python
        self.must_revalidate = False  # whether an outlined function has just run Python
        self.shown: tuple[Abstract, ...] = ()  # the operands of the latest call to Python, which may have changed them
        self.unrolled_calls = 0  # recursive calls that were inlined
        self.dialect: Callable[[Context, Abstract, Sequence[Abstract]], Abstract | None] | None = None
        """Inside a helper of Numba's: gives the result of a call that means something else there."""
        self.interceptor: Interceptor | None = decisions.interceptor() if decisions.interceptor else None
        self.mapping = False  # whether this is inside the function of a `map`
        self.being_sorted: tuple[Abstract, ...] = ()  # the lists whose key functions this is inside
        self.transforms: tuple[Hashable, ...] = ()  # see `transformed_by`; the outermost first
        self.finishers: dict[Callable[[Region], None], None] = {}  # they edit the finished graphs, in order
        self.decoded: dict[Hashable, list[Any]] = {}  # the steps of each block of the library that has been run
        self.forking_loops: set[object] = set()  # the library's loops that `straight_paths.py` could not follow
        self.argument_guards: tuple[int, int] | None = None  # the entry's operations and guards for the arguments
        self.layouts: dict[Site, Layout] = {}  # the latest of each
        self.layout_uses: list[tuple[Layout, Op | None]] = []  # each with an operation on such a record
        self.steps = 0
        self.work = 0.0  # see `spend`; it includes earlier attempts
        self.ledger: list[tuple[Position, Region, int]] = []  # where the code of each user's instruction begins
        self.user_steps = 0  # how many of the user's instructions have been begun
        self._numbers = itertools.count()
        self._first_uses: dict[Hashable, int] = {}
        self._retries = 0

    def call(self, function: Abstract, /, *arguments: Abstract, **keywords: Abstract) -> Abstract:
        """A call from inside a library rule."""
        return self.run_call(self, function, arguments, keywords, False)

    def new_builder(self, region: Region) -> BodyBuilder:
        return CheckingBuilder(region) if self.checks_floats else BodyBuilder(region)

    @contextmanager
    def transformed_by(self, transform: Hashable) -> Iterator[Region]:
        """Build a region apart, which the caller will transform and then add to the graph.

        Python cannot resume in the middle of transformed code, so `has_python` is false inside. The region also has no
        outlined calls, no identities of objects and no tests for floating-point errors.
        """
        self.b.flush()
        with overriding(self, transforms=(*self.transforms, transform)), overriding(self.b, checks=None):
            with self.b.inside(Region()) as region:
                yield region

    @property
    def outline(self) -> Outlined | None:
        """The outlined function that the code here belongs to."""
        return self.open_outlines[-1] if self.open_outlines else None

    @property
    def site(self) -> Site:
        return self.position.activation.site, self.position.block, self.position.step, self.iterations

    def user_positions(self) -> list[Position]:
        return [position for position in self.position.chain() if not position.activation.library]

    def location(self) -> Location:
        return self.user_positions()[0].location

    def spend(self, work: float) -> None:
        """A unit takes about 25 µs. The count depends on nothing but the program, so neither do results."""
        work += _WORK_PER_APPEND * (self.b.appended + self.entry.appended)
        self.b.appended = self.entry.appended = 0
        if self.transforms:  # giving up would save nothing, since a derivative is compiled in any case
            return
        self.work += work
        if (budget := self.policy.budget) is None or self.work <= budget * _SHARE_UNOBSERVED:
            return
        if self.policy.may_observe and not self.must_be_native and self._seems_to_need_profile(budget):
            raise NeedsProfile
        if self.work > budget:
            raise GiveUp(Reason.OVER_BUDGET())

    def _seems_to_need_profile(self, budget: int) -> bool:
        """Code that works on objects is likely to in the end. Finding that out late would leave no budget."""
        if self.state.changed or (self.layout_uses and self.open_outlines):
            return True
        return bool(self.fallbacks) and self.work > budget * _SHARE_WITH_FALLBACKS

    def count_steps(self, steps: int, price: float) -> None:
        self.steps += steps
        self.spend(steps * price)
        if self.steps > MAX_STEPS:
            raise GiveUp(Reason.TOO_LARGE("a function", MAX_STEPS, "steps"))

    def set_registers(self, registers: Registers) -> None:
        _, heap, changed, snapshot = self.state
        self.state = State(registers, heap, changed, snapshot)

    def note_changes(self, *subjects: Hashable) -> None:
        self.state = self.state._replace(changed=self.state.changed.union(subjects))

    def forget_changes(self, *subjects: Hashable) -> None:
        self.state = self.state._replace(changed=self.state.changed.difference(subjects))

    def array(self, value: Value) -> Array:
        return Array(value, tuple(self.b.shape(value)))

    # Trying again

    def mark(self) -> Mark:
        b, entry = self.b, self.entry
        builders = [(b.region, len(b.region.ops), b.scope()), (entry.region, len(entry.region.ops), entry.scope())]
        counts = len(self.edges), len(self.fallbacks), len(self.outlines), len(self._first_uses)
        logs = len(self.reached), len(self.watched), len(self.ledger), len(self.layout_uses)
        progress = self.steps, self.unrolled_calls
        return Mark(builders, *counts, *logs, progress, self.state, self.b.unchecked)

    def rewind(self, mark: Mark, keeps_outlines: bool = False) -> None:
        """The functions that have been outlined since need the entry as it is, even with guards that nothing needs."""
        later = self.outlines[mark.outlines :]
        kept = [x for x in later if all(map(_is_reusable, x.with_callees()))] if keeps_outlines else []
        self.outlines[mark.outlines :] = kept
        for builder, (region, length, scope) in zip((self.b,) if kept else (self.b, self.entry), mark.builders):
            builder.region = region
            if builder is self.entry:
                self.entry.values.difference_update(x for op in region.ops[length:] for x in op.results)
            del region.ops[length:]
            builder.forget_after(scope)
        del self.edges[mark.edges :], self.fallbacks[mark.fallbacks :]
        del self.watched[mark.watched :], self.ledger[mark.ledger :], self.layout_uses[mark.layout_uses :]
        while len(self.reached) > mark.reached:
            self.reached.popitem()
        self.state, self.shown, self.b.unchecked = mark.state, (), mark.unchecked

    def constant(self, value: Abstract, what: str) -> Any:
        """The value itself, which is needed now. Unrolls loops and pins ints if that makes it known."""
        if is_data(value):
            return concrete(value)
        pending = [part.value for part in parts(value) if isinstance(part, Scalar | Text)]
        is_text = any(isinstance(part, Text) for part in parts(value))
        causes, seen = set(), set()
        while pending:
            if (needed := pending.pop()) in seen or isinstance(needed, Constant):
                continue
            seen.add(needed)
            if needed in self.origins:
                causes.add(self.origins[needed])
            elif needed.op and needed.op.operands and not needed.op.region and not isinstance(needed.op, ops.Unbox):
                pending.extend(needed.op.operands)
            else:
                causes.clear()
                break
        if is_text and any(isinstance(cause, Source) for cause in causes):
            causes.clear()  # text from an int that changes is data, and would be compiled for each value
        self.fix(causes, Reason.NOT_CONSTANT(what, value))

    def fix(self, causes: set[Hashable], otherwise: Diagnostic) -> NoReturn:
        """Restart with these loops unrolled and these sources pinned, unless they are already."""
        if causes <= self.decisions.fixed:
            raise Unsupported(otherwise)
        self.decisions.fixed |= causes
        self.decisions.loop_heads.clear()  # what changed in a loop may now be constant
        if any(loops & causes for loops in self.decisions.list_loops.values()):  # lengths may now be constant
            for table in (self.decisions.list_items, self.decisions.merged_lists, self.decisions.list_loops):
                table.clear()
        raise Restart

    def has(self, verdict: Verdict, subject: Hashable = None) -> bool:
        return (verdict, subject) in self.decisions.fixed

    def decide(self, verdict: Verdict, subject: Hashable = None) -> NoReturn:
        if self.has(verdict, subject):
            raise Unsupported(Reason.CONSTRUCT("this use of an exception or of recursion"))
        self.decisions.fixed.add((verdict, subject))
        raise Restart(subject)

    def note_use(self, subject: Hashable) -> None:
        """Code now depends on what is decided for a site that makes containers, or for a function's code."""
        self._first_uses.setdefault(subject, len(self._first_uses))
        for outline in self.open_outlines:
            outline.uses.add(subject)

    def retry_from(self, mark: Mark, restart: Restart) -> bool:
        """Rewind, if nothing before the mark depends on what has changed."""
        first = min((self._first_uses.get(subject, -1) for subject in restart.subjects), default=-1)
        if first < mark.uses or self._retries == _MAX_RETRIES:
            return False
        self._retries += 1
        for outline in self.outlines:
            outline.is_outdated |= not outline.uses.isdisjoint(restart.subjects) and outline not in self.open_outlines
        self.rewind(mark, keeps_outlines=True)
        self.steps, self.unrolled_calls = mark.progress
        while len(self._first_uses) > mark.uses:
            self._first_uses.popitem()
        return True

    # The heap

    def new_number(self) -> int:
        return next(self._numbers)

    def allocate(self, cls: type, content: Virtual, site: Site) -> VirtualContainer:
        self.note_use(site)
        ref = VirtualContainer(self.new_number(), site, cls)
        self.update(ref, content)
        return ref

    def content(self, ref: VirtualContainer) -> Virtual:
        if (content := self.state.heap[ref.number]) is USED_UP:
            self.escape([ref])
        return content

    def update(self, ref: VirtualContainer, content: Virtual) -> None:
        registers, heap, changed, snapshot = self.state
        self.state = State(registers, {**heap, ref.number: content}, changed, snapshot)

    def reachable(self, values: Sequence[Abstract], heap: Heap | None = None) -> list[Abstract]:
        """Everything in the values, through the heap too. A `VirtualContainer` comes once per reference to it."""
        heap = self.state.heap if heap is None else heap
        found, pending, entered = [], list(values), set()
        while pending:
            for part in parts(pending.pop()):
                found.append(part)
                if isinstance(part, VirtualContainer) and part.number not in entered:
                    entered.add(part.number)
                    pending.append(heap[part.number])
        self.work += _WORK_PER_REACHED * len(found)
        return found

    def escape(self, values: Sequence[Abstract]) -> None:
        """Make real objects of any containers in the values, from their creation on."""
        reached = self.decisions.held_by(self.reachable(values))
        if any(made_by(part, caught_error) for part in reached):
            self.decide(Verdict.HANDLE_IN_PYTHON)
        sites = {part.site for part in reached if isinstance(part, VirtualContainer | NativeList | NativeRecord)}
        sites -= {
            getattr(part.items[0], "site", None) for part in reached if made_by(part, frozen)
        }  # Python gets a copy
        if not sites <= self.decisions.escaped:
            self.decisions.escaped |= sites
            raise Restart(*sites, *self.decisions.forget_templates_with(sites))
        if sites:
            raise Unsupported(Reason.SEEN_BY_PYTHON("a container"))

    def side_effect(self, target: Value | None = None) -> None:
        """A write ends the snapshot, as Python must not redo it, unless its target was made after the snapshot."""
        if (snapshot := self.state.snapshot) is None:
            return
        self.b.flush()
        root = underlying(target) if target is not None else None
        is_fresh = root and root.serial >= snapshot.serial and isinstance(root.op, _ALLOCATIONS)
        if not is_fresh:
            self.state = self.state._replace(snapshot=None)


def has_python(ctx: Context) -> bool:
    """Not so in a saved graph, an ahead-of-time build or transformed code, where a side exit is an error."""
    return not ctx.policy.standalone and not ctx.transforms


def never_resumes(ctx: Context) -> bool:
    """Inside a derivative a side exit raises, or starts the call again. An interceptor's exits are real."""
    return not ctx.interceptor and any(transform is not BATCH for transform in ctx.transforms)


def is_final(ctx: Context) -> bool:
    """Whether no derivative will be taken of the code that is being built. Of a saved graph one may be."""
    return not ctx.policy.standalone and all(transform is BATCH for transform in ctx.transforms)

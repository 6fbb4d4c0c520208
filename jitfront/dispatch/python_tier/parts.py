"""The *parts* of a program, its functions and loops, and when each is compiled or left to the interpreter.

A part starts observed. Once it is hot it is compiled, in the middle of the call if need be. If that is refused, the
parts that take a good share of its time are tried next. Then it settles: it runs without probes, and calls those that
were compiled. *Heat* is time as the `Clock` counts it.
"""

from __future__ import annotations

import collections
import enum
import math
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import field
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from jitfront.codegen.entry import Entry, Instead, Variants
from jitfront.diagnostics.reasons import Diagnostic, Reason
from jitfront.dispatch.python_tier.probes import Clock
from jitfront.dispatch.tiering import NS_PER_STEP, CompileBudget, Family, InPython, refusal_for
from jitfront.ir.graph import Constant
from jitfront.records import NamedTuple, dataclass
from jitfront.specialise.policy import Assessment, Policy
from jitfront.specialise.profile import BlockProfile, Profile
from jitfront.specialise.values import Array

if TYPE_CHECKING:
    from jitfront.frontend.cfg import BasicBlock
    from jitfront.frontend.resume import Frame

HOT = 150_000
"""The steps after which a loop is hot, if they are of one run. Any part is hot after twice as many in all."""
WORTH_COMPILING = 5_000_000
"""The heat that takes the interpreter about as long as a small compilation takes us."""

_DUE_SHARE = 1 / 16  # a loop or callee with this share of a refused part's heat is tried
_STACK_TO_COMPILE = 300  # frames
_LEAST_WORK_PER_STEP, _MOST_WORK_PER_STEP = 40, 100  # for each instruction of a program on objects, unless it blows up
_MISSES_FOR_FREE = 8  # calls that native code may decline, besides one for every 16 that it takes


class Stage(enum.Enum):
    OBSERVED = enum.auto()
    NATIVE = enum.auto()
    REFUSED = enum.auto()  # it is still observed, while its own parts are tried
    SETTLED = enum.auto()


class VariantCache(Protocol):
    table: Variants
    variants: list[Any]

    def run_new(self, bound: tuple[Any, ...]) -> Any: ...


NewCache = Callable[[FunctionType, Callable[[], Family]], VariantCache]
"""Makes the cache for a part's function, whose families come from the second argument."""


@dataclass(eq=False)
class Shared:
    """What the parts under one jitted function share."""

    profile: Profile
    budget: CompileBudget
    new_cache: NewCache
    resume: Callable[[list[Frame], int], None]
    clock: Clock = field(default_factory=Clock)
    origins: dict[BasicBlock, tuple[Any, int | None]] = field(default_factory=dict)
    """For the blocks of a loop's compiled form: the loop, and the number of the block that each copies, if any."""
    has_float_sentinel: bool = False
    """Whether a function that has been seen so far tests for one with `is`."""
    too_large: float = math.inf
    """The code size from which a part is known not to fit in the budget."""
    stage_changes: int = 0
    """How often a part has changed its stage, so that plans can be kept in between."""


@dataclass(eq=False)
class CallSite:
    register: str
    calls: int = 0
    callees: collections.Counter[Part] = field(default_factory=collections.Counter)


class Plan(NamedTuple):
    """The loops and call sites through which a part reaches native code, and the heat that they would have saved."""

    loops: frozenset[Part] = frozenset()
    sites: frozenset[CallSite] = frozenset()
    saved: float = 0


class Part:
    OVERHEAD: ClassVar[int]
    """The heat that it costs to enter the part other than as plain Python."""

    def __init__(self, shared: Shared, name: str, file: str, line: int) -> None:
        self.shared, self.name, self.file, self.line = shared, name, file, line
        self.stage, self.is_due = Stage.OBSERVED, False
        self.why: Diagnostic | None = None
        self.loops: list[Part] = []
        self.sites: list[CallSite] = []
        self.profiles: list[BlockProfile] = []  # of its own blocks
        self.entries = self.steps = 0
        self.heat = 0.0
        self.foreseen = 0.0  # the share of the heat that is an estimate for the rest of a loop's runs
        self.work = 0  # that its native code took to compile
        self.cache: VariantCache | None = None
        self._since = 0, 0.0
        self._misses = 0
        self._classes: dict[tuple[str, str], weakref.ref[type]] = {}
        self._awaited: list[Part] = []
        self._deadline = 0, 0.0
        self._plan = -1, Plan()
        self._outside = -1, 1  # kept, since a settled part is asked at each call

    # Measuring

    def enter(self) -> None:
        self.entries += 1
        self._since = self.shared.clock.steps, self.shared.clock.bulk

    def advance(self) -> None:
        """Add the work done since this part's last probe. That way a recursion counts its work only once."""
        if self.stage is Stage.NATIVE:  # the rest of a call, or of a recursion, says nothing about the whole
            return
        clock, (steps, bulk) = self.shared.clock, self._since
        self._since = clock.steps, clock.bulk
        self.steps = max(self.steps + clock.steps - steps, 0)
        self.heat = max(self.heat + clock.steps - steps + clock.bulk - bulk, 0)

    def children(self) -> Iterator[tuple[Part, int]]:
        """Each with how often it was entered from here."""
        yield from ((loop, loop.entries) for loop in self.loops)
        yield from (pair for site in self.sites for pair in list(site.callees.items()))

    def descendants(self) -> set[Part]:
        """This part, and all that it was seen to enter."""
        seen, pending = {self}, [self]
        while pending:
            new = {child for child, _ in pending.pop().children()} - seen
            seen |= new
            pending += new
        return seen

    def _entries_from_outside(self) -> int:
        if self._outside[0] != self.entries:
            recursive = sum(count for part in self.descendants() for child, count in part.children() if child is self)
            self._outside = self.entries, max(self.entries - recursive, 1)
        return self._outside[1]

    def mean_heat(self) -> float:
        """The heat of one entry from outside. Compiled code makes its recursive calls by itself."""
        return self.heat / self._entries_from_outside()

    def is_hot(self) -> bool:
        return self.is_due or self.steps >= 2 * HOT or self.heat >= WORTH_COMPILING

    def code_size(self) -> int:
        """The instructions that were seen to run, in it and in all that it enters."""
        return sum(block.size for part in self.descendants() for block in part.profiles if block.count)

    def is_too_large(self) -> bool:
        """A compilation that passes the budget leaves little for the next, so a smaller part may be the better bet."""
        size, left = self.code_size(), self.shared.budget.left
        work = size * _LEAST_WORK_PER_STEP
        if size >= self.shared.too_large:
            return True
        if work <= left * (3 / 4 if self.arrays_seen() else 1 / 2):
            return False
        hot = (x for x in self.descendants() if x.heat >= self.heat * (7 / 8 if work <= left else 1 / 2) > 0)
        return any(x.stage is Stage.OBSERVED and x.code_size() <= size * 3 / 4 for x in hot)

    def arrays_seen(self) -> list[Array]:
        blocks = (block for part in self.descendants() for block in part.profiles)
        return [x for block in blocks for seen in block.results.values() for x in seen if isinstance(x, Array)]

    def has_steady_arrays(self) -> bool:
        """Whether it was seen to make arrays, each always of one shape. Constant sizes then make far less code."""
        arrays = self.arrays_seen()
        return bool(arrays) and all(isinstance(size, Constant) for array in arrays for size in array.shape)

    def _is_too_small(self) -> bool:
        return self.mean_heat() < 3 * self.OVERHEAD

    # Deciding

    def _move_to(self, stage: Stage) -> None:
        self.stage = stage
        self.shared.stage_changes += 1

    def promote(self) -> None:
        """For a part that has become hot. If it is not refused, its next entry compiles it."""
        if self._is_too_small():
            self.refuse(Reason.UNPROFITABLE())
        elif self.shared.budget.is_spent or self.is_too_large():
            self.refuse(Reason.OVER_BUDGET())
        elif self.shared.has_float_sentinel:
            self.refuse(Reason.IDENTITY("in a program that applies `is` to a float"))
        else:
            self._move_to(Stage.NATIVE)

    def refuse(self, why: Diagnostic | None) -> None:
        self.why, self._awaited = why, self.mark_due()
        self._deadline = self.steps + HOT, self.heat + WORTH_COMPILING
        self._move_to(Stage.REFUSED)
        self.settle_if_ready()

    def mark_due(self) -> list[Part]:
        """Have the parts that matter in this one compiled when they are next reached."""
        entered: collections.Counter[Part] = collections.Counter()
        for child, count in self.children():
            entered[child] += count
        least = min(_DUE_SHARE * self.heat, HOT / 4)
        due = [x for x, count in entered.items() if x is not self and x.heat * count >= least * x.entries > 0]
        due = [x for x in due if not (self.shared.budget.is_spent or x._is_too_small())]
        for child in due:
            child.is_due = True
        return due

    def settle_if_ready(self) -> None:
        self._awaited = [x for x in self._awaited if x.stage in (Stage.OBSERVED, Stage.REFUSED)]
        if not self._awaited or self.steps > self._deadline[0] or self.heat > self._deadline[1]:
            self.settle()

    def settle(self) -> None:
        self._move_to(Stage.SETTLED)

    def plan(self) -> Plan:
        if self._plan[0] != self.shared.stage_changes:
            self._plan = self.shared.stage_changes, Plan()  # for recursive calls
            self._plan = self.shared.stage_changes, self._make_plan()
        return self._plan[1]

    def _make_plan(self) -> Plan:
        loops: set[Part] = set()
        sites: set[CallSite] = set()
        saved = 0.0
        for loop in self.loops:
            is_native = loop.stage is Stage.NATIVE
            inner = Plan(frozenset([loop]), saved=loop.entries * loop.saving()) if is_native else loop.plan()
            if inner.saved > 0:
                loops, sites, saved = loops | inner.loops, sites | inner.sites, saved + inner.saved
        for site in self.sites:
            gain = sum(count * callee.saving_in(self) for callee, count in list(site.callees.items()))
            gain -= site.calls * self.OVERHEAD / 4
            # A recursion has to stay in this form.
            if gain > 0 or (saved > -gain and any(self in callee.descendants() for callee in list(site.callees))):
                sites, saved = sites | {site}, saved + gain
        # The parts inside were only counted in the iterations that were observed.
        return Plan(frozenset(loops), frozenset(sites), saved * (1 + self.foreseen / max(self.heat - self.foreseen, 1)))

    def saving(self) -> float:
        """The heat that each entry saves over plain Python. It is 0 unless the gain is safe."""
        if self.stage is Stage.NATIVE:
            # Compiled code may be no more than twice as fast. Parts that were compiled earlier are not in the heat.
            return max(self.mean_heat() / 2 + self.plan().saved / max(self.entries, 1) - self.OVERHEAD, 0)
        saved = self.plan().saved - self.entries * 3 * self.OVERHEAD  # its function is made anew for each entry
        return saved / max(self.entries, 1) if saved > self.heat / 10 else 0

    def saving_in(self, caller: Part | None) -> float:
        """A call from outside a recursion also brings what its inner calls save."""
        saving = self.saving()
        if self.stage is Stage.NATIVE or not saving or (caller and caller in self.descendants()):
            return saving
        return saving * max(self.entries, 1) / self._entries_from_outside()

    # Native code

    def entry_for(self, function: FunctionType) -> Entry:
        self.cache = self.cache or self.shared.new_cache(function, partial(_PartFamily, self))
        return _PartEntry(function, self)

    def run_new(self, bound: tuple[Any, ...]) -> Any:
        """As `Cache.run_new`. A part that native code declines too often is refused."""
        assert self.cache is not None
        if self.stage is not Stage.NATIVE or _is_stack_deep():
            return InPython()
        if type(outcome := self.cache.run_new(bound)) is InPython:
            self._misses += 1
            has_code = any(x.assessment.runs == "native" for x in self.cache.variants)
            if not has_code or self._misses > _MISSES_FOR_FREE + self.cache.table.hits // 16:
                self.refuse(self.why or Reason.CHANGING_TYPES("code"))
        elif any(self._is_made_anew(cls) for newest in self.cache.variants[:1] for cls in newest.classes):
            self.refuse(Reason.CLASS_DEFINITION())  # or else each call would compile it again
        return outcome

    def _is_made_anew(self, cls: type) -> bool:
        """Whether the part has been compiled for another class of this name."""
        return self._classes.setdefault((str(cls.__module__), cls.__qualname__), weakref.ref(cls))() is not cls

    def note_compilation(self, assessment: Assessment) -> None:
        if assessment.runs != "native":
            self.why = refusal_for(assessment)
            if assessment.over_budget and assessment.work < (size := self.code_size()) * _MOST_WORK_PER_STEP:
                self.shared.too_large = min(self.shared.too_large, size / 2)  # since half of the budget is gone
            return
        self.work = max(self.work, assessment.work)
        if self.cache and not (self.cache.variants or self.cache.table.hits):
            # The parts around this one should now be judged by the rest of their work.
            self.shared.clock.steps -= self.steps
            self.shared.clock.bulk -= self.heat - self.steps

    def heat_per_exit(self) -> float:
        """The most that Python has to do before native code takes over again."""
        return self.mean_heat()

    def heat_covered(self, hits: int) -> float:
        """What native code has taken off the interpreter in so many entries."""
        return hits * self.mean_heat()

    def declined(self, function: FunctionType) -> FunctionType:
        """What to call where native code does not take a call."""
        return function


def _is_stack_deep() -> bool:
    try:
        sys._getframe(max(sys.getrecursionlimit() - _STACK_TO_COMPILE, 0))
    except ValueError:
        return False
    return True


class _PartEntry(Entry):
    def __init__(self, function: FunctionType, part: Part) -> None:
        assert part.cache is not None
        super().__init__(function, part.cache.table)
        self._part = part

    def on_miss(self, bound: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if type(outcome := self._part.run_new(bound)) is not InPython:
            return outcome
        return Instead(self._part.declined(bound[0]))


class _PartFamily(Family):
    """A part has been observed already, and its ints are likely to change from one entry to the next."""

    def __init__(self, part: Part) -> None:
        super().__init__(part.shared.budget)
        self.history.profile, self._part = part.shared.profile, part

    def adjust(self, policy: Policy) -> Policy:
        policy = super().adjust(policy)
        keeps_sizes = not self.history.compilations and self._part.has_steady_arrays()
        return policy._replace(
            may_observe=False,
            generalise=True,
            generalise_all=True,
            keeps_sizes=keeps_sizes,
            budget=self.budget.left // 2,
        )

    def note_compilation(self, assessment: Assessment) -> None:
        self.budget.left -= assessment.work
        self._part.note_compilation(assessment)

    def can_replace(self, assessment: Assessment) -> bool:
        return assessment.work < self.budget.left

    def time_per_exit(self) -> float:
        return super().time_per_exit() + NS_PER_STEP * self._part.heat_per_exit()

    def resume(self, frames: list[Frame], exits: int) -> None:
        self._part.shared.resume(frames, exits)

    def time_covered(self, assessment: Assessment, hits: int) -> float:
        return NS_PER_STEP * self._part.heat_covered(hits)

    def give_up(self, why: Diagnostic) -> None:
        self._part.refuse(why)

"""Chooses between native code and the Python tier, for the calls of a function that have one set of types."""

from __future__ import annotations

import copy
import enum
import itertools
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from types import FunctionType
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from jitfront import switches
from jitfront.diagnostics.reasons import BY_CODE, Diagnostic, Reason
from jitfront.records import NamedTuple, dataclass

if TYPE_CHECKING:
    from jitfront.frontend.resume import Frame
    from jitfront.specialise.policy import Assessment, Policy

BUDGET = 85_000
"""The work, as `Context.spend` counts it, that may go into a function's latest variant, its parts and its refusals."""
NS_PER_WORK = 25_000
NS_PER_STEP = 10
"""About what the interpreter takes for an instruction of a CFG."""
HOT_PATH = 4
"""The side exits to paths that were left out, after which those are compiled. It doubles each time."""


_EXIT_NS, _LEAST_CALL_NS = 30_000, 1000
FREE_EXITS = 1000  # they cost less than a compilation, and may come from one burst of unusual calls
_WORK_PER_EXIT = 5000  # a function that takes longer to compile waits for more exits
_MOST_REFUSALS = 2
_EARNED_SHARE = 1 / 10  # of the interpreter's time
_RETRIES = (2, 6)  # the budgets, as multiples of the first, with which a function that passed it is tried again
_LONG_CALL_NS = 1_000_000  # next to which the way through the Python tier costs nothing


class Feedback(enum.Enum):
    """What a run has shown, for which its variant is replaced."""

    TYPES = (
        "a run showed a type or size that the code did not expect",
        "Keep the types of what its containers hold, and of what its calls to Python return, the same",
    )
    PATH = "a path that was left out proved hot", 'Use mode="PSJit", which compiles every path at once'
    EXITS = "its calls kept leaving native code", "See its side exits in explain()"
    LONG_RUN = "it had run in Python for long enough to pay for a longer compilation", "Use fullgraph=True"

    def __init__(self, cause: str, hint: str) -> None:
        self.cause, self.hint = cause, hint


class InPython(NamedTuple):
    """The outcome of a call that native code does not take."""

    variant: Any = None
    """The variant that sent the call to Python, if any."""


@dataclass
class CompileBudget:
    left: int

    @property
    def is_spent(self) -> bool:
        return self.left < BUDGET // 32

    def earn(self, python_ns: float) -> None:
        """A program that runs for long can afford a longer wait."""
        self.left += int(python_ns * _EARNED_SHARE / NS_PER_WORK)


@dataclass
class ExitCounts:
    """The side exits of one variant."""

    earlier_hits: int
    untraced: int = 0
    others: int = 0
    postponed: Feedback | None = None
    """Why it would have been replaced, had the budget allowed."""


class Tier(Protocol):
    """What a family needs of `python_tier.tier.PythonTier`, which is imported only once it is used."""

    def observed(self, function: FunctionType) -> Any: ...

    def refused(self, function: FunctionType) -> Any: ...

    def resume(self, frames: list[Frame], exits: int) -> None: ...

    def why_not_whole(self) -> Diagnostic | None: ...

    def python_ns(self) -> float: ...


class Family:
    """The calls of a function that have related types. They share a history, a budget and a Python tier.

    With no budget, as under `fullgraph`, everything is compiled at once and there is no Python tier.
    """

    def __init__(
        self, budget: CompileBudget | None, new_tier: Callable[[Family, FunctionType], Tier] | None = None
    ) -> None:
        from jitfront.specialise.policy import History  # not before the first call

        self.history, self._new_tier = History(), new_tier
        self.has_budget, self.budget = budget is not None, budget or CompileBudget(0)
        self.tier: Tier | None = None
        self._is_first, self._extensions, self._last_budget = True, 0, self.budget.left
        self._has_code, self._refusals = False, 0
        self._latest_work = 0  # that the budget has paid for the latest variant
        self._refusal: Diagnostic | None = None  # of all calls from now on
        self._retries = 0

    def adjust(self, policy: Policy) -> Policy:
        """A quarter of the budget is kept for the function's parts. A signature promises one compilation."""
        if not self.has_budget:
            return policy
        if self.tier and not (self._has_code or self._refusal or self._retries):
            self._refusal = self.tier.why_not_whole()
        left = self.budget.left + self._latest_work
        return policy._replace(
            may_observe=switches.observing and self._is_first,
            traces=switches.observing and policy.mode == "PIJit" and not policy.specs,
            budget=left * 3 // 4,
            budget_in_all=left,
            refusal=self._refusal,
            generalise=policy.generalise or bool(self._refusal),
            generalise_all=policy.generalise_all or bool(self._refusal),
        )

    def skip_observing(self) -> None:
        self._is_first = False

    def scratch_copy(self) -> Family:
        """A family that compiles as this one did last, but observes no call unless it is asked to."""
        other, history = copy.copy(self), self.history
        other.budget, other.tier, other._is_first = CompileBudget(self._last_budget), None, False
        other._latest_work = 0
        other.history = replace(
            history.fork(),
            refuted=set(history.refuted),
            results={site: list(seen) for site, seen in history.results.items()},
            profile=history.profile.fork(),
        )
        return other

    def note_compilation(self, assessment: Assessment) -> None:
        self._is_first, self._last_budget = False, self.budget.left + self._latest_work
        self._has_code |= assessment.runs == "native"
        if assessment.runs == "native":  # it takes the place of the last one, and leaves some for after its side exits
            self.budget.left += self._latest_work
            self._latest_work = min(assessment.work, max(self.budget.left - BUDGET // 12, 0))
            self.budget.left -= self._latest_work
        else:
            self.budget.left -= assessment.work
        if assessment.runs == "python":
            self._refusals += 1
            if self._refusals == _MOST_REFUSALS and not (self._has_code or self._refusal):
                self.give_up(refusal_for(assessment))

    def saves_up(self, assessment: Assessment) -> bool:
        """Whether the calls that a variant sends to Python are to earn the budget for another try."""
        may_retry = assessment.over_budget and self._retries < len(_RETRIES)
        return may_retry and self.tier is not None and self.tier.python_ns() >= _LONG_CALL_NS

    def has_saved_enough(self) -> bool:
        """For each such call."""
        assert self.tier is not None
        self.budget.earn(self.tier.python_ns())
        if self.budget.left < BUDGET * _RETRIES[self._retries]:
            return False
        self._retries, self._refusals, self._refusal = self._retries + 1, 0, None
        return True

    def can_replace(self, assessment: Assessment) -> bool:
        """Whether the budget has room for another variant like this one."""
        return True

    def tier_for(self, function: FunctionType) -> Tier:
        assert self._new_tier is not None
        self.tier = self.tier or self._new_tier(self, function)
        return self.tier

    def after_exit(
        self, assessment: Assessment, counts: ExitCounts, hits: int, reason: str, frames: list[Frame]
    ) -> Feedback | None:
        """Move the frames into the Python tier, and say why their variant should now be replaced, if it should."""
        hot = (HOT_PATH + assessment.work // _WORK_PER_EXIT) << self._extensions
        if reason == Reason.UNTRACED.code and counts.untraced < hot:
            counts.untraced += 1
            self.resume(frames, 0)
            if counts.untraced < hot:
                return None
            self._extensions, counts.untraced = self._extensions + 1, sys.maxsize  # in case it cannot be replaced
            return Feedback.PATH
        counts.others += 1
        self.resume(frames, counts.others)
        covered = self.time_covered(assessment, hits - counts.earlier_hits)
        are_frequent = counts.others >= FREE_EXITS and counts.others * _EXIT_NS >= covered / 16
        are_costly = are_frequent or counts.others * self.time_per_exit() > assessment.work * NS_PER_WORK
        if counts.postponed and are_costly:
            self.budget.left += assessment.work  # waiting any longer would cost more
            why, counts.postponed = counts.postponed, None
            return why
        if are_costly and reason == Reason.INT_OVERFLOW.code and self.history.widen_products():
            return Feedback.TYPES
        if not are_frequent:
            return None
        self.give_up(Reason.FREQUENT_EXITS(BY_CODE[reason]()))
        return Feedback.EXITS

    def resume(self, frames: list[Frame], exits: int) -> None:
        self.tier_for(frames[0].function).resume(frames, exits)

    def time_covered(self, assessment: Assessment, hits: int) -> float:
        """The nanoseconds that the interpreter would have taken for a variant's calls."""
        return hits * max(assessment.python_ns, _LEAST_CALL_NS)

    def time_per_exit(self) -> float:
        return _EXIT_NS

    def give_up(self, why: Diagnostic) -> None:
        self._refusal = why


def refusal_for(assessment: Assessment) -> Diagnostic:
    return Reason.OVER_BUDGET() if assessment.over_budget else Reason.UNPROFITABLE()


Types = tuple[tuple[Hashable, frozenset[Hashable]], ...]
"""For each argument: what it is, apart from its sizes and values, and likewise what it holds."""


def types_of(bound: tuple[Any, ...]) -> Types:
    return tuple((_type_of(value), frozenset(_held_by(value, 0))) for value in bound[1:])


def are_related(a: Types, b: Types) -> bool:
    """Whether they differ only in that one's containers hold more, as state does once a call has filled it."""
    return len(a) == len(b) and all(x == y and (xs <= ys or ys <= xs) for (x, xs), (y, ys) in zip(a, b))


def _type_of(value: Any) -> Hashable:
    return (value.dtype.str, value.ndim) if type(value) is np.ndarray else weakref.ref(type(value))  # it may be dropped


def _held_by(value: Any, depth: int) -> Iterator[Hashable]:
    cls = type(value)
    if depth < 3 and (cls in (list, dict) or (issubclass(cls, tuple) and cls.__iter__ is tuple.__iter__)):
        for item in list(itertools.islice(value.values() if isinstance(value, dict) else value, 16)):
            if item is not None:
                yield depth, _type_of(item)
                yield from _held_by(item, depth + 1)

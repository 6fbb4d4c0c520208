"""A schedule is a list of steps. `heuristics.py` chooses them, and the loops are built from them."""

from __future__ import annotations

import enum

from jitfront.codegen.schedule.accumulators import keeps_order
from jitfront.codegen.schedule.plan import KernelPlan
from jitfront.ir import ops
from jitfront.ir.builder import FALSE, TRUE
from jitfront.ir.graph import Value
from jitfront.ir.target import Target
from jitfront.records import NamedTuple

SHORT = 8  # a reduction with fewer elements is not worth vectors of its own


class Action(enum.StrEnum):
    """What a step does to its axis."""

    COLLAPSE = enum.auto()  # merge it into the next axis
    TRY_COLLAPSE = enum.auto()  # the same, if the launch finds that the strides allow it
    VECTORISE = enum.auto()  # run `amount` indices at a time, one per lane
    VECTORISE_TAIL = enum.auto()  # do what those leave in narrower vectors, before the scalar loop
    SHIFT_INWARDS = enum.auto()  # end with a whole vector that repeats some indices, and use tails only for short rows
    PREDICATE = enum.auto()  # have one loop and no tail: test each access, and repeat a lane to fill the last vector
    NONTEMPORAL = enum.auto()  # store its whole vectors past the cache
    UNROLL = enum.auto()  # write out all its iterations
    UNROLL_AND_JAM = enum.auto()  # run the loops inside it for `amount` indices at once
    TILE = enum.auto()  # do `amount` indices for all rows, then the next; with no amount the launch computes one
    STRIP_MINE = enum.auto()  # do `amount` indices at a time in each row, for which streamed totals are kept
    STREAM = enum.auto()  # move this reduced axis outside the kept one, `amount` rows at a time, with totals in memory
    INTERLEAVE = enum.auto()  # read `amount` rows, or parts of one huge row, side by side
    PARALLELISE = enum.auto()  # cut it into chunks of a multiple of `amount`; of several axes the launch picks one
    POLL = enum.auto()  # look for Ctrl-C between its iterations


class ScheduleStep(NamedTuple):
    """Axes are numbered in the order of the kernel's text."""

    action: Action
    axis: int
    amount: int = 0

    def __str__(self) -> str:
        return f"{self.action} {self.axis} by {self.amount}" if self.amount else f"{self.action} {self.axis}"


class Schedule:
    def __init__(self, plan: KernelPlan, target: Target) -> None:
        self.plan, self.target = plan, target
        self.steps: list[ScheduleStep] = []
        self.tile: Value | None = None  # the amount of `TILE`, as a value of the launch
        self.is_huge: Value = TRUE  # whether the launch's sizes call for `NONTEMPORAL`, or for parts of one row
        self.streams: Value = FALSE  # whether they call for `STREAM`
        self._amounts: dict[Action, dict[Value, int]] = {action: {} for action in Action}

    def add(self, action: Action, axis: Value, amount: int = 0) -> None:
        self.steps.append(ScheduleStep(action, list(self.plan.size).index(axis), amount))
        self._amounts[action][axis] = amount

    def __getitem__(self, action: Action) -> dict[Value, int]:
        """The axes that have a step of this kind, each with its amount."""
        return self._amounts[action]

    @property
    def jammed(self) -> Value | None:
        return next(iter(self[Action.UNROLL_AND_JAM]), None)

    def runs_in_lanes(self, reduce: ops.Kernel) -> bool:
        """Whether each lane of an outer axis has a reduction of its own."""
        return reduce is not self.plan.kernel and not self.plan.needs[reduce.result].isdisjoint(self[Action.VECTORISE])

    def is_streamed(self, reduce: ops.Reduce) -> bool:
        return not self[Action.STREAM].keys().isdisjoint(self.plan.axes[reduce])

    def copies(self, reduce: ops.Reduce) -> int:
        """How many totals it keeps side by side: one for each index that the jammed axis is at."""
        needs = self.plan.needs_of(reduce.result)
        return next((amount for axis, amount in self[Action.UNROLL_AND_JAM].items() if axis in needs), 1)

    def split_axes(self, reduce: ops.Reduce) -> tuple[list[Value], list[Value]]:
        """Its outer axes, and the inner ones that are short enough to need no care for rounding."""
        axes, cut = self.plan.axes[reduce], len(self.plan.axes[reduce])
        if self.runs_in_lanes(reduce) and not keeps_order(reduce) and not self.is_streamed(reduce):
            while cut > 1 and sum(self.plan.most[axis] for axis in axes[cut - 1 :]) <= SHORT:
                cut -= 1
        return axes[:cut], axes[cut:]

    def long_reduces_along(self, axis: Value) -> list[ops.Reduce]:
        plan = self.plan
        return [op for op in plan.reduces if axis in plan.needs[op.result] and plan.most_elements(op) >= SHORT]

    def last_vectors(self, axis: Value, length: int) -> list[int]:
        """The widths of the vectors that finish a loop of a known length, in place of a scalar tail."""
        widest, widths = self[Action.VECTORISE][axis], []
        rest = length if length <= 2 * widest else length % widest
        while rest:
            # LLVM takes a vector of an odd width apart to carry it around a loop.
            widths.append(rest if rest <= 4 or not self.long_reduces_along(axis) else 1 << rest.bit_length() - 1)
            rest -= widths[-1]
        return widths

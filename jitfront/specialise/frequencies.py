"""Block frequencies: how often each operation, and each of the user's instructions, is likely to run in one call.

A constant count decides for a loop that cannot end early, and the profile wherever it has seen the user's function.
Elsewhere a loop is as long as the longest before it, which may have made its data, and at least `UNKNOWN_COUNT`. A
branch goes either way equally often, and a path that ends in an error or a side exit is never taken.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from jitfront.ir import ops
from jitfront.ir.analysis.control_flow import ControlFlow
from jitfront.ir.graph import Constant, Graph, Op, Region, Value
from jitfront.ir.types import ListType, Type
from jitfront.specialise.context import Context
from jitfront.specialise.state import Activation, Position

UNKNOWN_COUNT = 100.0
"""Of a loop's iterations, of the calls in a recursion, and of a container's items."""

_ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": lambda a, b: a / (b or 1),
    "minimum": min,
    "maximum": max,
}
_SEARCH_STEPS = 10.0  # of a `while` loop in the library, such as those of `heapq` and `bisect`
_UNSEEN = 1 / 64  # the chance of a block that the profile has not seen run
_PROBES = ("store", "search")  # as in `native_tables.py`
_NEW_KEYS = 0.1  # the share of stores into a table that add a key, if each follows a search
_DEEPEST = 8  # operations that are looked through for a likely value

Jumps = defaultdict[Region | None, float]
"""How often control leaves for each target. None stands for returning."""


class Frequencies:
    def __init__(self, ctx: Context, body: Region) -> None:
        self.of_op: dict[Op, float] = {}  # without what never runs, and without the bodies of kernels
        self.instruction_of: dict[Op, Position] = {}
        self.iterations: dict[Op, float] = {}  # of each loop that is inside one of the user's instructions
        self.longest = UNKNOWN_COUNT  # the largest constant count so far, which is the guess at the size of the data
        self._profile, self._ledger = ctx.history.profile, _without_repeats(ctx.ledger)
        self._of_visit: dict[int, float] = {}
        self._before: dict[Op, list[int]] = defaultdict(list)
        self._after: dict[Op, list[int]] = defaultdict(list)
        self._copies: dict[tuple[Activation, int], int] = defaultdict(int)  # more than one if a loop is unrolled
        for number, (position, region, place) in enumerate(self._ledger):
            if place < len(region.ops):
                self._before[region.ops[place]].append(number)
            elif region.ops:
                self._after[region.ops[-1]].append(number)
            self._copies[position.activation, position.block] += position.step == 0
        self._scales: dict[Activation, float] = {}  # from the profile's frequencies to ours
        self._callees: dict[Graph, float] = {}
        self._lists: dict[Type, float] = defaultdict(float)
        self._rows: dict[Type, float] = defaultdict(float)
        self._probes: dict[tuple[str, Type], float] = defaultdict(float)
        self._position = self._ledger[0][0]
        self._function(body, 1.0)
        # A callee is defined before its callers are, so going backwards finds all the calls before each body.
        outlined = [outline.graph for outline in reversed(ctx.outlines)]
        while graph := next((x for x in outlined if x in self._callees), None):
            outlined.remove(graph)
            is_recursive = any(isinstance(op, ops.Call) and op.function is graph for op in graph.body.walk())
            self._function(graph.body, self._callees[graph] * (UNKNOWN_COUNT if is_recursive else 1))

    def instructions(self) -> list[tuple[Position, float]]:
        """One whose place is lost, as in code that a transform has rebuilt, runs as often as the one before it."""
        found, times = [], 1.0
        for number, (position, _, _) in enumerate(self._ledger):
            found.append((position, times := self._of_visit.get(number, times)))
        return found

    def rows(self, native_list: Value) -> float:
        """Its likely length. Lists are told apart only by the types of their fields."""
        type = native_list.type
        stores, searches = (self._probes[probe, type] for probe in _PROBES)
        added = max(stores - searches, stores * _NEW_KEYS)
        return (self._rows[type] + added) / (self._lists[type] or 1)

    def likely(self, value: Value, otherwise: float = UNKNOWN_COUNT, depth: int = _DEEPEST) -> float:
        """What a count or a size may come to. This call's own value is not used, as no guard holds it."""
        op, guess = value.op if depth else None, otherwise
        if isinstance(op, ops.Bounded):
            guess = self.likely(op.value, otherwise, depth - 1)
        elif isinstance(op, ops.Elementwise) and op.function in _ARITHMETIC:
            guess = _ARITHMETIC[op.function](*(self.likely(x, otherwise, depth - 1) for x in op.inputs))
            if op.function == "subtract" and guess <= 0 and op.right.low != op.right.high:
                guess = otherwise / 2  # two guesses do not cancel
        elif isinstance(op, ops.ListLength):
            guess = self.rows(op.rows) or otherwise
        return min(max(guess, value.low), value.high)

    def _function(self, body: Region, calls: float) -> None:
        self._ways_out = ControlFlow(body).ways_out
        self._walk(body, calls, set(), 0.5)

    def _walk(self, region: Region, times: float, inside: set[Region], leaving: float) -> Jumps:
        """`inside` holds the targets within the innermost loop, and `leaving` is the chance of a jump to any other."""
        jumps: Jumps = defaultdict(float)
        for op in region.ops:
            times = self._visit(self._before.get(op, []), times)
            if times:
                self.of_op[op], self.instruction_of[op] = times, self._position
            inner: Jumps = defaultdict(float)
            if isinstance(op, ops.If):
                ways = self._ways_out[op]
                is_cold = not ways or self._is_slow_path(op)
                taken = times * (0.0 if is_cold else leaving if inside.isdisjoint(ways) else 0.5)
                inner = self._walk(op.body, taken, inside, leaving)
                times -= taken
            elif isinstance(op, ops.Block):
                inner = self._walk(op.body, times, inside | {op.body}, leaving)
                times = min(times, inner.pop(op.body, 0.0))
            elif isinstance(op, ops.AnyLoop):
                inner = self._loop(op, times)
                times -= sum(inner.values())
            elif isinstance(op, (ops.Jump, ops.Return, ops.Give)):
                inner[op.target] = times
            elif isinstance(op, ops.Call):
                self._callees[op.function] = self._callees.get(op.function, 0.0) + times
                if (probe := probe_of(op)) and isinstance(op.arguments[0].type, ListType):
                    self._probes[probe, op.arguments[0].type] += times
            elif isinstance(op, ops.ListNew):
                self._lists[op.result.type] += times
            elif isinstance(op, (ops.ListAppend, ops.ListInsert)):
                self._rows[op.rows.type] += times
            elif isinstance(op, ops.ListExtend):
                self._rows[op.rows.type] += times * self.likely(op.count)
            for target, count in inner.items():
                jumps[target] += count
            times = self._visit(self._after.get(op, []), times)
        return jumps

    def _is_slow_path(self, branch: ops.If) -> bool:
        """Whether it is where the library asks Python for something rare, such as a warning."""
        return any(map(runs_python_function, branch.body)) and not any(op in self._before for op in branch.body.walk())

    def _loop(self, loop: ops.AnyLoop, times: float) -> Jumps:
        inside, scales = list(loop.body.walk()), self._scales
        is_users = any(op in self._before for op in inside)
        is_over_data = isinstance(loop, ops.For) or any(
            isinstance(op, (ops.Seek, ops.Find)) or probe_of(op) for op in inside
        )
        guess = self.longest if is_users else UNKNOWN_COUNT if is_over_data else _SEARCH_STEPS
        count = self.likely(loop.count, guess) if isinstance(loop, ops.For) else guess
        if not any(op.target is loop.body for op in inside):  # as in `for first in items: break`
            count = min(count, 1.0)
        may_end_early = not self._ways_out[loop] <= {loop.body}
        if may_end_early:  # as in `for step in range(most_steps)`, whose count is only a limit
            count = min(count, guess)
        is_counted = isinstance(loop, ops.For) and isinstance(loop.count, Constant) and not may_end_early
        if is_counted:
            self._scales = {}  # the profile's count is rounded
        jumps = self._walk(loop.body, times * count, {loop.body}, 0.5 / max(count, 1))
        self._scales = scales
        if is_counted:
            self.longest = max(self.longest, count)
        if not is_users:
            self.iterations[loop] = times * count
        jumps.pop(loop.body, None)
        # Each time that it is entered, a `loop` is left by one of these jumps, and a `for` at most half the time.
        total = sum(jumps.values())
        share = min(total, times / 2) if isinstance(loop, ops.For) else times
        return defaultdict(float, {target: count * share / (total or 1) for target, count in jumps.items()})

    def _visit(self, numbers: list[int], times: float) -> float:
        """Pass these entries of the ledger. Gives the frequency from there on."""
        for number in numbers:
            self._position = position = self._ledger[number][0]
            activation, block, step = position[:3]
            if step == 0 and (seen := self._profile.frequency(activation.cfg, block)) is not None:
                seen /= self._copies[activation, block]
                times = seen * self._scales.setdefault(activation, times / seen) if seen else times * _UNSEEN
            self._of_visit[number] = times
        return times


def probe_of(op: Op) -> str | None:
    """Which it is, if it calls one of the library's subroutines that look for a key."""
    name = op.function.name.lstrip("_") if isinstance(op, ops.Call) and op.atomic else None
    return name if name in _PROBES else None


def runs_python_function(op: Op) -> bool:
    """As a fallback does. The library's writes call builtins."""
    return isinstance(op, ops.Pycall) and isinstance(callee_of(op.materialisation, op.values), FunctionType)


def callee_of(materialisation: ops.Materialisation, values: Sequence[Value]) -> Any:
    """None unless it is the call of a constant."""
    kind, *items = materialisation
    callee = values[items[0][1]] if kind == "call" and items[0][0] == "value" else None
    return callee.value if isinstance(callee, Constant) else None


def _without_repeats(ledger: list[tuple[Position, Region, int]]) -> list[tuple[Position, Region, int]]:
    """The specialiser may arrive at an instruction several times before it emits it. The last one counts."""
    places = [position[:3] for position, _, _ in ledger]
    return [visit for visit, here, following in zip(ledger, places, [*places[1:], None]) if here != following]

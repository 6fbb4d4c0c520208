"""The *primal* is the region that is differentiated. This finds its variables, and which need shadow memory.

A *variable* is what has an adjoint: a scalar, a container, or an array that is not a view. An array that arrives by a
jump, a reshape or out of a container is a variable of its own, as if it were a copy. All that are so connected are a
*family*. The copies are right unless a write through one variable is read through another, or a container holds them.
Then their *group* is *shadowed*. That is the family, cut where an array that never changes again enters a container.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from jitfront.ir import ops
from jitfront.ir.analysis.alias import AliasAnalysis, holds_memory
from jitfront.ir.analysis.dependence import DependenceAnalysis
from jitfront.ir.autodiff.containers import ContainerOp, Get, container_of, is_container, items_of
from jitfront.ir.autodiff.custom import Custom
from jitfront.ir.graph import Constant, Effect, Op, Region, Value, walk
from jitfront.ir.structure import loads_in, statements
from jitfront.ir.types import ArrayType

DESCRIBING = (ops.Alias, ops.Dim, ops.Stride, ops.Writeable, ops.Same, ops.Unchanged)
"""The operations that take an array and touch none of its elements."""


def free_values(statements: list[Op]) -> list[Value]:
    """Those that they use and do not define, in order."""
    inside = list(walk(statements))
    defined = {x for op in inside for x in (*op.results, *(op.region.arguments if op.region else ()))}
    used = dict.fromkeys(x for op in inside for x in op.operands if not isinstance(x, Constant))
    return [x for x in used if x not in defined]


def _makes_variable(op: Op) -> bool:
    """A load cannot see through a `sized` view, and real or imaginary parts are elements of another type."""
    return isinstance(op, ops.Part) or (isinstance(op, ops.Sized) and isinstance(op.base.op, ops.View))


class _Partition:
    """A union-find forest of arrays and containers."""

    def __init__(self, aliases: AliasAnalysis) -> None:
        self._origin, self._parents = aliases.origin, dict[Value, Value]()

    def find(self, value: Value) -> Value:
        value = self._origin(value)
        while value in self._parents:
            value = self._parents[value]
        return value

    def connect(self, values: Iterable[Value]) -> None:
        roots = list(dict.fromkeys(self.find(x) for x in values if holds_memory(x)))
        self._parents.update((other, roots[-1]) for other in roots[:-1])


class Primal:
    """It takes the arrays from outside to be apart. The caller must check that for those that are written."""

    def __init__(self, region: Region, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        self.inputs, self._end = set(inputs), ops.Give(outputs)
        whole = Region(ops=[*region.ops, self._end])
        unboxed = {op.result: op.value for op in whole.walk() if isinstance(op, ops.Unbox) and holds_memory(op.result)}
        new = [array for array, found in unboxed.items() if found.made_by(ops.Box)]  # as from the library's `argsort`
        ruled = [x for op in whole.walk() if isinstance(op, Custom) for x in op.results if holds_memory(x)]
        self.aliases = AliasAnalysis(whole, self._variables([*inputs, *free_values(whole.ops)]), new + ruled)
        self.control, self.dependences = self.aliases.control, DependenceAnalysis(self.aliases)
        self.statements = {op: None for op in list(self.control.position)[:-1] if not self.control.is_cold(op)}
        self.writes = [(op, self.variable(op.array)) for op in self.statements if isinstance(op, ops.ArrayWrite)]
        self.meets_python = len(new) < len(unboxed) or any(op.effect is Effect.PYTHON for op in self.statements)
        """Whether Python may read an array on the way, or hand one back as another variable."""
        self._uses: dict[Value, list[Op]] = defaultdict(list)
        self._families, self._groups = _Partition(self.aliases), _Partition(self.aliases)
        self.frozen: set[tuple[Op, Value]] = set()
        """The arrays at which a group is cut, each with the statement that puts it in or gets it."""
        for op in (*self.statements, self._end):
            self._note(op)
        for phi, values in self.control.sources.items():
            self._families.connect([phi, *values])
            self._groups.connect([phi, *values])
        self.outside = [x for x in dict.fromkeys([*self._uses, *inputs]) if x in self.aliases.apart]
        self._shadowed = self._shadowed_groups()

    def variable(self, value: Value) -> Value:
        """The value itself, or what it is a view of."""
        while value not in self.inputs and (op := value.made_by(ops.Alias)) and not _makes_variable(op):
            value = op.base
        return value

    def family(self, value: Value) -> Value:
        """One variable that stands for all that jumps, reshapes and containers connect with this value."""
        return self._families.find(value)

    def group(self, value: Value) -> Value:
        return self._groups.find(value)

    def is_shadowed(self, value: Value) -> bool:
        return holds_memory(value) and self.group(value) in self._shadowed

    @property
    def variables(self) -> Iterable[Value]:
        """The arrays and lists that are used."""
        return self._uses

    def is_in_scope(self, value: Value, op: Op) -> bool:
        start = self.control.defined_at(value)
        return not start or start < self.control.position[op] <= self._scope_ends[value]

    @cached_property
    def _scope_ends(self) -> dict[Value, int]:
        """The position of the last statement that can see each value."""
        ends = {}
        for region in (self.aliases.region, *(op.region for op in self.statements if not isinstance(op, ops.Kernel))):
            if region is not None:
                values = [*region.arguments, *(x for op in region.ops for x in op.results)]
                ends.update(dict.fromkeys(values, self.control.position[statements(region.ops[-1:])[-1]]))
        return ends

    def is_used(self, variable: Value) -> bool:
        return variable in self._uses

    def is_used_after(self, array: Value, op: Op, other_than: Value | None = None) -> bool:
        """Whether a variable that may share its memory is still in use after the statement."""
        live = (x for x in self._uses if x is not other_than and self._is_live_after(x, op))
        return any(self.aliases.may_alias(x, array) for x in live)

    def is_reachable(self, array: Value) -> bool:
        """Whether Python can reach it during the forward pass."""
        return bool(self.aliases.buffers(array) & self.aliases.reachable)

    def is_exposed(self, array: Value) -> bool:
        """Whether the caller can reach it once the forward pass is over."""
        return self.is_reachable(array) or bool(self.aliases.buffers(array) & self.aliases.buffers(*self._end.values))

    def is_intact(self, op: Op) -> bool:
        """Whether it is a statement here, and the element that it loads or the array that it makes never changes."""
        if op not in self.statements:
            return False
        if isinstance(op, ops.Load):
            return not self.dependences.is_load_overwritten(op)
        return not self.dependences.is_overwritten(op.result, op)

    def maker_of(self, value: Value) -> ops.Map | None:
        """For a load, the map in this region that gave the element, if nothing writes to its array."""
        maker = self.variable(load.array).made_by(ops.Map) if (load := value.made_by(ops.Load)) else None
        return maker if maker and self.is_intact(maker) else None

    def _variables(self, values: Iterable[Value]) -> list[Value]:
        return [self.variable(x) for x in values if holds_memory(x)]

    def _note(self, op: Op) -> None:
        makes_variable = _makes_variable(op) and op.result not in self.inputs
        if isinstance(op, (*DESCRIBING, ops.Failure)) and not makes_variable:
            return
        used = self._variables([*op.operands, *(load.array for load in loads_in(op))])
        for variable in used:
            self._uses[variable].append(op)
        if isinstance(op, ContainerOp):
            # What is got from a container that was made here needs the shadow that was put in with it.
            if not isinstance(op, Get) or not self.aliases.buffers(container_of(op)) & ~self.aliases.from_python:
                arrays = (x for x in items_of(op) if holds_memory(x) and isinstance(x.type, ArrayType))
                self.frozen.update((op, x) for x in arrays if not self.dependences.is_overwritten(x, op))
            self._families.connect(values := [*op.operands, *op.results])
            self._groups.connect(x for x in values if (op, x) not in self.frozen)

    def _shadowed_groups(self) -> set[Value]:
        members: dict[Value, list[Value]] = defaultdict(list)
        for variable in self._uses:
            members[self.group(variable)].append(variable)
        found = {self.group(x) for x in self._uses if is_container(x.type)}
        for op, written in self.writes:
            if (group := self.group(written)) not in found:
                live = (x for x in members[group] if x is not written and self._is_live_after(x, op))
                if any(self.aliases.may_alias(written, x) for x in live):
                    found.add(group)
        return found

    def _is_live_after(self, variable: Value, op: Op) -> bool:
        control, start = self.control, self.control.defined_at(variable)
        return start < control.position[op] and any(control.may_follow(op, use, start) for use in self._uses[variable])

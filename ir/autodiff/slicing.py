"""Finds the *slice* of a loop that fills the tape: the statements to run again, and what they start from.

A statement is *opaque* if it must not or cannot run again, as a call to Python, a random draw or a read of a list. An
array is *foreign* if such a statement may have made it, or may write it during the loop. The slice stops at both.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable

from jitfront.ir import ops
from jitfront.ir.autodiff.containers import is_container
from jitfront.ir.autodiff.custom import Custom
from jitfront.ir.autodiff.primal import Primal, free_values
from jitfront.ir.graph import Constant, Effect, Op, Region, Value
from jitfront.ir.structure import jumps_by_target, loads_in, reached
from jitfront.ir.types import ArrayType

_CONSTRUCTS = (ops.If, ops.Block, ops.AnyLoop)
_REPEATABLE = (*_CONSTRUCTS, ops.Jump, ops.ScalarOp, ops.Kernel, ops.Load, ops.Store, ops.Alias, ops.Reshape, ops.Dim)
_PURE_LOOPS = ("numpy", "scipy")  # the packages whose gufuncs depend on their inputs alone


class Slice:
    """It serves iterations that are known to have completed, so it has no checks and no way out of the loop."""

    def __init__(self, loop: ops.AnyLoop, primal: Primal, tape: Container[Value], shadows: Container[Value]) -> None:
        self.loop, self.primal, self._shadows = loop, primal, shadows
        self._parents: dict[Op, Op] = {}  # of each statement that a complete iteration may run
        self._owners: dict[Value, Op] = {}  # what defines each value of the loop
        self._survey(loop, {loop.body})
        self.lists = list(
            dict.fromkeys(op.rows for op in self._parents if isinstance(op, ops.ListAppend) and op.rows in tape)
        )
        """Those of the tape that the loop appends to."""
        self._lasting = set(loop.carried)  # the phis that may still hold an initial value
        self.first_iteration = self._settle()
        """From here on, only the lasting phis hold an initial value."""
        self._volatile = 0  # the buffers that change in a way that cannot be repeated
        self._writes = self._repeatable_writes()
        self.statements: dict[Op, None] = {}
        self.values: dict[Value, None] = {}
        self.views: list[Op] = []  # from before the loop; they are built again, on copies of their bases
        self._private = 0  # the buffers whose contents the slice must compute for itself
        self._jumps = jumps_by_target(loop.body)
        self._pending: list[Op | Value] = [*self._jumps[loop.body]]
        self._pending += (op for op in self._parents if op.effect is Effect.WRITES and op.operands[0] in self.lists)
        self._close()
        self.carried = [x for x in loop.carried if x in self.values]
        self.outer = [x for x in self.values if x not in self._owners and x.op not in self.views and x not in tape]
        self.mutated = self._all_buffers(op.array for op in self._writes if op in self.statements and self._is_old(op))
        """The buffers that it writes, other than in the iteration that makes them."""
        self.copied = [x for x in (*self.carried, *self.outer) if self._needs_copy(x)]

    def is_opaque(self, op: Op) -> bool:
        if isinstance(op, ops.Gufunc):
            return not op.ufunc.startswith(_PURE_LOOPS)
        if isinstance(op, ops.ListOp):
            return op.rows not in self.lists
        if isinstance(op, Custom):  # its results are its first operands, and may be written
            return any(is_container(x.type) for x in op.values) or any(
                map(self.is_foreign, op.values[: len(op.results)])
            )
        if isinstance(op, ops.Alloc):
            return op.result in self._shadows  # the backward pass finds its adjoints by their identity
        return not isinstance(op, _REPEATABLE)

    def is_recorded(self, op: Op) -> bool:
        """Whether its results must be taken from the first run."""
        return self.is_opaque(op) or (isinstance(op, (ops.Load, ops.Dim)) and self.is_foreign(op.array))

    def is_foreign(self, value: Value) -> bool:
        if not _is_array(value):
            return False
        made = (x.op for x in self._history(value) if x.op in self._parents)
        return bool(self.buffers(value) & self._volatile) or any(op and self.is_opaque(op) for op in made)

    def buffers(self, array: Value) -> int:
        """Those that it may be from the `first_iteration` on."""
        phis = self.primal.control.sources
        ends = (x for x in self._history(array) if x not in phis or x not in self._owners or x in self._lasting)
        return self.primal.aliases.buffers(*ends)

    def reads(self, op: Op) -> list[tuple[Value, ops.Load | None]]:
        """The arrays whose elements a statement needs, each with its load unless it needs them all."""
        if isinstance(op, (ops.Gufunc, ops.ListOp, Custom)):
            inputs = op.inputs if isinstance(op, ops.Gufunc) else op.operands
            return [(x, None) for x in inputs if _is_array(x)]
        return [(load.array, load) for load in loads_in(op)]

    def is_stable(self, op: Op, array: Value, load: ops.Load | None) -> bool:
        """Whether the end of the forward pass still finds what is read. The tape holds an array for just that."""
        dependences = self.primal.dependences
        if load is not None:
            return not dependences.is_load_overwritten(load)
        return isinstance(op, ops.ListOp) or not dependences.is_overwritten(array, op)

    def is_feasible(self) -> bool:
        """Whether copies of its arrays behave as the originals do, and its state need not be recorded."""
        arrays, aliases = self.copied, self.primal.aliases
        for first, second in itertools.combinations(arrays, 2):
            if self.buffers(first) & self.buffers(second) & self.mutated and aliases.may_alias(first, second):
                return False
        strided = self._all_buffers(x for x in arrays if not x.array_type.dense)
        for op in (*self.views, *self.statements):
            shows_strides = isinstance(op, ops.Reinterpret) or (isinstance(op, ops.Reshape) and self.mutated & strided)
            if shows_strides and self.buffers(op.result) & strided:
                return False
        updates = (op for op in self._parents if isinstance(op, ops.ArrayWrite) and self._is_old(op))
        state = self._all_buffers(op.array for op in updates)
        for op in self.statements:
            for array, load in () if self.is_recorded(op) else self.reads(op):
                is_state = self.buffers(array) & state or not self._history(array).isdisjoint(self.loop.carried)
                if is_state and self.is_foreign(array) and not self.is_stable(op, array, load):
                    return False
        return not any(map(self._may_lack_element, arrays))

    def saves_memory(self) -> bool:
        """Whether it computes an array for the tape, or else at least twice the values that are recorded for it."""
        rows = (op.row for op in self.statements if isinstance(op, ops.ListAppend))
        computed = [x for row in rows for x in row if not isinstance(x, Constant) and not self.is_foreign(x)]
        recorded = [x for op in filter(self.is_recorded, self.statements) for x in op.results if x in self.values]
        return any(map(_is_array, computed)) or len(computed) >= max(2 * len(recorded), 1)

    # The loop

    def _survey(self, owner: Op, targets: set[Region | None]) -> None:
        assert owner.region is not None
        self._owners.update(dict.fromkeys(owner.region.arguments, owner))
        for op in owner.region.ops:
            ways = self.primal.control.ways_out[op] if isinstance(op, ops.If) else {op.target}
            if isinstance(op, (ops.If, ops.Jump)) and targets.isdisjoint(ways):
                continue
            self._parents[op] = owner
            self._owners.update(dict.fromkeys(op.results, op))
            if isinstance(op, _CONSTRUCTS):
                self._survey(op, targets | {op.body})

    def _sources(self, value: Value) -> list[Value]:
        """What jumps inside the loop bring to a phi."""
        sources = self.primal.control.sources.get(value, []) if value in self._owners else []
        return sources[1:] if self._owners.get(value) is self.loop else sources

    def _history(self, array: Value) -> set[Value]:
        """The arrays that it may be, or be a view of, as far back as the start of the loop."""
        origin = self.primal.aliases.origin
        return reached([origin(array)], lambda x: map(origin, self._sources(x)))

    def _settle(self) -> int:
        """Follow the initial arrays until those that get replaced are gone. Gives the number of iterations."""
        origin, phis = self.primal.aliases.origin, set(filter(_is_array, self.loop.carried))
        feeding = {
            phi: reached(map(origin, self._sources(phi)), lambda x: () if x in phis else map(origin, self._sources(x)))
            for phi in phis
        }
        self._lasting, iterations = phis, 0
        while (fewer := {phi for phi in self._lasting if feeding[phi] & self._lasting}) != self._lasting:
            self._lasting, iterations = fewer, iterations + 1
        return iterations

    def _repeatable_writes(self) -> list[ops.ArrayWrite]:
        """The others make their buffers volatile."""
        for op in filter(self.is_opaque, self._parents):
            self._volatile |= self.primal.aliases.writes.get(op, 0)
        writes = [op for op in self._parents if isinstance(op, ops.ArrayWrite)]
        while foreign := [op for op in writes if self.is_foreign(op.array)]:
            self._volatile |= self._all_buffers(op.array for op in foreign)
            writes = [op for op in writes if op not in foreign]
        return writes

    def _all_buffers(self, arrays: Iterable[Value]) -> int:
        buffers = 0
        for array in arrays:
            buffers |= self.buffers(array)
        return buffers

    def _is_old(self, write: ops.ArrayWrite) -> bool:
        """Whether its array may be older than the iteration."""
        owners = (self._owners.get(x, self.loop) for x in self._history(write.array) if _is_array(x))
        return any(owner is self.loop or isinstance(owner, ops.ListGet) for owner in owners)

    # What is needed

    def _close(self) -> None:
        while self._pending:
            while self._pending:
                item = self._pending.pop()
                if isinstance(item, Op):
                    self._need_statement(item)
                elif not isinstance(item, Constant) and item not in self.values:
                    self._need_value(item)
            writes = (op for op in self._writes if op not in self.statements)
            self._pending += (op for op in writes if self.buffers(op.array) & self._private)

    def _need_value(self, value: Value) -> None:
        self.values[value] = None
        op, owner = value.op, self._owners.get(value)
        if owner is not None:
            self._pending += (owner, *self._sources(value))
            if isinstance(op, ops.For):
                self._pending.append(op.carried[op.results.index(value)])
        elif value not in self.primal.aliases.apart and _is_view(op):
            assert op is not None
            self.views.append(op)
            self._pending += op.operands
        elif isinstance(op, ops.WithSizes):
            self._pending += op.sizes

    def _need_statement(self, op: Op) -> None:
        if op is self.loop or op in self.statements:
            return
        self.statements[op] = None
        self._pending.append(self._parents[op])
        if isinstance(op, _CONSTRUCTS):
            self._pending += self._jumps[op.body]
            self._pending += op.operands[:1] if isinstance(op, (ops.If, ops.For)) else ()
        elif not isinstance(op, ops.Jump) and not self.is_recorded(op):
            self._pending += (x for x in free_values([op]) if not self.is_foreign(x))
            if isinstance(op, ops.ArrayWrite):
                self._private |= self.buffers(op.array)
            for array, load in self.reads(op):
                # What never changes again is read where it is, so a history that is filled row by row is not copied.
                is_outer = self.primal.aliases.origin(array) not in self._owners and not isinstance(op, ops.ListOp)
                if not self.is_foreign(array) and not (is_outer and self.is_stable(op, array, load)):
                    self._private |= self.buffers(array)
            if isinstance(op, ops.Reshape):  # it may copy
                self._private |= 0 if op.array.array_type.c_contiguous else self.buffers(op.array)

    def _needs_copy(self, value: Value) -> bool:
        if not _is_array(value):
            return False
        if value in self._owners and value.array_type.dense:
            if any(isinstance(x.op, ops.NewArray) and x.op in self._parents for x in self._history(value)):
                return True  # or the optimiser could not let the next iteration overwrite it
        is_private = bool(self.buffers(value) & self._private)
        return is_private and self.primal.dependences.is_overwritten(value, self.loop.body.ops[0])

    def _may_lack_element(self, array: Value) -> bool:
        """A placeholder has sizes of 0, so it can be copied unless it has no axes."""
        origin, sources = self.primal.aliases.origin, self.primal.control.sources
        found = () if array.array_type.rank else reached([array], lambda x: sources.get(origin(x)))
        return any(isinstance(x, Constant) or x.made_by(ops.ListGet) for x in found)


def _is_array(value: Value) -> bool:
    return isinstance(value.type, ArrayType) and not isinstance(value, Constant)


def _is_view(op: Op | None) -> bool:
    return isinstance(op, ops.Alias) or (isinstance(op, ops.Reshape) and op.array.array_type.c_contiguous)

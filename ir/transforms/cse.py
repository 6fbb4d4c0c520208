"""CSE and store forwarding for what reads memory. Pure operations are already shared by the builder."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import nullcontext

from jitfront.ir import ops
from jitfront.ir.graph import Constant, Effect, Graph, Op, Value, walk
from jitfront.ir.ranges import difference
from jitfront.ir.structure import is_check, loads_in
from jitfront.ir.transforms.analyses import Analyses
from jitfront.ir.transforms.edit import Editor
from jitfront.ir.transforms.object_cse import QUESTIONS, KnownObjects

_TRACKED_ELEMENTS = 32  # per array, so that a store takes bounded time


def eliminate_common_subexpressions(analyses: Analyses) -> Graph:
    return _WholeGraph(analyses).run()


def forward_stores(analyses: Analyses, new: Iterable[Op]) -> Graph:
    """In place, for a graph that has had this pass, and has since gained some `new` operations."""
    accesses = [op for op in analyses.statements if type(op) is ops.Load or type(op) is ops.Store]
    arrays, changed = {op.array for op in accesses}, [*new, *accesses]
    alike: dict[Hashable, list[Op]] = defaultdict(list)  # fusion may have made some kernels equal
    for kernel in analyses.all(ops.Kernel):
        alike[tuple(op.name for op in walk([kernel]))].append(kernel)
        changed += (load for load in loads_in(kernel) if load.array in arrays)
    changed += (kernel for kernels in alike.values() if len(kernels) > 1 for kernel in kernels)
    return _Eliminator(analyses).edit(changed)


class _Eliminator(Editor):
    """Keys hold a *version*, the position of the last write, so that a write hides the builder's older entries."""

    def __init__(self, analyses: Analyses) -> None:
        super().__init__(analyses.graph)
        self.aliases, self.statement = analyses.aliases, analyses.statements[0]
        self.seen: dict[Value, dict[tuple[Value, ...], None]] = defaultdict(dict)  # the indices used on each array

    def build(self, op: Op) -> Sequence[Value]:
        if type(op) is ops.Elementwise:
            return super().build(op)
        is_statement = self.builder.kernel is None
        if is_statement:
            self.statement = op
        if type(op) is ops.Load:
            return [self._load(op, is_statement)]
        if is_statement and isinstance(op, (ops.Map, ops.Reduce)):
            return self._shared_kernel(op)
        if is_statement and type(op) is ops.Store:
            self._note_store(op)
        return super().build(op)

    def _version(self, array: Value) -> int:
        return self.aliases.last_write(self.aliases.buffers(array), self.statement)

    def _note(self, array: Value, indices: tuple[Value, ...], version: int, element: Value) -> None:
        self.builder.remember(("element", array, indices, version), element)
        seen = self.seen[array]
        seen[indices] = None
        if len(seen) > _TRACKED_ELEMENTS:
            del seen[next(iter(seen))]

    def _load(self, op: ops.Load, is_statement: bool) -> Value:
        array, *indices = self.values(op.operands)
        if not is_statement and array not in self.seen:
            return self.builder.load(array, indices)
        version = self._version(op.array)
        if is_statement and (waiting := self.aliases.waiting_loop(op)):
            version = max(version, self.aliases.control.position[waiting])
        if (element := self.builder.recall(("element", array, tuple(indices), version))) is None:
            element = self.builder.load(array, indices)
            if is_statement:
                self._note(array, tuple(indices), version, element)
        return element

    def _note_store(self, op: ops.Store) -> None:
        array, element, *indices = self.values(op.operands)
        before, after = self._version(op.array), self.aliases.control.position[op]
        if array.array_type.dense:  # so elements at other indices are other memory, and stay known
            for others in self.seen[array]:
                kept = self.builder.recall(("element", array, others, before))
                if kept is not None and any(map(_differ, others, indices)):
                    self.builder.remember(("element", array, others, after), kept)
        self._note(array, tuple(indices), after, element)

    def _shared_kernel(self, op: ops.Kernel) -> Sequence[Value]:
        aliases = self.aliases
        own = aliases.buffers(op.result)
        if own & aliases.written:
            return self.kernel(op)
        key = (self._structure(op, {}), aliases.waiting_loop(op), aliases.last_write(aliases.read_by(op), op))
        if not own & aliases.observed and (found := self.builder.recall(key)) is not None:
            return [found]
        return [self.builder.remember(key, *self.kernel(op))]

    def _structure(self, op: Op, numbers: dict[Value, int]) -> Hashable:
        """Equal for operations that compute the same from the same values. Those defined inside are numbered."""
        parts: list[Hashable] = [op.name, *op.attributes.values()]
        for x in op.operands:
            parts.append(x if type(x) is Constant else numbers[x] if x in numbers else self.new[x])
        if op.region is not None:
            for argument in op.region.arguments:
                numbers[argument] = len(numbers)
            parts += [self._structure(inner, numbers) for inner in op.region.ops]
        for result in op.results:
            numbers[result] = len(numbers)
            parts.append(result.type)
        return tuple(parts)


class _WholeGraph(_Eliminator):
    """Sees every operation, and so can follow what happens to Python's objects too."""

    def __init__(self, analyses: Analyses) -> None:
        super().__init__(analyses)
        self.objects = KnownObjects(self.builder)

    def build(self, op: Op) -> Sequence[Value]:
        if type(op) in QUESTIONS and len(op.results) == 1:
            if (answer := self.objects.answer(op.copy(self.values(op.operands)), op.result)) is not None:
                return [answer]
        elif op.effect is not Effect.PURE:
            self.objects.note(op.copy(self.values(op.operands)) if isinstance(op, ops.Change) else op)
        return super().build(op)

    def branch(self, op: ops.If) -> None:
        with self.objects.on_the_way_out() if is_check(op) else nullcontext():
            super().branch(op)


def _differ(a: Value, b: Value) -> bool:
    low, high = difference(a, b).bounds()
    return low > 0 or high < 0

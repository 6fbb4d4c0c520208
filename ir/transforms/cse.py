"""Reuses what was loaded, stored, mapped or reduced before, if that memory has not been written since."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

from jitfront.ir.analysis.alias import AliasAnalysis
from jitfront.ir.graph import Constant, Graph, Op, Value
from jitfront.ir.ranges import difference
from jitfront.ir.structure import body
from jitfront.ir.transforms.rebuild import Rebuilder

_TRACKED_ELEMENTS = 32  # per array, so that a store takes bounded time


def share(graph: Graph) -> Graph:
    return _Sharer(graph).run()


class _Sharer(Rebuilder):
    """Keys hold the position of the last write, so that a write makes the builder's older entries unreachable."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.aliases = AliasAnalysis(graph.body)
        self.statement: Op | None = None
        self.seen: dict[Value, dict[tuple[Value, ...], None]] = defaultdict(dict)  # the indices used on each array

    def build(self, op: Op) -> Sequence[Value]:
        is_statement = self.builder.kernel is None
        if is_statement:
            self.statement = op
        if op.name == "load":
            return self._load(op, is_statement)
        if op.name == "store":
            self._store(op)
        elif op.name in ("map", "reduce") and is_statement:
            return self._kernel(op)
        return super().build(op)

    def _version(self, array: Value) -> int:
        assert self.statement is not None
        return self.aliases.last_write(self.aliases.buffers(array), self.statement)

    def _note(self, array: Value, indices: tuple[Value, ...], version: int, element: Value) -> None:
        self.builder.remember(("element", array, indices, version), element)
        seen = self.seen[array]
        seen[indices] = None
        if len(seen) > _TRACKED_ELEMENTS:
            del seen[next(iter(seen))]

    def _load(self, op: Op, is_statement: bool) -> Sequence[Value]:
        array, *indices = self.values(op.operands)
        if not is_statement and array not in self.seen:
            return [self.builder.load(array, indices)]
        version = self._version(op.operands[0])
        if is_statement and (waiting := self.aliases.waiting_loop(op)):
            version = max(version, self.aliases.control.position[waiting])
        if (element := self.builder.recall(("element", array, tuple(indices), version))) is None:
            element = self.builder.load(array, indices)
            if is_statement:
                self._note(array, tuple(indices), version, element)
        return [element]

    def _store(self, op: Op) -> None:
        array, element, *indices = self.values(op.operands)
        before, after = self._version(op.operands[0]), self.aliases.control.position[op]
        if array.array_type.dense:  # so other indices are other memory
            for others in self.seen[array]:
                kept = self.builder.recall(("element", array, others, before))
                if kept is not None and any(map(_differ, others, indices)):
                    self.builder.remember(("element", array, others, after), kept)
        self._note(array, tuple(indices), after, element)

    def _kernel(self, op: Op) -> Sequence[Value]:
        aliases = self.aliases
        own = aliases.buffers(op.result)
        if own & aliases.written:
            return super().build(op)
        key = (self._shape_of(op, {}), aliases.waiting_loop(op), aliases.last_write(aliases.read_by(op), op))
        if not own & aliases.observed and (found := self.builder.recall(key)) is not None:
            return [found]
        (result,) = super().build(op)
        self.builder.remember(key, result)
        return [result]

    def _shape_of(self, op: Op, numbers: dict[Value, int]) -> Hashable:
        """Equal for operations that compute the same from the same values."""
        parts: list[Hashable] = [op.name, *op.attributes.values()]
        for x in op.operands:
            parts.append(x if type(x) is Constant else numbers[x] if x in numbers else self.new[x])
        if op.region is not None:
            for argument in op.region.arguments:
                numbers[argument] = len(numbers)
            parts += [self._shape_of(inner, numbers) for inner in body(op).ops]
        for result in op.results:
            numbers[result] = len(numbers)
            parts.append(result.type)
        return tuple(parts)


def _differ(a: Value, b: Value) -> bool:
    low, high = difference(a, b).bounds()
    return low > 0 or high < 0

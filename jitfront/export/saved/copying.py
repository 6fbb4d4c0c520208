"""Copies a program's graph, or puts it in the place of a call, so that it can still be differentiated."""

from __future__ import annotations

from collections.abc import Sequence

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder, ViewLayout, straight
from jitfront.ir.autodiff.surrogates import has_surrogate, with_surrogate
from jitfront.ir.builder import TRUE, as_value, placeholder
from jitfront.ir.graph import Constant, Graph, Op, Region, Value
from jitfront.ir.transforms.rebuild import Rebuilder
from jitfront.ir.types import I64, ArrayType, Type

End = ops.Box | ops.Give
"""What holds the results where a graph ends. A program has a `box` only before a `return`."""


class Copier(Rebuilder):
    """Unlike a pass, it keeps surrogates."""

    def build(self, op: Op) -> Sequence[Value]:
        if has_surrogate(op):
            return [with_surrogate(self.builder, *self.values(op.operands[1:]))]
        return super().build(op)


def typed_as(b: ArrayBuilder, array: Value, type: ArrayType) -> Value:
    """The array, for a parameter of this type. The order of one that is not dense is only a hint."""
    if array.type == type:
        return array
    if array.array_type.order == type.order and not type.dense:
        return b.sized(array, b.shape(array), type)
    view = b.view(ViewLayout(array, b.shape(array), [as_value(0)] * type.rank, straight(type.rank)))
    view.type = type
    return view


class Inliner(Copier):
    """Builds a graph in another's region. With `opens_calls` so are those that it calls, unless they recurse."""

    def __init__(self, graph: Graph, builder: ArrayBuilder, opens_calls: bool) -> None:
        super().__init__(graph)
        self.builder, self.opens_calls = builder, opens_calls
        self.ends = [op for op in graph.body.walk() if isinstance(op, End)]
        self._slots = list(dict.fromkeys(slot for end in self.ends for slot in _slots_of(end)))
        self._label = Region()

    def inline(self, arguments: Sequence[Value]) -> tuple[Value, list[list[Value]]]:
        """Which of the `ends` is reached, and the values of each. If none can be, the builder is `terminated`."""
        b = self.builder
        self.new.update(zip(self.graph.body.arguments, arguments))
        with b.inside(self._label):
            self.copy(self.graph.body.ops)
        jumps = [op for op in self._label.walk() if op.target is self._label]
        if not jumps or jumps == self._label.ops[-1:]:
            b.region.ops += self._label.ops
            if not jumps:
                return as_value(0), []
            number, *results = b.region.ops.pop().operands
        else:
            number, *results = b.emit(ops.Block(self._label), I64, *(type for _, type in self._slots)).results
        found = dict(zip(self._slots, results))
        return number, [[found[x] if x else own for x, own in zip(_places(end), end.values)] for end in self.ends]

    def build(self, op: Op) -> Sequence[Value]:
        b = self.builder
        if isinstance(op, End):
            own = dict(zip(_places(op), self.values(op.values)))
            values = [own.get(slot) or placeholder(slot[1]) for slot in self._slots]
            b.emit(ops.Break([as_value(self.ends.index(op)), *values], self._label))
        elif isinstance(op, ops.Call) and self.opens_calls and not _recurses(op.function):
            _, given = Inliner(op.function, b, True).inline(self.values(op.arguments))
            return [TRUE, *given[0]] if given else []
        elif not isinstance(op, ops.Return):
            return super().build(op)
        return []


def _places(end: End) -> list[tuple[int, Type] | None]:
    """The result of the block that carries each value. A constant in a `box`, such as a dict's key, needs none."""
    stays = [isinstance(end, ops.Box) and isinstance(x, Constant) for x in end.values]
    return [None if stay else (place, x.type) for place, (x, stay) in enumerate(zip(end.values, stays))]


def _slots_of(end: End) -> list[tuple[int, Type]]:
    return [slot for slot in _places(end) if slot]


def _recurses(graph: Graph) -> bool:
    calls = (op for each in graph.with_callees() for op in each.body.walk() if isinstance(op, ops.Call))
    return any(call.function is graph for call in calls)

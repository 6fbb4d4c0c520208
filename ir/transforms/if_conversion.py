"""Replaces the branches of an innermost loop with independent turns by `select`, so that it can become a kernel.

If a turn can fail, a kernel first looks for one that would, and then the loop runs as it is written.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from jitfront.ir.analysis.alias import AliasAnalysis
from jitfront.ir.analysis.cost import is_expensive, most_work
from jitfront.ir.analysis.dependence import DependenceAnalysis, accesses
from jitfront.ir.builder import FALSE, TRUE, known, placeholder
from jitfront.ir.fold import is_small_exponent
from jitfront.ir.graph import Graph, Location, Op, Region, Value
from jitfront.ir.ops import STRICT
from jitfront.ir.structure import FAILURES, SCALAR_OPS, body, is_check, statements, usual_statements
from jitfront.ir.transforms.dead_code import remove_dead_code
from jitfront.ir.transforms.rebuild import Rebuilder
from jitfront.ir.types import ScalarType

_LEAST_WORK = 1 << 12
_MOST_OPS = 300
_FLAT = frozenset((*SCALAR_OPS, *FAILURES, "load", "store", "block", "if", "break", "continue"))


def flatten_loops(graph: Graph) -> Graph:
    loops = [op for op in statements(graph.body) if op.name == "for" and not op.attributes and _may_pay(op)]
    if not loops:
        return graph
    chosen = set(filter(DependenceAnalysis(AliasAnalysis(graph.body)).is_parallel, loops))
    return remove_dead_code(_Flattener(graph, chosen).run()) if chosen else graph


def _may_pay(loop: Op) -> bool:
    """LLVM vectorises cheap branches by itself, but not math functions."""
    ops = list(usual_statements(body(loop)))
    regions = {body(loop), *(op.region for op in ops)}
    if loop.results or len(ops) > _MOST_OPS or not all(op.name in _FLAT for op in ops):
        return False
    if any(op.target is not None and op.target not in regions for op in ops) or any(map(_needs_its_check, ops)):
        return False
    if not all(isinstance(x.type, ScalarType) for op in ops if op.target is not None for x in op.operands):
        return False
    found = list(accesses(op for op in ops if op.region is None))
    written = {x.array: (x.op.operands[0], x.indices) for x in found if x.writes}
    if not written or any(written[x.array] != (x.op.operands[0], x.indices) for x in found if x.array in written):
        return False
    branches = any(op.name == "if" for op in ops)
    return branches and vectors_repay_repeating(ops) and most_work(loop) >= _LEAST_WORK


def vectors_repay_repeating(ops: Sequence[Op]) -> bool:
    """Whether there are math functions, and all have vector forms."""
    functions = list(filter(is_expensive, ops))
    return bool(functions) and not any(map(_is_called_by_lane, functions))


def _is_called_by_lane(op: Op) -> bool:
    exponent = known(op.operands[1]) if op.name == "strict_power" else None
    return op.name in STRICT and (exponent is None or not is_small_exponent(exponent))


def _needs_its_check(op: Op) -> bool:
    return op.name == "power" and op.result.scalar_type.is_integer and op.operands[1].low < 0


class _Flattener(Rebuilder):
    def __init__(self, graph: Graph, chosen: set[Op]) -> None:
        super().__init__(graph)
        self.chosen = chosen

    def build(self, op: Op) -> Sequence[Value]:
        if op not in self.chosen:
            return super().build(op)
        builder, (count,) = self.builder, self.values(op.operands)
        for access in accesses(x for x in usual_statements(body(op)) if x.region is None):
            array = self.new[access.op.operands[0]]
            builder.shape(array)  # a kernel may hold no `dim`
            if access.writes and builder.writeable(array) != TRUE:  # a store that is not taken stores what was there
                return super().build(op)
        with builder.inside(Region()) as flat:
            turn = _Turn(self, op, builder.index_below(count))
            for array, (indices, element, builder.location) in turn.stored.items():
                builder.store(array, element, indices)
            builder.emit("continue", target=flat)
        builder.location = op.location
        if not turn.is_in_bounds:
            return super().build(op)
        if turn.fails == FALSE:
            builder.emit("for", [count], region=flat)
            return []
        fails = builder.reduce("maximum", [count], lambda index: _Turn(self, op, *index).fails)
        builder.location = op.location
        with builder.block() as done:
            with builder.when(fails):
                super().build(Op("for", op.operands, attributes={"independent": False}, region=op.region))
                builder.emit("break", target=done)
            builder.emit("for", [count], region=flat)
        return []


class _Turn:
    """Builds all paths through a turn, each with the condition under which it is taken."""

    def __init__(self, rebuilder: Rebuilder, loop: Op, index: Value) -> None:
        self.rebuilder, self.builder = rebuilder, rebuilder.builder
        self.fails: Value = FALSE
        self.is_in_bounds = True  # also where the path to an access is not taken
        self.stored: dict[Value, tuple[list[Value], Value, Location | None]] = {}
        self._arrivals: dict[Region | None, list[tuple[Value, list[Value]]]] = defaultdict(list)
        rebuilder.new[body(loop).arguments[0]] = index
        self._region(body(loop), TRUE)

    def _region(self, region: Region, taken: Value) -> None:
        builder, new = self.builder, self.rebuilder.new
        for op in region.ops:
            builder.location, operands = op.location, self.rebuilder.values(op.operands)
            if op.name == "if":
                inside, taken = builder.all(taken, operands[0]), builder.all(taken, builder.invert(operands[0]))
                if is_check(op):
                    self._fail(inside)
                else:
                    self._region(body(op), inside)
            elif op.name == "block":
                taken = self._block(op, taken)
            elif op.name in FAILURES:
                self._fail(taken)
            elif op.target is not None:
                self._arrivals[op.target].append((taken, operands))
            elif op.name == "load":
                new[op.result] = self._element(operands[0], operands[1:])
            elif op.name == "store":
                array, element, *indices = operands
                self.stored[array] = indices, builder.select(taken, element, self._element(array, indices)), op.location
            else:
                new[op.result] = operands[0] if op.name == "bounded" else self.rebuilder.build(op)[0]

    def _fail(self, taken: Value) -> None:
        self.fails = self.builder.any(self.fails, taken)

    def _block(self, op: Op, taken: Value) -> Value:
        builder, region = self.builder, body(op)
        self._region(region, taken)
        arrivals = self._arrivals[region] or [(FALSE, [placeholder(x.type) for x in op.results])]
        for slot, result in enumerate(op.results):
            value = arrivals[-1][1][slot]
            for condition, values in arrivals[-2::-1]:
                value = builder.select(condition, values[slot], value)
            self.rebuilder.new[result] = value
        inside = {region, *(x.region for x in region.walk())}
        if all(x.target in inside for x in region.walk() if x.target):
            return taken  # what a turn gives after it has failed is not used
        return builder.any(*(condition for condition, _ in arrivals))

    def _element(self, array: Value, indices: list[Value]) -> Value:
        builder = self.builder
        if array in self.stored:
            return self.stored[array][1]
        for index, size in zip(indices, builder.shape(array)):
            inside = builder.all(builder.apply("greater_equal", index, 0), builder.apply("less", index, size))
            self.is_in_bounds &= inside == TRUE
        return builder.load(array, indices)

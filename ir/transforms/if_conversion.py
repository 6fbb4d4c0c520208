"""If-conversion, the first step of loop vectorisation: replaces the branches of an innermost loop by `select`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence

from jitfront.ir import ops
from jitfront.ir.analysis.dependence import accesses
from jitfront.ir.builder import FALSE, TRUE, placeholder
from jitfront.ir.graph import Graph, Location, Op, Region, Value
from jitfront.ir.structure import is_check, usual_statements
from jitfront.ir.transforms.rebuild import Rebuilder
from jitfront.ir.types import MAX_SIZE, ScalarType

_MOST_OPS = 300
_CONVERTIBLE = (ops.ScalarOp, ops.Load, ops.Store, ops.Block, ops.If, ops.Jump, ops.Failure)


def can_convert(loop: ops.For) -> bool:
    """Whether it branches, only computes scalars, and touches a single element of each array that it writes."""
    if not all(isinstance(op, _CONVERTIBLE) for op in usual_statements(loop.body)):
        return False
    usual = list(usual_statements(loop.body))
    if len(usual) > _MOST_OPS or not any(isinstance(op, ops.If) for op in usual):
        return False
    if not all(isinstance(x.type, ScalarType) for op in usual if isinstance(op, ops.Jump) for x in op.values):
        return False
    found = [(x, op.array) for op in usual if isinstance(op, (ops.Load, ops.Store)) for x in accesses([op])]
    written = {x.array: (array, x.indices) for x, array in found if x.writes}
    return bool(written) and all(written[x.array] == (array, x.indices) for x, array in found if x.array in written)


class Speculator(Rebuilder):
    """While `speculating`, operations run whatever their branches and checks say. `is_safe` tells whether all may."""

    speculating = is_safe = False

    def build(self, op: Op) -> Sequence[Value]:
        if not self.speculating:
            return super().build(op)
        match op:
            case ops.Bounded(value=value):
                return [self.value(value)]
            case ops.Load(array=array, indices=indices):
                for index, size in zip(self.values(indices), self.builder.shape(self.value(array))):
                    self.require_below(index, size)
            case ops.Reduce(sizes=sizes):
                for size in self.values(sizes):
                    self.require_below(size, MAX_SIZE + 1)
            case ops.Elementwise(function="power", inputs=[_, exponent]):
                self.is_safe &= self.value(exponent).low >= 0 or not exponent.scalar_type.is_integer
            case ops.Sized():
                self.is_safe = False
        return super().build(op)

    def require_below(self, index: Value, size: Value | int) -> None:
        builder = self.builder
        self.is_safe &= builder.all(builder.at_least(index, 0), builder.less(index, size)) == TRUE


class IfConverter(Speculator):
    """Builds all paths through an iteration, each under the predicate that it is `taken`. Only checks stay branches."""

    def __init__(self, graph: Graph, loops: Container[Op]) -> None:
        super().__init__(graph)
        self.loops = loops
        self.stores: dict[Value, tuple[list[Value], Value, Location | None]] = {}  # by array: those not yet emitted
        self.paths: dict[Region, list[tuple[Value, list[Value]]]] = defaultdict(list)  # the jumps to each block

    def build(self, op: Op) -> Sequence[Value]:
        if not isinstance(op, ops.For) or op not in self.loops or self.speculating:
            return super().build(op)
        builder, count = self.builder, self.value(op.count)
        self.speculating, self.is_safe, self.stores = True, True, {}
        with builder.inside(Region()) as region:
            self.new[op.index] = builder.index_below(count)
            self._convert(op.body, TRUE)
            self._emit_stores()
            builder.emit(ops.Continue([], region))
        self.speculating, builder.location = False, op.location
        return builder.emit(ops.For([], region, count)).results if self.is_safe else super().build(op)

    def _convert(self, region: Region, taken: Value) -> None:
        builder = self.builder
        for op in region.ops:
            builder.location = op.location
            match op:
                case ops.If() if is_check(op):
                    self._check(builder.all(taken, self.value(op.condition)), op.body.ops)
                case ops.Failure():
                    self._check(taken, [op])
                case ops.If():
                    self._convert(op.body, builder.all(taken, self.value(op.condition)))
                    taken = builder.all(taken, builder.invert(self.value(op.condition)))
                case ops.Block():
                    taken = self._merge(op, taken)
                case ops.Jump():
                    self.paths[op.target].append((taken, self.values(op.values)))
                case ops.Load():
                    self.new[op.result] = self._element(op)
                case ops.Store():  # where it is not taken, it stores what was there
                    array = self.value(op.array)
                    element = builder.select(taken, self.value(op.value), self._element(op))
                    self.stores[array] = self.values(op.indices), element, op.location
                    self.is_safe &= builder.writeable(array) == TRUE
                case _:
                    self.copy([op])

    def _check(self, fails: Value, failure: Sequence[Op]) -> None:
        """Not through `when`: vectorisation will move the checks, so nothing may be proved from them."""
        with self.builder.inside(self.builder.emit(ops.If(fails, Region())).body):
            self._emit_stores()
            self.copy(failure)

    def _merge(self, block: ops.Block, taken: Value) -> Value:
        """Convert a block, and give the predicate of what follows it."""
        self._convert(block.body, taken)
        paths = self.paths.pop(block.body, [(FALSE, [placeholder(x.type) for x in block.results])])
        for slot, result in enumerate(block.results):
            self.new[result] = paths[-1][1][slot]
            for predicate, values in reversed(paths[:-1]):
                self.new[result] = self.builder.select(predicate, values[slot], self.new[result])
        inside = {block.body, *(x.region for x in block.body.walk())}
        jumps_past = any(x.target not in inside for x in block.body.walk() if x.target)
        return self.builder.any(*(predicate for predicate, _ in paths)) if jumps_past else taken

    def _element(self, access: ops.Load | ops.Store) -> Value:
        """What its place holds at this point of the iteration."""
        if stored := self.stores.get(self.value(access.array)):
            return stored[1]
        return self.build(ops.Load(access.array, access.indices))[0]

    def _emit_stores(self) -> None:
        for array, (indices, element, location) in self.stores.items():
            self.builder.location = location
            self.builder.store(array, element, indices)

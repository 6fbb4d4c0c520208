"""Turns a `for` whose turns are independent and free of branches into one more axis of the kernels in it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from jitfront.ir.analysis.alias import AliasAnalysis
from jitfront.ir.analysis.dependence import DependenceAnalysis, accesses, varying
from jitfront.ir.arrays import View
from jitfront.ir.builder import as_value
from jitfront.ir.graph import Graph, Op, Value
from jitfront.ir.ops import KERNELS
from jitfront.ir.ranges import affine
from jitfront.ir.structure import SCALAR_OPS, body, inputs_of, kernel_sizes, needed_for, statements
from jitfront.ir.transforms.dead_code import remove_dead_code
from jitfront.ir.transforms.if_conversion import vectors_repay_repeating
from jitfront.ir.transforms.rebuild import Rebuilder

_LEAST_TURNS, _MOST_REPEATS = 8, 3
_WRITES = ("store", "fill")
_STRAIGHT = frozenset((*SCALAR_OPS, *_WRITES, "dim", "view", "sized", "load", "reduce", "for", "continue"))


def lift_loops(graph: Graph) -> Graph:
    loops = [op for op in statements(graph.body) if op.name == "for" and _is_straight(op)]
    if not loops:
        return graph
    dependences = DependenceAnalysis(AliasAnalysis(graph.body))
    nests: dict[Op, _Nest] = {}
    for loop in reversed(loops):
        nest = _Nest(loop, dependences)
        if all(inner in nests for inner in nest.loops[1:]) and nest.can_lift():
            nests[loop] = nest
    nests = {loop: nest for loop, nest in nests.items() if nest.pays()}
    return remove_dead_code(_Lifter(graph, nests).run()) if nests else graph


def _is_straight(loop: Op) -> bool:
    ends_its_turn = all(body(op).ops[-1].target is op.region for op in (loop, *body(loop).walk()) if op.name == "for")
    return not loop.results and ends_its_turn and all(op.name in _STRAIGHT for op in statements(body(loop)))


class _Nest:
    """A loop with those inside it. Each of its writes becomes a `fill` that computes all that the write needs."""

    def __init__(self, loop: Op, dependences: DependenceAnalysis) -> None:
        self.statements = list(statements(body(loop)))
        self.loops = [loop, *(op for op in self.statements if op.name == "for")]
        self.writes = [op for op in self.statements if op.name in _WRITES]
        self._dependences, self._varying = dependences, varying(body(loop).arguments, body(loop).ops)
        self.stored: list[Op] = []  # loads and reductions that are done first, into an array

    def loops_around(self, op: Op) -> list[Op]:
        return [loop for loop in self._dependences.aliases.control.around[op] if loop in self.loops]

    def is_fixed(self, op: Op) -> bool:
        return bool(op.results) and self._varying.isdisjoint(op.results)

    def needed_by(self, values: Sequence[Value]) -> list[Op]:
        """The statements of the nest that these values come from, in order, as far back as the stored ones."""
        return needed_for(values, self.statements, self.stored)

    def can_lift(self) -> bool:
        if not self._has_fixed_shapes() or not all(map(self._writes_a_view, self.writes)):
            return False
        if not self._dependences.is_parallel(self.loops[0]):
            return False
        aliases, needs = self._dependences.aliases, {write: self.needed_by(_inputs(write)) for write in self.writes}
        uses = Counter(op for ops in needs.values() for op in ops)
        for write, ops in needs.items():
            for op in (op for op in ops if op.name in ("load", "reduce") and op not in self.stored):
                repeated = uses[op] > 1 or write.name == "fill" or self.loops_around(op) != self.loops_around(write)
                between = (
                    x
                    for x in self.writes
                    if aliases.control.position[op] < aliases.control.position[x] < aliases.control.position[write]
                )
                overwritten = any(aliases.buffers(x.operands[0]) & aliases.read_by(op) for x in between)
                if overwritten or (op.name == "reduce" and repeated):
                    self.stored.append(op)
        return len(self.loops) == 1 or (len(self.writes) == 1 and not self.stored)

    def _has_fixed_shapes(self) -> bool:
        inside = list(body(self.loops[0]).walk())
        sizes = [size for op in inside if op.name in (*KERNELS, "for") for size in kernel_sizes(op)]
        arrays = [op.operands[0] for op in inside if op.name in ("load", "store", "dim")]
        return self._varying.isdisjoint(sizes) and self._varying.isdisjoint(arrays)

    def _writes_a_view(self, write: Op) -> bool:
        array, starts, steps = _destination(write)
        moving = self._varying.difference(body(loop).arguments[0] for loop in self.loops)
        is_linear = all(moving.isdisjoint(affine(start).terms) for start in starts)
        return is_linear and self._varying.isdisjoint([array, *(step for _, _, step in steps)])

    def pays(self) -> bool:
        """Several writes become several passes over memory, which is only a gain if they then follow its order."""
        if all(loop.operands[0].high < _LEAST_TURNS for loop in self.loops):
            return False
        if len(self.writes) == 1:
            return True
        if not any(op.name in KERNELS for op in self.statements):
            return len(self.writes) <= _MOST_REPEATS and not self.stored and vectors_repay_repeating(self.statements)
        index = body(self.loops[0]).arguments[0]
        kernels = [op for op in self.statements if op.name in KERNELS]
        along_rows = [x.indices[x.array.array_type.order[-1]] for x in accesses(kernels) if len(x.indices) > 1]
        return any(form and index in form.terms for form in along_rows)


def _inputs(op: Op) -> list[Value]:
    """What it computes from; for a write, what its elements do."""
    return op.operands[1:2] if op.name == "store" else inputs_of(op)[len(op.operands) if op.name == "fill" else 0 :]


def _destination(write: Op) -> tuple[Value, Sequence[Value], Sequence[tuple[int, int, Value]]]:
    """As the base, starts and links of a view."""
    array = write.operands[0]
    if write.name == "store":
        return array, write.operands[2:], []
    if op := array.made_by("view"):
        view = View.of(op)
        return view.base, view.starts, view.links
    axes = range(array.array_type.rank)
    return array, [as_value(0) for _ in axes], [(axis, axis, as_value(1)) for axis in axes]


class _Lifter(Rebuilder):
    def __init__(self, graph: Graph, nests: dict[Op, _Nest]) -> None:
        super().__init__(graph)
        self.nests = nests
        self.arrays: dict[Op, Value] = {}  # of the stored statements

    def build(self, op: Op) -> Sequence[Value]:
        if (nest := self.nests.get(op)) is None:
            return super().build(op)
        self.copy(list(filter(nest.is_fixed, nest.statements)))  # a kernel may not hold the size of a `reduce`
        for statement in nest.statements:
            if statement in nest.stored:
                self._store(nest, statement)
            elif statement.name in _WRITES:
                self._write(nest, statement)
        return []

    def _store(self, nest: _Nest, op: Op) -> None:
        counts = self._sizes(nest, op, [])

        def element(indices: list[Value]) -> Value:
            self._compute(nest, op, indices, _inputs(op))
            return self.build(op)[0]

        self.builder.location = op.location
        self.arrays[op] = self.builder.map(counts, element)

    def _write(self, nest: _Nest, write: Op) -> None:
        loops, (array, starts, links) = nest.loops_around(write), _destination(write)
        sizes = self._sizes(nest, write, kernel_sizes(write) if write.name == "fill" else [])
        moves = [(len(loops) + axis, base_axis, self.values([step])[0]) for axis, base_axis, step in links]
        indices = [body(loop).arguments[0] for loop in loops]
        for base_axis, start in enumerate(map(affine, starts)):
            moves += [(axis, base_axis, as_value(start.terms[x])) for axis, x in enumerate(indices) if x in start.terms]
        self.new.update(dict.fromkeys(indices, as_value(0)))
        firsts = [self.total(affine(start)) for start in starts]

        def element(indices: list[Value]) -> Value:
            self._compute(nest, write, indices, _inputs(write))
            return (
                self.values(_inputs(write))[0] if write.name == "store" else self.element(write, indices[len(loops) :])
            )

        self.builder.location = write.location
        self.builder.fill(self.builder.view(View(self.values([array])[0], sizes, firsts, moves)), element)

    def _sizes(self, nest: _Nest, op: Op, own: Sequence[Value]) -> list[Value]:
        """An inner size need only be valid if the loop around it has a turn."""
        sizes = self.values([*(loop.operands[0] for loop in nest.loops_around(op)), *own])
        return [self.builder.apply("maximum", size, 0) for size in sizes]

    def _compute(self, nest: _Nest, op: Op, indices: Sequence[Value], values: Sequence[Value]) -> None:
        """Build `values` here, for the turn at `indices` of the loops around `op`."""
        self.new.update(zip((body(loop).arguments[0] for loop in nest.loops_around(op)), indices))
        location = self.builder.location
        for step in nest.needed_by(values):
            if step in nest.stored:
                self.new[step.result] = self.builder.load(self.arrays[step], indices[:1])
            elif not nest.is_fixed(step):
                self.copy([step])
        self.builder.location = location

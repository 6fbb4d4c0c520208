"""Turns a `for` with independent iterations into one more axis of the kernels in it.

Branches are if-converted first. The loop is then distributed: each write becomes a `fill` that computes what it needs.
If there are checks, a kernel looks for an iteration that would fail, and the loop is kept for when there is one.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from jitfront.ir import ops
from jitfront.ir.analysis.cost import has_vector_form, is_expensive, most_work
from jitfront.ir.analysis.dependence import accesses, varying
from jitfront.ir.arrays import Link, ViewLayout, straight
from jitfront.ir.builder import as_value
from jitfront.ir.graph import Graph, Op, Value, walk
from jitfront.ir.ranges import affine
from jitfront.ir.structure import inputs_of, is_check, needed_for, usual_statements
from jitfront.ir.transforms.analyses import Analyses
from jitfront.ir.transforms.dead_code import remove_dead_code
from jitfront.ir.transforms.if_conversion import IfConverter, Speculator, can_convert

_LEAST_ITERATIONS, _MOST_REPEATS = 8, 3
_LEAST_WORK = 1 << 12  # of a loop with branches or checks
_STRAIGHT = (ops.ScalarOp, ops.Dim, ops.View, ops.Sized, ops.Load, ops.Reduce, ops.Store, ops.Fill, ops.Continue)

Write = ops.Store | ops.Fill


def vectorise_loops(analyses: Analyses) -> Graph | None:
    converted = None
    if branching := {loop for loop in analyses.all(ops.For) if _needs_if_conversion(loop, analyses)}:
        converted = remove_dead_code(IfConverter(analyses.graph, branching).run())
        analyses = Analyses(converted)
    nests: dict[Op, _Nest] = {}
    for loop in filter(_is_straight, reversed(analyses.all(ops.For))):
        nest = _Nest(loop, analyses)
        if all(inner in nests for inner in nest.loops[1:]) and nest.is_legal():
            nests[loop] = nest
    nests = {loop: nest for loop, nest in nests.items() if nest.pays()}
    return _Vectoriser(analyses.graph, nests).run() if nests else converted


def _needs_if_conversion(loop: ops.For, analyses: Analyses) -> bool:
    """LLVM vectorises cheap branches by itself, but not math functions."""
    if loop.results or loop.independent is not None or not can_convert(loop) or most_work(loop) < _LEAST_WORK:
        return False
    if not _has_vector_math(list(usual_statements(loop.body))):
        return False
    return not analyses.aliases.control.ways_out[loop] and analyses.dependences.is_parallel(loop)


def _has_vector_math(statements: Sequence[Op]) -> bool:
    """Whether there are math functions, and none has to call the C library lane by lane."""
    functions = list(filter(is_expensive, statements))
    return bool(functions) and all(map(has_vector_form, functions))


def _is_straight(loop: ops.For) -> bool:
    """Whether it carries nothing, and holds no control flow but checks and such loops."""
    return (not loop.results and loop.body.ops[-1].target is loop.body) and all(
        _is_straight(op) if isinstance(op, ops.For) else isinstance(op, _STRAIGHT) or is_check(op)
        for op in loop.body.ops
    )


class _Nest:
    """A loop, with those inside it."""

    def __init__(self, loop: ops.For, analyses: Analyses) -> None:
        self.loop, self.statements = loop, list(usual_statements(loop.body))
        self.loops = [loop, *(op for op in self.statements if isinstance(op, ops.For))]
        self.writes = [op for op in self.statements if isinstance(op, Write)]
        self.checks = [op for op in self.statements if isinstance(op, ops.If)]
        self.expanded: list[Op] = []  # loads and reductions that are done for all iterations, into an array
        self._analyses, self._varying = analyses, varying([loop.index], loop.body.ops)

    def loops_around(self, op: Op) -> list[ops.For]:
        return [loop for loop in self.loops if loop in self._analyses.aliases.control.around[op]]

    def is_invariant(self, op: Op) -> bool:
        return bool(op.results) and self._varying.isdisjoint(op.results)

    def needed_by(self, users: Sequence[Op], leaves: Sequence[Op] = ()) -> list[Op]:
        """The statements that these compute from, in order, but none from behind the `leaves`."""
        return needed_for([x for user in users for x in _inputs(user)], self.statements, leaves)

    def is_legal(self) -> bool:
        """It also fills `expanded`, with what is overwritten before its use and reductions that would be repeated."""
        if not self.writes or not self._has_invariant_shapes() or not all(map(self._writes_a_view, self.writes)):
            return False
        if not self._analyses.dependences.is_parallel(self.loop):
            return False
        checked = self.needed_by(self.checks)  # all this moves ahead of the writes
        if any(self._is_written_between(op, self.loop, op) for op in checked):
            return False
        needs = {write: self.needed_by([write]) for write in self.writes}
        uses = Counter(op for needed in (checked, *needs.values()) for op in needed)
        for write, needed in needs.items():
            for op in (op for op in needed if isinstance(op, (ops.Load, ops.Reduce))):
                is_outer = isinstance(write, ops.Fill) or self.loops_around(op) != self.loops_around(write)
                if self._is_written_between(op, op, write) or (
                    isinstance(op, ops.Reduce) and (uses[op] > 1 or is_outer)
                ):
                    self.expanded.append(op)
        return len(self.loops) == 1 or (len(self.writes) == 1 and not self.expanded and not self.checks)

    def _is_written_between(self, reader: Op, first: Op, last: Op) -> bool:
        aliases, position = self._analyses.aliases, self._analyses.aliases.control.position
        between = (write for write in self.writes if position[first] < position[write] < position[last])
        return any(aliases.buffers(write.array) & aliases.read_by(reader) for write in between)

    def _has_invariant_shapes(self) -> bool:
        inside = list(walk(op for op in self.statements if not isinstance(op, (ops.If, ops.For))))
        sizes = [size for op in inside if isinstance(op, ops.Kernel) for size in op.sizes]
        arrays = [op.array for op in inside if isinstance(op, (ops.Load, ops.Store, ops.Dim))]
        return self._varying.isdisjoint([*sizes, *arrays, *(loop.count for loop in self.loops)])

    def _writes_a_view(self, write: Write) -> bool:
        array, starts, links = _destination(write)
        nonlinear = self._varying.difference(loop.index for loop in self.loops)
        is_linear = all(nonlinear.isdisjoint(affine(start).terms) for start in starts)
        return is_linear and self._varying.isdisjoint([array, *(step for _, _, step in links)])

    def pays(self) -> bool:
        """Several writes become several passes over memory, which is only a gain if they then follow its order."""
        kernels = [op for op in self.statements if isinstance(op, ops.Kernel)]
        if all(loop.count.high < _LEAST_ITERATIONS for loop in self.loops):
            return False
        if self.checks:
            gains = not any(map(self._tests_the_index, self.checks)) if kernels else _has_vector_math(self.statements)
            if not gains or most_work(self.loop) < _LEAST_WORK or self.loop.independent is not None:
                return False
        if len(self.writes) == 1:
            return True
        if not kernels:
            return len(self.writes) <= _MOST_REPEATS and not self.expanded and _has_vector_math(self.statements)
        along_rows = [x.indices[x.array.array_type.order[-1]] for x in accesses(kernels) if len(x.indices) > 1]
        return any(form and self.loop.index in form.terms for form in along_rows)

    def _tests_the_index(self, check: ops.If) -> bool:
        """Whether it depends on the index and reads no memory. If speculation has left such a check, it may fail."""
        reads = any(isinstance(op, (ops.Load, ops.Reduce)) for op in self.needed_by([check]))
        return check.condition in self._varying and not reads


def _inputs(op: Op) -> list[Value]:
    """What it computes from; for a write, what its elements do."""
    match op:
        case ops.Store(value=value) | ops.If(condition=value):
            return [value]
        case ops.Fill():
            return [x for inner in op.body.walk() for x in inner.operands]
    return inputs_of(op)


def _destination(write: Write) -> tuple[Value, Sequence[Value], Sequence[Link]]:
    """As the base, starts and links of a view."""
    if isinstance(write, ops.Store):
        return write.array, write.indices, []
    if view := write.array.made_by(ops.View):
        return view.base, view.starts, ViewLayout.of(view).links
    return write.array, [as_value(0)] * len(write.sizes), straight(len(write.sizes))


class _Vectoriser(Speculator):
    def __init__(self, graph: Graph, nests: dict[Op, _Nest]) -> None:
        super().__init__(graph)
        self.nests = nests
        self.arrays: dict[Op, tuple[Value, Value]] = {}  # of each expanded statement, with the old loop's index

    def build(self, op: Op) -> Sequence[Value]:
        if op in self.arrays:
            array, index = self.arrays[op]
            return [self.builder.load(array, [self.new[index]])]
        if (nest := self.nests.pop(op, None)) is None:
            return super().build(op)
        if nest.checks:
            self._version(nest)
        else:
            self._distribute(nest, nest.statements)
        return []

    def _version(self, nest: _Nest) -> None:
        """Build the loop both ways, behind a kernel that tells whether any check would fail."""
        builder, loop = self.builder, nest.loop
        self.speculating = self.is_safe = True
        self._distribute(nest, nest.needed_by(nest.checks))

        def fails(indices: list[Value]) -> Value:
            self._compute(nest, nest.checks, indices)
            for array, starts, _ in map(_destination, nest.writes):  # so that an array's size bounds the count
                for start, size in zip(map(affine, starts), builder.shape(self.value(array))):
                    if loop.index in start.terms:
                        self.require_below(self.total(start), size)
            return builder.any(*self.values([check.condition for check in nest.checks]))

        builder.location, count = loop.location, self.value(loop.count)
        any_fails = builder.reduce("maximum", [count], fails)
        self.speculating = False
        if not self.is_safe:
            self.arrays.clear()
            self.copy([loop])
            return
        with builder.block() as done:
            with builder.when(any_fails):
                self.loop(loop, [], count, independent=False)
                builder.emit(ops.Break([], done))
            self.speculating = True  # this reads memory again, so it must not rely on the ranges that were checked
            self._distribute(nest, nest.statements)
            self.speculating = False

    def _distribute(self, nest: _Nest, statements: Sequence[Op]) -> None:
        self.copy(list(filter(nest.is_invariant, nest.statements)))  # a kernel may not hold the size of a `reduce`
        for op in statements:
            self.builder.location = op.location
            if isinstance(op, Write):
                self._fill(nest, op)
            elif op in nest.expanded and op not in self.arrays:
                self._expand(nest, op)

    def _expand(self, nest: _Nest, op: Op) -> None:
        def element(indices: list[Value]) -> Value:
            self._compute(nest, [op], indices)
            return self.build(op)[0]

        self.arrays[op] = self.builder.map(self._sizes([nest.loop.count]), element), nest.loop.index

    def _fill(self, nest: _Nest, write: Write) -> None:
        loops, (array, starts, links) = nest.loops_around(write), _destination(write)
        sizes = self._sizes([*(loop.count for loop in loops), *(write.sizes if isinstance(write, ops.Fill) else ())])
        moves = [(len(loops) + axis, base_axis, self.value(step)) for axis, base_axis, step in links]
        counters = [loop.index for loop in loops]
        for base_axis, start in enumerate(map(affine, starts)):
            steps = (start.terms.get(counter) for counter in counters)
            moves += [(axis, base_axis, as_value(step)) for axis, step in enumerate(steps) if step]
        self.new.update(dict.fromkeys(counters, as_value(0)))
        firsts = [self.total(affine(start)) for start in starts]

        def element(indices: list[Value]) -> Value:
            self._compute(nest, [write], indices)
            if isinstance(write, ops.Store):
                return self.value(write.value)
            return self.element(write, indices[len(loops) :])

        self.builder.fill(self.builder.view(ViewLayout(self.value(array), sizes, firsts, moves)), element)

    def _sizes(self, olds: Sequence[Value]) -> list[Value]:
        """An inner size may be negative if the loop around it never runs."""
        return [self.builder.maximum(size, 0) for size in self.values(olds)]

    def _compute(self, nest: _Nest, users: Sequence[Op], indices: Sequence[Value]) -> None:
        """Build what these statements need, in the iteration at `indices` of the loops around them."""
        self.new.update(zip((loop.index for loop in nest.loops_around(users[0])), indices))
        location = self.builder.location
        self.copy([op for op in nest.needed_by(users, nest.expanded) if not nest.is_invariant(op)])
        self.builder.location = location

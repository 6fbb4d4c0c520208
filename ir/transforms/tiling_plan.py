"""Finds runs of statements that are better done tile by tile along an axis that all their kernels have."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from jitfront.ir import ops
from jitfront.ir.analysis.cost import LONG_WORK, likely_size, most_work, repeats
from jitfront.ir.analysis.dependence import Access, accesses
from jitfront.ir.graph import Constant, Effect, Op, Region, Value
from jitfront.ir.ranges import affine
from jitfront.ir.structure import inputs_of, statements
from jitfront.ir.transforms.analyses import Analyses
from jitfront.records import NamedTuple

ROW_PIECE = 512  # elements, below which the prefetcher does not get going
_OUTGROWS_CACHE = 4  # times the second-level cache
_LONGEST_ROW = 1 << 23  # bytes
_LEAST_ROWS = 16
_LEAST_SUMMED_ROWS = 512  # to repay the partial sums
_LEAST_ITERATIONS = 4
_FEW_COLUMNS, _WORTH_SHARING = 256, 1 << 18
_WORTH_A_LOOK, _WORTH_THREADS = 1 << 16, 1 << 20  # elements
_MANY_ELEMENTS = 1 << 30
_LONGEST_RUN = 64  # statements; it bounds the compile time

Place = tuple[int, int]
"""An axis of an array, and how far its index lies past the common one."""


class Run(NamedTuple):
    """Statements whose kernels have an axis in common. What is written is only ever touched at the index along it.

    If that is the index of a sum, the tiles give partial sums, and the kernel is *finished* after the last tile.
    """

    size: Value
    statements: tuple[Op, ...] = ()
    common: dict[ops.Kernel, Value] = {}  # the index of each that runs along the common axis
    sums: dict[ops.Kernel, ops.Reduce] = {}  # by the statement that holds each
    places: dict[Value, frozenset[Place]] = {}  # the ways in which all accesses agree
    written: frozenset[Value] = frozenset()
    warm: dict[Value, float] = {}  # how many bytes of each array have been touched
    reused: float = 0  # bytes that a kernel finds in the cache

    @property
    def tiled(self) -> dict[Value, int]:
        """The arrays of which a tile touches only a part, with the axis."""
        return {array: min(places)[0] for array, places in self.places.items() if places}

    @property
    def along_rows(self) -> bool:
        """Whether a tile is a piece of each row, rather than whole rows."""
        return all(_moving_axes(array)[-1:] in ([], [axis]) for array, axis in self.tiled.items())


class TilingPlan:
    def __init__(self, analyses: Analyses) -> None:
        self._analyses, self._costs = analyses, analyses.costs
        self.runs: list[Run] = []
        # A load may name the array under a `sized`, whose `dim` would not give the constants.
        self.fixed_shapes = {
            op.base: op.sizes for op in analyses.all(ops.Sized) if all(isinstance(x, Constant) for x in op.sizes)
        }
        self._long: dict[Op, bool] = {}
        self._search(analyses.graph.body)

    def is_local(self, kernel: ops.Map, run: Run | None = None) -> bool:
        """Whether a map is only loaded from and filled, with no view between, and (given a run) only there."""
        users = self._costs.users[kernel.result]
        is_inside = run is None or set(statements(run.statements)).issuperset(users)
        return is_inside and all(isinstance(user, (ops.Kernel, ops.Load)) for user in users)

    def may_be_long(self, op: Op) -> bool:
        """Whether it is a loop that looks long, or whose count no array's size bounds, such as one over time steps."""
        if isinstance(op, ops.For) and op not in self._long and most_work(op) >= LONG_WORK:
            indexes_an_array = any(form and op.index in form.terms for x in accesses([op]) for form in x.indices)
            self._long[op] = self._elements(op) >= _MANY_ELEMENTS or not indexes_an_array
        return self._long.setdefault(op, False)

    def _search(self, region: Region) -> None:
        place = 0
        while place < len(region.ops):
            op, run = region.ops[place], None
            if isinstance(op, (ops.Kernel, ops.For)):
                following = region.ops[place + 1 : place + _LONGEST_RUN]
                runs = (self._longest(start, following) for start in self._starts(op))
                run = max(filter(self._pays, runs), key=lambda x: (not x.along_rows, len(x.common)), default=None)
            if run:
                self.runs.append(run)
            elif op.region and not isinstance(op, ops.Kernel) and not _is_marked(op):
                self._search(op.region)
            place += len(run.statements) if run else 1

    def _starts(self, op: ops.Kernel | ops.For) -> Iterator[Run]:
        kernel = next((x for x in statements([op]) if isinstance(x, ops.Kernel)), None)
        if kernel is None or not op.body.arguments or self._elements(op) < _WORTH_A_LOOK:
            return
        for index, size, _ in _indices(kernel):
            if self._costs.size(size) >= _LEAST_ROWS and size.serial < op.body.arguments[0].serial:
                if run := self._with(Run(size), op, {kernel: index}):
                    yield run

    def _longest(self, run: Run, following: Sequence[Op]) -> Run:
        best = run
        for op in following:
            if (longer := self._with(run, op, {})) is None:
                break
            if longer.reused > run.reused:
                best = longer
            run = longer
        return best

    # What it gains

    def _pays(self, run: Run) -> bool:
        costs = self._costs
        if sum(map(self._bytes, run.tiled)) > _LONGEST_ROW * costs.size(run.size):
            return False
        if run.along_rows and run.size.high <= ROW_PIECE:  # there would be one tile, on one thread
            return False
        for kernel, total in run.sums.items():  # threads can only share a sum of few columns by rows
            columns, rows = costs.elements(kernel.sizes), costs.elements(total.sizes)
            if kernel is not total and columns <= _FEW_COLUMNS and rows * columns >= _WORTH_SHARING:
                return True
        repeated = [x for x in run.common if self._iterations(x, run) >= _LEAST_ITERATIONS]
        work = sum(self._iterations(x, run) * costs.elements(x.sizes) for x in repeated)
        saves_traffic = run.reused >= _OUTGROWS_CACHE * self._analyses.target.l2_cache
        return work >= _WORTH_THREADS or (saves_traffic and (len(run.common) > 1 or bool(repeated)))

    def _iterations(self, kernel: Op, run: Run) -> float:
        control = self._analyses.aliases.control
        loops = [x for x in control.around[kernel] if control.position[x] >= control.position[run.statements[0]]]
        return math.prod(self._costs.size(loop.count) for loop in loops if isinstance(loop, ops.For))

    def _bytes(self, array: Value) -> float:
        maker, type = array.op, array.array_type
        sizes = maker.sizes if isinstance(maker, (ops.Map, ops.Alloc, ops.Reshape)) else self.fixed_shapes.get(array)
        elements = likely_size(type.rank) ** type.rank if sizes is None else self._costs.elements(sizes)
        return type.element.itemsize * elements

    def _bytes_touched(self, access: Access, run: Run) -> float:
        first, counts = run.statements[0], self._analyses.dependences.counts
        assert first.region is not None
        start = first.region.arguments[0].serial
        moving = {x for form in access.indices if form for x in form.terms if x.serial >= start}
        elements = self._costs.elements([counts[x] for x in moving if x in counts])
        return min(elements * access.array.array_type.element.itemsize, self._bytes(access.array))

    def _elements(self, op: Op) -> float:
        inner = (self._elements(x) for x in op.region.ops if x.region) if op.region else ()
        return self._costs.elements(repeats(op)) * max(inner, default=1)

    # Growing a run

    def _with(self, run: Run, op: Op, given: dict[Op, Value]) -> Run | None:
        """The run with one more statement, if that is legal. A kernel may be `given` its index."""
        parts = list(statements([op]))
        # Ctrl-C waits for all tiles, so a long loop must be alone and outermost, where it can be cut into strips.
        if any(map(self.may_be_long, [run.statements[0], *parts] if run.statements else parts[1:])):
            return None
        if run.sums and not {x for kernel in run.sums for x in kernel.results}.isdisjoint(inputs_of(op)):
            return None
        run = run._replace(statements=(*run.statements, op))
        for part in parts:
            if isinstance(part, ops.Kernel):
                options = [x for x in _indices(part) if x[1] == run.size and given.get(part, x[0]) is x[0]]
                runs = [self._with_kernel(run, part, index, total, part is op) for index, _, total in options]
                grown = max(filter(None, runs), key=lambda x: x.reused, default=None)
            elif isinstance(part, ops.Load):
                grown = self._touching(run, [(x, frozenset()) for x in accesses([part])])
            else:
                grown = run if _is_passive(part, part is op) else None
            if grown is None:
                return None
            run = grown
        return run

    def _with_kernel(
        self, run: Run, kernel: ops.Kernel, index: Value, total: ops.Reduce | None, is_outermost: bool
    ) -> Run | None:
        found = list(accesses([kernel]))
        for inner in kernel.body.walk():
            if isinstance(inner, ops.Reduce) and not any(_places(x, index) for x in accesses([inner])):
                return None  # each tile would do it again
        run = run._replace(common={**run.common, kernel: index})
        if total is not None:
            if not is_outermost or (total is not kernel and not self._sums_rows(kernel, total, index, run.size)):
                return None
            grown = self._touching(run, [(x, _places(x, index)) for x in found if not x.writes])
            return grown._replace(sums={**run.sums, kernel: total}) if grown else None
        if isinstance(kernel, ops.Map):
            if not is_outermost and not self.is_local(kernel):
                return None
            found.append(Access(kernel.result, tuple(map(affine, kernel.body.arguments)), kernel))
        return self._touching(run, [(x, _places(x, index)) for x in found])

    def _sums_rows(self, kernel: ops.Kernel, total: Op, index: Value, size: Value) -> bool:
        """Only a sum down the rows may be split: NumPy adds those in order too, but a row's elements pairwise."""
        matrices = (x for x in accesses([total]) if len(x.indices) > 1)
        down = [axis != x.array.array_type.order[-1] for x in matrices for axis, _ in _places(x, index)]
        is_vector = sum(x.high > 1 for x in kernel.sizes) <= 1
        return is_vector and bool(down) and all(down) and self._costs.size(size) >= _LEAST_SUMMED_ROWS

    def _touching(self, run: Run, touched: Sequence[tuple[Access, frozenset[Place]]]) -> Run | None:
        """The run with these accesses too, unless one tile would then depend on another."""
        buffers, places = self._analyses.aliases.buffers, dict(run.places)
        for access, own in touched:
            places[access.array] = places.get(access.array, own) & own
        written = run.written.union(x.array for x, _ in touched if x.writes)
        if any(buffers(x.array) & buffers(unfinished.output) for x, _ in touched for unfinished in run.sums):
            return None
        for array in written:
            if not places[array] or not array.array_type.dense:
                return None
            if any(other is not array and buffers(other) & buffers(array) for other in places):
                return None
        now = {x.array: self._bytes_touched(x, run) for x, _ in touched if places[x.array]}
        again = sum(min(size, run.warm.get(array, 0)) for array, size in now.items())
        warm = run.warm | {array: max(size, run.warm.get(array, 0)) for array, size in now.items()}
        return run._replace(places=places, written=written, warm=warm, reused=run.reused + again)


def _moving_axes(array: Value) -> list[int]:
    """From the slowest to the fastest, but not one that `keepdims` has left."""
    maker = array.made_by(ops.Map)
    return [axis for axis in array.array_type.order if not (maker and maker.sizes[axis].high <= 1)]


def _indices(kernel: ops.Kernel) -> Iterator[tuple[Value, Value, ops.Reduce | None]]:
    """Those that could be the common one, each with its size, and the sum that it belongs to."""
    for op in (kernel, *kernel.body.ops):
        if isinstance(op, (ops.Map, ops.Fill)) or (isinstance(op, ops.Reduce) and op.kind == "add"):
            for index, size in zip(op.body.arguments, op.sizes):
                yield index, size, op if isinstance(op, ops.Reduce) else None


def _places(access: Access, index: Value) -> frozenset[Place]:
    return frozenset((axis, x.constant) for axis, x in enumerate(access.indices) if x and x.terms == {index: 1})


def _is_marked(op: Op) -> bool:
    """Whether it is a loop that runs on threads already, or is rarely reached."""
    return isinstance(op, ops.For) and op.independent is not None


def _is_passive(op: Op, is_outermost: bool) -> bool:
    """Whether it can be done before all tiles, or in each."""
    if isinstance(op, ops.For):
        return not op.results and not _is_marked(op) and op.body.ops[-1].target is op.body
    return op.effect is Effect.PURE or isinstance(op, ops.Alloc if is_outermost else ops.Continue)

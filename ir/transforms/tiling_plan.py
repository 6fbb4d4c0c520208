"""Finds runs of statements that are better done block by block along an axis that all their kernels have."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import field, replace
from functools import cached_property

from jitfront.ir.analysis.alias import AliasAnalysis
from jitfront.ir.analysis.cost import LONG_WORK, UNKNOWN_SIZE, CostModel, most_work, repeats
from jitfront.ir.analysis.dependence import Access, accesses
from jitfront.ir.graph import Constant, Graph, Op, Region, Value
from jitfront.ir.ops import KERNELS, OPS, Effect
from jitfront.ir.ranges import affine
from jitfront.ir.records import dataclass
from jitfront.ir.structure import SCALAR_OPS, body, index_counts, kernel_sizes, statements

_OUTGROWS_CACHE = 1 << 21  # bytes
_LONGEST_ROW = 1 << 23
_LEAST_ROWS = 16
_LEAST_SUMMED_ROWS = 512  # to repay the partial sums
_LEAST_TURNS = 4
_FEW_COLUMNS, _WORTH_SHARING = 256, 1 << 18
_WORTH_A_LOOK, _WORTH_THREADS = 1 << 16, 1 << 20  # elements
_MANY_ELEMENTS = 1 << 30
_LONGEST_RUN = 64  # statements; it bounds the compile time

Place = tuple[int, int]
"""An axis of an array, and how far its index lies past the common one."""


@dataclass(frozen=True)
class Run:
    """Each kernel has one index that runs along the common axis. What is written is only ever touched at that index.

    If it is the index of a sum, the blocks give partial sums, and the kernel is *finished* after the last block.
    """

    size: Value
    ops: tuple[Op, ...] = ()
    index: dict[Op, Value] = field(default_factory=dict)
    sums: dict[Op, Op] = field(default_factory=dict)  # by kernel
    places: dict[Value, frozenset[Place]] = field(default_factory=dict)  # the ways in which all accesses agree
    written: frozenset[Value] = frozenset()
    warm: dict[Value, float] = field(default_factory=dict)  # how many bytes of each array have been touched
    reused: float = 0  # bytes that a kernel finds in the cache

    @property
    def blocked(self) -> dict[Value, int]:
        """The arrays of which a block touches only a part, with the axis."""
        return {array: min(places)[0] for array, places in self.places.items() if places}

    @property
    def along_rows(self) -> bool:
        """Whether a block is a piece of each row, rather than whole rows."""
        return all(_moving_axes(array)[-1:] in ([], [axis]) for array, axis in self.blocked.items())


class BlockingPlan:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._costs, self._counts = graph, CostModel(graph), index_counts(graph.body)
        self.runs: list[Run] = []
        self.fixed_shapes: dict[Value, list[Value]] = {}  # where `dim` would not show them
        self._long: dict[Op, bool] = {}
        self._users: dict[Value, list[Op]] = defaultdict(list)  # of each map
        for op in graph.body.walk():
            if op.name == "sized" and all(isinstance(size, Constant) for size in op.operands[1:]):
                self.fixed_shapes[op.operands[0]] = op.operands[1:]
            if op.name not in SCALAR_OPS:
                for operand in (x for x in op.operands if x.made_by("map")):
                    self._users[operand].append(op)
        self._search(graph.body)

    @cached_property
    def _aliases(self) -> AliasAnalysis:
        return AliasAnalysis(self._graph.body)

    def _search(self, region: Region) -> None:
        place = 0
        while place < len(region.ops):
            op = region.ops[place]
            runs = [self._longest(run, region.ops[place + 1 : place + _LONGEST_RUN]) for run in self._starts(op)]
            if run := max(filter(self._pays, runs), key=lambda run: (not run.along_rows, len(run.index)), default=None):
                self.runs.append(run)
            elif op.region is not None and op.name not in KERNELS and not op.attributes:
                self._search(op.region)
            place += len(run.ops) if run else 1

    def _starts(self, op: Op) -> Iterator[Run]:
        kernel = next((x for x in statements(Region(ops=[op])) if x.name in KERNELS), None)
        if kernel is None or not (op is kernel or op.name == "for") or self._elements(op) < _WORTH_A_LOOK:
            return
        for index, size, _ in _indices(kernel):
            if self._costs.size(size) >= _LEAST_ROWS and size.serial < body(op).arguments[0].serial:
                if run := self._with(Run(size), op, {kernel: index}):
                    yield run

    def _longest(self, run: Run, ops: Sequence[Op]) -> Run:
        best: Run = run
        for op in ops:
            if (longer := self._with(run, op, {})) is None:
                break
            if longer.reused > run.reused:
                best = longer
            run = longer
        return best

    def _is_tall(self, kernel: Op, total: Op) -> bool:
        """Whether it sums so few columns that threads can only share it by rows."""
        columns, rows = (self._costs.elements(kernel_sizes(op)) for op in (kernel, total))
        return kernel is not total and columns <= _FEW_COLUMNS and rows * columns >= _WORTH_SHARING

    def _pays(self, run: Run) -> bool:
        total = sum(map(self._bytes, run.blocked))
        if total > _LONGEST_ROW * self._costs.size(run.size):
            return False
        if any(self._is_tall(kernel, total) for kernel, total in run.sums.items()):
            return True
        repeated = [x for x in run.index if self._turns(x, run) >= _LEAST_TURNS]
        work = sum(self._turns(x, run) * self._costs.elements(kernel_sizes(x)) for x in repeated)
        return work >= _WORTH_THREADS or (run.reused >= _OUTGROWS_CACHE and (len(run.index) > 1 or bool(repeated)))

    def _turns(self, kernel: Op, run: Run) -> float:
        start = self._aliases.control.position[run.ops[0]]
        loops = [x for x in self._aliases.control.around[kernel] if self._aliases.control.position[x] >= start]
        return math.prod(self._costs.size(loop.operands[0]) for loop in loops)

    def _bytes(self, array: Value) -> float:
        maker, type = array.made_by("map", "alloc", "reshape"), array.array_type
        sizes = maker.operands[maker.name == "reshape" :] if maker else self.fixed_shapes.get(array)
        return type.element.itemsize * (UNKNOWN_SIZE**type.rank if sizes is None else self._costs.elements(sizes))

    def _elements(self, op: Op) -> float:
        return self._costs.elements(repeats(op)) * max((self._elements(x) for x in body(op).ops if x.region), default=1)

    def may_be_long(self, op: Op) -> bool:
        """Whether it is a loop that looks long, or whose count no array's size bounds, such as one over time steps."""
        if op not in self._long:
            self._long[op] = (
                op.name == "for"
                and most_work(op) >= LONG_WORK
                and (
                    self._elements(op) >= _MANY_ELEMENTS
                    or not any(
                        form and body(op).arguments[0] in form.terms for x in accesses([op]) for form in x.indices
                    )
                )
            )
        return self._long[op]

    # Growing a run

    def _with(self, run: Run, op: Op, given: dict[Op, Value]) -> Run | None:
        grown: Run | None = replace(run, ops=(*run.ops, op))
        loops = [x for x in statements(Region(ops=[op])) if x.name == "for" and self.may_be_long(x)]
        if any(x is not op or run.ops for x in loops) or (run.ops and self.may_be_long(run.ops[0])):
            return None  # Ctrl-C waits for all blocks, so a long loop must be alone, where it can be cut into strips
        unfinished = {x for kernel in run.sums for x in kernel.results}
        if any(x in unfinished for part in Region(ops=[op]).walk() for x in part.operands):
            return None
        for part in statements(Region(ops=[op])):
            assert grown is not None
            if part.name in KERNELS:
                options = [x for x in _indices(part) if x[1] == run.size and given.get(part, x[0]) is x[0]]
                runs = [self._with_kernel(grown, part, index, total, part is op) for index, _, total in options]
                grown = max((x for x in runs if x), key=lambda x: x.reused, default=None)
            elif part.name == "load":
                grown = self._touching(grown, [(x, frozenset()) for x in accesses([part])])
            elif not _is_passive(part, part is op):
                return None
            if grown is None:
                return None
        return grown

    def _with_kernel(self, run: Run, kernel: Op, index: Value, total: Op | None, is_outermost: bool) -> Run | None:
        found = list(accesses([kernel]))
        for inner in body(kernel).walk():
            if inner.name == "reduce" and not any(_places(x, index) for x in accesses([inner])):
                return None  # each block would do it again
        run = replace(run, index={**run.index, kernel: index})
        if total is not None:
            if not is_outermost or (total is not kernel and not self._sums_rows(kernel, total, index, run.size)):
                return None
            grown = self._touching(run, [(x, _places(x, index)) for x in found if not x.writes])
            return replace(grown, sums={**run.sums, kernel: total}) if grown else None
        if kernel.name == "map":
            if not is_outermost and not self.is_local(kernel, self._users[kernel.result]):
                return None
            found.append(Access(kernel.result, tuple(map(affine, body(kernel).arguments)), kernel))
        return self._touching(run, [(x, _places(x, index)) for x in found])

    def is_local(self, kernel: Op, inside: Container[Op]) -> bool:
        """Whether a map is only read and written as it stands, and only by operations `inside`."""
        return all(user.name in ("load", "fill") and user in inside for user in self._users[kernel.result])

    def _sums_rows(self, kernel: Op, total: Op, index: Value, size: Value) -> bool:
        """NumPy adds rows one after another too, but the elements of a row pairwise."""
        down = [
            axis != x.array.array_type.order[-1]
            for x in accesses([total])
            for axis, _ in _places(x, index)
            if len(x.indices) > 1
        ]
        is_vector = sum(x.high > 1 for x in kernel_sizes(kernel)) <= 1
        return is_vector and bool(down) and all(down) and self._costs.size(size) >= _LEAST_SUMMED_ROWS

    def _touching(self, run: Run, touched: Sequence[tuple[Access, frozenset[Place]]]) -> Run | None:
        buffers, places = self._aliases.buffers, dict(run.places)
        for access, own in touched:
            places[access.array] = places.get(access.array, own) & own
        written = run.written.union(x.array for x, _ in touched if x.writes)
        unfinished = [x.operands[0] if x.name == "fill" else x.result for x in run.sums]
        if any(buffers(x.array) & buffers(array) for x, _ in touched for array in unfinished):
            return None
        for array in written:
            if not places[array] or not array.array_type.dense:
                return None
            if any(other is not array and buffers(other) & buffers(array) for other in places):
                return None
        now = {x.array: self._bytes_touched(x, run) for x, _ in touched if places[x.array]}
        again = sum(min(size, run.warm.get(array, 0)) for array, size in now.items())
        warm = run.warm | {array: max(size, run.warm.get(array, 0)) for array, size in now.items()}
        return replace(run, places=places, written=written, warm=warm, reused=run.reused + again)

    def _bytes_touched(self, access: Access, run: Run) -> float:
        start = body(run.ops[0]).arguments[0].serial
        moving = {x for form in access.indices if form for x in form.terms if x.serial >= start}
        elements = self._costs.elements([self._counts[x] for x in moving if x in self._counts])
        return min(elements * access.array.array_type.element.itemsize, self._bytes(access.array))


def _moving_axes(array: Value) -> list[int]:
    """From the slowest to the fastest, but not one that `keepdims` has left."""
    maker = array.made_by("map")
    return [axis for axis in array.array_type.order if not (maker and maker.operands[axis].high <= 1)]


def _indices(kernel: Op) -> Iterator[tuple[Value, Value, Op | None]]:
    """Those that could be the common one, each with its size, and the sum that it belongs to."""
    for op in (kernel, *body(kernel).ops):
        if op.name in ("map", "fill") or op.attributes.get("kind") == "add":
            for index, size in zip(body(op).arguments, kernel_sizes(op)):
                yield index, size, op if op.name == "reduce" else None


def _places(access: Access, index: Value) -> frozenset[Place]:
    return frozenset((axis, x.constant) for axis, x in enumerate(access.indices) if x and x.terms == {index: 1})


def _is_passive(op: Op, is_outermost: bool) -> bool:
    """Whether it can be done before all blocks, or in each."""
    if op.name == "for":
        return not op.results and not op.attributes and body(op).ops[-1].target is op.region
    return OPS[op.name].effect is Effect.PURE or op.name == ("alloc" if is_outermost else "continue")

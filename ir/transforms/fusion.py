"""Replaces loads of a `map` by its region at those indices, where that is legal and pays."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from jitfront.ir import ops
from jitfront.ir.analysis.cost import ABOUT_ONCE, Work, is_expensive
from jitfront.ir.analysis.dependence import accesses
from jitfront.ir.arrays import underlying
from jitfront.ir.graph import Graph, Op, Region, Value
from jitfront.ir.ranges import affine, difference
from jitfront.ir.structure import loads_in
from jitfront.ir.transforms.analyses import Analyses
from jitfront.ir.transforms.dead_code import remove_dead_code
from jitfront.ir.transforms.edit import Editor
from jitfront.ir.transforms.rebuild import Rebuilder
from jitfront.ir.transforms.unrolling import is_tiny
from jitfront.records import NamedTuple

# In the units of `cost`.
_READ = 6  # an element that comes from memory
_WRITE = 40  # an element of a new array, whose pages may be new too
_ALLOCATE = 200  # with the start of one more kernel
_SCALAR = 4  # the factor for work outside a kernel, which has no vectors

_GATHER_REPEATS = 4  # how often an element is taken to be read through indices that are data
_KERNEL_LIMIT = 600  # operations; LLVM's time grows faster than their number
_COLD_COPIES = 4  # each is one more kernel to compile
_WORTH_A_KERNEL = 64  # calls of a math function

_Copies = dict[tuple[Op, tuple[Value, ...]], float]
"""How often a map's region is evaluated, for each statement and indices that it is built at."""


def fuse(analyses: Analyses, once_more: bool = True) -> Graph | None:
    if not analyses.all(ops.Map) or not ((plan := _FusionPlan(analyses)).inlined or plan.omitted):
        return None
    graph = _Fuser(analyses.graph, plan).edit([*plan.inlined, *plan.omitted, *plan.deferred])
    if plan.deferred and once_more:  # to fuse among the maps that have moved to cold regions
        return fuse(Analyses(remove_dead_code(graph)), once_more=False) or graph
    return graph


class _Use(NamedTuple):
    """A load of a map, as it will stand in the statement `site` once all is fused."""

    load: ops.Load
    site: Op
    indices: tuple[Value, ...]
    evaluations: float


class _FusionPlan:
    """Statements are visited last to first, so every place that a map would be built in is known when it is decided."""

    def __init__(self, analyses: Analyses) -> None:
        self.inlined: set[Op] = set()  # loads
        self.omitted: set[Op] = set()  # maps and views that are not built where they stand
        self.deferred: dict[Op, list[Op]] = defaultdict(list)  # those that each cold `if` builds instead, last first
        self._aliases, self._costs = analyses.aliases, analyses.costs
        self._uses: dict[Op, list[_Use]] = defaultdict(list)
        self._needed: set[Op] = set()  # as an array, on a path that is not cold
        self._needed_in: dict[Op, dict[ops.If, None]] = defaultdict(dict)  # as an array, in these cold `if`s
        self._kernel_size: Counter[Op] = Counter()
        self._math: dict[Op, float] = defaultdict(float)  # how often each statement evaluates a math function
        # Indices are built on a scratch builder, so those that the fused kernel will share are one value here too.
        self._scratch = Rebuilder(Graph("scratch", Region()))
        self._scratch.builder.kernel = Region()
        for op in reversed(analyses.statements):
            if type(op) is ops.Elementwise:
                continue
            if isinstance(op, ops.Map):
                self._decide(op)
            elif isinstance(op, ops.Alias) and op not in self._needed and underlying(op.result).made_by(ops.Map):
                self._omit(op, [op.base])
            else:
                self._keep(op)

    # What a statement asks of earlier ones

    def _keep(self, op: Op) -> None:
        if isinstance(op, ops.Load):
            self._use(op, op, {}, _SCALAR)
            return
        for operand in op.operands:
            self._need(operand, op)
        if isinstance(op, ops.Kernel):
            for index, size in zip(op.body.arguments, op.sizes):
                self._scratch.builder.facts.add(difference(size, index).shifted(-1))
            self._place(op, op, op.body.arguments, self._costs.elements(op.sizes), {})

    def _omit(self, op: Op, arrays: Iterable[Value]) -> None:
        self.omitted.add(op)
        for branch in self._needed_in[op]:
            self.deferred[branch].append(op)
            for array in arrays:
                self._need(array, branch.body.ops[0])

    def _need(self, array: Value, user: Op) -> None:
        if isinstance(producer := array.op, (ops.Map, ops.Alias)):
            if branch := self._cold_branch(producer, user):
                self._needed_in[producer][branch] = None
            else:
                self._needed.add(producer)

    def _cold_branch(self, producer: Op, user: Op) -> ops.If | None:
        return next((op for op in self._aliases.control.between(producer, user) if isinstance(op, ops.If)), None)

    def _place(
        self, kernel: ops.Kernel, site: Op, indices: Sequence[Value], evaluations: float, known: dict[Value, Value]
    ) -> None:
        """Note that the region of `kernel` will be built in `site`. `known` says what its values will be there."""
        known.update(zip(kernel.body.arguments, indices))
        self._kernel_size[site] += _size(kernel)
        for op in kernel.body.ops:
            if isinstance(op, ops.Load):
                self._use(op, site, known, evaluations)
            elif isinstance(op, ops.Reduce):
                own = [self._scratch.builder.index_below(size) for size in op.sizes]
                self._place(op, site, own, evaluations * self._costs.elements(op.sizes), known)
                known[op.result] = Value(op.result.type)
            elif is_expensive(op):
                self._math[site] = max(self._math[site], evaluations)

    def _use(self, load: ops.Load, site: Op, known: dict[Value, Value], evaluations: float) -> None:
        producer = load.array.made_by(ops.Map)
        if producer is None or self._cold_branch(producer, site):
            self._need(load.array, site)
            return
        indices = tuple(self._placed(index, known) for index in load.indices)
        self._uses[producer].append(_Use(load, site, indices, evaluations))

    def _placed(self, value: Value, known: dict[Value, Value]) -> Value:
        """What it will be once its kernel is placed. Anything older than the kernel's first index stays as it is."""
        if known and value not in known and value.op is not None and value.serial > next(iter(known)).serial:
            self._scratch.new = {x: self._placed(x, known) for x in value.op.operands}
            (known[value],) = self._scratch.build(value.op)
        return known.get(value, value)

    # The decision

    def _decide(self, op: ops.Map) -> None:
        aliases, work, uses = self._aliases, self._costs.work[op], self._uses.pop(op, [])
        buffers = aliases.read_by(op) | aliases.buffers(op.result)

        def unchanged_at(site: Op) -> bool:
            return aliases.last_write(buffers, site) < aliases.control.position[op]

        refused = {
            use.load
            for use in uses
            if not unchanged_at(use.site) or (not work.trivial and aliases.control.between(op, use.site))
        }
        copies: _Copies = {}
        for use in uses:
            if use.load not in refused:
                copies[use.site, use.indices] = max(use.evaluations, copies.get((use.site, use.indices), 0))
        branches = self._needed_in[op]
        exists = bool(op in self._needed or refused or len(branches) > _COLD_COPIES)
        exists = exists or not all(map(unchanged_at, branches))
        if not self._fits(op, copies) or not (work.trivial or (not exists and self._pays(op, work, uses, copies))):
            self._keep(op)
            return
        self.inlined.update(use.load for use in uses if use.load not in refused)
        for (site, indices), evaluations in copies.items():
            self._place(op, site, indices, evaluations, {})
        if exists:
            self._keep(op)
        else:
            self._omit(op, [load.array for load in loads_in(op)] if branches else [])

    def _fits(self, op: ops.Map, copies: _Copies) -> bool:
        sizes: dict[Op, int] = {}
        for site, _ in copies:
            sizes[site] = sizes.get(site, self._kernel_size[site]) + _size(op)
        return max(sizes.values(), default=0) <= _KERNEL_LIMIT

    def _pays(self, op: ops.Map, work: Work, uses: list[_Use], copies: _Copies) -> bool:
        elements, evaluations = self._costs.elements(op.sizes), sum(copies.values())
        indices = [index for use in uses for index in use.load.indices]
        if work.reduces and any(index.made_by(ops.Stretch) for index in indices):
            return False  # should the axis be broadcast after all, the repeats would have no bound
        if any(_WORTH_A_KERNEL <= use.evaluations <= self._math[use.site] for use in uses):
            if self._costs.has_long_reduction(op):
                return False  # the reduction and the math function are best vectorised along different axes
        if work.cost > 1 and any(map(_is_data, indices)):
            evaluations *= _GATHER_REPEATS
        once = evaluations <= ABOUT_ONCE * elements
        if once and len(copies) == 1:
            return True
        if is_tiny(op):
            return False  # unrolling will share its elements without an array
        if any(self._overlaps(work, site, at) for site, at in copies) or (work.expensive and not once):
            return False
        passes = min(len({site for site, _ in copies}), evaluations / elements)
        fused = evaluations * work.cost + elements * passes * len(work.streams) * _READ
        stored = elements * (work.cost + (len(work.streams) + passes) * _READ + _WRITE) + evaluations + _ALLOCATE
        return fused <= stored

    def _overlaps(self, work: Work, site: Op, indices: tuple[Value, ...]) -> bool:
        """Whether a `fill` would come to read its own destination elsewhere, and so need a temporary after all."""
        if not isinstance(site, ops.Fill) or (aligned := work.sources.get(underlying(site.array))) is None:
            return False
        return not (aligned and tuple(map(affine, indices)) == next(accesses([site])).indices)


def _size(kernel: ops.Kernel) -> int:
    return len(kernel.body.ops) - 1


def _is_data(index: Value, depth: int = 4) -> bool:
    """Whether it is computed from a loaded element."""
    if index.op is None or not depth:
        return False
    return isinstance(index.op, ops.Load) or any(_is_data(x, depth - 1) for x in index.op.operands)


class _Fuser(Editor):
    def __init__(self, graph: Graph, plan: _FusionPlan) -> None:
        super().__init__(graph)
        self.plan, self.inlined = plan, plan.inlined

    def build(self, op: Op) -> Sequence[Value]:
        if op in self.plan.omitted:
            return []
        return [self._inline(op)] if op in self.inlined else super().build(op)

    def branch(self, op: ops.If) -> None:
        self.inlined = set()  # the plan keeps the arrays that these copies read
        for deferred in reversed(self.plan.deferred.get(op, [])):
            self.builder.location = deferred.location
            (self.new[deferred.result],) = super().build(deferred)
        self.inlined = self.plan.inlined
        super().branch(op)

    def _inline(self, load: Op) -> Value:
        """A chain of maps can be longer than Python's stack is deep, so this keeps a stack of its own."""
        stack = [self._steps(load)]
        while stack:
            if (inner := next(stack[-1], None)) is None:
                stack.pop()
            else:
                stack.append(self._steps(inner))
        return self.new[load.result]

    def _steps(self, load: Op) -> Iterator[Op]:
        """Define the result of `load`, pausing at each further load that must be inlined first."""
        assert isinstance(load, ops.Load) and isinstance(load.array.op, ops.Map)
        builder, producer, indices = self.builder, load.array.op, self.values(load.indices)
        key = (producer, *indices)
        if (element := builder.recall(key)) is None:
            self.new.update(zip(producer.body.arguments, indices))
            for op in producer.body.ops[:-1]:
                if op in self.inlined:
                    yield op
                else:
                    builder.location = op.location
                    (self.new[op.result],) = super().build(op)
            element = builder.remember(key, self.value(producer.yielded))
        self.new[load.result] = element

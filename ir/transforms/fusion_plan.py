"""Decides which loads of a `map` to replace by its region, and which maps then need not exist.

Statements are visited last to first, so every place where a map's region would end up is known when it is decided.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from jitfront.ir import ops
from jitfront.ir.analysis.cost import ABOUT_ONCE, Work, is_expensive
from jitfront.ir.arrays import View, underlying
from jitfront.ir.builder import broadcasts_into
from jitfront.ir.graph import Constant, Op, Value
from jitfront.ir.structure import loads_in
from jitfront.ir.transforms.analyses import Analyses
from jitfront.ir.transforms.unrolling import is_tiny

# In the units of `cost`.
_READ = 6  # an element that comes from memory
_WRITE = 40  # an element of a new array, whose pages may be new too
_ALLOCATE = 200  # with the start of one more kernel
_SCALAR = 4  # the factor for work outside a kernel, which has no vectors

_GATHER_REPEATS = 4  # how often an element is taken to be read through indices that are data
_KERNEL_LIMIT = 600  # operations; LLVM's time grows faster than their number
_COLD_COPIES = 4  # each is one more kernel to compile
_WORTH_A_KERNEL = 64  # calls of a math function

Index = tuple[frozenset[tuple[Hashable, int]], int]
"""An affine form over values and numbered expressions. Equal ones will be one value in the fused kernel."""

_Copies = dict[tuple[Op, tuple[Index, ...]], float]
"""How often a map's region is evaluated, for each statement and indices that it is built at."""


class _Use(NamedTuple):
    """A load of a map, as it will stand in the statement `site`."""

    load: ops.Load
    site: Op
    indices: tuple[Index, ...]
    evaluations: float


class FusionPlan:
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
        self._expressions: dict[Hashable, int] = {}
        self._stretched: dict[Index, tuple[Index, Value]] = {}
        self._extents: dict[Index, Value] = {}  # of the indices that kernels run over
        for op in reversed(analyses.statements):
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
            indices = tuple(map(_atom, op.body.arguments))
            self._extents.update(zip(indices, op.sizes))
            self._place(op, op, indices, self._costs.elements(op.sizes))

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

    def _place(self, kernel: ops.Kernel, site: Op, indices: tuple[Index, ...], evaluations: float) -> None:
        """Note that the region of `kernel` will be built in `site`."""
        self._visit(kernel, site, dict(zip(kernel.body.arguments, indices)), indices, evaluations)

    def _visit(
        self, owner: ops.Kernel, site: Op, known: dict[Value, Index], copy: Hashable, evaluations: float
    ) -> None:
        self._kernel_size[site] += _size(owner)
        for op in owner.body.ops:
            if isinstance(op, ops.Load):
                self._use(op, site, known, evaluations)
            elif isinstance(op, ops.Reduce):
                known.update((x, self._expression(x, copy)) for x in op.body.arguments)
                self._extents.update(zip((known[x] for x in op.body.arguments), op.sizes))
                self._visit(op, site, known, copy, evaluations * self._costs.elements(op.sizes))
            elif is_expensive(op):
                self._math[site] = max(self._math[site], evaluations)

    def _use(self, load: ops.Load, site: Op, known: dict[Value, Index], evaluations: float) -> None:
        producer = load.array.made_by(ops.Map)
        if producer is None or self._cold_branch(producer, site):
            self._need(load.array, site)
            return
        first_inside = next(iter(known)).serial if known else None
        forms = tuple(self._index(index, known, first_inside) for index in load.indices)
        self._uses[producer].append(_Use(load, site, forms, evaluations))

    # Indices

    def _index(self, value: Value, known: dict[Value, Index], first_inside: int | None) -> Index:
        """`known` has the kernel's own indices. Values with a serial below `first_inside` come from outside it."""
        if isinstance(value, Constant):
            return frozenset(), value.low
        if value not in known:
            if value.affine is not None:
                terms = [(self._index(x, known, first_inside), factor) for x, factor in value.affine.terms.items()]
                form = _sum(terms, value.affine.constant)
            elif value.op is None or first_inside is None or value.serial < first_inside:
                return _atom(value)
            elif isinstance(value.op, ops.Stretch):
                form = self._stretch(self._index(value.op.index, known, first_inside), value.op.size)
            elif isinstance(value.op, ops.Reduce):
                form = self._expression(value, *known.values())
            else:
                form = self._expression(
                    value.op.name, *(self._index(x, known, first_inside) for x in value.op.operands)
                )
            if first_inside is None:
                return form
            known[value] = form
        return known[value]

    def _stretch(self, index: Index, size: Value) -> Index:
        """Simplified as the builder will, since each index that stays distinct is one more copy of the map."""
        if index in self._stretched and broadcasts_into(size, self._stretched[index][1]):
            index = self._stretched[index][0]
        if self._extents.get(index) == size:
            return index
        stretched = self._expression("stretch", index, size)
        self._stretched[stretched] = index, size
        return stretched

    def _expression(self, *parts: Hashable) -> Index:
        return _atom(self._expressions.setdefault(parts, len(self._expressions)))

    def _written_at(self, fill: ops.Fill) -> tuple[Index, ...]:
        indices = [_atom(x) for x in fill.body.arguments]
        if not (op := fill.array.made_by(ops.View)):
            return tuple(indices)
        view = View.of(op)
        terms = [[(self._index(start, {}, None), 1)] for start in view.starts]
        for axis, base_axis, step in view.links:
            terms[base_axis].append((indices[axis], step.low))
        return tuple(_sum(axis_terms, 0) for axis_terms in terms)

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
            self._place(op, site, indices, evaluations)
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

    def _overlaps(self, work: Work, site: Op, indices: tuple[Index, ...]) -> bool:
        """Whether a `fill` would come to read its own destination elsewhere, and so need a temporary after all."""
        if not isinstance(site, ops.Fill) or (aligned := work.sources.get(underlying(site.array))) is None:
            return False
        return not (aligned and indices == self._written_at(site))


def _atom(name: Hashable) -> Index:
    return frozenset([(name, 1)]), 0


def _sum(forms: Iterable[tuple[Index, int]], constant: int) -> Index:
    total: dict[Hashable, int] = defaultdict(int)
    for (terms, offset), factor in forms:
        constant += offset * factor
        for name, coefficient in terms:
            total[name] += coefficient * factor
    return frozenset(term for term in total.items() if term[1]), constant


def _size(kernel: ops.Kernel) -> int:
    return len(kernel.body.ops) - 1


def _is_data(index: Value, depth: int = 4) -> bool:
    """Whether it is computed from a loaded element."""
    if index.op is None or not depth:
        return False
    return isinstance(index.op, ops.Load) or any(_is_data(x, depth - 1) for x in index.op.operands)

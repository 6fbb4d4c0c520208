"""Multiplies out the partial derivatives of a Jacobian's kernels once, instead of once for each direction.

A differential is linear. So an element of one is a sum of *terms*, each a uniform coefficient times an element of
another differential, or of the seed. A kernel takes the terms of the maps that it reads in place of their elements.
Since the seed is a row of the identity, a sum over its elements is then a scatter, done once for all directions.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress

from jitfront.ir import ops
from jitfront.ir.analysis.dependence import DependenceAnalysis
from jitfront.ir.arrays import ArrayBuilder, ViewLayout, straight
from jitfront.ir.autodiff.linear import ONE, ZERO
from jitfront.ir.autodiff.rules import FinalBuilder, scaled
from jitfront.ir.batching.divergence import Divergence
from jitfront.ir.batching.expressions import Expressions, unmasked
from jitfront.ir.batching.widening import PRODUCT
from jitfront.ir.builder import constant, known
from jitfront.ir.graph import Op, Region, Value
from jitfront.ir.structure import index_counts, statements
from jitfront.ir.types import F32, F64, ArrayType, c_order
from jitfront.records import NamedTuple

_MOST_TERMS = 24
_LEAST_ELEMENTS = 32  # in a kernel that is worth rewriting
_MOST_SCATTERED = 1 << 22  # elements in the array for all directions, unless the Jacobian has more
_SPARSE = 2  # directions for each element of the seed that a sum reads, or else it may as well read all


class _Term(NamedTuple):
    source: Value | None
    """An array or a number. None is the seed, whose one index is its direction."""
    place: tuple[Value, ...]
    summed: tuple[Value, ...]
    """The indices that it is a sum over."""
    coefficient: Value


class _Form(NamedTuple):
    """The elements of an array."""

    indices: Sequence[Value]
    terms: Sequence[_Term]


class _NotLinear(Exception):
    """The kernel stays as it is."""


def preaccumulate(
    body: Region, divergence: Divergence, count: Value, most: float, size: Callable[[Value], float]
) -> None:
    """In place, and it leaves dead code. There are `count` directions, and the Jacobian has about `most` elements."""
    accumulator = _Accumulator(divergence, count, max(most, _MOST_SCATTERED), size)
    accumulator.region(body, True)
    for change in accumulator.changes:
        change()


class _Accumulator:
    def __init__(self, divergence: Divergence, count: Value, most: float, size: Callable[[Value], float]) -> None:
        self.divergence, self.count, self.most, self.size = divergence, count, most, size
        self.dependences = DependenceAnalysis(divergence.aliases)
        self.expressions = Expressions(divergence)
        self.forms: dict[Value, _Form] = {}  # of the arrays and numbers whose terms their readers take
        self.changes: list[Callable[[], object]] = []  # put off, since the analyses read the old statements

    def region(self, region: Region, runs_once: bool) -> None:
        new = Region()
        for place, op in enumerate(region.ops):
            if op in self.divergence.statements:
                with suppress(_NotLinear):
                    self._statement(FinalBuilder(new, op.location), region, place, runs_once)
            elif op.region is not None and not isinstance(op, ops.Kernel) and op not in self.divergence.serial:
                self.region(op.region, runs_once and not _repeats(op))
            new.ops.append(op)
        self.changes.append(functools.partial(setattr, region, "ops", new.ops))

    def _statement(self, b: ArrayBuilder, region: Region, place: int, runs_once: bool) -> None:
        op = region.ops[place]
        self.s, self._found = self.expressions.scratch(), dict[Value, list[_Term]]()
        self._extent = self._elements(index_counts([op]))  # of all its axes, summed or not
        if isinstance(op, (ops.ScalarOp, ops.Load)):
            terms = self._compute(op)
            if all(term.source is None and not term.summed for term in terms):
                self._offer(op.result, op, [], self._tabulated(b, terms, []))
        elif isinstance(op, ops.Gufunc) and (kernel := _masked_product(op, region.ops[place + 1 :])):
            indices, terms = kernel.body.arguments, self._terms(kernel.yielded)
            if all(term.source is None for term in terms) and self._is_sparse(terms):
                self._offer(op.array, kernel, indices, self._tabulated(b, terms, indices))
        elif isinstance(op, ops.Kernel):
            self._kernel(b, op, _whole(op, region), runs_once)

    def _kernel(self, b: ArrayBuilder, op: ops.Kernel, output: Value | None, runs_once: bool) -> None:
        """Build it anew from its terms if that saves work, and offer them to its readers if they are few."""
        indices = [] if isinstance(op, ops.Reduce) else op.body.arguments
        terms = self._compute(op) if isinstance(op, ops.Reduce) else self._terms(op.yielded)
        offered = terms = self._tabulated(b, terms, indices)
        sums = [term for term in terms if term.source is None and self._is_scattered(term, indices)]
        is_large = self._elements([*indices, *{x for term in terms for x in term.summed}]) >= _LEAST_ELEMENTS
        if is_large and (runs_once or _cost(terms) < self.expressions.varying_operations(op)):
            if sums and runs_once and self._elements(indices) * self.size(self.count) <= self.most:
                terms = [*(term for term in terms if term not in sums), self._scattered(b, sums, indices)]
                offered = offered if self._is_sparse(sums) else terms
            self._rewrite(b, op, terms, indices)
        dense = [term for term in offered if term.source is not None]
        if output and len(dense) <= 1 and not any(term.summed for term in dense) and self._is_sparse(offered):
            self._offer(output, op, indices, offered)

    def _is_scattered(self, term: _Term, indices: Sequence[Value]) -> bool:
        """Whether it gives a direction a sum or a whole row. A `select` finds a single element as quickly."""
        return bool(term.summed) or not self.expressions.indices_in(indices, *term.place)

    def _elements(self, indices: Iterable[Value]) -> float:
        return math.prod(self.size(self.expressions.sizes[index]) for index in indices)

    def _is_sparse(self, terms: Sequence[_Term]) -> bool:
        read = sum(self._elements(term.summed) for term in terms if term.summed)
        return read * _SPARSE <= self.size(self.count)

    def _offer(self, output: Value, op: Op, indices: Sequence[Value], terms: Sequence[_Term]) -> None:
        """Unless something that they read may have changed by the time that another statement takes them."""
        aliases = self.divergence.aliases
        read = [term.source for term in terms if term.source is not None]
        read += self.expressions.arrays_in(*(index for term in terms for index in term.place))
        if aliases.buffers(*read) & aliases.writes.get(op, 0):
            return
        if not any(self.dependences.is_overwritten(array, op) for array in (output, *read)):
            self.forms[output] = _Form(indices, terms)

    # The terms of a value

    def _terms(self, value: Value) -> list[_Term]:
        if value not in self._found:
            if not self.expressions.varies(value):
                if known(value) != 0:
                    raise _NotLinear
                return []
            inside = value.op if self.expressions.is_inside(value) else None
            self._found[value] = self._compute(inside) if inside else self._loaded(value, [])
        return self._found[value]

    def _compute(self, op: Op) -> list[_Term]:
        s, varies, type = self.s, self.expressions.varies, op.result.scalar_type
        if type not in (F32, F64):
            raise _NotLinear
        match op:
            case ops.Load() if not any(map(varies, op.indices)):
                return self._loaded(op.array, op.indices)
            case ops.Cast() if (test := ops.computing(op.value, "equal")) and test.right is self.divergence.index:
                return [_Term(None, (test.left,), (), constant(1, type))]
            case ops.Cast() if op.value.type is type or all(x.source is None for x in self._terms(op.value)):
                return self._each(op.value, lambda x: s.cast(x, type))
            case ops.Select() if not varies(op.condition):
                zero = constant(0, type)
                taken = self._each(op.if_true, lambda x: s.select(op.condition, x, zero))
                return self._sum(taken, self._each(op.if_false, lambda x: s.select(op.condition, zero, x)))
            case ops.Select() if product := unmasked(op.result):
                return self._terms(product.result)
            case ops.Elementwise(function="negative"):
                return self._each(op.left, functools.partial(s.apply, "negative"))
            case ops.Elementwise(function="add"):
                return self._sum(self._terms(op.left), self._terms(op.right))
            case ops.Elementwise(function="subtract"):
                return self._sum(self._terms(op.left), self._each(op.right, functools.partial(s.apply, "negative")))
            case ops.Elementwise(function="multiply" | "divide") if not varies(op.right):
                return self._each(op.left, lambda x: self._scaled(x, op.right, op.function))
            case ops.Elementwise(function="multiply") if not varies(op.left):
                return self._each(op.right, lambda x: self._scaled(x, op.left, "multiply"))
            case ops.Reduce(kind="add"):
                return self._sum([self._summed(term, op.body.arguments) for term in self._terms(op.yielded)])
        raise _NotLinear

    def _each(self, value: Value, change: Callable[[Value], Value]) -> list[_Term]:
        return [term._replace(coefficient=change(term.coefficient)) for term in self._terms(value)]

    def _scaled(self, coefficient: Value, factor: Value, name: ops.Function) -> Value:
        if name == "multiply" and known(coefficient):  # a constant second factor needs no mask
            coefficient, factor = factor, coefficient
        return scaled(self.s, coefficient, factor, name)

    def _sum(self, *parts: Sequence[_Term]) -> list[_Term]:
        merged: dict[tuple[object, ...], _Term] = {}
        for term in (term for part in parts for term in part):
            if (other := merged.get(key := term[:3])) is not None:
                term = term._replace(coefficient=self.s.add(other.coefficient, term.coefficient))
            merged[key] = term
        if len(merged) > _MOST_TERMS:
            raise _NotLinear
        return list(merged.values())

    def _summed(self, term: _Term, indices: Sequence[Value]) -> _Term:
        """Along an axis on which it reads one element of the seed, the sum is that of the coefficients."""
        moving = indices if term.source is not None else self.expressions.indices_in(indices, *term.place)
        still = [index for index in indices if index not in moving]
        total = self.expressions.sum_over(still, term.coefficient) if still else term.coefficient
        return term._replace(summed=(*moving, *term.summed), coefficient=total)

    def _loaded(self, source: Value, indices: Sequence[Value]) -> list[_Term]:
        s, type = self.s, source.type.element if isinstance(source.type, ArrayType) else source.scalar_type
        array, at = source, list(map(self.expressions.element(s).value, indices))
        own = _Term(source, tuple(at), (), constant(1, type))
        while (form := self.forms.get(array)) is None:
            match op := array.op:
                case ops.View() if not any(map(self.expressions.varies, op.geometry)):
                    array, at = op.base, s.base_indices(ViewLayout.of(op), at)
                case ops.Reshape(array=base) if isinstance(base.op, ops.WithSizes) and self._is_current(op):
                    array, at = base, _reshaped(s, at, op.sizes, base.op.sizes)
                case ops.Sized():
                    array = op.base
                case _:
                    return [own]
        is_dense = any(term.source is not None and known(term.coefficient) is None for term in form.terms)
        if is_dense and self._extent > self._elements(form.indices) * self.size(self.count):
            return [own]  # as before a product, where it is cheaper to scale the vectors than the matrix
        value = self.expressions.element(s).at(form.indices, at).value
        return self._sum(
            [x._replace(place=tuple(map(value, x.place)), coefficient=value(x.coefficient)) for x in form.terms]
        )

    def _is_current(self, op: ops.Reshape) -> bool:
        """If it copies, it misses later writes."""
        return op.array.array_type.c_contiguous or not self.divergence.is_written(op.array)

    # New statements

    def _tabulated(self, b: ArrayBuilder, terms: Sequence[_Term], indices: Sequence[Value]) -> list[_Term]:
        """With coefficients that are computed here. Fusion decides which of the tables will exist."""

        def kept(term: _Term) -> Value:
            around = [*term.summed, *indices]
            is_table = term.coefficient.made_by(ops.Load) is not None
            if is_table and not any(map(self.divergence.is_written, self.expressions.arrays_in(term.coefficient))):
                return term.coefficient
            if not self.expressions.is_inside(term.coefficient) or not around:
                return self.expressions.element(b).value(term.coefficient)
            return self.s.load(*self.expressions.table(b, term.coefficient, around))

        return [term._replace(coefficient=kept(term)) for term in terms]

    def _scattered(self, b: ArrayBuilder, terms: Sequence[_Term], indices: Sequence[Value]) -> _Term:
        """An array with the sum of the terms for every direction."""
        expressions, type = self.expressions, terms[0].coefficient.scalar_type
        sizes = [self.count, *(expressions.sizes[index] for index in indices)]
        array = b.alloc(ArrayType(type, c_order(len(sizes))), sizes, zeroed=True)
        for term in terms:
            self._scatter(b, array, term, indices)
        return _Term(array, (self.divergence.index, *indices), (), constant(1, type))

    def _scatter(self, b: ArrayBuilder, array: Value, term: _Term, indices: Sequence[Value]) -> None:
        """The axes along which the direction changes are loops, and the others a kernel."""
        expressions = self.expressions
        looped = [*expressions.indices_in(indices, *term.place), *term.summed]
        free = [index for index in indices if index not in looped]
        with ExitStack() as loops:
            loops.enter_context(b.unless(b.invert(b.has_elements(expressions.sizes[index] for index in free))))
            outer = [loops.enter_context(b.each_below(expressions.sizes[index])) for index in looped]
            element = expressions.element(b).at(looped, outer)
            starts = [element.value(term.place[0]), *(ZERO if x in free else element.value(x) for x in indices)]
            loops.enter_context(
                b.unless(b.any(b.less(starts[0], 0), b.at_least(starts[0], self.count)))
            )  # an empty sum
            links = [(place, 1 + indices.index(index), ONE) for place, index in enumerate(free)]
            view = b.view(ViewLayout(array, [expressions.sizes[index] for index in free], starts, links))

            def total(at: list[Value]) -> Value:
                return b.add(b.load(view, at), element.at(free, at).value(term.coefficient))

            if free:
                b.fill(view, total)
            else:
                b.store(view, total([]), [])

    def _rewrite(self, b: ArrayBuilder, op: ops.Kernel, terms: Sequence[_Term], indices: Sequence[Value]) -> None:
        s, expressions, zero = self.s, self.expressions, constant(0, op.yielded.scalar_type)
        groups: dict[tuple[Value, ...], list[Value]] = {}
        for source, place, summed, coefficient in terms:
            if source is None:
                product = s.select(s.equal(place[0], self.divergence.index), coefficient, zero)
            else:
                element = s.load(source, place) if isinstance(source.type, ArrayType) else source
                product = scaled(s, element, coefficient)
            groups.setdefault(summed, []).append(product)
        sums = ((summed, functools.reduce(s.add, products)) for summed, products in groups.items())
        parts = [expressions.sum_over(summed, total) if summed else total for summed, total in sums]
        total = functools.reduce(s.add, parts) if parts else zero
        if isinstance(op, ops.Reduce):
            self.changes.append(functools.partial(op.become, ops.Cast(expressions.element(b).value(total))))
        else:
            region, _ = b.kernel_region(op.sizes, lambda at: expressions.element(b).at(indices, at).value(total))
            self.changes.append(functools.partial(setattr, op, "region", region))


def _repeats(op: Op) -> bool:
    return isinstance(op, ops.Loop) or (isinstance(op, ops.For) and op.count.high > 1)


def _cost(terms: Sequence[_Term]) -> int:
    """In operations. A masked product takes five."""
    return sum(3 if term.source is None or known(term.coefficient) else 7 for term in terms)


def _whole(op: ops.Kernel, region: Region) -> Value | None:
    """The array or number that a kernel defines for all that follows it."""
    if not isinstance(op, ops.Fill):
        return op.result
    array, view = op.array, op.array.made_by(ops.View)
    if view and list(ViewLayout.of(view).links) == straight(len(view.starts)) and set(view.starts) <= {ZERO}:
        array = view.base
    made = array.made_by(ops.Alloc)
    return array if made and made in region.ops and list(made.sizes) == list(op.sizes) else None


def _masked_product(op: ops.Gufunc, rest: Sequence[Op]) -> ops.Fill | None:
    """The kernel that follows the product of a rule, and defines it where BLAS meets what is not finite."""
    block = next((x for x in rest if isinstance(x, (ops.Block, ops.ArrayWrite))), None)
    if op.ufunc != PRODUCT or not isinstance(block, ops.Block) or not op.array.made_by(ops.Alloc):
        return None
    fills = (x for x in statements(block.body) if isinstance(x, ops.Fill) and x.array is op.array)
    return next((x for x in fills if (total := x.yielded.made_by(ops.Reduce)) and unmasked(total.yielded)), None)


def _reshaped(b: ArrayBuilder, at: Sequence[Value], sizes: Sequence[Value], other: Sequence[Value]) -> list[Value]:
    """The indices of the same element in another shape."""
    flat: Value = ZERO
    for size, index in zip(sizes, at):
        flat = b.add(b.multiply(flat, size), index)
    found = []
    for size in other[:0:-1]:
        found.append(b.apply("remainder", flat, b.maximum(size, 1)))
        flat = b.apply("floor_divide", flat, b.maximum(size, 1))
    return [flat, *found[::-1]] if other else []

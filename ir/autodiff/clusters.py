"""Prepares the users of `eigh` and `svd` for derivatives at repeated eigenvalues.

Within a cluster, a change of the matrix does not just move each eigenvalue: it *couples* them, as a small matrix `X`.
So a function `g` of the eigenvalues changes by `g' X`, and where it scales the eigenvectors it also mixes them. This
adds that term to each such product, as a surrogate. `X` is a block of the operation's output whose value is zero.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial, reduce

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.activity import Activity, DataFlow, can_vary
from jitfront.ir.autodiff.elements import Element, element_of
from jitfront.ir.autodiff.factorisations import SPECTRAL, block_places, resolution
from jitfront.ir.autodiff.linear import real_part
from jitfront.ir.autodiff.primal import Primal
from jitfront.ir.autodiff.rules import conjugated, result_tangent
from jitfront.ir.autodiff.stops import stopped
from jitfront.ir.autodiff.surrogates import with_surrogate
from jitfront.ir.autodiff.symmetry import AXES, Axis, Range, Scaling, Symmetry
from jitfront.ir.builder import as_value, constant
from jitfront.ir.graph import Op, Region, Value, walk
from jitfront.ir.ranges import Affine, affine
from jitfront.ir.structure import statements
from jitfront.ir.types import F64


def couple_clusters(region: Region, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
    """Also sets `symmetric` and `unread` on each of those operations."""
    found = [op for op in statements(region) if isinstance(op, ops.Gufunc) and op.ufunc in SPECTRAL]
    if not found:
        return
    activity = Activity(Primal(region, inputs, outputs), inputs, outputs)
    edits = _Edits(region, activity.primal)
    for op in found:
        if op.unread is not None:  # it has been differentiated, and the rules tell the members of a cluster apart
            op.symmetric, op.unread = None, 0
        elif op in activity.primal.statements and op.inputs[0] in activity:
            _Coupler(Symmetry(op, activity, outputs), edits).run()
    edits.apply()


class _Edits:
    """They are made at the end, so that all of the analysis sees the original."""

    def __init__(self, region: Region, primal: Primal) -> None:
        self._regions = [region, *(op.region for op in region.walk() if op.region)]
        self.statement = {
            inner: op for op in primal.statements if isinstance(op, ops.Kernel) for inner in op.body.walk()
        }
        self.terms: dict[Op, list[Value]] = defaultdict(list)  # to add to its derivative, or to that of what it yields
        self._before: dict[Op, Region] = defaultdict(Region)
        self._after: dict[Op, Region] = defaultdict(Region)

    def before(self, op: Op) -> ArrayBuilder:
        return ArrayBuilder(self._before[op], op.location)

    def after(self, op: Op) -> ArrayBuilder:
        return ArrayBuilder(self._after[op], op.location)

    def scope(self, start: Op) -> list[Op]:
        """The statements that can use its results."""
        (home,) = (region.ops for region in self._regions if start in region.ops)
        return home[home.index(start) :]

    def apply(self) -> None:
        for op, terms in self.terms.items():
            b = self.before(op)
            plain = op.value if isinstance(op, ops.Yield) else b.emit(op.copy(op.operands), op.result.type).result
            marked = with_surrogate(b, plain, reduce(b.add, terms, plain))
            op.become(ops.Yield(marked) if isinstance(op, ops.Yield) else ops.Cast(marked))
        for each in self._regions:
            each.ops = [x for op in each.ops for x in (*self._before[op].ops, op, *self._after[op].ops)]


class _Unknown(Exception):
    """An array's slope by the eigenvalues is not to be had."""


class _Coupler:
    def __init__(self, symmetry: Symmetry, edits: _Edits) -> None:
        self.symmetry, self.edits, self.op, self.packed = symmetry, edits, symmetry.op, symmetry.packed
        assert self.packed.op is not None
        b, self._scope = edits.after(self.packed.op), edits.scope(self.packed.op)
        self._sizes = b.shape(self.op.inputs[0])
        blocks = block_places(b, self.op.ufunc, self._sizes)
        self._values, (self._count,) = next(block for block in blocks if len(block[1]) == 1)
        self._coupling, self._trap = blocks[-2][0], blocks[-1][0]
        self._blocks = len(blocks)
        self._has_cluster = self._any_repeats()
        self._companions: dict[tuple[Value, Value, bool], Value] = {}

    def run(self) -> None:
        symmetry = self.symmetry
        if symmetry.holds:
            try:
                self._couple()
            except _Unknown:
                symmetry.holds = False
        if not symmetry.holds:
            self._unmask()
        for part in symmetry.extremes:
            self._extreme(part)
        self.op.symmetric = symmetry.holds
        self.op.unread = sum(1 << block for block in range(self._blocks) if block not in symmetry.read)

    def _couple(self) -> None:
        symmetry = self.symmetry
        symmetry.read.update([self._blocks - 2] if symmetry.scalings or symmetry.diagonals else ())
        for scaling in symmetry.scalings:
            self._scaling(scaling)
        for fill in symmetry.diagonals:
            self._diagonal(fill)
        symmetry.read.update([self._blocks - 1] if symmetry.slices else ())
        for part in symmetry.slices:
            self._slice(part)

    # The packed array

    def _element(self, b: ArrayBuilder, stack: Sequence[Value], row: Value, column: Value) -> Value:
        return b.load(self.packed, [*stack, row, self._clamped(b, column)])

    def _clamped(self, b: ArrayBuilder, place: Value) -> Value:
        return b.maximum(b.minimum(place, b.subtract(self._count, 1)), 0)

    def _coupled(self, b: ArrayBuilder, first: Sequence[Value], second: Sequence[Value]) -> Value:
        """The element of `X` for two places. The vectors that complete a basis have none."""
        *stack, row = first
        found = self._element(b, stack, b.add(self._coupling, self._clamped(b, row)), second[-1])
        return b.select(b.less(b.maximum(row, second[-1]), self._count), found, constant(0, found.scalar_type))

    def _repeats(self, b: ArrayBuilder, stack: Sequence[Value], place: Value) -> Value:
        """Whether the eigenvalue at `place` is in one cluster with the one before it."""
        places = as_value(0), self._count, b.subtract(place, 1), place
        first, last, left, right = (real_part(b, self._element(b, stack, self._values, x)) for x in places)
        noise = b.multiply(
            b.maximum(b.apply("absolute", first), b.apply("absolute", last)), constant(resolution(self.op), F64)
        )
        is_close = b.at_most(b.apply("absolute", b.subtract(left, right)), noise)
        completes = b.all(b.greater(place, self._count), b.less(place, b.maximum(*self._sizes)))
        return b.any(b.all(b.greater(place, 0), b.less(place, self._count), is_close), completes)

    def _any_repeats(self) -> Value:
        b = self.edits.after(next(op for op in self._scope if self.op in walk([op])))  # which may be a stack's loop
        sizes = [*b.shape(self.packed)[:-2], self._count]
        return b.reduce("maximum", sizes, lambda at: self._repeats(b, at[:-1], at[-1]))

    # The mixing of the eigenvectors

    def _scaling(self, scaling: Scaling) -> None:
        op, index, vectors, function = scaling
        b, type = self.edits.before(op), op.result.scalar_type
        here = partial(self._change, b, Element(b, {}, lambda _, x: x), index)
        if (slope := here(False, {}, function)) and (mixed := here(True, {}, vectors)):
            if op.name != "multiply":
                slope = b.apply("negative", b.apply("divide", b.apply("divide", slope, function), function))
            share = constant(1 / self.symmetry.kinds[vectors].axes[index].degree, type)  # each factor is mixed
            self.edits.terms[op].append(b.multiply(stopped(b, b.multiply(slope, share)), mixed))

    def _diagonal(self, fill: ops.Fill) -> None:
        b, matrix = self.edits.before(fill), self.symmetry.primal.variable(fill.array)
        axes, (index,) = self.symmetry.axes_of(matrix), fill.body.arguments

        def element(at: list[Value]) -> Value:
            zero, indices = constant(0, matrix.array_type.element), dict(zip(AXES, at))
            slope = self._change(b, element_of(fill, b, lambda x: x)(at[:1]), index, False, {}, fill.yielded)
            coupled = self._coupled(b, *(_built(b, axes[x].place, indices) for x in AXES[:2]))
            return with_surrogate(b, zero, b.multiply(stopped(b, slope or zero), b.cast(coupled, zero.scalar_type)))

        b.fill(matrix, element)

    def _change(
        self, b: ArrayBuilder, here: Element, index: Value, mixes: bool, known: dict[Value, Value | None], value: Value
    ) -> Value | None:
        """How a value changes along one axis: if it `mixes`, as the eigenvectors go from `V` to `V + V X`, and else as
        the eigenvalue grows by 1. None stands for zero."""
        axis = self.symmetry.kinds[value].axes.get(index) if value in self.symmetry.kinds else None
        if axis is None or bool(axis.degree) != mixes or value not in self.symmetry.activity:
            return None
        if value not in known:
            op = value.op
            assert op is not None
            if isinstance(op, ops.Load):
                known[value] = self._loaded(b, op, [here.value(x) for x in op.indices], index, mixes)
            elif isinstance(op, ops.Reduce):
                known[value] = b.reduce("add", op.sizes, partial(self._yielded, b, op, here, index, mixes))
            else:
                operand = partial(self._change, b, here, index, mixes, known)
                known[value] = result_tangent(b, op, operand, lambda _: True, here.value)
        return known[value]

    def _yielded(
        self, b: ArrayBuilder, kernel: ops.Kernel, outer: Element, index: Value, mixes: bool, at: list[Value]
    ) -> Value:
        inside = set(kernel.body.walk())
        here = Element(b, dict(zip(kernel.body.arguments, at)), lambda _, x: None if x.op in inside else outer.value(x))
        return self._change(b, here, index, mixes, {}, kernel.yielded) or constant(0, kernel.yielded.scalar_type)

    def _loaded(self, b: ArrayBuilder, load: ops.Load, at: list[Value], index: Value, mixes: bool) -> Value:
        if load.array is self.packed:
            return constant(1, load.result.scalar_type)
        axes, parts = self.symmetry.axes_of(load.array), []
        for number, key in enumerate(AXES[: len(at)]):
            if key in axes and index in affine(load.indices[number]).terms and bool(axes[key].degree) == mixes:
                if axes[key].degree == 1:
                    parts.append(self._mixed(b, load, at, number, axes[key]))
                else:
                    parts.append(b.load(self._companion(load.array, number, mixes), at))
        return reduce(b.add, parts)

    def _mixed(self, b: ArrayBuilder, load: ops.Load, at: list[Value], number: int, axis: Axis) -> Value:
        """An element of the array times `X` along one of its axes. The sum is empty unless some eigenvalue repeats."""
        outer = self.edits.before(self.edits.statement[load])
        count, own = (
            outer.select(self._has_cluster, outer.dim(load.array, number), 0),
            _built(b, axis.place, dict(zip(AXES, at))),
        )

        def term(along: list[Value]) -> Value:
            moved = [*at[:number], *along, *at[number + 1 :]]
            coupled = self._coupled(b, _built(b, axis.place, dict(zip(AXES, moved))), own)
            coupled = b.cast(conjugated(b, coupled) if axis.phase < 0 else coupled, load.result.scalar_type)
            return b.multiply(stopped(b, b.load(load.array, moved)), coupled)

        return b.reduce("add", [count], term)

    def _companion(self, array: Value, number: int, mixes: bool) -> Value:
        """The changes of all elements of a map."""
        while isinstance(array.op, ops.Sized):
            array = array.op.base
        if not isinstance(maker := array.op, ops.Map):
            raise _Unknown
        if (key := (array, AXES[number], mixes)) not in self._companions:
            b = self.edits.after(maker)
            outer = Element(b, {}, lambda _, x: x)
            body = partial(self._yielded, b, maker, outer, maker.body.arguments[number], mixes)
            self._companions[key] = b.map(maker.sizes, body)
        return self._companions[key]

    # What may take a part of a cluster

    def _slice(self, part: Range) -> None:
        """A sum that starts or ends inside a cluster has no derivative."""

        def term(b: ArrayBuilder, like: Value) -> Value:
            *stack, start = _built(b, part.place, {part.along: as_value(0)})
            step = part.place[-1].terms[part.along]
            first = b.add(start, int(step < 0))
            cuts = b.any(*(self._repeats(b, stack, x) for x in (first, b.add(first, b.multiply(part.length, step)))))
            trap = b.multiply(real_part(b, self._element(b, stack, self._trap, as_value(0))), constant(math.nan, F64))
            return b.cast(b.select(cuts, trap, constant(0, F64)), like.scalar_type)

        if isinstance(op := part.op, ops.Reduce):
            self.edits.terms[op.body.ops[-1]].append(term(self.edits.before(op.body.ops[-1]), op.yielded))
        else:
            b, product = self.edits.after(op), op.operands[0]
            b.fill(product, lambda at: with_surrogate(b, x := b.load(product, at), b.add(x, term(b, x))))

    def _unmask(self) -> None:
        """A factor such as `log(w)` may be zero and still move. It must not hide the NaN of a cluster's vectors."""
        activity = self.symmetry.activity
        flow = DataFlow(activity.primal, can_vary, lambda op: op is self.op)
        of_values, of_vectors = map(flow.following, self.symmetry.loads)

        def taint(b: ArrayBuilder, factor: Value) -> Value:
            zero, nan = (constant(x, factor.scalar_type) for x in (0, math.nan))
            return b.select(b.all(self._has_cluster, b.equal(factor, zero)), b.multiply(factor, nan), zero)

        def unmask_product(op: ops.Gufunc, factor: Value) -> None:
            b = self.edits.after(op)
            total = b.reduce("add", b.shape(factor), lambda at: taint(b, b.load(factor, at)))
            b.fill(op.array, lambda at: with_surrogate(b, x := b.load(op.array, at), b.add(x, total)))

        for op in walk(self._scope):
            is_product = isinstance(op, ops.Gufunc) and op.ufunc == "numpy:matmul"
            factors = op.operands[-2:] if is_product or op.name == "multiply" else []
            for factor, other in zip(factors, factors[::-1]):
                if of_values(factor) and not of_vectors(factor) and of_vectors(other) and factor in activity:
                    if isinstance(op, ops.Gufunc):
                        unmask_product(op, factor)
                    else:
                        self.edits.terms[op].append(taint(self.edits.before(op), factor))

    def _extreme(self, part: Range) -> None:
        """Equal shares of a tie would pass for a symmetric function, so the members of a cluster get unequal ones."""
        assert isinstance(part.op, ops.Reduce)
        b, value = self.edits.before(end := part.op.body.ops[-1]), part.op.yielded
        *stack, place = _built(b, part.place, {})
        repeats = b.any(self._repeats(b, stack, place), self._repeats(b, stack, b.add(place, 1)))
        self.edits.terms[end].append(b.multiply(value, b.cast(b.select(repeats, place, 0), value.scalar_type)))


def _built(b: ArrayBuilder, place: Sequence[Affine], values: Mapping[Value, Value]) -> list[Value]:
    return [
        reduce(
            b.add, (b.multiply(values.get(x, x), factor) for x, factor in form.terms.items()), as_value(form.constant)
        )
        for form in place
    ]

"""Prepares the users of `eigh` and `svd` for derivatives at repeated eigenvalues.

Within a cluster, a change of the matrix does not just move each eigenvalue: it *couples* them, as a small matrix `X`.
So a function `g` of the eigenvalues changes by `g' X`, and where it scales the eigenvectors it also mixes them. This
adds that term to each such product, as a surrogate. `X` is a block of the operation's output whose value is zero.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.activity import Activity, DataFlow, can_vary
from jitfront.ir.autodiff.elements import Element, element_of
from jitfront.ir.autodiff.factorisations import SPECTRAL, TRACE, block_places, resolution, slack
from jitfront.ir.autodiff.linear import real_part
from jitfront.ir.autodiff.primal import Primal
from jitfront.ir.autodiff.rules import conjugated, result_tangent, rule_name
from jitfront.ir.autodiff.stops import stopped
from jitfront.ir.autodiff.surrogates import with_surrogate
from jitfront.ir.autodiff.symmetry import AXES, Axis, Range, Scaling, Symmetry
from jitfront.ir.builder import TRUE, as_value, constant
from jitfront.ir.graph import Op, Region, Value, walk
from jitfront.ir.ranges import Affine, affine
from jitfront.ir.structure import statements
from jitfront.ir.terms import given
from jitfront.ir.types import BOOL, F64, ArrayType


def couple_clusters(region: Region, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
    """Also sets `symmetric`, `unread` and `phased` on each of those operations."""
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
        self.region, self._regions = region, [region, *(op.region for op in region.walk() if op.region)]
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
        self._companions: dict[tuple[Value, Value, bool], Value] = {}

    def run(self) -> None:
        op, symmetry = self.op, self.symmetry
        if symmetry.holds and (symmetry.scalings or symmetry.diagonals):
            symmetry.read.update([self._blocks - 2, self._blocks - 1])
        elif symmetry.holds and symmetry.slices:
            symmetry.read.add(self._blocks - 1)
        op.symmetric = symmetry.holds
        op.unread = sum(1 << block for block in range(self._blocks) if block not in symmetry.read)
        self._has_cluster = self._anywhere(self._repeats)
        op.symmetric = symmetry.holds and self._couple()
        op.phased = self.packed.array_type.element.kind == "c" and not op.symmetric and self._shows_phases()
        jumps = [] if op.symmetric else [self._has_cluster]
        jumps += [self._anywhere(self._vanishes)] if "svd" in op.ufunc else []
        if jumps:
            self._unmask(self._afterwards().any(*jumps))
        for part in symmetry.extremes:
            self._extreme(part)

    def _couple(self) -> bool:
        try:
            for scaling in self.symmetry.scalings:
                self._scaling(scaling)
            for fill in self.symmetry.diagonals:
                self._diagonal(fill)
        except _Unknown:
            return False
        for part in self.symmetry.slices:
            self._slice(part)
        return True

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

    def _gap(self, b: ArrayBuilder, stack: Sequence[Value], place: Value) -> tuple[Value, Value]:
        """That between the eigenvalue at `place` and the one before it, and its `slack`."""
        places = as_value(0), self._count, b.subtract(place, 1), place
        first, last, left, right = (real_part(b, self._element(b, stack, self._values, x)) for x in places)
        largest = b.maximum(b.apply("absolute", first), b.apply("absolute", last))
        return b.apply("absolute", b.subtract(left, right)), slack(b, self.op, left, right, largest)

    def _repeats(self, b: ArrayBuilder, stack: Sequence[Value], place: Value) -> Value:
        """Whether the eigenvalue at `place` is in one cluster with the one before it."""
        is_close = b.at_most(*self._gap(b, stack, place))
        completes = b.all(b.greater(place, self._count), b.less(place, b.maximum(*self._sizes)))
        return b.any(b.all(b.greater(place, 0), b.less(place, self._count), is_close), completes)

    def _undefined_if(self, b: ArrayBuilder, condition: Value, stack: Sequence[Value], like: Value) -> Value:
        """A term whose derivative is then NaN, and else zero."""
        trap = b.multiply(real_part(b, self._element(b, stack, self._trap, as_value(0))), constant(math.nan, F64))
        return b.cast(b.select(condition, trap, constant(0, F64)), like.scalar_type)

    def _vanishes(self, b: ArrayBuilder, stack: Sequence[Value], place: Value) -> Value:
        largest, own = (real_part(b, self._element(b, stack, self._values, x)) for x in (as_value(0), place))
        return b.at_most(own, b.multiply(largest, constant(resolution(self.op), F64)))

    def _afterwards(self) -> ArrayBuilder:
        return self.edits.after(next(op for op in self._scope if self.op in walk([op])))  # which may be a stack's loop

    def _anywhere(self, test: Callable[[ArrayBuilder, Sequence[Value], Value], Value]) -> Value:
        b = self._afterwards()
        return b.reduce("maximum", [*b.shape(self.packed)[:-2], self._count], lambda at: test(b, at[:-1], at[-1]))

    # The mixing of the eigenvectors

    def _scaling(self, scaling: Scaling) -> None:
        op, index, vectors, function = scaling
        b, type = self.edits.before(op), op.result.scalar_type
        here = partial(self._change, b, Element(b, {}, lambda _, x: x), index)
        slope, inside = here(False, {}, function), set(walk([self.edits.statement[op]]))
        kernel = Element(b, {}, lambda _, x: None if x.op in inside else x)
        self.edits.terms[op].append(self._step(b, function, slope, index, index, lambda at: kernel.at([index], at)))
        if slope and (mixed := here(True, {}, vectors)):
            if op.name != "multiply":
                slope = b.apply("negative", b.apply("divide", b.apply("divide", slope, function), function))
            share = constant(1 / self.symmetry.kinds[vectors].axes[index].degree, type)  # each factor is mixed
            self.edits.terms[op].append(b.multiply(stopped(b, b.multiply(slope, share)), mixed))

    def _diagonal(self, fill: ops.Fill) -> None:
        b, matrix = self.edits.before(fill), self.symmetry.primal.variable(fill.array)
        axes, (index,) = self.symmetry.axes_of(matrix), fill.body.arguments

        def element(at: list[Value]) -> Value:
            zero, indices = constant(0, matrix.array_type.element), dict(zip(AXES, at))
            slope = self._change(b, (here := element_of(fill, b, lambda x: x))(at[:1]), index, False, {}, fill.yielded)
            coupled = self._coupled(b, *(_built(b, axes[x].place, indices) for x in AXES[:2]))
            change = b.multiply(stopped(b, slope or zero), b.cast(coupled, zero.scalar_type))
            return with_surrogate(b, zero, b.add(change, self._step(b, fill.yielded, slope, index, at[0], here)))

        b.fill(matrix, element)

    def _step(
        self,
        b: ArrayBuilder,
        function: Value,
        slope: Value | None,
        index: Value,
        at: Value,
        element: Callable[[list[Value]], Element],
    ) -> Value:
        """A function such as `w > limit` may step within a cluster, and then its slope says nothing."""
        pair, axis = (at, b.maximum(b.subtract(at, 1), 0)), self.symmetry.kinds[function].axes[index]
        (*stack, own), (*_, other) = (_built(b, axis.place, {index: x}) for x in pair)
        gap, widest = self._gap(b, stack, b.maximum(own, other))
        first, second = (element([x]).value(function) for x in pair)
        numbers = b.subtract(first, second), first, slope or constant(0, F64)
        change, size, steepness = (given(b.cast(b.apply("absolute", x), F64)) for x in numbers)
        is_large = (change > size * 0.03) & (change > math.sqrt(resolution(self.op)))  # beyond the function's rounding
        steps = is_large & (change > steepness * given(widest) * 4)
        return self._undefined_if(b, b.all(b.at_most(gap, widest), steps.build(b, F64)), stack, function)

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
            return self._undefined_if(b, cuts, stack, like)

        if isinstance(op := part.op, ops.Reduce):
            self.edits.terms[op.body.ops[-1]].append(term(self.edits.before(op.body.ops[-1]), op.yielded))
        else:
            b, product = self.edits.after(op), op.operands[0]
            b.fill(product, lambda at: with_surrogate(b, x := b.load(product, at), b.add(x, term(b, x))))

    def _extreme(self, part: Range) -> None:
        """Equal shares of a tie would pass for a symmetric function, so the members of a cluster get unequal ones."""
        assert isinstance(part.op, ops.Reduce)
        b, value = self.edits.before(end := part.op.body.ops[-1]), part.op.yielded
        *stack, place = _built(b, part.place, {})
        repeats = b.any(self._repeats(b, stack, place), self._repeats(b, stack, b.add(place, 1)))
        self.edits.terms[end].append(b.multiply(value, b.cast(b.select(repeats, place, 0), value.scalar_type)))

    # What may hide that a vector has no derivative

    def _following(self, sources: Iterable[Value], *ends: str) -> Callable[[Value], bool]:
        """A test for whether a value depends on these, other than by way of the operations that are named."""
        return DataFlow(self.symmetry.primal, can_vary, lambda op: op is self.op or op.name in ends).following(sources)

    def _shows_phases(self) -> bool:
        """Whether the program takes a part of a complex vector that has not met a conjugate."""
        turns = self._following(self.symmetry.loads[1], "absolute")
        users = [op for op in self.edits.region.walk() if op.operands and turns(op.operands[0])]
        is_balanced = self._following(op.result for op in users if op.name == "conjugate")
        parts = [op for op in users if isinstance(op, ops.Part) or op.name in ("real", "imag")]
        return not all(is_balanced(op.operands[0]) for op in parts)

    def _unmask(self, may_jump: Value) -> None:
        """Zero times NaN counts as zero. But a vector that jumps has no derivative, even times a zero that moves.

        Such a zero is a function of the eigenvalue, as `log(w)` can be, or else an element of another vector.
        """
        activity, edits = self.symmetry.activity, self.edits
        of_values, of_vectors = map(self._following, self.symmetry.loads)
        cell = edits.before(edits.region.ops[0]).alloc(ArrayType(BOOL, ()), [], zeroed=True)  # in scope everywhere
        b = self._afterwards()
        b.store(cell, b.any(b.load(cell, []), may_jump), [])

        def term(b: ArrayBuilder, is_vector: bool, is_due: Value, factor: Value, other: Value) -> Value:
            zero, share = (constant(x, factor.scalar_type) for x in (0, TRACE if is_vector else math.nan))
            shown = b.multiply(other if is_vector else b.apply("sqrt", factor), share)  # a root spares what stays 0
            return b.select(b.all(is_due, b.equal(factor, zero)), shown, zero)

        def in_product(op: ops.Gufunc, place: int, is_vector: bool) -> None:
            b, factor = edits.after(op), op.inputs[place]
            zero = constant(0, factor.array_type.element)
            has_zero = b.reduce("maximum", b.shape(factor), lambda at: b.equal(b.load(factor, at), zero))
            count = b.select(b.all(b.load(cell, []), has_zero), b.shape(op.inputs[0])[-1], 0)

            def summand(at: list[Value], along: list[Value]) -> Value:
                places = [*at[:-1], *along], [*at[:-2], *along, at[-1]]
                pair = [b.load(x, indices[-x.array_type.rank :]) for x, indices in zip(op.inputs, places)]
                return term(b, is_vector, TRUE, pair[place], pair[1 - place])

            def element(at: list[Value]) -> Value:
                x = b.load(op.array, at)
                return with_surrogate(b, x, b.add(x, b.reduce("add", [count], partial(summand, at))))

            b.fill(op.array, element)

        for op in edits.region.walk():
            for place, (factor, other) in enumerate(_factor_pairs(op)):
                is_vector = of_vectors(factor)
                meets = of_vectors(other) or (is_vector and of_values(other))
                if not meets or is_vector == of_values(factor) or factor not in activity:
                    continue
                if isinstance(op, ops.Gufunc):
                    in_product(op, place, is_vector)
                else:
                    is_due, b = edits.before(edits.statement.get(op, op)).load(cell, []), edits.before(op)
                    found = term(b, is_vector, is_due, factor, other)
                    edits.terms[op].append(found if found.type == op.result.type else real_part(b, found))


def _factor_pairs(op: Op) -> list[tuple[Value, Value]]:
    """Each operand that gives a slope of zero where it is zero, with the operand which that slope is by."""
    if rule_name(op) == "multiply" or (isinstance(op, ops.Gufunc) and op.ufunc == "numpy:matmul"):
        left, right = op.operands[-2:]
        return [(left, right), (right, left)]
    return [(op.operands[0], op.operands[0])] if rule_name(op) in ("square", "power", "absolute") else []


def _built(b: ArrayBuilder, place: Sequence[Affine], values: Mapping[Value, Value]) -> list[Value]:
    return [
        reduce(
            b.add, (b.multiply(values.get(x, x), factor) for x, factor in form.terms.items()), as_value(form.constant)
        )
        for form in place
    ]

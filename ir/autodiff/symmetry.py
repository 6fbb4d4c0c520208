"""Finds out whether the users of an `eigh` or `svd` treat all bases of a cluster alike.

It infers a type for each value: the *spectral axes* along which it runs over the eigenvalues. Along one, a value is a
function of the eigenvalue (degree 0), linear in the eigenvector (1), or a product of two of those (2). Degrees add in a
product, and a sum along an axis of degree 0 or 2 *closes* it. If all axes are closed before anything else happens to
them, no change of basis shows in the result. So it is for `sum(log(w))`, `V[:, :k] @ V[:, :k].T` and `V * f(w) @ V.T`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Mapping, Sequence

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder, ViewLayout
from jitfront.ir.autodiff.activity import Activity
from jitfront.ir.autodiff.factorisations import block_places
from jitfront.ir.autodiff.primal import DESCRIBING
from jitfront.ir.autodiff.rules import rule_name
from jitfront.ir.builder import known
from jitfront.ir.graph import Effect, Op, Region, Value
from jitfront.ir.ranges import Affine, affine
from jitfront.ir.structure import index_counts, loads_in
from jitfront.ir.types import BOOL, I64, ArrayType
from jitfront.records import NamedTuple

AXES = [Value(I64) for _ in range(64)]
"""In the type of an array, these stand for its indices."""

_INNER = Value(I64)  # the index along which a matrix product sums
_LINEAR = ("add", "subtract", "negative", "cast", "select", "complex", "real", "imag", "conjugate")


class Axis(NamedTuple):
    place: tuple[Affine, ...]  # which matrix of a stack, and then which of its eigenvalues
    degree: int = 0
    phase: int = 0  # for complex vectors, the number of them less that of their conjugates


Axes = dict[Value, Axis]
"""By the index that runs along each."""


class Kind(NamedTuple):
    axes: Axes
    loose: frozenset[Value] = frozenset()  # the indices on which it depends in any other way


class Scaling(NamedTuple):
    """A product or quotient of `vectors` and a `function` of the eigenvalue, along the axis of the index `along`."""

    op: Op
    along: Value
    vectors: Value
    function: Value


class Range(NamedTuple):
    """The eigenvalues that a reduction or a matrix product runs over: those at `place`, for `along` below `length`."""

    op: Op
    place: tuple[Affine, ...]
    along: Value
    length: Value


class _Asymmetric(Exception):
    """A use that may tell one basis from another."""


def _require(condition: object) -> None:
    if not condition:
        raise _Asymmetric


def substituted(form: Affine, values: Mapping[Value, Affine]) -> Affine:
    total = Affine({}, form.constant)
    for term, factor in form.terms.items():
        total = total.plus(values.get(term) or affine(term), factor)
    return total


def _joined(axes: Axes, index: Value, axis: Axis) -> None:
    """Multiply by one more factor."""
    old = axes.get(index, Axis(axis.place))
    axes[index] = new = Axis(axis.place, old.degree + axis.degree, old.phase + axis.phase)
    _require(old.place == axis.place and (new.degree < 2 or new[1:] == (2, 0)))


def _moved(axes: Axes, values: Mapping[Value, Affine], indices: Container[Value]) -> Axes:
    """With other indices, of which just one must step along each axis."""
    found: Axes = {}
    for axis in axes.values():
        place = tuple(substituted(form, values) for form in axis.place)
        moving = [term for term in place[-1].terms if term in indices]
        _require(len(moving) == 1 and abs(place[-1].terms[moving[0]]) == 1)
        _joined(found, moving[0], axis._replace(place=place))
    return found


def _degrees(axes: Axes) -> dict[Value, tuple[int, int]]:
    return {index: (axis.degree, axis.phase) for index, axis in axes.items() if axis.degree}


class Symmetry:
    def __init__(self, op: ops.Gufunc, activity: Activity, outputs: Sequence[Value]) -> None:
        self.op, self.activity, self.primal = op, activity, activity.primal
        self.packed = self.primal.variable(op.array)
        self.holds = True
        self.read: set[int] = set()  # the blocks whose derivatives are needed
        self.loads: tuple[list[Value], list[Value]] = [], []  # of the eigenvalues, and of the eigenvectors
        self.kinds: dict[Value, Kind] = {}  # of the scalars in kernels
        self.scalings: list[Scaling] = []
        self.diagonals: list[ops.Fill] = []  # each makes a diagonal matrix of a function of the eigenvalues
        self.slices: list[Range] = []  # the closing sums that may take a part of a cluster
        self.extremes: list[Range] = []
        self._arrays: dict[Value, Axes] = {}
        self._writes = Counter(variable for _, variable in self.primal.writes)
        self._counts: dict[Value, Value] = {}  # of the indices of the current kernel
        self._inside: set[Value] = set()  # what that kernel computes
        self._whole: set[Value | None] = set()  # the lengths of the outputs' spectral axes
        b = ArrayBuilder(Region())
        self._blocks = block_places(b, op.ufunc, b.shape(op.inputs[0]))
        for statement in self.primal.statements:
            try:
                self._statement(statement)
            except _Asymmetric:
                self._fail(*_given_by(statement))
        try:
            _require(not any(self.axes_of(x) for x in outputs if isinstance(x.type, ArrayType)))
        except _Asymmetric:
            self.holds = False

    def _fail(self, *values: Value) -> None:
        """What has no derivative may do as it likes. Its values then have no spectral axes."""
        self.holds &= not any(x in self.activity for x in values)

    # Arrays

    def axes_of(self, array: Value) -> Axes:
        if array is self.packed:  # other than by the library's copies of its blocks
            self.read.update(range(len(self._blocks)))
            raise _Asymmetric
        if isinstance(op := array.op, ops.Alias):
            if not (axes := self.axes_of(op.base)) or isinstance(op, ops.Sized):
                return axes
            if not isinstance(op, ops.View):
                raise _Asymmetric
            return _moved(axes, dict(zip(AXES, _base_indices(op, AXES))), AXES)
        if array not in self._arrays:
            self._arrays[array] = {}
            if isinstance(op, ops.Block):
                try:
                    first, *others = [self.axes_of(x) for x in self.primal.control.sources.get(array, ())] or [{}]
                    _require(all(other == first for other in others))
                    self._settle(array, first, writes=0)
                except _Asymmetric:
                    self._fail(array)
        return self._arrays[array]

    def _settle(self, variable: Value, axes: Axes, writes: int) -> None:
        """Give a variable its type for good. Wherever it is in scope, so must be all that its places name."""
        if axes:
            control = self.primal.control
            start = control.position.get(variable.op, 0) if variable.op else 0
            named = [self.packed, *(term for axis in axes.values() for form in axis.place for term in form.terms)]
            _require(self._writes[variable] == writes and all(control.defined_at(x) < start for x in named))
            self._arrays[variable] = axes

    def _statement(self, op: Op) -> None:
        if op is self.op or isinstance(op, DESCRIBING):
            return
        if isinstance(op, ops.ArrayWrite) and (variable := self.primal.variable(op.array)).made_by(ops.Block):
            self.axes_of(variable)  # which fails if it has any
        if isinstance(op, ops.Kernel):
            self._kernel(op)
        elif isinstance(op, ops.Gufunc) and op.ufunc == "numpy:matmul":
            self._product(op)
        elif not isinstance(op, ops.Break):  # whose values are looked at where they arrive
            _require(not any(self.axes_of(x) for x in op.operands if isinstance(x.type, ArrayType)))

    def _written(self, op: ops.Fill | ops.Gufunc, axes: Axes, indices: Sequence[Value]) -> None:
        """The elements at `indices` have these axes. An array with any is written just once, and not read before."""
        variable = self.primal.variable(op.array)
        if not axes:
            return
        if not isinstance(maker := variable.op, ops.Alloc) or variable in self._arrays:
            raise _Asymmetric
        view = op.array.made_by(ops.View)
        _require(view.base is variable if view else op.array is variable)
        forms = _base_indices(view, indices) if view else [affine(index) for index in indices]
        places = {next(iter(form.terms)): affine(x) for form, x in zip(forms, AXES) if _is_variable(form)}
        b = ArrayBuilder(Region())
        covered = dict(zip(indices, b.shape(op.array)))
        for form, size in zip(forms, b.shape(variable)):
            for index in form.terms.keys() & axes.keys():
                _require(form == affine(index) and size == covered[index])
        found = _moved(axes, places, AXES)
        if any(forms.count(affine(index)) > 1 for index in axes):  # as by `np.diag`
            if not isinstance(op, ops.Fill) or len(forms) != 2 or not maker.zeroed or _degrees(axes):
                raise _Asymmetric
            (axis,), phase = found.values(), int(self.packed.array_type.element.kind == "c")
            row = tuple(substituted(form, {AXES[1]: affine(AXES[0])}) for form in axis.place)
            found = {AXES[0]: Axis(row, 1, -phase), AXES[1]: Axis(axis.place, 1, phase)}
            self.diagonals.append(op)
        self._settle(variable, found, writes=1)

    def _product(self, op: ops.Gufunc) -> None:
        kinds = []
        for array, indices in zip(op.inputs, ([AXES[0], _INNER], [_INNER, AXES[1]])):
            axes, values = self.axes_of(array), {axis: affine(x) for axis, x in zip(AXES, indices)}
            loose = frozenset(x for axis, x in zip(AXES, indices) if axis not in axes)
            kinds.append(Kind(_moved(axes, values, indices), loose))
        left, right = kinds
        if left.axes or right.axes:
            _require(all(x.array_type.rank == 2 for x in op.operands))
            _require((_INNER in _degrees(left.axes)) == (_INNER in _degrees(right.axes)))  # only a kernel can scale
            inner = ArrayBuilder(Region()).dim(op.inputs[0], 1)
            self._written(op, self._closed(op, self._multiplied(left, right), {_INNER: inner}).axes, AXES[:2])

    # Kernels

    def _kernel(self, op: ops.Kernel) -> None:
        if not any(x.array is self.packed or self._may_have_axes(x) for x in loads_in(op)):
            return
        self._counts = index_counts([op])
        self._inside = {x.result for x in op.body.walk() if x.results}
        kind = self._region(op)
        if isinstance(op, ops.Reduce):
            self._reduction(op, kind)
        elif isinstance(op, ops.Fill):
            self._written(op, kind.axes, op.body.arguments)
        else:
            places = {index: affine(x) for index, x in zip(op.body.arguments, AXES)}
            self._settle(op.result, _moved(kind.axes, places, AXES), writes=0)

    def _may_have_axes(self, load: ops.Load) -> bool:
        try:
            return bool(self.axes_of(load.array))
        except _Asymmetric:
            return True

    def _kind(self, value: Value) -> Kind:
        return self.kinds.get(value) or Kind({}, frozenset([value] if value in self._counts else ()))

    def _region(self, owner: ops.Kernel) -> Kind:
        for op in owner.body.ops[:-1]:
            operands = [self._region(op)] if isinstance(op, ops.Reduce) else [self._kind(x) for x in op.operands]
            try:
                if isinstance(op, ops.Reduce):
                    kind = self._reduction(op, operands[0])
                else:
                    kind = self._load(op) if isinstance(op, ops.Load) else self._scalar(op, operands)
                _require(kind.loose.isdisjoint(kind.axes) and (op.result in self.activity or not _degrees(kind.axes)))
            except _Asymmetric:
                self._fail(op.result)
                kind = Kind({}, frozenset(index for x in operands for index in (*x.axes, *x.loose)))
            self.kinds[op.result] = kind
        return self._kind(owner.yielded)

    def _load(self, op: ops.Load) -> Kind:
        axes = self._block(op) if op.array is self.packed else self.axes_of(op.array)
        kinds = [self._kind(index) for index in op.indices]
        _require(not any(kind.axes for kind in kinds))
        found = _moved(axes, {x: affine(index) for x, index in zip(AXES, op.indices)}, self._counts)
        _require(all(self._inside.isdisjoint(form.terms) for axis in found.values() for form in axis.place))
        return Kind(found, frozenset().union(*(kind.loose for x, kind in zip(AXES, kinds) if x not in axes)))

    def _block(self, op: ops.Load) -> Axes:
        """The type of the output that a load is from, with the indices of the packed array."""
        *stack, row, column = AXES[: len(op.indices)]
        form, is_svd = affine(op.indices[-2]), len(self._blocks) == 5
        moving = [term for term in form.terms if term in self._counts]
        start = substituted(form, dict.fromkeys(moving, Affine({}, 0)))
        for number, (first, shape) in enumerate(self._blocks[:-2]):
            if affine(first) == start and len(moving) == len(shape) - 1:
                if moving and not number and self._counts[moving[0]] != shape[0]:
                    break  # as for a copy of all blocks
                is_row = is_svd and number == 2
                index, position = (row, affine(row).plus(start, -1)) if is_row else (column, affine(column))
                phase = (-1 if is_row else len(moving)) * (self.packed.array_type.element.kind == "c")
                self._whole.add(self._counts.get(moving[0] if is_row else op.indices[-1]))
                self.loads[len(moving)].append(op.result)
                self.read.update([number] if op.result in self.activity else ())
                return {index: Axis((*map(affine, stack), position), len(moving), phase)}
        self.read.update(range(len(self._blocks)) if op.result in self.activity else ())
        raise _Asymmetric

    def _scalar(self, op: Op, kinds: list[Kind]) -> Kind:
        name, operands = rule_name(op), op.operands
        if name == "square" or (name == "power" and known(operands[1]) == 2):
            return self._multiplied(kinds[0], kinds[0])
        if name == "multiply" or (name == "divide" and not _degrees(kinds[1].axes)):
            kind = self._multiplied(*kinds)
            for (vectors, own), (function, other) in zip(pairs := list(zip(operands, kinds)), pairs[::-1]):
                for index in _degrees(own.axes).keys() & other.axes.keys() - _degrees(other.axes).keys():
                    if op.result in self.activity:
                        self.scalings.append(Scaling(op, index, vectors, function))
            return kind
        functions = [Kind({index: Axis(axis.place) for index, axis in x.axes.items()}, x.loose) for x in kinds]
        kind = self._multiplied(*functions)
        if not any(_degrees(x.axes) for x in kinds):
            return kind
        first, *others = [
            _degrees(x.axes) for value, x in zip(operands, kinds) if value.type is not BOOL and known(value) != 0
        ]
        _require(name in _LINEAR and all(other == first for other in others))
        keeps_phases = op.result.scalar_type.kind == operands[-1].scalar_type.kind
        for index, (degree, phase) in first.items():
            _require(keeps_phases or not phase)
            kind.axes[index] = Axis(kind.axes[index].place, degree, -phase if name == "conjugate" else phase)
        return kind

    def _multiplied(self, *kinds: Kind) -> Kind:
        axes: Axes = {}
        for kind in kinds:
            for index, axis in kind.axes.items():
                _joined(axes, index, axis)
        loose = frozenset[Value]().union(*(kind.loose for kind in kinds))
        _require(loose.isdisjoint(axes))
        return Kind(axes, loose)

    def _reduction(self, op: ops.Reduce, kind: Kind) -> Kind:
        counts = dict(zip(op.body.arguments, op.sizes))
        if op.kind != "add" and kind.axes:
            _require(not _degrees(kind.axes))
            if op.kind != "multiply" and op.result in self.activity:
                self.extremes += [Range(op, x.place, k, counts[k]) for k, x in kind.axes.items() if k in counts]
            _require(op.kind == "multiply" and kind.axes.keys() <= counts.keys())
        return self._closed(op, kind, counts)

    def _closed(self, op: ops.Reduce | ops.Gufunc, kind: Kind, counts: Mapping[Value, Value]) -> Kind:
        """After a sum along these indices."""
        kept = {index: axis for index, axis in kind.axes.items() if index not in counts}
        _require(all(counts.keys().isdisjoint(form.terms) for axis in kept.values() for form in axis.place))
        for index, axis in kind.axes.items():
            if index in counts:
                _require(axis.degree != 1)
                is_whole = axis.place[-1] == affine(index) and counts[index] in self._whole
                if not is_whole and (op.array if isinstance(op, ops.Gufunc) else op.result) in self.activity:
                    self.slices.append(Range(op, axis.place, index, counts[index]))
        return Kind(kept, kind.loose.difference(counts))


def _given_by(op: Op) -> Sequence[Value]:
    """Where the operands of a statement go."""
    if isinstance(op, (ops.Jump, ops.AnyLoop)):
        return op.values if isinstance(op, ops.Jump) else op.carried
    return op.operands[:1] if op.effect is Effect.WRITES else op.results


def _base_indices(view: ops.View, indices: Sequence[Value]) -> list[Affine]:
    forms = [affine(start) for start in view.starts]
    for axis, base_axis, step in ViewLayout.of(view).links:
        _require(known(step) is not None)
        forms[base_axis] = forms[base_axis].plus(affine(indices[axis]), known(step))
    return forms


def _is_variable(form: Affine) -> bool:
    return not form.constant and list(form.terms.values()) == [1]

"""A small algebra of matrices, in which a derivative is written once and serves both directions.

A `Matrix` is a value of the primal, or is computed from those. A `Linear` is a linear function of the differentials,
and each way to make one also says what its adjoint is. Forward mode evaluates it, and reverse mode runs the adjoints
last to first. All have two axes, so a vector is a column or a row. As for scalars, zero times NaN or infinity is zero.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder, Body, ViewLayout
from jitfront.ir.autodiff.rules import conjugated, scaled
from jitfront.ir.builder import as_value, constant, known
from jitfront.ir.graph import Value
from jitfront.ir.packing import LINALG
from jitfront.ir.types import BOOL, ArrayType, c_order

ZERO, ONE = as_value(0), as_value(1)


class Matrix:
    """An array that is not built, or saved by the forward pass, until it is used."""

    def __init__(self, b: ArrayBuilder, shape: Sequence[Value], build: Callable[[], Value]) -> None:
        self.b, self.shape, self._build = b, list(shape), build

    @functools.cached_property
    def value(self) -> Value:
        return self._build()

    def at(self, indices: Sequence[Value]) -> Value:
        """An element. An axis whose size is the constant 1 broadcasts."""
        return self.b.load(self.value, [ZERO if known(n) == 1 else i for i, n in zip(indices, self.shape)])

    def tabulate(self, shape: Sequence[Value], element: Body, *others: Matrix) -> Matrix:
        """A new matrix, whose elements read this one and the `others`."""

        def build() -> Value:
            for matrix in (self, *others):
                _ = matrix.value  # so that it is built outside the kernel
            return self.b.map(shape, element)

        return Matrix(self.b, shape, build)

    def each(self, formula: Callable[..., Value], *others: Matrix | float) -> Matrix:
        """An elementwise function. A number takes the type of this matrix, and real operands that of complex ones."""
        b, matrices = self.b, [x for x in others if isinstance(x, Matrix)]
        shape = [next((n for n in sizes if known(n) != 1), ONE) for sizes in zip(*(x.shape for x in (self, *matrices)))]

        def element(at: list[Value]) -> Value:
            first = self.at(at)
            found = [first, *(x.at(at) if isinstance(x, Matrix) else constant(x, first.scalar_type) for x in others)]
            widest = max((x.scalar_type for x in found), key=lambda type: type.kind == "c")
            return formula(
                *(b.cast(x, widest) if x.scalar_type.kind == "f" and widest.kind == "c" else x for x in found)
            )

        return self.tabulate(shape, element, *matrices)

    def apply(self, name: ops.Function, *others: Matrix | float) -> Matrix:
        return self.each(functools.partial(self.b.apply, name), *others)

    def where(self, condition: Matrix, otherwise: Matrix | float) -> Matrix:
        return self.each(lambda x, test, y: self.b.select(test, x, y), condition, otherwise)

    def __neg__(self) -> Matrix:
        return self.apply("negative")

    def __add__(self, other: Matrix | float) -> Matrix:
        return self.apply("add", other)

    def __sub__(self, other: Matrix | float) -> Matrix:
        return self.apply("subtract", other)

    def __mul__(self, other: Matrix | float) -> Matrix:
        return self.each(functools.partial(scaled, self.b), other)

    def __le__(self, other: Matrix | float) -> Matrix:
        return self.apply("less_equal", other)

    def __and__(self, other: Matrix) -> Matrix:
        return self.apply("bitwise_and", other)

    def __or__(self, other: Matrix) -> Matrix:
        return self.apply("bitwise_or", other)

    def __invert__(self) -> Matrix:
        return self.apply("invert")

    def __abs__(self) -> Matrix:
        return self.apply("absolute")

    def reciprocal(self, skipped: Matrix) -> Matrix:
        """Zero in the places that are `skipped`."""
        return self.each(lambda x, one: self.b.apply("divide", one, x), 1).where(~skipped, 0)

    def conj(self) -> Matrix:
        b = self.b
        new = self.each(lambda x: conjugated(b, x))
        return Matrix(b, self.shape, lambda: (new if self.value.array_type.element.kind == "c" else self).value)

    @property
    def T(self) -> Matrix:
        shape, links = self.shape[::-1], [(0, 1, ONE), (1, 0, ONE)]
        return Matrix(self.b, shape, lambda: self.b.view(ViewLayout(self.value, shape, [ZERO, ZERO], links)))

    @property
    def H(self) -> Matrix:
        return self.conj().T

    def triangle(self, below: float, diagonal: float, above: float) -> Matrix:
        """With each of these parts times its weight."""

        def element(at: list[Value]) -> Value:
            b, x = self.b, self.at(at)
            weights = (constant(weight, x.scalar_type) for weight in (below, diagonal, above))
            low, middle, high = (x if known(w) == 1 else b.multiply(x, w) if known(w) else w for w in weights)
            return b.select(b.greater(*at), low, b.select(b.equal(*at), middle, high))

        return self.tabulate(self.shape, element)

    def window(self, starts: Sequence[Value], shape: Sequence[Value]) -> Matrix:
        return Matrix(self.b, shape, lambda: self.b.window(self.value, starts, shape))

    def placed(self, starts: Sequence[Value], shape: Sequence[Value]) -> Matrix:
        """In a larger matrix of zeros."""

        def build() -> Value:
            whole = self.b.alloc(ArrayType(self.value.array_type.element, c_order(2)), shape, zeroed=True)
            self.b.fill(self.b.window(whole, starts, self.shape), self.at)
            return whole

        return Matrix(self.b, shape, build)

    def spread(self, shape: Sequence[Value]) -> Matrix:
        return self.tabulate(shape, self.at)

    def reduce(self, kind: ops.Reducer, shape: Sequence[Value] = (ONE, ONE)) -> Matrix:
        """Along the axes where `shape` has the constant 1."""
        axes = [axis for axis, size in enumerate(shape) if known(size) == 1]

        def element(at: list[Value]) -> Value:
            def term(along: list[Value]) -> Value:
                return self.at([dict(zip(axes, along)).get(axis, index) for axis, index in enumerate(at)])

            return self.b.reduce(kind, [self.shape[axis] for axis in axes], term) if axes else self.at(at)

        return self.tabulate(shape, element)

    def __matmul__(self, other: Matrix) -> Matrix:
        """On BLAS, and again by a kernel that masks zeros if an operand was not finite."""
        if not isinstance(other, Matrix):
            return NotImplemented
        b, shape = self.b, [self.shape[0], other.shape[1]]

        def element(at: list[Value]) -> Value:
            i, j = at
            return b.reduce("add", self.shape[1:], lambda k: scaled(b, self.at([i, *k]), other.at([*k, j])))

        def build() -> Value:
            product = gufunc(b, "numpy:matmul", [self.value, other.value], shape)
            with b.unless(_had_finite_operands(b, product)):
                b.fill(product, element)
            return product

        return Matrix(b, shape, build)

    def solved(self, matrix: Matrix) -> Matrix:
        """The inverse of `matrix` times this. A column of zeros stays so, whatever that holds."""
        b = self.b

        def build() -> Value:
            solution = gufunc(b, LINALG + "solve", [matrix.value, self.value], self.shape)
            zero = constant(0, solution.array_type.element)

            def element(at: list[Value]) -> Value:
                idle = b.reduce("minimum", self.shape[:1], lambda k: b.equal(self.at([*k, at[1]]), zero))
                return b.select(b.all(idle, b.apply("isnan", found := b.load(solution, at))), zero, found)

            with b.unless(_are_finite(b, self.shape, lambda at: b.load(solution, at))):
                b.fill(solution, element)
            return solution

        return Matrix(b, self.shape, build)

    def inverse(self) -> Matrix:
        return Matrix(self.b, self.shape, lambda: gufunc(self.b, LINALG + "inv", [self.value], self.shape))


def tabulated(b: ArrayBuilder, shape: Sequence[Value], element: Callable[[Value, Value], Value]) -> Matrix:
    """A function of the row and the column."""
    return Matrix(b, shape, lambda: b.map(shape, lambda at: element(*at)))


def gufunc(b: ArrayBuilder, ufunc: str, inputs: list[Value], sizes: Sequence[Value]) -> Value:
    output = b.alloc(ArrayType(inputs[0].array_type.element, c_order(len(sizes))), sizes)
    b.emit(ops.Gufunc(output, inputs, ufunc), BOOL)
    return output


def _are_finite(b: ArrayBuilder, sizes: Sequence[Value], element: Body) -> Value:
    return b.reduce("minimum", sizes, lambda at: b.apply("isfinite", element(at)))


def _had_finite_operands(b: ArrayBuilder, product: Value) -> Value:
    """An operand that is not finite spoils a whole row or column, so one element of each will show it."""
    sizes = b.shape(product)
    count = b.select(b.greater(b.minimum(*sizes), 0), b.maximum(*sizes), 0)
    lasts = [b.subtract(size, 1) for size in sizes]
    return _are_finite(b, [count], lambda at: b.load(product, [b.minimum(at[0], last) for last in lasts]))


Function = Callable[[Matrix], Matrix]


class Linear:
    """A sum of terms, each a source, a linear function of it, and that function's adjoint. A differential has none."""

    def __init__(self, shape: Sequence[Value], *terms: tuple[Linear, Function, Function]) -> None:
        self.shape, self.terms = list(shape), terms

    def through(self, function: Function, adjoint: Function, shape: Sequence[Value] | None = None) -> Linear:
        return Linear(shape or self.shape, (self, function, adjoint))

    def _self_adjoint(self, function: Function, shape: Sequence[Value] | None = None) -> Linear:
        return self.through(function, function, shape)

    def __add__(self, other: Linear) -> Linear:
        return Linear(self.shape, (self, _same, _same), (other, _same, _same))

    def __neg__(self) -> Linear:
        return self._self_adjoint(operator.neg)

    def __sub__(self, other: Linear) -> Linear:
        return self + -other

    def __mul__(self, factor: Matrix | float) -> Linear:
        """Elementwise, where only the factor may broadcast."""
        if not isinstance(factor, Matrix):
            return self._self_adjoint(lambda d: d * factor)
        return self.through(lambda d: d * factor, lambda d: d * factor.conj())

    def __matmul__(self, right: Matrix) -> Linear:
        return self.through(lambda d: d @ right, lambda d: d @ right.H, [self.shape[0], right.shape[1]])

    def __rmatmul__(self, left: Matrix) -> Linear:
        return self.through(lambda d: left @ d, lambda d: left.H @ d, [left.shape[0], self.shape[1]])

    def solved(self, matrix: Matrix) -> Linear:
        return self.through(lambda d: d.solved(matrix), lambda d: d.solved(matrix.H))

    @property
    def T(self) -> Linear:
        return self._self_adjoint(lambda d: d.T, self.shape[::-1])

    @property
    def H(self) -> Linear:
        return self._self_adjoint(lambda d: d.H, self.shape[::-1])

    @property
    def real(self) -> Linear:
        """Of the same type, as everything in one rule is."""
        return self._self_adjoint(lambda d: d.each(lambda x: d.b.cast(real_part(d.b, x), x.scalar_type)))

    def triangle(self, below: float, diagonal: float, above: float) -> Linear:
        return self._self_adjoint(lambda d: d.triangle(below, diagonal, above))

    def window(self, starts: Sequence[Value], shape: Sequence[Value]) -> Linear:
        if list(shape) == self.shape:
            return self
        return self.through(lambda d: d.window(starts, shape), lambda d: d.placed(starts, self.shape), shape)

    def placed(self, starts: Sequence[Value], shape: Sequence[Value]) -> Linear:
        if list(shape) == self.shape:
            return self
        return self.through(lambda d: d.placed(starts, shape), lambda d: d.window(starts, self.shape), shape)

    def spread(self, shape: Sequence[Value]) -> Linear:
        return self.through(lambda d: d.spread(shape), lambda d: d.reduce("add", self.shape), shape)

    def sum(self, shape: Sequence[Value] = (ONE, ONE)) -> Linear:
        return self.through(lambda d: d.reduce("add", shape), lambda d: d.spread(self.shape), shape)


def real_part(b: ArrayBuilder, x: Value) -> Value:
    return b.apply("real", x) if x.scalar_type.kind == "c" else x


def _same(matrix: Matrix) -> Matrix:
    return matrix


def _sources_first(results: Iterable[Linear], order: dict[Linear, None]) -> list[Linear]:
    for result in results:
        if result not in order:
            _sources_first((source for source, _, _ in result.terms), order)
            order[result] = None
    return list(order)


def _accumulate(sums: dict[Linear, Matrix], key: Linear, term: Matrix) -> None:
    sums[key] = sums[key] + term if key in sums else term


def push_forward(results: Sequence[Linear], tangents: dict[Linear, Matrix]) -> dict[Linear, Matrix]:
    """From those of some differentials, the tangent of each expression that depends on them."""
    found = dict(tangents)
    for node in _sources_first(results, {}):
        for source, function, _ in node.terms:
            if source in found:
                _accumulate(found, node, function(found[source]))
    return found


def pull_back(results: Sequence[Linear], cotangents: Sequence[Matrix]) -> dict[Linear, Matrix]:
    """From those of the results, the cotangent of each expression that they depend on."""
    found: dict[Linear, Matrix] = {}
    for result, cotangent in zip(results, cotangents):
        _accumulate(found, result, cotangent)
    for node in reversed(_sources_first(results, {})):
        for source, _, adjoint in node.terms:
            _accumulate(found, source, adjoint(found[node]))
    return found

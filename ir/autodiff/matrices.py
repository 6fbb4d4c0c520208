"""The derivatives of matrix products and factorisations, as a table.

A rule takes the cotangent `d` of the output, the inputs, and the output `r`, and gives each input's cotangent.
As for scalars, zero times NaN or infinity is zero.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from typing import Concatenate, ParamSpec

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder, Body, ViewLayout
from jitfront.ir.autodiff.cofactors import fill_cofactors
from jitfront.ir.autodiff.rules import FinalBuilder, scaled
from jitfront.ir.builder import as_value, constant
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL, ArrayType, c_order

_LINALG = "numpy.linalg._umath_linalg"
_ILL_CONDITIONED = 1e6

P = ParamSpec("P")


def _lazy(build: Callable[Concatenate[Matrix, P], Value]) -> Callable[Concatenate[Matrix, P], Matrix]:
    """Puts off a function of a matrix until its result is used."""
    return lambda first, /, *others, **named: Matrix(first.b, lambda: build(first, *others, **named))


class Matrix:
    """An array that is not built, or saved by the forward pass, until it is used."""

    def __init__(self, b: ArrayBuilder, build: Callable[[], Value]) -> None:
        self.b, self._build = b, build

    @functools.cached_property
    def value(self) -> Value:
        return self._build()

    @property
    def shape(self) -> list[Value]:
        return self.b.shape(self.value)

    @_lazy
    def _viewed(self, *axes: int | None) -> Value:
        """The view with these of its axes. None adds one of size 1."""
        sizes = [as_value(1) if axis is None else self.shape[axis] for axis in axes]
        links = [(place, axis, as_value(1)) for place, axis in enumerate(axes) if axis is not None]
        return self.b.view(ViewLayout(self.value, sizes, [as_value(0)] * len(self.shape), links))

    @property
    def T(self) -> Matrix:
        return self._viewed(1, 0)

    @_lazy
    def __matmul__(self, other: Matrix) -> Value:
        """On BLAS, and again by a kernel that masks zeros if an operand was not finite."""
        b, left, right = self.b, self.value, other.value
        product = _gufunc(b, "numpy:matmul", [left, right], [self.shape[0], other.shape[1]])

        def element(at: list[Value]) -> Value:
            i, j = at
            return b.reduce("add", self.shape[1:], lambda k: scaled(b, b.load(left, [i, *k]), b.load(right, [*k, j])))

        with b.unless(_had_finite_operands(b, product)):
            b.fill(product, element)
        return product

    @_lazy
    def solve(self, other: Matrix, name: str = "solve") -> Value:
        """A column of zeros stays so, whatever the matrix holds."""
        b, matrix, right = self.b, self.value, other.value
        solution = _gufunc(b, f"{_LINALG}:{name}", [matrix, right], other.shape)
        zero = constant(0, solution.array_type.element)

        def element(at: list[Value]) -> Value:
            idle = b.reduce("minimum", other.shape[:1], lambda k: b.equal(b.load(right, [*k, *at[1:]]), zero))
            return b.select(b.all(idle, b.apply("isnan", found := b.load(solution, at))), zero, found)

        with b.unless(_are_finite(b, other.shape, lambda at: b.load(solution, at))):
            b.fill(solution, element)
        return solution

    @_lazy
    def inverse(self) -> Value:
        return _gufunc(self.b, f"{_LINALG}:inv", [self.value], self.shape)

    @_lazy
    def _mapped(self, element: Body, *read: Matrix) -> Value:
        for matrix in read:
            _ = matrix.value  # so that it is built outside the kernel
        return self.b.map(self.shape, element)

    def __neg__(self) -> Matrix:
        return self._mapped(lambda at: self.b.apply("negative", self.b.load(self.value, at)))

    def __add__(self, other: Matrix) -> Matrix:
        return self._mapped(lambda at: self.b.add(self.b.load(self.value, at), self.b.load(other.value, at)), other)

    def times(self, factors: Matrix, *place: int) -> Matrix:
        """Its product with one element."""
        b = self.b
        return self._mapped(lambda at: scaled(b, b.load(factors.value, place), b.load(self.value, at)), factors)

    def where_finite(self, tested: Matrix, otherwise: Callable[[Value, list[Value]], Value]) -> Matrix:
        """Where `tested` is not finite, `otherwise(element, indices)` takes an element's place."""
        b = self.b

        def element(at: list[Value]) -> Value:
            x = b.load(self.value, at)
            return b.select(b.apply("isfinite", b.load(tested.value, at)), x, otherwise(x, at))

        return self._mapped(element, tested)

    def outer(self, other: Matrix) -> Matrix:
        return self._viewed(0, None) @ other._viewed(None, 0)

    def lower(self) -> Matrix:
        """The lower triangle, with half of the diagonal."""

        def element(at: list[Value]) -> Value:
            b, x = self.b, self.b.load(self.value, at)
            half, zero = b.multiply(x, constant(0.5, x.scalar_type)), constant(0, x.scalar_type)
            return b.select(b.greater(*at), x, b.select(b.equal(*at), half, zero))

        return self._mapped(element)


def _gufunc(b: ArrayBuilder, ufunc: str, inputs: list[Value], sizes: list[Value]) -> Value:
    output = b.alloc(ArrayType(inputs[0].array_type.element, c_order(len(sizes))), sizes)
    b.emit(ops.Gufunc(output, inputs, ufunc), BOOL)
    return output


def _are_finite(b: ArrayBuilder, sizes: list[Value], element: Body) -> Value:
    return b.reduce("minimum", sizes, lambda at: b.apply("isfinite", element(at)))


def _had_finite_operands(b: ArrayBuilder, product: Value) -> Value:
    """An operand that is not finite spoils a whole row or column, so one element of each will show it."""
    sizes = b.shape(product)
    count = b.select(b.greater(b.minimum(*sizes), 0), b.maximum(*sizes), 0)
    lasts = [b.subtract(size, 1) for size in sizes]
    return _are_finite(b, [count], lambda at: b.load(product, [b.minimum(at[0], last) for last in lasts]))


@_lazy
def _cofactors(a: Matrix, determinant: Matrix) -> Value:
    """The transposed inverse times the determinant, unless one of those is out of range or has lost its precision."""
    b, inverse = a.b, a.inverse().T

    def total(kind: ops.Reducer, *matrices: Matrix) -> Value:
        arrays = [matrix.value for matrix in matrices]
        return b.reduce(
            kind, a.shape, lambda at: b.apply("absolute", functools.reduce(b.multiply, (b.load(x, at) for x in arrays)))
        )

    result, size = inverse.times(determinant).value, b.apply("absolute", b.load(determinant.value, []))
    if isinstance(b, FinalBuilder):  # this measure of the condition ignores the scales of rows and columns
        condition = total("add", a, inverse)
    else:  # the derivative of the product cancels by as much as this one
        condition = b.multiply(total("maximum", a), total("maximum", inverse))
    low, high, worst = (constant(x, size.scalar_type) for x in (sys.float_info.min, math.inf, _ILL_CONDITIONED))
    with b.unless(b.all(*(b.less(x, y) for x, y in ((low, size), (size, high), (condition, worst))))):
        fill_cofactors(b, result, a.value)
    return result


def _solve(d: Matrix, a: Matrix, b: Matrix, r: Matrix) -> tuple[Matrix, Matrix]:
    right = a.T.solve(d)
    return -right @ r.T, right


def _solve_vector(d: Matrix, a: Matrix, b: Matrix, r: Matrix) -> tuple[Matrix, Matrix]:
    right = a.T.solve(d, "solve1")
    return (-right).outer(r), right


def _cholesky(d: Matrix, factor: Matrix) -> Matrix:
    """NumPy reads only the lower triangle, so the cotangent lies there."""
    # No element depends on later ones, so those that are not finite only matter if they have a cotangent themselves.
    b = d.b
    d = d.where_finite(factor, lambda x, at: scaled(b, x, constant(math.nan, x.scalar_type)))
    factor = factor.where_finite(factor, lambda x, at: b.cast(b.equal(*at), x.scalar_type))
    inverse = factor.inverse()
    both = inverse.T @ (factor.T @ d).lower() @ inverse
    return (both + both.T).lower()


MATRIX_RULES: dict[str, Callable[..., tuple[Matrix, ...]]] = {
    "numpy:matmul": lambda d, a, b, r: (d @ b.T, a.T @ d),
    f"{_LINALG}:solve": _solve,
    f"{_LINALG}:solve1": _solve_vector,
    f"{_LINALG}:inv": lambda d, a, r: (-(r.T @ d @ r.T),),
    f"{_LINALG}:det": lambda d, a, r: (_cofactors(a, r).times(d),),
    f"{_LINALG}:slogdet": lambda d, a, r: (a.inverse().T.times(d, 1),),  # the output holds the sign and the logarithm
    f"{_LINALG}:cholesky_lo": lambda d, a, r: (_cholesky(d, r),),
    f"{_LINALG}:cholesky_up": lambda d, a, r: (_cholesky(d.T, r.T).T,),
}

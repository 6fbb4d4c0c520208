"""The derivatives of matrix products and factorisations, as a table.

A rule takes the gradient `g` of the output, the inputs, and the output `r`, and gives each input's gradient.
As for scalars, zero times NaN or infinity is zero.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable

from jitfront.ir.arrays import ArrayBuilder, Body, View
from jitfront.ir.autodiff.cofactors import fill_cofactors
from jitfront.ir.autodiff.control import unless
from jitfront.ir.autodiff.rules import LastBuilder, scaled
from jitfront.ir.builder import as_value, constant
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL, ArrayType, c_order

_LINALG = "numpy.linalg._umath_linalg"
_ILL_CONDITIONED = 1e6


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

    def _viewed(self, *axes: int | None) -> Matrix:
        """The view with these of its axes. None adds one of size 1."""

        def build() -> Value:
            sizes = [as_value(1) if axis is None else self.shape[axis] for axis in axes]
            links = [(place, axis, as_value(1)) for place, axis in enumerate(axes) if axis is not None]
            return self.b.view(View(self.value, sizes, [as_value(0)] * len(self.shape), links))

        return Matrix(self.b, build)

    @property
    def T(self) -> Matrix:
        return self._viewed(1, 0)

    def _gufunc(self, name: str, others: list[Matrix], shape: Callable[[], list[Value]]) -> Matrix:
        def build() -> Value:
            inputs, sizes = [x.value for x in (self, *others)], shape()
            output = self.b.alloc(ArrayType(self.value.array_type.element, c_order(len(sizes))), sizes)
            self.b.emit("gufunc", [output, *inputs], [BOOL], name=name)
            return output

        return Matrix(self.b, build)

    def __matmul__(self, other: Matrix) -> Matrix:
        b = self.b

        def element(at: list[Value]) -> Value:
            i, j = at
            return b.reduce(
                "add", self.shape[1:], lambda k: scaled(b, b.load(self.value, [i, *k]), b.load(other.value, [*k, j]))
            )

        def build() -> Value:
            product = self._gufunc("numpy:matmul", [other], lambda: [self.shape[0], other.shape[1]]).value
            with unless(b, _is_unspoilt(b, product)):
                b.fill(product, element)
            return product

        return Matrix(b, build)

    def solve(self, other: Matrix, name: str = "solve") -> Matrix:
        """A column of zeros stays so, whatever the matrix holds."""
        b = self.b

        def build() -> Value:
            solution = self._gufunc(f"{_LINALG}:{name}", [other], lambda: other.shape).value
            zero = constant(0, solution.array_type.element)

            def element(at: list[Value]) -> Value:
                idle = b.reduce(
                    "minimum", other.shape[:1], lambda k: b.apply("equal", b.load(other.value, [*k, *at[1:]]), zero)
                )
                return b.select(b.all(idle, b.apply("isnan", found := b.load(solution, at))), zero, found)

            with unless(b, _are_finite(b, other.shape, lambda at: b.load(solution, at))):
                b.fill(solution, element)
            return solution

        return Matrix(b, build)

    def inverse(self) -> Matrix:
        return self._gufunc(f"{_LINALG}:inv", [], lambda: self.shape)

    def _mapped(self, element: Callable[[list[Value]], Value], *read: Matrix) -> Matrix:
        def build() -> Value:
            for matrix in read:
                _ = matrix.value  # outside the kernel
            return self.b.map(self.shape, element)

        return Matrix(self.b, build)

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
            return b.select(b.apply("greater", *at), x, b.select(b.apply("equal", *at), half, zero))

        return self._mapped(element)


def _are_finite(b: ArrayBuilder, sizes: list[Value], element: Body) -> Value:
    return b.reduce("minimum", sizes, lambda at: b.apply("isfinite", element(at)))


def _is_unspoilt(b: ArrayBuilder, product: Value) -> Value:
    """An operand that is not finite spoils a whole row or column, so one element of each will show it."""
    sizes = b.shape(product)
    count = b.select(b.apply("greater", b.apply("minimum", *sizes), 0), b.apply("maximum", *sizes), 0)
    lasts = [b.subtract(size, 1) for size in sizes]
    return _are_finite(b, [count], lambda at: b.load(product, [b.apply("minimum", at[0], last) for last in lasts]))


def _cofactors(a: Matrix, determinant: Matrix) -> Matrix:
    """The transposed inverse times the determinant, unless one of those is out of range or has lost its precision."""
    b, inverse = a.b, a.inverse().T

    def total(kind: str, *matrices: Matrix) -> Value:
        arrays = [matrix.value for matrix in matrices]
        return b.reduce(
            kind, a.shape, lambda at: b.apply("absolute", functools.reduce(b.multiply, (b.load(x, at) for x in arrays)))
        )

    def build() -> Value:
        result, size = inverse.times(determinant).value, b.apply("absolute", b.load(determinant.value, []))
        if isinstance(b, LastBuilder):  # this measure of the condition ignores the scales of rows and columns
            condition = total("add", a, inverse)
        else:  # the derivative of the product cancels by as much as this one
            condition = b.multiply(total("maximum", a), total("maximum", inverse))
        low, high, worst = (constant(x, size.scalar_type) for x in (sys.float_info.min, math.inf, _ILL_CONDITIONED))
        with unless(b, b.all(*(b.apply("less", x, y) for x, y in ((low, size), (size, high), (condition, worst))))):
            fill_cofactors(b, result, a.value)
        return result

    return Matrix(b, build)


def _solve(g: Matrix, a: Matrix, b: Matrix, r: Matrix) -> tuple[Matrix, Matrix]:
    right = a.T.solve(g)
    return -right @ r.T, right


def _solve_vector(g: Matrix, a: Matrix, b: Matrix, r: Matrix) -> tuple[Matrix, Matrix]:
    right = a.T.solve(g, "solve1")
    return (-right).outer(r), right


def _cholesky(g: Matrix, factor: Matrix) -> Matrix:
    """NumPy reads only the lower triangle, so the gradient lies there."""
    # No element depends on later ones, so those that are not finite only matter if they have a gradient themselves.
    b = g.b
    g = g.where_finite(factor, lambda x, at: scaled(b, x, constant(math.nan, x.scalar_type)))
    factor = factor.where_finite(factor, lambda x, at: b.cast(b.apply("equal", *at), x.scalar_type))
    inverse = factor.inverse()
    both = inverse.T @ (factor.T @ g).lower() @ inverse
    return (both + both.T).lower()


MATRIX_RULES: dict[str, Callable[..., tuple[Matrix, ...]]] = {
    "numpy:matmul": lambda g, a, b, r: (g @ b.T, a.T @ g),
    f"{_LINALG}:solve": _solve,
    f"{_LINALG}:solve1": _solve_vector,
    f"{_LINALG}:inv": lambda g, a, r: (-(r.T @ g @ r.T),),
    f"{_LINALG}:det": lambda g, a, r: (_cofactors(a, r).times(g),),
    f"{_LINALG}:slogdet": lambda g, a, r: (a.inverse().T.times(g, 1),),  # the output holds the sign and the logarithm
    f"{_LINALG}:cholesky_lo": lambda g, a, r: (_cholesky(g, r),),
    f"{_LINALG}:cholesky_up": lambda g, a, r: (_cholesky(g.T, r.T).T,),
}

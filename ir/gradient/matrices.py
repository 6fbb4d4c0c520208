"""The derivatives of matrix products and factorisations, as a table.

A rule takes the gradient `g` of the output, the inputs, and the output `r`, and gives each input's gradient.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from jitfront.ir.arrays import ArrayBuilder, View
from jitfront.ir.builder import as_value, constant
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL, ArrayType, c_order

_LINALG = "numpy.linalg._umath_linalg"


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
        return self._gufunc("numpy:matmul", [other], lambda: [self.shape[0], other.shape[1]])

    def solve(self, other: Matrix, name: str = "solve") -> Matrix:
        return self._gufunc(f"{_LINALG}:{name}", [other], lambda: other.shape)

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

    def __mul__(self, scalar: Matrix) -> Matrix:
        b = self.b
        return self._mapped(lambda at: b.multiply(b.load(self.value, at), b.load(scalar.value, [])), scalar)

    def outer(self, other: Matrix) -> Matrix:
        return self._viewed(0, None) @ other._viewed(None, 0)

    def lower(self) -> Matrix:
        """The lower triangle, with half of the diagonal."""

        def element(at: list[Value]) -> Value:
            b, x = self.b, self.b.load(self.value, at)
            half, zero = b.multiply(x, constant(0.5, x.scalar_type)), constant(0, x.scalar_type)
            return b.select(b.apply("greater", *at), x, b.select(b.apply("equal", *at), half, zero))

        return self._mapped(element)


def _solve(g: Matrix, a: Matrix, b: Matrix, r: Matrix) -> tuple[Matrix, Matrix]:
    right = a.T.solve(g)
    return -right @ r.T, right


def _solve_vector(g: Matrix, a: Matrix, b: Matrix, r: Matrix) -> tuple[Matrix, Matrix]:
    right = a.T.solve(g, "solve1")
    return (-right).outer(r), right


def _cholesky(g: Matrix, factor: Matrix) -> Matrix:
    """NumPy reads only the lower triangle, so the gradient lies there."""
    inverse = factor.inverse()
    both = inverse.T @ (factor.T @ g).lower() @ inverse
    return (both + both.T).lower()


MATRIX_RULES: dict[str, Callable[..., tuple[Matrix, ...]]] = {
    "numpy:matmul": lambda g, a, b, r: (g @ b.T, a.T @ g),
    f"{_LINALG}:solve": _solve,
    f"{_LINALG}:solve1": _solve_vector,
    f"{_LINALG}:inv": lambda g, a, r: (-(r.T @ g @ r.T),),
    f"{_LINALG}:det": lambda g, a, r: (a.T.inverse() * (g * r),),
    f"{_LINALG}:cholesky_lo": lambda g, a, r: (_cholesky(g, r),),
    f"{_LINALG}:cholesky_up": lambda g, a, r: (_cholesky(g.T, r.T).T,),
}

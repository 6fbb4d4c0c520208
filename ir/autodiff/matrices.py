"""The derivatives of matrix products and factorisations, as a table.

A rule takes the inputs' differentials, the inputs and the outputs. It gives the differential of each output, in the
algebra of `linear.py`.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Sequence

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder, ViewLayout, straight
from jitfront.ir.autodiff.activity import NoDerivative
from jitfront.ir.autodiff.cofactors import fill_cofactors
from jitfront.ir.autodiff.factorisations import block_places, factorisation_rule
from jitfront.ir.autodiff.fourier import FOURIER_RULES
from jitfront.ir.autodiff.linear import ONE, ZERO, Linear, Matrix, pull_back, push_forward
from jitfront.ir.autodiff.rules import FinalBuilder
from jitfront.ir.autodiff.scipy_loops import loop_rule
from jitfront.ir.builder import constant
from jitfront.ir.graph import Value
from jitfront.ir.packing import BLOCKS, LINALG
from jitfront.ir.types import ArrayType, c_order

_ILL_CONDITIONED = 1e6


def _cofactors(a: Matrix, determinant: Matrix) -> Value:
    """The transposed inverse times the determinant, unless one of those is out of range or has lost its precision."""
    b, inverse = a.b, a.inverse().T

    def total(kind: ops.Reducer, *matrices: Matrix) -> Value:
        arrays = [matrix.value for matrix in matrices]
        return b.reduce(
            kind, a.shape, lambda at: b.apply("absolute", functools.reduce(b.multiply, (b.load(x, at) for x in arrays)))
        )

    result, size = (inverse * determinant).value, b.apply("absolute", determinant.at([ZERO, ZERO]))
    if isinstance(b, FinalBuilder):  # this measure of the condition ignores the scales of rows and columns
        condition = total("add", a, inverse)
    else:  # the derivative of the product cancels by as much as this one
        condition = b.multiply(total("maximum", a), total("maximum", inverse))
    low, high, worst = (constant(x, size.scalar_type) for x in (sys.float_info.min, math.inf, _ILL_CONDITIONED))
    with b.unless(b.all(*(b.less(x, y) for x, y in ((low, size), (size, high), (condition, worst))))):
        fill_cofactors(b, result, a.value)
    return result


def _slogdet(da: Linear, a: Matrix, sign: Matrix, logarithm: Matrix) -> tuple[Linear, Linear]:
    relative = (da * a.inverse().T).sum()
    return (relative - relative.real) * sign, relative.real


def _cholesky(da: Linear, factor: Matrix) -> Linear:
    """NumPy reads only the lower triangle."""
    # No element depends on later ones, so those that are not finite only matter to their own derivatives.
    b, finite, half = factor.b, factor.apply("isfinite"), da.triangle(1, 0.5, 0)
    identity = factor.tabulate(factor.shape, lambda at: b.cast(b.equal(*at), factor.value.array_type.element))
    usable, spoilt = factor.where(finite, identity), factor.each(lambda _, one: one, 1).where(finite, math.nan)
    inverse = usable.inverse()
    return (usable @ (inverse @ (half + half.H) @ inverse.H).triangle(1, 0.5, 0)) * spoilt


def _solve(da: Linear, db: Linear, a: Matrix, b: Matrix, x: Matrix) -> Linear:
    return (db - da @ x).solved(a)


MATRIX_RULES: dict[str, Callable[..., Linear | tuple[Linear, ...]]] = {
    "numpy:matmul": lambda da, db, a, b, r: da @ b + a @ db,
    LINALG + "solve": _solve,
    LINALG + "solve1": _solve,
    LINALG + "inv": lambda da, a, r: r @ -da @ r,
    LINALG + "det": lambda da, a, r: (da * Matrix(a.b, a.shape, lambda: _cofactors(a, r))).sum(),
    LINALG + "slogdet": _slogdet,
    LINALG + "cholesky_lo": lambda da, a, r: _cholesky(da, r),
    LINALG + "cholesky_up": lambda da, a, r: _cholesky(da.T, r.T).T,
    **FOURIER_RULES,
}


class GufuncDerivative:
    """The derivative of one `gufunc`, in either direction.

    `shape` gives the sizes of one of its arrays where the derivative is built. `contents` gives an input as the
    operation found it, or the output as it left it, and is only called for those that the rule reads.
    """

    def __init__(
        self,
        b: ArrayBuilder,
        op: ops.Gufunc,
        shape: Callable[[Value], Sequence[Value]],
        contents: Callable[[Value], Value],
    ) -> None:
        if (rule := MATRIX_RULES.get(op.ufunc) or factorisation_rule(op) or loop_rule(op)) is None:
            raise NoDerivative(Reason.NO_DERIVATIVE(op.ufunc.partition(":")[2]), op)
        self.b, self.op, self._shape = b, op, shape
        inputs = [self._matrix(x, functools.partial(contents, x)) for x in op.inputs]
        self._differentials = [Linear(x.shape) for x in inputs]
        outputs = self._outputs(functools.cache(lambda: contents(op.array)))
        results = rule(*self._differentials, *inputs, *outputs)
        numbered = enumerate(results if isinstance(results, tuple) else (results,))
        self._results = {place: result for place, result in numbered if not (op.unread or 0) >> place & 1}

    def tangent(self, tangents: Sequence[Value | None]) -> Value:
        """A new array, from the tangent of each input. None stands for zero, but not all may be None."""
        b, array, results = self.b, self.op.array, self._results
        given = zip(self._differentials, self.op.inputs, tangents)
        seeds = {d: self._matrix(x, _giving(t)) for d, x, t in given if t is not None}
        found = push_forward(list(results.values()), seeds)
        if self.op.ufunc not in BLOCKS:
            return self._array(array, found[results[0]])
        type = ArrayType(array.array_type.element, c_order(array.array_type.rank))
        blocks = self._outputs(_giving(whole := b.alloc(type, self._shape(array), zeroed=True)))
        for place, result in results.items():
            _ = found[result].value  # so that it is built outside the kernel
            b.fill(blocks[place].value, found[result].at)
        return whole

    def cotangents(self, cotangent: Value, places: Sequence[int]) -> list[Value]:
        """New arrays, for the inputs at these places."""
        blocks = self._outputs(_giving(cotangent))
        found = pull_back(list(self._results.values()), [blocks[place] for place in self._results])
        return [self._array(self.op.inputs[place], found[self._differentials[place]]) for place in places]

    def _matrix(self, like: Value, build: Callable[[], Value]) -> Matrix:
        """An array with the shape of one of the operands, seen with two axes."""
        sizes = self._shape(like)
        if len(sizes) == 2:
            return Matrix(self.b, sizes, build)
        shape, starts = [*sizes, ONE, ONE][:2], [ZERO] * len(sizes)
        return Matrix(self.b, shape, lambda: self.b.view(ViewLayout(build(), shape, starts, straight(len(sizes)))))

    def _outputs(self, build: Callable[[], Value]) -> list[Matrix]:
        whole = self._matrix(self.op.array, build)
        if self.op.ufunc not in BLOCKS:
            return [whole]
        places = block_places(self.b, self.op.ufunc, self._shape(self.op.inputs[0]))
        return [whole.window([start, ZERO], [ONE, ONE, *shape][-2:]) for start, shape in places]

    def _array(self, like: Value, matrix: Matrix) -> Value:
        sizes, value = self._shape(like), matrix.value
        if len(sizes) == 2 and not value.made_by(ops.View):
            return value
        return self.b.map(sizes, lambda at: matrix.at([*at, ZERO, ZERO]))


def _giving(value: Value) -> Callable[[], Value]:
    return lambda: value

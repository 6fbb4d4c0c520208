"""The derivatives of `eigh`, `svd`, `qr` and `eig`, and the points where they have none.

Eigenvalues or singular values that agree up to rounding form a *cluster*. Its members have no derivatives of their own,
so they give NaN, unless the operation is `symmetric`: then `clusters.py` has shown that its users treat all bases of a
cluster alike, and the rules leave out the rotations within each.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from jitfront.ir import ops, packing
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.linear import ONE, ZERO, Function, Linear, Matrix, real_part, tabulated
from jitfront.ir.autodiff.rules import FinalBuilder
from jitfront.ir.autodiff.surrogates import with_surrogate
from jitfront.ir.builder import as_value, constant, known
from jitfront.ir.graph import Value
from jitfront.ir.terms import given
from jitfront.ir.types import C128, F64

_CORNER = (ZERO, ZERO)
TRACE = 1e-30
"""A share of a derivative that is lost in any sum, but is not zero and so masks no NaN."""


def block_places(b: ArrayBuilder, ufunc: str, shape: Sequence[Value]) -> list[tuple[Value, list[Value]]]:
    """The first row and the shape of each block, for an input of this shape."""
    return packing.blocks(ufunc, [*shape, b.minimum(*shape)], as_value, b.add)


def resolution(op: ops.Gufunc) -> float:
    """Rounding may part equal values by this share of the largest. LAPACK adds nothing to that of single precision."""
    return float(4 * np.finfo(np.float32).eps if op.single else 256 * np.finfo(np.float64).eps)


def slack(b: ArrayBuilder, op: ops.Gufunc, x: Value, y: Value, largest: Value) -> Value:
    """The widest gap at which two eigenvalues count as one.

    For a matrix function `f` the usual rule amounts to `(f(x) - f(y)) / (x - y)`, which cancels well before they agree
    up to rounding. So where the coupling can take over with the slope of `f`, it does so earlier.
    """
    noise = given(largest) * resolution(op)
    if op.symmetric and not (op.unread or 0) >> (len(packing.BLOCKS[op.ufunc]) - 2) & 1:
        noise += abs(given(x) + given(y)) * (5e-5 if op.single else 1e-10)
    return noise.build(b, F64)


class _Factorisation:
    def __init__(self, op: ops.Gufunc, da: Linear, a: Matrix) -> None:
        self.b, self.op, self.da, self.a = a.b, op, da, a
        self.type = op.array.array_type.element

    def flag(self, condition: Value) -> Matrix:
        return tabulated(self.b, [ONE, ONE], lambda *_: condition)

    def number(self, condition: Matrix, number: float = 1) -> Matrix:
        """Zero where the condition fails."""
        return condition.each(lambda test: self.b.select(test, constant(number, F64), constant(0, F64)))

    def undefined(
        self, shape: Sequence[Value], where: Matrix, matters: Function | None = None, mark: float = math.nan
    ) -> Linear:
        """A term for an output that has no derivative `where` this holds.

        Its tangent is the `mark` there, if the input moves at all. The input's cotangent is NaN if one of the output's
        `matters` there, as by default any does that is not zero. The derivatives of both are NaN.
        """

        def function(d: Matrix) -> Matrix:
            size = abs(d).reduce("maximum")
            marked = self._differentiated_as(size * mark, _taint(self.a))
            return marked.where(where & ~(size <= 0), 0).spread(shape)

        def adjoint(d: Matrix) -> Matrix:
            fails = (where & (matters(d) if matters else ~(abs(d) <= 0))).reduce("maximum")
            taint = _taint(self.a).where(fails, 0) + _taint(d.where(where, 0))
            return self._differentiated_as(self.number(fails, math.nan), taint).spread(self.da.shape)

        return self.da.through(function, adjoint, shape)

    def _differentiated_as(self, number: Matrix, surrogate: Matrix) -> Matrix:
        b = self.b
        marked = number if isinstance(b, FinalBuilder) else number.each(partial(with_surrogate, b), surrogate)
        return marked.each(lambda x: b.cast(x, self.type))


def _taint(source: Matrix) -> Matrix:
    """A real number whose derivative by each element is NaN."""
    return source.each(lambda x, nan: real_part(source.b, source.b.multiply(x, nan)), math.nan).reduce("add")


class _Spectrum(_Factorisation):
    """`values` is a row of eigenvalues, or of singular values, whose slope has a kink where they are zero."""

    def __init__(self, op: ops.Gufunc, da: Linear, a: Matrix, values: Matrix, has_kink: bool) -> None:
        super().__init__(op, da, a)
        self.values = values = values.each(partial(real_part, self.b))
        largest, self.gaps = abs(values).reduce("maximum"), values - values.T
        self.same = abs(self.gaps) <= values.each(partial(slack, self.b, op), values.T, largest)
        self.coupled = self.same & tabulated(self.b, self.same.shape, partial(self.b.apply, "not_equal"))
        self.repeated = self.coupled.reduce("maximum", values.shape)
        self.zero = values <= largest * resolution(op) if has_kink else self.flag(as_value(False))
        self.ambiguous = self.flag(as_value(False)) if op.symmetric else self.repeated
        self._has_kink = has_kink

    def of_values(self, smooth: Linear) -> Linear:
        """A function of the values has a gradient exactly if its slopes agree in each cluster, and vanish at 0."""

        def matters(d: Matrix) -> Matrix:
            noise = abs(d).reduce("maximum") * math.sqrt(resolution(self.op))
            differs = (self.same & ~(abs(d - d.T) <= noise)).reduce("maximum", d.shape)
            return (self.ambiguous & differs) | (self.zero & ~(abs(d) <= noise))

        if self._has_kink or not self.op.symmetric:
            is_first = self.op.symmetric is not None  # the test does not hold for a function that is a derivative
            smooth += self.undefined(smooth.shape, self.ambiguous | self.zero, matters if is_first else None)
        if self.op.symmetric and not isinstance(self.b, FinalBuilder):  # a tangent of zero would hide a second's NaN
            smooth += self.undefined(smooth.shape, self.repeated, lambda _: self.flag(as_value(False)), TRACE)
        return smooth

    def extras(self, projected: Linear) -> tuple[Linear, Linear]:
        """The last two blocks: the *coupling* of the members of each cluster, and a number that has no derivative."""
        undefined = self.undefined(projected.shape, self.coupled & (self.ambiguous | self.zero))
        return projected * self.number(self.coupled) + undefined, self.undefined([ONE, ONE], self.flag(as_value(True)))

    def turn(self, vectors: Matrix, moved: Linear, row: Value) -> Linear:
        """The change of phase that keeps one row of complex vectors real, as LAPACK does.

        Where that row is nearly zero, rounding decides the phase. Then only users that ignore it have a derivative.
        """
        pivots, change = (x.window([row, ZERO], self.values.shape) for x in (vectors, moved))
        assert isinstance(pivots, Matrix) and isinstance(change, Linear)
        lost = abs(pivots) <= (noise := math.sqrt(resolution(self.op)))

        def matters(d: Matrix) -> Matrix:
            return ~(abs(d if self.op.phased else d.apply("imag")) <= abs(d) * noise)

        return (change.real - change) * pivots.reciprocal(lost) + self.undefined(lost.shape, lost, matters)

    @property
    def has_phases(self) -> bool:
        return self.type.kind == "c" and not self.op.symmetric and bool(self.values.shape[1].high)


def _eigh(
    is_lower: bool, op: ops.Gufunc, da: Linear, a: Matrix, w: Matrix, v: Matrix, *_: Matrix
) -> tuple[Linear, ...]:
    """NumPy reads only one triangle."""
    half = da.triangle(is_lower, 0.5, not is_lower)
    spectrum = _Spectrum(op, da := half + half.H, a, w, has_kink=False)
    image = da @ v
    projected = v.H @ image
    dv = v @ (projected * spectrum.gaps.reciprocal(spectrum.same))
    if spectrum.has_phases:
        dv += spectrum.turn(v, dv, ZERO if is_lower else v.b.subtract(v.shape[0], 1)).spread(v.shape) * (v + TRACE)
    if not op.symmetric:
        dv += spectrum.undefined(v.shape, spectrum.repeated)
    return spectrum.of_values((image * v.conj()).sum(w.shape).real), dv, *spectrum.extras(projected)


def _svd(
    op: ops.Gufunc, da: Linear, a: Matrix, left: Matrix, s: Matrix, right: Matrix, *_: Matrix
) -> tuple[Linear, ...]:
    """At a singular value of zero, the vector of the longer side may jump. The other one is the null vector."""
    b, (m, n), p = a.b, a.shape, s.shape[1]
    spectrum = _Spectrum(op, da, a, s, has_kink=True)
    u, v = left.window(_CORNER, [m, p]), right.H.window(_CORNER, [n, p])
    s, zero, is_wide = spectrum.values, spectrum.zero, spectrum.flag(b.less(m, n))
    image = da @ v
    projected = u.H @ image
    hermitian = (projected + projected.H) * 0.5
    # The Hermitian part turns both bases the same way, and the rest turns them opposite ways.
    together = hermitian * spectrum.gaps.reciprocal(spectrum.same)
    apart = (projected - hermitian) * (s + s.T).reciprocal(zero & zero.T)

    def within(basis: Matrix, rotation: Linear, image: Linear, projected: Linear) -> Linear:
        """The vectors rotate among themselves, and those of the longer side also leave their span."""
        if known(is_square := b.equal(basis.shape[0], p)):
            return basis @ rotation
        inverse = s.reciprocal(zero | spectrum.flag(is_square))
        return basis @ (rotation - projected * inverse) + image * inverse

    def completed(whole: Matrix, basis: Matrix, moved: Linear, image: Linear, may_jump: Matrix) -> Linear:
        """With the columns that complete a basis. They are a cluster, and even one has a phase that we cannot tell."""
        moved += spectrum.undefined(moved.shape, spectrum.ambiguous | (zero & may_jump))
        if known(count := b.subtract(whole.shape[1], p)) == 0:
            return moved
        rest = whole.window([ZERO, p], [whole.shape[0], count])
        several = b.all(not op.symmetric, b.any(b.greater(count, 1), spectrum.type.kind == "c"))
        others = basis @ -((image.H @ rest) * s.reciprocal(zero).T)
        others += spectrum.undefined(rest.shape, zero.reduce("maximum") | spectrum.flag(several))
        return moved.placed(_CORNER, whole.shape) + others.placed([ZERO, p], whole.shape)

    coimage = da.H @ u
    du, dv = within(u, together + apart, image, projected), within(v, together - apart, coimage, projected.H)
    if spectrum.has_phases:
        turn = spectrum.turn(u, du, ZERO) * spectrum.number(is_wide)  # the shorter side has the real row
        turn += spectrum.turn(v, dv, ZERO) * spectrum.number(~is_wide)
        du, dv = du + turn.spread(u.shape) * (u + TRACE), dv + turn.spread(v.shape) * (v + TRACE)
    du, dv = completed(left, u, du, image, ~is_wide), completed(right.H, v, dv, coimage, is_wide)
    return du, spectrum.of_values((image * u.conj()).sum(s.shape).real), dv.H, *spectrum.extras(hermitian)


def _qr(op: ops.Gufunc, da: Linear, a: Matrix, q: Matrix, packed: Matrix, _: Matrix) -> tuple[Linear, Linear]:
    """A column that depends on earlier ones leaves its vector open, and all later ones. A real last one is fixed."""
    b, (m, p), whole = a.b, q.shape, _Factorisation(op, da, a)
    r = packed.window(_CORNER, [p, a.shape[1]]).triangle(0, 1, 1)
    square, on_diagonal = r.window(_CORNER, [p, p]), tabulated(b, [p, p], b.equal)
    dependent = on_diagonal & (abs(square) <= abs(square).reduce("maximum", [ONE, p]) * resolution(op))
    scaled = da.window(_CORNER, [m, p]).H.solved(square.where(~dependent, 1).H).H
    projected = q.H @ scaled
    half, is_tall = projected.triangle(1, 0.5, 0), whole.number(whole.flag(b.greater(m, p)))
    rotation = half - half.H
    free = m if whole.type.kind == "c" else b.subtract(m, 1)
    follows = tabulated(b, [p, p], lambda i, j: b.all(b.at_most(i, j), b.less(i, free)))
    lost = (dependent.reduce("maximum", [p, ONE]) & follows).reduce("maximum", [ONE, p])
    dq = q @ (rotation - projected * is_tall) + scaled * is_tall + whole.undefined(q.shape, lost)
    dr = q.H @ da - rotation @ r + whole.undefined(r.shape, lost.T)
    return dq, dr.triangle(0, 1, 1).placed(_CORNER, packed.shape)


def _eig(op: ops.Gufunc, da: Linear, a: Matrix, w: Matrix, v: Matrix) -> tuple[Linear, Linear]:
    """The vectors keep their length of 1, and their largest element stays real.

    Rounding parts the eigenvalues of a defective matrix much further. Its vectors are nearly dependent, and then all
    that is solved with them is in doubt.
    """
    b = a.b
    if op.inputs[0].array_type.element.kind == "f":
        da = da.through(lambda d: d.each(lambda x: b.cast(x, C128)), lambda d: d.apply("real"))
    whole = _Factorisation(op, da, a)
    inverse, gaps, noise = v.inverse(), w - w.T, abs(a).reduce("maximum") * resolution(op)
    conditions = abs(inverse).reduce("maximum", w.T.shape)
    same = abs(gaps) <= (conditions + conditions.T) * noise
    repeated = (same & tabulated(b, v.shape, partial(b.apply, "not_equal"))).reduce("maximum", w.shape)
    lost = repeated | ~(conditions.reduce("maximum") <= resolution(op) ** -0.5)
    projected = inverse @ da @ v
    dv = v @ (projected * gaps.reciprocal(same))
    is_pivot = (abs(v).reduce("maximum", w.shape) * 0.999 <= abs(v)) & (abs(v.apply("imag")) <= 0)
    pivots = v.where(is_pivot, 0)
    change = (dv * pivots).sum(w.shape) * (pivots * pivots).reduce("add", w.shape).reciprocal(lost)
    dv += (change.real - change - (dv * v.conj()).sum(w.shape).real).spread(v.shape) * v
    dw = projected.triangle(0, 1, 0).sum(w.shape)
    return dw + whole.undefined(w.shape, lost), dv + whole.undefined(v.shape, lost)


_RULES: dict[str, Callable[..., tuple[Linear, ...]]] = {
    packing.LINALG + "eigh_lo": partial(_eigh, True),
    packing.LINALG + "eigh_up": partial(_eigh, False),
    packing.LINALG + "svd_s": _svd,
    packing.LINALG + "svd_f": _svd,
    packing.QR: _qr,
    packing.LINALG + "eig": _eig,
}


SPECTRAL = _RULES.keys() - {packing.QR, packing.LINALG + "eig"}
"""Those whose clusters have orthonormal bases."""


def factorisation_rule(op: ops.Gufunc) -> Callable[..., tuple[Linear, ...]] | None:
    return partial(_RULES[op.ufunc], op) if op.ufunc in _RULES else None

"""The derivatives of the Fourier transforms of the rows of a matrix. Each is linear, and another is its adjoint."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from jitfront.ir import ops
from jitfront.ir.arrays import ViewLayout
from jitfront.ir.autodiff.linear import ZERO, Linear, Matrix
from jitfront.ir.builder import constant
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL, C64, C128, F32, ArrayType, c_order

_LOOPS = "numpy.fft._pocketfft_umath:"
_COMPLEX_ADJOINTS = {"fft": "ifft", "ifft": "fft"}


def _transformed(name: str, rows: Matrix, scale: Matrix, length: Value) -> Matrix:
    """The loops cut the rows short, or pad them with zeros. For `rfft`, the `length` is that of the real signal."""
    b = rows.b
    shape = [rows.shape[0], _half(rows, length) if name == "rfft" else length]

    def build() -> Value:
        inputs, real = (
            [rows.value, b.view(ViewLayout(scale.value, [], [ZERO, ZERO], []))],
            scale.value.array_type.element,
        )
        element = real if name == "irfft" else C64 if real is F32 else C128
        output = b.alloc(ArrayType(element, c_order(2)), shape)
        if name != "rfft":
            b.emit(ops.Gufunc(output, inputs, _LOOPS + name), BOOL)
        for parity, loop in enumerate(("rfft_n_even", "rfft_n_odd") if name == "rfft" else ()):
            with b.unless(b.equal(b.apply("bitwise_and", length, 1), 1 - parity)):
                b.emit(ops.Gufunc(output, inputs, _LOOPS + loop), BOOL)
        return output

    return Matrix(b, shape, build)


def _half(matrix: Matrix, length: Value) -> Value:
    return matrix.b.add(matrix.b.apply("floor_divide", length, 2), 1)


def _resized(rows: Matrix, length: Value) -> Matrix:
    """The adjoint of cutting short is padding, and the other way round."""
    if length == rows.shape[1]:
        return rows
    common = rows.window([ZERO, ZERO], [rows.shape[0], rows.b.minimum(length, rows.shape[1])])
    return common.placed([ZERO, ZERO], [rows.shape[0], length])


def _mirrored_times(spectrum: Matrix, length: Value, factor: float) -> Matrix:
    """Scales the frequencies that stand for a pair, which are all but zero and the one at half of the `length`."""
    b = spectrum.b

    def element(at: list[Value]) -> Value:
        x, is_pair = spectrum.at(at), b.all(b.greater(at[1], 0), b.less(b.multiply(at[1], 2), length))
        return b.select(is_pair, b.multiply(x, constant(factor, x.scalar_type)), x)

    return spectrum.tabulate(spectrum.shape, element)


def _rule(name: str, parity: int, dx: Linear, _: Linear, x: Matrix, scale: Matrix, y: Matrix) -> Linear:
    b, count = x.b, y.shape[1]
    length = b.add(b.multiply(count, 2), parity - 2) if name == "rfft" else count

    def adjoint(d: Matrix) -> Matrix:
        if name == "rfft":
            return _transformed("irfft", _mirrored_times(d, length, 0.5), scale, length)
        if name == "irfft":
            return _mirrored_times(_transformed("rfft", d, scale, length), length, 2)
        return _transformed(_COMPLEX_ADJOINTS[name], d, scale, length)

    def function(d: Matrix) -> Matrix:
        return _transformed(name, d, scale, length)

    return dx.through(function, lambda d: _resized(adjoint(d), x.shape[1]), y.shape)


FOURIER_RULES: dict[str, Callable[..., Linear]] = {
    **{_LOOPS + name: partial(_rule, name, 0) for name in ("fft", "ifft", "irfft")},
    _LOOPS + "rfft_n_even": partial(_rule, "rfft", 0),
    _LOOPS + "rfft_n_odd": partial(_rule, "rfft", 1),
}

"""Discrete Fourier transforms, on NumPy's own loops."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.fft import _pocketfft_umath  # type: ignore[attr-defined]

from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays.views import normalized_axis
from jitfront.library.numerics.c_calls import call_ufunc
from jitfront.library.primitives import (
    checked_shape,
    each_index,
    fixed_items,
    guard,
    pick,
    picked,
    replaced,
    run_gufunc,
    statically_known,
    tabulate,
    under_gradient,
    unsupported,
    upto,
)
from jitfront.specialise.registry import overload

# NumPy passes an int for no scaling, which makes it pick the loop in double precision.
_UNSCALED_IS_DOUBLE = _pocketfft_umath.fft.resolve_dtypes((np.dtype("c8"), int, np.dtype("c8")))[0].itemsize == 16


def _is_integer(n: Any) -> bool:
    return isinstance(n, (int, np.integer)) and not isinstance(n, bool)


def _run(loop: str, a: Any, scale: Any, result: Any) -> None:
    name = "numpy.fft._pocketfft_umath:" + loop
    if under_gradient():  # whose rule is for the rows of a matrix
        rows, transformed, scales = np.atleast_2d(a), np.atleast_2d(result), np.asarray(scale)
        each_index(rows.shape[:-2], lambda at: run_gufunc(name, transformed[at + (...,)], rows[at + (...,)], scales))
    elif a.ndim == 1:
        run_gufunc(name, result, a, np.asarray(scale))
    else:  # given all rows at once, the loop plans once and transforms several at a time
        call_ufunc(getattr(_pocketfft_umath, loop), None, a, scale, result)


def _transform(name: str, /, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    a = np.asarray(a)
    if not _is_integer(n) and n is not None:
        unsupported(Reason.ARGUMENT_TYPE, "a length that is not an integer")
    n = int(n) if n is not None else 2 * (a.shape[axis] - 1) if name == "irfft" else a.shape[axis]
    if n < 1:
        raise ValueError(f"Invalid number of FFT data points ({n}) specified.")
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    axis = normalized_axis(axis, a.ndim)
    if name == "rfft" and a.dtype.kind == "c":
        raise TypeError("rfft does not take complex input")
    guard(a.shape[axis] > 0, Reason.EMPTY)
    if a.ndim > 1 and not statically_known(a.flags.c_contiguous):
        # Otherwise the result's order depends on a stride that we do not track.
        guard((a.shape[axis] > 1) | (n == 1), Reason.LAYOUT)
    scaled = norm == "ortho" or (name in ("ifft", "irfft")) != (norm == "forward")
    precision = np.finfo(a.dtype if a.dtype.kind in "fc" else np.float64).dtype
    real = precision if scaled or not _UNSCALED_IS_DOUBLE else np.dtype(np.float64)
    scale = 1 / (np.sqrt(real.type(n)) if norm == "ortho" else real.type(n if scaled else 1))
    shape, kind = replaced(a.shape, axis, n // 2 + 1 if name == "rfft" else n), "f4" if name == "irfft" else "c8"
    result = np.empty_like(a, np.result_type(real, kind), shape=shape)
    a = a.astype(real if name == "rfft" else np.result_type(real, "c8"), copy=False)
    rows, transformed = np.moveaxis(a, axis, -1), np.moveaxis(result, axis, -1)
    if name != "rfft":
        _run(name, rows, scale, transformed)
    elif n % 2:
        _run("rfft_n_odd", rows, scale, transformed)
    else:
        _run("rfft_n_even", rows, scale, transformed)
    return result.astype(np.result_type(precision, kind), copy=False)


def _transform_axes(name: str, /, a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    """Only the last of the axes has the real transform: first on the way there, and last on the way back."""
    a = np.asarray(a)
    if axes is None and s is not None:
        unsupported(Reason.OPTION, "`s` without `axes`")
    axes = upto(a.ndim) if axes is None else fixed_items(axes)
    if not axes or not all([_is_integer(axis) for axis in axes]):
        unsupported(Reason.OPTION, "these axes")
    for axis in axes:
        guard(-a.ndim <= axis < a.ndim, Reason.OUT_OF_RANGE)  # the class of the error depends on the other arguments
    if s is None:
        lengths = picked(a.shape, axes[:-1]) + (None,)
    else:
        lengths = fixed_items(s)
        if lengths is None or len(lengths) != len(axes) or not all([_is_integer(n) for n in lengths]):
            unsupported(Reason.OPTION, "these lengths")  # None is taken, with a warning
        for n in lengths:
            guard(n >= 0, Reason.OUT_OF_RANGE)
    if name == "irfft":
        for n, axis in zip(lengths[:-1], axes):
            a = _transform("ifft", a, n, axis, norm)
        return _transform(name, a, lengths[-1], axes[-1], norm)
    for n, axis in zip(lengths[::-1], axes[::-1]):
        a, name = _transform(name, a, n, axis, norm), "fft" if name == "rfft" else name
    return a


def _transform_planes(name: str, /, a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
    return _transform_axes(name, a, s, axes, norm)


for _name in ("fft", "ifft", "rfft", "irfft"):
    for _suffix, _function in (("", _transform), ("2", _transform_planes), ("n", _transform_axes)):
        overload(getattr(np.fft, _name + _suffix), leading=(_name,))(_function)


def _opposite(norm: Any) -> Any:
    if norm not in (None, "backward", "ortho", "forward"):
        unsupported(Reason.OPTION, "this norm")
    return "backward" if norm == "forward" else "ortho" if norm == "ortho" else "forward"


@overload(np.fft.hfft)
def hfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    return _transform("irfft", np.conjugate(np.asarray(a)), n, axis, _opposite(norm))


@overload(np.fft.ihfft)
def ihfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    return np.conjugate(_transform("rfft", a, n, axis, _opposite(norm)))


def _frequency_step(n: Any, d: Any) -> Any:
    if not isinstance(n, (int, np.integer)):
        raise ValueError("n should be an integer")
    if isinstance(n, bool) or not isinstance(d, (int, float, complex, np.generic, np.ndarray)):
        unsupported(Reason.ARGUMENT_TYPE, "these types")
    guard(n > 0, Reason.OUT_OF_RANGE)
    return 1.0 / (n * d)


@overload(np.fft.fftfreq)
def fftfreq(n: Any, d: Any = 1.0) -> Any:
    step, count = _frequency_step(n, d), int(n)
    guard(not isinstance(n, np.unsignedinteger), Reason.OUT_OF_RANGE)  # NumPy negates it
    return tabulate(checked_shape(count), lambda i: pick(2 * i[0] < count, i[0], i[0] - count)) * step


@overload(np.fft.rfftfreq)
def rfftfreq(n: Any, d: Any = 1.0) -> Any:
    step = _frequency_step(n, d)
    return np.arange(int(n) // 2 + 1) * step


@overload(np.fft.fftshift, leading=(1,))
@overload(np.fft.ifftshift, leading=(-1,))
def _shift(direction: int, /, x: Any, axes: Any = None) -> Any:
    x = np.asarray(x)
    axes = upto(x.ndim) if axes is None else (axes,) if _is_integer(axes) else fixed_items(axes)
    if not axes:
        unsupported(Reason.OPTION, "these axes")
    return np.roll(x, tuple([direction * (x.shape[axis] // 2) for axis in axes]), axes)

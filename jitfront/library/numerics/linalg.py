"""Solvers and factorisations, on NumPy's own LAPACK loops. Like NumPy's, they work in double precision."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError, _linalg, _umath_linalg

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops, packing
from jitfront.ir.builder import as_value
from jitfront.ir.types import BOOL
from jitfront.library.arrays.operands import NUMPY, shape_tuple
from jitfront.library.numerics.c_calls import call_ufunc, may_raise
from jitfront.library.numerics.shapes import empty_in_order, gufunc_order, in_order, known_at_most, stacked
from jitfront.library.primitives import (
    at,
    common_shape,
    constant,
    each_index,
    guard,
    product,
    run_gufunc,
    scalar_if_0d,
    under_gradient,
    unsupported,
    window,
)
from jitfront.specialise.alignment import aligned
from jitfront.specialise.context import Context
from jitfront.specialise.registry import intrinsic, overload
from jitfront.specialise.values import Abstract, Array, Const, Scalar, make_tuple

_LOOPS = "numpy.linalg._umath_linalg:"
_FEW = 16  # matrices in a stack
_SINGULAR = "Singular matrix"
_NO_EIGENVALUES = "Eigenvalues did not converge"
_NO_SVD = "SVD did not converge"
_EIG_MAY_BE_REAL = NUMPY < (2, 5)


def _inexact(a: Any) -> Any:
    return a.dtype if a.dtype.kind in "fc" else np.dtype(np.float64)


def _real(dtype: Any) -> Any:
    return np.finfo(dtype).dtype


def _matrices(a: Any, square: bool, other: Any = None) -> Any:
    """The matrices in double precision, and the dtype of the results."""
    a = np.asarray(a)
    if a.ndim < 2:
        raise LinAlgError(f"{a.ndim}-dimensional array given. Array must be at least two-dimensional")
    if square and a.shape[-1] != a.shape[-2]:
        raise LinAlgError("Last 2 dimensions of the array must be square")
    dtype = _inexact(a) if other is None else np.result_type(_inexact(a), _inexact(other))
    wide = a.astype(np.result_type(dtype, np.float64), copy=False)
    if a.ndim > 3 and wide.dtype != a.dtype:  # a gufunc takes its order from the operand, and not from the copy
        wide = in_order(wide, gufunc_order(a.ndim, (2,), a))
    return wide, dtype


def _output(a: Any, core: Any, dtype: Any = np.float64) -> Any:
    """Room for a result of the shape `core` for each of the matrices."""
    return empty_in_order(a.shape[:-2] + core, dtype, gufunc_order(a.ndim - 2 + len(core), (2,), a))


def _each_matrix(loop: str, failure: Any, result: Any, *inputs: Any) -> Any:
    """Run a loop with one output."""
    stack = inputs[0].shape[:-2]

    def run(index: Any) -> None:
        if run_gufunc(_LOOPS + loop, *[a[index + (...,)] for a in (result,) + inputs]) and failure:
            raise LinAlgError(failure)

    if stack and not known_at_most(product(stack), _FEW) and not under_gradient() and may_raise():
        call_ufunc(getattr(_umath_linalg, loop), failure, *inputs, result)  # which sets up its work space only once
    else:
        each_index(stack, run)
    return result


@intrinsic
def _block_places(ctx: Context, loop: Const, a: Array) -> Abstract:
    """For each block of a factorisation, its first row and then its shape."""
    sizes = *a.shape[-2:], ctx.b.minimum(*a.shape[-2:])
    places = packing.blocks(_LOOPS + loop.value, sizes, as_value, ctx.b.add)
    return make_tuple([shape_tuple([start, *shape]) for start, shape in places])


@intrinsic
def _run_packed(ctx: Context, loop: Const, single: Const, packed: Array, a: Array) -> Abstract:
    op = ops.Gufunc(packed.value, [aligned(ctx, a.value)], _LOOPS + loop.value, single.value)
    failed = ctx.b.emit(op, BOOL).result
    ctx.side_effect(packed.value)
    return Scalar(failed, True)


def _factors(loop: str, failure: str, a: Any, dtype: Any, count: int) -> Any:
    """The first `count` outputs, by an operation that has a derivative."""
    places, stack = _block_places(loop, a), a.shape[:-2]
    height = places[-1][0] + (places[-1][1] if len(places[-1]) == 3 else 1)
    width, has_real_values = max(a.shape[-2:]) if loop == "svd_f" else a.shape[-1], loop != "eig"
    packed = np.zeros(stack + (height, max(width, 1)), a.dtype if has_real_values else np.complex128)

    def run(index: Any) -> None:
        if _run_packed(loop, dtype != a.dtype, packed[index + (...,)], a[index + (...,)]):
            raise LinAlgError(failure)

    def block(start: int, shape: Any) -> Any:
        rows = window(packed, stack + ((1,) + shape)[-2:], (0,) * len(stack) + (start, 0))
        found = rows if len(shape) == 2 else rows[..., 0, :].real if has_real_values else rows[..., 0, :]
        return in_order(found.copy(), gufunc_order(found.ndim, (2,), a))

    each_index(stack, run)
    return tuple([block(place[0], place[1:]) for place in places[:count]])


def _narrowed(a: Any, dtype: Any) -> Any:
    return scalar_if_0d(a.astype(dtype, copy=False))


@overload(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    b = np.asarray(b)
    a, dtype = _matrices(a, True, b)
    core = min(b.ndim, 2)
    if not core or b.shape[-core] != a.shape[-1]:
        raise ValueError("solve: the right-hand side does not have as many rows as the matrix")
    stack, loop = common_shape(a.shape[:-2], b.shape[:-core]), "solve1" if core == 1 else "solve"
    x = empty_in_order(stack + b.shape[-core:], a.dtype, gufunc_order(len(stack) + core, (2, core), a, b))
    b = stacked(b.astype(a.dtype, copy=False), stack, core)
    return _narrowed(_each_matrix(loop, _SINGULAR, x, stacked(a, stack, 2), b), dtype)


@overload(np.linalg.inv)
def inv(a: Any) -> Any:
    a, dtype = _matrices(a, True)
    return _narrowed(_each_matrix("inv", _SINGULAR, _output(a, a.shape[-2:], a.dtype), a), dtype)


@overload(np.linalg.det)
def det(a: Any) -> Any:
    a, dtype = _matrices(a, True)
    return _narrowed(_each_matrix("det", None, _output(a, (), a.dtype), a), dtype)


@overload(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    a, dtype = _matrices(a, True)
    if under_gradient():  # which can follow a loop, but not a call
        both = _each_matrix("slogdet", None, np.zeros(a.shape[:-2] + (2,), a.dtype), a)
        sign, logarithm = both[..., 0].copy(), both[..., 1].real.copy()
    else:
        sign, logarithm = _output(a, (), a.dtype), _output(a, ())
        call_ufunc(_umath_linalg.slogdet, None, a, sign, logarithm)
    return _linalg.SlogdetResult(_narrowed(sign, dtype), _narrowed(logarithm, _real(dtype)))


@overload(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: Any = False) -> Any:
    a, dtype = _matrices(a, True)
    loop = "cholesky_up" if constant(upper, "upper") else "cholesky_lo"
    factor = _each_matrix(loop, "Matrix is not positive definite", _output(a, a.shape[-2:], a.dtype), a)
    return _narrowed(factor, dtype)


def _is_lower(triangle: Any) -> bool:
    if triangle.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    return bool(triangle.upper() == "L")


@overload(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: Any = "L") -> Any:
    if under_gradient():  # which needs the vectors
        return eigh(a, UPLO)[0]
    loop = "eigvalsh_lo" if _is_lower(UPLO) else "eigvalsh_up"
    a, dtype = _matrices(a, True)
    return _narrowed(_each_matrix(loop, _NO_EIGENVALUES, _output(a, a.shape[-1:]), a), _real(dtype))


@overload(np.linalg.eigh)
def eigh(a: Any, UPLO: Any = "L") -> Any:
    loop = "eigh_lo" if _is_lower(UPLO) else "eigh_up"
    a, dtype = _matrices(a, True)
    if under_gradient():
        values, vectors = _factors(loop, _NO_EIGENVALUES, a, dtype, 2)
    else:
        values, vectors = _output(a, a.shape[-1:]), _output(a, a.shape[-2:], a.dtype)
        call_ufunc(getattr(_umath_linalg, loop), _NO_EIGENVALUES, a, values, vectors)
    return _linalg.EighResult(_narrowed(values, _real(dtype)), _narrowed(vectors, dtype))


def _finite_matrices(a: Any) -> Any:
    a, dtype = _matrices(a, True)
    if not np.isfinite(a).all():
        raise LinAlgError("Array must not contain infs or NaNs")
    return a, dtype


def _are_real(values: Any, dtype: Any) -> bool:
    return bool(_EIG_MAY_BE_REAL and dtype.kind == "f" and (values.imag == 0).all())


@overload(np.linalg.eigvals)
def eigvals(a: Any) -> Any:
    if under_gradient():  # which needs the vectors
        return eig(a)[0]
    a, dtype = _finite_matrices(a)
    values = _each_matrix("eigvals", _NO_EIGENVALUES, _output(a, a.shape[-1:], np.complex128), a)
    if _are_real(values, dtype):
        return _narrowed(values.real, dtype)
    return _narrowed(values, np.result_type(dtype, np.complex64))


@overload(np.linalg.eig)
def eig(a: Any) -> Any:
    a, dtype = _finite_matrices(a)
    if under_gradient():
        values, vectors = _factors("eig", _NO_EIGENVALUES, a, dtype, 2)
    else:
        values, vectors = _output(a, a.shape[-1:], np.complex128), _output(a, a.shape[-2:], np.complex128)
        call_ufunc(_umath_linalg.eig, _NO_EIGENVALUES, a, values, vectors)
    if _are_real(values, dtype):
        return _linalg.EigResult(_narrowed(values.real, dtype), _narrowed(vectors.real, dtype))
    dtype = np.result_type(dtype, np.complex64)
    return _linalg.EigResult(_narrowed(values, dtype), _narrowed(vectors, dtype))


@overload(np.linalg.svdvals)
def svdvals(x: Any, /) -> Any:
    if under_gradient():  # which needs the vectors
        return _svd(x, False)[1]
    a, dtype = _matrices(x, False)
    return _narrowed(_each_matrix("svd", _NO_SVD, _output(a, (min(a.shape[-2:]),)), a), _real(dtype))


@overload(np.linalg.svd)
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    return _svd(a, constant(full_matrices, "full_matrices")) if compute_uv else svdvals(a)


def _svd(a: Any, full: bool) -> Any:
    a, dtype = _matrices(a, False)
    (rows, columns), count, loop = a.shape[-2:], min(a.shape[-2:]), "svd_f" if full else "svd_s"
    if under_gradient():
        left, values, right = _factors(loop, _NO_SVD, a, dtype, 3)
    else:
        left = _output(a, (rows, rows if full else count), a.dtype)
        right = _output(a, (columns if full else count, columns), a.dtype)
        values = _output(a, (count,))
        call_ufunc(getattr(_umath_linalg, loop), _NO_SVD, a, left, values, right)
    return _linalg.SVDResult(_narrowed(left, dtype), _narrowed(values, _real(dtype)), _narrowed(right, dtype))


@overload(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None) -> Any:
    a = np.asarray(a)
    guard(a.size > 0, Reason.EMPTY)  # else it keeps the dtype
    left, values, right = svd(a, False)
    cutoff = np.asarray(1e-15 if rcond is None else rcond)[..., None] * values[..., 0, None]
    return right.mT.conj() @ (np.where(values > cutoff, 1 / values, 0)[..., None] * left.mT.conj())


@overload(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None) -> Any:
    if np.ndim(A) < 2:
        unsupported(Reason.ARGUMENT_SHAPE, "a vector")
    guard(np.size(A) > 0, Reason.EMPTY)
    values = svdvals(A)
    if tol is None:
        return (values > values[..., :1] * (max(np.shape(A)[-2:]) * np.finfo(values.dtype).eps)).sum(-1)
    return (values > np.asarray(tol)[..., None]).sum(-1)


@overload(np.linalg.qr)
def qr(a: Any, mode: Any = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        unsupported(Reason.OPTION, "this mode")
    wide, dtype = _matrices(a, False)
    rows, columns = wide.shape[-2:]
    count = rows if mode == "complete" else min(rows, columns)
    failure = "Incorrect argument found while performing QR factorization"
    if under_gradient():
        if mode == "complete":  # columns of zeros add no reflection
            wide = np.concatenate([wide, np.zeros(wide.shape[:-1] + (max(rows - columns, 0),), wide.dtype)], -1)
        q, packed = _factors("qr_reduced", failure, wide, dtype, 2)
        r = _narrowed(np.triu(window(packed, packed.shape[:-2] + (count, columns), (0,) * packed.ndim)), dtype)
        return r if mode == "r" else _linalg.QRResult(_narrowed(q, dtype), r)
    packed = np.asarray(a).astype(wide.dtype)
    scales = _output(packed, (min(rows, columns),), wide.dtype)
    call_ufunc(_umath_linalg.qr_r_raw, failure, packed, scales)  # which overwrites its input too
    r = np.triu(packed[..., :count, :])
    if mode == "r":
        return _narrowed(r, dtype)
    q = _output(packed, (rows, count), wide.dtype)
    if count > columns:
        call_ufunc(_umath_linalg.qr_complete, failure, packed, scales, q)
    else:
        call_ufunc(_umath_linalg.qr_reduced, failure, packed, scales, q)
    return _linalg.QRResult(_narrowed(q, dtype), _narrowed(r, dtype))


def _least_squares(a: Any, b: Any, cutoff: Any, factors: Any) -> Any:
    """What LAPACK does, in steps that have derivatives. It takes the precision for a cutoff outside 0 to 1."""
    left, values, right = factors
    kept = values > values[0] * (cutoff if 0 < cutoff < 1 else np.finfo(np.float64).epsneg)
    x = right.T.conj() @ (np.where(kept, 1 / np.where(kept, values, 1), 0)[:, None] * (left.T.conj() @ b))
    misses = b - a @ x
    return x, (misses * misses.conj()).real.sum(0), np.asarray(kept.sum(), np.intc), values


@overload(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    b = np.asarray(b)
    a, dtype = _matrices(a, False, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise LinAlgError("Incompatible dimensions")
    guard((a.size > 0) & (b.size > 0), Reason.EMPTY)
    (rows, columns), targets = a.shape, (b if b.ndim == 2 else b[:, None]).astype(a.dtype, copy=False)
    cutoff = np.finfo(np.float64).eps * max(rows, columns) if rcond is None else np.float64(rcond)
    failure = "SVD did not converge in Linear Least Squares"
    if under_gradient():
        x, residuals, rank, values = _least_squares(a, targets, cutoff, _factors("svd_s", failure, a, dtype, 3))
    else:
        x, residuals = np.empty((columns, targets.shape[1]), a.dtype), np.empty(targets.shape[1])
        rank, values = np.empty((), np.intc), np.empty(min(rows, columns))
        call_ufunc(_umath_linalg.lstsq, failure, a, targets, cutoff, x, residuals, rank, values)
    determined = rows > columns and at(rank, ()) == columns
    residuals = residuals[: len(residuals) if determined else 0].astype(_real(dtype))
    return (x if b.ndim == 2 else x[:, 0]).astype(dtype), residuals, at(rank, ()), _narrowed(values, _real(dtype))

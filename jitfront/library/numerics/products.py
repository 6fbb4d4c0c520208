"""Matrix products: NumPy's own BLAS for large matrices, and kernels, which fuse, for the rest."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays.conversion import delivered
from jitfront.library.arrays.operands import NUMPY
from jitfront.library.arrays.views import normalized_axes, normalized_axis
from jitfront.library.numerics.shapes import (
    check_out,
    gufunc_order,
    in_order,
    known_at_most,
    known_one,
    likely_above,
    stacked,
)
from jitfront.library.primitives import (
    at,
    cast,
    common_shape,
    constant,
    each_index,
    fixed_items,
    guard,
    is_computed,
    is_constant,
    known_aligned,
    others,
    picked,
    product,
    reduce_over,
    run_gufunc,
    scalar_if_0d,
    statically_known,
    tabulate,
    unsupported,
    upto,
    warns_if,
    weak_or_array,
    with_python,
)
from jitfront.specialise.registry import overload

_SMALL = 512  # multiplications, below which a call to BLAS costs more than it saves
_TINY, _SHORT, _LONG = 4, 16, 8192
_FEW_USES = 8
_DOT_OF_STACKS_WARNS = _OUTER_KEEPS_SCALARS_WEAK = NUMPY >= (2, 6)


def is_small(rows: int, inner: int, columns: int) -> bool:
    """Whether a kernel is known to beat BLAS at this product."""
    if known_one(rows) or known_one(columns) or known_at_most(inner, _TINY):  # the last, as in a rotation of points
        return True
    if known_at_most(rows, _TINY) and known_at_most(columns, _TINY) and not known_at_most(inner, _LONG):
        return True
    return bool(is_constant((rows, inner, columns)) and rows * inner * columns <= _SMALL)


def _is_tiny(rows: int, inner: int, columns: int) -> bool:
    """Decided while running, if the sizes are symbolic. Loops that cannot be unrolled lose to BLAS sooner."""
    if likely_above(rows, _TINY) or likely_above(inner, _TINY) or likely_above(columns, _TINY):
        return False  # BLAS takes any size, and a kernel beside it would only cost compile time
    return max(rows, inner, columns) <= _TINY


def _is_for_blas(a: Any, dtype: Any) -> bool:
    """For its product with a vector. BLAS needs fewer shuffles for complex numbers than a kernel does."""
    if dtype.kind != "c" or a.dtype != dtype or a.ndim > 2 or is_computed(a) or not with_python():
        return False
    if known_at_most(a.shape[0], _SHORT) or known_at_most(a.shape[-1], _SHORT):
        return False
    return bool((statically_known(a.flags.c_contiguous) or statically_known(a.flags.f_contiguous)) and a.size > _SMALL)


def _times_vector(a: Any, vector: Any) -> Any:
    """By BLAS. The result owns its data, so the views that BLAS needs are taken of it."""
    result, rows = np.empty(a.shape[:-1], a.dtype), (None,) * (2 - a.ndim) + (...,)
    run_gufunc("numpy:matmul", result[rows + (None,)], a[rows], vector.astype(a.dtype, copy=False)[:, None])
    return scalar_if_0d(result)


def _check_inner(left: int, right: int) -> None:
    if left != right:
        raise ValueError(f"the operands' inner sizes differ ({left} and {right})")


def _packed(operand: Any, uses: int) -> Any:
    """A strided operand that is read many times is worth a copy. This kind of copy is not fused away."""
    if known_at_most(uses, _FEW_USES) or (is_constant(operand.flags.c_contiguous) and operand.flags.c_contiguous):
        return operand
    copy = np.empty(operand.shape, operand.dtype)
    copy[...] = operand
    return copy


def _multiply(a: Any, b: Any) -> Any:
    dtype, inner = np.result_type(a.dtype, b.dtype), a.shape[-1]
    _check_inner(inner, b.shape[-2 if b.ndim > 1 else 0])
    if dtype == np.float16:  # NumPy rounds only the sums
        return _multiply(a.astype(np.float32), b.astype(np.float32)).astype(dtype)

    if b.ndim == 1 and (a.ndim == 2 or (b.dtype == dtype and not is_computed(b))) and _is_for_blas(a, dtype):
        return _times_vector(a, b)
    if a.ndim == 1 and b.ndim == 2 and _is_for_blas(b, dtype):
        return _times_vector(b.T, a)
    if a.ndim > 1 and (b.ndim == 1 or (b.ndim == 2 and known_one(b.shape[1]))):
        b = _packed(b, product(a.shape[:-1]))
    elif a.ndim == 1 and b.ndim > 1:
        a = _packed(a, b.shape[-1])

    def dot(row: Any, before: Any, after: Any) -> Any:
        return reduce_over(
            np.add, (inner,), lambda k: cast(at(a, row + k), dtype) * cast(at(b, before + k + after), dtype)
        )

    if b.ndim == 1:
        return dot((), (), ()) if a.ndim == 1 else tabulate(a.shape[:-1], lambda i: dot(i, (), ()))
    if a.ndim == 1:
        return tabulate(b.shape[:-2] + b.shape[-1:], lambda i: dot((), i[:-1], i[-1:]))
    if a.ndim > 2 and b.ndim == 2:  # one tall product is faster than a stack of them
        return _multiply(a.reshape(product(a.shape[:-1]), inner), b).reshape(a.shape[:-1] + b.shape[1:])
    stack = common_shape(a.shape[:-2], b.shape[:-2])
    shape = stack + (a.shape[-2], b.shape[-1])
    if dtype.kind not in "fc" or is_small(shape[-2], inner, shape[-1]) or _is_tiny(shape[-2], inner, shape[-1]):
        b = _packed(b, shape[-2]) if b.ndim == 2 and known_at_most(inner, _TINY) else b
        a, b = stacked(a, stack, 2), stacked(b, stack, 2)
        return tabulate(shape, lambda i: dot(i[:-1], i[:-2], i[-1:]))
    left, right = stacked(a.astype(dtype, copy=False), stack, 2), stacked(b.astype(dtype, copy=False), stack, 2)
    result = np.empty(shape, dtype)
    each_index(stack, lambda i: run_gufunc("numpy:matmul", result[i + (...,)], left[i + (...,)], right[i + (...,)]))
    return result


@overload(np.matmul)
def matmul(a: Any, b: Any, /, out: Any = None) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if not a.ndim or not b.ndim:
        raise ValueError("matmul: an operand does not have enough dimensions")
    check_out(out)
    result = _multiply(a, b)
    if max(a.ndim, b.ndim) > 3:
        result = in_order(result, gufunc_order(result.ndim, (2, 2), a, b))
    return delivered(result, out, "same_kind")


@overload(np.linalg.matmul)
def linalg_matmul(a: Any, b: Any, /) -> Any:
    return matmul(a, b)


@overload(operator.imatmul)
def matmul_in_place(a: Any, b: Any, /) -> Any:
    if not isinstance(a, np.ndarray) or np.ndim(b) < 2:
        unsupported(Reason.ARGUMENT_TYPE, "these operands")
    return matmul(a, b, a)


def _factor(x: Any) -> Any:
    a = np.asarray(x)
    if isinstance(x, (list, tuple)):
        guard(a.size > 0, Reason.EMPTY)  # else it has no say in the dtype
    return a


def _scaled(a: Any, b: Any) -> Any:
    """A product with a scalar. NumPy gives a matrix of floats to BLAS, whose result is in C order."""
    result = a * b
    return in_order(result, (0, 1)) if result.ndim == 2 and result.dtype.kind in "fc" else result


@overload(np.dot, np.ndarray.dot)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = _factor(a), _factor(b)
    check_out(out)
    if not a.ndim or not b.ndim:
        result = _scaled(a, b)
    elif a.ndim > 1 and b.ndim > 2:
        warns_if(_DOT_OF_STACKS_WARNS, "numpy.dot with a.ndim >= 2 and b.ndim > 2 is deprecated", DeprecationWarning)
        result = tensordot(a, b, (-1, -2))
    else:
        result = _multiply(a, b)
    if out is not None:
        guard(out.dtype == result.dtype and out.flags.c_contiguous and known_aligned(out), Reason.LAYOUT)
    return delivered(result, out)


def _summed_axes(axes: Any, rank: int) -> Any:
    listed = (axes,) if isinstance(axes, (int, np.integer)) else fixed_items(axes)
    if listed is None:
        unsupported(Reason.OPTION, "these axes")
    for axis in listed:
        guard(-rank <= axis < rank, Reason.OUT_OF_RANGE)  # the class of the error depends on the other axes
    return normalized_axes(listed, rank)


@overload(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if isinstance(axes, (int, np.integer)):
        count = constant(operator.index(axes), "the number of axes")
        if not 0 <= count <= min(a.ndim, b.ndim):
            unsupported(Reason.ARGUMENT_SHAPE, "this number of axes")
        of_a, of_b = upto(a.ndim)[a.ndim - count :], upto(count)
    else:
        of_a, of_b = axes
        of_a, of_b = _summed_axes(of_a, a.ndim), _summed_axes(of_b, b.ndim)
    if picked(a.shape, of_a) != picked(b.shape, of_b):
        raise ValueError("shape-mismatch for sum")
    rows, columns, inner = others(of_a, a.ndim), others(of_b, b.ndim), product(picked(a.shape, of_a))
    left = a.transpose(rows + of_a).reshape(product(picked(a.shape, rows)), inner)
    right = b.transpose(of_b + columns).reshape(inner, product(picked(b.shape, columns)))
    return _multiply(left, right).reshape(picked(a.shape, rows) + picked(b.shape, columns))


@overload(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    a, b = _factor(a), _factor(b)
    if not a.ndim or not b.ndim:
        return _scaled(a, b)
    if b.ndim <= 2:
        return _multiply(a, b.T)
    return _multiply(b, a) if a.ndim == 1 else tensordot(a, b, (-1, -1))


@overload(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    return _conjugate_dot(_flat(_factor(a)), _flat(_factor(b)))


def _conjugate_dot(a: Any, b: Any) -> Any:
    if b.dtype == a.dtype and not is_computed(b) and _is_for_blas(a, a.dtype):
        _check_inner(len(a), len(b))
        result = np.empty((), a.dtype)
        run_gufunc("numpy:vecdot", result, a, b)
        return scalar_if_0d(result)
    return _multiply(a.conj(), b)


@overload(np.vecdot, np.linalg.vecdot)
def vecdot(a: Any, b: Any, /, *, axis: Any = -1) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if not a.ndim or not b.ndim:
        raise ValueError("vecdot: an operand does not have enough dimensions")
    a, b = _axis_last(a, axis), _axis_last(b, axis)
    _check_inner(a.shape[-1], b.shape[-1])
    if a.ndim == b.ndim == 1 and a.dtype.kind == "c":
        return _conjugate_dot(a, b)
    terms = a.conj() * b
    return terms.sum(-1, terms.dtype)


def _axis_last(a: Any, axis: Any) -> Any:
    return np.moveaxis(a, normalized_axis(axis, a.ndim), -1)


def _flat(a: Any) -> Any:
    return np.asarray(a).reshape(-1)


@overload(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return np.multiply(_flat(a)[:, None], _flat(b)[None, :], out=out)


@overload(np.ufunc.outer)
def ufunc_outer(ufunc: Any, a: Any, b: Any, /) -> Any:
    if ufunc.nin != 2 or ufunc.signature is not None:
        unsupported(Reason.ARGUMENT_TYPE, "a ufunc that does not take two numbers")
    a, b = (weak_or_array(a), weak_or_array(b)) if _OUTER_KEEPS_SCALARS_WEAK else (np.asarray(a), np.asarray(b))
    return ufunc(a[(...,) + (None,) * np.ndim(b)] if np.ndim(a) else a, b)


@overload(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if not a.ndim or not b.ndim:
        unsupported(Reason.ARGUMENT_SHAPE, "a scalar")
    a, b = a[(None,) * (b.ndim - a.ndim)], b[(None,) * (a.ndim - b.ndim)]
    blocks = a[(slice(None), None) * a.ndim] * b[(None, slice(None)) * a.ndim]
    return blocks.reshape(tuple([m * n for m, n in zip(a.shape, b.shape)]))


@overload(np.cross)
def cross(a: Any, b: Any, *, axis: Any = None) -> Any:
    a, b, axis = np.asarray(a), np.asarray(b), -1 if axis is None else axis
    if not a.ndim or not b.ndim or np.result_type(a.dtype, b.dtype).kind == "b":
        unsupported(Reason.ARGUMENT_SHAPE, "scalars or booleans")
    a, b = _axis_last(a, axis), _axis_last(b, axis)
    guard((a.shape[-1] == 3) & (b.shape[-1] == 3), Reason.SHAPES)  # versions of NumPy differ on plane vectors
    stack = common_shape(a.shape[:-1], b.shape[:-1])
    result = np.empty(stack + (3,), np.result_type(a.dtype, b.dtype))
    for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        result[..., i] = a[..., j] * b[..., k] - a[..., k] * b[..., j]
    return result if normalized_axis(axis, result.ndim) == len(stack) else np.moveaxis(result, -1, axis)


@overload(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    a = np.asarray(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    if (n := operator.index(n)) == 0:
        result = np.empty_like(a)
        result[...] = np.eye(a.shape[-1], dtype=a.dtype)
        return result
    if a.dtype.kind not in "fc":
        guard(n > 0, Reason.RESULT_TYPE)  # else the result has another dtype
    elif n < 0:
        a, n = np.linalg.inv(a), -n
    while not n & 1:
        a, n = a @ a, n >> 1
    result = a
    while n > 1:
        a, n = a @ a, n >> 1
        if n & 1:
            result = result @ a
    return result


@overload(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    items = fixed_items(arrays)
    if items is None or len(items) < 2:
        unsupported(Reason.SIGNATURE, "this number of arrays")
    if len(items) == 2:
        return dot(items[0], items[1], out)
    chain = tuple([np.asarray(item) for item in items])
    for place, a in enumerate(chain):
        if a.ndim != 2 and (a.ndim != 1 or 0 < place < len(chain) - 1):
            raise np.linalg.LinAlgError(f"{a.ndim}-dimensional array given. Array must be two-dimensional")
        if a.dtype != chain[0].dtype or out is not None:  # the order of the products would decide their precision
            unsupported(Reason.ARGUMENT_TYPE, "several dtypes, or `out`")
    return _chained(chain)


def _chained(chain: Any) -> Any:
    """Contract the longest inner axis first. Where sizes are symbolic, start from a vector at either end."""
    if len(chain) == 1:
        return chain[0]
    inners = tuple([a.shape[0] for a in chain[1:]])
    place = len(inners) - 1 if chain[-1].ndim == 1 else 0
    if is_constant(inners) and chain[0].ndim == chain[-1].ndim == 2:
        place = inners.index(max(inners))
    return _chained(chain[:place] + (_multiply(chain[place], chain[place + 1]),) + chain[place + 2 :])

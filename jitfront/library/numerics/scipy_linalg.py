"""The everyday functions of `scipy.linalg`, by those of NumPy, which have derivatives. Elsewhere SciPy's own run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.primitives import constant, unsupported
from jitfront.specialise import calls
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.naming import unsupported_call
from jitfront.specialise.registry import rule
from jitfront.specialise.values import Abstract, Const


@rule(calls.call_scipy_linalg)
def call_scipy_linalg(ctx: Context, function: Const, /, *arguments: Abstract, **keywords: Abstract) -> Abstract:
    if (name := function.value.__name__) not in _FUNCTIONS:
        raise Unsupported(unsupported_call(function.value))
    return ctx.call(Const(_FUNCTIONS[name]), *arguments, **keywords)


def _checked(a: Any, check_finite: Any, ranks: Any = (2,)) -> Any:
    a = np.asarray(a)
    if a.ndim not in ranks or a.dtype.char not in "lfdFD":
        unsupported(Reason.ARGUMENT_SHAPE, "a stack of matrices, or elements that LAPACK does not take")
    if check_finite and not np.isfinite(a).all():
        raise ValueError("array must not contain infs or NaNs")
    return a


def _substituted(a: Any, b: Any, lower: bool) -> Any:
    """The solution for one triangle of `a`. For many columns, LAPACK's speed makes up for a needless factorisation."""
    if a.shape != (len(b), len(b)):
        raise ValueError("expected a square matrix with as many rows as the right-hand side")
    if b.ndim == 2:
        return np.linalg.solve(np.tril(a) if lower else np.triu(a), b)
    if (np.diagonal(a) == 0).any():
        raise np.linalg.LinAlgError("singular matrix")
    x = np.zeros(len(b), np.result_type(a.dtype, b.dtype, np.float32))
    rows, targets, found = (a, b, x) if lower else (a[::-1, ::-1], b[::-1], x[::-1])
    for k in range(len(b)):
        found[k] = (targets[k] - (rows[k, :k] * found[:k]).sum()) / rows[k, k]
    return x


def _cholesky(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return np.linalg.cholesky(_checked(a, check_finite), upper=not lower)


def _cho_factor(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return _cholesky(a, lower, overwrite_a, check_finite), lower


def _cho_solve(c_and_lower: Any, b: Any, overwrite_b: Any = False, check_finite: Any = True) -> Any:
    factor = _checked(c_and_lower[0], check_finite)
    lower = factor if constant(c_and_lower[1], "lower") else factor.T.conj()
    return _substituted(lower.T.conj(), _substituted(lower, _checked(b, check_finite, (1, 2)), True), False)


def _solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    a = _checked(a, check_finite)
    if constant(trans, "trans") not in (0, 1, 2, "N", "T", "C"):
        unsupported(Reason.OPTION, "this `trans`")
    a = np.where(np.eye(len(a), dtype=bool), 1, a) if unit_diagonal else a
    a = a if trans in (0, "N") else a.T if trans in (1, "T") else a.T.conj()
    return _substituted(a, _checked(b, check_finite, (1, 2)), bool(constant(lower, "lower")) == (trans in (0, "N")))


def _solve(a: Any, b: Any, lower: Any = False, *, check_finite: Any = True, assume_a: Any = None) -> Any:
    if assume_a in ("pos", "positive definite"):
        return _cho_solve(_cho_factor(a, lower, False, check_finite), b, False, check_finite)
    if assume_a not in (None, "gen", "general"):
        unsupported(Reason.OPTION, "this `assume_a`")
    return np.linalg.solve(_checked(a, check_finite), _checked(b, check_finite, (1, 2)))


def _inv(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return np.linalg.inv(_checked(a, check_finite))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    function.__name__[1:]: function
    for function in (_cholesky, _cho_factor, _cho_solve, _solve_triangular, _solve, _inv)
}

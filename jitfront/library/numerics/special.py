"""`scipy.special`. SciPy is never imported: its functions are known by their names."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.graph import Value
from jitfront.ir.outcome import special_errors_wanted
from jitfront.ir.terms import given
from jitfront.ir.types import F64
from jitfront.library.arrays.foreign_ufuncs import apply_foreign
from jitfront.library.arrays.operands import elementwise
from jitfront.library.numerics.special_formulas import FUSED, IN_OWN_PRECISION, ON_DEMAND
from jitfront.library.primitives import (
    constant,
    differentiated_as,
    guard_if_possible,
    is_constant,
    require_type,
    scalar_if_0d,
    unsupported,
    weak_or_array,
)
from jitfront.specialise import calls
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.assumptions import any_changed
from jitfront.specialise.context import Context, has_python, is_final
from jitfront.specialise.guards import EntryGuard, Expects
from jitfront.specialise.naming import unsupported_call
from jitfront.specialise.raising import under_handler
from jitfront.specialise.registry import intrinsic, rule
from jitfront.specialise.side_exits import can_exit, exit_unless
from jitfront.specialise.state import EVERYTHING, overriding
from jitfront.specialise.values import Abstract, Array, Const, as_scalar, lift


@rule(calls.call_special)
def call_special(ctx: Context, function: Const, /, *arguments: Abstract, **keywords: Abstract) -> Abstract:
    name = function.value.__name__
    if not isinstance(ufunc := function.value, np.ufunc):
        if name not in _FUNCTIONS:
            raise Unsupported(unsupported_call(function.value))
        return ctx.call(Const(_FUNCTIONS[name]), *arguments, **keywords)
    formula = FUSED.get(name) or (None if is_final(ctx) else ON_DEMAND.get(name))
    if formula is None or (has_python(ctx) and not _may_replace_loop(ctx, arguments)):
        return apply_foreign(ctx, ufunc, arguments, keywords)

    def compute(*operands: Value) -> Value:
        b, own = ctx.b, operands[0].scalar_type
        type = own if name in IN_OWN_PRECISION else F64
        return b.cast(formula(*(given(b.cast(x, type)) for x in operands)).build(b, type), own)

    with overriding(ctx.b, checks=None):  # SciPy gives none of NumPy's warnings
        return apply_foreign(ctx, ufunc, arguments, keywords, compute)


def _may_replace_loop(ctx: Context, arguments: Sequence[Abstract]) -> bool:
    """A formula reports no errors, so SciPy must be ignoring them. To ask costs as much as one call of a ufunc."""
    is_repeated = any(position.activation.open_loops for position in ctx.position.chain())
    are_numbers = all(map(as_scalar, arguments)) and not under_handler(ctx)
    if are_numbers and not is_repeated:
        return False
    if not any_changed(ctx, EVERYTHING):
        entry, wanted = ctx.entry, special_errors_wanted()
        asked = entry.recall(ops.SpecialErrorsWanted) or entry.test(ops.SpecialErrorsWanted())
        entry.remember(ops.SpecialErrorsWanted, asked)
        expected = EntryGuard(Expects.SPECIAL_ERRORS, None, "heeds" if wanted else "ignores")
        entry.guard(asked if wanted else entry.invert(asked), expected)
        return not wanted
    if are_numbers or not can_exit(ctx):
        return False
    exit_unless(ctx, ctx.b.invert(ctx.b.test(ops.SpecialErrorsWanted())), Reason.WARNING)
    return True


@intrinsic
def _ufunc(ctx: Context, name: Const, *arguments: Abstract) -> Abstract:
    ufunc = vars(sys.modules["scipy.special._ufuncs"])[name.value]
    return ctx.call(Const(calls.call_special), Const(ufunc), *arguments)


@intrinsic
def _trigamma(ctx: Context, x: Array) -> Abstract:
    """In float64, and by a formula where `digamma` has one."""
    if is_final(ctx):
        return ctx.call(Const(_ufunc), Const("_zeta"), lift(np.float64(2)), x)
    return elementwise(ctx, [x], [F64, F64], lambda value: ctx.b.apply("polygamma1", value))


def _real(x: Any) -> Any:
    x = np.asarray(x)
    if x.dtype.kind not in "biuf":
        unsupported(Reason.ARGUMENT_TYPE, "elements that are not real")
    return x


def _fixed(shift: Any) -> Any:
    """The result does not depend on it, so its derivatives would only cancel."""
    return differentiated_as(shift, 0.0) if shift.dtype.kind == "f" else shift


def _finite(top: Any) -> Any:
    return _fixed(np.where(np.isfinite(top), top, 0))


def _softmax(x: Any, axis: Any = None) -> Any:
    x = _real(x)
    weights = np.exp(x - _fixed(np.max(x, axis, keepdims=True)))
    return weights / np.sum(weights, axis, keepdims=True)


def _log_softmax(x: Any, axis: Any = None) -> Any:
    x = _real(x)
    shifted = x - _finite(np.max(x, axis, keepdims=True))
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


def _logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: Any = False) -> Any:
    """The largest terms are summed apart, so that the others count even where they are far below 1."""
    dtype = np.result_type(weak_or_array(a), 1.0 if b is None else weak_or_array(b), 1.0)
    a = np.atleast_1d(_real(a)).astype(dtype, copy=False)
    if b is not None:
        a, b = np.broadcast_arrays(a, _real(b).astype(dtype, copy=False))
    shift = _finite(np.max(a if b is None else np.where(b == 0, -np.inf, a), axis, keepdims=True, initial=-np.inf))
    gaps = a - shift
    is_top = gaps == 0
    if b is None:
        rest = np.sum(np.exp(gaps) - is_top, axis, keepdims=True)
        excess = rest + (np.sum(is_top, axis, dtype, keepdims=True) - 1)
        total, result = excess + 1, np.log1p(excess) + shift
    else:
        terms = np.exp(gaps) - is_top
        rest = np.sum(b * np.where((b == 0) & ~np.isfinite(terms), 0, terms), axis, keepdims=True)
        tops = np.sum(b * is_top, axis, keepdims=True)
        total, is_minor = tops + rest, np.abs(rest) < np.abs(tops)
        major = np.where(is_minor, tops, total)
        result = np.log1p(np.where(is_minor, rest / tops, 0)) + np.log(np.abs(major) if return_sign else major) + shift
    if not constant(return_sign, "return_sign"):
        return _reduced(result, axis, keepdims)
    guard_if_possible(a.size > 0, Reason.SHAPES)
    return _reduced(result, axis, keepdims), _reduced(np.sign(total), axis, keepdims)


def _reduced(kept: Any, axis: Any, keepdims: Any) -> Any:
    if constant(keepdims, "keepdims"):
        return kept
    return kept[(0,) * kept.ndim] if axis is None else scalar_if_0d(np.squeeze(kept, axis))


def _softplus(x: Any) -> Any:
    return np.logaddexp(0, x)


def _polygamma(n: Any, x: Any) -> Any:
    order, x = _real(n), _real(x)
    if is_constant(n) and n in (0, 1) and type(n) is int:
        return np.asarray(_ufunc("psi", x) if n == 0 else _trigamma(x), np.float64)
    usual = (-1.0) ** (order + 1) * _ufunc("gamma", order + 1.0) * _ufunc("_zeta", order + 1, x)
    return np.where(order == 0, _ufunc("psi", x), usual)


def _zeta(x: Any, q: Any = None) -> Any:
    return _ufunc("_riemann_zeta", x) if q is None else _ufunc("_zeta", x, q)


def _multigammaln(a: Any, d: Any) -> Any:
    require_type(d, (int, np.integer), "an int")
    a, count = _real(a), int(d)
    if np.any(a <= 0.5 * (count - 1)):
        raise ValueError("condition a > 0.5 * (d-1) not met")
    guard_if_possible(count > 0, Reason.SHAPES)
    steps = (np.arange(count) / 2).astype(np.result_type(a, 1.0))
    return np.sum(_ufunc("gammaln", a[..., None] - steps), -1) + np.float64(
        count * (count - 1) * 0.25 * math.log(math.pi)
    )


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    function.__name__[1:]: function
    for function in (_softmax, _log_softmax, _logsumexp, _softplus, _polygamma, _zeta, _multigammaln)
}

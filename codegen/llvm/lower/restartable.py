"""Whether a call of a graph may be tried with quick code, and started again. See `codegen/trial.py`."""

from __future__ import annotations

from jitfront.ir import ops
from jitfront.ir.analysis.alias import AliasAnalysis
from jitfront.ir.graph import Constant, Effect, Op, Region
from jitfront.ir.types import F16

# These only compute with a NaN and compare it. Others, such as a sampler, also have state.
_PLAIN_UFUNCS = (
    "numpy:matmul",
    "numpy:vecdot",
    "numpy.fft.",
    *(f"numpy.linalg._umath_linalg:{name}" for name in ("cholesky", "det", "inv", "solve")),
)
_PLAIN_COMPLEX = frozenset(
    "add subtract multiply divide negative conjugate absolute real imag equal not_equal isnan isinf isfinite".split()
)


def is_restartable(region: Region, aliases: AliasAnalysis) -> bool:
    """A call to Python on the way to a side exit is no obstacle, since `ends_trial` says to stop there."""
    for op in region.ops:
        # An error that a signal handler raised would be lost, and quick code runs out of stack sooner.
        if isinstance(op, (ops.TryBegin, ops.StackIsLow)) or _may_show_sign_of_nan(op):
            return False
        if op.effect is Effect.WRITES and aliases.writes[op] & aliases.from_python:
            return False
        if ends_trial(op) and (region is aliases.region or not isinstance(region.ops[-1], ops.Failure)):
            return False
        if op.region is not None and not is_restartable(op.region, aliases):
            return False
    return True


def ends_trial(op: Op) -> bool:
    return isinstance(op, ops.Change) or (isinstance(op, ops.Pycall) and not op.local)


def _may_show_sign_of_nan(op: Op) -> bool:
    if isinstance(op, ops.DirectCall):  # as of `struct.pack`
        return True
    if isinstance(op, ops.Gufunc):
        return not op.ufunc.startswith(_PLAIN_UFUNCS)
    if isinstance(op, ops.Reinterpret):  # a trial finds no NaN in a record, or behind another dtype
        return True
    if isinstance(op, (ops.Bitcast, ops.Cast)):
        source, type = op.value.scalar_type, op.result.scalar_type
        return type is F16 or (isinstance(op, ops.Bitcast) and "f" in (source.kind, type.kind))
    if not isinstance(op, ops.Elementwise):
        return False
    if op.left.scalar_type.kind == "c":
        return op.function not in _PLAIN_COMPLEX
    if op.function not in ("signbit", "copysign"):
        return False
    sign = op.inputs[-1]
    cast = sign.made_by(ops.Cast)
    return not (isinstance(sign, Constant) or (cast and cast.value.scalar_type.kind in "biu"))

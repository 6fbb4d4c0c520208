"""Loop predication: finds the checks that pass throughout a strip of iterations if they pass at both its ends.

A strip whose ends pass runs a copy of the loop without them, which LLVM can vectorise. Any other strip runs the loop
as it is, so a check never fails early.
"""

from __future__ import annotations

import enum
from typing import Final

from jitfront.codegen.llvm.lower.text import invariant_memory
from jitfront.ir import ops, ranges
from jitfront.ir.graph import Effect, Op, Region
from jitfront.ir.structure import needed_for
from jitfront.ir.types import BOOL, I64
from jitfront.records import NamedTuple

_LINEAR = ("add", "subtract", "multiply", "negative")
_OVERFLOWS: Final = ("add_overflows", "subtract_overflows", "multiply_overflows")
_LOGIC = ("invert", "bitwise_and", "bitwise_or")
# These assume nothing of their operands, so they can run ahead of the checks before them.
_HARMLESS = (*ranges.ORDERS, *_LINEAR, *_OVERFLOWS, *_LOGIC, "equal", "not_equal", "minimum", "maximum")
_VECTORISABLE = (ops.Load, ops.Store, ops.Block, ops.If, ops.Jump)


class _Trend(enum.Flag):
    """How a value may change from one iteration to the next."""

    UNKNOWN = 0
    LINEAR = enum.auto()  # an integer, which does not wrap
    TRUE_BETWEEN = enum.auto()  # a condition that holds between any two iterations on which it holds
    FALSE_BETWEEN = enum.auto()
    FIXED = enum.auto()


_FIXED = _Trend.LINEAR | _Trend.TRUE_BETWEEN | _Trend.FALSE_BETWEEN | _Trend.FIXED


class Hoisted(NamedTuple):
    checks: list[ops.If]
    steps: list[Op]  # compute their conditions from the index and what is defined outside the loop


def hoist_checks(region: Region) -> Hoisted | None:
    """None if the loop would not be fit for vectors even without the checks that can be hoisted."""
    inside = list(region.walk())
    trends = dict.fromkeys([*region.arguments, *(value for op in inside for value in op.results)], _Trend.UNKNOWN)
    trends[region.arguments[0]] = _Trend.LINEAR
    checks: list[ops.If] = []
    regions, invariant = {region}, set[Op](invariant_memory(region))
    overflow_tests: set[tuple[object, ...]] = set()

    def visit(current: Region) -> bool:
        for op in current.ops:
            if isinstance(op, ops.If) and isinstance(op.body.ops[-1], ops.Failure):
                if _Trend.FALSE_BETWEEN not in trends.get(op.condition, _FIXED):
                    return False
                checks.append(op)
                if test := ops.computing(op.condition, *_OVERFLOWS):
                    overflow_tests.add((test.function.removesuffix("_overflows"), *test.inputs))
            elif op in invariant:
                trends[op.result] = _FIXED
            elif isinstance(op, (ops.Select, ops.Dim)):
                is_fixed = all(trends.get(value, _FIXED) == _FIXED for value in op.operands)
                trends[op.result] = _FIXED if is_fixed else _Trend.UNKNOWN
            elif isinstance(op, ops.Elementwise) and op.function in _HARMLESS:
                tested = (op.function, *op.inputs) in overflow_tests
                trends[op.result] = _trend(op, [trends.get(value, _FIXED) for value in op.inputs], tested)
            elif not isinstance(op, _VECTORISABLE) and op.effect is not Effect.PURE:
                return False
            elif op.target is not None and op.target not in regions:
                return False
            elif op.region is not None:
                regions.add(op.region)
                if not visit(op.region):
                    return False
        return True

    return Hoisted(checks, needed_for((check.condition for check in checks), inside)) if visit(region) else None


def _trend(op: ops.Elementwise, operands: list[_Trend], cannot_wrap: bool) -> _Trend:
    type, shared = op.left.type, operands[0] & operands[-1]
    if all(trend == _FIXED for trend in operands):
        return _FIXED
    if type is BOOL and op.function in _LOGIC:
        if op.function != "invert":
            return shared & (_Trend.TRUE_BETWEEN if op.function == "bitwise_and" else _Trend.FALSE_BETWEEN)
        opposites = {_Trend.TRUE_BETWEEN: _Trend.FALSE_BETWEEN, _Trend.FALSE_BETWEEN: _Trend.TRUE_BETWEEN}
        return opposites.get(shared, shared)
    if (
        type is not I64
        or _Trend.LINEAR not in shared
        or (op.function.startswith("multiply") and _FIXED not in operands)
    ):
        return _Trend.UNKNOWN
    if op.function in ranges.ORDERS:
        return _Trend.TRUE_BETWEEN | _Trend.FALSE_BETWEEN
    if op.function in _OVERFLOWS:
        return _Trend.FALSE_BETWEEN
    if op.function in _LINEAR and (bounds := ranges.exact_bounds(op.function, op.inputs)):
        if cannot_wrap or op.result.affine is not None or ranges.fits(bounds):
            return _Trend.LINEAR
    return _Trend.UNKNOWN

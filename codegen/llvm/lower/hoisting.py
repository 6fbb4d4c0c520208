"""Finds the checks of a `for` that pass on every turn of a strip if they pass on its first and last.

A strip whose ends pass runs a copy of the loop without them, which LLVM can vectorise. Any other strip runs the loop
as it is, so a check never fails early.
"""

from __future__ import annotations

import enum

from jitfront.ir import ranges
from jitfront.ir.graph import Op, Region, Value
from jitfront.ir.ops import OPS, Effect
from jitfront.ir.records import dataclass
from jitfront.ir.types import BOOL, I64

_ORDERS = ("less", "less_equal", "greater", "greater_equal")
_LINEAR = ("add", "subtract", "multiply", "negative")
_OVERFLOWS = ("add_overflows", "subtract_overflows", "multiply_overflows")
_LOGIC = ("invert", "bitwise_and", "bitwise_or")
# These assume nothing of their operands, so they can run ahead of the checks before them.
_HARMLESS = (*_ORDERS, *_LINEAR, *_OVERFLOWS, *_LOGIC, "equal", "not_equal", "minimum", "maximum", "select", "dim")
_VECTORISABLE = ("load", "store", "block", "if", "break", "continue")


class _Course(enum.Flag):
    """How a value may change from turn to turn."""

    UNKNOWN = 0
    LINEAR = enum.auto()  # an integer, which does not wrap
    TRUE_BETWEEN = enum.auto()  # a condition that holds between any two turns on which it holds
    FALSE_BETWEEN = enum.auto()
    FIXED = enum.auto()


_FIXED = _Course.LINEAR | _Course.TRUE_BETWEEN | _Course.FALSE_BETWEEN | _Course.FIXED


@dataclass(frozen=True)
class Hoisted:
    checks: list[Op]  # each an `if`
    steps: list[Op]  # compute their conditions from the index and what is defined outside the loop


def hoist_checks(region: Region) -> Hoisted | None:
    """None if the loop would not be fit for vectors even without the checks that can be hoisted."""
    inside = list(region.walk())
    courses = dict.fromkeys([*region.arguments, *(value for op in inside for value in op.results)], _Course.UNKNOWN)
    courses[region.arguments[0]] = _Course.LINEAR
    checks: list[Op] = []
    regions = {region}
    overflow_tests: set[tuple[object, ...]] = set()

    def visit(ops: list[Op]) -> bool:
        for op in ops:
            if op.name == "if" and op.region is not None and op.region.ops[-1].name in ("raise", "exit"):
                if _Course.FALSE_BETWEEN not in courses.get(op.operands[0], _FIXED):
                    return False
                checks.append(op)
                if test := op.operands[0].made_by(*_OVERFLOWS):
                    overflow_tests.add((test.name.removesuffix("_overflows"), *test.operands))
            elif op.name in _HARMLESS:
                tested = (op.name, *op.operands) in overflow_tests
                courses[op.result] = _course(op, [courses.get(value, _FIXED) for value in op.operands], tested)
            elif op.name not in _VECTORISABLE and OPS[op.name].effect is not Effect.PURE:
                return False
            elif op.target is not None and op.target not in regions:
                return False
            elif op.region is not None:
                regions.add(op.region)
                if not visit(op.region.ops):
                    return False
        return True

    if not visit(region.ops):
        return None
    needed: set[Value] = {check.operands[0] for check in checks}
    steps = []
    for op in reversed(inside):
        if not needed.isdisjoint(op.results):
            steps.append(op)
            needed.update(op.operands)
    return Hoisted(checks, steps[::-1])


def _course(op: Op, operands: list[_Course], cannot_wrap: bool) -> _Course:
    type, shared = op.operands[0].type, operands[0] & operands[-1]
    if all(course == _FIXED for course in operands):
        return _FIXED
    if type is BOOL and op.name in _LOGIC:
        if op.name != "invert":
            return shared & (_Course.TRUE_BETWEEN if op.name == "bitwise_and" else _Course.FALSE_BETWEEN)
        opposites = {_Course.TRUE_BETWEEN: _Course.FALSE_BETWEEN, _Course.FALSE_BETWEEN: _Course.TRUE_BETWEEN}
        return opposites.get(shared, shared)
    if type is not I64 or _Course.LINEAR not in shared or (op.name.startswith("multiply") and _FIXED not in operands):
        return _Course.UNKNOWN
    if op.name in _ORDERS:
        return _Course.TRUE_BETWEEN | _Course.FALSE_BETWEEN
    if op.name in _OVERFLOWS:
        return _Course.FALSE_BETWEEN
    if op.name in _LINEAR and (bounds := ranges.exact_bounds(op.name, op.operands)):
        if cannot_wrap or op.result.affine is not None or ranges.fits(bounds):
            return _Course.LINEAR
    return _Course.UNKNOWN

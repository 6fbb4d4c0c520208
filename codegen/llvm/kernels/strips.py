"""Decides whether a kernel does a strip of its last axis for all rows, before the next strip."""

from __future__ import annotations

from jitfront.codegen.llvm.emit import Val, integer
from jitfront.codegen.llvm.kernels.plan import region_of
from jitfront.codegen.llvm.kernels.schedule import JAM, LONG, Motion, Schedule
from jitfront.codegen.llvm.kernels.words import ZERO

_COLUMNS = 64  # that a transposing kernel walks down side by side
_FIRST_CACHE, _SECOND_CACHE = 1 << 15, 1 << 19  # bytes


def strip_width(schedule: Schedule) -> Val | None:
    """It is computed at the launch."""
    plan = schedule.plan
    if plan.destination is None or len(plan.axes[plan.kernel]) < 2:
        return None
    return _rows_in_cache(schedule) if plan.reduces else integer(_COLUMNS) if _transposes(schedule) else None


def _transposes(schedule: Schedule) -> bool:
    """Whether a load walks down long columns, whose cache lines the next rows of the result will want."""
    plan, (*outer, last) = schedule.plan, schedule.plan.axes[schedule.plan.kernel]
    strided = (load for load in plan.loads.values() if schedule.motion(load, last) is Motion.STRIDED)
    return plan.most[last] > LONG and any(
        last not in x.along_rows and x.along_rows.intersection(outer) for x in strided
    )


def _rows_in_cache(schedule: Schedule) -> Val | None:
    """Where each row of the result reduces every row of one large array, as many of those as the cache holds."""
    plan, (*_, outer, last) = schedule.plan, schedule.plan.axes[schedule.plan.kernel]
    if last in schedule.vectors or schedule.reduces_before(last):
        return None
    words, row, most = plan.words, ZERO, 0
    for reduce in plan.reduces:
        for load in filter(plan.loads.__contains__, region_of(reduce).ops):
            if plan.needs[load.result] & {outer, last} == {last}:
                itemsize = plan.loads[load].element.itemsize
                row = words.add(row, words.product([itemsize, *(plan.size[axis] for axis in plan.axes[reduce])]))
                most += itemsize * schedule.most_elements(reduce) * plan.most[last]
    if most <= _SECOND_CACHE:
        return None
    # The other operand is then read once per strip, which is no gain if it is the larger.
    pays, whole = words.at_most(plan.size[outer], plan.size[last]), plan.size[last]
    width = words.select(pays, words.multiply(words.divide_up(_FIRST_CACHE // JAM, words.maximum(row, 1)), JAM), whole)
    return None if width == whole else width

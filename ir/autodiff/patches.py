"""Turns the additions that a stencil makes to shifted blocks of one adjoint into one pass that gathers them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from jitfront.ir.arrays import ArrayBuilder, Body
from jitfront.ir.builder import Operand, constant
from jitfront.ir.graph import Value
from jitfront.ir.ranges import ZERO, difference
from jitfront.records import NamedTuple

_MOST_PATCHES = 32  # in one kernel
_LEAST_OVERLAP = 4  # a block is at least this many times as long as it is shifted

_Range = tuple[Operand, Value]  # a start and a size


class Patch(NamedTuple):
    """What is to be added to a block of an array."""

    starts: Sequence[Value]
    sizes: Sequence[Value]
    element: Body


def merged(b: ArrayBuilder, patches: Sequence[Patch]) -> list[Patch]:
    """Patches with the same sum, of which those from one group of shifted blocks do not overlap."""
    groups: list[list[tuple[Patch, list[int]]]] = []
    for patch in patches:
        for group in groups:
            if len(group) < _MOST_PATCHES and (shifts := _shifts(patch, group[0][0])) is not None:
                group.append((patch, shifts))
                break
        else:
            groups.append([(patch, [0] * len(patch.sizes))])
    return [part for group in groups for part in _gathered(b, group)]


def _shifts(patch: Patch, first: Patch) -> list[int] | None:
    shifts = [difference(a, b) for a, b in zip(patch.starts, first.starts)]
    for shift, size, other in zip(shifts, patch.sizes, first.sizes):
        if shift.terms or difference(size, other) != ZERO or _LEAST_OVERLAP * abs(shift.constant) > size.high:
            return None
    return [shift.constant for shift in shifts]


def _gathered(b: ArrayBuilder, group: list[tuple[Patch, list[int]]]) -> Iterator[Patch]:
    """The inside, where all blocks overlap, and then the rim on each side, where an index has to be tested."""
    first, by_axis = group[0][0], list(zip(*(shifts for _, shifts in group)))
    lowest, spans = [min(x) for x in by_axis], [max(x) - min(x) for x in by_axis]

    def addend(patch: Patch, shifts: list[int], at: list[Value], tested: int) -> Value:
        """What one patch adds, or 0 outside it. Along the axes before `tested`, the indices are known to be inside."""
        indices, inside = [], []
        for axis, (index, size, shift, low, span) in enumerate(zip(at, first.sizes, shifts, lowest, spans)):
            index, last = b.subtract(index, shift - low), b.subtract(size, 1)
            if axis >= tested and shift > low:
                inside.append(b.at_least(index, 0))
            if axis >= tested and shift - low < span:
                inside.append(b.at_most(index, last))
                index = b.minimum(index, last)
            indices.append(b.maximum(index, 0) if axis >= tested and shift > low else index)
        value = patch.element(indices)
        return b.select(b.all(*inside), value, constant(0, value.scalar_type))

    def part(ranges: list[_Range], tested: int) -> Patch:
        def element(at: list[Value]) -> Value:
            at = [b.add(index, start) for index, (start, _) in zip(at, ranges)]
            return functools.reduce(b.add, (addend(*member, at, tested) for member in group))

        starts = [b.add(b.add(start, low), own) for start, low, (own, _) in zip(first.starts, lowest, ranges)]
        return Patch(starts, [size for _, size in ranges], element)

    def unless_empty(size: Value, length: Operand) -> Value:
        return b.select(b.greater(size, 0), length, 0)

    inner: list[_Range] = [(s, b.maximum(b.subtract(n, s), 0)) for n, s in zip(first.sizes, spans)]
    whole: list[_Range] = [(0, unless_empty(n, b.add(n, s))) for n, s in zip(first.sizes, spans)]
    yield part(inner, len(spans))
    for axis, (size, span) in enumerate(zip(first.sizes, spans)):
        sides: list[_Range] = [
            (0, unless_empty(size, span)),
            (b.maximum(size, span), b.minimum(size, span)),
        ]
        if span:
            yield from (part([*inner[:axis], side, *whole[axis + 1 :]], axis) for side in sides)

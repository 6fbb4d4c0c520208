"""Proves that a later write misses the elements that were read, as in an elimination or `u[t + 1] = f(u[t])`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jitfront.ir.arrays import View
from jitfront.ir.builder import known
from jitfront.ir.graph import Op, Region, Value
from jitfront.ir.ops import KERNELS
from jitfront.ir.ranges import ZERO, Affine, affine
from jitfront.ir.structure import body, kernel_sizes
from jitfront.ir.types import I64, MAX_SIZE

Footprint = Sequence[Affine]
"""An index for each axis of an array. It stands for all values of the loops' and kernels' indices in it."""


class Footprints:
    def __init__(self, region: Region) -> None:
        self._counts: dict[Value, Affine] = {}  # each index is below its count
        self._own: set[Value] = set()  # the indices that were made here, for views
        for op in region.walk():
            if op.name == "for" or op.name in KERNELS:
                counts = op.operands[:1] if op.name == "for" else kernel_sizes(op)
                self._counts.update(zip(body(op).arguments, map(_positive, counts)))

    def of(self, name: Value, array: Value, indices: Sequence[Value] | None) -> Footprint | None:
        """Of one element of the name, or else of all of a view of it."""
        if indices is not None:
            return [affine(index) for index in indices] if _is_itself(array, name) else None
        if not (op := array.made_by("view")) or not _is_itself((view := View.of(op)).base, name):
            return None
        found, at = [affine(start) for start in view.starts], [self._index(_positive(x)) for x in view.sizes]
        for axis, base_axis, step in view.links:
            if known(step) is None:
                return None
            found[base_axis] = found[base_axis].plus(at[axis], known(step))
        return found

    def are_apart(self, first: Footprint, second: Footprint) -> bool:
        gaps = (a.plus(b, -1) for a, b in zip(first, second))
        return any(self._lowest(gap) > 0 or self._lowest(ZERO.plus(gap, -1)) > 0 for gap in gaps)

    def in_a_later_turn(self, footprint: Footprint, loop: Op, is_inside: Callable[[Value], bool]) -> Footprint:
        """The loop's index is larger then, and all else that it computes may be anything."""
        renamed: dict[Value, Affine] = {}
        if loop.name == "for":
            index = body(loop).arguments[0]
            renamed[index] = affine(index).plus(_unknown(1, MAX_SIZE))

        def moved(form: Affine) -> Affine:
            result = Affine({}, form.constant)
            for value, factor in form.terms.items():
                if (
                    value not in renamed
                    and (count := self._counts.get(value))
                    and (is_inside(value) or value in self._own)
                ):
                    renamed[value] = self._index(moved(count))
                elif value not in renamed:
                    renamed[value] = _unknown(value.low, value.high) if is_inside(value) else affine(value)
                result = result.plus(renamed[value], factor)
            return result

        return [moved(form) for form in footprint]

    def _index(self, count: Affine) -> Affine:
        index = _unknown(0, MAX_SIZE)
        self._counts[index.newest()] = count
        self._own.add(index.newest())
        return index

    def _lowest(self, form: Affine) -> int:
        """Innermost first, each index is taken at the end of its range that makes the form least."""
        best = form.bounds()[0]
        while indices := [x for x in form.terms if x in self._counts]:
            index = max(indices, key=lambda x: x.serial)
            end = ZERO if form.terms[index] > 0 else self._counts[index].shifted(-1)
            form = form.plus(end.plus(Affine({index: 1}, 0), -1), form.terms[index])
            best = max(best, form.bounds()[0])
        return best


def _unknown(low: int, high: int) -> Affine:
    value = Value(I64)
    value.low, value.high = low, high
    return affine(value)


def _positive(count: Value) -> Affine:
    """A count, wherever there is an index below it."""
    clamp = count.made_by("maximum")
    return affine(clamp.operands[0] if clamp and known(clamp.operands[1]) == 0 else count)


def _is_itself(array: Value, name: Value) -> bool:
    while array is not name and (op := array.made_by("sized")):
        array = op.operands[0]
    return array is name

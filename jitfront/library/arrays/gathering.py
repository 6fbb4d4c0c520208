"""Index arrays: their checks, and which element each place of the result stands for."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.arrays import ViewLayout
from jitfront.ir.builder import as_value, known
from jitfront.ir.graph import Value
from jitfront.ir.types import I64, c_order
from jitfront.library.arrays.operands import NUMPY, broadcast_shape, element
from jitfront.library.arrays.orders import result_order
from jitfront.library.arrays.overlap import apart_from
from jitfront.library.primitives import nested_loops
from jitfront.records import NamedTuple
from jitfront.specialise.context import Context
from jitfront.specialise.raising import check
from jitfront.specialise.registry import intrinsic
from jitfront.specialise.side_exits import exit_if_possible_unless
from jitfront.specialise.values import Abstract, Array, Const


def from_start(ctx: Context, index: Value, size: Value) -> Value:
    negative = ctx.b.less(index, 0)
    return index if known(negative) is False else ctx.b.select(negative, ctx.b.add(index, size), index)


class Selection(NamedTuple):
    """A view made by the basic entries, and the index arrays for its other axes."""

    view: ViewLayout
    arrays: dict[int, Array]  # by the axis of the view
    place: int  # where their broadcast shape goes in the result
    is_element: bool


@intrinsic
def positions(ctx: Context, array: Array, axis: Const) -> Abstract:
    """All indices of one axis, laid along it. They are never checked when they index that axis."""
    sizes = [size if place == axis.value else as_value(1) for place, size in enumerate(array.shape)]
    indices = ctx.b.map(sizes, lambda at: at[axis.value])
    return ctx.array(ctx.b.remember(("in range", indices), indices))


class Gathering:
    """Maps the indices of the result of advanced indexing to those of the view."""

    def __init__(self, ctx: Context, selection: Selection, written: Array | None = None) -> None:
        arrays = {axis: apart_from(ctx, x, written) if written else x for axis, x in selection.arrays.items()}
        self.ctx, self.arrays, self.place = ctx, arrays, selection.place
        self.view, self.sizes = ctx.b.view(selection.view), selection.view.sizes
        self.common = broadcast_shape(ctx, list(arrays.values()), IndexError)
        rest = [size for axis, size in enumerate(self.sizes) if axis not in arrays]
        self.shape = [*rest[: self.place], *self.common, *rest[self.place :]]
        self.trusted = {axis for axis, x in selection.arrays.items() if ctx.b.recall(("in range", x.value))}

    def check(self) -> None:
        b, used = self.ctx.b, self.ctx.b.has_elements(self.common)
        for axis, indices in self.arrays.items():
            if axis not in self.trusted:
                is_valid = b.invert(b.all(self._any_outside(indices, size := self.sizes[axis]), used))
                if NUMPY < (2, 3) and self.shape != self.common:  # which only warns if the result is empty
                    exit_if_possible_unless(self.ctx, b.any(is_valid, b.has_elements(self.shape)), Reason.EMPTY)
                check(self.ctx, is_valid, IndexError, "an index is out of bounds for an axis with size {}", size)

    def _any_outside(self, indices: Array, size: Value) -> Value:
        b = self.ctx.b

        def is_outside(at: list[Value]) -> Value:
            index = b.cast(b.load(indices.value, at), I64)
            return b.any(b.at_least(index, size), b.less(index, b.apply("negative", size)))

        return b.reduce("maximum", indices.shape, is_outside) if indices.rank else is_outside([])

    def order(self) -> tuple[int, ...]:
        """NumPy puts the axes of the index arrays outermost in memory, wherever they stand."""
        rank, rest = len(self.common), [axis for axis in range(len(self.sizes)) if axis not in self.arrays]
        outer = c_order(rank) if rest else result_order(self.ctx, list(self.arrays.values()), rank)
        inner = [rest.index(axis) for axis in self.view.array_type.order if axis in rest]
        return (*(self.place + x for x in outer), *(x if x < self.place else x + rank for x in inner))

    def load(self, at: Sequence[Value]) -> Value:
        return self.ctx.b.load(self.view, self._source(at, self._chosen(at)))

    def each(self, visit: Callable[[list[Value], list[Value]], object]) -> None:
        """Call `visit(index of the result, index of the view)` in C order.

        The index arrays are read once for a whole row, whose loop can then become a kernel. A kernel's view is not
        clamped later, so that is done here, in case another thread has changed an index since its check.
        """
        ctx, b, end = self.ctx, self.ctx.b, self.place + len(self.common)

        def row(outer: list[Value]) -> None:
            chosen = self._chosen(outer)
            if self.shape[end:]:
                chosen = {k: b.maximum(b.minimum(x, b.subtract(self.sizes[k], 1)), 0) for k, x in chosen.items()}
            nested_loops(ctx, self.shape[end:], lambda at: visit(at, self._source(at, chosen)), outer)

        nested_loops(ctx, self.shape[:end], row)

    def _chosen(self, at: Sequence[Value]) -> dict[int, Value]:
        """What the index arrays say, by the axis of the view."""
        ctx, own, found = self.ctx, at[self.place : self.place + len(self.common)], {}
        for axis, indices in self.arrays.items():
            index = ctx.b.cast(element(ctx, indices, own, self.common), I64)
            found[axis] = index if axis in self.trusted else from_start(ctx, index, self.sizes[axis])
        return found

    def _source(self, at: Sequence[Value], chosen: dict[int, Value]) -> list[Value]:
        rest = iter([*at[: self.place], *at[self.place + len(self.common) :]])
        return [chosen[axis] if axis in chosen else next(rest) for axis in range(len(self.sizes))]

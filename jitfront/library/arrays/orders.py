"""The memory order of a new array, which NumPy takes from the strides of the operands.

An order is part of an array's type. But an axis of size 1 has no say in it, and a stride of 0 has another say, and
those may show only at run time. So the order is chosen for the call at hand, under a guard that it still holds.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder, ViewLayout
from jitfront.ir.builder import FALSE, TRUE, as_value, known
from jitfront.ir.graph import Constant, Value
from jitfront.ir.types import I64, c_order
from jitfront.records import NamedTuple
from jitfront.specialise.context import Context
from jitfront.specialise.guards import EntryGuard, Expects
from jitfront.specialise.side_exits import can_exit, exit_unless
from jitfront.specialise.values import Abstract, Array, Scalar


def stride(b: ArrayBuilder, array: Value, axis: int) -> Value:
    return b.pure(ops.Stride(array, axis), I64)


def example_size(ctx: Context, size: Value) -> int | None:
    """What a size is in the call at hand, if it is a constant or that of an array from the entry."""
    if (op := size.made_by(ops.Dim)) and op.array in ctx.examples and size in ctx.entry.values:
        return int(ctx.examples[op.array].shape[op.axis])
    return None if known(size) is None else int(known(size))


def may_repeat(view: ViewLayout) -> bool:
    """Whether it may have a stride of 0 of its own making. `broadcast_to` steps by a cast of `size != 1`."""
    moving = {axis for axis, _, step in view.links if known(step) != 0 and not step.made_by(ops.Cast)}
    return any(axis not in moving and known(size) != 1 for axis, size in enumerate(view.sizes))


class _Unknown(NamedTuple):
    """That a size is not 1 or, with an axis, that an array's stride is not 0."""

    value: Value
    axis: int | None = None

    def test(self, b: ArrayBuilder) -> Value:
        if self.axis is None:
            return b.apply("not_equal", self.value, 1)
        return b.apply("not_equal", stride(b, self.value, self.axis), 0)

    def in_example(self, ctx: Context) -> bool | None:
        if self.axis is not None:
            return bool(ctx.examples[self.value].strides[self.axis]) if self.value in ctx.examples else None
        return None if (size := example_size(ctx, self.value)) is None else size != 1


class _Votes:
    """What the operands say about each pair of axes, given an answer to each unknown."""

    def __init__(
        self, b: ArrayBuilder, arrays: Sequence[Array], rank: int, copying: bool, answer: Callable[[_Unknown], Value]
    ) -> None:
        self.b, self.arrays, self.rank, self.copying, self.answer = b, arrays, rank, copying, answer

    def is_long(self, size: Value) -> Value:
        if isinstance(size, Constant) or size.low > 1:
            return as_value(known(size) != 1)
        if isinstance(size.op, (ops.Broadcast, ops.Bounded)):
            return self.b.any(*map(self.is_long, size.op.operands))
        return self.answer(_Unknown(size))

    def moves(self, array: Value, axis: int) -> Value:
        """Whether the stride of an axis of more than one element is not 0."""
        if _has_no_zero_stride(array):
            return TRUE
        if isinstance(array.op, (ops.Part, ops.Sized)):
            return self.moves(array.op.base, axis)
        if not (op := array.made_by(ops.View)):
            return self.answer(_Unknown(array, axis))
        view, result = ViewLayout.of(op), as_value(False)
        for own, base_axis, step in view.links:
            if own == axis and known(step) != 0:
                stretched = isinstance(step.op, ops.Cast)
                long = self.is_long(self.b.dim(view.base, base_axis)) if stretched else TRUE
                result = self.b.any(result, self.b.all(long, self.moves(view.base, base_axis)))
        return result

    def on(self, first: int, second: int) -> tuple[Value, Value]:
        """Whether any operand has a say on two axes, and whether all that do have the second outside the first."""
        b, voted, agreed = self.b, as_value(False), as_value(True)
        for x in self.arrays:
            i, j = (axis - self.rank + x.rank for axis in (first, second))
            if i < 0 or 1 in (known(x.shape[i]), known(x.shape[j])):
                continue
            says = b.all(self.is_long(x.shape[i]), self.is_long(x.shape[j]))
            order, moves = _by_stride(x), (self.moves(x.value, i), self.moves(x.value, j))
            swapped: Value = as_value(order.index(j) < order.index(i))
            if self.copying:
                swapped = b.all(moves[1], b.any(swapped, b.invert(moves[0])))
            else:
                says = b.all(says, *moves)
            voted, agreed = b.any(voted, says), b.all(agreed, b.any(swapped, b.invert(says)))
        return voted, b.all(voted, agreed)

    def matter(self, *axes: int) -> Value:
        """Whether the result has more than one element along each."""
        sizes = ([x.shape[axis - self.rank] for x in self.arrays if self.rank - axis <= x.rank] for axis in axes)
        return self.b.all(*(self.b.any(*map(self.is_long, each)) for each in sizes))


def _has_no_zero_stride(array: Value) -> bool:
    if array.array_type.dense:
        return True
    match array.op:
        case ops.View() as op if may_repeat(ViewLayout.of(op)):
            return False
        case ops.Reinterpret(may_overlap=True) as op:
            return all(known(step) for step in op.strides)
        case ops.Alias(base=base) | ops.Reshape(array=base):
            return _has_no_zero_stride(base)
    return isinstance(array.op, ops.Unbox) and array.op.writeable


def _by_stride(array: Array) -> Sequence[int]:
    """The type's order, corrected for diagonals and for windows that are taken in steps."""
    if array.type.dense or not (op := array.value.made_by(ops.View)):
        return array.type.order
    view, keys = ViewLayout.of(op), {}
    for axis, base_axis, step in sorted(view.links, key=lambda link: -view.base.array_type.order.index(link[1])):
        keys[axis] = view.base.array_type.order.index(base_axis), -abs(known(step) or 1), axis
    linked = iter(sorted(keys, key=keys.__getitem__))
    return [next(linked) if axis in keys else axis for axis in range(array.rank)]


def _sorted(votes: dict[tuple[int, int], tuple[Value, Value]], axes: Sequence[int]) -> list[int]:
    """NumPy's insertion sort. It passes over an axis on which no operand has a say."""
    result: list[int] = []
    for axis in axes:
        place = len(result)
        for earlier in reversed(range(place)):
            voted, swapped = votes[min(axis, result[earlier]), max(axis, result[earlier])]
            if voted == TRUE and swapped == FALSE:
                break
            place = earlier if swapped == TRUE else place
        result.insert(place, axis)
    return result


def result_order(
    ctx: Context, operands: Sequence[Array | Scalar], rank: int, copying: bool = False, resized: bool = False
) -> tuple[int, ...]:
    """The memory order of a ufunc's result or, if `copying`, that of a copy, for which 0 is just a short stride.

    `resized` says that the result's shape is not the one that the operands broadcast to.
    """
    arrays = [x for x in operands if isinstance(x, Array) and x.rank > 0]
    ordered = (x for x in arrays if x.rank > 1)
    if all(tuple(_by_stride(x)) == c_order(x.rank) and (not copying or _has_no_zero_stride(x.value)) for x in ordered):
        return c_order(rank)
    assumed: dict[_Unknown, bool | None] = {}

    def assume(unknown: _Unknown) -> Value:
        return as_value(assumed.setdefault(unknown, unknown.in_example(ctx)) is not False)

    example, pairs = _Votes(ctx.b, arrays, rank, copying, assume), list(itertools.combinations(range(rank), 2))
    votes = {pair: example.on(*pair) for pair in pairs}
    order = _sorted(votes, range(rank)) if copying else _sorted(votes, range(rank)[::-1])[::-1]
    swapped = {(i, j): as_value(order.index(j) < order.index(i)) for i, j in pairs}
    by_pairs = all(votes[pair][1] == swapped[pair] for pair in pairs if resized or example.matter(*pair) == TRUE)
    if not assumed or not can_exit(ctx) or (not resized and _agree_at_any_size(arrays, order)):
        return tuple(order)

    at_entry = None not in assumed.values() and not ctx.policy.specs  # a signature promises one compilation
    b = ctx.entry if at_entry else ctx.b
    if by_pairs:
        actual, holds = _Votes(b, arrays, rank, copying, lambda unknown: unknown.test(b)), as_value(True)
        for pair in pairs:
            is_swapped = actual.on(*pair)[1]
            agrees = is_swapped if swapped[pair] == TRUE else b.invert(is_swapped)
            holds = b.all(holds, agrees if resized else b.any(agrees, b.invert(actual.matter(*pair))))
    else:  # the operands conflict, so the order is only sure for the very same answers
        holds = b.all(*(x.test(b) if value is not False else b.invert(x.test(b)) for x, value in assumed.items()))
    if at_entry:
        ctx.entry.guard(holds, EntryGuard(Expects.MEMORY_ORDER, None, tuple(order), ctx.location().line))
    else:
        exit_unless(ctx, holds, Reason.LAYOUT)
    return tuple(order)


def order_like(ctx: Context, models: Sequence[Abstract], shape: Sequence[Value], copying: bool) -> tuple[int, ...]:
    """For a result of any shape. With `copying` it is that of `concatenate`, and of order "K"."""
    arrays = [x for x in models if isinstance(x, Array)]
    return result_order(ctx, arrays, len(shape), copying, copying and any(list(x.shape) != list(shape) for x in arrays))


def _agree_at_any_size(arrays: Sequence[Array], order: Sequence[int]) -> bool:
    """Whether all that have a say are of the result's shape, and in this order."""
    voters = [x for x in arrays if sum(known(size) != 1 for size in x.shape) > 1]
    if not voters or any(x.rank != len(order) or x.shape != voters[0].shape for x in voters):
        return False
    shape = voters[0].shape
    fits = all(known(own) == 1 or own == full for x in arrays for own, full in zip(x.shape[::-1], shape[::-1]))
    long = [axis for axis in order if known(shape[axis]) != 1]
    orders = ([axis for axis in _by_stride(x) if axis in long] for x in voters)
    return fits and all(_has_no_zero_stride(x.value) for x in voters) and all(own == long for own in orders)

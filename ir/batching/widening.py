"""Gives each varying value one more axis, along which its lanes lie."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder, Body, Link, ViewLayout
from jitfront.ir.autodiff.linear import ONE, ZERO
from jitfront.ir.autodiff.primal import free_values
from jitfront.ir.batching.copying import Copier
from jitfront.ir.batching.divergence import Divergence
from jitfront.ir.batching.lanes import Lanes
from jitfront.ir.batching.stacks import Stacks
from jitfront.ir.builder import placeholder
from jitfront.ir.graph import Constant, Op, Region, Value
from jitfront.ir.packing import LINALG
from jitfront.ir.ranges import affine
from jitfront.ir.types import BOOL, ArrayType, ScalarType, Type, c_order

T = TypeVar("T")

PRODUCT, _SOLVE = "numpy:matmul", f"{LINALG}solve"
_FEW_COLUMNS = 8


def is_shared(op: Op, divergence: Divergence) -> bool:
    """Whether it is a product or a solve in which all lanes have the same matrix, and so can be one call."""
    if not isinstance(op, ops.Gufunc) or op not in divergence.statements or len(op.inputs) != 2:
        return False
    left, right = (x in divergence.varying for x in op.inputs)
    if op.inputs[0].array_type.rank != 2 or left == right:
        return False
    if op.ufunc == PRODUCT:  # many columns fill the vectors of BLAS as they are
        return left or (isinstance(made := op.array.op, ops.WithSizes) and made.sizes[1].high <= _FEW_COLUMNS)
    return right and op.ufunc in (_SOLVE, f"{_SOLVE}1")


class Widened(Lanes):
    """The lanes are the iterations from `start` on. Their axis is the last and fastest if `innermost`, else the first.

    A lane of an array only keeps the array's type in the second case, so statements that run lane by lane need that.
    """

    def __init__(
        self,
        b: ArrayBuilder,
        divergence: Divergence,
        failed: Region | None,
        start: Value,
        width: Value,
        innermost: bool,
    ) -> None:
        super().__init__(b, divergence, failed)
        self.start, self.width, self._shift = start, width, int(not innermost)
        self.held[divergence.index] = [b.map([width], lambda at: b.add(start, at[0]))]
        passing = (ops.Jump, ops.AnyLoop, ops.ListOp)
        passed = (x for op in divergence.in_lockstep() if isinstance(op, passing) for x in op.operands)
        self._passes_views = any(x in divergence.varying and divergence.is_written(x) and _is_view(x) for x in passed)

    # The new axis

    def _beside(self, lane: T, others: Sequence[T]) -> list[T]:
        return [lane, *others] if self._shift else [*others, lane]

    def _lane_axis(self, rank: int) -> int:
        return 0 if self._shift else rank

    def _wide_type(self, type: Type, dense: bool = True) -> ArrayType:
        if isinstance(type, ScalarType):
            return ArrayType(type, (0,))
        assert isinstance(type, ArrayType)
        order = self._beside(self._lane_axis(type.rank), [axis + self._shift for axis in type.order])
        return ArrayType(type.element, tuple(order), dense)

    def _by_lane(self, element: Callable[[Value, list[Value]], Value]) -> Body:
        return lambda at: element(at[0], at[1:]) if self._shift else element(at[-1], at[:-1])

    def _map(self, type: Type, sizes: Sequence[Value], element: Callable[[Value, list[Value]], Value]) -> Value:
        return self.builder.map(self._beside(self.width, sizes), self._by_lane(element), self._wide_type(type).order)

    def _sizes(self, old: Value) -> list[Value]:
        """Those of one lane."""
        if isinstance(old.type, ScalarType):
            return []
        if old not in self.held:
            return self.builder.shape(self.value(old))
        return self.builder.shape(self.held[old][0])[self._shift :][: old.array_type.rank]

    def _load(self, old: Value, lane: Value, at: Sequence[Value] = ()) -> Value:
        """One element of any value."""
        if old in self.held:
            return self.builder.load(self.held[old][0], self._beside(lane, at))
        return self.value(old) if isinstance(old.type, ScalarType) else self.builder.load(self.value(old), at)

    def _copy_of(self, old: Value) -> Value:
        return self._map(old.type, self._sizes(old), partial(self._load, old))

    def _window(
        self, wide: Value, sizes: Sequence[Value], starts: Sequence[Value], links: Sequence[Link]
    ) -> ViewLayout:
        """The same view of each lane."""
        moves = [(axis + self._shift, base_axis + self._shift, step) for axis, base_axis, step in links]
        moves = self._beside((self._lane_axis(len(sizes)), self._lane_axis(len(starts)), ONE), moves)
        return ViewLayout(wide, self._beside(self.width, sizes), self._beside(ZERO, starts), moves)

    # Jumps and lists

    def types(self, type: Type) -> list[Type]:
        return [self._wide_type(type, isinstance(type, ArrayType) and type.dense and not self._passes_views)]

    def parts(self, old: Value) -> Sequence[Value]:
        (type,) = self.types(old.type)
        assert isinstance(type, ArrayType)
        if isinstance(old, Constant) and isinstance(old.type, ArrayType):
            return [placeholder(type)]
        wide = self.held[old][0] if old in self.held else self._copy_of(old)
        if wide.array_type.order != type.order or (type.dense and not wide.array_type.dense):
            wide = self._copy_of(old)  # nothing writes it, or else the type would be strided
        return [wide if wide.type == type else self.builder.sized(wide, self.builder.shape(wide), type)]

    def in_any_lane(self, condition: Value) -> Value:
        return self.builder.reduce("maximum", [self.width], lambda at: self._load(condition, at[0]))

    def store(self, stacks: Stacks) -> None:
        b = self.builder
        for old, stack in zip(stacks.results, stacks.arrays(b, self.value)):
            sizes = b.shape(stack)[1:]
            rows = b.window(stack, [self.start, *[ZERO] * len(sizes)], [self.width, *sizes])
            b.fill(rows, partial(lambda old, at: self._load(old, at[0], at[1:]), old))

    # Statements

    def build(self, op: Op) -> Sequence[Value]:
        if isinstance(op, ops.Dim) and op.array in self.held:
            return [self._sizes(op.array)[op.axis]]
        return super().build(op)

    def statement(self, op: Op) -> None:
        if is_shared(op, self.divergence):
            assert isinstance(op, ops.Gufunc)
            self._shared_gufunc(op)
        elif op in self.divergence.serial or isinstance(op, ops.Gufunc):
            self._lane_by_lane(op)
        elif isinstance(op, ops.Fill):
            sizes = self._beside(self.width, self.values(op.sizes))
            region, _ = self.builder.kernel_region(sizes, self._by_lane(partial(self._element, op)))
            self.builder.emit(ops.Fill(sizes, region, self.held[op.array][0]))
        elif isinstance(op, ops.Store):
            lanes = self.builder.view(self._window(self.held[op.array][0], [], self.values(op.indices), []))
            self.builder.fill(lanes, lambda at: self._load(op.value, at[0]))
        elif op.result not in self.divergence.scattered:
            self.held[op.result] = [self._definition(op)]

    def _definition(self, op: Op) -> Value:
        b, type = self.builder, op.result.type
        match op:
            case ops.Map():
                return self._map(type, self.values(op.sizes), partial(self._element, op))
            case ops.Alloc():
                return b.alloc(self._wide_type(type), self._beside(self.width, self.values(op.sizes)), op.zeroed)
            case ops.View():
                return self._view(op)
            case ops.Sized():
                return b.sized(self.held[op.base][0], self._beside(self.width, self.values(op.sizes)))
            case ops.Reshape():
                return b.reshape(self.held[op.array][0], self._beside(self.width, self.values(op.sizes)))
            case ops.Part():
                return b.part(self.held[op.base][0], op.imaginary)
            case ops.Writeable():
                answer = b.writeable(self.held[op.array][0])
                return self._map(type, [], lambda *_: answer)
        return self._map(type, [], lambda lane, _: self._in_kernel(op, lane).build(op)[0])

    def _element(self, op: ops.Kernel, lane: Value, at: list[Value]) -> Value:
        return self._in_kernel(op, lane).element(op, at)

    def _in_kernel(self, op: Op, lane: Value) -> Copier:
        copier = _InKernel(self, lane)
        scalars = (x for x in free_values([op]) if x in self.held and isinstance(x.type, ScalarType))
        copier.new.update((x, self._number(x, lane)) for x in scalars)
        return copier

    def _number(self, old: Value, lane: Value) -> Value:
        return self.builder.add(self.start, lane) if old is self.divergence.index else self._load(old, lane)

    def _view(self, op: ops.View) -> Value:
        b, index, sizes = self.builder, self.divergence.index, self.values(op.sizes)
        links = [(axis, base_axis, self.value(step)) for axis, base_axis, step in ViewLayout.of(op).links]
        moving = [axis for axis, start in enumerate(op.starts) if start in self.held]
        if not moving:
            layout = self._window(self.held[op.base][0], sizes, self.values(op.starts), links)
            view = b.view(layout._replace(readonly=op.readonly))
            if view.array_type.order != self._wide_type(op.result.type).order:  # which only guides the loops
                view.type = self._wide_type(op.result.type, dense=False)
            return view
        if op.base not in self.held and all(affine(op.starts[axis]) == affine(index) for axis in moving):
            starts = [self.start if axis in moving else self.value(x) for axis, x in enumerate(op.starts)]
            moves = [(axis + self._shift, base_axis, step) for axis, base_axis, step in links]
            moves += [(self._lane_axis(len(sizes)), axis, ONE) for axis in moving]
            return b.view(ViewLayout(self.value(op.base), self._beside(self.width, sizes), starts, moves, op.readonly))

        def gathered(lane: Value, at: list[Value]) -> Value:
            layout = ViewLayout(op.base, sizes, [self._number(x, lane) for x in op.starts], links)
            return self._load(op.base, lane, b.base_indices(layout, at))

        return self._map(op.result.type, sizes, gathered)

    # Lane by lane

    def _lane_by_lane(self, op: Op) -> None:
        b = self.builder
        results = [b.alloc(self._wide_type(old.type), [self.width]) for old in op.results]
        with b.each_below(self.width) as lane:
            copier = Copier(b, self.value, self.failed)
            self._extract(copier, op, lane)
            copier.copy([op])
            for old, result in zip(op.results, results):
                b.store(result, copier.value(old), [lane])
        self.held.update((old, [result]) for old, result in zip(op.results, results))

    def _extract(self, copier: Copier, op: Op, lane: Value) -> None:
        """Give the copier one lane of each varying value that the statement uses."""
        b = self.builder
        for old in filter(self.divergence.varying.__contains__, free_values([op])):
            if old in self.divergence.scattered:
                assert old.op is not None
                self._extract(copier, old.op, lane)
                copier.copy([old.op])
            elif isinstance(old.type, ScalarType):
                copier.new[old] = self._number(old, lane)
            else:
                rank = old.array_type.rank
                links = [(axis, axis + self._shift, ONE) for axis in range(rank)]
                layout = ViewLayout(self.held[old][0], self._sizes(old), self._beside(lane, [ZERO] * rank), links)
                copier.new[old] = b.view(layout)
                if self._shift:
                    copier.new[old].type = old.type

    def _shared_gufunc(self, op: ops.Gufunc) -> None:
        """The lanes become more rows of the left operand, or more columns of the right one."""
        b, (left, right), output = self.builder, op.inputs, self.held[op.array][0]
        type, (height, *rest) = ArrayType(output.array_type.element, c_order(2)), self._sizes(op.array)
        if left in self.held:
            flat = [b.count([self.width, height]), *rest]
            inputs = [b.reshape(self.held[left][0], [flat[0], self._sizes(left)[1]]), self.value(right)]
            wide, axes = b.shape(output), [0, 1, 2]
        else:
            flat, depth = [height, b.count([self.width, *rest])], self._sizes(right)[0]
            columns = b.map([depth, self.width, *rest], lambda at: self._load(right, at[1], [at[0], *at[2:]]))
            inputs = [self.value(left), b.reshape(columns, [depth, flat[1]])]
            wide, axes = [height, self.width, *rest], [1, 0, 2][: 2 + len(rest)]
        is_direct = left in self.held and output.array_type.c_contiguous
        result = b.reshape(output, flat) if is_direct else b.alloc(type, flat)
        flag = b.emit(ops.Gufunc(result, inputs, op.ufunc.removesuffix("1")), BOOL).result
        if not is_direct:
            shaped = b.reshape(result, wide)
            b.fill(output, lambda at: b.load(shaped, [at[axis] for axis in axes]))
        self.held[op.result] = [self._map(BOOL, [], lambda *_: flag)]


class _InKernel(Copier):
    def __init__(self, lanes: Widened, lane: Value) -> None:
        super().__init__(lanes.builder, lanes.value)
        self.lanes, self.lane = lanes, lane

    def build(self, op: Op) -> Sequence[Value]:
        if isinstance(op, ops.Load):
            return [self.lanes._load(op.array, self.lane, self.values(op.indices))]
        return super().build(op)


def _is_view(array: Value) -> bool:
    while isinstance(array.op, (ops.Sized, ops.Reshape)):
        array = array.op.operands[0]
    return isinstance(array.op, ops.Alias)

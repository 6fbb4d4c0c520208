"""Gives each varying value one more axis, along which its lanes lie."""

from __future__ import annotations

from collections.abc import Container, Sequence
from functools import partial

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder, Body, Link, ViewLayout
from jitfront.ir.autodiff.linear import ONE, ZERO
from jitfront.ir.autodiff.primal import free_values
from jitfront.ir.batching.divergence import Divergence
from jitfront.ir.batching.lanes import Lanes, Strip
from jitfront.ir.graph import Op, Region, Value
from jitfront.ir.packing import LINALG
from jitfront.ir.ranges import affine
from jitfront.ir.transforms.copying import Copier
from jitfront.ir.types import BOOL, ArrayType, ScalarType, c_order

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


class Widener(Lanes):
    """If the lanes are innermost, a lane of a dense array is strided. Then it may only be loaded from and stored to."""

    def __init__(
        self, b: ArrayBuilder, divergence: Divergence, strip: Strip, failed: Region | None, masks: Container[Op]
    ) -> None:
        """The `masks` are left out."""
        super().__init__(b, divergence, strip, failed)
        self.masks = masks

    def build(self, op: Op) -> Sequence[Value]:
        b, divergence = self.builder, self.divergence
        if isinstance(op, ops.Gufunc) and is_shared(op, divergence):
            self._shared_gufunc(op)
        elif op in divergence.serial or (isinstance(op, ops.Gufunc) and op in divergence.statements):
            self._lane_by_lane(op)
        elif op in divergence.statements:
            self._widen(op)
        elif isinstance(op, ops.If) and op.condition in divergence.varying:  # a check
            assert self.failed is not None
            with b.when(b.reduce("maximum", [self.width], lambda at: self.load(op.condition, at[0]))):
                b.emit(ops.Break([], self.failed))
        elif isinstance(op, (ops.ListNew, ops.ListOp)):
            self.list_operation(op)
        elif isinstance(op, ops.Dim) and op.array in self.wide:
            return [self.sizes(op.array)[op.axis]]
        else:
            return super().build(op)
        return []

    def rows(self, old: Value) -> Body:
        """The elements of a value, with the lane first."""
        return lambda at: self.load(old, at[0], at[1:])

    def _widen(self, op: Op) -> None:
        b = self.builder
        if isinstance(op, ops.Fill):
            sizes = self.beside(self.width, self.values(op.sizes))
            region, _ = b.kernel_region(sizes, self.by_lane(partial(self._element, op)))
            b.emit(ops.Fill(sizes, region, self.wide[op.array]))
        elif isinstance(op, ops.Store):
            lanes = b.view(self._window(self.wide[op.array], [], self.values(op.indices), []))
            b.fill(lanes, lambda at: self.load(op.value, at[0]))
        elif op.result not in self.divergence.scattered:
            self.wide[op.result] = self._definition(op)

    def _window(
        self, wide: Value, sizes: Sequence[Value], starts: Sequence[Value], links: Sequence[Link]
    ) -> ViewLayout:
        """The same view of each lane."""
        moves = [(axis + self.shift, base_axis + self.shift, step) for axis, base_axis, step in links]
        moves = self.beside((self.lane_axis(len(sizes)), self.lane_axis(len(starts)), ONE), moves)
        return ViewLayout(wide, self.beside(self.width, sizes), self.beside(ZERO, starts), moves)

    def _definition(self, op: Op) -> Value:
        b, type = self.builder, op.result.type
        match op:
            case ops.Map():
                return self.map(type, self.values(op.sizes), partial(self._element, op))
            case ops.Alloc():
                return b.alloc(self.wide_type(type), self.beside(self.width, self.values(op.sizes)), op.zeroed)
            case ops.View():
                return self._view(op)
            case ops.Sized():
                return b.sized(self.wide[op.base], self.beside(self.width, self.values(op.sizes)))
            case ops.Reshape():
                return b.reshape(self.wide[op.array], self.beside(self.width, self.values(op.sizes)))
            case ops.Part():
                return b.part(self.wide[op.base], op.imaginary)
            case ops.Writeable():
                answer = b.writeable(self.wide[op.array])
                return self.map(type, [], lambda *_: answer)
        return self.map(type, [], lambda lane, _: self._in_kernel(op, lane).build(op)[0])

    def _element(self, op: ops.Kernel, lane: Value, at: list[Value]) -> Value:
        return self._in_kernel(op, lane).element(op, at)

    def _in_kernel(self, op: Op, lane: Value) -> Copier:
        copier = _InKernel(self, lane)
        scalars = (x for x in free_values([op]) if x in self.wide and isinstance(x.type, ScalarType))
        copier.new.update((x, self.load(x, lane)) for x in scalars)
        return copier

    def _view(self, op: ops.View) -> Value:
        b, index, sizes = self.builder, self.divergence.index, self.values(op.sizes)
        links = [(axis, base_axis, self.value(step)) for axis, base_axis, step in ViewLayout.of(op).links]
        moving = [axis for axis, start in enumerate(op.starts) if start in self.wide]
        if not moving:
            layout = self._window(self.wide[op.base], sizes, self.values(op.starts), links)
            view = b.view(layout._replace(readonly=op.readonly))
            if view.array_type.order != self.wide_type(op.result.type).order:  # which only guides the loops
                view.type = self.wide_type(op.result.type, dense=False)
            return view
        if op.base not in self.wide and all(affine(op.starts[axis]) == affine(index) for axis in moving):
            starts = [self.start if axis in moving else self.value(x) for axis, x in enumerate(op.starts)]
            moves = [(axis + self.shift, base_axis, step) for axis, base_axis, step in links]
            moves += [(self.lane_axis(len(sizes)), axis, ONE) for axis in moving]
            return b.view(ViewLayout(self.value(op.base), self.beside(self.width, sizes), starts, moves, op.readonly))

        def gathered(lane: Value, at: list[Value]) -> Value:
            layout = ViewLayout(op.base, sizes, [self.load(x, lane) for x in op.starts], links)
            return self.load(op.base, lane, b.base_indices(layout, at))

        return self.map(op.result.type, sizes, gathered)

    # Lane by lane

    def _lane_by_lane(self, op: Op) -> None:
        b = self.builder
        results = [b.alloc(self.wide_type(old.type), [self.width]) for old in op.results]
        with b.each_below(self.width) as lane:
            copier = Copier(b, self.value, self.failed)
            self._extract(copier, op, lane)
            copier.copy([op])
            for old, result in zip(op.results, results):
                b.store(result, copier.value(old), [lane])
        self.wide.update((old, result) for old, result in zip(op.results, results))

    def _extract(self, copier: Copier, op: Op, lane: Value) -> None:
        """Give the copier one lane of each varying value that the statement uses."""
        b = self.builder
        for old in filter(self.divergence.varying.__contains__, free_values([op])):
            if old in self.divergence.scattered:
                assert old.op is not None
                self._extract(copier, old.op, lane)
                copier.copy([old.op])
            elif isinstance(old.type, ScalarType):
                copier.new[old] = self.load(old, lane)
            else:
                rank = old.array_type.rank
                links = [(axis, axis + self.shift, ONE) for axis in range(rank)]
                layout = ViewLayout(self.wide[old], self.sizes(old), self.beside(lane, [ZERO] * rank), links)
                copier.new[old] = b.view(layout)
                if self.shift:
                    copier.new[old].type = old.type

    def _shared_gufunc(self, op: ops.Gufunc) -> None:
        """The lanes become more rows of the left operand, or more columns of the right one."""
        b, (left, right), output = self.builder, op.inputs, self.wide[op.array]
        type, (height, *rest) = ArrayType(output.array_type.element, c_order(2)), self.sizes(op.array)
        if left in self.wide:
            flat = [b.count([self.width, height]), *rest]
            inputs = [b.reshape(self.wide[left], [flat[0], self.sizes(left)[1]]), self.value(right)]
            wide, axes = b.shape(output), [0, 1, 2]
        else:
            flat, depth = [height, b.count([self.width, *rest])], self.sizes(right)[0]
            columns = b.map([depth, self.width, *rest], lambda at: self.load(right, at[1], [at[0], *at[2:]]))
            inputs = [self.value(left), b.reshape(columns, [depth, flat[1]])]
            wide, axes = [height, self.width, *rest], [1, 0, 2][: 2 + len(rest)]
        is_direct = left in self.wide and output.array_type.c_contiguous
        result = b.reshape(output, flat) if is_direct else b.alloc(type, flat)
        flag = b.emit(ops.Gufunc(result, inputs, op.ufunc.removesuffix("1")), BOOL).result
        if not is_direct:
            shaped = b.reshape(result, wide)
            b.fill(output, lambda at: b.load(shaped, [at[axis] for axis in axes]))
        self.wide[op.result] = self.map(BOOL, [], lambda *_: flag)


class _InKernel(Copier):
    def __init__(self, lanes: Widener, lane: Value) -> None:
        super().__init__(lanes.builder, lanes.value)
        self.lanes, self.lane = lanes, lane

    def build(self, op: Op) -> Sequence[Value]:
        if isinstance(op, ops.Select) and op in self.lanes.masks:
            return [self.value(op.if_false)]
        if isinstance(op, ops.Load):
            return [self.lanes.load(op.array, self.lane, self.values(op.indices))]
        return super().build(op)

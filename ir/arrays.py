"""Builds array operations. Views are folded into the loads and stores that go through them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from jitfront.ir import ops
from jitfront.ir.builder import FALSE, TRUE, Builder, Operand, as_value, as_values, constant, known
from jitfront.ir.graph import Region, Value
from jitfront.ir.types import BOOL, F16, F32, I64, MAX_SIZE, ArrayType, ScalarType, c_order
from jitfront.records import NamedTuple

Body = Callable[[list[Value]], Value]
"""Builds a kernel's element from its indices."""

Link = tuple[int, int, Value]
"""A view's axis, the axis of its base that it moves along, and the step."""


class ViewLayout(NamedTuple):
    """Where the elements of a view lie in its base."""

    base: Value
    sizes: Sequence[Value]
    starts: Sequence[Value]
    links: Sequence[Link]
    readonly: bool = False

    @staticmethod
    def of(op: ops.View) -> ViewLayout:
        links = [(axis, base_axis, step) for (axis, base_axis), step in zip(op.links, op.steps)]
        return ViewLayout(op.base, op.sizes, op.starts, links, op.readonly)


def straight(rank: int) -> list[Link]:
    """The links of a view whose axes are those of its base."""
    return [(axis, axis, as_value(1)) for axis in range(rank)]


def underlying(array: Value) -> Value:
    """The array whose buffer `array` is certain to share, as far back as that can be followed."""
    while isinstance(array.op, ops.Alias):
        array = array.op.base
    return array


def unsized(array: Value) -> Value:
    """The same array, without what has been stated of its sizes."""
    return unsized(array.op.base) if isinstance(array.op, ops.Sized) else array


class ArrayBuilder(Builder):
    kernel: Region | None = None  # the outermost kernel being built

    def shape(self, array: Value) -> list[Value]:
        return [self.dim(array, axis) for axis in range(array.array_type.rank)]

    def dim(self, array: Value, axis: int) -> Value:
        op = array.op
        if isinstance(op, ops.WithSizes):
            return op.sizes[axis]
        if isinstance(op, ops.Part):
            return self.dim(op.base, axis)
        return self.pure(ops.Dim(array, axis), I64).within(0, MAX_SIZE)

    def count(self, sizes: Sequence[Value]) -> Value:
        """The number of elements in an array that exists."""
        total = as_value(1)
        for size in sizes:
            total = self.bounded(self.multiply(total, size), 0, MAX_SIZE)
        return total

    def has_elements(self, sizes: Iterable[Value]) -> Value:
        """The indices of an empty kernel need not be in bounds, so what is taken out of a kernel must ask this."""
        return self.all(*(self.greater(size, 0) for size in sizes))

    def writeable(self, array: Value) -> Value:
        match array.op:
            case ops.Alloc() | ops.Map():
                return TRUE
            case ops.Unbox(writeable=writeable):
                return as_value(writeable)
            case ops.View(readonly=True):
                return FALSE
            case ops.Alias(base=base):
                return self.writeable(base)
            case ops.Reshape(array=source) if self.writeable(source) == TRUE:
                return TRUE
        return self.decided(self.pure(ops.Writeable(array), BOOL))

    def sized(self, array: Value, sizes: Sequence[Operand], type: ArrayType | None = None) -> Value:
        return self.pure(ops.Sized(array, as_values(sizes)), type or array.type) if sizes else array

    def alloc(self, type: ArrayType, sizes: Sequence[Operand], zeroed: bool = False) -> Value:
        return self.emit(ops.Alloc(as_values(sizes), zeroed), type).result

    def reshape(self, array: Value, sizes: Sequence[Operand]) -> Value:
        type = ArrayType(array.array_type.element, c_order(len(sizes)), array.array_type.c_contiguous or not sizes)
        return self.emit(ops.Reshape(array, as_values(sizes)), type).result

    def part(self, array: Value, imaginary: bool) -> Value:
        type = ArrayType(array.array_type.element.real, array.array_type.order, not array.array_type.rank)
        return self.pure(ops.Part(array, imaginary), type)

    def strides(self, array: Value) -> list[Value]:
        """In bytes. Those of a dense array are products of its sizes, so the builder knows something of them."""
        type = array.array_type
        if not type.dense:
            return [self.pure(ops.Stride(array, axis), I64) for axis in range(type.rank)]
        inner = ([self.dim(array, x) for x in type.order[type.order.index(axis) + 1 :]] for axis in range(type.rank))
        return [self.multiply(self.count(sizes), type.element.itemsize) for sizes in inner]

    def field(self, array: Value, element: ScalarType, offset: int, shape: tuple[int, ...] = ()) -> Value:
        """A view of what lies at `offset` in each element. A `shape` makes that an array, and adds its axes."""
        type, sizes = array.array_type, as_values(shape)
        if op := array.made_by(ops.View):  # so that all the records of an array share one `reinterpret`
            view = ViewLayout.of(op)
            links = [(type.rank + k, len(view.starts) + k, as_value(1)) for k in range(len(shape))]
            whole, starts = self.field(view.base, element, offset, shape), [*view.starts, *[as_value(0)] * len(shape)]
            return self.view(ViewLayout(whole, [*view.sizes, *sizes], starts, [*view.links, *links], view.readonly))
        inner = [as_value(element.itemsize * math.prod(shape[axis + 1 :])) for axis in range(len(shape))]
        dense = not type.rank or (type.dense and element.itemsize * math.prod(shape) == type.element.itemsize)
        order = (*type.order, *range(type.rank, type.rank + len(shape)))
        geometry = [*self.shape(array), *sizes, *self.strides(array), *inner]
        return self.pure(ops.Reinterpret(array, geometry, offset, False), ArrayType(element, order, dense))

    def view(self, view: ViewLayout) -> Value:
        """A new view. It is never shared with an equal one, since each is an object of its own to Python."""
        if op := view.base.made_by(ops.View):
            inner = ViewLayout.of(op)
            links = [
                (axis, base_axis, self.multiply(step, inner_step))
                for axis, middle, step in view.links
                for inner_axis, base_axis, inner_step in inner.links
                if inner_axis == middle
            ]
            starts = self.base_indices(inner, view.starts)
            view = ViewLayout(inner.base, view.sizes, starts, links, view.readonly or inner.readonly)
        geometry = as_values([*view.sizes, *view.starts, *(step for _, _, step in view.links)])
        pairs = tuple((axis, base_axis) for axis, base_axis, _ in view.links)
        return self.emit(ops.View(view.base, geometry, pairs, view.readonly), self._view_type(view)).result

    def window(self, array: Value, starts: Sequence[Value], sizes: Sequence[Value]) -> Value:
        """A view of a box of elements."""
        return self.view(ViewLayout(array, sizes, starts, straight(len(sizes))))

    def _view_type(self, view: ViewLayout) -> ArrayType:
        base = view.base.array_type
        place = {axis: base.order.index(base_axis) for axis, base_axis, _ in view.links}
        by_stride = sorted(place, key=lambda axis: (place[axis], axis))
        linked = iter(by_stride)
        order = tuple(next(linked) if axis in place else axis for axis in range(len(view.sizes)))
        # Dense: past the slowest axis that moves, every axis of the base is there, whole and once.
        moving = [axis for axis in order if known(view.sizes[axis]) != 1]
        dense = base.dense and len(view.links) == len(place) and all(axis in place for axis in moving)
        if dense and moving:
            steps = {axis: step for axis, _, step in view.links}
            rest = [self.dim(view.base, axis) for axis in base.order[place[moving[0]] + 1 :]]
            dense = (
                len({place[axis] for axis in moving}) == len(moving)
                and all(known(steps[axis]) == 1 for axis in moving)
                and [view.sizes[axis] for axis in moving[1:]] == [size for size in rest if known(size) != 1]
            )
        return ArrayType(base.element, order, dense or not moving)

    def base_indices(self, view: ViewLayout, indices: Sequence[Value]) -> list[Value]:
        result = list(view.starts)
        for axis, base_axis, step in view.links:
            result[base_axis] = self.add(result[base_axis], self.multiply(indices[axis], step))
        return result

    def _through_views(self, array: Value, indices: Sequence[Operand]) -> tuple[Value, list[Value]]:
        values = as_values(indices)
        if type(op := array.op) is ops.View:
            return op.base, self.base_indices(ViewLayout.of(op), values)
        return array, values

    def load(self, array: Value, indices: Sequence[Operand]) -> Value:
        array, at = self._through_views(array, indices)
        if type(op := array.op) is ops.Part:
            return self.apply("imag" if op.imaginary else "real", self.load(op.base, at))
        key = ("load", self.kernel, array, *at)
        if self.kernel is not None and (found := self.recall(key)) is not None:
            return found  # nothing is written while a kernel reads
        element = self.emit(ops.Load(array, at), array.array_type.element).result
        return element if self.kernel is None else self.remember(key, element)

    def store(self, array: Value, value: Value, indices: Sequence[Operand]) -> None:
        array, at = self._through_views(array, indices)
        self.emit(ops.Store(array, value, at))

    def map(self, sizes: Sequence[Value], body: Body, order: tuple[int, ...] | None = None) -> Value:
        region, element = self.kernel_region(sizes, body)
        type = ArrayType(element, c_order(len(sizes)) if order is None else order)
        return self.emit(ops.Map(sizes, region), type).result

    def fill(self, array: Value, body: Body) -> None:
        sizes = self.shape(array)
        region, _ = self.kernel_region(sizes, body)
        self.emit(ops.Fill(sizes, region, array))

    def copy_of(self, array: Value, order: tuple[int, ...] | None = None) -> Value:
        return self.map(self.shape(array), lambda at: self.load(array, at), order or array.array_type.order)

    def clear(self, array: Value) -> None:
        self.fill(array, lambda _: constant(0, array.array_type.element))

    def reduce(self, kind: ops.Reducer, sizes: Sequence[Value], body: Body) -> Value:
        """Terms of float16 are combined in float32."""
        own = I64

        def term(indices: list[Value]) -> Value:
            nonlocal own
            own = (value := body(indices)).scalar_type
            return self.cast(value, F32) if own is F16 else value

        region, element = self.kernel_region(sizes, term)
        result = self.emit(ops.Reduce(sizes, region, kind), element).result
        return self.cast(result, F16) if own is F16 else result

    def kernel_region(self, sizes: Sequence[Value], body: Body) -> tuple[Region, ScalarType]:
        outer = self.kernel
        with self.inside(Region()) as region:
            self.kernel = outer or region
            try:
                element = body([self.index_below(size) for size in sizes])
            finally:
                self.kernel = outer
            self.emit(ops.Yield(element))
        return region, element.scalar_type

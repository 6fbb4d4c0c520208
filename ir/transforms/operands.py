"""Copies the rows and columns that a `fill` reads from its own destination, which else would need scratch for all."""

from __future__ import annotations

from collections.abc import Sequence

from jitfront.ir.analysis.dependence import accesses
from jitfront.ir.graph import Graph, Op, Value
from jitfront.ir.ranges import affine
from jitfront.ir.structure import body, kernel_sizes, statements
from jitfront.ir.transforms.dead_code import remove_dead_code
from jitfront.ir.transforms.rebuild import Rebuilder

_LEAST_ELEMENTS = 1024


def copy_small_operands(graph: Graph) -> Graph:
    fills = (op for op in statements(graph.body) if op.name == "fill" and len(body(op).arguments) > 1)
    loads = {fill: small for fill in fills if (small := _small_loads(fill))}
    return remove_dead_code(_Copier(graph, loads).run()) if loads else graph


def _small_loads(fill: Op) -> dict[Op, list[Value]]:
    """Each with the axes that it moves along: some, but not all."""
    axes, elements = [], 1
    for axis, size in zip(body(fill).arguments, kernel_sizes(fill)):
        axes += [axis] * (size.high > 1)
        elements *= size.high
    written, *reads = accesses([fill])
    found = {}
    for read in reads if elements >= _LEAST_ELEMENTS else ():
        inner = {x for form in read.indices if form for x in form.terms if x.serial >= body(fill).arguments[0].serial}
        if read.array is written.array and read.op in body(fill).ops and inner and inner < set(axes):
            found[read.op] = [axis for axis in axes if axis in inner]
    return found


class _Copier(Rebuilder):
    def __init__(self, graph: Graph, loads: dict[Op, dict[Op, list[Value]]]) -> None:
        super().__init__(graph)
        self.loads = loads
        self.copies: dict[Op, tuple[Value, list[Value]]] = {}

    def build(self, op: Op) -> Sequence[Value]:
        if op in self.copies:
            copy, axes = self.copies[op]
            return [self.builder.load(copy, self.values(axes))]
        for load, axes in self.loads.get(op, {}).items():
            self.copies[load] = self._copy(op, load, axes), axes
        return super().build(op)

    def _copy(self, fill: Op, load: Op, axes: list[Value]) -> Value:
        builder, sizes = self.builder, dict(zip(body(fill).arguments, self.values(kernel_sizes(fill))))
        # An empty kernel loads nothing, so its indices need not be valid.
        has_elements = builder.all(*(builder.apply("greater", size, 0) for size in sizes.values()))

        def element(indices: list[Value]) -> Value:
            self.new.update(zip(axes, indices))
            return builder.load(self.new[load.operands[0]], [self.total(affine(x)) for x in load.operands[1:]])

        return builder.map([builder.select(has_elements, sizes[axis], 0) for axis in axes], element)

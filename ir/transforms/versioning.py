"""Gives a graph a second version, in which the short symbolic sizes of the first call are constants.

Three coordinates or four channels rarely change, and as constants they are unrolled and kept in registers. Both
versions are compiled together, so a call with other sizes waits for nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence

from jitfront.ir import ops
from jitfront.ir.analysis.cost import repeats
from jitfront.ir.builder import TRUE, as_value
from jitfront.ir.graph import Constant, Graph, Op, Value
from jitfront.ir.ranges import Affine
from jitfront.ir.structure import reached
from jitfront.ir.transforms.rebuild import Rebuilder
from jitfront.ir.types import I64, MAX_SIZE, ArrayType

_SHORT = 16
_CLASSES, _LONG = (0, 4, _SHORT, 128), 4096  # a size counts as the first that it does not exceed, or else as long
_LEAST_WORK = 1 << 14  # elements, over all kernels
_MOST_OPS = 4000  # of a graph that is worth compiling twice


def sizes_to_version(
    graph: Graph, inputs: Sequence[Value], steady: Collection[Value], is_at_most: Callable[[Value, int], bool]
) -> list[Value]:
    """The steady inputs that size an array and are short, if the graph is small and does much work.

    Only the class of each input is asked for, so that the code on disk serves other sizes too.
    """
    everything = list(graph.body.walk())
    if len(everything) > _MOST_OPS or _work(graph, dict.fromkeys(inputs, _LONG)) < _LEAST_WORK:
        return []

    def behind(kind: type[Op] | tuple[type[Op], ...]) -> set[Value]:
        sizes = (x for op in everything if isinstance(op, kind) for x in op.operands if x.type is I64)
        return reached(sizes, lambda x: x.op.operands if isinstance(x.op, ops.ScalarOp) else None)

    sizing = behind((ops.Kernel, ops.Alloc)).union(x for x in inputs if x.made_by(ops.Dim))
    candidates = [x for x in inputs if x in steady and x in sizing]
    if not (short := [x for x in candidates if is_at_most(x, _SHORT) and not is_at_most(x, 0)]):
        return []
    asked = filter((sizing | behind(ops.For)).__contains__, inputs)
    classes = {x: next((limit for limit in _CLASSES if is_at_most(x, limit)), _LONG) for x in asked}
    return short if _work(graph, classes) >= _LEAST_WORK else []


def _work(graph: Graph, inputs: Mapping[Value, int]) -> int:
    """Roughly how many elements the kernels go through, for these values of the inputs."""
    sizes = dict(inputs)

    def size(value: Value) -> int:
        return abs(value.low) if isinstance(value, Constant) else sizes.get(value, _SHORT)

    def work(op: Op) -> int:
        if op.region is None:
            return 0
        times = _SHORT if isinstance(op, ops.Loop) else math.prod(map(size, repeats(op)))
        return times * max(sum(map(work, op.region.ops)), isinstance(op, ops.Kernel))

    for op in graph.body.walk():
        if isinstance(op, ops.Dim):
            sizes.setdefault(op.result, max(inputs.values()))
        elif isinstance(op, ops.ScalarOp) and op.result.type is I64:
            operands = [size(x) for x in op.operands if x.type is I64] or [_SHORT]
            combined = {"multiply": math.prod(operands), "minimum": min(operands)}.get(op.name, max(operands))
            sizes.setdefault(op.result, min(combined, MAX_SIZE))
    return sum(map(work, graph.body.ops))


def copy_in_versions(
    copier: Rebuilder, body: Sequence[Op], sizes: Mapping[Value, int], guarded: Sequence[Affine]
) -> None:
    """Copy the end of a graph: first for the case that these old values have these sizes, and then for any.

    The `guarded` forms are not negative, which the first version has to be told again in terms of its constants.
    """
    builder, general = copier.builder, dict(copier.new)
    constants = {general[old]: as_value(size) for old, size in sizes.items()}
    if (matches := builder.all(*(builder.equal(*pair) for pair in constants.items()))) != TRUE:
        with builder.when(matches):
            substitute(copier, constants)
            for form in guarded:
                builder.assume(builder.at_least(copier.total(form), 0))
            copier.copy(body)
        copier.new.update(general)
    copier.copy(body)


def substitute(copier: Rebuilder, equal: Mapping[Value, Value]) -> None:
    """In all that is copied from now on, some of the copy's integers give way to others, in the arrays' shapes too."""
    builder = copier.builder
    for old, new in copier.new.items():
        if new in equal:
            copier.new[old] = equal[new]
        elif isinstance(new.type, ArrayType) and not equal.keys().isdisjoint(shape := builder.shape(new)):
            copier.new[old] = builder.sized(new, [equal.get(size, size) for size in shape])

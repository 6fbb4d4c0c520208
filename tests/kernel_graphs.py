"""Compiles kernels that are written with the IR's builder."""

import re

import numpy as np

from jitfront.codegen.engine import compile_graph
from jitfront.ir import ops, target
from jitfront.ir.arrays import ArrayBuilder, ViewLayout
from jitfront.ir.builder import as_value, constant
from jitfront.ir.evaluate import evaluate
from jitfront.ir.graph import Graph, Region, Value
from jitfront.ir.types import I64, OBJECT, ArrayType, array_type, scalar_type
from jitfront.ir.verify import verify

CONSTANT, SYMBOLIC, STRIDED = KNOWLEDGE = ("constant", "symbolic", "strided")
"""How much is known of the arrays: their sizes, only that they are dense, or not even that."""

STREAMED_COLUMNS = 1024  # how many totals a streamed reduction keeps


def graph_of(write, examples, known):
    """`write(builder, *arguments)` returns a list of results, or None."""
    b = ArrayBuilder(Region([Value(OBJECT) for _ in examples]))
    arguments = []
    for parameter, example in zip(b.region.arguments, examples):
        if isinstance(example, int):
            number = b.emit(ops.Unbox(parameter, python=True, writeable=False), I64).result
            arguments.append(b.bounded(number, -(2**40), 2**40))
            continue
        type = array_type(example)
        type = ArrayType(type.element, type.order, type.dense and known != STRIDED)
        array = b.emit(ops.Unbox(parameter, python=False, writeable=example.flags.writeable), type).result
        arguments.append(b.sized(array, example.shape) if known == CONSTANT else array)
    results = write(b, *arguments) or []
    materialisation = ("tuple", *(("value", k) for k in range(len(results))))
    b.emit(ops.Return(b.emit(ops.Box(results, materialisation), OBJECT).result))
    graph = Graph("kernels", b.region)
    verify(graph)
    return graph


class Kernels:
    def __init__(self, write, *examples, known=SYMBOLIC, parallel=True, fastmath=False):
        self.graph = graph_of(write, examples, known)
        self.executable = compile_graph(self.graph, parallel=parallel, fastmath=fastmath, cache=False)
        self.llvm = self.executable.llvm

    def __call__(self, *arguments):
        return self.executable.run(arguments)

    def check(self, *arguments, rtol=0):
        """Compare with the evaluator."""
        with np.errstate(all="ignore"):
            expected = evaluate(self.graph, *arguments)
        for got, wanted in zip(self(*arguments), expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=rtol, strict=True) if rtol else assert_identical(got, wanted)


def assert_identical(actual, expected, message=""):
    """Equal, with NaN in the same places and zeros of the same sign."""
    np.testing.assert_array_equal(actual, expected, strict=True, err_msg=message)
    if np.asarray(expected).dtype.kind in "fc":
        for part in (np.real, np.imag):
            signs = [np.signbit(part(x)) & ~np.isnan(part(x)) for x in (actual, expected)]
            np.testing.assert_array_equal(*signs, err_msg=f"signs: {message}")


def elementwise(b, compute, *arrays):
    """A map of `compute(*elements)` over arrays of one shape."""
    return b.map(b.shape(arrays[0]), lambda at: compute(*(b.load(x, at) for x in arrays)), arrays[0].array_type.order)


def one_by_one(b, compute, dtype, *arrays):
    """The same for vectors, as a loop outside any kernel."""
    size = b.dim(arrays[0], 0)
    out = b.alloc(ArrayType(scalar_type(np.dtype(dtype)), (0,)), [size])
    with b.inside(Region()) as body:
        at = [b.index_below(size)]
        b.store(out, compute(*(b.load(x, at) for x in arrays)), at)
        b.emit(ops.Continue((), body))
    b.emit(ops.For((), body, as_value(size)))
    return out


def along(b, kind, array, axes, term=lambda x: x):
    """A reduction of `term(element)` over some axes."""
    shape = b.shape(array)
    kept = [axis for axis in range(len(shape)) if axis not in axes]

    def total(outer):
        def element(inner):
            at = dict(zip([*kept, *axes], [*outer, *inner]))
            return term(b.load(array, [at[axis] for axis in range(len(shape))]))

        return b.reduce(kind, [shape[axis] for axis in axes], element)

    return b.map([shape[axis] for axis in kept], total) if kept else total([])


def window(b, array, *axes):
    """A view. Each axis of the array has an index, or a start, a size and a step."""
    ranges = [(base, tuple(map(as_value, axis))) for base, axis in enumerate(axes) if isinstance(axis, tuple)]
    starts = [as_value(axis[0] if isinstance(axis, tuple) else axis) for axis in axes]
    links = [(place, base, step) for place, (base, (_, _, step)) in enumerate(ranges)]
    return b.view(ViewLayout(array, [size for _, (_, size, _) in ranges], starts, links))


def read_only(array):
    return np.broadcast_to(array, array.shape)


def like(value, number):
    return constant(number, value.scalar_type)


def sample(shape, dtype=np.float64, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    numbers = np.random.default_rng(seed).integers(0, 9, (2, *np.atleast_1d(shape)))
    return (numbers[0] + 1j * numbers[1] if np.dtype(dtype).kind == "c" else numbers[0]).astype(dtype)


def set_caches(monkeypatch, **sizes):
    """Compile as if the caches had these sizes."""
    monkeypatch.setattr(target, "GENERIC", target.GENERIC._replace(**sizes))


def totals_in_memory(run):
    """How many buffers its streamed reductions have."""
    return sum(int(size) >= 8 * STREAMED_COLUMNS for size in re.findall(r"alloca \[(\d+) x i8\]", run.llvm))

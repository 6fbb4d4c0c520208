"""Writes graphs in NumPy's notation, eagerly, as the specialiser does, and compares what they do."""

import inspect
import textwrap

import numpy as np

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder, ViewLayout
from jitfront.ir.builder import FALSE, as_value, constant, known, reference
from jitfront.ir.evaluate import evaluate
from jitfront.ir.graph import Graph, Location, Region, Value
from jitfront.ir.structure import statements
from jitfront.ir.text import objects, parse, to_text
from jitfront.ir.transforms import PASSES, optimise
from jitfront.ir.transforms.dead_code import remove_dead_code
from jitfront.ir.transforms.rebuild import simplify
from jitfront.ir.types import F64, OBJECT, ArrayType, ListType, c_order
from jitfront.ir.verify import verify


class Array:
    def __init__(self, program, value):
        self.program, self.builder, self.value = program, program.builder, value

    @property
    def shape(self):
        return self.builder.shape(self.value)

    def at(self, indices):
        shape = self.shape_in_kernel
        indices = indices[len(indices) - len(shape) :]
        return self.builder.load(self.value, [self.builder.stretch(*pair) for pair in zip(indices, shape)])

    def prepared(self):
        self.shape_in_kernel = self.shape
        return self

    def __add__(self, other):
        return self.program.apply("add", self, other)

    def __sub__(self, other):
        return self.program.apply("subtract", self, other)

    def __mul__(self, other):
        return self.program.apply("multiply", self, other)

    def __truediv__(self, other):
        return self.program.apply("divide", self, other)

    def exp(self):
        return self.program.apply("exp", self)

    def copy(self):
        return self.program.map(self.prepared().shape, self.at)

    def reduce(self, kind):
        return self.builder.reduce(kind, self.prepared().shape, self.at)

    def reduce_rows(self, kind, keepdims=False):
        rows, columns = self.prepared().shape
        shape = [rows, as_value(1)][: 1 + keepdims]
        return self.program.map(shape, lambda i: self.builder.reduce(kind, [columns], lambda j: self.at([i[0], *j])))

    def __getitem__(self, key):
        """Slices of the forms `a:-b` and `::-1`, and indices that the caller keeps in bounds."""
        builder, key = self.builder, key if isinstance(key, tuple) else (key,)
        sizes, starts, links = [], [], []
        for axis, size in enumerate(self.shape):
            item = key[axis] if axis < len(key) else slice(None)
            if isinstance(item, slice):
                links.append((len(sizes), axis, as_value(item.step or 1)))
                sizes.append(builder.apply("maximum", builder.add(size, (item.stop or 0) - (item.start or 0)), 0))
                item = builder.subtract(size, 1) if item.step else item.start or 0
            starts.append(as_value(item))
        if not sizes:
            return builder.load(self.value, starts)
        return Array(self.program, builder.view(ViewLayout(self.value, sizes, starts, links)))

    def __setitem__(self, key, source):
        if not isinstance(key, slice | tuple) and len(self.shape) == 1:
            self.builder.store(self.value, _element(source, []), [key])
            return
        target = self[key]
        if isinstance(source, Array):
            for wanted, given in zip(target.shape[::-1], source.prepared().shape[::-1]):
                self.program.check_any((wanted, given), (given, 1))
        self.builder.fill(target.value, lambda indices: _element(source, indices))


def _element(operand, indices):
    if isinstance(operand, Array):
        return operand.at(indices)
    return operand if isinstance(operand, Value) else constant(operand, F64)


class Program:
    def __init__(self):
        self.builder = ArrayBuilder(Region())

    def wrap(self, value):
        return Array(self, value) if isinstance(value.type, ArrayType) else value

    def map(self, shape, body):
        return Array(self, self.builder.map([as_value(size) for size in shape], body))

    def full(self, shape, value):
        return self.map(shape, lambda _: _element(value, []))

    def array(self, *elements):
        array = self.wrap(self.builder.alloc(ArrayType(F64, (0,)), [len(elements)]))
        for index, element in enumerate(elements):
            array[index] = element
        return array

    def apply(self, name, *operands):
        shapes = [x.prepared().shape for x in operands if isinstance(x, Array)]
        shape = max(shapes, key=len)
        for other in shapes:
            for axis in range(-len(other), 0):
                self.check_any((shape[axis], other[axis]), (shape[axis], 1), (other[axis], 1))
                shape = [*shape]
                shape[axis] = self.builder.broadcast(shape[axis], other[axis])
        return self.map(shape, lambda indices: self.builder.apply(name, *(_element(x, indices) for x in operands)))

    def check_any(self, *pairs):
        self.raise_if(self.builder.invert(self.builder.any(*(self.builder.apply("equal", *pair) for pair in pairs))))

    def raise_if(self, condition):
        if self.builder.decided(condition) != FALSE:
            with self.builder.when(condition):
                self.call(ops.Raise, ValueError)

    def exit_if(self, condition, *values):
        with self.builder.when(condition):
            self.call(ops.Exit, _exited, *values)

    def positive(self, x):
        return self.builder.apply("greater", x, constant(0, F64))

    def call(self, kind, function, *arguments):
        operands = [reference(function), *map(_unwrap, arguments)]
        materialisation = ("call", *(("value", k) for k in range(len(operands))))
        return self.builder.emit(kind(operands, materialisation), *([] if issubclass(kind, ops.Failure) else [OBJECT]))

    def through_python(self, array):
        """The same array, after Python has handled it without writing anything."""
        boxed = self.call(ops.Box, np.asarray, array).result
        return self.wrap(self.builder.emit(ops.Unbox(boxed, python=False, writeable=True), array.value.type).result)

    def through_list(self, array):
        rows = self.builder.emit(ops.ListNew(), ListType((array.value.type,))).result
        self.builder.emit(ops.ListAppend(rows, [array.value]))
        return self.wrap(self.builder.emit(ops.ListGet(rows, as_value(0)), array.value.type).results[0])

    def loop(self, count, iteration, *initial):
        """`iteration(*carried)` gives the next carried values, which keep their shapes."""
        builder, values = self.builder, [_unwrap(x) for x in initial]
        shapes = [x.shape if isinstance(x, Array) else None for x in initial]

        def sized(values):
            return [self.wrap(builder.sized(x, shape) if shape else x) for x, shape in zip(values, shapes)]

        with builder.inside(Region()) as region:
            builder.index_below(as_value(count))
            region.arguments += [Value(x.type) for x in values]
            builder.emit(ops.Continue([_unwrap(x) for x in iteration(*sized(region.arguments[1:])) or ()], region))
        return sized(builder.emit(ops.For(values, region, as_value(count)), *(x.type for x in values)).results)

    def either(self, condition, first, second):
        """`first()` if the condition holds, else `second()`: arrays of one type."""
        builder = self.builder
        with builder.inside(Region()) as region:
            with builder.when(condition):
                builder.emit(ops.Break([first().value], region))
            last = builder.emit(ops.Break([second().value], region))
        return self.wrap(builder.emit(ops.Block(region), last.values[0].type).result)


def _unwrap(x):
    return x.value if isinstance(x, Array) else x


def _exited(*values):
    return ("exited", *values)


def trace(function, *ranks):
    """The graph of `function(program, *arrays)`. Each array is given by its rank (1 by default), or its fixed shape."""
    program = Program()
    builder, arrays = program.builder, []
    builder.location = Location(function.__name__, 1)
    for rank in ranks or [1] * (len(inspect.signature(function).parameters) - 1):
        shape = rank if isinstance(rank, tuple) else ()
        builder.region.arguments.append(Value(ArrayType(F64, c_order(len(shape) or rank))))
        arrays.append(Array(program, builder.sized(builder.region.arguments[-1], shape)))
    results = function(program, *arrays)
    results = [_unwrap(x) for x in (results if isinstance(results, tuple | list) else [results]) if x is not None]
    materialisation = ("tuple", *(("value", k) for k in range(len(results))))
    builder.emit(ops.Return(builder.emit(ops.Box(results, materialisation), OBJECT).result))
    return Graph("f", builder.region)


def write_directly(p, a):
    a[:] = 7.0


def write_through_a_list(p, a):
    p.through_list(a)[:] = 7.0


def write_through_a_branch(p, a):
    p.either(p.positive(a.reduce("maximum")), lambda: a, lambda: a * 1.0)[:] = 7.0


def write_through_a_swap(p, a):
    def iteration(old, new):
        new[:] = 7.0
        return new, old

    p.loop(2, iteration, a, p.full(a.shape, 0.0))


def write_after_python_returns_it(p, a):
    p.through_python(a)[:] = 7.0


def write_in_python(p, a):
    p.call(ops.Pycall, lambda x: x.fill(7), a[::-1])


WRITES = [
    write_directly,
    write_through_a_list,
    write_through_a_branch,
    write_through_a_swap,
    write_after_python_returns_it,
    write_in_python,
]


def outcome(graph, make_arguments):
    """All that a caller can see of a call: values, writes, and which arrays are the same or overlap."""
    arguments = make_arguments()
    try:
        result = evaluate(graph, *arguments)
    except ValueError:
        result = "raised"
    seen = [*arguments, *(result if isinstance(result, tuple) else [result])]
    arrays = [x for x in seen if isinstance(x, np.ndarray)]
    return seen, [(a is b, np.shares_memory(a, b)) for a in arrays for b in arrays]


def assert_same_outcome(before, after, make_arguments):
    (expected, expected_sharing), (got, sharing) = outcome(before, make_arguments), outcome(after, make_arguments)
    assert [type(x) for x in got] == [type(x) for x in expected]
    assert sharing == expected_sharing
    for x, y in zip(got, expected):
        if isinstance(x, np.ndarray | np.floating):
            np.testing.assert_allclose(x, y, rtol=1e-9, atol=1e-12, strict=True)
        else:
            assert x == y


def argument_sets(graph):
    """Separate, identical and overlapping arrays of several sizes; then sizes that broadcast, and that do not."""
    sized = [op.operands for op in graph.body.ops if isinstance(op, ops.Sized)]
    fixed = {array: [known(x) for x in sizes] for array, *sizes in sized if None not in map(known, sizes)}

    def arrays(sizes, distance):
        memory = np.sin(np.arange(1.0, 9000.0))
        shapes = [fixed.get(x, [n] * x.type.rank) for x, n in zip(graph.body.arguments, sizes)]
        return [memory[k * distance :][: np.prod(shape)].reshape(shape) for k, shape in enumerate(shapes)]

    cases = [([5] * 4, 2000), ([5] * 4, 0), ([5] * 4, 1), ([0] * 4, 2000), ([1] * 4, 2000)]
    cases += [([6, 1, 6, 1], 2000), ([1, 6, 1, 6], 2000), ([4, 7, 4, 7], 2000)]
    return [lambda case=case: arrays(*case) for case in cases]


def run_pass(graph, run):
    return optimise(graph, passes=[run]) if run in PASSES else run(graph)


def transformed(graph, *passes):
    """The graph after these passes, having checked that it is valid and does the same."""
    verify(graph)
    text = to_text(graph)
    after = remove_dead_code(simplify(graph))
    for run in passes:
        after = run_pass(after, run)
        verify(after)
    after = remove_dead_code(after)
    assert to_text(graph) == text == to_text(parse(text, objects(graph)))
    for make_arguments in argument_sets(graph):
        assert_same_outcome(graph, after, make_arguments)
    return after


def outline(graph):
    """The statements that touch memory or repeat, by name."""
    kinds = (ops.Kernel, ops.Alloc, ops.Load, ops.Store, ops.For, ops.Pycall, ops.Exit)
    return " ".join(op.name for op in statements(graph.body) if isinstance(op, kinds))


def assert_becomes(before, after, *passes):
    """Check passes on IR text. The first is given the graph as parsed."""
    graph = result = parse(before)
    verify(graph)
    for run in passes:
        result = run_pass(parse(before) if result is graph else result, run)
        verify(result)
    assert to_text(result) == textwrap.dedent(after).strip() + "\n"
    for make_arguments in argument_sets(graph):
        assert_same_outcome(graph, result, make_arguments)

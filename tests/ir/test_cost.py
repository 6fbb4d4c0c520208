"""The cost model."""

import pytest

from jitfront.ir import ops
from jitfront.ir.analysis import cost
from jitfront.ir.analysis.cost import UNKNOWN_SIZE, CostModel
from jitfront.ir.builder import constant
from jitfront.ir.graph import Value
from jitfront.ir.types import C128, F64, I64

from .programs import trace


def operation(function, type, *constants):
    return ops.Elementwise(function, [Value(type), *(constant(x, type) for x in constants)]).giving(type)


@pytest.mark.parametrize(
    ("op", "alone", "in_a_kernel", "has_vectors"),
    [
        (operation("add", F64, 1), 1, 1, True),
        (operation("multiply", C128, 1j), 1, 3, True),
        (operation("power", F64, 3), 80, 4, True),
        (operation("power", F64, 0.3), 80, 80, True),
        (operation("remainder", I64, 8), 30, 4, True),
        (operation("strict_sin", F64), 60, 60, False),
    ],
)
def test_one_operation(op, alone, in_a_kernel, has_vectors):
    assert (cost.scalar_cost(op), cost.kernel_cost(op), cost.has_vector_form(op)) == (alone, in_a_kernel, has_vectors)


def test_likely_sizes():
    sizes = []

    def f(p, a):
        b, (n, m) = p.builder, a.shape
        sizes.extend([n, b.subtract(n, 2), b.multiply(n, m), b.subtract(n, m), b.bounded(n, 0, 16)])

    model = CostModel(trace(f, 2))
    assert list(map(model.size, sizes)) == [UNKNOWN_SIZE, UNKNOWN_SIZE - 2, UNKNOWN_SIZE**2, UNKNOWN_SIZE / 2, 16]


def test_a_map_with_one_reader_counts_in_its_work():
    graph = trace(lambda p, a: (a.exp() + 1.0, (twice := a * 2.0) + 1.0, twice), (100,))
    model, (exp, first, twice, second) = CostModel(graph), (op for op in graph.body.ops if isinstance(op, ops.Map))
    assert model.absorbed == {exp} and len(model.users[twice.result]) == 2
    assert (model.work[first].cost, model.work[first].expensive) == (27, True)
    assert (model.work[second].cost, model.work[second].expensive) == (2, False)
    assert list(model.work[first].sources) == graph.body.arguments and model.work[second].streams == {twice.result}


def test_the_work_of_a_loop():
    def f(p, a):
        p.loop(10, lambda: [a.exp()] and None)

    fixed, symbolic = (next(op for op in trace(f, x).body.ops if isinstance(op, ops.For)) for x in ((100,), 1))
    assert 10 * 100 * 26 <= cost.most_work(fixed) <= 10 * 100 * 28
    assert cost.most_work(symbolic) > cost.LONG_WORK
    assert {sizes[0].low: work for sizes, work in cost.iteration_work(fixed).items() if sizes} == {100: 27}

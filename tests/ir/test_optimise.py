"""The whole pipeline, on random programs that mix temporaries, views, writes, loops and Python."""

import random

import pytest

from jitfront.ir import ops, transforms
from jitfront.ir.text import to_text
from jitfront.ir.transforms import optimise
from jitfront.ir.verify import InvalidGraph

from .programs import argument_sets, assert_same_outcome, trace


def negate(array):
    array *= -1


def random_program(seed):
    rng = random.Random(seed)

    def statement(p, arrays, depth):
        x, y = (rng.choice(arrays[-3:] if rng.random() < 0.6 else arrays) for _ in range(2))

        def block(*carried):
            inner = [*arrays, *carried]
            for _ in range(rng.randrange(6)):
                statement(p, inner, depth + 1)
            return inner[-4:]

        def whole(pool):
            """An array that can take the place of the first argument."""
            same = [z for z in pool if z.value.type == arrays[0].value.type and z.shape == arrays[0].shape]
            return rng.choice(same or arrays[:1])

        match rng.randrange(21 if depth < 2 else 18):
            case 0 | 1 | 2:
                arrays.append(x + y)
            case 3 | 4:
                arrays.append(x * rng.choice([0.5, 0.25]))
            case 5 | 6:
                arrays.append(p.apply("sin", x))
            case 7:
                arrays.append(rng.choice([x.copy, lambda: p.full(x.shape, 0.5), lambda: x[::-1]])())
            case 8:
                arrays.append(x * p.builder.apply("tanh", y.reduce(rng.choice(["add", "maximum"]))))
            case 9 | 10:
                x[:] = y
            case 11:
                x[1:-1] = y[2:] - y[:-2]
            case 12:
                arrays.append(rng.choice([p.through_list, p.through_python])(x))
            case 13:
                p.call(ops.Pycall, negate, x)
            case 14:
                p.exit_if(p.builder.apply("equal", arrays[0].shape[0], rng.choice([4, 6, 9])), x, y)
            case 15:
                p.exit_if(p.positive(p.builder.apply("log", x.reduce("maximum"))), y)
            case 16 | 17:
                p.raise_if(p.builder.apply("less", p.builder.apply("minimum", x.shape[0], y.shape[0]), 2))
                x[rng.randrange(2)] = y[rng.randrange(2)]
            case 18 | 19:
                starts = [whole(arrays) for _ in range(rng.randrange(3))]

                def iteration(*carried):
                    pool = block(*carried)
                    return [whole(pool) for _ in carried]

                arrays += p.loop(rng.randrange(4), iteration, *starts)
            case 20:
                arrays.append(p.either(p.positive(x.reduce("minimum")), lambda: whole(block()), lambda: whole(block())))

    def function(p, *arguments):
        arrays = list(arguments)
        for _ in range(rng.randrange(4, 16)):
            statement(p, arrays, 0)
        return [arrays[-1], *rng.sample(arrays, rng.randrange(2))]

    return trace(function, *rng.choice([(1, 1), (1,), ((4,), (4,)), ((500,), (500,))]))


@pytest.mark.parametrize("seed", range(80))
def test_random_programs_do_the_same(seed):
    graph = random_program(seed)
    text = to_text(graph)
    optimised = optimise(graph, check=True)
    assert to_text(graph) == text
    for make_arguments in argument_sets(graph):
        assert_same_outcome(graph, optimised, make_arguments)


def test_check_names_the_pass_that_broke_the_graph():
    def truncate(analyses):
        analyses.graph.body.ops.pop()
        return analyses.graph

    with pytest.raises(InvalidGraph, match="after truncate"):
        optimise(trace(lambda p, a: a + 1.0), check=True, passes=(*transforms.PASSES, truncate))

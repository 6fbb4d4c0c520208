"""Random kernels against the evaluator, for the combinations that nobody thought to write down."""

import random
from typing import get_args

import pytest
from kernel_graphs import KNOWLEDGE, Kernels, assert_identical, like, sample, window

from jitfront.ir.builder import as_value
from jitfront.ir.evaluate import evaluate
from jitfront.ir.ops import Reducer
from jitfront.ir.types import BOOL, F32, F64, I8, I64, U16

SIDE = 90
SIZES = (0, 1, 1, 2, 3, 5, 8, 9, 17, 17, 33, 40)


class RandomKernel:
    """Its numbers stay small and whole, so that every order of addition gives the same result."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.type = self.random.choice([F64, F64, F32, I64, I8, U16])
        self.sizes = self.random.choices(SIZES, k=4)

    def arguments(self):
        return [sample((SIDE, SIDE), self.type.dtype), sample((SIDE, SIDE), self.type.dtype, 1).T, *self.sizes]

    def write(self, b, first, second, *sizes):
        self.b, self.arrays, pick = b, (first, second), self.random.choice
        self.lengths = [pick([b.bounded(size, 0, 40), as_value(known)]) for size, known in zip(sizes, self.sizes)]
        shape = self.lengths[: pick([1, 2, 2])]

        def element(at):
            return self.expression(at, 3)

        match pick(["map", "fill", "fill", "reduce"]):
            case "map":
                return [b.map(shape, element, pick([(0, 1), (1, 0)]) if len(shape) == 2 else None)]
            case "reduce":
                return [b.reduce(pick(["add", "maximum"]), shape, element)]
        axes = [(start, size, step) for size in shape for start, step in [pick([(0, 1), (1, 1), (3, 2), (50, -1)])]]
        axes = axes if len(axes) == 2 else self.random.sample([*axes, 4], 2)
        return b.fill(window(b, first, *axes), element)

    def index(self, at):
        b, i, j = self.b, self.random.choice(at), self.random.choice(at)
        return self.random.choice(
            [lambda: i] * 6
            + [
                lambda: 4,
                lambda: b.add(i, 1),
                lambda: b.add(i, j),
                lambda: b.subtract(50, i),
                lambda: b.multiply(i, 2),
                lambda: b.stretch(i, self.lengths[3]),
                lambda: b.apply("minimum", i, j),
                lambda: b.apply("remainder", b.subtract(i, j), 11),
                lambda: b.cast(b.load(self.arrays[1], [i, j]), I64),
            ]
        )()

    def expression(self, at, depth):
        b, pick = self.b, self.random.choice
        match (
            pick(["load", "index", "pair", "pair", "pair", "fmod", "select", "reduce", "reduce"]) if depth else "load"
        ):
            case "load":
                return b.load(pick(self.arrays), [self.index(at), self.index(at)])
            case "index":
                return b.cast(pick(at), self.type)
            case "pair":
                return b.apply(pick(["add", "maximum"]), *(self.expression(at, depth - 1) for _ in range(2)))
            case "fmod":
                return b.apply("fmod", x := self.expression(at, depth - 1), like(x, 7))
            case "select":
                x, y = (self.expression(at, depth - 1) for _ in range(2))
                return b.select(b.apply("less", x, like(x, 4)), x, y)
        if len(at) > 2:
            return self.expression(at, 0)
        shape = self.random.sample(self.lengths, pick([1, 1, 2]))
        if pick([False, False, True]):
            flag = b.reduce(pick(get_args(Reducer)), shape, lambda k: b.cast(self.expression(at + k, depth - 1), BOOL))
            return b.cast(flag, self.type)
        total = b.reduce("add", shape, lambda k: self.expression(at + k, depth - 1))
        return b.apply("minimum", total, like(total, 100)) if depth < 3 else total


@pytest.mark.parametrize("seed", range(60))
def test_random_kernel(seed):
    kernel = RandomKernel(seed)
    actual, expected = kernel.arguments(), kernel.arguments()
    run = Kernels(kernel.write, *actual, known=KNOWLEDGE[seed % 3])
    for got, wanted in zip([*run(*actual), actual[0]], [*evaluate(run.graph, *expected), expected[0]], strict=True):
        assert_identical(got, wanted)

"""Random loop nests, with the thresholds so low that every pass fires on small arrays."""

import math
import os
import random

import numpy as np
import pytest
from oracle import agree

from jitfront.codegen.schedule import heuristics
from jitfront.ir import target
from jitfront.ir.transforms import (
    loop_vectorisation,
    node_splitting,
    parallelisation,
    tiling,
    tiling_plan,
    unroll_and_jam,
)

SEEDS = range(int(os.environ.get("SEED", 0)), int(os.environ.get("SEED", 0)) + int(os.environ.get("NESTS", 24)))
LOW = {
    target: {"GENERIC": target.Target(l1_cache=600, l2_cache=2000, last_cache=1)},
    unroll_and_jam: {"_OUTGROWS_CACHE": 0, "_LEAST_TERMS": 18},
    heuristics: {"LONG": 4, "_WORTH_JAMMING": 1, "_STAYS_IN_CACHE": 0, "_OUTGROWS_CACHE": 0},
    tiling_plan: {
        "_OUTGROWS_CACHE": 0.03,
        "_WORTH_A_LOOK": 1,
        "_WORTH_THREADS": 1,
        "_LEAST_SUMMED_ROWS": 1,
        "_WORTH_SHARING": 400,
        "ROW_PIECE": 4,
    },
    tiling: {"ROW_PIECE": 4, "_COLUMN_PIECE": 3, "_GROUP_ROWS": 8},
    parallelisation: {"_LEAST_WORK": 1, "_WORTH_SAVING": 1, "_STRIPS": 3},
    loop_vectorisation: {"_LEAST_WORK": 1},
    node_splitting: {"_LEAST_ELEMENTS": 1},
}


class Writer:
    """The numbers are small integers, so that the order of a sum does not show."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def pick(self, *options):
        return self.random.choice(options)

    def index(self, loops, axis):
        if not loops:
            return self.pick("0", "3", "-1")
        own, any_loop = loops[min(axis, len(loops) - 1)], self.pick(*loops)
        return self.pick(*[own] * 7, any_loop, any_loop, f"{own} - 1", f"{own} + 1", f"n - 1 - {own}", "0")

    def array(self):
        return self.pick("a", "b", "c", "d")

    def element(self, loops):
        return f"{self.array()}[{self.index(loops, 0)}, {self.index(loops, 1)}]"

    def line(self, loops, part):
        index = self.index(loops, self.pick(0, 1))
        return self.array() + self.pick(f"[{index}, {part}]", f"[{part}, {index}]")

    def value(self, loops, part, depth=2):
        """`part` is None for a scalar, a slice for a vector, and ... for a matrix."""
        if depth and self.random.random() < 0.6:
            left, right = self.value(loops, part, depth - 1), self.value(loops, part, depth - 1)
            return self.pick(f"({left} + {right})", f"({left} - {right})", f"np.minimum({left}, {right})")
        if part is None:
            total = self.line(loops, self.pick(":", "2:6", f":{self.pick('n', *loops)}"))
            return self.pick(
                *[self.element(loops)] * 4, f"{total}.sum()", "t", f"math.sqrt({self.element(loops)} ** 2)"
            )
        if part is ...:
            reduced = f"{self.array()}.{self.pick('sum', 'max')}({self.pick(0, 1)}, keepdims=True)"
            column = f"{self.line(loops, ':')}[:, None]"
            return self.pick(*[self.array()] * 5, f"{self.array()}.T", reduced, reduced, column, self.line(loops, ":"))
        vector, matrix = self.pick("v", self.line(loops, ":")), self.array()
        products = [
            f"({matrix} @ {vector})[{part}]",
            f"({matrix}[{part}] @ {vector})",
            f"({vector} @ {matrix}[:, {part}])",
        ]
        product = f"{self.pick(*products)} % 5"
        return self.pick(*[self.line(loops, part)] * 4, f"v[{part}]", product, product, self.element(loops))

    def statement(self, loops, indent):
        assign = self.pick("=", "=", "+=", "-=")
        match (
            self.pick("loop", "loop", "loop", "element", "line", "matrix", "vector")
            if not loops
            else self.pick(
                *["loop"] * (3 - len(loops)), *["element"] * (1 + len(loops)), "line", "line", "scalar", "if", "sum"
            )
        ):
            case "loop":
                counter = "ijk"[len(loops)]
                limits = self.pick("n", "n", "1, n - 1", "1, n - 1", "n - 2, 0, -1", "0, n, 2", *loops)
                body = [self.statement([*loops, counter], indent + " ") for _ in range(self.pick(1, 1, 2, 3))]
                return "\n".join([f"{indent}for {counter} in range({limits}):", f"{indent} t = np.float64(1)", *body])
            case "element":
                return f"{indent}{self.element(loops)} {assign} {self.value(loops, None)} % 7"
            case "line":
                part = self.pick(":", ":", "1:-1", f":{self.pick('n', *loops)}", f"{self.pick('2', *loops)}:")
                return f"{indent}{self.line(loops, part)} {assign} {self.value(loops, part)} % 7"
            case "matrix":
                return f"{indent}{self.array()}[:] {assign} {self.value(loops, ...)} % 7"
            case "vector":
                return f"{indent}v[:] {assign} {self.value(loops, ':')} % 7"
            case "scalar":
                return f"{indent}t = np.float64({self.value(loops, None)})"
            case "sum":
                counter, start = "m", self.pick("0.0", "t", self.element(loops))
                term = self.value([*loops, counter], None, 1)
                return f"{indent}s = {start}\n{indent}for {counter} in range(1, n - 1): s += {term}\n{indent}t = s"
        return f"{indent}if {self.value(loops, None, 0)} > 2:\n{self.statement(loops, indent + ' ')}"

    def function(self):
        body = "\n".join(self.statement([], " ") for _ in range(self.pick(1, 2, 3, 4)))
        start = " n = len(a); c = np.zeros(a.shape); d = b + 1; t = np.float64(2)"
        return f"def nest(a, b, v):\n{start}\n{body}\n return c, d"


def arguments(size, overlap=False):
    def make():
        memory = np.random.default_rng(size).integers(0, 6, (2 * size + 1, size)).astype(float)
        return memory[:size], memory[1 : size + 1] if overlap else memory[size:-1], memory[-1]

    return make


@pytest.mark.parametrize("seed", SEEDS)
def test_agrees(seed, monkeypatch):
    for module, values in LOW.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)
    source, names = Writer(seed).function(), {"np": np, "math": math}
    print(source)
    exec(source, names)
    calls = [arguments(19), arguments(24), arguments(5), arguments(17, overlap=True)]
    agree(names["nest"], *(calls if seed % 3 == 0 else calls[:1]), modes=["PIJit"])

"""Random programs with loops, branches, aliases and writes. JITFRONT_TEST_PROGRAMS sets how many, and SEED which."""

import copy
import os
import random
import runpy

import numpy as np
import pytest
from evaluated import Evaluated
from gradients.differences import assert_gradients, check, sample

from jitfront import jit
from jitfront.autograd import grad, jvp, vjp

SIZE = 6
FIRST = int(os.environ.get("SEED", 0)) * 10**6
SEEDS = range(FIRST, FIRST + int(os.environ.get("JITFRONT_TEST_PROGRAMS", 8)))
VECTORS, SCALARS = ("x", "y", "u", "v"), ("s", "t")


class Writer:
    """Values stay small and smooth, so that differences are accurate; only integers decide a branch."""

    def __init__(self, seed, depth=2):
        self.random, self.depth = random.Random(seed), depth
        self.counters = []

    def pick(self, *options):
        chosen = self.random.choice(options)
        return chosen() if callable(chosen) else chosen

    def index(self):
        return self.pick(str(self.random.randrange(-SIZE, SIZE)), *(f"({i} + n) % {SIZE}" for i in self.counters))

    def condition(self):
        return f"({' + '.join(['n', *self.counters])}) % {self.pick(2, 3)} == {self.pick(0, 1)}"

    def part(self, length):
        start = self.random.randrange(SIZE - length + 1)
        vector = self.pick(*VECTORS, "m[1]", f"m[({self.index()}) % 3]", "m.reshape(-1)[::3]")
        stepped = [f"{vector}[{start % 2}::2]", "m[:, 2]", f"{vector}[picks]"] if length == 3 else []
        whole = [vector] * 3 if length == SIZE else []
        return self.pick(*(f"{vector}[{start}:{start + length}]{x}" for x in ("", "[::-1]")), *stepped, *whole)

    def scalar(self, depth=2):
        leaves = (*SCALARS, lambda: f"{self.pick(*VECTORS)}[{self.index()}]", lambda: f"m[1, {self.index()}]")
        deeper = (
            lambda: f"np.sin({self.scalar(depth - 1)} * {self.scalar(depth - 1)})",
            lambda: f"({self.scalar(depth - 1)} - {self.scalar(depth - 1)}) / 2",
            lambda: f"{self.vector(4, depth - 1)}.mean()",
            lambda: f"np.tanh({self.part(3)} @ {self.part(3)})",
        )
        return self.pick(*leaves, *(deeper if depth else ()))

    def vector(self, length, depth=2):
        deeper = (
            lambda: f"np.sin({self.vector(length, depth - 1)} * {self.vector(length, depth - 1)})",
            lambda: f"(({self.vector(length, depth - 1)} + {self.scalar(depth - 1)}) / 2)",
            lambda: f"(({self.vector(length, depth - 1)} - {self.vector(length, depth - 1)}) * 0.6)",
            lambda: f"np.roll({self.vector(length, depth - 1)}, {self.pick('1', '-1', 'n')})",
        )
        return self.pick(lambda: self.part(length), *(deeper if depth else ()))

    def simple(self):
        length, (a, b) = self.pick(3, 4, SIZE), self.random.sample(VECTORS, 2)
        return self.pick(
            lambda: f"{self.pick(*SCALARS)} = {self.scalar()}",
            lambda: f"{a} = {self.vector(SIZE)}",
            lambda: f"{a} = {self.vector(SIZE)}.copy()",
            lambda: f"{a}[{self.index()}] {self.pick('=', '*=')} {self.scalar()}",
            lambda: f"{self.part(length)}[:] = {self.vector(length)}",
            lambda: f"{self.part(length)}[:] {self.pick('+=', '*=', '-=')} 0.5 * {self.vector(length)}",
            lambda: f"{a}[picks] = {self.vector(3)}",
            lambda: f"m[1:] = np.sin(m[:-1] * {self.vector(SIZE)})",
            f"{a}, {b} = {b}, {a}",
            f"kept.append({a})",
            f"{a} = kept[n % len(kept)]",
        )

    def statement(self, depth):
        kind = self.pick("simple", "simple", *(("for", "while", "if", "if") if depth else ()))
        if kind == "simple":
            return [self.simple()]
        if kind == "if":
            jumps = ("break", "continue", f"return {self.scalar()}") if self.counters else ()
            jump = [f"    {self.pick(*jumps)}"] if jumps and self.pick(True, False) else []
            otherwise = ["else:", *self.block(depth - 1)] if self.pick(True, False) else []
            return [f"if {self.condition()}:", *self.block(depth - 1), *jump, *otherwise]
        self.counters.append(i := f"i{len(self.counters)}")
        head = [f"for {i} in range({self.pick('2', '3', 'n')}):"]
        lines = head if kind == "for" else [f"{i} = 0", f"while {i} < n:", f"    {i} += 1"]
        lines += self.block(depth - 1)
        self.counters.pop()
        return lines

    def block(self, depth, most=3):
        return [f"    {line}" for _ in range(self.random.randint(1, most)) for line in self.statement(depth)]

    def program(self):
        head = ["import numpy as np", "def f(x, y, m, s, picks, n):", "    u, v, t = x * y, np.ones(6), 0.5"]
        result = f"    return s * t + np.sin(x + 2 * y) @ {self.pick('(u * v)', 'u')}[::-1] + (m * m).mean()"
        body = [*self.block(self.depth, 2 * self.depth), *self.block(self.depth, self.depth)]
        return "\n".join([*head, "    kept = [v * 2]", *body, result, ""])


class RoughWriter(Writer):
    """Adds kinks, ties, zeros and masks, where differences say nothing but the two modes must still agree."""

    def condition(self):
        return self.pick(super().condition, lambda: f"{self.scalar(0)} > {self.pick('0.6', self.scalar(0))}")

    def scalar(self, depth=2):
        rough = (
            lambda: f"{self.vector(4, depth - 1)}.{self.pick('max', 'min', 'prod', 'std')}()",
            lambda: f"np.linalg.norm({self.vector(3, depth - 1)}) ** {self.pick(1, 2)} / 3",
            lambda: f"{self.pick('max', 'min', 'np.hypot')}({self.scalar(depth - 1)}, {self.scalar(depth - 1)})",
            lambda: f"np.tanh({(a := self.pick(*VECTORS))}[{a} > 0.7].sum())",
            "np.tanh(np.linalg.det(m[:, 1:4]))",
            "log[n % len(log)]",
        )
        return self.pick(*rough) if depth and self.pick(True, False) else super().scalar(depth)

    def vector(self, length, depth=2):
        def inner():
            return self.vector(length, depth - 1)

        rough = (
            lambda: f"np.{self.pick('maximum', 'minimum', 'fmax')}({inner()}, {inner()})",
            lambda: f"np.where({(a := inner())} > 0.6, np.sqrt({a} - 0.6), {inner()})",
            lambda: f"np.{self.pick('abs', 'sort', 'floor', 'tanh', 'cumprod')}({inner()})",
            lambda: f"np.sqrt(np.maximum({inner()} - 1.03, 0))",
            lambda: f"np.{self.pick('abs', 'real', 'imag')}(np.exp(1j * {inner()}) * {inner()})",
            lambda: f"np.sin(m * {self.vector(SIZE, depth - 1)}).{self.pick('max', 'prod', 'mean')}(0)[:{length}]",
            lambda: f"({inner()} / (1 + {inner()} ** 2))",
        )
        return self.pick(*rough) if depth and self.pick(True, False) else super().vector(length, depth)

    def simple(self):
        a, b = self.random.sample(VECTORS, 2)
        rough = (
            lambda: f"{a}[{b} > 0.8] {self.pick('=', '*=')} {self.scalar(1)}",
            lambda: f"{self.part(3)}[:] = {self.pick('0.0', '1.0', self.scalar(0))}",
            lambda: f"log.{self.pick('append(', 'insert(0, ', 'insert(n, ')}{self.scalar(1)})",
            lambda: f"log[-1] = {self.scalar(1)}",
            lambda: f"{self.pick('log', 'kept')}.reverse()",
            lambda: f"log.extend(log[:{self.pick('1', 'n')}])",
            lambda: f"kept.insert(0, {a})",
            lambda: f"kept.append({a}); {b} = kept.pop({self.pick('', '0')})",
            lambda: f"np.add.at({a}, picks, {self.vector(3, 1)} / 2)",
            "m[:] = np.tanh(m[:, :3] @ m)",
            f"{a} = np.zeros(6)",
        )
        return self.pick(*rough) if self.pick(True, False, False) else super().simple()

    def program(self):
        return super().program().replace("    kept = [", "    log = [s] * (n + 1)\n    kept = [")


def written(writer, folder):
    (path := folder / "generated.py").write_text(source := writer.program())
    print(source)
    return runpy.run_path(str(path))


@pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_generated_program(seed, tmp_path):
    namespace = written(Writer(seed), tmp_path)
    arguments = sample(SIZE), sample(SIZE, seed=1), sample(3, SIZE), 0.7, np.array([4, 1, 4])
    if seed % 4 == 3:
        call = *arguments, 3
        _, pullback = vjp(lambda *floats: namespace["f"](*floats, np.array([4, 1, 4]), 3), *copy.deepcopy(call[:4]))
        pullback(1.0)
        assert_gradients(namespace["f"], call, range(4), pullback(1.0))
        return
    calls = [(*arguments, n) for n in (2, 3, 0)] if seed % 3 else [(*arguments, 3)]
    check(namespace["f"], *calls, mode=("PSJit", "PIJit")[seed % 2], dynamic=len(calls) > 1)


@pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_the_two_modes_agree(seed, tmp_path):
    """A tangent is the gradient times the direction. Every fourth program is a derivative itself, in either mode."""
    namespace = written(RoughWriter(seed, depth=2 - seed % 2), tmp_path)  # the costly kinds are odd
    program, picks, inner = namespace["f"], np.array([4, 1, 4]), seed % 8

    def copies(point):
        return point[0].copy(), point[1].copy(), point[2].copy(), point[3]

    def dot(a, b):
        return a[0] @ b[0] + a[1] @ b[1] + (a[2] * b[2]).sum() + a[3] * b[3]

    def both(point, direction, n):
        def plain(*x):
            return program(*x, picks, n)

        def function(*x):
            if inner == 3:
                return dot(grad(plain, (0, 1, 2, 3))(*x), direction)
            return jvp(plain, x, direction)[1] if inner == 7 else plain(*x)

        gradient = grad(function, (0, 1, 2, 3))(*copies(point))
        return jvp(function, copies(point), direction)[1], dot(gradient, direction)

    mode, dynamic = ("PSJit", "PIJit")[seed // 8 % 2 ^ seed % 2], bool(seed % 3)
    native = jit(both, mode=mode, fullgraph=True, dynamic=dynamic, recompile_limit=len(SEEDS) * 4)
    run = native if seed % 10 == 1 else Evaluated(both, mode, True, dynamic)
    point = sample(SIZE).round(1), sample(SIZE, seed=1).round(1), sample(3, SIZE), 0.7
    direction = *(sample(*x.shape, seed=2, low=-1, high=1) for x in point[:3]), 0.3
    for n in (2, 3, 0) if dynamic else (3,):
        forward, reverse = run(point, direction, n)
        assert forward == pytest.approx(reverse, rel=1e-8, abs=1e-10)

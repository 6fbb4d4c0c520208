"""The steps of a stencil run together, tile by tile. The cache is tiny, so that small grids make many tiles."""

import os
import random
import signal
from functools import partial

import numpy as np
import pytest
from observe import difference
from oracle import agree, behaviour

from jitfront import jit
from jitfront.dispatch import compiler
from jitfront.ir import target
from jitfront.ir.evaluate import evaluate
from jitfront.ir.transforms import PASSES, optimise, time_tiling, time_tiling_plan
from jitfront.specialise.policy import History, Policy

SEEDS = range(int(os.environ.get("SEED", 0)), int(os.environ.get("SEED", 0)) + int(os.environ.get("STENCILS", 12)))


@pytest.fixture
def small_cache(monkeypatch):
    monkeypatch.setattr(target, "GENERIC", target.Target(l2_cache=400, last_cache=9000))
    monkeypatch.setattr(time_tiling_plan, "_LEAST_ROWS", 4)
    for name, value in {"_BANDS": 2, "_ENOUGH_STEPS": 3, "_LEAST_POINTS": 40, "_LEAST_WIDTH": 3}.items():
        monkeypatch.setattr(time_tiling, name, value)


def arguments(steps, *shape, order="C"):
    """Whole numbers, so that every element is exact and depends on all its inputs."""
    draw = np.random.default_rng(steps).integers
    u, v, w = (np.asarray(draw(0, 100, shape), float, order) for _ in range(3))
    return lambda: (steps, u.copy("K"), v.copy("K"), w.copy("K"), np.arange(steps + 1.0))


def optimised(function, make, dynamic=False):
    """The graph, and whether the pass has changed it."""
    bound, results = (function, *make()), []
    graph = compiler.specialise(bound, Policy(True, "PIJit", dynamic, dynamic, lambda: None), History()).graph

    def tile_time_steps(analyses):
        results.append(time_tiling.tile_time_steps(analyses))
        return results[-1]

    passes = [tile_time_steps if run is time_tiling.tile_time_steps else run for run in PASSES]
    return optimise(compiler.speculate(graph, bound) or graph, check=True, passes=passes), any(results)


def is_tiled(function, make, dynamic=False):
    return optimised(function, make, dynamic)[1]


def two_arrays(steps, u, v, w, f):
    for _ in range(steps):
        v[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + 2 * u[1:-1, 2:]) % 97
        u[1:-1, 1:-1] = (v[:-2, 1:-1] + 3 * v[2:, 1:-1] + v[1:-1, :-2] + v[1:-1, 2:]) % 97


def in_place_with_boundaries(steps, u, v, w, f):
    time = 0.0
    for t in range(steps):
        u[1:-1, 1:-1] += (u[2:, 1:-1] - u[:-2, 2:]) % 7 * w[1:-1, 1:-1]
        time += 0.5
        u[0], u[:, -1] = u[1] + time, f[t]
        u[-1, -1] = u[-2, -2]
        u[3, 2] += 1
    return time


def swapped(steps, u, v, w, f):
    for t in range(steps):
        w[1:-1] = (v[:-2] + 2 * v[2:] - u[1:-1]) % 97
        u, v, w = v, w, u
        f[t] = v[3, 2]
    return u, v


def rebound(steps, u, v, w, f):
    old = v + 1
    for _ in range(steps):
        new = u.copy()
        new[1:-1] = (u[2:] + 2 * u[:-2] - old[1:-1]) % 97
        old, u = u, new
    return old, u


def periodic(steps, u, v, w, f):
    for _ in range(steps):
        u, v = (v + np.roll(u, 1, 0) + 2 * np.roll(u, (-2, 1), (0, 1))) % 97, (u + np.roll(v, -1, 0)) % 97
    return u, v


def ghost_rows(steps, u, v, w, f):
    for _ in range(steps):
        u[0], u[-1] = u[-2] + 1, 5
        v[1:-1] = (u[2:] + 2 * u[:-2]) % 97
        v[-1] = v[1]
        u[:-1] = v[1:]


def red_and_black(steps, u, v, w, f):
    for _ in range(steps):
        u[1:-1:2] = (u[:-2:2] + 2 * u[2::2]) % 97
        u[2:-1:2] = (u[1:-2:2] + 3 * u[3::2]) % 97


@pytest.mark.parametrize(
    ("function", "dynamic", "mode"),
    [
        (two_arrays, True, "PSJit"),
        (in_place_with_boundaries, True, "PIJit"),
        (swapped, True, "PSJit"),
        (rebound, True, "PSJit"),
        (periodic, True, "PIJit"),
        (ghost_rows, False, "PSJit"),
        (red_and_black, False, "PIJit"),
    ],
)
def test_stencils_are_tiled(function, dynamic, mode, small_cache):
    calls = [
        arguments(7, 61, 20),
        arguments(0, 61, 20),
        arguments(1, 61, 20),
        arguments(5, 6, 5),
        arguments(4, 300, 200),
    ]
    assert is_tiled(function, calls[0], dynamic)
    agree(function, *(calls if dynamic else calls[:1]), modes=[mode], dynamic=dynamic or None)


def far_row(steps, u, v, w, f):
    for _ in range(steps):
        u[1:-1] = (u[2:] + u[:-2] + u[30]) % 97


def transposes(steps, u, v, w, f):
    for _ in range(steps):
        v[1:] = u[:-1] + 1
        u[:] = v.T


def needs_a_total(steps, u, v, w, f):
    for _ in range(steps):
        u[1:-1] = (u[2:] + u[:-2] + u.max()) % 97


def moving_source(steps, u, v, w, f):
    for t in range(steps):
        u[1:-1] = (u[2:] + u[:-2]) % 97
        u[8 * t] = 1


def stops_early(steps, u, v, w, f):
    for _ in range(steps):
        u[1:-1] = (u[2:] + u[:-2]) % 97
        if u[4, 4] > 90:
            break


def keeps_an_element(steps, u, v, w, f):
    total = 0.0
    for _ in range(steps):
        u[1:-1] = (u[2:] + u[:-2]) % 97
        total += u[4, 4]
    return total


def reads_what_it_records(steps, u, v, w, f):
    for t in range(steps):
        u[1:-1] = (u[2:] + u[:-2] + f[t]) % 97
        f[t + 1] = u[4, 4]


@pytest.mark.parametrize(
    "function",
    [far_row, transposes, needs_a_total, moving_source, stops_early, keeps_an_element, reads_what_it_records],
)
def test_other_loops_are_not(function, small_cache):
    assert not is_tiled(function, arguments(7, 61, 61))


def test_a_grid_that_fits_the_cache_is_not():
    assert not is_tiled(two_arrays, arguments(7, 300, 300))


def test_arrays_that_overlap_or_cannot_be_written(small_cache):
    def overlapping():
        steps, u, _, w, f = arguments(7, 66, 20)()
        return steps, u[:-5], u[5:], w[5:], f

    def read_only():
        steps, u, v, w, f = arguments(7, 61, 20)()
        v.flags.writeable = False
        return steps, u, v, w, f

    agree(swapped, overlapping, read_only, modes=["PSJit"])


def grows(steps, u, v, w, f):
    for _ in range(steps):
        u, v = np.concatenate((v[2:], u[:3])), u
    return u, v


def test_carried_arrays_that_change_shape():
    agree(grows, arguments(3, 9), arguments(6, 4), modes=["PSJit"], dynamic=True)


def counts_steps(steps, u, v):
    for _ in range(steps):
        v[1:-1] = 0.5 * (u[:-2] + u[2:]) + 1
        v[0], v[-1] = u[0] + 1, u[-1] + 1
        u[:] = v


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it needs a timer")
def test_ctrl_c_leaves_a_whole_step(small_cache):
    jitted, u, v = jit(counts_steps, fullgraph=True, dynamic=True), np.zeros((400, 300)), np.zeros((400, 300))
    assert is_tiled(counts_steps, lambda: (9, u, v), dynamic=True)
    jitted(9, u, v)
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            jitted(10**9, u, v)
    finally:
        signal.signal(signal.SIGALRM, handler)
    assert u.min() == u.max() == v.min() == v.max() >= 9


class Writer:
    """Writes a time loop over arrays with `rank` axes."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rank, self.wraps = self.pick(1, 2, 2, 2, 3), self.pick(False, False, True)

    def pick(self, *options):
        return self.random.choice(options)

    def array(self):
        return self.pick("u", "v", "w")

    def part(self, cuts):
        """A cut says how much shorter than the axis a slice is, or else at which end an index lies."""
        words = []
        for cut in cuts:
            start = self.random.randint(0, 2 if isinstance(cut, str) else cut)
            is_low = (cut == "low") != (self.wraps and not words and self.pick(True, False))
            words.append(
                f"{start if is_low else -1 - start}" if isinstance(cut, str) else f"{start}:{start - cut or ''}"
            )
        return f"[{', '.join(words)}]"

    def value(self, cuts):
        def term():
            array = self.array()
            if self.wraps and not any(cuts) and self.pick(True, False):
                return f"np.roll({array}, {self.pick(1, -1, 2)}, {self.random.randrange(self.rank)})"
            return array + self.part(cuts)

        return f"({term()} + 2 * {term()} + {self.pick(term(), 't', 'f[t]', 'time')}) % 97"

    def statement(self):
        cuts, array = [self.pick(0, 1, 2, 2) for _ in range(self.rank)], self.array()
        match self.pick(*["fill"] * 4, "edge", "edge", "copy", "rebind", "swap", "record"):
            case "edge":
                for _ in range(self.pick(1, 1, 2)):
                    cuts[self.random.randrange(self.rank)] = self.pick("low", "high")
            case "copy":
                return (
                    f"old = {array}.copy(); {array}{self.part(cuts)} = old{self.part(cuts)} + old{self.part(cuts)} % 3"
                )
            case "rebind":
                return f"{array} = {self.value([0] * self.rank)}"
            case "swap":
                return self.pick("u, v = v, u", "u, v, w = v, w, u")
            case "record":
                return f"trace[t] = {array}{self.part(['low'] * self.rank)}"
        return f"{array}{self.part(cuts)} {self.pick('=', '=', '+=')} {self.value(cuts)}"

    def function(self):
        first = f"{self.array()}{self.part([2] * self.rank)} = {self.value([2] * self.rank)}"
        body = [first, "time += 1", *(self.statement() for _ in range(self.pick(1, 2, 3, 4)))]
        start = f" trace = np.zeros(steps); time = 0.0; {self.pick('pass', 'v = v + 1', 'w = w + 1; u = u + 2')}"
        loop = "".join(f"\n  {line}" for line in body)
        return f"def stencil(steps, u, v, w, f):\n{start}\n for t in range(steps):{loop}\n return u, v, w, trace"


def test_generated_stencils(small_cache):
    """The evaluator checks every index, and runs the bands in reverse, so that a dependence between two would show."""
    tiled = 0
    for seed in SEEDS:
        writer, names = Writer(seed), {"np": np}
        exec(source := writer.function(), names)
        shape = {1: (500,), 2: (83, 8), 3: (61, 6, 4)}[writer.rank]
        make = arguments(5, *shape[::-1], order="F") if seed % 5 == 4 and not writer.wraps else arguments(5, *shape)
        graph, is_changed = optimised(stencil := names["stencil"], make, dynamic=seed % 3 == 0)
        if is_changed:
            tiled += 1
            found = difference(behaviour(stencil, make), behaviour(partial(evaluate, graph, stencil), make))
            assert found is None, f"seed {seed}: {found}\n{source}"
    assert tiled >= len(SEEDS) // 3

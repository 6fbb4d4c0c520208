"""Ordinary NumPy programs, timed as they are and under `jit` in both modes."""

import copy
import time

import numpy as np

from jitfront import jit


def diffuse(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return u


def mish(x):
    return x * np.tanh(np.log(1 + np.exp(x)))


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def edit_distance(a, b):
    row = np.arange(len(b) + 1)
    for i, x in enumerate(a):
        corner, row[0] = row[0], i + 1
        for j, y in enumerate(b):
            corner, row[j + 1] = row[j + 1], min(row[j] + 1, row[j + 1] + 1, corner + (x != y))
    return row[-1]


def best_time(function, arguments):
    times = []
    for _ in range(5):
        fresh = copy.deepcopy(arguments)
        start = time.perf_counter()
        result = function(*fresh)
        times.append(time.perf_counter() - start)
    return min(times), result


def main():
    rng = np.random.default_rng(0)
    programs = {
        diffuse: (rng.random((400, 400)), 30),
        mish: (rng.standard_normal(2_000_000),),
        softmax: (rng.standard_normal((4000, 500), np.float32),),
        edit_distance: (rng.integers(0, 4, 300), rng.integers(0, 4, 300)),
    }
    print(f"{'':16}{'NumPy':>10}{'PSJit':>10}{'PIJit':>10}")
    for program, arguments in programs.items():
        plain, expected = best_time(program, arguments)
        row = f"{program.__name__:16}{plain * 1e3:7.1f} ms"
        for mode in ("PSJit", "PIJit"):
            fast, result = best_time(jit(program, mode=mode, fullgraph=True), arguments)
            np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-12)
            row += f"{plain / fast:9.1f}x"
        print(row, flush=True)
    print("All the answers are the same as NumPy's.")


if __name__ == "__main__":
    main()

"""Gradients of 20,000 nonlinear steps on 20,000 floats: the peak memory of the process, and the time per step.

python benchmarks/checkpoints.py [NAME ...]
"""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from jitfront import grad, jit

SIZE, SHORT, LONG = 20_000, 10, 20_000


def saves_one(u, steps):
    for _ in range(steps):
        u = u - 1e-5 * u * u
    return (u * u).sum()


def saves_four(u, steps):
    for _ in range(steps):
        a = np.tanh(u)
        b = np.exp(-a * a)
        u = u + 1e-4 * np.sin(np.tanh(a + b) * u)
    return (u * u).sum()


def saves_ten(u, steps):
    def five(a):
        return np.tanh(np.tanh(np.tanh(np.tanh(np.tanh(a)))))

    for _ in range(steps):
        u = u + 1e-4 * five(five(u))
    return (u * u).sum()


def four_fields(u, steps):
    v, w, z = u / 2, u * u, u + 1
    for _ in range(steps):
        a, b = np.tanh(u * v), np.tanh(w * z)
        u, v, w, z = u + 1e-5 * a * b, v - 1e-5 * b * w, w + 1e-5 * u * z, z - 1e-5 * w * v
    return (u * v + w * z).sum()


def in_place(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2]) - 0.01 * u[1:-1] * (u[2:] - u[:-2])
    return (u * u).sum()


def adaptive_with_snapshots(u, steps):
    elapsed, step, snapshots = 0.0, 0, []
    while elapsed < steps * 1e-5:
        if step % 200 == 0:
            snapshots.append(u)
        dt = 1e-5 / u.max()
        u, elapsed, step = u - dt * u * u, elapsed + dt, step + 1
    return sum((u * snapshot).sum() for snapshot in snapshots)


def nested(u, steps):
    for _ in range(10):
        for _ in range(steps // 10):
            u = u + 1e-3 * np.sin(u)
        u = u * 0.99
    return (u * u).sum()


def scalars(u, steps):
    """100 million steps in all."""
    s = 0.3
    for _ in range(5000 * steps):
        s += 1e-8 * (u[5] - s * s)
    return s


PROGRAMS = saves_one, saves_four, saves_ten, four_fields, in_place, adaptive_with_snapshots, nested, scalars


def measure(name):
    gradient, u = grad(jit(globals()[name], dynamic=True, cache=False)), np.linspace(0, 1, SIZE)

    def per_step(steps):
        start = time.perf_counter()
        gradient(u, steps)
        return (time.perf_counter() - start) / steps

    short, long = min(per_step(SHORT) for _ in range(50)), per_step(LONG)
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    print(f"{name:26}{peak:8.0f} MB{long * 1e6:11.1f} us{long / short:16.2f}x")


def main(names):
    print(f"{'':26}{'memory':>11}{'per step':>14}{'over a short run':>17}", flush=True)
    for name in names or [program.__name__ for program in PROGRAMS]:
        subprocess.run([sys.executable, __file__, "--measure", name], check=True)
    print(f"{'target':26}{'< 300 MB':>11}{'at most 2x':>31}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(sys.argv[2])
    else:
        main(sys.argv[1:])

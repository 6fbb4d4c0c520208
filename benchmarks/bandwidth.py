"""Kernels on arrays far larger than the caches, against what the memory gives in the same run."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from jitfront import jit

SIDE = 6000  # 288 MB for each array
ROUNDS = 12


def add(a, b, out):
    out[:] = a + b


def total(a, b, out):
    return a.sum()


def stencil(a, b, out):
    out[1:-1, 1:-1] = 0.25 * (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2])


def measure() -> dict[str, float]:
    """Gigabytes a second, counting each array once. The first two rows are NumPy's, on all cores."""
    a, b, out = (np.full((SIDE, SIDE), value) for value in (1.0, 2.0, 3.0))
    cores = len(os.sched_getaffinity(0))
    parts = list(zip(np.array_split(a, cores), np.array_split(out, cores)))
    with ThreadPoolExecutor(cores) as pool:
        work: dict[str, tuple[int, Callable[[], object]]] = {
            "copying": (2, lambda: list(pool.map(lambda part: np.copyto(part[1], part[0]), parts))),
            "reading": (1, lambda: list(pool.map(lambda part: part[0].view(np.uint8).max(), parts))),
        }
        for mode in ("PSJit", "PIJit"):
            for kernel, arrays in ((add, 3), (total, 1), (stencil, 2)):
                jitted = jit(kernel, mode=mode)
                work[f"{kernel.__name__} {mode}"] = arrays, lambda jitted=jitted: jitted(a, b, out)
        best = dict.fromkeys(work, 0.0)
        for _ in range(ROUNDS):
            for name, (arrays, run) in work.items():
                start = time.perf_counter()
                run()
                best[name] = max(best[name], arrays * a.nbytes / (time.perf_counter() - start) / 1e9)
    return best

"""Time programs of several fields with and without the pass that they are meant for. `docs/ir.md` has the figures.

usage: python passes.py [TEXT]    only the passes whose name holds this text
"""

import sys
import types
from unittest import mock

from timing import best_times  # isort: skip (before NumPy)

import numpy as np

from jitfront import jit
from jitfront.ir import transforms

random = np.random.default_rng(0).random


def split_step(wave, potential):
    for _ in range(50):
        wave = np.roll(wave, 1) * np.cos(0.01 * potential)
    return wave


def present_values(flows, rates, times):
    values = np.empty(len(flows))
    for bond in range(len(flows)):
        values[bond] = (flows[bond] * np.exp(-rates * times)).sum()
    return values


def ridge_descent(x, y):
    weights = np.zeros(x.shape[1])
    for _ in range(50):
        weights -= ((x @ weights - y) @ x + weights) / (x * x).sum()
    return weights


def shortest_paths(distance):
    for k in range(len(distance)):
        distance[:] = np.minimum(distance, distance[:, k, None] + distance[k])


def rebase_prices(prices):
    prices /= prices[:1]


def remove_reference_channel(signals):
    signals -= signals[:, :1]


def covariance(data, out):
    for i in range(len(out)):
        out[i, i:] = data[:, i] @ data[:, i:]


def recurrent_layer(inputs, weights):
    state = np.zeros(weights.shape[1])
    for step in inputs:
        state = np.tanh(step @ weights + 0.5 * state)
    return state


def peak_spectrum(frames, filters):
    peak = np.zeros(len(filters))
    for frame in frames:
        peak = np.maximum(0.99 * peak, np.abs(filters @ frame))
    return peak


def genetic_distances(genotypes, out):
    for i in range(len(genotypes)):
        out[i, :i] = np.abs(genotypes[:i] - genotypes[i]).sum(axis=1)


def activation(x, out):
    for i in range(len(x)):
        out[i] = x[i] if x[i] > 0.5 else np.exp(x[i]) - 1


def daylight(angle, out):
    for i in range(len(angle)):
        if angle[i] < 0.7:
            out[i] = np.cos(angle[i]) * np.exp(-0.2 / np.cos(angle[i]))


def log_returns(prices, out):
    for i in range(1, len(prices)):
        if prices[i] <= 0:
            raise ValueError("not a price")
        out[i] = np.log(prices[i] / prices[i - 1])


def electromagnetic_field(ex, ey, hz, source):
    for t in range(len(source)):
        ey[0] = source[t]
        ey[1:] -= 0.5 * (hz[1:] - hz[:-1])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


def seismogram(now, speed):
    before, trace = now.copy(), np.zeros(32)
    for t in range(len(trace)):
        after, centre = 2 * now - before, now[1:-1, 1:-1]
        around = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2]
        after[1:-1, 1:-1] += speed[1:-1, 1:-1] * (around - 4 * centre)
        before, now = now, after
        trace[t] = now[1, 100]
    return trace


def reaction_and_diffusion(u, v):
    def laplacian(a):
        return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a

    for _ in range(32):
        u, v = u + 0.16 * laplacian(u) - u * v * v + 0.03 * (1 - u), v + 0.08 * laplacian(v) + u * v * v - 0.09 * v
    return u, v


PROGRAMS = {
    "hoist_invariants": [
        (split_step, random(50_000), random(50_000)),
        (present_values, random((1000, 360)), random(360), random(360)),
        (ridge_descent, random((2000, 50)), random(2000)),
    ],
    "split_nodes": [
        (shortest_paths, random((300, 300))),
        (rebase_prices, 1 + random((2500, 500))),
        (remove_reference_channel, random((20_000, 64))),
    ],
    "jam_reductions": [
        (covariance, random((1000, 800)), np.zeros((800, 800))),
        (recurrent_layer, random((200, 1000)), random((1000, 1000)) / 1000),
        (peak_spectrum, random((48, 4096)), random((2048, 4096))),
        (genetic_distances, random((128, 80_000)), np.zeros((128, 128))),
    ],
    "tile_time_steps": [
        (electromagnetic_field, *random((3, 2500, 2500)), random(32)),
        (seismogram, random((2500, 2500)), random((2500, 2500)) / 4),
        (reaction_and_diffusion, *random((2, 2500, 2500)) / 2),
    ],
    "vectorise_loops": [
        (activation, random(100_000), np.zeros(100_000)),
        (daylight, random(100_000), np.zeros(100_000)),
        (log_returns, 1 + random(100_000), np.zeros(100_000)),
    ],
}


def compiled(function, arguments, without=None):
    """A call of it, on code of its own: copies of a function would share their variants."""
    code = function.__code__.replace(co_name=f"{function.__name__}_without_{without}")
    jitted = jit(types.FunctionType(code, function.__globals__), fullgraph=True, cache=False)
    passes = tuple(run for run in transforms.PASSES if run.__name__ != without)
    with mock.patch.object(transforms.optimise, "__defaults__", (False, passes)):
        jitted(*arguments)
    return lambda: jitted(*arguments)


for name, programs in PROGRAMS.items():
    for function, *arguments in programs if "".join(sys.argv[1:]) in name else ():
        times = best_times({"with": compiled(function, arguments), "without": compiled(function, arguments, name)}, 5)
        print(f"{name:24}{function.__name__:28}{times['without'] / times['with']:6.1f}x", flush=True)

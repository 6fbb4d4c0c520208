"""Gradients against our own forward run, and against JAX and PyTorch where those are installed.

python benchmarks/gradients.py [NAME ...]
"""

import importlib.util
import statistics
import subprocess
import sys
import time
from pathlib import Path

from timing import best_times  # isort: skip

import checkpoints
import numpy as np
from scipy import special

from jitfront import jit
from jitfront.autograd import Parameter, grad, no_grad, value_and_grad

if HAS_JAX := bool(importlib.util.find_spec("jax")):
    import jax
    import jax.numpy as jnp
    import jax.scipy.special
    from jax import lax

    jax.config.update("jax_enable_x64", True)

rng = np.random.default_rng(0)
PROGRAMS = {}


def program(*arguments, port=None):
    """The gradient is by the first argument. With no `port`, JAX runs the same code on its own modules."""

    def add(function):
        PROGRAMS[function.__name__] = function, arguments, port
        return function

    return add


def heat_port(u):
    def step(_, u):
        return u.at[1:-1, 1:-1].add(0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]))

    return (lax.fori_loop(0, 50, step, u) ** 2).sum()


@program(rng.random((200, 200)), port=heat_port)
def heat(u, steps=50):
    u = u.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return (u**2).sum()


def wave_port(speed, start):
    def step(_, state):
        old, u = state
        return u, old.at[1:-1].set(2 * u[1:-1] - old[1:-1] + speed[1:-1] ** 2 * (u[2:] - 2 * u[1:-1] + u[:-2]))

    return (lax.fori_loop(0, 300, step, (start, start))[1] ** 2).sum()


@program(rng.uniform(0.3, 0.6, 2000), np.sin(np.linspace(0, 30, 2000)), port=wave_port)
def wave(speed, start):
    old, u = start.copy(), start.copy()
    for _ in range(300):
        old[1:-1] = 2 * u[1:-1] - old[1:-1] + speed[1:-1] ** 2 * (u[2:] - 2 * u[1:-1] + u[:-2])
        old, u = u, old
    return (u**2).sum()


def burgers_step(u, np):
    right, left = np.roll(u, -1), np.roll(u, 1)
    return u - 0.05 * u * (right - left) + 0.2 * (right - 2 * u + left)


@program(
    np.sin(np.linspace(0, 30, 2000)),
    port=lambda u: (lax.fori_loop(0, 200, lambda _, u: burgers_step(u, jnp), u) ** 2).sum(),
)
def burgers(u):
    for _ in range(200):
        u = burgers_step(u, np)
    return (u**2).sum()


def runge_kutta(rates, state, np):
    def slope(s):
        return np.array([rates[0] * s[0] - rates[1] * s[0] * s[1], rates[2] * s[0] * s[1] - rates[3] * s[1]])

    k1 = slope(state)
    k2 = slope(state + 0.005 * k1)
    k3 = slope(state + 0.005 * k2)
    k4 = slope(state + 0.01 * k3)
    return state + 0.01 / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def ode_fit_port(rates, observed):
    def step(state, seen):
        state = runge_kutta(rates, state, jnp)
        return state, ((state - seen) ** 2).sum()

    return lax.scan(step, jnp.ones(2), observed)[1].sum()


@program(np.array([1.1, 0.4, 0.1, 0.4]), rng.random((2000, 2)), port=ode_fit_port)
def ode_fit(rates, observed):
    state, loss = np.ones(2), 0.0
    for seen in observed:
        state = runge_kutta(rates, state, np)
        loss += ((state - seen) ** 2).sum()
    return loss


def elimination_port(a):
    def step(k, a):
        later = jnp.arange(len(a)) > k
        return a - jnp.outer(jnp.where(later, a[:, k] / a[k, k], 0), jnp.where(later, a[k], 0))

    return jnp.log(lax.fori_loop(0, len(a), step, a).diagonal()).sum()


@program(rng.random((100, 100)) + 100 * np.eye(100), port=elimination_port)
def elimination(a):
    a = a.copy()
    for k in range(len(a)):
        for i in range(k + 1, len(a)):
            a[i, k + 1 :] -= a[i, k] / a[k, k] * a[k, k + 1 :]
    return np.log(a.diagonal()).sum()


def garch_port(p, returns):
    def step(variance, r):
        return p[0] + p[1] * r * r + p[2] * variance, jnp.log(variance) + r * r / variance

    return lax.scan(step, 1.0, returns)[1].sum()


@program(np.array([0.1, 0.1, 0.8]), rng.standard_normal(20000), port=garch_port)
def garch_likelihood(p, returns):
    variance, total = 1.0, 0.0
    for r in returns:
        total += np.log(variance) + r * r / variance
        variance = p[0] + p[1] * r * r + p[2] * variance
    return total


LAYERS = [
    (rng.standard_normal((m, n), np.float32) / m**0.5, np.zeros(n, np.float32))
    for m, n in ((784, 128), (128, 128), (128, 10))
]
BATCH = rng.random((64, 784), np.float32), np.eye(10, dtype=np.float32)[rng.integers(10, size=64)]


@program(LAYERS, *BATCH)
def mlp(layers, x, targets):
    for weights, bias in layers[:-1]:
        x = np.maximum(x @ weights + bias, 0)
    scores = x @ layers[-1][0] + layers[-1][1]
    scores = scores - scores.max(axis=1, keepdims=True)
    return (np.log(np.exp(scores).sum(axis=1)) - (scores * targets).sum(axis=1)).mean()


@program(tuple(rng.standard_normal((3, 8, 128, 32), np.float32)))
def attention(inputs):
    query, key, value = inputs
    scores = query @ key.transpose(0, 2, 1) / 32**0.5
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return ((weights / weights.sum(axis=-1, keepdims=True) @ value) ** 2).mean()


@program(rng.standard_normal(50) / 7, rng.standard_normal((5000, 50)), rng.integers(2, size=5000) * 1.0)
def logistic_likelihood(weights, features, labels):
    scores = features @ weights
    return (np.logaddexp(0, scores) - labels * scores).sum()


@program(rng.standard_normal((3, 8)), rng.standard_normal(5000))
def mixture_likelihood(p, samples):
    gaps = (samples[:, None] - p[0]) * np.exp(-p[1])
    return np.log(np.exp(p[2] - p[1] - 0.5 * gaps**2).sum(axis=1)).sum()


@program(np.linspace(-0.3, 0.3, 11), np.sin(np.arange(50000.0) ** 2).reshape(5000, 10), np.arange(5000) % 13)
def count_likelihood(p, features, counts):
    """Of a negative binomial regression."""
    size, chance = np.exp(features @ p[1:]), special.expit(p[0])
    ways = special.gammaln(counts + size) - special.gammaln(size) - special.gammaln(counts + 1)
    return (ways + size * np.log(chance) + counts * np.log1p(-chance)).sum()


@program(rng.random((200, 3)))
def pair_energy(positions):
    gaps = positions[:, None, :] - positions[None, :, :]
    return (1 / np.sqrt((gaps**2).sum(axis=-1) + 0.01)).sum()


@program(rng.random(20000))
def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def flat(gradient):
    parts = gradient if isinstance(gradient, tuple | list) else None
    return np.concatenate([flat(part) for part in parts]) if parts else np.ravel(gradient)


def race(name):
    function, arguments, port = PROGRAMS[name]
    forward, both = jit(function), value_and_grad(function)
    alone = grad(function)  # as JAX's gives no value either
    calls = {
        "forward": lambda: forward(*arguments),
        "ours": lambda: both(*arguments),
        "alone": lambda: alone(*arguments),
    }
    times = best_times(calls, rounds=10)
    if HAS_JAX:
        theirs = jax.jit(jax.grad(port or type(function)(function.__code__, {"np": jnp, "special": jax.scipy.special})))
        on_device = jax.tree.map(jnp.asarray, arguments)
        expected, found = flat(theirs(*on_device)), flat(both(*arguments)[1])
        np.testing.assert_allclose(found, expected, atol=np.finfo(found.dtype).eps ** 0.5 * np.abs(expected).max())
        times |= best_times({"jax": lambda: jax.block_until_ready(theirs(*on_device))}, rounds=10)
    return (
        times["ours"],
        times["ours"] / times["forward"],
        times.get("jax", np.nan) / times["alone"],
        times.get("jax", np.nan) / times["ours"],
    )


def training_step():
    """PyTorch's time for one step of gradient descent on the MLP, at the better of one thread and all, over ours."""
    import torch

    layers = [(Parameter(weights.copy()), Parameter(bias.copy())) for weights, bias in LAYERS]
    their_layers = [tuple(torch.tensor(x, requires_grad=True) for x in layer) for layer in LAYERS]
    loss, (inputs, targets) = jit(mlp), map(torch.tensor, BATCH)

    def their_loss():
        x = inputs
        for weights, bias in their_layers[:-1]:
            x = torch.relu(torch.addmm(bias, x, weights))
        return torch.nn.functional.cross_entropy(torch.addmm(their_layers[-1][1], x, their_layers[-1][0]), targets)

    def step(loss, layers, paused):
        loss().backward()
        with paused():
            for layer in layers:
                for parameter in layer:
                    parameter -= 0.01 * parameter.grad
                    parameter.grad = None

    def best(threads, *arguments):
        torch.set_num_threads(threads)
        time.sleep(0.2)  # each library's idle threads spin for a while
        return best_times({"step": lambda: step(*arguments)})["step"]

    ours, theirs, most = [], [], torch.get_num_threads()
    for _ in range(5):
        ours.append(best(1, lambda: loss(layers, *BATCH), layers, no_grad))
        theirs += (best(threads, their_loss, their_layers, torch.no_grad) for threads in (1, most))
    return min(theirs) / min(ours)


def peak_memory(steps):
    """In MB, of a process that takes the gradient of `heat`."""
    command = [sys.executable, __file__, "--memory", str(steps)]
    return float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main(names):
    print(f"{'':22}{'value and gradient':>20}{'over forward':>14}{'JAX over grad':>15}{'over both':>11}")
    rows = []
    for name in names or PROGRAMS:
        rows.append(row := race(name))
        print(f"{name:22}{row[0] * 1e3:17.3f} ms{row[1]:13.2f}x{row[2]:14.2f}x{row[3]:10.2f}x", flush=True)
    _, over_forward, against_jax, with_value = (statistics.geometric_mean(column) for column in zip(*rows))
    print(f"{'geometric mean':42}{over_forward:13.2f}x{against_jax:14.2f}x{with_value:10.2f}x")
    print(f"{'target':42}{'at most 4x':>14}{'at least 2x':>15}")
    if not names:
        print(f"peak memory of heat: {peak_memory(50):.0f} MB for 50 steps, {peak_memory(5000):.0f} MB for 5000")
        checkpoints.main([])  # in processes of their own, which load no JAX
    if importlib.util.find_spec("torch") and (not names or "mlp" in names):
        print(f"a training step with loss.backward(): eager PyTorch takes {training_step():.2f}x our time")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--memory"]:
        grad(jit(heat, cache=False))(*PROGRAMS["heat"][1], int(sys.argv[2]))
        print(int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024)
    else:
        main(sys.argv[1:])

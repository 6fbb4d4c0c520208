"""`jacobian`, `hessian` and `vmap` of `grad`, against jitted JAX on idiomatic ports. The results are compared too.

python benchmarks/derivatives.py [MEASURE or NAME ...]
"""

import itertools
import statistics
import sys

from timing import best_times  # isort: skip

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jitfront

jax.config.update("jax_enable_x64", True)

rng = np.random.default_rng(0)
PROGRAMS = {"jacobian": {}, "hessian": {}, "vmap": {}}


def add(measure, function, *arguments, port=None, in_axes=0):
    """The derivative is by the first argument. With no `port`, JAX runs the same code with `jnp` for `np`."""
    port = port or type(function)(function.__code__, {**globals(), "np": jnp})
    PROGRAMS[measure][function.__name__] = function, port, arguments, in_axes


def layers_of(*sizes, dtype=np.float64):
    pairs = itertools.pairwise(sizes)
    return [((rng.standard_normal((n, m)) / m**0.5).astype(dtype), np.zeros(n, dtype)) for m, n in pairs]


# Differential equations


def runge_kutta(slope, state, step):
    k1 = slope(state)
    k2 = slope(state + step / 2 * k1)
    k3 = slope(state + step / 2 * k2)
    k4 = slope(state + step * k3)
    return state + step / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def predation(r, np):
    return lambda s: np.array([r[0] * s[0] - r[1] * s[0] * s[1], r[2] * s[0] * s[1] - r[3] * s[1]])


def ode_residuals(rates, observed):
    state, path = np.ones(2), np.empty(observed.shape)
    for k in range(len(observed)):
        state = runge_kutta(predation(rates, np), state, 0.01)
        path[k] = state
    return (path - observed).ravel()


def ode_residuals_port(rates, observed):
    def step(state, _):
        return (runge_kutta(predation(rates, jnp), state, 0.01),) * 2

    return (lax.scan(step, jnp.ones(2), length=len(observed))[1] - observed).ravel()


def ode_loss(rates, observed):
    return (ode_residuals(rates, observed) ** 2).sum()


def ode_loss_port(rates, observed):
    return (ode_residuals_port(rates, observed) ** 2).sum()


def food_web(interactions, start):
    state, path = start, np.empty((200, len(start)))
    for k in range(200):
        state = state + 0.01 * state * (1 - interactions @ state)
        path[k] = state
    return path


def food_web_port(interactions, start):
    return lax.scan(lambda s, _: (s + 0.01 * s * (1 - interactions @ s),) * 2, start, length=200)[1]


def conduction(conductivity, start):
    u = start.copy()
    for _ in range(200):
        flux = conductivity * (u[1:] - u[:-1])
        u[1:-1] += flux[1:] - flux[:-1]
    return u


def conduction_port(conductivity, start):
    def step(_, u):
        flux = conductivity * (u[1:] - u[:-1])
        return u.at[1:-1].add(flux[1:] - flux[:-1])

    return lax.fori_loop(0, 200, step, start)


def bratu(u):
    padded = np.pad(u, 1)
    return padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:] + padded[1:-1, :-2] - 4 * u + 0.01 * np.exp(u)


# Fits and likelihoods


def peaks(p, x, y):
    model = p[9] + p[10] * x
    for k in (0, 3, 6):
        model = model + p[k] * np.exp(-0.5 * ((x - p[k + 1]) / p[k + 2]) ** 2)
    return model - y


def logistic(weights, features, labels):
    scores = features @ weights
    return np.sum(np.logaddexp(0, scores) - labels * scores)


def mixture(p, samples):
    gaps = (samples[:, None] - p[0]) * np.exp(-p[1])
    return np.log(np.exp(p[2] - p[1] - 0.5 * gaps**2).sum(axis=1)).sum()


def garch(p, returns):
    variance, total = 1.0, 0.0
    for r in returns:
        total += np.log(variance) + r * r / variance
        variance = p[0] + p[1] * r * r + p[2] * variance
    return total


def garch_port(p, returns):
    def step(variance, r):
        return p[0] + p[1] * r * r + p[2] * variance, jnp.log(variance) + r * r / variance

    return lax.scan(step, 1.0, returns)[1].sum()


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def pair_energy(positions):
    gaps = positions[:, None, :] - positions[None, :, :]
    return (1 / np.sqrt((gaps**2).sum(axis=-1) + 0.01)).sum()


def bond_price(rate, coupon, years):
    discount = np.exp(-rate * years)
    return coupon * (1 - discount) / rate + discount


# Networks


def saliency(x, layers):
    for weights, bias in layers[:-1]:
        x = np.tanh(weights @ x + bias)
    return layers[-1][0] @ x + layers[-1][1]


def network_residuals(layers, x, y):
    (w1, b1), (w2, b2) = layers
    return (np.tanh(x @ w1.T + b1) @ w2.T + b2)[:, 0] - y


def network_loss(flat, x, y):
    hidden = np.tanh(x @ flat[:80].reshape(5, 16) + flat[80:96])
    return np.mean((hidden @ flat[96:] - y) ** 2)


def classifier(layers, x, label):
    for weights, bias in layers[:-1]:
        x = np.maximum(weights @ x + bias, 0)
    scores = layers[-1][0] @ x + layers[-1][1]
    scores = scores - scores.max()
    return np.log(np.exp(scores).sum()) - scores[label]


def recurrent(weights, sequence):
    state = np.zeros(32)
    for x in sequence:
        state = np.tanh(weights["state"] @ state + weights["input"] @ x)
    return (state**2).sum()


def recurrent_port(weights, sequence):
    def step(state, x):
        return jnp.tanh(weights["state"] @ state + weights["input"] @ x), None

    return (lax.scan(step, jnp.zeros(32), sequence)[0] ** 2).sum()


normal, uniform = rng.standard_normal, rng.uniform
RATES, TIMES = np.array([1.1, 0.4, 0.1, 0.4]), np.linspace(0, 10, 5000)
add("jacobian", ode_residuals, RATES, rng.random((1000, 2)), port=ode_residuals_port)
add("jacobian", food_web, rng.random((6, 6)), rng.random(6), port=food_web_port)
add("jacobian", conduction, uniform(0.1, 0.4, 199), np.sin(np.linspace(0, 9, 200)), port=conduction_port)
add("jacobian", bratu, rng.random((24, 24)))
add("jacobian", peaks, np.array([1, 2, 0.5, 2, 5, 0.7, 1.5, 8, 0.4, 0.1, 0.01]), TIMES, normal(5000))
add("jacobian", saliency, rng.random(784), layers_of(784, 128, 128, 10))
add("jacobian", network_residuals, layers_of(5, 20, 1), normal((500, 5)), normal(500))

add("hessian", logistic, normal(50) / 7, normal((5000, 50)), rng.integers(2, size=5000) * 1.0)
add("hessian", mixture, normal((3, 4)), normal(2000))
add("hessian", garch, np.array([0.1, 0.1, 0.8]), normal(5000), port=garch_port)
add("hessian", ode_loss, RATES, rng.random((500, 2)), port=ode_loss_port)
add("hessian", rosenbrock, rng.random(500))
add("hessian", pair_energy, rng.random((40, 3)))
add("hessian", network_loss, normal(112) / 3, normal((200, 5)), normal(200))

EXAMPLES = None, 0, 0
IMAGES = rng.random((128, 100), np.float32), rng.integers(10, size=128)
WEIGHTS = {"state": normal((32, 32)) / 6, "input": normal((32, 8)) / 3}
add("vmap", classifier, layers_of(100, 64, 64, 10, dtype=np.float32), *IMAGES, in_axes=EXAMPLES)
add("vmap", logistic, normal(50) / 7, normal((5000, 50)), rng.integers(2, size=5000) * 1.0, in_axes=EXAMPLES)
add("vmap", recurrent, WEIGHTS, normal((64, 20, 8)), port=recurrent_port, in_axes=(None, 0))
add("vmap", ode_loss, RATES * uniform(0.9, 1.1, (64, 4)), rng.random((200, 2)), port=ode_loss_port, in_axes=(0, None))
add("vmap", garch, np.array([0.1, 0.1, 0.8]), normal((100, 500)), port=garch_port, in_axes=(None, 0))
add("vmap", pair_energy, rng.random((128, 20, 3)))
add("vmap", bond_price, uniform(0.01, 0.1, 100_000), uniform(0, 0.1, 100_000), uniform(1, 30, 100_000))


def contestants(measure, name):
    """Ours, and JAX's by their names."""
    function, port, _, in_axes = PROGRAMS[measure][name]
    if measure == "jacobian":
        return jitfront.jacobian(function), {"jacfwd": jax.jacfwd(port), "jacrev": jax.jacrev(port)}
    if measure == "hessian":
        return jitfront.hessian(function), {"hessian": jax.hessian(port)}
    return jitfront.vmap(jitfront.grad(function), in_axes), {"vmap": jax.vmap(jax.grad(port), in_axes)}


def race(measure, name):
    """Our time, and JAX's best."""
    (ours, theirs), arguments = contestants(measure, name), PROGRAMS[measure][name][2]
    own = best_times({"ours": lambda: ours(*arguments)}, rounds=10)["ours"]
    on_device, times = jax.tree.map(jnp.asarray, arguments), []
    for jitted in map(jax.jit, theirs.values()):  # one at a time, as each library's idle threads spin for a while
        for found, expected in zip(jax.tree.leaves(ours(*arguments)), jax.tree.leaves(jitted(*on_device)), strict=True):
            tolerance = np.finfo(found.dtype).eps ** 0.5 * np.abs(expected).max()
            np.testing.assert_allclose(found, np.asarray(expected), atol=tolerance, strict=True)
        times += best_times({"jax": lambda f=jitted: jax.block_until_ready(f(*on_device))}, rounds=10).values()
    return own, min(times)


def main(chosen):
    for measure, programs in PROGRAMS.items():
        if names := [name for name in programs if not chosen or {measure, name} & set(chosen)]:
            print(f"{measure:22}{'ours':>12}{'JAX':>12}{'JAX over ours':>16}")
            ratios = []
            for name in names:
                ours, theirs = race(measure, name)
                ratios.append(theirs / ours)
                print(f"  {name:20}{ours * 1e3:9.3f} ms{theirs * 1e3:9.3f} ms{ratios[-1]:15.2f}x", flush=True)
            print(f"  {'geometric mean':44}{statistics.geometric_mean(ratios):15.2f}x   target: at least 2x")


if __name__ == "__main__":
    main(sys.argv[1:])

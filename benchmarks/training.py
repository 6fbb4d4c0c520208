"""A whole training step of a two-layer transformer with Adam, against jitted JAX on the same code.

python benchmarks/training.py [SIZE ...]

Each figure is the median over new processes with nothing cached. Compiling is the first step, and any wait for
optimised code after it.
"""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import types

from timing import settle  # isort: skip

import numpy as np

from jitfront import jit, value_and_grad
from jitfront.autograd import Parameter, no_grad, zero_grad

SIZES = {"small": (8, 32, 64, 4, 128), "medium": (16, 64, 128, 4, 512)}  # batch, tokens, width, heads, vocabulary
LAYERS, ROUNDS = 2, 3


def layer_norm(x, gain, bias):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axis=-1, keepdims=True) + 1e-5) * gain + bias


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def attention(x, p, heads):
    batch, length, width = x.shape
    q, k, v = [(x @ p[name]).reshape(batch, length, heads, -1).transpose(0, 2, 1, 3) for name in ("q", "k", "v")]
    scores = q @ k.transpose(0, 1, 3, 2) / math.sqrt(width // heads)
    scores = np.where(np.tril(np.ones((length, length), dtype=bool)), scores, -1e9)
    return (softmax(scores) @ v).transpose(0, 2, 1, 3).reshape(batch, length, width) @ p["out"]


def loss_of(params, tokens, targets, heads):
    x = params["embedding"][tokens] + params["position"]
    for p in params["layers"]:
        x = x + attention(layer_norm(x, p["gain1"], p["bias1"]), p, heads)
        x = x + gelu(layer_norm(x, p["gain2"], p["bias2"]) @ p["up"] + p["up_bias"]) @ p["down"] + p["down_bias"]
    logits = layer_norm(x, params["gain"], params["bias"]) @ params["head"]
    logits = logits - logits.max(axis=-1, keepdims=True)
    chosen = np.take_along_axis(logits, targets[..., None], axis=-1)[..., 0]
    return (np.log(np.exp(logits).sum(axis=-1)) - chosen).mean()


def tree_map(function, *trees):
    first = trees[0]
    if isinstance(first, dict):
        return {key: tree_map(function, *(tree[key] for tree in trees)) for key in first}
    if isinstance(first, list):
        return [tree_map(function, *items) for items in zip(*trees)]
    return function(*trees)


def step(params, m, v, t, tokens, targets, heads):
    loss, grads = value_and_grad(loss_of)(params, tokens, targets, heads)
    m = tree_map(lambda m, g: 0.9 * m + 0.1 * g, m, grads)
    v = tree_map(lambda v, g: 0.999 * v + 0.001 * g * g, v, grads)
    first, second = 1 - 0.9**t, 1 - 0.999**t
    params = tree_map(lambda p, m, v: p - 1e-3 * (m / first) / (np.sqrt(v / second) + 1e-8), params, m, v)
    return params, m, v, loss


def problem(size):
    batch, length, width, heads, words = SIZES[size]
    rng = np.random.default_rng(0)

    def weights(rows, columns):
        return rng.standard_normal((rows, columns), np.float32) / math.sqrt(rows)

    def vector(value, count=width):
        return np.full(count, value, np.float32)

    def layer():
        square = {name: weights(width, width) for name in ("q", "k", "v", "out")}
        norms = {"gain1": vector(1), "bias1": vector(0), "gain2": vector(1), "bias2": vector(0)}
        wide = {"up": weights(width, 4 * width), "up_bias": vector(0, 4 * width), "down": weights(4 * width, width)}
        return square | norms | wide | {"down_bias": vector(0)}

    params = {"embedding": weights(words, width), "position": weights(length, width), "head": weights(width, words)}
    params |= {"layers": [layer() for _ in range(LAYERS)], "gain": vector(1), "bias": vector(0)}
    return params, *rng.integers(words, size=(2, batch, length)), heads


def on_arrays(compiled, params, *batch):
    """A function that takes one more step, and gives its loss."""
    state, count = [params, tree_map(np.zeros_like, params), tree_map(np.zeros_like, params)], 0

    def run():
        nonlocal state, count
        count += 1
        *state, loss = compiled(*state, count, *batch)
        return float(loss)

    return run


class Adam:
    def __init__(self, parameters):
        self.parameters, self.t = parameters, 0
        self.m, self.v = ([np.zeros(p.shape, p.dtype) for p in parameters] for _ in range(2))

    def step(self):
        self.t += 1
        first, second = 1 - 0.9**self.t, 1 - 0.999**self.t
        with no_grad():
            for p, m, v in zip(self.parameters, self.m, self.v):
                g = p.grad.numpy()
                m[...] = 0.9 * m + 0.1 * g
                v[...] = 0.999 * v + 0.001 * g * g
                p -= 1e-3 * (m / first) / (np.sqrt(v / second) + 1e-8)


def step_on_tensors(params, optimiser, tokens, targets, heads):
    zero_grad(optimiser.parameters)
    loss = loss_of(params, tokens, targets, heads)
    loss.backward()
    optimiser.step()
    return loss.item()


def on_tensors(params, *batch):
    params, parameters = tree_map(Parameter, params), []
    tree_map(parameters.append, params)
    compiled, optimiser = jit(step_on_tensors, fullgraph=True), Adam(parameters)
    return lambda: compiled(params, optimiser, *batch)


def with_jax(params, tokens, targets, heads):
    import jax
    import jax.numpy as jnp

    names = globals() | {"np": jnp, "value_and_grad": jax.value_and_grad, "tree_map": jax.tree.map}
    for function in (layer_norm, softmax, gelu, attention, loss_of, step):
        names[function.__name__] = types.FunctionType(function.__code__, names)
    compiled = jax.jit(names["step"], static_argnums=6, donate_argnums=(0, 1, 2))
    on_device = jax.tree.map(jnp.asarray, (params, tokens, targets))
    return on_arrays(lambda *arguments: jax.block_until_ready(compiled(*arguments)), *on_device, heads)


CONTENDERS = {
    "JAX": with_jax,
    "PSJit": lambda *given: on_arrays(jit(step, mode="PSJit", fullgraph=True), *given),
    "PIJit": lambda *given: on_arrays(jit(step, mode="PIJit", fullgraph=True), *given),
    "loss.backward()": on_tensors,
}


def measure(name, size):
    run = CONTENDERS[name](*problem(size))
    start, cpu_start = time.perf_counter(), time.process_time()
    losses = [run()]
    settle()
    waited, worked = time.perf_counter() - start, time.process_time() - cpu_start
    losses += run(), run()
    steps = timeit.repeat(run, number=1, repeat=40)
    return {"losses": losses, "best": min(steps), "median": statistics.median(steps), "wait": waited, "CPU": worked}


def in_new_process(name, size):
    command = [sys.executable, __file__, "--one", name, size]
    with tempfile.TemporaryDirectory() as cache:
        return json.loads(subprocess.check_output(command, env=os.environ | {"JITFRONT_CACHE_DIR": cache}))


def main(sizes):
    columns = {"best": "best step", "median": "median step", "wait": "compiling", "CPU": "in CPU time"}
    for size in sizes or SIZES:
        print(f"{f'{size}: seconds, and JAX over it':36}{''.join(f'{title:>16}' for title in columns.values())}")
        rounds = [{name: in_new_process(name, size) for name in CONTENDERS} for _ in range(ROUNDS)]
        medians = {
            name: {key: statistics.median(x[name][key] for x in rounds) for key in columns} for name in CONTENDERS
        }
        for name, own in medians.items():
            np.testing.assert_allclose(rounds[0][name]["losses"], rounds[0]["JAX"]["losses"], rtol=1e-3)
            cells = (f"{own[key]:10.4f}{medians['JAX'][key] / own[key]:5.2f}x" for key in columns)
            print(f"{name:36}{''.join(cells)}")


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[2:]))) if sys.argv[1:2] == ["--one"] else main(sys.argv[1:])

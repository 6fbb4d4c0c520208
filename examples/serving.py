"""A model that is served with changing batch and sequence sizes, and how often that compiles it."""

import numpy as np

from jitfront import Spec, Symbol, jit

WIDTH = 32


class Attention:
    def __init__(self, rng):
        self.query, self.key, self.value = rng.standard_normal((3, WIDTH, WIDTH), np.float32) / WIDTH

    def forward(self, x):
        scores = (x @ self.query) @ (x @ self.key).transpose(0, 2, 1)
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
        return (weights / weights.sum(axis=-1, keepdims=True) @ (x @ self.value)).mean(axis=1)


def main():
    rng = np.random.default_rng(0)
    model = Attention(rng)
    servers = {
        "generalising as needed": jit(model),
        "with an input_signature": jit(model, input_signature=[Spec((None, Symbol(max=128), WIDTH), np.float32)]),
    }
    for name, serve in servers.items():
        for _ in range(200):
            x = rng.standard_normal((rng.integers(1, 9), rng.integers(1, 129), WIDTH), np.float32)
            np.testing.assert_allclose(serve(x), model.forward(x), atol=1e-5)
        print(f"{name}: 200 requests, compiled {serve.cache_info().compiles}x")


if __name__ == "__main__":
    main()

"""Trains a small network in PyTorch's style, with a custom `Function` and dynamic loss scaling."""

import numpy as np

from jitfront import jit
from jitfront.amp import DynamicLossScaler, all_finite
from jitfront.autograd import Function, Parameter, no_grad, zero_grad


class ThroughHalf(Function):
    """Rounds a value and its gradient to float16, as a low-precision link would. Small gradients vanish in it."""

    @staticmethod
    def forward(ctx, x):
        return x.astype(np.float16).astype(x.dtype)

    @staticmethod
    def backward(ctx, gradient):
        with np.errstate(over="ignore"):
            return gradient.astype(np.float16)


@jit
def layer(x, weights, bias):
    return np.tanh(x @ weights + bias)


@jit
def cross_entropy(features, weights, labels):
    scores = features @ weights
    scores = scores - scores.max(axis=1, keepdims=True)
    losses = np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(len(labels)), labels]
    return losses.mean(), (scores.argmax(axis=1) == labels).mean()


def main():
    rng = np.random.default_rng(0)
    points = rng.uniform(-1, 1, (256, 2)).astype(np.float32)
    labels = (np.hypot(*points.T) < 0.8).astype(np.int64)
    parameters = [Parameter(rng.standard_normal(shape, np.float32)) for shape in ((2, 16), (16,), (16, 2))]
    hidden, bias, output = parameters
    scaler, skipped = DynamicLossScaler(2.0**26, scale_factor=2, scale_window=100), 0

    for step in range(401):
        loss, accuracy = cross_entropy(ThroughHalf.apply(layer(points, hidden, bias)), output, labels)
        zero_grad(parameters)
        scaler.scale(loss).backward()
        gradients = scaler.unscale([parameter.grad for parameter in parameters])
        if finite := all_finite(gradients):
            with no_grad():
                for parameter, gradient in zip(parameters, gradients):
                    parameter -= 0.5 * gradient
        scaler.adjust(finite)
        skipped += not finite
        if step % 100 == 0:
            print(f"step {step:3}: loss {loss:.3f}, accuracy {accuracy:.0%}, scale {scaler.scale_value:.0f}")
    print(f"{skipped} steps overflowed and were skipped")
    assert accuracy > 0.9 and skipped


if __name__ == "__main__":
    main()

"""Functions to ship without a JIT. Each that has an `input_signature` is exported."""

import numpy as np

from jitfront import Spec, Symbol, jit

N = Symbol(unique=True)
SMOOTHING = np.array([0.25, 0.5, 0.25])


@jit(input_signature=[Spec((None, None), np.float64)])
def softmax(x):
    """The softmax of each row."""
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


@jit(input_signature=[Spec((N,), np.float64), Spec((N,), np.float64)])
def fit_line(x, y):
    """The slope and intercept of the least-squares line, and its residuals."""
    dx = x - x.mean()
    spread = (dx * dx).sum()
    if spread == 0:
        raise ValueError(f"all {len(x)} points have x = {x[0]}")
    slope = (dx * y).sum() / spread
    intercept = y.mean() - slope * x.mean()
    return slope, intercept, y - (slope * x + intercept)


@jit(input_signature=[Spec((None,), np.float64), int])
def smooth(signal, passes=1):
    """Smooth the signal in place."""
    for _ in range(passes):
        signal[1:-1] = SMOOTHING[0] * signal[:-2] + SMOOTHING[1] * signal[1:-1] + SMOOTHING[2] * signal[2:]

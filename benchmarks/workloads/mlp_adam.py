"""A few epochs of minibatch Adam on a float32 two-layer classifier with hand-written backprop."""

import numpy as np


def make():
    rng = np.random.default_rng(8)
    n, d, hidden, classes = 4096, 32, 64, 10
    X = rng.standard_normal((n, d)).astype(np.float32)
    y = (X @ rng.standard_normal((d, classes))).argmax(axis=1)
    weights = {
        "W1": (rng.standard_normal((d, hidden)) / np.sqrt(d)).astype(np.float32),
        "b1": np.zeros(hidden, dtype=np.float32),
        "W2": (rng.standard_normal((hidden, classes)) / np.sqrt(hidden)).astype(np.float32),
        "b2": np.zeros(classes, dtype=np.float32),
    }
    orders = np.array([rng.permutation(n) for _ in range(8)])
    return weights, X, y, orders


def softmax(logits):
    e = np.exp(logits - logits.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def loss_and_grads(w, x, y):
    rows = np.arange(len(y))
    h = np.tanh(x @ w["W1"] + w["b1"])
    probs = softmax(h @ w["W2"] + w["b2"])
    loss = -np.log(probs[rows, y]).mean()
    dlogits = probs.copy()
    dlogits[rows, y] -= 1
    dlogits /= len(y)
    dh = (dlogits @ w["W2"].T) * (1 - h**2)
    grads = {"W1": x.T @ dh, "b1": dh.sum(axis=0), "W2": h.T @ dlogits, "b2": dlogits.sum(axis=0)}
    return loss, grads


def kernel(weights, X, y, orders, lr=2e-3, batch_size=64, betas=(0.9, 0.999), eps=1e-8):
    w = {name: value.copy() for name, value in weights.items()}
    m = {name: np.zeros_like(value) for name, value in w.items()}
    v = {name: np.zeros_like(value) for name, value in w.items()}
    b1, b2 = betas
    losses = []
    t = 0
    for order in orders:
        for start in range(0, len(order), batch_size):
            batch = order[start : start + batch_size]
            loss, grads = loss_and_grads(w, X[batch], y[batch])
            losses.append(loss)
            t += 1
            for name, g in grads.items():
                m[name] = b1 * m[name] + (1 - b1) * g
                v[name] = b2 * v[name] + (1 - b2) * g**2
                w[name] -= lr * (m[name] / (1 - b1**t)) / (np.sqrt(v[name] / (1 - b2**t)) + eps)
    return w, np.array(losses)

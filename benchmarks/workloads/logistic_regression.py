"""Ridge logistic regression by Newton's method, with cross-validated AUC and standard errors."""

import numpy as np


def make():
    rng = np.random.default_rng(14)
    n, d = 20000, 20
    X = rng.standard_normal((n, d)) * rng.uniform(0.5, 5.0, d) + rng.uniform(-2, 2, d)
    logit = (X - X.mean(axis=0)) @ (0.2 * rng.standard_normal(d)) - 0.5
    y = (rng.random(n) < 1 / (1 + np.exp(-logit))).astype(int)
    return X, y, 1.0, 4


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def fit(X, y, l2, tol=1e-8, max_iter=50):
    w = np.zeros(X.shape[1])
    penalty = np.full(X.shape[1], l2)
    penalty[0] = 0
    for _ in range(max_iter):
        p = sigmoid(X @ w)
        gradient = X.T @ (p - y) + penalty * w
        hessian = (X.T * (p * (1 - p))) @ X + np.diag(penalty)
        step = np.linalg.solve(hessian, gradient)
        w -= step
        if np.max(np.abs(step)) < tol:
            break
    return w, hessian


def auc(y, score):
    ranks = np.empty(len(score))
    ranks[np.argsort(score)] = np.arange(1, len(score) + 1)
    n_pos = y.sum()
    return (ranks[y == 1].sum() - n_pos * (n_pos + 1) / 2) / (n_pos * (len(y) - n_pos))


def kernel(X, y, l2, n_folds):
    assert X.ndim == 2 and len(X) == len(y), "X and y do not match"
    Z = np.c_[np.ones(len(X)), (X - X.mean(axis=0)) / X.std(axis=0)]
    fold = np.arange(len(y)) % n_folds
    scores = []
    for k in range(n_folds):
        test = fold == k
        w, _ = fit(Z[~test], y[~test], l2, tol=1e-6)
        scores.append(auc(y[test], Z[test] @ w))
    w, hessian = fit(Z, y, l2)
    logit = Z @ w
    log_loss = np.mean(np.logaddexp(0, logit) - y * logit)
    return w, np.sqrt(np.diag(np.linalg.inv(hessian))), log_loss, np.mean(scores)

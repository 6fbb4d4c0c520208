"""Lloyd's k-means with farthest-point seeding, run until the centres stop moving."""

import numpy as np


def make():
    rng = np.random.default_rng(7)
    centres = 2.4 * rng.standard_normal((10, 8))
    points = centres[rng.integers(0, 10, size=10000)] + rng.standard_normal((10000, 8))
    return points, 10


def seed_centres(X, k):
    chosen = [0]
    nearest = np.linalg.norm(X - X[0], axis=1)
    while len(chosen) < k:
        chosen.append(int(np.argmax(nearest)))
        nearest = np.minimum(nearest, np.linalg.norm(X - X[chosen[-1]], axis=1))
    return X[chosen]


def kernel(X, k, max_iter=50, tol=1e-6):
    centres = seed_centres(X, k)
    for n_iter in range(1, max_iter + 1):  # noqa: B007
        d2 = ((X[:, np.newaxis, :] - centres[np.newaxis, :, :]) ** 2).sum(axis=2)
        labels = d2.argmin(axis=1)
        updated = np.array([X[labels == j].mean(axis=0) if np.any(labels == j) else centres[j] for j in range(k)])
        if np.allclose(updated, centres, atol=tol):
            break
        centres = updated
    inertia = d2[np.arange(len(X)), labels].sum()
    return centres, labels, np.bincount(labels, minlength=k), inertia, n_iter
